//! Evaluates a conjunction so that the order of its conjuncts cannot decide whether it fails.

use arrow::array::{Array, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;

use crate::error::{Error, Explained, Result};
use crate::plan::functions::{in_slices, stops_evaluation};
use crate::plan::{Conjunct, Expression, OnError, Predicate};

/// One conjunct's turn.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Test {
    pub conjunct: usize,
    /// When less than this share of the rows is left, it is evaluated on those alone.
    pub gathers_below: f64,
}

pub(super) fn as_planned(predicate: &Predicate) -> impl Iterator<Item = Test> {
    let conjuncts = predicate.conjuncts.iter().enumerate();
    conjuncts.map(|(at, conjunct)| Test { conjunct: at, gathers_below: if conjunct.is_fallible { 1.0 } else { 0.0 } })
}

/// Which rows pass. NULL does not.
pub(super) fn evaluate(predicate: &Predicate, rows: &RecordBatch, on_error: OnError) -> Result<BooleanBuffer> {
    evaluate_in_order(predicate, rows, on_error, as_planned(predicate), |_, _| {})
}

/// `count` is told how many rows each test is evaluated on, and how many raise an error. The tests end early if no row
/// is left.
pub(super) fn evaluate_in_order(
    predicate: &Predicate,
    rows: &RecordBatch,
    on_error: OnError,
    tests: impl Iterator<Item = Test>,
    mut count: impl FnMut(usize, usize),
) -> Result<BooleanBuffer> {
    let (len, mut passing) = (rows.num_rows(), BooleanBuffer::new_set(rows.num_rows()));
    let mut failed: Vec<(usize, usize, Error)> = Vec::new();
    for test in tests {
        let (conjunct, left) = (&predicate.conjuncts[test.conjunct], passing.count_set_bits());
        if left == 0 {
            break;
        }
        let (mut own, mut errors) = (rows.project(&conjunct.columns).explained()?, Vec::new());
        let mut positions: Option<Vec<usize>> = None;
        if (left as f64) < test.gathers_below * len as f64 {
            own = filter_record_batch(&own, &BooleanArray::new(passing.clone(), None)).explained()?;
            positions = Some(passing.set_indices().collect());
        }
        let mut outcomes = BooleanBufferBuilder::new(own.num_rows());
        isolate_errors(&conjunct.expression, &own, &mut outcomes, &mut errors)?;
        count(own.num_rows(), errors.len());
        let position = |at: usize| positions.as_ref().map_or(at, |positions| positions[at]);
        failed.extend(errors.into_iter().map(|(at, error)| (position(at), test.conjunct, error)));
        passing = match &positions {
            Some(positions) => scatter(len, outcomes.finish().set_indices().map(|at| positions[at])),
            None => &passing & &outcomes.finish(),
        };
    }
    failed.retain(|(row, ..)| passing.value(*row));
    match (on_error, failed.iter().min_by_key(|(row, conjunct, _)| (*row, *conjunct))) {
        (_, None) | (OnError::Keep, _) => Ok(passing),
        (OnError::Fail, Some((.., error))) => Err(error.clone()),
        (OnError::Reject, _) => Ok(&passing ^ &scatter(len, failed.iter().map(|(row, ..)| *row))),
    }
}

/// The rows that reach a conjunct in the planned order.
pub(super) fn reaching(predicate: &Predicate, conjunct: usize, rows: &RecordBatch) -> Result<RecordBatch> {
    let passing = evaluate_in_order(predicate, rows, OnError::Keep, as_planned(predicate).take(conjunct), |_, _| {})?;
    filter_record_batch(rows, &BooleanArray::new(passing, None)).explained()
}

/// It is `None` if any row raises an error.
pub(super) fn count_passing(conjunct: &Conjunct, rows: &RecordBatch) -> Option<usize> {
    Some(truth(&conjunct.expression, &rows.project(&conjunct.columns).ok()?).ok()?.count_set_bits())
}

fn scatter(len: usize, set: impl Iterator<Item = usize>) -> BooleanBuffer {
    let mut bits = BooleanBufferBuilder::new(len);
    bits.append_n(len, false);
    set.for_each(|at| bits.set_bit(at, true));
    bits.finish()
}

fn truth(conjunct: &Expression, rows: &RecordBatch) -> Result<BooleanBuffer> {
    let of_slice = |offset, len| match len == rows.num_rows() {
        true => truth_at_once(conjunct, rows),
        false => truth_at_once(conjunct, &rows.slice(offset, len)),
    };
    let mut passing = BooleanBufferBuilder::new(rows.num_rows());
    in_slices(rows.num_rows(), of_slice, |slice| {
        passing.append_buffer(&slice);
        Ok(())
    })?;
    Ok(passing.finish())
}

fn truth_at_once(conjunct: &Expression, rows: &RecordBatch) -> Result<BooleanBuffer> {
    let values = conjunct.evaluate(rows).and_then(|value| value.into_array(rows.num_rows())).explained()?;
    Ok(match values.as_boolean_opt() {
        Some(flags) => flags.nulls().map_or_else(|| flags.values().clone(), |nulls| flags.values() & nulls.inner()),
        None => BooleanBuffer::new_unset(rows.num_rows()),
    })
}

/// Halves a batch that fails until the rows at fault are found. They count as passing.
fn isolate_errors(
    conjunct: &Expression,
    rows: &RecordBatch,
    outcomes: &mut BooleanBufferBuilder,
    errors: &mut Vec<(usize, Error)>,
) -> Result<()> {
    match (rows.num_rows(), truth(conjunct, rows)) {
        (0, _) => {}
        (_, Ok(passing)) => outcomes.append_buffer(&passing),
        (_, Err(error)) if stops_evaluation(&error) => return Err(error),
        (1, Err(error)) => {
            errors.push((outcomes.len(), error));
            outcomes.append(true);
        }
        (len, Err(_)) => {
            isolate_errors(conjunct, &rows.slice(0, len / 2), outcomes, errors)?;
            isolate_errors(conjunct, &rows.slice(len / 2, len - len / 2), outcomes, errors)?;
        }
    }
    Ok(())
}
