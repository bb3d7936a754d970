//! Readies expressions over column ids to run on batches.

use std::collections::HashMap;

use super::expr::{columns_in, describe, is_fallible, is_unbounded};
use super::rel::{ColumnId, Columns};
use super::time::expr::reads_clock;
use super::typing::needs_value;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{Conjunct, Expr, Expression, Function, OnError, Operator, Predicate};

/// Guarding repeats operands, and so can double an expression at each level. This is how many parts it may add.
const MAX_REPEATED_PARTS: usize = 200_000;

/// Compiles expressions for batches that have certain columns.
pub struct Compiler<'a> {
    columns: &'a Columns,
    positions: HashMap<ColumnId, usize>,
    takes_parameters: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(has: impl IntoIterator<Item = ColumnId>, columns: &'a Columns) -> Self {
        Self { columns, positions: has.into_iter().zip(0..).collect(), takes_parameters: false }
    }

    /// For the operators whose parameters a plan [binds](crate::plan::Plan::bind).
    pub fn taking_parameters(self) -> Self {
        Self { takes_parameters: true, ..self }
    }

    fn position(&self, id: ColumnId) -> Result<usize> {
        let missing = || Error::internal(format!("the column {} is not at hand", self.columns[id].name));
        self.positions.get(&id).copied().ok_or_else(missing)
    }

    pub fn expression(&self, expr: &Expr) -> Result<Expression> {
        if reads_clock(expr) {
            let error =
                Error::unsupported("now() in the ON of an outer join, unless the time is the optional side's own,");
            return Err(error.help("move the condition to WHERE, or into a subquery"));
        }
        if !self.takes_parameters && expr.has_parameters() {
            return Err(needs_value());
        }
        let mut allowance = Some(MAX_REPEATED_PARTS);
        let guarded = guard(expr.clone(), self.columns, &mut allowance);
        if allowance.is_none() {
            let error = Error::new("AND and OR are nested too deeply around operations that can fail");
            return Err(error.help("compute some of the conditions as columns of a subquery").of(SqlState::OverLimit));
        }
        let locate = |column| Ok((self.position(ColumnId::numbered(column))?, self.columns.type_of(column)));
        Expression::new(guarded, locate)
    }

    pub fn predicate(&self, conjuncts: &[Expr], on_error: OnError) -> Result<Predicate> {
        let compiled = |conjunct: &Expr| {
            let read = columns_in([conjunct]);
            let own = Self { takes_parameters: self.takes_parameters, ..Self::new(read.iter().copied(), self.columns) };
            Ok(Conjunct {
                expression: own.expression(conjunct)?,
                columns: read.iter().map(|&id| self.position(id)).collect::<Result<_>>()?,
                is_fallible: is_fallible(conjunct, self.columns),
                is_unbounded: is_unbounded(conjunct),
                text: describe(conjunct, self.columns, false),
            })
        };
        let mut conjuncts = conjuncts.iter().map(compiled).collect::<Result<Vec<_>>>()?;
        conjuncts.sort_by_key(|conjunct| (conjunct.is_unbounded, conjunct.is_fallible));
        Ok(Predicate { conjuncts, on_error })
    }
}

/// DataFusion runs the right side of AND and OR on rows that the left side has already decided, so one that can fail
/// becomes a CASE. It gives up, leaving no `allowance`, rather than add more parts than that.
fn guard(expr: Expr, columns: &Columns, allowance: &mut Option<usize>) -> Expr {
    let operator = match expr.as_binary() {
        Some((_, operator, _)) if operator.is_logical() => operator,
        _ => return expr.map_children(|child| guard(child, columns, allowance)),
    };
    let (risky, mut operands): (Vec<Expr>, Vec<Expr>) =
        expr.operands(operator).into_iter().cloned().partition(|operand| is_fallible(operand, columns));
    if risky.is_empty() {
        return expr;
    }
    operands.extend(risky.into_iter().map(|risky| guard(risky, columns, allowance)));
    let leading = &operands[..operands.len() - 1];
    *allowance = allowance.and_then(|left| left.checked_sub(leading.iter().flat_map(Expr::parts).count()));
    if allowance.is_none() {
        return expr;
    }
    let deciding = operator == Operator::Or;
    let decides = |operand: &Expr| operand.clone().is(if deciding { Function::IsTrue } else { Function::IsFalse });
    let branches = leading.iter().map(|operand| (decides(operand), Expr::literal(deciding))).collect();
    Expr::case(branches, operands.into_iter().reduce(|left, right| left.test(operator, right)))
}
