//! Writes CSV that reads back as the same rows.

use std::fmt::Write;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use arrow::util::display::ArrayFormatter;

use crate::error::{Explained, Result};
use crate::text::escape_controls;
use crate::types::TEXT_FORMAT;

#[derive(Default)]
pub struct CsvWriter {
    /// Whether control characters are spelled out, as they must be for a terminal.
    pub escapes: bool,
}

impl CsvWriter {
    pub fn header(&self, schema: &Schema) -> String {
        let mut line = String::new();
        for field in schema.fields() {
            self.push_field(field.name(), &mut line);
            line.push(',');
        }
        line.pop();
        line + "\n"
    }

    pub fn rows(&self, batch: &RecordBatch) -> Result<String> {
        let columns = batch
            .columns()
            .iter()
            .map(|column| Ok((ArrayFormatter::try_new(column, &TEXT_FORMAT)?, column.logical_nulls())));
        let columns = columns.collect::<Result<Vec<_>, arrow::error::ArrowError>>().explained()?;
        let (mut lines, mut value) = (String::new(), String::new());
        for row in 0..batch.num_rows() {
            for (formatter, nulls) in &columns {
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    value.clear();
                    let _ = write!(value, "{}", formatter.value(row));
                    self.push_field(&value, &mut lines);
                }
                lines.push(',');
            }
            lines.pop();
            lines.push('\n');
        }
        Ok(lines)
    }

    fn push_field(&self, text: &str, line: &mut String) {
        let text = if self.escapes { escape_controls(text) } else { text.into() };
        if text.trim_ascii().is_empty() || text.contains([',', '"', '\n', '\r']) {
            let _ = write!(line, "\"{}\"", text.replace('"', "\"\""));
        } else {
            line.push_str(&text);
        }
    }
}
