//! What a planner asks of a store: its columns, its indexes, and how a retraction finds its row.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::TimeSpec;
use crate::state::Matching;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexSpec {
    /// Each key column, and how it is compared.
    pub parts: Vec<(usize, Matching)>,
}

impl IndexSpec {
    pub fn columns(&self) -> Vec<usize> {
        self.parts.iter().map(|&(column, _)| column).collect()
    }

    /// Whether it has the columns of `wanted`, in any order, and lists every row that one would.
    pub fn serves(&self, wanted: &Self) -> bool {
        let has = |&(column, matching): &(usize, Matching)| {
            self.parts.contains(&(column, matching))
                || matching == Matching::Equal && self.parts.contains(&(column, Matching::NotDistinct))
        };
        let is_wanted = |part: &(usize, Matching)| wanted.parts.iter().any(|other| other.0 == part.0);
        wanted.parts.iter().all(has) && self.parts.iter().all(is_wanted)
    }
}

/// How a retraction finds its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    AppendOnly,
    /// Through this index, in which no two rows share a key.
    UniqueKey(usize),
    /// Through this index, which is on the whole row. Equal rows are stored once, with a count.
    Bag(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreSpec {
    #[serde(with = "crate::serial::schema")]
    pub schema: SchemaRef,
    /// Which columns are kept. A key that is never read back lives in its index alone.
    pub kept: Vec<bool>,
    pub indexes: Vec<IndexSpec>,
    pub layout: Layout,
    pub time: TimeSpec,
}

impl StoreSpec {
    pub fn append_only(schema: SchemaRef) -> Self {
        Self {
            kept: vec![true; schema.fields().len()],
            schema,
            indexes: Vec::new(),
            layout: Layout::AppendOnly,
            time: TimeSpec::default(),
        }
    }

    /// A store whose rows can die, and which no two rows share `unique_key` in if there is one.
    pub fn retracting(
        schema: SchemaRef,
        mut indexes: Vec<IndexSpec>,
        unique_key: Option<IndexSpec>,
        time: TimeSpec,
    ) -> Self {
        let known = (0..schema.fields().len()).filter(|&at| Some(at) != time.stamp);
        let whole_row = || IndexSpec { parts: known.map(|at| (at, Matching::Identical)).collect() };
        let layout = if unique_key.is_some() { Layout::UniqueKey } else { Layout::Bag };
        let identity = unique_key.unwrap_or_else(whole_row);
        let position = indexes.iter().position(|index| *index == identity).unwrap_or_else(|| {
            indexes.push(identity);
            indexes.len() - 1
        });
        Self { indexes, layout: layout(position), time, ..Self::append_only(schema) }
    }
}
