//! Saves and restores an operator whose state is divided among the workers.
//!
//! What has changed is saved as the input that changed it, for as long as that is less than the state itself.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::epochwise::{EpochLogic, Epochwise};
use super::timeline::Moment;
use super::{Routing, partition};
use crate::common::error::Result;
use crate::repr::change::ChangeBatch;
use crate::state::{Checkpointable, Frame, Frames, Store, frames_of};

/// The logic of an operator that has state between epochs.
pub(super) trait StatefulOperator: EpochLogic {
    /// The whole state. Its rows have the columns that the input is routed by where the input has them.
    fn save(&self) -> Result<Frames>;

    /// Takes a frame that it saved, or a batch of its input, and gives no output.
    fn replay(&mut self, frame: Frame) -> Result<()>;

    /// Forgets what it had forgotten by `now`, and takes all its output as given.
    fn resume(&mut self, _now: &Moment) -> Result<()> {
        Ok(())
    }

    /// About how many rows [`save`](Self::save) gives. `None` if replaying its input would not restore it.
    fn saved_rows(&self) -> Option<usize> {
        Some(self.state_size().rows)
    }

    /// If all its state is in a store, which saves its own changes.
    fn store(&self) -> Option<&Store> {
        None
    }
}

/// The input since the last capture.
pub(super) struct Unsaved<L> {
    batches: Vec<ChangeBatch>,
    rows: usize,
    pub bytes: usize,
    saved_rows: fn(&L) -> Option<usize>,
}

impl<L> Unsaved<L> {
    pub(super) fn push(&mut self, changes: &ChangeBatch) {
        (self.rows, self.bytes) = (self.rows + changes.len(), self.bytes + changes.bytes());
        self.batches.push(changes.clone());
    }

    pub(super) fn outweighs(&self, logic: &L) -> bool {
        (self.saved_rows)(logic).is_none_or(|rows| self.rows > rows)
    }
}

fn start_afresh<L: StatefulOperator>(share: &mut Epochwise<L>) -> Vec<ChangeBatch> {
    let is_replayed = share.logic.store().is_none() && share.logic.saved_rows().is_some();
    let fresh = is_replayed.then(|| Unsaved { batches: Vec::new(), rows: 0, bytes: 0, saved_rows: L::saved_rows });
    std::mem::replace(&mut share.unsaved, fresh).map_or_else(Vec::new, |unsaved| unsaved.batches)
}

pub(super) struct Shares<L> {
    pub routing: Routing,
    pub shares: Vec<Weak<Mutex<Epochwise<L>>>>,
}

impl<L> Shares<L> {
    /// Those that can have state. There are none once the operator's input has ended.
    fn live(&self) -> Vec<Arc<Mutex<Epochwise<L>>>> {
        let used = if matches!(self.routing, Routing::FirstWorker) { &self.shares[..1] } else { &self.shares };
        used.iter().map(Weak::upgrade).collect::<Option<_>>().unwrap_or_default()
    }
}

impl<L: StatefulOperator> Checkpointable for Shares<L> {
    fn rows(&self) -> usize {
        self.live().iter().filter_map(|share| share.lock().logic.saved_rows()).sum()
    }

    fn unsaved(&self) -> Option<usize> {
        let of_share = |share: &Arc<Mutex<Epochwise<L>>>| {
            let share = share.lock();
            share.logic.store().map_or_else(|| Some(share.unsaved.as_ref()?.rows), Checkpointable::unsaved)
        };
        Some(self.live()).filter(|live| !live.is_empty())?.iter().map(of_share).sum()
    }

    fn capture(&self, whole: bool) -> Result<Frames> {
        let of_share = |share: &Arc<Mutex<Epochwise<L>>>| {
            let share = &mut *share.lock();
            let input = start_afresh(share);
            match share.logic.store() {
                Some(store) => store.capture(whole),
                None if whole => share.logic.save(),
                None => Ok(frames_of(input.into_iter().map(Frame::changes).collect())),
            }
        };
        Ok(Box::new(self.live().iter().map(of_share).collect::<Result<Vec<_>>>()?.into_iter().flatten()))
    }

    fn restore(&self, frames: Frames) -> Result<()> {
        let live = self.live();
        for (number, frame) in frames.enumerate().take_while(|_| !live.is_empty()) {
            let routed = match (frame?, &self.routing) {
                (Frame::Rows(kind, changes), Routing::ByKey(key)) if live.len() > 1 => {
                    partition(&changes, key, live.len())?
                        .into_iter()
                        .map(|part| Frame::Rows(kind, part))
                        .enumerate()
                        .collect()
                }
                (frame, _) => vec![(number % live.len(), frame)],
            };
            for (worker, frame) in routed {
                let share = &mut *live[worker].lock();
                share.logic.replay(frame)?;
                share.measure()?;
            }
        }
        Ok(())
    }

    fn resume(&self) -> Result<()> {
        for share in self.live() {
            let share = &mut *share.lock();
            share.logic.store().inspect(|store| store.end_replay());
            share.logic.resume(&share.timeline.at(0))?;
            start_afresh(share);
            share.measure()?;
        }
        Ok(())
    }
}
