//! The one tokio runtime, on which all that waits runs: clients, HTTP, timers and connectors.
//!
//! It belongs to the process and not to an engine, so an engine can be dropped on any thread, a task's included.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Runtime};

use crate::common::error::{Error, Result};
use crate::common::thread::STACK_BYTES;

/// More than the server has clients, since those that wait for a lock must leave a thread for the one that holds it.
const MAX_BLOCKING_THREADS: usize = 16_384;

pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
    let start = || {
        let mut builder = Builder::new_multi_thread();
        builder.thread_name("plait io").thread_stack_size(STACK_BYTES).max_blocking_threads(MAX_BLOCKING_THREADS);
        let built = builder.enable_all().build();
        built.map_err(|error| Error::new(format!("cannot start the threads for input and output: {error}")))
    };
    RUNTIME.get_or_init(start).as_ref().map_err(Error::clone)
}
