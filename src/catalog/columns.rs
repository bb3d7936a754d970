//! Columns that are computed from a row's stored ones, and a materialized view's event time.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Field;
use sqlparser::ast;

use crate::common::error::Result;

/// A query computes it from the stored columns, unless it is the event time. That is computed as each row comes in.
#[derive(Clone, Debug)]
pub struct ComputedColumn {
    /// Among the columns that a query sees. A struct's field that is the event time has none.
    pub place: Option<usize>,
    pub field: Field,
    pub value: ast::Expr,
    /// There is none if it reads the processing time.
    pub function: Option<RowFunction>,
    pub is_event_time: bool,
}

/// A value of each row of a relation.
#[derive(Clone)]
pub struct RowFunction {
    /// The positions of the columns that it reads.
    pub inputs: Vec<usize>,
    /// It takes a batch of just those.
    pub evaluate: Arc<Evaluate>,
}

type Evaluate = dyn Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync;

impl std::fmt::Debug for RowFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowFunction").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}

/// The column of a materialized view that its watermark is about.
#[derive(Clone, Debug)]
pub struct ViewTime {
    pub column: usize,
    /// Other columns, each with by how much it exceeds that one.
    pub shifted: Vec<(usize, i64)>,
}
