//! Makes a stream or a table from its columns and options.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef, TimeUnit};
use sqlparser::ast;
use sqlparser::ast::ArrayElemTypeDef::{AngleBracket, Parenthesis, SquareBracket};

use super::Session;
use crate::catalog::{Connector, Metadata, Origin, Relation, SourceOptions, Timing};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::connector::{self, InferredSchema};
use crate::coordinator::registry::Entry;
use crate::dataflow::Collection;
use crate::format::widening::map_of;
use crate::planner;
use crate::repr::{ColumnType, types};
use crate::sql::{self, ColumnDefinition, Kind, Name};

/// How a source's columns and format are found.
pub(super) enum Inquiry<'a> {
    /// By looking at it, for this statement.
    Statement(&'a str),
    /// With the functions that its defaults call.
    Answered(&'a InferredSchema, &'a [String]),
}

impl Session {
    pub(super) fn define_input(&self, name: &Name, input: sql::Input, inquiry: Inquiry) -> Result<Entry> {
        let sql::Input { kind, columns, computed, primary_key: mut key, watermark, mut options } = input;
        let (columns, mut timing) = (&columns[..], Timing::take(&mut options, watermark.is_some())?);
        let is_new = matches!(inquiry, Inquiry::Statement(_));
        let declared = match inquiry {
            _ if columns.is_empty() => None,
            Inquiry::Statement(_) => Some(Self::declared_schema(columns, !options.is_empty())?),
            // What a type's name means may have changed since its rows were saved.
            Inquiry::Answered(inferred, _) => Some(inferred.schema.clone()),
        };
        let mut source = (!options.is_empty()).then(|| SourceOptions::parse(&options, &timing)).transpose()?;
        columns.iter().try_for_each(|column| note_column(column, source.as_mut()))?;
        let (schema, origin) = match (declared, source) {
            (Some(schema), None) => (schema, Origin::Statements),
            (None, None) => {
                let error = Error::new(format!("{kind} `{name}` has neither columns nor a source")).at(name.span);
                return Err(error.help("list its columns, or add WITH (path = '...')"));
            }
            (declared, Some(mut source)) => {
                source.rebase(&self.base);
                source.confine(&self.file_access);
                self.check_source(&source)?;
                let inferred = match inquiry {
                    Inquiry::Statement(sql) => self.inspect_elsewhere(&source, sql)?,
                    Inquiry::Answered(inferred, _) => Some(inferred.clone()),
                };
                let schema = match inferred {
                    Some(inferred) => inferred.apply(&name.text, &mut source, declared.is_none()),
                    None => connector::resolve(&name.text, &mut source, declared, &key, &self.new_diagnostics())?,
                };
                if let Connector::Kafka(kafka) = &source.connector {
                    if kafka.consumer_group.is_some() && self.coordinator.checkpointer.is_none() && is_new {
                        let warning =
                            "offsets are committed to the `consumer_group` at checkpoints, and so only with --data-dir";
                        self.new_diagnostics().warn(warning.into());
                    }
                    key.extend(kafka.inferred_key.iter().map(|column| Name { text: column.clone(), span: name.span }));
                }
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
        crate::repr::types::check_sizes(&schema)?;
        let defaults: Vec<_> =
            columns.iter().enumerate().filter_map(|(at, column)| Some((at, column.default.clone()?))).collect();
        let resolver = self.resolver();
        let depends_on = match inquiry {
            Inquiry::Answered(_, calls) => calls.to_vec(),
            _ if !defaults.is_empty() && !matches!(origin, Origin::Statements) => {
                return Err(Error::unsupported("DEFAULT on a column that a source gives")
                    .help("add a computed column, as in n AS coalesce(given, 0)"));
            }
            _ => planner::check_defaults(&schema, &defaults, &resolver)?,
        };
        if let Some(name) = key.iter().find(|name| computed.iter().any(|column| column.name.text == name.text)) {
            return Err(Error::unsupported("a computed column in a PRIMARY KEY").at(name.span));
        }
        let computed = self.computed_columns(&schema, computed, columns.is_empty(), watermark.as_deref())?;
        let mut schema = schema;
        if let Some(time) = computed.iter().find(|column| column.is_event_time) {
            if time.function.is_none() {
                return Err(Error::new("a processing time needs no WATERMARK")
                    .help("windows over proctime() close by the clock"));
            }
            let is_generated =
                matches!(&origin, Origin::External(source) if matches!(source.connector, Connector::Tpcds(_)));
            crate::common::error::refuse(&[(
                is_generated,
                "a WATERMARK on a computed column of the TPC-DS generator",
            )])?;
            schema = Arc::new(Schema::new([&schema.fields()[..], &[Arc::new(time.field.clone())]].concat()));
        }
        let primary_key = column_positions(&key, &schema)?;
        if primary_key.iter().any(|&at| types::holds(schema.field(at).data_type(), &crate::repr::json::is_json)) {
            return Err(Error::unsupported("JSON in a PRIMARY KEY").help("use a column of text or numbers"));
        }
        let has_intervals = |&at: &usize| types::holds(schema.field(at).data_type(), &|part| *part == types::INTERVAL);
        if is_new && primary_key.iter().any(has_intervals) {
            let error = Error::unsupported("an INTERVAL in a PRIMARY KEY");
            return Err(error.help("'1 day' and '24 hours' would be two keys; keep the length as a number"));
        }
        if let Some((watermark, rule)) = watermark.zip(timing.event_time.as_mut()) {
            if matches!((&origin, kind), (Origin::Statements, Kind::Table)) {
                let error = Error::new("a table that plait keeps has no WATERMARK, since any row of it can change");
                return Err(error.at(watermark.column.span).help("use CREATE STREAM"));
            }
            rule.column = event_time_column(&watermark.column, &schema)?;
            let delay = watermark.delay.as_ref().map_or(Ok(0), |delay| planner::plan_delay(delay, &self.resolver()));
            rule.delay = delay.map_err(|error| error.at(watermark.column.span))?;
        }
        let is_required =
            |at: usize| primary_key.contains(&at) || timing.event_time.is_some_and(|rule| rule.column == at);
        let field = |(at, field): (usize, &Arc<Field>)| {
            Field::clone(field).with_nullable(field.is_nullable() && !is_required(at))
        };
        let schema = Arc::new(Schema::new(schema.fields().iter().enumerate().map(field).collect::<Vec<_>>()));
        let collection = match (&origin, kind) {
            (Origin::Statements, Kind::Table) => {
                Some(Collection::table(&name.text, &schema, &primary_key, &self.coordinator.memory.open_account())?)
            }
            (Origin::Statements, _) => Some(Collection::stream(&name.text)),
            _ => None,
        };
        let relation = Relation {
            primary_key,
            timing,
            computed,
            defaults,
            depends_on,
            bindings: resolver.into_bindings(),
            ..Relation::plain(&name.text, kind, schema, origin)
        };
        Ok(Entry { relation: Arc::new(relation), collection, query: None })
    }

    fn declared_schema(columns: &[ColumnDefinition], has_source: bool) -> Result<SchemaRef> {
        let mut fields: Vec<Field> = Vec::new();
        let mut names = HashSet::new();
        for ColumnDefinition { name, data_type, not_null, .. } in columns {
            if !names.insert(&name.text) {
                return Err(Error::new(format!("the column `{name}` is declared twice"))
                    .of(SqlState::DuplicateColumn)
                    .at(name.span));
            }
            let data_type =
                if has_source { source_column_type(data_type) } else { planner::typing::column_type(data_type) };
            let data_type = data_type.map_err(|error| error.at(name.span))?;
            fields.push(data_type.field(&name.text, !not_null));
        }
        Ok(Arc::new(Schema::new(fields)))
    }
}

/// A source's column can also be a map. No other can, since nothing is cast to one.
fn source_column_type(written: &ast::DataType) -> Result<ColumnType> {
    let ast::DataType::Map(key, value, _) = written else { return planner::typing::column_type(written) };
    let (key, value) = (planner::typing::column_type(key)?.data_type, source_column_type(value)?.data_type);
    if key.is_nested() {
        return Err(Error::unsupported(format!("{} as the key of a MAP", types::sql_name(&key))));
    }
    Ok(ColumnType { data_type: map_of(key, value), modifier: None })
}

/// Tells a source what a column's definition says beyond its type.
fn note_column(column: &ColumnDefinition, mut source: Option<&mut SourceOptions>) -> Result<()> {
    let mut scalar = &column.data_type;
    while let ast::DataType::Array(AngleBracket(item) | SquareBracket(item, _) | Parenthesis(item)) = scalar {
        scalar = item;
    }
    if let (ast::DataType::Timestamp(Some(digits), _) | ast::DataType::Time(Some(digits), _), Some(decoding)) =
        (scalar, source.as_deref_mut().and_then(SourceOptions::decoding_mut))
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
            .help("write METADATA FROM 'key', 'topic', 'partition', 'offset', 'timestamp' or 'headers'")
    };
    kafka.metadata.push((column.name.text.clone(), Metadata::named(&name.text).ok_or_else(unknown)?));
    Ok(())
}

fn event_time_column(name: &Name, schema: &Schema) -> Result<usize> {
    let column = column_position(name, schema)?;
    let found = schema.field(column).data_type();
    crate::repr::time::is_timestamp(found).then_some(column).ok_or_else(|| {
        Error::new(format!("`{name}` is a {}, and a WATERMARK needs a TIMESTAMP", crate::repr::types::sql_name(found)))
            .at(name.span)
            .help("declare it TIMESTAMP; as TIMESTAMP(3), it also reads milliseconds since 1970")
    })
}

fn column_position(name: &Name, schema: &Schema) -> Result<usize> {
    schema.index_of(&name.text).map_err(|_| {
        let error = Error::new(format!("there is no column `{name}`")).of(SqlState::UnknownColumn).at(name.span);
        error.suggest(&name.text, schema.fields().iter().map(|field| field.name()))
    })
}

pub(super) fn column_positions(names: &[Name], schema: &Schema) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in names {
        let position = column_position(name, schema)?;
        if positions.contains(&position) {
            return Err(Error::new(format!("the column `{name}` is named twice"))
                .of(SqlState::DuplicateColumn)
                .at(name.span));
        }
        positions.push(position);
    }
    Ok(positions)
}
