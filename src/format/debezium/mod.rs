//! Debezium's change events: what each does to its row, and how one is written.

mod encoding;
mod history;
mod position;

use std::sync::atomic::Ordering::{Acquire, Release};

use super::cells::{Cells, Fault};
use super::json::{Event, Names, Values};
use crate::catalog::Decoding;
use crate::change::{TRUNCATE, UNAVAILABLE_VALUE};
use crate::error::{Error, Result};
use crate::format::columns::Wanted;
use encoding::{Described, Encodings};
pub use encoding::{decimal_text, typed_fields};
pub use history::ColumnHistory;
use history::EventOrder;
pub use position::{LogPosition, is_truncate};

const UNAVAILABLE_BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";

pub struct Changes {
    columns: Vec<String>,
    is_key: Vec<bool>,
    is_keyed: bool,
    encodings: Encodings,
    pub history: ColumnHistory,
}

/// A change event, with its text and the number of its piece.
pub struct Record<'a, 'e> {
    pub event: &'e mut Event<'a>,
    pub text: &'a str,
    pub piece: u64,
    /// Whether the key of its row can be had from outside it.
    pub has_key: bool,
}

/// As text, as bytes, or as a list of either.
#[inline]
fn is_placeholder(raw: &str) -> bool {
    let is_text = |raw: &str| {
        let text = raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        text == Some(UNAVAILABLE_VALUE) || text == Some(UNAVAILABLE_BASE64)
    };
    let is_list = |items: &str| {
        is_text(items.trim())
            || items.split(',').map(|item| item.trim().parse().ok()).eq(UNAVAILABLE_VALUE.bytes().map(Some))
    };
    raw.len() > UNAVAILABLE_VALUE.len()
        && (is_text(raw) || raw.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).is_some_and(is_list))
}

fn fault_in(column: usize, error: Error) -> Fault {
    Fault { column: Some(column), ..error.into() }
}

impl Changes {
    pub fn new(decoding: &Decoding, wanted: &Wanted) -> Self {
        Self {
            columns: wanted.fields.iter().map(|field| field.name().clone()).collect(),
            history: ColumnHistory::default(),
            is_key: wanted.is_key.clone(),
            is_keyed: wanted.is_keyed(),
            encodings: Encodings::new(decoding, &wanted.fields),
        }
    }

    /// Numbers a piece that is about to be decoded.
    pub fn next_piece(&self) -> u64 {
        self.history.next_piece()
    }

    pub fn push_rows(&self, record: Record, names: &Names, number: u32, cells: &mut Cells) -> Result<(), Fault> {
        if record.event.operation.as_deref() == Some("t") {
            return cells.push_nulls(number, TRUNCATE);
        }
        let (retracts, inserts) = self.effects(record.event, record.has_key)?;
        let described = record.event.schema.map(|schema| self.encodings.described_by(schema, names));
        if let Some(described) = described.as_deref().filter(|_| retracts || inserts) {
            self.check_columns(described, &record, inserts)?;
        }
        let Event { before, after, operation, .. } = record.event;
        if !before.is_present {
            before.values.fill(None);
        }
        let keeps_its_key = self.is_keyed && !retracts && operation.as_deref() == Some("u");
        for (column, (old, new)) in before.values.iter_mut().zip(&mut after.values).enumerate() {
            if inserts && new.is_some_and(is_placeholder) {
                // By default a database sends only the old key, with nulls, zeros or empty texts for the rest.
                match old.filter(|old| !matches!(*old, "null" | "\"\"" | "[]") && !is_placeholder(old)) {
                    Some(old) => *new = Some(old),
                    // The stream's upserts have the value that the key had.
                    None if keeps_its_key && !self.is_key[column] => {}
                    None => return Err(fault_in(column, unavailable())),
                }
            }
            old.take_if(|_| self.is_keyed && !self.is_key[column]);
        }
        if retracts {
            self.push_row(&before.values, described.as_deref(), (number, -1), cells)?;
        }
        if inserts {
            self.push_row(&after.values, described.as_deref(), (number, 1), cells)?;
        }
        if operation.as_deref() == Some("r") {
            cells.snapshot.push(number);
        }
        Ok(())
    }

    /// Refuses an event whose schema has lost a column that it needs.
    fn check_columns(&self, described: &Described, record: &Record, inserts: bool) -> Result<(), Fault> {
        let order = || EventOrder { position: LogPosition::of(record.text.as_bytes(), None), piece: record.piece };
        if inserts && !described.is_noted.load(Acquire) {
            let order = order();
            for (column, name) in self.columns.iter().enumerate() {
                if described.missing.contains(&column) {
                    self.history.note_missing(name, order);
                } else if described.encodings[column].is_some() && self.history.note_present(name, order) {
                    // That event has given a NULL, which skipping this one would not take back.
                    return Err(Fault { is_ambiguous: true, ..lost_column(column, "a later event's") });
                }
            }
            described.is_noted.store(true, Release);
        }
        let mut needed = described.missing.iter().filter(|&&column| inserts || !self.is_keyed || self.is_key[column]);
        match needed.find(|&&column| self.history.had(&self.columns[column], order)) {
            Some(&lost) => Err(lost_column(lost, "the event's")),
            None => Ok(()),
        }
    }

    /// Adds a row from a message's key.
    pub fn push_key(
        &self,
        values: &Values,
        schema: Option<&str>,
        names: &Names,
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        let described = schema.map(|schema| self.encodings.described_by(schema, names));
        self.push_row(values, described.as_deref(), (0, 1), cells)
    }

    fn push_row(
        &self,
        values: &Values,
        described: Option<&Described>,
        (record, diff): (u32, i64),
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        let of_column = |column: usize| described.and_then(|described| described.encodings[column]);
        cells.push_row(record, diff, |column, out| self.encodings.push(column, of_column(column), values[column], out))
    }

    /// Whether an event retracts its `before`, and whether it inserts its `after`.
    fn effects(&self, event: &Event, has_key: bool) -> Result<(bool, bool)> {
        let (retracts, inserts) = match event.operation.as_deref() {
            None if event.is_tombstone => (false, false),
            Some("m") => (false, false),
            Some("c" | "r") => (false, true),
            Some("u") if self.is_keyed => {
                let moves = |at: usize| {
                    let old = event.before.values[at];
                    self.is_key[at] && old.is_some_and(|old| old != "null") && old != event.after.values[at]
                };
                (event.before.is_present && (0..self.is_key.len()).any(moves), true)
            }
            Some("u") => (true, true),
            Some("d") => (true, false),
            Some(other) => {
                return Err(Error::new(format!("\"{}\" is not a Debezium operation", crate::text::shorten(other, 20))));
            }
            None => return Err(Error::new("the record has no \"op\"").help("for plain rows, use format = 'json'")),
        };
        if retracts && !event.before.is_present && !(self.is_keyed && has_key) {
            let help =
                "declare the PRIMARY KEY, or have the database send old rows (in PostgreSQL, REPLICA IDENTITY FULL)";
            return Err(Error::new("the change has no \"before\", so its row cannot be found").help(help));
        }
        if inserts && !event.after.is_present {
            return Err(Error::new("the change has no \"after\""));
        }
        Ok((retracts, inserts))
    }
}

fn lost_column(column: usize, whose: &str) -> Fault {
    let error = Error::new(format!("{whose} schema no longer has this column, so it was renamed or dropped"));
    fault_in(column, error.help("create the stream again, with the columns that the table now has"))
}

fn unavailable() -> Error {
    Error::new("the database left this value out, and no earlier row has the same key")
        .help("an update of a key does that to a large value, unless the table has REPLICA IDENTITY FULL")
}

/// The event that turns one row into another. Each is a JSON object, and at least one is present.
pub fn event(before: Option<&str>, after: Option<&str>) -> String {
    let operation = match (before, after) {
        (None, _) => 'c',
        (_, None) => 'd',
        _ => 'u',
    };
    format!(r#"{{"before":{},"after":{},"op":"{operation}"}}"#, before.unwrap_or("null"), after.unwrap_or("null"))
}
