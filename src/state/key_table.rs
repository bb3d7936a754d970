//! A hash table from keys to 64-bit values, built to be probed a batch at a time.
//!
//! A key belongs in the bucket that the top bits of its code name, or the next with room. A bucket
//! is one cache line, so it can be prefetched, and growth reads and writes in order; `hashbrown`
//! offers neither. Keys are never removed: an owner whose keys die rebuilds the table once most have.

use std::cell::Cell;
use std::hint::select_unpredictable;

use super::key::Keys;
use super::prefetch::{FAR, NEAR, ahead, prefetch, read_ahead};

const SLOTS: usize = 4;
/// With growth by a half, a table stays at least half full, and so takes at most 32 bytes a key.
const MOST_KEYS_A_BUCKET: usize = 3;
/// A table grows early rather than take a batch's keys fewer than this at a time.
const FEWEST_AT_ONCE: usize = 64;
const MOST_AT_ONCE: usize = 1024;
const HASH_BITS: u64 = !(u32::MAX as u64);

/// Its slots fill from the first.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket {
    /// A narrow key's code, or the top half of a wide key's code above the place of its words.
    codes: [u64; SLOTS],
    /// Zero where the slot is vacant.
    values: [u64; SLOTS],
}

impl Bucket {
    /// A bit for each slot that is vacant, or agrees with `code` in the bits of `mask`.
    #[inline(always)]
    fn candidates(&self, code: u64, mask: u64) -> u32 {
        let is_candidate = |slot: usize| (self.values[slot] == 0) | ((self.codes[slot] ^ code) & mask == 0);
        (0..SLOTS).fold(0, |all, slot| all | u32::from(is_candidate(slot)) << slot)
    }

    /// The value of a narrow key if it is here, or zero.
    #[inline(always)]
    fn value_of(&self, code: u64) -> u64 {
        // Backwards, since a vacant slot can have the code too.
        (0..SLOTS).rfold(0, |found, slot| select_unpredictable(self.codes[slot] == code, self.values[slot], found))
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.values[SLOTS - 1] != 0
    }
}

pub struct KeyTable {
    buckets: Vec<Bucket>,
    len: usize,
    /// How many keys it takes before it must grow.
    capacity: usize,
    /// No wide key is the start of another, so their lengths need not be kept.
    wide_words: Vec<u64>,
}

impl Default for KeyTable {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl KeyTable {
    /// One that need not grow to hold this many keys.
    pub fn with_capacity(keys: usize) -> Self {
        let capacity = keys.max(SLOTS);
        let buckets = vec![Bucket::default(); capacity.div_ceil(MOST_KEYS_A_BUCKET)];
        Self { buckets, len: 0, capacity, wide_words: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        self.buckets.len() * size_of::<Bucket>() + self.wide_words.capacity() * size_of::<u64>()
    }

    /// The bytes by which its buckets would grow to take this many new keys.
    pub fn growth_for(&self, keys: usize) -> usize {
        let mut capacity = self.capacity;
        while capacity < self.len + keys {
            capacity += capacity / 2;
        }
        (capacity - self.capacity) / MOST_KEYS_A_BUCKET * size_of::<Bucket>()
    }

    #[inline(always)]
    fn home(&self, code: u64) -> usize {
        home(code, self.buckets.len())
    }

    #[inline(always)]
    fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    #[inline(always)]
    fn prefetch_bucket(&self, keys: &Keys, row: usize) {
        prefetch(self.buckets.as_ptr().wrapping_add(self.home(keys.codes[row])));
    }

    /// Prefetches what a key's bucket, which should have arrived by now, leads on to.
    #[inline(always)]
    fn prefetch_beyond_bucket(&self, keys: &Keys, row: usize) {
        let (code, home) = (keys.codes[row], self.home(keys.codes[row]));
        let bucket = &self.buckets[home];
        prefetch(self.buckets.as_ptr().wrapping_add(home + usize::from(bucket.is_full())));
        if keys.is_wide() {
            let slot = bucket.candidates(code, HASH_BITS).trailing_zeros() as usize % SLOTS;
            prefetch(self.wide_words.as_ptr().wrapping_add(wide_offset(bucket.codes[slot])));
        }
    }

    /// The slot that holds the key of `row`, or the vacant one where it belongs.
    #[inline(always)]
    pub fn position(&self, keys: &Keys, row: usize) -> usize {
        let (code, wide) = (keys.codes[row], keys.is_wide());
        let mut at = self.home(code);
        loop {
            let bucket = &self.buckets[at];
            let mut candidates = bucket.candidates(code, if wide { HASH_BITS } else { u64::MAX });
            while candidates != 0 {
                let slot = candidates.trailing_zeros() as usize % SLOTS;
                if !wide || bucket.values[slot] == 0 || self.holds_wide(bucket.codes[slot], keys.wide(row)) {
                    return at * SLOTS + slot;
                }
                candidates &= candidates - 1;
            }
            at = self.after(at);
        }
    }

    #[inline(always)]
    fn holds_wide(&self, code: u64, key: &[u64]) -> bool {
        self.wide_words[wide_offset(code)..].iter().zip(key).all(|(held, word)| held == word)
    }

    /// The value of a key, or zero.
    #[inline(always)]
    pub fn get(&self, keys: &Keys, row: usize) -> u64 {
        let position = self.position(keys, row);
        self.buckets[position / SLOTS].values[position % SLOTS]
    }

    /// The value of each key, or zero, in the table for its [group](Keys::group).
    ///
    /// Narrow keys are sought in rounds, each a bucket further on, so that no branch turns on what a bucket holds.
    #[inline(always)]
    pub fn get_each<const N: usize>(tables: [&Self; N], keys: &Keys) -> Vec<u64> {
        if keys.is_wide() {
            return Self::get_each_wide(tables, keys);
        }
        let (tables, codes) = (tables.map(|table| &table.buckets[..]), &keys.codes[..]);
        let (mut values, mut sought) = (vec![0; keys.len()], (0..keys.len() as u32).collect::<Vec<_>>());
        let mut distance = 0;
        while !sought.is_empty() {
            let (rows, mut left) = (Cell::from_mut(&mut sought[..]).as_slice_of_cells(), 0);
            let bucket_of = |at: usize| {
                let code = codes[rows[at].get() as usize];
                let buckets = tables[Keys::group_of(code) % N];
                let number = home(code, buckets.len()) + distance;
                buckets.get(number).unwrap_or_else(|| &buckets[number - buckets.len()])
            };
            for (row, bucket) in rows.iter().map(Cell::get).zip(read_ahead(rows.len(), bucket_of)) {
                let value = bucket.value_of(codes[row as usize]);
                values[row as usize] = value;
                rows[left].set(row);
                left += usize::from((value == 0) & bucket.is_full());
            }
            sought.truncate(left);
            distance += 1;
        }
        values
    }

    /// A key's first bucket settles most of them, in one pass over the buckets and one over the keys that they name.
    #[inline(always)]
    fn get_each_wide<const N: usize>(tables: [&Self; N], keys: &Keys) -> Vec<u64> {
        let table_of = |row: usize| tables[keys.group(row) % N];
        let bucket_of = |row: usize| &table_of(row).buckets[table_of(row).home(keys.codes[row])];
        let (mut values, mut places) = (Vec::with_capacity(keys.len()), Vec::with_capacity(keys.len()));
        let mut unsettled = Vec::new();
        for (row, bucket) in read_ahead(keys.len(), bucket_of).enumerate() {
            // With no candidate this is the first slot, whose key will prove to be another.
            let slot = bucket.candidates(keys.codes[row], HASH_BITS).trailing_zeros() as usize % SLOTS;
            values.push(bucket.values[slot]);
            places.push(bucket.codes[slot]);
        }
        let first_word = |row: usize| table_of(row).wide_words.get(wide_offset(places[row])).unwrap_or(&0);
        for (row, _) in read_ahead(keys.len(), first_word).enumerate() {
            if values[row] != 0 && !table_of(row).holds_wide(places[row], keys.wide(row)) {
                prefetch(std::ptr::from_ref(bucket_of(row)).wrapping_add(1));
                unsettled.push(row);
            }
        }
        unsettled.into_iter().for_each(|row| values[row] = table_of(row).get(keys, row));
        values
    }

    /// Prefetches for the rows that follow `row`.
    #[inline(always)]
    pub fn look_ahead<'a>(table_of: impl Fn(usize) -> &'a Self, keys: &Keys, row: usize) {
        ahead(row, FAR, keys.len()).for_each(|row| table_of(row).prefetch_bucket(keys, row));
        ahead(row, NEAR, keys.len()).for_each(|row| table_of(row).prefetch_beyond_bucket(keys, row));
    }

    #[inline(always)]
    pub fn value_at(&mut self, position: usize) -> &mut u64 {
        &mut self.buckets[position / SLOTS].values[position % SLOTS]
    }

    /// Of every slot, so zero for those that are vacant.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        self.buckets.iter_mut().flat_map(|bucket| &mut bucket.values)
    }

    /// The positions of the keys of the first of `rows`, as many as it can take without moving any.
    /// A key that is new gets the value `fresh`, which is not zero.
    pub fn add_some(&mut self, keys: &Keys, rows: &[u32], fresh: u64) -> Vec<usize> {
        let needed = self.len + rows.len().min(FEWEST_AT_ONCE);
        if needed > self.capacity {
            self.grow(needed.max(self.capacity + self.capacity / 2));
        }
        let rows = &rows[..rows.len().min(self.capacity - self.len).min(MOST_AT_ONCE)];
        if keys.is_wide() { self.add_wide(keys, rows, fresh) } else { self.add_narrow(keys, rows, fresh) }
    }

    /// In rounds, as [`get_each`](Self::get_each) seeks.
    fn add_narrow(&mut self, keys: &Keys, rows: &[u32], fresh: u64) -> Vec<usize> {
        let start = |(at, &row): (usize, &u32)| (at, keys.codes[row as usize], self.home(keys.codes[row as usize]));
        let mut unplaced: Vec<(usize, u64, usize)> = rows.iter().enumerate().map(start).collect();
        let (mut positions, mut added, first_bucket) = (vec![0; rows.len()], 0, self.buckets.as_ptr());
        let ask_for = |&(_, _, number): &(usize, u64, usize)| prefetch(first_bucket.wrapping_add(number));
        while !unplaced.is_empty() {
            unplaced.iter().take(FAR).for_each(ask_for);
            let mut left = 0;
            for turn in 0..unplaced.len() {
                unplaced.get(turn + FAR).into_iter().for_each(ask_for);
                let (at, code, number) = unplaced[turn];
                let bucket = &mut self.buckets[number];
                let candidates = bucket.candidates(code, u64::MAX);
                // With no candidate this is the first slot, which is written back as it was.
                let slot = candidates.trailing_zeros() as usize % SLOTS;
                let is_new = bucket.values[slot] == 0;
                bucket.codes[slot] = select_unpredictable(is_new, code, bucket.codes[slot]);
                bucket.values[slot] = select_unpredictable(is_new, fresh, bucket.values[slot]);
                (positions[at], unplaced[left]) = (number * SLOTS + slot, (at, code, self.after(number)));
                (added, left) = (added + usize::from(is_new), left + usize::from(candidates == 0));
            }
            unplaced.truncate(left);
        }
        self.len += added;
        positions
    }

    fn add_wide(&mut self, keys: &Keys, rows: &[u32], fresh: u64) -> Vec<usize> {
        let add = |(at, &row): (usize, &u32)| {
            ahead(at, 2 * FAR, rows.len()).for_each(|at| keys.prefetch_code(rows[at] as usize));
            ahead(at, FAR, rows.len()).for_each(|at| self.prefetch_bucket(keys, rows[at] as usize));
            ahead(at, NEAR, rows.len()).for_each(|at| self.prefetch_beyond_bucket(keys, rows[at] as usize));
            let position = self.position(keys, row as usize);
            let (bucket, slot) = (&mut self.buckets[position / SLOTS], position % SLOTS);
            if bucket.values[slot] == 0 {
                let place = u32::try_from(self.wide_words.len()).expect("one table holds under 32 GB of keys");
                bucket.codes[slot] = keys.codes[row as usize] & HASH_BITS | u64::from(place);
                bucket.values[slot] = fresh;
                self.wide_words.extend_from_slice(keys.wide(row as usize));
                self.len += 1;
            }
            position
        };
        rows.iter().enumerate().map(add).collect()
    }

    /// Numbers keys from zero in the order in which they first appear, and gives each row's number.
    pub fn number(&mut self, keys: &Keys) -> Vec<u32> {
        if !keys.is_wide() {
            return self.number_rows(keys, &Vec::from_iter(0..keys.len() as u32));
        }
        let (rows, mut places) = keys.without_repeats();
        let numbers = self.number_rows(keys, &rows);
        places.iter_mut().for_each(|place| *place = numbers[*place as usize]);
        places
    }

    fn number_rows(&mut self, keys: &Keys, rows: &[u32]) -> Vec<u32> {
        const UNNUMBERED: u64 = u64::MAX;
        let mut numbers = Vec::with_capacity(rows.len());
        while numbers.len() < rows.len() {
            let mut count = self.len as u64;
            numbers.extend(self.add_some(keys, &rows[numbers.len()..], UNNUMBERED).into_iter().map(|position| {
                let value = self.value_at(position);
                count += u64::from(*value == UNNUMBERED);
                *value = count.min(*value);
                (*value - 1) as u32
            }));
        }
        numbers
    }

    #[cold]
    fn grow(&mut self, capacity: usize) {
        let mut larger = Self::with_capacity(capacity);
        let mut filled = vec![0_u8; larger.buckets.len()];
        for old in &self.buckets {
            for (code, value) in old.codes.into_iter().zip(old.values).take_while(|(_, value)| *value != 0) {
                let mut at = larger.home(code);
                while usize::from(filled[at]) == SLOTS {
                    at = larger.after(at);
                }
                let slot = usize::from(filled[at]);
                (larger.buckets[at].codes[slot], larger.buckets[at].values[slot]) = (code, value);
                filled[at] += 1;
            }
        }
        (self.buckets, self.capacity) = (larger.buckets, larger.capacity);
    }
}

#[inline(always)]
fn home(code: u64, buckets: usize) -> usize {
    (((code >> 32) * buckets as u64) >> 32) as usize
}

#[inline(always)]
fn wide_offset(code: u64) -> usize {
    code as u32 as usize
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array, Int16Array, Int32Array, Int64Array, StringArray};
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::super::KeyEncoder;
    use super::*;
    use crate::plan::Matching;

    fn keys_of(columns: &[ArrayRef], matching: Matching) -> Keys {
        let encoder = KeyEncoder::new(columns.iter().map(|column| (column.data_type(), matching))).unwrap();
        encoder.encode(columns, columns[0].len()).unwrap()
    }

    fn numbered<T: std::hash::Hash + Eq>(values: impl Iterator<Item = T>) -> Vec<u32> {
        let mut seen = HashMap::new();
        let number_of = |value| {
            let next = seen.len() as u32;
            *seen.entry(value).or_insert(next)
        };
        values.map(number_of).collect()
    }

    #[test]
    fn narrow_keys_are_told_apart_like_their_values() {
        let mut dice = SmallRng::seed_from_u64(1);
        let mut draw = || dice.random_bool(0.9).then(|| dice.random_range(-20..20_i16));
        let pairs: Vec<_> = (0..5000).map(|_| (draw(), draw().map(i32::from))).collect();
        let columns: [ArrayRef; 2] = [
            Arc::new(Int16Array::from_iter(pairs.iter().map(|pair| pair.0))),
            Arc::new(Int32Array::from_iter(pairs.iter().map(|pair| pair.1))),
        ];
        let keys = keys_of(&columns, Matching::NotDistinct);
        assert!(!keys.is_wide());
        assert_eq!(KeyTable::default().number(&keys), numbered(pairs.iter()));
    }

    #[test]
    fn wide_keys_are_told_apart_even_when_all_hashes_collide() {
        let mut dice = SmallRng::seed_from_u64(2);
        let mut draw = || dice.random_bool(0.9).then(|| "\0a".repeat(dice.random_range(0..9)));
        let pairs: Vec<_> = (0..1000).map(|_| (draw(), draw())).collect();
        let columns: [ArrayRef; 2] = [
            Arc::new(StringArray::from_iter(pairs.iter().map(|pair| pair.0.clone()))),
            Arc::new(StringArray::from_iter(pairs.iter().map(|pair| pair.1.clone()))),
        ];
        let mut keys = keys_of(&columns, Matching::NotDistinct);
        keys.codes.fill(u64::MAX);
        assert_eq!(KeyTable::default().number(&keys), numbered(pairs.iter()));
    }

    #[test]
    fn a_batch_finds_what_a_hash_map_does_even_where_keys_crowd_the_last_bucket() {
        let mut dice = SmallRng::seed_from_u64(3);
        for (rows, crowding) in [(3, 0), (70, 0), (5000, 0), (300, u64::MAX << 16)] {
            let mut draw = || {
                let numbers = Int32Array::from_iter_values((0..rows).map(|_| dice.random_range(0..rows)));
                let mut keys = keys_of(&[Arc::new(numbers)], Matching::Equal);
                keys.codes.iter_mut().for_each(|code| *code |= crowding);
                keys
            };
            let (held, sought, mut table) = (draw(), draw(), KeyTable::default());
            let numbers: HashMap<u64, u32> = held.codes.iter().copied().zip(table.number(&held)).collect();
            let expected = sought.codes.iter().map(|code| numbers.get(code).map_or(0, |&number| u64::from(number) + 1));
            assert_eq!(KeyTable::get_each([&table], &sought), expected.collect::<Vec<_>>());
        }
    }

    #[test]
    fn wide_keys_are_found_whether_or_not_their_batch_has_nulls() {
        let mut dice = SmallRng::seed_from_u64(4);
        for (rows, crowding) in [(3, 0), (5000, 0), (300, u64::MAX << 36)] {
            let mut draw = |present: f64| {
                let mut value = || dice.random_bool(present).then(|| dice.random_range(0..=i64::isqrt(rows)));
                let pairs: Vec<_> = (0..rows).map(|_| [value(), value()]).collect();
                let column = |at: usize| Arc::new(Int64Array::from_iter(pairs.iter().map(|pair| pair[at]))) as ArrayRef;
                let mut keys = keys_of(&[column(0), column(1)], Matching::NotDistinct);
                keys.codes.iter_mut().for_each(|code| *code |= crowding);
                (pairs, keys)
            };
            let ((pairs, held), mut table) = (draw(0.9), KeyTable::default());
            let numbers: HashMap<_, u32> = pairs.into_iter().zip(table.number(&held)).collect();
            for (pairs, sought) in [draw(0.9), draw(1.0)] {
                let expected = pairs.iter().map(|pair| numbers.get(pair).map_or(0, |&number| u64::from(number) + 1));
                assert_eq!(KeyTable::get_each([&table], &sought), expected.collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn signed_zeros_are_equal_but_not_identical() {
        let zeros: [ArrayRef; 1] = [Arc::new(Float64Array::from(vec![0.0, -0.0]))];
        assert_eq!(KeyTable::default().number(&keys_of(&zeros, Matching::Equal)), [0, 0]);
        assert_eq!(KeyTable::default().number(&keys_of(&zeros, Matching::Identical)), [0, 1]);
    }
}
