//! Hides a large CASE from DataFusion's rules, by writing `CASE WHEN` as `CASE true WHEN` until it has been simplified.
//!
//! Those rules copy each condition into every later branch. That takes memory by the square of the branches, and
//! doubles at each CASE inside a condition.

use std::ops::ControlFlow;

use sqlparser::ast::{self, CaseWhen, Value, visit_expressions};

use crate::plan::Expr;

const FEW_BRANCHES: usize = 32;
const FEW_INNER_CASES: usize = 2;

pub(super) fn hide(expr: &mut ast::Expr) {
    if let ast::Expr::Case { operand: operand @ None, conditions, .. } = expr
        && (conditions.len() > FEW_BRANCHES || conditions.iter().any(has_many_cases))
    {
        *operand = Some(Box::new(ast::Expr::value(Value::Boolean(true))));
    }
}

fn has_many_cases(branch: &CaseWhen) -> bool {
    let mut cases = 0;
    let count = |part: &ast::Expr| {
        cases += usize::from(matches!(part, ast::Expr::Case { .. }));
        if cases > FEW_INNER_CASES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    visit_expressions(&branch.condition, count).is_break()
}

pub(super) fn reveal(mut expr: Expr) -> Expr {
    if let Expr::Case(case) = &mut expr {
        case.operand.take_if(|operand| *operand == Expr::literal(true));
    }
    expr
}
