//! Takes a piece's rows into a query, less those of records that are bad or late.

use arrow::array::BooleanArray;

use super::Request;
use super::provenance::note_provenance;
use super::rejects::Reject;
use super::watermark::Turn;
use crate::common::error::Result;
use crate::format::{Fault, Origin, Parsed};
use crate::repr::change::ChangeBatch;

impl Request {
    /// The rows of the records that are sound.
    pub(super) fn accept_parsed(&self, parsed: Parsed, origin: &dyn Origin, turn: Option<Turn>) -> Result<ChangeBatch> {
        let Parsed { mut changes, records, mut faults, snapshot } = parsed;
        let is_blanked = |column: usize| self.can_blank(self.wanted.positions[column]);
        let nulls = self.wanted.forbidden_nulls(&changes).filter(|(_, column, _)| !is_blanked(*column));
        faults.extend(nulls.map(|(row, column, error)| (records[row], Fault { column: Some(column), ..error.into() })));
        if let Some(time) = &self.computed_time {
            changes = time.add_to(&changes, &self.wanted, |row, error| faults.push((records[row], error.into())))?;
        }
        let reject_of = |record: u32, column, error| Reject {
            source: origin.source(),
            position: origin.position(record),
            column,
            error,
            record: origin.bytes(record),
        };
        let screen = |changes: ChangeBatch, records: &[u32]| {
            note_provenance(&changes.rows, records, origin);
            let Some(mut turn) = turn else { return Ok(changes) };
            if !snapshot.is_empty() {
                turn =
                    turn.with_unordered(records.iter().map(|record| snapshot.binary_search(record).is_ok()).collect());
            }
            let reject = |row: usize, error| self.rejects.late(reject_of(records[row], None, error));
            turn.screen(changes, |row| records[row] as usize, reject)
        };
        if faults.is_empty() {
            return screen(changes, &records);
        }
        faults.sort_by_key(|(record, _)| *record);
        faults.dedup_by_key(|(record, _)| *record);
        let is_sound = |record: &u32| faults.binary_search_by_key(record, |(bad, _)| *bad).is_err();
        let sound: BooleanArray = records.iter().map(is_sound).collect();
        for (record, Fault { column, error, is_ambiguous }) in faults {
            let column = column.map(|column| self.wanted.fields[column].name().as_str());
            let reject = reject_of(record, column, error);
            if is_ambiguous {
                return Err(reject.into_error());
            }
            self.rejects.reject(reject)?;
        }
        screen(changes.filter(&sound)?, &sound.values().set_indices().map(|row| records[row]).collect::<Vec<_>>())
    }
}
