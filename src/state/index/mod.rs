//! Finds a store's rows by key.
//!
//! The rows under one key lie side by side as `[dying | stable | born]`, so the rows of any
//! [`View`](super::View) are a range of that list. A key with one row keeps it in its slot. The
//! index is sharded by key, so that workers can add to it at the same time.

mod ordered;

pub use ordered::{Order, SHORT_LIST};

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use parking_lot::{RwLock, RwLockReadGuard};

use super::Matching;
use super::key::{KeyEncoder, Keys};
use super::key_table::KeyTable;
use super::prefetch::{NEAR, ahead, prefetch};
use super::store::IndexSpec;
use super::{NO_ROW, RowId};
use crate::error::{Error, Result};
use crate::types::show_value;

const WIDE_ROW_BYTES: usize = 48;
pub const SHARDS: usize = 16;
const OFFSET_BITS: u32 = 32 - SHARDS.ilog2();
const MAX_ROWS_UNDER_KEY: u32 = (1 << 27) - 1;
/// A key with fewer rows than this is not reported as hot.
const MIN_HOT_ROWS: u32 = 100;

/// The rows under one key: the row itself if there is one, or else where the list starts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Matches {
    at: u32,
    len: u32,
}

impl Matches {
    pub const NONE: Self = Self { at: 0, len: 0 };
    pub const PADDING: Self = Self::one(NO_ROW);

    pub const fn one(row: RowId) -> Self {
        Self { at: row, len: 1 }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The row, which is meaningful only if there is exactly one.
    #[inline]
    pub fn only(self) -> RowId {
        self.at
    }
}

/// A slot's value: a list's length, its capacity as a power of two, and its row or offset.
#[derive(Clone, Copy)]
struct List {
    at: u32,
    len: u32,
    /// 0 for a vacant slot, 1 for a row kept in the slot, and otherwise log2 of the capacity.
    class: u32,
}

impl List {
    const IN_SLOT: u32 = 1;
    const EMPTY: Self = Self { at: 0, len: 0, class: Self::IN_SLOT };

    #[inline(always)]
    fn unpack(value: u64) -> Self {
        Self { at: value as u32, len: (value >> 37) as u32, class: (value >> 32) as u32 & 31 }
    }

    #[inline(always)]
    fn pack(self) -> u64 {
        u64::from(self.at) | u64::from(self.class) << 32 | u64::from(self.len) << 37
    }
}

/// Room for lists, in blocks whose sizes are powers of two.
#[derive(Default)]
struct Blocks {
    rows: Vec<RowId>,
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
        self.rows.resize(offset + (1 << class), 0);
        Ok(offset as u32)
    }

    #[inline(always)]
    fn push(&mut self, list: List, row: RowId) -> Result<List> {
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
    fn remove(&mut self, list: List, places: &[AtomicU32], row: RowId) -> List {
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

#[derive(Default)]
struct Shard {
    table: KeyTable,
    blocks: Blocks,
    keys: usize,
    hottest_rows: u32,
    hottest_key: String,
    /// Where the lists are whose two runs are out of order with each other.
    unmerged: Vec<(usize, usize)>,
}

/// A batch's keys, with its rows grouped by shard.
pub struct ShardedKeys {
    keys: Keys,
    rows: Vec<u32>,
    starts: [usize; SHARDS + 1],
}

impl ShardedKeys {
    pub fn rows_of(&self, shard: usize) -> &[u32] {
        &self.rows[self.starts[shard]..self.starts[shard + 1]]
    }
}

pub struct Index {
    spec: IndexSpec,
    encoder: KeyEncoder,
    /// Whether it holds only a hash of each key. A copy of every wide row could not go to disk.
    pub is_digest: bool,
    shards: [RwLock<Shard>; SHARDS],
    /// Each row's place in its list, where rows can die. Atomic, since all shards write to it.
    places: RwLock<Vec<AtomicU32>>,
}

impl Index {
    pub fn new(spec: &IndexSpec, schema: &Schema) -> Result<Self> {
        let parts = spec.parts.iter().map(|&(column, matching)| (schema.field(column).data_type(), matching));
        let width: usize =
            parts.clone().map(|(data_type, _)| data_type.primitive_width().unwrap_or(WIDE_ROW_BYTES)).sum();
        let encoder = KeyEncoder::new(parts)?;
        let is_digest = encoder.is_wide()
            && width >= WIDE_ROW_BYTES
            && spec.parts.iter().all(|(_, matching)| *matching == Matching::Identical);
        Ok(Self { spec: spec.clone(), encoder, is_digest, shards: Default::default(), places: RwLock::default() })
    }

    pub fn encoder(&self) -> &KeyEncoder {
        &self.encoder
    }

    fn key_columns(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.spec.parts.iter().map(|&(column, _)| rows.column(column).clone()).collect()
    }

    /// The keys of rows that have the store's columns.
    pub fn keys_of(&self, rows: &RecordBatch) -> Result<Keys> {
        self.whole_keys_of(rows).map(|keys| if self.is_digest { keys.digests() } else { keys })
    }

    pub(super) fn whole_keys_of(&self, rows: &RecordBatch) -> Result<Keys> {
        self.encoder.encode(&self.key_columns(rows), rows.num_rows())
    }

    pub fn sharded_keys_of(&self, rows: &RecordBatch) -> Result<ShardedKeys> {
        let keys = self.keys_of(rows)?;
        let matchable = || (0..keys.len()).filter(|&row| keys.can_match(row));
        let mut starts = [0; SHARDS + 1];
        matchable().for_each(|row| starts[keys.group(row) % SHARDS + 1] += 1);
        (0..SHARDS).for_each(|shard| starts[shard + 1] += starts[shard]);
        let (mut rows, mut next) = (vec![0; starts[SHARDS]], starts);
        for row in matchable() {
            let shard = keys.group(row) % SHARDS;
            rows[next[shard]] = row as u32;
            next[shard] += 1;
        }
        Ok(ShardedKeys { keys, rows, starts })
    }

    /// Makes room to remember where each of `rows` rows is, so that it can be removed at once.
    pub fn track_places(&self, rows: usize) {
        self.places.write().resize_with(rows, AtomicU32::default);
    }

    /// Adds one shard's share of a batch whose first row has the id `first`. Gives the rows that upset an `order`.
    pub fn insert(
        &self,
        shard: usize,
        batch: &RecordBatch,
        sharded: &ShardedKeys,
        first: RowId,
        order: Option<Order>,
    ) -> Result<Vec<u32>> {
        let (rows, keys, places) = (sharded.rows_of(shard), &sharded.keys, self.places.read());
        let shard = &mut *self.shards[shard].write();
        let (mut hottest, mut upsetting) = (None, Vec::new());
        let mut positions = Vec::new().into_iter();
        for (at, &row) in rows.iter().enumerate() {
            if positions.len() == 0 {
                positions = shard.table.add_some(keys, &rows[at..], List::EMPTY.pack()).into_iter();
            }
            let value = shard.table.value_at(positions.next().unwrap_or_default());
            let list = shard.blocks.push(List::unpack(*value), first + row)?;
            *value = list.pack();
            shard.keys += usize::from(list.len == 1);
            // A place starts at zero. Leaving it alone keeps the shards from contending for its cache line.
            if let Some(place) = places.get((first + row) as usize).filter(|_| list.len > 1) {
                place.store(list.len - 1, Relaxed);
            }
            if let Some(order) = order.filter(|_| list.len as usize > SHORT_LIST)
                && order.is_upset_by_last(&shard.blocks.rows[list.at as usize..][..list.len as usize])
            {
                upsetting.push(row);
            }
            if list.len > shard.hottest_rows {
                (shard.hottest_rows, hottest) = (list.len, Some(row as usize));
            }
        }
        if let Some(row) = hottest.filter(|_| shard.hottest_rows >= MIN_HOT_ROWS) {
            let values: Vec<String> = self.key_columns(batch).iter().map(|column| show_value(column, row)).collect();
            shard.hottest_key = values.join(", ");
        }
        Ok(upsetting)
    }

    /// Moves the rows that die in this epoch to the front of their lists.
    pub fn bring_forward(&self, dying: &[(Keys, &[RowId])]) {
        let mut listed = Vec::new();
        self.for_each_list(dying, |shard, number, position, row| {
            let list = List::unpack(*shard.table.value_at(position));
            listed.extend((list.class != List::IN_SLOT).then_some((number as u8, list.at, row)));
        });
        listed.sort_unstable();
        let (places, mut shards, mut front) = (self.places.read(), self.shards.each_ref().map(RwLock::write), 0);
        for (at, &(number, start, row)) in listed.iter().enumerate() {
            for &(number, start, row) in listed.get(ahead(at, NEAR, listed.len())).unwrap_or_default() {
                prefetch(&shards[usize::from(number)].blocks.rows[start as usize]);
                prefetch(&places[row as usize]);
            }
            front = if at > 0 && (listed[at - 1].0, listed[at - 1].1) == (number, start) { front + 1 } else { 0 };
            move_row(&mut shards[usize::from(number)].blocks.rows[start as usize..], &places, row, front);
        }
    }

    pub fn remove(&self, dying: &[(Keys, &[RowId])]) {
        let mut found = Vec::new();
        self.for_each_list(dying, |shard, number, position, row| {
            let list = List::unpack(*shard.table.value_at(position));
            found.push((number, position, if list.class == List::IN_SLOT { 0 } else { list.at }, row));
        });
        let (places, mut shards) = (self.places.read(), self.shards.each_ref().map(RwLock::write));
        for (at, &(number, position, _, row)) in found.iter().enumerate() {
            for &(number, position, start, row) in found.get(ahead(at, NEAR, found.len())).unwrap_or_default() {
                prefetch(shards[number].table.value_at(position));
                prefetch(shards[number].blocks.rows.as_ptr().wrapping_add(start as usize));
                prefetch(&places[row as usize]);
            }
            let shard = &mut *shards[number];
            let value = shard.table.value_at(position);
            let list = List::unpack(*value);
            *value = shard.blocks.remove(list, &places, row).pack();
            shard.keys -= usize::from(list.len == 1);
            shard.hottest_rows -= u32::from(list.len == shard.hottest_rows);
        }
    }

    /// Visits each indexed row with its shard, that shard's number, and its key's position.
    fn for_each_list(&self, rows: &[(Keys, &[RowId])], mut visit: impl FnMut(&mut Shard, usize, usize, RowId)) {
        let mut shards = self.shards.each_ref().map(RwLock::write);
        for (keys, ids) in rows {
            for at in 0..keys.len() {
                KeyTable::look_ahead(|row| &shards[keys.group(row) % SHARDS].table, keys, at);
                if !keys.can_match(at) {
                    continue;
                }
                let number = keys.group(at) % SHARDS;
                let position = shards[number].table.position(keys, at);
                visit(&mut shards[number], number, position, ids[at]);
            }
        }
    }

    /// Leaves room for as many keys as it had, but no more than `most`.
    pub fn clear(&self, most: usize) {
        for mut shard in self.shards.iter().map(RwLock::write) {
            let keys = std::mem::take(&mut *shard).keys.min(most / SHARDS);
            shard.table = KeyTable::with_capacity(keys);
        }
        *self.places.write() = Vec::new();
    }

    pub fn read(&self) -> IndexReader<'_> {
        IndexReader { shards: self.shards.each_ref().map(RwLock::read) }
    }

    pub fn keys(&self) -> usize {
        self.shards.iter().map(|shard| shard.read().keys).sum()
    }

    pub fn bytes(&self) -> usize {
        let of_shard = |shard: &RwLock<Shard>| {
            let shard = shard.read();
            shard.table.bytes() + shard.blocks.rows.capacity() * size_of::<RowId>()
        };
        self.shards.iter().map(of_shard).sum::<usize>() + self.places.read().capacity() * size_of::<u32>()
    }

    /// The key with the most rows, and how many it has.
    pub fn hottest(&self) -> Option<(String, usize)> {
        let of_shard = |shard: &RwLock<Shard>| {
            let shard = shard.read();
            (shard.hottest_rows >= MIN_HOT_ROWS).then(|| (shard.hottest_key.clone(), shard.hottest_rows as usize))
        };
        self.shards.iter().filter_map(of_shard).max_by_key(|(_, rows)| *rows)
    }
}

/// Swaps `row` into the place `to` of its list.
fn move_row(list: &mut [RowId], places: &[AtomicU32], row: RowId, to: u32) {
    // Not an atomic swap, which would wait for every earlier write. Only one worker is here at a time.
    let from = places[row as usize].load(Relaxed);
    places[row as usize].store(to, Relaxed);
    list.swap(from as usize, to as usize);
    places[list[from as usize] as usize].store(from, Relaxed);
}

pub struct IndexReader<'a> {
    shards: [RwLockReadGuard<'a, Shard>; SHARDS],
}

impl IndexReader<'_> {
    /// All the rows under each key, whether dying, stable or born.
    pub fn lookup(&self, keys: &Keys) -> Vec<Matches> {
        let tables: [&KeyTable; SHARDS] = self.shards.each_ref().map(|shard| &shard.table);
        let matches = |(row, value): (usize, u64)| {
            let (number, list) = (keys.group(row) % SHARDS, List::unpack(value));
            let shard_bits = if list.len > 1 { (number as u32) << OFFSET_BITS } else { 0 };
            Matches { at: list.at | shard_bits, len: list.len }
        };
        let values = KeyTable::get_each(|row| tables[keys.group(row) % SHARDS], keys);
        let mut found: Vec<Matches> = values.into_iter().enumerate().map(matches).collect();
        if let Some(nulls) = &keys.nulls {
            (!nulls.inner()).set_indices().for_each(|row| found[row] = Matches::NONE);
        }
        found
    }

    #[inline(always)]
    pub fn rows<'a>(&'a self, matches: &'a Matches) -> &'a [RowId] {
        match matches.len {
            0 => &[],
            1 => std::slice::from_ref(&matches.at),
            _ => &self.list_start(*matches)[..matches.len()],
        }
    }

    #[inline(always)]
    fn list_start(&self, matches: Matches) -> &[RowId] {
        &self.shards[(matches.at >> OFFSET_BITS) as usize].blocks.rows[matches.at as usize % (1 << OFFSET_BITS)..]
    }

    #[inline(always)]
    pub fn prefetch_rows(&self, matches: Matches) {
        if matches.len > 1 {
            prefetch(self.list_start(matches).as_ptr());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_its_rows_in_order_as_it_outgrows_its_blocks() {
        let mut blocks = Blocks::default();
        let mut lists = [List::unpack(0); 3];
        for row in 0..3000 {
            let list = &mut lists[row as usize % 3];
            *list = List::unpack(blocks.push(*list, row).unwrap().pack());
        }
        for (first, list) in lists.iter().enumerate() {
            let expected: Vec<RowId> = (first as u32..3000).step_by(3).collect();
            assert_eq!(blocks.rows[list.at as usize..][..list.len as usize], expected);
        }
    }
}
