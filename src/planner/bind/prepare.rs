//! Readies a query's syntax tree for DataFusion.
//!
//! DataFusion passes over some clauses in silence, so those are refused here. It also knows
//! nothing of `FROM 'file'`.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::Schema;

use sqlparser::ast::{
    AccessExpr, Expr, FunctionArguments, Ident, JoinConstraint, JoinOperator, LimitClause, ObjectName, Query, Select,
    SelectItem, SetExpr, Spanned, Subscript, TableAlias, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
    With, visit_expressions_mut,
};

use super::clauses;
use super::context::Context;
use super::names::{mark_repeated_names, name_nested_fields, name_results};
use super::size::Size;
use super::{cases, unions, using};
use crate::error::{Error, Result, refuse};
use crate::sql::{self, Name};
use crate::state::check_cancelled;

/// The schema under which a file's path is passed to DataFusion as a table's name.
pub const FILE_SCHEMA: &str = "$file";

pub fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub fn table_alias(name: &str) -> TableAlias {
    TableAlias { explicit: true, name: quoted(name), columns: Vec::new(), at: None }
}

/// Also gives its size.
pub(super) fn prepare_measured(query: &Query, context: &Context) -> Result<(Query, Size)> {
    let size = context.measure(query)?;
    let mut query = query.clone();
    visit(&mut query, &mut Checker)?;
    name_results(&mut query.body);
    rewrite(&mut query, context)?;
    Ok((query, size))
}

pub fn prepare(query: &Query, context: &Context) -> Result<Query> {
    Ok(prepare_measured(query, context)?.0)
}

/// One value of an INSERT, which can have any number of them.
pub(super) fn prepare_value(value: &Expr, context: &Context) -> Result<Expr> {
    if let Expr::Value(_) = value {
        let mut literal = value.clone();
        type_number(&mut literal);
        return Ok(literal);
    }
    context.measure(value)?;
    let mut value = value.clone();
    visit(&mut value, &mut Checker)?;
    rewrite(&mut value, context)?;
    Ok(value)
}

fn rewrite(part: &mut impl VisitMut, context: &Context) -> Result<()> {
    let _ = visit_expressions_mut(part, |expr| {
        type_number(expr);
        quote_fields(expr);
        cases::hide(expr);
        ControlFlow::<()>::Continue(())
    });
    visit(part, &mut Rewriter { context, scopes: Vec::new() })
}

fn visit(part: &mut impl VisitMut, visitor: &mut impl VisitorMut<Break = Error>) -> Result<()> {
    part.visit(visitor).break_value().map_or(Ok(()), Err)
}

/// With an exponent, or too many digits for a DECIMAL, a number is a DOUBLE.
fn type_number(expr: &mut Expr) {
    if let Expr::Value(literal) = expr
        && matches!(&literal.value, Value::Number(digits, _) if digits.contains(['e', 'E']) || digits.len() > 39)
    {
        *expr = cast_to_double(Box::new(Expr::value(Value::SingleQuotedString(literal.value.to_string()))));
    }
}

/// DataFusion takes `items[1].name` only as `items[1]['name']`.
fn quote_fields(expr: &mut Expr) {
    let Expr::CompoundFieldAccess { root, access_chain } = expr else { return };
    let is_name =
        |access: &&mut AccessExpr| matches!(**root, Expr::Identifier(_)) && matches!(access, AccessExpr::Dot(_));
    for access in access_chain.iter_mut().skip_while(is_name) {
        if let AccessExpr::Dot(Expr::Identifier(field)) = access {
            let index = Expr::value(Value::SingleQuotedString(Name::from(&*field).text));
            *access = AccessExpr::Subscript(Subscript::Index { index });
        }
    }
}

pub(super) fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

pub(super) fn refuse_clauses(query: &Query) -> Result<()> {
    refuse(&[
        (!query.locks.is_empty(), "FOR UPDATE"),
        (query.for_clause.is_some(), "a FOR clause"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
        (!query.pipe_operators.is_empty(), "pipe syntax"),
        (query.with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
        (query.order_by.as_ref().is_some_and(|order| order.interpolate.is_some()), "INTERPOLATE"),
        (query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties), "FETCH ... WITH TIES"),
        (query.fetch.as_ref().is_some_and(|fetch| fetch.percent), "FETCH ... PERCENT"),
    ])
}

/// Refuses, and makes the rewrites that need no knowledge of columns.
struct Checker;

impl VisitorMut for Checker {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(refuse_clauses(query))?;
        let fetch = query.fetch.take();
        unions::balance(&mut query.body);
        // MATERIALIZED only advises on how to compute the same result.
        query.with.iter_mut().flat_map(|with| &mut with.cte_tables).for_each(|cte| cte.materialized = None);
        if let Some(fetch) = fetch {
            let offset = match query.limit_clause.take() {
                None => None,
                Some(LimitClause::LimitOffset { limit: None, offset, .. }) => offset,
                Some(_) => return ControlFlow::Break(Error::new("a query cannot have both LIMIT and FETCH")),
            };
            let limit = fetch.quantity.or_else(|| Some(Expr::value(Value::Number("1".into(), false))));
            query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(refuse(&[
            (select.into.is_some(), "SELECT INTO"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
            (select.exclude.is_some(), "EXCLUDE after the select list"),
            (select.value_table_mode.is_some(), "SELECT AS VALUE"),
        ]))?;
        if select.projection.is_empty() && !select.from.is_empty() {
            select.projection.push(SelectItem::Wildcard(Default::default()));
        }
        flow(select.from.iter().try_for_each(check_joins))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(check_table(factor).map_err(|error| error.at(factor.span())))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(check_cancelled())?;
        match expr {
            Expr::Function(call) if !matches!(call.parameters, FunctionArguments::None) => {
                ControlFlow::Break(Error::unsupported("a function with two argument lists").at(call.name.span()))
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

fn cast_to_double(expr: Box<Expr>) -> Expr {
    Expr::Cast {
        kind: sqlparser::ast::CastKind::Cast,
        expr,
        data_type: sqlparser::ast::DataType::DoublePrecision,
        format: None,
    }
}

fn check_joins(from: &TableWithJoins) -> Result<()> {
    from.joins.iter().try_for_each(|join| {
        use JoinOperator::{CrossJoin, FullOuter, Inner, Join, Left, LeftAnti, LeftOuter, LeftSemi, Right, RightOuter};
        let error = match &join.join_operator {
            CrossJoin(JoinConstraint::None) => return Ok(()),
            Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on)
            | LeftSemi(on) | LeftAnti(on) => match on {
                JoinConstraint::None => {
                    Error::new("this JOIN has no ON or USING").help("to pair all rows, write CROSS JOIN")
                }
                _ => return Ok(()),
            },
            _ => Error::unsupported("this kind of JOIN"),
        };
        Err(error.at(join.relation.span()))
    })
}

/// What a query calls a file unless it says otherwise.
pub fn file_alias(path: &str) -> String {
    path.rsplit('/').next().unwrap_or_default().split('.').next().unwrap_or_default().to_lowercase()
}

fn check_table(factor: &mut TableFactor) -> Result<()> {
    clauses::note_version(factor);
    let is_known = |name: &str| name == sql::WITHIN || sql::TABLE_FUNCTIONS.contains(&name);
    if clauses::call_in(factor).is_some_and(|(name, _)| is_known(&name)) {
        return Ok(());
    }
    match factor {
        TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } => {
            Err(Error::unsupported(format!("the table function {name}"))
                .suggest(&name.to_string(), sql::TABLE_FUNCTIONS))
        }
        TableFactor::Table { name, alias, with_hints, version, with_ordinality, partitions, sample, .. } => {
            refuse(&[
                (!with_hints.is_empty(), "a table hint"),
                (
                    version
                        .as_ref()
                        .is_some_and(|version| !matches!(version, sqlparser::ast::TableVersion::ForSystemTimeAsOf(_))),
                    "a table version",
                ),
                (*with_ordinality, "WITH ORDINALITY"),
                (!partitions.is_empty(), "PARTITION"),
                (sample.is_some(), "TABLESAMPLE"),
            ])?;
            if let [Some(path)] = name.0.iter().map(|part| part.as_ident().cloned()).collect::<Vec<_>>().as_slice()
                && path.quote_style == Some('\'')
            {
                alias.get_or_insert_with(|| table_alias(&file_alias(&path.value)));
                *name = ObjectName::from(
                    [FILE_SCHEMA, &path.value].map(|part| Ident::with_quote_and_span('"', path.span, part)).to_vec(),
                );
            }
            Ok(())
        }
        TableFactor::Derived { lateral, sample, .. } => {
            refuse(&[(*lateral, "LATERAL"), (sample.is_some(), "TABLESAMPLE")])
        }
        TableFactor::NestedJoin { table_with_joins, .. } => check_joins(table_with_joins),
        TableFactor::UNNEST { .. } => Err(Error::unsupported("UNNEST")),
        _ => Err(Error::unsupported("this kind of table expression")),
    }
}

/// Makes the rewrites that need to know what columns the tables have.
struct Rewriter<'a> {
    context: &'a Context<'a>,
    /// The WITH of each query being visited.
    scopes: Vec<Option<With>>,
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        // Its common table expressions come first, since the rest is planned with them in scope. They are out of the
        // query meanwhile, or each level of them would be visited twice.
        let mut with = query.with.take();
        let tables = with.as_mut().map(|with| std::mem::take(&mut with.cte_tables));
        self.scopes.push(with);
        for mut table in tables.unwrap_or_default() {
            table.query.visit(self)?;
            if let Some(Some(with)) = self.scopes.last_mut() {
                with.cte_tables.push(table);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if clauses::call_in(factor).is_none() {
            return ControlFlow::Continue(());
        }
        let span = factor.span();
        let ready = |input: &mut TableFactor| check_table(input).and_then(|()| self.schema_of(input));
        flow(clauses::expand_call(factor, ready).map_err(|error| error.at(span)))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let order_by = query.order_by.as_mut().filter(|_| matches!(*query.body, SetExpr::Select(_)));
        flow(self.rewrite(&mut query.body, order_by))?;
        query.with = self.scopes.pop().flatten();
        ControlFlow::Continue(())
    }
}

impl Rewriter<'_> {
    fn rewrite(&self, body: &mut SetExpr, order_by: Option<&mut sqlparser::ast::OrderBy>) -> Result<()> {
        match body {
            SetExpr::Select(select) => {
                using::expand(select, order_by, &|factor| self.columns_of(factor))?;
                select.from.iter_mut().try_for_each(clauses::move_into_conditions)?;
                name_nested_fields(select);
                mark_repeated_names(select);
                clauses::apply_hints(select)
            }
            SetExpr::SetOperation { left, right, .. } => {
                self.rewrite(left, None).and_then(|()| self.rewrite(right, None))
            }
            SetExpr::Query(_) | SetExpr::Values(_) => Ok(()),
            _ => Err(Error::unsupported("a statement inside a query")),
        }
    }

    fn columns_of(&self, factor: &TableFactor) -> Result<Vec<String>> {
        if clauses::call_in(factor).is_some() {
            return Ok(Vec::new());
        }
        Ok(self.schema_of(factor)?.fields().iter().map(|field| field.name().clone()).collect())
    }

    fn schema_of(&self, factor: &TableFactor) -> Result<Arc<Schema>> {
        let mut query = clauses::all_of(factor.clone())?;
        for with in self.scopes.iter().rev().flatten().filter(|with| !with.cte_tables.is_empty()) {
            let body = Box::new(SetExpr::Query(Box::new(query)));
            query = Query { with: Some(with.clone()), body, ..*crate::sql::parse_query("SELECT 1")? };
        }
        Ok(self.context.bind(query)?.schema().inner().clone())
    }
}
