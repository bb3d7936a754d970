//! ASOF JOIN.
//!
//! The rows of both sides are put in one order for each key, in which a left row takes the last right row before it.
//! So a change costs only the left rows whose match it alters.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use super::Binder;
use crate::common::error::{Error, Result};
use crate::plan::{Expr, Function, Matching, Operator, OverCall, OverFunction, WindowFrame};
use crate::planner::expr::{as_equality, columns_in};
use crate::planner::rel::{ColumnId, ColumnSet, Op, Over, Rel};
use crate::planner::time::expr::as_comparison;

/// An ON, with the left side's value first in each pair.
struct Conditions {
    keys: Vec<([Expr; 2], Matching)>,
    time: ([Expr; 2], Operator),
    on_right: Vec<Expr>,
}

fn sorted_out(on: Vec<Expr>, right: &ColumnSet) -> Result<Conditions> {
    let malformed = || {
        Error::new("the ON of an ASOF JOIN is one inequality between its sides, and any equalities")
            .help("write ON q.stock = t.stock AND q.ts <= t.ts")
    };
    let is_right = |value: &Expr| columns_in([value]).is_subset(right);
    let is_left = |value: &Expr| columns_in([value]).is_disjoint(right);
    let (mut keys, mut times, mut on_right) = (Vec::new(), Vec::new(), Vec::new());
    for conjunct in on {
        if is_right(&conjunct) {
            on_right.push(conjunct);
            continue;
        }
        let (first, operator, second) = conjunct.as_binary().ok_or_else(malformed)?;
        let (pair, operator) = match () {
            () if is_left(first) && is_right(second) => ([first.clone(), second.clone()], operator),
            () if is_left(second) && is_right(first) => ([second.clone(), first.clone()], operator.mirrored()),
            () => return Err(malformed()),
        };
        match (as_equality(&conjunct), as_comparison(&conjunct)) {
            (Some((.., matching)), _) => keys.push((pair, matching)),
            (_, Some(_)) => times.push((pair, operator)),
            _ => return Err(malformed()),
        }
    }
    let [time] = times.try_into().map_err(|_| malformed())?;
    Ok(Conditions { keys, time, on_right })
}

impl Binder<'_> {
    pub(super) fn asof_join(&mut self, mut left: Rel, right: Rel, on: Vec<Expr>, keeps_unmatched: bool) -> Result<Rel> {
        let right_columns = right.columns();
        let Conditions { keys, time: (time, operator), mut on_right } = sorted_out(on, &right_columns)?;
        let needed =
            keys.iter().filter(|(_, matching)| *matching == Matching::Equal).map(|(pair, _)| pair).chain([&time]);
        on_right.extend(needed.map(|[_, own]| own.clone().is(Function::IsNotNull)));
        let mut right = right.filter(on_right);

        let of_side = |side: usize| {
            keys.iter()
                .map(|(pair, _)| pair[side].clone())
                .chain([time[side].clone(), Expr::literal(side == 1)])
                .collect::<Vec<_>>()
        };
        let others = left.columns();
        let mut sources = [self.compute_unnamed(of_side(0), &mut left)?, self.compute_unnamed(of_side(1), &mut right)?];
        // The left's time keeps its id, so that it is still known to rise.
        let mut own: Vec<ColumnId> = sources[0]
            .iter()
            .enumerate()
            .map(|(at, &id)| if at == keys.len() { id } else { self.columns.copy(id) })
            .collect();
        let (partition, time, is_right) = (own[..keys.len()].to_vec(), own[keys.len()], own[keys.len() + 1]);
        self.columns[is_right].name = "is a right row".into();

        let others: Vec<ColumnId> = others.into_iter().filter(|&id| id != time).collect();
        let carried: Vec<ColumnId> = right_columns.iter().map(|&id| self.columns.copy(id)).collect();
        let nulls = |binder: &mut Self, ids: &[ColumnId], rel: &mut Rel| {
            let values = ids.iter().map(|&id| binder.null_like(id)).collect::<Result<Vec<_>>>()?;
            binder.compute_unnamed(values, rel)
        };
        sources[0].extend(others.iter().copied().chain(nulls(self, &carried, &mut left)?));
        sources[1].extend(nulls(self, &others, &mut right)?.into_iter().chain(right_columns.iter().copied()));
        own.extend(others.iter().chain(&carried));

        let has_match = self.columns.add("has a match", DataType::Boolean);
        let last = |(id, argument): (ColumnId, ColumnId)| {
            let (frame, result_type) = (WindowFrame::UP_TO_ROW, self.columns[id].data_type.clone());
            (
                id,
                OverCall {
                    function: OverFunction::LastValue,
                    argument: Some(argument),
                    filter: Some(is_right),
                    frame,
                    result_type,
                },
            )
        };
        let calls = right_columns.iter().copied().zip(carried).chain([(has_match, is_right)]).map(last).collect();
        let looks_ahead = matches!(operator, Operator::Lt | Operator::LtEq);
        let takes_ties = matches!(operator, Operator::LtEq | Operator::GtEq);
        let order = vec![(time, SortOptions::new(looks_ahead, true)), (is_right, SortOptions::new(takes_ties, true))];
        let kept = [is_right.expr().is(Function::Not)].into_iter().chain((!keeps_unmatched).then(|| has_match.expr()));
        let both = Rel::new(Op::Union(own, sources.into()), vec![left, right]);
        Ok(both.under(Op::Over(Over { partition, order, calls, limit: None })).filter(kept.collect()))
    }
}
