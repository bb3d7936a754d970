//! Numbers the rows of an append-only input from zero, in a last column.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::SchemaRef;

use super::arrivals::Arrivals;
use super::calendar::Calendar;
use crate::common::error::Result;
use crate::exec::StateSize;
use crate::exec::epochwise::EpochLogic;
use crate::exec::stateful::StatefulOperator;
use crate::exec::timeline::{Moment, Timeline};
use crate::plan::{NodeId, Numbering, Track};
use crate::repr::change::{ChangeBatch, Epoch, coalesce};
use crate::repr::time::Reading;
use crate::state::{Frame, Frames, frames_of};

/// Where a partition's number goes, above a row's place in it.
const PARTITION_SHIFT: u32 = 43;

pub(in crate::exec) struct Number {
    numbering: Numbering,
    node: NodeId,
    timeline: Arc<Timeline>,
    schema: SchemaRef,
    batch_rows: usize,
    arrived: Arrivals,
    calendar: Calendar,
    /// By partition if they are numbered apart, and otherwise all under the first.
    counts: BTreeMap<u32, i64>,
}

impl Number {
    pub(in crate::exec) fn new(
        numbering: Numbering,
        node: NodeId,
        timeline: &Arc<Timeline>,
        schema: &SchemaRef,
        batch_rows: usize,
    ) -> Self {
        let (timeline, schema, calendar) = (timeline.clone(), schema.clone(), Calendar::default());
        Self {
            numbering,
            node,
            timeline,
            schema,
            batch_rows,
            arrived: Arrivals::default(),
            calendar,
            counts: BTreeMap::new(),
        }
    }

    fn take_numbers(&mut self, partition: u32, rows: usize) -> std::ops::Range<i64> {
        let count = self.counts.entry(partition).or_insert(i64::from(partition) << PARTITION_SHIFT);
        *count += rows as i64;
        *count - rows as i64..*count
    }

    /// Ties fall by partition and then as the rows stand in it, so that the speed of reading cannot decide them.
    fn by_time(&mut self, mark: i64) -> Result<Vec<ChangeBatch>> {
        let runs = self.calendar.take_below(mark)?;
        let mut order = Vec::new();
        for (at, run) in runs.iter().enumerate() {
            order.extend(run.times.iter().enumerate().map(|(row, &time)| (time, run.changes.partition, at, row)));
        }
        order.sort();
        let mut numbers: Vec<Vec<i64>> = runs.iter().map(|run| vec![0; run.times.len()]).collect();
        order
            .iter()
            .zip(self.take_numbers(0, order.len()))
            .for_each(|(&(.., at, row), number)| numbers[at][row] = number);
        let numbered = runs.iter().zip(numbers);
        let numbered =
            numbered.map(|(run, numbers)| run.changes.with_column(&self.schema, Arc::new(Int64Array::from(numbers))));
        coalesce(numbered.collect::<Result<_>>()?, self.batch_rows)
    }
}

impl EpochLogic for Number {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        let (sequence, partition) = (changes.sequence, changes.partition);
        for rows in changes.repeated(self.batch_rows) {
            self.arrived.push(ChangeBatch { sequence, partition, ..ChangeBatch::inserts(rows?) });
        }
        Ok(None)
    }

    fn close_epoch(&mut self, epoch: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        let (mut arrived, mut numbered) = (self.arrived.take(), Vec::new());
        arrived.sort_by_key(|changes| changes.sequence);
        for changes in arrived {
            if let Numbering::ByTime(threshold) = self.numbering {
                self.calendar.add_known(&changes, threshold.column)?;
                continue;
            }
            let partition = if matches!(self.numbering, Numbering::InPartition) { changes.partition } else { 0 };
            let numbers = Int64Array::from_iter_values(self.take_numbers(partition, changes.len()));
            numbered.push(changes.with_column(&self.schema, Arc::new(numbers))?);
        }
        if let Numbering::ByTime(threshold) = self.numbering {
            numbered = self.by_time(now.of(threshold.mark))?;
        }
        if !numbered.is_empty() && self.timeline.is_used() {
            let count = self.take_numbers(0, 0).end;
            self.timeline.note(epoch, [(Track::Rows(self.node), Reading::at(count))]);
        }
        Ok(numbered)
    }

    fn state_size(&self) -> StateSize {
        self.calendar.size()
    }

    fn uncounted_bytes(&self) -> usize {
        self.calendar.size().bytes + self.arrived.bytes()
    }
}

impl StatefulOperator for Number {
    fn save(&self) -> Result<Frames> {
        Ok(frames_of([self.calendar.frames(), vec![Frame::note(&self.counts)?]].concat()))
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        match (frame, self.numbering) {
            (Frame::Rows(_, changes), Numbering::ByTime(threshold)) => {
                return self.calendar.add_known(&changes, threshold.column);
            }
            (note, _) => self.counts = note.read_note()?,
        }
        if let Some(&count) = self.counts.get(&0) {
            self.timeline.restore([(Track::Rows(self.node), Reading::at(count))]);
        }
        Ok(())
    }

    fn saved_rows(&self) -> Option<usize> {
        None
    }
}
