//! Errors as rows.
//!
//! In a view or a sink, a row that makes an expression fail is left out of the operator's output, and an *error row*
//! with the same signed count takes its place. `100 / d` over the changes `+(1, 5) +(2, 0)` gives the output `+20` and the
//! error `+("division by zero", "100 / d", {"id":2,"d":0})`. The change `-(2, 0)` later gives the same error with a
//! count of −1, and the two cancel. In any other query, the first such error ends it.

mod log;
mod provenance;
mod row;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::filter;
use arrow::datatypes::{Schema, SchemaRef};

use crate::common::error::{Error, Explained, Result};
use crate::plan::isolate;
use crate::repr::change::ChangeBatch;
use crate::repr::types::concat;
pub use log::ErrorLog;
pub use provenance::{Positions, Provenance};
pub use row::{ErrorRow, error_key, error_schema};

/// One row of a batch that made one of several expressions fail.
pub struct Failure {
    pub row: usize,
    pub expression: usize,
    pub error: Error,
}

/// The errors that an operator has met, and has yet to [report](ErrorLog::report).
pub struct RowErrors {
    /// Of the first columns of the rows that fail, which are those that name them. There are none if an error ends the
    /// query.
    names: Option<SchemaRef>,
    provenance: Option<Arc<[Provenance]>>,
    batches: Vec<ChangeBatch>,
}

impl RowErrors {
    /// Where an error ends the query.
    pub fn fatal() -> Self {
        Self { names: None, provenance: None, batches: Vec::new() }
    }

    /// For rows that are still as they were read.
    pub fn with_provenance(self, provenance: Option<Arc<[Provenance]>>) -> Self {
        Self { provenance, ..self }
    }

    /// Leaves it empty.
    pub fn take(&mut self) -> Self {
        Self { names: self.names.clone(), provenance: None, batches: std::mem::take(&mut self.batches) }
    }

    /// `failures` are in the order of their rows. `describe` gives an expression's text.
    pub fn raise(
        &mut self,
        rows: &ChangeBatch,
        failures: &[Failure],
        describe: impl Fn(usize) -> String,
    ) -> Result<()> {
        let Some(first) = failures.first() else { return Ok(()) };
        let Some(names) = &self.names else { return Err(first.error.clone()) };
        let failed = rows.take(&failures.iter().map(|failure| failure.row as u32).collect::<Vec<_>>())?;
        let provenance = self.provenance.as_deref().unwrap_or_default();
        self.batches.push(row::error_rows(&failed, names, failures, describe, provenance)?);
        Ok(())
    }

    /// Computes so many columns from `rows`. Gives the rows for which none fails, and their columns.
    pub(super) fn compute(
        &mut self,
        mut rows: ChangeBatch,
        count: usize,
        evaluate: impl Fn(usize, &ChangeBatch) -> Result<ArrayRef>,
        describe: impl Fn(usize, &Schema) -> String,
    ) -> Result<Option<(ChangeBatch, Vec<ArrayRef>)>> {
        let mut columns: Vec<ArrayRef> = Vec::with_capacity(count);
        for expression in 0..count {
            let error = match evaluate(expression, &rows) {
                Ok(column) => {
                    columns.push(column);
                    continue;
                }
                Err(error) => error,
            };
            let Some(names) = self.names.clone() else { return Err(error) };
            let mut pieces = Vec::new();
            let mut failures = Vec::new();
            let of_slice = |offset, len| evaluate(expression, &rows.slice(offset, len));
            isolate(0..rows.len(), error, &of_slice, &mut |row, outcome| match outcome {
                Ok(piece) => pieces.push(piece),
                Err(error) => failures.push(Failure { row, expression, error }),
            })?;
            self.raise(&rows, &failures, |at| describe(at, &names))?;
            if pieces.is_empty() {
                return Ok(None);
            }
            let mut is_good = vec![true; rows.len()];
            for failure in &failures {
                is_good[failure.row] = false;
            }
            let is_good = BooleanArray::from(is_good);
            rows = rows.filter(&is_good)?;
            columns = columns.iter().map(|column| filter(column, &is_good).explained()).collect::<Result<_>>()?;
            columns.push(concat(&pieces)?);
        }
        Ok(Some((rows, columns)))
    }
}
