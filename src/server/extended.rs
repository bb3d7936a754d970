//! The extended protocol: statements are prepared, bound to parameters as portals, described and executed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use pgwire::api::Type;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, TARGET_TYPE_BYTE_PORTAL,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::EmptyQueryResponse;

use super::connection::{Connection, SHORT_MESSAGE_BYTES};
use super::cursor::{Cursor, Formats, Life, Portal, Work};
use super::prepared::{Bound, Prepared, Request};
use super::statements::Reply;
use super::wire::violation;
use super::{Outcome, types};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::sql::{self, Statement, Template, all_statements};

const MAX_PREPARED: usize = 1000;
const MAX_PREPARED_BYTES: usize = 64 << 20;

pub(super) fn unknown_statement(name: &str) -> Error {
    Error::new(format!("there is no prepared statement `{name}`")).of(SqlState::UnknownStatement)
}

impl Connection {
    pub(super) fn parse(&mut self, mut message: Parse) -> Outcome {
        let name = message.name.take().unwrap_or_default();
        let mut request = None;
        if name.is_empty() {
            let version = self.session.catalog_version().filter(|_| message.query.len() <= SHORT_MESSAGE_BYTES);
            request = version.map(|version| Request {
                text: message.query.clone(),
                oids: message.type_oids.clone(),
                version,
            });
            let last = self.prepared.remove("").and_then(Arc::into_inner);
            if let Some(last) = last.filter(|last| request.is_some() && last.request == request) {
                self.prepared.insert(name, Arc::new(last.repeated()));
                return self.wire.send(&ParseComplete::new());
            }
        }
        self.blocking(|connection| connection.prepare(name, &message, request))
    }

    fn prepare(&mut self, name: String, message: &Parse, request: Option<Request>) -> Outcome {
        if self.prepared.contains_key(&name) {
            let error = Error::new(format!("the prepared statement `{name}` exists already"));
            return Err(error.of(SqlState::DuplicateStatement).into());
        }
        let bytes: usize = self.prepared.iter().map(|(name, kept)| name.len() + kept.template.text.len()).sum();
        if self.prepared.len() >= MAX_PREPARED || bytes + message.query.len() > MAX_PREPARED_BYTES {
            let error = Error::new(format!("a connection keeps at most {MAX_PREPARED} prepared statements, or 64 MB"));
            return Err(error.help("DEALLOCATE some").of(SqlState::OverLimit).into());
        }
        let mut statements = all_statements(&message.query);
        if statements.len() > 1 {
            return Err(Error::new("a prepared statement cannot hold several").of(SqlState::Syntax).into());
        }
        let range = statements.pop().unwrap_or_default();
        let template = Template::new(message.query[range.clone()].to_owned())?;
        let parameters = self.parameter_types(&template, &message.type_oids);
        let indent = message.query[..range.start].chars().count();
        let prepared = Prepared::new(template, indent, parameters, !name.is_empty(), request);
        self.prepared.insert(name, Arc::new(prepared));
        self.wire.send(&ParseComplete::new())
    }

    /// A parameter has the type that the client gave it, or else the one that its place implies, or else none.
    fn parameter_types(&self, template: &Template, oids: &[u32]) -> Vec<Type> {
        let count = template.parameters().max(oids.len());
        let given: Vec<Option<Type>> = (0..count).map(|number| types::given(*oids.get(number)?)).collect();
        let mut implied = HashMap::new();
        if given[..template.parameters()].contains(&None) {
            // The types that are given bear on the others, as in `coalesce($1, $2)`.
            let stand_ins: Vec<_> = given.iter().map(|kind| kind.as_ref().map(types::stand_in)).collect();
            let statement = template.fill_some(|number| stand_ins[number].as_ref()).and_then(|sql| sql::parse(&sql));
            // Whatever is wrong with the statement is said when it is described or run.
            implied = statement.and_then(|statement| self.session.parameter_types(statement)).unwrap_or_default();
        }
        let of = |(number, given): (usize, Option<Type>)| given.or_else(|| implied.get(&number).map(types::of));
        given.into_iter().enumerate().map(of).map(|kind| kind.unwrap_or(Type::UNKNOWN)).collect()
    }

    fn find_prepared(&self, name: &str) -> Result<Arc<Prepared>> {
        self.prepared.get(name).cloned().ok_or_else(|| unknown_statement(name))
    }

    pub(super) fn bind(&mut self, message: Bind) -> Outcome {
        let prepared = self.find_prepared(&message.statement_name.unwrap_or_default())?;
        let (given, wanted) = (message.parameters.len(), prepared.parameters.len());
        if given != wanted {
            let error = Error::new(format!("the statement takes {wanted} parameters, and was given {given}"));
            return Err(error.of(SqlState::ProtocolViolation).into());
        }
        let are_binary = Formats::new(&message.parameter_format_codes, None)?.are_binary(given)?;
        let literal = |number: usize| {
            types::literal(&prepared.parameters[number], message.parameters[number].as_deref(), are_binary[number])
                .map_err(|error| error.context(format!("parameter ${}", number + 1)))
        };
        let arguments = (0..given).map(literal).collect::<Result<Vec<_>>>()?;
        let formats = Formats::new(&message.result_column_format_codes, prepared.promised.get().cloned())?;
        let portal = Portal {
            work: Work::Bound(Bound::new(prepared, arguments)),
            formats,
            life: Life::Transaction,
            next_savepoint: self.session.next_savepoint(),
        };
        self.portals.add(message.portal_name.unwrap_or_default(), portal)?;
        self.wire.send(&BindComplete::new())
    }

    pub(super) fn describe(&mut self, message: Describe) -> Outcome {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            TARGET_TYPE_BYTE_STATEMENT => {
                let prepared = self.find_prepared(&name)?;
                self.blocking(|connection| connection.describe_statement(&prepared))
            }
            TARGET_TYPE_BYTE_PORTAL => self.describe_portal(name),
            _ => Err(violation("only a statement or a portal can be described")),
        }
    }

    fn describe_statement(&mut self, prepared: &Prepared) -> Outcome {
        let sql = prepared.template.fill(&prepared.parameters.iter().map(types::stand_in).collect::<Vec<_>>())?;
        let columns = if sql.is_empty() { Ok(None) } else { sql::parse(&sql).and_then(|it| self.columns_of(it, &sql)) };
        let columns = self.locate(columns.map_err(Into::into), &sql, || prepared.indent_if_as_sent())?;
        let oid = |kind: &Type| if *kind == Type::UNKNOWN { Type::TEXT.oid() } else { kind.oid() };
        self.wire.send(&ParameterDescription::new(prepared.parameters.iter().map(oid).collect()))?;
        let promised = columns.map(|columns| prepared.promised.get_or_init(|| columns).clone());
        self.send_description(promised, &Formats::default())
    }

    fn describe_portal(&mut self, name: String) -> Outcome {
        let mut portal = self.portals.take(&name)?;
        let columns = match &portal.work {
            Work::Open(cursor) => Some(cursor.schema.clone()),
            Work::Bound(bound) if bound.is_empty() => None,
            Work::Bound(bound) => {
                let (cursor, columns) = self.open_or_describe(bound)?;
                portal.work = cursor.map_or(portal.work, Work::Open);
                columns
            }
        };
        self.send_description(columns, &portal.formats)?;
        Ok(self.portals.add(name, portal)?)
    }

    /// A query is started now, so that it is planned only once.
    fn open_or_describe(&mut self, bound: &Bound) -> Outcome<(Option<Cursor>, Option<SchemaRef>)> {
        let opened = |reply: Reply| match reply {
            Reply::Rows(cursor) => {
                let columns = cursor.schema.clone();
                (Some(cursor), Some(columns))
            }
            _ => (None, None),
        };
        match self.kept_plan(bound)? {
            Some((kept, _)) if kept.write_command().is_some() => return Ok((None, kept.returned_columns())),
            Some((kept, values)) => return self.run_kept(&kept, values).map(opened),
            None => {}
        }
        let sql = bound.filled()?;
        let described = self.blocking(|connection| match sql::parse(&sql)? {
            select @ Statement::Select(_) => connection.run_parsed(select, &sql).map(opened),
            other => Ok((None, connection.columns_of(other, &sql)?)),
        });
        self.locate(described, &sql, || bound.prepared.indent_if_as_sent())
    }

    fn send_description(&mut self, columns: Option<SchemaRef>, formats: &Formats) -> Outcome {
        match columns {
            Some(columns) => self.wire.send(&formats.describe(&columns)?),
            None => self.wire.send(&NoData::new()),
        }
    }

    pub(super) async fn execute(&mut self, message: Execute) -> Outcome {
        let name = message.name.unwrap_or_default();
        let Portal { work, formats, life, next_savepoint } = self.portals.take(&name)?;
        let mut cursor = match work {
            Work::Open(cursor) => self.check_not_failed().map(|()| cursor)?,
            Work::Bound(bound) if bound.is_empty() => return self.wire.send(&EmptyQueryResponse::new()),
            Work::Bound(bound) => {
                let Some(cursor) = self.run_bound(&bound, &formats).await? else { return Ok(()) };
                cursor
            }
        };
        self.send_result(&mut cursor, &formats, u64::try_from(message.max_rows).ok().filter(|&rows| rows > 0)).await?;
        Ok(self.portals.add(name, Portal { work: Work::Open(cursor), formats, life, next_savepoint })?)
    }

    /// Gives a query's result, which has yet to be sent, and answers any other statement in full.
    async fn run_bound(&mut self, bound: &Bound, formats: &Formats) -> Outcome<Option<Cursor>> {
        if let Some((kept, values)) = self.kept_plan(bound)? {
            if self.write_quickly(&kept, values).await? {
                return Ok(None);
            }
            let reply = self.run_kept(&kept, values)?;
            return self.finish(reply, formats, false).await;
        }
        let sql = bound.filled()?;
        let outcome = match self.blocking(|connection| connection.run_statement(&sql)) {
            Ok(reply) => self.finish(reply, formats, false).await,
            Err(failure) => Err(failure),
        };
        self.locate(outcome, &sql, || bound.prepared.indent_if_as_sent())
    }

    pub(super) fn close(&mut self, message: Close) -> Outcome {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            TARGET_TYPE_BYTE_STATEMENT => drop(self.prepared.remove(&name)),
            TARGET_TYPE_BYTE_PORTAL => drop(self.portals.take(&name)),
            _ => return Err(violation("only a statement or a portal can be closed")),
        }
        self.wire.send(&CloseComplete::new())
    }
}
