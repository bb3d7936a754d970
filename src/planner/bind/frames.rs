//! The ROWS and RANGE frames of window functions.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, WindowFrameBound, WindowFrameUnits};

use super::Binder;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{FrameEdge, Operator, WindowFrame};
use crate::planner::rel::{ColumnId, Rel};
use crate::planner::time::expr::{longest_span_of, scaled, span_of};
use crate::planner::typing::{SortValue, Typed, call, compare_rows, convert, evaluate};
use crate::repr::time::Scale;
use crate::repr::types::{INTERVAL, NUMERIC, TIME, TIMESTAMP};

/// Where a bound lies: a frame cannot start at a later kind than it ends at.
fn kind(bound: &WindowFrameBound) -> i32 {
    match bound {
        WindowFrameBound::Preceding(None) => -2,
        WindowFrameBound::Preceding(Some(_)) => -1,
        WindowFrameBound::CurrentRow => 0,
        WindowFrameBound::Following(Some(_)) => 1,
        WindowFrameBound::Following(None) => 2,
    }
}

fn offset_of(bound: &WindowFrameBound) -> Option<&ast::Expr> {
    let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound else { return None };
    offset.as_deref()
}

/// One that holds a key, and the key plus or minus any of the offsets.
fn range_type(key: &DataType, offsets: &[Typed]) -> Result<DataType> {
    let are_all =
        |test: fn(&DataType) -> bool| offsets.iter().all(|offset| offset.is_untyped || test(&offset.data_type));
    Ok(match key {
        DataType::Date32 => TIMESTAMP,
        // A time of day would wrap around at midnight.
        &TIME => INTERVAL,
        own if own.is_temporal() => own.clone(),
        own if own.is_floating() => DataType::Float64,
        DataType::Int8 | DataType::Int16 | DataType::Int32
            if are_all(|own| matches!(own, DataType::Int16 | DataType::Int32)) =>
        {
            DataType::Int64
        }
        own if own.is_integer() && are_all(DataType::is_integer) => DataType::Decimal128(38, 0),
        own if own.is_numeric() => NUMERIC,
        other => {
            let message = format!("RANGE with an offset over a key of type {}", crate::repr::types::sql_name(other));
            return Err(Error::unsupported(message).help("use ROWS"));
        }
    })
}

fn bad_offset() -> Error {
    Error::new("a frame's offset can be neither NULL nor negative").of(SqlState::BadSetting)
}

impl Binder<'_> {
    /// A RANGE may give its key a wider type, in which its bounds cannot overflow.
    pub(super) fn frame(
        &mut self,
        written: Option<&ast::WindowFrame>,
        order: &mut [SortValue],
        rel: &mut Rel,
    ) -> Result<WindowFrame<ColumnId>> {
        let usual = ast::WindowFrame::default();
        let ast::WindowFrame { units, start_bound, end_bound } = written.unwrap_or(&usual);
        let end_bound = end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow);
        if kind(start_bound) > kind(end_bound).min(1) || kind(end_bound) == -2 {
            return Err(Error::new(format!("a frame cannot go from {start_bound} to {end_bound}")).of(SqlState::Syntax));
        }
        if let (WindowFrameUnits::Range, [(key, _)]) = (units, &mut *order) {
            let offsets =
                [start_bound, end_bound].into_iter().filter_map(offset_of).map(|offset| self.constant(offset));
            let offsets = offsets.collect::<Result<Vec<_>>>()?;
            if !offsets.is_empty() {
                *key = convert(key.clone(), &range_type(&key.data_type, &offsets)?)?;
            }
        }
        let mut edge = |bound: &WindowFrameBound| match (bound, units) {
            (WindowFrameBound::Preceding(None) | WindowFrameBound::Following(None), _) => Ok(FrameEdge::Unbounded),
            (WindowFrameBound::CurrentRow, WindowFrameUnits::Rows) => Ok(FrameEdge::Rows(0)),
            (WindowFrameBound::CurrentRow, _) => {
                Ok(if order.is_empty() { FrameEdge::Unbounded } else { FrameEdge::Peers })
            }
            (WindowFrameBound::Preceding(Some(offset)) | WindowFrameBound::Following(Some(offset)), _) => {
                match (units, &mut *order) {
                    (WindowFrameUnits::Rows, _) => {
                        let rows =
                            self.whole_number(offset, "ROWS")?.filter(|rows| *rows >= 0).ok_or_else(bad_offset)?;
                        Ok(FrameEdge::Rows(rows * i64::from(kind(bound))))
                    }
                    (WindowFrameUnits::Range, [(key, options)]) => {
                        self.range_edge(key, offset, (kind(bound) > 0) != options.descending, rel)
                    }
                    (WindowFrameUnits::Range, _) => {
                        Err(Error::new("RANGE with an offset needs exactly one key in ORDER BY").of(SqlState::Syntax))
                    }
                    (WindowFrameUnits::Groups, _) => Err(Error::unsupported("GROUPS with an offset")
                        .help("use RANGE over a dense_rank() of the same order")),
                }
            }
        };
        Ok(WindowFrame { start: edge(start_bound)?, end: edge(end_bound)? })
    }

    fn range_edge(
        &mut self,
        key: &Typed,
        offset: &ast::Expr,
        is_above: bool,
        rel: &mut Rel,
    ) -> Result<FrameEdge<ColumnId>> {
        let (key_type, offset) = (key.data_type.clone(), self.constant(offset)?);
        let offset_type = if key_type.is_numeric() { key_type.clone() } else { INTERVAL };
        let length: ScalarValue = self.value_as(offset, &offset_type, "RANGE")?;
        let offset = Typed::literal(length.clone());
        let is_valid =
            compare_rows(vec![offset.clone()], Operator::GtEq, vec![call("-", vec![offset.clone(), offset.clone()])?])?;
        if ScalarValue::try_from_array(&evaluate(&is_valid.expr)?, 0).ok() != Some(ScalarValue::from(true)) {
            return Err(bad_offset());
        }
        let bound = convert(call(if is_above { "+" } else { "-" }, vec![key.clone(), offset])?, &key_type)?;
        let bound = self.sort_keys(vec![bound], rel)?[0];
        let span = longest_span_of(&length)
            .filter(|_| key_type != INTERVAL)
            .map_or(0, |span| if is_above { span } else { -span });
        let has_months = span != 0 && span_of(&length).is_none();
        let reach =
            self.compute_unnamed(has_months.then(|| scaled(key.expr.clone(), Scale::Shift(span), &key_type)), rel)?;
        Ok(FrameEdge::Range { bound, reach: reach.first().copied().unwrap_or(bound), span })
    }
}
