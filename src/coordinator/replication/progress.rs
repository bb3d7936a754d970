//! How far a source has got. It is kept in the source's own rows, and so commits together with its tables'.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, SchemaRef};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::common::error::{Error, Result};
use crate::connector::postgres::{Lsn, Shape, Stamp};
use crate::dataflow::ErrorSummary;
use crate::repr::change::ChangeBatch;
use crate::repr::types::{batch_of, schema_of};
use crate::state::Write;

/// The row that has the [`Position`]. Each other has the [`TableState`] of the table with its name.
pub(super) const POSITION: &str = "";

/// That of a source's rows. The first column is their key.
pub fn schema() -> SchemaRef {
    schema_of([("name", DataType::Utf8), ("state", DataType::Utf8)])
}

/// Every commit writes it, so it stays small.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The database's system identifier, from when the slot has been made.
    pub system: Option<String>,
    /// The tables have just the transactions that committed before this.
    pub lsn: Lsn,
    /// The last of those that the slot sent.
    pub last: Option<Stamp>,
    /// Whether the first copy of the tables is complete.
    pub is_loaded: bool,
    /// Why the slot cannot be followed any further.
    pub lost: Option<Fault>,
    /// The latest tables that had changes before the catalog showed them. One may yet turn out to be a partition.
    pub strangers: Vec<u32>,
    /// What keeps each table from being read.
    pub errors: BTreeMap<String, Fault>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TableState {
    pub shape: Option<Arc<Shape>>,
    pub stage: Stage,
    /// The rows that plait cannot hold, by the text of their keys: how many there are, and why.
    pub bad_rows: BTreeMap<String, (u64, String)>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    /// Its changes are passed over, since a copy is to replace its rows.
    #[default]
    Uncopied,
    /// It has these chunks of its first copy, which began with a snapshot that has this `xmin`.
    Copying {
        xmin: u32,
        chunks: BTreeSet<u32>,
    },
    Following,
    Stopped(Fault),
}

/// An error that can be saved.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Fault {
    message: String,
    help: Option<String>,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { message: error.message().to_owned(), help: error.advice().map(str::to_owned) }
    }
}

impl Fault {
    pub(super) fn error(&self) -> Error {
        self.help.iter().fold(Error::new(&self.message), Error::help)
    }
}

impl Position {
    pub(super) fn errors_of(&self, table: &str) -> Option<Arc<ErrorSummary>> {
        let is_partial = || (!self.is_loaded).then(|| Error::new(format!("`{table}` is still being copied")));
        let error = self.errors.get(table).map(Fault::error).or_else(is_partial)?;
        Some(Arc::new(ErrorSummary::of_table(table, &error)))
    }
}

/// The state with this name, if these changes to a source's rows insert it.
pub(super) fn read<T: DeserializeOwned>(changes: &[ChangeBatch], name: &str) -> Result<Option<T>> {
    let of_batch = |changes: &ChangeBatch| {
        let [names, states] = [0, 1].map(|column| changes.rows.column(column).as_string::<i32>());
        let row = (0..changes.len()).find(|&row| changes.diff(row) > 0 && names.value(row) == name)?;
        Some(serde_json::from_str(states.value(row)).map_err(Error::internal))
    };
    changes.iter().find_map(of_batch).transpose()
}

pub(super) fn write(rows: &mut Write, name: &str, state: &impl Serialize) -> Result<()> {
    let state = serde_json::to_string(state).map_err(Error::internal)?;
    let columns = [name, &state].map(|text| Arc::new(StringArray::from(vec![text])) as ArrayRef);
    let row = batch_of(&schema(), columns.into(), 1)?;
    rows.remove(&rows.find(&row)?.into_iter().flatten().collect::<Vec<_>>());
    rows.append(row)
}
