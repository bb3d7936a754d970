//! Builds a MultiJoin's node: its inputs, their stores, and its routes.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Builder, position};
use crate::error::{Error, Result};
use crate::planner::expr::columns_in;
use crate::planner::join_plan::{Cell, JoinInput, JoinPlan, Role, Route, Slot};
use crate::planner::plan::{Emit, NodeId, Operation};
use crate::planner::rel::{ColumnId, ColumnSet, JoinGraph, Rel};
use crate::planner::routes::Router;
use crate::state::{IndexSpec, Matching, StoreSpec};

impl Builder<'_> {
    /// A changing input's primary key is stored even if unused: finding a row by it is cheaper than
    /// by all its values. It is not worth that for an input of which only one column is used.
    fn stored_columns(&self, input: &Rel, used: &ColumnSet) -> Vec<ColumnId> {
        let mut stored = &input.columns() & used;
        let changes = self.continuous && input.any_relation(&|read| read.is_upserted() || read.gives_retractions());
        if let Some((key, Matching::Equal)) = input.unique_key().filter(|_| changes && stored.len() > 1) {
            stored.extend(key);
        }
        stored.into_iter().collect()
    }

    pub(super) fn multi_join(&mut self, graph: &JoinGraph, rels: &[Rel], wanted: &[ColumnId]) -> Result<NodeId> {
        let used = used_columns(graph, wanted);
        let stored: Vec<Vec<ColumnId>> = rels.iter().map(|rel| self.stored_columns(rel, &used)).collect();
        let nodes: Vec<NodeId> =
            rels.iter().zip(&stored).map(|(rel, ids)| self.build(rel, ids)).collect::<Result<_>>()?;
        let mut places = HashMap::new();
        for (input, ids) in stored.iter().enumerate() {
            places.extend(ids.iter().enumerate().map(|(at, &id)| (id, (input, at))));
            places.extend(graph.marks[input].map(|mark| (mark, (input, Cell::MARK))));
        }
        if !used.iter().all(|id| places.contains_key(id)) {
            return Err(Error::unsupported("a subquery that reads both sides of an outer join, in its ON"));
        }

        let names = input_names(rels);
        let identity = |at: usize| unique_index(&rels[at], &stored[at]).filter(|_| self.nodes[nodes[at]].retracts);
        let identities = (0..rels.len()).map(identity).collect();
        let mut router =
            Router { columns: self.columns, places, output: wanted, indexes: vec![Vec::new(); rels.len()], identities };
        let mut routes = Vec::new();
        for (input, name) in names.iter().enumerate() {
            for branch in &graph.branches {
                let root = branch.parts.iter().position(|(role, _)| *role == Role::Inner).filter(|&root| root != input);
                let name = root
                    .filter(|_| graph.branches.len() > 1)
                    .map_or(name.clone(), |root| format!("{name} for {}", names[root]));
                routes.extend(router.routes(branch, input, &name)?);
            }
        }

        let input = |(at, (name, indexes)): (usize, (String, Vec<IndexSpec>))| {
            let (ids, node) = (&stored[at], &self.nodes[nodes[at]]);
            let keys = indexes.iter().map(|index| self.names(index.parts.iter().map(|part| ids[part.0]))).collect();
            let store = match node.retracts {
                true => StoreSpec::retracting(node.schema.clone(), indexes, unique_index(&rels[at], ids)),
                false => StoreSpec {
                    indexes,
                    kept: read_back(&routes, at, ids.len()),
                    ..StoreSpec::append_only(node.schema.clone())
                },
            };
            JoinInput { name, store, keys }
        };
        let inputs = names.into_iter().zip(router.indexes).enumerate().map(input).collect();
        let roles = || graph.branches.iter().flat_map(|branch| &branch.parts).map(|(role, _)| role);
        let revises = roles().any(|role| matches!(role, Role::Left | Role::Anti | Role::Mark));
        let emit = if revises { self.emit() } else { Emit::EachEpoch };
        let plan = JoinPlan { inputs, routes, schema: self.schema(wanted), emit, split: graph.split.clone() };
        let node = self.add(Operation::MultiJoin(Arc::new(plan)), nodes, self.schema(wanted), String::new());
        Ok(if revises { self.revising(node) } else { node })
    }
}

fn used_columns(graph: &JoinGraph, wanted: &[ColumnId]) -> ColumnSet {
    let mut used: ColumnSet = wanted.iter().copied().collect();
    for conditions in
        graph.branches.iter().flat_map(|branch| branch.parts.iter().map(|(_, on)| on).chain([&branch.filter]))
    {
        used.extend(conditions.equalities.iter().flat_map(|key| [key.0, key.1]));
        used.extend(columns_in(&conditions.residual));
    }
    used
}

/// What the query calls each input, with a number added where that is not enough.
fn input_names(rels: &[Rel]) -> Vec<String> {
    fn name_of(rel: &Rel) -> String {
        let of_inputs = || rel.inputs.iter().map(name_of).collect::<Vec<_>>().join("+");
        rel.name.clone().unwrap_or_else(|| if rel.inputs.is_empty() { "values".into() } else { of_inputs() })
    }
    crate::text::distinct_names(rels.iter().map(|rel| crate::text::shorten(&name_of(rel), 40).into_owned()), "#")
}

/// An index on the input's unique key, if the join stores all of that anyway.
fn unique_index(rel: &Rel, stored: &[ColumnId]) -> Option<IndexSpec> {
    let (key, matching) = rel.unique_key().filter(|(key, _)| key.iter().all(|id| stored.contains(id)))?;
    let mut parts: Vec<_> = key.iter().map(|&id| (position(stored, id), matching)).collect();
    parts.sort_unstable();
    Some(IndexSpec { parts })
}

/// Which of an input's columns any route reads from its store.
fn read_back(routes: &[Route], input: usize, columns: usize) -> Vec<bool> {
    let mut read = vec![false; columns];
    for route in routes {
        let Some(step) = route.steps.iter().position(|step| step.input == input) else { continue };
        let mut cells: Vec<Cell> = route.output.iter().flatten().copied().collect();
        cells.extend(route.checks.iter().flat_map(|check| check.cells()));
        let conditions = route.steps.iter().flat_map(|step| &step.residual).chain(&route.last_check);
        cells.extend(conditions.flat_map(|condition| &condition.cells));
        for (number, class) in route.classes.iter().enumerate() {
            let is_supplied = class.members.iter().any(|cell| cell.slot == Slot::Arriving);
            let is_in_every_key = |cell: &Cell| {
                route.steps[step].accesses.iter().all(|lookup| lookup.key.contains(&(cell.column, number)))
            };
            cells.extend(
                class
                    .members
                    .iter()
                    .filter(|cell| cell.slot == Slot::Step(step) && !(is_supplied && is_in_every_key(cell))),
            );
        }
        for cell in cells.iter().filter(|cell| cell.slot == Slot::Step(step) && cell.column != Cell::MARK) {
            read[cell.column] = true;
        }
    }
    read
}
