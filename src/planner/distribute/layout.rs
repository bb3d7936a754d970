//! Chooses where in a cluster a plan's sources are read and its filters are run.

use std::sync::Arc;

use crate::catalog::{CENTRE, Cluster, Connector, FilterPlacement, Relation, Settings};
use crate::plan::{Layout, NodeId, Operation, Plan, ReadBy, Source};

/// Whether a node other than the centre could read it.
pub fn can_be_read_anywhere(relation: &Relation) -> bool {
    let is_pipe = |connector: &Connector| matches!(connector, Connector::File(file) if file.is_pipe());
    relation.path.is_none()
        && relation.source().is_some_and(|source| source.node.is_some() || !is_pipe(&source.connector))
}

fn reader(plan: &Plan, number: usize, cluster: &Cluster, cores: usize) -> ReadBy {
    let Source::Relation { relation, .. } = &plan.sources[number] else { return ReadBy::One(CENTRE, "") };
    let Some(source) = relation.source().filter(|_| can_be_read_anywhere(relation)) else {
        return ReadBy::One(CENTRE, "");
    };
    if let Some(name) = &source.node {
        return cluster
            .find(&name.text)
            .map_or(ReadBy::One(CENTRE, "its own node has left"), |node| ReadBy::One(node, "pinned"));
    }
    let reason = match &source.connector {
        _ if cores == 1 => "",
        _ if source.rate.is_some() => "it has a rate",
        _ if plan.has(|operation| matches!(operation, Operation::InOrder)) => "its order is kept",
        Connector::Tpcds(_) => "it is generated",
        Connector::File(_) if relation.is_upserted() => "its files change the same keys",
        // A truncate or a sweep is about the rows of all partitions, and must be put in order with them.
        Connector::Kafka(_) if relation.is_upserted() => "its deletes can span partitions",
        Connector::Kafka(kafka) if kafka.pattern.is_some() => "it finds its topics by a pattern",
        // One node could see a later file before another has seen an earlier one.
        Connector::File(file) if file.follow && relation.timing.event_time.is_some() => "new files hold its watermark",
        _ => return ReadBy::Divided,
    };
    ReadBy::One(number % cores, reason)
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
        Operation::Over(over) => over.partition.is_empty(),
        other => {
            matches!(other, Operation::Net { .. } | Operation::Sort(_) | Operation::Limit { .. } | Operation::InOrder)
        }
    })
}

/// There is none if the centre would do everything.
pub fn choose(plan: &Plan, cluster: &Arc<Cluster>, settings: &Settings) -> Option<Layout> {
    // Row numbers and a mesh join's scan are each of one process.
    let is_central = plan.has(|operation| matches!(operation, Operation::Number(_) | Operation::MeshJoin(_)));
    let cores = if is_central { 1 } else { cluster.cores };
    let readers: Vec<ReadBy> = (0..plan.sources.len()).map(|source| reader(plan, source, cluster, cores)).collect();
    if cores == 1 && readers.iter().all(|reader| matches!(reader, ReadBy::One(CENTRE, _))) {
        return None;
    }
    let may_move = cores > 1 && (cluster.has_faster_centre() || settings.filter_placement == FilterPlacement::Centre);
    let (mut outside, mut hops) = (Vec::<Option<usize>>::new(), Vec::new());
    for (id, node) in plan.nodes.iter().enumerate() {
        let from = node.inputs.first().and_then(|&input| outside[input]);
        outside.push(match node.operation {
            Operation::Scan(source) if let ReadBy::One(reader, _) = readers[source] => {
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
    Some(Layout { cluster: cluster.clone(), cores, readers, outside, hops })
}
