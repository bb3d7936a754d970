//! Stores one epoch of each query that has one ready, and lists the scans that those need.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::agenda::{Pending, Scan};
use super::attachment::{Attachment, Staged, Taken};
use super::rows::{Births, RowsInUse, SeedList, SharedRows};
use super::windows::{QueryWindow, Windows};
use super::{MAX_QUERIES, QuerySet, SharedJoin, State};
use crate::common::error::Result;
use crate::repr::change::{ChangeBatch, Epoch, coalesce};
use crate::repr::time::Time;
use crate::state::{RowId, View};
use crate::stats::{bit, set_of};

/// How long an epoch waits for the other queries' epochs, which most likely have the same rows: a little while, and
/// about as long as it takes each of those queries to bring a row.
const LEAST_WAIT: Duration = Duration::from_millis(2);
const WAIT_PER_ROW: Duration = Duration::from_nanos(500);
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// What a scan that waits is taken to need, besides its rows.
const SCAN_BYTES: usize = 256;

pub(super) struct Round {
    pub number: u64,
    /// By slot.
    pub entries: Vec<Option<Entry>>,
    pub windows: Windows,
}

/// One query's epoch in a round.
pub(super) struct Entry {
    pub query: Arc<Attachment>,
    pub epoch: Epoch,
    /// By input, before the epoch and after it.
    pub floors: [Vec<Time>; 2],
}

impl Round {
    pub(super) fn entries_of(&self, queries: QuerySet) -> impl Iterator<Item = &Entry> {
        crate::stats::members(queries).filter_map(|slot| self.entries[slot].as_ref())
    }
}

/// The queries of the next round, or how much longer they are to wait for others.
pub(super) fn due(state: &State, now: Instant) -> Result<Vec<Arc<Attachment>>, Duration> {
    if !state.agenda.has_room_for_round() {
        return Ok(Vec::new());
    }
    let lagging = state.agenda.lagging();
    let (mut due, mut missing, mut deadline) = (Vec::new(), 0, None::<Instant>);
    let count = state.queries().count() as u32;
    for query in state.queries().filter(|query| lagging & bit(query.slot) == 0) {
        let Some((since, rows)) = query.ready() else {
            missing += 1;
            continue;
        };
        let wait = WAIT_PER_ROW.saturating_mul(count.saturating_mul(rows as u32));
        let own = since + (LEAST_WAIT + wait).min(LONGEST_WAIT);
        deadline = Some(deadline.map_or(own, |earliest| earliest.min(own)));
        due.push(query.clone());
    }
    match deadline.filter(|&deadline| missing > 0 && deadline > now) {
        Some(deadline) => Err(deadline - now),
        None => Ok(due),
    }
}

impl SharedJoin {
    pub(super) fn admit(&self, queries: &[Arc<Attachment>]) -> Result<()> {
        let mut entries: Vec<Option<Entry>> = (0..MAX_QUERIES).map(|_| None).collect();
        let mut arriving = Vec::new();
        // The slot of one that has just gone may have been freed already.
        for query in queries.iter().filter(|query| !query.outbox.is_closed()) {
            let Some(Taken { epoch, staged, floors }) = query.take() else { continue };
            entries[query.slot] = Some(Entry { query: query.clone(), epoch, floors });
            arriving.push((query.slot, staged));
        }
        if arriving.is_empty() {
            return Ok(());
        }
        let own_window = |entry: &'_ Entry| QueryWindow {
            slot: entry.query.slot,
            join: entry.query.join().clone(),
            floors: entry.floors.clone(),
        };
        let windows = Windows::new(&entries.iter().flatten().map(own_window).collect::<Vec<_>>());
        let (number, planned) = {
            let agenda = &mut self.state.lock().agenda;
            (agenda.next_round(), agenda.plan_scans(&windows))
        };
        let round = Arc::new(Round { number, entries, windows });
        let (mut rows_in_use, mut scans, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (input, rows) in self.inputs.write().iter_mut().enumerate() {
            let leaving = leaving(&round, input, rows);
            let (appended, born) = self.store(&round, input, rows, &mut arriving, &mut bytes)?;
            self.core.monitor.count_arrivals(input, born.rows.len());
            let mut in_use = RowsInUse { appended, lists: Vec::new() };
            let sliced = Some(self.core.monitor.first_step(input));
            let births = planned.iter().map(|slices| (0, slices.clone(), sliced));
            let deaths = leaving.iter().enumerate().map(|(at, (slice, _))| (at + 1, *slice..slice + 1, None));
            let listed: Vec<_> = births.chain(deaths).collect();
            in_use.lists.extend([born].into_iter().chain(leaving.into_iter().map(|(_, list)| list)));
            for (list, slices, sliced) in listed {
                let (seeds, slice) = (&in_use.lists[list], &round.windows.slices[slices.start]);
                let audience = seeds.owners.iter().fold(0, |any, set| any | set) & slice.audience;
                if audience != 0 {
                    let seeds = 0..seeds.rows.len();
                    scans.push(Scan { round: round.clone(), slices, input, list, seeds, sliced, audience });
                }
            }
            rows_in_use.push(in_use);
        }
        let own_bytes = rows_in_use.iter().map(RowsInUse::bytes).sum::<usize>() + (scans.len() + 1) * SCAN_BYTES;
        let pending = Pending::new(&round, rows_in_use, bytes + own_bytes, self.account.hold(own_bytes));
        let state = &mut *self.state.lock();
        state.agenda.add(pending, scans, set_of(arriving.iter().map(|(slot, _)| *slot)));
        state.is_untidy = true;
        queries.iter().for_each(|query| query.wake());
        Ok(())
    }

    /// Gives the ids of the rows that no query had brought before, and all rows that are new to some query.
    fn store(
        &self,
        round: &Round,
        input: usize,
        rows: &mut SharedRows,
        arriving: &mut [(usize, Staged)],
        bytes: &mut usize,
    ) -> Result<(Range<RowId>, SeedList)> {
        let mut births = Births::new(round.number, rows);
        let mut most_bytes = 0;
        for (slot, staged) in arriving {
            let mut batches = std::mem::take(&mut staged.rows[input]);
            most_bytes = most_bytes.max(batches.iter().map(ChangeBatch::bytes).sum());
            // Rows are found again most quickly if every query brings them in the same order.
            batches.sort_by_key(|changes| changes.sequence);
            let floor = round.entries[*slot].as_ref().and_then(|entry| entry.recent_floors(input)).map(|[_, now]| now);
            for changes in coalesce(batches, self.core.batch_rows)? {
                rows.add(*slot, &super::rows::not_below(changes, floor)?, Some(&mut births))?;
            }
        }
        *bytes += most_bytes;
        Ok(births.finish(rows))
    }
}

impl Entry {
    /// If it reads only an input's RECENT rows, the times at which those begin before the epoch and after it.
    fn recent_floors(&self, input: usize) -> Option<[Time; 2]> {
        self.query.join().inputs[input].recent.map(|_| [self.floors[0][input], self.floors[1][input]])
    }
}

/// The stored rows that leave RECENT windows in a round, by slice.
fn leaving(round: &Round, input: usize, rows: &SharedRows) -> Vec<(usize, SeedList)> {
    let mut lists = Vec::new();
    for (at, slice) in round.windows.slices.iter().enumerate() {
        let mut by_floors: BTreeMap<[Time; 2], QuerySet> = BTreeMap::new();
        for entry in round.entries_of(slice.own) {
            if let Some(floors) = entry.recent_floors(input).filter(|[before, now]| before < now) {
                *by_floors.entry(floors).or_default() |= bit(entry.query.slot);
            }
        }
        for ([before, now], queries) in by_floors {
            let owned =
                rows.keys.rows_in(0, before..now, View::New).into_iter().map(|row| (row, rows.owners(row) & queries));
            let (rows, owners) = owned.filter(|(_, owners)| *owners != 0).unzip();
            lists.push((at, SeedList { rows, owners }));
        }
    }
    lists
}
