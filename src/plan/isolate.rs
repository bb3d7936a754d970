//! Finds the rows at fault in a batch that has failed, by halving it.

use std::ops::Range;

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::{operate, stops_evaluation};

/// About how many nanoseconds it takes to evaluate two halves that fail.
const HALVING_STEPS: u64 = 10_000;

/// Whether the same row would raise it again.
fn is_row_error(error: &Error) -> bool {
    !stops_evaluation(error) && !matches!(error.state(), SqlState::Internal | SqlState::InputOutput)
}

/// `rows` have failed with `error`. In their order, `take` gets each run of good ones and each bad one, with where it
/// starts. `evaluate` is given an offset and a length.
pub fn isolate<T>(
    rows: Range<usize>,
    error: Error,
    evaluate: &impl Fn(usize, usize) -> Result<T>,
    take: &mut impl FnMut(usize, Result<T>),
) -> Result<()> {
    if rows.is_empty() || !is_row_error(&error) {
        return Err(error);
    }
    if rows.len() == 1 {
        take(rows.start, Err(error));
        return Ok(());
    }
    // Many bad rows are slow work, which is taken off the worker.
    operate(HALVING_STEPS)?;
    let middle = rows.start + rows.len() / 2;
    for half in [rows.start..middle, middle..rows.end] {
        match evaluate(half.start, half.len()) {
            Ok(values) => take(half.start, Ok(values)),
            Err(error) => isolate(half, error, evaluate, take)?,
        }
    }
    Ok(())
}
