//! What stands around a query's body: WITH and ORDER BY.

use std::collections::HashSet;
use std::rc::Rc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use sqlparser::ast::{self, OrderByKind, OrderByOptions, OrderBySort, Query, SetExpr};

use super::expr::ExprContext;
use super::recursion::reads_itself;
use super::scope::{Scope, ScopeColumn, is_implicitly_named, name_parts};
use super::{Binder, Bound};
use crate::common::error::{Error, Result, refuse};
use crate::common::sqlstate::SqlState;
use crate::common::work::check_cancelled;
use crate::planner::rel::Op;
use crate::planner::typing::Typed;
use crate::sql::{Name, unbracketed};

/// A query of a WITH. It is bound wherever it is named, with what was in sight where it was defined.
pub(super) struct CommonTable {
    pub name: String,
    pub source: CommonSource,
}

pub(super) enum CommonSource {
    Query {
        definition: Box<ast::Cte>,
        is_recursive: bool,
        earlier: usize,
        outer_scopes: usize,
    },
    /// Inside a recursive query, the rows of its last round.
    Rows(RecordBatch),
}

/// A key of ORDER BY or DISTINCT ON.
#[derive(Clone, Copy)]
pub(super) enum Key<'q> {
    /// A column of the result, by its place.
    Result(usize),
    Written(&'q ast::Expr),
}

impl<'q> Key<'q> {
    pub fn written(&self) -> Option<&'q ast::Expr> {
        if let Self::Written(written) = self { Some(written) } else { None }
    }
}

pub(super) fn refuse_clauses(query: &Query) -> Result<()> {
    refuse(&[
        (!query.locks.is_empty(), "FOR UPDATE"),
        (query.for_clause.is_some(), "a FOR clause"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
        (!query.pipe_operators.is_empty(), "pipe syntax"),
        (query.order_by.as_ref().is_some_and(|order| order.interpolate.is_some()), "INTERPOLATE"),
        (query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties), "FETCH ... WITH TIES"),
        (query.fetch.as_ref().is_some_and(|fetch| fetch.percent), "FETCH ... PERCENT"),
    ])
}

/// NULL sorts as the greatest value, unless it says otherwise.
pub(super) fn sort_options(written: &OrderByOptions) -> Result<SortOptions> {
    refuse(&[(matches!(written.sort, Some(OrderBySort::Using(_))), "ORDER BY ... USING")])?;
    let descending = written.sort == Some(OrderBySort::Desc);
    Ok(SortOptions::new(descending, written.nulls_first.unwrap_or(descending)))
}

/// A whole number in `clause` is a place in the select list.
pub(super) fn position(written: &ast::Expr, width: usize, clause: &str) -> Result<Option<usize>> {
    let written = unbracketed(written);
    let ast::Expr::Value(value) = written else { return Ok(None) };
    let ast::Value::Number(digits, _) = &value.value else { return Ok(None) };
    digits.parse::<usize>().ok().filter(|place| (1..=width).contains(place)).map(|place| Some(place - 1)).ok_or_else(
        || {
            let error = Error::new(format!("{clause} {digits} is no place in the select list, which has {width}"));
            error.of(SqlState::UnknownColumn).at(value.span)
        },
    )
}

/// The columns that a key can name.
pub(super) struct Results<'r> {
    pub names: &'r [&'r str],
    /// Whether two of them are one value.
    pub is_same: &'r dyn Fn(usize, usize) -> bool,
    /// Whether names follow PostgreSQL's rules.
    pub is_postgres: bool,
}

/// A bare name is a result's before it is an input's.
pub(super) fn key<'q>(
    written: &'q ast::Expr,
    &Results { names, is_same, is_postgres }: &Results,
    clause: &str,
) -> Result<Key<'q>> {
    if let Some(place) = position(written, names.len(), clause)? {
        return Ok(Key::Result(place));
    }
    let ast::Expr::Identifier(name) = unbracketed(written) else { return Ok(Key::Written(written)) };
    let name = Name::from(name);
    let is_exact = !is_postgres || names.contains(&name.text.as_str());
    let is_named = |own: &str| if is_exact { own == name.text } else { is_implicitly_named(own, &name.text) };
    let mut named = (0..names.len()).filter(|&at| is_named(names[at]));
    let Some(first) = named.next() else { return Ok(Key::Written(written)) };
    if is_postgres && named.any(|other| !is_same(first, other)) {
        return Err(Error::new(format!("{clause} `{name}` is ambiguous")).of(SqlState::AmbiguousColumn).at(name.span));
    }
    Ok(Key::Result(first))
}

pub(super) fn order_keys<'q>(
    order_by: Option<&'q ast::OrderBy>,
    results: &Results,
) -> Result<Vec<(Key<'q>, SortOptions)>> {
    let one = |written: &'q ast::OrderByExpr| {
        refuse(&[(written.with_fill.is_some(), "WITH FILL")])?;
        Ok((key(&written.expr, results, "ORDER BY")?, sort_options(&written.options)?))
    };
    match order_by.map(|order_by| &order_by.kind) {
        None => Ok(Vec::new()),
        Some(OrderByKind::All(options)) => {
            (0..results.names.len()).map(|at| Ok((Key::Result(at), sort_options(options)?))).collect()
        }
        Some(OrderByKind::Expressions(keys)) => keys.iter().map(one).collect(),
    }
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &Query) -> Result<Bound> {
        check_cancelled()?;
        refuse_clauses(query)?;
        let known = self.common_tables.len();
        let guards = std::mem::take(&mut self.guards);
        let bound = stacker::maybe_grow(256 << 10, 4 << 20, || self.within_with(query, known));
        self.guards = guards;
        self.common_tables.truncate(known);
        bound
    }

    fn within_with(&mut self, query: &Query, known: usize) -> Result<Bound> {
        for definition in query.with.iter().flat_map(|with| &with.cte_tables) {
            let name = Name::from(&definition.alias.name);
            if self.common_tables[known..].iter().any(|other| other.name == name.text) {
                return Err(Error::new(format!("WITH names `{name}` twice"))
                    .of(SqlState::DuplicateRelation)
                    .at(name.span));
            }
            let (earlier, outer_scopes) = (self.common_tables.len(), self.outer.len());
            let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive) && reads_itself(definition);
            let source =
                CommonSource::Query { definition: definition.clone().into(), is_recursive, earlier, outer_scopes };
            self.common_tables.push(Rc::new(CommonTable { name: name.text, source }));
        }
        let bound = match &*query.body {
            SetExpr::Select(select) => self.select(select, query.order_by.as_ref())?,
            other => {
                let unsorted = self.body(other)?;
                self.sort_result(unsorted, query.order_by.as_ref())?
            }
        };
        self.limit(bound, query)
    }

    pub(super) fn body(&mut self, body: &SetExpr) -> Result<Bound> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { .. } => self.set_operations(body),
            _ => Err(Error::unsupported("a statement inside a query")),
        }
    }

    pub(super) fn common_table(&mut self, table: &CommonTable) -> Result<Bound> {
        let (definition, is_recursive, earlier, outer_scopes) = match &table.source {
            CommonSource::Query { definition, is_recursive, earlier, outer_scopes } => {
                (definition, *is_recursive, *earlier, *outer_scopes)
            }
            CommonSource::Rows(rows) => return self.table_of_batch(rows),
        };
        let later = self.common_tables.split_off(earlier);
        let inner = self.outer.split_off(outer_scopes);
        let identity = format!("{} {} {:?}", self.owner, table.name, definition.alias.name.span);
        let bound = match is_recursive {
            true => self.recursive_table(definition),
            false => self.named_query(identity, |binder| binder.query(&definition.query)),
        };
        self.common_tables.extend(later);
        self.outer.extend(inner);
        super::from::renamed(bound?, &definition.alias)
    }

    pub(super) fn scope_of(&self, bound: &Bound, table: Option<&str>) -> Scope {
        let mut seen = HashSet::new();
        let columns = bound.outputs.iter().map(|output| ScopeColumn {
            is_shadowed: !self.semantics.has_postgres_names() && !seen.insert(&output.name),
            ..ScopeColumn::new(table, &output.name, self.typed(output.id))
        });
        Scope::of(columns)
    }

    /// Of a body that has only its result's columns to sort by.
    fn sort_result(&mut self, mut bound: Bound, order_by: Option<&ast::OrderBy>) -> Result<Bound> {
        let names: Vec<&str> = bound.outputs.iter().map(|output| output.name.as_str()).collect();
        let is_same = |left: usize, right: usize| bound.outputs[left].id == bound.outputs[right].id;
        let keys = order_keys(order_by, &Results { names: &names, is_same: &is_same, is_postgres: true })?;
        if keys.is_empty() {
            return Ok(bound);
        }
        let scope = self.scope_of(&bound, None);
        let mut values: Vec<Typed> = Vec::new();
        for (key, _) in &keys {
            values.push(match *key {
                Key::Result(at) => self.typed(bound.outputs[at].id),
                // The table that a name had inside the body is out of sight, but it is plain what is meant.
                Key::Written(written)
                    if let Some([_, name]) = name_parts(written)
                        && let Some(column) = scope.column_of(std::slice::from_ref(name)) =>
                {
                    column.value()
                }
                Key::Written(written) => self.scalar(written, ExprContext::of(&scope), &mut bound.rel)?,
            });
        }
        let ids = self.sort_keys(values, &mut bound.rel)?;
        let order = ids.into_iter().zip(keys.iter().map(|(_, options)| *options)).collect();
        Ok(Bound { rel: bound.rel.under(Op::Sort(order)), ..bound })
    }
}
