//! Passes a collection's rows, and then its changes, to the queries that follow it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Collection;
use crate::common::error::Result;
use crate::dataflow::clock::{Announcement, Now};
use crate::dataflow::control::Status;
use crate::dataflow::errors::ErrorSummary;
use crate::dataflow::query::Query;
use crate::dataflow::scheduler::Delivery;
use crate::repr::change::{ChangeBatch, Epoch};
use crate::state::{Transition, Version};

/// One source of a query, which a collection gives these columns to.
pub(in crate::dataflow) struct Subscriber {
    pub query: Weak<Query>,
    pub source: usize,
    pub columns: Vec<usize>,
    /// Whether it is given transitions instead. One that imports takes whole rows until it has been restored.
    pub takes_versions: AtomicBool,
    pub follows_time: bool,
    /// What it was last told of a view's errors.
    pub errors: Mutex<Option<Arc<ErrorSummary>>>,
    /// Whether it has been restored, and may know other errors of a table than those.
    has_saved_errors: AtomicBool,
}

impl Subscriber {
    pub(in crate::dataflow) fn new(query: &Arc<Query>, source: usize, columns: &[usize], is_resumed: bool) -> Self {
        let imports = query.imports(source);
        let columns = match query.plan.sources[source].read().filter(|_| imports) {
            Some((relation, _)) => (0..relation.schema.fields().len()).collect(),
            None => columns.to_vec(),
        };
        Self {
            query: Arc::downgrade(query),
            source,
            columns,
            follows_time: query.plan.sources[source].view_time().is_some(),
            errors: Mutex::default(),
            has_saved_errors: AtomicBool::new(is_resumed),
            takes_versions: AtomicBool::new(imports && !is_resumed),
        }
    }

    pub(super) fn tell_of_errors(&self, delivery: &mut Delivery, errors: Option<Arc<ErrorSummary>>) {
        if std::mem::replace(&mut *self.errors.lock(), errors.clone()) != errors {
            delivery.errors.push((self.source, errors));
        }
    }

    pub(super) fn running(&self) -> Option<Arc<Query>> {
        self.query.upgrade().filter(|query| !query.control.is_stopped())
    }

    pub(in crate::dataflow) fn add_to(
        &self,
        delivery: &mut Delivery,
        query: &Query,
        from: &Collection,
        (changes, transition): (&[ChangeBatch], Option<&Transition>),
    ) {
        self.tell_of_errors(delivery, from.latest_errors());
        delivery.watermarks.extend(self.follows_time.then(|| (self.source, from.state.lock().watermark)));
        if let Some(transition) = transition.filter(|_| self.takes_versions.load(SeqCst)) {
            if transition.changes() > 0 {
                delivery.transitions.push((self.source, transition.clone()));
            }
            return delivery.leases.push(query.lease(from, changes.iter().map(ChangeBatch::bytes).sum()));
        }
        let mut bytes = 0;
        for changes in changes {
            match changes.project(&self.columns) {
                Ok(part) => bytes += delivery.parts.push_mut((self.source, part)).1.bytes(),
                Err(error) => return query.fail(error),
            }
        }
        let lease = query.lease(from, bytes);
        // Nothing holds a database's transaction back, however large it is.
        if !query.takes_whole_transactions() || !from.backlog.is_spent_twice() {
            return delivery.leases.push(lease);
        }
        delivery.leases.push(lease.counted(&query.account));
    }

    /// For a table's changes that are too many to hold.
    pub(in crate::dataflow) fn add_unread_to(
        &self,
        delivery: &mut Delivery,
        query: &Query,
        from: &Collection,
        unread: &Transition,
    ) {
        match self.takes_versions.load(SeqCst) {
            true => delivery.transitions.push((self.source, unread.clone())),
            false => delivery.unread.push((self.source, unread.clone())),
        }
        let row_bytes = unread.new.bytes() / unread.new.rows().max(unread.changes());
        delivery.leases.push(query.lease(from, row_bytes * unread.changes()));
    }
}

impl Collection {
    /// Tells a table's subscribers of the errors that stand beside it from this epoch on.
    pub(in crate::dataflow) fn announce_errors(&self, errors: &Option<Arc<ErrorSummary>>, epoch: &mut Announcement) {
        if let Some(rows) = &mut self.state.lock().rows {
            rows.latest_errors.clone_from(errors);
        }
        for (query, subscriber) in self.subscribers() {
            let is_news = subscriber.has_saved_errors.load(SeqCst) || *subscriber.errors.lock() != *errors;
            if let Some(delivery) = is_news.then(|| epoch.reach(&query)).flatten() {
                subscriber.has_saved_errors.store(false, SeqCst);
                subscriber.errors.lock().clone_from(errors);
                delivery.errors.push((subscriber.source, errors.clone()));
            }
        }
    }

    /// Those that are running.
    pub(in crate::dataflow) fn subscribers(&self) -> Vec<(Arc<Query>, Arc<Subscriber>)> {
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
                if let Some(view) = query.sink.collection()
                    && view.has_subscribers()
                    && !reached.iter().any(|other| Arc::ptr_eq(other, view))
                {
                    reached.push(view.clone());
                }
            }
            visited += 1;
        }
        false
    }

    fn has_subscribers(&self) -> bool {
        !self.state.lock().subscribers.is_empty()
    }

    /// Gives the rows that a new query starts with, unless it imports them. Its first delivery awaits a view that has yet to show the present
    /// epoch.
    pub(in crate::dataflow) fn subscribe(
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
            query.scheduler.lock().end_collection(subscriber.source);
        } else if !is_resumed && !state.expected.is_empty() {
            query.scheduler.lock().await_first(subscriber.source);
        }
        if let Some((rows, first)) =
            state.rows.as_ref().zip(query.scheduler.lock().inbox.front_mut()).filter(|_| !is_resumed)
        {
            subscriber.tell_of_errors(first, rows.latest_errors.clone());
            first.watermarks.extend(subscriber.follows_time.then_some((subscriber.source, state.watermark)));
        }
        state.subscribers.retain(|other| other.running().is_some());
        let mut first = state.rows.as_ref().filter(|_| !is_resumed).map(|rows| rows.latest.clone());
        if let Some(version) = first.take_if(|_| query.imports(subscriber.source)) {
            query.scheduler.lock().start_with(subscriber.source, version);
        }
        state.subscribers.push(Arc::new(subscriber));
        Ok(first)
    }

    /// Gives subscribers a view's changes in an epoch that they were told of. `next` is the first that it still expects.
    pub(super) fn pass_on(&self, changes: &[ChangeBatch], transition: &Transition, next: Option<Epoch>) {
        for (query, subscriber) in self.subscribers() {
            let mut news = Delivery::default();
            subscriber.add_to(&mut news, &query, self, (changes, Some(transition)));
            let mut scheduler = query.scheduler.lock();
            let received =
                if query.control.is_stopped() { Ok(()) } else { scheduler.receive(subscriber.source, news, next) };
            drop(scheduler);
            if let Err(error) = received {
                query.fail(error);
            }
            query.control.wake();
        }
    }
}
