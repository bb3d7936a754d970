//! Chooses the file to read next: the lowest number or, with an event time, the one that is furthest behind.
//!
//! A file holds the watermark before it is opened, so its first rows are looked at to see where it starts. One
//! partition, the *gate*, stands for all files that wait. Files that do not overlap in time are then partitions one
//! at a time, however many there are.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;

use crate::common::error::Result;
use crate::common::work::check_cancelled;
use crate::connector::source_offset::Position;
use crate::connector::watermark::{Partition, StreamClock};
use crate::connector::{Next, Request};
use crate::repr::time::{BEGINNING, Time, times_of};

/// After so many files have been looked at, reading begins, so that rows need not wait for all the others.
const LOOKS_BEFORE_READING: usize = 1024;
const LOOKS_AT_A_TIME: usize = 64;

/// What a file's first piece shows.
#[derive(Clone, Copy)]
pub(super) struct FirstRows {
    /// The earliest of their times, unless that is in the future.
    pub earliest: Option<Time>,
    /// Where the file may hold the watermark until it is read.
    pub start: Time,
}

impl FirstRows {
    pub(super) const UNKNOWN: Self = Self { earliest: None, start: BEGINNING };

    /// Whatever is wrong with the file is left for its real reading to tell.
    pub(super) fn of(path: &Path, request: &Request) -> Self {
        let Some(clock) = &request.clock else { return Self::UNKNOWN };
        let look = || -> Result<Vec<Time>> {
            let quiet = request.for_times(clock.rule.column)?;
            match super::open_whole(path, &Arc::new(quiet), None, Position::default())?.next()? {
                Next::Piece(piece) => Ok(times_of((piece.decode)()?.rows.column(0))),
                _ => Ok(Vec::new()),
            }
        };
        let mut times = look().unwrap_or_default();
        times.retain(|&time| time != BEGINNING);
        let Some(earliest) = times.iter().copied().min() else { return Self::UNKNOWN };
        let is_past = earliest <= crate::repr::time::now();
        let is_credible = clock.rule.max_skew.is_none() || times.len() > 1 && is_past;
        Self { earliest: is_past.then_some(earliest), start: if is_credible { earliest } else { BEGINNING } }
    }
}

/// Files go by their numbers.
pub(super) struct Schedule {
    clock: Option<StreamClock>,
    /// With the time that it holds.
    gate: Option<(Partition, Time)>,
    unseen: VecDeque<u32>,
    looks: usize,
    /// Behind the gate, by their starts.
    waiting: BTreeSet<(Time, u32)>,
    /// By where each was when it was last asked, which may be less far than it is.
    begun: BTreeMap<(Time, u32), Option<Partition>>,
}

impl Schedule {
    /// The gate holds the watermark until it is first [moved](Self::move_gate).
    pub(super) fn new(clock: Option<StreamClock>) -> Self {
        let mut schedule = Self {
            clock,
            gate: None,
            unseen: VecDeque::new(),
            looks: 0,
            waiting: BTreeSet::new(),
            begun: BTreeMap::new(),
        };
        schedule.hold_at(BEGINNING);
        schedule
    }

    fn hold_at(&mut self, time: Time) {
        let Some(clock) = &self.clock else { return };
        if self.gate.as_ref().is_none_or(|(_, held)| *held != time) {
            self.gate = Some((clock.add_partition(0, "the files that are yet to be opened".into(), time), time));
        }
    }

    /// Adds a file that is not a partition.
    pub(super) fn add(&mut self, number: u32) {
        if self.clock.is_none() {
            return self.put_back(number, None);
        }
        self.hold_at(BEGINNING);
        self.unseen.push_back(number);
    }

    /// Adds a file that has more to give, and holds the watermark itself if there is one.
    pub(super) fn put_back(&mut self, number: u32, partition: Option<Partition>) {
        self.begun.insert((partition.as_ref().map_or(BEGINNING, Partition::position), number), partition);
    }

    pub(super) fn has_unseen(&self) -> bool {
        !self.unseen.is_empty()
    }

    /// Finds where a few more files start. Tells whether a piece should be read before the next few.
    pub(super) fn look_ahead(&mut self, mut start_of: impl FnMut(u32) -> Time) -> Result<bool> {
        for number in self.unseen.drain(..self.unseen.len().min(LOOKS_AT_A_TIME)) {
            self.waiting.insert((start_of(number), number));
            self.looks += 1;
            check_cancelled()?;
        }
        if self.unseen.is_empty() {
            self.looks = 0;
        }
        Ok(self.unseen.is_empty() || self.looks >= LOOKS_BEFORE_READING)
    }

    /// Takes out the next file, with its start. It must be made a partition before the gate is moved.
    pub(super) fn pop(&mut self) -> Option<(u32, Time)> {
        while let Some(first) = self.begun.first_entry() {
            let (time, number) = *first.key();
            if self.waiting.first().is_some_and(|&waiting| waiting < (time, number)) {
                break;
            }
            match first.remove() {
                Some(partition) if partition.position() > time => self.put_back(number, Some(partition)),
                _ => return Some((number, time)),
            }
        }
        self.waiting.pop_first().map(|(start, number)| (number, start))
    }

    /// Moves the gate up to the earliest file that still waits, or takes it away.
    pub(super) fn move_gate(&mut self) {
        if self.has_unseen() {
            return;
        }
        if let Some(&(start, _)) = self.waiting.first() {
            self.hold_at(start);
        } else if let Some((gate, _)) = self.gate.take() {
            gate.end();
        }
    }
}
