//! Writes CSV that reads back as the same rows.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use arrow::util::display::ArrayFormatter;

use super::super::json::{text_encoder, writable};
use super::scan::NULL_ROW;
use crate::error::{Explained, Result};
use crate::text::{escape_controls, hexadecimal};
use crate::types::TEXT_FORMAT;

pub struct CsvWriter {
    pub delimiter: u8,
    /// Whether control characters are spelled out, as they must be for a terminal.
    pub escapes_controls: bool,
    /// Whether an apostrophe goes before text that a spreadsheet would run.
    pub escapes_formulas: bool,
    /// Whether a row of NULLs is told from a blank one, which reading would skip.
    pub marks_null_rows: bool,
}

type ValueWriter<'a> = Box<dyn FnMut(usize, &mut String) + 'a>;

impl CsvWriter {
    pub fn header(&self, schema: &Schema) -> String {
        let mut line = String::new();
        for field in schema.fields() {
            self.push_field(field.name(), true, &mut line);
            line.push(self.delimiter.into());
        }
        line.pop();
        line + "\n"
    }

    pub fn rows(&self, batch: &RecordBatch) -> Result<String> {
        let batch = writable(batch)?;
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
                    write(row, &mut value);
                    self.push_field(&value, *is_text, &mut lines);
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

    fn push_field(&self, text: &str, is_text: bool, line: &mut String) {
        let text = if self.escapes_controls { escape_controls(text) } else { text.into() };
        let is_formula = self.escapes_formulas
            && is_text
            && (text.starts_with(['\t', '\r', '\n'])
                || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']));
        // Any usual delimiter is quoted, so that detection cannot take it for the real one.
        let is_special = |byte: u8| byte == self.delimiter || b",;|\t\"\n\r".contains(&byte);
        let is_padded = text.is_empty() || text.trim_ascii().len() < text.len();
        if is_formula || is_padded || text == NULL_ROW || text.bytes().any(is_special) {
            let _ = write!(line, "\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""));
        } else {
            line.push_str(&text);
        }
    }
}

fn value_writer<'a>(field: &'a arrow::datatypes::FieldRef, column: &'a ArrayRef) -> Result<ValueWriter<'a>> {
    if let Some(binaries) = column.as_binary_opt::<i32>() {
        return Ok(Box::new(|row, out| *out += &hexadecimal(binaries.value(row))));
    }
    if column.data_type().is_nested() {
        return Ok(Box::new(text_encoder(field, column)?));
    }
    let formatter = ArrayFormatter::try_new(column, &TEXT_FORMAT).explained()?;
    Ok(Box::new(move |row, out| _ = write!(out, "{}", formatter.value(row))))
}
