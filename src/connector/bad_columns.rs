//! Keeps a keyed stream's rows going past a bad value, which is an error only to the queries that read its column.
//!
//! The query that keeps those rows reads all columns. It stores NULL in one that has gone bad, and its
//! [`Relay`] fails that column's readers before they are given the row.

use std::sync::Arc;

use arrow::array::new_null_array;

use super::rejects::{Reject, SKIPPING_HELP};
use super::{Next, Request, Source, SourceOffset, Tether};
use crate::common::error::Result;
use crate::format::columns::Wanted;
use crate::format::{Origin, Parsed, Relay};
use crate::repr::change::{is_directive, unavailable_flags};
use crate::repr::types::batch_of;

impl Request {
    /// Whether a record can be taken without its value in this column of the relation.
    pub(super) fn can_blank(&self, position: usize) -> bool {
        let Wanted { positions, is_key, event_time, .. } = &self.wanted;
        let is_in_key = positions.iter().zip(is_key).any(|(&own, &is_key)| is_key && own == position);
        self.relay.is_some() && self.wanted.is_keyed() && !is_in_key && *event_time != Some(position)
    }

    /// Reports the columns that have bad values, and gives the rows with NULL in those. `parse` reads the records again.
    pub(super) fn blank_bad_columns(
        &self,
        mut parsed: Parsed,
        origin: &dyn Origin,
        parse: impl Fn(&Wanted) -> Result<Parsed>,
    ) -> Result<Parsed> {
        let Some(relay) = &self.relay else { return Ok(parsed) };
        let mut narrowed: Option<Wanted> = None;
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
                    relay.note_bad_column(wanted.positions[column], reject.into_error().also_help(SKIPPING_HELP));
                }
            }
            if !is_sound.contains(&false) {
                return match &narrowed {
                    Some(narrowed) => widened(parsed, narrowed, &self.wanted),
                    None => Ok(parsed),
                };
            }
            let sound = wanted.only(&(0..is_sound.len()).filter(|&column| is_sound[column]).collect::<Vec<_>>())?;
            parsed = parse(&sound)?;
            narrowed = Some(sound);
        }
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
