//! One partition's rows, in order, each with its count.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::exec::StateSize;

/// What a row's entry and its allocation take beyond its own bytes.
const ENTRY_OVERHEAD: usize = 56;
/// Up to here a list is smaller and faster than a tree. Most partitions never have more.
const FEW_ROWS: usize = 32;

pub(super) type Encoded = Arc<[u8]>;

enum Rows {
    Few(Vec<(Encoded, i64)>),
    Many(BTreeMap<Encoded, i64>),
}

pub(super) struct Partition {
    rows: Rows,
    pub total: i64,
}

impl Default for Partition {
    fn default() -> Self {
        Self { rows: Rows::Few(Vec::new()), total: 0 }
    }
}

impl Partition {
    pub(super) fn rows(&self) -> impl DoubleEndedIterator<Item = (&Encoded, i64)> {
        let (few, many) = match &self.rows {
            Rows::Few(few) => (&few[..], None),
            Rows::Many(many) => (&[][..], Some(many)),
        };
        few.iter().map(|(row, count)| (row, *count)).chain(many.into_iter().flatten().map(|(row, count)| (row, *count)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows().next().is_none()
    }

    pub(super) fn add(&mut self, row: &[u8], diff: i64, size: &mut StateSize) {
        self.total += diff;
        let before = match &mut self.rows {
            Rows::Few(few) => match few.binary_search_by(|(own, _)| (**own).cmp(row)) {
                Ok(at) if few[at].1 + diff == 0 => few.remove(at).1,
                Ok(at) => {
                    few[at].1 += diff;
                    few[at].1 - diff
                }
                Err(at) => {
                    few.reserve_exact(usize::from(few.is_empty()));
                    few.insert(at, (row.into(), diff));
                    0
                }
            },
            Rows::Many(many) => match many.get_mut(row) {
                Some(count) if *count + diff != 0 => std::mem::replace(count, *count + diff),
                Some(_) => many.remove(row).unwrap_or_default(),
                None => many.insert(row.into(), diff).unwrap_or_default(),
            },
        };
        if before == 0 {
            *size = StateSize { rows: size.rows + 1, bytes: size.bytes + row.len() + ENTRY_OVERHEAD };
        } else if before + diff == 0 {
            *size = StateSize { rows: size.rows - 1, bytes: size.bytes - row.len() - ENTRY_OVERHEAD };
        }
        if let Rows::Few(few) = &mut self.rows
            && few.len() > FEW_ROWS
        {
            self.rows = Rows::Many(std::mem::take(few).into_iter().collect());
        }
    }

    /// Drops the rows that come wholly after this place.
    pub(super) fn cut_after(&mut self, end: i64, size: &mut StateSize) {
        while self.total > end {
            let Some((last, count)) = self.rows().next_back().filter(|(_, count)| self.total - count >= end) else {
                return;
            };
            let bytes = last.len() + ENTRY_OVERHEAD;
            *size = StateSize { rows: size.rows - 1, bytes: size.bytes - bytes };
            self.total -= count;
            match &mut self.rows {
                Rows::Few(few) => drop(few.pop()),
                Rows::Many(many) => drop(many.pop_last()),
            }
        }
    }
}
