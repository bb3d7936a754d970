//! Saves the partitions' rows as they came, and what stands for those that have been dropped.

use std::sync::Arc;

use arrow::array::{Array, AsArray, ListArray};
use arrow::datatypes::UInt64Type;

use super::Over;
use super::progress::Folded;
use crate::common::error::{Error, Result};
use crate::exec::epochwise::EpochLogic;
use crate::exec::stateful::StatefulOperator;
use crate::exec::timeline::Moment;
use crate::plan::Emit;
use crate::repr::change::{ChangeBatch, rows_that_fit};
use crate::repr::types::{batch_of, schema_of};
use crate::state::{Frame, Frames, frames_of};

/// A row with a partition's key, and then a list of words.
const FOLDED: u32 = 1;
const SAVED_BATCH_ROWS: usize = 8192;

impl Over {
    fn restore_folded(&mut self, saved: &ChangeBatch) -> Result<()> {
        let malformed = || Error::new("its summaries are not those of this window");
        let lists = saved.rows.columns().last().and_then(|last| last.as_list_opt::<i32>()).ok_or_else(malformed)?;
        let (write_key, mut key) = (self.calls.encoding.partition_keys(&saved.rows)?, Vec::new());
        for row in 0..saved.len() {
            write_key(row, &mut key);
            let words = lists.value(row);
            let folded = words.as_primitive_opt::<UInt64Type>().and_then(|words| Folded::from_words(words.values()));
            self.partitions.entry(key[..].into()).or_default().progress.folded = folded.ok_or_else(malformed)?;
        }
        Ok(())
    }
}

impl StatefulOperator for Over {
    fn save(&self) -> Result<Frames> {
        let (encoding, mut frames) = (&self.calls.encoding, Vec::new());
        let rows: Vec<_> = self.partitions.values().flat_map(|partition| partition.rows.all()).collect();
        let mut rest = &rows[..];
        while !rest.is_empty() {
            let (own, later) = rest.split_at(rows_that_fit(rest.len().min(SAVED_BATCH_ROWS), |at| rest[at].0.len()));
            let decoded = encoding.decode(own.iter().map(|(bytes, _)| &***bytes))?;
            frames
                .push(Frame::changes(ChangeBatch::with_diffs(decoded, own.iter().map(|(_, count)| *count).collect())));
            rest = later;
        }
        let folded: Vec<_> =
            self.partitions.iter().filter(|(_, partition)| partition.progress.folded.rows > 0).collect();
        for own in folded.chunks(SAVED_BATCH_ROWS) {
            let mut columns = encoding.decode_partitions(&own.iter().map(|(key, _)| &key[..]).collect::<Vec<_>>())?;
            let words =
                own.iter().map(|(_, partition)| Some(partition.progress.folded.to_words().into_iter().map(Some)));
            columns.push(Arc::new(ListArray::from_iter_primitive::<UInt64Type, _, _>(words)));
            let schema = schema_of(columns.iter().map(|column| ("", column.data_type().clone())));
            frames.push(Frame::Rows(FOLDED, ChangeBatch::inserts(batch_of(&schema, columns, own.len())?)));
        }
        Ok(frames_of(frames))
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        match frame.into_rows()? {
            (FOLDED, saved) => self.restore_folded(&saved),
            (_, changes) => self.absorb(changes).map(drop),
        }
    }

    fn resume(&mut self, now: &Moment) -> Result<()> {
        self.mark = self.calls.plan.progress.map_or(self.mark, |progress| now.of(progress.mark));
        std::mem::take(&mut self.changed).iter().try_for_each(|key| self.settle(key))
    }

    fn saved_rows(&self) -> Option<usize> {
        let is_fleeting = self.calls.plan.emit == Emit::OnClose && self.calls.plan.progress.is_none();
        (!is_fleeting).then_some(self.footprint.entries + self.partitions.len())
    }
}
