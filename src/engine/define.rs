//! CREATE and DROP.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use sqlparser::ast;

use super::Session;
use super::registry::Entry;
use crate::catalog::Timing;
use crate::catalog::{Connector, Metadata, Origin, Relation, SinkOptions, SourceOptions};
use crate::connector;
use crate::error::{Error, Result};
use crate::planner::{self, Audience, Plan};
use crate::runtime::{Destination, Feed, Query, Status};
use crate::sql::{self, ColumnDefinition, Definition, Kind, Name};

impl Session {
    pub(super) fn create(&mut self, name: &Name, if_not_exists: bool, definition: Definition) -> Result<String> {
        if name.text.is_empty() || name.text.starts_with("plait.") {
            return Err(Error::new(format!("`{name}` cannot be a name")).at(name.span));
        }
        let existing = self.shared.registry.lock().find(&name.text).map(|entry| entry.relation.kind);
        match existing {
            Some(kind) if if_not_exists => return Ok(format!("{kind} {name} exists already")),
            Some(kind) => return Err(exists_already(kind, name)),
            None => {}
        }
        let entry = match definition {
            Definition::Input(input) => self.define_input(name, input)?,
            Definition::TableAs(query) => self.define_table_as(name, &query)?,
            Definition::View(query) => {
                let plan = self.plan(&query, Audience::Client)?;
                Entry { relation: of_plan(name, Kind::View, &plan, Origin::Inlined(query))?, feed: None, query: None }
            }
            Definition::MaterializedView(query) => self.start_in_background(name, None, &query)?,
            Definition::Sink { options, query } => {
                self.start_in_background(name, Some(&SinkOptions::parse(&options)?), &query)?
            }
        };
        self.register(name, &entry).inspect_err(|_| retire(&entry))?;
        self.sinks.extend((entry.relation.kind == Kind::Sink).then(|| name.text.clone()));
        entry.query.iter().try_for_each(|query| self.watcher.wait(query, Query::has_settled_in))?;
        Ok(format!("created {} {name}", entry.relation.kind))
    }

    /// Another session may have taken the name, or dropped an input, since they were looked up.
    fn register(&self, name: &Name, entry: &Entry) -> Result<()> {
        let mut registry = self.shared.registry.lock();
        if let Some(other) = registry.find(&name.text) {
            return Err(exists_already(other.relation.kind, name));
        }
        if let Some(gone) = entry.relation.depends_on.iter().find(|read| registry.find(read).is_none()) {
            return Err(Error::new(format!("`{gone}` was dropped")));
        }
        registry.entries.push(entry.clone());
        Ok(())
    }

    fn define_input(&mut self, name: &Name, input: sql::Input) -> Result<Entry> {
        let sql::Input { kind, columns, primary_key: key, watermark, mut options } = input;
        let (columns, key, mut timing) = (&columns[..], &key[..], Timing::take(&mut options, watermark.is_some())?);
        let declared = (!columns.is_empty()).then(|| self.declared_schema(columns)).transpose()?;
        let mut source = (!options.is_empty()).then(|| SourceOptions::parse(&options, &timing)).transpose()?;
        columns.iter().try_for_each(|column| note_column(column, source.as_mut()))?;
        let (schema, origin) = match (declared, source) {
            (Some(schema), None) => (schema, Origin::Statements),
            (None, None) => {
                let error = Error::new(format!("{kind} `{name}` has neither columns nor a source")).at(name.span);
                return Err(error.help("list its columns, or add WITH (path = '...')"));
            }
            (declared, Some(mut source)) => {
                let schema = connector::resolve(&name.text, &mut source, declared, key, &self.new_journal())?;
                if key.is_empty()
                    && source.is_debezium()
                    && matches!(&source.connector, Connector::Kafka(kafka) if !kafka.metadata.is_empty())
                {
                    let error =
                        Error::new("with no key, a change finds its row by all its columns, so none can be metadata");
                    return Err(error.help("declare the PRIMARY KEY"));
                }
                (schema, Origin::External(Box::new(source)))
            }
        };
        let primary_key = column_positions(key, &schema)?;
        if let Some((watermark, rule)) = watermark.zip(timing.event_time.as_mut()) {
            if matches!((&origin, kind), (Origin::Statements, Kind::Table)) {
                let error = Error::new("a table that plait keeps has no WATERMARK, since any row of it can change");
                return Err(error.at(watermark.column.span).help("use CREATE STREAM"));
            }
            rule.column = event_time_column(&watermark.column, &schema)?;
            let delay = watermark.delay.as_ref().map_or(Ok(0), |delay| planner::plan_delay(delay, self));
            rule.delay = delay.map_err(|error| error.at(watermark.column.span))?;
        }
        let is_required =
            |at: usize| primary_key.contains(&at) || timing.event_time.is_some_and(|rule| rule.column == at);
        let field = |(at, field): (usize, &Arc<Field>)| {
            Field::clone(field).with_nullable(field.is_nullable() && !is_required(at))
        };
        let schema = Arc::new(Schema::new(schema.fields().iter().enumerate().map(field).collect::<Vec<_>>()));
        let feed = match (&origin, kind) {
            (Origin::Statements, Kind::Table) => Some(Feed::keeping(&name.text, &schema, true, &primary_key)?),
            (Origin::Statements, _) => Some(Feed::stream(&name.text)),
            _ => None,
        };
        let relation = Relation { primary_key, timing, ..Relation::plain(&name.text, kind, schema, origin) };
        Ok(Entry { relation: Arc::new(relation), feed, query: None })
    }

    fn declared_schema(&self, columns: &[ColumnDefinition]) -> Result<SchemaRef> {
        let mut fields: Vec<Field> = Vec::new();
        for ColumnDefinition { name, data_type, not_null, .. } in columns {
            if fields.iter().any(|field| *field.name() == name.text) {
                return Err(Error::new(format!("the column `{name}` is declared twice")).at(name.span));
            }
            let data_type = planner::plan_type(data_type, self).map_err(|error| error.at(name.span))?;
            fields.push(Field::new(&name.text, data_type, !not_null));
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    fn define_table_as(&self, name: &Name, query: &ast::Query) -> Result<Entry> {
        let plan = self.plan(query, Audience::Client)?;
        check_names(&plan.schema)?;
        let typed = |field: &Arc<Field>| {
            (
                field.name().clone(),
                Some(field.data_type().clone()).filter(|found| !found.is_null()).unwrap_or(DataType::Utf8),
            )
        };
        let schema = crate::types::schema_of(plan.schema.fields().iter().map(typed));
        let relation = Relation::plain(&name.text, Kind::Table, schema, Origin::Statements);
        let feed = Feed::keeping(&name.text, &relation.schema, true, &[])?;
        let rows = super::modify::conform(&self.collect(plan)?, &relation)?;
        crate::runtime::Commit::prepare(0, vec![(feed.clone(), crate::state::net_batches(&rows)?)])?.apply()?;
        Ok(Entry { relation: Arc::new(relation), feed: Some(feed), query: None })
    }

    /// A sink, if it has a sink's options, and otherwise a materialized view.
    fn start_in_background(&self, name: &Name, sink: Option<&SinkOptions>, query: &ast::Query) -> Result<Entry> {
        let (kind, journal) = (if sink.is_some() { Kind::Sink } else { Kind::MaterializedView }, Arc::default());
        let plan = self.plan(query, Audience::Background)?;
        let relation = of_plan(
            name,
            kind,
            &plan,
            Origin::Maintained { retracts: plan.retracts(), grows: plan.nodes.last().is_some_and(|root| root.grows) },
        )?;
        let feed =
            (kind != Kind::Sink).then(|| Feed::keeping(&name.text, &plan.schema, plan.retracts(), &[])).transpose()?;
        let writer =
            sink.map_or(Ok(None), |sink| connector::create_writer(sink, &plan.schema, plan.retracts(), &journal))?;
        let query =
            self.start(plan, feed.clone().map_or(Destination::Blackhole, Destination::View), writer, journal)?;
        Ok(Entry { relation, feed, query: Some(query) })
    }

    pub(super) fn drop_relation(&mut self, kind: Kind, name: &Name, if_exists: bool, cascade: bool) -> Result<String> {
        let mut registry = self.shared.registry.lock();
        if if_exists && registry.find(&name.text).is_none() {
            return Ok(format!("there is no {kind} {name}"));
        }
        let found = registry.get(name)?.relation.kind;
        if found != kind && (kind, found) != (Kind::View, Kind::MaterializedView) {
            let error = Error::new(format!("`{name}` is a {found}, not a {kind}")).at(name.span);
            return Err(error.help(format!("use DROP {}", found.to_string().to_uppercase())));
        }
        let dependents = registry.dependents(&name.text);
        if !dependents.is_empty() && !cascade {
            let error = Error::new(format!("`{name}` is read by {}", dependents.join(", "))).at(name.span);
            return Err(error.help("drop those first, or add CASCADE"));
        }
        let is_dropped =
            |entry: &mut Entry| entry.relation.name == name.text || dependents.contains(&entry.relation.name);
        let dropped: Vec<Entry> = registry.entries.extract_if(.., is_dropped).collect();
        drop(registry);
        dropped.iter().rev().for_each(retire);
        for Entry { relation, query, .. } in &dropped {
            query.iter().try_for_each(|query| self.await_closing(&relation.name, query))?;
        }
        let others = if dependents.is_empty() { String::new() } else { format!(", and {}", dependents.join(", ")) };
        Ok(format!("dropped {found} {name}{others}"))
    }
}

/// Tells a source what a column's definition says beyond its type.
fn note_column(column: &ColumnDefinition, mut source: Option<&mut SourceOptions>) -> Result<()> {
    if let (ast::DataType::Timestamp(Some(digits), _) | ast::DataType::Time(Some(digits), _), Some(decoding)) =
        (&column.data_type, source.as_deref_mut().and_then(SourceOptions::decoding_mut))
    {
        let unit = match digits {
            ..=3 => TimeUnit::Millisecond,
            4..=6 => TimeUnit::Microsecond,
            _ => TimeUnit::Nanosecond,
        };
        decoding.column_units.push((column.name.text.clone(), unit));
    }
    let Some(name) = &column.metadata else { return Ok(()) };
    let Some(Connector::Kafka(kafka)) = source.map(|source| &mut source.connector) else {
        return Err(Error::new("only a Kafka topic has METADATA").at(name.span));
    };
    let unknown = || {
        Error::new(format!("a message has no `{name}`"))
            .at(name.span)
            .help("write METADATA FROM 'key', 'partition', 'offset' or 'timestamp'")
    };
    kafka.metadata.push((column.name.text.clone(), Metadata::named(&name.text).ok_or_else(unknown)?));
    Ok(())
}

fn retire(entry: &Entry) {
    entry.query.iter().for_each(|query| query.cancel());
    entry.feed.iter().for_each(|feed| feed.close(&Status::Cancelled));
}

fn exists_already(kind: Kind, name: &Name) -> Error {
    Error::new(format!("there is already a {kind} `{name}`")).at(name.span).help("DROP it first, or add IF NOT EXISTS")
}

fn check_names(schema: &Schema) -> Result<()> {
    let names: Vec<&String> = schema.fields().iter().map(|field| field.name()).collect();
    match names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
        Some((_, name)) => Err(Error::new(format!("two columns are called `{name}`")).help("rename one with AS")),
        None => Ok(()),
    }
}

fn of_plan(name: &Name, kind: Kind, plan: &Plan, origin: Origin) -> Result<Arc<Relation>> {
    if kind != Kind::Sink {
        check_names(&plan.schema)?;
    }
    let (schema, depends_on) = (plan.schema.clone(), plan.depends_on.clone());
    Ok(Arc::new(Relation { depends_on, ..Relation::plain(&name.text, kind, schema, origin) }))
}

fn event_time_column(name: &Name, schema: &Schema) -> Result<usize> {
    let column = column_position(name, schema)?;
    let found = schema.field(column).data_type();
    crate::time::is_timestamp(found).then_some(column).ok_or_else(|| {
        Error::new(format!("`{name}` is a {}, and a WATERMARK needs a TIMESTAMP", crate::types::sql_name(found)))
            .at(name.span)
            .help("declare it TIMESTAMP; as TIMESTAMP(3), it also reads milliseconds since 1970")
    })
}

fn column_position(name: &Name, schema: &Schema) -> Result<usize> {
    schema.index_of(&name.text).map_err(|_| {
        let error = Error::new(format!("there is no column `{name}`")).at(name.span);
        error.suggest(&name.text, schema.fields().iter().map(|field| field.name()))
    })
}

pub(super) fn column_positions(names: &[Name], schema: &Schema) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in names {
        let position = column_position(name, schema)?;
        if positions.contains(&position) {
            return Err(Error::new(format!("the column `{name}` is named twice")).at(name.span));
        }
        positions.push(position);
    }
    Ok(positions)
}
