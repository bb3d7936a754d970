//! Brings a query up to date with a view that went on changing while the query was stopped.

use std::sync::Arc;

use super::Collection;
use crate::change::{ChangeBatch, Epoch};
use crate::error::Result;
use crate::runtime::Query;
use crate::runtime::intake::Delivery;
use crate::state::{Frames, net_batches};
use crate::types::batch_of;

impl Collection {
    /// Gives `query`, in one step, the difference between the view's rows and `seen`, the saved rows that it last knew.
    /// Neither may have run yet.
    pub fn give_missed(&self, query: &Arc<Query>, seen: impl Fn() -> Result<Frames>) -> Result<()> {
        let Some((_, rows)) = self.latest() else { return Ok(()) };
        for (_, subscriber) in self.subscribers().iter().filter(|(other, _)| Arc::ptr_eq(other, query)) {
            let held = query.account.hold(0);
            let mut changes = Vec::new();
            let mut keep = |batch: ChangeBatch| held.add(batch.bytes()).map(|()| changes.push(batch));
            for frame in seen()? {
                let (_, saved) = frame?.into_rows()?;
                let saved = saved.with_rows(batch_of(rows.schema(), saved.rows.columns().to_vec(), saved.len())?);
                keep(saved.project(&subscriber.columns)?.negated())?;
            }
            for present in rows.scan(&subscriber.columns) {
                keep(present?)?;
            }
            let parts = net_batches(&changes)?.into_iter().map(|part| (subscriber.source, part)).collect();
            // It takes no lease, or it would hold up every commit until the query had taken it.
            let missed = Delivery { parts, ..Delivery::default() };
            query.intake.lock().receive(subscriber.source, missed, Some(Epoch::MIN))?;
        }
        Ok(())
    }
}
