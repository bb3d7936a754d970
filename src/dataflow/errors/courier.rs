//! Takes the errors of a follower's operators to the centre, before their epoch is complete there.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::common::error::Result;
use crate::exec::{ErrorLog, Operator, Outlet};
use crate::repr::change::{ChangeBatch, Epoch};
use crate::state::Snapshot;

/// Its input is the query's result, of which it needs only the frontier.
pub(in crate::dataflow) struct Courier {
    /// The centre's own stay where they are.
    log: Option<Arc<ErrorLog>>,
    unsent: VecDeque<(Epoch, Snapshot)>,
}

impl Courier {
    pub(in crate::dataflow) fn new(log: Option<Arc<ErrorLog>>) -> Self {
        Self { log, unsent: VecDeque::new() }
    }
}

impl Operator for Courier {
    fn accept(&mut self, _: usize, _: Epoch, _: ChangeBatch) -> Result<()> {
        Ok(())
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        for epoch in log.epochs_before(frontiers[0]) {
            if let Some(errors) = log.take(epoch) {
                self.unsent.push_back((epoch, errors.snapshot(&errors.all_columns())?));
            }
        }
        while let Some((epoch, errors)) = self.unsent.front_mut() {
            if !outlet.has_room(*epoch) || outlet.should_yield() {
                break;
            }
            match errors.next() {
                Some(errors) => outlet.emit(*epoch, errors?),
                None => drop(self.unsent.pop_front()),
            }
        }
        Ok(())
    }

    fn unfinished(&self) -> Option<Epoch> {
        self.unsent.front().map(|(epoch, _)| *epoch)
    }
}
