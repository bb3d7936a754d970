//! Refuses a query that is too large to plan, before any of that is done.
//!
//! Planning writes some parts out more than once: a view or a common table expression wherever it is named, and the
//! operand of BETWEEN for each bound. Nested, they double at each level. So a query's size is counted as it will be once
//! they are written out, which takes time linear in its text.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query, Select, SelectItem,
    TableFactor, Value, Visit, Visitor,
};
use sqlparser::tokenizer::Span;

use super::relations::TableName;
use crate::catalog::Origin;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::check_cancelled;
use crate::planner::Resolver;
use crate::sql::Name;

const MAX_TERMS: usize = 300_000;
const MAX_RELATIONS: usize = 5000;
const MAX_SELECT_ITEMS: usize = 4096;
const MAX_EXPRESSION_DEPTH: usize = 2000;
/// What a term takes while it is planned. Text counts as one for each so many bytes.
const TERM_BYTES: usize = 1000;
const RELATION_BYTES: usize = 30_000;
const SMALL_BYTES: usize = 250_000;

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    /// Constants, columns, operators and calls.
    terms: usize,
    /// SELECTs, and the tables that they read.
    relations: usize,
    /// Of its result.
    columns: usize,
}

impl Size {
    pub(super) fn of_table(columns: usize) -> Self {
        Self { terms: columns, relations: 1, columns }
    }

    pub(super) fn terms(&self) -> usize {
        self.terms
    }

    pub(super) fn is_small(&self) -> bool {
        self.bytes() <= SMALL_BYTES
    }

    /// What planning it takes.
    pub(super) fn bytes(&self) -> usize {
        self.terms * TERM_BYTES + self.relations * RELATION_BYTES
    }

    fn add(&mut self, other: Self, copies: usize) -> Result<()> {
        self.terms += other.terms * copies;
        self.relations += other.relations * copies;
        if self.relations > MAX_RELATIONS {
            let error = over_limit(format!("the query has more than {MAX_RELATIONS} SELECTs and tables"));
            return Err(error.help(
                "a view or a WITH query counts wherever it is named; make one of them a table or a materialized view",
            ));
        }
        if self.terms > MAX_TERMS {
            let error = over_limit(format!("the query has more than {MAX_TERMS} terms"));
            return Err(error.help(
                "put a long list in a table, and compute the inner part of a nested BETWEEN or COALESCE in a subquery",
            ));
        }
        Ok(())
    }
}

fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn over_limit(message: String) -> Error {
    Error::new(message).of(SqlState::OverLimit)
}

/// Whether it is sure to be planned in a moment. What is too large whatever it names is refused.
pub fn is_small(query: &Query, resolver: &dyn Resolver) -> Result<bool> {
    let is_known = Cell::new(true);
    let size = of(query, &|name| {
        let relation = match name {
            TableName::Declared(name) => {
                resolver.key_of(name).and_then(|text| resolver.relation(&Name { text, span: Span::empty() })).ok()
            }
            TableName::File(_) => None,
        };
        let table = relation.filter(|relation| !matches!(relation.origin, Origin::Inlined(_)));
        is_known.set(is_known.get() && table.is_some());
        table.map(|table| Size::of_table(table.schema.fields().len()))
    })?;
    Ok(is_known.get() && size.is_small())
}

/// The size of a relation, if there is one of that name.
type SizeOf<'a> = &'a dyn Fn(&TableName) -> Option<Size>;

/// Of a query, or of expressions outside any.
pub(super) fn of(part: &impl Visit, relations: SizeOf) -> Result<Size> {
    let mut measurer = Measurer { relations, level: Level::default(), enclosing: Vec::new(), depth: 0 };
    match part.visit(&mut measurer) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) => Ok(Size { columns: measurer.level.input_columns, ..measurer.level.size }),
    }
}

/// Which of an expression's operands are written out more than once.
#[derive(Clone, Copy)]
enum Repeated {
    All,
    Only(*const Expr),
    AllBut(*const Expr),
}

/// An expression that is being visited.
struct Operator {
    copies: usize,
    repeated: Repeated,
    times: usize,
    subquery_copies: usize,
    /// Whether it is a WHERE, or joins the conditions of one.
    is_conjunction: bool,
}

/// A query that is being visited.
#[derive(Default)]
struct Level {
    size: Size,
    /// Without those of the relations that it names.
    own_terms: usize,
    /// Its common table expressions that have yet to be visited, last first.
    unvisited: Vec<String>,
    named: HashMap<String, Size>,
    operators: Vec<Operator>,
    /// Of the SELECT that is being visited.
    input_columns: usize,
    condition: Option<*const Expr>,
}

struct Measurer<'a> {
    relations: SizeOf<'a>,
    level: Level,
    enclosing: Vec<Level>,
    depth: usize,
}

impl Measurer<'_> {
    /// What cannot be found is left for the binder to refuse.
    fn size_of(&self, name: &[&Ident]) -> Size {
        let Ok(name) = TableName::of(name) else { return Size::default() };
        let mut levels = [&self.level].into_iter().chain(self.enclosing.iter().rev());
        let common = name.bare().and_then(|name| levels.find_map(|level| level.named.get(name)));
        common.copied().or_else(|| (self.relations)(&name)).unwrap_or_default()
    }
}

impl Visitor for Measurer<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let common = query.with.iter().flat_map(|with| &with.cte_tables);
        let unvisited = common.rev().map(|table| Name::from(&table.alias.name).text).collect();
        self.enclosing.push(std::mem::replace(&mut self.level, Level { unvisited, ..Level::default() }));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Error> {
        let Level { size, input_columns, own_terms, .. } =
            std::mem::replace(&mut self.level, self.enclosing.pop().unwrap_or_default());
        // One in brackets has no SELECT of its own.
        let size = Size { columns: if size.columns == 0 { input_columns } else { size.columns }, ..size };
        if let Some(name) = self.level.unvisited.pop() {
            self.level.named.insert(name, size);
            // It counts wherever it is named. Even if that is nowhere, it is bound once.
            return flow(self.level.size.add(Size { terms: own_terms, relations: 1, columns: 0 }, 1));
        }
        // A subquery is a column before the expression around it is rewritten.
        let copies =
            self.level.operators.iter().rev().take(2).map(|operator| operator.subquery_copies).max().unwrap_or(1);
        if self.level.operators.is_empty() {
            self.level.input_columns += size.columns;
        }
        self.level.own_terms += own_terms;
        flow(self.level.size.add(size, copies))
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        if select.projection.len() > MAX_SELECT_ITEMS {
            return ControlFlow::Break(over_limit(format!("a SELECT lists more than {MAX_SELECT_ITEMS} columns")));
        }
        self.level.input_columns = 0;
        self.level.condition = select.selection.as_ref().map(std::ptr::from_ref);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        let is_star = |item: &&SelectItem| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..));
        let stars = select.projection.iter().filter(is_star).count();
        let starred = if stars > 0 || select.projection.is_empty() { self.level.input_columns } else { 0 };
        self.level.size.columns = select.projection.len() - stars + starred;
        flow(self.level.size.add(Size { terms: starred, relations: 1, columns: 0 }, 1))
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        let TableFactor::Table { name, args, .. } = factor else { return ControlFlow::Continue(()) };
        let name: Vec<&Ident> = match args.as_ref().map(|call| call.args.first().and_then(value_of)) {
            None => name.0.iter().filter_map(|part| part.as_ident()).collect(),
            // A window's input.
            Some(Some(input)) if let Some(parts) = super::scope::name_parts(input) => parts.iter().collect(),
            Some(_) => Vec::new(),
        };
        let size = self.size_of(&name);
        self.level.input_columns += size.columns;
        flow(check_cancelled().and_then(|()| self.level.size.add(size, 1)))
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.depth += 1;
        if self.depth > MAX_EXPRESSION_DEPTH {
            let error = over_limit(format!("an expression is more than {MAX_EXPRESSION_DEPTH} operators deep"));
            return ControlFlow::Break(error.help("a long run of ORs can be written as IN (...)"));
        }
        let parent = self.level.operators.last();
        let copies = parent.map_or(1, |parent| parent.copies_of(expr));
        let is_conjunct = parent.map_or(self.level.condition == Some(expr), |parent| parent.is_conjunction);
        self.level.operators.push(Operator::new(expr, copies, is_conjunct));
        self.level.own_terms += copies;
        let text = match expr {
            Expr::Value(literal) if let Value::SingleQuotedString(text) = &literal.value => text.len(),
            _ => 0,
        };
        flow(self.level.size.add(Size { terms: 1 + text / TERM_BYTES, ..Size::default() }, copies))
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        self.level.operators.pop();
        ControlFlow::Continue(())
    }
}

impl Operator {
    fn new(expr: &Expr, copies: usize, is_conjunct: bool) -> Self {
        let (repeated, times) = match expr {
            Expr::Between { expr: operand, .. } => (Repeated::Only(&**operand), 2),
            Expr::Function(call) => repeated_arguments(call),
            // A short list becomes comparisons.
            Expr::InList { expr: operand, list, .. } if list.len() <= 3 => {
                (Repeated::Only(&**operand), list.len().max(1))
            }
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } if !matches!(**right, Expr::Subquery(_)) => {
                (Repeated::All, 1)
            }
            // A test that matters only if it is true is one join. Any other also looks for a NULL on each side.
            Expr::InSubquery { negated: false, .. } | Expr::AnyOp { .. } if is_conjunct => (Repeated::All, 1),
            Expr::InSubquery { .. } | Expr::AnyOp { .. } | Expr::AllOp { .. } => (Repeated::All, 3),
            _ => (Repeated::All, 1),
        };
        let joins = matches!(expr, Expr::Nested(_) | Expr::BinaryOp { op: BinaryOperator::And, .. });
        let tests_subquery = matches!(expr, Expr::InSubquery { .. } | Expr::AnyOp { .. } | Expr::AllOp { .. });
        let subquery_copies = if tests_subquery { times } else { 1 };
        Self { copies, repeated, times, subquery_copies, is_conjunction: is_conjunct && joins }
    }

    fn copies_of(&self, operand: *const Expr) -> usize {
        let is_repeated = match self.repeated {
            Repeated::All => true,
            Repeated::Only(own) => own == operand,
            Repeated::AllBut(own) => own != operand,
        };
        if is_repeated { self.copies * self.times } else { self.copies }
    }
}

fn repeated_arguments(call: &Function) -> (Repeated, usize) {
    let name = call.name.0.last().and_then(|part| part.as_ident()).map(|name| Name::from(name).text);
    let last = match &call.args {
        FunctionArguments::List(list) => list.args.last().and_then(value_of),
        _ => None,
    };
    match (name.as_deref(), last) {
        // It can become a CASE that names each twice, and finding whether that can be NULL reads each twice more.
        (Some("coalesce" | "nvl" | "ifnull"), Some(last)) => (Repeated::AllBut(last), 4),
        (Some(crate::sql::BETWEEN_SYMMETRIC), _) => (Repeated::All, 4),
        _ => (Repeated::All, 1),
    }
}

fn value_of(argument: &FunctionArg) -> Option<&Expr> {
    let (FunctionArg::Unnamed(value)
    | FunctionArg::Named { arg: value, .. }
    | FunctionArg::ExprNamed { arg: value, .. }) = argument;
    if let FunctionArgExpr::Expr(value) = value { Some(value) } else { None }
}
