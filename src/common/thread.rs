//! Starts threads, and turns a panic on one into an error.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use crate::common::error::{Error, Result};

/// Arrow recurses over nested types, and the deepest would overflow the default stack.
pub const STACK_BYTES: usize = 16 << 20;

/// Parsing and planning recurse over the statement. Untouched stack costs no memory.
const STATEMENT_STACK_BYTES: usize = 512 << 20;

fn builder(name: &str) -> Builder {
    Builder::new().name(format!("plait {name}")).stack_size(STACK_BYTES)
}

fn cannot_start(error: std::io::Error) -> Error {
    Error::new(format!("cannot start a thread: {error}"))
}

pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    builder(name).spawn(work).map_err(cannot_start)
}

pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    builder(name).spawn_scoped(scope, work).map_err(cannot_start)
}

pub fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}

/// Runs what parses or plans. A panic in it is an error.
pub fn on_deep_stack<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    stacker::grow(STATEMENT_STACK_BYTES, || catching_panics(work))
}
