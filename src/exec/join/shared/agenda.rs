//! The scans that a shared join has yet to do, and the choice of the next.
//!
//! A scan serves all the members whose windows reach its slice. It waits for one that has no room for results, but not
//! for long. That member is then *owed* its scans, which are done again for it alone as it makes room.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Members;
use super::lens::{Extent, Setting};
use super::priority::Priorities;
use super::tap::Closing;
use crate::catalog::Schedule;
use crate::change::{ChangeBatch, Epoch};
use crate::exec::join::probe::Probe;
use crate::state::Held;
use crate::stats::{bit, members, set_of};

/// No more epochs are taken in while this many wait, so that the next grows.
const MAX_EPOCHS: usize = 64;
const MAX_WAITING_BYTES: usize = 32 << 20;
/// A scan takes so many of its rows at a time that they give about this many results.
const PIECE_RESULTS: f64 = 32_768.0;
const FIRST_PIECE_ROWS: usize = 64;
/// What a scan that waits is taken to need, besides its rows.
pub(super) const SCAN_BYTES: usize = 256;

/// Looking a row up costs as much as several of its matches, so slices are scanned together until they have this many.
const MATCHES_IN_SCAN: f64 = 8.0;

/// Rows of one input that have to probe one slice, or a few that adjoin.
#[derive(Clone)]
pub(super) struct Scan {
    pub epoch: Epoch,
    pub slice: usize,
    pub last_slice: usize,
    pub input: usize,
    pub seeds: ChangeBatch,
    /// The step that reads only the slice, unless the seeds are leaving a window.
    pub sliced: Option<usize>,
    pub audience: Members,
}

/// A scan that has begun. No store may change until it is over.
pub(super) struct Begun {
    pub scan: Scan,
    pub probe: Probe,
}

pub(super) enum Next {
    Begin(Scan, Vec<Extent>),
    GoOn(Box<Begun>),
}

pub(super) struct Pending {
    /// By input.
    pub extents: Vec<Extent>,
    pub closing: Closing,
    /// By member, how many scans it waits for.
    pub awaited: Vec<usize>,
    pub bytes: usize,
    pub _held: Held,
}

pub(super) struct Agenda {
    setting: Arc<Setting>,
    schedule: Schedule,
    pub live: Members,
    priorities: Priorities,
    pub pending: BTreeMap<Epoch, Pending>,
    /// By slice, oldest first.
    queues: Vec<VecDeque<Scan>>,
    /// By member, oldest first.
    owed: Vec<VecDeque<Scan>>,
    paused: Vec<Begun>,
    running: usize,
    pending_bytes: usize,
    /// By slice, the matches of each row of its last scan.
    fan_outs: Vec<Option<f64>>,
    /// The matches of recent scans, and the sum over their rows of the time that each has read.
    density: (f64, f64),
}

fn priorities(setting: &Setting, schedule: Schedule, live: Members) -> Priorities {
    let slices = setting.windows.slices.iter().map(|slice| (slice.window, (slice.own & live).count_ones()));
    Priorities::new(schedule, &slices.collect::<Vec<_>>())
}

impl Agenda {
    pub(super) fn new(setting: &Arc<Setting>, schedule: Schedule) -> Self {
        let (live, slices) = (setting.windows.slices[0].audience, setting.windows.slices.len());
        Self {
            setting: setting.clone(),
            schedule,
            live,
            priorities: priorities(setting, schedule, live),
            pending: BTreeMap::new(),
            queues: vec![VecDeque::new(); slices],
            owed: vec![VecDeque::new(); setting.taps.len()],
            paused: Vec::new(),
            running: 0,
            pending_bytes: 0,
            fan_outs: vec![None; slices],
            density: (0.0, 0.0),
        }
    }

    fn those(&self, among: Members, test: impl Fn(usize) -> bool) -> Members {
        set_of(members(among).filter(|&member| test(member)))
    }

    /// Forgets the members that have gone, and tells whether there were any.
    pub(super) fn note_departures(&mut self) -> bool {
        let gone = self.those(self.live, |member| self.setting.taps[member].is_closed());
        if gone != 0 {
            self.live &= !gone;
            self.priorities = priorities(&self.setting, self.schedule, self.live);
            let owed: Vec<Scan> = members(gone).flat_map(|member| std::mem::take(&mut self.owed[member])).collect();
            owed.iter().for_each(|scan| self.count_done(scan.epoch, scan.audience));
        }
        gone != 0
    }

    fn lagging(&self) -> Members {
        self.those(self.live, |member| !self.owed[member].is_empty() || self.setting.taps[member].is_stalled())
    }

    fn span(&self, first: usize, last: usize) -> f64 {
        let slices = &self.setting.windows.slices;
        (slices[last].window - first.checked_sub(1).map_or(0, |before| slices[before].window)).max(1) as f64
    }

    /// The first and the last slice of each scan that a new batch is to make.
    pub(super) fn plan_scans(&mut self) -> Vec<(usize, usize)> {
        let wanted = self.setting.windows.slices.iter().filter(|slice| slice.audience & self.live != 0).count();
        let ((matches, read), mut scans) = (self.density, Vec::<(usize, usize)>::new());
        for slice in 0..wanted {
            match scans.last_mut().filter(|(first, last)| matches * self.span(*first, *last) < MATCHES_IN_SCAN * read) {
                Some((_, last)) => *last = slice,
                None => scans.push((slice, slice)),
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
        self.queues.iter().any(|queue| !queue.is_empty())
    }

    /// What only members that lag wait for may take a sixteenth of the memory. Beyond that, they hold up the others.
    pub(super) fn has_room_for_epoch(&self) -> bool {
        let (oldest, share) = (
            self.queues.iter().filter_map(|queue| Some(queue.front()?.epoch)).min(),
            self.setting.account.memory().share(1),
        );
        let queued = || self.pending.range(oldest.unwrap_or(Epoch::MAX)..).map(|(_, pending)| pending.bytes);
        let is_all_lagging = self.lagging() == self.live && !self.pending.is_empty();
        queued().count() < MAX_EPOCHS
            && queued().sum::<usize>() < MAX_WAITING_BYTES.min(share)
            && self.pending_bytes < share
            && !is_all_lagging
    }

    pub(super) fn add(&mut self, epoch: Epoch, pending: Pending, scans: Vec<Scan>, read: &[usize]) {
        members(self.live).for_each(|member| self.setting.taps[member].open(epoch, read));
        self.pending_bytes += pending.bytes;
        self.pending.insert(epoch, pending);
        self.count_open(epoch, self.live);
        for scan in scans {
            self.count_open(epoch, scan.audience);
            self.queues[scan.slice].push_back(scan);
        }
        self.count_done(epoch, self.live);
    }

    fn count_open(&mut self, epoch: Epoch, audience: Members) {
        let Some(pending) = self.pending.get_mut(&epoch) else { return };
        members(audience).for_each(|member| pending.awaited[member] += 1);
    }

    fn count_done(&mut self, epoch: Epoch, audience: Members) {
        let Some(pending) = self.pending.get_mut(&epoch) else { return };
        for member in members(audience) {
            pending.awaited[member] -= 1;
            if pending.awaited[member] == 0 {
                self.setting.taps[member].finish(epoch, &pending.closing);
            }
        }
        if pending.awaited.iter().all(|&scans| scans == 0) {
            self.pending_bytes -= pending.bytes;
            self.pending.remove(&epoch);
        }
    }

    /// If the stores `are_awaited` for writing, a scan begins only so that one which has begun can get room.
    pub(super) fn next(&mut self, are_awaited: bool) -> Option<Next> {
        let next = match self.paused.iter().position(|begun| self.setting.may_go_on(&begun.scan)) {
            Some(at) => Next::GoOn(Box::new(self.paused.remove(at))),
            None if are_awaited && self.running > 0 => return None,
            None => {
                let scan = self.next_owed().or_else(|| self.next_queued())?;
                let extents = self.pending.get(&scan.epoch)?.extents.clone();
                Next::Begin(scan, extents)
            }
        };
        self.running += 1;
        Some(next)
    }

    fn next_owed(&mut self) -> Option<Scan> {
        let is_due = |&member: &usize| {
            self.owed[member].front().is_some_and(|scan| self.setting.taps[member].has_room(scan.epoch))
        };
        let member = members(self.live).find(is_due)?;
        let (piece, rest) = self.owed[member].pop_front().map(|scan| self.cut(scan))?;
        rest.into_iter().for_each(|rest| self.owed[member].push_front(rest));
        Some(piece)
    }

    fn next_queued(&mut self) -> Option<Scan> {
        let lagging = self.has_queued().then(|| self.lagging())?;
        loop {
            let ranked = self.priorities.rank(self.queues.iter().map(|queue| Some(queue.front()?.epoch)));
            let has_room = |scan: &Scan| {
                members(scan.audience & !lagging).all(|member| self.setting.taps[member].has_room(scan.epoch))
            };
            let slice = ranked.into_iter().find(|&slice| self.queues[slice].front().is_some_and(has_room))?;
            let mut scan = self.queues[slice].pop_front()?;
            for member in members(scan.audience & lagging) {
                let at = self.owed[member].partition_point(|other| other.epoch <= scan.epoch);
                self.owed[member].insert(at, Scan { audience: bit(member), ..scan.clone() });
            }
            self.count_done(scan.epoch, scan.audience & !self.live);
            scan.audience &= self.live & !lagging;
            if scan.audience != 0 {
                let (piece, rest) = self.cut(scan);
                rest.into_iter().for_each(|rest| self.queues[slice].push_front(rest));
                return Some(piece);
            }
        }
    }

    /// As much of a scan as is done at once, and the rest.
    fn cut(&mut self, scan: Scan) -> (Scan, Option<Scan>) {
        let rows =
            self.fan_outs[scan.slice].map_or(FIRST_PIECE_ROWS, |fan_out| (PIECE_RESULTS / fan_out) as usize).max(1);
        let Some(left) = scan.seeds.len().checked_sub(rows).filter(|&left| left > 0) else { return (scan, None) };
        self.count_open(scan.epoch, scan.audience);
        (Scan { seeds: scan.seeds.slice(0, rows), ..scan }, Some(Scan { seeds: scan.seeds.slice(rows, left), ..scan }))
    }

    pub(super) fn pause(&mut self, begun: Begun) {
        self.running -= 1;
        self.paused.push(begun);
    }

    pub(super) fn finish(&mut self, Begun { scan, probe }: Begun) {
        self.running -= 1;
        if scan.sliced.is_some() {
            self.density.0 += probe.matches() as f64;
            self.density.1 += scan.seeds.len() as f64 * self.span(scan.slice, scan.last_slice);
        }
        self.fan_outs[scan.slice] = Some(probe.matches() as f64 / scan.seeds.len() as f64);
        self.count_done(scan.epoch, scan.audience);
    }
}

impl Setting {
    /// A member that has stalled gets the rest of a scan all the same, so that the scan holds up nobody.
    pub(super) fn may_go_on(&self, scan: &Scan) -> bool {
        members(scan.audience).map(|member| &self.taps[member]).all(|tap| tap.has_room(scan.epoch) || tap.is_stalled())
    }
}
