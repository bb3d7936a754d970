//! The figures in Prometheus's text format.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::super::Server;
use crate::coordinator::replication::SourceReport;
use crate::session::{JoinOverview, Overview, QueryOverview};

/// A name, which ends in `_total` if it is a counter's, what it means, and its value if it has one.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const OF_ENGINE: [Metric<Overview>; 3] = [
    ("memory_bytes", "Memory that state takes.", |all| Some(all.memory_bytes as f64)),
    ("memory_limit_bytes", "The limit on that memory.", |all| Some(all.memory_limit as f64)),
    ("checkpoint_failures_total", "Checkpoints that failed.", |all| Some(all.checkpoint_failures as f64)),
];
const OF_QUERIES: [Metric<QueryOverview>; 15] = [
    ("query_failed", "1 if an error has stopped the query.", |query| Some((query.status == "failed").into())),
    ("query_bad_rows", "Rows whose errors stand.", |query| Some(query.bad_rows as f64)),
    ("query_input_rows_total", "Rows read.", |query| Some(query.input_rows as f64)),
    ("query_output_changes_total", "Insertions and retractions given.", |query| Some(query.output_changes as f64)),
    ("query_result_rows", "Rows in the result now.", |query| Some(query.result_rows as f64)),
    ("query_lag_messages", "Kafka messages that have yet to be read.", |query| query.lag.map(|lag| lag as f64)),
    ("query_watermark_seconds", "The earliest watermark, since 1970.", |query| query.watermark),
    ("query_state_rows", "Rows that operators keep.", |query| Some(query.state_rows as f64)),
    ("query_state_bytes", "The size of those rows and their indexes.", |query| Some(query.state_bytes as f64)),
    ("query_memory_bytes", "What counts against the memory limit.", |query| Some(query.memory_bytes as f64)),
    ("query_spilled_bytes", "State that has moved to disk.", |query| Some(query.spilled_bytes as f64)),
    ("query_busy_seconds_total", "Time that workers have spent on it.", |query| Some(query.busy_seconds)),
    ("query_checkpoints_total", "Checkpoints taken of it.", |query| Some(query.checkpoints as f64)),
    ("query_skipped_records_total", "Bad records passed over.", |query| Some(query.skipped as f64)),
    ("query_late_rows_total", "Rows that came behind their watermark.", |query| Some(query.late as f64)),
];
const OF_SOURCES: [Metric<SourceReport>; 3] = [
    ("source_waiting", "1 while it cannot follow its database.", |source| Some((source.state == "waiting").into())),
    ("source_unreadable_tables", "Its tables that have an error.", |source| Some(source.unreadable_tables as f64)),
    ("source_position_bytes", "Its place in the database's log.", |source| source.lsn.map(|lsn| lsn.0 as f64)),
];
const OF_JOINS: [Metric<JoinOverview>; 2] = [
    ("join_reorders_total", "Changes of a probe order.", |join| Some(join.reorders as f64)),
    ("join_lookups_total", "Lookups in indexes.", |join| Some(join.lookups as f64)),
];

type Labels = Vec<(&'static str, String)>;

fn encode(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (Labels, f64)>,
) -> fmt::Result {
    let counter = name.strip_suffix("_total");
    let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
    let mut family = encoder.encode_descriptor(counter.unwrap_or(name), help, None, kind)?;
    for (labels, value) in samples {
        let mut sample = family.encode_family(&labels)?;
        match counter {
            Some(_) => sample.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
            None => sample.encode_gauge(&value)?,
        }
    }
    Ok(())
}

fn encode_each<T>(encoder: &mut DescriptorEncoder, metrics: &[Metric<T>], subjects: &[(Labels, &T)]) -> fmt::Result {
    metrics.iter().try_for_each(|(name, help, value)| {
        encode(encoder, name, help, subjects.iter().filter_map(|(labels, it)| Some((labels.clone(), value(it)?))))
    })
}

/// Reads the figures when they are asked for, so that a dropped query leaves no series behind.
struct Figures(Arc<Server>);

impl fmt::Debug for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Figures").finish_non_exhaustive()
    }
}

impl Collector for Figures {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let server = &self.0;
        let out = &mut encoder;
        let one = |value: u64| [(Labels::new(), value as f64)];
        let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
        encode(out, "build_info", "The version, as a label.", [(version, 1.0)])?;
        encode(out, "connections", "Clients that are logged in.", one(server.clients.logged_in() as u64))?;
        encode(out, "connections_total", "Connections accepted.", one(server.clients.arrivals()))?;
        encode(out, "statements_total", "Statements that clients have run.", one(server.statements.load(Relaxed)))?;
        encode(out, "kept_plans_total", "Plans made for reuse.", one(server.kept_plans.load(Relaxed)))?;
        encode(out, "kept_plan_runs_total", "Statements run from one.", one(server.kept_plan_runs.load(Relaxed)))?;
        let errors = server.errors.lock().clone();
        let errors = errors.into_iter().map(|(code, count)| (vec![("sqlstate", code.into())], count as f64));
        encode(out, "errors_total", "Errors that clients have been given.", errors)?;

        let overview = server.engine.overview();
        encode_each(out, &OF_ENGINE, &[(Labels::new(), &overview)])?;
        let queries: Vec<_> = overview.queries.iter().map(|it| (vec![("query", it.name.clone())], it)).collect();
        encode_each(out, &OF_QUERIES, &queries)?;
        let sources: Vec<_> = overview.sources.iter().map(|it| (vec![("source", it.name.clone())], it)).collect();
        encode_each(out, &OF_SOURCES, &sources)?;
        let joins = overview.queries.iter().flat_map(|query| {
            query.joins.iter().map(|join| (vec![("query", query.name.clone()), ("node", join.node.to_string())], join))
        });
        encode_each(out, &OF_JOINS, &joins.collect::<Vec<_>>())
    }
}

pub(super) fn text(server: Arc<Server>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("plait");
    registry.register_collector(Box::new(Figures(server)));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).map(|()| text)
}
