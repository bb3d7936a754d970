//! EXPLAIN for a person: a tree of operators that fits 100 columns.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use unicode_width::UnicodeWidthStr;

use super::{Facts, Note};
use crate::common::text::{bytes, count, escape_controls, plural};
use crate::connector::WatermarkStatus;
use crate::dataflow::{Query, Status};
use crate::exec::{FilterReport, JoinReport, Meter, RouteReport, StepReport};
use crate::plan::{Bound, JoinPlan, NodeId, Operation, Role};
use crate::session::system::status_name;
use crate::stats::Estimate;

const WIDTH: usize = 100;
/// Deeper operators are not indented further.
const MAX_INDENT: usize = 36;
const MIN_TIME_SHOWN: Duration = Duration::from_millis(10);
const REORDERS_SHOWN: usize = 8;
/// What the columns other than the name and the probe order take, with ANALYZE.
const FIGURES_WIDTH: usize = 54;

pub(super) fn render(facts: &Facts) -> Vec<String> {
    let mut page = Page { facts, lines: Vec::new(), is_shown: vec![false; facts.plan.nodes.len()] };
    if let Some(query) = facts.query.filter(|_| facts.analyze) {
        page.line("", "", &summary(query));
        memory(query).iter().chain(&facts.traffic()).for_each(|line| page.line("", "", line));
    }
    page.node(facts.plan.nodes.len() - 1, "", "");
    page.lines
}

fn summary(query: &Query) -> String {
    let (status, time) = query.status();
    let progress = query
        .progress()
        .filter(|&share| share < 1.0)
        .map_or(String::new(), |share| format!(" ({:.0}%)", share * 100.0));
    let error = if let Status::Failed(error) = &status { format!(": {}", error.message()) } else { String::new() };
    let late = if query.diagnostics.late() > 0 {
        format!(", {} late", count(query.diagnostics.late()))
    } else {
        String::new()
    };
    let (read, result) = (rows(query.input_rows()), count(query.result_rows().unsigned_abs()));
    format!(
        "{}, {:.2} s, {read} read{progress}{late}, {result} in the result{error}",
        status_name(&status, query),
        time.as_secs_f64()
    )
}

/// It includes a view's own rows, and what waits for the end of an epoch.
fn memory(query: &Query) -> Option<String> {
    let ((used, spilled_bytes), memory) = (query.footprint(), query.account.memory());
    let [own, spilled, all, limit] =
        [used, spilled_bytes, memory.used(), memory.limit()].map(|size| bytes(size as u64));
    (used > 0)
        .then(|| format!("holds {own} in memory and {spilled} on disk; all state takes {all} of the limit of {limit}"))
}

fn state_size(meter: &Meter) -> String {
    let size = bytes(meter.state_bytes.load(Relaxed));
    match meter.spilled_bytes.load(Relaxed) {
        0 => size,
        spilled => format!("{size}, {} of it on disk", bytes(spilled)),
    }
}

struct Page<'a> {
    facts: &'a Facts<'a>,
    lines: Vec<String>,
    is_shown: Vec<bool>,
}

impl Page<'_> {
    /// Writes `text` after `first`, and what does not fit after `rest`.
    fn line(&mut self, first: &str, rest: &str, text: &str) {
        let (mut line, mut is_fresh) = (first.to_owned(), true);
        for word in escape_controls(text).split_inclusive(' ') {
            if !is_fresh && line.width() + word.trim_end().width() > WIDTH && word != " " {
                self.lines.push(std::mem::replace(&mut line, format!("{rest}      ")).trim_end().to_owned());
            }
            line.push_str(word);
            is_fresh &= word == " ";
        }
        self.lines.push(line.trim_end().to_owned());
    }

    fn node(&mut self, id: NodeId, first: &str, rest: &str) {
        let node = &self.facts.plan.nodes[id];
        let is_repeat = std::mem::replace(&mut self.is_shown[id], true);
        let inputs = match node.operation {
            _ if is_repeat => &[],
            // It takes no rows from its other input.
            Operation::Hold(_) => &node.inputs[..1],
            _ => &node.inputs[..],
        };
        let beside = format!("{rest}{}", if inputs.is_empty() { "  " } else { "│ " });
        let mut heading = format!("{}  {}", node.operation.name(), node.detail);
        if let Some((join, report)) = &self.facts.joins[id] {
            heading += &self.join_heading(id, join, report);
            self.line(first, &beside, &heading);
            self.join(id, join, report, &beside);
        } else {
            let notes = if is_repeat { vec!["shared".to_owned()] } else { self.notes(id) };
            let notes = if notes.is_empty() { String::new() } else { format!("  [{}]", notes.join(", ")) };
            self.line(first, &beside, &format!("{}{notes}", heading.trim_end()));
            if let Some(report) = self.facts.filter(id).filter(|report| !is_repeat && report.conditions.len() > 1) {
                filter_lines(&report).for_each(|line| self.line(&beside, &beside, &line));
            }
        }
        self.facts.cluster_lines(id).iter().filter(|_| !is_repeat).for_each(|line| self.line(&beside, &beside, line));
        for (at, &input) in inputs.iter().enumerate() {
            let (branch, trunk) = if at + 1 == inputs.len() { ("└ ", "  ") } else { ("├ ", "│ ") };
            let trunk = if rest.width() < MAX_INDENT { trunk } else { "" };
            self.node(input, &format!("{rest}{branch}"), &format!("{rest}{trunk}"));
        }
    }

    fn notes(&self, id: NodeId) -> Vec<String> {
        let (node, mut notes) = (&self.facts.plan.nodes[id], Vec::new());
        if !node.inputs.is_empty() && self.facts.plan.import_at(id).is_some() {
            return vec!["in the join".to_owned()];
        }
        notes.extend(self.facts.lookup(id).map(|index| format!("by {index}")));
        if let Some(meter) = self.facts.measured(id) {
            notes.push(rows(meter.rows_out.load(Relaxed)));
            notes.extend(Some(meter.busy.total()).filter(|&busy| busy >= MIN_TIME_SHOWN).map(show_time));
            notes.extend(node.bound.as_ref().map(|_| format!("state {}", state_size(meter))));
            let mesh = self.facts.query.and_then(|query| query.meshes.iter().find(|(node, _)| *node == id));
            notes.extend(mesh.map(|(_, mesh)| mesh.scanned()).map(|(partitions, cycles)| {
                format!("read {} in {}", plural(partitions, "partition"), plural(cycles, "whole cycle"))
            }));
            let dropped = meter.dropped.load(Relaxed);
            notes.extend((dropped > 0).then(|| format!("dropped {} of unknown rows", plural(dropped, "delete"))));
        }
        notes.extend(node.bound.iter().filter(|_| node.endless).map(show_bound));
        let statuses = self.facts.query.into_iter().flat_map(|query| query.watermarks());
        let is_own =
            |status: &WatermarkStatus| matches!(node.operation, Operation::Scan(source) if source == status.source);
        notes.extend(statuses.filter(|status| is_own(status) && !status.has_ended).map(|status| status.to_string()));
        notes
    }

    fn join_heading(&self, id: NodeId, join: &JoinPlan, report: &JoinReport) -> String {
        let mut parts = vec![plural(join.inputs.len() as u64, "input"), report.policy.name().to_owned()];
        if self.facts.query.is_some() {
            parts.extend([format!("cycle {}", report.cycle), plural(report.reorder_count, "reorder")]);
        }
        let size = self.facts.measured(id).map_or(String::new(), |meter| format!(" {}", state_size(meter)));
        parts
            .extend(self.facts.plan.nodes[id].bound.iter().map(|bound| format!("state{size} ({})", show_bound(bound))));
        parts.join(", ")
    }

    fn join(&mut self, id: NodeId, join: &JoinPlan, report: &JoinReport, margin: &str) {
        let mut lines = self.route_lines(report, WIDTH - margin.width());
        if let Some(meter) = self.facts.measured(id) {
            for reorder in &report.reorders[report.reorders.len().saturating_sub(REORDERS_SHOWN)..] {
                let (from, to) = (reorder.from.join(" → "), reorder.to.join(" → "));
                let costs = format!("{} → {} ns/row", rounded(reorder.from_ns), rounded(reorder.to_ns));
                lines.push(format!(
                    "reordered  cycle {}: {}  {from}  ⇒  {to}   predicted {costs}",
                    reorder.cycle, reorder.route
                ));
            }
            let hot = report
                .hot_keys
                .iter()
                .map(|hot| format!("hot keys   {} = {} ({:.0}% of rows)", hot.key, hot.value, hot.share * 100.0));
            lines.extend(hot);
            let (changes, stored) = (rows(meter.rows_out.load(Relaxed)), count(meter.state_rows.load(Relaxed)));
            lines.push(format!("output     {changes}, from {stored} stored"));
            let sum = |part: fn(&RouteReport) -> Duration| show_time(report.routes.iter().map(part).sum());
            let (all, probing, tuning) =
                (show_time(meter.busy.total()), sum(|route| route.probing), sum(|route| route.tuning));
            lines.push(format!("time       {all}, of which {probing} probing and {tuning} choosing orders"));
        }
        let layouts = self.facts.layouts(id, join);
        if layouts.iter().any(|&layout| layout != super::APPEND_ONLY) {
            let stores: Vec<String> =
                join.inputs.iter().zip(layouts).map(|(input, layout)| format!("{}: {layout}", input.name)).collect();
            lines.push(format!("stores     {}", stores.join(", ")));
        }
        if join.is_timed() || self.facts.plan.nodes[id].endless {
            let width = join.inputs.iter().map(|input| input.name.width()).max().unwrap_or(0);
            for (input, title) in join.inputs.iter().zip(["keeps"].into_iter().chain(std::iter::repeat(""))) {
                let limit = if input.bound.is_bounded { "" } else { "unbounded: " };
                lines.push(format!("{title:10} {:width$}  {limit}{}", input.name, input.bound.reason));
            }
        }
        lines.extend(self.facts.sharing_of(id).map(|note| match note {
            Note::Shared { with, schedule } => {
                format!("shared     with {}, by the schedule {schedule}", with.join(", "))
            }
            Note::Apart { reason } => format!("apart      {reason}"),
        }));
        lines.extend(join.split.iter().map(|reason| format!("not fused  {reason}")));
        lines.iter().for_each(|line| self.line(margin, margin, line));
    }

    fn route_lines(&self, report: &JoinReport, room: usize) -> Vec<String> {
        let analyze = self.facts.analyze;
        let order = |route: &RouteReport| route.order().join(" → ");
        let widest = |title: &str, widths: &mut dyn Iterator<Item = usize>| widths.max().unwrap_or(0).max(title.len());
        let name_width = widest("arriving", &mut report.routes.iter().map(|route| route.name.width()));
        // A longer probe order is shown below its row.
        let order_room = room.saturating_sub(name_width + FIGURES_WIDTH);
        let order_width = widest(
            "probe order",
            &mut report.routes.iter().map(|route| order(route).width()).filter(|&width| width <= order_room),
        );
        let row = |[name, rows, order, predicted, measured, written, cycles]: [&str; 7]| match analyze {
            true => format!(
                "{name:name_width$}  {rows:>4}  {order:order_width$}  {predicted:11} {measured:9} {written:11} {cycles}"
            ),
            false => format!("{name:name_width$}   {order:order_width$}   {predicted:11} {written}"),
        };
        let mut lines =
            vec![row(["arriving", "rows", "probe order", "predicted", "measured", "as written", "last cycles"])];
        for route in &report.routes {
            let (order, fits) = (order(route), order(route).width() <= order_room);
            lines.push(row([
                &route.name,
                &count(route.rows),
                if fits { &order } else { "(below)" },
                &format!("{} ns/row", rounded(route.predicted_ns)),
                &route.measured_ns().map_or("-".into(), |time| format!("{} ns", rounded(time))),
                &format!("{} ns", rounded(route.written_ns)),
                &sparkline(&route.recent_ns),
            ]));
            let has_steps =
                if analyze { route.steps.iter().any(|step| step.lookups > 0) } else { report.routes.len() <= 12 };
            if has_steps {
                lines.extend(step_lines(route, analyze));
            } else if !fits {
                lines.push(format!("  {order}"));
            }
        }
        lines
    }
}

fn step_lines(route: &RouteReport, analyze: bool) -> Vec<String> {
    let access = |step: &StepReport| {
        let role = match step.role {
            Role::Inner => "",
            Role::Left => "left ",
            Role::Semi => "semi ",
            Role::Anti => "anti ",
            Role::Mark => "mark ",
        };
        if step.key.is_empty() { format!("{role}no key") } else { format!("{role}on {}", step.key) }
    };
    let name_width = route.steps.iter().map(|step| step.probed.width()).max().unwrap_or(0);
    let access_width = route.steps.iter().map(|step| access(step).width()).max().unwrap_or(0);
    let or_dash = |value: Option<f64>, show: &dyn Fn(f64) -> String| value.map_or("-".into(), show);
    let mut lines = Vec::new();
    for step in &route.steps {
        let mut line = format!("  {:name_width$}  {:access_width$}", step.probed, access(step));
        if analyze {
            line += &format!(
                "   match {:4}   fan-out {:4}  keys {:5}  {}",
                or_dash(step.match_rate, &|rate| format!("{rate:.2}")),
                or_dash(step.fan_out, &rounded),
                count(step.keys),
                or_dash(step.lookup_ns, &|time| format!("{} ns", rounded(time))),
            );
        }
        lines.push(line);
        lines.extend(step.residual.iter().map(|residual| format!("  {:name_width$}  and {residual}", "")));
    }
    for (condition, tally) in &route.filters {
        let passing = tally.match_rate().filter(|_| analyze).map_or(String::new(), |rate| format!("   pass {rate:.2}"));
        lines.push(format!("  where {condition}{passing}"));
    }
    lines
}

fn filter_lines(report: &FilterReport) -> impl Iterator<Item = String> {
    let row = |[tested, pass, cost, text]: [&str; 4]| format!("{tested:>6}  {pass:>4}  {cost:>7}  {text}");
    let heading =
        row(["tested", "pass", "cost", &format!("in this order, after {}", plural(report.reorders, "reorder"))]);
    std::iter::once(heading).chain(report.conditions.iter().map(move |condition| {
        let figures =
            |estimate: Estimate| (format!("{:.2}", estimate.pass_rate), format!("{} ns", rounded(estimate.ns)));
        let (pass, cost) = condition.estimate.map_or(("-".into(), "-".into()), figures);
        row([&count(condition.tested), &pass, &cost, &condition.text])
    }))
}

fn show_bound(bound: &Bound) -> String {
    format!("{}: {}", if bound.is_bounded { "bounded" } else { "unbounded" }, bound.reason)
}

fn rows(number: u64) -> String {
    if number == 1 { "1 row".into() } else { format!("{} rows", count(number)) }
}

/// Two significant digits for a small figure, and whole numbers above.
fn rounded(value: f64) -> String {
    match value {
        ..9.95 => format!("{value:.1}"),
        ..10_000.0 => format!("{value:.0}"),
        _ => count(value as u64),
    }
}

fn show_time(time: Duration) -> String {
    match crate::repr::time::millis(time) {
        millis @ ..9999.5 => format!("{} ms", rounded(millis)),
        _ => format!("{:.0} s", time.as_secs_f64()),
    }
}

fn sparkline(values: &[f64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let highest = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    values.iter().map(|value| BARS[((value / highest * 7.0).round() as usize).min(7)]).collect()
}
