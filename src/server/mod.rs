//! `plait serve`: PostgreSQL's wire protocol, and metrics over HTTP.

mod clients;
mod closed;
mod connection;
mod copy;
mod cursor;
mod extended;
mod http;
mod login;
mod prepared;
mod statements;
mod timer;
mod transactions;
mod types;
mod variables;
mod wire;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

use crate::catalog::AccessPolicy;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::session::{Engine, Session};
use clients::Clients;
pub use closed::turning_away;
pub use login::{Password, Tls};

/// How long the clients are given to leave when the server stops.
const FAREWELL: Duration = Duration::from_secs(3);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub struct Options {
    pub policy: Arc<AccessPolicy>,
    pub password: Option<Password>,
    pub tls: Option<Tls>,
    pub requires_tls: bool,
    pub max_connections: usize,
    /// How long a client may leave its results unread, or be out of reach.
    pub client_timeout: Duration,
}

pub struct Server {
    engine: Engine,
    options: Options,
    clients: Clients,
    is_accepting: AtomicBool,
    statements: AtomicU64,
    /// How many plans of prepared statements have been kept, and how often one has been run.
    kept_plans: AtomicU64,
    kept_plan_runs: AtomicU64,
    /// Quick writes take turns here, so that none finds its table locked by another and has to take a thread.
    quick_writes: tokio::sync::Mutex<()>,
    /// By SQLSTATE, how many errors clients have been given.
    errors: Mutex<BTreeMap<&'static str, u64>>,
}

/// Why a client's request was not met.
enum Failure {
    /// The connection goes on.
    Refused(Error),
    Fatal(Error),
    Lost(io::Error),
}

type Outcome<T = ()> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Lost(error)
    }
}

impl Server {
    pub fn new(engine: &Engine, options: Options) -> Arc<Self> {
        Arc::new(Self {
            engine: engine.clone(),
            clients: Clients::new(options.max_connections),
            options,
            is_accepting: AtomicBool::new(false),
            statements: AtomicU64::new(0),
            kept_plans: AtomicU64::new(0),
            kept_plan_runs: AtomicU64::new(0),
            quick_writes: tokio::sync::Mutex::new(()),
            errors: Mutex::default(),
        })
    }

    pub fn start_metrics(self: &Arc<Self>, listener: std::net::TcpListener) -> Result<()> {
        let endpoint = http::Endpoint::new(self.clone());
        accept_on(listener, move |socket| endpoint.admit(socket))
    }

    pub fn start(self: &Arc<Self>, listener: std::net::TcpListener) -> Result<()> {
        self.is_accepting.store(true, SeqCst);
        let server = self.clone();
        accept_on(listener, move |socket| connection::admit(&server, socket))
    }

    /// Watches over the clients, and logs what views and sinks have to say, until `stop` is set.
    pub fn run_until(&self, stop: &AtomicBool, session: &mut Session) {
        while !stop.load(SeqCst) {
            self.clients.patrol(&self.engine.blocking_sessions());
            for notice in session.take_notices() {
                tracing::warn!(notice);
            }
        }
        tracing::info!("stopping");
        self.dismiss_clients(&stopping(), FAREWELL);
    }

    /// Returns once they have all been told why, or after `patience`.
    pub fn dismiss_clients(&self, reason: &Error, patience: Duration) {
        self.is_accepting.store(false, SeqCst);
        let deadline = Instant::now() + patience;
        while self.clients.dismiss_all(reason) > 0 && Instant::now() < deadline {
            self.clients.patrol(&[]);
        }
    }

    fn count_error(&self, error: &Error) {
        *self.errors.lock().entry(error.state().code()).or_default() += 1;
    }
}

/// `admit` must not wait, and gives each connection a task.
fn accept_on(listener: std::net::TcpListener, admit: impl Fn(TcpStream) -> Outcome + Send + 'static) -> Result<()> {
    let listener = on_runtime(listener)?;
    crate::common::io::runtime()?.spawn(async move {
        loop {
            let socket = accept(&listener).await;
            match admit(socket) {
                Ok(()) => {}
                Err(Failure::Lost(error)) => tracing::warn!(%error, "cannot accept a connection"),
                Err(Failure::Refused(error) | Failure::Fatal(error)) => {
                    tracing::warn!(reason = error.message(), "refused a connection");
                }
            }
        }
    });
    Ok(())
}

fn on_runtime(listener: std::net::TcpListener) -> Result<TcpListener> {
    let _entered = crate::common::io::runtime()?.enter();
    let registered = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener));
    registered.map_err(cannot_listen)
}

fn cannot_listen(error: io::Error) -> Error {
    Error::new(format!("cannot listen: {error}"))
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        // Most likely it has run out of files, and would fail again at once.
        tokio::time::sleep(ACCEPT_BACKOFF).await;
    }
}

fn stopping() -> Error {
    Error::new("the server is stopping").of(SqlState::ShuttingDown)
}

/// Bytes that nobody can guess.
fn secret<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = openssl::rand::rand_bytes(&mut bytes);
    filled.map(|()| bytes).map_err(|_| Error::new("the system gives no random numbers"))
}
