//! The columns of a stream, table or materialized view: those that it stores, and those that are computed from them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use sqlparser::ast::{self, Query, SetExpr, Spanned};

use super::expr::ExprContext;
use super::from::{Input, schema_of_table};
use super::scope::{Scope, ScopeColumn};
use super::subquery::has_subquery;
use super::values::one_row;
use super::{Binder, Bound, Output, Relations};
use crate::catalog::{ComputedColumn, Relation, RowFunction};
use crate::common::error::{Error, Explained, Result, refuse};
use crate::plan::Expr;
use crate::planner::Resolver;
use crate::planner::compile::Compiler;
use crate::planner::expr::columns_in;
use crate::planner::rel::{ColumnId, Op, Rel};
use crate::planner::typing::{Typed, written_cast};
use crate::repr::ColumnType;
use crate::repr::time::Scale;
use crate::repr::types::{canonical, schema_of};

/// Each computed column has a name, a value, and perhaps a declared type. It can read those before it. Gives its type
/// and, unless it reads the processing time, its value over the stored columns.
pub fn check_computed(
    stored: &Schema,
    computed: &[(&str, &ast::Expr, Option<ColumnType>)],
    resolver: &dyn Resolver,
) -> Result<Vec<(ColumnType, Option<RowFunction>)>> {
    let relations = Relations::new(resolver);
    let mut binder = Binder::new(&relations);
    // The ids are then the columns' positions.
    let ids = binder.stored(stored);
    let mut scope = binder.scope_of_stored(None, stored, &ids);
    let (mut checked, mut rel) = (Vec::new(), one_row()?);
    for (name, written, declared) in computed {
        relations.measure(*written)?;
        refuse(&[(has_subquery(*written), "a subquery in a computed column")])?;
        let mut value = binder.scalar(written, ExprContext::of(&scope), &mut rel)?;
        let data_type =
            declared.clone().unwrap_or(ColumnType { data_type: canonical(&value.data_type), modifier: None });
        value = written_cast(value, &data_type, true)?;
        if binder.reads_clock
            || binder.reads_session
            || value.expr.is_volatile()
            || rel.any_op(&|op| !matches!(op, Op::Values(..) | Op::Arrival { .. }))
        {
            let error = Error::new(format!("the computed column `{name}` must be a function of its row alone"))
                .at(written.span());
            return Err(
                error.help("for the time at which a row is read use proctime(), and for that of its INSERT a DEFAULT")
            );
        }
        // Other nodes read a source without the catalog.
        refuse(&[(!relations.names().is_empty(), "a function from CREATE FUNCTION in a computed column")])?;
        checked.push((data_type.clone(), binder.row_function(&value.expr, &ids, data_type)?));
        scope.columns.push(ScopeColumn::new(None, name, Typed::new(value.expr, value.data_type)));
    }
    Ok(checked)
}

/// Gives the functions that they call.
pub fn check_defaults(
    stored: &Schema,
    defaults: &[(usize, ast::Expr)],
    resolver: &dyn Resolver,
) -> Result<Vec<String>> {
    let relations = Relations::new(resolver);
    let mut binder = Binder::new(&relations);
    for (at, written) in defaults {
        relations.measure(written)?;
        let field = stored.field(*at);
        let value = binder.constant(written).and_then(|value| written_cast(value, &ColumnType::of(field), true));
        value.map_err(|error| error.context(format!("the DEFAULT of `{}`", field.name())))?;
    }
    Ok(relations.names())
}

impl Binder<'_> {
    fn row_function(
        &self,
        value: &Expr,
        stored: &[ColumnId],
        ColumnType { data_type, .. }: ColumnType,
    ) -> Result<Option<RowFunction>> {
        let value = self.simplify(value.clone())?;
        let read = columns_in([&value]);
        let Some(inputs) = read.iter().map(|id| stored.iter().position(|own| own == id)).collect() else {
            return Ok(None);
        };
        let compiled = Compiler::new(read, &self.columns).expression(&value)?;
        let evaluate = move |rows: &RecordBatch| {
            crate::repr::cast(
                &compiled.evaluate(rows).and_then(|value| value.into_array(rows.num_rows())).explained()?,
                &data_type,
            )
        };
        Ok(Some(RowFunction { inputs, evaluate: Arc::new(evaluate) }))
    }

    fn stored(&mut self, schema: &Schema) -> Vec<ColumnId> {
        schema.fields().iter().map(|field| self.columns.add(field.name(), field.data_type().clone())).collect()
    }

    fn scope_of_stored(&self, table: Option<&str>, schema: &Schema, ids: &[ColumnId]) -> Scope {
        let column = |(field, &id): (&Arc<Field>, &ColumnId)| ScopeColumn::new(table, field.name(), self.typed(id));
        Scope::of(schema.fields().iter().zip(ids).map(column))
    }

    pub(super) fn scan(&mut self, relation: &Arc<Relation>) -> Result<Bound> {
        let ids = self.stored(&relation.schema);
        let mut rel = Rel::new(Op::Scan(relation.clone(), ids.clone()), Vec::new());
        if let Some(time) = relation.view_time.as_ref().filter(|_| self.semantics.has_postgres_names()) {
            rel.view_time = Some(ids[time.column]);
            for &(other, by) in &time.shifted {
                self.columns[ids[other]].follows.push((ids[time.column], Scale::Shift(by)));
            }
        }
        let outputs = self.visible_columns(relation, &ids, &mut rel)?;
        Ok(Bound { rel, outputs })
    }

    fn visible_columns(&mut self, relation: &Relation, ids: &[ColumnId], rel: &mut Rel) -> Result<Vec<Output>> {
        let stored = &ids[..relation.stored_columns().len()];
        let output = |(&id, field): (&ColumnId, &Arc<Field>)| Output { id, name: field.name().clone(), untyped: None };
        let mut outputs: Vec<Output> = stored.iter().zip(relation.schema.fields()).map(output).collect();
        if relation.computed.is_empty() {
            return Ok(outputs);
        }
        let mut scope = self.scope_of_stored(None, &relation.schema, stored);
        for ComputedColumn { place, field, value, is_event_time, .. } in &relation.computed {
            let value =
                self.apart(&relation.name, None, |binder| binder.scalar(value, ExprContext::of(&scope), rel))?;
            let value: Expr = written_cast(value, &ColumnType::of(field), true)?.expr;
            let id = if *is_event_time {
                ids[stored.len()]
            } else {
                self.compute([(value.clone(), Some(field.name().clone()))], rel)?[0]
            };
            match *place {
                Some(place) => {
                    scope.columns.push(ScopeColumn::new(None, field.name(), self.typed(id)));
                    outputs.insert(place, Output { id, name: field.name().clone(), untyped: None });
                }
                None => self.nested_times.push((value, id)),
            }
        }
        Ok(outputs)
    }

    /// A SELECT whose FROM is passed over, for rows that have the stored columns of a relation once for each of these names.
    pub fn bind_over_rows(&mut self, query: &Query, relation: &Relation, names: &[&str]) -> Result<Bound> {
        self.relations.measure(query)?;
        self.note_bare_names(query);
        let SetExpr::Select(select) = &*query.body else { return Err(Error::internal("not a SELECT")) };
        let tables: Vec<Vec<ColumnId>> = names.iter().map(|_| self.stored(&relation.schema)).collect();
        let ids = tables.concat();
        let schema =
            schema_of(ids.iter().enumerate().map(|(at, &id)| (at.to_string(), self.columns[id].data_type.clone())));
        let (mut rel, mut scope) =
            (Rel::new(Op::Values(RecordBatch::new_empty(schema), ids), Vec::new()), Scope::default());
        for (at, (name, ids)) in names.iter().zip(&tables).enumerate() {
            let outputs = self.visible_columns(relation, ids, &mut rel)?;
            let mut bound = Bound { rel, outputs };
            let own = self.scope_with_row(&mut bound, name)?.in_schema(schema_of_table(&relation.name, name));
            // A bare name is a column of the first.
            scope.columns.extend(
                own.columns.into_iter().map(|column| ScopeColumn { is_joined: column.is_joined || at > 0, ..column }),
            );
            rel = bound.rel;
        }
        self.select_from(Input { rel, scope }, select, None, &[])
    }
}
