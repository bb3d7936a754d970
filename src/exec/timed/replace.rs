//! Keeps a join's results, so as to retract those that the join has forgotten when one of their rows changes.
//!
//! A join retracts a result only while it has all the result's rows. Say order 1 has expired, and is then updated. The
//! join gives the new order's results, and this retracts the old order's. If the order's payment has expired too, the
//! new order cannot be joined to it. The old result is then *superseded*, and stays until order 1 has another.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};

use super::arrivals::Arrivals;
use crate::common::error::Result;
use crate::common::memory::Account;
use crate::exec::StateSize;
use crate::exec::epochwise::EpochLogic;
use crate::exec::stateful::StatefulOperator;
use crate::exec::timeline::Moment;
use crate::plan::{Expiry, IndexSpec, Matching, ReplacePlan, ReplacingKey, StoreSpec, TimeSpec};
use crate::repr::change::{ChangeBatch, Epoch, TRUNCATE, is_directive};
use crate::repr::time::times_of;
use crate::repr::types::{batch_of, schema_of};
use crate::state::{Checkpointable, Frame, Frames, RowId, Store, net_batches};

pub(in crate::exec) struct Replace {
    plan: ReplacePlan,
    schema: SchemaRef,
    /// After a result's columns comes one for each key, which is true if a change of that has superseded it, and
    /// otherwise NULL. There is an index for each key, and then one for the results that each has superseded.
    results: Store,
    arrived: Arrivals,
    /// The end of the last epoch, which is when the join last forgot rows.
    before: Moment,
}

/// What an update of one of its rows does to a result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    /// The join will retract it, or it is history.
    Unaffected,
    /// The join has all its other rows, and so gives whatever takes its place.
    Rejoined,
    Superseded,
}

/// The stored results of some keys, by whether each key's last change was an insertion.
#[derive(Default)]
struct Found {
    updated: Vec<ChangeBatch>,
    deleted: Vec<ChangeBatch>,
}

impl Replace {
    pub(in crate::exec) fn new(plan: &ReplacePlan, schema: &SchemaRef, account: &Account) -> Result<Self> {
        let column = plan.expiry().map(|expiry| expiry.column);
        let time = TimeSpec {
            columns: column.into_iter().collect(),
            expiry: column.zip(Some(Expiry::Prompt)),
            ..TimeSpec::default()
        };
        let types = schema.fields().iter().map(|field| field.data_type().clone());
        let stored = schema_of(types.chain(plan.keys.iter().map(|_| DataType::Boolean)).map(|own| ("", own)));
        let superseded = |(key, flag): (&ReplacingKey, usize)| IndexSpec {
            parts: [&key.index.parts[..], &[(flag, Matching::Equal)]].concat(),
        };
        let mut indexes: Vec<IndexSpec> = plan.keys.iter().map(|key| key.index.clone()).collect();
        indexes.extend(plan.keys.iter().zip(schema.fields().len()..).map(superseded));
        Ok(Self {
            plan: plan.clone(),
            schema: schema.clone(),
            results: Store::new(&StoreSpec::retracting(stored, indexes, None, time), account)?,
            arrived: Arrivals::default(),
            before: Moment::default(),
        })
    }

    fn width(&self) -> usize {
        self.schema.fields().len()
    }

    /// The rows that are results or, with a `key`, changes of that. They get the store's columns.
    fn part(&self, arrived: &[ChangeBatch], key: Option<usize>) -> Result<Vec<ChangeBatch>> {
        let mut part = Vec::new();
        for changes in arrived {
            let tags = changes.rows.column(self.width()).as_primitive::<Int64Type>();
            let is_wanted: BooleanArray = tags.iter().map(|tag| tag == key.map(|key| key as i64)).collect();
            if is_wanted.true_count() > 0 {
                let own = changes.filter(&is_wanted)?;
                let mut columns = own.rows.columns()[..self.width()].to_vec();
                let unset: ArrayRef = Arc::new(BooleanArray::new_null(own.len()));
                columns.resize(self.width() + self.plan.keys.len(), unset);
                part.push(own.with_rows(batch_of(self.results.schema(), columns, own.len())?));
            }
        }
        Ok(part)
    }

    fn as_superseded(&self, key: usize, stored: &ChangeBatch) -> Result<ChangeBatch> {
        let mut columns = stored.rows.columns().to_vec();
        columns[self.width() + key] = Arc::new(BooleanArray::from(vec![true; stored.len()]));
        Ok(stored.with_rows(batch_of(self.results.schema(), columns, stored.len())?))
    }

    fn as_output(&self, stored: &ChangeBatch) -> Result<ChangeBatch> {
        let columns = stored.rows.columns()[..self.width()].to_vec();
        Ok(stored.with_rows(batch_of(&self.schema, columns, stored.len())?))
    }

    fn find(&self, index: usize, changed: &[ChangeBatch]) -> Result<Found> {
        let columns = self.results.all_columns();
        if changed.iter().any(|changes| changes.has_directives() && changes.all_diffs().contains(&TRUNCATE)) {
            return Ok(Found {
                deleted: self.results.snapshot(&columns)?.collect::<Result<_>>()?,
                updated: Vec::new(),
            });
        }
        let index = self.results.index(index);
        let reader = index.read();
        // By the first row of each key's list.
        let mut last_changes = BTreeMap::new();
        for changes in changed {
            for (row, matches) in reader.lookup(&index.keys_of(&changes.rows)?).into_iter().enumerate() {
                if !matches.is_empty() && !is_directive(changes.diff(row)) {
                    last_changes.insert(reader.rows(&matches)[0], (matches, changes.diff(row) > 0));
                }
            }
        }
        let gather = |is_insertion: bool| {
            let lists = last_changes.values().filter(|(_, own)| *own == is_insertion);
            let rows: Vec<RowId> = lists.flat_map(|(matches, _)| reader.rows(matches)).copied().collect();
            self.results.gather(&rows, &columns)
        };
        Ok(Found { updated: gather(true)?, deleted: gather(false)? })
    }

    /// Those of a changed key's results whose outcome is `wanted`.
    fn select(&self, key: usize, stored: &ChangeBatch, wanted: impl Fn(Outcome) -> bool) -> Result<ChangeBatch> {
        let ReplacingKey { own_lifetime, looked_up_by, .. } = &self.plan.keys[key];
        let lifetimes = &self.plan.lifetimes;
        let times: Vec<_> = lifetimes.iter().map(|lifetime| times_of(stored.rows.column(lifetime.column))).collect();
        let outcome = |row: usize| {
            let has_ended = |lifetime: usize| times[lifetime][row] < self.before.of(lifetimes[lifetime].mark);
            if looked_up_by.iter().copied().any(has_ended) {
                Outcome::Unaffected
            } else if (0..lifetimes.len()).filter(|&other| Some(other) != *own_lifetime).any(has_ended) {
                Outcome::Superseded
            } else if own_lifetime.is_some_and(has_ended) {
                Outcome::Rejoined
            } else {
                Outcome::Unaffected
            }
        };
        stored.filter(&(0..stored.len()).map(|row| wanted(outcome(row))).collect::<BooleanArray>())
    }

    /// Removes the results that these changes of a key put out of date, and gives their retractions.
    fn retract_changed(&self, key: usize, changed: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        let Found { updated, deleted } = self.find(key, changed)?;
        let mut retractions = Vec::new();
        let mut edits = Vec::new();
        for stored in &deleted {
            retractions.push(self.select(key, stored, |outcome| outcome != Outcome::Unaffected)?.negated());
        }
        for stored in &updated {
            retractions.push(self.select(key, stored, |outcome| outcome == Outcome::Rejoined)?.negated());
            let superseded = self.select(key, stored, |outcome| outcome == Outcome::Superseded)?;
            edits.extend([superseded.negated(), self.as_superseded(key, &superseded)?]);
        }
        edits.extend(retractions.iter().cloned());
        edits.retain(|changes| !changes.is_empty());
        self.results.apply_netted(net_batches(&edits)?)?;
        Ok(retractions)
    }

    /// Removes the superseded results whose key has a new one among the `joined`, and gives their retractions.
    fn retract_superseded(&self, key: usize, joined: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        let mut sought = Vec::new();
        for changes in joined {
            let is_new: BooleanArray = (0..changes.len()).map(|row| changes.diff(row) > 0).collect();
            sought.push(self.as_superseded(key, &changes.filter(&is_new)?)?);
        }
        let found = self.find(self.plan.keys.len() + key, &sought)?;
        let retractions: Vec<ChangeBatch> = found.updated.iter().map(ChangeBatch::negated).collect();
        self.results.apply_netted(retractions.clone())?;
        Ok(retractions)
    }
}

impl EpochLogic for Replace {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.arrived.push(changes);
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        let mut arrived = self.arrived.take();
        arrived.sort_by_key(|changes| changes.sequence);
        let joined = net_batches(&self.part(&arrived, None)?)?;
        let mut output = Vec::new();
        for key in 0..self.plan.keys.len() {
            output.extend(self.retract_changed(key, &self.part(&arrived, Some(key))?)?);
            output.extend(self.retract_superseded(key, &joined)?);
        }
        self.results.apply_netted(joined.clone())?;
        output.extend(joined);
        if let Some(expiry) = self.plan.expiry() {
            self.results.expire(now.of(expiry.mark))?;
        }
        self.before = now.clone();
        output.iter().map(|stored| self.as_output(stored)).collect()
    }

    fn state_size(&self) -> StateSize {
        StateSize { rows: self.results.rows(), bytes: self.results.bytes() }
    }

    fn uncounted_bytes(&self) -> usize {
        self.arrived.bytes()
    }
}

impl StatefulOperator for Replace {
    fn save(&self) -> Result<Frames> {
        Checkpointable::capture(&self.results, true)
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        self.results.replay(frame.into_rows()?.1)
    }

    fn resume(&mut self, now: &Moment) -> Result<()> {
        self.before = now.clone();
        Ok(())
    }

    fn store(&self) -> Option<&Store> {
        Some(&self.results)
    }
}
