//! MultiJoin: joins any number of inputs, and stores nothing but those inputs.
//!
//! The workers share the stores, so any worker can probe any input by any key. They take an epoch
//! through its phases together (see [`scheduler`]), and each takes whichever task is next.

mod bands;
mod core;
mod import;
mod imported_steps;
mod monitor;
mod outer;
mod probe;
mod program;
mod reader;
mod sample;
mod scheduler;
mod shared;
mod tuples;

use std::sync::Arc;

use self::core::{Core, Resumed};
use super::{Operator, Outlet, Routing, Site, Stateful};
use crate::common::error::Result;
use crate::common::work::check_cancelled;
use crate::plan::{Import, JoinPlan, Route};
use crate::repr::change::{ChangeBatch, Epoch};
use import::ImportedInput;
pub use import::Transitions;
pub use monitor::{JoinMonitor, JoinReport, RouteReport, StepReport};
use probe::Probe;
use scheduler::{JoinScheduler, Task};
pub use shared::{MAX_QUERIES, SharedJoin, SharedJoinHandle, SharedJoins};

/// `imports` go by input.
pub(super) fn instantiate(
    plan: &Arc<JoinPlan>,
    imports: Vec<Option<Import>>,
    is_continuous: bool,
    site: &Site,
) -> Result<Stateful> {
    if let Some(window) = &plan.window {
        return shared::instantiate(plan, window, site);
    }
    let is_imported: Vec<bool> = imports.iter().map(Option::is_some).collect();
    let mut inputs = Vec::new();
    let mut importers = Vec::new();
    for (input, import) in imports.into_iter().enumerate() {
        let Some((store, import)) = import.and_then(|import| Some(((site.store_of)(import.source)?, import))) else {
            inputs.push(None);
            continue;
        };
        // In a query that ends, no imported row ever arrives.
        let is_taken = |route: &Route| is_continuous || !is_imported[route.arriving];
        let probed: Vec<usize> = plan.probed_indexes(input, is_taken).collect();
        let source = import.source;
        let imported = ImportedInput::new(import, store, (plan, input), &probed);
        importers.push((source, Arc::downgrade(&imported.transitions)));
        inputs.push(Some(imported));
    }
    let scheduler = Arc::new(JoinScheduler::new(plan, inputs, site)?);
    let (handles, monitor) = (scheduler.core.handles(Arc::downgrade(&scheduler)), Some(scheduler.core.monitor.clone()));
    let shares = (0..site.workers).map(|_| MultiJoin { scheduler: scheduler.clone(), paused: None, next: None });
    Ok(Stateful { handles, monitor, importers, ..Stateful::of(Routing::Anywhere, shares) })
}

impl Resumed for JoinScheduler {
    fn core(&self) -> &Core {
        &self.core
    }

    fn resume(&self) -> Result<()> {
        self.catch_up()
    }
}

struct MultiJoin {
    scheduler: Arc<JoinScheduler>,
    /// A probe that ran out of time or of room for its output.
    paused: Option<(Epoch, Probe)>,
    /// A task that it has taken, and left for another kind of turn.
    next: Option<(Epoch, Task)>,
}

impl Operator for MultiJoin {
    fn accept(&mut self, input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        self.scheduler.stage(input, epoch, changes)
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        self.scheduler.stage_transitions();
        self.scheduler.stage_ticks(frontiers);
        let mut is_long_turn = false;
        loop {
            if let Some((epoch, probe)) = &mut self.paused {
                if !probe.run(&self.scheduler.core, *epoch, outlet)? {
                    return Ok(());
                }
                self.paused = None;
                self.scheduler.finish_task(outlet)?;
            }
            if !is_long_turn && outlet.should_yield() {
                return Ok(());
            }
            let next = match self.next.take() {
                None => self.scheduler.next_task(frontiers, outlet)?,
                taken => taken,
            };
            let Some((epoch, task)) = next else { return Ok(()) };
            let is_long = matches!(task, Task::Store(input, work) if self.scheduler.takes_long(input, work));
            // What is short is left for the worker, whose turn comes next.
            let must_wait = if is_long { !outlet.may_take_long() } else { is_long_turn };
            if must_wait {
                self.next = Some((epoch, task));
                return Ok(());
            }
            is_long_turn = is_long;
            match task {
                Task::Probe(seeds) => self.paused = Some((epoch, Probe::new(&self.scheduler.core, seeds)?)),
                Task::Import(seeds) => match self.scheduler.read_seeds(seeds)? {
                    Some(seeds) => self.paused = Some((epoch, Probe::new(&self.scheduler.core, seeds)?)),
                    None => self.scheduler.finish_task(outlet)?,
                },
                Task::Store(input, work) => {
                    check_cancelled()?;
                    self.scheduler.maintain(input, work)?;
                    self.scheduler.finish_task(outlet)?;
                }
            }
        }
    }

    fn unfinished(&self) -> Option<Epoch> {
        self.scheduler.unfinished()
    }
}
