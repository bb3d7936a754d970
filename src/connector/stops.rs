//! Brings the queries on one live source to the same offsets, for a read that must see them there.
//!
//! Each query reads at its own pace. Such a read places a *stop* ahead of each of them, at the furthest offsets that any
//! has reached. A source gives nothing past its first stop until its query has ended an epoch there. No query waits for
//! another.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::Tether;

/// How far a query has read a live source.
#[derive(Clone, PartialEq)]
pub struct Offsets {
    /// Only offsets on one scale can be compared.
    pub(super) scale: u64,
    /// By partition. One that is missing is at its start.
    pub(super) next: Vec<i64>,
}

impl Offsets {
    pub(super) fn of(&self, partition: usize) -> i64 {
        self.next.get(partition).copied().unwrap_or(0)
    }

    pub fn is_comparable_to(&self, other: &Self) -> bool {
        self.scale == other.scale
    }

    pub fn has_reached(&self, other: &Self) -> bool {
        self.is_comparable_to(other) && (0..other.next.len()).all(|partition| self.of(partition) >= other.of(partition))
    }

    /// The least offsets that have reached them all, if they can be compared.
    pub fn furthest<'a>(all: impl IntoIterator<Item = Option<&'a Self>>) -> Option<Self> {
        let mut all = all.into_iter();
        let mut furthest = all.next()??.clone();
        for other in all {
            let other = other.filter(|other| other.is_comparable_to(&furthest))?;
            let partitions = 0..furthest.next.len().max(other.next.len());
            furthest.next = partitions.map(|partition| furthest.of(partition).max(other.of(partition))).collect();
        }
        Some(furthest)
    }
}

pub struct Stop {
    pub(super) offsets: Offsets,
    pub(super) placed: Instant,
    missed_at: OnceLock<Option<Offsets>>,
}

impl Stop {
    /// Whether its source could not get there, and so its query ended the epoch where it was.
    pub fn is_missed(&self) -> bool {
        self.missed_at.get().is_some()
    }

    pub fn missed_at(&self) -> Option<&Offsets> {
        self.missed_at.get()?.as_ref()
    }
}

/// It is locked while its source moves.
#[derive(Default)]
pub(super) struct Cursor {
    /// After the pieces that the source has given. Files that a query reads for itself have none.
    pub at: Option<Offsets>,
    /// Nearest first.
    stops: VecDeque<Arc<Stop>>,
}

impl Cursor {
    pub(super) fn next_stop(&self) -> Option<&Arc<Stop>> {
        self.stops.front()
    }

    fn has_reached(&self, stop: &Stop) -> bool {
        self.at.as_ref().is_some_and(|at| at.has_reached(&stop.offsets))
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.next_stop().is_some_and(|stop| stop.is_missed() || self.has_reached(stop))
    }

    /// Gives up the stops that it has not reached and that pass `test`. Tells whether there were any.
    pub(super) fn miss_stops(&self, test: impl Fn(&Stop) -> bool) -> bool {
        let mut has_missed = false;
        for stop in self.stops.iter().filter(|stop| !self.has_reached(stop) && test(stop)) {
            has_missed |= stop.missed_at.set(self.at.clone()).is_ok();
        }
        has_missed
    }
}

/// Gives each of these readers of one source a stop at the same offsets, which have reached `least`. There are none if
/// their offsets cannot be compared. Only one thread may do this at a time.
pub fn place_stops(tethers: &[&Tether], least: Option<&Offsets>) -> Vec<Arc<Stop>> {
    let mut cursors: Vec<_> = tethers.iter().map(|tether| tether.cursor.lock()).collect();
    let reached = cursors.iter().map(|cursor| cursor.at.as_ref());
    let promised = cursors.iter().filter_map(|cursor| cursor.stops.iter().rfind(|stop| !stop.is_missed()));
    let bounds = promised.map(|stop| &stop.offsets).chain(least).map(Some);
    let Some(offsets) = Offsets::furthest(reached.chain(bounds)) else { return Vec::new() };
    let placed = Instant::now();
    let mut stops = Vec::new();
    for cursor in &mut cursors {
        let stop = Arc::new(Stop { offsets: offsets.clone(), placed, missed_at: OnceLock::new() });
        cursor.stops.push_back(stop.clone());
        stops.push(stop);
    }
    stops
}

impl Tether {
    pub fn offsets(&self) -> Option<Offsets> {
        self.cursor.lock().at.clone()
    }

    pub fn is_stopped(&self) -> bool {
        self.cursor.lock().is_stopped()
    }

    /// Lets the source go on, once its query has ended an epoch at its first stop.
    pub fn pass_stop(&self) {
        self.cursor.lock().stops.pop_front();
        self.tell_news();
    }

    /// For when the source cannot go on for now.
    pub fn miss_stops(&self) {
        if self.cursor.lock().miss_stops(|_| true) {
            self.tell_news();
        }
    }
}
