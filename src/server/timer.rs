//! `statement_timeout`.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::common::error::Error;
use crate::common::sqlstate::SqlState;
use crate::session::Interrupt;

#[derive(PartialEq, Eq)]
enum State {
    Running,
    Expired,
    Stopped,
}

/// Interrupts a statement once its time is up, unless it has been dropped.
pub(super) struct StatementTimer {
    state: Arc<Mutex<State>>,
    interrupt: Interrupt,
    task: AbortHandle,
}

impl StatementTimer {
    pub(super) fn start(limit: Duration, interrupt: Interrupt) -> Self {
        let state = Arc::new(Mutex::new(State::Running));
        let shared = (state.clone(), interrupt.clone());
        let task = tokio::spawn(async move {
            tokio::time::sleep(limit).await;
            let mut state = shared.0.lock();
            if *state == State::Running {
                *state = State::Expired;
                shared.1.interrupt();
            }
        });
        Self { state, interrupt, task: task.abort_handle() }
    }

    pub(super) fn has_expired(&self) -> bool {
        *self.state.lock() == State::Expired
    }

    /// Says why a statement was interrupted, in PostgreSQL's words, by which programs tell this from a cancel.
    pub(super) fn explain(&self, error: Error) -> Error {
        if !error.is_interrupted() || !self.has_expired() {
            return error;
        }
        let explained = Error::new("canceling statement due to statement timeout").of(SqlState::Cancelled);
        match error.advice() {
            Some(advice) => explained.help(advice),
            None => explained,
        }
    }
}

impl Drop for StatementTimer {
    fn drop(&mut self) {
        self.task.abort();
        // Its statement may have ended just in time, and the next must not be stopped.
        if std::mem::replace(&mut *self.state.lock(), State::Stopped) == State::Expired {
            self.interrupt.reset();
        }
    }
}
