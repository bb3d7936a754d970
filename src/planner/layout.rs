//! Where in a cluster a plan's sources are read and its filters are run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Audience;
use super::plan::{NodeId, Operation, Plan, Source};
use crate::catalog::{CENTRE, Cluster, Connector, FilterPlacement, Relation, Settings};

#[derive(Debug)]
pub struct Layout {
    pub cluster: Arc<Cluster>,
    /// The first so many nodes hold its state.
    pub cores: usize,
    /// By source.
    pub readers: Vec<Reader>,
    /// By plan node: the node that has all its output, if that is not one of those.
    pub outside: Vec<Option<usize>>,
    /// By plan node: for a filter, the further nodes on which it can test the rows that reach it.
    pub hops: Vec<Vec<usize>>,
    pub recipe: Recipe,
}

/// With the same relations and settings, another node makes the same plan from this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub sql: String,
    pub audience: Audience,
    /// In microseconds since 1970.
    pub now: i64,
    pub answers: serde_json::Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// Its files or partitions are dealt out to the nodes that hold state.
    Divided,
    /// With why it is this one alone.
    One(usize, &'static str),
}

/// Whether a node other than the centre could read it.
pub(super) fn can_be_read_anywhere(relation: &Relation) -> bool {
    let is_pipe = |connector: &Connector| matches!(connector, Connector::File(file) if file.is_pipe());
    !relation.is_path && relation.source().is_some_and(|source| source.node.is_some() || !is_pipe(&source.connector))
}

fn reader(plan: &Plan, number: usize, cluster: &Cluster, cores: usize) -> Reader {
    let Source::Relation { relation, .. } = &plan.sources[number] else { return Reader::One(CENTRE, "") };
    let Some(source) = relation.source().filter(|_| can_be_read_anywhere(relation)) else {
        return Reader::One(CENTRE, "");
    };
    if let Some(name) = &source.node {
        return cluster
            .find(&name.text)
            .map_or(Reader::One(CENTRE, "its own node has left"), |node| Reader::One(node, "pinned"));
    }
    let reason = match &source.connector {
        _ if cores == 1 => "",
        _ if source.rate.is_some() => "it has a rate",
        _ if plan.has(|operation| matches!(operation, Operation::InOrder)) => "its order is kept",
        Connector::Tpcds(_) => "it is generated",
        Connector::File(_) if relation.is_upserted() => "its files change the same keys",
        // One node could see a later file before another has seen an earlier one.
        Connector::File(file) if file.follow && relation.timing.event_time.is_some() => "new files hold its watermark",
        _ => return Reader::Divided,
    };
    Reader::One(number % cores, reason)
}

/// Whether all of a node's output goes to the centre, through nothing that keeps rows.
fn is_bound_for_centre(plan: &Plan, id: NodeId) -> bool {
    plan.nodes.iter().enumerate().filter(|(_, reader)| reader.inputs.contains(&id)).all(|(next, reader)| match &reader
        .operation
    {
        Operation::Project(_) | Operation::Repeat | Operation::Union | Operation::Filter(_) => {
            is_bound_for_centre(plan, next)
        }
        Operation::Aggregate(groups) => groups.keys == 0,
        Operation::TopN(top) => top.partition.is_empty(),
        other => {
            matches!(other, Operation::Net { .. } | Operation::Sort(_) | Operation::Limit { .. } | Operation::InOrder)
        }
    })
}

impl Layout {
    /// There is none if the centre would do everything.
    pub(super) fn of(plan: &Plan, cluster: &Arc<Cluster>, settings: &Settings, recipe: Recipe) -> Option<Self> {
        // Row numbers and a mesh join's scan are each of one process.
        let is_central = plan.has(|operation| matches!(operation, Operation::Number(_) | Operation::MeshJoin(_)));
        let cores = if is_central { 1 } else { cluster.cores };
        let readers: Vec<Reader> = (0..plan.sources.len()).map(|source| reader(plan, source, cluster, cores)).collect();
        if cores == 1 && readers.iter().all(|reader| matches!(reader, Reader::One(CENTRE, _))) {
            return None;
        }
        let may_move =
            cores > 1 && (cluster.has_faster_centre() || settings.filter_placement == FilterPlacement::Centre);
        let (mut outside, mut hops) = (Vec::<Option<usize>>::new(), Vec::new());
        for (id, node) in plan.nodes.iter().enumerate() {
            let from = node.inputs.first().and_then(|&input| outside[input]);
            outside.push(match node.operation {
                Operation::Scan(source) if let Reader::One(reader, _) = readers[source] => {
                    Some(reader).filter(|&reader| reader >= cores)
                }
                Operation::Project(_) | Operation::Repeat | Operation::Versions => from,
                _ => None,
            });
            hops.push(match (&node.operation, from) {
                (Operation::Filter(_), Some(from)) => cluster.way_in(from, cores),
                (Operation::Filter(_), None) if may_move && is_bound_for_centre(plan, id) => vec![CENTRE],
                _ => Vec::new(),
            });
        }
        Some(Self { cluster: cluster.clone(), cores, readers, outside, hops, recipe })
    }

    /// Which of so many parts of a source `node` reads, if any.
    pub fn part(&self, source: usize, node: usize) -> Option<(usize, usize)> {
        match self.readers[source] {
            Reader::Divided => (node < self.cores).then_some(((node + source) % self.cores, self.cores)),
            Reader::One(reader, _) => (node == reader).then_some((0, 1)),
        }
    }
}
