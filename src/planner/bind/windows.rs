//! TUMBLE, HOP, their kin that count rows, and RECENT.
//!
//! A row is given the ids of the first and last windows that it is in. It is spread over them as late as possible.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr};

use super::scope::name_parts;
use super::{Binder, Bound, Output};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{self, Function};
use crate::planner::expr::define;
use crate::planner::rel::{ColumnId, Hop, Numbered, Op, Rel, Spread, TopN};
use crate::planner::time::expr::{scaled, span_of};
use crate::planner::typing::evaluate;
use crate::repr::time::{LONGEST_SPAN, Scale, Time, is_timestamp, show_span};
use crate::repr::types::{INTERVAL, TIMESTAMP, canonical, sql_name};
use crate::sql::{Name, function_name, plain_arguments};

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

/// Flink's named arguments are taken in the order of the positional ones.
fn positional(arguments: &[FunctionArg]) -> Option<Vec<&Expr>> {
    const NAMES: [&str; 5] = ["data", "timecol", "slide", "size", "offset"];
    let mut ranked = Vec::new();
    for argument in arguments {
        ranked.push(match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, value),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                (Some(NAMES.iter().position(|known| name.value.eq_ignore_ascii_case(known))?), value)
            }
            _ => return None,
        });
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    Some(ranked.into_iter().map(|(_, value)| value).collect())
}

fn time_name(argument: &Expr) -> Option<Name> {
    match argument {
        Expr::Function(call) if function_name(call) == "descriptor" => match plain_arguments(call)?[..] {
            [only] => time_name(only),
            _ => None,
        },
        other => name_parts(other)?.last().map(Name::from),
    }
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
                let time = time_name(arguments[1]).ok_or_else(malformed)?;
                let time = self.time_column(&time, &outputs, &name, function)?;
                self.windows_of_time(function, rel, time, &arguments[2..])?
            }
        };
        let added: Vec<Output> =
            added.into_iter().map(|id| Output { id, name: self.columns[id].name.clone(), untyped: None }).collect();
        outputs.retain(|output| added.iter().all(|new| new.name != output.name));
        Ok((Bound { rel, outputs: [outputs, added].concat() }, name))
    }

    fn time_column(&self, time: &Name, outputs: &[Output], table: &str, function: &str) -> Result<ColumnId> {
        let Some(output) = outputs.iter().find(|output| output.name == time.text) else {
            let error = Error::new(format!("`{table}` has no column `{time}`")).at(time.span);
            return Err(error.suggest(&time.text, outputs.iter().map(|output| &output.name)));
        };
        let data_type = &self.columns[output.id].data_type;
        if is_timestamp(&canonical(data_type)) {
            return Ok(output.id);
        }
        let error = Error::new(format!("`{time}` is a {}, and {function} needs a TIMESTAMP", sql_name(data_type)));
        Err(error.at(time.span).help("for windows of rows, use TUMBLE_ROWS or HOP_ROWS"))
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
    fn windows_of_time(
        &mut self,
        owner: &str,
        mut rel: Rel,
        time: ColumnId,
        spans: &[&Expr],
    ) -> Result<(Rel, Vec<ColumnId>)> {
        let last = usize::from(owner == "HOP");
        let (slide, size) = (self.span(spans[0], owner, 1)?, self.span(spans[last], owner, 1)?);
        check_overlap(slide, size)?;
        let geometry =
            Geometry { origin: self.origin(spans.get(last + 1).copied(), owner)?, slide, size, is_counted: false };
        let time_type = canonical(&self.columns[time].data_type);
        let time = self.compute_unnamed([time.expr().cast(time_type.clone())], &mut rel)?[0];
        let is_known = (rel.event_time() != Some(time)).then(|| time.expr().is(Function::IsNotNull));
        let (spread, id) = self.spread(rel.filter(is_known.into_iter().collect()), time, &geometry)?;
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
