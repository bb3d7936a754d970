//! A hash table from keys to 64-bit values, built to be probed a batch at a time.
//!
//! It probes linearly from the top bits of a key's code, so a slot can be prefetched and growth
//! reads and writes in order; `hashbrown` offers neither. Keys are never removed: an owner whose
//! keys die rebuilds the table once most have.

use super::key::Keys;

const MIN_SLOTS: usize = 8;
const HASH_BITS: u64 = !(u32::MAX as u64);

/// How many rows ahead of the one being looked up its slot is prefetched.
pub const PREFETCH_DISTANCE: usize = 16;

#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Slot {
    /// A narrow key's code, or the top half of a wide key's code above its number in the table.
    code: u64,
    /// Zero where the slot is vacant.
    value: u64,
}

pub struct KeyTable {
    slots: Vec<Slot>,
    shift: u32,
    len: usize,
    wide_bytes: Vec<u8>,
    wide_offsets: Vec<usize>,
}

impl Default for KeyTable {
    fn default() -> Self {
        Self {
            slots: vec![Slot::default(); MIN_SLOTS],
            shift: 64 - MIN_SLOTS.ilog2(),
            len: 0,
            wide_bytes: Vec::new(),
            wide_offsets: vec![0],
        }
    }
}

impl KeyTable {
    pub fn bytes(&self) -> usize {
        self.slots.len() * size_of::<Slot>() + self.wide_bytes.capacity() + self.wide_offsets.capacity() * 8
    }

    #[inline(always)]
    pub fn prefetch(&self, code: u64) {
        prefetch(self.slots.as_ptr().wrapping_add((code >> self.shift) as usize));
    }

    /// The slot that holds the key of `row`, or the vacant one where it belongs.
    #[inline(always)]
    pub fn position(&self, keys: &Keys, row: usize) -> usize {
        let (code, wide) = (keys.codes[row], keys.is_wide());
        let mut at = (code >> self.shift) as usize;
        loop {
            let slot = self.slots[at];
            let found = match wide {
                false => (slot.value == 0) | (slot.code == code),
                true => slot.value == 0 || (slot.code ^ code) & HASH_BITS == 0 && self.wide(slot) == keys.wide(row),
            };
            if found {
                return at;
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }

    fn wide(&self, slot: Slot) -> &[u8] {
        let number = slot.code as u32 as usize;
        &self.wide_bytes[self.wide_offsets[number]..self.wide_offsets[number + 1]]
    }

    /// The value of a key, or zero.
    #[inline(always)]
    pub fn get(&self, keys: &Keys, row: usize) -> u64 {
        self.slots[self.position(keys, row)].value
    }

    pub fn value_at(&mut self, position: usize) -> &mut u64 {
        &mut self.slots[position].value
    }

    /// The value of a key. It is zero for a new key, and the caller must then set it to another.
    #[inline(always)]
    pub fn entry(&mut self, keys: &Keys, row: usize) -> &mut u64 {
        if self.len * 8 >= self.slots.len() * 5 {
            self.grow();
        }
        let at = self.position(keys, row);
        let is_new = self.slots[at].value == 0;
        if !keys.is_wide() {
            self.slots[at].code = keys.codes[row];
        } else if is_new {
            self.slots[at].code = keys.codes[row] & HASH_BITS | self.len as u64;
            self.wide_bytes.extend_from_slice(keys.wide(row));
            self.wide_offsets.push(self.wide_bytes.len());
        }
        self.len += usize::from(is_new);
        &mut self.slots[at].value
    }

    /// Numbers keys from zero in the order in which they first appear, and gives each row's number.
    pub fn number(&mut self, keys: &Keys) -> Vec<u32> {
        let number_of = |row: usize| {
            if let Some(&code) = keys.codes.get(row + PREFETCH_DISTANCE) {
                self.prefetch(code);
            }
            let next = self.len as u64 + 1;
            let value = self.entry(keys, row);
            if *value == 0 {
                *value = next;
            }
            (*value - 1) as u32
        };
        (0..keys.len()).map(number_of).collect()
    }

    #[cold]
    fn grow(&mut self) {
        let mut slots = vec![Slot::default(); self.slots.len() * 2];
        self.shift -= 1;
        for slot in self.slots.iter().filter(|slot| slot.value != 0) {
            let mut at = (slot.code >> self.shift) as usize;
            while slots[at].value != 0 {
                at = (at + 1) & (slots.len() - 1);
            }
            slots[at] = *slot;
        }
        self.slots = slots;
    }
}

#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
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
