//! Builds a mesh join's node, with the table's side as a small plan of its own.

use std::sync::Arc;

use super::{Builder, extended, position};
use crate::common::error::{Error, Result};
use crate::plan::{Bound, MeshCondition, MeshKey, MeshPlan, NodeId, OnError, Operation, Side, Source};
use crate::planner::Audience;
use crate::planner::expr::{columns_in, describe_all};
use crate::planner::rel::{ColumnId, Equality, MeshJoin, Rel};

impl Builder<'_> {
    pub(super) fn mesh_join(&mut self, join: &MeshJoin, sides: &[Rel], wanted: &[ColumnId]) -> Result<NodeId> {
        let tested = extended(&[], columns_in(&join.residual));
        let used = extended(wanted, join.keys.iter().flat_map(|key| [key.0, key.1]).chain(tested.iter().copied()));
        let of_table = sides[1].columns();
        let (in_table, in_stream): (Vec<ColumnId>, Vec<ColumnId>) =
            used.into_iter().partition(|id| of_table.contains(id));
        let (stream, mut apart) = (
            self.build(&sides[0], &in_stream)?,
            Builder::new(&sides[1], self.columns, self.continuous, Audience::Client, self.shaping),
        );
        apart.build(&sides[1], &in_table)?;
        let Some(Source::Relation { relation: table, columns, .. }) = apart.sources.pop() else {
            return Err(Error::internal("a mesh join has no table"));
        };
        let side = |&id: &ColumnId| match of_table.contains(&id) {
            true => Side::Table(position(&in_table, id)),
            false => Side::Stream(position(&in_stream, id)),
        };
        let key = |&Equality(stream, table, matching): &Equality| MeshKey {
            stream: position(&in_stream, stream),
            table: position(&in_table, table),
            matching,
        };
        let predicate = self.compiler(&tested).predicate(&join.residual, OnError::Fail)?;
        let residual =
            MeshCondition { predicate, columns: tested.iter().map(side).collect(), schema: self.schema(&tested) };
        self.check_repeatable(stream, &join.residual)?;
        let detail = self.describe_mesh(
            join,
            &apart.nodes.iter().map(|node| (node.operation.name(), &node.detail[..])).collect::<Vec<_>>(),
        );
        let plan = MeshPlan {
            table,
            columns,
            steps: apart.nodes.split_off(1),
            keys: join.keys.iter().map(key).collect(),
            residual: (!join.residual.is_empty()).then_some(residual),
            pads: join.pads,
            output: wanted.iter().map(side).collect(),
            schema: self.schema(wanted),
        };
        let node = self.add(Operation::MeshJoin(Arc::new(plan)), vec![stream], self.schema(wanted), detail);
        self.nodes[node].bound = Some(Bound::by("rows wait for one scan of the table"));
        self.clocks[node].columns = self.clocks[stream].columns.clone();
        Ok(node)
    }

    /// `steps` are the name and the detail of each node on the table's side.
    fn describe_mesh(&self, join: &MeshJoin, steps: &[(&str, &str)]) -> String {
        let filters = steps.iter().filter(|(name, _)| *name == "Filter").map(|(_, test)| format!(" where {test}"));
        let more = if join.residual.is_empty() {
            String::new()
        } else {
            format!(" and {}", describe_all(&join.residual, self.columns, true))
        };
        let (kind, key) = (if join.pads { "left" } else { "inner" }, self.names(join.keys.iter().map(|key| key.1)));
        format!("{kind} on {key}{more}; scans {}{}, {}", steps[0].1, filters.collect::<String>(), join.reason)
    }
}
