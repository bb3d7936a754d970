//! The scans that a shared join has yet to do, and the choice of the next.
//!
//! A scan serves all the queries whose windows reach its slice. It waits for one that has no room for results, but not
//! for long. That query is then *owed* its scans, which are done again for it alone as it makes room. Until it has had
//! them it is in no further round, and so it holds up nobody.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::attachment::Attachment;
use super::priority::Priorities;
use super::round::Round;
use super::rows::{Need, RowsInUse, SeedList};
use super::windows::Windows;
use super::{MAX_QUERIES, QuerySet};
use crate::catalog::Schedule;
use crate::common::memory::Held;
use crate::exec::join::probe::Probe;
use crate::state::RowId;
use crate::stats::{bit, members, set_of};

/// No round begins while this many wait, so that the next grows.
pub(super) const MAX_ROUNDS: usize = 64;
const MAX_WAITING_BYTES: usize = 32 << 20;
/// A scan takes so many of its rows at a time that they give about this many results.
const PIECE_RESULTS: f64 = 32_768.0;
const FIRST_PIECE_ROWS: usize = 64;

/// Looking a row up costs as much as several of its matches, so slices are scanned together until they have this many.
const MATCHES_IN_SCAN: f64 = 8.0;

/// Rows of one input that have to probe one slice, or a few that adjoin.
#[derive(Clone)]
pub(super) struct Scan {
    pub round: Arc<Round>,
    pub slices: Range<usize>,
    pub input: usize,
    /// Which of the round's lists for that input has the seeds, and where.
    pub list: usize,
    pub seeds: Range<usize>,
    /// The step that reads only those slices, unless the seeds are leaving a window.
    pub sliced: Option<usize>,
    pub audience: QuerySet,
}

impl Scan {
    /// Its queue goes by this.
    fn span(&self) -> i64 {
        self.round.windows.slices[self.slices.start].span
    }

    fn has_room_for(&self, queries: QuerySet) -> bool {
        self.round.entries_of(queries).all(|entry| entry.query.outbox.has_room(entry.epoch))
    }

    /// A query that has stalled gets the rest of a scan all the same, so that the scan holds up nobody.
    pub(super) fn may_go_on(&self) -> bool {
        let mut entries = self.round.entries_of(self.audience);
        entries.all(|entry| entry.query.outbox.has_room(entry.epoch) || entry.query.outbox.is_stalled())
    }
}

/// A scan that has begun. No store may change until it is over.
pub(super) struct Begun {
    pub scan: Scan,
    pub probe: Probe,
}

/// The ids that a scan begins with.
pub(super) struct Start {
    pub seeds: SeedList,
    /// By input, the rows that its round appended.
    pub appended: Vec<Range<RowId>>,
}

pub(super) enum Next {
    Begin(Scan, Start),
    GoOn(Box<Begun>),
}

/// A round that is not over.
pub(super) struct Pending {
    round: Arc<Round>,
    /// By input.
    rows: Vec<RowsInUse>,
    /// By slot, how many scans it waits for.
    awaited: [usize; MAX_QUERIES],
    bytes: usize,
    _held: Held,
}

impl Pending {
    pub(super) fn new(round: &Arc<Round>, rows: Vec<RowsInUse>, bytes: usize, held: Held) -> Self {
        Self { round: round.clone(), rows, awaited: [0; MAX_QUERIES], bytes, _held: held }
    }
}

pub(super) struct Agenda {
    schedule: Schedule,
    most_bytes: usize,
    batch_rows: usize,
    queries: Vec<Arc<Attachment>>,
    priorities: Priorities,
    rounds: u64,
    pub pending: BTreeMap<u64, Pending>,
    /// By the span of their first slice, oldest first. None is empty.
    queues: BTreeMap<i64, VecDeque<Scan>>,
    /// By slot, oldest first.
    owed: Vec<VecDeque<Scan>>,
    paused: Vec<Begun>,
    running: usize,
    /// By queue, the matches of each row of its last scan.
    fan_outs: HashMap<i64, f64>,
    /// The matches of recent scans, and the sum over their rows of the time that each has read.
    density: (f64, f64),
}

impl Agenda {
    /// The rounds that wait may have `most_bytes` of rows.
    pub(super) fn new(schedule: Schedule, most_bytes: usize, batch_rows: usize) -> Self {
        Self {
            schedule,
            most_bytes: most_bytes.min(MAX_WAITING_BYTES),
            batch_rows,
            queries: Vec::new(),
            priorities: Priorities::new(schedule, Vec::new()),
            rounds: 0,
            pending: BTreeMap::new(),
            queues: BTreeMap::new(),
            owed: vec![VecDeque::new(); MAX_QUERIES],
            paused: Vec::new(),
            running: 0,
            fan_outs: HashMap::new(),
            density: (0.0, 0.0),
        }
    }

    pub(super) fn set_queries(&mut self, attached: &[Option<Arc<Attachment>>]) {
        self.queries = attached.iter().flatten().cloned().collect();
        self.priorities =
            Priorities::new(self.schedule, self.queries.iter().map(|query| query.join().span()).collect());
        self.fan_outs.clear();
    }

    /// Drops what waits for queries that have gone. No scan may have begun.
    pub(super) fn forget(&mut self, gone: QuerySet) {
        if gone == 0 {
            return;
        }
        members(gone).for_each(|slot| self.owed[slot].clear());
        self.queues.retain(|_, queue| {
            queue.iter_mut().for_each(|scan| scan.audience &= !gone);
            queue.retain(|scan| scan.audience != 0);
            !queue.is_empty()
        });
        self.pending.retain(|_, pending| {
            members(gone).for_each(|slot| pending.awaited[slot] = 0);
            pending.awaited.iter().any(|&scans| scans > 0)
        });
    }

    pub(super) fn need_of(&self, query: &Attachment) -> Need {
        let oldest =
            self.pending.values().find(|pending| pending.awaited[query.slot] > 0).map(|pending| &pending.round);
        match oldest.and_then(|round| Some((round.number, round.entries[query.slot].as_ref()?))) {
            Some((round, entry)) => Need { slot: query.slot, round, floors: entry.floors[0].clone() },
            None => Need { slot: query.slot, round: u64::MAX, floors: query.floors() },
        }
    }

    /// By round and input, for their ids to be changed. They must be returned before a scan begins.
    pub(super) fn take_rows_in_use(&mut self) -> Vec<(u64, Vec<RowsInUse>)> {
        self.pending.iter_mut().map(|(&round, pending)| (round, std::mem::take(&mut pending.rows))).collect()
    }

    pub(super) fn return_rows_in_use(&mut self, rounds: Vec<(u64, Vec<RowsInUse>)>) {
        for (round, rows) in rounds {
            self.pending.entry(round).and_modify(|pending| pending.rows = rows);
        }
    }

    pub(super) fn lagging(&self) -> QuerySet {
        let is_lagging = |query: &&Arc<Attachment>| !self.owed[query.slot].is_empty() || query.outbox.is_stalled();
        set_of(self.queries.iter().filter(is_lagging).map(|query| query.slot))
    }

    pub(super) fn next_round(&mut self) -> u64 {
        self.rounds += 1;
        self.rounds
    }

    /// The slices of each scan that a new row is to make.
    pub(super) fn plan_scans(&mut self, windows: &Windows) -> Vec<Range<usize>> {
        let (matches, read) = self.density;
        let mut scans: Vec<Range<usize>> = Vec::new();
        for slice in 0..windows.slices.len() {
            match scans.last_mut().filter(|last| matches * windows.width(last) < MATCHES_IN_SCAN * read) {
                Some(last) => last.end = slice + 1,
                None => scans.push(slice..slice + 1),
            }
        }
        self.density = (matches * 0.9, read * 0.9);
        scans
    }

    /// Whether the stores may be written to.
    pub(super) fn is_still(&self) -> bool {
        self.running == 0 && self.paused.is_empty()
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queues.is_empty()
    }

    pub(super) fn has_room_for_round(&self) -> bool {
        let oldest = self.queues.values().filter_map(|queue| Some(queue.front()?.round.number)).min();
        let queued = || self.pending.range(oldest.unwrap_or(u64::MAX)..).map(|(_, pending)| pending.bytes);
        queued().count() < MAX_ROUNDS && queued().sum::<usize>() < self.most_bytes
    }

    pub(super) fn add(&mut self, pending: Pending, scans: Vec<Scan>, queries: QuerySet) {
        let round = pending.round.number;
        self.pending.insert(round, pending);
        self.count_open(round, queries);
        for scan in scans {
            self.count_open(round, scan.audience);
            self.queues.entry(scan.span()).or_default().push_back(scan);
        }
        self.count_done(round, queries);
    }

    fn count_open(&mut self, round: u64, audience: QuerySet) {
        let Some(pending) = self.pending.get_mut(&round) else { return };
        members(audience).for_each(|slot| pending.awaited[slot] += 1);
    }

    fn count_done(&mut self, round: u64, audience: QuerySet) {
        let Some(pending) = self.pending.get_mut(&round) else { return };
        for entry in pending.round.entries_of(audience) {
            pending.awaited[entry.query.slot] -= 1;
            if pending.awaited[entry.query.slot] == 0 {
                entry.query.outbox.finish(entry.epoch);
            }
        }
        if pending.awaited.iter().all(|&scans| scans == 0) {
            self.pending.remove(&round);
        }
    }

    /// If the stores `are_awaited` for writing, a scan begins only so that one which has begun can get room.
    pub(super) fn next(&mut self, are_awaited: bool) -> Option<Next> {
        let next = match self.paused.iter().position(|begun| begun.scan.may_go_on()) {
            Some(at) => Next::GoOn(Box::new(self.paused.remove(at))),
            None if are_awaited && self.running > 0 => return None,
            None => {
                let scan = self.next_owed().or_else(|| self.next_queued())?;
                let rows = &self.pending.get(&scan.round.number)?.rows;
                let SeedList { rows: ids, owners } = &rows[scan.input].lists[scan.list];
                let seeds =
                    SeedList { rows: ids[scan.seeds.clone()].to_vec(), owners: owners[scan.seeds.clone()].to_vec() };
                Next::Begin(scan, Start { seeds, appended: rows.iter().map(|input| input.appended.clone()).collect() })
            }
        };
        self.running += 1;
        Some(next)
    }

    fn next_owed(&mut self) -> Option<Scan> {
        let is_due = |&slot: &usize| self.owed[slot].front().is_some_and(|scan| scan.has_room_for(bit(slot)));
        let slot = self.queries.iter().map(|query| query.slot).find(is_due)?;
        let (piece, rest) = self.owed[slot].pop_front().map(|scan| self.cut(scan))?;
        if let Some(rest) = rest {
            self.owed[slot].push_front(rest);
        }
        Some(piece)
    }

    fn next_queued(&mut self) -> Option<Scan> {
        let lagging = self.has_queued().then(|| self.lagging())?;
        loop {
            let oldest = self.queues.iter().filter_map(|(&span, queue)| Some((span, queue.front()?.round.number)));
            let has_room =
                |span: &i64| self.queues[span].front().is_some_and(|scan| scan.has_room_for(scan.audience & !lagging));
            let span = self.priorities.rank(oldest).into_iter().find(has_room)?;
            let mut queue = self.queues.remove(&span)?;
            let mut scan = queue.pop_front()?;
            for slot in members(scan.audience & lagging) {
                let at = self.owed[slot].partition_point(|other| other.round.number <= scan.round.number);
                self.owed[slot].insert(at, Scan { audience: bit(slot), ..scan.clone() });
            }
            scan.audience &= !lagging;
            let (piece, rest) = (scan.audience != 0).then(|| self.cut(scan)).unzip();
            if let Some(rest) = rest.flatten() {
                queue.push_front(rest);
            }
            if !queue.is_empty() {
                self.queues.insert(span, queue);
            }
            if piece.is_some() {
                return piece;
            }
        }
    }

    /// As much of a scan as is done at once, and the rest.
    fn cut(&mut self, scan: Scan) -> (Scan, Option<Scan>) {
        let rows =
            self.fan_outs.get(&scan.span()).map_or(FIRST_PIECE_ROWS, |fan_out| (PIECE_RESULTS / fan_out) as usize);
        let middle = scan.seeds.start + rows.clamp(1, self.batch_rows);
        if middle >= scan.seeds.end {
            return (scan, None);
        }
        self.count_open(scan.round.number, scan.audience);
        (Scan { seeds: scan.seeds.start..middle, ..scan.clone() }, Some(Scan { seeds: middle..scan.seeds.end, ..scan }))
    }

    pub(super) fn pause(&mut self, begun: Begun) {
        self.running -= 1;
        self.paused.push(begun);
    }

    pub(super) fn finish(&mut self, Begun { scan, probe }: Begun) {
        self.running -= 1;
        if scan.sliced.is_some() {
            self.density.0 += probe.matches() as f64;
            self.density.1 += scan.seeds.len() as f64 * scan.round.windows.width(&scan.slices);
        }
        self.fan_outs.insert(scan.span(), probe.matches() as f64 / scan.seeds.len() as f64);
        self.count_done(scan.round.number, scan.audience);
    }
}
