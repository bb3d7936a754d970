//! What the user has defined: streams, tables, views and sinks, their checked options, and settings.

mod options;
mod relation;
mod settings;
mod timing;

pub use options::*;
pub use relation::{Origin, Relation};
pub use settings::{CostTerms, Forecast, ProbeOrder, Settings};
pub use timing::{EventTime, Timing, span};
