//! Saves the rows that one query owns of one input. So each query has a checkpoint of its own, and needs no other to be
//! restored.

use std::sync::{Arc, Weak};

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;

use super::attachment::SharedJoinHandle;
use super::rows::SharedRows;
use crate::common::error::{Error, Result};
use crate::repr::change::ChangeBatch;
use crate::repr::time::END;
use crate::repr::types::{batch_of, schema_of};
use crate::state::{Checkpointable, Frame, Frames, RowId, Snapshot, View};
use crate::stats::bit;

pub(super) struct SavedRows {
    pub handle: Weak<SharedJoinHandle>,
    pub input: usize,
}

impl SavedRows {
    fn handle(&self) -> Result<Arc<SharedJoinHandle>> {
        self.handle.upgrade().ok_or_else(Error::interrupted)
    }

    fn needed_rows(&self, handle: &SharedJoinHandle, shared: &SharedRows) -> Vec<RowId> {
        let mut rows = shared.keys.rows_in(0, handle.own.floors()[self.input]..END, View::New);
        rows.retain(|&row| shared.owners(row) & bit(handle.own.slot) != 0);
        rows
    }
}

impl Checkpointable for SavedRows {
    fn rows(&self) -> usize {
        self.handle().map_or(0, |handle| self.needed_rows(&handle, &handle.join.inputs.read()[self.input]).len())
    }

    fn unsaved(&self) -> Option<usize> {
        let handle = self.handle.upgrade()?;
        let inputs = handle.join.inputs.read();
        inputs[self.input].tenants[handle.own.slot].unsaved.as_ref().map(Vec::len)
    }

    fn capture(&self, whole: bool) -> Result<Frames> {
        let handle = self.handle()?;
        let shared = &mut handle.join.inputs.write()[self.input];
        // The slot of a query that has been shed may be another's by now.
        if handle.own.outbox.is_closed() {
            return Err(Error::interrupted());
        }
        let unsaved = shared.tenants[handle.own.slot].unsaved.replace(Vec::new());
        let rows = unsaved.filter(|_| !whole).unwrap_or_else(|| self.needed_rows(&handle, shared));
        let values = shared.tenants[handle.own.slot].columns.iter().map(|id| shared.columns[id].snapshot(&rows));
        let mut parts: Vec<Snapshot> = values.collect();
        parts.insert(0, shared.keys.snapshot_rows(rows));
        let mut parts: Vec<_> = parts.into_iter().map(|snapshot| (snapshot, None)).collect();
        Ok(Box::new(
            std::iter::from_fn(move || side_by_side(&mut parts).transpose()).map(|rows| rows.map(Frame::changes)),
        ))
    }

    fn restore(&self, frames: Frames) -> Result<()> {
        let handle = self.handle()?;
        let (join, slot) = (&handle.join, handle.own.slot);
        let types = {
            let shared = &join.inputs.read()[self.input];
            let keys = shared.keys.schema().fields().iter().map(|field| field.data_type().clone());
            let values = handle.own.join().inputs[self.input].values.iter().map(|value| value.data_type.clone());
            schema_of(keys.chain(values).map(|data_type| ("", data_type)))
        };
        for frame in frames {
            let (_, saved) = frame?.into_rows()?;
            let changes = ChangeBatch::inserts(batch_of(&types, saved.rows.columns().to_vec(), saved.len())?);
            join.write_when_still(|inputs| match handle.own.outbox.is_closed() {
                true => Ok(()),
                false => inputs[self.input].add(slot, &changes, None),
            })?;
            join.account.check()?;
        }
        join.inputs.write()[self.input].tenants[slot].unsaved = Some(Vec::new());
        Ok(())
    }
}

/// The next rows, from snapshots of their columns that give batches of different lengths. Each has what is left of its
/// last batch beside it.
fn side_by_side(parts: &mut [(Snapshot, Option<ChangeBatch>)]) -> Result<Option<ChangeBatch>> {
    let mut batches = Vec::new();
    for (snapshot, rest) in parts.iter_mut() {
        match rest.take().map(Ok).or_else(|| snapshot.next()) {
            Some(batch) => batches.push(batch?),
            None => return Ok(None),
        }
    }
    let len = batches.iter().map(ChangeBatch::len).min().unwrap_or(0);
    let mut columns: Vec<ArrayRef> = Vec::new();
    for (batch, (_, rest)) in batches.into_iter().zip(parts) {
        columns.extend(batch.slice(0, len).rows.columns().iter().cloned());
        *rest = (batch.len() > len).then(|| batch.slice(len, batch.len() - len));
    }
    let schema: SchemaRef = schema_of(columns.iter().map(|column| ("", column.data_type().clone())));
    Ok(Some(ChangeBatch::inserts(batch_of(&schema, columns, len)?)))
}
