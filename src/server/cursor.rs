//! Results that are being read, and how their rows reach the client as they are made.

use std::collections::HashMap;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use tokio::task::block_in_place;

use super::connection::Connection;
use super::prepared::Bound;
use super::wire::STALE_PLAN;
use super::wire::{Wire, without_nul};
use super::{Outcome, types};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::coordinator::watcher::TICK;
use crate::session::Rows;

const MAX_PORTALS: usize = 64;
/// So many rows are written out before any of them is sent.
const GATHERED_ROWS: u64 = 2048;
/// Up to here, writing rows out takes too little time to hold up another client.
const FEW_VALUES: usize = 4096;
const FEW_BYTES: usize = 256 << 10;
/// Rows that follow each other this closely go in one packet.
const LINGER: Duration = Duration::from_millis(1);
/// How long a part of an endless result goes on for, if its rows never pause.
const LONGEST_PART: Duration = Duration::from_secs(1);

pub(super) struct Cursor {
    pub schema: SchemaRef,
    rows: Box<Rows>,
    /// What was left of a batch when the client had enough.
    rest: Option<RecordBatch>,
}

impl From<Rows> for Cursor {
    fn from(rows: Rows) -> Self {
        Self { schema: rows.schema(), rows: Box::new(rows), rest: None }
    }
}

impl Cursor {
    async fn next(&mut self, most: u64, patience: Duration) -> Poll<Option<Result<RecordBatch>>> {
        let batch = match self.rest.take() {
            Some(rest) => rest,
            None => match ready!(self.rows.next_for(patience).await) {
                Some(Ok(batch)) => batch,
                last => return Poll::Ready(last),
            },
        };
        let given = batch.num_rows().min(usize::try_from(most).unwrap_or(usize::MAX));
        if given == batch.num_rows() {
            return Poll::Ready(Some(Ok(batch)));
        }
        self.rest = Some(batch.slice(given, batch.num_rows() - given));
        Poll::Ready(Some(Ok(batch.slice(0, given))))
    }

    /// For a client that asks for a part of the result.
    pub(super) fn usual_patience(&self) -> Patience {
        if self.rows.is_endless() { Patience::ForFirstRow } else { Patience::ForAll }
    }
}

/// How long to wait for the rows that were asked for.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    ForAll,
    /// Then it gives those that are ready.
    ForFirstRow,
    For(Duration),
}

pub(super) struct Poured {
    pub rows: u64,
    pub has_ended: bool,
}

/// Whether values are text or binary.
#[derive(Default)]
pub(super) struct Formats {
    /// One for each column, or one for all, or none if all are text.
    are_binary: Vec<bool>,
    /// The columns that the client expects, from before it gave the parameters.
    promised: Option<SchemaRef>,
}

impl Formats {
    pub(super) fn new(codes: &[i16], promised: Option<SchemaRef>) -> Result<Self> {
        if let Some(code) = codes.iter().find(|code| !matches!(code, 0 | 1)) {
            return Err(Error::new(format!("there is no format {code}")).of(SqlState::ProtocolViolation));
        }
        Ok(Self { are_binary: codes.iter().map(|&code| code == 1).collect(), promised })
    }

    pub(super) fn are_binary(&self, values: usize) -> Result<Vec<bool>> {
        match self.are_binary[..] {
            [] | [_] => Ok(vec![self.are_binary == [true]; values]),
            ref each if each.len() == values => Ok(each.to_vec()),
            ref each => Err(Error::new(format!("there are {} formats for {values} values", each.len()))
                .of(SqlState::ProtocolViolation)),
        }
    }

    /// What a statement reads can be dropped and defined anew after it was described.
    fn columns<'a>(&'a self, actual: &'a Schema) -> Result<&'a Schema> {
        if actual.fields().len() > i16::MAX as usize {
            return Err(Error::new(format!("a result has at most {} columns", i16::MAX)).of(SqlState::OverLimit));
        }
        let Some(promised) = &self.promised else { return Ok(actual) };
        let fits =
            |(actual, promised): (&FieldRef, &FieldRef)| types::can_stand_for(actual.data_type(), promised.data_type());
        match promised.fields().len() == actual.fields().len()
            && actual.fields().iter().zip(promised.fields()).all(fits)
        {
            true => Ok(promised),
            false => Err(Error::new(STALE_PLAN).of(SqlState::Unsupported)),
        }
    }

    pub(super) fn describe(&self, actual: &Schema) -> Result<RowDescription> {
        let are_binary = self.are_binary(actual.fields().len())?;
        let columns = actual.fields().iter().zip(self.columns(actual)?.fields()).zip(are_binary);
        let described = columns.map(|((named, typed), is_binary)| {
            let (kind, modifier) = (types::of(typed.data_type()), types::modifier(typed.data_type()));
            let name = without_nul(named.name());
            FieldDescription::new(name, 0, 0, kind.oid(), types::size(&kind), modifier, is_binary.into())
        });
        Ok(RowDescription::new(described.collect()))
    }

    pub(super) fn send_rows(&self, batch: &RecordBatch, wire: &mut Wire) -> Outcome {
        let columns = batch.columns().iter().zip(self.columns(batch.schema_ref())?.fields());
        let writers = columns
            .zip(self.are_binary(batch.num_columns())?)
            .map(|((column, field), is_binary)| types::Writer::new(column, &types::of(field.data_type()), is_binary))
            .collect::<Result<Vec<_>>>()?;
        let mut message = DataRow::new(Default::default(), writers.len() as i16);
        (0..batch.num_rows()).try_for_each(|row| {
            message.data.clear();
            writers.iter().try_for_each(|writer| writer.write_with_length(row, &mut message.data))?;
            wire.send(&message)
        })
    }
}

pub(super) enum Work {
    Bound(Bound),
    Open(Cursor),
}

pub(super) struct Portal {
    pub work: Work,
    pub formats: Formats,
    pub life: Life,
    /// The number of the first savepoint that is newer than it.
    pub next_savepoint: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Transaction,
    /// It may have read what its transaction wrote.
    HeldIfCommitted,
    Held,
}

/// Those of the protocol, and the cursors of DECLARE, which share their names.
#[derive(Default)]
pub(super) struct Portals(HashMap<String, Portal>);

impl Portals {
    /// The one without a name replaces the last such.
    pub(super) fn add(&mut self, name: String, portal: Portal) -> Result<()> {
        if !name.is_empty() {
            self.check_room(&name)?;
        }
        self.0.insert(name, portal);
        Ok(())
    }

    pub(super) fn check_room(&self, name: &str) -> Result<()> {
        if self.0.contains_key(name) {
            return Err(Error::new(format!("the cursor `{name}` exists already")).of(SqlState::DuplicateCursor));
        }
        if self.0.keys().filter(|name| !name.is_empty()).count() >= MAX_PORTALS {
            let error = Error::new(format!("a connection has at most {MAX_PORTALS} cursors open"));
            return Err(error.help("CLOSE some").of(SqlState::OverLimit));
        }
        Ok(())
    }

    /// It is put back once it has been used, so one that fails is closed.
    pub(super) fn take(&mut self, name: &str) -> Result<Portal> {
        self.0.remove(name).ok_or_else(|| unknown_cursor(name))
    }

    pub(super) fn columns_of(&self, name: &str) -> Result<SchemaRef> {
        match self.0.get(name).map(|portal| &portal.work) {
            Some(Work::Open(cursor)) => Ok(cursor.schema.clone()),
            _ => Err(unknown_cursor(name)),
        }
    }

    pub(super) fn end_transaction(&mut self, is_committed: bool) {
        self.0.retain(|_, portal| portal.life == Life::Held || is_committed && portal.life == Life::HeldIfCommitted);
        self.0.values_mut().for_each(|portal| portal.life = Life::Held);
    }

    /// Closes those that were opened after a savepoint.
    pub(super) fn close_since(&mut self, savepoint: u64) {
        self.0.retain(|_, portal| portal.next_savepoint <= savepoint);
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}

pub(super) fn unknown_cursor(name: &str) -> Error {
    Error::new(format!("there is no cursor `{name}`")).of(SqlState::UnknownCursor)
}

fn is_small(batch: &RecordBatch) -> bool {
    batch.num_rows() * batch.num_columns() <= FEW_VALUES && batch.get_array_memory_size() <= FEW_BYTES
}

impl Connection {
    /// Gives batches to `send`, and puts on the wire what has gathered whenever it has to wait.
    pub(super) async fn pour(
        &mut self,
        cursor: &mut Cursor,
        limit: Option<u64>,
        patience: Patience,
        mut send: impl FnMut(&RecordBatch, &mut Wire) -> Outcome,
    ) -> Outcome<Poured> {
        let (mut rows, mut wait, limit) = (0, LINGER, limit.unwrap_or(u64::MAX));
        let mut deadline = if let Patience::For(time) = patience { Instant::now().checked_add(time) } else { None };
        while rows < limit {
            let waits_for_first = matches!(patience, Patience::ForFirstRow);
            match cursor.next(GATHERED_ROWS.min(limit - rows), wait).await {
                Poll::Ready(None) => return Ok(Poured { rows, has_ended: true }),
                Poll::Ready(Some(batch)) => {
                    let batch = batch?;
                    match is_small(&batch) {
                        true => send(&batch, &mut self.wire)?,
                        false => block_in_place(|| send(&batch, &mut self.wire))?,
                    }
                    self.wire.flush_if_full().await?;
                    (rows, wait) = (rows + batch.num_rows() as u64, LINGER);
                    deadline = deadline.or_else(|| waits_for_first.then(|| Instant::now() + LONGEST_PART));
                }
                Poll::Pending if waits_for_first && rows > 0 => break,
                Poll::Pending => {
                    self.pass_on_notices()?;
                    self.wire.flush().await?;
                    wait = deadline.map_or(TICK, |deadline| TICK.min(deadline - Instant::now()));
                }
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                break;
            }
        }
        Ok(Poured { rows, has_ended: false })
    }

    /// Sends a query's rows, or up to `limit` of them, and then says whether there may be more.
    pub(super) async fn send_result(&mut self, cursor: &mut Cursor, formats: &Formats, limit: Option<u64>) -> Outcome {
        formats.columns(&cursor.schema)?;
        if limit.is_none() && cursor.rows.is_endless() && !cursor.rows.has_limit() {
            self.wire.send_warning(
                "this result has no end, and most clients show nothing until one does; \
                 use COPY (...) TO STDOUT, a cursor, or LIMIT",
            )?;
        }
        let patience = limit.map_or(Patience::ForAll, |_| cursor.usual_patience());
        let poured = self.pour(cursor, limit, patience, |batch, wire| formats.send_rows(batch, wire)).await?;
        match poured.has_ended {
            true => self.complete(super::statements::write_tag(cursor.rows.command(), poured.rows)),
            false => self.wire.send(&PortalSuspended::new()),
        }
    }
}
