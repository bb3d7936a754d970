//! What one of the clock's epochs brings a query from tables and views.

use crate::common::error::Result;
use crate::dataflow::clock::FIRST_EPOCH;
use crate::dataflow::control::Lease;
use crate::dataflow::errors::Inherited;
use crate::persist::RunTime;
use crate::repr::change::ChangeBatch;
use crate::repr::time::Time;
use crate::state::Transition;

/// A commit of more changes than this is an epoch of its own.
const COALESCED_ROWS: usize = 1024;

/// Changes from tables and views that belong to one epoch.
#[derive(Default)]
pub(in crate::dataflow) struct Delivery {
    /// The clock's epoch.
    pub commit: Option<u64>,
    /// Whether it has the rows that the query starts with.
    pub is_first: bool,
    /// If the commit is replayed from the log, when it was made.
    pub logged: Option<RunTime>,
    /// The sources that are views, and have yet to say how the commit changed them.
    pub awaiting: Vec<usize>,
    /// The live sources that must first be read to their next stops.
    pub stops: Vec<usize>,
    pub parts: Vec<(usize, ChangeBatch)>,
    /// In place of the parts, for the sources that are imported.
    pub transitions: Vec<(usize, Transition)>,
    /// In place of the parts, for changes that are too many to hold. They are read as the query takes them.
    pub unread: Vec<(usize, Transition)>,
    /// The errors that stand in those views after these changes.
    pub errors: Inherited,
    /// Where the watermarks of those that have one then stand.
    pub watermarks: Vec<(usize, Time)>,
    pub leases: Vec<Lease>,
    /// The batches that are read for `unread` are numbered after this.
    pub sequence: u64,
}

impl Delivery {
    pub(super) fn is_empty(&self) -> bool {
        !self.is_first
            && self.parts.is_empty()
            && self.transitions.is_empty()
            && self.unread.is_empty()
            && self.errors.is_empty()
            && self.watermarks.is_empty()
    }

    pub(super) fn is_small_commit(&self) -> bool {
        let parts = self.parts.iter().map(|(_, changes)| changes.len());
        let rows: usize = parts.chain(self.transitions.iter().map(|(_, transition)| transition.changes())).sum();
        let is_complete = self.awaiting.is_empty() && self.stops.is_empty();
        self.commit > Some(FIRST_EPOCH)
            && !self.is_first
            && is_complete
            && self.errors.is_empty()
            && self.unread.is_empty()
            && rows <= COALESCED_ROWS
    }

    pub(super) fn can_extend(&self, later: &Self) -> bool {
        let follows = |(source, next): &(usize, Transition)| {
            self.transitions.iter().all(|(own, transition)| own != source || transition.can_extend(next))
        };
        later.transitions.iter().all(follows)
    }

    pub(super) fn has_changes_of(&self, source: usize) -> bool {
        self.parts.iter().any(|(own, _)| *own == source)
            || self.transitions.iter().chain(&self.unread).any(|(own, _)| *own == source)
            || self.errors.iter().any(|(own, _)| *own == source)
            || self.watermarks.iter().any(|(own, _)| *own == source)
    }

    /// Adds changes that follow its own.
    pub(super) fn extend(&mut self, mut later: Self) -> Result<()> {
        self.parts.append(&mut later.parts);
        self.unread.append(&mut later.unread);
        self.errors.append(&mut later.errors);
        self.watermarks.append(&mut later.watermarks);
        self.leases.append(&mut later.leases);
        for (source, transition) in later.transitions {
            match self.transitions.iter_mut().find(|(own, _)| *own == source) {
                None => self.transitions.push((source, transition)),
                Some((_, own)) => own.extend(transition)?,
            }
        }
        Ok(())
    }
}
