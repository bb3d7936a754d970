//! What a planner asks of a store: its columns, its indexes, and how a retraction finds its row.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

/// When two values of a key part count as the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Matching {
    /// SQL's `=`: NULL matches nothing.
    Equal,
    /// NULL matches NULL.
    NotDistinct,
    /// NULL matches NULL, and 0.0 differs from -0.0.
    Identical,
}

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
pub enum StoreLayout {
    AppendOnly,
    /// Through this index, in which no two rows share a key.
    UniqueKey(usize),
    /// Through this index, which is on the whole row. Equal rows are stored once, with a count.
    Bag(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreSpec {
    #[serde(with = "crate::repr::serial::schema")]
    pub schema: SchemaRef,
    /// Which columns are kept. A key that is never read back lives in its index alone.
    pub kept: Vec<bool>,
    pub indexes: Vec<IndexSpec>,
    pub layout: StoreLayout,
    pub time: TimeSpec,
}

impl StoreSpec {
    pub fn append_only(schema: SchemaRef) -> Self {
        Self {
            kept: vec![true; schema.fields().len()],
            schema,
            indexes: Vec::new(),
            layout: StoreLayout::AppendOnly,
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
        let layout = if unique_key.is_some() { StoreLayout::UniqueKey } else { StoreLayout::Bag };
        let identity = unique_key.unwrap_or_else(whole_row);
        let position = indexes.iter().position(|index| *index == identity).unwrap_or_else(|| {
            indexes.push(identity);
            indexes.len() - 1
        });
        Self { indexes, layout: layout(position), time, ..Self::append_only(schema) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TimeSpec {
    /// The columns that rows can be found by. The others here are among them.
    pub columns: Vec<usize>,
    /// The one that each key's rows are ordered by. Only for a store whose rows do not die.
    pub order: Option<usize>,
    /// Whether rows are sought by time alone, and so must be kept even if no index is in use.
    pub is_searched: bool,
    pub expiry: Option<(usize, Expiry)>,
    /// A column that holds when a row came. A retraction does not know it.
    pub stamp: Option<usize>,
}

/// What becomes of a row whose time is below a threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expiry {
    /// Nothing can match it any more, so it can wait until half the store has expired.
    Lazy,
    /// It goes at once. A retraction that comes for it later is dropped.
    Prompt,
    /// It is a version, and goes once a later one of its key is below the threshold too.
    Superseded(Versions),
}

/// Where a store of versions has its keys' lists, and the column that marks a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub index: usize,
    pub is_deleted: usize,
}

impl TimeSpec {
    pub fn forgets_promptly(&self) -> bool {
        matches!(self.expiry, Some((_, Expiry::Prompt)))
    }

    pub fn versions(&self) -> Option<Versions> {
        if let Some((_, Expiry::Superseded(versions))) = self.expiry { Some(versions) } else { None }
    }

    pub fn place_of(&self, column: usize) -> usize {
        self.columns.iter().position(|&other| other == column).unwrap_or_default()
    }
}
