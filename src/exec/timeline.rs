//! Where time stood at the end of each epoch in flight.
//!
//! Watermarks do not travel with the batches. The readings of a query's sources are noted here as each epoch closes,
//! and an operator works out its own [marks](Mark) from them once it has all of that epoch's input.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;

use crate::plan::{Mark, MarkId, Track};
use crate::repr::change::{Epoch, LAST_EPOCH};
use crate::repr::time::{BEGINNING, END, Reading, Time};

pub struct Timeline {
    marks: Vec<Mark>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// As of the epochs that have passed the sink.
    settled: HashMap<Track, Reading>,
    in_flight: BTreeMap<Epoch, Vec<(Track, Reading)>>,
    alarm: Option<Time>,
}

/// The value of every mark at the end of one epoch. Before the first, all are at the beginning.
#[derive(Clone, Default)]
pub struct Moment {
    values: Vec<Time>,
    clock: Time,
}

impl Moment {
    pub fn of(&self, mark: MarkId) -> Time {
        self.values.get(mark.0).copied().unwrap_or(BEGINNING)
    }

    /// The clock that a ttl goes by.
    pub fn clock(&self) -> Time {
        self.clock
    }
}

fn raise(readings: &mut HashMap<Track, Reading>, notes: &[(Track, Reading)]) {
    for &(track, reading) in notes {
        let known = readings.entry(track).or_default();
        *known = known.at_least(reading);
    }
}

impl Timeline {
    pub fn new(marks: &[Mark]) -> Self {
        Self { marks: marks.to_vec(), notes: Mutex::default() }
    }

    /// Whether any operator goes by it.
    pub fn is_used(&self) -> bool {
        !self.marks.is_empty()
    }

    /// Must be done before any frontier that depends on these tracks passes `epoch`.
    pub fn note(&self, epoch: Epoch, readings: impl IntoIterator<Item = (Track, Reading)>) {
        self.notes.lock().in_flight.entry(epoch).or_default().extend(readings);
    }

    /// Starts from where time stood at a checkpoint.
    pub fn restore(&self, readings: impl IntoIterator<Item = (Track, Reading)>) {
        self.notes.lock().settled.extend(readings);
    }

    /// The last that was noted of a track.
    pub fn reading(&self, track: Track) -> Reading {
        let notes = self.notes.lock();
        let noted =
            notes.in_flight.values().flatten().filter(|(other, _)| *other == track).map(|(_, reading)| *reading);
        noted.fold(notes.settled.get(&track).copied().unwrap_or_default(), Reading::at_least)
    }

    /// Says that nothing will ask about the epochs before `completed` again.
    pub fn settle(&self, completed: Epoch) {
        let Notes { settled, in_flight, .. } = &mut *self.notes.lock();
        in_flight.extract_if(..completed, |_, _| true).for_each(|(_, notes)| raise(settled, &notes));
    }

    /// The epochs in this range in which time may have moved, and which must be gone through even without input.
    pub(super) fn ticks(&self, from: Epoch, to: Epoch) -> Vec<Epoch> {
        self.notes.lock().in_flight.range(from..to.max(from)).map(|(epoch, _)| *epoch).collect()
    }

    pub fn at(&self, epoch: Epoch) -> Moment {
        let notes = self.notes.lock();
        let mut readings = notes.settled.clone();
        notes.in_flight.range(..=epoch).for_each(|(_, notes)| raise(&mut readings, notes));
        let reading = |track: &Track| readings.get(track).copied().unwrap_or_default();
        let mut values: Vec<Time> = Vec::with_capacity(self.marks.len());
        for mark in &self.marks {
            values.push(match mark {
                Mark::Watermark(track) if !matches!(track, Track::Clock | Track::Uptime) && epoch == LAST_EPOCH => END,
                Mark::Watermark(track) => reading(track).watermark,
                Mark::Latest(track) => reading(track).latest,
                Mark::End(source) if source.is_some_and(|source| reading(&Track::Source(source)).watermark == END) => {
                    END
                }
                Mark::End(_) if epoch == LAST_EPOCH => END,
                Mark::End(_) => BEGINNING,
                Mark::Scaled(mark, scale) => scale.apply_to_mark(values[mark.0]),
                Mark::Least(marks) => marks.iter().map(|mark| values[mark.0]).min().unwrap_or(END),
                Mark::Greatest(marks) => marks.iter().map(|mark| values[mark.0]).max().unwrap_or(BEGINNING),
            });
        }
        Moment { values, clock: reading(&Track::Uptime).watermark }
    }

    /// Asks for an epoch once the clock has reached `time`, whether or not there is input. Tells whether that is
    /// sooner than any that was asked for.
    pub(super) fn set_alarm(&self, time: Time) -> bool {
        let alarm = &mut self.notes.lock().alarm;
        let is_sooner = alarm.is_none_or(|set| time < set);
        *alarm = if is_sooner { Some(time) } else { *alarm };
        is_sooner
    }

    pub fn alarm(&self) -> Option<Time> {
        self.notes.lock().alarm
    }

    /// Every operator sets its alarm again in each epoch.
    pub fn clear_alarm(&self) {
        self.notes.lock().alarm = None;
    }
}
