//! A client's socket as messages, in the clear or over TLS.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use openssl::ssl::{Ssl, SslAcceptor};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_openssl::SslStream;

use super::{Failure, Outcome};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

/// Drivers know this error by its words, or by the routine of PostgreSQL's that gives it, and prepare the statement again.
pub(super) const STALE_PLAN: &str = "cached plan must not change result type";
const STALE_PLAN_ROUTINE: &str = "RevalidateCachedQuery";

/// Output is sent once this much has gathered, and whenever there is nothing to add for now.
const PACKET_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 4 << 10;

trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub(super) struct Wire {
    transport: Box<dyn Transport>,
    is_encrypted: bool,
    /// How long the client may take none of its output.
    write_timeout: Duration,
    input: BytesMut,
    output: BytesMut,
}

/// A message that has not been decoded.
pub(super) struct Frame {
    pub kind: u8,
    pub body: BytesMut,
}

pub(super) fn violation(what: impl Into<String>) -> Failure {
    Failure::Fatal(Error::new(what).of(SqlState::ProtocolViolation))
}

pub(super) fn utf8(bytes: &[u8]) -> Result<&str> {
    let refusal = |error: std::str::Utf8Error| {
        Error::new(format!("the text is not UTF-8 at byte {}", error.valid_up_to() + 1)).of(SqlState::NotUtf8)
    };
    str::from_utf8(bytes).map_err(refusal)
}

/// The protocol ends a string at its first NUL.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}

impl Frame {
    /// pgwire would replace bytes that are not UTF-8, so the first `strings` of the message are checked here.
    pub(super) fn decode<M: Message>(mut self, strings: usize) -> Outcome<M> {
        let mut parts = self.body.splitn(strings + 1, |&byte| byte == 0);
        parts.by_ref().take(strings).try_for_each(|part| utf8(part).map(drop))?;
        if parts.next().is_none() {
            return Err(violation("a string in a message has no end"));
        }
        let length = self.body.len() + 4;
        M::decode_body(&mut self.body, length, &DecodeContext::default())
            .map_err(|error| violation(format!("a message is malformed: {error}")))
    }
}

impl Wire {
    pub(super) fn new(socket: TcpStream, write_timeout: Duration) -> Self {
        Self {
            transport: Box::new(socket),
            is_encrypted: false,
            write_timeout,
            input: BytesMut::new(),
            output: BytesMut::new(),
        }
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }

    pub(super) async fn start_tls(&mut self, acceptor: &SslAcceptor) -> Outcome {
        // Anyone on the way could have put it there.
        if !self.input.is_empty() {
            return Err(violation("data came in the clear after the request for TLS"));
        }
        self.output.put_u8(b'S');
        self.flush().await?;
        let clear = std::mem::replace(&mut self.transport, Box::new(tokio::io::empty()));
        let tls = Ssl::new(acceptor.context()).and_then(|session| SslStream::new(session, clear));
        let mut tls = tls.map_err(io::Error::other)?;
        Pin::new(&mut tls).accept().await.map_err(io::Error::other)?;
        self.transport = Box::new(tls);
        self.is_encrypted = true;
        Ok(())
    }

    pub(super) fn refuse_encryption(&mut self) {
        self.output.put_u8(b'N');
    }

    /// The first messages have no byte for their kind.
    pub(super) async fn receive_opening(&mut self, limit: usize) -> Outcome<Frame> {
        Ok(Frame { kind: 0, body: self.receive_body(limit).await? })
    }

    pub(super) async fn receive(&mut self, limit: usize) -> Outcome<Frame> {
        self.fill(1).await?;
        Ok(Frame { kind: self.input.get_u8(), body: self.receive_body(limit).await? })
    }

    /// Tells whether a message has begun to arrive within so long.
    pub(super) async fn await_input(&mut self, patience: Duration) -> io::Result<bool> {
        // Not within the timeout, which could cut it short.
        self.flush().await?;
        timeout(patience, self.fill(1)).await.map_or(Ok(false), |filled| filled.map(|()| true))
    }

    /// Whether the next message has arrived, and is a Sync.
    pub(super) fn has_sync_next(&self) -> bool {
        self.input.starts_with(b"S\0\0\0\x04")
    }

    async fn receive_body(&mut self, limit: usize) -> Outcome<BytesMut> {
        self.fill(4).await?;
        let length = (self.input.get_u32() as usize).checked_sub(4);
        let length = length.ok_or_else(|| violation("a message is shorter than its own length field"))?;
        if length > limit {
            let (length, limit) = (crate::common::text::count(length as u64), crate::common::text::count(limit as u64));
            let error = Error::new(format!("a message of {length} bytes is over the limit of {limit}"));
            return Err(Failure::Fatal(error.of(SqlState::OverLimit)));
        }
        self.fill(length).await?;
        let body = self.input.split_to(length);
        if length > PACKET_BYTES {
            self.input = self.input[..].into();
        }
        Ok(body)
    }

    async fn fill(&mut self, length: usize) -> io::Result<()> {
        while self.input.len() < length {
            self.flush().await?;
            self.input.reserve(READ_BYTES);
            if self.transport.read_buf(&mut self.input).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    /// It only gathers the message, and so never waits.
    pub(super) fn send(&mut self, message: &impl Message) -> Outcome {
        let before = self.output.len();
        message.encode(&mut self.output).map_err(|error| {
            self.output.truncate(before);
            Error::new(format!("cannot send the answer: {error}")).of(SqlState::OverLimit).into()
        })
    }

    pub(super) async fn flush_if_full(&mut self) -> io::Result<()> {
        if self.output.len() >= PACKET_BYTES { self.flush().await } else { Ok(()) }
    }

    pub(super) async fn flush(&mut self) -> io::Result<()> {
        let mut unsent = &self.output[..];
        while !unsent.is_empty() {
            match timeout(self.write_timeout, self.transport.write(unsent)).await?? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => unsent = &unsent[written..],
            }
        }
        self.output.clear();
        if self.output.capacity() > PACKET_BYTES {
            self.output = BytesMut::new();
        }
        Ok(())
    }

    /// `position` counts the characters of the client's text, from 1.
    pub(super) fn send_error(&mut self, severity: &str, error: &Error, position: Option<usize>) -> Outcome {
        let mut fields = report(severity, error.state(), error.message());
        fields.extend(error.advice().map(|advice| (b'H', without_nul(advice))));
        fields.extend(position.map(|position| (b'P', position.to_string())));
        fields.extend((error.message() == STALE_PLAN).then(|| (b'R', STALE_PLAN_ROUTINE.to_owned())));
        self.send(&ErrorResponse::new(fields))
    }

    pub(super) fn send_warning(&mut self, message: &str) -> Outcome {
        self.send(&NoticeResponse::new(report("WARNING", SqlState::Warning, message)))
    }

    pub(super) async fn close(&mut self) {
        if self.flush().await.is_ok() {
            let _ = timeout(self.write_timeout, self.transport.shutdown()).await;
        }
    }
}

fn report(severity: &str, state: SqlState, message: &str) -> Vec<(u8, String)> {
    let message = crate::common::text::escape_controls(message);
    [(b'S', severity), (b'V', severity), (b'C', state.code()), (b'M', &message)]
        .map(|(field, text)| (field, without_nul(text)))
        .into()
}
