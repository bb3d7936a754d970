//! Applies a batch of a keyed table's changes, of which only the last under each key is stored.
//!
//! An update is a delete of the old key and an insert of the new row. It does not send the TOASTed values that it leaves
//! alone, so those are traced back: to an earlier row of the batch, or to the stored one.

use std::collections::HashMap;
use std::mem::replace;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave;

use crate::common::error::{Explained, Result};
use crate::plan::Matching;
use crate::repr::change::take_rows;
use crate::repr::types::batch_of;
use crate::state::{KeyEncoder, KeyTable, RowId, Write};

/// So many stored rows are read at once for their values, which are large.
const INHERITING_ROWS: usize = 64;

pub(super) enum Event {
    Delete,
    /// It takes these columns from the row that the event before it has deleted.
    Insert {
        unchanged: Vec<usize>,
    },
    /// It is for a row that plait cannot hold.
    SetAside,
}

impl Event {
    pub(super) fn count(&self) -> i64 {
        match self {
            Self::Delete => -1,
            Self::Insert { .. } => 1,
            Self::SetAside => 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Nowhere,
    Stored(RowId),
    InBatch(usize),
}

/// By row of the batch, where the values that it was not sent are.
type Origins = HashMap<usize, Vec<(usize, Place)>>;

/// Tells whether every change found the table as it expected. One that does not still takes effect, unless it lacks values.
pub(super) fn apply_by_key(write: &mut Write, key: &[usize], rows: &RecordBatch, events: &[Event]) -> Result<bool> {
    let parts: Vec<ArrayRef> = key.iter().map(|&column| rows.column(column).clone()).collect();
    let encoder = KeyEncoder::new(parts.iter().map(|part| (part.data_type(), Matching::NotDistinct)))?;
    let numbers = KeyTable::default().number(&encoder.encode(&parts, rows.num_rows())?);
    let stored = write.find(rows)?;

    let mut places = vec![None; events.len()];
    let (mut origins, mut dying, mut deleted, mut fits) = (Origins::new(), Vec::new(), Place::Nowhere, true);
    for (row, event) in events.iter().enumerate() {
        let place = places[numbers[row] as usize].get_or_insert(stored[row].map_or(Place::Nowhere, Place::Stored));
        let predecessor = replace(&mut deleted, Place::Nowhere);
        let replaced = match event {
            Event::SetAside => continue,
            Event::Delete => {
                deleted = replace(place, Place::Nowhere);
                fits &= deleted != Place::Nowhere;
                deleted
            }
            Event::Insert { unchanged } if !unchanged.is_empty() && predecessor == Place::Nowhere => {
                fits = false;
                replace(place, Place::Nowhere)
            }
            Event::Insert { unchanged } => {
                if !unchanged.is_empty() {
                    origins.insert(
                        row,
                        unchanged.iter().map(|&column| (column, origin(&origins, predecessor, column))).collect(),
                    );
                }
                fits &= *place == Place::Nowhere;
                replace(place, Place::InBatch(row))
            }
        };
        if let Place::Stored(row) = replaced {
            dying.push(row);
        }
    }
    write.remove(&dying);

    let survivors =
        places.into_iter().filter_map(|place| if let Place::InBatch(row) = place? { Some(row) } else { None });
    let (inheriting, whole): (Vec<usize>, Vec<usize>) = survivors.partition(|row| origins.contains_key(row));
    write.append(take_rows(rows, &whole.into_iter().map(|row| row as u32).collect::<Vec<_>>())?)?;
    for some in inheriting.chunks(INHERITING_ROWS) {
        write.append(completed(write, rows, some, &origins)?)?;
    }
    Ok(fits)
}

/// Where the row at `place` has a column's value.
fn origin(origins: &Origins, place: Place, column: usize) -> Place {
    let Place::InBatch(row) = place else { return place };
    origins.get(&row).into_iter().flatten().find(|(own, _)| *own == column).map_or(place, |(_, origin)| *origin)
}

/// These rows of the batch, with all their values.
fn completed(write: &Write, rows: &RecordBatch, wanted: &[usize], origins: &Origins) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (column, own) in rows.columns().iter().enumerate() {
        let places: Vec<Place> = wanted.iter().map(|&row| origin(origins, Place::InBatch(row), column)).collect();
        let stored = places.iter().filter_map(|place| if let Place::Stored(row) = place { Some(*row) } else { None });
        let gathered = write.gather(&stored.collect::<Vec<_>>(), column)?;
        let mut in_store =
            (1..).zip(&gathered).flat_map(|(array, values)| (0..values.len()).map(move |row| (array, row)));
        let index = |place: &Place| if let Place::InBatch(row) = place { Some((0, *row)) } else { in_store.next() };
        let indices: Vec<(usize, usize)> = places.iter().filter_map(index).collect();
        let arrays: Vec<_> = [own].into_iter().chain(&gathered).map(AsRef::as_ref).collect();
        columns.push(interleave(&arrays, &indices).explained()?);
    }
    batch_of(&rows.schema(), columns, wanted.len())
}
