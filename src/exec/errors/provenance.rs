//! Where in a file or a topic the rows of a batch were read.
//!
//! It follows a batch through its filters and into its first projection. No operator keeps it in step with the rows: one
//! that fails is found among those that were read by its values, so good rows pay nothing.

use arrow::array::RecordBatch;

/// Describes a row's place, such as `line 7`.
pub type Positions = Box<dyn Fn(usize) -> String + Send + Sync>;

pub struct Provenance {
    /// The file or the topic.
    pub source: String,
    /// As they were decoded.
    pub rows: RecordBatch,
    pub positions: Positions,
}
