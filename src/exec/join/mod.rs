//! MultiJoin: joins any number of inputs, and stores nothing but those inputs.
//!
//! The workers share the stores, so any worker can probe any input by any key. They take an epoch
//! through its phases together (see [`board`]), and each takes whichever task is next.

mod bands;
mod board;
mod core;
mod import;
mod imported_steps;
mod monitor;
mod outer;
mod probe;
mod program;
mod reader;
mod sample;
mod shared;
mod tuples;

use std::sync::Arc;

use self::core::{Core, Resumed};
use super::{Operator, Outlet, Routing, Site, Stateful};
use crate::change::{ChangeBatch, Epoch};
use crate::error::Result;
use crate::plan::{Import, JoinPlan, Route};
use crate::state::check_cancelled;
use board::{Board, Task};
use import::ImportedInput;
pub use import::Transitions;
pub use monitor::{JoinMonitor, JoinReport, RouteReport, StepReport};
use probe::Probe;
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
    let board = Arc::new(Board::new(plan, inputs, site)?);
    let (kept, monitor) = (board.core.kept(Arc::downgrade(&board)), Some(board.core.monitor.clone()));
    let shares = (0..site.workers).map(|_| MultiJoin { board: board.clone(), paused: None, next: None });
    Ok(Stateful { kept, monitor, importers, ..Stateful::of(Routing::Anywhere, shares) })
}

impl Resumed for Board {
    fn core(&self) -> &Core {
        &self.core
    }

    fn resume(&self) -> Result<()> {
        self.catch_up()
    }
}

struct MultiJoin {
    board: Arc<Board>,
    /// A probe that ran out of time or of room for its output.
    paused: Option<(Epoch, Probe)>,
    /// A task that it has taken, and left for another kind of turn.
    next: Option<(Epoch, Task)>,
}

impl Operator for MultiJoin {
    fn accept(&mut self, input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        self.board.stage(input, epoch, changes)
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        self.board.stage_transitions();
        self.board.stage_ticks(frontiers);
        let mut is_long_turn = false;
        loop {
            if let Some((epoch, probe)) = &mut self.paused {
                if !probe.run(&self.board.core, *epoch, outlet)? {
                    return Ok(());
                }
                self.paused = None;
                self.board.finish_task(outlet)?;
            }
            if !is_long_turn && outlet.should_yield() {
                return Ok(());
            }
            let next = match self.next.take() {
                None => self.board.next_task(frontiers, outlet)?,
                taken => taken,
            };
            let Some((epoch, task)) = next else { return Ok(()) };
            let is_long = matches!(task, Task::Store(input, work) if self.board.takes_long(input, work));
            // What is short is left for the worker, whose turn comes next.
            let must_wait = if is_long { !outlet.may_take_long() } else { is_long_turn };
            if must_wait {
                self.next = Some((epoch, task));
                return Ok(());
            }
            is_long_turn = is_long;
            match task {
                Task::Probe(seeds) => self.paused = Some((epoch, Probe::new(&self.board.core, seeds)?)),
                Task::Import(seeds) => match self.board.read_seeds(seeds)? {
                    Some(seeds) => self.paused = Some((epoch, Probe::new(&self.board.core, seeds)?)),
                    None => self.board.finish_task(outlet)?,
                },
                Task::Store(input, work) => {
                    check_cancelled()?;
                    self.board.maintain(input, work)?;
                    self.board.finish_task(outlet)?;
                }
            }
        }
    }

    fn unfinished(&self) -> Option<Epoch> {
        self.board.unfinished()
    }
}
