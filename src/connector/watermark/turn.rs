//! Judges a piece's rows against the watermark, in the order in which the pieces were cut.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;

use super::Partition;
use crate::common::error::{Error, Result};
use crate::connector::partitions::{Arrivals, PartitionId};
use crate::plan::{Cutoffs, Lateness};
use crate::repr::change::ChangeBatch;
use crate::repr::time::{self, BEGINNING, Time, show_time, times_of};
use crate::repr::types::batch_of;

/// A piece's place in line.
pub(in crate::connector) struct Turn {
    partition: Partition,
    number: u64,
    cut: Instant,
    unordered: Option<BooleanBuffer>,
    is_over: bool,
}

/// How a piece's rows stand to the watermark.
struct Verdict {
    lateness: Arc<Lateness>,
    /// Whether its rows will be let out a few at a time, and the watermark with them.
    is_paced: bool,
    /// By row, the watermark that it met. It is empty if nothing needs to know.
    watermarks: Vec<Time>,
}

impl Turn {
    pub(super) fn new(partition: Partition, number: u64) -> Self {
        Self { partition, number, cut: Instant::now(), unordered: None, is_over: false }
    }

    pub(in crate::connector) fn partition(&self) -> PartitionId {
        self.partition.id
    }

    /// Says which rows are in no order, as those of a snapshot are. They move the watermark only once another row
    /// follows, or the partition is found at its end.
    pub(in crate::connector) fn with_unordered(mut self, rows: BooleanBuffer) -> Self {
        self.unordered = Some(rows);
        self
    }

    /// The rows that some reader wants. Each record that is late to any reader is passed to `reject`, by its last row.
    /// The two rows of an update share a record.
    pub(in crate::connector) fn screen(
        mut self,
        changes: ChangeBatch,
        record_of: impl Fn(usize) -> usize,
        reject: impl FnMut(usize, Error) -> Result<()>,
    ) -> Result<ChangeBatch> {
        let Partition { clock, id } = self.partition.clone();
        let mut changes = ChangeBatch { partition: id, ..changes };
        let mut times = times_of(changes.rows.column(clock.column));
        let rows = changes.len();
        let is_half = |row: usize| row + 1 < rows && record_of(row) == record_of(row + 1);
        let Verdict { lateness, is_paced, watermarks } = self.judge(&mut times, changes.diffs.as_deref(), is_half);

        let mut has_new_times = clock.is_keyed && changes.diffs.is_some();
        let mut is_kept = None;
        match &*lateness {
            Lateness::Keep => {}
            Lateness::Drop(readers) => is_kept = find_late(readers, &times, &watermarks, is_half, reject)?,
            Lateness::Postpone { .. } => {
                for (time, &watermark) in times.iter_mut().zip(&watermarks).filter(|(time, met)| **time < **met) {
                    *time = watermark;
                    has_new_times = true;
                }
            }
        }
        if has_new_times {
            let mut columns = changes.rows.columns().to_vec();
            let known = times.iter().map(|&time| (time != BEGINNING).then_some(time)).collect();
            columns[clock.column] = time::time_column(known, columns[clock.column].data_type())?;
            changes.rows = batch_of(changes.rows.schema_ref(), columns, rows)?;
        }
        if !watermarks.is_empty() && (is_paced || lateness.passes_watermarks()) {
            changes.rows = time::with_watermarks(&changes.rows, watermarks.into())?;
        }
        match is_kept {
            Some(is_kept) => changes.filter(&is_kept),
            None => Ok(changes),
        }
    }

    fn judge(&mut self, times: &mut [Time], diffs: Option<&[i64]>, is_half: impl Fn(usize) -> bool) -> Verdict {
        let Partition { clock, id } = &self.partition;
        let mut streams = clock.watermarks.streams.lock();
        // The pieces before this one are being decoded by other workers, and so the wait is short.
        clock.watermarks.turn_is_over.wait_while(&mut streams, |all| all[clock.stream].current < self.number);
        self.is_over = true;
        clock.watermarks.turn_is_over.notify_all();
        clock.watermarks.change(&mut streams, clock.stream, |stream| {
            stream.current += 1;
            let rows = times.len();
            let is_paced = stream.ceiling.is_some();
            let minds_order = !matches!(*stream.lateness, Lateness::Keep);
            let mut watermarks = Vec::new();
            let arrivals = Arrivals { cut: self.cut, times, diffs, unordered: self.unordered.as_ref(), is_half };
            stream.partitions.take(*id, arrivals, |row, time, watermark| {
                if is_paced || time < watermark && minds_order {
                    watermarks.resize(rows, BEGINNING);
                    watermarks[row] = watermark;
                }
            });
            Verdict { lateness: stream.lateness.clone(), is_paced, watermarks }
        })
    }
}

/// Reports the rows that are late to any reader. Gives the rows to keep, if any is late to all.
fn find_late(
    readers: &[Cutoffs],
    times: &[Time],
    watermarks: &[Time],
    is_half: impl Fn(usize) -> bool,
    mut reject: impl FnMut(usize, Error) -> Result<()>,
) -> Result<Option<BooleanArray>> {
    let mut is_kept = Vec::new();
    for (row, (&time, &watermark)) in times.iter().zip(watermarks).enumerate() {
        let is_late = |reader: &Cutoffs| reader.is_late(time, watermark);
        if time >= watermark || !readers.iter().any(is_late) {
            continue;
        }
        if readers.iter().all(is_late) {
            is_kept.resize(times.len(), true);
            is_kept[row] = false;
        }
        if !is_half(row) {
            let error = format!("its time, {}, is behind the watermark, {}", show_time(time), show_time(watermark));
            reject(row, Error::new(error))?;
        }
    }
    Ok((!is_kept.is_empty()).then(|| is_kept.into()))
}

impl Drop for Turn {
    fn drop(&mut self) {
        if !self.is_over {
            let watermarks = &self.partition.clock.watermarks;
            let stream = &mut watermarks.streams.lock()[self.partition.clock.stream];
            // Its rows are lost with the query, and what was said behind them must not close their windows.
            stream.partitions.freeze();
            stream.forfeited.insert(self.number);
            stream.pass_forfeited_turns();
            watermarks.turn_is_over.notify_all();
        }
    }
}
