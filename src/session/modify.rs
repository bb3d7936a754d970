//! INSERT, UPDATE, DELETE and TRUNCATE. Each is planned as a query of the rows that it adds and removes.

mod load;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, Expr, ObjectName, SetExpr, Spanned};

use super::columns::{default_of, stored_items, with_defaults};
use super::conforming::{conform, widened};
use super::returning::select_of;
use super::upsert::OnConflict;
use super::write_clauses::{
    assignments, deleted_table, insert_target, inserted_columns, matching_query, new_values, only_table, positions,
    simple_name,
};
use super::{Done, Response, Session};
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Explained, Result, refuse};
use crate::common::memory::Purpose;
use crate::common::sqlstate::SqlState;
use crate::common::text::plural;
use crate::common::thread::{catching_panics, on_deep_stack};
use crate::coordinator::registry::Entry;
use crate::plan::{Plan, ValuesPlan};
use crate::planner::{self, Audience, InsertedRows, Resolver};
use crate::repr::change::ChangeBatch;
use crate::repr::types::{batch_of, schema_of};
use crate::sql::{Kind, QualifiedName, parse_query};

/// A statement that has been planned. It does not keep its table's rows from being freed.
pub(super) struct Modification {
    table: Arc<Relation>,
    change: Change,
    on_conflict: Option<OnConflict>,
    pub returning: Option<Plan>,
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
    Update(Updates),
    Delete(Plan),
}

pub(super) struct Updates {
    /// It gives each old row, and then the values that are set.
    pub plan: Plan,
    /// Picks the new row from those.
    new: Vec<usize>,
}

impl Updates {
    pub(super) fn new(plan: Plan, assigned: &[usize], table: &Relation) -> Self {
        let width = table.schema.fields().len();
        let new_column = |at: usize| assigned.iter().position(|&other| other == at).map_or(at, |given| width + given);
        Self { plan, new: (0..width).map(new_column).collect() }
    }

    pub(super) fn bind(&self, parameters: &[ScalarValue]) -> Result<Self> {
        Ok(Self { plan: self.plan.bind(parameters)?, new: self.new.clone() })
    }

    pub(super) fn changes(&self, matching: &[ChangeBatch], table: &Relation) -> Result<Vec<ChangeBatch>> {
        old_and_new(matching, &self.new, table)
    }
}

fn old_and_new(matching: &[ChangeBatch], new: &[usize], table: &Relation) -> Result<Vec<ChangeBatch>> {
    let side = |columns: &[usize]| {
        conform(&matching.iter().map(|own| own.project(columns)).collect::<Result<Vec<_>>>()?, table)
    };
    let old = side(&table.stored_columns())?.iter().map(ChangeBatch::negated).collect();
    Ok([old, side(new)?].concat())
}

impl Modification {
    pub(super) fn command(&self) -> &'static str {
        match self.change {
            Change::InsertValues { .. } | Change::InsertQuery { .. } => "INSERT",
            Change::Update(_) => "UPDATE",
            Change::Delete(_) => "DELETE",
        }
    }

    pub(super) fn plan(&self) -> Option<&Plan> {
        match &self.change {
            Change::InsertValues { .. } => None,
            Change::InsertQuery { plan, .. } | Change::Update(Updates { plan, .. }) | Change::Delete(plan) => {
                Some(plan)
            }
        }
    }

    /// Those of its ON CONFLICT and its RETURNING.
    pub(super) fn further_plans(&self) -> impl Iterator<Item = &Plan> {
        self.on_conflict.iter().filter_map(OnConflict::plan).chain(&self.returning)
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
            Change::Update(updates) => Change::Update(updates.bind(parameters)?),
            Change::Delete(plan) => Change::Delete(plan.bind(parameters)?),
        };
        let on_conflict = self.on_conflict.as_ref().map(|own| own.bind(parameters)).transpose()?;
        let returning = self.returning.as_ref().map(|plan| plan.bind(parameters)).transpose()?;
        Ok(Self { table: self.table.clone(), change, on_conflict, returning })
    }
}

impl Session {
    /// Adds rows to a table or stream, as INSERT does, in the open transaction if there is one.
    ///
    /// Columns are matched by name and cast to their declared types. Those that `rows` lacks get their defaults. All names
    /// are exact, as quoted ones are in SQL, so what was declared without quotes is in lower case.
    pub fn insert_batch(&mut self, name: &str, rows: &RecordBatch) -> Result<()> {
        self.watcher.interrupt.reset();
        let exact = |name: &str| ObjectName::from(ast::Ident::with_quote('"', name));
        self.new_work().enter(|| {
            on_deep_stack(|| {
                let target = self.target(&exact(name), "INSERT")?;
                self.begin_query()?;
                let names: Vec<_> = rows.schema_ref().fields().iter().map(|field| exact(field.name())).collect();
                let rows = self.whole_rows(rows, &positions(&names, &target.relation)?, &target.relation)?;
                self.write(&target, "INSERT", None, |_| Ok(rows)).map(drop)
            })
        })
    }

    /// Adds the columns that it gives them to the `listed`.
    fn batch_with_defaults(
        &self,
        rows: &RecordBatch,
        listed: &mut Vec<usize>,
        table: &Relation,
    ) -> Result<RecordBatch> {
        let (omitted, values): (Vec<usize>, Vec<Expr>) =
            table.bound_defaults().filter(|(column, _)| !listed.contains(column)).unzip();
        if omitted.is_empty() || rows.num_rows() == 0 {
            return Ok(rows.clone());
        }
        let plan = planner::plan_over_rows(
            &*select_of(new_values(values).collect(), None)?,
            table,
            &["t"],
            &self.resolver(),
            &self.settings,
        )?;
        // Defaults read no column, so any order of them will do.
        let defaults = self.run_over_rows(&plan, std::slice::from_ref(rows))?;
        let defaults =
            arrow::compute::concat_batches(&plan.schema, defaults.iter().map(|own| &own.rows)).explained()?;
        listed.extend(omitted);
        let columns = [rows.columns(), defaults.columns()].concat();
        batch_of(&schema_of(columns.iter().map(|column| ("", column.data_type().clone()))), columns, rows.num_rows())
    }

    pub(super) fn insert_query(&mut self, insert: &ast::Insert) -> Result<Response> {
        let planned = self.plan_insert(insert, &self.resolver())?;
        self.modify(planned)
    }

    pub(super) fn update(&mut self, update: ast::Update) -> Result<Response> {
        let planned = self.plan_update(update, &self.resolver())?;
        self.modify(planned)
    }

    pub(super) fn delete(&mut self, delete: ast::Delete) -> Result<Response> {
        let planned = self.plan_delete(delete, &self.resolver())?;
        self.modify(planned)
    }

    pub(super) fn truncate(&mut self, tables: &[ObjectName]) -> Result<Response> {
        let mut deletes = Vec::new();
        for name in tables {
            let table = self.target(name, "TRUNCATE")?.relation;
            let mut query = parse_query(&format!("SELECT * FROM {name}"))?;
            if let SetExpr::Select(select) = &mut *query.body {
                select.projection = stored_items(&table, &only_table(&select.from[0], "TRUNCATE")?.1);
            }
            let change = Change::Delete(self.plan(&query, Audience::Client)?);
            deletes.push(Modification { table, change, on_conflict: None, returning: None });
        }
        self.check_writable("TRUNCATE")?;
        self.in_some_transaction(|session| {
            deletes.into_iter().try_for_each(|delete| {
                session.lock_for_writing(&session.entry_of(&delete.table)?)?;
                session.open_transaction().note_truncated(&delete.table);
                session.modify(delete).map(drop)
            })
        })?;
        Ok(Response::from(format!(
            "emptied {}",
            tables.iter().map(|name| simple_name(name).text).collect::<Vec<_>>().join(", ")
        )))
    }

    pub(super) fn plan_insert(&self, insert: &ast::Insert, resolver: &dyn Resolver) -> Result<Modification> {
        let is_plain = insert.partitioned.is_none()
            && insert.settings.is_none()
            && insert.format_clause.is_none()
            && insert.output.is_none()
            && insert.assignments.is_empty();
        refuse(&[
            (
                insert.or.is_some() || insert.ignore || insert.replace_into,
                "INSERT OR, IGNORE or REPLACE in place of ON CONFLICT",
            ),
            (insert.overwrite, "INSERT OVERWRITE"),
            (!is_plain, "this form of INSERT"),
        ])?;
        let (name, alias) = insert_target(insert)?;
        let table = self.target(name, "INSERT")?.relation;
        let mut listed = inserted_columns(&insert.columns, &table)?;
        // Without a list, the last columns can be left out if they have defaults.
        if let Some(SetExpr::Values(values)) =
            insert.source.as_ref().filter(|_| insert.columns.is_empty()).map(|source| &*source.body)
            && let Some(given) = values.rows.first().map(|row| row.len())
            && listed.iter().skip(given).all(|&column| default_of(&table, column).is_some())
        {
            listed.truncate(given);
        }
        let completed = with_defaults(insert.source.as_deref(), &mut listed, &table)?;
        let source =
            completed.as_ref().or(insert.source.as_ref()).ok_or_else(|| Error::internal("an INSERT has no rows"))?;
        let given = table.schema.project(&listed).explained()?;
        let change = match planner::plan_rows(source, &given, resolver, &self.settings)? {
            InsertedRows::Values(values) => {
                Change::InsertValues { listed, values: Arc::new(values), parameters: Vec::new() }
            }
            InsertedRows::Query(plan) => Change::InsertQuery { listed, plan: *plan },
        };
        let on_conflict =
            insert.on.as_ref().map(|on| self.plan_conflicts(on, &table, &alias, resolver)).transpose()?.flatten();
        let returning = self.plan_returning(insert.returning.as_deref(), &table, &alias, resolver)?;
        Ok(Modification { table, change, on_conflict, returning })
    }

    pub(super) fn plan_update(&self, update: ast::Update, resolver: &dyn Resolver) -> Result<Modification> {
        refuse(&[
            (update.from.is_some(), "UPDATE ... FROM"),
            (
                update.limit.is_some() || !update.order_by.is_empty() || update.or.is_some() || update.output.is_some(),
                "this form of UPDATE",
            ),
        ])?;
        let (name, alias) = only_table(&update.table, "UPDATE")?;
        let table = self.target(name, "UPDATE")?.relation;
        let (assigned, values) = assignments(update.assignments, &table)?;
        let query = matching_query(update.table, update.selection, values, Some((&table, &alias)))?;
        let change = Change::Update(Updates::new(
            planner::plan_query(&query, Audience::Client, resolver, &self.settings)?,
            &assigned,
            &table,
        ));
        let returning = self.plan_returning(update.returning.as_deref(), &table, &alias, resolver)?;
        Ok(Modification { table, change, on_conflict: None, returning })
    }

    pub(super) fn plan_delete(&self, delete: ast::Delete, resolver: &dyn Resolver) -> Result<Modification> {
        refuse(&[
            (delete.using.is_some(), "DELETE ... USING"),
            (
                delete.limit.is_some()
                    || !delete.order_by.is_empty()
                    || !delete.tables.is_empty()
                    || delete.output.is_some(),
                "this form of DELETE",
            ),
        ])?;
        let from = deleted_table(&delete)?.clone();
        let (name, alias) = only_table(&from, "DELETE")?;
        let table = self.target(name, "DELETE")?.relation;
        let query = matching_query(from, delete.selection, Vec::new(), Some((&table, &alias)))?;
        let change = Change::Delete(planner::plan_query(&query, Audience::Client, resolver, &self.settings)?);
        let returning = self.plan_returning(delete.returning.as_deref(), &table, &alias, resolver)?;
        Ok(Modification { table, change, on_conflict: None, returning })
    }

    pub(super) fn modify(&mut self, modification: Modification) -> Result<Response> {
        let command = modification.command();
        let Modification { table, change, on_conflict, returning } = modification;
        let target = self.entry_of(&table)?;
        self.write(&target, command, returning.as_ref(), |session| {
            let changes = session.changes_of(change, &target)?;
            let Some(on_conflict) = on_conflict else { return Ok(changes) };
            session.lock_for_writing(&target)?;
            session.check_unchanged(&target, &changes, true)?;
            session.settle_conflicts(&target, changes, &on_conflict)
        })
    }

    fn changes_of(&mut self, change: Change, target: &Entry) -> Result<Vec<ChangeBatch>> {
        let table = &target.relation;
        match change {
            Change::InsertValues { listed, values, parameters } => {
                let rows = ChangeBatch::inserts(self.compute(|| values.evaluate(&parameters))?);
                widened(&rows.chunks(self.settings.batch_rows).collect::<Vec<_>>(), &listed, table)
            }
            Change::InsertQuery { listed, plan } => {
                // Otherwise the target's other writers need not wait while the query runs.
                if self.reads(&plan, &table.name) {
                    self.lock_for_writing(target)?;
                }
                widened(&self.collect(Purpose::Statement, plan)?, &listed, table)
            }
            Change::Update(Updates { plan, new }) => {
                self.lock_for_writing(target)?;
                old_and_new(&self.collect(Purpose::Statement, plan)?, &new, table)
            }
            Change::Delete(plan) => {
                self.lock_for_writing(target)?;
                Ok(conform(&self.collect(Purpose::Deletion, plan)?, table)?.iter().map(ChangeBatch::negated).collect())
            }
        }
    }

    /// Whether a plan reads the relation, or a view of it.
    fn reads(&self, plan: &Plan, name: &str) -> bool {
        let dependents = self.registry().dependents(name);
        plan.depends_on.iter().any(|read| read == name || dependents.contains(read))
    }

    pub(super) fn target(&self, table: &ObjectName, verb: &str) -> Result<Entry> {
        let entry = self.entry_named(&QualifiedName::of_object(table)?)?;
        let Relation { name, kind, origin, .. } = &*entry.relation;
        match origin {
            _ if let Some(source) = entry.relation.source_name() => {
                Err(Error::new(format!("{verb} cannot change `{name}`, whose rows come from source `{source}`"))
                    .of(SqlState::WrongKind)
                    .help("change the table in its database"))
            }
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

    fn write(
        &mut self,
        target: &Entry,
        command: &'static str,
        returning: Option<&Plan>,
        changes: impl FnOnce(&mut Self) -> Result<Vec<ChangeBatch>>,
    ) -> Result<Response> {
        self.check_writable(command)?;
        let is_own = !self.in_transaction();
        self.is_writing = true;
        // A panic must not leave the statement's own transaction open, to swallow later writes.
        let outcome = catching_panics(|| {
            let changes = changes(self)?;
            let response = match returning {
                Some(plan) => Response::Rows(self.returned(plan, command, &changes)?),
                None => Response::Done(done(command, &changes)),
            };
            self.lock_for_writing(target)?;
            self.check_unchanged(target, &changes, false)?;
            self.open_transaction().add(target, changes)?;
            Ok(response)
        });
        self.is_writing = false;
        if let Some(own) = self.transaction.take_if(|_| is_own).filter(|_| outcome.is_ok()) {
            self.commit(own)?;
        }
        // A client may take a duplicate key to mean that its row is stored.
        if outcome.as_ref().is_err_and(|error| !error.is_interrupted()) {
            self.await_dependencies()?;
        }
        outcome
    }
}

/// A row that is updated counts once, by its new version.
fn done(command: &str, changes: &[ChangeBatch]) -> Done {
    let counted = changes.iter().map(ChangeBatch::net_rows).filter(|rows| (*rows < 0) == (command == "DELETE"));
    let rows = counted.map(i64::unsigned_abs).sum();
    Done { what: format!("{}ed {}", command.to_lowercase().trim_end_matches('e'), plural(rows, "row")), rows }
}
