//! EXPLAIN, of a query or of a running view or sink.

mod cluster;
mod json;
mod sharing;
mod text;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Session;
use crate::catalog::Origin;
use crate::common::error::{Error, Result};
use crate::dataflow::{Destination, Figures, OperatorStats, Query, Status};
use crate::exec::{FilterReport, JoinMonitor, JoinReport, Meter};
use crate::plan::{JoinInput, JoinPlan, Node, NodeId, Operation, Plan, Source, StoreLayout};
use crate::planner::Audience;
use crate::sql::Subject;
use sharing::Note;

/// How long EXPLAIN ANALYZE runs a query that does not end sooner.
const ANALYZE_TIME: Duration = Duration::from_secs(10);

/// What there is to say about a plan.
struct Facts<'a> {
    plan: &'a Plan,
    /// By node.
    joins: Vec<Option<(Arc<JoinPlan>, JoinReport)>>,
    /// By node, with ANALYZE.
    meters: Vec<Option<Arc<Meter>>>,
    sharing: Option<Note>,
    /// By source, the index that finds its rows.
    lookups: Vec<Option<String>>,
    /// By node of the cluster, if it is running on several.
    figures: Vec<Figures>,
    /// The run, if there is one.
    query: Option<&'a Query>,
    analyze: bool,
}

impl Facts<'_> {
    fn measured(&self, node: usize) -> Option<&Meter> {
        self.meters.get(node)?.as_deref()
    }

    fn filter(&self, node: usize) -> Option<FilterReport> {
        let own = self.measured(node).and(self.query)?.filters[node].as_ref()?.report();
        // On a cluster, it is that of the node that has sampled most.
        let sampled = |report: &FilterReport| {
            report.conditions.iter().filter(|own| own.estimate.is_some()).map(|own| own.tested).max()
        };
        self.figures.iter().filter_map(|figures| figures.filters[node].clone()).chain([own]).max_by_key(sampled)
    }

    fn lookup(&self, node: usize) -> Option<&str> {
        let Operation::Scan(source) = self.plan.nodes[node].operation else { return None };
        self.lookups.get(source)?.as_deref()
    }

    /// It goes with the last join.
    fn sharing_of(&self, node: usize) -> Option<&Note> {
        self.sharing.as_ref().filter(|_| self.joins.iter().rposition(Option::is_some) == Some(node))
    }

    fn render(&self, json: bool) -> Vec<String> {
        if json { vec![json::render(self)] } else { text::render(self) }
    }
}

/// What to tell whoever starts a query whose state has no limit.
pub(super) fn unbounded_notice(plan: &Plan) -> Option<String> {
    let mut unbounded = plan.nodes.iter().filter(|node| node.bound.as_ref().is_some_and(|bound| !bound.is_bounded));
    let node =
        unbounded.clone().find(|node| matches!(node.operation, Operation::MultiJoin(_))).or(unbounded.next_back())?;
    Some(match &node.operation {
        Operation::MultiJoin(join) => {
            let kept = join.inputs.iter().filter(|input| !input.bound.is_bounded).map(|input| &input.name[..]);
            let kept = kept.collect::<Vec<_>>().join(", ");
            format!("state is unbounded: the join keeps the rows of {kept}; bound it by time (WITHIN, BETWEEN, AS OF) or set a ttl")
        }
        Operation::Upsert { .. } => "state is unbounded: a row is kept for every key; have the source delete old keys".into(),
        Operation::Over(_) => "state is unbounded: a window function keeps every row; order it by an event time, with a frame that ends".into(),
        _ => "state is unbounded: every group is kept; group by a TUMBLE or HOP window on a WATERMARK, or read RECENT rows".into(),
    })
}

const APPEND_ONLY: &str = "append-only";

impl Facts<'_> {
    /// How a join keeps each of its inputs.
    fn layouts(&self, id: NodeId, join: &JoinPlan) -> Vec<&'static str> {
        let layout = |(input, &node): (&JoinInput, &NodeId)| match input.store.layout {
            _ if self.plan.import_at(node).is_some() => "imported",
            StoreLayout::AppendOnly => APPEND_ONLY,
            StoreLayout::UniqueKey(index) if index < input.keys.len() => "unique join key",
            StoreLayout::UniqueKey(_) => "unique row key",
            StoreLayout::Bag(_) => "bag with counts",
        };
        join.inputs.iter().zip(&self.plan.nodes[id].inputs).map(layout).collect()
    }
}

impl Session {
    pub(super) fn explain(&self, subject: &Subject, analyze: bool, json: bool) -> Result<Vec<String>> {
        let mut plan = match subject {
            Subject::Query(select) => self.plan_select(select)?,
            Subject::Named(name) => {
                let entry = self.entry_named(name)?;
                match (&entry.query, &entry.relation.origin) {
                    (Some(query), _) => {
                        return Ok(Facts { sharing: self.sharing_note(query), ..of_query(query, analyze) }.render(json));
                    }
                    (None, Origin::Inlined(query)) => {
                        let resolver = self.resolver().in_definition_of(&entry.relation);
                        crate::planner::plan_query(query, Audience::Client, &resolver, &self.settings)?
                    }
                    (None, _) => {
                        let error = Error::new(format!("`{name}` is a {}, which has no query", entry.relation.kind));
                        return Err(error
                            .at(name.name.span)
                            .help(format!("try EXPLAIN SELECT * FROM {name}, or DESCRIBE {name}")));
                    }
                }
            }
        };
        if analyze {
            return self.run_and_explain(plan, json);
        }
        self.choose_imports(&mut plan)?;
        let starting = |node: &Node| match &node.operation {
            Operation::MultiJoin(join) => {
                Some((join.clone(), JoinMonitor::new(join, &self.settings, &Arc::default()).report()))
            }
            _ => None,
        };
        let joins = plan.nodes.iter().map(starting).collect();
        let lookups = self.lookups(&plan);
        let (meters, figures) = Default::default();
        Ok(Facts { joins, meters, sharing: None, lookups, figures, plan: &plan, query: None, analyze }.render(json))
    }

    fn lookups(&self, plan: &Plan) -> Vec<Option<String>> {
        let describe = |source: &Source| {
            let (relation, _) = source.read()?;
            let columns = self.index_for(source)?.columns();
            let names: Vec<&str> =
                columns.iter().map(|&column| relation.schema.field(column).name().as_str()).collect();
            let kind = match columns {
                _ if columns == relation.primary_key => "the primary key",
                _ if relation.derived_key.as_ref() == Some(&columns) => "its key",
                _ => "an index on",
            };
            Some(format!("{kind} ({})", names.join(", ")))
        };
        plan.sources.iter().map(describe).collect()
    }

    fn run_and_explain(&self, plan: Plan, json: bool) -> Result<Vec<String>> {
        let (deadline, limit) = (Instant::now() + ANALYZE_TIME, plan.row_limit.unwrap_or(u64::MAX));
        let query = self.start_now(plan, Destination::Blackhole)?;
        let is_done = |query: &Query| {
            !matches!(query.status().0, Status::Running)
                || Instant::now() >= deadline
                || query.result_rows().unsigned_abs() >= limit
        };
        let waited = self.watcher.wait(&query, is_done);
        query.cancel();
        match query.status().0 {
            Status::Failed(error) => Err(error),
            _ => waited.map(|()| Facts { lookups: self.lookups(&query.plan), ..of_query(&query, true) }.render(json)),
        }
    }
}

fn of_query(query: &Query, analyze: bool) -> Facts<'_> {
    query.refresh();
    let of_node = |operator: OperatorStats| {
        (operator.join.map(|(plan, monitor)| (plan, monitor.report())), analyze.then_some(operator.meter))
    };
    let (joins, meters) = (0..query.plan.nodes.len()).map(|node| of_node(query.operator(node))).unzip();
    Facts {
        plan: &query.plan,
        joins,
        meters,
        sharing: None,
        lookups: Vec::new(),
        figures: query.figures(),
        query: Some(query),
        analyze,
    }
}
