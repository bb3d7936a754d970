//! Builds the node that replaces a join's results when a row changes after a ttl has ended.
//!
//! It keeps a copy of the results, so it is used only where they are kept anyway: by a view, or by a sink with a key.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;

use super::retention::Retention;
use super::{Builder, extended, position};
use crate::common::error::{Explained, Result};
use crate::plan::{
    Bound, Expiry, Expr, IndexSpec, Matching, NodeId, Operation, ReplacePlan, ReplacingKey, Role, Source, Threshold,
};
use crate::planner::rel::{ColumnId, ColumnSet, Equality, JoinGraph, Op, Rel};
use crate::repr::types::schema_of;

/// What a join's results are replaced by.
pub(super) struct Replacement {
    /// The columns that the join must give for it.
    pub columns: Vec<ColumnId>,
    /// By key of the plan, its input and its columns.
    keys: Vec<(usize, Vec<ColumnId>)>,
    plan: ReplacePlan,
}

/// Whether the result of `rel` has a row of its own for each value of `key` that a join beneath it gives.
fn keeps_apart(rel: &Rel, join: &JoinGraph, key: &[ColumnId]) -> bool {
    let passes = match &rel.op {
        Op::MultiJoin(graph) if std::ptr::eq(&**graph, join) => return true,
        Op::Aggregate { keys, .. } => key.iter().all(|id| keys.iter().any(|(_, from)| from == id)),
        Op::Age(..) => false,
        _ => true,
    };
    passes && rel.inputs.iter().any(|input| keeps_apart(input, join, key))
}

/// Whether a join's equalities give the whole of `key` from the columns of one row that `has` these.
fn is_looked_up(key: &[ColumnId], has: &[ColumnId], equalities: &[Equality]) -> bool {
    let mut known: ColumnSet = has.iter().copied().collect();
    while let Some(next) = equalities.iter().find(|pair| known.contains(&pair.0) != known.contains(&pair.1)) {
        known.extend([next.0, next.1]);
    }
    key.iter().all(|id| known.contains(id))
}

impl Builder<'_> {
    /// There is none unless a row can change while a result that it is part of outlives the join's memory of it.
    pub(super) fn replacement(
        &self,
        graph: &JoinGraph,
        rels: &[Rel],
        (nodes, stored): (&[NodeId], &[Vec<ColumnId>]),
        retentions: &[Retention],
        wanted: &[ColumnId],
    ) -> Option<Replacement> {
        let root = self.kept_result?;
        let [branch] = &graph.branches[..] else { return None };
        // An optional input's rows outlive those that they match, so the inner inputs decide.
        let inner = (0..rels.len()).filter(|&input| branch.parts[input].0 == Role::Inner);
        let ttl_of = |input: usize| match retentions[input].expiry {
            Some((threshold, Expiry::Prompt)) => Some((input, threshold)),
            _ => None,
        };
        let expiring: Vec<(usize, Threshold)> = inner.clone().filter_map(ttl_of).collect();
        let key_of =
            |input: usize| rels[input].unique_key().filter(|(key, _)| key.iter().all(|id| stored[input].contains(id)));
        let finds = |from: usize, input: usize| {
            key_of(input).is_some_and(|(key, _)| is_looked_up(&key, &stored[from], &branch.filter.equalities))
        };

        let mut replacing = Vec::new();
        for input in inner.filter(|&input| self.nodes[nodes[input]].retracts) {
            let Some((key, matching)) = key_of(input).filter(|(key, _)| !key.is_empty()) else { continue };
            // The key of a row with no ttl of its own must identify its results, or it would erase the others' history.
            let can_go_stale = ttl_of(input).is_some()
                || !expiring.is_empty() && expiring.iter().all(|&(other, _)| finds(input, other));
            if can_go_stale && keeps_apart(root, graph, &key) {
                replacing.push((input, key, matching));
            }
        }
        if replacing.is_empty() {
            return None;
        }

        let time_of = |&(input, threshold): &(usize, Threshold)| stored[input][threshold.column];
        let key_columns = replacing.iter().flat_map(|(_, key, _)| key.iter().copied());
        let columns = extended(wanted, key_columns.chain(expiring.iter().map(time_of)));
        let plan_key = |(input, key, matching): &(usize, Vec<ColumnId>, Matching)| ReplacingKey {
            index: IndexSpec { parts: key.iter().map(|&id| (position(&columns, id), *matching)).collect() },
            own_lifetime: expiring.iter().position(|(other, _)| other == input),
            looked_up_by: (0..expiring.len())
                .filter(|&at| finds(expiring[at].0, *input) && !finds(*input, expiring[at].0))
                .collect(),
        };
        let lifetime = |own: &(usize, Threshold)| Threshold { column: position(&columns, time_of(own)), ..own.1 };
        let plan = ReplacePlan {
            keys: replacing.iter().map(plan_key).collect(),
            lifetimes: expiring.iter().map(lifetime).collect(),
        };
        Some(Replacement { columns, keys: replacing.into_iter().map(|(input, key, _)| (input, key)).collect(), plan })
    }

    /// A node that gives the key of each change to a join's `input`, with its columns. For a stream, that is its scan,
    /// since its upserts forget the rows that the join does.
    fn changes_of(&self, rel: &Rel, input: (NodeId, &[ColumnId])) -> (NodeId, Vec<ColumnId>) {
        if let Op::Scan(relation, ids) = &rel.core().op
            && let Some((_, source, nodes)) = self.shared.iter().find(|(other, ..)| Arc::ptr_eq(other, relation))
            && let Source::Relation { columns, .. } = &self.sources[*source]
        {
            return (nodes[0], columns.iter().map(|&column| ids[column]).collect());
        }
        (input.0, input.1.to_vec())
    }

    /// Gives the same columns as the `join`.
    pub(super) fn replace(
        &mut self,
        join: NodeId,
        rels: &[Rel],
        (nodes, stored): (&[NodeId], &[Vec<ColumnId>]),
        Replacement { columns, keys, plan }: Replacement,
    ) -> Result<NodeId> {
        let schema = self.schema(&columns);
        let fields = schema.fields().iter().map(|field| (field.name().as_str(), field.data_type().clone()));
        let tagged = schema_of(fields.chain([("changed key", DataType::Int64)]));
        let mut values: Vec<Expr> = columns.iter().map(|id| id.expr()).collect();
        values.push(Expr::Literal(ScalarValue::Int64(None)));
        let mut parts = vec![self.project(join, &columns, &values, tagged.clone(), "results".into())?];
        for (number, (input, key)) in keys.iter().enumerate() {
            let value = |id: &ColumnId| match key.contains(id) {
                true => Ok(id.expr()),
                false => ScalarValue::try_from(&self.columns[*id].data_type).explained().map(Expr::Literal),
            };
            let mut values: Vec<Expr> = columns.iter().map(value).collect::<Result<_>>()?;
            values.push(Expr::literal(number as i64));
            let (changes, has) = self.changes_of(&rels[*input], (nodes[*input], &stored[*input]));
            let detail = format!("changes of {}", self.names(key.iter().copied()));
            parts.push(self.project(changes, &has, &values, tagged.clone(), detail)?);
        }
        let input = self.add(Operation::Union, parts, tagged, String::new());

        let names: Vec<String> = keys.iter().map(|(_, key)| self.names(key.iter().copied())).collect();
        let detail = format!("expired results by {}", names.join("; "));
        let bound = Bound::by(if plan.expiry().is_some() { "results within the ttl" } else { "a copy of the results" });
        let node = self.add(Operation::Replace(plan), vec![input], schema, detail);
        self.nodes[node].bound = Some(bound);
        self.clocks[node].columns = self.clocks[join].columns.clone();
        for rising in self.clocks[node].columns.values_mut() {
            rising.is_final = false;
        }
        Ok(node)
    }
}
