//! The statements of a source: a database, whose tables become tables here under the source's name.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::Session;
use super::listing::{table, texts};
use crate::catalog::{Origin, Relation, ReplicationOptions, Upstream};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::connector::postgres::{Shape, Subscription, wait};
use crate::coordinator::Coordinator;
use crate::coordinator::checkpointer::Definer;
use crate::coordinator::registry::Entry;
use crate::coordinator::replication::{self, Replicator, SourceReport};
use crate::coordinator::watcher::TICK;
use crate::dataflow::{Collection, Query};
use crate::persist::Record;
use crate::repr::json::is_json;
use crate::repr::types::{INTERVAL, holds};
use crate::sql::{Kind, Name, OptionValue};

/// A source that has been checked against its database.
pub(super) struct PlannedSource {
    pub source: Entry,
    pub tables: Vec<Entry>,
    pub subscription: Subscription,
}

impl Session {
    pub(super) fn plan_source(
        &self,
        name: &Name,
        options: &[(Name, OptionValue)],
        token: &str,
    ) -> Result<PlannedSource> {
        let options = ReplicationOptions::parse(options, &self.base)?;
        self.check_policy(|policy| policy.check_database(&options.database))?;
        let subscription = Subscription::new(&name.text, token, options);
        let shapes = wait(&|| self.watcher.check().is_err(), subscription.survey())?;
        let mut tables = Vec::new();
        for (at, shape) in shapes.iter().enumerate() {
            if let Some(other) = shapes[..at].iter().find(|other| other.name == shape.name) {
                let [first, second] = [other, shape].map(Shape::quoted_name);
                let error = Error::new(format!("{first} and {second} would both be `{name}.{}`", shape.name));
                return Err(error.help("make a source for each schema"));
            }
            let (schema, upstream) = shape.define()?;
            let entry = self.replicated_table(&name.text, schema, upstream)?;
            for column in &shape.generated {
                let table = &entry.relation.name;
                let notice =
                    format!("`{table}` has no column `{column}`, since the database does not send generated columns");
                self.new_diagnostics().warn(notice);
            }
            tables.push(entry);
        }
        self.coordinator.mark_uncopied(&tables);
        Ok(PlannedSource { source: self.source_entry(&name.text)?, tables, subscription })
    }

    /// Its rows are its position.
    pub(super) fn source_entry(&self, name: &str) -> Result<Entry> {
        let schema = replication::schema();
        let collection = Collection::table(name, &schema, &[0], &self.coordinator.memory.open_account())?;
        let relation = Arc::new(Relation::plain(name, Kind::Source, schema, Origin::Statements));
        Ok(Entry { relation, collection: Some(collection), query: None })
    }

    pub(super) fn replicated_table(&self, source: &str, schema: SchemaRef, upstream: Upstream) -> Result<Entry> {
        let name = format!("{source}.{}", upstream.name);
        let collection = Collection::table(&name, &schema, &upstream.key, &self.coordinator.memory.open_account())?;
        // Equal values of these can differ as they are stored, so no query may look a row up by them.
        let is_loose = |&at: &usize| holds(schema.field(at).data_type(), &|part| is_json(part) || *part == INTERVAL);
        let relation = Relation {
            primary_key: if upstream.key.iter().any(is_loose) { Vec::new() } else { upstream.key.clone() },
            upstream: Some(upstream),
            depends_on: vec![source.to_owned()],
            ..Relation::plain(&name, Kind::Table, schema, Origin::Statements)
        };
        Ok(Entry { relation: Arc::new(relation), collection: Some(collection), query: None })
    }

    /// Starts the sources that a data folder has brought back.
    pub(super) fn resume_sources(coordinator: &Arc<Coordinator>) -> Result<()> {
        let Some(checkpointer) = &coordinator.checkpointer else { return Ok(()) };
        let is_source = |entry: &&Entry| entry.relation.kind == Kind::Source;
        let sources: Vec<Entry> = coordinator.registry.lock().entries().filter(is_source).cloned().collect();
        for source in sources {
            let record =
                checkpointer.record_of(&source.relation).ok_or_else(|| Error::dropped(&source.relation.name))?;
            let session = Self::as_creator_of(&record, &checkpointer.folder, coordinator)?;
            coordinator.start_source(&source, session.subscription_of(&record))?;
        }
        Ok(())
    }

    fn subscription_of(&self, record: &Record) -> Result<Subscription> {
        let definition = record.definition()?.ok_or_else(|| Error::internal("a source has no definition"))?;
        let options = ReplicationOptions::parse(definition.options(), &self.base)?;
        Ok(Subscription::new(&record.name, &record.token, options))
    }

    fn replicators(&self) -> Vec<Arc<Replicator>> {
        self.coordinator.replicators.lock().clone()
    }

    fn await_source(&self, is_done: impl Fn() -> Result<bool>) -> Result<()> {
        while !is_done()? {
            self.back_off(TICK / 10)?;
        }
        Ok(())
    }

    /// Whether it is a source's table, whose first copy is not complete.
    pub(super) fn is_loading(&self, relation: &Relation) -> Result<bool> {
        let replicator = relation.source_name().and_then(|source| self.coordinator.replicator(source));
        replicator.map_or(Ok(false), |replicator| Ok(!replicator.is_loaded()?))
    }

    /// Also waits for a view of whole transactions to catch up, since it goes through parts of them until then.
    pub(super) fn await_loading(&self, relation: &Relation) -> Result<()> {
        let view = self.registry().find(&relation.name).and_then(|entry| entry.query.clone());
        let view = view.filter(|view| view.takes_whole_transactions());
        self.await_source(|| Ok(!self.is_loading(relation)? && view.as_deref().is_none_or(Query::has_caught_up)))
    }

    /// Returns once every source has what its database has committed by now. Gives an error that stands in one.
    pub(super) fn catch_up_sources(&self) -> Result<Option<Error>> {
        let questions: Vec<_> =
            self.replicators().into_iter().map(|replicator| (replicator.ask(), replicator)).collect();
        for (question, replicator) in &questions {
            self.await_source(|| replicator.has_answered(*question))?;
        }
        Ok(questions.iter().find_map(|(_, replicator)| replicator.standing_error()))
    }

    /// `ALTER SOURCE name RESUME`
    pub(super) fn resume_source(&self, name: &Name, if_exists: bool) -> Result<String> {
        let Some(replicator) = self.coordinator.replicator(&name.text) else {
            let missing =
                Error::new(format!("there is no source `{name}`")).of(SqlState::UnknownRelation).at(name.span);
            return if if_exists { Ok(format!("there is no source {name}")) } else { Err(missing) };
        };
        let question = replicator.ask_to_restart();
        self.await_source(|| replicator.has_answered(question))?;
        self.note_seen(self.coordinator.runtime.clock.lock().epoch);
        replicator.standing_error().map_or_else(|| Ok(format!("resumed source {name}")), Err)
    }

    pub(super) fn show_sources(&self) -> Result<RecordBatch> {
        let mut all = self.replicators();
        all.sort_by(|one, other| one.source.name.cmp(&other.source.name));
        let reports: Vec<SourceReport> = all.iter().map(|replicator| replicator.report()).collect();
        let subscriptions = || all.iter().map(|replicator| replicator.subscription.as_ref().ok());
        let copied = reports.iter().map(|report| report.copied_rows.map(|rows| rows as i64));
        table([
            texts("name", all.iter().map(|replicator| Some(&replicator.source.name))),
            texts("database", subscriptions().map(|own| Some(format!("{:?}", own?.options.database)))),
            texts("slot", subscriptions().map(|own| Some(&own?.slot))),
            texts("state", reports.iter().map(|report| Some(report.state))),
            texts("position", reports.iter().map(|report| report.lsn.map(|lsn| lsn.to_string()))),
            ("copied_rows", Arc::new(copied.collect::<arrow::array::Int64Array>())),
            texts("error", reports.iter().map(|report| report.error.as_ref().map(Error::message))),
        ])
    }

    pub(super) fn take_source_notices(&self) -> Vec<String> {
        let notices_of = |replicator: Arc<Replicator>| {
            let subject = format!("source `{}`", replicator.source.name);
            let notices = replicator.diagnostics.take_notices().into_iter();
            notices
                .map(move |notice| if notice.starts_with(&subject) { notice } else { format!("{subject}: {notice}") })
        };
        self.replicators().into_iter().flat_map(notices_of).collect()
    }
}
