//! What the user has defined: streams, tables, views and sinks, their checked options, and settings.

mod access;
mod cluster;
mod columns;
mod identity;
mod options;
mod policy;
mod relation;
mod saved_path;
mod settings;
mod timing;

pub use access::FileAccess;
pub use cluster::{CENTRE, Cluster, Machine};
pub use columns::{ComputedColumn, RowFunction, ViewTime};
pub use options::*;
pub use policy::{AccessPolicy, destination};
pub use relation::{Origin, Relation, Upstream};
pub use saved_path::SavedPath;
pub use settings::{
    CostTerms, FilterPlacement, Forecast, ProbeOrder, Schedule, Settings, boolean, choice, duration, invalid,
};
pub use timing::{EventTime, Timing, span};
