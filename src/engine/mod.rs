//! The public API, and the statements behind it.

mod alignment;
mod alter;
mod background;
mod builder;
mod cluster;
mod commit;
mod copy;
mod define;
mod definitions;
mod dropping;
mod durable;
mod explain;
mod indexes;
mod inputs;
mod launch;
mod listing;
mod locks;
mod modify;
mod opening;
mod overview;
mod peek;
mod prepared;
mod reading;
mod registry;
mod remote;
mod resolver;
mod rows;
mod session;
mod stream_rows;
mod system;
#[cfg(test)]
mod tests;
mod transaction;
mod uncommitted;
mod visible;
mod wait;
mod watcher;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::Result;
use crate::runtime::Runtime;
use crate::state::Memory;
pub use builder::EngineBuilder;
pub(crate) use builder::MIN_MEMORY_LIMIT;
use durable::Keeper;
use locks::Locks;
pub(crate) use overview::{JoinOverview, Overview, QueryOverview};
pub(crate) use prepared::{Cached, CatalogVersion, KeptPlan, PlanCache};
use registry::Registry;
pub use rows::Rows;
pub use session::Session;
pub(crate) use session::{Done, Response, SessionId, on_deep_stack};
pub use watcher::Interrupt;
pub(crate) use watcher::{Activity, TICK};

pub(crate) const MAX_WORKERS: usize = 256;

/// The worker threads, and the streams, tables, views and sinks that its sessions define.
///
/// Clones share all of that. The threads end when the last clone, session and result is dropped.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
}

struct Shared {
    runtime: Arc<Runtime>,
    workers: usize,
    memory: Arc<Memory>,
    /// What new queries are planned with.
    passes: &'static [crate::planner::passes::Pass],
    /// If there is a data folder.
    keeper: Option<Arc<Keeper>>,
    registry: Mutex<Registry>,
    /// A CREATE locks its name and shares those of its inputs. A DROP locks all that it takes away. Both hold
    /// these until their transaction ends.
    defining: Arc<Locks>,
    /// A transaction locks a table or stream from its first write to it until its end.
    writing: Arc<Locks>,
}

impl Shared {
    /// Once it is closed, views and sinks stand still, and so nothing may wait for them.
    fn check_open(&self) -> Result<()> {
        self.keeper.iter().try_for_each(|keeper| keeper.check_open())
    }

    fn close(&self) -> Result<()> {
        self.keeper.iter().try_for_each(|keeper| keeper.close())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

impl Engine {
    /// Starts an engine with a worker for each core.
    pub fn new() -> Result<Self> {
        Self::builder().open()
    }

    /// Starts an engine with from 1 to 256 workers, which do all its decoding and computing.
    pub fn with_workers(workers: usize) -> Result<Self> {
        Self::builder().workers(workers).open()
    }

    /// For an engine with a data folder or a memory limit.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// If it has a data folder, takes a last checkpoint, after which views and sinks stand still and nothing can be
    /// changed. Dropping the engine does the same, but cannot tell of a failure.
    pub fn close(&self) -> Result<()> {
        self.shared.close()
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
