//! `--metrics`: Prometheus's metrics, a health check, and a page that draws the running queries. It changes nothing.

mod metrics;

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::{Outcome, Server};
use crate::error::Error;
use crate::text::hexadecimal;
use crate::thread::spawn_thread;

const MAX_REQUESTS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// For a request to come, and then again for its answer to be taken.
const PATIENCE: Duration = Duration::from_secs(5);
const PAGE: &str = include_str!("page.html");
const TEXT: &str = "text/plain; charset=utf-8";

static REQUESTS: AtomicUsize = AtomicUsize::new(0);

/// Counts a request for as long as it lives.
struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        REQUESTS.fetch_sub(1, SeqCst);
    }
}

struct Answer {
    status: &'static str,
    content_type: &'static str,
    body: String,
}

fn plain(status: &'static str, body: &str) -> Answer {
    Answer { status, content_type: TEXT, body: format!("{body}\n") }
}

pub(super) fn admit(server: &Arc<Server>, mut socket: TcpStream) -> Outcome {
    let (others, counted, server) = (REQUESTS.fetch_add(1, SeqCst), Counted, server.clone());
    if others >= MAX_REQUESTS {
        return Err(Error::new(format!("{MAX_REQUESTS} requests for metrics are being answered already")).into());
    }
    spawn_thread("metrics", move || {
        if let Err(error) = converse(&server, &mut socket) {
            tracing::debug!(%error, "gave up on a request for metrics");
        }
        drop(counted);
    })?;
    Ok(())
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
    left.map(Some).ok_or(io::ErrorKind::TimedOut.into())
}

fn converse(server: &Server, socket: &mut TcpStream) -> io::Result<()> {
    let nonce = hexadecimal(&super::secret::<16>().map_err(io::Error::other)?).split_off(2);
    let (mut received, mut length, deadline) = ([0; MAX_REQUEST_BYTES], 0, Instant::now() + PATIENCE);
    let (answer, has_body) = loop {
        socket.set_read_timeout(time_left(deadline)?)?;
        let read = socket.read(&mut received[length..])?;
        length += read;
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&received[..length]) {
            Ok(httparse::Status::Complete(_)) => {
                let is_local = socket.local_addr()?.ip().to_canonical().is_loopback();
                break (answer(server, &request, is_local, &nonce), request.method != Some("HEAD"));
            }
            Ok(httparse::Status::Partial) if read > 0 && length < MAX_REQUEST_BYTES => {}
            _ => break (plain("400 Bad Request", "this is not an HTTP request, or it is too long"), true),
        }
    };
    let Answer { status, content_type, body } = answer;
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         Cache-Control: no-store\r\nConnection: close\r\nX-Content-Type-Options: nosniff\r\n\
         Content-Security-Policy: default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         img-src data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'\r\n\r\n{}",
        body.len(),
        if has_body { &body[..] } else { "" }
    );
    let (mut unsent, deadline) = (response.as_bytes(), Instant::now() + PATIENCE);
    while !unsent.is_empty() {
        socket.set_write_timeout(time_left(deadline)?)?;
        unsent = &unsent[socket.write(unsent)?..];
    }
    Ok(())
}

/// A web page can point its own name at 127.0.0.1, and so read what only this machine should.
fn names_this_machine(host: &[u8]) -> bool {
    let host = String::from_utf8_lossy(host).to_ascii_lowercase();
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(&host[..], |(name, _)| name);
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

fn answer(server: &Server, request: &httparse::Request, is_local: bool, nonce: &str) -> Answer {
    let mut hosts = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host"));
    if is_local && !hosts.all(|host| names_this_machine(host.value)) {
        return plain("403 Forbidden", "on loopback, ask for localhost or for an address");
    }
    if !matches!(request.method, Some("GET" | "HEAD")) {
        return plain("405 Method Not Allowed", "nothing can be changed here");
    }
    let found = |content_type, body| Answer { status: "200 OK", content_type, body };
    match request.path.and_then(|path| path.split('?').next()) {
        Some("/") => found("text/html; charset=utf-8", PAGE.replace("NONCE", nonce)),
        Some("/page.json") => found("application/json", serde_json::json!(server.engine.overview()).to_string()),
        Some("/metrics") => found("text/plain; version=0.0.4; charset=utf-8", metrics::of(server)),
        Some("/health") if server.is_accepting.load(SeqCst) => plain("200 OK", "ok"),
        Some("/health") => plain("503 Service Unavailable", "starting or stopping"),
        _ => plain("404 Not Found", "there are /, /metrics and /health"),
    }
}
