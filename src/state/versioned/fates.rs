//! What has become of a version's rows since, for a writer that has been reading that version.

use arrow::array::RecordBatch;

use super::generation::Generation;
use super::write::equal_pairs;
use super::{Version, VersionedStore};
use crate::common::error::Result;
use crate::state::RowId;

/// Of the row with some primary key or, if there is no such key, of the rows with some values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Also if there was none, and is none.
    Unchanged,
    Added,
    Removed,
    /// The key has other values now.
    Replaced,
}

impl VersionedStore {
    /// What it held before its first write.
    pub fn empty_version(&self) -> Result<Version> {
        Ok(Generation::new(&self.schema, &self.account)?.version(0))
    }

    /// One for each of `rows`. It goes by values, since a compaction may have come between.
    pub fn fates_since(&self, old: &Version, rows: &RecordBatch) -> Result<Vec<Fate>> {
        let new = self.head();
        let before = self.find(old.generation(), old.mark(), rows)?;
        let after = self.find(new.generation(), new.mark(), rows)?;
        let count =
            |version: &Version, row: Option<RowId>| row.map_or(0, |row| version.generation().lives.read().count(row));
        let fate = |(&before, &after)| match count(&new, after).cmp(&count(old, before)) {
            std::cmp::Ordering::Less => Fate::Removed,
            std::cmp::Ordering::Equal => Fate::Unchanged,
            std::cmp::Ordering::Greater => Fate::Added,
        };
        let mut fates: Vec<Fate> = before.iter().zip(&after).map(fate).collect();
        if !self.has_primary_key {
            return Ok(fates);
        }
        let in_both: Vec<(usize, RowId, RowId)> =
            (0..fates.len()).filter_map(|at| Some((at, before[at]?, after[at]?))).collect();
        let old_rows: Vec<RowId> = in_both.iter().map(|&(_, before, _)| before).collect();
        let mut rest = &in_both[..];
        for batch in old.gather(&old_rows, &old.generation().all_columns())? {
            let own;
            (own, rest) = rest.split_at(batch.len());
            for &(at, ..) in own {
                fates[at] = Fate::Replaced;
            }
            let pairs = own.iter().map(|&(.., after)| after).enumerate().collect();
            for (row, _) in equal_pairs(new.generation(), &batch.rows, pairs)? {
                fates[own[row].0] = Fate::Unchanged;
            }
        }
        Ok(fates)
    }
}
