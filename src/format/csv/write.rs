//! Writes CSV that reads back as the same rows.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Schema};

use super::super::json::text_encoder;
use super::scan::NULL_ROW;
use crate::catalog::Quoting;
use crate::common::error::{Error, Result};
use crate::common::text::{escape_controls, hexadecimal, shorten};
use crate::repr::display::{Formatter, own_writer};

pub struct CsvWriter {
    pub delimiter: u8,
    pub quoting: Quoting,
    /// Whether control characters are spelled out, as they must be for a terminal.
    pub escapes_controls: bool,
    /// Whether an apostrophe goes before text that a spreadsheet would run.
    pub escapes_formulas: bool,
    /// Whether a row of NULLs is told from a blank one, which reading would skip.
    pub marks_null_rows: bool,
}

type ValueWriter<'a> = Box<dyn FnMut(usize, &mut String) -> Result<()> + 'a>;

impl CsvWriter {
    pub fn header(&self, schema: &Schema) -> Result<String> {
        let mut line = String::new();
        for field in schema.fields() {
            self.push_field(field.name(), true, &mut line)?;
            line.push(self.delimiter.into());
        }
        line.pop();
        Ok(line + "\n")
    }

    pub fn rows(&self, batch: &RecordBatch) -> Result<String> {
        let mut columns = Vec::new();
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let is_text = matches!(column.data_type(), DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
            columns.push((value_writer(field, column)?, column.logical_nulls(), is_text));
        }
        let (mut lines, mut value) = (String::new(), String::new());
        for row in 0..batch.num_rows() {
            let start = lines.len();
            for (write, nulls, is_text) in &mut columns {
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    value.clear();
                    write(row, &mut value)?;
                    self.push_field(&value, *is_text, &mut lines)?;
                }
                lines.push(self.delimiter.into());
            }
            if self.marks_null_rows && lines.len() - start == columns.len() {
                lines.insert_str(start, NULL_ROW);
            }
            lines.pop();
            lines.push('\n');
        }
        Ok(lines)
    }

    fn push_field(&self, text: &str, is_text: bool, line: &mut String) -> Result<()> {
        let mut text = if self.escapes_controls { escape_controls(text) } else { text.into() };
        let is_formula = self.escapes_formulas
            && is_text
            && (text.starts_with(['\t', '\r', '\n'])
                || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']));
        if is_formula {
            text.to_mut().insert(0, '\'');
        }
        let Some(quote) = self.quoting.quote else { return self.push_unquoted(&text, line) };
        // Any usual delimiter is quoted, so that detection cannot take it for the real one.
        let is_special = |byte: u8| {
            byte == self.delimiter || byte == quote || matches!(byte, b',' | b';' | b'|' | b'\t' | b'\n' | b'\r')
        };
        let is_padded = text.is_empty() || text.trim_ascii().len() < text.len();
        if is_formula || is_padded || text == NULL_ROW || text.bytes().any(is_special) {
            let escape = self.quoting.escape.unwrap_or(quote);
            line.push(quote.into());
            push_escaped(&text, escape, |byte| byte == quote || byte == escape, line);
            line.push(quote.into());
        } else {
            line.push_str(&text);
        }
        Ok(())
    }

    fn push_unquoted(&self, text: &str, line: &mut String) -> Result<()> {
        let ends_field = |byte: u8| byte == self.delimiter || byte == b'\n' || byte == b'\r';
        match self.quoting.escape {
            Some(escape) => push_escaped(text, escape, |byte| byte == escape || ends_field(byte), line),
            None if text.bytes().any(ends_field) => {
                let error = Error::new(format!("\"{}\" holds the delimiter or a line break", shorten(text, 60)));
                return Err(error.help("leave out quote = '', or add escape = '\\'"));
            }
            None => line.push_str(text),
        }
        Ok(())
    }
}

/// `is_special` picks only ASCII.
fn push_escaped(text: &str, escape: u8, is_special: impl Fn(u8) -> bool, line: &mut String) {
    let mut start = 0;
    for (at, _) in text.bytes().enumerate().filter(|&(_, byte)| is_special(byte)) {
        line.push_str(&text[start..at]);
        line.push(escape.into());
        start = at;
    }
    line.push_str(&text[start..]);
}

fn value_writer<'a>(field: &'a FieldRef, column: &'a ArrayRef) -> Result<ValueWriter<'a>> {
    fn infallible<'a>(mut write: impl FnMut(usize, &mut String) + 'a) -> ValueWriter<'a> {
        Box::new(move |row, out| {
            write(row, out);
            Ok(())
        })
    }
    Ok(if let Some(write) = own_writer(column)? {
        infallible(write)
    } else if let Some(texts) = column.as_string_opt::<i32>() {
        infallible(|row, out| out.push_str(texts.value(row)))
    } else if let Some(binaries) = column.as_binary_opt::<i32>() {
        infallible(|row, out| out.push_str(&hexadecimal(binaries.value(row))))
    } else if column.data_type().is_nested() {
        infallible(text_encoder(field, column)?)
    } else {
        let formatter = Formatter::new(column)?;
        Box::new(move |row, out| formatter.write(row, out))
    })
}
