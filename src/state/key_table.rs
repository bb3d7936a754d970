//! A hash table from keys to 64-bit values, built to be probed a batch at a time.
//!
//! A key belongs in the bucket that the top bits of its code name, or the next with room. A bucket
//! is one cache line, so it can be prefetched, and growth reads and writes in order; `hashbrown`
//! offers neither. Keys are never removed: an owner whose keys die rebuilds the table once most have.

use super::key::Keys;
use super::prefetch::{FAR, NEAR, ahead, prefetch};

const SLOTS: usize = 4;
const MIN_BUCKETS: usize = 2;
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
}

pub struct KeyTable {
    buckets: Vec<Bucket>,
    shift: u32,
    len: usize,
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
        let count = (keys * 8).div_ceil(SLOTS * 5).next_power_of_two().max(MIN_BUCKETS);
        Self { buckets: vec![Bucket::default(); count], shift: 64 - count.ilog2(), len: 0, wide_words: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        self.buckets.len() * size_of::<Bucket>() + self.wide_words.capacity() * size_of::<u64>()
    }

    #[inline(always)]
    fn home(&self, code: u64) -> usize {
        (code >> self.shift) as usize
    }

    #[inline(always)]
    pub fn prefetch_bucket(&self, keys: &Keys, row: usize) {
        prefetch(self.buckets.as_ptr().wrapping_add(self.home(keys.codes[row])));
    }

    /// Prefetches what a key's bucket, which should have arrived by now, leads on to.
    #[inline(always)]
    pub fn prefetch_beyond_bucket(&self, keys: &Keys, row: usize) {
        let (code, home) = (keys.codes[row], self.home(keys.codes[row]));
        let bucket = &self.buckets[home];
        prefetch(self.buckets.as_ptr().wrapping_add(home + usize::from(bucket.values[SLOTS - 1] != 0)));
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
            at = (at + 1) & (self.buckets.len() - 1);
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

    #[inline(always)]
    pub fn value_at(&mut self, position: usize) -> &mut u64 {
        &mut self.buckets[position / SLOTS].values[position % SLOTS]
    }

    /// The value of a key. It is zero for a new key, and the caller must then set it to another.
    #[inline(always)]
    pub fn entry(&mut self, keys: &Keys, row: usize) -> &mut u64 {
        if self.len * 8 >= self.buckets.len() * SLOTS * 5 {
            self.grow();
        }
        let position = self.position(keys, row);
        let (bucket, slot) = (&mut self.buckets[position / SLOTS], position % SLOTS);
        let is_new = bucket.values[slot] == 0;
        if !keys.is_wide() {
            bucket.codes[slot] = keys.codes[row];
        } else if is_new {
            let place = u32::try_from(self.wide_words.len()).expect("one table holds under 32 GB of keys");
            bucket.codes[slot] = keys.codes[row] & HASH_BITS | u64::from(place);
            self.wide_words.extend_from_slice(keys.wide(row));
        }
        self.len += usize::from(is_new);
        &mut bucket.values[slot]
    }

    /// Numbers keys from zero in the order in which they first appear, and gives each row's number.
    pub fn number(&mut self, keys: &Keys) -> Vec<u32> {
        let mut numbers = Vec::with_capacity(keys.len());
        for row in 0..keys.len() {
            ahead(row, FAR, keys.len()).for_each(|row| self.prefetch_bucket(keys, row));
            ahead(row, NEAR, keys.len()).for_each(|row| self.prefetch_beyond_bucket(keys, row));
            let next = self.len as u64 + 1;
            let value = self.entry(keys, row);
            if *value == 0 {
                *value = next;
            }
            numbers.push((*value - 1) as u32);
        }
        numbers
    }

    #[cold]
    fn grow(&mut self) {
        let mut buckets = vec![Bucket::default(); self.buckets.len() * 2];
        let mut filled = vec![0_u8; buckets.len()];
        self.shift -= 1;
        for old in &self.buckets {
            for (code, value) in old.codes.into_iter().zip(old.values).take_while(|(_, value)| *value != 0) {
                let mut at = self.home(code);
                while usize::from(filled[at]) == SLOTS {
                    at = (at + 1) & (buckets.len() - 1);
                }
                let slot = usize::from(filled[at]);
                (buckets[at].codes[slot], buckets[at].values[slot]) = (code, value);
                filled[at] += 1;
            }
        }
        self.buckets = buckets;
    }
}

#[inline(always)]
fn wide_offset(code: u64) -> usize {
    code as u32 as usize
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array, Int16Array, Int32Array, StringArray};
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::super::{KeyEncoder, Matching};
    use super::*;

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
    fn signed_zeros_are_equal_but_not_identical() {
        let zeros: [ArrayRef; 1] = [Arc::new(Float64Array::from(vec![0.0, -0.0]))];
        assert_eq!(KeyTable::default().number(&keys_of(&zeros, Matching::Equal)), [0, 0]);
        assert_eq!(KeyTable::default().number(&keys_of(&zeros, Matching::Identical)), [0, 1]);
    }
}
