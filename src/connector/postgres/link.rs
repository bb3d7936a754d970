//! An ordinary connection to a database, and its errors as ours.

use std::error::Error as _;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::Duration;

use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{Client, Config, NoTls, Row};

use super::socket::{self, lost};
use crate::catalog::Database;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::connector::GivesUp;
use crate::connector::task::Task;

const POLL_TIME: Duration = Duration::from_millis(20);

/// They fix the text of values, and undo the limits that a role may have for people's queries.
pub(super) const SETTINGS: &str = "SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC; \
    SET extra_float_digits = 3; SET bytea_output = hex; SET standard_conforming_strings = on; \
    SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET jit = off";

pub(super) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Dropping it closes the socket, even in the middle of a statement.
pub struct Link {
    client: Client,
    _connection: Task,
}

impl Deref for Link {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Link {
    pub async fn connect(database: &Database) -> Result<Self> {
        let mut config = Config::new();
        config.user(&database.user).dbname(&database.name).application_name("plait");
        if let Some(password) = &database.password {
            config.password(password);
        }
        let log_in = |socket| async move {
            let (client, connection) = config.connect_raw(socket, NoTls).await.map_err(explain)?;
            let link = Self { client, _connection: Task::spawn(async { connection.await.map_err(explain) }, drop)? };
            link.run(SETTINGS).await.map(|()| link)
        };
        socket::connect(database, log_in).await
    }

    pub(super) async fn run(&self, statements: &str) -> Result<()> {
        self.batch_execute(statements).await.map_err(explain)
    }

    pub(super) async fn rows(&self, query: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.query(query, parameters).await.map_err(explain)
    }

    pub(super) async fn row(&self, query: &str, parameters: Parameters<'_>) -> Result<Row> {
        self.query_one(query, parameters).await.map_err(explain)
    }

    pub(super) async fn value<T: FromSqlOwned>(&self, query: &str, parameters: Parameters<'_>) -> Result<T> {
        self.row(query, parameters).await?.try_get(0).map_err(explain)
    }
}

pub(super) fn explain(error: tokio_postgres::Error) -> Error {
    match (error.as_db_error(), error.source()) {
        (Some(refused), _) => refusal(refused.code().code(), refused.message(), refused.detail(), refused.hint()),
        (None, Some(cause)) if cause.to_string() == "password missing" => needs_password(),
        (None, Some(cause)) => lost(cause),
        (None, None) => lost(error),
    }
}

pub(super) fn needs_password() -> Error {
    Error::new("it asks for a password").help("add password = '${PASSWORD}'").of(SqlState::WrongPassword)
}

/// What the database has said.
pub(super) fn refusal(code: &str, message: &str, detail: Option<&str>, hint: Option<&str>) -> Error {
    let state = match code {
        // The connection, a deadlock, resources, a shutdown or the disk; or it is a standby, or a slot is in use.
        _ if ["08", "40", "53", "57", "58", "25006", "55006", "55P03"].iter().any(|start| code.starts_with(start)) => {
            SqlState::InputOutput
        }
        "23502" => SqlState::NullRefused,
        "23505" => SqlState::DuplicateKey,
        _ if code.starts_with("22") || code.starts_with("23") => SqlState::BadData,
        "28P01" => SqlState::WrongPassword,
        "42501" | "28000" => SqlState::Forbidden,
        _ => SqlState::BadStatement,
    };
    let error = Error::new(detail.map_or_else(|| message.to_owned(), |detail| format!("{message}: {detail}")));
    hint.into_iter().fold(error.of(state), Error::help)
}

/// Whether trying again may be all that it takes.
pub fn is_passing(error: &Error) -> bool {
    error.state() == SqlState::InputOutput
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks for `work`, unless it `gives_up`. Unlike tokio's `block_on`, it can be called on a thread of a user's runtime.
pub fn wait<T>(gives_up: GivesUp, work: impl Future<Output = Result<T>>) -> Result<T> {
    let _runtime = crate::common::io::runtime()?.enter();
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut work = pin!(tokio::task::unconstrained(work));
    loop {
        match work.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending if gives_up() => return Err(Error::interrupted()),
            Poll::Pending => std::thread::park_timeout(POLL_TIME),
        }
    }
}
