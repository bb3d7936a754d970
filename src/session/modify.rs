//! INSERT, UPDATE and DELETE. Each is planned as a query of the rows that it adds and removes.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, AssignmentTarget, Expr, FromTable, ObjectName, SelectItem, SetExpr, Spanned, TableFactor};

use super::inputs::column_positions;
use super::{Done, Session};
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Explained, Result, refuse};
use crate::common::memory::Purpose;
use crate::common::sqlstate::SqlState;
use crate::common::text::plural;
use crate::common::thread::{catching_panics, on_deep_stack};
use crate::common::work::check_cancelled;
use crate::coordinator::registry::Entry;
use crate::plan::{Plan, ValuesPlan};
use crate::planner::{self, Audience, InsertedRows, Resolver};
use crate::repr::ColumnType;
use crate::repr::change::ChangeBatch;
use crate::repr::types::{assign, batch_of, nullable, schema_of};
use crate::sql::{Kind, Name, parse_query};

/// A statement that has been planned. It does not keep its table's rows from being freed.
pub(super) struct Modification {
    table: Arc<Relation>,
    change: Change,
}

enum Change {
    /// Its rows have the `listed` columns.
    InsertValues {
        listed: Vec<usize>,
        values: Arc<ValuesPlan>,
        parameters: Vec<ScalarValue>,
    },
    InsertQuery {
        listed: Vec<usize>,
        plan: Plan,
    },
    /// The plan gives each old row and then the values that are set. `new` picks the new row from those.
    Update {
        new: Vec<usize>,
        plan: Plan,
    },
    Delete(Plan),
}

impl Modification {
    pub(super) fn command(&self) -> &'static str {
        match self.change {
            Change::InsertValues { .. } | Change::InsertQuery { .. } => "INSERT",
            Change::Update { .. } => "UPDATE",
            Change::Delete(_) => "DELETE",
        }
    }

    pub(super) fn plan(&self) -> Option<&Plan> {
        match &self.change {
            Change::InsertValues { .. } => None,
            Change::InsertQuery { plan, .. } | Change::Update { plan, .. } | Change::Delete(plan) => Some(plan),
        }
    }

    pub(super) fn values(&self) -> Option<&ValuesPlan> {
        match &self.change {
            Change::InsertValues { values, .. } => Some(values),
            _ => None,
        }
    }

    /// A copy with these values for its parameters.
    pub(super) fn bind(&self, parameters: &[ScalarValue]) -> Result<Self> {
        let change = match &self.change {
            Change::InsertValues { listed, values, .. } => {
                Change::InsertValues { listed: listed.clone(), values: values.clone(), parameters: parameters.to_vec() }
            }
            Change::InsertQuery { listed, plan } => {
                Change::InsertQuery { listed: listed.clone(), plan: plan.bind(parameters)? }
            }
            Change::Update { new, plan } => Change::Update { new: new.clone(), plan: plan.bind(parameters)? },
            Change::Delete(plan) => Change::Delete(plan.bind(parameters)?),
        };
        Ok(Self { table: self.table.clone(), change })
    }
}

impl Session {
    /// Adds rows to a table or stream, as INSERT does, in the open transaction if there is one.
    ///
    /// Columns are matched by name and cast to their declared types. Those that `rows` lacks are NULL. All names
    /// are exact, as quoted ones are in SQL, so what was declared without quotes is in lower case.
    pub fn insert_batch(&mut self, name: &str, rows: &RecordBatch) -> Result<()> {
        self.watcher.interrupt.reset();
        let exact = |name: &str| ObjectName::from(ast::Ident::with_quote('"', name));
        self.new_work().enter(|| {
            on_deep_stack(|| {
                let target = self.target(&exact(name), "INSERT")?;
                let names: Vec<_> = rows.schema_ref().fields().iter().map(|field| exact(field.name())).collect();
                let listed = positions(&names, &target.relation)?;
                let given: Vec<_> = ChangeBatch::inserts(rows.clone()).chunks(self.settings.batch_rows).collect();
                self.write(&target, "inserted", |_| widened(&given, &listed, &target.relation)).map(drop)
            })
        })
    }

    pub(super) fn insert_query(&mut self, insert: &ast::Insert) -> Result<Done> {
        let planned = self.plan_insert(insert, &self.resolver())?;
        self.modify(planned)
    }

    pub(super) fn update(&mut self, update: ast::Update) -> Result<Done> {
        let planned = self.plan_update(update, &self.resolver())?;
        self.modify(planned)
    }

    pub(super) fn delete(&mut self, delete: ast::Delete) -> Result<Done> {
        let planned = self.plan_delete(delete, &self.resolver())?;
        self.modify(planned)
    }

    pub(super) fn plan_insert(&self, insert: &ast::Insert, resolver: &dyn Resolver) -> Result<Modification> {
        refuse(&[
            (
                insert.on.is_some() || insert.or.is_some() || insert.ignore || insert.replace_into,
                "INSERT with ON CONFLICT or the like",
            ),
            (insert.returning.is_some() || insert.output.is_some(), "RETURNING"),
            (insert.overwrite, "INSERT OVERWRITE"),
            (
                insert.partitioned.is_some() || insert.settings.is_some() || insert.format_clause.is_some(),
                "this form of INSERT",
            ),
        ])?;
        let (ast::TableObject::TableName(table), Some(source)) = (&insert.table, &insert.source) else {
            return Err(Error::unsupported("INSERT without VALUES or SELECT"));
        };
        let target = self.target(table, "INSERT")?;
        let listed = inserted_columns(&insert.columns, &target.relation)?;
        let given = target.relation.schema.project(&listed).explained()?;
        let change = match planner::plan_rows(source, &given, resolver, &self.settings)? {
            InsertedRows::Values(values) => {
                Change::InsertValues { listed, values: Arc::new(values), parameters: Vec::new() }
            }
            InsertedRows::Query(plan) => Change::InsertQuery { listed, plan: *plan },
        };
        Ok(Modification { table: target.relation, change })
    }

    pub(super) fn plan_update(&self, update: ast::Update, resolver: &dyn Resolver) -> Result<Modification> {
        refuse(&[
            (update.from.is_some(), "UPDATE ... FROM"),
            (update.returning.is_some() || update.output.is_some(), "RETURNING"),
            (update.limit.is_some() || !update.order_by.is_empty() || update.or.is_some(), "this form of UPDATE"),
        ])?;
        let target = self.kept_table(&update.table, "UPDATE")?;
        let (assigned, values) = assignments(update.assignments, &target.relation)?;
        let width = target.relation.schema.fields().len();
        let new_column = |at: usize| assigned.iter().position(|&other| other == at).map_or(at, |given| width + given);
        let new = (0..width).map(new_column).collect();
        let query = matching_query(update.table, update.selection, values)?;
        let plan = planner::plan_query(&query, Audience::Client, resolver, &self.settings)?;
        Ok(Modification { table: target.relation, change: Change::Update { new, plan } })
    }

    pub(super) fn plan_delete(&self, delete: ast::Delete, resolver: &dyn Resolver) -> Result<Modification> {
        let (FromTable::WithFromKeyword(mut from) | FromTable::WithoutKeyword(mut from)) = delete.from;
        refuse(&[
            (delete.using.is_some(), "DELETE ... USING"),
            (delete.returning.is_some() || delete.output.is_some(), "RETURNING"),
            (
                delete.limit.is_some() || !delete.order_by.is_empty() || !delete.tables.is_empty() || from.len() != 1,
                "this form of DELETE",
            ),
        ])?;
        let table = from.remove(0);
        let target = self.kept_table(&table, "DELETE")?;
        let query = matching_query(table, delete.selection, Vec::new())?;
        let plan = planner::plan_query(&query, Audience::Client, resolver, &self.settings)?;
        Ok(Modification { table: target.relation, change: Change::Delete(plan) })
    }

    pub(super) fn modify(&mut self, Modification { table, change }: Modification) -> Result<Done> {
        let target = self.entry_of(&table)?;
        match change {
            Change::InsertValues { listed, values, parameters } => self.write(&target, "inserted", |session| {
                let rows = ChangeBatch::inserts(session.compute(|| values.evaluate(&parameters))?);
                widened(&rows.chunks(session.settings.batch_rows).collect::<Vec<_>>(), &listed, &table)
            }),
            Change::InsertQuery { listed, plan } => self.write(&target, "inserted", |session| {
                // Otherwise the target's other writers need not wait while the query runs.
                if session.reads(&plan, &table.name) {
                    session.lock_for_writing(&target)?;
                }
                widened(&session.collect(Purpose::Statement, plan)?, &listed, &table)
            }),
            Change::Update { new, plan } => self.write(&target, "updated", |session| {
                session.lock_for_writing(&target)?;
                let matching = session.collect(Purpose::Statement, plan)?;
                let side = |columns: &[usize]| {
                    conform(&matching.iter().map(|own| own.project(columns)).collect::<Result<Vec<_>>>()?, &table)
                };
                let old: Vec<usize> = (0..new.len()).collect();
                let mut changes: Vec<ChangeBatch> = side(&old)?.iter().map(ChangeBatch::negated).collect();
                changes.extend(side(&new)?);
                Ok((count(&matching), changes))
            }),
            Change::Delete(plan) => self.write(&target, "deleted", |session| {
                session.lock_for_writing(&target)?;
                let matching = conform(&session.collect(Purpose::Deletion, plan)?, &table)?;
                Ok((count(&matching), matching.iter().map(ChangeBatch::negated).collect()))
            }),
        }
    }

    /// Whether a plan reads the relation, or a view of it.
    fn reads(&self, plan: &Plan, name: &str) -> bool {
        let dependents = self.registry().dependents(name);
        plan.depends_on.iter().any(|read| read == name || dependents.contains(read))
    }

    pub(super) fn target(&self, table: &ObjectName, verb: &str) -> Result<Entry> {
        let entry = self.entry(&simple_name(table))?;
        let Relation { name, kind, origin, .. } = &*entry.relation;
        match origin {
            Origin::Statements if verb == "INSERT" || *kind == Kind::Table => Ok(entry),
            Origin::Statements => Err(Error::new(format!("`{name}` is a stream, which keeps no rows to {verb}"))
                .of(SqlState::WrongKind)
                .help("use CREATE TABLE")),
            Origin::External(source) => {
                Err(Error::new(format!("{verb} cannot change `{name}`, whose rows come from {}", source.describe()))
                    .of(SqlState::WrongKind)
                    .help(format!("to work on a copy, use CREATE TABLE copy AS SELECT * FROM {name}")))
            }
            _ => Err(Error::new(format!("{verb} cannot change `{name}`, which is a {kind}"))
                .of(SqlState::WrongKind)
                .help("change the tables that it reads")),
        }
        .map_err(|error| error.at(table.span()))
    }

    pub(super) fn kept_table(&self, table: &ast::TableWithJoins, verb: &str) -> Result<Entry> {
        match &table.relation {
            TableFactor::Table { name, .. } if table.joins.is_empty() => self.target(name, verb),
            _ => Err(Error::unsupported(format!("{verb} of anything but one table"))),
        }
    }

    /// `changes` gives how many rows the statement affects, and its changes.
    fn write(
        &mut self,
        target: &Entry,
        verb: &str,
        changes: impl FnOnce(&mut Self) -> Result<(u64, Vec<ChangeBatch>)>,
    ) -> Result<Done> {
        let is_own = !self.in_transaction();
        self.is_writing = true;
        // A panic must not leave the statement's own transaction open, to swallow later writes.
        let outcome = catching_panics(|| {
            let (rows, changes) = changes(self)?;
            self.lock_for_writing(target)?;
            self.open_transaction().add(target, changes)?;
            Ok(rows)
        });
        self.is_writing = false;
        if let Some(own) = self.transaction.take_if(|_| is_own).filter(|_| outcome.is_ok()) {
            self.commit(own)?;
        }
        // A client may take a duplicate key to mean that its row is stored.
        if outcome.as_ref().is_err_and(|error| !error.is_interrupted()) {
            self.await_dependencies()?;
        }
        outcome.map(|rows| Done { what: format!("{verb} {}", plural(rows, "row")), rows })
    }
}

/// The rows of `table` that meet `condition`, each followed by `values`.
pub(super) fn matching_query(
    table: ast::TableWithJoins,
    condition: Option<Expr>,
    values: Vec<Expr>,
) -> Result<Box<ast::Query>> {
    let mut query = parse_query("SELECT * FROM t")?;
    if let SetExpr::Select(select) = &mut *query.body {
        let item = |(at, expr)| SelectItem::ExprWithAlias {
            expr,
            alias: ast::Ident::with_quote('"', format!("new value {at}")),
        };
        select.projection.extend(values.into_iter().enumerate().map(item));
        (select.from, select.selection) = (vec![table], condition);
    }
    Ok(query)
}

/// All of them, unless the INSERT lists some.
pub(super) fn inserted_columns(listed: &[ObjectName], relation: &Relation) -> Result<Vec<usize>> {
    if listed.is_empty() { Ok((0..relation.schema.fields().len()).collect()) } else { positions(listed, relation) }
}

/// The columns that an UPDATE sets, and their values.
pub(super) fn assignments(written: Vec<ast::Assignment>, relation: &Relation) -> Result<(Vec<usize>, Vec<Expr>)> {
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for assignment in written {
        let AssignmentTarget::ColumnName(name) = assignment.target else {
            return Err(Error::unsupported("SET (a, b) = ..."));
        };
        names.push(name);
        values.push(assignment.value);
    }
    Ok((positions(&names, relation)?, values))
}

fn simple_name(name: &ObjectName) -> Name {
    let parts: Vec<String> =
        name.0.iter().filter_map(|part| part.as_ident()).map(|ident| Name::from(ident).text).collect();
    Name { text: parts.join("."), span: name.span() }
}

fn positions(columns: &[ObjectName], relation: &Relation) -> Result<Vec<usize>> {
    column_positions(&columns.iter().map(simple_name).collect::<Vec<_>>(), &relation.schema)
}

fn count(batches: &[ChangeBatch]) -> u64 {
    batches.iter().map(|changes| changes.net_rows().unsigned_abs()).sum()
}

/// Rows that have only the `listed` columns, as whole rows of the relation, and how many there are.
fn widened(batches: &[ChangeBatch], listed: &[usize], relation: &Relation) -> Result<(u64, Vec<ChangeBatch>)> {
    let fields = relation.schema.fields();
    let widen = |changes: &ChangeBatch| {
        let column = |at: usize| match listed.iter().position(|&other| other == at) {
            Some(given) => changes.rows.column(given).clone(),
            None => arrow::array::new_null_array(fields[at].data_type(), changes.len()),
        };
        let columns: Vec<_> = (0..fields.len()).map(column).collect();
        let schema = schema_of(columns.iter().map(|column| ("", column.data_type().clone())));
        Ok(changes.with_rows(batch_of(&schema, columns, changes.len())?))
    };
    let rows = conform(&batches.iter().map(widen).collect::<Result<Vec<_>>>()?, relation)?;
    Ok((count(&rows), rows.iter().flat_map(ChangeBatch::within_byte_limit).collect()))
}

/// The rows in the relation's types, if they meet its NOT NULL.
pub(super) fn conform(batches: &[ChangeBatch], relation: &Relation) -> Result<Vec<ChangeBatch>> {
    let fields = relation.schema.fields();
    let schema = nullable(&relation.schema);
    let batch = |changes: &ChangeBatch| {
        check_cancelled()?;
        let column = |at: usize| {
            let field = &fields[at];
            let place = || format!("column `{}` of `{}`", field.name(), relation.name);
            let values = assign(changes.rows.column(at), field.data_type());
            let values = values.and_then(|values| ColumnType::of(field).fit(values));
            let values = values.map_err(|error| error.context(place()))?;
            if !field.is_nullable() && values.logical_null_count() > 0 {
                let rule = if relation.primary_key.contains(&at) {
                    "is part of the PRIMARY KEY"
                } else {
                    "is declared NOT NULL"
                };
                return Err(
                    Error::new(format!("{} cannot be NULL, since it {rule}", place())).of(SqlState::NullRefused)
                );
            }
            Ok(values)
        };
        Ok(changes.with_rows(batch_of(&schema, (0..fields.len()).map(column).collect::<Result<_>>()?, changes.len())?))
    };
    batches.iter().map(batch).collect()
}
