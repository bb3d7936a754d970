//! Aligned tables. On a terminal they are made to fit; anywhere else no value is cut.

use std::io::stdout;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::output::Writer;
use super::runner::Stop;
use crate::common::error::Result;
use crate::common::text::{escape_controls, plural};
use crate::repr::display::Formatter;
use crate::session::Rows;

/// A finite result's columns are sized from this many rows. Later rows can still widen them.
const ROWS_FOR_WIDTHS: usize = 2000;
const MIN_COLUMN_WIDTH: usize = 8;
/// What a column of a continuous result starts with, since its values are not known yet.
const STREAMING_WIDTH: usize = 10;
const GAP: &str = " │ ";

type Cells = Vec<String>;

pub(super) struct Table {
    names: Cells,
    is_number: Vec<bool>,
    /// What each column needs, and the part of that which is its values'.
    needed: Vec<(usize, usize)>,
    terminal_width: Option<usize>,
    expanded: bool,
    /// The widths under the last header that was printed.
    widths: Vec<usize>,
    rows: u64,
}

impl Table {
    pub(super) fn new(schema: &Schema, expanded: bool) -> Self {
        let names: Cells = schema.fields().iter().map(|field| escape_controls(field.name()).into_owned()).collect();
        Self {
            is_number: schema.fields().iter().map(|field| field.data_type().is_numeric()).collect(),
            needed: names.iter().map(|name| (name.width(), 0)).collect(),
            terminal_width: terminal_size::terminal_size_of(stdout()).map(|(width, _)| usize::from(width.0)),
            names,
            expanded,
            widths: Vec::new(),
            rows: 0,
        }
    }

    pub(super) fn print(mut self, rows: Rows, write: Writer) -> Result<(), Stop> {
        let (mut held, is_continuous) = (Vec::new(), rows.is_continuous());
        if is_continuous {
            self.needed
                .iter_mut()
                .skip(usize::from(rows.has_diffs()))
                .for_each(|(all, _)| *all = STREAMING_WIDTH.max(*all));
        }
        for batch in rows {
            held.extend(cells_of(&batch?)?);
            if is_continuous || self.rows > 0 || held.len() >= ROWS_FOR_WIDTHS {
                write(&self.lines(&std::mem::take(&mut held)))?;
            }
        }
        let mut last = self.lines(&held);
        let hidden = self.names.len() - self.widths.len();
        let hidden = if hidden == 0 || self.expanded {
            String::new()
        } else {
            format!(", {} not shown: \\x shows all", plural(hidden as u64, "column"))
        };
        last += &format!("({}{hidden})\n", plural(self.rows, "row"));
        write(&last)
    }

    fn lines(&mut self, rows: &[Cells]) -> String {
        if self.expanded {
            return rows.iter().map(|cells| self.record(cells)).collect();
        }
        for cells in rows {
            for ((all, values), cell) in self.needed.iter_mut().zip(cells) {
                (*all, *values) = (cell.width().max(*all), cell.width().max(*values));
            }
        }
        let mut text = String::new();
        let widths = self.fitted_widths();
        if widths.len() != self.widths.len() {
            let rule: Vec<String> = widths.iter().map(|&width| "─".repeat(width)).collect();
            text = format!("{}─{}─\n", self.line(&self.names, &widths), rule.join("─┼─"));
        }
        rows.iter().for_each(|cells| text += &self.line(cells, &widths));
        (self.widths, self.rows) = (widths, self.rows + rows.len() as u64);
        text
    }

    /// Narrows the widest columns, never so far as to cut a number, and then leaves out the last.
    fn fitted_widths(&self) -> Vec<usize> {
        let mut widths: Vec<usize> = self.needed.iter().map(|(all, _)| *all).collect();
        let Some(room) = self.terminal_width else { return widths };
        let least =
            |at: usize| widths[at].min(MIN_COLUMN_WIDTH).max(if self.is_number[at] { self.needed[at].1 } else { 0 });
        let mut least: Vec<usize> = (0..widths.len()).map(least).collect();
        let total = |widths: &[usize]| widths.iter().map(|width| width + GAP.width()).sum::<usize>().saturating_sub(1);
        while least.len() > 1 && total(&least) > room {
            least.pop();
        }
        widths.truncate(least.len());
        widths.iter_mut().zip(&least).for_each(|(width, least)| *width = room.max(*least).min(*width));
        while total(&widths) > room {
            let Some(widest) = (0..widths.len()).filter(|&at| widths[at] > least[at]).max_by_key(|&at| widths[at])
            else {
                break;
            };
            widths[widest] -= 1;
        }
        widths
    }

    fn line(&self, cells: &[String], widths: &[usize]) -> String {
        let cell = |(at, &width): (usize, &usize)| {
            let text = cut(&cells[at], width);
            let padding = " ".repeat(width.saturating_sub(text.width()));
            if self.is_number[at] { padding + &text } else { text + &padding }
        };
        format!(" {}\n", widths.iter().enumerate().map(cell).collect::<Vec<_>>().join(GAP).trim_end())
    }

    fn record(&mut self, cells: &[String]) -> String {
        self.rows += 1;
        let width = self.names.iter().map(|name| name.width()).max().unwrap_or(0);
        let line =
            |(name, cell): (&String, &String)| format!("{name}{}{GAP}{cell}\n", " ".repeat(width - name.width()));
        format!("── row {} ──\n{}", self.rows, self.names.iter().zip(cells).map(line).collect::<String>())
    }
}

/// At most `width` columns of `text`, ending in an ellipsis where it was cut.
pub(super) fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

fn cells_of(batch: &RecordBatch) -> Result<Vec<Cells>> {
    let columns = batch.columns().iter().map(|column| Formatter::new(column)).collect::<Result<Vec<_>>>()?;
    let row = |row: usize| columns.iter().map(|column| Ok(escape_controls(&column.text(row)?).into_owned())).collect();
    (0..batch.num_rows()).map(row).collect()
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::*;

    #[test]
    fn a_narrow_terminal_cuts_text_and_then_drops_columns_but_never_cuts_a_number() {
        let schema =
            crate::repr::types::schema_of([("note", DataType::Utf8), ("n", DataType::Int64), ("last", DataType::Utf8)]);
        let mut table = Table { terminal_width: Some(28), ..Table::new(&schema, false) };
        let text =
            table.lines(&[["日本語のとても長いテキスト", "123456789012", "end of the row"].map(String::from).to_vec()]);
        assert_eq!(text, " note        │            n\n─────────────┼──────────────\n 日本語のと… │ 123456789012\n");
    }
}
