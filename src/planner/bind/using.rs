//! Rewrites USING and NATURAL joins with ON.
//!
//! The joined column is the left side's, the right side's in a RIGHT join, and the first of the two
//! that is not NULL in a FULL join. DataFusion always takes one side's.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Expr, JoinConstraint, JoinOperator, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr,
    Spanned, TableFactor, TableWithJoins, VisitMut, VisitorMut, WildcardAdditionalOptions,
};

use super::names::{column_name, item_name};
use super::prepare::{quoted, table_alias};
use crate::error::{Error, Result};
use crate::sql::Name;

type ColumnsOf<'a> = &'a dyn Fn(&TableFactor) -> Result<Vec<String>>;

/// A column of `SELECT *`.
#[derive(Clone)]
struct Visible {
    name: String,
    value: Expr,
    is_joined: bool,
}

impl Visible {
    fn item(&self) -> SelectItem {
        match &self.value {
            Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(self.value.clone()),
            _ => SelectItem::ExprWithAlias { expr: self.value.clone(), alias: quoted(&self.name) },
        }
    }
}

pub fn constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::{FullOuter, Inner, Join, Left, LeftAnti, LeftOuter, LeftSemi, Right, RightOuter};
    match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) | LeftSemi(on)
        | LeftAnti(on) => Some(on),
        _ => None,
    }
}

fn has_using(from: &mut TableWithJoins) -> bool {
    let nested = |factor: &mut TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => has_using(table_with_joins),
        _ => false,
    };
    nested(&mut from.relation)
        || from.joins.iter_mut().any(|join| {
            matches!(constraint(&mut join.join_operator), Some(JoinConstraint::Using(_) | JoinConstraint::Natural))
                || nested(&mut join.relation)
        })
}

pub fn expand(select: &mut Select, order_by: Option<&mut OrderBy>, columns_of: ColumnsOf) -> Result<()> {
    if !select.from.iter_mut().any(has_using) {
        return Ok(());
    }
    let mut expander = Expander { columns_of, unnamed: 0 };
    let visible: Vec<Visible> =
        select.from.iter_mut().map(|from| expander.joins(from)).collect::<Result<Vec<_>>>()?.concat();
    let mut replacer = Replacer::new(&visible);
    let mut projection = Vec::new();
    for mut item in std::mem::take(&mut select.projection) {
        match &item {
            SelectItem::Wildcard(options)
                if options.to_string() != WildcardAdditionalOptions::default().to_string() =>
            {
                return Err(Error::unsupported("`*` with options over a USING or NATURAL join").at(item.span()));
            }
            SelectItem::Wildcard(_) => projection.extend(visible.iter().map(Visible::item)),
            SelectItem::UnnamedExpr(expr) if let Some(joined) = replacer.joined(expr) => projection.push(joined.item()),
            _ => {
                let _ = item.visit(&mut replacer);
                projection.push(item);
            }
        }
    }
    select.projection = projection;
    let _ = select.selection.visit(&mut replacer);
    let _ = select.group_by.visit(&mut replacer);
    let _ = select.having.visit(&mut replacer);
    let _ = select.qualify.visit(&mut replacer);
    let _ = select.distinct.visit(&mut replacer);
    if let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = order_by {
        let is_result = |expr: &Expr| {
            let is_alias = |item: &&SelectItem| matches!(item, SelectItem::ExprWithAlias { .. });
            matches!(expr, Expr::Identifier(_))
                && select.projection.iter().filter(is_alias).any(|item| item_name(item) == column_name(expr))
        };
        for key in keys.iter_mut().filter(|key| !is_result(&key.expr)) {
            let _ = key.expr.visit(&mut replacer);
        }
    }
    Ok(())
}

struct Expander<'a> {
    columns_of: ColumnsOf<'a>,
    unnamed: usize,
}

impl Expander<'_> {
    fn table(&mut self, factor: &mut TableFactor) -> Result<Vec<Visible>> {
        let table = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => return self.joins(table_with_joins),
            TableFactor::Table { alias: Some(alias), .. } => Some(alias.name.clone()),
            TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()).cloned(),
            TableFactor::Derived { alias, .. } => {
                self.unnamed += 1;
                Some(alias.get_or_insert_with(|| table_alias(&format!("subquery{}", self.unnamed))).name.clone())
            }
            _ => None,
        };
        let table = table
            .ok_or_else(|| Error::unsupported("USING beside a join in parentheses with an alias").at(factor.span()))?;
        let column = |name: String| Visible {
            value: Expr::CompoundIdentifier(vec![table.clone(), quoted(&name)]),
            name,
            is_joined: false,
        };
        Ok((self.columns_of)(factor)?.into_iter().map(column).collect())
    }

    fn joins(&mut self, from: &mut TableWithJoins) -> Result<Vec<Visible>> {
        let mut left = self.table(&mut from.relation)?;
        for join in &mut from.joins {
            let (mut right, kind) = (self.table(&mut join.relation)?, join.join_operator.clone());
            let mut joined = Vec::new();
            if let Some(constraint) = constraint(&mut join.join_operator) {
                let mut equalities = Vec::new();
                for name in shared_names(constraint, &left, &right)? {
                    let (from_left, from_right) = (take(&mut left, &name, "left")?, take(&mut right, &name, "right")?);
                    equalities.push(binary(from_left.clone(), BinaryOperator::Eq, from_right.clone()));
                    joined.push(Visible {
                        name: name.text,
                        value: joined_value(&kind, from_left, from_right)?,
                        is_joined: true,
                    });
                }
                if let JoinConstraint::On(condition) = constraint {
                    let _ = condition.visit(&mut Replacer::new(&left));
                } else {
                    let all = equalities.into_iter().reduce(|all, next| binary(all, BinaryOperator::And, next));
                    *constraint = JoinConstraint::On(all.unwrap_or(Expr::value(sqlparser::ast::Value::Boolean(true))));
                }
            }
            if matches!(kind, JoinOperator::LeftSemi(_) | JoinOperator::LeftAnti(_)) {
                right.clear();
            }
            left = [joined, left, right].concat();
        }
        Ok(left)
    }
}

fn shared_names(constraint: &JoinConstraint, left: &[Visible], right: &[Visible]) -> Result<Vec<Name>> {
    match constraint {
        JoinConstraint::Using(names) => {
            let simple = |name: &sqlparser::ast::ObjectName| match &name.0[..] {
                [part] if let Some(ident) = part.as_ident() => Ok(Name::from(ident)),
                _ => Err(Error::new("USING takes column names without their table").at(name.span())),
            };
            names.iter().map(simple).collect()
        }
        JoinConstraint::Natural => {
            let shared = left.iter().filter(|column| right.iter().any(|other| other.name == column.name));
            Ok(shared.map(|column| Name::from(&quoted(&column.name))).collect())
        }
        _ => Ok(Vec::new()),
    }
}

fn take(columns: &mut Vec<Visible>, name: &Name, side: &str) -> Result<Expr> {
    let mut found: Vec<Visible> = columns.extract_if(.., |column| column.name == name.text).collect();
    let problem = if found.is_empty() { "no" } else { "more than one" };
    let only = found.pop().filter(|_| found.is_empty());
    only.map(|column| column.value).ok_or_else(|| {
        let error = Error::new(format!("the {side} side of this join has {problem} column `{name}`")).at(name.span);
        error.suggest(&name.text, columns.iter().map(|column| &column.name))
    })
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

fn joined_value(kind: &JoinOperator, left: Expr, right: Expr) -> Result<Expr> {
    match kind {
        JoinOperator::Right(_) | JoinOperator::RightOuter(_) => Ok(right),
        JoinOperator::FullOuter(_) => {
            // One flat call, since planning a nested one takes time exponential in its depth.
            let earlier = match &left {
                Expr::Function(call) => call.args.to_string().trim_matches(['(', ')']).to_owned(),
                column => column.to_string(),
            };
            match *crate::sql::parse_query(&format!("VALUES (coalesce({earlier}, {right}))"))?.body {
                SetExpr::Values(values) => Ok(values.rows[0][0].clone()),
                _ => Err(Error::internal("COALESCE did not parse")),
            }
        }
        _ => Ok(left),
    }
}

/// Replaces each unqualified name of a joined column with its value, outside subqueries.
struct Replacer<'a> {
    visible: &'a [Visible],
    subquery_depth: usize,
}

impl<'a> Replacer<'a> {
    fn new(visible: &'a [Visible]) -> Self {
        Self { visible, subquery_depth: 0 }
    }

    fn joined(&self, expr: &Expr) -> Option<&'a Visible> {
        let Expr::Identifier(ident) = expr else { return None };
        let name = Name::from(ident).text;
        let mut named = self.visible.iter().filter(|column| column.name == name);
        named.next().filter(|column| column.is_joined && named.next().is_none())
    }
}

impl VisitorMut for Replacer<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subquery_depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subquery_depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Some(joined) = self.joined(expr).filter(|_| self.subquery_depth == 0) {
            *expr = joined.value.clone();
        }
        ControlFlow::Continue(())
    }
}
