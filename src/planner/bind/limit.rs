//! LIMIT, OFFSET and FETCH.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, LimitClause, Query, Spanned};

use super::expr::ExprContext;
use super::scope::Scope;
use super::{Binder, Bound};
use crate::common::error::{Error, Result, refuse};
use crate::plan::{Builtin, Expr, Function, Operator};
use crate::planner::rel::{Op, Rel, TopN};
use crate::planner::typing::Typed;

const CLAUSE: &str = "LIMIT or OFFSET";

fn rounded(count: Typed) -> Typed {
    if count.data_type.is_numeric() { Typed::new(count.expr.cast(DataType::Int64), DataType::Int64) } else { count }
}

impl Binder<'_> {
    pub(super) fn limit(&mut self, mut bound: Bound, query: &Query) -> Result<Bound> {
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
                refuse(&[(!limit_by.is_empty(), "LIMIT BY")])?;
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
        };
        let one = ast::Expr::value(ast::Value::Number("1".into(), false));
        let limit = match (limit, &query.fetch) {
            (None, None) if offset.is_none() => return Ok(bound),
            (Some(_), Some(_)) => return Err(Error::new("a query cannot have both LIMIT and FETCH")),
            (_, Some(fetch)) => fetch.quantity.as_ref().or(Some(&one)),
            (limit, None) => limit,
        };
        let mut below = &mut bound.rel;
        while matches!(below.op, Op::Map(_)) {
            below = &mut below.inputs[0];
        }
        let (order, rows) = match &below.op {
            Op::Sort(order) => (Some(order.clone()), &mut below.inputs[0]),
            _ => (None, &mut bound.rel),
        };
        let mut varies = |count: Option<&ast::Expr>| count.map_or(Ok(false), |count| self.reads_rows(count));
        if varies(limit)? || varies(offset)? {
            let (fetch, skip) = (self.varying_count(limit, rows)?, self.varying_count(offset, rows)?);
            let number = self.columns.add("row_number", DataType::Int64);
            let top = TopN { order: order.unwrap_or_default(), number: Some(number), ..TopN::default() };
            *rows = rows.take().under(Op::TopN(top)).filter(within(number.expr(), skip, fetch));
            return Ok(bound);
        }
        let (fetch, skip) = (self.constant_count(limit)?, self.constant_count(offset)?.unwrap_or(0));
        *rows = rows.take().under(match order {
            Some(order) => Op::TopN(TopN { order, skip, fetch, ..TopN::default() }),
            None => Op::Limit { skip, fetch },
        });
        Ok(bound)
    }

    fn constant_count(&mut self, written: Option<&ast::Expr>) -> Result<Option<u64>> {
        let Some(written) = written else { return Ok(None) };
        let count = rounded(self.constant(written)?);
        match self.value_as(count, &DataType::Int64, CLAUSE)? {
            ScalarValue::Int64(Some(..0)) => Err(Builtin::negative_row_count().at(written.span())),
            ScalarValue::Int64(Some(count)) => Ok(Some(count.unsigned_abs())),
            _ => Ok(None),
        }
    }

    /// A column that has the count in every row.
    fn varying_count(&mut self, written: Option<&ast::Expr>, rows: &mut Rel) -> Result<Option<Expr>> {
        let Some(written) = written else { return Ok(None) };
        let count = rounded(self.scalar(written, ExprContext::of(&Scope::default()), rows)?);
        let count = self.semantics.coerce(count, &DataType::Int64, CLAUSE)?;
        let checked = Expr::call(Function::Builtin(Builtin::RowCount), vec![count], DataType::Int64);
        Ok(Some(self.compute_unnamed([checked], rows)?[0].expr()))
    }
}

/// The conditions on a row's number. A count that is NULL is no bound.
fn within(number: Expr, skip: Option<Expr>, fetch: Option<Expr>) -> Vec<Expr> {
    let past_skipped = skip.map_or(number.clone(), |skip| {
        let rest = vec![number.clone(), skip.clone()];
        let rest = Expr::call(Function::Builtin(Builtin::Checked(Operator::Minus)), rest, DataType::Int64);
        Expr::case(vec![(skip.is(Function::IsNotNull), rest)], Some(number))
    });
    let is_fetched = fetch.map(|fetch| past_skipped.clone().test(Operator::Gt, fetch).is(Function::IsNotTrue));
    is_fetched.into_iter().chain([past_skipped.test(Operator::Gt, Expr::literal(0i64))]).collect()
}
