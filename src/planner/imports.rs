//! Chooses the join inputs that are imported from their tables and views, and not stored again.
//!
//! A continuous query imports all that it can, and has the indexes made. A query that ends imports only from indexes that
//! exist, and needs an input of its own to drive the join. An input stays private if a filter names its rows, since
//! those are likely to be few; in a query that ends, only if an index finds them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::{Origin, Relation};
use crate::common::error::Result;
use crate::plan::{
    Expr, Function, Import, IndexSpec, JoinPlan, Matching, NodeId, Operation, Operator, Plan, Role, Route, Source,
};
use crate::sql::Kind;

/// `has_index` tells whether a query that ends can look up the relation's rows by this key, and `is_lookup` whether an
/// index finds the rows that a source seeks.
pub fn choose_imports(
    plan: &mut Plan,
    has_index: impl Fn(&Arc<Relation>, &IndexSpec) -> bool,
    is_lookup: impl Fn(&Source) -> bool,
) -> Result<()> {
    if plan.layout.is_some() {
        return Ok(());
    }
    let mut readers = vec![0; plan.nodes.len()];
    for &input in plan.nodes.iter().flat_map(|node| &node.inputs) {
        readers[input] += 1;
    }
    let scans: Vec<NodeId> = plan.scans().collect();
    let mut importers = vec![0; plan.sources.len()];
    for node in &plan.nodes {
        let Operation::MultiJoin(join) = &node.operation else { continue };
        let candidate = |(input, &given_by): (usize, &NodeId)| {
            let import = plan.as_import(given_by).filter(|import| can_import(plan, join, input, import))?;
            let is_alone = plan.continuous || readers[scans[import.source]] == 1;
            let is_alone = is_alone && !is_lookup(&plan.sources[import.source]);
            (is_alone && import.nodes.iter().all(|&node| readers[node] == 1)).then_some(import)
        };
        let mut imports: Vec<Option<Import>> = node.inputs.iter().enumerate().map(candidate).collect();
        if !plan.continuous {
            keep_those_indexed(plan, join, &mut imports, &has_index);
        }
        for import in imports.iter().flatten() {
            importers[import.source] += 1;
        }
    }
    // A source gives either versions or rows.
    let is_imported = |&source: &usize| importers[source] > 0 && importers[source] == readers[scans[source]];
    plan.imported = (0..plan.sources.len()).filter(is_imported).collect();
    if plan.continuous && !plan.imported.is_empty() { plan.name_state() } else { Ok(()) }
}

fn can_import(plan: &Plan, join: &JoinPlan, input: usize, import: &Import) -> bool {
    let Some((relation, _)) = plan.sources[import.source].read() else { return false };
    let keeps_rows = match relation.origin {
        Origin::Statements => relation.kind == Kind::Table,
        Origin::Maintained { .. } => plan.sources[import.source].view_time().is_none(),
        _ => false,
    };
    let own = &join.inputs[input];
    let mut steps = join.routes.iter().flat_map(|route| &route.steps).filter(|step| step.input == input);
    let is_timeless = own.expiry.is_none()
        && own.store.time.columns.is_empty()
        && own.store.time.stamp.is_none()
        && steps.all(|step| step.band.is_empty() && step.deadline.is_none() && step.as_of.is_none());
    // Without a key, every probe would test the filter on the whole table.
    let is_plain = |index: IndexSpec| {
        index.columns().iter().collect::<BTreeSet<_>>().len() == index.parts.len()
            && index.parts.iter().all(|(_, matching)| *matching != Matching::Identical)
            && (!index.parts.is_empty() || import.filters.is_empty())
    };
    let mut conjuncts = import.filters.iter().flat_map(|(predicate, _)| &predicate.conjuncts);
    keeps_rows
        && is_timeless
        && join.probed_indexes(input, |_| true).map(|index| import.index(&own.store.indexes[index])).all(is_plain)
        && !(plan.continuous && conjuncts.any(|conjunct| names_values(conjunct.expression.expr())))
}

/// Whether a test is of the form `column = value` or `column IN (values)`.
fn names_values(test: &Expr) -> bool {
    let Some((Function::Binary(Operator::Eq) | Function::In { is_negated: false }, arguments)) = test.as_call() else {
        return test.as_binary().is_some_and(|(left, operator, right)| {
            operator == Operator::Or && names_values(left) && names_values(right)
        });
    };
    let reads_column = |argument: &&Expr| argument.parts().any(|part| matches!(part, Expr::Column(_)));
    arguments.iter().filter(reads_column).count() == 1
}

/// In a query that ends, imported rows count as having been there all along, and only the other inputs' rows arrive.
/// That gives the whole result if each of its rows needs one of those.
fn keep_those_indexed(
    plan: &Plan,
    join: &JoinPlan,
    imports: &mut [Option<Import>],
    has_index: impl Fn(&Arc<Relation>, &IndexSpec) -> bool,
) {
    let is_needed = |&input: &usize| {
        let needs = |route: &Route| match route.steps.iter().find(|step| step.input == input) {
            Some(step) => step.role == Role::Inner,
            None => route.arriving == input,
        };
        join.routes.iter().all(needs)
    };
    loop {
        let lacks_index = |&input: &usize| {
            let Some(import) = &imports[input] else { return false };
            let Some((relation, _)) = plan.sources[import.source].read() else { return true };
            let mut probed = join.probed_indexes(input, |route| imports[route.arriving].is_none()).peekable();
            let has_driver = imports.iter().any(Option::is_none);
            has_driver && probed.peek().is_none()
                || probed.any(|index| !has_index(relation, &import.index(&join.inputs[input].store.indexes[index])))
        };
        let needed = (0..imports.len()).filter(is_needed);
        let names_no_rows = |&input: &usize| {
            imports[input].as_ref().is_none_or(|import| plan.sources[import.source].sought().is_empty())
        };
        let private = match (0..imports.len()).find(lacks_index) {
            Some(input) => input,
            None if needed.clone().any(|input| imports[input].is_none()) => return,
            None => match needed.min_by_key(names_no_rows) {
                Some(input) => input,
                None => return imports.fill_with(|| None),
            },
        };
        imports[private] = None;
    }
}
