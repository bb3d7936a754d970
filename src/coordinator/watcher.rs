//! Lets a waiting statement be interrupted, and say what it is waiting for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::common::error::{Error, Result};
use crate::dataflow::Query;
use crate::plan::{Emit, Operation};

/// How often a waiting statement looks up.
pub const TICK: Duration = Duration::from_millis(40);

/// Runs what may take long. If the thread has tasks of tokio's that can move to another, they do.
pub fn blocking<T>(task: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(task),
        _ => task(),
    }
}

/// Stops a session's statement from another thread.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(pub(crate) Arc<AtomicBool>);

impl Interrupt {
    /// Makes the statement that is running, or the [`Rows`](crate::Rows) being iterated, give an error for
    /// which [`Error::is_interrupted`] is true. Views and sinks go on, and so does the next statement.
    /// Rows that are read as a `Stream` are stopped by dropping them.
    pub fn interrupt(&self) {
        self.0.store(true, SeqCst);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }

    pub(crate) fn reset(&self) {
        self.0.store(false, SeqCst);
    }
}

/// What the query that a statement waits for is doing.
pub struct Activity<'a>(&'a Query);

impl Activity<'_> {
    pub fn progress(&self) -> Option<f64> {
        self.0.progress()
    }

    pub fn input_rows(&self) -> u64 {
        self.0.input_rows()
    }

    /// The query's warnings since they were last taken.
    pub fn take_notices(&self) -> Vec<String> {
        self.0.diagnostics.take_notices()
    }

    /// Why it is held up, or is continuous and has printed nothing, if that is so.
    pub fn why_silent(&self) -> Option<String> {
        let Query { plan, meters, .. } = self.0;
        if let Some(wait) = self.0.diagnostics.wait() {
            return Some(wait);
        }
        if !plan.continuous || plan.layout.is_some() || meters.last()?.rows_out.load(Relaxed) > 0 {
            return None;
        }
        let silent = meters.iter().position(|meter| meter.rows_out.load(Relaxed) == 0)?;
        let node = &plan.nodes[silent];
        let unmatched = || {
            let routes = self.0.operator(silent).join?.1.report().routes;
            let tried = routes.iter().flat_map(|route| route.steps.iter().map(move |step| (route, step)));
            let (route, step) =
                tried.filter(|(_, step)| step.match_rate == Some(0.0)).max_by_key(|(_, step)| step.lookups)?;
            Some(format!("no row of {} has matched {} on {} yet", route.arriving, step.probed, step.key))
        };
        let waits_for_time = match &node.operation {
            Operation::Aggregate(groups) => groups.emit == Emit::OnClose,
            Operation::Hold(threshold) => threshold.clock_lag.is_none(),
            Operation::MultiJoin(join) => join.inputs.iter().any(|input| input.store.time.is_searched),
            Operation::Over(over) => over.emit == Emit::OnClose,
            other => matches!(other, Operation::Number(_) | Operation::Sessions(_)),
        };
        if let Some(slowest) = self.0.slowest().filter(|_| waits_for_time) {
            return Some(format!("waiting for time to pass in {}: {slowest}", slowest.stream));
        }
        Some(match node.operation {
            Operation::Scan(_) => format!("no input yet from {}", node.detail),
            Operation::Filter(_) => format!("no row has passed {} yet", node.detail),
            Operation::MultiJoin(_) => unmatched().unwrap_or_else(|| "the join has no result yet".into()),
            _ => format!("{} has given no row yet", node.operation.name()),
        })
    }
}

type Observer = dyn Fn(&Activity) + Send + Sync;

#[derive(Clone, Default)]
pub struct Watcher {
    pub interrupt: Interrupt,
    pub observer: Option<Arc<Observer>>,
}

impl Watcher {
    pub fn check(&self) -> Result<()> {
        if self.interrupt.is_set() { Err(Error::interrupted()) } else { Ok(()) }
    }

    pub fn tick(&self, query: &Query) -> Result<()> {
        self.observer.iter().for_each(|observer| observer(&Activity(query)));
        self.check()
    }

    pub fn wait(&self, query: &Query, condition: impl Fn(&Query) -> bool) -> Result<()> {
        while !query.wait_for(TICK, &condition) {
            self.tick(query)?;
        }
        Ok(())
    }
}
