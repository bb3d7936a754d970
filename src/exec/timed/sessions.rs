//! Session windows over a stream that only inserts. A session's rows are kept until the watermark rules out another.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use datafusion_common::float_semantics::normalize_floats;
use hashbrown::HashMap;

use crate::common::error::{Explained, Result};
use crate::exec::StateSize;
use crate::exec::epochwise::EpochLogic;
use crate::exec::stateful::StatefulOperator;
use crate::exec::timeline::Moment;
use crate::plan::SessionsPlan;
use crate::repr::change::{ChangeBatch, Epoch, MAX_BATCH_BYTES, rows_that_fit};
use crate::repr::time::{END, Time, time_column, times_of};
use crate::repr::types::batch_of;
use crate::state::{Column, Frame, Frames, RowId, frames_of};

/// What a session takes besides its rows, with its key and its timer.
const SESSION_BYTES: usize = 200;
/// Rows that have been given stay until they outnumber the others, and reach this number.
const COMPACT_FROM_ROWS: usize = 4096;

struct Session {
    first: Time,
    last: Time,
    rows: Vec<RowId>,
}

pub(in crate::exec) struct Sessions {
    plan: SessionsPlan,
    input_schema: SchemaRef,
    schema: SchemaRef,
    batch_rows: usize,
    keys: RowConverter,
    columns: Vec<Column>,
    stored: usize,
    /// How many of the stored rows are in open sessions, and how many of those there are.
    open_rows: usize,
    open_sessions: usize,
    /// Each key's, in order of time.
    open: HashMap<Arc<[u8]>, Vec<Session>>,
    /// A key, and a time that the `last` of one of its sessions is not below.
    timers: BinaryHeap<Reverse<(Time, Arc<[u8]>)>>,
    /// Rows that have yet to be given, each with its session's start and end.
    closed: Vec<(RowId, Time, Time)>,
}

impl Sessions {
    pub(in crate::exec) fn new(
        plan: &SessionsPlan,
        input: &SchemaRef,
        schema: &SchemaRef,
        batch_rows: usize,
    ) -> Result<Self> {
        let keys = plan.keys.iter().map(|&key| SortField::new(input.field(key).data_type().clone()));
        Ok(Self {
            plan: plan.clone(),
            input_schema: input.clone(),
            schema: schema.clone(),
            batch_rows,
            keys: RowConverter::new(keys.collect()).explained()?,
            columns: empty_columns(input)?,
            stored: 0,
            open_rows: 0,
            open_sessions: 0,
            open: HashMap::new(),
            timers: BinaryHeap::new(),
            closed: Vec::new(),
        })
    }

    fn add(&mut self, key: &[u8], time: Time, row: RowId) {
        let gap = self.plan.gap;
        let (key, sessions) = self.open.raw_entry_mut().from_key(key).or_insert_with(|| (key.into(), Vec::new()));
        let at = sessions.partition_point(|session| session.last.saturating_add(gap) < time);
        let is_near = |session: &Session| session.first <= time.saturating_add(gap);
        if !sessions.get(at).is_some_and(is_near) {
            sessions.insert(at, Session { first: time, last: time, rows: Vec::new() });
            self.timers.push(Reverse((time, key.clone())));
            self.open_sessions += 1;
        }
        let mut last = time;
        if sessions.get(at + 1).is_some_and(is_near) {
            let next = sessions.remove(at + 1);
            sessions[at].rows.extend(next.rows);
            last = next.last;
            self.open_sessions -= 1;
        }
        let session = &mut sessions[at];
        session.first = session.first.min(time);
        session.last = session.last.max(last);
        session.rows.push(row);
    }

    fn close(&mut self, mark: Time) {
        let gap = self.plan.gap;
        let is_over = |last: Time| mark == END || last.saturating_add(gap) < mark;
        let mut later = Vec::new();
        while let Some(Reverse((_, key))) =
            self.timers.peek().is_some_and(|timer| is_over(timer.0.0)).then(|| self.timers.pop()).flatten()
        {
            let Some(sessions) = self.open.get_mut(&key) else { continue };
            for session in sessions.drain(..sessions.partition_point(|session| is_over(session.last))) {
                self.open_rows -= session.rows.len();
                self.open_sessions -= 1;
                self.closed
                    .extend(session.rows.iter().map(|&row| (row, session.first, session.last.saturating_add(gap))));
            }
            match sessions.first() {
                Some(next) => later.push(Reverse((next.last, key))),
                None => drop(self.open.remove(&key)),
            }
        }
        // A key needs just one timer for its first session.
        later.sort_unstable();
        later.dedup();
        self.timers.extend(later);
    }

    fn gather(&self, rows: &[RowId]) -> Result<Vec<ArrayRef>> {
        let mut len = rows.len().min(self.batch_rows);
        if len.saturating_mul(self.columns.iter().map(Column::widest_value).sum()) > MAX_BATCH_BYTES {
            len = rows_that_fit(len, |at| self.columns.iter().map(|column| column.value_bytes(rows[at])).sum());
        }
        self.columns.iter().map(|column| column.gather(&rows[..len], false)).collect()
    }

    /// The open sessions' rows, in the order in which the map has them.
    fn open_batches(&self) -> Result<Vec<ChangeBatch>> {
        let rows: Vec<RowId> = self.open.values().flatten().flat_map(|session| &session.rows).copied().collect();
        let (mut batches, mut rest) = (Vec::new(), &rows[..]);
        while !rest.is_empty() {
            let columns = self.gather(rest)?;
            let len = columns[0].len();
            batches.push(ChangeBatch::inserts(batch_of(&self.input_schema, columns, len)?));
            rest = &rest[len..];
        }
        Ok(batches)
    }

    fn store(&mut self, changes: &ChangeBatch) -> Result<()> {
        self.stored += changes.len();
        self.columns.iter_mut().zip(changes.rows.columns()).try_for_each(|(stored, column)| stored.append(column))
    }

    fn compact(&mut self) -> Result<()> {
        if self.stored - self.open_rows < self.open_rows.max(COMPACT_FROM_ROWS) {
            return Ok(());
        }
        let batches = self.open_batches()?;
        self.columns = empty_columns(&self.input_schema)?;
        self.stored = 0;
        batches.iter().try_for_each(|changes| self.store(changes))?;
        for (row, number) in self.open.values_mut().flatten().flat_map(|session| &mut session.rows).zip(0..) {
            *row = number;
        }
        self.open.shrink_to(2 * self.open.len());
        Ok(())
    }
}

fn empty_columns(schema: &SchemaRef) -> Result<Vec<Column>> {
    schema.fields().iter().map(|field| Column::new(field.data_type())).collect()
}

impl EpochLogic for Sessions {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        for rows in changes.repeated(self.batch_rows) {
            let changes = ChangeBatch::inserts(rows?);
            let keys: Vec<ArrayRef> =
                self.plan.keys.iter().map(|&key| normalize_floats(changes.rows.column(key))).collect();
            let keys = (!keys.is_empty()).then(|| self.keys.convert_columns(&keys)).transpose().explained()?;
            for (row, time) in times_of(changes.rows.column(self.plan.time.column)).into_iter().enumerate() {
                self.add(keys.as_ref().map_or(&[], |keys| keys.row(row).data()), time, (self.stored + row) as RowId);
            }
            self.open_rows += changes.len();
            self.store(&changes)?;
        }
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        self.close(now.of(self.plan.time.mark));
        Ok(Vec::new())
    }

    fn has_output(&self) -> bool {
        !self.closed.is_empty()
    }

    fn next_output(&mut self) -> Result<Option<ChangeBatch>> {
        let rows: Vec<RowId> = self.closed.iter().rev().take(self.batch_rows).map(|(row, ..)| *row).collect();
        let mut columns = self.gather(&rows)?;
        let len = columns[0].len();
        let (starts, ends): (Vec<Time>, Vec<Time>) =
            self.closed.drain(self.closed.len() - len..).rev().map(|(_, start, end)| (start, end)).unzip();
        for edges in [starts, ends] {
            columns.push(time_column(Int64Array::from(edges), self.schema.field(columns.len()).data_type())?);
        }
        if self.closed.is_empty() {
            self.closed = Vec::new();
            self.compact()?;
        }
        Ok(Some(ChangeBatch::inserts(batch_of(&self.schema, columns, len)?)))
    }

    fn state_size(&self) -> StateSize {
        let columns: usize = self.columns.iter().map(Column::bytes).sum();
        let rows = self.open_rows * size_of::<RowId>() + size_of_val(&self.closed[..]);
        StateSize { rows: self.open_rows, bytes: columns + rows + self.open_sessions * SESSION_BYTES }
    }
}

impl StatefulOperator for Sessions {
    fn save(&self) -> Result<Frames> {
        Ok(frames_of(self.open_batches()?.into_iter().map(Frame::changes).collect()))
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        self.absorb(frame.into_rows()?.1).map(drop)
    }

    fn resume(&mut self, now: &Moment) -> Result<()> {
        self.close(now.of(self.plan.time.mark));
        self.closed = Vec::new();
        self.compact()
    }
}
