//! Turns a long chain of UNION ALL into a balanced tree, since DataFusion binds each link in time by all before it.

use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier, Values};

/// A shorter chain keeps the shape that it was written in.
const LONG_CHAIN: usize = 100;

fn earlier_branches(body: &SetExpr) -> Option<&SetExpr> {
    match body {
        SetExpr::SetOperation { op: SetOperator::Union, set_quantifier: SetQuantifier::All, left, .. } => Some(left),
        _ => None,
    }
}

/// The branches stay in order, so the first still names the columns.
pub(super) fn balance(body: &mut SetExpr) {
    if std::iter::successors(Some(&*body), |body| earlier_branches(body)).nth(LONG_CHAIN).is_none() {
        return;
    }
    let nothing = SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows: Vec::new() });
    let mut first = Box::new(std::mem::replace(body, nothing));
    let mut branches = Vec::new();
    while let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier: SetQuantifier::All, left, right } = *first
    {
        branches.push(right);
        first = left;
    }
    branches.reverse();
    *body = *joined(first, branches);
}

#[expect(clippy::vec_box)]
fn joined(first: Box<SetExpr>, mut others: Vec<Box<SetExpr>>) -> Box<SetExpr> {
    if others.is_empty() {
        return first;
    }
    let mut later = others.split_off(others.len() / 2);
    let right = joined(later.remove(0), later);
    let left = joined(first, others);
    Box::new(SetExpr::SetOperation { op: SetOperator::Union, set_quantifier: SetQuantifier::All, left, right })
}
