//! The errors of a join's conditions.
//!
//! Conditions that can fail are tested last, on whole results. So an error has its result's count, whichever input
//! changed and whatever the order of the probes, and is retracted just when that result would be.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;

use super::predicate::judge;
use super::{ErrorLog, Failure};
use crate::common::error::Result;
use crate::plan::Predicate;
use crate::repr::change::{ChangeBatch, Epoch, take_rows};
use crate::repr::types::{batch_of, schema_of};

/// Which of `rows` pass. `results` gives the join's results for some of them. An error is named by its result and by the
/// other values that the condition read, for which `name_of` has names.
pub(super) fn test(
    predicate: &Predicate,
    rows: &RecordBatch,
    name_of: impl Fn(usize) -> Option<String>,
    results: impl Fn(&[u32]) -> Result<ChangeBatch>,
    (log, epoch): (&ErrorLog, Epoch),
) -> Result<BooleanBuffer> {
    let verdict = judge(predicate, rows)?;
    for (at, conjunct) in predicate.conjuncts.iter().enumerate().filter(|_| !verdict.failures.is_empty()) {
        let own = || verdict.failures.iter().filter(|failure| failure.expression == at);
        let failed: Vec<u32> = own().map(|failure| failure.row as u32).collect();
        if failed.is_empty() {
            continue;
        }
        let results = results(&failed)?;
        let tested = take_rows(rows, &failed)?;
        let fields = results.rows.schema_ref().fields().iter();
        let given = fields.map(|field| field.name().clone()).zip(results.rows.columns());
        let read = conjunct.columns.iter().filter_map(|&column| Some((name_of(column)?, tested.column(column))));
        let (names, columns): (Vec<String>, Vec<ArrayRef>) =
            given.chain(read).map(|(name, column)| (name, column.clone())).unzip();
        let schema = schema_of(names.into_iter().zip(columns.iter().map(|column| column.data_type().clone())));
        let failures: Vec<Failure> = own()
            .enumerate()
            .map(|(row, failure)| Failure { row, expression: at, error: failure.error.clone() })
            .collect();
        let mut errors = log.collector(&schema);
        errors.raise(&results.with_rows(batch_of(&schema, columns, failed.len())?), &failures, |_| {
            conjunct.text.clone()
        })?;
        log.report(epoch, errors)?;
    }
    Ok(verdict.passing)
}
