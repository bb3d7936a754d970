//! Evaluates a conjunction so that the order of its conjuncts cannot decide whether it fails.

use arrow::array::{Array, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;

use super::errors::Failure;
use crate::common::error::{Explained, Result};
use crate::plan::functions::in_slices;
use crate::plan::isolate;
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

/// Which rows pass. NULL does not. A predicate that was planned to reject errors raises none.
pub(super) fn evaluate(predicate: &Predicate, rows: &RecordBatch, on_error: OnError) -> Result<BooleanBuffer> {
    let verdict = judge(predicate, rows)?;
    match (on_error, verdict.failures.first().filter(|_| predicate.on_error != OnError::Reject)) {
        (OnError::Keep, _) => Ok(verdict.with_failures()),
        (OnError::Fail, Some(failure)) => Err(failure.error.clone()),
        _ => Ok(verdict.passing),
    }
}

pub(super) struct Verdict {
    pub passing: BooleanBuffer,
    /// The rows that no conjunct rejects, and that some fail on. Each comes with the first of those in the plan.
    pub failures: Vec<Failure>,
}

impl Verdict {
    /// The rows that pass or fail.
    pub(super) fn with_failures(self) -> BooleanBuffer {
        match self.failures.is_empty() {
            true => self.passing,
            false => &self.passing | &scatter(self.passing.len(), self.failures.iter().map(|failure| failure.row)),
        }
    }
}

pub(super) fn judge(predicate: &Predicate, rows: &RecordBatch) -> Result<Verdict> {
    judge_in_order(predicate, rows, as_planned(predicate), |_, _| {})
}

/// `count` is told how many rows each test is evaluated on, and how many raise an error. The tests end early if no row
/// is left.
pub(super) fn judge_in_order(
    predicate: &Predicate,
    rows: &RecordBatch,
    tests: impl Iterator<Item = Test>,
    mut count: impl FnMut(usize, usize),
) -> Result<Verdict> {
    let (len, mut passing) = (rows.num_rows(), BooleanBuffer::new_set(rows.num_rows()));
    let mut failures: Vec<Failure> = Vec::new();
    for test in tests {
        let (conjunct, left) = (&predicate.conjuncts[test.conjunct], passing.count_set_bits());
        if left == 0 {
            break;
        }
        let mut own = rows.project(&conjunct.columns).explained()?;
        let mut positions: Option<Vec<usize>> = None;
        if (left as f64) < test.gathers_below * len as f64 {
            own = filter_record_batch(&own, &BooleanArray::new(passing.clone(), None)).explained()?;
            positions = Some(passing.set_indices().collect());
        }
        let position = |at: usize| positions.as_ref().map_or(at, |positions| positions[at]);
        let earlier = failures.len();
        let outcomes = match truth(&conjunct.expression, &own) {
            Ok(outcomes) => outcomes,
            Err(error) => {
                let mut outcomes = BooleanBufferBuilder::new(own.num_rows());
                let of_slice = |offset, len| truth(&conjunct.expression, &own.slice(offset, len));
                isolate(0..own.num_rows(), error, &of_slice, &mut |at, outcome| match outcome {
                    Ok(passing) => outcomes.append_buffer(&passing),
                    Err(error) => {
                        // It goes on, since a later conjunct may reject it.
                        outcomes.append(true);
                        failures.push(Failure { row: position(at), expression: test.conjunct, error });
                    }
                })?;
                outcomes.finish()
            }
        };
        count(own.num_rows(), failures.len() - earlier);
        passing = match &positions {
            Some(positions) => scatter(len, outcomes.set_indices().map(|at| positions[at])),
            None => &passing & &outcomes,
        };
    }
    failures.retain(|failure| passing.value(failure.row));
    failures.sort_by_key(|failure| (failure.row, failure.expression));
    failures.dedup_by_key(|failure| failure.row);
    if !failures.is_empty() {
        passing = &passing ^ &scatter(len, failures.iter().map(|failure| failure.row));
    }
    Ok(Verdict { passing, failures })
}

/// The rows that reach a conjunct in the planned order.
pub(super) fn reaching(predicate: &Predicate, conjunct: usize, rows: &RecordBatch) -> Result<RecordBatch> {
    let passing = judge_in_order(predicate, rows, as_planned(predicate).take(conjunct), |_, _| {})?.with_failures();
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
