//! Writes a query as text that parses to the same query.

use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Query, UnaryOperator, Value, ValueWithSpan, VisitMut, VisitorMut, visit_expressions_mut};

use super::parse_query;

/// sqlparser's own text would not do: it takes two quotes in a string for one, and `- -n` becomes a comment.
pub fn faithful_text(query: &Query) -> Option<String> {
    let mut query = query.clone();
    let _ = visit_expressions_mut(&mut query, part_signs);
    let mut spelt = query.clone();
    let _ = spelt.visit(&mut StringSpeller);
    Some(spelt.to_string()).filter(|text| parse_query(text).is_ok_and(|again| *again == query))
}

fn part_signs(expr: &mut Expr) -> ControlFlow<Infallible> {
    if let Expr::UnaryOp { op: UnaryOperator::Minus | UnaryOperator::Plus, expr: operand } = expr
        && matches!(**operand, Expr::UnaryOp { .. })
    {
        **operand = Expr::Nested(operand.clone());
    }
    ControlFlow::Continue(())
}

/// A placeholder is printed as it is.
struct StringSpeller;

impl VisitorMut for StringSpeller {
    type Break = Infallible;

    fn pre_visit_value(&mut self, ValueWithSpan { value, .. }: &mut ValueWithSpan) -> ControlFlow<Infallible> {
        if let Value::SingleQuotedString(text) = value {
            *value = Value::Placeholder(format!("'{}'", text.replace('\'', "''")));
        }
        ControlFlow::Continue(())
    }
}
