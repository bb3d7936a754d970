//! Builds the nodes that read a relation. Its readers share a source, but for one that looks up versions or keys.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::clocks::Rising;
use super::lateness::ReaderId;
use super::{Builder, Built, extended, position};
use crate::catalog::{Relation, SourceOptions};
use crate::plan::{Lateness, Mark, NodeId, Operation, Source, Track};
use crate::planner::rel::ColumnId;

impl Builder<'_> {
    pub(super) fn scan(
        &mut self,
        relation: &Arc<Relation>,
        ids: &[ColumnId],
        view_time: Option<ColumnId>,
        wanted: &[ColumnId],
    ) -> (NodeId, Vec<ColumnId>) {
        let (source, nodes) = match self.shared.iter().find(|(other, ..)| Arc::ptr_eq(other, relation)) {
            Some((_, source, nodes)) => (*source, nodes.clone()),
            None => self.open(relation, true),
        };
        let last = nodes[nodes.len() - 1];
        // A materialized view's watermark is followed only if a column that is read goes by it.
        let is_read =
            |time: &ColumnId| wanted.iter().any(|&id| self.columns.floors(id).iter().any(|(below, _)| below == time));
        let followed = view_time.filter(|time| self.continuous && is_read(time)).map(|time| position(ids, time));
        if let Source::Relation { view_time, .. } = &mut self.sources[source] {
            *view_time = view_time.or(followed);
        }
        let (has, reader) = self.read((source, &nodes), ids, wanted);
        if let Some((reader, time)) = reader.zip(self.sources[source].time_column())
            && let Some(punctual) = self.drop_late(reader, &(last, has.clone()), ids[time], wanted)
        {
            return punctual;
        }
        if self.is_read_once(relation) {
            return (last, has);
        }
        // Another reader may yet add columns to the source.
        let positions: Vec<usize> = wanted.iter().map(|&id| position(&has, id)).collect();
        (self.pick_positions(last, &positions, wanted), wanted.to_vec())
    }

    /// Every row that a keyed relation has had, from a source of its own.
    pub(super) fn versions(
        &mut self,
        relation: &Arc<Relation>,
        ids: &[ColumnId],
        is_deleted: ColumnId,
        wanted: &[ColumnId],
    ) -> Built {
        let (source, nodes) = self.open(relation, false);
        if let Source::Relation { lateness, .. } = &mut self.sources[source] {
            // A source with a rate stands for a live one, whose results are wanted as it goes.
            let ends_soon =
                |options: &SourceOptions| options.rate.is_none() && !(self.continuous && options.is_endless());
            *lateness = Lateness::Postpone { waits_for_end: relation.source().is_some_and(ends_soon) };
        }
        let (mut has, _) = self.read((source, &nodes), ids, &super::timed::without(wanted, is_deleted));
        has.push(is_deleted);
        let detail = format!("by {}", self.names(relation.primary_key.iter().map(|&column| ids[column])));
        (self.add(Operation::Versions, vec![nodes[0]], self.schema(&has), detail), has)
    }

    /// Has a source and its nodes give the `wanted` columns too. Gives all that they have and, if they have an
    /// event time, their new reader.
    pub(super) fn read(
        &mut self,
        (source, nodes): (usize, &[NodeId]),
        ids: &[ColumnId],
        wanted: &[ColumnId],
    ) -> (Vec<ColumnId>, Option<ReaderId>) {
        // Whether a row is late does not depend on what the query reads of it.
        let time = self.sources[source].time_column();
        let Source::Relation { columns: read, .. } = &mut self.sources[source] else {
            return Default::default();
        };
        *read = extended(read, wanted.iter().filter_map(|id| ids.iter().position(|own| own == id)).chain(time));
        let has: Vec<ColumnId> = read.iter().map(|&at| ids[at]).collect();
        let mut reader = None;
        if let Some(time) = time {
            let [mark, latest] =
                [Mark::Watermark, Mark::Latest].map(|mark| self.marks.add(mark(Track::Source(source))));
            let (own, mark) = self.add_reader(source, mark);
            reader = Some(own);
            self.clocks[nodes[0]].columns.insert(ids[time], Rising::finally(mark, Some(latest)));
            nodes[1..].iter().for_each(|&upsert| self.inherit_for_insertions(upsert));
        }
        let schema = self.schema(&has);
        nodes.iter().for_each(|&node| self.nodes[node].schema = schema.clone());
        (has, reader)
    }

    /// The node of the source that was added last.
    pub(super) fn add_scan(&mut self, schema: SchemaRef, detail: String) -> NodeId {
        let source = self.sources.len() - 1;
        let scan = self.add(Operation::Scan(source), Vec::new(), schema, detail);
        self.clocks[scan].ends_with.insert(Some(source));
        scan
    }

    /// Unless `is_current`, only for the reader that asks, and without matching upserts to the rows that they replace.
    pub(super) fn open(&mut self, relation: &Arc<Relation>, is_current: bool) -> (usize, Vec<NodeId>) {
        let identity = match relation.primary_key.is_empty() {
            true => relation.stored_columns(),
            false => relation.primary_key.clone(),
        };
        let columns = if relation.is_upserted() { identity } else { Vec::new() };
        self.sources.push(Source::Relation {
            relation: relation.clone(),
            columns,
            sought: Vec::new(),
            pace: None,
            lateness: Lateness::Keep,
            view_time: None,
        });
        let (source, nothing) = (self.sources.len() - 1, self.schema(&[]));
        let scan = self.add_scan(nothing, relation.describe());
        self.nodes[scan].retracts = self.continuous && relation.gives_retractions();
        self.nodes[scan].endless = self.continuous && relation.can_grow();
        self.nodes[scan].grows = self.continuous && relation.piles_up();
        let mut nodes = vec![scan];
        if !is_current {
            return (source, nodes);
        }
        if relation.is_upserted() {
            let names: Vec<&str> =
                relation.primary_key.iter().map(|&at| relation.schema.field(at).name().as_str()).collect();
            let detail = format!("by {}", if names.is_empty() { "the whole row".into() } else { names.join(", ") });
            let fills_unavailable = !names.is_empty() && relation.source().is_some_and(|source| source.is_debezium());
            let upsert = self.add_like(
                scan,
                Operation::Upsert {
                    key: (0..names.len()).collect(),
                    emit: self.emit(),
                    fills_unavailable,
                    expiry: None,
                },
                detail,
            );
            self.nodes[upsert].bound = Some(self.bound_by_input(scan, "it keeps a row for every key"));
            nodes.push(self.revising(upsert));
        }
        self.shared.push((relation.clone(), source, nodes.clone()));
        (source, nodes)
    }

    pub(super) fn is_read_once(&self, relation: &Arc<Relation>) -> bool {
        self.scanned.iter().filter(|other| Arc::ptr_eq(other, relation)).count() == 1
    }
}
