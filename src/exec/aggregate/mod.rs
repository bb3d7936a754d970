//! GROUP BY and DISTINCT over changes.
//!
//! Every accumulator is exact, so a group's old result need not be stored: it is computed again
//! just before the epoch's first change to the group.

pub(super) mod accumulator;
mod collect;
mod decimals;
mod distinct;
mod distribution;
mod exact_sum;
mod extreme;
mod float_key;
mod intervals;
mod numeric;
mod panes;
mod saving;
mod sortable;

pub(super) use panes::Panes;
pub(super) use sortable::Sortable;

use std::cell::LazyCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{SchemaRef, UInt32Type};

use super::epochwise::EpochLogic;
use super::timeline::Moment;
use super::{RowErrors, Site, StateSize};
use crate::common::error::{Error, Result};
use crate::common::work::check_cancelled;
use crate::plan::{AggregateCall, AggregateFunction, AggregatePlan, Emit, Matching, Node, Threshold};
use crate::repr::change::{ChangeBatch, Epoch, MAX_BATCH_BYTES, rows_that_fit};
use crate::repr::time::{BEGINNING, times_of};
use crate::repr::types::{batch_of, schema_of};
use crate::state::{Column, KeyEncoder, KeyTable, Times};
use accumulator::Accumulator;
use distinct::Distinct;

type GroupId = u32;

/// Emptied groups are left in place until they outnumber the others and reach this number.
const COMPACT_FROM_GROUPS: usize = 1024;

struct Call {
    plan: AggregateCall,
    retracts: bool,
    accumulator: Box<dyn Accumulator>,
}

pub(super) struct Aggregate {
    schema: SchemaRef,
    emit: Emit,
    batch_rows: usize,
    encoder: KeyEncoder,
    table: KeyTable,
    keys: Vec<Column>,
    closing: Option<Threshold>,
    /// By group, the key that closes it.
    times: Times,
    /// The plan's, and then one for each of its float keys.
    calls: Vec<Call>,
    distincts: Vec<Distinct>,
    /// The rows in each group.
    sizes: Vec<i64>,
    emptied: usize,
    is_changed: Vec<bool>,
    changed: Vec<GroupId>,
    /// Whether any result has been given. Until then, there is none to retract.
    has_emitted: bool,
    retractions: Vec<ChangeBatch>,
    retraction_bytes: usize,
    /// Once the input has ended, the groups whose only result has yet to be given.
    unsent: std::vec::IntoIter<GroupId>,
    /// Of the groups whose result cannot be computed, which are named by their keys.
    errors: RowErrors,
}

impl Aggregate {
    pub(super) fn new(
        plan: &AggregatePlan,
        input: &Node,
        schema: &SchemaRef,
        site: &Site,
        is_first_worker: bool,
    ) -> Result<Self> {
        let key_types = || schema.fields().iter().take(plan.keys).map(|field| field.data_type());
        let call = |call: &AggregateCall| {
            let argument = call.argument.map(|column| input.schema.field(column).data_type());
            Ok(Call {
                plan: call.clone(),
                retracts: input.retracts,
                accumulator: accumulator::new(call, argument, input.retracts)?,
            })
        };
        let of_key = |&key: &usize| {
            let result_type = schema.field(key).data_type().clone();
            let accumulator = accumulator::of_float_key(&result_type)?;
            let function = AggregateFunction::Least;
            let plan = AggregateCall { function, argument: Some(key), filter: None, distinct: false, result_type };
            Ok(Call { plan, retracts: true, accumulator })
        };
        let mut aggregate = Self {
            schema: schema.clone(),
            emit: plan.emit,
            batch_rows: site.settings.batch_rows,
            encoder: KeyEncoder::new(key_types().map(|data_type| (data_type, Matching::NotDistinct)))?,
            table: KeyTable::default(),
            keys: key_types().map(Column::new).collect::<Result<_>>()?,
            closing: plan.closing,
            times: Times::default(),
            calls: plan.calls.iter().map(call).chain(plan.float_keys.iter().map(of_key)).collect::<Result<_>>()?,
            distincts: Distinct::serving(&plan.calls, input)?,
            sizes: Vec::new(),
            emptied: 0,
            is_changed: Vec::new(),
            changed: Vec::new(),
            has_emitted: false,
            retractions: Vec::new(),
            retraction_bytes: 0,
            unsent: Default::default(),
            errors: site.errors.collector(&key_names(schema, plan.keys)),
        };
        if plan.keys == 0 && is_first_worker {
            let whole_input = aggregate.find_groups(&[], 1)?;
            aggregate.note_changes(&whole_input)?;
        }
        Ok(aggregate)
    }

    /// Each row's group, which is added if it is new.
    fn find_groups(&mut self, keys: &[ArrayRef], rows: usize) -> Result<Vec<GroupId>> {
        let groups = self.table.number(&self.encoder.encode(keys, rows)?);
        let first_rows = first_rows(&groups, self.sizes.len());
        if !first_rows.is_empty() {
            self.store_keys(
                &keys
                    .iter()
                    .map(|column| crate::repr::change::take_values(column, &first_rows))
                    .collect::<Result<Vec<_>>>()?,
            )?;
            let count = self.sizes.len() + first_rows.len();
            self.emptied += first_rows.len();
            self.sizes.resize(count, 0);
            self.is_changed.resize(count, false);
            self.calls.iter_mut().for_each(|call| call.accumulator.resize(count));
        }
        Ok(groups)
    }

    fn groups_of(&mut self, changes: &ChangeBatch) -> Result<Vec<GroupId>> {
        match self.keys.len() {
            0 => Ok(vec![0; changes.len()]),
            keys => self.find_groups(&changes.rows.columns()[..keys], changes.len()),
        }
    }

    fn store_keys(&mut self, keys: &[ArrayRef]) -> Result<()> {
        self.closing.inspect(|closing| self.times.extend(&times_of(&keys[closing.column])));
        self.keys.iter_mut().zip(keys).try_for_each(|(stored, column)| stored.append(column))
    }

    fn note_changes(&mut self, groups: &[GroupId]) -> Result<()> {
        let already = self.changed.len();
        for &group in groups {
            if !std::mem::replace(&mut self.is_changed[group as usize], true) {
                self.changed.push(group);
                self.emptied -= usize::from(self.sizes[group as usize] == 0);
            }
        }
        if self.has_emitted {
            let old = self.results(self.with_results(&self.changed[already..]), -1)?;
            self.retraction_bytes += old.iter().map(ChangeBatch::bytes).sum::<usize>();
            self.retractions.extend(old);
        }
        Ok(())
    }

    /// Takes insertions into the only group.
    fn absorb_as_one(&mut self, changes: &ChangeBatch) -> Result<()> {
        self.note_changes(&[0])?;
        self.sizes[0] = self.sizes[0].checked_add(changes.len() as i64).ok_or_else(|| Error::overflow("count"))?;
        let groups = LazyCell::new(|| vec![0; changes.len()]);
        for call in self.calls.iter_mut().filter(|call| !call.plan.distinct) {
            match call.summary(changes) {
                Some((value, weight)) => call.accumulator.update(&[0], value.as_ref(), &[weight])?,
                None => call.update(&groups, changes)?,
            }
        }
        if self.distincts.is_empty() { Ok(()) } else { self.update_distincts(&groups, changes) }
    }

    fn update_distincts(&mut self, groups: &[GroupId], changes: &ChangeBatch) -> Result<()> {
        for distinct in &mut self.distincts {
            let weights: Vec<_> = distinct.calls.iter().map(|&call| self.calls[call].weights(changes)).collect();
            distinct.add((groups, changes.rows.column(distinct.argument)), &weights, &mut self.calls)?;
        }
        Ok(())
    }

    /// Those of `groups` that have a row.
    fn with_results(&self, groups: &[GroupId]) -> Vec<GroupId> {
        groups.iter().copied().filter(|&group| self.keys.is_empty() || self.sizes[group as usize] > 0).collect()
    }

    /// Their rows, each with the count `diff`.
    fn results(&mut self, groups: Vec<GroupId>, diff: i64) -> Result<Vec<ChangeBatch>> {
        let mut batches = Vec::new();
        let mut rest = &groups[..];
        while !rest.is_empty() {
            check_cancelled()?;
            let (taken, results) = self.first_results(rest, diff)?;
            batches.push(results);
            rest = &rest[taken..];
        }
        Ok(batches)
    }

    /// How many of the first `groups` make a batch, and their rows.
    fn first_results(&mut self, groups: &[GroupId], diff: i64) -> Result<(usize, ChangeBatch)> {
        let lists: Vec<&Call> = self.calls.iter().filter(|call| call.plan.function.keeps_values(false)).collect();
        let bytes = |at: usize| {
            let keys = self.keys.iter().map(|column| column.value_bytes(groups[at]));
            let all = keys.chain(lists.iter().map(|call| call.accumulator.result_bytes(groups[at])));
            all.fold(0, usize::saturating_add).min(2 * MAX_BATCH_BYTES)
        };
        let groups = &groups[..rows_that_fit(groups.len().min(self.batch_rows), bytes)];
        let of_keys = &self.calls[self.schema.fields().len() - self.keys.len()..];
        let key = |(at, column): (usize, &Column)| match of_keys.iter().find(|call| call.plan.argument == Some(at)) {
            Some(call) => call.accumulator.evaluate(groups),
            None => column.gather(groups, false),
        };
        let keys = self.keys.iter().enumerate().map(key).collect::<Result<_>>()?;
        let evaluate = |call: usize, groups: &[GroupId]| self.calls[call].accumulator.evaluate(groups);
        Ok((groups.len(), result_rows(&self.schema, keys, (groups, diff), &mut self.errors, evaluate)?))
    }

    fn flush(&mut self) -> Result<Vec<ChangeBatch>> {
        let mut output = std::mem::take(&mut self.retractions);
        self.retraction_bytes = 0;
        let is_update = !output.is_empty();
        output.extend(self.results(self.with_results(&self.changed), 1)?);
        self.has_emitted = true;
        self.settle()?;
        if is_update { crate::state::net_batches(&output) } else { Ok(output) }
    }

    /// Ends the changes to groups so far.
    fn settle(&mut self) -> Result<()> {
        for group in std::mem::take(&mut self.changed) {
            self.is_changed[group as usize] = false;
            self.emptied += usize::from(self.sizes[group as usize] == 0);
        }
        // Even a few closed groups can hold many distinct values.
        let is_worthwhile = self.emptied >= COMPACT_FROM_GROUPS || self.closing.is_some();
        if is_worthwhile && self.emptied * 2 > self.sizes.len() { self.compact() } else { Ok(()) }
    }

    /// Drops groups that will get no more rows, without retracting their results.
    fn forget(&mut self, groups: &[GroupId]) -> Result<()> {
        self.times.strike_out(groups);
        groups
            .iter()
            .for_each(|&group| self.emptied += usize::from(std::mem::take(&mut self.sizes[group as usize]) != 0));
        self.settle()
    }

    fn compact(&mut self) -> Result<()> {
        let live: Vec<GroupId> =
            (0..self.sizes.len() as GroupId).filter(|&group| self.sizes[group as usize] != 0).collect();
        let fresh = self.schema.fields().iter().take(self.keys.len()).map(|field| Column::new(field.data_type()));
        let fresh = fresh.collect::<Result<_>>()?;
        let old_keys = std::mem::replace(&mut self.keys, fresh);
        (self.table, self.times) = Default::default();
        for groups in live.chunks(self.batch_rows) {
            let keys: Vec<ArrayRef> =
                old_keys.iter().map(|column| column.gather(groups, false)).collect::<Result<_>>()?;
            self.table.number(&self.encoder.encode(&keys, groups.len())?);
            self.store_keys(&keys)?;
        }
        self.sizes = live.iter().map(|&group| self.sizes[group as usize]).collect();
        self.is_changed = vec![false; live.len()];
        self.emptied = 0;
        self.calls.iter_mut().for_each(|call| call.accumulator.retain(&live));
        self.distincts.iter_mut().try_for_each(|distinct| distinct.renumber(&live))
    }
}

fn key_names(schema: &SchemaRef, keys: usize) -> SchemaRef {
    schema_of(schema.fields().iter().take(keys).map(|field| (field.name(), field.data_type().clone())))
}

/// The rows of `groups`, each with the count `diff`. `evaluate` gives a call's results for some of them, and a group for
/// which one fails goes to `errors` instead.
fn result_rows(
    schema: &SchemaRef,
    keys: Vec<ArrayRef>,
    (groups, diff): (&[GroupId], i64),
    errors: &mut RowErrors,
    evaluate: impl Fn(usize, &[GroupId]) -> Result<ArrayRef>,
) -> Result<ChangeBatch> {
    let width = keys.len();
    let mut columns = keys;
    columns.push(Arc::new(UInt32Array::from(groups.to_vec())));
    let types = schema_of(columns.iter().map(|column| ("", column.data_type().clone())));
    let rows = ChangeBatch::inserts(batch_of(&types, columns, groups.len())?);
    let computed = errors.compute(
        if diff < 0 { rows.negated() } else { rows },
        schema.fields().len() - width,
        |call, rows| evaluate(call, rows.rows.column(width).as_primitive::<UInt32Type>().values()),
        |call, _| schema.field(width + call).name().clone(),
    )?;
    let Some((good, results)) = computed else {
        return Ok(ChangeBatch::inserts(RecordBatch::new_empty(schema.clone())));
    };
    Ok(good.with_rows(batch_of(schema, [&good.rows.columns()[..width], &results].concat(), good.len())?))
}

/// The rows at which groups first appear, where `known` groups had appeared before.
fn first_rows(groups: &[GroupId], known: usize) -> Vec<u32> {
    let mut first_rows = Vec::new();
    for (row, &group) in groups.iter().enumerate() {
        if group as usize == known + first_rows.len() {
            first_rows.push(row as u32);
        }
    }
    first_rows
}

impl Call {
    /// One value and weight that do to a group what a batch of insertions does, if those are quick to find.
    fn summary(&self, changes: &ChangeBatch) -> Option<(Option<ArrayRef>, i64)> {
        let values = self.plan.argument.map(|column| changes.rows.column(column));
        let known = (changes.len() - values.map_or(0, |values| values.logical_null_count())) as i64;
        match self.plan.function {
            _ if self.plan.filter.is_some() => None,
            AggregateFunction::Count => Some((values.map(|values| values.slice(0, 1)), known)),
            AggregateFunction::Min | AggregateFunction::Max if !self.retracts => {
                Some((Some(extreme::of_batch(values?, self.plan.function == AggregateFunction::Max)?), known.min(1)))
            }
            _ => None,
        }
    }

    /// Each row's count, or zero if its value is NULL or the filter leaves it out.
    fn weights(&self, changes: &ChangeBatch) -> Vec<i64> {
        let [values, filter] = [self.plan.argument, self.plan.filter].map(|at| at.map(|at| changes.rows.column(at)));
        let known = [values, filter].into_iter().flatten().filter_map(|column| column.logical_nulls());
        let passing = filter.and_then(|column| column.as_boolean_opt()).map(|flags| flags.values().clone());
        let Some(counted) = known.map(NullBuffer::into_inner).chain(passing).reduce(|a, b| &a & &b) else {
            return changes.all_diffs();
        };
        let mut weights = vec![0; changes.len()];
        counted.set_indices().for_each(|row| weights[row] = changes.diff(row));
        weights
    }

    fn update(&mut self, groups: &[GroupId], changes: &ChangeBatch) -> Result<()> {
        let values = self.plan.argument.map(|column| changes.rows.column(column));
        self.accumulator.update(groups, values, &self.weights(changes))
    }
}

impl EpochLogic for Aggregate {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        if self.keys.is_empty() && changes.diffs.is_none() && !changes.is_empty() {
            return self.absorb_as_one(&changes).map(|()| None);
        }
        let groups = self.groups_of(&changes)?;
        self.note_changes(&groups)?;
        for (row, &group) in groups.iter().enumerate() {
            let size = &mut self.sizes[group as usize];
            *size = size.checked_add(changes.diff(row)).ok_or_else(|| Error::overflow("count"))?;
        }
        self.calls.iter_mut().filter(|call| !call.plan.distinct).try_for_each(|call| call.update(&groups, &changes))?;
        self.update_distincts(&groups, &changes).map(|()| None)
    }

    fn close_epoch(&mut self, _: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        let mut output = match self.emit {
            Emit::EachEpoch => self.flush()?,
            Emit::AtEnd => return Ok(Vec::new()),
            Emit::OnClose => self.settle().map(|()| Vec::new())?,
        };
        if let Some(mark) = self.closing.map(|closing| now.of(closing.mark)) {
            let closed = self.times.rows_in(BEGINNING..mark);
            output.extend(if self.emit == Emit::OnClose {
                self.results(self.with_results(&closed), 1)?
            } else {
                Vec::new()
            });
            self.forget(&closed)?;
        }
        Ok(output)
    }

    /// Many results are made as they are wanted, or they would take as much again as the groups.
    fn finish(&mut self) -> Result<Vec<ChangeBatch>> {
        if self.has_emitted || self.changed.len() <= self.batch_rows {
            return self.flush();
        }
        let mut groups = std::mem::take(&mut self.changed);
        groups.retain(|&group| self.sizes[group as usize] > 0);
        self.unsent = groups.into_iter();
        Ok(Vec::new())
    }

    fn has_output(&self) -> bool {
        self.unsent.len() > 0
    }

    fn next_output(&mut self) -> Result<Option<ChangeBatch>> {
        let mut unsent = std::mem::take(&mut self.unsent);
        let (groups, results) = self.first_results(unsent.as_slice(), 1)?;
        unsent.nth(groups - 1);
        self.unsent = unsent;
        Ok(Some(results))
    }

    fn take_errors(&mut self) -> RowErrors {
        self.errors.take()
    }

    fn uncounted_bytes(&self) -> usize {
        self.state_size().bytes + self.retraction_bytes + self.changed.capacity() * size_of::<GroupId>()
    }

    fn state_size(&self) -> StateSize {
        let bytes = self.table.bytes()
            + self.sizes.capacity() * 9
            + self.times.bytes()
            + self.keys.iter().map(Column::bytes).sum::<usize>()
            + self.calls.iter().map(|call| call.accumulator.bytes()).sum::<usize>()
            + self.distincts.iter().map(Distinct::bytes).sum::<usize>();
        StateSize { rows: self.sizes.len() - self.emptied, bytes }
    }
}
