//! The mesh join: a stream against a table that is never held whole.
//!
//! The table is scanned in a cycle, a partition at a time. Stream rows wait in a few indexed *cohorts*. A cohort joins
//! the scan wherever that has got to, and leaves when it has met every partition. So one scan serves all the rows that
//! wait, and the table needs no index. The table does not change, so each change of the stream is joined by itself.

mod cohort;
mod queue;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::{ErrorLog, Operator, Outlet, Routing, RowErrors, Site, StateHandle, Stateful, Transform};
use crate::common::error::{Error, Result};
use crate::plan::MeshPlan;
use crate::repr::change::{ChangeBatch, Epoch};
use crate::state::{Checkpointable, Frame, Frames, frames_of};
use cohort::{Meeting, Padding};
use queue::{Queue, Step, Task};

/// A table's rows, again and again in the same pieces.
pub trait TableScan: Send {
    /// `None` ends a cycle.
    fn next(&mut self) -> Result<Option<TablePiece>>;

    /// What tells these files from any others.
    fn identity(&self) -> Result<Frame>;

    /// It is an error if the files are not those that had this identity.
    fn check_identity(&self, earlier: &Frame) -> Result<()>;
}

pub struct TablePiece {
    pub bytes: usize,
    pub decode: Box<dyn FnOnce() -> Result<ChangeBatch> + Send>,
}

/// What the workers share.
pub struct Mesh {
    plan: Arc<MeshPlan>,
    transforms: Vec<Transform>,
    batch_rows: usize,
    errors: Arc<ErrorLog>,
    queue: Mutex<Queue>,
}

impl Mesh {
    pub(super) fn instantiate(plan: &Arc<MeshPlan>, input: &SchemaRef, site: &Site) -> Result<Stateful> {
        let mesh = Arc::new(Self {
            plan: plan.clone(),
            transforms: plan.steps.iter().map(|step| Transform::of(step, site)).collect::<Result<_>>()?,
            batch_rows: site.settings.batch_rows,
            errors: site.errors.clone(),
            queue: Mutex::new(Queue::new(plan, input, site)?),
        });
        let handles = vec![StateHandle::unnamed(mesh.clone())];
        let shares = (0..site.workers).map(|_| MeshJoin { mesh: mesh.clone(), paused: None });
        Ok(Stateful { handles, mesh: Some(mesh.clone()), ..Stateful::of(Routing::Anywhere, shares) })
    }

    /// Whether it has all the rows of an epoch that it can take for now.
    pub fn is_full(&self, epoch: Epoch) -> bool {
        self.queue.lock().is_full(epoch)
    }

    /// How many partitions of the table it has read, and how many times it has come to the table's end.
    pub fn scanned(&self) -> (u64, u64) {
        self.queue.lock().scanned()
    }

    /// Lets go of the rows of a query that has stopped.
    pub fn release(&self) {
        self.queue.lock().release();
    }
}

/// No row waits between epochs. A query only has to go on with the same table.
impl Checkpointable for Mesh {
    fn rows(&self) -> usize {
        0
    }

    fn unsaved(&self) -> Option<usize> {
        Some(0)
    }

    fn capture(&self, _: bool) -> Result<Frames> {
        Ok(frames_of(vec![self.queue.lock().table.identity()?]))
    }

    fn restore(&self, mut frames: Frames) -> Result<()> {
        frames.try_for_each(|frame| self.queue.lock().table.check_identity(&frame?))
    }
}

/// Work that ran out of time, or of room for its output.
enum Paused {
    Step(Step, Option<Meeting>),
    Padding(Padding),
}

struct MeshJoin {
    mesh: Arc<Mesh>,
    paused: Option<(Epoch, Paused)>,
}

impl Paused {
    /// Does a little of the work, and tells whether there is more.
    fn advance(&mut self, mesh: &Mesh, epoch: Epoch, emit: impl FnOnce(ChangeBatch)) -> Result<bool> {
        match self {
            Self::Padding(padding) => Ok(padding.next(mesh)?.map(emit).is_some()),
            Self::Step(step, slot) => {
                if let Some(meeting) = slot {
                    match meeting.next(mesh, epoch, &step.cohorts)? {
                        Some(output) => emit(output),
                        None => *slot = None,
                    }
                } else if let Some(piece) = step.pieces.pop_front() {
                    // The table is read again and again, and never changes, so no error of its own could be retracted.
                    let apply = |rows, transform: &Transform| transform.apply(rows, &mut RowErrors::fatal());
                    let rows = mesh.transforms.iter().try_fold((piece.decode)()?, apply)?;
                    *slot = Some(Meeting::new(rows.rows));
                } else {
                    return Ok(false);
                }
                Ok(true)
            }
        }
    }
}

impl Operator for MeshJoin {
    fn accept(&mut self, _: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        self.mesh.queue.lock().add(epoch, changes);
        Ok(())
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        while !outlet.should_yield() {
            let Some((epoch, paused)) = &mut self.paused else {
                self.paused = match self.mesh.queue.lock().next_task(frontiers[0], outlet)? {
                    Some((epoch, Task::Step(step))) => Some((epoch, Paused::Step(step, None))),
                    Some((epoch, Task::Pad(cohort))) => {
                        Some((epoch, Paused::Padding(Padding::new(cohort, &self.mesh.plan))))
                    }
                    None => break,
                };
                continue;
            };
            if !outlet.has_room(*epoch) {
                break;
            }
            if !paused.advance(&self.mesh, *epoch, |changes| outlet.emit(*epoch, changes))? {
                let step = self
                    .paused
                    .take()
                    .and_then(|(_, paused)| if let Paused::Step(step, _) = paused { Some(step) } else { None });
                self.mesh.queue.lock().finish_task(step);
                outlet.wake_peers();
            }
        }
        Ok(())
    }

    fn unfinished(&self) -> Option<Epoch> {
        self.mesh.queue.lock().unfinished()
    }
}

/// A table that could not be opened.
impl TableScan for Error {
    fn next(&mut self) -> Result<Option<TablePiece>> {
        Err(self.clone())
    }

    fn identity(&self) -> Result<Frame> {
        Err(self.clone())
    }

    fn check_identity(&self, _: &Frame) -> Result<()> {
        Err(self.clone())
    }
}
