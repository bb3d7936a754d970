//! Keeps a keyed stream's rows going past a bad value, which is an error only to the queries that read its column.
//!
//! The query that keeps those rows reads all columns. It stores NULL for a bad value, and its
//! [`Relay`] fails that column's readers before they are given the row.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, UInt32Array, new_null_array};
use arrow::compute::take;

use super::rejects::Reject;
use super::{Next, Request, Source, SourceOffset, Tether};
use crate::common::error::{Explained, Result};
use crate::format::columns::Wanted;
use crate::format::{JsonWriter, Origin, Parsed, Relay, Suspects};
use crate::repr::change::{is_directive, unavailable_flags};
use crate::repr::types::batch_of;

const MENDING_HELP: &str =
    "mend or delete the row and create the query again, or create the stream with on_error = 'skip'";

impl Request {
    /// Whether a record can be taken without its value in this column of the relation.
    pub(super) fn can_blank(&self, position: usize) -> bool {
        let Wanted { positions, is_key, event_time, .. } = &self.wanted;
        let is_in_key = positions.iter().zip(is_key).any(|(&own, &is_key)| is_key && own == position);
        self.relay.is_some() && self.wanted.is_keyed() && !is_in_key && *event_time != Some(position)
    }

    /// Reports the columns that have bad values, and gives the rows with NULL for those. `parse` reads the records again.
    pub(super) fn blank_bad_columns(
        &self,
        mut parsed: Parsed,
        origin: &dyn Origin,
        parse: impl Fn(&Wanted) -> Result<Parsed>,
    ) -> Result<Parsed> {
        let Some(relay) = &self.relay else { return Ok(parsed) };
        let mut narrowed: Option<Wanted> = None;
        let mut errors = Vec::new();
        // A record's first fault can hide its others.
        loop {
            let wanted = narrowed.as_ref().unwrap_or(&self.wanted);
            let faults = parsed.faults.iter().filter_map(|(record, of)| Some((*record, of.column?, of.error.clone())));
            let nulls = wanted.forbidden_nulls(&parsed.changes);
            let nulls = nulls.map(|(row, column, error)| (parsed.records[row], column, error));
            let mut is_sound = vec![true; wanted.positions.len()];
            for (record, column, error) in faults.chain(nulls) {
                if self.can_blank(wanted.positions[column]) && std::mem::take(&mut is_sound[column]) {
                    let reject = Reject {
                        source: origin.source(),
                        position: origin.position(record),
                        column: Some(wanted.fields[column].name()),
                        error,
                        record: &[],
                    };
                    errors.push((wanted.positions[column], reject.into_error().also_help(MENDING_HELP)));
                }
            }
            if !is_sound.contains(&false) {
                break;
            }
            let sound = wanted.only(&(0..is_sound.len()).filter(|&column| is_sound[column]).collect::<Vec<_>>())?;
            parsed = parse(&sound)?;
            narrowed = Some(sound);
        }
        let Some(narrowed) = narrowed else { return Ok(parsed) };
        let mut parsed = widened(parsed, &narrowed, &self.wanted)?;
        for (position, error) in errors {
            let blanked = self.fill_in_sound_values(&mut parsed, position, &parse)?;
            relay.note_bad_column(position, error, blanked);
        }
        Ok(parsed)
    }

    /// Reads a column that has bad values with only the key, so that no other can hide those. Gives the rows that have one.
    fn fill_in_sound_values(
        &self,
        parsed: &mut Parsed,
        position: usize,
        parse: impl Fn(&Wanted) -> Result<Parsed>,
    ) -> Result<Suspects> {
        let all = &self.wanted;
        let columns =
            |test: &dyn Fn(usize) -> bool| (0..all.positions.len()).filter(|&at| test(at)).collect::<Vec<_>>();
        let with_key = all.only(&columns(&|at| all.is_key[at] || all.positions[at] == position))?;
        let alone = parse(&with_key)?;
        let nulls = with_key.forbidden_nulls(&alone.changes).map(|(row, ..)| alone.records[row]);
        let bad_records: HashSet<u32> = alone.faults.iter().map(|(record, _)| *record).chain(nulls).collect();
        let same_row = |(row, record): (usize, &u32)| {
            let first_of = |records: &[u32]| records.partition_point(|other| other < record);
            let same = first_of(&alone.records) + row - first_of(&parsed.records);
            // A count above one says that a nested value is lacking.
            let is_sound = alone.records.get(same) == Some(record) && alone.changes.diff(same) <= 1;
            (is_sound && !bad_records.contains(record)).then_some(same as u32)
        };
        let rows: UInt32Array = parsed.records.iter().enumerate().map(same_row).collect();
        let place = |among: &Wanted| among.positions.iter().take_while(|&&other| other != position).count();
        let mut values = parsed.changes.rows.columns().to_vec();
        values[place(all)] = take(alone.changes.rows.column(place(&with_key)), &rows, None).explained()?;
        parsed.changes = parsed.changes.with_rows(batch_of(&all.schema, values, rows.len())?);
        let keys = parsed.changes.rows.project(&columns(&|at| all.is_key[at])).explained()?;
        let blanked = (0..rows.len()).filter(|&row| rows.is_null(row));
        Ok(Suspects::Keys(blanked.map(|row| JsonWriter::record(&keys, row)).collect::<Result<_>>()?))
    }
}

/// Rows of some columns as rows of them all.
fn widened(mut parsed: Parsed, some: &Wanted, all: &Wanted) -> Result<Parsed> {
    let places = all.places_of(some)?;
    let rows = parsed.changes.len();
    let mut columns: Vec<_> = all.fields.iter().map(|field| new_null_array(field.data_type(), rows)).collect();
    for (&place, values) in places.iter().zip(parsed.changes.rows.columns()) {
        columns[place] = values.clone();
    }
    let mut changes = parsed.changes.with_rows(batch_of(&all.schema, columns, rows)?);
    // The bit that says a nested value is lacking depends on the columns before it.
    let [old, new] = [some, all].map(|of| unavailable_flags(of.fields.iter().map(|field| field.data_type())));
    let moved: Vec<(i64, i64)> = old.iter().zip(&places).filter_map(|(old, &place)| old.zip(new[place])).collect();
    let recount = |diff: i64| match diff > 1 && !is_directive(diff) {
        true => moved.iter().filter(|(old, _)| diff & old != 0).fold(1, |diff, (_, new)| diff | new),
        false => diff,
    };
    if changes.diffs.is_some() {
        changes = changes.recounted(changes.all_diffs().into_iter().map(recount).collect())?;
    }
    for (_, fault) in &mut parsed.faults {
        fault.column = fault.column.map(|column| places[column]);
    }
    Ok(Parsed { changes, ..parsed })
}

/// A source whose offsets also say which columns have gone bad.
pub(super) struct WithBadColumns {
    pub source: Box<dyn Source>,
    pub relay: Arc<Relay>,
}

impl Source for WithBadColumns {
    fn next(&mut self) -> Result<Next> {
        self.source.next()
    }

    fn progress(&self) -> f64 {
        self.source.progress()
    }

    fn tether(&self) -> Option<Arc<Tether>> {
        self.source.tether()
    }

    fn source_offset(&self) -> SourceOffset {
        SourceOffset { bad_columns: self.relay.bad_columns(), ..self.source.source_offset() }
    }
}
