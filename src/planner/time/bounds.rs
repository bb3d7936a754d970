//! How far apart the times in a join's result can be, directly or through a chain of conditions.

use std::collections::HashMap;

use super::expr::{as_comparison, as_offset};
use crate::plan::{Matching, Operator, Role};
use crate::planner::rel::{Branch, ColumnId, Columns, Conditions, Edge, Equality, Op, Rel};

/// The bounds that some conditions set, with or without those that come from a ttl.
pub fn edges_of(conditions: &Conditions, with_ttl: bool, columns: &Columns) -> Vec<Edge> {
    let mut edges = Vec::new();
    for &Equality(a, b, _) in conditions.equalities.iter().filter(|key| key.2 == Matching::Equal) {
        if as_offset(&a.expr(), columns).is_some() {
            edges.extend([Edge::fact(a, b, 0), Edge::fact(b, a, 0)]);
        }
    }
    let written = conditions.residual.len() - if with_ttl { 0 } else { conditions.from_ttl };
    for (left, op, right) in conditions.residual[..written].iter().filter_map(as_comparison) {
        let (Some(left), Some(right)) = (as_offset(left, columns), as_offset(right, columns)) else { continue };
        let strictness = i64::from(matches!(op, Operator::Lt | Operator::Gt));
        let at_most = |(low, least, _): (ColumnId, i64, i64), (high, _, most): (ColumnId, i64, i64)| Edge {
            is_range: true,
            ..Edge::fact(low, high, most.saturating_sub(least).saturating_sub(strictness))
        };
        edges.extend(matches!(op, Operator::Lt | Operator::LtEq | Operator::Eq).then(|| at_most(left, right)));
        edges.extend(matches!(op, Operator::Gt | Operator::GtEq | Operator::Eq).then(|| at_most(right, left)));
    }
    edges
}

/// The bounds that hold within each row of an input: from the times that it computes, and from its own inner joins.
pub fn facts_of(input: &Rel, columns: &Columns) -> Vec<Edge> {
    if let Op::MultiJoin(graph) = &input.op
        && let [branch] = &graph.branches[..]
    {
        let joined = edges_of(&branch.filter, true, columns).into_iter().map(|edge| Edge { is_range: false, ..edge });
        return joined.chain(graph.facts.iter().copied()).collect();
    }
    let mut facts = if input.is_row_wise() { facts_of(&input.inputs[0], columns) } else { Vec::new() };
    let Op::Map(computed) = &input.op else { return facts };
    for (id, (from, least, most)) in computed.iter().filter_map(|(id, value)| Some((*id, as_offset(value, columns)?))) {
        facts.extend([Edge::fact(id, from, most), Edge::fact(from, id, -least)]);
    }
    facts
}

/// The bounds of one branch.
pub struct Bounds<'a> {
    branch: &'a Branch,
    places: &'a HashMap<ColumnId, (usize, usize)>,
    facts: &'a [Edge],
    filter: Vec<Edge>,
    /// By input.
    pub on: Vec<Vec<Edge>>,
}

impl<'a> Bounds<'a> {
    pub fn new(
        branch: &'a Branch,
        facts: &'a [Edge],
        places: &'a HashMap<ColumnId, (usize, usize)>,
        columns: &Columns,
    ) -> Self {
        let on = branch.parts.iter().map(|(_, on)| edges_of(on, true, columns)).collect();
        Self { branch, places, facts, filter: edges_of(&branch.filter, true, columns), on }
    }

    pub fn all(&self) -> impl Iterator<Item = &Edge> {
        self.on.iter().flatten().chain(&self.filter)
    }

    /// Those that hold in a result that has a row of each of these inputs. A bound on a time rejects its padding too.
    pub fn given(&self, inputs: impl IntoIterator<Item = usize>) -> Vec<Edge> {
        let (mut edges, mut is_real) = (self.filter.clone(), vec![false; self.on.len()]);
        let mut unvisited: Vec<usize> = inputs.into_iter().collect();
        while let Some(input) = unvisited.pop() {
            if !std::mem::replace(&mut is_real[input], true) {
                edges.extend(&self.on[input]);
                let named = self.on[input].iter().flat_map(|edge| [edge.low, edge.high]).map(|id| self.places[&id].0);
                unvisited.extend(named.filter(|&other| self.branch.parts[other].0 == Role::Left));
            }
        }
        edges.extend(self.facts);
        edges
    }
}

/// For each column that `edges` bound so, the most that it can exceed `from` by or, if `is_below`, fall short of it by.
pub fn reach(edges: &[Edge], from: ColumnId, is_below: bool) -> HashMap<ColumnId, i64> {
    let mut reach = HashMap::from([(from, 0_i64)]);
    // Conditions that contradict each other would tighten for ever.
    for _ in 0..edges.len() {
        let mut has_tightened = false;
        for edge in edges {
            let (known, sought) = if is_below { (edge.low, edge.high) } else { (edge.high, edge.low) };
            let Some(most) = reach.get(&known).and_then(|most| most.checked_add(edge.excess)) else { continue };
            if sought != from
                && most.unsigned_abs() < 1 << 62
                && reach.get(&sought).is_none_or(|&earlier| most < earlier)
            {
                reach.insert(sought, most);
                has_tightened = true;
            }
        }
        if !has_tightened {
            break;
        }
    }
    reach
}
