//! Who is connected, and how another thread ends their statements and connections.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, Timespec, poll};

use crate::common::error::{Error, Result};
use crate::common::socket::HUNG_UP;
use crate::common::sqlstate::SqlState;
use crate::coordinator::SessionId;
use crate::session::{Interrupt, Session};

const LOGIN_TIME: Duration = Duration::from_secs(10);
/// How long a transaction that is not writing may keep another from writing.
const HOLD_UP_TIME: Duration = Duration::from_secs(10);
/// How long a dismissed client has to read why.
const LAST_WORDS_TIME: Duration = Duration::from_secs(1);
const PATROL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// Connections that have not logged in have a limit of their own, so that a full server still hears a cancel.
const MIN_LOGGING_IN: usize = 64;

pub(super) struct Client {
    pub id: i32,
    pub secret: i32,
    pub socket: TcpStream,
    session: SessionId,
    interrupt: Interrupt,
    arrived: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_logged_in: bool,
    /// Whether its transaction has written, and is not writing now.
    sits_on_writes: bool,
    holds_up_since: Option<Instant>,
    dismissal: Option<(Error, Instant)>,
}

impl Client {
    /// Why the server has ended the connection, if it has.
    pub(super) fn dismissal(&self) -> Option<Error> {
        self.state.lock().dismissal.as_ref().map(|(reason, _)| reason.clone())
    }

    pub(super) fn sit_on_writes(&self, sits: bool) {
        let mut state = self.state.lock();
        state.sits_on_writes = sits;
        state.holds_up_since.take_if(|_| !sits);
    }

    fn dismiss(&self, reason: Error) {
        self.state.lock().dismissal.get_or_insert((reason, Instant::now()));
        self.interrupt.interrupt();
        let _ = self.socket.shutdown(Shutdown::Read);
    }

    fn inspect(&self, is_blocking: bool) {
        let mut state = self.state.lock();
        let holds_up = is_blocking && state.sits_on_writes;
        state.holds_up_since = holds_up.then(|| state.holds_up_since.unwrap_or_else(Instant::now));
        let reason = if let Some((_, since)) = state.dismissal {
            if since.elapsed() > LAST_WORDS_TIME {
                let _ = self.socket.shutdown(Shutdown::Both);
            }
            return self.interrupt.interrupt();
        } else if !state.is_logged_in && self.arrived.elapsed() > LOGIN_TIME {
            Error::new(format!("logging in took more than {LOGIN_TIME:?}")).of(SqlState::ProtocolViolation)
        } else if state.holds_up_since.is_some_and(|since| since.elapsed() > HOLD_UP_TIME) {
            Error::new(format!("the transaction was rolled back, because it kept others waiting for {HOLD_UP_TIME:?}"))
                .help("a table's writers take turns, so COMMIT soon after writing")
                .of(SqlState::HeldUpWriters)
        } else {
            return;
        };
        drop(state);
        self.dismiss(reason);
    }
}

pub(super) struct Clients {
    limit: usize,
    arrivals: AtomicU64,
    present: Mutex<BTreeMap<i32, Arc<Client>>>,
}

fn count_logged_in(present: &BTreeMap<i32, Arc<Client>>) -> usize {
    present.values().filter(|client| client.state.lock().is_logged_in).count()
}

impl Clients {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, arrivals: AtomicU64::new(0), present: Mutex::default() }
    }

    pub(super) fn arrivals(&self) -> u64 {
        self.arrivals.load(Relaxed)
    }

    pub(super) fn logged_in(&self) -> usize {
        count_logged_in(&self.present.lock())
    }

    pub(super) fn add(&self, socket: TcpStream, session: &Session) -> Result<Arc<Client>> {
        let (secret, mut present) = (i32::from_ne_bytes(super::secret()?), self.present.lock());
        if present.len() - count_logged_in(&present) >= self.limit.max(MIN_LOGGING_IN) {
            return Err(Error::new("too many connections are logging in").of(SqlState::TooManyConnections));
        }
        let id = loop {
            let id = (self.arrivals.fetch_add(1, Relaxed) % i32::MAX as u64) as i32 + 1;
            if !present.contains_key(&id) {
                break id;
            }
        };
        let client = Client {
            id,
            secret,
            socket,
            session: session.id,
            interrupt: session.interrupt_handle(),
            arrived: Instant::now(),
            state: Mutex::default(),
        };
        Ok(present.entry(id).or_insert(Arc::new(client)).clone())
    }

    pub(super) fn log_in(&self, client: &Client) -> Result<()> {
        let present = self.present.lock();
        if count_logged_in(&present) >= self.limit {
            return Err(Error::new(format!("the server has all the {} connections that it allows", self.limit))
                .help("its operator can allow more with --max-connections")
                .of(SqlState::TooManyConnections));
        }
        client.state.lock().is_logged_in = true;
        Ok(())
    }

    pub(super) fn remove(&self, client: &Client) {
        self.present.lock().remove(&client.id);
        let _ = client.socket.shutdown(Shutdown::Both);
    }

    pub(super) fn cancel(&self, id: i32, secret: i32) {
        if let Some(client) = self.present.lock().get(&id).filter(|client| client.secret == secret) {
            client.interrupt.interrupt();
        }
    }

    /// Tells how many are still there.
    pub(super) fn dismiss_all(&self, reason: &Error) -> usize {
        let present = self.present.lock();
        present.values().for_each(|client| client.dismiss(reason.clone()));
        present.len()
    }

    /// Takes a tenth of a second at most. A connection's own task cannot see a hang-up while it runs a statement.
    pub(super) fn patrol(&self, blocking: &[SessionId]) {
        let mut clients: Vec<Arc<Client>> = self.present.lock().values().cloned().collect();
        clients.iter().for_each(|client| client.inspect(blocking.contains(&client.session)));
        clients.retain(|client| client.dismissal().is_none());
        let mut sockets: Vec<PollFd> = clients.iter().map(|client| PollFd::new(&client.socket, HUNG_UP)).collect();
        let _ = poll(&mut sockets, Some(&PATROL));
        for (client, _) in clients.iter().zip(&sockets).filter(|(_, socket)| !socket.revents().is_empty()) {
            client.dismiss(Error::new("the client has hung up").of(SqlState::HungUp));
        }
    }
}
