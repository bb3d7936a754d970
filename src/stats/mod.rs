//! dpPick: chooses the order in which a changed row probes the other inputs of a join.
//!
//! Time is cut into cycles. A [`Picker`] counts what happens in each, forecasts the next, prices
//! orders with the [`model`], and installs the cheapest that [`search`] finds. A [`Ranking`] orders a
//! filter's conditions from the same forecasts. Everything here is plain numbers.

mod a_greedy;
mod calibration;
mod counts;
mod forecast;
mod model;
mod pace;
mod picker;
mod placement;
mod profile;
mod ranking;
mod search;
mod tracker;

pub use calibration::{Calibration, IndexSize};
pub use counts::{Counts, Tally};
pub use model::{Access, Shape, StepSet, StepShape, bit, members, set_of};
pub use pace::Expectation;
pub use picker::{Choice, Cycle, Picker, Remembered, Reorder};
pub use placement::place;
pub use ranking::{Estimate, Ranking, Trial};
pub use search::SearchTime;
