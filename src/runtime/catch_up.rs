//! Finds out when a query's result shows what its sources held at some moment. That comes true even if input never
//! stops coming.

use std::sync::Arc;

use super::query::Query;
use crate::change::Epoch;
use crate::connector::Tether;

pub struct CatchUp {
    /// The query that reads the sources, if it is another.
    host: Option<Arc<Query>>,
    /// What was asked of each source that has no end.
    questions: Vec<(Arc<Tether>, u64)>,
    /// How many deliveries of tables and views it must take in. They are counted at the first test.
    deliveries: Option<usize>,
    /// The epochs before this one must pass the reader's sink.
    awaited: Option<Epoch>,
    /// The watermarks that the last rows set are known only once those are decoded, and so go with a later epoch.
    needs_another: bool,
    /// For a member, the same of its own epochs.
    own: Option<Epoch>,
}

impl CatchUp {
    pub fn ask(query: &Query) -> Self {
        let host = query.host();
        let reader = host.as_deref().unwrap_or(query);
        let questions = reader.intake.lock().endless_tethers().map(|tether| (tether.clone(), tether.ask())).collect();
        let needs_another = !reader.plan.marks.is_empty();
        Self { host, questions, deliveries: None, awaited: None, needs_another, own: None }
    }

    pub fn is_done(&mut self, query: &Query) -> bool {
        let is_done = self.is_read(query) && self.is_shown(query);
        if query.host().map(|host| host.number) != self.host.as_ref().map(|host| host.number) {
            *self = Self::ask(query);
            return query.control.has_concluded();
        }
        is_done || query.control.has_concluded()
    }

    fn is_read(&mut self, query: &Query) -> bool {
        let reader = self.host.as_deref().unwrap_or(query);
        let deliveries = *self.deliveries.get_or_insert_with(|| reader.intake.lock().deliveries());
        loop {
            if self.awaited.is_none() && self.questions.iter().all(|(tether, question)| tether.has_answered(*question))
            {
                self.awaited = reader.intake.lock().epoch_after(deliveries);
            }
            let is_reached = self.awaited.is_some_and(|epoch| reader.control.completed() >= epoch);
            if !is_reached || !std::mem::take(&mut self.needs_another) {
                return is_reached;
            }
            self.awaited = None;
        }
    }

    fn is_shown(&mut self, query: &Query) -> bool {
        let intake = query.intake.lock();
        let Some(membership) = &intake.membership else { return self.host.is_none() && !query.is_hosted() };
        if membership.tap.next_epoch().is_none_or(|next| Some(next) >= self.awaited) {
            self.own.get_or_insert(intake.epoch());
        }
        self.own.is_some_and(|epoch| query.control.completed() >= epoch)
    }
}

impl Query {
    /// Whether it is running on a topic or on followed files.
    pub fn reads_endlessly(&self) -> bool {
        let host = self.host();
        !self.control.has_concluded()
            && host.as_deref().unwrap_or(self).intake.lock().endless_tethers().next().is_some()
    }
}
