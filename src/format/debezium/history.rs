//! Remembers since when the events' schemas have had each column.
//!
//! An event whose schema lacks a column is sound if the column was added after it. If the column was there before it,
//! it has been renamed or dropped, and NULL would be a wrong value. Pieces are decoded in any order, so "before" goes
//! by the database's log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::LogPosition;

/// Its clones are the same history, so one in an offset is saved as it stands at the checkpoint.
#[derive(Clone, Default)]
pub struct ColumnHistory(Arc<Mutex<History>>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct History {
    first_seen: BTreeMap<String, EventOrder>,
    /// Of the events that were taken to be from before a column was added.
    last_lacked: BTreeMap<String, EventOrder>,
    /// The columns that have had a count of time that could only be microseconds.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    in_micros: BTreeSet<String>,
    #[serde(skip)]
    pieces: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct EventOrder {
    pub position: LogPosition,
    /// Orders events that do not tell their positions.
    #[serde(skip)]
    pub piece: u64,
}

impl EventOrder {
    fn precedes(&self, other: &Self) -> bool {
        self.position.precedes(&other.position) || !other.position.precedes(&self.position) && self.piece < other.piece
    }
}

impl ColumnHistory {
    /// Adds what another reader of the same events has found.
    pub fn absorb(&self, other: &Self) {
        let History { first_seen, last_lacked, in_micros, .. } = other.0.lock().clone();
        let own = &mut *self.0.lock();
        // The numbers of another's pieces mean nothing here.
        let earlier = |event: EventOrder| EventOrder { piece: 0, ..event };
        for (column, event) in first_seen {
            let first = own.first_seen.entry(column).or_insert(earlier(event));
            if event.position.precedes(&first.position) {
                *first = earlier(event);
            }
        }
        for (column, event) in last_lacked {
            let last = own.last_lacked.entry(column).or_insert(earlier(event));
            if last.position.precedes(&event.position) {
                *last = earlier(event);
            }
        }
        own.in_micros.extend(in_micros);
    }

    /// Numbers a piece that is about to be decoded.
    pub(super) fn next_piece(&self) -> u64 {
        let history = &mut *self.0.lock();
        history.pieces += 1;
        history.pieces
    }

    /// Notes that an event has a column. Tells whether a later event, which lacks it, has been read already.
    pub(super) fn note_present(&self, column: &str, event: EventOrder) -> bool {
        let history = &mut *self.0.lock();
        let first = history.first_seen.entry(column.to_owned()).or_insert(event);
        if event.precedes(first) {
            *first = event;
        }
        history.last_lacked.get(column).is_some_and(|lacked| event.precedes(lacked))
    }

    pub(super) fn note_missing(&self, column: &str, event: EventOrder) {
        let history = &mut *self.0.lock();
        if history.first_seen.get(column).is_none_or(|first| event.precedes(first)) {
            let last = history.last_lacked.entry(column.to_owned()).or_insert(event);
            if last.precedes(&event) {
                *last = event;
            }
        }
    }

    pub(super) fn note_micros(&self, column: &str) {
        self.0.lock().in_micros.insert(column.to_owned());
    }

    pub(super) fn has_micros(&self, column: &str) -> bool {
        self.0.lock().in_micros.contains(column)
    }

    /// Whether an event came after one that had this column.
    pub(super) fn had(&self, column: &str, event: impl FnOnce() -> EventOrder) -> bool {
        let first = self.0.lock().first_seen.get(column).copied();
        first.is_some_and(|first| !event().precedes(&first))
    }
}

impl Serialize for ColumnHistory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.lock().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ColumnHistory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Arc::new(Mutex::new(History::deserialize(deserializer)?))))
    }
}
