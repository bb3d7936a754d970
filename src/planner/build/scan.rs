//! Builds the nodes that read a relation. All of a query's readers of one relation share a source.

use std::sync::Arc;

use datafusion_expr::Expr;

use super::{Builder, extended, position};
use crate::catalog::{Origin, Relation};
use crate::planner::expr::as_equality;
use crate::planner::plan::{NodeId, Operation, Source};
use crate::planner::rel::{ColumnId, Op, Rel};
use crate::state::Matching;

impl Builder<'_> {
    pub(super) fn scan(
        &mut self,
        relation: &Arc<Relation>,
        ids: &[ColumnId],
        wanted: &[ColumnId],
    ) -> (NodeId, Vec<ColumnId>) {
        let (source, nodes) = match self.shared.iter().find(|(other, ..)| Arc::ptr_eq(other, relation)) {
            Some((_, source, nodes)) => (*source, nodes.clone()),
            None => self.open(relation),
        };
        let Source::Relation { columns: read, .. } = &mut self.sources[source] else { return (nodes[0], Vec::new()) };
        *read = extended(read, wanted.iter().map(|&id| position(ids, id)));
        let has: Vec<ColumnId> = read.iter().map(|&at| ids[at]).collect();
        let (schema, last) = (self.schema(&has), nodes[nodes.len() - 1]);
        nodes.iter().for_each(|&node| self.nodes[node].schema = schema.clone());
        if self.is_read_once(relation) {
            return (last, has);
        }
        // Another reader may yet add columns to the source.
        let positions: Vec<usize> = wanted.iter().map(|&id| position(&has, id)).collect();
        (self.pick_positions(last, &positions, wanted), wanted.to_vec())
    }

    fn open(&mut self, relation: &Arc<Relation>) -> (usize, Vec<NodeId>) {
        let identity = match relation.primary_key.is_empty() {
            true => (0..relation.schema.fields().len()).collect(),
            false => relation.primary_key.clone(),
        };
        let columns = if relation.is_upserted() { identity } else { Vec::new() };
        self.sources.push(Source::Relation { relation: relation.clone(), columns, only_key: None });
        let (source, nothing) = (self.sources.len() - 1, self.schema(&[]));
        let origin = relation.source().map_or_else(|| relation.kind.to_string(), |source| source.describe());
        let scan = self.add(Operation::Scan(source), Vec::new(), nothing, format!("{} ({origin})", relation.name));
        self.nodes[scan].retracts = self.continuous && relation.gives_retractions();
        self.nodes[scan].endless = self.continuous && relation.can_grow();
        let mut nodes = vec![scan];
        if relation.is_upserted() {
            let names: Vec<&str> =
                relation.primary_key.iter().map(|&at| relation.schema.field(at).name().as_str()).collect();
            let detail = format!("by {}", if names.is_empty() { "the whole row".into() } else { names.join(", ") });
            let fills_unavailable = !names.is_empty() && relation.source().is_some_and(|source| source.is_debezium());
            let upsert = self.add_like(
                scan,
                Operation::Upsert { key: (0..names.len()).collect(), emit: self.emit(), fills_unavailable },
                detail,
            );
            nodes.push(self.revising(upsert));
        }
        self.shared.push((relation.clone(), source, nodes.clone()));
        (source, nodes)
    }

    fn is_read_once(&self, relation: &Arc<Relation>) -> bool {
        self.scanned.iter().filter(|other| Arc::ptr_eq(other, relation)).count() == 1
    }

    /// Spares reading a whole table where a filter on it names one primary key.
    pub(super) fn narrow_to_key(&mut self, input: &Rel, node: NodeId, conjuncts: &[Expr]) {
        let (Op::Scan(relation, ids), Operation::Scan(source)) = (&input.op, &self.nodes[node].operation) else {
            return;
        };
        let value_of = |&column: &usize| {
            conjuncts.iter().find_map(|conjunct| match as_equality(conjunct)? {
                (name, Expr::Literal(value, _), Matching::Equal) | (Expr::Literal(value, _), name, Matching::Equal)
                    if ColumnId::of(name) == Some(ids[column]) =>
                {
                    Some(value.clone())
                }
                _ => None,
            })
        };
        let is_kept = matches!(relation.origin, Origin::Statements) && !relation.primary_key.is_empty();
        if is_kept
            && !self.continuous
            && self.is_read_once(relation)
            && let Source::Relation { only_key, .. } = &mut self.sources[*source]
        {
            *only_key = relation.primary_key.iter().map(value_of).collect();
        }
    }
}
