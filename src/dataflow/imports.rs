//! Gives a query's joins the versions of the tables and views that they import.
//!
//! A checkpoint has no versions. It keeps the changes that such a query has yet to take as whole rows, and the log's
//! commits are replayed to it as whole rows too. Once all is restored, the collections make those into versions again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::query::Query;
use crate::repr::change::{ChangeBatch, Epoch};
use crate::state::{Transition, Version};

/// The changes of one source in one delivery that a restored query has yet to take.
pub(super) struct Undelivered {
    pub epoch: Option<Epoch>,
    pub changes: Vec<ChangeBatch>,
}

impl Query {
    pub(super) fn imports(&self, source: usize) -> bool {
        self.plan.imported.contains(&source)
    }

    /// Has its joins go through a source's transition in one of its own epochs.
    pub(super) fn give_transition(&self, source: usize, epoch: Epoch, transition: &Transition) {
        if let Some(scan) = self.plan.scans().nth(source) {
            self.meters[scan].rows_out.fetch_add(transition.changes() as u64, Relaxed);
        }
        for (_, join) in self.importers.iter().filter(|(own, _)| *own == source) {
            if let Some(join) = join.upgrade() {
                join.push(epoch, transition.clone());
            }
        }
    }

    /// Oldest first.
    pub(super) fn undelivered(&self, source: usize) -> Vec<Undelivered> {
        let scheduler = self.scheduler.lock();
        let of_delivery = |delivery: &super::scheduler::Delivery| {
            let own = delivery.parts.iter().filter(|(own, changes)| *own == source && !changes.is_empty());
            Undelivered { epoch: delivery.commit, changes: own.map(|(_, changes)| changes.clone()).collect() }
        };
        let later = scheduler.inbox.iter().filter(|delivery| !delivery.is_first);
        later.map(of_delivery).filter(|own| !own.changes.is_empty()).collect()
    }

    /// Puts transitions in the place of its [`undelivered`](Self::undelivered) changes. `versions` has the one before each
    /// of those, and the one after the last.
    pub(super) fn resume_import(self: &Arc<Self>, source: usize, versions: &[Version]) {
        let mut scheduler = self.scheduler.lock();
        let mut pairs = versions.windows(2);
        let mut has_first = false;
        for delivery in &mut scheduler.inbox {
            let own = delivery.parts.extract_if(.., |(own, _)| *own == source);
            let has_changes = own.filter(|(_, changes)| !changes.is_empty()).count() > 0;
            if delivery.is_first {
                has_first = true;
                delivery.transitions.push((source, Transition { old: None, new: versions[0].clone() }));
            } else if has_changes && let Some([old, new]) = pairs.next() {
                delivery.transitions.push((source, Transition { old: Some(old.clone()), new: new.clone() }));
            }
        }
        drop(scheduler);
        if !has_first {
            self.give_transition(source, 0, &Transition::staying_at(versions[0].clone()));
        }
    }
}
