//! Finds the errors in the ON of an outer, semi or anti join, for a query that keeps errors.
//!
//! Such a step stops at a row's first match, and a pair that fails leaves no result for its error to be retracted with.
//! So the step takes that pair for no match, and a branch of its own joins the same rows as an inner join would. That
//! meets each pair once as it comes and once as it goes, and gives nothing but the errors.

use std::collections::HashMap;

use crate::plan::{Expr, Role};
use crate::planner::expr::{columns_in, is_fallible};
use crate::planner::rel::{Branch, ColumnId, Columns, Conditions, Equality};

pub struct ErrorBranch {
    pub branch: Branch,
    /// By input, whether it takes no part.
    pub omitted: Vec<bool>,
}

/// The branch for the ON of `input`, if that can fail. `required` are the inputs that each of its pairs has a row of, and
/// `places` gives each column's input.
pub fn error_branch(
    whole: &Branch,
    input: usize,
    required: &[bool],
    places: &HashMap<ColumnId, (usize, usize)>,
    columns: &Columns,
) -> Option<ErrorBranch> {
    let can_fail = |test: &Expr| is_fallible(test, columns);
    let mut branch = whole.clone();
    let fallible: Vec<Expr> = branch.parts[input].1.residual.extract_if(.., |test| can_fail(test)).collect();
    if fallible.is_empty() {
        return None;
    }
    let mut omitted = vec![true; whole.parts.len()];
    let mut unvisited: Vec<usize> = (0..whole.parts.len()).filter(|&other| required[other]).collect();
    while let Some(other) = unvisited.pop() {
        if std::mem::take(&mut omitted[other]) {
            let Conditions { equalities, residual, .. } = &whole.parts[other].1;
            let read = equalities.iter().map(|key| key.1).chain(columns_in(residual));
            unvisited.extend(read.map(|id| places[&id].0));
        }
    }
    for (other, part) in branch.parts.iter_mut().enumerate() {
        if required[other] {
            part.0 = Role::Inner;
        } else if omitted[other] {
            *part = (Role::Left, Conditions::default());
        }
    }
    // What the WHERE says of the input's own columns depends on whether the pair matches, which is not known.
    let is_known = |id: &ColumnId| places[id].0 != input && !omitted[places[id].0];
    branch.filter.equalities.retain(|Equality(one, other, _)| is_known(one) && is_known(other));
    branch.filter.residual.retain(|test| !can_fail(test) && columns_in([test]).iter().all(is_known));
    branch.filter.residual.extend(fallible);
    Some(ErrorBranch { branch, omitted })
}
