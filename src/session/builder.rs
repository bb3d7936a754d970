//! The choices that an engine is started with.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Engine, MAX_WORKERS, Session};
use crate::common::error::{Error, Result};
use crate::common::memory::{Memory, available_memory};
use crate::coordinator::Coordinator;
use crate::coordinator::checkpointer::Checkpointer;
use crate::coordinator::locks::Locks;
use crate::dataflow::{Clock, Network, Runtime};
use crate::planner::passes::{PASSES, Pass};

pub(crate) const MIN_MEMORY_LIMIT: u64 = 16_000_000;

/// Starts an [`Engine`] with other than the default choices.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// let engine = plait::Engine::builder().data_dir(folder.path()).memory_limit(2_000_000_000).open()?;
/// engine.session().execute("CREATE TABLE IF NOT EXISTS t (n BIGINT); INSERT INTO t VALUES (1)")?;
/// engine.close()?;
/// # Ok::<(), plait::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EngineBuilder {
    workers: Option<usize>,
    data_dir: Option<PathBuf>,
    memory_limit: Option<u64>,
    /// For tests of what a change to the planner does to saved queries.
    pub(super) passes: Option<&'static [Pass]>,
}

impl EngineBuilder {
    /// From 1 to 256 threads, which do all the decoding and computing. The default is one for each core.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// The folder in which definitions, rows and state are kept across restarts. It is created if need be.
    pub fn data_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(folder.into()), ..self }
    }

    /// The bytes of memory that state must stay within. The default is 80% of the machine's or the control group's.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Starts the engine. The views and sinks that its data folder holds resume.
    pub fn open(self) -> Result<Engine> {
        self.open_on(None)
    }

    pub(crate) fn count_workers(&self) -> usize {
        self.workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS))
    }

    /// On a cluster, only the centre's has the data folder.
    pub(crate) fn open_on(self, network: Option<Arc<Network>>) -> Result<Engine> {
        let workers = self.count_workers();
        if !(1..=MAX_WORKERS).contains(&workers) {
            return Err(Error::new(format!("the number of workers must be from 1 to {MAX_WORKERS}")));
        }
        let limit = match self.memory_limit {
            Some(..MIN_MEMORY_LIMIT) => {
                return Err(Error::new(format!(
                    "the memory limit must be at least {}",
                    crate::common::text::bytes(MIN_MEMORY_LIMIT)
                )));
            }
            Some(limit) => usize::try_from(limit).unwrap_or(usize::MAX),
            None => available_memory().map_or(usize::MAX, |bytes| bytes / 5 * 4),
        };
        let clock = Arc::<Clock>::default();
        let checkpointer = self.data_dir.as_deref().map(|folder| Checkpointer::open(folder, &clock)).transpose()?;
        let spill_folder =
            checkpointer.as_ref().map_or_else(std::env::temp_dir, |checkpointer| checkpointer.folder.path().to_owned());
        let (runtime, memory) = (Arc::new(Runtime::new(workers, network, clock)?), Memory::new(limit, spill_folder));
        let [defining, writing] = Locks::pair();
        let coordinator = Arc::new(Coordinator {
            runtime,
            workers,
            memory,
            passes: self.passes.unwrap_or(PASSES),
            checkpointer,
            registry: Mutex::default(),
            defining,
            writing,
            replicators: Mutex::default(),
        });
        if let Some(checkpointer) = &coordinator.checkpointer {
            coordinator.check_followers_see(&checkpointer.folder)?;
            checkpointer.restore::<Session>(&coordinator)?;
            Session::resume_sources(&coordinator)?;
        }
        Ok(Engine { coordinator })
    }
}
