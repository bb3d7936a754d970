//! ROLLUP, CUBE and GROUPING SETS.
//!
//! Each row is given once for every set, with NULL for the keys that the set lacks, to a single GROUP BY.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use sqlparser::ast::{self, GroupByWithModifier};

use super::Binder;
use super::from::Input;
use super::items::tuple_fields;
use super::values::one_row;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{Expr, Function};
use crate::planner::expr::define;
use crate::planner::rel::{Call, ColumnId, Op, Rel, Unnest};
use crate::planner::typing::Typed;
use crate::sql::{function_name, plain_arguments};

const MAX_SETS: usize = 4096;

type WrittenSet<'q> = Vec<&'q ast::Expr>;

/// Each has the places of its keys among all the keys.
pub(super) type Sets = [BTreeSet<usize>];

fn check_count(sets: usize) -> Result<()> {
    let error = || Error::new(format!("GROUP BY has more than {MAX_SETS} grouping sets")).of(SqlState::OverLimit);
    (sets <= MAX_SETS).then_some(()).ok_or_else(error)
}

fn rollup<'q>(units: &[WrittenSet<'q>]) -> Result<Vec<WrittenSet<'q>>> {
    check_count(units.len() + 1)?;
    Ok((0..=units.len()).rev().map(|taken| units[..taken].concat()).collect())
}

fn cube<'q>(units: &[WrittenSet<'q>]) -> Result<Vec<WrittenSet<'q>>> {
    product(units.iter().map(|unit| Ok(vec![unit.clone(), Vec::new()])))
}

/// Every way to take one set of each list.
fn product<'q>(mut lists: impl Iterator<Item = Result<Vec<WrittenSet<'q>>>>) -> Result<Vec<WrittenSet<'q>>> {
    lists.try_fold(vec![Vec::new()], |mut sets, list| {
        let list = list?;
        check_count(sets.len() * list.len())?;
        if let [only] = &list[..] {
            sets.iter_mut().for_each(|set| set.extend(only));
            return Ok(sets);
        }
        Ok(sets.iter().flat_map(|set| list.iter().map(move |more| [&set[..], more].concat())).collect())
    })
}

fn sets_of(written: &ast::Expr) -> Result<Vec<WrittenSet<'_>>> {
    fn units(listed: &[Vec<ast::Expr>]) -> Vec<WrittenSet<'_>> {
        listed.iter().map(|unit| unit.iter().flat_map(tuple_fields).collect()).collect()
    }
    match written {
        ast::Expr::Rollup(listed) => rollup(&units(listed)),
        ast::Expr::Cube(listed) => cube(&units(listed)),
        ast::Expr::GroupingSets(listed) => {
            let sets = listed.iter().map(|set| product(set.iter().map(sets_of))).collect::<Result<Vec<_>>>()?.concat();
            check_count(sets.len()).map(|()| sets)
        }
        // Inside GROUPING SETS, they are parsed as calls.
        ast::Expr::Function(call)
            if let (name @ ("rollup" | "cube"), Some(listed)) =
                (function_name(call).as_str(), plain_arguments(call)) =>
        {
            let units: Vec<WrittenSet> = listed.into_iter().map(|unit| tuple_fields(unit).iter().collect()).collect();
            if name == "cube" { cube(&units) } else { rollup(&units) }
        }
        other => Ok(vec![tuple_fields(other).iter().collect()]),
    }
}

/// A plain GROUP BY has one.
pub(super) fn written_sets<'q>(
    listed: &'q [ast::Expr],
    modifiers: &'q [GroupByWithModifier],
) -> Result<Vec<WrittenSet<'q>>> {
    let units = || listed.iter().map(|unit| tuple_fields(unit).iter().collect()).collect::<Vec<WrittenSet>>();
    match modifiers {
        [] => product(listed.iter().map(sets_of)),
        [GroupByWithModifier::Rollup] => rollup(&units()),
        [GroupByWithModifier::Cube] => cube(&units()),
        [GroupByWithModifier::GroupingSets(sets)] if listed.is_empty() => sets_of(sets),
        [other, ..] => Err(Error::unsupported(format!("GROUP BY ... {other}"))),
    }
}

/// Whether the set of this `number`, from 1, has a key.
fn has_key(sets: &Sets, key: usize, number: ColumnId) -> Expr {
    let numbers: Vec<Expr> =
        (1_i64..).zip(sets).filter(|(_, set)| set.contains(&key)).map(|(own, _)| Expr::literal(own)).collect();
    match numbers.len() {
        0 => Expr::literal(false),
        _ => Expr::call(Function::In { is_negated: false }, [vec![number.expr()], numbers].concat(), DataType::Boolean),
    }
}

/// `grouping(...)` has a bit for each of its keys, which is set where the row's set lacks that key.
pub(super) fn grouping_bits(sets: &Sets, keys: &[usize], number: Option<ColumnId>) -> Result<Typed> {
    let mut sum = Typed::literal(0_i32);
    for (bit, &key) in keys.iter().rev().enumerate() {
        let Some(number) = number else { break };
        let value =
            Expr::case(vec![(has_key(sets, key, number), Expr::literal(0_i32))], Some(Expr::literal(1_i32 << bit)));
        sum = crate::planner::typing::call("+", vec![sum, Typed::new(value, DataType::Int32)])?;
    }
    Ok(sum)
}

impl Binder<'_> {
    /// A subquery can give one column under two names, of which a set may have just one.
    pub(super) fn tell_columns_apart(&mut self, input: &mut Input) {
        let (mut seen, mut copies) = (BTreeSet::new(), Vec::new());
        for column in input.scope.columns.iter_mut().filter(|column| !column.is_joined) {
            if let [source] = &mut column.sources[..]
                && let Some(id) = ColumnId::of(&source.expr)
                && !seen.insert(id)
            {
                source.expr = define(&mut self.columns, Some(column.name.clone()), id.expr(), &mut copies).expr();
            }
        }
        input.rel = input.rel.take().map(copies);
    }

    /// Changes the `keys` and the `calls` to read the rows of all sets, and gives the column of a set's number.
    pub(super) fn for_each_set(
        &mut self,
        rel: &mut Rel,
        sets: &Sets,
        keys: &mut [ColumnId],
        calls: &mut [Call],
    ) -> Result<ColumnId> {
        let length = self.compute_unnamed([Expr::literal(sets.len() as i64)], rel)?[0];
        let mut number = self.columns.add("grouping set", DataType::Int64);
        *rel = rel.take().under(Op::Unnest(Unnest { sources: vec![(length, None)], number, pads: false }));
        let masked = keys.iter().enumerate().map(|(at, key)| match sets.iter().all(|set| set.contains(&at)) {
            true => (key.expr(), None),
            false => {
                (Expr::case(vec![(has_key(sets, at, number), key.expr())], None), Some(self.columns[*key].name.clone()))
            }
        });
        let masked = self.compute(masked.collect::<Vec<_>>(), rel)?;
        keys.copy_from_slice(&masked);

        // The set without keys has its group even with no rows. So it gets one more, which every call passes over.
        let empty: Vec<i64> = (1..).zip(sets).filter(|(_, set)| set.is_empty()).map(|(own, _)| own).collect();
        if empty.is_empty() {
            return Ok(number);
        }
        let is_real = self.compute([(Expr::literal(true), Some("is a row".into()))], rel)?[0];
        for call in calls
            .iter_mut()
            .filter(|call| call.argument.is_none() || !call.function.is_sum() && !call.function.is_extreme())
        {
            call.filter.get_or_insert(is_real);
        }
        let read = calls.iter_mut().flat_map(|call| call.argument.iter_mut().chain(&mut call.filter));
        let mut read: Vec<&mut ColumnId> = [&mut number].into_iter().chain(keys).chain(read).collect();
        let old: Vec<ColumnId> = read.iter().map(|id| **id).collect();
        let (mut inputs, mut sources) = (vec![rel.take()], vec![old.clone()]);
        for own in empty {
            let mut row = one_row()?;
            let values: Vec<Expr> = [Ok(Expr::literal(own))]
                .into_iter()
                .chain(old[1..].iter().map(|&id| self.null_like(id)))
                .collect::<Result<_>>()?;
            sources.push(self.compute_unnamed(values, &mut row)?);
            inputs.push(row);
        }
        read.iter_mut().for_each(|id| **id = self.columns.copy(**id));
        *rel = Rel::new(Op::Union(read.iter().map(|id| **id).collect(), sources), inputs);
        Ok(number)
    }
}
