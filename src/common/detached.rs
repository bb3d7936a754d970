//! Runs code that cannot be stopped, such as a library's parser, on a thread that a cancelled statement leaves behind.
//!
//! The thread is part of the statement's [`Work`]. It ends at its next look at whether to stop, and its memory counts
//! until then.

use std::time::Duration;

use flume::RecvTimeoutError;

use crate::common::error::{Error, Result};
use crate::common::thread::{catching_panics, spawn_thread};
use crate::common::work::{Work, check_cancelled};

/// Parsing and planning recurse over the statement. Untouched stack costs no memory.
const STACK_BYTES: usize = 512 << 20;
const CANCEL_POLL: Duration = Duration::from_millis(20);

enum Message<T, R> {
    Request(R),
    Done(Result<T>),
}

/// `task` can send requests for what only this thread has. `serve` is given each.
pub fn run_detached<T: Send + 'static, R: Send + 'static>(
    name: &str,
    work: Work,
    task: impl FnOnce(&dyn Fn(R)) -> Result<T> + Send + 'static,
    mut serve: impl FnMut(R),
) -> Result<T> {
    // Without a buffer, an outcome that nobody waits for is dropped on the deep stack.
    let (sender, receiver) = flume::bounded(0);
    spawn_thread(name, move || {
        stacker::grow(STACK_BYTES, || {
            let request = |request| drop(sender.send(Message::Request(request)));
            let outcome = work.enter(|| catching_panics(|| task(&request)));
            // First, so that the memory is given back as soon as the statement ends.
            drop(work);
            drop(sender.send(Message::Done(outcome)));
        });
    })?;
    loop {
        match receiver.recv_timeout(CANCEL_POLL) {
            Ok(Message::Done(outcome)) => return outcome,
            Ok(Message::Request(request)) => serve(request),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(Error::internal(format!("the {name} has died"))),
        }
        check_cancelled()?;
    }
}
