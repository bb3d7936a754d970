//! Waits for a fault outside plait to pass, such as a full disk or a folder that is away.

use std::time::Duration;

use super::{Diagnostics, GivesUp};
use crate::common::error::Result;
use crate::common::sqlstate::SqlState;

const INTERVAL: Duration = Duration::from_millis(100);

/// Makes an `attempt` again for as long as input or output fails, and has the query show that it is waiting for `what`.
/// If it `gives_up`, the error is the last attempt's.
pub(super) fn retrying<T>(
    what: &dyn Fn() -> String,
    diagnostics: &Diagnostics,
    gives_up: GivesUp,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut has_waited = false;
    loop {
        match attempt() {
            Err(error) if error.state() == SqlState::InputOutput && !gives_up() => {
                diagnostics.set_wait(&what(), Some(error.message().to_owned()));
                has_waited = true;
                std::thread::sleep(INTERVAL);
            }
            outcome => {
                if has_waited && outcome.is_ok() {
                    diagnostics.set_wait(&what(), None);
                }
                return outcome;
            }
        }
    }
}
