//! Where a shared join leaves one member's results, which that takes an epoch after another.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::BooleanArray;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use crate::change::{ChangeBatch, Epoch, coalesce};
use crate::error::Result;
use crate::exec::{ErrorLog, Meter, join_errors};
use crate::plan::WindowJoin;
use crate::state::Held;
use crate::time::Reading;
use crate::types::batch_of;

/// The join waits while a member has this much that it has not taken.
const BUDGET_BYTES: usize = 8 << 20;
/// What a batch takes besides its values.
const BATCH_BYTES: usize = 256;
/// A member that keeps the join waiting for this long is left to catch up by itself.
pub(super) const PATIENCE: Duration = Duration::from_millis(250);
/// A member takes about this many rows at a time, and is woken for no fewer until an epoch is complete.
const TAKEN_ROWS: usize = 16_384;

/// What is known once an epoch is over.
#[derive(Clone)]
pub struct Closing {
    /// By source.
    pub readings: Arc<[Reading]>,
    pub commit: Option<u64>,
}

#[derive(Default)]
struct Results {
    /// The memory is that of the batch which all members have a part of.
    parts: Vec<(ChangeBatch, usize, Arc<Held>)>,
    rows: usize,
    bytes: usize,
    has_had_rows: bool,
    closing: Option<Closing>,
}

#[derive(Default)]
struct Waiting {
    epochs: BTreeMap<Epoch, Results>,
    full_since: Option<Instant>,
    is_awaited: bool,
}

impl Waiting {
    /// The bytes that the member could take now, and the last epoch that they can be of.
    fn takeable(&self) -> (usize, Epoch) {
        let mut bytes = 0;
        for (&epoch, results) in &self.epochs {
            bytes += results.bytes;
            if results.closing.is_none() {
                return (bytes, epoch);
            }
        }
        (bytes, Epoch::MAX)
    }
}

/// The member's end.
struct Taker {
    wake: Box<dyn Fn() + Send + Sync>,
    wake_join: Box<dyn Fn() + Send + Sync>,
    /// By source.
    scans: Vec<Arc<Meter>>,
}

pub struct Tap {
    pub join: Arc<WindowJoin>,
    waiting: Mutex<Waiting>,
    bytes: AtomicUsize,
    is_closed: AtomicBool,
    taker: OnceLock<Taker>,
}

impl Tap {
    pub(super) fn new(join: &Arc<WindowJoin>) -> Self {
        let (waiting, bytes, is_closed, taker) = Default::default();
        Self { join: join.clone(), waiting, bytes, is_closed, taker }
    }

    /// `scans` count the rows that are read for the member.
    pub fn connect(
        &self,
        wake: impl Fn() + Send + Sync + 'static,
        wake_join: impl Fn() + Send + Sync + 'static,
        scans: Vec<Arc<Meter>>,
    ) {
        self.taker.get_or_init(|| Taker { wake: Box::new(wake), wake_join: Box::new(wake_join), scans });
    }

    /// Says that the member has gone.
    pub fn close(&self) {
        let waiting = &mut *self.waiting.lock();
        self.is_closed.store(true, SeqCst);
        self.bytes.store(0, SeqCst);
        *waiting = Waiting::default();
        self.taker.get().inspect(|taker| (taker.wake_join)());
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// The first of the join's epochs that the member has not had all of.
    pub fn next_epoch(&self) -> Option<Epoch> {
        self.waiting.lock().epochs.keys().next().copied()
    }

    /// Some results of the next epoch, and its closing if they are the last. If the join retracts nothing, they may be
    /// of several epochs, up to a commit.
    pub fn take(&self) -> (Vec<ChangeBatch>, Option<Closing>) {
        let (waiting, joins_epochs) = (&mut *self.waiting.lock(), self.join.inputs[0].recent.is_none());
        let (mut parts, mut rows, mut closing) = (Vec::new(), 0, None::<Closing>);
        while let Some(mut first) = waiting.epochs.first_entry() {
            let results = first.get_mut();
            let is_wanted = match &closing {
                None => results.closing.is_some() || results.rows >= TAKEN_ROWS || waiting.is_awaited,
                Some(last) => {
                    joins_epochs
                        && last.commit.is_none()
                        && results.closing.is_some()
                        && rows + results.rows <= TAKEN_ROWS
                }
            };
            if !is_wanted {
                break;
            }
            while let Some((changes, bytes, _)) = results.parts.pop_if(|_| rows <= TAKEN_ROWS) {
                (results.rows, results.bytes, rows) =
                    (results.rows - changes.len(), results.bytes - bytes, rows + changes.len());
                self.bytes.fetch_sub(bytes, SeqCst);
                parts.push(changes);
            }
            closing = results.closing.clone().filter(|_| results.parts.is_empty());
            if closing.is_none() {
                break;
            }
            first.remove();
        }
        if waiting.is_awaited && (closing.is_some() || !parts.is_empty()) && waiting.takeable().0 <= BUDGET_BYTES / 2 {
            (waiting.full_since, waiting.is_awaited) = (None, false);
            self.taker.get().inspect(|taker| (taker.wake_join)());
        }
        (parts, closing)
    }

    /// What the member's own join would have made of what it has taken, under this `schema`.
    pub fn results(
        &self,
        parts: Vec<ChangeBatch>,
        schema: &SchemaRef,
        batch_rows: usize,
        errors: (&ErrorLog, Epoch),
    ) -> Result<Vec<ChangeBatch>> {
        let finish = |changes: ChangeBatch| match self.join.residual.conjuncts.is_empty() {
            true => Ok(changes),
            false => {
                let columns = changes.rows.columns()[..schema.fields().len()].to_vec();
                let results = changes.with_rows(batch_of(schema, columns, changes.len())?);
                let name_of =
                    |at: usize| (at >= schema.fields().len()).then(|| self.join.given_schema.field(at).name().clone());
                let passing =
                    join_errors::test(&self.join.residual, &changes.rows, name_of, |rows| results.take(rows), errors)?;
                results.filter(&BooleanArray::new(passing, None))
            }
        };
        coalesce(parts, batch_rows)?.into_iter().map(finish).collect()
    }

    /// `read` are the epoch's rows, by source.
    pub(super) fn open(&self, epoch: Epoch, read: &[usize]) {
        let waiting = &mut *self.waiting.lock();
        if let Some(taker) = self.taker.get().filter(|_| !self.is_closed()) {
            taker.scans.iter().zip(read).for_each(|(scan, &rows)| _ = scan.rows_out.fetch_add(rows as u64, SeqCst));
            waiting.epochs.entry(epoch).or_default();
        }
    }

    /// `bytes` is about what `changes` take.
    pub(super) fn push(&self, epoch: Epoch, changes: ChangeBatch, bytes: usize, held: &Arc<Held>) {
        let (waiting, bytes) = (&mut *self.waiting.lock(), bytes + BATCH_BYTES);
        let is_next = waiting.epochs.keys().next() == Some(&epoch);
        let Some(results) = waiting.epochs.get_mut(&epoch) else { return };
        (results.rows, results.bytes, results.has_had_rows) =
            (results.rows + changes.len(), results.bytes + bytes, true);
        results.parts.push((changes, bytes, held.clone()));
        self.bytes.fetch_add(bytes, SeqCst);
        if is_next && (results.rows >= TAKEN_ROWS || waiting.is_awaited) {
            self.wake();
        }
    }

    pub(super) fn finish(&self, epoch: Epoch, closing: &Closing) {
        let waiting = &mut *self.waiting.lock();
        let Some(results) = waiting.epochs.get_mut(&epoch) else { return };
        results.closing = Some(closing.clone());
        if !results.has_had_rows && closing.commit.is_none() && !self.join.needs_time {
            waiting.epochs.remove(&epoch);
        }
        if waiting.epochs.values().next().is_some_and(|next| next.closing.is_some() || next.rows > 0) {
            self.wake();
        }
    }

    fn wake(&self) {
        self.taker.get().inspect(|taker| (taker.wake)());
    }

    /// Results that must wait for an earlier epoch's never take the room of those. The join is woken once there may be more.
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

    pub fn is_stalled(&self) -> bool {
        self.bytes.load(SeqCst) > BUDGET_BYTES
            && self.waiting.lock().full_since.is_some_and(|since| since.elapsed() >= PATIENCE)
    }
}
