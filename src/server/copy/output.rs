//! `COPY ... TO STDOUT`.

use arrow::array::RecordBatch;
use bytes::{BufMut, Bytes, BytesMut};
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};

use super::options::{CopyOptions, Direction, Format, Header};
use super::{CONTROL_LETTERS, CONTROLS, END_MARKER, SIGNATURE, TRAILER};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::format::JsonWriter;
use crate::server::connection::Connection;
use crate::server::cursor::{Cursor, Patience};
use crate::server::wire::Wire;
use crate::server::{Outcome, types};
use crate::session::Session;
use crate::sql::{CopyValue, Name, Select};

/// A COPY whose query has started.
pub(in crate::server) struct CopyOut {
    options: CopyOptions,
    cursor: Cursor,
}

impl CopyOut {
    pub(in crate::server) fn start(
        session: &mut Session,
        select: &Select,
        options: &[(Name, CopyValue)],
    ) -> Result<Self> {
        let cursor = Cursor::from(session.select(select)?);
        if cursor.schema.fields().len() > i16::MAX as usize {
            return Err(Error::new(format!("a result has at most {} columns", i16::MAX)).of(SqlState::OverLimit));
        }
        Ok(Self { options: CopyOptions::parse(options, Direction::Out, &cursor.schema)?, cursor })
    }
}

struct RowWriter {
    options: CopyOptions,
    /// The binary format's header. It goes with the first row, as some drivers expect.
    header: BytesMut,
}

impl RowWriter {
    fn new(options: CopyOptions) -> Self {
        let mut header = BytesMut::new();
        if options.format == Format::Binary {
            header.put_slice(SIGNATURE);
            // No flags, and no extension.
            header.put_u64(0);
        }
        Self { options, header }
    }

    fn push_quoted(&self, value: &[u8], line: &mut BytesMut) {
        let CopyOptions { quote, escape, .. } = self.options;
        line.put_u8(quote);
        for &byte in value {
            line.put_bytes(escape, usize::from(byte == quote || byte == escape));
            line.put_u8(byte);
        }
        line.put_u8(quote);
    }

    fn push_value(&self, value: &[u8], is_quoted: bool, line: &mut BytesMut) {
        let CopyOptions { format, delimiter, quote, ref null, .. } = self.options;
        if format == Format::Csv {
            let is_special = |byte: &u8| [delimiter, quote, b'\r', b'\n'].contains(byte);
            let is_marker = value == END_MARKER && self.options.force_quote.len() == 1;
            return match is_quoted || is_marker || value == null.as_bytes() || value.iter().any(is_special) {
                true => self.push_quoted(value, line),
                false => line.put_slice(value),
            };
        }
        for &byte in value {
            match CONTROLS.iter().position(|&control| control == byte) {
                Some(at) => line.put_slice(&[b'\\', CONTROL_LETTERS[at]]),
                None if byte == b'\\' || byte == delimiter => line.put_slice(&[b'\\', byte]),
                None => line.put_u8(byte),
            }
        }
    }

    /// `value` puts a column's text in the buffer, and tells whether it has any. `are_quoted` is by column.
    fn line(
        &self,
        are_quoted: &[bool],
        mut value: impl FnMut(usize, &mut BytesMut) -> Result<bool>,
    ) -> Result<CopyData> {
        let (mut line, mut text) = (BytesMut::new(), BytesMut::new());
        for (column, &is_quoted) in are_quoted.iter().enumerate() {
            line.put_bytes(self.options.delimiter, usize::from(column > 0));
            text.clear();
            match value(column, &mut text)? {
                true => self.push_value(&text, is_quoted, &mut line),
                false => line.put_slice(self.options.null.as_bytes()),
            }
        }
        line.put_u8(b'\n');
        Ok(CopyData::new(line.freeze()))
    }

    fn binary_row(&mut self, count: i16, writers: &[types::Writer], row: usize) -> Result<CopyData> {
        let mut message = std::mem::take(&mut self.header);
        message.put_i16(count);
        writers.iter().try_for_each(|writer| writer.write_with_length(row, &mut message))?;
        Ok(CopyData::new(message.freeze()))
    }

    /// Clients expect a message for each row.
    fn send_rows(&mut self, batch: &RecordBatch, wire: &mut Wire) -> Outcome {
        if self.options.format == Format::Json {
            let lines = Bytes::from(JsonWriter::new(batch.schema_ref()).lines(batch)?);
            let mut lines_of = lines.split_inclusive(|&byte| byte == b'\n');
            return lines_of.try_for_each(|line| wire.send(&CopyData::new(lines.slice_ref(line))));
        }
        let is_binary = self.options.format == Format::Binary;
        let writers = batch.columns().iter().map(|it| types::Writer::new(it, &types::of(it.data_type()), is_binary));
        let writers = writers.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            wire.send(&match is_binary {
                true => self.binary_row(writers.len() as i16, &writers, row)?,
                false => self.line(&self.options.force_quote, |column, text| writers[column].write(row, text))?,
            })?;
        }
        Ok(())
    }
}

impl Connection {
    pub(in crate::server) async fn copy_out(&mut self, CopyOut { options, mut cursor }: CopyOut) -> Outcome<String> {
        let fields = cursor.schema.fields();
        let columns = if options.format == Format::Json { 1 } else { fields.len() };
        let is_binary = options.format == Format::Binary;
        self.wire.send(&CopyOutResponse::new(is_binary.into(), columns as i16, vec![is_binary.into(); columns]))?;
        let mut writer = RowWriter::new(options);
        if writer.options.header == Header::Present {
            self.wire.send(&writer.line(&vec![false; columns], |column, text| {
                text.put_slice(fields[column].name().as_bytes());
                Ok(true)
            })?)?;
        }
        let poured =
            self.pour(&mut cursor, None, Patience::ForAll, |batch, wire| writer.send_rows(batch, wire)).await?;
        if is_binary {
            self.wire.send(&writer.binary_row(TRAILER, &[], 0)?)?;
        }
        self.wire.send(&CopyDone::new())?;
        Ok(format!("COPY {}", poured.rows))
    }
}
