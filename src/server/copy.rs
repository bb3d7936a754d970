//! `COPY ... TO STDOUT`, in PostgreSQL's text and CSV formats, or as JSON Lines.

use arrow::array::RecordBatch;
use bytes::{BufMut, Bytes, BytesMut};
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};

use super::connection::Connection;
use super::cursor::{Cursor, Patience};
use super::wire::Wire;
use super::{Outcome, types};
use crate::catalog::{boolean, choice, invalid};
use crate::common::error::{Error, Result};
use crate::format::JsonWriter;
use crate::session::Session;
use crate::sql::{Name, OptionValue, Select};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Text,
    Csv,
    Json,
}

struct CopyFormat {
    format: Format,
    has_header: bool,
    delimiter: u8,
    null: String,
}

impl CopyFormat {
    fn parse(options: &[(Name, OptionValue)]) -> Result<Self> {
        const KEYS: [&str; 4] = ["format", "header", "delimiter", "null"];
        let given = |key: &str| options.iter().rfind(|(name, _)| name.text == key).map(|(_, value)| value);
        let formats = [("text", Format::Text), ("csv", Format::Csv), ("json", Format::Json)];
        let format = given("format").map_or(Ok(Format::Text), |value| choice("format", value, &formats))?;
        let known = if format == Format::Json { &KEYS[..1] } else { &KEYS[..] };
        if let Some((key, _)) = options.iter().find(|(key, _)| !known.contains(&key.text.as_str())) {
            let error = Error::new(format!("this COPY has no option `{key}`")).at(key.span);
            return Err(error.help(format!("its options are {}", known.join(", "))));
        }
        let (delimiter, null) = if format == Format::Csv { (b',', "") } else { (b'\t', "\\N") };
        let delimiter = given("delimiter").map_or(Ok(delimiter), |value| match value.text.as_bytes() {
            [byte] if !byte.is_ascii_alphanumeric() && !b"\\\".\r\n".contains(byte) => Ok(*byte),
            _ => Err(invalid("delimiter", value, "one character, such as a comma, a tab or |")),
        })?;
        if let Some(null) = given("null").filter(|null| null.text.contains(['\r', '\n', '"', delimiter.into()])) {
            return Err(invalid("null", null, "text with no delimiter, quote or line break"));
        }
        Ok(Self {
            format,
            has_header: given("header").map_or(Ok(false), |value| boolean("header", value))?,
            delimiter,
            null: given("null").map_or(null, |null| &null.text).to_owned(),
        })
    }

    fn push_value(&self, value: &[u8], line: &mut BytesMut) {
        if self.format == Format::Csv {
            // A line of `\.` alone would end the data.
            let is_special = |byte: &u8| *byte == self.delimiter || b"\"\r\n".contains(byte);
            if value != self.null.as_bytes() && value != b"\\." && !value.iter().any(is_special) {
                return line.put_slice(value);
            }
            line.put_u8(b'"');
            value.iter().for_each(|&byte| line.put_bytes(byte, if byte == b'"' { 2 } else { 1 }));
            return line.put_u8(b'"');
        }
        for &byte in value {
            match b"\x08\x0c\n\r\t\x0b".iter().position(|&control| control == byte) {
                Some(at) => line.put_slice(&[b'\\', b"bfnrtv"[at]]),
                None if byte == b'\\' || byte == self.delimiter => line.put_slice(&[b'\\', byte]),
                None => line.put_u8(byte),
            }
        }
    }

    /// `value` puts a column's text in the buffer, and tells whether it has any.
    fn line(&self, columns: usize, mut value: impl FnMut(usize, &mut BytesMut) -> Result<bool>) -> Result<CopyData> {
        let (mut line, mut text) = (BytesMut::new(), BytesMut::new());
        for column in 0..columns {
            line.put_bytes(self.delimiter, usize::from(column > 0));
            text.clear();
            match value(column, &mut text)? {
                true => self.push_value(&text, &mut line),
                false => line.put_slice(self.null.as_bytes()),
            }
        }
        line.put_u8(b'\n');
        Ok(CopyData::new(line.freeze()))
    }

    /// Clients expect a message for each row.
    fn send_rows(&self, batch: &RecordBatch, wire: &mut Wire) -> Outcome {
        if self.format == Format::Json {
            let lines = Bytes::from(JsonWriter::new(batch.schema_ref()).lines(batch)?);
            let mut lines_of = lines.split_inclusive(|&byte| byte == b'\n');
            return lines_of.try_for_each(|line| wire.send(&CopyData::new(lines.slice_ref(line))));
        }
        let writers = batch.columns().iter().map(|it| types::Writer::new(it, &types::of(it.data_type()), false));
        let writers = writers.collect::<Result<Vec<_>>>()?;
        (0..batch.num_rows())
            .try_for_each(|row| wire.send(&self.line(writers.len(), |column, text| writers[column].write(row, text))?))
    }
}

/// A COPY whose query has started.
pub(super) struct CopyOut {
    layout: CopyFormat,
    cursor: Cursor,
}

impl CopyOut {
    pub(super) fn start(session: &Session, select: &Select, options: &[(Name, OptionValue)]) -> Result<Self> {
        Ok(Self { layout: CopyFormat::parse(options)?, cursor: session.select(select)?.into() })
    }
}

impl Connection {
    pub(super) async fn copy_out(&mut self, CopyOut { layout, mut cursor }: CopyOut) -> Outcome<String> {
        let fields = cursor.schema.fields();
        let columns = if layout.format == Format::Json { 1 } else { fields.len() };
        self.wire.send(&CopyOutResponse::new(0, columns as i16, vec![0; columns]))?;
        if layout.has_header {
            self.wire.send(&layout.line(columns, |column, text| {
                text.put_slice(fields[column].name().as_bytes());
                Ok(true)
            })?)?;
        }
        let poured =
            self.pour(&mut cursor, None, Patience::ForAll, |batch, wire| layout.send_rows(batch, wire)).await?;
        self.wire.send(&CopyDone::new())?;
        Ok(format!("COPY {}", poured.rows))
    }
}
