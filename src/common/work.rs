//! The statement or query that a thread is working for.
//!
//! Functions, parsers and decoders run far below the code that knows whose work they do, often behind a library's
//! interface. They ask here which account their memory counts against, and whether to stop.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::memory::{Account, Held};
use crate::common::error::{Error, Result};

thread_local! {
    static CURRENT: RefCell<Option<Work>> = const { RefCell::new(None) };
}

/// One statement's or one query's work, on any number of threads.
#[derive(Clone)]
pub struct Work(Arc<Shared>);

struct Shared {
    kept: Held,
    is_cancelled: Arc<AtomicBool>,
}

/// Puts the outer work back, also after a panic.
struct Entered(Option<Work>);

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

impl Work {
    pub fn new(account: Account, is_cancelled: Arc<AtomicBool>) -> Self {
        Self(Arc::new(Shared { kept: account.hold(0), is_cancelled }))
    }

    /// What this thread has [entered](Self::enter), if anything.
    pub fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Runs `task` as part of this work.
    pub fn enter<T>(&self, task: impl FnOnce() -> T) -> T {
        let _entered = Entered(CURRENT.replace(Some(self.clone())));
        task()
    }

    pub fn account(&self) -> &Account {
        self.0.kept.account()
    }
}

/// Counts what a statement is about to make and keep, such as its syntax tree, until its work is dropped. It is an
/// error if there is no room.
pub fn count_until_done(bytes: usize) -> Result<()> {
    let Some(work) = Work::current() else { return Ok(()) };
    // Tried apart, so that what is refused does not go on counting against others.
    work.account().hold(0).add(bytes)?;
    work.0.kept.add(bytes)
}

/// It is an error if this thread's work has been cancelled.
pub fn check_cancelled() -> Result<()> {
    let is_cancelled = CURRENT.with_borrow(|work| work.as_ref().is_some_and(|work| work.0.is_cancelled.load(Relaxed)));
    if is_cancelled { Err(Error::interrupted()) } else { Ok(()) }
}

/// Runs what must not be left half done, even if this thread's work is cancelled.
pub fn uninterrupted<T>(task: impl FnOnce() -> T) -> T {
    let _entered = Entered(CURRENT.take());
    task()
}

/// Whether one pass over so much would keep a worker from other queries. An epoch that is cut from a file or a topic
/// is smaller.
pub fn is_long_step(rows: usize, bytes: usize) -> bool {
    rows > 300_000 || bytes > 160 << 20
}
