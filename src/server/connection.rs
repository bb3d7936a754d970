//! One client's task: it logs the client in, and answers its messages in turn.
//!
//! A task shares its thread with other clients. So whatever parses, plans or waits for the engine goes through
//! [`Connection::blocking`], and only gathers its output. Waiting for the client, or for rows, takes no thread.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::FutureExt;
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::simplequery::Query;
use pgwire::messages::startup::{Authentication, BackendKeyData, SecretKey};
use tokio::net::TcpStream;
use tokio::task::{block_in_place, coop};
use tracing::Instrument;

use super::clients::Client;
use super::cursor::{Formats, Portals};
use super::prepared::Prepared;
use super::timer::StatementTimer;
use super::variables::Reported;
use super::wire::{Frame, Wire, violation};
use super::{Failure, Outcome, Server, login};
use crate::common::error::Error;
use crate::common::sqlstate::SqlState;
use crate::common::thread::on_deep_stack;
use crate::session::Session;
use crate::sql::{MAX_STATEMENT_BYTES, all_statements, locations};

/// Going through a message up to this size takes too little time to hold up another client.
pub(super) const SHORT_MESSAGE_BYTES: usize = 16 << 10;

pub(super) struct Connection {
    pub server: Arc<Server>,
    pub client: Arc<Client>,
    pub wire: Wire,
    pub session: Session,
    pub reported: Reported,
    pub status: TransactionStatus,
    pub prepared: HashMap<String, Arc<Prepared>>,
    pub portals: Portals,
    /// Where in the client's text the latest error is.
    position: Option<usize>,
    /// It runs from a statement's first message until the statement has been run.
    timer: Option<StatementTimer>,
}

/// However its task ends, the client's place is freed.
struct Place(Arc<Server>, Arc<Client>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.clients.remove(&self.1);
    }
}

pub(super) fn admit(server: &Arc<Server>, socket: TcpStream) -> Outcome {
    let socket = socket.into_std()?;
    crate::common::socket::keep_alive(&socket, server.options.client_timeout)?;
    let peer = socket.peer_addr()?;
    let session = server.engine.remote_session(server.options.policy.clone());
    let mut wire = Wire::new(TcpStream::from_std(socket.try_clone()?)?, server.options.client_timeout);
    let client = match server.clients.add(socket, &session) {
        Ok(client) => client,
        Err(error) => {
            server.count_error(&error);
            wire.send_error("FATAL", &error, None)?;
            tokio::spawn(async move { wire.close().await });
            return Err(error.into());
        }
    };
    let place = Place(server.clone(), client.clone());
    let connection = Connection {
        server: server.clone(),
        client,
        wire,
        session,
        reported: Reported::default(),
        status: TransactionStatus::Idle,
        prepared: HashMap::new(),
        portals: Portals::default(),
        position: None,
        timer: None,
    };
    let span = tracing::warn_span!("client", id = place.1.id, %peer);
    let task = async move {
        connection.run().await;
        drop(place);
    };
    tokio::spawn(task.instrument(span));
    Ok(())
}

impl Connection {
    async fn run(mut self) {
        let outcome = match self.log_in().await {
            Ok(true) => self.converse().await,
            other => other.map(drop),
        };
        self.session.abandon_transaction();
        self.portals.clear();
        match outcome.map_err(|failure| self.client.dismissal().map_or(failure, Failure::Fatal)) {
            Ok(()) => tracing::debug!("left"),
            Err(Failure::Lost(error)) if error.kind() == ErrorKind::TimedOut => {
                return tracing::warn!("disconnected a client that had stopped reading");
            }
            Err(Failure::Lost(error)) => return tracing::debug!(%error, "lost the connection"),
            Err(Failure::Fatal(error)) if error.state() == SqlState::HungUp => {
                return tracing::debug!("hung up");
            }
            Err(Failure::Refused(error) | Failure::Fatal(error)) => {
                tracing::warn!(reason = error.message(), "disconnected");
                self.server.count_error(&error);
                let _ = self.wire.send_error("FATAL", &error, None);
            }
        }
        self.wire.close().await;
    }

    async fn log_in(&mut self) -> Outcome<bool> {
        let Some(parameters) = login::greet(&mut self.wire, &self.server).await? else { return Ok(false) };
        if !self.server.is_accepting.load(SeqCst) {
            return Err(super::stopping().into());
        }
        self.server.clients.log_in(&self.client)?;
        self.wire.send(&Authentication::Ok)?;
        self.start_with(&parameters)?;
        self.wire.send(&BackendKeyData::new(self.client.id, SecretKey::I32(self.client.secret)))?;
        tracing::debug!(user = parameters.get("user"), tls = self.wire.is_encrypted(), "logged in");
        self.ready().await.map(|()| true)
    }

    async fn converse(&mut self) -> Outcome {
        // After an error, the extended protocol passes over all up to the next Sync.
        let mut is_skipping = false;
        loop {
            // A client can send any number of messages ahead.
            coop::consume_budget().await;
            self.wire.flush_if_full().await?;
            let frame = self.wire.receive(MAX_STATEMENT_BYTES).await?;
            let kind = frame.kind;
            match kind {
                b'X' => return Ok(()),
                _ if is_skipping && kind != b'S' => {}
                b'H' => self.wire.flush().await?,
                b'S' | b'Q' | b'F' => {
                    self.answer(frame).await?;
                    self.ready().await?;
                    is_skipping = false;
                }
                _ => is_skipping = !self.answer(frame).await?,
            }
        }
    }

    /// Tells whether the request was met.
    async fn answer(&mut self, frame: Frame) -> Outcome<bool> {
        // A cancel is for what is running, and one that came too late must not stop this.
        self.session.interrupt_handle().reset();
        self.client.dismissal().map_or(Ok(()), |reason| Err(Failure::Fatal(reason)))?;
        let kind = frame.kind;
        match kind {
            b'P' | b'B' | b'D' | b'E' => self.run_timer(),
            b'S' | b'Q' => self.timer = None,
            _ => {}
        }
        let outcome = AssertUnwindSafe(self.dispatch(frame)).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic).into()));
        let timer = self.timer.take_if(|_| kind == b'E' || outcome.is_err());
        self.pass_on_notices()?;
        let error = match (outcome, timer) {
            (Err(Failure::Refused(error)), None) if self.client.dismissal().is_none() => error,
            (Err(Failure::Refused(error)), Some(timer)) if self.client.dismissal().is_none() => timer.explain(error),
            (other, _) => return other.map(|()| true),
        };
        tracing::debug!(sqlstate = error.state().code(), error = error.message(), "refused a statement");
        self.server.count_error(&error);
        self.fail_transaction();
        self.wire.send_error("ERROR", &error, self.position.take()).map(|()| false)
    }

    /// Starts the timer, or has it go on from an earlier message of the statement.
    fn run_timer(&mut self) {
        let interrupt = self.session.interrupt_handle();
        match &self.timer {
            Some(timer) if timer.has_expired() => interrupt.interrupt(),
            Some(_) => {}
            None => self.timer = self.session.statement_timeout().map(|limit| StatementTimer::start(limit, interrupt)),
        }
    }

    async fn dispatch(&mut self, frame: Frame) -> Outcome {
        match frame.kind {
            b'Q' => {
                self.run_script(&frame.decode::<Query>(1)?.query).await?;
                self.sync()
            }
            b'S' => self.sync(),
            b'P' if frame.body.len() <= SHORT_MESSAGE_BYTES => self.parse(frame.decode(2)?),
            b'P' => block_in_place(|| self.parse(frame.decode(2)?)),
            b'B' if frame.body.len() <= SHORT_MESSAGE_BYTES => self.bind(frame.decode(2)?),
            b'B' => self.blocking(|connection| connection.bind(frame.decode(2)?)),
            b'D' => self.describe(frame.decode(1)?),
            b'E' => self.execute(frame.decode(1)?).await,
            b'C' => self.close(frame.decode(1)?),
            b'F' => Err(Error::unsupported("calling a function by its number").into()),
            // What is left of a COPY FROM that has failed.
            b'd' | b'c' | b'f' => Ok(()),
            other => Err(violation(format!("there is no message of kind {other:#04x}"))),
        }
    }

    /// Runs one statement's parsing, planning or waiting. The thread's other tasks move to another meanwhile.
    pub(super) fn blocking<T>(&mut self, task: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.waiting(|connection| on_deep_stack(|| Ok(task(connection)))?)
    }

    /// The same for what neither parses nor plans.
    pub(super) fn waiting<T>(&mut self, task: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        block_in_place(|| self.session.new_work().enter(|| task(self)))
    }

    fn sync(&mut self) -> Outcome {
        if !self.has_run_of_writes() {
            return Ok(());
        }
        self.waiting(Self::commit_run_of_writes)
    }

    async fn run_script(&mut self, script: &str) -> Outcome {
        self.prepared.remove("");
        let statements = match script.len() {
            ..=SHORT_MESSAGE_BYTES => all_statements(script),
            _ => block_in_place(|| all_statements(script)),
        };
        if statements.is_empty() {
            return self.wire.send(&EmptyQueryResponse::new());
        }
        for range in statements {
            let sql = &script[range.clone()];
            self.run_timer();
            let outcome = self.run_to_its_end(sql).await;
            self.locate(outcome, sql, || Some(script[..range.start].chars().count()))?;
            self.timer = None;
            self.wire.flush_if_full().await?;
        }
        Ok(())
    }

    async fn run_to_its_end(&mut self, sql: &str) -> Outcome {
        let formats = Formats::default();
        let reply = self.blocking(|connection| connection.run_statement(sql))?;
        let Some(mut cursor) = self.finish(reply, &formats, true).await? else { return Ok(()) };
        self.wire.send(&formats.describe(&cursor.schema)?)?;
        self.send_result(&mut cursor, &formats, None).await
    }

    /// Notes where an error in `sql` is. `before` gives how many characters the client sent ahead of it, if it sent it
    /// as it is.
    pub(super) fn locate<T>(
        &mut self,
        outcome: Outcome<T>,
        sql: &str,
        before: impl FnOnce() -> Option<usize>,
    ) -> Outcome<T> {
        let Err(Failure::Refused(error)) = outcome else { return outcome };
        let within = error.span().map(|span| locations(sql).take_while(|(at, _)| *at < span.start).count());
        self.position = within.and_then(|within| Some(before()? + within + 1));
        Err(error.into())
    }

    pub(super) fn pass_on_notices(&mut self) -> Outcome {
        self.session.take_own_notices().iter().try_for_each(|notice| self.wire.send_warning(notice))
    }

    async fn ready(&mut self) -> Outcome {
        if self.status == TransactionStatus::Idle {
            self.portals.end_transaction(true);
        }
        self.report_variables()?;
        self.wire.send(&ReadyForQuery::new(self.status))?;
        Ok(self.wire.flush().await?)
    }
}
