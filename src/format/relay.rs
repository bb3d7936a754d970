//! Tells the readers of a keyed stream's rows what the query that keeps those has met: warnings, and bad values.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Diagnostics;
use crate::common::error::Error;

/// The first error in each column that has had one, by its position in the stream.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BadColumns(Vec<(usize, String, Option<String>)>);

impl BadColumns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Default)]
pub struct Relay(Mutex<State>);

#[derive(Default)]
struct State {
    bad_columns: BTreeMap<usize, Error>,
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

    pub fn error_in(&self, columns: &[usize]) -> Option<Error> {
        let state = self.0.lock();
        columns.iter().find_map(|column| state.bad_columns.get(column)).cloned()
    }

    /// Its readers have failed when this returns, whichever thread came first.
    pub fn note_bad_column(&self, column: usize, error: Error) {
        let mut state = self.0.lock();
        let error = state.bad_columns.entry(column).or_insert(error).clone();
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
        let saved = |(&column, error): (_, &Error)| (column, error.message().into(), error.advice().map(Into::into));
        BadColumns(self.0.lock().bad_columns.iter().map(saved).collect())
    }

    pub fn restore(&self, saved: BadColumns) {
        for (column, message, help) in saved.0 {
            self.note_bad_column(column, help.into_iter().fold(Error::new(message), Error::help));
        }
    }
}
