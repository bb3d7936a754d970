//! Prints rows as a table, as CSV or as JSON.

use std::io::{IsTerminal, stdout};

use super::runner::Stop;
use super::table::Table;
use crate::catalog::Quoting;
use crate::format::{CsvWriter, JsonWriter};
use crate::session::Rows;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    /// Aligned, for people
    Table,
    /// With a header line
    Csv,
    /// One object a row
    Json,
}

pub(super) struct OutputStyle {
    pub format: Format,
    /// Whether a table has one line for each value.
    pub expanded: bool,
}

pub(super) type Writer<'a> = &'a mut dyn FnMut(&str) -> Result<(), Stop>;

impl OutputStyle {
    pub(super) fn print(&self, mut rows: Rows, write: Writer) -> Result<(), Stop> {
        let schema = rows.schema();
        match self.format {
            Format::Table => Table::new(&schema, self.expanded).print(rows, write),
            Format::Json => {
                let json = JsonWriter::new(&schema);
                rows.try_for_each(|batch| write(&json.lines(&batch?)?))
            }
            Format::Csv => {
                let csv = CsvWriter {
                    delimiter: b',',
                    quoting: Quoting::default(),
                    escapes_controls: stdout().is_terminal(),
                    escapes_formulas: false,
                    marks_null_rows: false,
                };
                // A finite query that fails at once prints nothing, not even its header.
                let first = if rows.is_continuous() { None } else { rows.next().transpose()? };
                write(&csv.header(&schema)?)?;
                first.into_iter().map(Ok).chain(rows).try_for_each(|batch| write(&csv.rows(&batch?)?))
            }
        }
    }
}
