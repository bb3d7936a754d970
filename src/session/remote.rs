//! What a session does differently, or besides, when it serves a client of the server.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use sqlparser::ast::{self, Expr, OnConflict, OnConflictAction, OnInsert, SetExpr};

use super::explain::unbounded_notice;
use super::introspection::{configuring_items, without_effects};
use super::returning::select_of;
use super::rows::result_schema;
use super::write_clauses::{assignments, deleted_table, insert_target, inserted_columns, matching_query, only_table};
use super::{Engine, Response, Rows, Session};
use crate::catalog::{AccessPolicy, Connector, FileAccess, SourceOptions};
use crate::common::error::Result;
use crate::coordinator::SessionId;
use crate::sql::{ClientStatement, Definition, Name, QualifiedName, Select, Statement, Subject, parameter_in};
use crate::{connector, planner};

impl Engine {
    /// Its statements reach only what `policy` lists, and its queries fail rather than hold up what they read.
    pub(crate) fn remote_session(&self, policy: Arc<AccessPolicy>) -> Session {
        let file_access = FileAccess::within(&policy.readable, &policy.writable);
        Session { policy: Some(policy), file_access, ..self.session() }
    }

    /// The sessions whose transactions keep another from writing.
    pub(crate) fn blocking_sessions(&self) -> Vec<SessionId> {
        self.coordinator.writing.blocking_sessions()
    }
}

impl Session {
    pub(super) fn check_policy(&self, check: impl FnOnce(&AccessPolicy) -> Result<()>) -> Result<()> {
        self.policy.as_deref().map_or(Ok(()), check)
    }

    /// A link in an allowed folder can lead out of it.
    pub(super) fn check_source(&self, source: &SourceOptions) -> Result<()> {
        self.check_policy(|policy| {
            policy.check_source(source)?;
            let Connector::File(file) = &source.connector else { return Ok(()) };
            connector::files_named(file)?.iter().try_for_each(|path| policy.check_reading(path))
        })
    }

    pub(crate) fn holds_up_writers(&self) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.has_written())
    }

    /// The warnings of its own statements, without those of views and sinks.
    pub(crate) fn take_own_notices(&self) -> Vec<String> {
        self.recent_diagnostics.lock().iter().flat_map(|diagnostics| diagnostics.take_notices()).collect()
    }

    /// What its creator should know of a view or a sink.
    pub(crate) fn notice_about(&self, name: &QualifiedName) -> Option<String> {
        unbounded_notice(&self.entry_named(name).ok()?.query?.plan)
    }

    pub(crate) fn select(&mut self, select: &Select) -> Result<Rows> {
        self.begin_query()?;
        if let Some(items) = configuring_items(&select.query) {
            return self.configure_by(items).map(Rows::of_batch);
        }
        self.outlasting_replacements(|| self.rows_of(self.plan_select(select)?))
    }

    /// The columns that a statement would give, if it gives rows. It starts no query and changes nothing.
    pub(crate) fn columns_of(&mut self, statement: Statement, sql: &str) -> Result<Option<SchemaRef>> {
        Ok(Some(match statement {
            Statement::Select(ref select) if let Some(items) = configuring_items(&select.query) => {
                result_schema(&self.plan(&*without_effects(items)?, planner::Audience::Client)?)
            }
            Statement::Select(select) => result_schema(&self.outlasting_replacements(|| self.plan_select(&select))?),
            Statement::Explain { .. } => Response::Text(Vec::new()).into_rows()?.schema(),
            Statement::Show(_) | Statement::Describe { .. } => self.dispatch(statement, sql)?.into_rows()?.schema(),
            Statement::Insert(insert) if insert.returning.is_some() => {
                self.returned_columns(&insert.returning, insert_target(&insert)?)?
            }
            Statement::Update(update) if update.returning.is_some() => {
                self.returned_columns(&update.returning, only_table(&update.table, "UPDATE")?)?
            }
            Statement::Delete(delete) if delete.returning.is_some() => {
                self.returned_columns(&delete.returning, only_table(deleted_table(&delete)?, "DELETE")?)?
            }
            _ => return Ok(None),
        }))
    }

    fn returned_columns(
        &self,
        items: &Option<Vec<ast::SelectItem>>,
        (table, alias): (&ast::ObjectName, ast::Ident),
    ) -> Result<SchemaRef> {
        let plan =
            self.plan_returning(items.as_deref(), &self.target(table, "INSERT")?.relation, &alias, &self.resolver())?;
        Ok(plan.map_or_else(|| arrow::datatypes::Schema::empty().into(), |plan| result_schema(&plan)))
    }

    /// By number, the types of those parameters whose place in the statement implies one.
    pub(crate) fn parameter_types(&self, statement: Statement) -> Result<HashMap<usize, DataType>> {
        let query = match statement {
            Statement::Select(select)
            | Statement::Explain { subject: Subject::Query(select), .. }
            | Statement::Client(ClientStatement::Declare { select, .. } | ClientStatement::CopyOut { select, .. }) => {
                select.query
            }
            Statement::Copy { query, .. } => query,
            Statement::Create { definition, .. } => match definition {
                Definition::TableAs(query) | Definition::View(query) => query,
                Definition::MaterializedView { query, .. } | Definition::Sink { query, .. } => query,
                Definition::Schema | Definition::Input(_) | Definition::Index(_) | Definition::Function(_) => {
                    return Ok(HashMap::new());
                }
            },
            Statement::Insert(insert) => return self.types_of_inserted(*insert),
            Statement::Update(update) => return self.types_of_updated(*update),
            Statement::Delete(delete) => {
                let mut query = matching_query(deleted_table(&delete)?.clone(), delete.selection, Vec::new(), None)?;
                add_items(&mut query, delete.returning);
                query
            }
            _ => return Ok(HashMap::new()),
        };
        Ok(planner::parameter_types(&query, &self.resolver()))
    }

    fn types_of_inserted(&self, insert: ast::Insert) -> Result<HashMap<usize, DataType>> {
        let (table, alias) = insert_target(&insert)?;
        let Some(source) = &insert.source else { return Ok(HashMap::new()) };
        let mut types = planner::inserted_parameter_types(source, &self.resolver());
        let relation = self.target(table, "INSERT")?.relation;
        if let SetExpr::Values(values) = &*source.body {
            let columns = inserted_columns(&insert.columns, &relation)?;
            types.extend(values.rows.iter().flat_map(|row| assigned(row.iter(), &columns, &relation.schema)));
        }
        let mut of_rows =
            insert.returning.clone().map(|items| select_of(items, None)).into_iter().collect::<Result<Vec<_>>>()?;
        if let Some(OnInsert::OnConflict(OnConflict { action: OnConflictAction::DoUpdate(update), .. })) = &insert.on {
            let (columns, values) = assignments(update.assignments.clone(), &relation)?;
            types.extend(assigned(values.iter(), &columns, &relation.schema));
            of_rows.push(super::upsert::update_query(update, &relation, &alias)?.0);
        }
        for query in of_rows {
            let found = planner::parameter_types_over_rows(
                &query,
                &relation,
                &[&Name::from(&alias).text, "excluded"],
                &self.resolver(),
            );
            types = found.into_iter().chain(types).collect();
        }
        Ok(types)
    }

    fn types_of_updated(&self, update: ast::Update) -> Result<HashMap<usize, DataType>> {
        let relation = self.target(only_table(&update.table, "UPDATE")?.0, "UPDATE")?.relation;
        let (columns, values) = assignments(update.assignments, &relation)?;
        let of_columns = assigned(values.iter(), &columns, &relation.schema);
        let mut query = matching_query(update.table, update.selection, values, None)?;
        add_items(&mut query, update.returning);
        Ok(planner::parameter_types(&query, &self.resolver()).into_iter().chain(of_columns).collect())
    }
}

fn add_items(query: &mut ast::Query, items: Option<Vec<ast::SelectItem>>) {
    if let SetExpr::Select(select) = &mut *query.body {
        select.projection.extend(items.unwrap_or_default());
    }
}

/// A parameter that is a column's whole value has its type.
fn assigned<'a>(
    values: impl Iterator<Item = &'a Expr>,
    columns: &[usize],
    schema: &SchemaRef,
) -> Vec<(usize, DataType)> {
    let typed =
        |(value, &column): (&Expr, &usize)| Some((parameter_in(value)?, schema.field(column).data_type().clone()));
    values.zip(columns).filter_map(typed).collect()
}
