//! TUMBLE, HOP, their kin that count rows, CUMULATE, SESSION and RECENT.
//!
//! A row is given the ids of the first and last windows that it is in. It is spread over them as late as possible.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr, Spanned};

use super::expr::ExprContext;
use super::items::tuple_fields;
use super::scope::name_parts;
use super::timed::is_proctime;
use super::values::one_row;
use super::{Binder, Bound, Output};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{self, Function};
use crate::planner::expr::define;
use crate::planner::rel::{ColumnId, Hop, Numbered, Op, Rel, Sessions, Spread, TopN};
use crate::planner::time::expr::{scaled, span_of};
use crate::planner::typing::{Typed, evaluate};
use crate::repr::time::{LONGEST_SPAN, Scale, Time, is_timestamp, show_span};
use crate::repr::types::{INTERVAL, TIMESTAMP, canonical, sql_name};
use crate::sql::{Name, PARTITION_BY, function_name, plain_arguments};

/// The most windows of time that one row may be in. A day that slides by a second is 86,400.
const MAX_WINDOWS_OF_A_ROW: i64 = 1_000_000;

/// Window `k` covers `origin + k * slide` and what follows it, up to `size`.
struct Geometry {
    origin: Time,
    slide: i64,
    size: i64,
    /// Whether window 0 is the first.
    is_counted: bool,
}

fn check_overlap(slide: i64, size: i64) -> Result<()> {
    let windows = (size - 1) / slide + 1;
    if windows <= MAX_WINDOWS_OF_A_ROW {
        return Ok(());
    }

    let (slide, size) = (show_span(slide), show_span(size));
    Err(Error::new(format!(
        "a HOP of {size} that slides by {slide} puts each row in {windows} windows, and the limit is {MAX_WINDOWS_OF_A_ROW}"
    ))
    .of(SqlState::OverLimit)
    .help("use a longer slide, or RECENT for a window that moves with every row"))
}

/// Flink's named arguments are taken in the order of the positional ones. The keys of its PARTITION BY come last.
fn positional(arguments: &[FunctionArg]) -> Option<Vec<&Expr>> {
    const NAMES: [&str; 7] = ["data", "timecol", "slide", "step", "size", "gap", "offset"];
    let (mut ranked, mut keys) = (Vec::new(), Vec::new());
    for argument in arguments {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Function(call)))
                if function_name(call) == PARTITION_BY =>
            {
                keys.extend(plain_arguments(call)?.into_iter().flat_map(tuple_fields));
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => ranked.push((None, value)),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                ranked.push((Some(NAMES.iter().position(|known| name.value.eq_ignore_ascii_case(known))?), value));
            }
            _ => return None,
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    Some(ranked.into_iter().map(|(_, value)| value).chain(keys).collect())
}

fn time_name(argument: &Expr) -> Option<&[ast::Ident]> {
    match argument {
        Expr::Function(call) if function_name(call) == "descriptor" => match plain_arguments(call)?[..] {
            [only] => time_name(only),
            _ => None,
        },
        other => name_parts(other),
    }
}

pub(super) fn check_time(time: &Typed, written: &Expr, function: &str) -> Result<()> {
    if is_timestamp(&canonical(&time.data_type)) {
        return Ok(());
    }
    let last = time_name(written).and_then(<[_]>::last).map(Name::from);
    let (name, span) = last.map_or_else(|| (written.to_string(), written.span()), |last| (last.text, last.span));
    let error = Error::new(format!("`{name}` is a {}, and {function} needs a TIMESTAMP", sql_name(&time.data_type)));
    Err(error.at(span).help("for windows of rows, use TUMBLE_ROWS or HOP_ROWS"))
}

impl Binder<'_> {
    fn value(&mut self, written: &Expr) -> Result<ScalarValue> {
        let value = self.constant(written)?;
        if let Some(parameter) = &value.parameter {
            parameter.get_or_init(|| INTERVAL);
        }
        ScalarValue::try_from_array(&evaluate(&value.expr)?, 0).explained()
    }

    /// A constant interval, in microseconds.
    pub(super) fn span(&mut self, written: &Expr, owner: &str, least: i64) -> Result<i64> {
        span_of(&self.value(written)?).filter(|&span| span >= least).ok_or_else(|| {
            let sign = if least > 0 {
                "positive "
            } else if least == 0 {
                "non-negative "
            } else {
                ""
            };
            Error::new(format!("{owner} takes a {sign}interval of fixed length"))
                .help("write it as INTERVAL '5' MINUTE; months and years vary in length")
        })
    }

    fn count(&mut self, written: &Expr, owner: &str) -> Result<i64> {
        let value = self.value(written)?;
        match value.cast_to(&DataType::Int64) {
            Ok(ScalarValue::Int64(Some(count @ 1..=LONGEST_SPAN))) if value.data_type().is_integer() => Ok(count),
            _ => Err(Error::new(format!("{owner} takes a positive whole number of rows"))),
        }
    }

    fn origin(&mut self, written: Option<&Expr>, owner: &str) -> Result<Time> {
        let Some(written) = written else { return Ok(0) };
        let value = self.value(written)?;
        let is_moment =
            matches!(canonical(&value.data_type()), DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8);
        match is_moment.then(|| value.cast_to(&TIMESTAMP)) {
            Some(Ok(ScalarValue::TimestampMicrosecond(Some(origin), _)))
                if (-LONGEST_SPAN..=LONGEST_SPAN).contains(&origin) =>
            {
                Ok(origin)
            }
            _ => span_of(&value)
                .ok_or_else(|| Error::new(format!("the offset of {owner} is a TIMESTAMP or an interval"))),
        }
    }

    /// Also gives what the query calls its result.
    pub(super) fn window_function(
        &mut self,
        function: &str,
        arguments: &[ast::FunctionArg],
    ) -> Result<(Bound, String)> {
        let (form, counts) = match function {
            "TUMBLE" => ("stream, time_column, size [, offset]", 3..=4),
            "HOP" => ("stream, time_column, slide, size [, offset]", 4..=5),
            "CUMULATE" => ("stream, time_column, step, size [, offset]", 4..=5),
            "SESSION" => ("stream, time_column, gap [, key, ...]", 3..=usize::MAX),
            "TUMBLE_ROWS" => ("stream, size", 2..=2),
            "HOP_ROWS" => ("stream, slide, size", 3..=3),
            _ => ("stream, interval or number of rows", 2..=2),
        };
        let malformed =
            || Error::new(format!("{function} takes other arguments")).help(format!("write {function}({form})"));
        let arguments = positional(arguments).filter(|all| counts.contains(&all.len())).ok_or_else(malformed)?;
        let (Bound { mut rel, mut outputs }, name) = self.table_argument(arguments[0]).ok_or_else(malformed)??;
        self.name(&mut rel, &name);
        let (rel, added) = match function {
            "RECENT" => (self.recent(rel, arguments[1])?, Vec::new()),
            "TUMBLE_ROWS" | "HOP_ROWS" => self.windows_of_rows(function, rel, &arguments[1..])?,
            _ => {
                let scope = self.scope_of(&Bound { rel: one_row()?, outputs: outputs.clone() }, Some(&name));
                let place = ExprContext::of(&scope);
                let time = match time_name(arguments[1]) {
                    Some(parts)
                        if parts.len() > 1
                            && let Ok(field) = self.column(parts, place) =>
                    {
                        field
                    }
                    Some(parts) => self.time_column(&Name::from(&parts[parts.len() - 1]), &outputs, &name)?,
                    None if is_proctime(arguments[1]) => self.processing_time(&mut rel),
                    None => return Err(malformed()),
                };
                check_time(&time, arguments[1], function)?;
                if function == "SESSION" {
                    let keys =
                        arguments[3..].iter().map(|key| self.scalar(key, place, &mut rel)).collect::<Result<_>>()?;
                    self.sessions(rel, time, arguments[2], keys)?
                } else {
                    self.windows_of_time(function, rel, time, &arguments[2..])?
                }
            }
        };
        let added: Vec<Output> =
            added.into_iter().map(|id| Output { id, name: self.columns[id].name.clone(), untyped: None }).collect();
        outputs.retain(|output| added.iter().all(|new| new.name != output.name));
        Ok((Bound { rel, outputs: [outputs, added].concat() }, name))
    }

    fn time_column(&self, time: &Name, outputs: &[Output], table: &str) -> Result<Typed> {
        let found = outputs.iter().find(|output| output.name == time.text).map(|output| self.typed(output.id));
        found.ok_or_else(|| {
            let error = Error::new(format!("`{table}` has no column `{time}`")).at(time.span);
            error.suggest(&time.text, outputs.iter().map(|output| &output.name))
        })
    }

    /// The rows that have a time, and its column.
    fn timed_rows(&mut self, mut rel: Rel, time: Typed) -> Result<(Rel, ColumnId)> {
        let time = self.compute_unnamed([time.expr.cast(canonical(&time.data_type))], &mut rel)?[0];
        let is_known = (rel.event_time() != Some(time)).then(|| time.expr().is(Function::IsNotNull));
        Ok((rel.filter(is_known.into_iter().collect()), time))
    }

    /// Also gives the columns that it adds.
    pub(super) fn sessions(
        &mut self,
        rel: Rel,
        time: Typed,
        gap: &Expr,
        keys: Vec<Typed>,
    ) -> Result<(Rel, Vec<ColumnId>)> {
        let gap = self.span(gap, "SESSION", 1)?;
        let (mut rel, time) = self.timed_rows(rel, time)?;
        let keys = self.sort_keys(keys, &mut rel)?;
        let time_type = self.columns[time].data_type.clone();
        let [start, end, before, after, opening, closing] =
            ["window_start", "window_end", "time before", "time after", "opening", "closing"]
                .map(|name| self.columns.add(name, time_type.clone()));
        self.columns[end].is_window = true;
        let sessions = Sessions { keys, time, gap, start, end, neighbours: [before, after], edges: [opening, closing] };
        Ok((rel.under(Op::Sessions(sessions)), vec![start, end]))
    }

    /// A row is in every window from that of its own step to the last that has the same start.
    fn cumulate(
        &mut self,
        rel: Rel,
        time: ColumnId,
        &Geometry { origin, slide, size, .. }: &Geometry,
    ) -> Result<(Rel, Vec<ColumnId>)> {
        if size % slide != 0 {
            return Err(Error::new("the size of CUMULATE must be a multiple of its step"));
        }
        let (time_type, mut steps) =
            (self.columns[time].data_type.clone(), [Vec::new(), Vec::new(), Vec::new(), Vec::new()]);
        let first =
            self.scale("first window", time, Scale::ToWindow { origin, slide }, &DataType::Int64, &mut steps[0]);
        let period =
            self.scale("period", time, Scale::ToWindow { origin, slide: size }, &DataType::Int64, &mut steps[0]);
        let start =
            self.scale("window_start", period, Scale::FromWindow { origin, slide: size }, &time_type, &mut steps[1]);
        let last = self.scale(
            "last window",
            start,
            Scale::ToWindow { origin: origin + slide - size, slide },
            &DataType::Int64,
            &mut steps[2],
        );
        let id = self.columns.add("window_id", DataType::Int64);
        let end = self.scale(
            "window_end",
            id,
            Scale::FromWindow { origin: origin + slide, slide },
            &time_type,
            &mut steps[3],
        );
        self.columns[id].follows =
            vec![(first, Scale::Shift(0)), (end, Scale::ToWindow { origin: origin + slide, slide })];
        (self.columns[id].is_window, self.columns[end].is_window) = (true, true);
        let [ranges, starts, lasts, ends] = steps;
        let spread = Op::Spread(Spread { first, last, id, widest: size / slide - 1 });
        Ok((rel.map(ranges).map(starts).map(lasts).under(spread).map(ends), vec![start, end, id]))
    }

    /// Also gives the column that it adds.
    fn windows_of_rows(&mut self, owner: &str, rel: Rel, sizes: &[&Expr]) -> Result<(Rel, Vec<ColumnId>)> {
        let (slide, size) = (self.count(sizes[0], owner)?, self.count(sizes[sizes.len() - 1], owner)?);
        let (number, order) = (self.columns.add("row", DataType::Int64), rel.event_time());
        let numbered = rel.under(Op::Number(number, order.map_or(Numbered::OnArrival, Numbered::ByTime)));
        let (rel, id) = self.spread(numbered, number, &Geometry { origin: 0, slide, size, is_counted: true })?;
        Ok((rel, vec![id]))
    }

    /// Also gives the columns that it adds.
    pub(super) fn windows_of_time(
        &mut self,
        owner: &str,
        rel: Rel,
        time: Typed,
        spans: &[&Expr],
    ) -> Result<(Rel, Vec<ColumnId>)> {
        let last = usize::from(owner != "TUMBLE");
        let (slide, size) = (self.span(spans[0], owner, 1)?, self.span(spans[last], owner, 1)?);
        check_overlap(slide, size)?;
        let geometry =
            Geometry { origin: self.origin(spans.get(last + 1).copied(), owner)?, slide, size, is_counted: false };
        let time_type = canonical(&time.data_type);
        let (rel, time) = self.timed_rows(rel, time)?;
        if owner == "CUMULATE" {
            return self.cumulate(rel, time, &geometry);
        }
        let (spread, id) = self.spread(rel, time, &geometry)?;
        let (mut edges, mut added) = (Vec::new(), Vec::new());
        for (name, origin) in [("window_start", geometry.origin), ("window_end", geometry.origin + size)] {
            let edge = self.scale(name, id, Scale::FromWindow { origin, slide }, &time_type, &mut edges);
            self.columns[id].follows.push((edge, Scale::ToWindow { origin, slide }));
            self.columns[edge].is_window = true;
            added.push(edge);
        }
        Ok((spread.map(edges), [added, vec![id]].concat()))
    }

    fn scale(
        &mut self,
        name: &str,
        from: ColumnId,
        scale: Scale,
        data_type: &DataType,
        computed: &mut Vec<(ColumnId, plan::Expr)>,
    ) -> ColumnId {
        let id = define(&mut self.columns, Some(name.to_owned()), scaled(from.expr(), scale, data_type), computed);
        self.columns[id].follows.push((from, scale));
        id
    }

    /// Each row once for every window that holds its `time`, and the column of that window's id.
    fn spread(
        &mut self,
        rel: Rel,
        time: ColumnId,
        &Geometry { origin, slide, size, is_counted }: &Geometry,
    ) -> Result<(Rel, ColumnId)> {
        let mut range = Vec::new();
        let mut window =
            |name, origin| self.scale(name, time, Scale::ToWindow { origin, slide }, &DataType::Int64, &mut range);
        let last = window(if size == slide { "window" } else { "last window" }, origin);
        let first = if size == slide { last } else { window("first window", origin + size - slide) };
        if size > slide && !is_counted {
            let overlap = size - slide;
            let to_first = Scale::ToWindow { origin: origin + overlap, slide };
            let first_open = self.columns.add("first open window", DataType::Int64);
            self.columns[first].hop = Some(Hop { time, to_first, last, overlap, first_open });
        }
        let mut clamped = Vec::new();
        let first = match is_counted && size > slide {
            true => self.scale("first window", first, Scale::AtLeast(0), &DataType::Int64, &mut clamped),
            false => first,
        };
        let id = self.columns.add("window_id", DataType::Int64);
        (self.columns[id].follows, self.columns[id].is_window) = (vec![(first, Scale::Shift(0))], true);
        self.columns[time].follows.push((id, Scale::FromWindow { origin, slide }));
        let rel = rel
            .map(range)
            .map(clamped)
            .filter((size < slide).then(|| first.expr().lt_eq(last.expr())).into_iter().collect());
        let widest = (size - 1) / slide;
        Ok((rel.under(Op::Spread(Spread { first, last, id, widest })), id))
    }

    fn recent(&mut self, rel: Rel, extent: &Expr) -> Result<Rel> {
        if self.value(extent)?.data_type().is_numeric() {
            let (rows, number) = (self.count(extent, "RECENT")?, self.columns.add("row", DataType::Int64));
            let Some(time) = rel.event_time() else {
                return Ok(rel.under(Op::Number(number, Numbered::OnArrival)).under(Op::Age(number, rows)));
            };
            let order = [time, number].map(|id| (id, SortOptions::new(true, false))).to_vec();
            let last = TopN { order, fetch: Some(rows.unsigned_abs()), ..TopN::default() };
            return Ok(rel.under(Op::Number(number, Numbered::InPartition)).under(Op::TopN(last)));
        }
        // A row that is just that old has left.
        let kept = self.span(extent, "RECENT", 1)? - 1;
        Ok(match rel.event_time() {
            Some(time) => rel.under(Op::Age(time, kept)),
            None => {
                let stamp = self.columns.add("arrived", TIMESTAMP);
                rel.under(Op::Stamp(stamp)).under(Op::Age(stamp, kept))
            }
        })
    }
}
