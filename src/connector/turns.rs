//! Runs the sinks' blocking work on a few threads of the runtime's pool.
//!
//! One commit can wake hundreds of sinks, and the pool would start a thread for each. So they take turns. A turn that
//! lasts, as when its sink waits for a broker, stops counting and holds up no other.

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::common::error::{Error, Result};
use crate::common::thread::catching_panics;

const SHORT_TURN: Duration = Duration::from_millis(250);
static TURNS: Semaphore = Semaphore::const_new(4);

/// A panic is an error.
pub async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let permit = TURNS.acquire().await;
    let mut turn = tokio::task::spawn_blocking(|| catching_panics(work));
    let early = timeout(SHORT_TURN, &mut turn).await;
    drop(permit);
    let outcome = match early {
        Ok(outcome) => outcome,
        Err(_) => turn.await,
    };
    outcome.unwrap_or_else(|_| Err(Error::interrupted()))
}
