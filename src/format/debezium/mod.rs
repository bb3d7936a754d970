//! Debezium's change events: what each does to its row, and how one is written.

mod connect;
mod encoding;
mod history;
pub mod mongo;
mod placeholder;
mod position;
mod strings;
mod times;
mod transaction;
mod write;

use std::sync::atomic::Ordering::{Acquire, Release};

use arrow::datatypes::{DataType, Field};

use super::cells::{Cells, Fault};
use super::columns::Wanted;
use super::json::{Event, Names, Values, push_text};
use crate::catalog::Decoding;
use crate::common::error::{Error, Result};
use crate::repr::change::{PARTIAL_DELETE, TRUNCATE, UNAVAILABLE_VALUE, unavailable_flags};
pub use connect::typed_fields;
use encoding::{Described, Encodings};
pub use history::ColumnHistory;
use history::EventOrder;
use placeholder::is_placeholder;
pub use position::{LogPosition, connector_of, is_truncate};
pub use transaction::{Boundary, Outline, Role, TableName};
pub use write::{Envelope, write_payload};

pub struct Changes {
    columns: Vec<String>,
    /// By column, what stands in for a value that was not sent, and what that adds to its row's count.
    stand_ins: Vec<Option<(String, i64)>>,
    is_key: Vec<bool>,
    is_keyed: bool,
    encodings: Encodings,
    history: ColumnHistory,
}

/// A change event, with its text and the number of its piece.
pub struct Record<'a, 'e> {
    pub event: &'e mut Event<'a>,
    pub text: &'a str,
    pub piece: u64,
    /// Whether the key of its row can be had from outside it.
    pub has_key: bool,
}

/// What the rows of one event share.
#[derive(Clone, Copy)]
struct Context<'a> {
    described: Option<&'a Described>,
    event: &'a str,
    record: u32,
}

fn may_be_only_a_key(old_row: &Values, event: &str) -> bool {
    let blanks = old_row.iter().filter(|raw| is_blank(**raw)).count();
    3 * blanks >= old_row.len() && connector_of(event) == Some("postgresql")
}

/// What PostgreSQL's connector puts in an old row for a value that it was not sent.
fn is_blank(raw: Option<&str>) -> bool {
    raw.is_none_or(|raw| {
        matches!(raw, "null" | "0" | "0.0" | "false" | "[]" | "\"\"" | "\"AA==\"")
            || raw.starts_with("\"1970-01-01T00:00:00")
    })
}

fn ambiguous(message: String, help: &str) -> Fault {
    Fault { is_ambiguous: true, ..Error::new(message).help(help).into() }
}

fn fault_in(column: usize, error: Error) -> Fault {
    Fault { column: Some(column), ..error.into() }
}

impl Changes {
    pub fn new(decoding: &Decoding, wanted: &Wanted) -> Self {
        let flags = unavailable_flags(wanted.fields.iter().map(Field::data_type));
        let stand_in = |(field, flag): (&Field, Option<i64>)| match field.data_type() {
            DataType::Utf8 | DataType::Binary => Some((format!("\"{UNAVAILABLE_VALUE}\""), 0)),
            DataType::List(_) => Some(("[]".to_owned(), flag?)),
            _ => Some(("{}".to_owned(), flag?)),
        };
        Self {
            stand_ins: wanted.fields.iter().zip(flags).map(stand_in).collect(),
            columns: wanted.fields.iter().map(|field| field.name().clone()).collect(),
            history: wanted.history.clone(),
            is_key: wanted.is_key.clone(),
            is_keyed: wanted.is_keyed(),
            encodings: Encodings::new(decoding, &wanted.fields, &wanted.history),
        }
    }

    /// Numbers a piece that is about to be decoded.
    pub fn next_piece(&self) -> u64 {
        self.history.next_piece()
    }

    #[inline]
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
        let mut unavailable_columns = Vec::new();
        for (column, (old, new)) in before.values.iter_mut().zip(&mut after.values).enumerate() {
            if inserts && new.is_some_and(is_placeholder) {
                // By default a database sends only the old key, with nulls, zeros or empty texts for the rest.
                match old.filter(|old| !matches!(*old, "null" | "\"\"" | "[]") && !is_placeholder(old)) {
                    Some(old) => *new = Some(old),
                    // The stream's upserts have the value that the key had.
                    None if keeps_its_key && !self.is_key[column] => unavailable_columns.push(column),
                    None => return Err(fault_in(column, unavailable())),
                }
            }
            old.take_if(|_| self.is_keyed && !self.is_key[column]);
        }
        let context = Context { described: described.as_deref(), event: record.text, record: number };
        if retracts {
            let is_partial = !self.is_keyed && !inserts && may_be_only_a_key(&before.values, record.text);
            self.push_row(&before.values, &[], context, if is_partial { PARTIAL_DELETE } else { -1 }, cells)?;
        }
        if inserts {
            self.push_row(&after.values, &unavailable_columns, context, 1, cells)?;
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

    /// Adds a row that is no event, such as a message's key.
    pub fn push_plain(
        &self,
        values: &Values,
        schema: Option<&str>,
        names: &Names,
        record: u32,
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        let described = schema.map(|schema| self.encodings.described_by(schema, names));
        self.push_row(values, &[], Context { described: described.as_deref(), event: "", record }, 1, cells)
    }

    fn push_row(
        &self,
        values: &Values,
        unavailable_columns: &[usize],
        Context { described, event, record }: Context,
        mut diff: i64,
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        for &column in unavailable_columns {
            let error = || Error::new("the database left this value out").help("set the table's REPLICA IDENTITY FULL");
            diff += self.stand_ins[column].as_ref().ok_or_else(|| fault_in(column, error()))?.1;
        }
        cells.push_row(record, diff, |column, out| {
            if !unavailable_columns.is_empty() && unavailable_columns.contains(&column) {
                return push_text(self.stand_ins[column].as_ref().map(|(stand_in, _)| stand_in.as_str()), out);
            }
            let encoding = described.and_then(|described| described.encodings[column].as_ref());
            self.encodings.push(column, encoding, values[column], event, out)
        })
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
                return Err(Error::new(format!(
                    "\"{}\" is not a Debezium operation",
                    crate::common::text::shorten(other, 20)
                )));
            }
            None => return Err(Error::new("the record has no \"op\"").help("for plain rows, use format = 'json'")),
        };
        if retracts && !event.before.is_present && !(self.is_keyed && has_key) {
            let help =
                "declare the PRIMARY KEY, or have the database send old rows (in PostgreSQL, REPLICA IDENTITY FULL)";
            return Err(Error::new("the change has no \"before\", so its row cannot be found").help(help));
        }
        if inserts && !event.after.is_present {
            let help = "for MongoDB, set the connector's capture.mode to change_streams_update_full";
            return Err(Error::new("the change has no \"after\"").help(help));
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
