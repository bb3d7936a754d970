//! Answers clients while there is no engine to serve them, so that none is left waiting.

use std::net::TcpListener;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::wire::Wire;
use super::{Options, Outcome, accept, cannot_listen, http, login, on_runtime};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::thread::spawn_scoped;

const PATIENCE: Duration = Duration::from_secs(1);
const MAX_CONNECTIONS: usize = 32;

/// Does `work`, and meanwhile tells whoever connects `why` it cannot be served.
pub fn turning_away<T>(
    clients: &TcpListener,
    metrics: Option<&TcpListener>,
    options: &Options,
    why: impl Fn() -> String + Sync,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let runtime = crate::common::io::runtime()?;
    let copy = |listener: &TcpListener| on_runtime(listener.try_clone().map_err(cannot_listen)?);
    let clients = copy(clients)?;
    let metrics = metrics.map(copy).transpose()?;
    let (working, done) = oneshot::channel::<()>();
    let refuse_all = async {
        tokio::select! {
            _ = done => {}
            () = answer_on(Some(&clients), |socket| refuse_client(socket, options, why())) => {}
            () = answer_on(metrics.as_ref(), |socket| http::refuse(socket, why())) => {}
        }
    };
    // A task could not borrow.
    std::thread::scope(|scope| {
        spawn_scoped(scope, "listener", || runtime.block_on(refuse_all))?;
        let _working = working;
        work()
    })
}

/// It never returns.
async fn answer_on<F: Future>(listener: Option<&tokio::net::TcpListener>, answer: impl Fn(TcpStream) -> F) {
    let Some(listener) = listener else { return std::future::pending().await };
    let sockets = stream::repeat(()).then(|()| accept(listener));
    sockets
        .for_each_concurrent(MAX_CONNECTIONS, |socket| async { drop(timeout(PATIENCE, answer(socket)).await) })
        .await;
}

async fn refuse_client(socket: TcpStream, options: &Options, reason: String) -> Outcome {
    socket.set_nodelay(true)?;
    let mut wire = Wire::new(socket, PATIENCE);
    login::receive_startup(&mut wire, options, |_, _| {}).await?;
    wire.send_error("FATAL", &Error::new(reason).of(SqlState::NotReady), None)?;
    wire.close().await;
    Ok(())
}
