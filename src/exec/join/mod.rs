//! MultiJoin: joins any number of inputs, and stores nothing but those inputs.
//!
//! The workers share the stores, so any worker can probe any input by any key. They take an epoch
//! through its phases together (see [`board`]), and each takes whichever task is next.

mod bands;
mod board;
mod core;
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
use crate::plan::JoinPlan;
use board::{Board, Task};
pub use monitor::{JoinMonitor, JoinReport, RouteReport, StepReport};
use probe::Probe;
pub use shared::{Closing, FormerPlace, Holding, SharedJoin, Tap};

pub(super) fn instantiate(plan: &Arc<JoinPlan>, site: &Site) -> Result<Stateful> {
    let board = Arc::new(Board::new(plan, site)?);
    let (kept, monitor) = (board.core.kept(Arc::downgrade(&board)), Some(board.core.monitor.clone()));
    let shares = (0..site.workers).map(|_| MultiJoin { board: board.clone(), paused: None });
    Ok(Stateful { kept, monitor, ..Stateful::of(Routing::Anywhere, shares) })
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
}

impl Operator for MultiJoin {
    fn accept(&mut self, input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        self.board.stage(input, epoch, changes)
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        self.board.stage_ticks(frontiers);
        loop {
            if let Some((epoch, probe)) = &mut self.paused {
                if !probe.run(&self.board.core, *epoch, outlet)? {
                    return Ok(());
                }
                self.paused = None;
                self.board.finish_task(outlet)?;
            }
            if outlet.should_yield() {
                return Ok(());
            }
            match self.board.next_task(frontiers, outlet)? {
                None => return Ok(()),
                Some((epoch, Task::Probe(seeds))) => self.paused = Some((epoch, Probe::new(&self.board.core, seeds)?)),
                Some((_, Task::Store(input, work))) => {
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
