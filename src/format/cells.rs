//! The text of a piece's values, on its way to being columns.

use std::borrow::Cow;

use arrow::datatypes::SchemaRef;

use super::columns::Wanted;
use super::spelling::Spelling;
use super::values::{Flaw, parse_column};
use crate::common::error::{Error, Result};
use crate::exec::Positions;
use crate::repr::ColumnType;
use crate::repr::change::ChangeBatch;
use crate::repr::types::batch_of;

/// Where one value's text is in a buffer.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub const NULL: Self = Self { start: u32::MAX, end: u32::MAX };

    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    /// Adds text to a buffer, unless it is a part of that buffer already.
    #[inline]
    pub fn pushed(buffer: &mut Cow<[u8]>, text: &[u8]) -> Self {
        let start = text.as_ptr().addr().wrapping_sub(buffer.as_ptr().addr());
        if start < buffer.len() && text.len() <= buffer.len() - start {
            return Self::new(start, start + text.len());
        }
        buffer.to_mut().extend_from_slice(text);
        Self::new(buffer.len() - text.len(), buffer.len())
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.start == u32::MAX
    }

    #[inline(always)]
    pub fn text(self, bytes: &[u8]) -> &[u8] {
        bytes.get(self.start as usize..self.end as usize).unwrap_or_default()
    }
}

/// The records that cells came from, by whatever numbers the format gave them.
pub trait Origin {
    fn source(&self) -> &str;
    fn position(&self, record: u32) -> String;
    fn bytes(&self, record: u32) -> &[u8];
    /// The position of each of `records`, for after the origin has gone.
    fn positions(&self, records: &[u32]) -> Positions;
}

/// What is wrong with a record.
#[derive(Clone)]
pub struct Fault {
    pub column: Option<usize>,
    pub error: Error,
    /// The record is sound, but could be read in two ways. Skipping would lose good rows.
    pub is_ambiguous: bool,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { column: None, error, is_ambiguous: false }
    }
}

#[derive(Default)]
pub struct Cells<'a> {
    pub text: Cow<'a, [u8]>,
    /// By column.
    pub spans: Vec<Vec<Span>>,
    /// Each row's record, in rising order. An update is two rows.
    pub records: Vec<u32>,
    /// Empty if every row is an insertion.
    pub diffs: Vec<i64>,
    pub faults: Vec<(u32, Fault)>,
    /// The records that are part of a snapshot, and so in no order of time, in rising order.
    pub snapshot: Vec<u32>,
}

impl Cells<'_> {
    pub fn new(columns: usize) -> Self {
        Self { spans: vec![Vec::new(); columns], ..Self::default() }
    }

    pub fn rows(&self) -> usize {
        self.records.len()
    }

    /// `value` takes a column, and the buffer to put its text in.
    #[inline]
    pub fn push_row(
        &mut self,
        record: u32,
        diff: i64,
        mut value: impl FnMut(usize, &mut Cow<[u8]>) -> Result<Span, Fault>,
    ) -> Result<(), Fault> {
        for (column, spans) in self.spans.iter_mut().enumerate() {
            spans.push(value(column, &mut self.text).map_err(|fault| Fault { column: Some(column), ..fault })?);
        }
        self.records.push(record);
        self.diffs.push(diff);
        Ok(())
    }

    pub fn push_nulls(&mut self, record: u32, diff: i64) -> Result<(), Fault> {
        self.push_row(record, diff, |_, _| Ok(Span::NULL))
    }

    pub fn set(&mut self, row: usize, column: usize, text: &[u8]) {
        self.spans[column][row] = Span::pushed(&mut self.text, text);
    }

    /// Gives a column this text in every row that has none.
    pub fn fill(&mut self, column: usize, text: &[u8]) {
        let filler = Span::pushed(&mut self.text, text);
        self.spans[column].iter_mut().filter(|span| span.is_null()).for_each(|span| *span = filler);
    }

    /// Adds all of a record's rows, or else its fault.
    #[inline]
    pub fn add_record(&mut self, record: u32, push_rows: impl FnOnce(&mut Self) -> Result<(), Fault>) {
        let rows = self.rows();
        if let Err(fault) = push_rows(self) {
            self.spans.iter_mut().for_each(|spans| spans.truncate(rows));
            self.records.truncate(rows);
            self.diffs.truncate(rows);
            self.faults.push((record, fault));
        }
    }

    /// A column's values that are not NULL.
    pub fn texts(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        let texts = self.spans[column].iter().filter_map(|span| str::from_utf8(span.text(&self.text)).ok());
        texts.map(str::trim).filter(|text| !text.is_empty())
    }

    /// Gives the text its types. `spellings` is by wanted column.
    pub fn parse(self, wanted: &Wanted, spellings: &[Spelling], is_inferred: bool) -> Result<Parsed> {
        let Self { text, spans, records, diffs, mut faults, snapshot } = self;
        let mut columns = Vec::new();
        for (column, (field, spans)) in wanted.fields.iter().zip(&spans).enumerate() {
            let mut flaws = Vec::new();
            let values = parse_column(field.data_type(), &spellings[column], &text, spans, &mut flaws);
            let mut refuse =
                |row: usize, error| faults.push((records[row], Fault { column: Some(column), ..Fault::from(error) }));
            columns.push(match ColumnType::of(field).modifier {
                Some(modifier) => modifier.assign_each(&values, &mut refuse)?,
                None => values,
            });
            faults.extend(flaws.into_iter().map(|(row, flaw)| {
                let error = flaw.explain(field.data_type(), spans[row].text(&text), is_inferred);
                (records[row], Fault { column: Some(column), error, is_ambiguous: flaw != Flaw::Invalid })
            }));
        }
        let changes = ChangeBatch::with_diffs(batch_of(&wanted.schema, columns, records.len())?, diffs);
        Ok(Parsed { changes, records, faults, snapshot })
    }
}

/// A piece's rows with their types. Those of bad records are still among them.
pub struct Parsed {
    pub changes: ChangeBatch,
    /// Each row's record, in rising order.
    pub records: Vec<u32>,
    pub faults: Vec<(u32, Fault)>,
    /// The records that are part of a snapshot, in rising order.
    pub snapshot: Vec<u32>,
}

impl Parsed {
    /// What parsing only these of its columns would have given. That cannot be told if a bad value in another column
    /// has cost a record its rows.
    pub fn project(&self, columns: &[usize], schema: &SchemaRef) -> Result<Option<Self>> {
        let mut faults = Vec::new();
        for (record, fault) in &self.faults {
            match fault.column.map(|bad| columns.iter().position(|&column| column == bad)) {
                Some(None) if self.records.binary_search(record).is_ok() => {}
                Some(None) => return Ok(None),
                column => faults.push((*record, Fault { column: column.flatten(), ..fault.clone() })),
            }
        }
        let values = columns.iter().map(|&column| self.changes.rows.column(column).clone()).collect();
        let changes = self.changes.with_rows(batch_of(schema, values, self.changes.len())?);
        Ok(Some(Self { changes, records: self.records.clone(), faults, snapshot: self.snapshot.clone() }))
    }
}
