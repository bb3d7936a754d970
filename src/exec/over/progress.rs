//! Window functions over rows that are ordered by event time. A row is given once the watermark has passed all that its
//! frames can hold, and is dropped once no frame to come can hold it.
//!
//! For a frame without a start, the rows that are dropped are first folded into a summary. The row that such a frame
//! picks, as `max` does, simply stays.

use std::sync::Arc;

use super::frames::{Calls, Partition, Summaries, Summary};
use crate::common::error::Result;
use crate::plan::{FrameEdge, OverFunction};
use crate::repr::time::{END, Time};
use crate::state::ordered::{Footprint, Piece, Side};

#[derive(Default)]
pub(super) struct Progress {
    /// How many of the rows that are kept have been given.
    pub given: i64,
    /// The time of its timer.
    pub due: Option<Time>,
    pub folded: Folded,
}

/// What stands for the rows that have been dropped.
#[derive(Default)]
pub(super) struct Folded {
    pub rows: i64,
    /// Their distinct sort keys, which no other row has.
    pub keys: i64,
    pub summaries: Summaries,
}

impl Folded {
    pub(super) fn to_words(&self) -> Vec<u64> {
        let mut words = vec![self.rows as u64, self.keys as u64];
        for summary in &self.summaries {
            let own = if let Summary::Words(own) = summary { &own[..] } else { &[] };
            words.push(own.len() as u64);
            words.extend(own);
        }
        words
    }

    pub(super) fn from_words(words: &[u64]) -> Option<Self> {
        let (&[rows, keys], mut rest) = words.split_first_chunk()?;
        let mut summaries = Vec::new();
        while let Some(&len) = rest.split_off_first() {
            let own = rest.split_off(..len as usize)?;
            summaries.push(if own.is_empty() { Summary::Nothing } else { Summary::Words(own.to_vec()) });
        }
        Some(Self { rows: rows as i64, keys: keys as i64, summaries })
    }
}

/// How far any frame goes on either side of its row.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    rows_behind: i64,
    rows_ahead: i64,
    time_behind: i64,
    time_ahead: i64,
    folds: bool,
    keeps_all: bool,
}

impl Extent {
    pub(super) fn of(calls: &Calls) -> Self {
        let mut extent = Self::default();
        for call in &calls.plan.calls {
            let [behind, ahead] = call.frame.rows_around();
            extent.rows_behind = extent.rows_behind.max(behind);
            extent.rows_ahead = extent.rows_ahead.max(ahead);
            for edge in call.frame.edges() {
                let FrameEdge::Range { span, .. } = edge else { continue };
                extent.time_behind = extent.time_behind.max(-span);
                extent.time_ahead = extent.time_ahead.max(span);
            }
            extent.folds |= call.frame.start == FrameEdge::Unbounded;
            extent.keeps_all |= call.needs_all_earlier();
        }
        extent
    }
}

impl Calls {
    fn rows_before(&self, partition: &Partition, time: Time) -> i64 {
        partition.rows.seek(|bytes| self.encoding.time(bytes) < time).rows(Side::New)
    }

    fn time_at(&self, partition: &Partition, position: i64) -> Option<Time> {
        partition.rows.at_row(Side::New, position).1.map(|entry| self.encoding.time(&entry.bytes))
    }

    /// How many of the first rows have their final results.
    pub(super) fn final_rows(&self, partition: &Partition, extent: Extent, mark: Time) -> i64 {
        if mark == END {
            return partition.rows.size().rows(Side::New);
        }
        let by_rows = self.rows_before(partition, mark) - extent.rows_ahead;
        by_rows.min(self.rows_before(partition, mark.saturating_sub(extent.time_ahead))).max(0)
    }

    /// The time that the mark must pass before there is more to give or to drop.
    pub(super) fn next_due(&self, partition: &Partition, extent: Extent) -> Option<Time> {
        let given = partition.progress.given;
        let Some(next) = self.time_at(partition, given) else {
            let can_go = extent.rows_behind == 0 && !extent.folds && given > 0;
            return self
                .time_at(partition, given - 1)
                .filter(|_| can_go)
                .map(|last| last.saturating_add(extent.time_behind));
        };
        Some(self.time_at(partition, given + extent.rows_ahead)?.max(next.saturating_add(extent.time_ahead)))
    }

    /// Drops the rows that have been given, and that no frame to come has near its edges.
    pub(super) fn trim(
        &self,
        partition: &mut Partition,
        extent: Extent,
        mark: Time,
        footprint: &mut Footprint,
    ) -> Result<()> {
        let given = partition.progress.given;
        let earliest = self.time_at(partition, given).map_or(mark, |next| next.min(mark));
        let end =
            (given - extent.rows_behind).min(self.rows_before(partition, earliest.saturating_sub(extent.time_behind)));
        if end <= 0 || extent.keeps_all {
            return Ok(());
        }
        let mut dropped: Vec<(Arc<[u8]>, i64)> = Vec::new();
        partition.rows.each(Side::New, 0..end, |_, bytes, count| dropped.push((bytes.clone(), count)));
        if extent.folds {
            self.fold(&mut dropped, &mut partition.progress.folded)?;
        }
        let counts_keys = self.plan.calls.iter().any(|call| call.function == OverFunction::DenseRank);
        for (bytes, count) in dropped {
            partition.rows.add(&bytes, -count, footprint);
            partition.progress.given -= count;
            if counts_keys && partition.keys.add(self.encoding.key(&bytes), -count, footprint) == 0 {
                partition.progress.folded.keys += 1;
            }
        }
        partition.settle(footprint);
        Ok(())
    }

    /// Takes the rows that must stay out of `dropped`, and adds the others to `folded`.
    fn fold(&self, dropped: &mut Vec<(Arc<[u8]>, i64)>, folded: &mut Folded) -> Result<()> {
        let summarise = |rows: &[(Arc<[u8]>, i64)], earlier: &Summaries| {
            let earlier = (!earlier.is_empty()).then_some(Piece::Summary(earlier));
            let pieces = earlier.into_iter().chain(rows.iter().map(|(bytes, count)| Piece::Rows(bytes, *count)));
            self.summarise(&pieces.collect::<Vec<_>>())
        };
        let mut summaries = summarise(dropped, &folded.summaries)?;
        let before = dropped.len();
        for (summary, call) in summaries.iter().zip(&self.plan.calls) {
            if let (Summary::Picked(picked), FrameEdge::Unbounded) = (summary, call.frame.start) {
                dropped.retain(|(bytes, _)| !Arc::ptr_eq(bytes, picked));
            }
        }
        if dropped.len() < before && summaries.iter().any(|summary| matches!(summary, Summary::Words(_))) {
            summaries = summarise(dropped, &folded.summaries)?;
        }
        summaries
            .iter_mut()
            .filter(|summary| matches!(summary, Summary::Picked(_)))
            .for_each(|pick| *pick = Summary::Nothing);
        folded.summaries = summaries;
        folded.rows += dropped.iter().map(|(_, count)| count).sum::<i64>();
        Ok(())
    }
}

impl Partition {
    pub(super) fn settle(&mut self, footprint: &mut Footprint) {
        self.rows.settle(footprint);
        self.keys.settle(footprint);
    }
}
