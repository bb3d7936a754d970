//! `COPY ... FROM STDIN`. A client can cut its data into messages anywhere.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::{Buf, BytesMut};
use pgwire::messages::copy::CopyInResponse;

use super::binary::BinaryReader;
use super::fields::Fields;
use super::gathered::Gathered;
use super::lines::LineReader;
use super::options::{CopyOptions, Direction, Format};
use crate::catalog::Relation;
use crate::common::error::{Error, Explained, Result};
use crate::common::memory::Held;
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::coordinator::watcher::TICK;
use crate::repr::change::ChangeBatch;
use crate::server::Outcome;
use crate::server::connection::Connection;
use crate::server::wire::{Frame, violation};
use crate::session::Session;
use crate::sql::{CopyFrom, MAX_STATEMENT_BYTES};

const MAX_ROW_BYTES: usize = 64 << 20;
/// So much is gathered before a thread is borrowed to read it, unless the client pauses.
const GATHERED_BYTES: usize = 1 << 20;
/// So many rows, or so many bytes of fields, are given their types at once.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;

enum Reader {
    Lines(LineReader),
    Binary(BinaryReader),
}

/// A COPY that is ready for its data.
pub(in crate::server) struct CopyIn {
    table: Arc<Relation>,
    /// The columns that the client gives: their positions in the table, and their names and types.
    listed: Vec<usize>,
    columns: SchemaRef,
    gathered: Gathered,
    reader: Reader,
    unread: BytesMut,
    /// How much of that was there when it was last found to hold no whole row.
    tried: usize,
    fields: Fields,
    /// Counts those two.
    held: Held,
}

impl CopyIn {
    pub(in crate::server) fn start(session: &mut Session, copy: &CopyFrom) -> Result<Self> {
        let (table, listed, account) = session.begin_load(&copy.table, &copy.columns)?;
        let columns = Arc::new(table.schema.project(&listed).explained()?);
        if listed.len() > i16::MAX as usize {
            return Err(Error::new(format!("a COPY has at most {} columns", i16::MAX)).of(SqlState::OverLimit));
        }
        let options = CopyOptions::parse(&copy.options, Direction::In, &columns)?;
        let reader = match options.format {
            Format::Binary => Reader::Binary(BinaryReader::default()),
            _ => Reader::Lines(LineReader::new(options)),
        };
        Ok(Self {
            table,
            listed,
            columns,
            gathered: Gathered::new(&account),
            reader,
            unread: BytesMut::new(),
            tried: 0,
            fields: Fields::default(),
            held: account.hold(0),
        })
    }

    fn is_binary(&self) -> bool {
        matches!(self.reader, Reader::Binary(_))
    }

    fn at(&self, place: u64, error: Error) -> Error {
        let unit = if self.is_binary() { "row" } else { "line" };
        error.context(format!("COPY {}, {unit} {place}", self.table.name))
    }

    /// Reads the whole rows that have come. If that `is_all`, nothing may be left.
    fn read(&mut self, session: &Session, is_all: bool) -> Result<()> {
        loop {
            let columns = &self.columns;
            let (place, read) = match &mut self.reader {
                Reader::Lines(reader) => (reader.place(), reader.read(&self.unread, is_all, columns, &mut self.fields)),
                Reader::Binary(reader) => {
                    (reader.place(), reader.read(&self.unread, is_all, columns.fields().len(), &mut self.fields))
                }
            };
            let read = read.and_then(|taken| match taken.unwrap_or(self.unread.len()) {
                ..=MAX_ROW_BYTES => Ok(taken),
                _ => {
                    Err(Error::new(format!("the row is over {} MB long", MAX_ROW_BYTES >> 20)).of(SqlState::OverLimit))
                }
            });
            let is_full = self.fields.rows() >= BATCH_ROWS || self.fields.size() >= BATCH_BYTES;
            // Before an error too, since an earlier row's comes first.
            if is_full || !matches!(read, Ok(Some(_))) {
                self.convert(session)?;
            }
            match read.map_err(|error| self.at(place, error))? {
                Some(taken) => self.unread.advance(taken),
                None => break,
            }
        }
        self.tried = self.unread.len();
        self.held.resize(self.unread.capacity() + self.fields.bytes.capacity());
        self.held.account().check()
    }

    fn convert(&mut self, session: &Session) -> Result<()> {
        if self.fields.rows() > 0 {
            let rows = self.check(session, 0..self.fields.rows()).map_err(|error| self.first_fault(session, error))?;
            self.gathered.add(rows)?;
        }
        self.fields.clear();
        Ok(())
    }

    fn check(&self, session: &Session, rows: Range<usize>) -> Result<Vec<ChangeBatch>> {
        session.whole_rows(&self.fields.batch(rows, &self.columns, self.is_binary())?, &self.listed, &self.table)
    }

    /// The error of the first bad row, given that of them all.
    fn first_fault(&self, session: &Session, of_all: Error) -> Error {
        if matches!(of_all.state(), SqlState::Cancelled | SqlState::OutOfMemory) {
            return of_all;
        }
        let mut suspects = 0..self.fields.rows();
        while suspects.len() > 1 {
            let middle = suspects.start.midpoint(suspects.end);
            match self.check(session, suspects.start..middle) {
                Ok(_) => suspects.start = middle,
                Err(_) => suspects.end = middle,
            }
        }
        let place = self.fields.places[suspects.start];
        self.check(session, suspects).map_or_else(|error| self.at(place, error), |_| of_all)
    }
}

impl Connection {
    /// After an error, whatever data is still to come is passed over as it arrives.
    pub(in crate::server) async fn copy_in(&mut self, mut copy: Box<CopyIn>) -> Outcome<String> {
        let (columns, is_binary) = (copy.listed.len(), copy.is_binary());
        self.wire.send(&CopyInResponse::new(is_binary.into(), columns as i16, vec![is_binary.into(); columns]))?;
        loop {
            let Frame { kind, body } = self.receive_for_copy(&mut copy).await?;
            match kind {
                b'd' => copy.unread.extend_from_slice(&body),
                b'c' => break,
                b'f' => {
                    let reason = String::from_utf8_lossy(body.strip_suffix(b"\0").unwrap_or(&body));
                    let error = Error::new(format!("COPY from stdin failed: {}", shorten(&reason, 500)));
                    return Err(error.of(SqlState::Cancelled).into());
                }
                // A driver sends these after any Execute.
                b'H' | b'S' => {}
                other => return Err(violation(format!("a message of kind {other:#04x} came during a COPY"))),
            }
            if copy.unread.len() >= copy.tried + GATHERED_BYTES {
                self.blocking(|connection| Ok(copy.read(&connection.session, false)?))?;
            }
        }
        self.client.sit_on_writes(false);
        let rows = self.blocking(|connection| {
            copy.read(&connection.session, true)?;
            Ok(connection.session.finish_load(&copy.table, || copy.gathered.take())?)
        })?;
        self.client.sit_on_writes(self.session.holds_up_writers());
        Ok(format!("COPY {rows}"))
    }

    /// While the client pauses, its transaction counts as idle, and the statement can be cancelled.
    async fn receive_for_copy(&mut self, copy: &mut CopyIn) -> Outcome<Frame> {
        self.client.sit_on_writes(false);
        self.client.sit_on_writes(self.session.holds_up_writers());
        loop {
            tokio::task::coop::consume_budget().await;
            let has_input = self.wire.await_input(TICK).await?;
            if self.session.interrupt_handle().is_set() {
                return Err(Error::interrupted().into());
            }
            if has_input {
                return self.wire.receive(MAX_STATEMENT_BYTES).await;
            }
            if copy.unread.len() > copy.tried {
                self.blocking(|connection| Ok(copy.read(&connection.session, false)?))?;
            }
        }
    }
}
