//! JSON Lines, and Debezium's change events in that form. Fields match columns whatever their case.

mod record;

use std::borrow::Cow;

use arrow::datatypes::{DataType, Field, SchemaRef};
use serde_json::{Map, Value};

use super::text_file::{Block, TextFile};
use super::values::{Span, bad_value, check_readable, common_type, parse_column, type_of_text};
use super::{Source, Wanted};
use crate::catalog::{FileOptions, Format};
use crate::change::ChangeBatch;
use crate::error::{Error, Result};
use crate::types::{batch_of, schema_of};
use record::{Event, Names, Values};

pub(super) fn resolve(
    options: &FileOptions,
    declared: Option<SchemaRef>,
    warnings: &mut Vec<String>,
) -> Result<SchemaRef> {
    let path = options.path.display();
    let records = sample(options, declared.is_none())?;
    let mut fields: Vec<(String, Vec<DataType>)> = Vec::new();
    for (name, value) in records.iter().flatten() {
        let name = name.to_lowercase();
        let at = fields.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            fields.push((name, Vec::new()));
            fields.len() - 1
        });
        fields[at].1.push(type_of(value));
    }
    let Some(declared) = declared else {
        if fields.is_empty() {
            return Err(
                Error::new(format!("{path} has no fields to infer columns from")).help("declare them in CREATE STREAM")
            );
        }
        return Ok(schema_of(fields.into_iter().map(|(name, types)| (name, common_type(types)))));
    };
    check_readable(&declared)?;
    let names = || fields.iter().map(|(name, _)| name);
    for column in declared.fields().iter().map(|field| field.name()) {
        if !records.is_empty() && !names().any(|name| *name == column.to_lowercase()) {
            let nearest = names().min_by_key(|name| strsim::osa_distance(name, column));
            let nearest = nearest.map_or(String::new(), |name| format!("; the nearest is \"{name}\""));
            warnings.push(format!(
                "no record at the start of {path} has the field \"{column}\", which reads as NULL{nearest}"
            ));
        }
    }
    Ok(declared)
}

/// The rows of the file's first block. Unless `strict`, bad lines are left for the query to report.
fn sample(options: &FileOptions, strict: bool) -> Result<Vec<Map<String, Value>>> {
    let Some(block) = TextFile::open(&options.path, None)?.next_block()? else { return Ok(Vec::new()) };
    let mut rows = Vec::new();
    for (number, line) in lines(&block) {
        let mut record: Map<String, Value> = match serde_json::from_slice::<Option<_>>(line) {
            Ok(record) => record.unwrap_or_default(),
            Err(error) if strict => return Err(bad_record(options, number, line, &error)),
            Err(_) => continue,
        };
        if options.format == Format::Json {
            rows.push(record);
            continue;
        }
        if let Some(Value::Object(payload)) = record.remove("payload") {
            record = payload;
        }
        rows.extend(["after", "before"].iter().filter_map(|side| record.get(*side)?.as_object().cloned()));
    }
    Ok(rows)
}

fn type_of(value: &Value) -> DataType {
    match value {
        Value::Null => DataType::Null,
        Value::Bool(_) => DataType::Boolean,
        Value::Number(number) if number.is_i64() => DataType::Int64,
        // A whole number beyond BIGINT is likely an id, whose last digits a DOUBLE would change.
        Value::Number(number) if number.as_f64().is_some_and(|value| (9e18..1e39).contains(&value.abs())) => {
            DataType::Utf8
        }
        Value::Number(_) => DataType::Float64,
        Value::String(text) => Some(type_of_text(text)).filter(DataType::is_temporal).unwrap_or(DataType::Utf8),
        Value::Array(_) | Value::Object(_) => DataType::Utf8,
    }
}

/// The lines that are not blank, with their numbers.
fn lines(block: &Block) -> impl Iterator<Item = (usize, &[u8])> {
    let mut start = 0;
    let all = memchr::memchr_iter(b'\n', &block.bytes)
        .map(move |end| &block.bytes[std::mem::replace(&mut start, end + 1)..end]);
    (block.first_line..).zip(all).filter(|(_, line)| !line.trim_ascii_start().is_empty())
}

fn place(options: &FileOptions, line: usize) -> String {
    format!("{}, line {line}", options.path.display())
}

fn bad_record(options: &FileOptions, number: usize, line: &[u8], error: &serde_json::Error) -> Error {
    let help = "each line must be one whole JSON object; `jq -c '.[]'` makes that of an array";
    if !line.trim_ascii_start().starts_with(b"{") {
        return Error::new(format!("{}: this is not a JSON object", place(options, number))).help(help);
    }
    let message = error.to_string();
    let message = message.split(" at line ").next().unwrap_or_default();
    Error::new(format!("{}, character {}: {message}", place(options, number), error.column())).help(help)
}

pub(super) fn open(options: &FileOptions, wanted: Wanted) -> Result<Box<dyn Source>> {
    let names = Names::new(wanted.fields.iter().map(Field::name));
    let decoder = Decoder { options: options.clone(), names, wanted };
    Ok(TextFile::open(&options.path, None)?.decode_with(move |block| decoder.decode(&block)))
}

struct Decoder {
    options: FileOptions,
    names: Names,
    wanted: Wanted,
}

/// The text of the rows decoded so far.
struct Rows {
    text: Vec<u8>,
    /// By column.
    spans: Vec<Vec<Span>>,
    lines: Vec<usize>,
    diffs: Vec<i64>,
}

impl Rows {
    fn push(&mut self, values: &Values, line: usize, diff: i64) -> serde_json::Result<()> {
        for (spans, value) in self.spans.iter_mut().zip(values) {
            let text: Cow<str> = match value.map(|value| value.get()) {
                None | Some("null") => {
                    spans.push(Span::NULL);
                    continue;
                }
                Some(raw) if !raw.starts_with('"') => raw.into(),
                Some(raw) if raw.contains('\\') => serde_json::from_str::<String>(raw)?.into(),
                Some(raw) => raw[1..raw.len() - 1].into(),
            };
            spans.push(Span::new(self.text.len(), self.text.len() + text.len()));
            self.text.extend_from_slice(text.as_bytes());
        }
        self.lines.push(line);
        self.diffs.push(diff);
        Ok(())
    }
}

impl Decoder {
    fn decode(&self, block: &Block) -> Result<ChangeBatch> {
        let width = self.wanted.fields.len();
        let mut rows = Rows { text: Vec::new(), spans: vec![Vec::new(); width], lines: Vec::new(), diffs: Vec::new() };
        let mut event = Event::new(width);
        for (number, line) in lines(block) {
            let bad = |error: serde_json::Error| bad_record(&self.options, number, line, &error);
            let text = simdutf8::basic::from_utf8(line).map_err(|_| {
                Error::new(format!("{}: the text is not UTF-8", place(&self.options, number)))
                    .help("save the file as UTF-8")
            })?;
            if self.options.format == Format::Json {
                record::read_row(text, &self.names, &mut event.after.values).map_err(bad)?;
                rows.push(&event.after.values, number, 1).map_err(bad)?;
                continue;
            }
            event.read(text, &self.names).map_err(bad)?;
            let (retracts, inserts) =
                self.effects(&mut event).map_err(|error| error.context(place(&self.options, number)))?;
            if retracts {
                rows.push(&event.before.values, number, -1).map_err(bad)?;
            }
            if inserts {
                rows.push(&event.after.values, number, 1).map_err(bad)?;
            }
        }
        let column = |(field, spans): (&Field, &Vec<Span>)| {
            parse_column(field.data_type(), &rows.text, spans).map_err(|row| {
                bad_value(
                    &place(&self.options, rows.lines[row]),
                    field,
                    spans[row].text(&rows.text),
                    self.options.inferred,
                )
            })
        };
        let columns = self.wanted.fields.iter().zip(&rows.spans).map(column).collect::<Result<_>>()?;
        let changes = ChangeBatch::with_diffs(batch_of(&self.wanted.schema, columns, rows.lines.len())?, rows.diffs);
        self.wanted.check_nulls(&changes, |row| place(&self.options, rows.lines[row]))?;
        Ok(changes)
    }

    /// Whether a change event retracts its `before`, and whether it inserts its `after`.
    fn effects(&self, event: &mut Event) -> Result<(bool, bool)> {
        let is_key = &self.wanted.is_key;
        let is_keyed = is_key.contains(&true);
        let (retracts, inserts) = match event.operation.as_deref() {
            None if event.is_tombstone => (false, false),
            Some("m") => (false, false),
            Some("c" | "r") => (false, true),
            Some("u") if is_keyed => {
                let differs = |at: usize| {
                    event.before.values[at].map(|value| value.get()) != event.after.values[at].map(|value| value.get())
                };
                (event.before.is_present && (0..is_key.len()).any(|at| is_key[at] && differs(at)), true)
            }
            Some("u") => (true, true),
            Some("d") => (true, false),
            Some("t") => return Err(Error::unsupported("a Debezium truncate event")),
            Some(other) => return Err(Error::new(format!("\"{other}\" is not a Debezium operation"))),
            None => return Err(Error::new("the record has no \"op\"").help("for plain rows, use format = 'json'")),
        };
        if retracts && !event.before.is_present {
            let help =
                "declare the PRIMARY KEY, or have the database send old rows (in PostgreSQL, REPLICA IDENTITY FULL)";
            return Err(Error::new("the change has no \"before\", so its row cannot be found").help(help));
        }
        if inserts && !event.after.is_present {
            return Err(Error::new("the change has no \"after\""));
        }
        if is_keyed {
            event
                .before
                .values
                .iter_mut()
                .zip(is_key)
                .filter(|(_, is_key)| !**is_key)
                .for_each(|(value, _)| *value = None);
        }
        Ok((retracts, inserts))
    }
}
