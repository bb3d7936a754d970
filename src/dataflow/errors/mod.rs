//! The errors that stand beside a view's or a sink's result.
//!
//! Each epoch's [error rows](crate::exec::ErrorLog) are added to those that stand, and a retraction takes one away. A
//! query also *inherits* the [`ErrorSummary`] of each view that it reads, in the epoch of the changes that came with it.
//! Under `on_error = 'skip'`, whatever would stand goes to the dead-letter file instead.

mod courier;
mod summary;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};

use crate::catalog::OnError;
use crate::common::error::Result;
use crate::common::memory::Account;
use crate::common::sqlstate::SqlState;
use crate::connector::{Diagnostics, read_errors, skip_rows};
use crate::exec::{Bag, ErrorRow, error_key, error_schema};
use crate::repr::change::ChangeBatch;
use crate::state::Store;
pub(super) use courier::Courier;
pub use summary::{ErrorSummary, Owner};

const DEAD_LETTERS: &str = "the dead-letter file";

/// By source, what now stands in the view that it reads.
pub(super) type Inherited = Vec<(usize, Option<Arc<ErrorSummary>>)>;

pub(super) struct StandingErrors {
    pub owner: Owner,
    pub on_error: OnError,
    pub own: Arc<Bag>,
    pub totals: Totals,
    /// One of its own, as a row.
    example: Option<ChangeBatch>,
}

/// What is saved besides the error rows.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Totals {
    /// The sum of its own errors' counts.
    rows: i64,
    /// By source.
    inherited: BTreeMap<usize, Inheritance>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Inheritance {
    summary: ErrorSummary,
    is_skipped: bool,
}

impl StandingErrors {
    pub(super) fn new(owner: Owner, account: &Account) -> Self {
        let own = Arc::new(Bag::netting(error_schema(), Vec::new(), Some(error_key()), account));
        Self { owner, on_error: OnError::default(), own, totals: Totals::default(), example: None }
    }

    /// Takes an epoch's error rows.
    pub(super) fn apply(&mut self, errors: &Store) -> Result<()> {
        // Workers report in any order, and a retraction must find its error.
        for sign in [1, -1] {
            for changes in errors.snapshot(&errors.all_columns())? {
                self.apply_with_sign(&changes?, sign)?;
            }
        }
        Ok(())
    }

    fn apply_with_sign(&mut self, changes: &ChangeBatch, sign: i64) -> Result<()> {
        let keys = changes.rows.column(0).as_primitive::<Int64Type>().values();
        let mut diffs = vec![0_i64; changes.len()];
        let mut first_rows = HashMap::new();
        for row in (0..changes.len()).filter(|&row| changes.diff(row).signum() == sign) {
            let total = &mut diffs[*first_rows.entry(keys[row]).or_insert(row)];
            *total = total.saturating_add(changes.diff(row));
        }
        // An error that was skipped no longer stands, and so there is nothing to retract.
        for (diff, standing) in diffs.iter_mut().zip(self.own.counts_of(&changes.rows)?) {
            *diff = (*diff).max(-standing);
        }
        let netted = changes.recounted(diffs)?;
        self.totals.rows = self.totals.rows.saturating_add(netted.net_rows());
        self.own.add(&netted)
    }

    pub(super) fn inherit(&mut self, news: Inherited) {
        for (source, summary) in news {
            let earlier = self.totals.inherited.remove(&source);
            let Some(summary) = summary.map(Arc::unwrap_or_clone) else { continue };
            let is_skipped =
                earlier.is_some_and(|earlier| earlier.is_skipped && earlier.summary.example == summary.example);
            self.totals.inherited.insert(source, Inheritance { summary, is_skipped });
        }
    }

    pub(super) fn inherited_from(&self, source: usize) -> Option<&ErrorSummary> {
        Some(&self.totals.inherited.get(&source)?.summary)
    }

    /// Skips what stands, if it is to. Tells whether that must be tried again, since the dead-letter file is out of reach.
    pub(super) fn skip(&mut self, diagnostics: &Diagnostics) -> Result<bool> {
        let skipped = if self.on_error.skips { self.skip_all(diagnostics) } else { Ok(()) };
        match skipped {
            Err(error) if error.state() == SqlState::InputOutput => {
                diagnostics.set_wait(DEAD_LETTERS, Some(error.message().to_owned()));
                Ok(true)
            }
            outcome => outcome.map(|()| false),
        }
    }

    pub(super) fn stop_waiting(diagnostics: &Diagnostics) {
        diagnostics.set_wait(DEAD_LETTERS, None);
    }

    fn skip_all(&mut self, diagnostics: &Diagnostics) -> Result<()> {
        if let Some(store) = self.own.store() {
            let errors = || Ok(store.snapshot(&store.all_columns())?.map(|errors| Ok(read_errors(&errors?))));
            skip_rows(&self.owner.to_string(), errors, &self.on_error, diagnostics)?;
            self.own.take();
            self.totals.rows = 0;
        }
        // The view keeps all its errors. Its reader notes the one that it was told of.
        for Inheritance { summary, is_skipped } in self.totals.inherited.values_mut().filter(|own| !own.is_skipped) {
            let errors = || Ok(std::iter::once(Ok(vec![(summary.example.clone(), 1)])));
            skip_rows(&summary.owner.to_string(), errors, &self.on_error, diagnostics)?;
            *is_skipped = true;
        }
        Ok(())
    }

    /// There is none while the result is clean. A view's errors come first, since they may be the cause of its reader's.
    pub(super) fn summary(&mut self) -> Result<Option<ErrorSummary>> {
        let stands = |inherited: &&Inheritance| !(inherited.is_skipped && self.on_error.skips);
        if let Some(inherited) = self.totals.inherited.values().find(stands) {
            return Ok(Some(inherited.summary.clone()));
        }
        if let Some(example) = &self.example
            && self.own.counts_of(&example.rows)? == [0]
        {
            self.example = None;
        }
        if let Some(store) = self.own.store().filter(|_| self.example.is_none()) {
            let first = store.snapshot(&store.all_columns())?.next().transpose()?;
            self.example = first.map(|errors| errors.take(&[0])).transpose()?;
        }
        let summary = |example: &ChangeBatch| {
            ErrorSummary::new(self.owner.clone(), ErrorRow::read(&example.rows, 0), self.totals.rows.unsigned_abs())
        };
        Ok(self.example.as_ref().map(summary))
    }
}
