//! Rewrites of conditions that hold in three-valued logic, and that show the planner more keys and bounds.

use std::collections::HashSet;

use datafusion_common::ScalarValue;

use crate::plan::{Expr, Function, Operator};

pub(super) fn simplify(expr: Expr) -> Expr {
    stacker::maybe_grow(64 << 10, 1 << 20, || match expr.as_binary() {
        Some((_, operator, _)) if operator.is_logical() => {
            let operands = expr.operands(operator).into_iter().map(|operand| simplify(operand.clone())).collect();
            if operator == Operator::Or { factored(operands) } else { joined(operands, Operator::And) }
        }
        _ => simplified(expr.map_children(simplify)),
    })
}

/// Its children have been simplified.
fn simplified(expr: Expr) -> Expr {
    match expr {
        Expr::Call(mut call) if call.function == Function::Not => negated(call.arguments.swap_remove(0)),
        Expr::Call(mut call) => {
            if let (Function::Binary(operator), [Expr::Literal(_), _]) = (&mut call.function, &call.arguments[..])
                && operator.is_comparison()
            {
                *operator = operator.mirrored();
                call.arguments.reverse();
            }
            Expr::Call(call)
        }
        other => other,
    }
}

fn negated(condition: Expr) -> Expr {
    let Expr::Call(mut call) = condition else {
        return match condition.as_literal() {
            Some(ScalarValue::Boolean(value)) => Expr::literal(value.map(|value| !value)),
            _ => condition.is(Function::Not),
        };
    };
    call.function = match call.function {
        Function::Not => return call.arguments.swap_remove(0),
        Function::Binary(operator @ (Operator::And | Operator::Or)) => {
            call.arguments = call.arguments.into_iter().map(negated).collect();
            Function::Binary(if operator == Operator::And { Operator::Or } else { Operator::And })
        }
        Function::Binary(operator) if let Some(opposite) = operator.negated() => Function::Binary(opposite),
        Function::IsNull => Function::IsNotNull,
        Function::IsNotNull => Function::IsNull,
        Function::In { is_negated } => Function::In { is_negated: !is_negated },
        Function::Like(pattern) => Function::Like(crate::plan::Pattern { is_negated: !pattern.is_negated, ..pattern }),
        _ => return Expr::Call(call).is(Function::Not),
    };
    Expr::Call(call)
}

/// Without the constants that change nothing.
fn joined(mut operands: Vec<Expr>, operator: Operator) -> Expr {
    let (deciding, neutral) = (Expr::literal(operator == Operator::Or), Expr::literal(operator == Operator::And));
    if operands.contains(&deciding) {
        return deciding;
    }
    operands.retain(|operand| *operand != neutral);
    balanced(operands, operator).unwrap_or(neutral)
}

/// A long list, as of an IN, must not make a deep tree.
fn balanced(mut operands: Vec<Expr>, operator: Operator) -> Option<Expr> {
    const LONG: usize = 64;
    if operands.len() <= LONG {
        return operands.into_iter().reduce(|left, right| left.test(operator, right));
    }
    let later = balanced(operands.split_off(operands.len() / 2), operator)?;
    Some(balanced(operands, operator)?.test(operator, later))
}

/// `(a AND b) OR (a AND c)` as `a AND (b OR c)`, where `a` may be a join's key.
fn factored(alternatives: Vec<Expr>) -> Expr {
    let mut shared: Vec<Expr> = alternatives[0].operands(Operator::And).into_iter().cloned().collect();
    for alternative in &alternatives[1..] {
        let own: HashSet<&Expr> = alternative.operands(Operator::And).into_iter().collect();
        shared.retain(|conjunct| own.contains(conjunct) && !conjunct.is_volatile());
    }
    if shared.is_empty() {
        return joined(alternatives, Operator::Or);
    }
    let rest = |alternative: &Expr| {
        let own = alternative.operands(Operator::And).into_iter().filter(|conjunct| !shared.contains(conjunct));
        joined(own.cloned().collect(), Operator::And)
    };
    let rest = joined(alternatives.iter().map(rest).collect(), Operator::Or);
    joined([shared, vec![rest]].concat(), Operator::And)
}
