//! Finds what a filter on a table or a view [asks for](Sought): with `=`, `IN` or `= ANY`, or an OR of those.

use arrow::datatypes::DataType;

use super::{Builder, Built};
use crate::catalog::Origin;
use crate::common::error::Result;
use crate::plan::{Candidate, Expr, Function, Operator, Sought, Source};
use crate::planner::expr::{always_converts, columns_in};
use crate::planner::rel::{ColumnId, Columns, Op, Rel};
use crate::planner::typing::compile_constant;
use crate::repr::types::is_exact;

/// A column, and values of which it must have one. Each comes with whether it is an array of them.
struct Pin<'e> {
    column: ColumnId,
    values: Vec<(&'e Expr, bool)>,
}

impl Pin<'_> {
    fn is_single(&self) -> bool {
        matches!(self.values[..], [(_, false)])
    }
}

impl Builder<'_> {
    /// If `input` is a table or a view as it now stands, and the filter on it names values, a source for that reader.
    pub(super) fn look_up(&mut self, input: &Rel, conjuncts: &[Expr], wanted: &[ColumnId]) -> Result<Option<Built>> {
        let Op::Scan(relation, ids) = &input.op else { return Ok(None) };
        let is_kept = matches!(relation.origin, Origin::Statements | Origin::Maintained { .. });
        if self.continuous || !is_kept || relation.is_upserted() || relation.timing.event_time.is_some() {
            return Ok(None);
        }
        let candidate = |&(value, is_list): &(&Expr, bool)| Ok(Candidate { value: compile_constant(value)?, is_list });
        let column = |pin: &Pin| {
            Ok((super::position(ids, pin.column), pin.values.iter().map(candidate).collect::<Result<_>>()?))
        };
        let groups = conjuncts.iter().flat_map(|conjunct| pins_of_conjunct(conjunct, self.columns));
        let sought = groups.map(|pins| Ok(Sought { columns: pins.iter().map(column).collect::<Result<_>>()? }));
        let sought: Vec<Sought> = sought.collect::<Result<_>>()?;
        if sought.is_empty() {
            return Ok(None);
        }
        let (source, nodes) = self.open(relation, false);
        if let Source::Relation { sought: own, .. } = &mut self.sources[source] {
            *own = sought;
        }
        Ok(Some((nodes[0], self.read((source, &nodes), ids, wanted).0)))
    }
}

/// The pins of one group have their values side by side: `(a, b) IN ((1, 2), (3, 4))` gives `a` 1 and 3, `b` 2 and 4.
fn pins_of_conjunct<'e>(conjunct: &'e Expr, columns: &Columns) -> Vec<Vec<Pin<'e>>> {
    let alternatives = conjunct.operands(Operator::Or).into_iter().map(|alternative| {
        alternative.operands(Operator::And).into_iter().filter_map(|test| pin_of(test, columns)).collect()
    });
    let alternatives: Vec<Vec<Pin>> = alternatives.collect();
    let mut side_by_side = Vec::new();
    let mut groups = Vec::new();
    for column in super::extended(&[], alternatives[0].iter().map(|pin| pin.column)) {
        let each = alternatives.iter().map(|pins| pins.iter().find(|pin| pin.column == column));
        let Some(each) = each.collect::<Option<Vec<&Pin>>>() else { continue };
        let merged = Pin { column, values: each.iter().flat_map(|pin| pin.values.iter().copied()).collect() };
        match each.iter().all(|pin| pin.is_single()) {
            true => side_by_side.push(merged),
            false => groups.push(vec![merged]),
        }
    }
    if !side_by_side.is_empty() {
        groups.push(side_by_side);
    }
    groups
}

fn pin_of<'e>(test: &'e Expr, columns: &Columns) -> Option<Pin<'e>> {
    let pin = |value: &Expr, values: &'e [Expr], is_list: bool| {
        let is_constant = |value: &Expr| columns_in([value]).is_empty() && !value.is_volatile();
        let column = column_behind(value, columns).filter(|_| !values.is_empty() && values.iter().all(is_constant))?;
        Some(Pin { column, values: values.iter().map(|value| (value, is_list)).collect() })
    };
    if let Some((value, list)) = test.as_equal_to_any() {
        return pin(value, std::slice::from_ref(list), true);
    }
    match test.as_call()? {
        (Function::Binary(Operator::Eq), both @ [left, right]) => {
            pin(left, &both[1..], false).or_else(|| pin(right, &both[..1], false))
        }
        (Function::In { is_negated: false }, [value, items @ ..]) => pin(value, items, false),
        _ => None,
    }
}

/// A column, also under a cast that casting back undoes, as when an INT is compared with a BIGINT.
fn column_behind(value: &Expr, columns: &Columns) -> Option<ColumnId> {
    let Some((inner, to)) = value.as_cast() else {
        return ColumnId::of(value).filter(|&id| !columns[id].data_type.is_nested());
    };
    let column = ColumnId::of(inner)?;
    let is_undone = match (&columns[column].data_type, to) {
        (DataType::Timestamp(..), DataType::Timestamp(..)) => always_converts(&columns[column].data_type, to),
        (DataType::Date32, DataType::Timestamp(..)) => true,
        (from, to) => is_exact(from) && is_exact(to) && always_converts(from, to),
    };
    is_undone.then_some(column)
}
