//! dpPick: chooses the order in which a changed row probes the other inputs of a join.
//!
//! Time is cut into cycles. A [`Picker`] counts what happens in each, forecasts the next, prices
//! orders with the [`model`], and installs the cheapest that [`search`] finds. A [`Ranking`] orders a
//! filter's conditions from the same forecasts. Everything here is plain numbers.

mod calibration;
mod counts;
mod forecast;
mod model;
mod picker;
mod ranking;
mod search;

pub use calibration::{Calibration, IndexSize};
pub use counts::{Counts, Tally};
pub use model::{Access, Shape, StepSet, StepShape, bit, members};
pub use picker::{Choice, Picker, Remembered, Reorder};
pub use ranking::{Estimate, Ranking, Trial};
