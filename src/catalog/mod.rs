//! What the user has defined: streams, tables, views and sinks, their checked options, and settings.

mod options;
mod relation;
mod settings;

pub use options::*;
pub use relation::{Origin, Relation};
pub use settings::{CostTerms, Forecast, ProbeOrder, Settings};
