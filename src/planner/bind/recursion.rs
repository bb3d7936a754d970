//! WITH RECURSIVE, which drivers use to walk the catalog.
//!
//! A dataflow has no loop. But the rows of the catalog and of VALUES are known while a query is planned, so each round is
//! run then, and the query reads all their rows as VALUES.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::rc::Rc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{OwnedRow, RowConverter, SortField};
use sqlparser::ast::{self, Cte, Query, SetExpr, SetOperator, SetQuantifier};

use super::decorrelate::read_columns;
use super::expr::ExprContext;
use super::from::renamed;
use super::query::{CommonSource, CommonTable};
use super::{Binder, Bound};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::count_until_done;
use crate::planner::rel::{ColumnId, Op, Rel};
use crate::planner::typing::Typed;
use crate::repr::change::take_rows;
use crate::sql::Name;

const MAX_ROUNDS: usize = 10_000;

fn names(part: &impl ast::Visit, table: &str) -> bool {
    let is_it = |name: &ast::ObjectName| match &name.0[..] {
        [only] if only.as_ident().is_some_and(|only| Name::from(only).text == table) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    ast::visit_relations(part, is_it).is_break()
}

/// Whether a query of a WITH RECURSIVE reads itself.
pub(super) fn reads_itself(definition: &Cte) -> bool {
    names(&*definition.query, &Name::from(&definition.alias.name).text)
}

/// The rows that a UNION without ALL has had.
struct Seen(RowConverter, HashSet<OwnedRow>);

impl Seen {
    fn new(rows: &RecordBatch) -> Result<Self> {
        let fields = rows.columns().iter().map(|column| SortField::new(crate::repr::sort_key_type(column.data_type())));
        Ok(Self(RowConverter::new(fields.collect()).explained()?, HashSet::new()))
    }

    fn new_among(&mut self, rows: &RecordBatch) -> Result<RecordBatch> {
        let key = |column| Ok(datafusion_common::float_semantics::normalize_floats(&crate::repr::sort_keys(column)?));
        let keys: Vec<ArrayRef> = rows.columns().iter().map(key).collect::<Result<_>>()?;
        let keys = self.0.convert_columns(&keys).explained()?;
        count_until_done(2 * keys.size())?;
        let new: Vec<u32> =
            keys.iter().zip(0..).filter(|(key, _)| self.1.insert(key.owned())).map(|(_, at)| at).collect();
        take_rows(rows, &new)
    }
}

impl Binder<'_> {
    pub(super) fn recursive_table(&mut self, definition: &Cte) -> Result<Bound> {
        // Each round is a plan of its own, and can share nothing with the statement's.
        let around = (std::mem::take(&mut self.sharing), std::mem::take(&mut self.guards));
        let bound = self.all_rounds(definition);
        (self.sharing, self.guards) = around;
        bound
    }

    fn all_rounds(&mut self, definition: &Cte) -> Result<Bound> {
        let Name { text: name, span } = Name::from(&definition.alias.name);
        let Query { with, body, order_by, limit_clause, fetch, .. } = &*definition.query;
        let is_bare = with.is_none() && order_by.is_none() && limit_clause.is_none() && fetch.is_none();
        let (first, step, quantifier) = match &**body {
            SetExpr::SetOperation { op: SetOperator::Union, left, right, set_quantifier }
                if is_bare && !names(&**left, &name) =>
            {
                (left, right, set_quantifier)
            }
            _ => {
                let error = Error::new(format!(
                    "the recursive query `{name}` must be a query, UNION, and one that reads `{name}`"
                ));
                return Err(error.of(SqlState::Syntax).at(span));
            }
        };
        let first_own = self.columns.next_id();
        let start = renamed(self.body(first)?, &definition.alias)?;
        let schema = crate::repr::types::schema_of(
            start.outputs.iter().map(|output| (output.name.clone(), self.columns[output.id].data_type.clone())),
        );
        if self.wants_only_types() {
            self.next_round(step, &name, RecordBatch::new_empty(schema.clone()))?;
            return self.table_of_batch(&RecordBatch::new_empty(schema));
        }
        let mut seen = None;
        let mut rounds = Vec::new();
        let mut next = start;
        loop {
            let mut rows = self.rows_now(next, first_own, &schema).map_err(|error| error.at(span))?;
            if *quantifier != SetQuantifier::All {
                rows = seen.get_or_insert(Seen::new(&rows)?).new_among(&rows)?;
            }
            let is_first = rounds.is_empty();
            if rows.num_rows() == 0 && !is_first {
                break;
            }
            if rounds.len() == MAX_ROUNDS {
                let error = Error::new(format!("the recursive query `{name}` has not ended after {MAX_ROUNDS} rounds"));
                return Err(error.of(SqlState::OverLimit).at(span));
            }
            count_until_done(2 * rows.get_array_memory_size())?;
            rounds.push(rows.clone());
            // A round's columns are of no use once it has run.
            self.columns.truncate(first_own);
            next = self.next_round(step, &name, rows)?;
        }
        self.table_of_batch(&arrow::compute::concat_batches(&schema, &rounds).explained()?)
    }

    fn wants_only_types(&self) -> bool {
        self.parameters.is_some() || self.is_unreached
    }

    /// Its columns are given the types of the `last` round's.
    fn next_round(&mut self, step: &SetExpr, name: &str, last: RecordBatch) -> Result<Bound> {
        let schema = last.schema();
        self.common_tables.push(Rc::new(CommonTable { name: name.to_owned(), source: CommonSource::Rows(last) }));
        let bound = self.body(step);
        self.common_tables.pop();
        let mut bound = bound?;
        if bound.outputs.len() != schema.fields().len() {
            let message =
                format!("the queries of UNION have {} and {} columns", schema.fields().len(), bound.outputs.len());
            return Err(Error::new(message).of(SqlState::Syntax));
        }
        for (output, field) in bound.outputs.iter_mut().zip(schema.fields()) {
            let value = output.untyped.take().unwrap_or_else(|| self.typed(output.id));
            let place = format!("the column `{}` of `{name}`", field.name());
            let value = self.semantics.coerce(value, field.data_type(), &place)?;
            output.id = self.compute_unnamed([value], &mut bound.rel)?[0];
        }
        Ok(bound)
    }

    fn rows_now(&self, bound: Bound, first_own: ColumnId, schema: &arrow::datatypes::SchemaRef) -> Result<RecordBatch> {
        if read_columns(&bound.rel).first().is_some_and(|&id| id < first_own) {
            return Err(Error::unsupported("a WITH RECURSIVE that reads the query around it"));
        }
        if !is_constant(&bound.rel) {
            return Err(Error::unsupported("WITH RECURSIVE over anything but the catalog and VALUES"));
        }
        let batches = crate::planner::run_now(bound, self.columns.clone(), self.relations.resolver)?;
        let typed = |rows: &RecordBatch| {
            let columns = rows.columns().iter().zip(schema.fields());
            let columns = columns.map(|(column, field)| crate::repr::cast(column, field.data_type()));
            crate::repr::types::batch_of(schema, columns.collect::<Result<_>>()?, rows.num_rows())
        };
        arrow::compute::concat_batches(schema, &batches.iter().map(typed).collect::<Result<Vec<_>>>()?).explained()
    }

    /// A recursive subquery cannot be run for each row. So it is NULL of its type if no row reaches it, as none of the
    /// catalog's reaches a branch for a kind of object that plait lacks.
    pub(super) fn unreached_recursion(
        &mut self,
        subquery: &Query,
        place: ExprContext,
        rel: &Rel,
    ) -> Result<Option<Typed>> {
        if !subquery.with.as_ref().is_some_and(|with| with.recursive) {
            return Ok(None);
        }
        let Some(guard) = self.guard_over(rel)?.filter(|_| is_constant(rel) && self.outer.is_empty()) else {
            return Ok(None);
        };
        if !self.wants_only_types() {
            let reaching = Bound { rel: rel.clone().filter(vec![guard]), outputs: Vec::new() };
            let batches = crate::planner::run_now(reaching, self.columns.clone(), self.relations.resolver)?;
            if batches.iter().any(|rows| rows.num_rows() > 0) {
                return Ok(None);
            }
        }
        let was_unreached = std::mem::replace(&mut self.is_unreached, true);
        let nested = self.nested(subquery, place);
        self.is_unreached = was_unreached;
        let id = nested?.columns(1)?[0];
        Ok(Some(Typed { expr: self.null_like(id)?, ..self.typed(id) }))
    }
}

fn is_constant(rel: &Rel) -> bool {
    !rel.any_op(&|op| matches!(op, Op::Scan(..) | Op::Arrival { .. }))
}
