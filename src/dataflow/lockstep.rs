//! Lets a connector put the changes of several streams in one epoch of the clock.
//!
//! Each stream's rows are kept by a query, whose source gives only what its connector has released. The connector
//! announces an epoch to those queries, and each takes it at a [`Stop`](crate::connector::Stop) behind the last of its
//! changes. Their readers await them all, as they await views.

use std::any::Any;
use std::sync::{Arc, Weak};

use super::query::Query;
use crate::connector::Lockstep;

struct RowsQuery {
    query: Weak<Query>,
    source: usize,
}

impl Lockstep for RowsQuery {
    fn is_held_up(&self) -> bool {
        self.query.upgrade().is_some_and(|query| query.sink.collection().is_some_and(|rows| rows.is_held_up()))
    }

    fn begin_epoch(&self, all: &[&dyn Lockstep]) {
        let queries = all.iter().filter_map(|&other| (other as &dyn Any).downcast_ref::<Self>());
        let queries: Vec<_> = queries.filter_map(|own| Some((own.query.upgrade()?, own.source))).collect();
        let Some((first, _)) = queries.first() else { return };
        let mut now = first.clock.lock();
        let mut announcement = now.next_epoch();
        for (query, source) in &queries {
            if let Some(delivery) = announcement.reach(query) {
                delivery.stops.push(*source);
            }
        }
        announcement.send();
    }
}

impl Query {
    pub(super) fn join_lockstep(self: &Arc<Self>) {
        if let Some((source, tether)) = &self.upstream.in_lockstep {
            tether.set_lockstep(Box::new(RowsQuery { query: Arc::downgrade(self), source: *source }));
        }
    }

    /// Whether its result comes from a stream that shows only whole transactions. It shows parts of them until it has
    /// caught up, which it must do again after each restart.
    pub fn takes_whole_transactions(&self) -> bool {
        self.upstream.has_lockstep
    }

    /// Whether it is working an epoch in that its connector has begun. Its readers take nothing until that is done.
    pub(super) fn is_within_lockstep(&self) -> bool {
        self.upstream.in_lockstep.as_ref().is_some_and(|(source, _)| self.scheduler.lock().has_stop(*source))
    }
}
