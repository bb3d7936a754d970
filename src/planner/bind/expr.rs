//! Binds an expression where it stands: resolves its names, joins its subqueries, and makes it a column.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, BinaryOperator, Ident, Spanned};

use super::groups::{Grouping, is_aggregate_call};
use super::items::{Item, Source};
use super::scope::{Scope, is_implicitly_named, name_parts};
use super::set_functions::gives_rows;
use super::subquery::{has_subquery, is_subquery};
use super::{Binder, timed};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::check_cancelled;
use crate::pg_catalog::{Catalog, SessionState};
use crate::plan::functions::{WINDOW_FUNCTIONS, is_among};
use crate::plan::{Expr, Parameter};
use crate::planner::expr::{columns_in, conjuncts, define, is_fallible, type_of};
use crate::planner::rel::{ColumnId, Rel};
use crate::planner::time::expr::{reads_clock, with_shifts};
use crate::planner::typing::{Surroundings, Typed, compare_rows, comparison, field_of, row_fields};
use crate::repr::types::{TIMESTAMP, storable};
use crate::sql::{Name, function_name, parameter_number, parse_expression};

pub(super) type CallValues<'q> = HashMap<&'q ast::Function, Typed>;

/// Where in a query an expression stands.
#[derive(Clone, Copy)]
pub(super) struct ExprContext<'p> {
    pub scope: &'p Scope,
    /// Above a GROUP BY.
    pub grouping: Option<&'p Grouping<'p>>,
    /// The window functions that have been computed, and the functions that give rows.
    pub calls: Option<&'p CallValues<'p>>,
    /// The select list, whose aliases stand for its values here.
    pub items: &'p [Item<'p>],
    /// Whether such an alias hides an input's column.
    pub prefers_aliases: bool,
}

impl<'p> ExprContext<'p> {
    pub fn of(scope: &'p Scope) -> Self {
        Self { scope, grouping: None, calls: None, items: &[], prefers_aliases: false }
    }

    /// The select list's expression that a bare name stands for, if it is no input's column that can be used here.
    pub fn aliased(&self, written: &ast::Expr) -> Option<&'p ast::Expr> {
        let ast::Expr::Identifier(name) = written else { return None };
        let name = Name::from(name).text;
        let aliased = self.items.iter().find_map(|item| match item.source {
            Source::Written(value) if item.is_aliased && item.name == name => Some(value),
            Source::Written(value) if self.scope.columns.iter().all(|column| column.name != name) => {
                (!item.is_aliased && is_implicitly_named(&item.name, &name)).then_some(value)
            }
            _ => None,
        })?;
        let scope = self.grouping.map_or(self.scope, |grouping| &grouping.scope);
        let is_input = scope.columns.iter().any(|column| column.name == name && !column.is_ungrouped);
        (self.prefers_aliases || !is_input).then_some(aliased)
    }
}

struct Around<'b, 'a, 'p> {
    binder: &'b mut Binder<'a>,
    place: ExprContext<'p>,
    rel: &'b mut Rel,
}

impl Surroundings for Around<'_, '_, '_> {
    fn operand(&mut self, part: &ast::Expr) -> Result<Option<Typed>> {
        let Self { binder, place, rel } = self;
        if let Some(key) = place.grouping.and_then(|grouping| grouping.written_key(part)) {
            return Ok(Some(key));
        }
        if let Some(value) = place.aliased(part) {
            return binder.unrebased(value, ExprContext { items: &[], ..*place }, rel).map(Some);
        }
        let value = match part {
            _ if let Some(parts) = name_parts(part) => match binder.column(parts, *place) {
                Err(error)
                    if error.state() == SqlState::UnknownColumn
                        && let Some(call) = bare_call(part) =>
                {
                    binder.unrebased(&call, *place, rel)
                }
                column => column,
            },
            _ if is_subquery(part) => binder.subquery_value(part, *place, rel),
            ast::Expr::BinaryOp { left, op, right }
                if let (Some(operator), ast::Expr::Subquery(subquery)) = (comparison(op), &**right)
                    && let Some(fields) = row_fields(left) =>
            {
                let fields =
                    fields.into_iter().map(|field| binder.scalar(field, *place, rel)).collect::<Result<_>>()?;
                compare_rows(fields, operator, binder.only_row(subquery, None, *place, rel)?)
            }
            ast::Expr::Value(value) if let ast::Value::Placeholder(name) = &value.value => {
                match binder.owner.is_empty() {
                    true => binder.parameter(name),
                    false => binder.column(&[Ident::with_span(value.span, name)], *place),
                }
            }
            ast::Expr::Function(call) if let Some(value) = place.calls.and_then(|calls| calls.get(call)) => {
                Ok(value.clone())
            }
            ast::Expr::Function(call) if call.over.is_some() => {
                Err(Error::new("a window function cannot be used here"))
            }
            ast::Expr::Function(call) if is_aggregate_call(call) => {
                let value = match binder.outer_owner(call, place.scope) {
                    Some(owner) => binder.outer_aggregate(call, owner),
                    None => place.grouping.and_then(|grouping| grouping.results.get(call)).cloned(),
                };
                value.ok_or_else(|| {
                    let error = Error::new(format!("the aggregate {} cannot be used here", function_name(call)));
                    error.of(SqlState::NotGrouped).at(call.name.span())
                })
            }
            ast::Expr::Function(call) if is_among(WINDOW_FUNCTIONS, &function_name(call)) => {
                Err(Error::new(format!("{} needs an OVER", function_name(call))).of(SqlState::WrongKind))
            }
            ast::Expr::Function(call) if gives_rows(call) && function_name(call) != "generate_series" => Err(
                Error::new(format!("{} gives rows, so it belongs in FROM or in a select list", function_name(call)))
                    .of(SqlState::Unsupported),
            ),
            _ if timed::is_proctime(part) => Ok(binder.processing_time(rel)),
            ast::Expr::Function(call) if let Some(defined) = binder.sql_function(call) => {
                binder.expand_call(call, &defined, *place, rel)
            }
            _ => return Ok(None),
        };
        value.map(Some)
    }

    fn guards(&mut self) -> &mut Vec<Expr> {
        &mut self.binder.guards
    }

    fn clock(&mut self, function: &str) -> Result<Expr> {
        self.binder.reads_clock = true;
        match self.binder.clock {
            Some(clock) if function == "now" => Ok(clock.expr()),
            Some(_) => Err(timed::misplaced_clock(function)),
            None if let Some(types) = self.binder.relations.resolver.parameter_types() => {
                Ok(Expr::Parameter(Parameter { number: types.len(), data_type: TIMESTAMP }))
            }
            None => Ok(Expr::Literal(ScalarValue::TimestampMicrosecond(Some(self.binder.now), None))),
        }
    }

    fn session(&mut self) -> Result<Arc<SessionState>> {
        self.binder.reads_session = true;
        self.binder.relations.resolver.session()
    }

    fn catalog(&mut self) -> Result<Arc<Catalog>> {
        self.binder.reads_session = true;
        self.binder.relations.resolver.catalog()
    }
}

/// sqlparser takes these for columns, where they have no brackets.
fn bare_call(written: &ast::Expr) -> Option<ast::Expr> {
    let ast::Expr::Identifier(name @ Ident { quote_style: None, .. }) = written else { return None };
    let name = Name::from(name).text;
    matches!(&*name, "current_schema" | "current_role").then(|| parse_expression(&format!("{name}()")).ok())?
}

/// The conditions that AND joins, as they were written.
pub(super) fn written_conjuncts(condition: &ast::Expr) -> Vec<&ast::Expr> {
    let (mut found, mut unvisited) = (Vec::new(), vec![condition]);
    while let Some(part) = unvisited.pop() {
        match part {
            ast::Expr::Nested(inner) => unvisited.push(inner),
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => unvisited.extend([&**right, left]),
            other => found.push(other),
        }
    }
    found
}

impl Binder<'_> {
    /// In `a.b`, `a` is a table if there is one of that name, and otherwise a struct.
    pub(super) fn column(&self, parts: &[Ident], place: ExprContext) -> Result<Typed> {
        let scope = place.scope;
        let names: Vec<String> = parts.iter().map(|part| Name::from(part).text).collect();
        let span = parts[0].span.union(&parts[parts.len() - 1].span);
        let scopes = || [scope].into_iter().chain(self.outer.iter().rev());
        let mut found = None;
        if let [table, name, ..] = &names[..]
            && let Some(scope) = scopes().find(|scope| scope.has_table(table))
        {
            found = scope.in_table(table, name).map_err(|error| error.at(span))?.map(|column| (column, 2));
        }
        for scope in scopes() {
            if found.is_none() {
                found = scope.with_schema(&names).map_err(|error| error.at(span))?;
            }
        }
        for scope in scopes() {
            if found.is_none() {
                let column = scope.named(&names[0]).map_err(|error| error.at(span))?;
                found =
                    column.filter(|column| names.len() == 1 || column.value().data_type.is_nested()).map(|it| (it, 1));
            }
        }
        if let (None, [table]) = (found, &names[..]) {
            found = scopes().find_map(|scope| scope.whole_row(table)).map(|row| (row, 1));
        }
        for scope in scopes() {
            if found.is_none() && names.len() <= 2 {
                let (name, table) = (&names[names.len() - 1], names.first().filter(|_| names.len() == 2));
                let column = scope.implicitly_named(table.map(String::as_str), name).map_err(|error| error.at(span))?;
                found = column.map(|column| (column, names.len()));
            }
        }
        let (column, taken) = found.ok_or_else(|| scope.no_column(&names).at(span))?;
        if column.is_ungrouped {
            return Err(column.not_grouped().at(span));
        }
        let value = names[taken..].iter().try_fold(column.value(), |value, field| field_of(value, field));
        let value = value.map_err(|error| error.at(span))?;
        let time = self.nested_times.iter().find(|(own, _)| *own == value.expr).map(|(_, id)| *id);
        let is_in_reach = |id: &ColumnId| place.grouping.is_none_or(|grouping| grouping.has_key(&id.expr()));
        Ok(time.filter(is_in_reach).map_or(value, |id| self.typed(id)))
    }

    fn parameter(&mut self, name: &str) -> Result<Typed> {
        if let Some(types) = self.relations.resolver.parameter_types()
            && let Some(number) = parameter_number(name)
            && let Some(data_type) = types.get(number)
        {
            let parameter = Parameter { number, data_type: data_type.clone() };
            return Ok(Typed::new(Expr::Parameter(parameter), data_type.clone()));
        }
        let (Some(parameters), Some(number)) = (&mut self.parameters, parameter_number(name)) else {
            return Err(Error::unsupported("a parameter"));
        };
        let noted = parameters.entry(number).or_default();
        Ok(match noted.get() {
            Some(known) => Typed::new(Expr::Literal(ScalarValue::Null).cast(known.clone()), known.clone()),
            None => Typed { parameter: Some(noted.clone()), ..Typed::untyped(ScalarValue::Null) },
        })
    }

    /// Over the input's columns, even above a GROUP BY.
    pub(super) fn unrebased(&mut self, written: &ast::Expr, place: ExprContext, rel: &mut Rel) -> Result<Typed> {
        check_cancelled()?;
        let semantics = self.semantics.clone();
        semantics.scalar(written, &mut Around { binder: self, place, rel })
    }

    /// An expression over column ids, not yet simplified. Its subqueries are joined to `rel`.
    pub(super) fn scalar(&mut self, written: &ast::Expr, place: ExprContext, rel: &mut Rel) -> Result<Typed> {
        let value = self.unrebased(written, place, rel)?;
        match place.grouping {
            Some(grouping) => {
                grouping.rebase(value, place.scope).map_err(|error| error.at(grouping.stray_name(written)))
            }
            None => Ok(value),
        }
    }

    /// It may read the running clock.
    pub(super) fn simplify_condition(&self, expr: Expr) -> Result<Expr> {
        if matches!(expr, Expr::Column(_) | Expr::Literal(_)) {
            return Ok(expr);
        }
        let simple = self.semantics.simplify(expr, &|column| self.columns.type_of(column))?;
        Ok(simple.rewrite(&mut |part| with_shifts(part, &self.columns)))
    }

    pub(super) fn simplify(&self, expr: Expr) -> Result<Expr> {
        let simple = self.simplify_condition(expr)?;
        let reads_clock = self.clock.is_some_and(|clock| columns_in([&simple]).contains(&clock));
        if reads_clock { Err(timed::misplaced_clock("now")) } else { Ok(simple) }
    }

    pub(super) fn boolean(
        &mut self,
        written: &ast::Expr,
        clause: &str,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<Expr> {
        let value = self.scalar(written, place, rel)?;
        self.semantics.coerce(value, &DataType::Boolean, clause)
    }

    /// A column for each value, under the given name, added to `rel` unless it has it already.
    pub(super) fn compute(
        &mut self,
        values: impl IntoIterator<Item = (Expr, Option<String>)>,
        rel: &mut Rel,
    ) -> Result<Vec<ColumnId>> {
        let (mut ids, mut computed) = (Vec::new(), Vec::new());
        let own = rel.columns();
        for (value, name) in values {
            check_cancelled()?;
            let value = match self.simplify(value)? {
                // Only a difference in layout, which the operators do not want.
                Expr::Cast(cast) if cast.is_strict && type_of(&cast.value, &self.columns) == storable(&cast.to) => {
                    cast.value
                }
                other => other,
            };
            let known = ColumnId::of(&value).filter(|id| own.contains(id));
            ids.push(known.unwrap_or_else(|| define(&mut self.columns, name, value, &mut computed)));
        }
        *rel = rel.take().map(computed);
        Ok(ids)
    }

    pub(super) fn compute_unnamed(
        &mut self,
        values: impl IntoIterator<Item = Expr>,
        rel: &mut Rel,
    ) -> Result<Vec<ColumnId>> {
        self.compute(values.into_iter().map(|value| (value, None)), rel)
    }

    /// Columns by which rows compare as these values do.
    pub(super) fn sort_keys(&mut self, values: Vec<Typed>, rel: &mut Rel) -> Result<Vec<ColumnId>> {
        let key = |value: Typed| Ok(self.semantics.sort_key(value.clone())?.unwrap_or(value.expr));
        let keys = values.into_iter().map(key).collect::<Result<Vec<_>>>()?;
        self.compute_unnamed(keys, rel)
    }

    /// `tests` are further conditions, which are bound already.
    pub(super) fn filter(
        &mut self,
        mut rel: Rel,
        (condition, clause): (Option<&ast::Expr>, &str),
        mut tests: Vec<Expr>,
        place: ExprContext,
    ) -> Result<Rel> {
        let written = condition.map(written_conjuncts).unwrap_or_default();
        let (nested, plain): (Vec<_>, Vec<_>) = written.into_iter().partition(|conjunct| has_subquery(*conjunct));
        for conjunct in plain {
            let test = self.boolean(conjunct, clause, place, &mut rel)?;
            tests.extend(self.condition(test, &mut rel)?);
        }
        let depth = self.guards.len();
        // A migrated query must keep the domains that it had.
        let can_guard = |test: &&Expr| {
            self.semantics.has_postgres_names() && !is_fallible(test, &self.columns) && !reads_clock(test)
        };
        let guards: Vec<Expr> = tests.iter().filter(|_| !nested.is_empty()).filter(can_guard).cloned().collect();
        self.guards.extend(guards);
        for conjunct in nested {
            if !self.subquery_filter(conjunct, place, &mut rel)? {
                let test = self.boolean(conjunct, clause, place, &mut rel)?;
                tests.extend(conjuncts(&self.simplify(test)?));
            }
        }
        self.guards.truncate(depth);
        Ok(rel.filter(tests))
    }
}
