//! Finds the rows whose results an epoch's changes can alter.
//!
//! A change alters the rows whose frames end near it. A frame without a start also carries it to all later rows, but only
//! until other changes make up for it. So an update that moves a row up by three places alters four ranks, and one that
//! leaves the summed column alone alters no other row's running sum. Finding too many rows costs time, and no more.

use std::ops::Range;

use hashbrown::HashMap;

use super::frames::{Calls, Partition, Preference};
use crate::common::error::Result;
use crate::plan::{FrameEdge, OverFunction};
use crate::state::ordered::{Entry, Place, Side};

/// The same entries, as positions in the old side and in the new.
pub(super) type Region = [Range<i64>; 2];

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Backward,
}

/// What the changes so far add to a frame, less what they take from it.
#[derive(Default)]
struct Balance<'a>(HashMap<&'a [u8], i64>);

impl<'a> Balance<'a> {
    fn add(&mut self, value: &'a [u8], weight: i64) {
        let held = self.0.entry(value).or_default();
        *held += weight;
        if *held == 0 || value.is_empty() {
            self.0.remove(value);
        }
    }
}

fn diff(entry: &Entry) -> i64 {
    entry.count(Side::New) - entry.count(Side::Old)
}

struct Search<'a> {
    calls: &'a Calls,
    partition: &'a Partition,
    changes: Vec<(Place, &'a Entry)>,
    /// Of entries, by their numbers.
    found: Vec<Range<usize>>,
}

impl Calls {
    /// In order, and apart.
    pub(super) fn altered(&self, partition: &Partition) -> Result<Vec<Region>> {
        let rows = &partition.rows;
        let region = |from: Place, to: Place| Side::BOTH.map(|side| from.rows(side)..to.rows(side));
        if rows.size().rows(Side::Old) == 0 {
            return Ok(vec![region(Place::default(), rows.size())]);
        }
        let mut search = Search { calls: self, partition, changes: rows.changes(), found: Vec::new() };
        // With so many changes, the search would take longer than all the rows do.
        if search.changes.len() * 2 > rows.size().entries {
            return Ok(vec![region(Place::default(), rows.size())]);
        }
        (0..self.plan.calls.len()).try_for_each(|call| search.add_call(call))?;
        search.found.sort_unstable_by_key(|range| range.start);
        search.found.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { kept.end.max(next.end) } else { kept.end };
            touches
        });
        Ok(search.found.iter().map(|range| region(search.place_of(range.start), search.place_of(range.end))).collect())
    }
}

impl Search<'_> {
    fn place_of(&self, entry: usize) -> Place {
        self.partition.rows.locate(|end| end.entries > entry).0
    }

    fn add_call(&mut self, call: usize) -> Result<()> {
        let (own, size) = (&self.calls.plan.calls[call], self.partition.rows.size());
        let is_unbounded = own.frame.edges().map(|edge| edge == FrameEdge::Unbounded);
        let alters_all = match own.function {
            OverFunction::NthValue(n) if is_unbounded[0] => {
                self.changes.first().is_some_and(|(first, _)| Side::BOTH.iter().any(|&side| first.rows(side) < n))
            }
            OverFunction::NthValue(_) => is_unbounded[1],
            ref other if other.needs_total() => size.rows(Side::Old) != size.rows(Side::New),
            _ => is_unbounded == [true, true] && self.totals_differ(call)?,
        };
        if alters_all {
            self.found.push(0..size.entries);
            return Ok(());
        }
        for at in 0..self.changes.len() {
            let (place, entry) = self.changes[at];
            self.add_neighbours(call, place, entry);
        }
        match is_unbounded {
            _ if matches!(own.function, OverFunction::NthValue(_)) => Ok(()),
            [true, false] => self.add_gaps(call, Direction::Forward),
            [false, true] => self.add_gaps(call, Direction::Backward),
            _ => Ok(()),
        }
    }

    /// An entry, and those whose frames have it near an edge, or between two edges that move.
    fn add_neighbours(&mut self, call: usize, place: Place, entry: &Entry) {
        let (rows, encoding, frame) = (&self.partition.rows, &self.calls.encoding, &self.calls.plan.calls[call].frame);
        let mut range = place.entries..place.entries + 1;
        let mut widen =
            |to: Range<usize>| range = range.start.min(to.start)..range.end.max(to.end).min(rows.size().entries);
        let [behind, ahead] = frame.rows_around();
        for side in Side::BOTH.into_iter().filter(|_| behind + ahead > 0) {
            let first = rows.at_row(side, place.rows(side) - ahead).0.entries;
            widen(first..rows.at_row(side, place.rows(side) + entry.count(side) + behind - 1).0.entries + 1);
        }
        let key = encoding.key(&entry.bytes);
        for edge in frame.edges().into_iter().filter(|edge| matches!(edge, FrameEdge::Peers | FrameEdge::Range { .. }))
        {
            let meeting = |of: &dyn Fn(&[u8]) -> &[u8]| {
                rows.seek(|bytes| of(bytes) < key).entries..rows.seek(|bytes| of(bytes) <= key).entries
            };
            widen(meeting(&|bytes| encoding.key(bytes)));
            if let FrameEdge::Range { reach, .. } = edge {
                widen(meeting(&|bytes| encoding.bound(bytes, reach)));
            }
        }
        self.found.push(range);
    }

    /// What a change adds to a frame that holds it.
    fn weigh<'e>(&self, call: usize, entry: &'e Entry, balance: &mut Balance<'e>) {
        balance.add(self.calls.encoding.value(&entry.bytes, call), diff(entry));
    }

    fn totals_differ(&self, call: usize) -> Result<bool> {
        if let Some(preference) = Preference::of(&self.calls.plan.calls[call].function) {
            return self.picks_differ((call, preference), self.partition.rows.size(), Direction::Forward);
        }
        let mut balance = Balance::default();
        self.changes.iter().for_each(|(_, entry)| self.weigh(call, entry, &mut balance));
        Ok(!balance.0.is_empty())
    }

    /// Whether the two sides pick different values from all that is before a place or, backward, after it.
    fn picks_differ(&self, how: (usize, Preference), place: Place, direction: Direction) -> Result<bool> {
        let pick = |side| {
            let range = if direction == Direction::Forward { 0..place.rows(side) } else { place.rows(side)..i64::MAX };
            let pick = self.calls.pick(how, (self.partition, side), range, None)?;
            Ok(pick.map(|(_, bytes)| self.calls.encoding.value(bytes, how.0)))
        };
        let picks: [Result<_>; 2] = Side::BOTH.map(pick);
        let [old, new] = picks;
        Ok(old? != new?)
    }

    /// The unchanged entries between one change and the next, where their frames hold changes that do not cancel.
    fn add_gaps(&mut self, call: usize, direction: Direction) -> Result<()> {
        let function = &self.calls.plan.calls[call].function;
        let (count, mut balance) = (self.changes.len(), Balance::default());
        for step in 0..count {
            let at = if direction == Direction::Forward { step } else { count - 1 - step };
            let (place, entry) = self.changes[at];
            let gap = match direction {
                Direction::Forward => {
                    place.entries + 1
                        ..self.changes.get(at + 1).map_or(self.partition.rows.size(), |next| next.0).entries
                }
                Direction::Backward => {
                    at.checked_sub(1).map_or(0, |before| self.changes[before].0.entries + 1)..place.entries
                }
            };
            let is_altered = match function {
                _ if gap.is_empty() && Preference::of(function).is_some() => false,
                _ if let Some(preference) = Preference::of(function) => {
                    self.add_until_picks_agree((call, preference), gap, direction)?;
                    continue;
                }
                OverFunction::DenseRank => {
                    let keys = self.partition.keys.seek(|key| key <= self.calls.encoding.key(&entry.bytes));
                    keys.live(Side::Old) != keys.live(Side::New)
                }
                _ => {
                    self.weigh(call, entry, &mut balance);
                    !balance.0.is_empty()
                }
            };
            self.found.extend(is_altered.then_some(gap));
        }
        Ok(())
    }

    /// Once both sides pick the same value, the same further rows cannot part them again.
    fn add_until_picks_agree(
        &mut self,
        how: (usize, Preference),
        gap: Range<usize>,
        direction: Direction,
    ) -> Result<()> {
        let boundary =
            |passed: usize| if direction == Direction::Forward { gap.start + passed } else { gap.end - passed };
        if !self.picks_differ(how, self.place_of(boundary(0)), direction)? {
            return Ok(());
        }
        let (mut differing, mut passed) = (0, gap.len());
        while differing + 1 < passed {
            let middle = differing.midpoint(passed);
            match self.picks_differ(how, self.place_of(boundary(middle)), direction)? {
                true => differing = middle,
                false => passed = middle,
            }
        }
        let (near, far) = (boundary(0), boundary(passed));
        self.found.push(near.min(far)..near.max(far));
        let furthest = if direction == Direction::Forward { far - 1 } else { far };
        if let (place, Some(entry)) = self.partition.rows.locate(|end| end.entries > furthest) {
            self.add_neighbours(how.0, place, entry);
        }
        Ok(())
    }
}
