//! Locks on relations, by name. Each is granted once no earlier request conflicts with it, so nobody starves.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::watcher::{TICK, Watcher};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionId(u64);

impl SessionId {
    pub fn next() -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self(OPENED.fetch_add(1, Relaxed))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Shared,
    Exclusive,
}

/// The names that are locked together, each in its mode.
pub type Names = HashMap<String, Mode>;

impl Mode {
    pub fn on<'a>(self, names: impl IntoIterator<Item = &'a String>) -> Names {
        names.into_iter().map(|name| (name.clone(), self)).collect()
    }
}

/// What of a relation is locked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Definition,
    Rows,
}

struct Request {
    owner: SessionId,
    scope: Scope,
    names: Names,
    granted: Condvar,
}

impl Request {
    fn new(owner: SessionId, scope: Scope, names: Names) -> Arc<Self> {
        Arc::new(Self { owner, scope, names, granted: Condvar::new() })
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let clashes = |(name, mode): (&String, &Mode)| {
            other.names.get(name).is_some_and(|theirs| *mode == Mode::Exclusive || *theirs == Mode::Exclusive)
        };
        self.owner != other.owner && self.scope == other.scope && self.names.iter().any(clashes)
    }
}

/// The requests that are granted or waiting, oldest first.
#[derive(Default)]
struct Queue(Vec<Arc<Request>>);

impl Queue {
    fn blockers<'a>(&'a self, request: &'a Arc<Request>) -> impl Iterator<Item = SessionId> {
        let earlier = self.0.iter().take_while(|other| !Arc::ptr_eq(other, request));
        earlier.filter(|other| other.conflicts_with(request)).map(|other| other.owner)
    }

    fn is_granted(&self, request: &Arc<Request>) -> bool {
        self.blockers(request).next().is_none()
    }

    /// Whether its owner waits, through others, for itself. Only a new request can close such a cycle.
    fn is_deadlocked(&self, request: &Arc<Request>) -> bool {
        if self.0.iter().filter(|other| other.owner == request.owner).count() < 2 {
            return false;
        }
        let mut seen = HashSet::new();
        let mut unvisited: Vec<SessionId> = self.blockers(request).collect();
        while let Some(owner) = unvisited.pop() {
            if seen.insert(owner) {
                unvisited.extend(self.0.iter().filter(|other| other.owner == owner).flat_map(|own| self.blockers(own)));
            }
        }
        seen.contains(&request.owner)
    }
}

pub struct Locks {
    queue: Arc<Mutex<Queue>>,
    scope: Scope,
}

/// Released when it is dropped.
pub struct Lock {
    locks: Arc<Locks>,
    request: Arc<Request>,
}

impl Locks {
    /// Those on definitions and those on rows. They share a queue, since a deadlock can run through both.
    pub fn pair() -> [Arc<Self>; 2] {
        let queue = Arc::<Mutex<Queue>>::default();
        [Scope::Definition, Scope::Rows].map(|scope| Arc::new(Self { queue: queue.clone(), scope }))
    }

    /// Waits for all of `names`, until an interrupt. It is an error if they could never be had.
    pub fn lock(self: &Arc<Self>, owner: SessionId, names: Names, watcher: &Watcher) -> Result<Lock> {
        let request = Request::new(owner, self.scope, names);
        let mut queue = self.queue.lock();
        queue.0.push(request.clone());
        if queue.is_deadlocked(&request) {
            queue.0.pop();
            let names = request.names.keys().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
            return Err(Error::new(format!("deadlock: {names} is held by a transaction that waits for this one"))
                .of(SqlState::Deadlock)
                .help("ROLLBACK and try again; transactions that write to tables in the same order never deadlock"));
        }
        drop(queue);
        let lock = Lock { locks: self.clone(), request };
        while !lock.wait(TICK) {
            watcher.check()?;
        }
        Ok(lock)
    }

    pub fn try_lock(self: &Arc<Self>, owner: SessionId, names: Names) -> Option<Lock> {
        let request = Request::new(owner, self.scope, names);
        let mut queue = self.queue.lock();
        queue.is_granted(&request).then(|| {
            queue.0.push(request.clone());
            Lock { locks: self.clone(), request }
        })
    }

    /// The sessions that hold a lock for which another waits.
    pub fn blocking_sessions(&self) -> Vec<SessionId> {
        let queue = self.queue.lock();
        queue.0.iter().filter_map(|request| queue.blockers(request).next()).collect()
    }
}

impl Lock {
    pub fn covers(&self, name: &str) -> bool {
        self.request.names.contains_key(name)
    }

    pub fn grants(&self, name: &str, mode: Mode) -> bool {
        self.request.names.get(name).is_some_and(|&held| held == mode || held == Mode::Exclusive)
    }

    /// Tells whether it has been granted.
    fn wait(&self, patience: Duration) -> bool {
        let mut queue = self.locks.queue.lock();
        !self.request.granted.wait_while_for(&mut queue, |queue| !queue.is_granted(&self.request), patience).timed_out()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut queue = self.locks.queue.lock();
        queue.0.retain(|other| !Arc::ptr_eq(other, &self.request));
        for freed in queue.0.iter().filter(|other| other.conflicts_with(&self.request) && queue.is_granted(other)) {
            freed.granted.notify_one();
        }
    }
}
