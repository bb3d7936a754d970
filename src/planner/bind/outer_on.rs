//! The ON of an outer, semi or anti join, which has no joined rows to attach its subqueries to.

use sqlparser::ast;

use super::Binder;
use super::decorrelate::{read_columns, same_values};
use super::expr::ExprContext;
use super::subquery::has_subquery;
use crate::common::error::Result;
use crate::plan::Expr;
use crate::planner::rel::{ColumnId, JoinKind, Op, Rel};

impl Binder<'_> {
    /// `on` are the conditions that are bound already. The `sides` are as written, and a RIGHT join `is_swapped`.
    pub(super) fn outer_join(
        &mut self,
        mut sides: [Rel; 2],
        (kind, is_swapped): (JoinKind, bool),
        mut on: Vec<Expr>,
        written: Vec<&ast::Expr>,
        place: ExprContext,
    ) -> Result<Rel> {
        let mut of_pairs = Vec::new();
        'conjuncts: for conjunct in written {
            let first = usize::from(place.scope.named_in(conjunct).is_subset(&sides[1].columns()));
            if !has_subquery(conjunct) {
                let test = self.boolean(conjunct, "ON", place, &mut sides[first])?;
                on.extend(self.condition(test, &mut sides[first])?);
                continue;
            }
            for side in [first, 1 - first] {
                let mut attached = sides[side].clone();
                let test = self.boolean(conjunct, "ON", place, &mut attached)?;
                if (&read_columns(&attached) - &read_columns(&sides[side])).is_disjoint(&sides[1 - side].columns()) {
                    on.extend(self.condition(test, &mut attached)?);
                    sides[side] = attached;
                    continue 'conjuncts;
                }
            }
            of_pairs.push(conjunct);
        }
        if is_swapped {
            sides.reverse();
        }
        let [left, right] = sides;
        if of_pairs.is_empty() {
            Ok(left.join(kind, right, on))
        } else {
            self.by_matching_values([left, right], kind, on, &of_pairs, place)
        }
    }

    /// For subqueries that read both sides. The pairs of values that meet them are a table, through which the sides join.
    fn by_matching_values(
        &mut self,
        [left, right]: [Rel; 2],
        kind: JoinKind,
        on: Vec<Expr>,
        written: &[&ast::Expr],
        place: ExprContext,
    ) -> Result<Rel> {
        let mut pairs = left.clone().join(JoinKind::Inner, right.clone(), on.clone());
        for conjunct in written {
            pairs = self.filter(pairs, (Some(conjunct), "ON"), Vec::new(), place)?;
        }
        let named: Vec<ColumnId> = written.iter().flat_map(|&conjunct| place.scope.named_in(conjunct)).collect();
        let through = |binder: &mut Self, kept: &Rel, other: &Rel, kind| {
            let [of_kept, of_other] = [kept, other]
                .map(|side| side.columns().into_iter().filter(|id| named.contains(id)).collect::<Vec<_>>());
            let [kept_copies, other_copies] =
                [&of_kept, &of_other].map(|ids| ids.iter().map(|&id| binder.columns.copy(id)).collect::<Vec<_>>());
            let keys = kept_copies
                .iter()
                .chain(&other_copies)
                .copied()
                .zip(of_kept.iter().chain(&of_other).copied())
                .collect();
            let matching = pairs.clone().under(Op::Aggregate { keys, calls: Vec::new() });
            let other = other.clone().join(JoinKind::Inner, matching, same_values(&other_copies, &of_other));
            kept.clone().join(kind, other, [on.clone(), same_values(&kept_copies, &of_kept)].concat())
        };
        if kind != JoinKind::Full {
            return Ok(through(self, &left, &right, kind));
        }
        let (matched, mut unmatched) =
            (through(self, &left, &right, JoinKind::Left), through(self, &right, &left, JoinKind::Anti));
        let nulls = left.columns().into_iter().map(|id| self.null_like(id)).collect::<Result<Vec<_>>>()?;
        let padded = self.compute_unnamed(nulls, &mut unmatched)?.into_iter().chain(right.columns()).collect();
        let own: Vec<ColumnId> = left.columns().into_iter().chain(right.columns()).collect();
        Ok(Rel::new(Op::Union(own.clone(), vec![own, padded]), vec![matched, unmatched]))
    }
}
