//! `--metrics`: Prometheus's metrics, a health check, and a page that draws the running queries. It changes nothing.

mod metrics;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use super::{Outcome, Server};
use crate::common::error::Error;

const MAX_REQUESTS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(5);
/// For a request to come, and its answer to be made and taken.
const CONNECTION_TIME: Duration = Duration::from_secs(30);
const PAGE: &str = include_str!("page.html");
const POLICY: &str = "default-src 'none'; img-src data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) struct Endpoint {
    routes: Router,
    places: Arc<Semaphore>,
}

impl Endpoint {
    pub(super) fn new(server: Arc<Server>) -> Self {
        let routes = Router::new()
            .route("/", get(page))
            .route("/page.json", get(overview))
            .route("/metrics", get(figures))
            .route("/health", get(health))
            .fallback(async || plain(StatusCode::NOT_FOUND, "there are /, /metrics and /health"))
            .with_state(server);
        Self { routes, places: Arc::new(Semaphore::new(MAX_REQUESTS)) }
    }

    pub(super) fn admit(&self, socket: TcpStream) -> Outcome {
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            return Err(Error::new(format!("{MAX_REQUESTS} requests for metrics are being answered already")).into());
        };
        let is_local = socket.local_addr()?.ip().to_canonical().is_loopback();
        let routes = self.routes.clone().layer(middleware::from_fn_with_state(is_local, guard));
        tokio::spawn(async move {
            answer_one(socket, routes).await;
            drop(place);
        });
        Ok(())
    }
}

/// Answers any request with 503.
pub(super) async fn refuse(socket: TcpStream, reason: String) {
    let answer = move || std::future::ready(plain(StatusCode::SERVICE_UNAVAILABLE, &reason));
    answer_one(socket, Router::new().fallback(answer)).await;
}

/// `axum::serve` has no limits on time or size.
async fn answer_one(socket: TcpStream, routes: Router) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIME)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes));
    match tokio::time::timeout(CONNECTION_TIME, connection).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::debug!(%error, "gave up on a request for metrics"),
        Err(error) => tracing::debug!(%error, "gave up on a request for metrics"),
    }
}

fn plain(status: StatusCode, body: &str) -> Response {
    (status, format!("{body}\n")).into_response()
}

/// A web page can point its own name at 127.0.0.1, and so read what only this machine should.
fn names_this_machine(host: &HeaderValue) -> bool {
    let host = String::from_utf8_lossy(host.as_bytes()).to_ascii_lowercase();
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(&host[..], |(name, _)| name);
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

async fn guard(State(is_local): State<bool>, request: Request, next: Next) -> Response {
    let mut response = if is_local && !request.headers().get_all(header::HOST).iter().all(names_this_machine) {
        plain(StatusCode::FORBIDDEN, "on loopback, ask for localhost or for an address")
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        plain(StatusCode::METHOD_NOT_ALLOWED, "nothing can be changed here")
    } else {
        next.run(request).await
    };
    for (name, value) in [
        (header::ALLOW, "GET, HEAD"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn page() -> Response {
    let nonce = match super::secret::<16>() {
        Ok(bytes) => hex::encode(bytes),
        Err(error) => return plain(StatusCode::INTERNAL_SERVER_ERROR, error.message()),
    };
    let policy = format!("{POLICY}; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'");
    ([(header::CONTENT_SECURITY_POLICY, policy)], Html(PAGE.replace("NONCE", &nonce))).into_response()
}

async fn overview(State(server): State<Arc<Server>>) -> Response {
    // On a cluster, the figures wait for the other nodes.
    let body = block_in_place(|| serde_json::json!(server.engine.overview()).to_string());
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

async fn figures(State(server): State<Arc<Server>>) -> Response {
    match block_in_place(|| metrics::text(server)) {
        Ok(body) => ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], body).into_response(),
        Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be written"),
    }
}

async fn health(State(server): State<Arc<Server>>) -> Response {
    match server.is_accepting.load(SeqCst) {
        true => plain(StatusCode::OK, "ok"),
        false => plain(StatusCode::SERVICE_UNAVAILABLE, "starting or stopping"),
    }
}
