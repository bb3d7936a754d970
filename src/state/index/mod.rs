//! Finds a store's rows by key.
//!
//! The rows under one key lie side by side as `[dying | stable | born]`, so the rows of any
//! [`View`](super::View) are a range of that list. A key with one row keeps it in its slot. The
//! index is sharded by key, so that workers can add to it at the same time.

mod lists;
mod ordered;

pub use ordered::{Order, SHORT_LIST};

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use parking_lot::{RwLock, RwLockReadGuard};

use super::key::{KeyEncoder, Keys};
use super::key_table::KeyTable;
use super::prefetch::{NEAR, ahead, prefetch};
use super::{NO_ROW, RowId};
use crate::common::error::Result;
use crate::plan::{IndexSpec, Matching};
use crate::repr::types::show_value;
use lists::{Blocks, List, move_row};

const WIDE_ROW_BYTES: usize = 48;
pub const SHARDS: usize = 16;
const OFFSET_BITS: u32 = 32 - SHARDS.ilog2();
/// A key with fewer rows than this is not reported as hot.
const MIN_HOT_ROWS: u32 = 100;

/// The rows under one key: the row itself if there is one, or else where the list starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

    /// Some of `rows`, which are no index's.
    #[inline]
    pub fn run(rows: &[RowId], range: std::ops::Range<u32>) -> Self {
        let len = range.end - range.start;
        Self { at: if len == 1 { rows[range.start as usize] } else { range.start }, len }
    }

    /// The rows of a [`run`](Self::run).
    #[inline]
    pub fn among<'a>(&'a self, rows: &'a [RowId]) -> &'a [RowId] {
        if self.len == 1 { std::slice::from_ref(&self.at) } else { &rows[self.at as usize..][..self.len()] }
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
    pub fn bytes(&self) -> usize {
        self.keys.bytes() + size_of_val(&self.rows[..])
    }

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
        if shard.blocks.is_wasteful(shard.table.bytes()) {
            shard.blocks.close_gaps(shard.table.values_mut());
        }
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

    /// About the bytes by which it would grow to take this many new keys.
    pub fn growth_for(&self, keys: usize) -> usize {
        self.shards.iter().map(|shard| shard.read().table.growth_for(keys.div_ceil(SHARDS))).sum()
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

pub struct IndexReader<'a> {
    shards: [RwLockReadGuard<'a, Shard>; SHARDS],
}

impl IndexReader<'_> {
    /// All the rows under each key, whether dying, stable or born.
    pub fn lookup(&self, keys: &Keys) -> Vec<Matches> {
        let matches = |(value, &code): (u64, &u64)| {
            let (number, list) = (Keys::group_of(code) % SHARDS, List::unpack(value));
            let shard_bits = if list.len > 1 { (number as u32) << OFFSET_BITS } else { 0 };
            Matches { at: list.at | shard_bits, len: list.len }
        };
        let values = KeyTable::get_each(self.shards.each_ref().map(|shard| &shard.table), keys);
        let mut found: Vec<Matches> = values.into_iter().zip(&keys.codes).map(matches).collect();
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
