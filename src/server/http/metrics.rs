//! The figures in Prometheus's text format.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use super::super::Server;
use crate::engine::{JoinOverview, Overview, QueryOverview};

/// A name, which ends in `_total` if it is a counter's, what it means, and its value if it has one.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const OF_ENGINE: [Metric<Overview>; 3] = [
    ("memory_bytes", "Memory that state takes.", |all| Some(all.memory_bytes as f64)),
    ("memory_limit_bytes", "The limit on that memory.", |all| Some(all.memory_limit as f64)),
    ("checkpoint_failures_total", "Checkpoints that failed.", |all| Some(all.checkpoint_failures as f64)),
];
const OF_QUERIES: [Metric<QueryOverview>; 14] = [
    ("query_failed", "1 if an error has stopped the query.", |query| Some((query.status == "failed").into())),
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
const OF_JOINS: [Metric<JoinOverview>; 2] = [
    ("join_reorders_total", "Changes of a probe order.", |join| Some(join.reorders as f64)),
    ("join_lookups_total", "Lookups in indexes.", |join| Some(join.lookups as f64)),
];

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

struct Exposition(String);

impl Exposition {
    /// Each sample has its labels and its value.
    fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP plait_{name} {help}\n# TYPE plait_{name} {kind}");
        for (labels, value) in samples {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            let _ = writeln!(self.0, "plait_{name}{labels} {value}");
        }
    }

    fn add_each<T>(&mut self, metrics: &[Metric<T>], subjects: &[(String, &T)]) {
        for (name, help, value) in metrics {
            self.add(name, help, subjects.iter().filter_map(|(labels, it)| Some((labels.clone(), value(it)?))));
        }
    }
}

pub(super) fn of(server: &Server) -> String {
    let (overview, mut text) = (server.engine.overview(), Exposition(String::new()));
    let one = |value: u64| [(String::new(), value as f64)];
    text.add("build_info", "The version, as a label.", [(label("version", env!("CARGO_PKG_VERSION")), 1.0)]);
    text.add("connections", "Clients that are logged in.", one(server.clients.logged_in() as u64));
    text.add("connections_total", "Connections accepted.", one(server.clients.arrivals()));
    text.add("statements_total", "Statements that clients have run.", one(server.statements.load(Relaxed)));
    let errors = server.errors.lock().clone().into_iter().map(|(code, count)| (label("sqlstate", code), count as f64));
    text.add("errors_total", "Errors that clients have been given.", errors);
    text.add_each(&OF_ENGINE, &[(String::new(), &overview)]);
    let queries: Vec<_> = overview.queries.iter().map(|query| (label("query", &query.name), query)).collect();
    text.add_each(&OF_QUERIES, &queries);
    let joins = queries.iter().flat_map(|(labels, query)| {
        query.joins.iter().map(move |join| (format!("{labels},{}", label("node", &join.node.to_string())), join))
    });
    text.add_each(&OF_JOINS, &joins.collect::<Vec<_>>());
    text.0
}
