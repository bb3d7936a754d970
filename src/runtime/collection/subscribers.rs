//! Passes a collection's rows, and then its changes, to the queries that follow it.

use std::sync::{Arc, Weak};

use super::Collection;
use crate::change::{ChangeBatch, Epoch};
use crate::error::Result;
use crate::runtime::clock::Now;
use crate::runtime::control::Status;
use crate::runtime::intake::Delivery;
use crate::runtime::query::Query;
use crate::state::Version;

/// One source of a query, which a collection gives these columns to.
pub(in crate::runtime) struct Subscriber {
    pub query: Weak<Query>,
    pub source: usize,
    pub columns: Vec<usize>,
}

impl Subscriber {
    pub(super) fn running(&self) -> Option<Arc<Query>> {
        self.query.upgrade().filter(|query| !query.control.is_stopped())
    }

    pub(in crate::runtime) fn add_to(
        &self,
        delivery: &mut Delivery,
        query: &Query,
        from: &Collection,
        changes: &[ChangeBatch],
    ) {
        let mut bytes = 0;
        for changes in changes {
            match changes.project(&self.columns) {
                Ok(part) => bytes += delivery.parts.push_mut((self.source, part)).1.bytes(),
                Err(error) => return query.fail(error),
            }
        }
        delivery.leases.push(query.lease(from, bytes));
    }
}

impl Collection {
    /// Those that are running.
    pub(in crate::runtime) fn subscribers(&self) -> Vec<(Arc<Query>, Arc<Subscriber>)> {
        let state = self.state.lock();
        state.subscribers.iter().filter_map(|subscriber| Some((subscriber.running()?, subscriber.clone()))).collect()
    }

    /// Whether a commit to it should wait for a reader that is far behind, its own or a view's.
    pub fn is_held_up(self: &Arc<Self>) -> bool {
        let mut reached = vec![self.clone()];
        let mut visited = 0;
        while let Some(collection) = reached.get(visited).cloned() {
            if collection.backlog.is_spent() {
                return true;
            }
            for (query, _) in collection.subscribers() {
                let readers = query.members().into_iter().chain([query]);
                for view in readers.filter_map(|reader| reader.sink.collection().cloned()) {
                    if view.has_subscribers() && !reached.iter().any(|other| Arc::ptr_eq(other, &view)) {
                        reached.push(view);
                    }
                }
            }
            visited += 1;
        }
        false
    }

    fn has_subscribers(&self) -> bool {
        !self.state.lock().subscribers.is_empty()
    }

    /// Gives the rows that a new query starts with. Its first delivery awaits a view that has yet to show the present
    /// epoch.
    pub(in crate::runtime) fn subscribe(
        &self,
        query: &Query,
        subscriber: Subscriber,
        is_resumed: bool,
        _: &Now,
    ) -> Result<Option<Version>> {
        let mut state = self.state.lock();
        if let Some(error) = self.failure(&state.status).filter(|_| !is_resumed) {
            return Err(error);
        }
        if matches!(state.status, Status::Finished) {
            query.intake.lock().end_collection(subscriber.source);
        } else if !is_resumed && !state.expected.is_empty() {
            query.intake.lock().await_first(subscriber.source);
        }
        let is_reading = |other: &Arc<Subscriber>| other.running().is_some_and(|query| !query.is_hosted());
        state.subscribers.retain(is_reading);
        state.subscribers.push(Arc::new(subscriber));
        Ok(state.rows.as_ref().filter(|_| !is_resumed).map(|rows| rows.latest.clone()))
    }

    /// Gives subscribers a view's changes in an epoch that they were told of. `next` is the first that it still expects.
    pub(super) fn pass_on(&self, changes: &[ChangeBatch], next: Option<Epoch>) {
        for (query, subscriber) in self.subscribers() {
            let mut news = Delivery::default();
            subscriber.add_to(&mut news, &query, self, changes);
            let mut intake = query.intake.lock();
            if !query.control.is_stopped() {
                intake.receive(subscriber.source, news, next);
            }
            drop(intake);
            query.control.wake();
        }
    }
}
