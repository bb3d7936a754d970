//! Brings a query up to date with a view that went on changing while the query was stopped.

use std::sync::Arc;

use super::Collection;
use crate::common::error::Result;
use crate::dataflow::Query;
use crate::dataflow::scheduler::Delivery;
use crate::repr::change::{ChangeBatch, Epoch};
use crate::repr::types::batch_of;
use crate::state::{Frames, Version, net_batches};

impl Collection {
    /// Gives `query`, in one step, the view's errors and the difference between its rows and `seen`, the saved rows that
    /// the query last knew if those are others. Neither may have run yet.
    pub fn give_missed(&self, query: &Arc<Query>, seen: Option<impl Fn() -> Result<Frames>>) -> Result<()> {
        let Some((_, rows)) = self.latest() else { return Ok(()) };
        for (_, subscriber) in self.subscribers().iter().filter(|(other, _)| Arc::ptr_eq(other, query)) {
            // It takes no lease, or it would hold up every commit until the query had taken it.
            let mut missed = Delivery::default();
            if let Some(seen) = &seen {
                let changes = difference(&rows, seen()?, &subscriber.columns, query)?;
                missed.parts = changes.into_iter().map(|part| (subscriber.source, part)).collect();
            }
            *subscriber.errors.lock() = query.last_inherited(subscriber.source).map(Arc::new);
            subscriber.tell_of_errors(&mut missed, self.latest_errors());
            query.scheduler.lock().receive(subscriber.source, missed, Some(Epoch::MIN))?;
        }
        Ok(())
    }
}

fn difference(rows: &Version, seen: Frames, columns: &[usize], query: &Query) -> Result<Vec<ChangeBatch>> {
    let held = query.account.hold(0);
    let mut changes = Vec::new();
    let mut keep = |batch: ChangeBatch| held.add(batch.bytes()).map(|()| changes.push(batch));
    for frame in seen {
        let (_, saved) = frame?.into_rows()?;
        let saved = saved.with_rows(batch_of(rows.schema(), saved.rows.columns().to_vec(), saved.len())?);
        keep(saved.project(columns)?.negated())?;
    }
    for present in rows.scan(columns) {
        keep(present?)?;
    }
    net_batches(&changes)
}
