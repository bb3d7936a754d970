//! What a data folder keeps. The property tests also restart and crash at random.

mod faults;
mod format;
mod format1;
pub mod kills;
mod many;
mod plans;
mod restoring;
mod sinks;
mod sources;
mod state;
