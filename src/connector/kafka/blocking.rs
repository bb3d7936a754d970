//! Makes a call that cannot be interrupted on the runtime's blocking pool, so that its caller can stop waiting for it.
//!
//! The call must end by itself within seconds, as one with a timeout does.

use std::time::Duration;

use flume::RecvTimeoutError;

use crate::common::error::{Error, Result};
use crate::common::thread::catching_panics;
use crate::common::work::{Work, check_cancelled};
use crate::connector::GivesUp;

const POLL_TIME: Duration = Duration::from_millis(20);

pub(super) fn unless_given_up<T: Send + 'static>(
    gives_up: GivesUp,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = flume::bounded(1);
    let work = Work::current();
    let call = move || match work {
        Some(work) => work.enter(call),
        None => call(),
    };
    crate::common::io::runtime()?.spawn_blocking(move || drop(sender.send(catching_panics(call))));
    loop {
        match outcome.recv_timeout(POLL_TIME) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) if !gives_up() => {}
            Err(_) => return Err(Error::interrupted()),
        }
    }
}

/// For a statement.
pub(super) fn unless_cancelled<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    unless_given_up(&|| check_cancelled().is_err(), call)
}
