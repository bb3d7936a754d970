//! What all sessions share: the definitions, the locks on them, the order of commits, and the data folder.

pub mod checkpointer;
mod followers;
pub mod locks;
pub mod registry;
pub mod replication;
mod starting;
pub mod watcher;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::common::error::Result;
use crate::common::memory::Memory;
use crate::dataflow::{Announced, Collection, Commit, Runtime};
use crate::repr::change::ChangeBatch;
use checkpointer::Checkpointer;
use locks::Locks;
pub use locks::SessionId;
use registry::Registry;
pub use starting::{NewRelation, Sink, StartMode};

/// What a commit writes to each table.
pub type Changes = Vec<(Arc<Collection>, Vec<ChangeBatch>)>;

pub struct Coordinator {
    pub runtime: Arc<Runtime>,
    pub workers: usize,
    pub memory: Arc<Memory>,
    /// What new queries are planned with.
    pub passes: &'static [crate::planner::passes::Pass],
    /// If there is a data folder.
    pub checkpointer: Option<Arc<Checkpointer>>,
    pub registry: Mutex<Registry>,
    /// A CREATE locks its name and shares those of its inputs. A DROP locks all that it takes away. Both hold
    /// these until their transaction ends.
    pub defining: Arc<Locks>,
    /// A transaction locks a table or stream from its first write to it until its end.
    pub writing: Arc<Locks>,
    /// One for each source.
    pub replicators: Mutex<Vec<Arc<replication::Replicator>>>,
}

impl Coordinator {
    pub fn announce(&self, commit: Commit) -> Announced {
        self.runtime.clock.lock().announce(commit)
    }

    /// Once it is closed, views and sinks stand still, and so nothing may wait for them.
    pub fn check_open(&self) -> Result<()> {
        self.checkpointer.iter().try_for_each(|checkpointer| checkpointer.check_open())
    }

    pub fn close(&self) -> Result<()> {
        self.stop_sources();
        self.checkpointer.iter().try_for_each(|checkpointer| checkpointer.close())
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
