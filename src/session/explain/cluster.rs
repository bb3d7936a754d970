//! What EXPLAIN says of a plan that runs on several nodes.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::Facts;
use crate::catalog::CENTRE;
use crate::common::text::{bytes, count};
use crate::plan::{JoinPlan, Layout, NodeId, Operation, ReadBy};

/// Where one condition of a filter is tested, for the rows that start on one node.
struct Placed<'a> {
    condition: &'a str,
    from: &'a str,
    at: &'a str,
}

fn name(layout: &Layout, node: usize) -> &str {
    &layout.cluster.nodes[node].name
}

fn names(layout: &Layout, nodes: impl Iterator<Item = usize>) -> Vec<&str> {
    nodes.map(|node| name(layout, node)).collect()
}

impl Facts<'_> {
    fn readers(layout: &Layout, source: usize) -> (Vec<&str>, &'static str) {
        match layout.readers[source] {
            ReadBy::Divided => (names(layout, 0..layout.cores), "divided"),
            ReadBy::One(node, reason) => (vec![name(layout, node)], reason),
        }
    }

    /// By input, its name and the columns that it is partitioned by. There are none if the centre does the join.
    fn division<'p>(&'p self, layout: &Layout, id: NodeId, join: &'p JoinPlan) -> Vec<(&'p str, Vec<&'p str>)> {
        let keys = join
            .division
            .iter()
            .flatten()
            .filter(|_| layout.cores > 1)
            .zip(&join.inputs)
            .zip(&self.plan.nodes[id].inputs);
        let columns = |key: &[usize], node: NodeId| {
            key.iter().map(|&column| self.plan.nodes[node].schema.field(column).name().as_str()).collect()
        };
        keys.map(|((key, input), &node)| (input.name.as_str(), columns(key, node))).collect()
    }

    /// The nodes that a filter's rows pass. It starts on each of several, unless its input is at the edge.
    fn path<'l>(&self, layout: &'l Layout, id: NodeId) -> Vec<&'l str> {
        let start = layout.outside[self.plan.nodes[id].inputs[0]].map_or("each node", |node| name(layout, node));
        [vec![start], names(layout, layout.hops[id].iter().copied())].concat()
    }

    fn placed<'a>(&'a self, layout: &'a Layout, id: NodeId) -> Vec<Placed<'a>> {
        let mut placed = Vec::new();
        for (node, figures) in self.figures.iter().enumerate().filter(|(node, _)| layout.hops[id].first() != Some(node))
        {
            for condition in figures.filters[id].iter().flat_map(|report| &report.conditions) {
                let at = condition.hop.map(|hop| hop.checked_sub(1).map_or(node, |hop| layout.hops[id][hop]));
                placed.extend(at.map(|at| Placed {
                    condition: &condition.text,
                    from: name(layout, node),
                    at: name(layout, at),
                }));
            }
        }
        placed
    }

    /// All that the nodes have sent each other, the result included.
    pub(super) fn traffic(&self) -> Option<String> {
        let sent =
            self.figures.iter().map(|figures| figures.total().sent_bytes.load(Relaxed)).reduce(u64::saturating_add)?;
        Some(format!("runs on {} nodes, which have sent each other {}", self.figures.len(), bytes(sent)))
    }

    /// The lines under an operator.
    pub(super) fn cluster_lines(&self, id: NodeId) -> Vec<String> {
        let (Some(layout), mut lines) = (&self.plan.layout, Vec::new()) else { return Vec::new() };
        match &self.plan.nodes[id].operation {
            &Operation::Scan(source) => lines.push(match Self::readers(layout, source) {
                (nodes, "") => format!("read on    {}", nodes.join(", ")),
                (nodes, reason) => format!("read on    {} ({reason})", nodes.join(", ")),
            }),
            Operation::Filter(_) if !layout.hops[id].is_empty() => {
                lines.push(format!("path       {}", self.path(layout, id).join(" → ")));
                let line = |Placed { condition, from, at }| {
                    format!(
                        "placed     on {at}{}: {condition}",
                        if from == at { String::new() } else { format!(", from {from}") }
                    )
                };
                lines.extend(self.placed(layout, id).into_iter().map(line));
            }
            Operation::MultiJoin(join) => lines.extend(self.join_lines(layout, id, join)),
            _ => {}
        }
        let sent = self
            .measured(id)
            .map(|meter| (meter.sent_rows.load(Relaxed), meter.sent_bytes.load(Relaxed)))
            .filter(|(rows, _)| *rows > 0);
        lines.extend(
            sent.map(|(rows, size)| format!("sent       {} between nodes, for {} rows", bytes(size), count(rows))),
        );
        lines
    }

    fn join_lines(&self, layout: &Layout, id: NodeId, join: &JoinPlan) -> Vec<String> {
        let (copied, partitioned): (Vec<_>, Vec<_>) =
            self.division(layout, id, join).into_iter().partition(|(_, key)| key.is_empty());
        if partitioned.is_empty() {
            let reason = if layout.cores > 1 { "no key divides it" } else { "the query's state is all there" };
            return vec![format!("joined on  {} alone, since {reason}", name(layout, CENTRE))];
        }
        let keys: Vec<String> =
            partitioned.iter().map(|(input, key)| format!("{input} by {}", key.join(" and "))).collect();
        let mut lines =
            vec![format!("partitions {}, over {}", keys.join(", "), names(layout, 0..layout.cores).join(", "))];
        lines.extend(
            (!copied.is_empty()).then(|| {
                format!("copies     {}", copied.iter().map(|(input, _)| *input).collect::<Vec<_>>().join(", "))
            }),
        );
        for (node, figures) in self.figures.iter().enumerate().take(layout.cores).filter(|_| self.analyze) {
            let meter = figures.meter(id);
            let [state, sent] = [&meter.state_bytes, &meter.sent_bytes].map(|size| bytes(size.load(Relaxed)));
            lines.push(format!("node       {}: state {state}, sent {sent}", name(layout, node)));
            let route = |(route, rows, order): &(String, u64, Vec<String>)| {
                format!("             {route}, {} rows: {}", count(*rows), order.join(" → "))
            };
            lines.extend(figures.orders[id].iter().map(route));
        }
        lines
    }

    /// The same for a program.
    pub(super) fn cluster_fields(&self, id: NodeId) -> Value {
        let Some(layout) = &self.plan.layout else { return Value::Null };
        let mut fields = match &self.plan.nodes[id].operation {
            &Operation::Scan(source) => json!({ "read_on": Self::readers(layout, source).0 }),
            Operation::Filter(_) if !layout.hops[id].is_empty() => {
                let placed = self
                    .placed(layout, id)
                    .into_iter()
                    .map(|Placed { condition, from, at }| json!({ "condition": condition, "from": from, "on": at }));
                json!({ "path": self.path(layout, id), "placed": placed.collect::<Vec<_>>() })
            }
            Operation::MultiJoin(join) => {
                let inputs = self
                    .division(layout, id, join)
                    .into_iter()
                    .map(|(input, key)| json!({ "input": input, "copied": key.is_empty(), "key": key }));
                json!({ "partitioning": inputs.collect::<Vec<_>>() })
            }
            _ => json!({}),
        };
        let share = |(node, figures): (usize, &crate::dataflow::Figures)| {
            let (meter, orders) = (
                figures.meter(id),
                figures.orders[id]
                    .iter()
                    .map(|(route, rows, order)| json!({ "route": route, "rows": rows, "probe_order": order })),
            );
            let [state_bytes, sent_rows, sent_bytes] =
                [&meter.state_bytes, &meter.sent_rows, &meter.sent_bytes].map(|figure| figure.load(Relaxed));
            json!({ "node": name(layout, node), "state_bytes": state_bytes, "sent_rows": sent_rows, "sent_bytes": sent_bytes, "busy_ms": crate::repr::time::millis(meter.busy.total()), "orders": orders.collect::<Vec<_>>() })
        };
        if self.analyze {
            fields["nodes"] = self.figures.iter().enumerate().map(share).collect();
        }
        fields
    }
}
