//! Runs a connector's waiting on the shared runtime.

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::pin;
use std::task::Poll;

use tokio::task::AbortHandle;

use crate::common::error::{Error, Result};
use crate::common::io::runtime;
use crate::common::thread::catching_panics;

/// A task that is stopped when this is dropped.
pub(super) struct Task(AbortHandle);

impl Task {
    /// `then` is given the outcome, in which a panic is an error.
    pub(super) fn spawn(
        work: impl Future<Output = Result<()>> + Send + 'static,
        then: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<Self> {
        let task = runtime()?.spawn(async move {
            let mut work = pin!(work);
            let outcome = poll_fn(|context| match catching_panics(|| Ok(work.as_mut().poll(context))) {
                Ok(poll) => poll,
                Err(error) => Poll::Ready(Err(error)),
            });
            then(outcome.await);
        });
        Ok(Self(task.abort_handle()))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Makes a call that blocks on the runtime's pool for those. It runs to its end even if nobody waits for it.
pub(super) async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let outcome = runtime()?.spawn_blocking(|| catching_panics(call)).await;
    outcome.unwrap_or_else(|_| Err(Error::interrupted()))
}

/// A value whose drop blocks, as a client's does, and so is done on that pool.
pub(super) struct ClosedLater<T: Send + 'static>(Option<T>);

impl<T: Send> ClosedLater<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for ClosedLater<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken only as it is dropped")
    }
}

impl<T: Send> Drop for ClosedLater<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        if let Ok(runtime) = runtime() {
            runtime.spawn_blocking(move || drop(value));
        }
    }
}
