//! Brings a query up to date with a view that went on changing while the query was stopped.

use std::sync::Arc;

use super::Feed;
use crate::change::ChangeBatch;
use crate::error::Result;
use crate::runtime::Query;
use crate::state::{Frames, net_batches};
use crate::types::batch_of;

impl Feed {
    /// Gives `query`, in one step, the difference between the view's rows and `seen`, the saved rows that it last knew.
    /// Neither may have run yet.
    pub fn give_missed(&self, query: &Arc<Query>, seen: impl Fn() -> Result<Frames>) -> Result<()> {
        let state = self.state.lock();
        let Some(rows) = &state.rows else { return Ok(()) };
        for subscriber in state.subscribers.iter().filter(|subscriber| subscriber.query.as_ptr() == Arc::as_ptr(query))
        {
            let held = query.account.hold(0);
            let mut changes = Vec::new();
            let mut keep = |batch: ChangeBatch| held.add(batch.bytes()).map(|()| changes.push(batch));
            for frame in seen()? {
                let (_, saved) = frame?.into_rows()?;
                let saved = saved.with_rows(batch_of(rows.schema(), saved.rows.columns().to_vec(), saved.len())?);
                keep(saved.project(&subscriber.columns)?.negated())?;
            }
            for present in rows.snapshot(&subscriber.columns)? {
                keep(present?)?;
            }
            let missed = net_batches(&changes)?;
            // It has no bytes to its name, or it would hold up every commit until the query had taken it.
            query.intake.lock().receive(subscriber.source, &missed, None, query.lease(self, 0));
        }
        Ok(())
    }
}
