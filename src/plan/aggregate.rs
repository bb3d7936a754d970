//! What a GROUP BY computes.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::dataflow::{Emit, SortKey};
use super::marks::Threshold;
use crate::repr::serial;

/// The input's first `keys` columns are the group's key, and the output's too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AggregatePlan {
    pub keys: usize,
    pub calls: Vec<AggregateCall>,
    pub emit: Emit,
    /// A group whose key has passed it gets no more rows.
    pub closing: Option<Threshold>,
    /// Whether the input has, in place of the last key, the first and last of a range of them.
    pub has_panes: bool,
    /// The keys that hold floats and whose rows may be retracted. Each shows a zero that one of its group's rows has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub float_keys: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// `None` for `count(*)`.
    pub argument: Option<usize>,
    pub filter: Option<usize>,
    pub distinct: bool,
    #[serde(with = "serial::data_type")]
    pub result_type: DataType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AggregateFunction {
    Count,
    Sum,
    Avg,
    /// In the order of the values as they are stored.
    Min,
    Max,
    /// In SQL's order, which differs for intervals, for the zeros of floats, and for NULLs inside arrays and structs.
    Least,
    Greatest,
    Variance {
        sample: bool,
    },
    StandardDeviation {
        sample: bool,
    },
    /// Of structs that have sort keys and then a value: a list of the values, in that order.
    Collect {
        order: Vec<SortKey>,
        /// Whether only the first of the values with the same keys is listed.
        is_distinct: bool,
    },
    /// Of such structs, the value that comes first.
    First(Vec<SortKey>),
    /// A list of the values that stand at these places.
    Percentiles {
        places: Vec<Percentile>,
        descending: bool,
    },
    /// The commonest value, and of those the first.
    Mode {
        descending: bool,
    },
    /// Of hashes that `sketch_code` has cut down, about how many different values they came from.
    DistinctEstimate,
}

impl AggregateFunction {
    pub fn is_extreme(&self) -> bool {
        matches!(self, Self::Min | Self::Max | Self::Least | Self::Greatest)
    }

    /// Whether its state is a few numbers, however many rows it has had.
    pub fn is_sum(&self) -> bool {
        matches!(self, Self::Count | Self::Sum | Self::Avg | Self::Variance { .. } | Self::StandardDeviation { .. })
    }

    /// Whether its state grows with its rows.
    pub fn keeps_values(&self, retracts: bool) -> bool {
        match self {
            Self::Collect { .. } | Self::Percentiles { .. } | Self::Mode { .. } => true,
            Self::DistinctEstimate => false,
            other => retracts && !other.is_sum(),
        }
    }
}

/// A place among a group's values, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Percentile {
    /// Of a DOUBLE from 0 to 1.
    pub fraction_bits: u64,
    pub rounding: Rounding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rounding {
    /// The first value with at least the fraction of all at or below it.
    Discrete,
    /// The values on either side of the point that lies the fraction of the way from the first to the last.
    Down,
    Up,
}

impl Percentile {
    /// From 0, among at least one value.
    pub fn position(self, values: i64) -> i64 {
        let fraction = f64::from_bits(self.fraction_bits);
        let position = match self.rounding {
            Rounding::Discrete => (fraction * values as f64).ceil() - 1.0,
            Rounding::Down => (fraction * (values - 1) as f64).floor(),
            Rounding::Up => (fraction * (values - 1) as f64).ceil(),
        };
        (position as i64).clamp(0, values - 1)
    }
}

/// A HyperLogLog sketch has so many registers, which gives a standard error of 1.6%.
pub const SKETCH_REGISTERS: u32 = 1 << 12;
/// A sketch's code is a register times this, plus a rank.
pub const SKETCH_RANKS: u32 = 64;
