//! The lists of rows under one shard's keys.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::OFFSET_BITS;
use crate::common::error::{Error, Result};
use crate::state::RowId;

const MAX_ROWS_UNDER_KEY: u32 = (1 << 27) - 1;
/// Gaps that hold fewer rows than this are not worth closing.
const MIN_GAP_ROWS: usize = 4096;

/// A slot's value: a list's length, its capacity as a power of two, and its row or offset.
#[derive(Clone, Copy)]
pub(super) struct List {
    pub at: u32,
    pub len: u32,
    /// 0 for a vacant slot, 1 for a row kept in the slot, and otherwise log2 of the capacity.
    pub class: u32,
}

impl List {
    pub const IN_SLOT: u32 = 1;
    pub const EMPTY: Self = Self { at: 0, len: 0, class: Self::IN_SLOT };

    #[inline(always)]
    pub fn unpack(value: u64) -> Self {
        Self { at: value as u32, len: (value >> 37) as u32, class: (value >> 32) as u32 & 31 }
    }

    #[inline(always)]
    pub fn pack(self) -> u64 {
        u64::from(self.at) | u64::from(self.class) << 32 | u64::from(self.len) << 37
    }
}

/// Room for lists, in blocks whose sizes are powers of two.
#[derive(Default)]
pub(super) struct Blocks {
    pub rows: Vec<RowId>,
    /// The offsets of outgrown blocks, by class.
    free: Vec<Vec<u32>>,
}

impl Blocks {
    fn allocate(&mut self, class: u32) -> Result<u32> {
        if let Some(offset) = self.free.get_mut(class as usize).and_then(Vec::pop) {
            return Ok(offset);
        }
        let offset = self.rows.len();
        if offset + (1 << class) > 1 << OFFSET_BITS {
            return Err(too_many_rows());
        }
        if self.rows.capacity() < offset + (1 << class) {
            self.rows.reserve_exact((offset / 4).max(1 << class));
        }
        self.rows.resize(offset + (1 << class), 0);
        Ok(offset as u32)
    }

    #[inline(always)]
    pub fn push(&mut self, list: List, row: RowId) -> Result<List> {
        if list.len == 0 {
            return Ok(List { at: row, len: 1, class: List::IN_SLOT });
        }
        let is_full = list.class == List::IN_SLOT || list.len == 1 << list.class;
        let list = if is_full { self.enlarge(list)? } else { list };
        self.rows[(list.at + list.len) as usize] = row;
        Ok(List { len: list.len + 1, ..list })
    }

    /// A list that is left with one row goes back into its slot.
    #[inline]
    pub fn remove(&mut self, list: List, places: &[AtomicU32], row: RowId) -> List {
        if list.class == List::IN_SLOT {
            return List { len: 0, ..list };
        }
        move_row(&mut self.rows[list.at as usize..], places, row, list.len - 1);
        if list.len > 2 {
            return List { len: list.len - 1, ..list };
        }
        self.release(list);
        List { at: self.rows[list.at as usize], len: 1, class: List::IN_SLOT }
    }

    /// Lists that grow at the same pace never reuse each other's blocks. Closing the gaps reads the whole table.
    pub fn is_wasteful(&self, table_bytes: usize) -> bool {
        let gap_rows: usize = self.free.iter().enumerate().map(|(class, free)| free.len() << class).sum();
        gap_rows >= MIN_GAP_ROWS.max(self.rows.len() / 4).max(table_bytes / 32)
    }

    /// Moves the lists together, given every slot's value.
    pub fn close_gaps<'a>(&mut self, values: impl Iterator<Item = &'a mut u64>) {
        let mut listed: Vec<(List, &mut u64)> =
            values.map(|value| (List::unpack(*value), value)).filter(|(list, _)| list.class > List::IN_SLOT).collect();
        listed.sort_unstable_by_key(|(list, _)| list.at);
        let mut end = 0;
        for (list, value) in listed {
            self.rows.copy_within(list.at as usize..(list.at + list.len) as usize, end as usize);
            *value = List { at: end, ..list }.pack();
            end += 1 << list.class;
        }
        self.rows.truncate(end as usize);
        self.free.clear();
    }

    fn release(&mut self, list: List) {
        self.free.resize_with(self.free.len().max(list.class as usize + 1), Vec::new);
        self.free[list.class as usize].push(list.at);
    }

    fn enlarge(&mut self, list: List) -> Result<List> {
        if list.len > MAX_ROWS_UNDER_KEY / 2 {
            return Err(too_many_rows());
        }
        let at = self.allocate(list.class + 1)?;
        if list.class == List::IN_SLOT {
            self.rows[at as usize] = list.at;
        } else {
            self.rows.copy_within(list.at as usize..(list.at + list.len) as usize, at as usize);
            self.release(list);
        }
        Ok(List { at, len: list.len, class: list.class + 1 })
    }
}

fn too_many_rows() -> Error {
    Error::new("a join input has more than 67 million rows under one key")
        .help("filter that key out, or join on more columns")
}

/// Swaps `row` into the place `to` of its list.
pub(super) fn move_row(list: &mut [RowId], places: &[AtomicU32], row: RowId, to: u32) {
    // Not an atomic swap, which would wait for every earlier write. Only one worker is here at a time.
    let from = places[row as usize].load(Relaxed);
    places[row as usize].store(to, Relaxed);
    list.swap(from as usize, to as usize);
    places[list[from as usize] as usize].store(from, Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_keep_their_rows_in_order_as_they_outgrow_their_blocks_and_move_together() {
        let (mut blocks, mut values) = (Blocks::default(), [List::EMPTY.pack(); 300]);
        for row in 0..300_000 {
            let value = &mut values[row as usize % 300];
            *value = blocks.push(List::unpack(*value), row).unwrap().pack();
            if blocks.is_wasteful(0) {
                blocks.close_gaps(values.iter_mut());
            }
        }
        for (first, list) in values.map(List::unpack).iter().enumerate() {
            let expected: Vec<RowId> = (first as u32..300_000).step_by(300).collect();
            assert_eq!(blocks.rows[list.at as usize..][..list.len as usize], expected);
        }
        assert!(blocks.rows.len() < 300 * 1024 * 4 / 3);
    }
}
