//! WITHIN, FOR SYSTEM_TIME AS OF, and conditions on `now()`.

use sqlparser::ast;

use super::Binder;
use super::expr::{ExprContext, written_conjuncts};
use super::scope::{Scope, name_parts};
use crate::common::error::{Error, Result};
use crate::plan::{Expr, Function, Operator, TimeFunction};
use crate::planner::expr::{columns_in, conjuncts, define, type_of};
use crate::planner::rel::{ColumnId, ColumnSet, JoinKind, Op, Rel};
use crate::planner::time::expr::{as_comparison, as_offset, scaled};
use crate::planner::typing::{Typed, comparison};
use crate::repr::time::{Scale, is_timestamp};
use crate::repr::types::{TIMESTAMP, canonical, sql_name};
use crate::sql::{function_name, plain_arguments};

pub(super) fn misplaced_clock(name: &str) -> Error {
    Error::unsupported(format!("{name}() in this place in a continuous query"))
        .help("a WHERE can compare a time with the clock, as in ts > now() - INTERVAL '1' HOUR")
}

pub(super) fn is_proctime(written: &ast::Expr) -> bool {
    matches!(written, ast::Expr::Function(call) if function_name(call) == "proctime" && plain_arguments(call).is_some_and(|all| all.is_empty()))
}

/// The columns that a condition compares as they are, other than by `<>`, and so needs not to be NULL.
pub(super) fn compared_columns(condition: &ast::Expr, scope: &Scope) -> ColumnSet {
    let is_bound = |operator: Operator| operator.is_comparison() && operator != Operator::NotEq;
    let mut terms = Vec::new();
    for conjunct in written_conjuncts(condition) {
        if let ast::Expr::BinaryOp { left, op, right } = conjunct
            && comparison(op).is_some_and(is_bound)
        {
            terms.extend([&**left, &**right]);
        }
    }
    let column = |term: &ast::Expr| {
        let uncast = if let ast::Expr::Cast { expr, .. } = term { expr } else { term };
        ColumnId::of(&scope.column_of(name_parts(uncast)?)?.value().expr)
    };
    terms.into_iter().filter_map(column).collect()
}

/// The event time of each input of `rel` that has one, and one of whose columns is `named`. With each, whether it
/// can be padding in a row whose `known` columns are not NULL.
fn named_times(rel: &Rel, mut named: ColumnSet, known: &ColumnSet) -> Vec<(ColumnId, bool)> {
    match &rel.op {
        Op::Map(computed) if matches!(rel.core().op, Op::Join(..)) => {
            named.extend(columns_in(
                computed.iter().filter(|(id, _)| named.contains(id)).map(|(_, value)| value).collect::<Vec<_>>(),
            ));
            named_times(&rel.inputs[0], named, known)
        }
        op if matches!(rel.core().op, Op::Join(..)) => {
            let of_side = |(side, input): (usize, &Rel)| {
                let is_optional =
                    matches!((op, side), (Op::Join(JoinKind::Full, _), _) | (Op::Join(JoinKind::Left, _), 1));
                let is_optional = is_optional && input.columns().is_disjoint(known);
                named_times(input, named.clone(), known)
                    .into_iter()
                    .map(move |(time, is_padded)| (time, is_padded || is_optional))
            };
            rel.inputs.iter().enumerate().flat_map(of_side).collect()
        }
        _ => rel
            .event_time()
            .filter(|_| !rel.columns().is_disjoint(&named))
            .map(|time| (time, false))
            .into_iter()
            .collect(),
    }
}

impl Binder<'_> {
    /// The conditions that WITHIN stands for. The join's ON has `named` some columns, and `known` ones are not NULL.
    pub(super) fn within(
        &mut self,
        span: &ast::Expr,
        named: ColumnSet,
        known: &ColumnSet,
        [left, right]: [&Rel; 2],
    ) -> Result<Vec<Expr>> {
        let span = self.span(span, "WITHIN", 0)?;
        let untimed = |side: &str| {
            let error = Error::new(format!("WITHIN needs an event time, and {side} has none"));
            error.help("declare WATERMARK FOR on the stream, or compare two times in ON")
        };
        let own = right
            .event_time()
            .ok_or_else(|| untimed(&format!("`{}`", right.core().name.as_deref().unwrap_or("its table"))))?;
        let named = if named.is_disjoint(&left.columns()) { left.columns() } else { named };
        let bounds = |(other, is_padded): (ColumnId, bool)| {
            let at = |span| scaled(other.expr(), Scale::Shift(span), &self.columns[own].data_type);
            [own.expr().test(Operator::GtEq, at(-span)), own.expr().lt_eq(at(span))]
                .map(|bound| if is_padded { bound.or(other.expr().is(Function::IsNull)) } else { bound })
        };
        let bounds: Vec<Expr> = named_times(left, named, known).into_iter().flat_map(bounds).collect();
        if bounds.is_empty() { Err(untimed("the side that its ON names")) } else { Ok(bounds) }
    }

    pub(super) fn as_of(
        &mut self,
        time: &ast::Expr,
        place: ExprContext,
        left: &mut Rel,
        right: &mut Rel,
    ) -> Result<Option<Expr>> {
        let named = name_parts(time).and_then(|parts| ColumnId::of(&place.scope.column_of(parts)?.value().expr));
        if is_proctime(time) || named.is_some_and(|id| self.columns[id].arrival.is_some()) {
            *right = Rel { name: right.core().name.clone(), ..right.take().under(Op::LookedUp) };
            return Ok(None);
        }
        let refusal = || {
            Error::new("FOR SYSTEM_TIME AS OF needs a stream or table that has a PRIMARY KEY and a WATERMARK")
                .help("AS OF proctime() reads any table as it then stands, and a plain JOIN follows it as it changes")
        };
        let right = right.core_mut();
        let Op::Scan(relation, ids) = &right.op else { return Err(refusal()) };
        let own = right.event_time().filter(|_| !relation.primary_key.is_empty()).ok_or_else(refusal)?;
        right.op = Op::Versions(
            relation.clone(),
            ids.clone(),
            self.columns.add("is deleted", arrow::datatypes::DataType::Boolean),
        );
        let time = self.scalar(time, place, left)?;
        let time = self.simplify(time.expr)?;
        let (read, found, wanted) = (columns_in([&time]), type_of(&time, &self.columns), &self.columns[own].data_type);
        if read.is_empty() || !read.is_subset(&left.columns()) {
            return Err(
                Error::new("AS OF takes a time from the rows that are joined to the versions").help("write AS OF o.ts")
            );
        }
        if !is_timestamp(&canonical(&found)) {
            return Err(Error::new(format!("AS OF takes a TIMESTAMP, not a {}", sql_name(&found))));
        }
        Ok(Some(
            TimeFunction::HeldAt
                .call(vec![own.expr(), if found == *wanted { time } else { time.cast(wanted.clone()) }]),
        ))
    }

    /// A row has just one, however often it is asked for.
    pub(super) fn processing_time(&mut self, rel: &mut Rel) -> Typed {
        if let Op::Arrival { time, .. } = rel.core().op {
            return self.typed(time);
        }
        let (time, number) =
            (self.columns.add("proctime()", TIMESTAMP), self.columns.add("arrival", arrow::datatypes::DataType::Int64));
        self.columns[time].arrival = Some(number);
        *rel = rel.take().under(Op::Arrival { time, number });
        self.typed(time)
    }

    /// The conjuncts of a condition, with those that compare a time with the clock in the form that operators take.
    pub(super) fn condition(&mut self, condition: Expr, rel: &mut Rel) -> Result<Vec<Expr>> {
        let all = conjuncts(&self.simplify_condition(condition)?);
        let Some(clock) = self.clock else { return Ok(all) };
        let reads_clock = |expr: &Expr| expr.parts().any(|part| ColumnId::of(part) == Some(clock));
        let mut tests = Vec::new();
        for conjunct in all {
            if !reads_clock(&conjunct) {
                tests.push(conjunct);
                continue;
            }
            let (time, op, now) = match as_comparison(&conjunct).filter(|(_, op, _)| *op != Operator::Eq) {
                Some((time, op, now)) if !reads_clock(time) => (time, op, now),
                Some((now, op, time)) if !reads_clock(time) => (time, op.mirrored(), now),
                _ => return Err(misplaced_clock("now")),
            };
            // The clock is cast if the time has another unit, as the result of to_timestamp does.
            let (time, now) = match now.as_cast() {
                Some((now, to)) if is_timestamp(&canonical(to)) && !is_timestamp(to) => {
                    (&time.clone().cast(canonical(to)), now)
                }
                _ => (time, now),
            };
            let fixed = |expr| {
                as_offset(expr, &self.columns).filter(|(_, least, most)| least == most).map(|(id, by, _)| (id, by))
            };
            let ((_, ahead), known) = (fixed(now).ok_or_else(|| misplaced_clock("now"))?, fixed(time));
            let (time, own) = match known {
                Some(known) => known,
                None => {
                    let mut computed = Vec::new();
                    let id = define(&mut self.columns, None, time.clone(), &mut computed);
                    *rel = rel.take().map(computed);
                    (id, 0)
                }
            };
            let lag = own - ahead - i64::from(matches!(op, Operator::Gt | Operator::LtEq));
            let is_lower = matches!(op, Operator::Gt | Operator::GtEq);
            let test = if is_lower { TimeFunction::IsFresh(lag) } else { TimeFunction::IsDue(lag) };
            tests.extend(
                (!is_lower)
                    .then(|| time.expr().is(Function::IsNotNull))
                    .into_iter()
                    .chain([test.call(vec![time.expr()])]),
            );
        }
        Ok(tests)
    }
}
