//! The public API, and the statements behind it.

mod copy;
mod define;
mod explain;
mod gate;
mod launch;
mod listing;
mod modify;
mod registry;
mod rows;
mod session;
mod system;
mod transaction;
mod wait;
mod watcher;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::runtime::Runtime;
use gate::Gate;
use registry::Registry;
pub use rows::Rows;
pub(crate) use session::Response;
pub use session::Session;
pub(crate) use watcher::Activity;
pub use watcher::Interrupt;

pub(crate) const MAX_WORKERS: usize = 256;

/// The worker threads, and the streams, tables, views and sinks that its sessions define.
///
/// Clones share all of that. The threads end when the last clone, session and result is dropped.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
}

struct Shared {
    runtime: Runtime,
    registry: Mutex<Registry>,
    /// Held by a statement that writes, or by a transaction from its first write to its end.
    writing: Arc<Gate>,
    /// Held until a commit shows in every view, so that no query starts from half of it.
    committing: Arc<Gate>,
    commits: AtomicU64,
}

impl Engine {
    /// Starts an engine with a worker for each core.
    pub fn new() -> Result<Self> {
        Self::with_workers(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS))
    }

    /// Starts an engine with from 1 to 256 workers, which do all its decoding and computing.
    pub fn with_workers(workers: usize) -> Result<Self> {
        if !(1..=MAX_WORKERS).contains(&workers) {
            return Err(Error::new(format!("the number of workers must be from 1 to {MAX_WORKERS}")));
        }
        let shared = Shared {
            runtime: Runtime::new(workers)?,
            registry: Mutex::default(),
            writing: Arc::default(),
            committing: Arc::default(),
            commits: AtomicU64::new(0),
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// Opens a session, with the default settings.
    pub fn session(&self) -> Session {
        Session::new(self.shared.clone())
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}
