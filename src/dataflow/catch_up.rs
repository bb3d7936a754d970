//! Finds out when a query's result shows what its sources held at some moment. That comes true even if input never
//! stops coming.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;

use super::query::Query;
use crate::catalog::{Relation, SourceOptions};
use crate::connector::Tether;
use crate::repr::change::Epoch;
use crate::sql::Kind;

/// The nodes say how far they have read, then how far all may go, and then an idle stream follows.
const ROUNDS: usize = 3;

pub struct CatchUp {
    /// What was asked of each source that has no end.
    questions: Vec<(Arc<Tether>, u64)>,
    /// The same of the queries that keep the rows of its keyed streams, which must answer first.
    streams: Vec<(Arc<Query>, CatchUp)>,
    /// How many deliveries of tables and views it must take in. They are counted at the first test.
    deliveries: Option<usize>,
    /// The epochs before this one must pass the sink.
    awaited: Option<Epoch>,
    /// On a cluster, what was asked of the other nodes.
    of_peers: Option<u64>,
    /// How many more epochs it takes for the watermarks that the last rows set to be noted.
    more_epochs: usize,
    /// When it was first seen to have got there.
    reached: Option<Instant>,
}

impl CatchUp {
    pub fn ask(query: &Query) -> Self {
        let questions = query.scheduler.lock().endless_tethers().map(|tether| (tether.clone(), tether.ask())).collect();
        let of_peers = query.scheduler.lock().ask_peers();
        query.control.wake();
        let more_epochs = usize::from(!query.plan.marks.is_empty()) * of_peers.map_or(1, |_| ROUNDS);
        let streams = query.upstream.streams.iter().map(|(own, _)| (own.clone(), Self::ask(own))).collect();
        Self { questions, streams, deliveries: None, awaited: None, of_peers, more_epochs, reached: None }
    }

    /// A sink's keys that were doubled by then must also have become single again, or errors.
    pub fn is_done(&mut self, query: &Query) -> bool {
        self.is_reached(query) && {
            let reached = *self.reached.get_or_insert_with(Instant::now);
            query.is_stopping() || !query.sink.doubled_keys.get().is_some_and(|keys| keys.is_undecided(reached))
        }
    }

    fn is_reached(&mut self, query: &Query) -> bool {
        self.streams.retain_mut(|(stream, catch_up)| !catch_up.is_reached(stream));
        (self.streams.is_empty() && self.is_read(query)) || query.control.has_concluded() || query.control.has_ended()
    }

    fn is_read(&mut self, query: &Query) -> bool {
        let deliveries = *self.deliveries.get_or_insert_with(|| query.scheduler.lock().deliveries());
        loop {
            if self.awaited.is_none() && self.questions.iter().all(|(tether, question)| tether.has_answered(*question))
            {
                let scheduler = query.scheduler.lock();
                self.awaited = scheduler
                    .epoch_after(deliveries)
                    .filter(|_| self.of_peers.is_none_or(|question| scheduler.have_peers_answered(question)));
            }
            let is_reached = self.awaited.is_some_and(|epoch| query.control.completed() >= epoch);
            if !is_reached || self.more_epochs == 0 {
                return is_reached;
            }
            (self.awaited, self.more_epochs) = (None, self.more_epochs - 1);
            // Only an epoch shows whether another node has news.
            if self.of_peers.is_some() {
                query.scheduler.lock().time.is_behind = true;
                query.control.wake();
            }
        }
    }
}

/// A new view or sink on its way to what its sources held when it was created.
pub(super) struct Hydration {
    is_done: AtomicBool,
    /// The views that it reads, which must get there first, and what was asked of its own sources.
    awaited: Mutex<(Vec<Arc<Query>>, Option<CatchUp>)>,
}

impl Hydration {
    pub(super) fn after(views: Vec<Arc<Query>>) -> Self {
        Self { is_done: AtomicBool::new(false), awaited: Mutex::new((views, None)) }
    }

    pub(super) fn finish(&self) {
        self.is_done.store(true, SeqCst);
        *self.awaited.lock() = Default::default();
    }
}

impl Query {
    pub(super) fn begin_catching_up(&self) {
        if self.sink.has_client() {
            return self.hydration.finish();
        }
        if self.paced_sources().next().is_none() {
            self.hydration.awaited.lock().1 = Some(CatchUp::ask(self));
        }
    }

    fn paced_sources(&self) -> impl Iterator<Item = &Arc<Relation>> {
        let relations = self.plan.reads().map(|(relation, _)| relation);
        relations.filter(|relation| relation.source().is_some_and(|source| source.rate.is_some()))
    }

    /// Whether its result has shown what its sources held when it was created. A source with a `rate` counts as live, and
    /// so do the streams that are read in step with it. Nothing says when this comes true: it must be asked again.
    pub fn has_caught_up(&self) -> bool {
        if self.hydration.is_done.load(SeqCst) {
            return true;
        }
        let is_done = self.control.has_concluded() || {
            let (views, catch_up) = &mut *self.hydration.awaited.lock();
            views.retain(|view| !view.has_caught_up());
            views.is_empty()
                && match catch_up {
                    Some(catch_up) => catch_up.is_reached(self),
                    None if self.is_reading_tables() && self.paced_sources().all(|it| it.kind != Kind::Table) => false,
                    // An aggregate has no row before its first epoch.
                    None => self.control.completed() > 0,
                }
        };
        if is_done {
            self.hydration.finish();
        }
        is_done
    }

    /// Whether it is running on a topic or on followed files.
    pub fn reads_endlessly(&self) -> bool {
        let is_endless = |(relation, _): (&Arc<Relation>, _)| relation.source().is_some_and(SourceOptions::is_endless);
        !self.control.has_concluded()
            && self.plan.continuous
            && (self.plan.reads().any(is_endless) || !self.upstream.streams.is_empty())
    }
}
