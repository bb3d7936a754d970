//! The public API, and the statements behind it.

mod alignment;
mod alter;
mod background;
mod builder;
mod cluster;
mod columns;
mod commit;
mod commit_dependencies;
mod conforming;
mod copy;
mod define;
mod definitions;
mod dropping;
mod explain;
mod follower;
mod indexes;
mod inputs;
mod introspection;
mod launch;
mod listing;
mod modify;
mod names;
mod opening;
mod overview;
mod peek;
mod prepared;
mod quick_write;
mod reading;
mod remote;
mod renaming;
mod resolver;
mod restoring;
mod returning;
mod rows;
mod schemas;
mod sources;
mod statements;
mod stream_rows;
mod system;
#[cfg(test)]
mod tests;
mod transaction;
mod uncommitted;
mod upsert;
mod visible;
mod wait;
mod write_clauses;

use std::sync::Arc;

use crate::common::error::Result;
use crate::coordinator::Coordinator;
pub use crate::coordinator::watcher::Interrupt;
pub use builder::EngineBuilder;
pub(crate) use builder::MIN_MEMORY_LIMIT;
pub(crate) use introspection::Login;
pub(crate) use overview::{JoinOverview, Overview, QueryOverview};
pub(crate) use prepared::{Cached, CatalogVersion, KeptPlan, PlanCache};
pub use rows::Rows;
pub use statements::Session;
pub(crate) use statements::{Done, Response};

pub(crate) const MAX_WORKERS: usize = 256;

/// The worker threads, and the streams, tables, views and sinks that its sessions define.
///
/// Clones share all of that. The threads end when the last clone, session and result is dropped.
#[derive(Clone)]
pub struct Engine {
    coordinator: Arc<Coordinator>,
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
        self.coordinator.close()
    }

    /// Opens a session, with the default settings.
    pub fn session(&self) -> Session {
        Session::new(self.coordinator.clone())
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}
