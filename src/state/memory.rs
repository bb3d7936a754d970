//! Counts the memory that state takes, and keeps it within the limit.
//!
//! Whoever grows the total past a mark moves stored rows to disk, its own or another query's. If that is not enough,
//! the query fails at its next [`check`](Account::check). The rest of the limit is left for batches in flight.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::store::Shelf;
use crate::error::{Error, Result};
use crate::sqlstate::SqlState;
use crate::text::bytes;

/// Shares of the limit, in sixteenths.
const SPILL_FROM: usize = 10;
const FAIL_FROM: usize = 13;

pub struct Memory {
    limit: usize,
    used: AtomicUsize,
    /// Where spilled rows go.
    pub(super) folder: PathBuf,
    shelves: Mutex<Vec<Weak<Shelf>>>,
    ledgers: Mutex<Vec<Weak<Ledger>>>,
    /// Why rows could not be spilled when that was last tried.
    spill_error: Mutex<Option<Error>>,
}

impl Memory {
    pub fn new(limit: usize, folder: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            folder,
            shelves: Mutex::default(),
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

    pub fn open_account(self: &Arc<Self>) -> Account {
        let (used, spilled, has_grown, is_closed) = Default::default();
        let ledger = Arc::new(Ledger { memory: self.clone(), used, spilled, has_grown, is_closed });
        enlist(&self.ledgers, &ledger);
        Account { ledger, spilled: Arc::default() }
    }

    pub(super) fn register(&self, shelf: &Arc<Shelf>) {
        enlist(&self.shelves, shelf);
    }

    /// Less what is about to be freed.
    fn lasting(&self) -> usize {
        let ledgers: Vec<Arc<Ledger>> = self.ledgers.lock().iter().filter_map(Weak::upgrade).collect();
        ledgers.iter().filter(|ledger| !ledger.is_closed.load(Relaxed)).map(|ledger| ledger.used.load(Relaxed)).sum()
    }

    /// Spills from whichever store has the most to spill, until there is a little room.
    fn relieve(&self) {
        let shelves = self.shelves.lock();
        let shelves: Vec<Arc<Shelf>> = shelves.iter().filter_map(Weak::upgrade).collect();
        let target = self.share(SPILL_FROM) - (self.limit / 64).min(16 << 20);
        while self.used() > target {
            let sized = shelves.iter().map(|shelf| (shelf.spillable_bytes(), shelf));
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

fn enlist<T>(list: &Mutex<Vec<Weak<T>>>, item: &Arc<T>) {
    let mut list = list.lock();
    if list.len() == list.capacity() {
        list.retain(|item| item.strong_count() > 0);
    }
    list.push(Arc::downgrade(item));
}

/// What one query or table has.
struct Ledger {
    memory: Arc<Memory>,
    used: AtomicUsize,
    spilled: AtomicUsize,
    has_grown: AtomicBool,
    is_closed: AtomicBool,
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
        let held = Held { account: self.clone(), bytes: AtomicUsize::new(0), spilled: AtomicUsize::new(0) };
        held.resize(bytes);
        held
    }

    /// It is an error to have grown when memory is exhausted. An account with little in it is given more room, so
    /// that the one which fails is the one at fault.
    pub fn check(&self) -> Result<()> {
        let memory = self.memory();
        let most = match self.used() {
            own if own >= memory.share(1) => memory.share(FAIL_FROM),
            own if own >= memory.share(1) / 16 => memory.limit,
            _ => usize::MAX,
        };
        if !self.ledger.has_grown.swap(false, Relaxed) || memory.used() <= most {
            return Ok(());
        }
        // Another thread may be in the middle of making room.
        memory.relieve();
        if memory.lasting() <= most { Ok(()) } else { Err(self.exhausted()) }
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
        Error::new(format!( "out of memory: {own} of its state cannot go to disk{reason}, and all state takes {all} of the limit of {limit}"
        )).of(SqlState::OutOfMemory)
        .help("raise --memory-limit, or bound the state by time; indexes, groups and sorted rows stay in memory")
    }
}

/// Bytes that count against an account until this is dropped.
pub struct Held {
    account: Account,
    bytes: AtomicUsize,
    spilled: AtomicUsize,
}

impl Held {
    pub fn account(&self) -> &Account {
        &self.account
    }

    fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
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

    pub(super) fn set(&self, bytes: usize) {
        let (ledger, before) = (&self.account.ledger, self.bytes.swap(bytes, Relaxed));
        if bytes != before {
            ledger.used.fetch_add(bytes.wrapping_sub(before), Relaxed);
            ledger.memory.used.fetch_add(bytes.wrapping_sub(before), Relaxed);
            ledger.has_grown.fetch_or(bytes > before, Relaxed);
        }
    }

    pub(super) fn set_spilled(&self, bytes: usize) {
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
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    let machine = read("/proc/meminfo").split_whitespace().nth(1).and_then(|kilobytes| kilobytes.parse::<usize>().ok());
    let mut limits = Vec::new();
    for (controllers, group) in
        read("/proc/self/cgroup").lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
    {
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => continue,
        };
        let limit_of =
            |group: &std::path::Path| read(&format!("{root}{}/{file}", group.display())).trim().parse::<usize>().ok();
        limits.extend(std::path::Path::new(group).ancestors().filter_map(limit_of));
    }
    limits.into_iter().chain(machine.map(|kilobytes| kilobytes * 1024)).min()
}
