//! A client's socket as messages, in the clear or over TLS.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut, BytesMut};
use openssl::ssl::{SslAcceptor, SslStream};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message};

use super::{Failure, Outcome};
use crate::error::{Error, Result};
use crate::sqlstate::SqlState;

/// Output is sent once this much has gathered, and whenever there is nothing to add for now.
const PACKET_BYTES: usize = 64 << 10;

pub(super) struct Wire {
    socket: TcpStream,
    tls: Option<SslStream<TcpStream>>,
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
    pub(super) fn new(socket: TcpStream) -> Self {
        Self { socket, tls: None, input: BytesMut::new(), output: BytesMut::new() }
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub(super) fn start_tls(&mut self, acceptor: &SslAcceptor) -> Outcome {
        // Anyone on the way could have put it there.
        if !self.input.is_empty() {
            return Err(violation("data came in the clear after the request for TLS"));
        }
        self.output.put_u8(b'S');
        self.flush()?;
        let accepted = acceptor.accept(self.socket.try_clone()?);
        self.tls = Some(accepted.map_err(|error| io::Error::other(error.to_string()))?);
        Ok(())
    }

    pub(super) fn refuse_encryption(&mut self) {
        self.output.put_u8(b'N');
    }

    /// The first messages have no byte for their kind.
    pub(super) fn receive_opening(&mut self, limit: usize) -> Outcome<Frame> {
        Ok(Frame { kind: 0, body: self.receive_body(limit)? })
    }

    pub(super) fn receive(&mut self, limit: usize) -> Outcome<Frame> {
        self.fill(1)?;
        Ok(Frame { kind: self.input.get_u8(), body: self.receive_body(limit)? })
    }

    fn receive_body(&mut self, limit: usize) -> Outcome<BytesMut> {
        self.fill(4)?;
        let length = (self.input.get_u32() as usize).checked_sub(4);
        let length = length.ok_or_else(|| violation("a message is shorter than its own length field"))?;
        if length > limit {
            let (length, limit) = (crate::text::count(length as u64), crate::text::count(limit as u64));
            let error = Error::new(format!("a message of {length} bytes is over the limit of {limit}"));
            return Err(Failure::Fatal(error.of(SqlState::OverLimit)));
        }
        self.fill(length)?;
        let body = self.input.split_to(length);
        if length > PACKET_BYTES {
            self.input = self.input[..].into();
        }
        Ok(body)
    }

    fn fill(&mut self, length: usize) -> io::Result<()> {
        while self.input.len() < length {
            self.flush()?;
            let mut packet = [0; 16 << 10];
            let read = match &mut self.tls {
                Some(tls) => tls.read(&mut packet),
                None => self.socket.read(&mut packet),
            };
            match read {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(read) => self.input.extend_from_slice(&packet[..read]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) fn send(&mut self, message: &impl Message) -> Outcome {
        let before = self.output.len();
        if let Err(error) = message.encode(&mut self.output) {
            self.output.truncate(before);
            return Err(Error::new(format!("cannot send the answer: {error}")).of(SqlState::OverLimit).into());
        }
        if self.output.len() >= PACKET_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        if self.output.is_empty() {
            return Ok(());
        }
        let output = std::mem::take(&mut self.output);
        match &mut self.tls {
            Some(tls) => tls.write_all(&output),
            None => self.socket.write_all(&output),
        }
    }

    /// `position` counts the characters of the client's text, from 1.
    pub(super) fn send_error(&mut self, severity: &str, error: &Error, position: Option<usize>) -> Outcome {
        let mut fields = report(severity, error.state(), error.message());
        fields.extend(error.advice().map(|advice| (b'H', without_nul(advice))));
        fields.extend(position.map(|position| (b'P', position.to_string())));
        self.send(&ErrorResponse::new(fields))
    }

    pub(super) fn send_warning(&mut self, message: &str) -> Outcome {
        self.send(&NoticeResponse::new(report("WARNING", SqlState::Warning, message)))
    }

    pub(super) fn close(&mut self) {
        if self.flush().is_ok()
            && let Some(tls) = &mut self.tls
        {
            let _ = tls.shutdown();
        }
    }
}

fn report(severity: &str, state: SqlState, message: &str) -> Vec<(u8, String)> {
    let message = crate::text::escape_controls(message);
    [(b'S', severity), (b'V', severity), (b'C', state.code()), (b'M', &message)]
        .map(|(field, text)| (field, without_nul(text)))
        .into()
}
