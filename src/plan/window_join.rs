//! What one query asks of a window join whose stores it shares with other queries.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::expr::Expr;
use super::marks::MarkId;
use crate::plan::Matching;
use crate::repr::serial;

/// A column of a shared store: a value in terms of its stream's columns, and so the same in every query.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredColumn {
    pub value: Expr,
    #[serde(with = "serial::data_type")]
    pub data_type: DataType,
}

/// The streams and keys of a join. Only joins with equal ones share their stores.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// Each input's stream, and its time and keys.
    pub inputs: Vec<(String, Vec<StoredColumn>)>,
    /// Keys that are all equal, by input and column.
    pub classes: Vec<(Matching, Vec<(usize, usize)>)>,
}

/// Its inputs are in an order that does not depend on how the query is written. Each has the time and the keys as its
/// first columns, and the routes know only those.
#[derive(Debug, Serialize, Deserialize)]
pub struct WindowJoin {
    pub signature: Signature,
    pub inputs: Vec<WindowInput>,
    /// In `[a][b]`, the most that the time of input `b` can exceed that of `a` by, if the join says.
    pub ahead: Vec<Vec<Option<i64>>>,
    /// The input and column of each value of the result.
    pub output: Vec<(usize, usize)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WindowInput {
    /// Under RECENT, how far behind the latest time a row may be.
    pub recent: Option<i64>,
    pub watermark: MarkId,
    pub latest: MarkId,
    /// The columns after the time and the keys.
    pub values: Vec<StoredColumn>,
}

impl WindowJoin {
    /// The furthest that a row looks into another input.
    pub fn span(&self) -> i64 {
        let recent = self.inputs.iter().filter_map(|input| Some(input.recent? + 1));
        self.ahead.iter().flatten().flatten().map(|most| most.abs()).chain(recent).max().unwrap_or(0)
    }
}
