//! Window functions.
//!
//! Each partition's rows are kept in order, as they were before the epoch and as they are after it. No result is stored.
//! When the epoch ends, the rows that it [can have altered](influence) are [evaluated](evaluate) on both sides, and the
//! difference is given. Take `sum(v) OVER (ORDER BY id)` over the ids 1 to 5, and an insertion of 4.5: the old side gives
//! the row 5 to retract, and the new side gives 4.5 and 5. Both start from a summary of the rows 1 to 4.

mod encoding;
mod evaluate;
mod frames;
mod influence;
mod progress;
mod saving;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef, UInt32Type};
use hashbrown::HashMap;

use super::epochwise::EpochLogic;
use super::timeline::Moment;
use super::{RowErrors, Site, StateSize};
use crate::common::error::Result;
use crate::plan::{AggregateFunction, Emit, Node, OverFunction, OverPlan};
use crate::repr::change::{ChangeBatch, Epoch, MAX_BATCH_BYTES};
use crate::repr::time::{BEGINNING, END, Time};
use crate::repr::types::{batch_of, schema_of};
use crate::state::net_batches;
use crate::state::ordered::{Footprint, Side};
use evaluate::Run;
use frames::{Calls, Partition};
use influence::Region;
use progress::Extent;

/// A partition's slot, its key and its timer.
const PARTITION_OVERHEAD: usize = 2 * size_of::<Partition>() + 100;

type PartitionKey = Arc<[u8]>;
type Regions = Vec<(PartitionKey, Region)>;

pub(super) struct Over {
    calls: Calls,
    extent: Extent,
    schema: SchemaRef,
    /// The input's columns, and then each row's number in its batch.
    numbered: SchemaRef,
    input_retracts: bool,
    batch_rows: usize,
    partitions: HashMap<PartitionKey, Partition>,
    footprint: Footprint,
    /// The partitions that have had input since they last gave output.
    changed: Vec<PartitionKey>,
    timers: BTreeSet<(Time, PartitionKey)>,
    /// As of the epoch whose output is being given.
    mark: Time,
    /// The partitions that have yet to give theirs and, once those are known, the regions that are left of each.
    pending: VecDeque<(PartitionKey, Option<VecDeque<Region>>)>,
    errors: RowErrors,
}

impl Over {
    pub(super) fn new(plan: &OverPlan, input: &Node, schema: &SchemaRef, site: &Site) -> Result<Self> {
        let calls = Calls::new(plan, &input.schema)?;
        let types = input.schema.fields().iter().map(|field| field.data_type().clone());
        Ok(Self {
            extent: Extent::of(&calls),
            calls,
            schema: schema.clone(),
            numbered: schema_of(types.chain([DataType::UInt32]).map(|data_type| ("", data_type))),
            input_retracts: input.retracts,
            batch_rows: site.settings.batch_rows,
            partitions: HashMap::new(),
            footprint: Footprint::default(),
            changed: Vec::new(),
            timers: BTreeSet::new(),
            mark: BEGINNING,
            pending: VecDeque::new(),
            errors: site.errors.collector(&input.schema),
        })
    }

    fn counts_keys(&self) -> bool {
        self.calls.plan.calls.iter().any(|call| call.function == OverFunction::DenseRank)
    }

    /// How many of a side's first rows are within the plan's limit.
    fn shown_rows(&self, partition: &Partition, side: Side) -> i64 {
        let Some((call, limit)) = self.calls.plan.limit else { return i64::MAX };
        let last_key = match self.calls.plan.calls[call].function {
            _ if limit <= 0 => return 0,
            OverFunction::Rank => {
                partition.rows.at_row(side, limit - 1).1.map(|entry| self.calls.encoding.key(&entry.bytes))
            }
            OverFunction::DenseRank => {
                partition.keys.locate(|end| end.live(side) >= limit).1.map(|entry| &*entry.bytes)
            }
            _ => return limit,
        };
        last_key.map_or(i64::MAX, |key| self.calls.position_of(partition, side, key, true))
    }

    fn regions(&self, partition: &Partition) -> Result<VecDeque<Region>> {
        if self.calls.plan.progress.is_some() {
            return Ok(
                [[0..0, partition.progress.given..self.calls.final_rows(partition, self.extent, self.mark)]].into()
            );
        }
        let shown = Side::BOTH.map(|side| self.shown_rows(partition, side));
        let within_limit = |[old, new]: Region| [old.start..old.end.min(shown[0]), new.start..new.end.min(shown[1])];
        Ok(self.calls.altered(partition)?.into_iter().map(within_limit).collect())
    }

    /// Follows a partition's output.
    fn settle(&mut self, key: &PartitionKey) -> Result<()> {
        let Some(partition) = self.partitions.get(key) else { return Ok(()) };
        let (shown, counts_keys) = (self.shown_rows(partition, Side::New), self.counts_keys());
        let Self { calls, extent, mark, footprint, .. } = self;
        let Some(partition) = self.partitions.get_mut(key) else { return Ok(()) };
        let mut is_over =
            calls.plan.emit == Emit::AtEnd || calls.plan.emit == Emit::OnClose && calls.plan.progress.is_none();
        if calls.plan.progress.is_some() {
            partition.progress.given = calls.final_rows(partition, *extent, *mark).max(partition.progress.given);
            calls.trim(partition, *extent, *mark, footprint)?;
            self.timers.remove(&(partition.progress.due.unwrap_or(END), key.clone()));
            partition.progress.due = calls.next_due(partition, *extent).filter(|_| *mark != END);
            self.timers.extend(partition.progress.due.map(|due| (due, key.clone())));
            is_over |= *mark == END;
        } else if !self.input_retracts {
            // A row that is past the limit can only fall further.
            let mut unseen = Vec::new();
            partition.rows.each(Side::New, shown..i64::MAX, |_, bytes, count| unseen.push((bytes.clone(), count)));
            for (bytes, count) in unseen {
                partition.add(calls, &bytes, -count, counts_keys, footprint);
            }
        }
        partition.settle(footprint);
        if is_over || partition.rows.size().entries == 0 && partition.progress.folded.rows == 0 {
            partition.rows.release(footprint);
            partition.keys.release(footprint);
            self.partitions.remove(key);
        }
        Ok(())
    }

    fn begin_output(&mut self) {
        self.pending.extend(std::mem::take(&mut self.changed).into_iter().map(|key| (key, None)));
    }

    /// About what one row of a region adds to a batch.
    fn row_bytes(&self, partition: &Partition, side: Side, position: i64) -> usize {
        let Some(entry) = partition.rows.at_row(side, position).1 else { return 0 };
        let is_list = |call: &usize| {
            matches!(
                self.calls.plan.calls[*call].function,
                OverFunction::Aggregate { function: AggregateFunction::Collect { .. }, .. }
            )
        };
        let frames = (0..self.calls.plan.calls.len())
            .filter(is_list)
            .map(|call| self.calls.frame(call, partition, side, (position, &entry.bytes)));
        entry.bytes.len().saturating_mul(1 + frames.map(|frame| (frame.end - frame.start) as usize).sum::<usize>())
    }

    /// Takes a batch's worth of regions off the pending partitions. Also gives those that have none left.
    fn next_regions(&mut self) -> Result<(Regions, Vec<PartitionKey>)> {
        let (mut taken, mut finished, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
        while rows < self.batch_rows && bytes < MAX_BATCH_BYTES {
            let Some((key, regions)) = self.pending.pop_front() else { break };
            let partition = &self.partitions[&key];
            let mut regions = regions.map_or_else(|| self.regions(partition), Ok)?;
            if let Some(region) = regions.front_mut() {
                let mut room = (self.batch_rows - rows) as i64;
                let mut widest = 1;
                for (side, range) in Side::BOTH.into_iter().zip(&*region).filter(|(_, range)| !range.is_empty()) {
                    let ends = [range.start, range.end.min(range.start + room) - 1];
                    widest = ends
                        .into_iter()
                        .map(|position| self.row_bytes(partition, side, position))
                        .fold(widest, usize::max);
                }
                room = room.min((MAX_BATCH_BYTES / widest).max(1) as i64);
                let part = region.each_mut().map(|range| {
                    let end = range.end.clamp(range.start, range.start + room);
                    std::mem::replace(&mut range.start, end)..end
                });
                let len = part.iter().map(|range| (range.end - range.start) as usize).sum::<usize>();
                rows += len.max(1);
                bytes += len.saturating_mul(widest).min(MAX_BATCH_BYTES);
                regions.pop_front_if(|region| region.iter().all(|range| range.is_empty()));
                taken.push((key.clone(), part));
            }
            if regions.is_empty() { finished.push(key) } else { self.pending.push_front((key, Some(regions))) }
        }
        Ok((taken, finished))
    }

    fn results(&mut self, regions: &[(PartitionKey, Region)], side: Side) -> Result<Option<ChangeBatch>> {
        let mut runs = Vec::new();
        for (key, range) in
            regions.iter().map(|(key, region)| (key, &region[side as usize])).filter(|(_, range)| !range.is_empty())
        {
            let mut run = Run { partition: &self.partitions[key], side, start: range.start, rows: Vec::new() };
            run.partition.rows.each(side, range.clone(), |_, bytes, count| {
                run.rows.extend(std::iter::repeat_n(&**bytes, count as usize))
            });
            runs.push(run);
        }
        let rows: Vec<&[u8]> = runs.iter().flat_map(|run| run.rows.iter().copied()).collect();
        if rows.is_empty() {
            return Ok(None);
        }
        let calls = self.calls.plan.calls.len();
        let values = (0..calls).map(|call| self.calls.evaluate(call, &runs)).collect::<Result<Vec<_>>>()?;
        let numbers = Arc::new(UInt32Array::from_iter_values(0..rows.len() as u32));
        let input =
            ChangeBatch::inserts(self.calls.encoding.decode(rows.into_iter())?).with_column(&self.numbered, numbers)?;
        let width = self.numbered.fields().len() - 1;
        let computed = self.errors.compute(
            if side == Side::Old { input.negated() } else { input },
            calls,
            |call, rows| values[call].of(rows.rows.column(width).as_primitive::<UInt32Type>().values()),
            |call, _| self.schema.field(width + call).name().clone(),
        )?;
        let Some((good, results)) = computed else { return Ok(None) };
        Ok(Some(good.with_rows(batch_of(
            &self.schema,
            [&good.rows.columns()[..width], &results].concat(),
            good.len(),
        )?)))
    }
}

impl Partition {
    fn add(&mut self, calls: &Calls, bytes: &[u8], diff: i64, counts_keys: bool, footprint: &mut Footprint) {
        self.rows.add(bytes, diff, footprint);
        if counts_keys {
            self.keys.add(calls.encoding.key(bytes), diff, footprint);
        }
    }
}

impl EpochLogic for Over {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        let counts_keys = self.counts_keys();
        let Self { calls, partitions, changed, footprint, .. } = self;
        calls.encoding.each(&changes.rows, |row, key, bytes| {
            let (key, partition) =
                partitions.raw_entry_mut().from_key(key).or_insert_with(|| (key.into(), Partition::default()));
            changed.extend((!partition.rows.is_changed()).then(|| key.clone()));
            partition.add(calls, bytes, changes.diff(row), counts_keys, footprint);
        })?;
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        if let Some(progress) = self.calls.plan.progress {
            self.mark = now.of(progress.mark);
            let due: Vec<PartitionKey> = match self.mark {
                END => self.partitions.keys().cloned().collect(),
                mark => self.timers.iter().take_while(|(due, _)| *due < mark).map(|(_, key)| key.clone()).collect(),
            };
            self.changed.extend(due.into_iter().filter(|key| !self.partitions[key].rows.is_changed()));
        }
        if self.calls.plan.emit != Emit::AtEnd {
            self.begin_output();
        }
        Ok(Vec::new())
    }

    fn finish(&mut self) -> Result<Vec<ChangeBatch>> {
        self.begin_output();
        Ok(Vec::new())
    }

    fn has_output(&self) -> bool {
        !self.pending.is_empty()
    }

    fn next_output(&mut self) -> Result<Option<ChangeBatch>> {
        let (regions, finished) = self.next_regions()?;
        let old = self.results(&regions, Side::Old)?;
        let new = self.results(&regions, Side::New)?;
        finished.iter().try_for_each(|key| self.settle(key))?;
        if self.pending.is_empty() && self.partitions.len() < self.partitions.capacity() / 4 {
            self.partitions.shrink_to_fit();
        }
        let (Some(old), Some(new)) = (&old, &new) else { return Ok(old.or(new)) };
        let netted = net_batches(&[old.clone(), new.clone()])?;
        crate::repr::change::concatenated(netted)
    }

    fn take_errors(&mut self) -> RowErrors {
        self.errors.take()
    }

    fn state_size(&self) -> StateSize {
        StateSize {
            rows: self.footprint.entries,
            bytes: self.footprint.bytes + self.partitions.len() * PARTITION_OVERHEAD,
        }
    }
}
