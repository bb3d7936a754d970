//! VALUES, and the constants that clauses take.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::{DataType, Schema};
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, Query, SetExpr};

use super::expr::ExprContext;
use super::scope::Scope;
use super::subquery::has_subquery;
use super::{Binder, Bound, Output, query};
use crate::common::error::{Error, Explained, Result};
use crate::common::text::plural;
use crate::plan::{Expr, InsertedValue, ValuesPlan};
use crate::planner::expr::columns_in;
use crate::planner::rel::{Op, Rel};
use crate::planner::typing::{Typed, compile_constant, evaluate, needs_value};
use crate::repr::types::{batch_of, concat, nullable, schema_of, storable};
use crate::sql::parameter_in;

/// What a SELECT without FROM reads.
pub(super) fn one_row() -> Result<Rel> {
    Ok(Rel::new(Op::Values(batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?, Vec::new()), Vec::new()))
}

fn is_nested(value: &ast::Expr) -> bool {
    !matches!(value, ast::Expr::Value(_)) && has_subquery(value)
}

/// The rows of a query that is a VALUES and nothing more.
pub fn plain_rows(query: &Query) -> Option<&ast::Values> {
    let SetExpr::Values(values) = &*query.body else { return None };
    let is_bare = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
    let is_bare = is_bare && !values.rows.iter().flat_map(|row| row.iter()).any(is_nested);
    (is_bare && query.fetch.is_none() && query::refuse_clauses(query).is_ok()).then_some(values)
}

impl Binder<'_> {
    /// An expression whose value goes into the plan.
    pub(super) fn constant(&mut self, written: &ast::Expr) -> Result<Typed> {
        let value = self.without_columns(written)?;
        let is_reused = self.relations.resolver.parameter_types().is_some();
        if is_reused && differs_between_executions(&value.expr) { Err(needs_value()) } else { Ok(value) }
    }

    /// Whether an expression that stands outside any FROM has a subquery, or reads the query around it.
    pub(super) fn reads_rows(&mut self, written: &ast::Expr) -> Result<bool> {
        Ok(self.unless_it_reads_rows(written)?.is_none())
    }

    fn without_columns(&mut self, written: &ast::Expr) -> Result<Typed> {
        self.unless_it_reads_rows(written)?
            .ok_or_else(|| Error::unsupported("a subquery or a column where a constant is needed"))
    }

    fn unless_it_reads_rows(&mut self, written: &ast::Expr) -> Result<Option<Typed>> {
        if is_nested(written) {
            return Ok(None);
        }
        let mut unused = Rel::new(Op::Repeat(self.columns.next_id()), Vec::new());
        let value = self.scalar(written, ExprContext::of(&Scope::default()), &mut unused)?;
        let expr = self.simplify(value.expr)?;
        Ok(columns_in([&expr]).is_empty().then_some(Typed { expr, ..value }))
    }

    pub(super) fn value_as(&mut self, value: Typed, to: &DataType, place: &str) -> Result<ScalarValue> {
        let expr = self.simplify(self.semantics.coerce(value, to, place)?)?;
        ScalarValue::try_from_array(&evaluate(&expr)?, 0).explained()
    }

    pub(super) fn values(&mut self, values: &ast::Values) -> Result<Bound> {
        let width = values.rows.first().map_or(0, |row| row.len());
        if let Some(other) = values.rows.iter().find(|row| row.len() != width) {
            let (first, other) = (plural(width as u64, "value"), other.len());
            return Err(Error::new(format!("one row of VALUES has {first}, and another has {other}")));
        }
        let reads_rows = |value| is_nested(value) || !self.outer.is_empty() && super::scope::count_names(value) > 0;
        if values.rows.iter().flat_map(|row| row.iter()).any(reads_rows) {
            let rows = values.rows.iter().map(|row| self.computed_row(row)).collect::<Result<_>>()?;
            return self.union_all(rows);
        }
        let mut columns = Vec::new();
        for at in 0..width {
            let cells: Vec<Typed> = values.rows.iter().map(|row| self.constant(&row[at])).collect::<Result<_>>()?;
            let data_type = self.semantics.common_type(&cells.iter().collect::<Vec<_>>(), "VALUES")?;
            let value = |cell| evaluate(&self.simplify(self.semantics.coerce(cell, &data_type, "VALUES")?)?);
            let data_type = storable(&data_type);
            let cells = cells.into_iter().map(value).map(|cell| crate::repr::cast(&cell?, &data_type));
            columns.push((format!("column{}", at + 1), joined(&cells.collect::<Result<Vec<_>>>()?, &data_type)?));
        }
        self.table_of(columns, values.rows.len())
    }

    /// A row of VALUES as a SELECT without FROM.
    fn computed_row(&mut self, row: &[ast::Expr]) -> Result<Bound> {
        let (mut rel, mut outputs) = (one_row()?, Vec::new());
        for (at, written) in row.iter().enumerate() {
            let (value, name) =
                (self.scalar(written, ExprContext::of(&Scope::default()), &mut rel)?, format!("column{}", at + 1));
            let id = self.compute([(value.expr.clone(), Some(name.clone()))], &mut rel)?[0];
            outputs.push(Output { id, name, untyped: value.is_untyped.then_some(value) });
        }
        Ok(Bound { rel, outputs })
    }

    /// The rows of an INSERT.
    pub fn inserted_values(&mut self, values: &ast::Values, schema: &Schema) -> Result<ValuesPlan> {
        let mut columns = Vec::new();
        for (at, field) in schema.fields().iter().enumerate() {
            let mut cells = Vec::with_capacity(values.rows.len());
            for row in &values.rows {
                if !matches!(row[at], ast::Expr::Value(_)) {
                    self.relations.measure(&row[at])?;
                }
                cells.push(match self.without_columns(&row[at])?.expr {
                    // A cast that this value's type makes needless is needed for another's.
                    Expr::Parameter(parameter) if parameter_in(&row[at]).is_some() => {
                        InsertedValue::Parameter(parameter.number)
                    }
                    value if differs_between_executions(&value) => InsertedValue::Computed(compile_constant(&value)?),
                    value => InsertedValue::Constant(
                        evaluate(&value).map_err(|error| error.context(format!("column `{}`", field.name())))?,
                    ),
                });
            }
            columns.push(cells);
        }
        Ok(ValuesPlan { schema: nullable(schema), columns, rows: values.rows.len() })
    }

    pub(super) fn table_of_batch(&mut self, rows: &RecordBatch) -> Result<Bound> {
        let names = rows.schema_ref().fields().iter().map(|field| field.name().clone());
        self.table_of(names.zip(rows.columns().iter().cloned()).collect(), rows.num_rows())
    }

    fn table_of(&mut self, columns: Vec<(String, ArrayRef)>, rows: usize) -> Result<Bound> {
        let output = |(name, array): &(String, ArrayRef)| Output {
            id: self.columns.add(name, array.data_type().clone()),
            name: name.clone(),
            untyped: None,
        };
        let outputs: Vec<Output> = columns.iter().map(output).collect();
        let schema =
            schema_of(outputs.iter().map(|output| (output.id.name(), self.columns[output.id].data_type.clone())));
        let batch = batch_of(&schema, columns.into_iter().map(|(_, array)| array).collect(), rows)?;
        Ok(Bound {
            rel: Rel::new(Op::Values(batch, outputs.iter().map(|output| output.id).collect()), Vec::new()),
            outputs,
        })
    }
}

fn differs_between_executions(expr: &Expr) -> bool {
    expr.has_parameters() || expr.is_volatile()
}

fn joined(cells: &[ArrayRef], data_type: &DataType) -> Result<ArrayRef> {
    if cells.is_empty() {
        return Ok(new_empty_array(data_type));
    }
    concat(cells)
}
