//! Evaluates a conjunction so that the order of its conjuncts cannot decide whether it fails.

use arrow::array::{Array, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;

use crate::error::{Error, Explained, Result};
use crate::planner::{Expression, OnError, Predicate};

/// Which rows pass. NULL does not.
pub(super) fn evaluate(predicate: &Predicate, rows: &RecordBatch, on_error: OnError) -> Result<BooleanBuffer> {
    let mut passing = BooleanBuffer::new_set(rows.num_rows());
    for conjunct in &predicate.safe {
        passing = &passing & &truth(conjunct, rows)?;
    }
    let mut failed: Vec<(usize, Error)> = Vec::new();
    for conjunct in &predicate.fallible {
        let candidates = filter_record_batch(rows, &BooleanArray::new(passing.clone(), None)).explained()?;
        let mut outcomes = BooleanBufferBuilder::new(candidates.num_rows());
        let mut errors = Vec::new();
        isolate_errors(conjunct, &candidates, &mut outcomes, &mut errors);
        let positions: Vec<usize> = passing.set_indices().collect();
        failed.extend(errors.into_iter().map(|(at, error)| (positions[at], error)));
        passing = scatter(rows.num_rows(), outcomes.finish().set_indices().map(|at| positions[at]));
    }
    failed.retain(|(row, _)| passing.value(*row));
    match (on_error, failed.first()) {
        (_, None) | (OnError::Keep, _) => Ok(passing),
        (OnError::Fail, Some((_, error))) => Err(error.clone()),
        (OnError::Reject, _) => Ok(&passing ^ &scatter(rows.num_rows(), failed.iter().map(|(row, _)| *row))),
    }
}

fn scatter(len: usize, set: impl Iterator<Item = usize>) -> BooleanBuffer {
    let mut bits = BooleanBufferBuilder::new(len);
    bits.append_n(len, false);
    set.for_each(|at| bits.set_bit(at, true));
    bits.finish()
}

fn truth(conjunct: &Expression, rows: &RecordBatch) -> Result<BooleanBuffer> {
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
) {
    match (rows.num_rows(), truth(conjunct, rows)) {
        (0, _) => {}
        (_, Ok(passing)) => outcomes.append_buffer(&passing),
        (1, Err(error)) => {
            errors.push((outcomes.len(), error));
            outcomes.append(true);
        }
        (len, Err(_)) => {
            isolate_errors(conjunct, &rows.slice(0, len / 2), outcomes, errors);
            isolate_errors(conjunct, &rows.slice(len / 2, len - len / 2), outcomes, errors);
        }
    }
}
