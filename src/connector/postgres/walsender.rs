//! A replication connection, which tokio-postgres cannot open. It is built from the same crate's messages and SCRAM, so
//! that both kinds of connection have one socket and one meaning of `sslmode`.

use std::fmt;

use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::link::{SETTINGS, needs_password, refusal};
use super::socket::{self, Socket, lost};
use crate::catalog::Database;
use crate::common::error::{Error, Result};

const READ_BYTES: usize = 128 << 10;
/// The one message that `postgres_protocol` does not know.
const COPY_BOTH: u8 = b'W';

/// A place in a database's write-ahead log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lsn(pub u64);

impl Lsn {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let lsn = text.parse::<tokio_postgres::types::PgLsn>();
        lsn.map(|lsn| Self(lsn.into())).map_err(|_| unexpected())
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        tokio_postgres::types::PgLsn::from(self.0).fmt(f)
    }
}

pub(super) fn unexpected() -> Error {
    lost("the database has sent a message that plait did not expect")
}

pub struct Walsender {
    socket: Box<dyn Socket>,
    input: BytesMut,
}

impl Walsender {
    pub async fn connect(database: &Database) -> Result<Self> {
        let log_in = |socket| async move {
            let mut connection = Self { socket, input: BytesMut::new() };
            connection.log_in(database).await?;
            connection.command(SETTINGS).await.map(|_| connection)
        };
        socket::connect(database, log_in).await
    }

    async fn log_in(&mut self, database: &Database) -> Result<()> {
        let parameters = [
            ("user", &database.user[..]),
            ("database", &database.name),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", "plait"),
        ];
        self.send(|out| frontend::startup_message(parameters, out)).await?;
        let password = || database.password.as_ref().map(String::as_bytes).ok_or_else(needs_password);
        loop {
            match self.receive().await? {
                Message::AuthenticationCleartextPassword => {
                    let password = password()?;
                    self.send(|out| frontend::password_message(password, out)).await?;
                }
                Message::AuthenticationMd5Password(body) => {
                    let hash = md5_hash(database.user.as_bytes(), password()?, body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                Message::AuthenticationSasl(_) => self.prove(password()?).await?,
                Message::AuthenticationOk | Message::BackendKeyData(_) => {}
                Message::ReadyForQuery(_) => return Ok(()),
                _ => return Err(Error::unsupported("the way of logging in that it asks for")),
            }
        }
    }

    async fn prove(&mut self, password: &[u8]) -> Result<()> {
        let mut scram = sasl::ScramSha256::new(password, sasl::ChannelBinding::unsupported());
        self.send(|out| frontend::sasl_initial_response(sasl::SCRAM_SHA_256, scram.message(), out)).await?;
        let Message::AuthenticationSaslContinue(body) = self.receive().await? else { return Err(unexpected()) };
        scram.update(body.data()).map_err(lost)?;
        self.send(|out| frontend::sasl_response(scram.message(), out)).await?;
        let Message::AuthenticationSaslFinal(body) = self.receive().await? else { return Err(unexpected()) };
        scram.finish(body.data()).map_err(lost)
    }

    /// Gives the last row of its result, with the empty text for NULL.
    pub(super) async fn command(&mut self, command: &str) -> Result<Vec<String>> {
        self.send(|out| frontend::query(command, out)).await?;
        let mut last = Vec::new();
        loop {
            match self.receive().await? {
                Message::DataRow(row) => {
                    let text = |range: Option<_>| String::from_utf8_lossy(&row.buffer()[range.unwrap_or(0..0)]).into();
                    last = row.ranges().map(|range| Ok(text(range))).collect().map_err(lost)?;
                }
                Message::ReadyForQuery(_) => return Ok(last),
                _ => {}
            }
        }
    }

    /// The number that tells this database's cluster from any other, and where its log ends.
    pub async fn identify(&mut self) -> Result<(String, Lsn)> {
        match &self.command("IDENTIFY_SYSTEM").await?[..] {
            [system, _timeline, end, ..] => Ok((system.clone(), Lsn::parse(end)?)),
            _ => Err(unexpected()),
        }
    }

    /// Gives the place that the slot starts from, and the name of any snapshot. It waits for the transactions that are
    /// under way.
    pub(super) async fn create_slot(&mut self, name: &str, is_temporary: bool, exports: bool) -> Result<(Lsn, String)> {
        let lifetime = if is_temporary { "TEMPORARY" } else { "" };
        let snapshot = if exports { "EXPORT_SNAPSHOT" } else { "NOEXPORT_SNAPSHOT" };
        let command = format!("CREATE_REPLICATION_SLOT {name} {lifetime} LOGICAL pgoutput {snapshot}");
        match &self.command(&command).await?[..] {
            [_name, start, snapshot, ..] => Ok((Lsn::parse(start)?, snapshot.clone())),
            _ => Err(unexpected()),
        }
    }

    /// After this the connection carries only the data of a copy, both ways.
    pub(super) async fn start_copy(&mut self, command: &str) -> Result<()> {
        self.send(|out| frontend::query(command, out)).await?;
        loop {
            let length = self.input.get(1..5).map(|mut bytes| bytes.get_u32() as usize + 1);
            match length.filter(|&length| length <= self.input.len()) {
                Some(length) if self.input[0] == COPY_BOTH => {
                    self.input.advance(length);
                    return Ok(());
                }
                Some(_) => drop(self.parse()?),
                None => self.read().await?,
            }
        }
    }

    /// All the data that has arrived, and at least one message of it. Nothing is lost if this is cancelled.
    pub(super) async fn receive_data(&mut self) -> Result<Vec<Bytes>> {
        let mut data = Vec::new();
        loop {
            while let Some(message) = self.parse()? {
                match message {
                    Message::CopyData(body) => data.push(body.into_bytes()),
                    Message::NoticeResponse(_) | Message::ParameterStatus(_) => {}
                    _ => return Err(lost("the database has ended the stream")),
                }
            }
            if !data.is_empty() {
                return Ok(data);
            }
            self.read().await?;
        }
    }

    pub(super) async fn send_data(&mut self, data: &[u8]) -> Result<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out))).await
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut output = BytesMut::new();
        write(&mut output).map_err(lost)?;
        self.socket.write_all(&output).await.map_err(lost)?;
        self.socket.flush().await.map_err(lost)
    }

    async fn receive(&mut self) -> Result<Message> {
        loop {
            match self.parse()? {
                Some(Message::NoticeResponse(_) | Message::ParameterStatus(_)) => {}
                Some(message) => return Ok(message),
                None => self.read().await?,
            }
        }
    }

    fn parse(&mut self) -> Result<Option<Message>> {
        match Message::parse(&mut self.input).map_err(lost)? {
            Some(Message::ErrorResponse(body)) => Err(error_of(&body)),
            other => Ok(other),
        }
    }

    async fn read(&mut self) -> Result<()> {
        if self.input.capacity() - self.input.len() < READ_BYTES / 8 {
            self.input.reserve(READ_BYTES);
        }
        match self.socket.read_buf(&mut self.input).await.map_err(lost)? {
            0 => Err(lost("the database has closed the connection")),
            _ => Ok(()),
        }
    }
}

fn error_of(body: &ErrorResponseBody) -> Error {
    let field = |tag: u8| {
        let found = body.fields().find(|field| Ok(field.type_() == tag)).ok().flatten();
        found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
    };
    let [code, message, detail, hint] = [b'C', b'M', b'D', b'H'].map(field);
    refusal(&code.unwrap_or_default(), &message.unwrap_or_default(), detail.as_deref(), hint.as_deref())
}
