//! What the user has defined: streams, tables, views and sinks, their checked options, and settings.

mod cluster;
mod options;
mod reach;
mod relation;
mod settings;
mod timing;

pub use cluster::{CENTRE, Cluster, Machine};
pub use options::*;
pub use reach::{Reach, destination};
pub use relation::{Origin, Relation};
pub use settings::{
    CostTerms, FilterPlacement, Forecast, ProbeOrder, Schedule, Settings, boolean, choice, duration, invalid,
};
pub use timing::{EventTime, Timing, span};
