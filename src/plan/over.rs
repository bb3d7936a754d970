//! Window functions: values of each row that depend on the other rows of its partition.
//!
//! The planner names columns by id and a plan by position, so the types here take either.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::aggregate::AggregateFunction;
use super::dataflow::{Emit, SortKey};
use super::marks::Threshold;
use crate::repr::serial;

/// The output has the input's columns, and then one for each call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OverPlan {
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    pub calls: Vec<OverCall<usize>>,
    pub emit: Emit,
    /// If the rows are ordered by a time that rises. Each is then given once, when no row to come can change it.
    pub progress: Option<Threshold>,
    /// The call that is a rank, and the last rank that anyone reads. Every call is then a rank.
    pub limit: Option<(usize, i64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OverCall<C> {
    pub function: OverFunction,
    pub argument: Option<C>,
    /// It passes over the rows in which this is not true.
    pub filter: Option<C>,
    pub frame: WindowFrame<C>,
    #[serde(with = "serial::data_type")]
    pub result_type: DataType,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OverFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(i64),
    /// The value in the frame's first or last row. `lag` and `lead` are these, with a frame of one row.
    FirstValue,
    LastValue,
    /// From 1.
    NthValue(i64),
    Aggregate {
        function: AggregateFunction,
        is_distinct: bool,
    },
}

/// The rows that a call reads, around the one that it is computed for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowFrame<C> {
    pub start: FrameEdge<C>,
    pub end: FrameEdge<C>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameEdge<C> {
    Unbounded,
    /// The row so many after this one.
    Rows(i64),
    /// The first or the last row that ties with this one.
    Peers,
    /// The first or the last row whose sort key is within a `bound`.
    Range {
        bound: C,
        /// A bound that is no nearer, and never goes back from row to row. That of `1 month` can, at a month's end.
        reach: C,
        /// If the key is a time, the most that the bound is after it, or else before it.
        span: i64,
    },
}

impl OverFunction {
    pub fn is_rank(&self) -> bool {
        matches!(self, Self::RowNumber | Self::Rank | Self::DenseRank)
    }

    /// Whether it goes by the number of rows in the partition.
    pub fn needs_total(&self) -> bool {
        matches!(self, Self::PercentRank | Self::CumeDist | Self::Ntile(_))
    }

    /// Whether a few numbers or one row can stand for any run of rows.
    pub fn has_summary(&self) -> bool {
        match self {
            Self::Aggregate { function, is_distinct } => function.is_extreme() || function.is_sum() && !is_distinct,
            other => !matches!(other, Self::NthValue(_)),
        }
    }
}

impl<C: Copy> WindowFrame<C> {
    pub const UP_TO_ROW: Self = Self { start: FrameEdge::Unbounded, end: FrameEdge::Rows(0) };
    pub const UP_TO_PEERS: Self = Self { start: FrameEdge::Unbounded, end: FrameEdge::Peers };

    pub fn one_row(offset: i64) -> Self {
        Self { start: FrameEdge::Rows(offset), end: FrameEdge::Rows(offset) }
    }

    pub fn edges(&self) -> [FrameEdge<C>; 2] {
        [self.start, self.end]
    }

    /// How many rows before this one its edges can lie, and how many after.
    pub fn rows_around(&self) -> [i64; 2] {
        let offsets = self.edges().map(|edge| if let FrameEdge::Rows(offset) = edge { offset } else { 0 });
        [-offsets[0].min(offsets[1]).min(0), offsets[0].max(offsets[1]).max(0)]
    }
}

impl<C: Copy> OverCall<C> {
    pub fn columns(&self) -> impl Iterator<Item = C> {
        let bounds = self.frame.edges().into_iter().filter_map(|edge| match edge {
            FrameEdge::Range { bound, reach, .. } => Some([bound, reach]),
            _ => None,
        });
        self.argument.into_iter().chain(self.filter).chain(bounds.flatten())
    }

    pub fn map_columns<D>(&self, place: impl Fn(C) -> D) -> OverCall<D> {
        let [start, end] = self.frame.edges().map(|edge| match edge {
            FrameEdge::Unbounded => FrameEdge::Unbounded,
            FrameEdge::Rows(offset) => FrameEdge::Rows(offset),
            FrameEdge::Peers => FrameEdge::Peers,
            FrameEdge::Range { bound, reach, span } => {
                FrameEdge::Range { bound: place(bound), reach: place(reach), span }
            }
        });
        OverCall {
            function: self.function.clone(),
            argument: self.argument.map(&place),
            filter: self.filter.map(&place),
            frame: WindowFrame { start, end },
            result_type: self.result_type.clone(),
        }
    }

    /// Whether a row that comes any time later can change it.
    pub fn looks_to_end(&self) -> bool {
        matches!(self.frame.end, FrameEdge::Unbounded) || self.function.needs_total()
    }

    /// Whether it needs every earlier row, and not just a summary of them.
    pub fn needs_all_earlier(&self) -> bool {
        matches!(self.frame.start, FrameEdge::Unbounded) && !self.function.has_summary()
    }
}
