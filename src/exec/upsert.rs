//! Turns what a change source says into exact changes.
//!
//! With a key, an insertion replaces its key's row and a retraction deletes it, whatever its other
//! columns hold. Without one, a retraction deletes one equal row. Either way, a delete of a row
//! that is not there is counted and dropped.
//!
//! A source can also delete rows without naming them, by a [`TRUNCATE`] or a sweep.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::SchemaRef;

use super::epochwise::EpochLogic;
use super::instance::RejectRows;
use super::stateful::StatefulOperator;
use super::timeline::Moment;
use super::{Meter, Site, StateSize};
use crate::common::error::{Error, Result};
use crate::plan::{Emit, Expiry, IndexSpec, Matching, StoreSpec, Threshold, TimeSpec};
use crate::repr::change::{
    BEGIN_SWEEP, ChangeBatch, END_SWEEP, Epoch, KEEP, PARTIAL_DELETE, REPEATED_DELETE, TRUNCATE, is_directive,
};
use crate::repr::types::{TIMESTAMP, schema_of};
use crate::state::{Frame, Frames, KeyTable, Keys, RowId, Snapshot, Store};

pub(super) struct Upsert {
    store: Store,
    key: Vec<usize>,
    is_keyed: bool,
    emit: Emit,
    /// If it fills in Debezium's placeholders, what takes the rows that it has no value for.
    reject_unfilled: Option<RejectRows>,
    /// What takes the deletes that find no row because they name only a key. Expiry is another reason to find none.
    reject_partial: Option<RejectRows>,
    expiry: Option<Threshold>,
    /// The store's columns, if they end in one of when each row came.
    stamped: Option<SchemaRef>,
    batches: Vec<ChangeBatch>,
    /// During a sweep, the keys that stay. A sweep that a restart cuts short is begun again, so this is not saved.
    kept: Option<KeyTable>,
    meter: Arc<Meter>,
    /// What it has yet to give, at the end of its input.
    last_rows: Option<Snapshot>,
}

/// What an epoch did to one key.
struct Outcome {
    stored: Option<RowId>,
    /// How many rows the key has after the changes so far.
    count: i64,
    /// The batch and row of its latest insertion.
    latest: Option<(usize, usize)>,
}

impl Upsert {
    pub(super) fn new(
        schema: &SchemaRef,
        key: &[usize],
        emit: Emit,
        fills_unavailable: bool,
        expiry: Option<Threshold>,
        site: &Site,
    ) -> Result<Self> {
        let is_keyed = !key.is_empty();
        let unique =
            is_keyed.then(|| IndexSpec { parts: key.iter().map(|&column| (column, Matching::Equal)).collect() });
        let typed = schema.fields().iter().map(|field| ("", field.data_type().clone()));
        let stamped = expiry.and_then(|expiry| expiry.clock_lag).map(|_| schema_of(typed.chain([("", TIMESTAMP)])));
        let column = expiry.map(|expiry| expiry.column);
        let time = TimeSpec {
            columns: column.into_iter().collect(),
            expiry: column.zip(Some(Expiry::Prompt)),
            ..TimeSpec::default()
        };
        Ok(Self {
            store: Store::new(
                &StoreSpec::retracting(stamped.as_ref().unwrap_or(schema).clone(), Vec::new(), unique, time),
                &site.account,
            )?,
            expiry,
            stamped,
            key: if is_keyed { key.to_vec() } else { (0..schema.fields().len()).collect() },
            is_keyed,
            emit,
            reject_unfilled: site.reject.clone().filter(|_| fills_unavailable),
            reject_partial: site.reject.clone().filter(|_| expiry.is_none()),
            batches: Vec::new(),
            kept: None,
            meter: site.meter.clone(),
            last_rows: None,
        })
    }

    fn keys_of(&self, changes: &ChangeBatch) -> Result<Keys> {
        let columns: Vec<ArrayRef> = self.key.iter().map(|&column| changes.rows.column(column).clone()).collect();
        self.store.index(0).encoder().encode(&columns, changes.len())
    }

    /// Applies batches that hold no directive, and gives the exact changes.
    fn apply(&self, mut batches: Vec<ChangeBatch>) -> Result<Vec<ChangeBatch>> {
        if let Some(reject) = &self.reject_unfilled {
            super::unavailable::restore(&mut batches, &self.store, &self.key, reject)?;
        }
        let (outcomes, applied) = self.play(&batches)?;
        if self.is_keyed {
            return self.replace_by_key(&batches, &outcomes);
        }
        let netted = crate::state::net_batches(&recounted(&batches, applied)?)?;
        self.store.apply_netted(netted.clone())?;
        Ok(netted)
    }

    /// The same for any batches.
    fn apply_with_directives(&mut self, batches: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        let mut changes = Vec::new();
        let mut waiting = Vec::new();
        for run in batches.iter().flat_map(runs) {
            match run.diff(0) {
                BEGIN_SWEEP => self.kept = Some(KeyTable::default()),
                KEEP => {
                    let keys = self.keys_of(&run)?;
                    if let Some(kept) = &mut self.kept {
                        kept.number(&keys);
                    }
                }
                END_SWEEP => {
                    if let Some(kept) = self.kept.take() {
                        changes.extend(self.apply(std::mem::take(&mut waiting))?);
                        changes.extend(self.delete_all_but(Some(&kept))?);
                    }
                }
                TRUNCATE => {
                    waiting.clear();
                    changes.extend(self.delete_all_but(None)?);
                }
                _ => waiting.push(run),
            }
        }
        changes.extend(self.apply(waiting)?);
        crate::state::net_batches(&changes)
    }

    fn delete_all_but(&self, kept: Option<&KeyTable>) -> Result<Vec<ChangeBatch>> {
        let mut retractions = Vec::new();
        for rows in self.store.snapshot(&self.store.all_columns())? {
            let mut rows = rows?;
            if let Some(kept) = kept {
                let keys = self.keys_of(&rows)?;
                rows = rows.filter(&(0..rows.len()).map(|row| kept.get(&keys, row) == 0).collect::<BooleanArray>())?;
            }
            retractions.push(rows.negated());
        }
        self.store.apply_netted(retractions.clone())?;
        Ok(retractions)
    }

    /// Plays the batches in order. Gives each key's outcome, and each row's count where it applied.
    fn play(&self, batches: &[ChangeBatch]) -> Result<(Vec<Outcome>, Vec<Vec<i64>>)> {
        let rows = batches.iter().map(ChangeBatch::len).sum();
        let (mut seen, mut outcomes, mut applied) =
            (KeyTable::with_capacity(rows), Vec::<Outcome>::with_capacity(rows), Vec::new());
        for (batch, changes) in batches.iter().enumerate() {
            let numbers = seen.number(&self.keys_of(changes)?);
            let (stored, visibility) = (self.store.find(&changes.rows)?, self.store.visibility());
            let mut diffs = changes.all_diffs();
            for (row, (number, stored)) in numbers.into_iter().zip(stored).enumerate() {
                if number as usize == outcomes.len() {
                    outcomes.push(Outcome {
                        stored,
                        count: stored.map_or(0, |row| visibility.count(row)),
                        latest: None,
                    });
                }
                let outcome = &mut outcomes[number as usize];
                if diffs[row] > 0 {
                    outcome.count = if self.is_keyed { 1 } else { outcome.count + diffs[row] };
                    outcome.latest = Some((batch, row));
                } else if outcome.count > 0 {
                    outcome.count -= 1;
                    diffs[row] = -1;
                } else if let Some(reject) = self.reject_partial.as_ref().filter(|_| diffs[row] == PARTIAL_DELETE) {
                    reject(&changes.rows.slice(row, 1), None, &names_only_a_key())?;
                    diffs[row] = 0;
                } else {
                    self.meter.dropped.fetch_add(u64::from(diffs[row] != REPEATED_DELETE), Relaxed);
                    diffs[row] = 0;
                }
            }
            applied.push(diffs);
        }
        Ok((outcomes, applied))
    }

    fn replace_by_key(&self, batches: &[ChangeBatch], outcomes: &[Outcome]) -> Result<Vec<ChangeBatch>> {
        let mut winners: Vec<Vec<i64>> = batches.iter().map(|changes| vec![0; changes.len()]).collect();
        for (batch, row) in outcomes.iter().filter(|outcome| outcome.count > 0).filter_map(|outcome| outcome.latest) {
            winners[batch][row] = 1;
        }
        let births = recounted(batches, winners)?;
        let replaced: Vec<RowId> = outcomes.iter().filter_map(|outcome| outcome.stored).collect();
        let deaths = self.store.deaths_of(&replaced)?;
        let retractions = deaths.iter().map(|deaths| deaths.changes.clone()).collect();
        self.store.replace(deaths, births.clone())?;
        Ok([retractions, births].concat())
    }
}

fn names_only_a_key() -> Error {
    Error::new("a delete matches no row, and seems to hold only the key of one")
        .help("declare the PRIMARY KEY, or have the database send whole old rows, with REPLICA IDENTITY FULL")
}

/// Slices that each hold only plain changes, or only one kind of directive.
fn runs(changes: &ChangeBatch) -> Vec<ChangeBatch> {
    let mut start = 0;
    let diffs = changes.all_diffs();
    let slice = |run: &[i64]| {
        start += run.len();
        changes.slice(start - run.len(), run.len())
    };
    diffs.chunk_by(|&one, &other| one == other || !is_directive(one) && !is_directive(other)).map(slice).collect()
}

fn recounted(batches: &[ChangeBatch], diffs: Vec<Vec<i64>>) -> Result<Vec<ChangeBatch>> {
    batches.iter().zip(diffs).map(|(changes, diffs)| changes.recounted(diffs)).collect()
}

impl EpochLogic for Upsert {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.batches.push(changes);
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        let mut batches = std::mem::take(&mut self.batches);
        batches.sort_by_key(|changes| changes.sequence);
        if let Some(schema) = &self.stamped {
            for changes in &mut batches {
                let stamps = arrow::array::TimestampMicrosecondArray::from_value(now.clock(), changes.len());
                *changes = changes.with_column(schema, Arc::new(stamps))?;
            }
        }
        let changes = match batches.iter().any(ChangeBatch::has_directives) {
            true => self.apply_with_directives(&batches)?,
            false => self.apply(batches)?,
        };
        self.expiry.iter().try_for_each(|expiry| self.store.expire(now.of(expiry.mark)))?;
        match &self.stamped {
            _ if self.emit == Emit::AtEnd => Ok(Vec::new()),
            Some(schema) => {
                changes.iter().map(|all| all.project(&(0..schema.fields().len() - 1).collect::<Vec<_>>())).collect()
            }
            None => Ok(changes),
        }
    }

    fn finish(&mut self) -> Result<Vec<ChangeBatch>> {
        self.last_rows =
            (self.emit == Emit::AtEnd).then(|| self.store.snapshot(&self.store.all_columns())).transpose()?;
        Ok(Vec::new())
    }

    fn has_output(&self) -> bool {
        self.last_rows.as_ref().is_some_and(|rows| rows.progress() < 1.0)
    }

    fn next_output(&mut self) -> Result<Option<ChangeBatch>> {
        self.last_rows.as_mut().and_then(Iterator::next).transpose()
    }

    fn uncounted_bytes(&self) -> usize {
        self.kept.as_ref().map_or(0, KeyTable::bytes)
    }

    fn state_size(&self) -> StateSize {
        StateSize { rows: self.store.rows(), bytes: self.store.bytes() }
    }
}

impl StatefulOperator for Upsert {
    fn save(&self) -> Result<Frames> {
        crate::state::Checkpointable::capture(&self.store, true)
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        self.store.replay(frame.into_rows()?.1)
    }

    fn store(&self) -> Option<&Store> {
        Some(&self.store)
    }
}
