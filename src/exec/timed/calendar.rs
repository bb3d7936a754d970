//! Keeps changes until a mark passes their times.

use std::collections::BTreeMap;

use crate::common::error::Result;
use crate::exec::StateSize;
use crate::repr::change::ChangeBatch;
use crate::repr::time::{BEGINNING, Time, times_of};
use crate::state::Frame;

/// A batch in order of time.
pub(super) struct Run {
    pub changes: ChangeBatch,
    pub times: Vec<Time>,
}

impl Run {
    fn slice(&self, from: usize, to: usize) -> Self {
        Self { changes: self.changes.slice(from, to - from), times: self.times[from..to].to_vec() }
    }
}

struct Entry {
    run: Run,
    /// How many of its rows have been taken.
    taken: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Calendar {
    /// By the time of its next row, and then by when it came.
    entries: BTreeMap<(Time, u64), Entry>,
    added: u64,
    size: StateSize,
}

impl Calendar {
    /// Keeps a copy of some of a batch's rows. `times` is by row of the batch.
    pub(super) fn add(&mut self, changes: &ChangeBatch, times: &[Time], mut rows: Vec<u32>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        rows.sort_by_key(|&row| times[row as usize]);
        let run = Run { changes: changes.take(&rows)?, times: rows.iter().map(|&row| times[row as usize]).collect() };
        self.added += 1;
        self.insert(self.added, run);
        Ok(())
    }

    fn insert(&mut self, number: u64, run: Run) {
        let bytes = run.changes.bytes();
        self.size = StateSize { rows: self.size.rows + run.times.len(), bytes: self.size.bytes + bytes };
        self.entries.insert((run.times[0], number), Entry { run, taken: 0, bytes });
    }

    /// Takes out the rows whose time is below `mark`, with the runs in the order in which they came.
    pub(super) fn take_below(&mut self, mark: Time) -> Result<Vec<Run>> {
        let mut due: Vec<_> = self.entries.extract_if(..(mark, 0), |_, _| true).collect();
        due.sort_by_key(|((_, number), _)| *number);
        let mut runs = Vec::new();
        for ((_, number), Entry { run, taken, bytes }) in due {
            let (end, len) = (run.times.partition_point(|&time| time < mark), run.times.len());
            runs.push(run.slice(taken, end));
            if 4 * (len - end) > len {
                self.size.rows -= end - taken;
                self.entries.insert((run.times[end], number), Entry { run, taken: end, bytes });
                continue;
            }
            self.size = StateSize { rows: self.size.rows - (len - taken), bytes: self.size.bytes - bytes };
            if end < len {
                // Copied, so that a few rows do not keep the whole batch alive.
                let changes = run.changes.take(&(end as u32..len as u32).collect::<Vec<_>>())?;
                self.insert(number, Run { changes, times: run.times[end..].to_vec() });
            }
        }
        Ok(runs)
    }

    /// Its rows, in the order in which they came.
    pub(super) fn frames(&self) -> Vec<Frame> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|((_, number), _)| *number);
        entries
            .iter()
            .map(|(_, Entry { run, taken, .. })| Frame::changes(run.changes.slice(*taken, run.times.len() - taken)))
            .collect()
    }

    /// Keeps the rows whose value in `column` is not NULL.
    pub(super) fn add_known(&mut self, changes: &ChangeBatch, column: usize) -> Result<()> {
        let times = times_of(changes.rows.column(column));
        self.add(changes, &times, (0..changes.len() as u32).filter(|&row| times[row as usize] != BEGINNING).collect())
    }

    pub(super) fn earliest(&self) -> Option<Time> {
        self.entries.keys().next().map(|(time, _)| *time)
    }

    pub(super) fn size(&self) -> StateSize {
        self.size
    }
}
