//! Puts the batches of live sources on the engine's clock.
//!
//! A query cuts its own epochs from a topic or from followed files, and nothing is recorded of those. Only a read that
//! must see several queries at the same offsets makes an epoch for them. Each takes it at a [`Stop`] of its source.

use std::sync::Arc;

use super::clock::Clock;
use super::collection::{Collection, Read};
use super::query::{Input, Query};
use crate::catalog::{Relation, SourceOptions};
use crate::connector::{Offsets, Stop, Tether, place_stops};
use crate::plan::Plan;

/// One query's reading of a topic or of followed files.
#[derive(Clone)]
pub struct LiveSource {
    pub query: Arc<Query>,
    source: usize,
    pub tether: Arc<Tether>,
}

impl LiveSource {
    /// Whether its query has published all that it has read.
    pub fn is_published(&self) -> bool {
        self.query.control.completed() >= self.query.scheduler.lock().epochs_opened()
    }
}

/// What a query's result comes from, also through views.
#[derive(Default)]
pub(super) struct Upstream {
    own: Vec<(usize, Arc<Tether>)>,
    others: Vec<LiveSource>,
    /// The queries that keep the rows of its keyed streams, each with the columns that it reads.
    pub streams: Vec<(Arc<Query>, Vec<usize>)>,
    /// Its own source that goes in [lockstep](super::lockstep), and whether it or a view that it reads has one.
    pub in_lockstep: Option<(usize, Arc<Tether>)>,
    pub has_lockstep: bool,
    /// Whether it or a view that it reads follows a topic or files.
    pub is_live: bool,
}

impl Upstream {
    pub(super) fn of(plan: &Plan, inputs: &[Input]) -> Self {
        let is_endless = |(relation, _): (&Arc<Relation>, _)| relation.source().is_some_and(SourceOptions::is_endless);
        let mut upstream = Self { is_live: plan.continuous && plan.reads().any(is_endless), ..Self::default() };
        for (number, input) in inputs.iter().enumerate() {
            // A rate is each query's own.
            let is_paced = || plan.sources[number].read().and_then(|(read, _)| read.source()?.rate).is_some();
            match input {
                Input::Reader { source, .. }
                    if let Some(tether) = source.tether().filter(|own| own.is_in_lockstep()) =>
                {
                    upstream.in_lockstep = Some((number, tether));
                    upstream.has_lockstep = true;
                }
                Input::Reader { source, .. } if !is_paced() => {
                    let tether = source.tether().filter(|tether| tether.ingestion.is_some());
                    upstream.own.extend(tether.map(|tether| (number, tether)));
                }
                Input::Subscription { producer: Some(producer), columns, .. } => {
                    producer.add_live_sources(&mut upstream.others);
                    upstream.has_lockstep |= producer.upstream.has_lockstep;
                    upstream.is_live |= producer.upstream.is_live;
                    if producer.diagnostics.relay().is_some() {
                        upstream.streams.push((producer.clone(), columns.clone()));
                    }
                }
                _ => {}
            }
        }
        upstream
    }
}

impl Query {
    /// Adds those that its result comes from, and that are being read in this process alone.
    pub fn add_live_sources(self: &Arc<Self>, found: &mut Vec<LiveSource>) {
        let own = self.upstream.own.iter().cloned();
        let own = own.map(|(source, tether)| LiveSource { query: self.clone(), source, tether });
        for live in own.chain(self.upstream.others.iter().cloned()) {
            let is_read_here = live.query.peers.is_none() && !live.query.is_stopping();
            if is_read_here && !found.iter().any(|other| Arc::ptr_eq(&other.tether, &live.tether)) {
                found.push(live);
            }
        }
    }

    /// Has it meet what the readings of its keyed streams meet, as if they were its own.
    pub(super) fn listen_to_streams(self: &Arc<Self>) {
        self.join_lockstep();
        for (stream, columns) in &self.upstream.streams {
            let query = Arc::downgrade(self);
            self.diagnostics.read_through(&stream.diagnostics, columns, move |error| {
                if let Some(query) = query.upgrade() {
                    query.fail(error);
                }
            });
        }
    }

    /// Whether it waits for something outside plait, or for a query that reads it.
    pub fn is_held_up(&self) -> bool {
        self.diagnostics.wait().is_some() || self.sink.collection().is_some_and(|view| view.backlog.is_spent())
    }

    /// Whether its readers have room for more. On its way to a stop it goes further, since they take nothing until it
    /// is there, but not without limit.
    pub(super) fn readers_have_room(&self) -> bool {
        let Some(backlog) = self.sink.collection().map(|view| &view.backlog).filter(|own| own.is_spent()) else {
            return true;
        };
        if self.is_within_lockstep() {
            return true;
        }
        let scheduler = self.scheduler.lock();
        let mut awaited = self.upstream.own.iter().filter(|(source, _)| scheduler.has_stop(*source)).peekable();
        if !backlog.is_spent_twice() {
            return awaited.peek().is_some();
        }
        for (_, tether) in awaited {
            tether.miss_stops();
        }
        false
    }

    /// The deletes that found no row, also in the keyed streams that it reads.
    pub fn dropped_deletes(&self) -> u64 {
        let streams = self.upstream.streams.iter().map(|(stream, _)| &**stream);
        streams.chain([self]).map(|query| query.total(|meter| &meter.dropped)).sum()
    }
}

/// Some readers of one source, and the least offsets at which they may be seen.
pub struct Alignment {
    pub readers: Vec<LiveSource>,
    pub least: Option<Offsets>,
}

impl Clock {
    /// Reads collections as of a new epoch, in which the readers of each source are at the same offsets unless one of
    /// the stops is missed. There are no stops for readers whose offsets cannot be compared.
    pub fn read_aligned(&self, collections: &[Arc<Collection>], sources: &[Alignment]) -> (Vec<Read>, Vec<Arc<Stop>>) {
        let mut now = self.lock();
        let mut announcement = now.next_epoch();
        let mut stops = Vec::new();
        for Alignment { readers, least } in sources {
            let readers: Vec<_> = readers.iter().filter(|live| announcement.reach(&live.query).is_some()).collect();
            let placed = place_stops(&readers.iter().map(|live| &*live.tether).collect::<Vec<_>>(), least.as_ref());
            for (live, stop) in readers.into_iter().zip(placed) {
                if let Some(delivery) = announcement.reach(&live.query) {
                    delivery.stops.push(live.source);
                }
                stops.push(stop);
            }
        }
        let epoch = announcement.send().epoch;
        (collections.iter().map(|collection| collection.read(epoch)).collect(), stops)
    }
}
