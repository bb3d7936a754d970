//! Lowers TUMBLE, HOP, their kin that count rows, RECENT, and STATE_TTL.
//!
//! A row is given the ids of the first and last windows that it is in. It is spread over them as late as possible.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, TableSource, cast};

use super::{Lowered, Lowering, Scope};
use crate::error::{Error, Explained, Result};
use crate::plan::{self, Function};
use crate::planner::bind::clauses::{TTL, TableClause};
use crate::planner::bind::coerce;
use crate::planner::expr::define;
use crate::planner::rel::{ColumnId, Hop, Numbered, Op, Rel, Spread, TopN};
use crate::planner::time::expr::{scaled, span_of};
use crate::sqlstate::SqlState;

use crate::time::{LONGEST_SPAN, Scale, Time, show_span};
use crate::types::{TIMESTAMP, canonical};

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

impl Lowering {
    fn value(&mut self, written: &Expr) -> Result<ScalarValue> {
        let values = self.constant(&coerce::constant(written.clone()).explained()?)?;
        ScalarValue::try_from_array(&values, 0).explained()
    }

    /// A constant interval, in microseconds.
    pub(in crate::planner) fn span(&mut self, written: &Expr, owner: &str, least: i64) -> Result<i64> {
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
        match self.value(written)? {
            ScalarValue::Int64(Some(count @ 1..=LONGEST_SPAN)) => Ok(count),
            _ => Err(Error::new(format!("{owner} takes a positive whole number of rows"))),
        }
    }

    fn origin(&mut self, written: Option<&Expr>, owner: &str) -> Result<Time> {
        let Some(written) = written else { return Ok(0) };
        let value = self.value(written)?;
        let is_moment =
            matches!(canonical(&value.data_type()), DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8);
        match is_moment.then(|| value.cast_to(&TIMESTAMP)) {
            Some(Ok(ScalarValue::TimestampMicrosecond(Some(origin), _))) if origin.abs() <= LONGEST_SPAN => Ok(origin),
            _ => span_of(&value)
                .ok_or_else(|| Error::new(format!("the offset of {owner} is a TIMESTAMP or an interval"))),
        }
    }

    pub(super) fn table_clause(&mut self, clause: &TableClause, mut rel: Rel, scope: Scope) -> Result<Lowered> {
        let (owner, mut columns) = (clause.name.as_str(), scope.columns.clone());
        match (owner, &clause.arguments[..]) {
            (TTL, [micros]) => rel.set_ttl(self.count(micros, owner)?),
            (crate::planner::rewrite::mesh::HINT, []) => rel.core_mut().is_meshed = true,
            (crate::planner::distribute::division::HINT, []) => rel.core_mut().is_copied = true,
            ("RECENT", [extent]) => rel = self.recent(rel, extent)?,
            ("TUMBLE_ROWS" | "HOP_ROWS", [slide, rest @ ..]) => {
                let (slide, size) = (self.count(slide, owner)?, self.count(rest.first().unwrap_or(slide), owner)?);
                let (number, order) = (self.columns.add("row", DataType::Int64), rel.event_time());
                let numbered = rel.under(Op::Number(number, order.map_or(Numbered::OnArrival, Numbered::ByTime)));
                let id;
                (rel, id) = self.spread(numbered, number, &Geometry { origin: 0, slide, size, is_counted: true })?;
                columns.push(id);
            }
            ("TUMBLE" | "HOP", [Expr::Literal(ScalarValue::Utf8(Some(name)), _), slide, rest @ ..]) => {
                let (size, offset) = if owner == "HOP" { (rest.first(), rest.get(1)) } else { (None, rest.first()) };
                let (slide, size) = (self.span(slide, owner, 1)?, self.span(size.unwrap_or(slide), owner, 1)?);
                check_overlap(slide, size)?;
                let geometry = Geometry { origin: self.origin(offset, owner)?, slide, size, is_counted: false };
                let time_type = clause.schema().field(0).data_type().clone();
                let time = cast(Expr::Column(datafusion_common::Column::new_unqualified(name)), time_type.clone());
                let time = self.compute([&time], &scope, &mut rel)?[0];
                let is_known = (rel.event_time() != Some(time)).then(|| time.expr().is(Function::IsNotNull));
                let (spread, id) = self.spread(rel.filter(is_known.into_iter().collect()), time, &geometry)?;
                let mut edges = Vec::new();
                for (name, origin) in [("window_start", geometry.origin), ("window_end", geometry.origin + size)] {
                    let edge = self.scale(name, id, Scale::FromWindow { origin, slide }, &time_type, &mut edges);
                    self.columns[id].follows.push((edge, Scale::ToWindow { origin, slide }));
                    self.columns[edge].is_window = true;
                    columns.push(edge);
                }
                rel = spread.map(edges);
                columns.push(id);
            }
            _ => return Err(Error::unsupported(format!("this form of {owner}"))),
        }
        Ok(Lowered { rel, columns })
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
