//! One relation, as the checkpointer of the data folder sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::outbox::Outbox;
use crate::catalog::{Origin, Relation};
use crate::connector::ConsumerGroups;
use crate::coordinator::NewRelation;
use crate::coordinator::registry::Entry;
use crate::dataflow::{InputCount, Query, Status};
use crate::exec::StateHandle;
use crate::persist::{Checkpoint, LogSummary, Record, RelationId};
use crate::sql::Kind;
use crate::state::Checkpointable;

pub(super) struct DurableRelation {
    pub id: RelationId,
    pub record: Record,
    pub entry: Entry,
    pub interval: Duration,
    /// The materialized views that its query reads.
    pub views: Vec<Arc<DurableRelation>>,
    /// The tables and streams whose commits change it, other than through a materialized view.
    pub logged_inputs: Vec<RelationId>,
    pub outbox: Option<Outbox>,
    pub consumer_groups: ConsumerGroups,
    pub progress: Mutex<Progress>,
}

pub(super) struct Progress {
    /// `None` until its first.
    pub checkpoint: Option<Checkpoint>,
    /// Its query's, as of that checkpoint.
    pub version: InputCount,
    /// Whether changes were captured that did not reach the disk, so that only the whole state will do.
    pub is_spoilt: bool,
    /// When a checkpoint was last tried, and whether its query had finished by then.
    pub tried: (Instant, bool),
}

impl DurableRelation {
    pub(super) fn new(
        id: RelationId,
        record: Record,
        made: NewRelation,
        interval: Duration,
        others: &BTreeMap<RelationId, Arc<Self>>,
    ) -> Self {
        let NewRelation { entry, outbox, .. } = made;
        let progress = Mutex::new(Progress {
            checkpoint: None,
            version: InputCount::default(),
            is_spoilt: false,
            tried: (Instant::now(), false),
        });
        let mut logged_inputs =
            Vec::from_iter(matches!(record.kind, Kind::Table | Kind::Stream | Kind::Source).then_some(id));
        let planned: Vec<&Arc<Relation>> = entry.query.iter().flat_map(|query| query.plan.relations()).collect();
        let inputs: Vec<&Arc<Self>> = if planned.is_empty() {
            // A name that is being given to another relation is the later one's.
            record.reads.iter().filter_map(|name| others.values().rfind(|other| other.record.name == *name)).collect()
        } else {
            // Their records have the names from before any rename.
            others.values().filter(|other| planned.iter().any(|read| read.is(&other.entry.relation))).collect()
        };
        logged_inputs.extend(inputs.iter().filter(|read| read.query().is_none()).flat_map(|read| &read.logged_inputs));
        logged_inputs.sort_unstable();
        logged_inputs.dedup();
        let mut member = Self {
            id,
            record,
            entry,
            interval,
            views: Vec::new(),
            logged_inputs,
            outbox,
            consumer_groups: ConsumerGroups::default(),
            progress,
        };
        let is_read =
            |other: &&Arc<Self>| other.query().is_some() && member.reads(|read| read.is(&other.entry.relation));
        member.views = others.values().filter(is_read).cloned().collect();
        member
    }

    fn reads(&self, test: impl Fn(&Relation) -> bool) -> bool {
        self.query().is_some_and(|query| query.plan.reads().any(|(relation, _)| test(relation)))
    }

    pub(super) fn query(&self) -> Option<&Arc<Query>> {
        self.entry.query.as_ref()
    }

    pub(super) fn is_table(&self) -> bool {
        self.query().is_none() && self.entry.collection.as_ref().is_some_and(|collection| collection.store().is_some())
    }

    pub(super) fn reads_log(&self) -> bool {
        self.is_table() || self.reads(|relation| matches!(relation.origin, Origin::Statements))
    }

    pub(super) fn has_finished(&self) -> bool {
        self.query().is_some_and(|query| matches!(query.status().0, Status::Finished))
    }

    /// Whether it, or a view that it reads, takes no commits until it has read a table.
    pub(super) fn is_loading(&self) -> bool {
        self.query().is_some_and(|query| query.is_reading_tables()) || self.views.iter().any(|view| view.is_loading())
    }

    /// Whether it is a query whose next checkpoint would be a sound one, and could differ from its last.
    pub(super) fn is_live(&self) -> bool {
        match self.query().map(|query| query.status().0) {
            Some(Status::Running) => true,
            Some(Status::Finished) => self.progress.lock().checkpoint.as_ref().is_none_or(|saved| !saved.is_finished),
            _ => false,
        }
    }

    /// It counts as changed if it keeps a closed log from being removed.
    pub(super) fn has_changed(&self, closed_logs: &LogSummary) -> bool {
        let has_finished = self.has_finished();
        let progress = self.progress.lock();
        let is_ahead = match self.query() {
            Some(query) => has_finished || query.version() != progress.version,
            None => self.rows().is_some_and(|rows| rows.state.unsaved() != Some(0)),
        };
        is_ahead
            || progress.is_spoilt
            || progress
                .checkpoint
                .as_ref()
                .is_none_or(|saved| saved.reads_log && closed_logs.changes_after(&self.logged_inputs, saved.commit))
    }

    /// The end of the pieces that a checkpoint has, if any of them has not been published.
    pub(super) fn unpublished(&self) -> Option<(&Outbox, u64)> {
        let (outbox, end) = (self.outbox.as_ref()?, self.progress.lock().checkpoint.as_ref()?.pieces.end);
        (outbox.staging.pieces().first < end).then_some((outbox, end))
    }

    fn rows(&self) -> Option<StateHandle> {
        let store: Arc<dyn Checkpointable> =
            self.entry.collection.clone().filter(|collection| collection.store().is_some())?;
        let name = self.query().map_or("rows".into(), |query| query.plan.state_id().piece("rows"));
        Some(StateHandle::central(name, store))
    }

    /// Its rows, and then its operators' state unless it has finished.
    pub(super) fn state_handles(&self, is_finished: bool) -> Vec<StateHandle> {
        self.rows()
            .into_iter()
            .chain(self.query().filter(|_| !is_finished).into_iter().flat_map(|query| query.state_handles()))
            .collect()
    }
}
