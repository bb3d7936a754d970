//! The first rows of each partition in some order: ORDER BY with LIMIT, ROW_NUMBER, DISTINCT ON.
//!
//! A row is kept as bytes that sort by the order's keys and then by all its columns, so ties fall
//! the same way on every run. An input that retracts is kept whole, since any row may move up.

mod partition;

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};

use super::StateSize;
use super::epochwise::EpochLogic;
use super::sort::{sort_columns, sort_fields};
use super::stateful::StatefulOperator;
use super::timeline::Moment;
use crate::common::error::{Explained, Result};
use crate::common::work::check_cancelled;
use crate::plan::{Emit, Matching, Node, TopNPlan};
use crate::repr::change::{ChangeBatch, Epoch, rows_that_fit};
use crate::repr::types::{batch_of, cast};
use crate::state::{Frame, Frames, KeyEncoder, KeyTable};
use partition::{Encoded, Partition};

/// Emptied partitions are left in place until they outnumber the others and reach this number.
const COMPACT_FROM_PARTITIONS: usize = 1024;

/// A row of the result: its place if places are shown, its bytes, and its count.
type Shown = (u64, Encoded, i64);

/// What has changed since the last output.
#[derive(Default)]
struct Changed {
    /// Each with where its part of `shown` ends.
    partitions: Vec<(u32, usize)>,
    /// What those showed then.
    shown: Vec<Shown>,
}

#[derive(Default)]
struct Slot {
    partition: Partition,
    is_changed: bool,
    /// While a batch is sifted, its first row so far in this partition.
    leader: Option<u32>,
}

pub(super) struct TopN {
    plan: TopNPlan,
    schema: SchemaRef,
    input_schema: SchemaRef,
    input_retracts: bool,
    batch_rows: usize,
    partition_keys: KeyEncoder,
    /// Gives the start of a row's bytes.
    sort_keys: RowConverter,
    rows: Arc<RowConverter>,
    numbers: KeyTable,
    /// By number.
    slots: Vec<Slot>,
    filled: usize,
    changed: Changed,
    size: StateSize,
}

/// The last place that is shown.
fn end_of(plan: &TopNPlan) -> i64 {
    let end = plan.fetch.map_or(u64::MAX, |fetch| fetch.saturating_add(plan.skip));
    i64::try_from(end).unwrap_or(i64::MAX)
}

/// Adds a partition's rows of the result, in order.
fn show(plan: &TopNPlan, partition: &Partition, shown: &mut Vec<Shown>) {
    let mut passed = 0;
    for (row, count) in partition.rows() {
        if passed >= end_of(plan) {
            break;
        }
        let places = passed.max(plan.skip as i64)..(passed + count).min(end_of(plan));
        match plan.numbered {
            true => shown.extend(places.map(|place| (place as u64 + 1, row.clone(), 1))),
            false if places.is_empty() => {}
            false => shown.push((0, row.clone(), places.end - places.start)),
        }
        passed += count;
    }
}

/// Adds the changes that turn one sorted list into the other.
fn add_difference(before: impl Iterator<Item = Shown>, after: impl Iterator<Item = Shown>, changes: &mut Vec<Shown>) {
    let mut after = after.peekable();
    for (place, row, count) in before {
        let order = |(own, other, _): &Shown| {
            own.cmp(&place).then_with(|| if Arc::ptr_eq(other, &row) { Ordering::Equal } else { other.cmp(&row) })
        };
        changes.extend(std::iter::from_fn(|| after.next_if(|next| order(next).is_lt())));
        let diff = after.next_if(|next| order(next).is_eq()).map_or(0, |(.., count)| count) - count;
        changes.extend((diff != 0).then_some((place, row, diff)));
    }
    changes.extend(after);
}

impl TopN {
    pub(super) fn new(plan: &TopNPlan, input: &Node, schema: &SchemaRef, batch_rows: usize) -> Result<Self> {
        let types = || input.schema.fields().iter().map(|field| field.data_type());
        let sort_fields = sort_fields(&plan.order, &input.schema);
        let row_fields = sort_fields.iter().cloned().chain(types().cloned().map(SortField::new)).collect();
        let key = |&column: &usize| (input.schema.field(column).data_type(), Matching::NotDistinct);
        Ok(Self {
            plan: plan.clone(),
            schema: schema.clone(),
            input_schema: input.schema.clone(),
            input_retracts: input.retracts,
            batch_rows,
            partition_keys: KeyEncoder::new(plan.partition.iter().map(key))?,
            sort_keys: RowConverter::new(sort_fields).explained()?,
            rows: Arc::new(RowConverter::new(row_fields).explained()?),
            numbers: KeyTable::default(),
            slots: Vec::new(),
            filled: 0,
            changed: Changed::default(),
            size: StateSize::default(),
        })
    }

    fn partitions_of(&mut self, rows: &RecordBatch) -> Result<Vec<u32>> {
        let keys: Vec<ArrayRef> = self.plan.partition.iter().map(|&at| rows.column(at).clone()).collect();
        Ok(self.numbers.number(&self.partition_keys.encode(&keys, rows.num_rows())?))
    }

    /// Of rows that only insert, those that their sort keys alone do not rule out. The rest need not be encoded.
    fn contenders(&mut self, rows: &RecordBatch, partitions: &[u32]) -> Result<Vec<u32>> {
        let keys = self.sort_keys.convert_columns(&sort_columns(&self.plan.order, rows)).explained()?;
        let (key, end) = (|row: u32| keys.row(row as usize).data(), end_of(&self.plan));
        let mut contenders: Vec<u32> = (0..partitions.len() as u32).collect();
        if end == 1 {
            for &row in &contenders {
                let leader = self.slots[partitions[row as usize] as usize].leader.get_or_insert(row);
                *leader = if key(row) < key(*leader) { row } else { *leader };
            }
            contenders.retain(|&row| {
                self.slots[partitions[row as usize] as usize].leader.is_none_or(|leader| key(leader) == key(row))
            });
            partitions.iter().for_each(|&number| self.slots[number as usize].leader = None);
        }
        contenders.retain(|&row| {
            let partition = &self.slots[partitions[row as usize] as usize].partition;
            partition.total < end || partition.rows().next_back().is_none_or(|(last, _)| *key(row) <= **last)
        });
        Ok(contenders)
    }

    fn change(&mut self, number: u32, row: &[u8], diff: i64) {
        let (Slot { partition, is_changed, .. }, end) = (&mut self.slots[number as usize], end_of(&self.plan));
        if !self.input_retracts
            && partition.total >= end
            && partition.rows().next_back().is_some_and(|(last, _)| **last <= *row)
        {
            return;
        }
        if !std::mem::replace(is_changed, true) {
            show(&self.plan, partition, &mut self.changed.shown);
            self.changed.partitions.push((number, self.changed.shown.len()));
        }
        self.filled += usize::from(partition.is_empty());
        partition.add(row, diff, &mut self.size);
        if !self.input_retracts {
            partition.cut_after(end, &mut self.size);
        }
        self.filled -= usize::from(partition.is_empty());
    }

    fn flush(&mut self) -> Result<Vec<ChangeBatch>> {
        let Changed { partitions, shown } = std::mem::take(&mut self.changed);
        let (mut before, mut after, mut changes, mut start) = (shown.into_iter(), Vec::new(), Vec::new(), 0);
        for (number, end) in partitions {
            check_cancelled()?;
            let slot = &mut self.slots[number as usize];
            slot.is_changed = false;
            show(&self.plan, &slot.partition, &mut after);
            add_difference(
                before.by_ref().take(end - std::mem::replace(&mut start, end)),
                after.drain(..),
                &mut changes,
            );
        }
        if self.slots.len() - self.filled > self.filled.max(COMPACT_FROM_PARTITIONS) {
            self.compact()?;
        }
        self.decoded(changes, &self.schema).collect()
    }

    /// Each partition's key is found again in its first row.
    fn compact(&mut self) -> Result<()> {
        self.slots.retain(|slot| !slot.partition.is_empty());
        self.slots.shrink_to_fit();
        self.numbers = KeyTable::default();
        let firsts = self.slots.iter().filter_map(|slot| Some((0, slot.partition.rows().next()?.0.clone(), 1)));
        self.decoded(firsts.collect(), &self.input_schema)
            .try_for_each(|firsts| self.partitions_of(&firsts?.rows).map(drop))
    }

    /// The rows in batches. A `schema` that is wider than the input's ends in their places.
    fn decoded(&self, changes: Vec<Shown>, schema: &SchemaRef) -> impl Iterator<Item = Result<ChangeBatch>> + use<> {
        let (converter, schema, sort_keys, batch_rows, mut given) =
            (self.rows.clone(), schema.clone(), self.plan.order.len(), self.batch_rows, 0);
        std::iter::from_fn(move || {
            let rest = Some(&changes[given..]).filter(|rest| !rest.is_empty())?;
            let len = rows_that_fit(rest.len().min(batch_rows), |at| rest[at].1.len());
            given += len;
            Some(decode(&converter, sort_keys, &rest[..len], &schema))
        })
    }
}

fn decode(converter: &RowConverter, sort_keys: usize, changes: &[Shown], schema: &SchemaRef) -> Result<ChangeBatch> {
    let parser = converter.parser();
    let mut columns = converter.convert_rows(changes.iter().map(|(_, row, _)| parser.parse(row))).explained()?;
    columns.drain(..sort_keys);
    if columns.len() < schema.fields().len() {
        columns.push(Arc::new(UInt64Array::from_iter_values(changes.iter().map(|(place, ..)| *place))));
    }
    let columns = columns.iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    let rows = batch_of(schema, columns.collect::<Result<_>>()?, changes.len())?;
    Ok(ChangeBatch::with_diffs(rows, changes.iter().map(|(.., diff)| *diff).collect()))
}

impl EpochLogic for TopN {
    fn absorb(&mut self, mut changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        let mut partitions = self.partitions_of(&changes.rows)?;
        let count = partitions.iter().max().map_or(0, |&last| last as usize + 1).max(self.slots.len());
        self.slots.resize_with(count, Slot::default);
        if !self.input_retracts && self.plan.fetch.is_some() && !self.plan.order.is_empty() {
            let contenders = self.contenders(&changes.rows, &partitions)?;
            if contenders.len() < changes.len() {
                changes = changes.take(&contenders)?;
                partitions = contenders.into_iter().map(|row| partitions[row as usize]).collect();
            }
        }
        let columns = [&sort_columns(&self.plan.order, &changes.rows), changes.rows.columns()].concat();
        // Arrow encodes no columns as no rows, rather than as empty ones.
        let rows = (!columns.is_empty()).then(|| self.rows.convert_columns(&columns).explained()).transpose()?;
        for (at, number) in partitions.into_iter().enumerate() {
            self.change(number, rows.as_ref().map_or(&[], |rows| rows.row(at).data()), changes.diff(at));
        }
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, _: &Moment) -> Result<Vec<ChangeBatch>> {
        match self.plan.emit {
            Emit::EachEpoch => self.flush(),
            Emit::AtEnd => Ok(Vec::new()),
            // Its input is held back until then, so a window's rows all come in one epoch.
            Emit::OnClose => {
                let output = self.flush();
                (self.numbers, self.slots, self.filled, self.size) = Default::default();
                output
            }
        }
    }

    fn finish(&mut self) -> Result<Vec<ChangeBatch>> {
        self.flush()
    }

    fn state_size(&self) -> StateSize {
        self.size
    }

    fn uncounted_bytes(&self) -> usize {
        let changed = size_of_val(&self.changed.partitions[..]) + 2 * size_of_val(&self.changed.shown[..]);
        self.size.bytes + self.numbers.bytes() + self.slots.capacity() * size_of::<Slot>() + changed
    }
}

impl StatefulOperator for TopN {
    fn save(&self) -> Result<Frames> {
        let rows = self.slots.iter().flat_map(|slot| slot.partition.rows()).map(|(row, count)| (0, row.clone(), count));
        Ok(Box::new(self.decoded(rows.collect(), &self.input_schema).map(|changes| changes.map(Frame::changes))))
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        self.absorb(frame.into_rows()?.1).map(drop)
    }

    fn resume(&mut self, _: &Moment) -> Result<()> {
        let changed = std::mem::take(&mut self.changed).partitions;
        changed.into_iter().for_each(|(number, _)| self.slots[number as usize].is_changed = false);
        Ok(())
    }

    fn saved_rows(&self) -> Option<usize> {
        (self.plan.emit != Emit::OnClose).then_some(self.size.rows)
    }
}
