//! Answers clients while there is no engine to serve them, so that none is left waiting.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::wire::Wire;
use super::{Options, Outcome, login};
use crate::error::Error;
use crate::sqlstate::SqlState;

const POLL_TIME: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
const PATIENCE: Duration = Duration::from_secs(1);

/// Does `work`, and meanwhile tells whoever connects `why` it cannot be served.
pub fn turning_away<T>(
    clients: &TcpListener,
    metrics: Option<&TcpListener>,
    options: &Options,
    why: impl Fn() -> String + Sync,
    work: impl FnOnce() -> T,
) -> T {
    let is_done = AtomicBool::new(false);
    let answer_on = |listener: &TcpListener, answer: fn(TcpStream, &Options, String) -> Outcome| {
        while !is_done.load(SeqCst) {
            if poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&POLL_TIME)).is_ok_and(|ready| ready > 0)
                && let Ok((socket, _)) = listener.accept()
                && crate::socket::keep_alive(&socket, PATIENCE)
                    .and_then(|()| socket.set_read_timeout(Some(PATIENCE)))
                    .is_ok()
            {
                let _ = answer(socket, options, why());
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| answer_on(clients, refuse_client));
        metrics.into_iter().for_each(|metrics| drop(scope.spawn(|| answer_on(metrics, refuse_request))));
        let outcome = work();
        is_done.store(true, SeqCst);
        outcome
    })
}

fn refuse_client(socket: TcpStream, options: &Options, reason: String) -> Outcome {
    let mut wire = Wire::new(socket);
    login::receive_startup(&mut wire, options, |_, _| {})?;
    wire.send_error("FATAL", &Error::new(reason).of(SqlState::NotReady), None)?;
    wire.close();
    Ok(())
}

fn refuse_request(mut socket: TcpStream, _: &Options, reason: String) -> Outcome {
    // A request that is left unread would reset the connection.
    let _ = socket.read(&mut [0; 16 << 10])?;
    let length = reason.len() + 1;
    let head = format!(
        "HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {length}\r\nConnection: close"
    );
    Ok(socket.write_all(format!("{head}\r\n\r\n{reason}\n").as_bytes())?)
}
