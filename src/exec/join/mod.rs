//! MultiJoin: joins any number of inputs, and stores nothing but those inputs.
//!
//! The workers share the stores, so any worker can probe any input by any key. They take an epoch
//! through its phases together (see [`board`]), and each takes whichever task is next.

mod bands;
mod board;
mod monitor;
mod outer;
mod probe;
mod program;
mod reader;
mod sample;
mod tuples;

use std::sync::Arc;

use super::{Kept, Operator, Outlet, Routing, Site, Stateful};
use crate::change::{ChangeBatch, Epoch};
use crate::error::Result;
use crate::planner::JoinInput;
use crate::planner::JoinPlan;
use crate::state::{Frame, Frames, Keeping, frames_of};
use board::{Board, Task};
pub use monitor::{JoinMonitor, JoinReport, RouteReport, StepReport};
use probe::Probe;

pub(super) fn instantiate(plan: &Arc<JoinPlan>, site: &Site) -> Result<Stateful> {
    let monitor = Arc::new(JoinMonitor::new(plan, site.settings, site.meter));
    let board = Arc::new(Board::new(plan, &monitor, site)?);
    let store = |(input, store): (&JoinInput, _)| {
        Kept::new(&format!("MultiJoin input {}", input.name), &input.store.schema, Arc::downgrade(store))
    };
    let statistics = Kept { shape: "MultiJoin statistics".into(), state: Arc::new(Arc::downgrade(&board)) };
    let kept = plan.inputs.iter().zip(&board.stores).map(store).chain([statistics]).collect();
    let shares = (0..site.workers).map(|_| MultiJoin { board: board.clone(), paused: None });
    Ok(Stateful { kept, monitor: Some(monitor), ..Stateful::of(Routing::Anywhere, shares) })
}

/// The stores are saved apart.
impl Keeping for Board {
    fn rows(&self) -> usize {
        0
    }

    fn unsaved(&self) -> Option<usize> {
        None
    }

    fn capture(&self, _: bool) -> Result<Frames> {
        Ok(frames_of(vec![Frame::note(&self.monitor.statistics())?]))
    }

    /// No answer depends on the statistics, so those that do not fit the plan are passed over.
    fn restore(&self, mut frames: Frames) -> Result<()> {
        frames.try_for_each(|frame| {
            frame.map(|frame| frame.read_note().into_iter().for_each(|saved| self.monitor.restore(saved)))
        })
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
                if !probe.run(&self.board, *epoch, outlet)? {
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
                Some((epoch, Task::Probe(seeds))) => self.paused = Some((epoch, Probe::new(&self.board, seeds)?)),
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
