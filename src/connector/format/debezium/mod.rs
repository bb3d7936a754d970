//! Debezium's change events: what each does to its row, and how one is written.

mod encoding;

use super::cells::{Cells, Fault};
use super::json::{Event, Names, Values};
use crate::catalog::Decoding;
use crate::change::UNAVAILABLE_VALUE;
use crate::connector::columns::Wanted;
use crate::error::{Error, Result};
use encoding::Encodings;
pub use encoding::{decimal_text, typed_fields};

pub struct Changes {
    is_key: Vec<bool>,
    is_keyed: bool,
    encodings: Encodings,
}

fn is_placeholder(raw: &str) -> bool {
    raw.len() == UNAVAILABLE_VALUE.len() + 2 && raw.trim_matches('"') == UNAVAILABLE_VALUE
}

impl Changes {
    pub(in crate::connector) fn new(decoding: &Decoding, wanted: &Wanted) -> Self {
        Self {
            is_key: wanted.is_key.clone(),
            is_keyed: wanted.is_keyed(),
            encodings: Encodings::new(decoding, &wanted.fields),
        }
    }

    pub fn push_rows(
        &self,
        event: &mut Event,
        names: &Names,
        record: u32,
        has_key: bool,
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        let (retracts, inserts) = self.effects(event, has_key)?;
        let Event { before, after, schema, .. } = event;
        if !before.is_present {
            before.values.fill(None);
        }
        for ((old, new), is_key) in before.values.iter_mut().zip(&mut after.values).zip(&self.is_key) {
            if new.is_some_and(is_placeholder) && old.is_some_and(|old| old != "null") {
                *new = *old;
            }
            // By default a database sends only the old key, with nulls or zeros for the rest.
            old.take_if(|_| self.is_keyed && !is_key);
        }
        if retracts {
            self.push_row(&before.values, *schema, names, (record, -1), cells)?;
        }
        if inserts {
            self.push_row(&after.values, *schema, names, (record, 1), cells)?;
        }
        Ok(())
    }

    pub fn push_row(
        &self,
        values: &Values,
        schema: Option<&str>,
        names: &Names,
        (record, diff): (u32, i64),
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        let described = schema.map(|schema| self.encodings.described_by(schema, names));
        let of_column = |column: usize| described.as_ref().and_then(|described| described[column]);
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
            Some("t") => {
                return Err(Error::unsupported("a Debezium truncate event")
                    .help("Debezium leaves these out with skipped.operations=t"));
            }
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

/// The event that turns one row into another. Each is a JSON object, and at least one is present.
pub fn event(before: Option<&str>, after: Option<&str>) -> String {
    let operation = match (before, after) {
        (None, _) => 'c',
        (_, None) => 'd',
        _ => 'u',
    };
    format!(r#"{{"before":{},"after":{},"op":"{operation}"}}"#, before.unwrap_or("null"), after.unwrap_or("null"))
}
