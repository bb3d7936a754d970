//! Operators. They are synchronous and know nothing of threads, channels or files.

mod aggregate;
mod bag;
mod epochwise;
mod errors;
mod filter;
mod instance;
mod join;
mod join_errors;
mod limit;
mod mesh;
mod net;
mod over;
mod partition;
mod pipeline;
mod predicate;
mod sort;
mod stateful;
mod timed;
mod timeline;
mod top_n;
mod transform;
mod unavailable;
mod unnest;
mod upsert;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::common::error::Result;
use crate::repr::change::{ChangeBatch, Epoch};

pub use bag::Bag;
pub use errors::{ErrorLog, ErrorRow, Failure, Positions, Provenance, RowErrors, error_key, error_schema};
pub use filter::{Filter, FilterReport, Itinerary};
pub use instance::{Holders, Instance, Site, StateHandle, Stateful, instantiate};
pub use join::{
    JoinMonitor, JoinReport, MAX_QUERIES, RouteReport, SharedJoin, SharedJoinHandle, SharedJoins, StepReport,
    Transitions,
};
pub use mesh::{Mesh, TablePiece, TableScan};
pub use partition::{divide, partition};
pub use pipeline::Pipeline;
pub use timeline::Timeline;
pub use transform::Transform;

/// Gives a query's operators a turn, from any thread.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

/// Where an operator's output goes, and what it may ask of whoever runs it.
pub trait Outlet {
    fn emit(&mut self, epoch: Epoch, changes: ChangeBatch);
    /// Whether this turn's time is up. If so, the operator gets another turn soon.
    fn should_yield(&mut self) -> bool;
    /// Whether output for `epoch` is wanted now. If not, the operator gets a turn once it may be.
    fn has_room(&mut self, epoch: Epoch) -> bool;
    /// Whether this turn may take a step that cannot be cut short. If not, the operator must end its turn, and the next
    /// will be on a thread that no other query needs.
    fn may_take_long(&mut self) -> bool {
        true
    }
    fn is_cancelled(&self) -> bool;
    /// Gives the same operator a turn on the other workers.
    fn wake_peers(&self);
    /// Gives it a turn after this long.
    fn wake_after(&self, delay: Duration);
}

/// One worker's share of a stateful operator.
pub trait Operator: Send {
    fn accept(&mut self, input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()>;
    /// Takes a turn. Each frontier is the earliest epoch that an input may still deliver.
    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()>;
    /// The earliest epoch for which it has yet to give all its output.
    fn unfinished(&self) -> Option<Epoch>;
}

/// Which worker an operator's input must go to.
#[derive(Clone, Debug)]
pub enum Routing {
    Anywhere,
    FirstWorker,
    ByKey(Vec<usize>),
}

impl Routing {
    fn by(key: Vec<usize>) -> Self {
        if key.is_empty() { Self::FirstWorker } else { Self::ByKey(key) }
    }
}

/// What one plan node has done, summed over workers.
#[derive(Default)]
pub struct Meter {
    pub rows_in: AtomicU64,
    pub rows_out: AtomicU64,
    pub state_rows: AtomicU64,
    /// In memory and on disk.
    pub state_bytes: AtomicU64,
    pub spilled_bytes: Arc<AtomicU64>,
    /// Deletes of rows that were never there.
    pub dropped: AtomicU64,
    /// What has been sent to other nodes, on its way here.
    pub sent_rows: AtomicU64,
    pub sent_bytes: AtomicU64,
    pub busy: Stopwatch,
}

#[derive(Clone, Copy, Default)]
struct StateSize {
    rows: usize,
    bytes: usize,
}

/// Sums the time of work on any number of threads.
#[derive(Default)]
pub struct Stopwatch(AtomicU64);

impl Stopwatch {
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let (started, outcome) = (Instant::now(), work());
        self.0.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        outcome
    }

    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }
}

impl Meter {
    fn counters(&self) -> [&AtomicU64; 9] {
        let Self { rows_in, rows_out, state_rows, state_bytes, spilled_bytes, dropped, sent_rows, sent_bytes, busy } =
            self;
        [rows_in, rows_out, state_rows, state_bytes, spilled_bytes, dropped, sent_rows, sent_bytes, &busy.0]
    }

    pub fn read(&self) -> [u64; 9] {
        self.counters().map(|counter| counter.load(Relaxed))
    }

    /// One that shows the sums of what others have [read](Self::read).
    pub fn sum(readings: impl IntoIterator<Item = [u64; 9]>) -> Self {
        let sum = Self::default();
        for reading in readings {
            sum.counters().into_iter().zip(reading).for_each(|(counter, value)| _ = counter.fetch_add(value, Relaxed));
        }
        sum
    }

    /// Replaces one worker's share of the state.
    fn resize(&self, from: StateSize, to: StateSize) {
        self.state_rows.fetch_add((to.rows as u64).wrapping_sub(from.rows as u64), Relaxed);
        self.state_bytes.fetch_add((to.bytes as u64).wrapping_sub(from.bytes as u64), Relaxed);
    }
}
