//! Counts the memory that state takes, and keeps it within the limit.
//!
//! Whoever grows the total past a mark moves stored rows to disk, its own or another query's. If that is not enough,
//! somebody fails at the next [`check`](Account::check): a client's query or transaction that holds more than its
//! share is evicted, or else the one that grew fails. The rest of the limit is left for batches in flight.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::bytes;
use crate::common::thread::spawn_thread;

/// Shares of the limit, in sixteenths.
const SPILL_FROM: usize = 10;
const FAIL_FROM: usize = 13;
const ALL_FAIL_FROM: usize = 15;

/// The room that views get to retract deleted rows, as a multiple of those rows' bytes.
const RETRACTION_ROOM: usize = 4;

/// What an account is for, which decides who fails when memory is exhausted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A table, a view or a sink. It is never evicted, since its state would be lost.
    State,
    Statement,
    Transaction,
    /// The rows that a DELETE has found. They are how memory is freed, so they may go past the limit.
    Deletion,
}

/// Values that can move to disk when memory is short.
pub trait Spillable: Send + Sync {
    fn spillable_bytes(&self) -> usize;

    /// Spills one page of the oldest rows that are still in memory.
    fn spill_oldest(&self) -> Result<()>;
}

pub struct Memory {
    limit: usize,
    /// How far deletions may go past the limit.
    reserve: usize,
    used: AtomicUsize,
    /// Where spilled rows go.
    pub folder: PathBuf,
    spillable: Mutex<Vec<Weak<dyn Spillable>>>,
    ledgers: Mutex<Vec<Weak<Ledger>>>,
    /// Why rows could not be spilled when that was last tried.
    spill_error: Mutex<Option<Error>>,
}

impl Memory {
    pub fn new(limit: usize, folder: PathBuf) -> Arc<Self> {
        let spare = available_memory().map_or(limit, |available| available.saturating_sub(limit) / 2);
        Arc::new(Self {
            limit,
            reserve: spare.clamp(limit / 16, limit),
            used: AtomicUsize::new(0),
            folder,
            spillable: Mutex::default(),
            ledgers: Mutex::default(),
            spill_error: Mutex::default(),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// So many sixteenths of the limit.
    pub fn share(&self, sixteenths: usize) -> usize {
        self.limit / 16 * sixteenths
    }

    /// For a table, a view or a sink.
    pub fn open_account(self: &Arc<Self>) -> Account {
        self.open_account_for(Purpose::State)
    }

    pub fn open_account_for(self: &Arc<Self>, purpose: Purpose) -> Account {
        let ledger = Arc::new(Ledger {
            memory: self.clone(),
            purpose,
            used: AtomicUsize::new(0),
            in_flight: AtomicUsize::new(0),
            spilled: AtomicUsize::new(0),
            used_at_ease: AtomicUsize::new(0),
            has_grown: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            spared: OnceLock::new(),
            on_eviction: Mutex::default(),
            eviction: OnceLock::new(),
        });
        enlist(&self.ledgers, Arc::downgrade(&ledger));
        Account { ledger, spilled: Arc::default() }
    }

    pub fn register(&self, store: Weak<dyn Spillable>) {
        enlist(&self.spillable, store);
    }

    /// Each account that is not about to be freed, with what it holds.
    fn open_ledgers(&self) -> Vec<(usize, Arc<Ledger>)> {
        let mut ledgers: Vec<Arc<Ledger>> = self.ledgers.lock().iter().filter_map(Weak::upgrade).collect();
        ledgers.retain(|ledger| !ledger.is_closed.load(Relaxed));
        ledgers.into_iter().map(|ledger| (ledger.used.load(Relaxed), ledger)).collect()
    }

    /// Brings the total down to `most` for the sake of `grown`, if others are at fault, and tells whether it is there.
    ///
    /// A statement evicts only those that are larger. A table or a view is worth more than any statement, and evicts
    /// them unless it holds twice what they all do.
    fn evict_for(&self, grown: &Arc<Ledger>, most: usize) -> bool {
        let (deletions, mut others): (Vec<_>, Vec<_>) =
            self.open_ledgers().into_iter().partition(|(_, ledger)| ledger.purpose == Purpose::Deletion);
        let sum = |ledgers: &[(usize, Arc<Ledger>)]| ledgers.iter().map(|(used, _)| used).sum::<usize>();
        let is_state = grown.purpose == Purpose::State;
        let deleted = sum(&deletions);
        let past_reserve = deleted.saturating_sub(self.reserve);
        let to_retract = if is_state { self.reserve.saturating_sub(deleted).min(RETRACTION_ROOM * deleted) } else { 0 };
        let mut excess = (sum(&others) + past_reserve).saturating_sub(most.saturating_add(to_retract));
        if excess == 0 || grown.purpose == Purpose::Deletion && past_reserve == 0 {
            return true;
        }
        let own = grown.used.load(Relaxed);
        let is_spared = |ledger: &Arc<Ledger>| {
            Arc::ptr_eq(ledger, grown)
                || grown.spared.get().is_some_and(|spared| spared.as_ptr() == Arc::as_ptr(ledger))
        };
        others.retain(|(used, ledger)| {
            (is_state || *used > own) && !is_spared(ledger) && ledger.on_eviction.lock().is_some()
        });
        if sum(&others) < excess.max(own / 2).max(self.share(1)) {
            return false;
        }
        others.sort_by_key(|(used, _)| *used);
        while let Some((used, largest)) = others.pop().filter(|_| excess > 0) {
            largest.evict();
            excess = excess.saturating_sub(used);
        }
        true
    }

    /// Spills from whichever store has the most to spill, until there is a little room.
    fn relieve(&self) {
        let spillable = self.spillable.lock();
        let spillable: Vec<Arc<dyn Spillable>> = spillable.iter().filter_map(Weak::upgrade).collect();
        let target = self.share(SPILL_FROM) - (self.limit / 64).min(16 << 20);
        while self.used() > target {
            let sized = spillable.iter().map(|store| (store.spillable_bytes(), store));
            let Some((_, largest)) = sized.max_by_key(|(bytes, _)| *bytes).filter(|(bytes, _)| *bytes > 0) else {
                return;
            };
            let failure = largest.spill_oldest().err();
            self.spill_error.lock().clone_from(&failure);
            if failure.is_some() {
                return;
            }
        }
    }
}

fn enlist<T: ?Sized>(list: &Mutex<Vec<Weak<T>>>, item: Weak<T>) {
    let mut list = list.lock();
    if list.len() == list.capacity() {
        list.retain(|item| item.strong_count() > 0);
    }
    list.push(item);
}

type OnEviction = Box<dyn FnOnce(Error) + Send>;

/// What one query, table or transaction has.
struct Ledger {
    memory: Arc<Memory>,
    purpose: Purpose,
    used: AtomicUsize,
    /// A part of `used`.
    in_flight: AtomicUsize,
    spilled: AtomicUsize,
    /// What it used when it last found memory plentiful.
    used_at_ease: AtomicUsize,
    has_grown: AtomicBool,
    is_closed: AtomicBool,
    /// One that it never evicts.
    spared: OnceLock<Weak<Ledger>>,
    /// Frees what it holds. Without this it cannot be evicted.
    on_eviction: Mutex<Option<OnEviction>>,
    eviction: OnceLock<Error>,
}

impl Ledger {
    fn evict(&self) {
        let mut on_eviction = self.on_eviction.lock();
        let Some(free) = on_eviction.take() else { return };
        let [own, limit] = [self.used.load(Relaxed), self.memory.limit].map(|size| bytes(size as u64));
        let (what, advice) = match self.purpose {
            Purpose::Transaction => {
                ("transaction", "its changes are discarded; ROLLBACK, and commit fewer rows at a time")
            }
            _ => ("query", "read or close a cursor sooner"),
        };
        let error =
            Error::new(format!("out of memory: this {what} held {own} of the limit of {limit}, which others needed"))
                .of(SqlState::OutOfMemory)
                .help(format!("{advice}, or raise --memory-limit"));
        let error = self.eviction.get_or_init(|| error).clone();
        self.is_closed.store(true, Relaxed);
        // The caller may hold any lock. Without a thread, the owner finds out at its next check.
        let _ = spawn_thread("eviction", move || free(error));
    }
}

/// A query's or a table's handle on the [`Memory`].
#[derive(Clone)]
pub struct Account {
    ledger: Arc<Ledger>,
    /// Of one operator.
    spilled: Arc<AtomicU64>,
}

impl Account {
    /// The same account, for an operator that reports what it has on disk in `spilled`.
    pub fn reporting_to(&self, spilled: &Arc<AtomicU64>) -> Self {
        Self { ledger: self.ledger.clone(), spilled: spilled.clone() }
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.ledger.memory
    }

    pub fn used(&self) -> usize {
        self.ledger.used.load(Relaxed)
    }

    pub fn spilled(&self) -> usize {
        self.ledger.spilled.load(Relaxed)
    }

    pub fn hold(&self, bytes: usize) -> Held {
        let held = Held::new(self, false);
        held.resize(bytes);
        held
    }

    /// For what a query needs just to be read, such as the batches that wait for its client. That never fails the query
    /// itself, but it counts when others need the memory.
    pub fn hold_in_flight(&self, bytes: usize) -> Held {
        let held = Held::new(self, true);
        held.set(bytes);
        held
    }

    /// It is an error to have grown when memory is exhausted, unless others can be evicted. An account with little in
    /// it, or that has grown little since memory became short, is given more room, so that the one which fails is the
    /// one at fault.
    pub fn check(&self) -> Result<()> {
        self.check_not_evicted()?;
        let memory = self.memory();
        if !self.ledger.has_grown.swap(false, Relaxed) {
            return Ok(());
        }
        let own = self.used().saturating_sub(self.ledger.in_flight.load(Relaxed));
        if memory.used() <= memory.share(SPILL_FROM) {
            self.ledger.used_at_ease.store(own, Relaxed);
            return Ok(());
        }
        let most = if own < memory.share(1) || self.ledger.purpose == Purpose::Deletion {
            memory.limit
        } else if own < self.ledger.used_at_ease.load(Relaxed) + memory.share(1) {
            memory.share(ALL_FAIL_FROM)
        } else {
            memory.share(FAIL_FROM)
        };
        if memory.used() <= most {
            return Ok(());
        }
        // Another thread may be in the middle of making room.
        memory.relieve();
        if memory.evict_for(&self.ledger, most) || own < memory.share(1) / 16 { Ok(()) } else { Err(self.exhausted()) }
    }

    /// Lets it be evicted. `free` is then called, on another thread, with the error that its owner is to get.
    pub fn when_evicted(&self, free: impl FnOnce(Error) + Send + 'static) {
        *self.ledger.on_eviction.lock() = Some(Box::new(free));
    }

    /// Has it fail rather than evict `other`.
    pub fn spare(&self, other: &Self) {
        self.ledger.spared.get_or_init(|| Arc::downgrade(&other.ledger));
    }

    pub fn exempt_from_eviction(&self) {
        self.ledger.on_eviction.lock().take();
    }

    pub fn check_not_evicted(&self) -> Result<()> {
        self.ledger.eviction.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Says that its query has stopped, and so that no other need fail for what it holds.
    pub fn close(&self) {
        self.ledger.is_closed.store(true, Relaxed);
    }

    /// Like [`check`](Self::check), for what is about to grow and must not fail once it has started to.
    pub fn check_room(&self) -> Result<()> {
        self.ledger.has_grown.store(true, Relaxed);
        self.check()
    }

    fn exhausted(&self) -> Error {
        let memory = self.memory();
        let [own, all, limit] = [self.used(), memory.used(), memory.limit].map(|size| bytes(size as u64));
        let reason =
            memory.spill_error.lock().as_ref().map_or(String::new(), |error| format!(" ({})", error.message()));
        let (what, advice) = match self.ledger.purpose {
            Purpose::State | Purpose::Statement => (
                format!("{own} of its state cannot go to disk{reason}"),
                "bound the state by time; indexes, groups and sorted rows stay in memory",
            ),
            Purpose::Transaction => (format!("{own} of changes wait to be committed"), "commit fewer rows at a time"),
            Purpose::Deletion => (format!("{own} of rows wait to be deleted"), "delete fewer rows at a time"),
        };
        Error::new(format!("out of memory: {what}, and all state takes {all} of the limit of {limit}"))
            .of(SqlState::OutOfMemory)
            .help(format!("raise --memory-limit, or {advice}"))
    }
}

/// Bytes that count against an account until this is dropped.
pub struct Held {
    account: Account,
    bytes: AtomicUsize,
    spilled: AtomicUsize,
    is_in_flight: bool,
}

impl Held {
    fn new(account: &Account, is_in_flight: bool) -> Self {
        Self { account: account.clone(), bytes: AtomicUsize::new(0), spilled: AtomicUsize::new(0), is_in_flight }
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Gives another that counts its bytes instead.
    pub fn hand_over(&self) -> Self {
        let bytes = AtomicUsize::new(self.bytes.swap(0, Relaxed));
        Self { account: self.account.clone(), bytes, spilled: AtomicUsize::new(0), is_in_flight: self.is_in_flight }
    }

    /// It may spill any store, so the caller must not have a column locked.
    pub fn resize(&self, bytes: usize) {
        self.set(bytes);
        self.make_room();
    }

    /// It is an error if memory is then exhausted.
    pub fn add(&self, bytes: usize) -> Result<()> {
        self.resize(self.bytes() + bytes);
        self.account.check()
    }

    fn make_room(&self) {
        let memory = self.account.memory();
        if memory.used() > memory.share(SPILL_FROM) {
            memory.relieve();
        }
    }

    pub fn set(&self, bytes: usize) {
        let ledger = &self.account.ledger;
        let before = self.bytes.swap(bytes, Relaxed);
        if bytes == before {
            return;
        }
        let change = bytes.wrapping_sub(before);
        ledger.used.fetch_add(change, Relaxed);
        ledger.memory.used.fetch_add(change, Relaxed);
        if self.is_in_flight {
            ledger.in_flight.fetch_add(change, Relaxed);
        } else if bytes > before {
            ledger.has_grown.store(true, Relaxed);
        }
    }

    pub fn set_spilled(&self, bytes: usize) {
        let change = bytes.wrapping_sub(self.spilled.swap(bytes, Relaxed));
        self.account.ledger.spilled.fetch_add(change, Relaxed);
        self.account.spilled.fetch_add(change as u64, Relaxed);
    }
}

impl Drop for Held {
    /// An operator's own figure stays, as do its others, for a look at a query that has finished.
    fn drop(&mut self) {
        self.set(0);
        self.account.ledger.spilled.fetch_sub(self.spilled.load(Relaxed), Relaxed);
    }
}

/// The memory of the machine, or of this process's control group if that is less.
pub fn available_memory() -> Option<usize> {
    let own = Pid::from_u32(std::process::id());
    let mut system = System::new().ok()?;
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let limits = system.process(own).and_then(Process::cgroup_limits);
    let bytes = limits.map_or(system.total_memory(), |limits| limits.total_memory);
    usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_views_the_one_that_has_used_up_the_memory_fails() {
        let memory = Memory::new(1600, PathBuf::new());
        let steady = memory.open_account().hold(0);
        let greedy = memory.open_account().hold(0);
        steady.add(800).unwrap();
        greedy.add(500).unwrap();
        steady.add(10).unwrap();
        greedy.add(10).unwrap_err();
    }
}
