//! How one node's sources stand as it closes an epoch.

use serde::{Deserialize, Serialize};

use crate::connector::TimeReport;
use crate::dataflow::timekeeper::Measure;
use crate::repr::time::Time;

/// By source, how far its reader has come, if that has more to give.
pub(in crate::dataflow) type Positions = Vec<Option<(Measure, Time)>>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::dataflow) struct Report {
    pub ended: Vec<usize>,
    pub times: Vec<TimeReport>,
    pub positions: Positions,
    pub reads_tables: bool,
    /// The last of the centre's questions that its sources have answered.
    pub answered: u64,
}
