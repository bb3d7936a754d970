//! Where a shared join leaves one query's results, which that takes an epoch after another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::common::memory::Held;
use crate::exec::Wake;
use crate::repr::change::{ChangeBatch, Epoch};

/// The join waits while a query has this much that it has not taken.
const BUDGET_BYTES: usize = 8 << 20;
/// What a batch takes besides its values.
const BATCH_BYTES: usize = 256;
/// A query that keeps the join waiting for this long is left to catch up by itself.
pub(super) const PATIENCE: Duration = Duration::from_millis(250);
/// A query takes about this many rows at a time, and is woken for no fewer until an epoch is complete.
const TAKEN_ROWS: usize = 16_384;

#[derive(Default)]
struct Results {
    /// The memory is that of the batch which several queries have a part of.
    parts: Vec<(ChangeBatch, usize, Arc<Held>)>,
    rows: usize,
    bytes: usize,
    is_complete: bool,
}

#[derive(Default)]
struct Waiting {
    epochs: BTreeMap<Epoch, Results>,
    full_since: Option<Instant>,
    is_awaited: bool,
    is_closed: bool,
}

impl Waiting {
    /// The bytes that the query could take now, and the last epoch that they can be of.
    fn takeable(&self) -> (usize, Epoch) {
        let mut bytes = 0;
        for (&epoch, results) in &self.epochs {
            bytes += results.bytes;
            if !results.is_complete {
                return (bytes, epoch);
            }
        }
        (bytes, Epoch::MAX)
    }
}

pub(super) struct Outbox {
    waiting: Mutex<Waiting>,
    bytes: AtomicUsize,
    wake: Wake,
}

impl Outbox {
    pub(super) fn new(wake: Wake) -> Self {
        Self { waiting: Mutex::default(), bytes: AtomicUsize::new(0), wake }
    }

    pub(super) fn wake(&self) {
        (self.wake)();
    }

    /// Drops the results of a query that has gone. Its epochs stay open, since they lack those.
    pub(super) fn close(&self) {
        let waiting = &mut *self.waiting.lock();
        waiting.is_closed = true;
        waiting.epochs.values_mut().for_each(|results| *results = Results::default());
        self.bytes.store(0, SeqCst);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.waiting.lock().is_closed
    }

    /// The first epoch that the query has not had all of.
    pub(super) fn next_epoch(&self) -> Option<Epoch> {
        self.waiting.lock().epochs.keys().next().copied()
    }

    /// Some results of `epoch`, if that is still the next, and whether they are its last.
    pub(super) fn take(&self, epoch: Epoch) -> Option<(Vec<ChangeBatch>, bool)> {
        let waiting = &mut *self.waiting.lock();
        let mut first = waiting.epochs.first_entry().filter(|first| *first.key() == epoch)?;
        let results = first.get_mut();
        if !(results.is_complete || results.rows >= TAKEN_ROWS || waiting.is_awaited && results.rows > 0) {
            return None;
        }
        let (mut parts, rows) = (Vec::new(), results.rows);
        while let Some((changes, bytes, _)) = results.parts.pop_if(|_| rows - results.rows <= TAKEN_ROWS) {
            results.rows -= changes.len();
            results.bytes -= bytes;
            self.bytes.fetch_sub(bytes, SeqCst);
            parts.push(changes);
        }
        let is_last = results.is_complete && results.parts.is_empty();
        if is_last {
            first.remove();
        }
        if waiting.takeable().0 <= BUDGET_BYTES / 2 {
            waiting.full_since = None;
            waiting.is_awaited = false;
        }
        Some((parts, is_last))
    }

    pub(super) fn open(&self, epoch: Epoch) {
        self.waiting.lock().epochs.entry(epoch).or_default();
    }

    /// `bytes` is about what `changes` take.
    pub(super) fn push(&self, epoch: Epoch, changes: ChangeBatch, bytes: usize, held: &Arc<Held>) {
        let waiting = &mut *self.waiting.lock();
        let is_next = waiting.epochs.keys().next() == Some(&epoch);
        let Some(results) = waiting.epochs.get_mut(&epoch).filter(|_| !waiting.is_closed) else { return };
        results.rows += changes.len();
        results.bytes += bytes + BATCH_BYTES;
        results.parts.push((changes, bytes + BATCH_BYTES, held.clone()));
        self.bytes.fetch_add(bytes + BATCH_BYTES, SeqCst);
        if is_next && (results.rows >= TAKEN_ROWS || waiting.is_awaited) {
            self.wake();
        }
    }

    pub(super) fn finish(&self, epoch: Epoch) {
        let waiting = &mut *self.waiting.lock();
        if let Some(results) = waiting.epochs.get_mut(&epoch).filter(|_| !waiting.is_closed) {
            results.is_complete = true;
            self.wake();
        }
    }

    /// Results that must wait for an earlier epoch's never take the room of those.
    pub(super) fn has_room(&self, epoch: Epoch) -> bool {
        if self.bytes.load(SeqCst) <= BUDGET_BYTES {
            return true;
        }
        let waiting = &mut *self.waiting.lock();
        let (takeable, until) = waiting.takeable();
        if takeable > BUDGET_BYTES {
            waiting.full_since.get_or_insert_with(Instant::now);
        }
        let has_room = self.bytes.load(SeqCst) <= BUDGET_BYTES || epoch <= until && takeable <= BUDGET_BYTES;
        if !has_room && !std::mem::replace(&mut waiting.is_awaited, true) {
            self.wake();
        }
        has_room
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.bytes.load(SeqCst) > BUDGET_BYTES
            && self.waiting.lock().full_since.is_some_and(|since| since.elapsed() >= PATIENCE)
    }
}
