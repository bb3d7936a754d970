//! Lets an aggregate see each value of a group once, for `count(DISTINCT x)` and its kin.
//!
//! Groups share most of their values, so each value is kept once, and a group holds its number.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::sortable::Sortable;
use super::{GroupId, first_rows};
use crate::common::error::Result;
use crate::plan::{AggregateFunction, Matching};
use crate::repr::change::take_values;
use crate::state::{KeyEncoder, KeyTable};

/// The values are numbered afresh once there are twice as many as groups can hold, and this many more.
const SPARE_VALUES: usize = 64;
const RENUMBERED_AT_ONCE: usize = 1024;

#[derive(Default)]
struct Values {
    numbers: KeyTable,
    bytes: Vec<u8>,
    /// By number.
    ends: Vec<usize>,
}

impl Values {
    fn get(&self, number: u32) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.bytes[start..self.ends[number as usize]]
    }

    fn number(&mut self, values: &ArrayRef, encoder: &KeyEncoder, form: &Sortable) -> Result<Vec<u32>> {
        let numbers = self.numbers.number(&encoder.encode(std::slice::from_ref(values), values.len())?);
        let new = first_rows(&numbers, self.ends.len());
        if !new.is_empty() {
            for value in &form.encode(&take_values(values, &new)?)? {
                self.bytes.extend_from_slice(value.data());
                self.ends.push(self.bytes.len());
            }
        }
        Ok(numbers)
    }
}

/// A group and a value's number, in one word.
fn member(group: GroupId, value: u32) -> u64 {
    u64::from(group) << 32 | u64::from(value)
}

fn parts(member: u64) -> (GroupId, u32) {
    ((member >> 32) as GroupId, member as u32)
}

pub(super) struct Distinct {
    form: Sortable,
    encoder: KeyEncoder,
    values: Values,
    counts: HashMap<u64, i64>,
}

impl Distinct {
    pub(super) fn new(data_type: &DataType) -> Result<Self> {
        Ok(Self {
            form: Sortable::new(data_type, &AggregateFunction::Min)?,
            // NULLs have no weight, and so never get here.
            encoder: KeyEncoder::new([(data_type, Matching::Equal)])?,
            values: Values::default(),
            counts: HashMap::new(),
        })
    }

    /// Changes each weight to 1 where a value enters its group, −1 where it leaves, and otherwise 0.
    pub(super) fn keep_firsts_and_lasts(
        &mut self,
        groups: &[GroupId],
        values: &ArrayRef,
        weights: &mut [i64],
    ) -> Result<()> {
        let rows: Vec<u32> = (0..weights.len() as u32).filter(|&row| weights[row as usize] != 0).collect();
        let values = if rows.len() == weights.len() { values.clone() } else { take_values(values, &rows)? };
        for (row, number) in rows.into_iter().zip(self.values.number(&values, &self.encoder, &self.form)?) {
            let weight = &mut weights[row as usize];
            let before = match self.counts.entry(member(groups[row as usize], number)) {
                Entry::Occupied(count) if count.get() + *weight == 0 => count.remove(),
                Entry::Occupied(mut count) => count.insert(count.get() + *weight),
                Entry::Vacant(count) => *count.insert(*weight) - *weight,
            };
            *weight = i64::from(before + *weight > 0) - i64::from(before > 0);
        }
        self.drop_unused_values()
    }

    fn drop_unused_values(&mut self) -> Result<()> {
        if self.counts.len() < self.counts.capacity() / 4 {
            self.counts.shrink_to_fit();
        }
        if self.values.ends.len() < 2 * self.counts.len() + SPARE_VALUES {
            return Ok(());
        }
        let (old, members) = (std::mem::take(&mut self.values), Vec::from_iter(self.counts.drain()));
        for members in members.chunks(RENUMBERED_AT_ONCE) {
            let values = self.form.decode(members.iter().map(|&(member, _)| Some(old.get(parts(member).1))))?;
            let numbers = self.values.number(&values, &self.encoder, &self.form)?;
            self.counts.extend(
                members.iter().zip(numbers).map(|(&(old, count), number)| (member(parts(old).0, number), count)),
            );
        }
        Ok(())
    }

    /// Follows the groups to their places in `live`, which is sorted, and drops the others.
    pub(super) fn renumber(&mut self, live: &[GroupId]) -> Result<()> {
        let moved = |(old, count)| {
            let (group, value) = parts(old);
            Some((member(live.binary_search(&group).ok()? as GroupId, value), count))
        };
        self.counts = std::mem::take(&mut self.counts).into_iter().filter_map(moved).collect();
        self.drop_unused_values()
    }

    pub(super) fn members(&self) -> (&Sortable, Vec<super::saving::GroupValue<'_>>) {
        let of_member = |(&member, &count)| (parts(member).0, self.values.get(parts(member).1), count);
        (&self.form, self.counts.iter().map(of_member).collect())
    }

    pub(super) fn bytes(&self) -> usize {
        let Values { numbers, bytes, ends } = &self.values;
        self.counts.allocation_size() + numbers.bytes() + bytes.capacity() + size_of_val(&ends[..])
    }
}
