//! Tells the readers of a keyed stream's rows what the query that keeps those has met: warnings, and bad values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Diagnostics;
use crate::common::error::Error;

/// Past so many keys, any NULL in their column is taken for a bad value.
const MAX_KEYS: usize = 10_000;

/// The rows in which a column's bad values may still stand.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Suspects {
    /// Those with these keys, as JSON, for as long as they have NULL there.
    Keys(BTreeSet<String>),
    AnyNull,
    Any,
}

impl Suspects {
    fn add(&mut self, more: Self) {
        match (&mut *self, more) {
            (Self::Keys(keys), Self::Keys(more)) => keys.extend(more),
            (Self::Any, _) | (Self::AnyNull, Self::Keys(_)) => {}
            (_, wider) => *self = wider,
        }
        if matches!(self, Self::Keys(keys) if keys.len() > MAX_KEYS) {
            *self = Self::AnyNull;
        }
    }
}

#[derive(Clone)]
pub struct BadColumn {
    /// The first that it has had.
    pub error: Error,
    pub suspects: Suspects,
    /// The number of its latest note, among those of all columns.
    notes: u64,
}

/// The columns that have had bad values, by their positions in the stream, each with its error's message and advice.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BadColumns(Vec<(usize, String, Option<String>, Suspects)>);

impl BadColumns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Default)]
pub struct Relay(Mutex<State>);

#[derive(Default)]
struct State {
    bad_columns: BTreeMap<usize, BadColumn>,
    notes: u64,
    readers: Vec<Arc<Subscription>>,
    /// Those that came while there was no reader.
    untold_warnings: Vec<String>,
}

struct Subscription {
    diagnostics: Weak<Diagnostics>,
    columns: Vec<usize>,
    fail: Box<dyn Fn(Error) + Send + Sync>,
}

impl Relay {
    /// `fail` is called once one of the columns has gone bad, which may be at once.
    pub fn add_reader(
        &self,
        diagnostics: &Arc<Diagnostics>,
        columns: &[usize],
        fail: impl Fn(Error) + Send + Sync + 'static,
    ) {
        let reader =
            Subscription { diagnostics: Arc::downgrade(diagnostics), columns: columns.to_vec(), fail: Box::new(fail) };
        let reader = Arc::new(reader);
        let mut state = self.0.lock();
        state.readers.retain(|other| other.diagnostics.strong_count() > 0);
        state.readers.push(reader.clone());
        let warnings = std::mem::take(&mut state.untold_warnings);
        drop(state);
        for warning in warnings {
            diagnostics.warn(warning);
        }
        if let Some(error) = self.error_in(columns) {
            (reader.fail)(error);
        }
    }

    fn error_in(&self, columns: &[usize]) -> Option<Error> {
        columns.iter().find_map(|&column| Some(self.bad_column(column)?.error))
    }

    pub fn bad_column(&self, column: usize) -> Option<BadColumn> {
        self.0.lock().bad_columns.get(&column).cloned()
    }

    /// Takes a column to be sound again, unless it has had more bad values since it was `found`.
    pub fn note_mended(&self, column: usize, found: &BadColumn) {
        self.0.lock().bad_columns.retain(|&other, bad| other != column || bad.notes != found.notes);
    }

    /// Its readers have failed when this returns, whichever thread came first.
    pub fn note_bad_column(&self, column: usize, error: Error, suspects: Suspects) {
        let mut state = self.0.lock();
        state.notes += 1;
        let notes = state.notes;
        let first = || BadColumn { error, suspects: Suspects::Keys(BTreeSet::new()), notes };
        let bad = state.bad_columns.entry(column).or_insert_with(first);
        bad.suspects.add(suspects);
        bad.notes = notes;
        let error = bad.error.clone();
        let readers = state.readers.clone();
        drop(state);
        for reader in readers.iter().filter(|reader| reader.columns.contains(&column)) {
            (reader.fail)(error.clone());
        }
    }

    pub(super) fn warn(&self, warning: String) {
        let mut state = self.0.lock();
        let recent_diagnostics: Vec<_> =
            state.readers.iter().filter_map(|reader| reader.diagnostics.upgrade()).collect();
        if recent_diagnostics.is_empty() && state.untold_warnings.len() < super::diagnostics::WARNINGS_KEPT {
            return state.untold_warnings.push(warning);
        }
        drop(state);
        for diagnostics in recent_diagnostics {
            diagnostics.warn(warning.clone());
        }
    }

    pub fn bad_columns(&self) -> BadColumns {
        let saved = |(&column, BadColumn { error, suspects, .. }): (_, &BadColumn)| {
            (column, error.message().into(), error.advice().map(Into::into), suspects.clone())
        };
        BadColumns(self.0.lock().bad_columns.iter().map(saved).collect())
    }

    pub fn restore(&self, saved: BadColumns) {
        for (column, message, help, suspects) in saved.0 {
            self.note_bad_column(column, help.into_iter().fold(Error::new(message), Error::help), suspects);
        }
    }
}
