//! Lets an aggregate see each value of a group once, for `count(DISTINCT x)` and its kin.
//!
//! Groups share most of their values, so each value is kept once, and a group holds its number. Where nothing is
//! retracted, counts are not needed, and so the calls with one argument share a table that has a bit for each.

use arrow::array::ArrayRef;
use hashbrown::hash_map::Entry;
use hashbrown::{DefaultHashBuilder, HashMap};

use super::sortable::Sortable;
use super::{Call, GroupId, first_rows};
use crate::common::error::Result;
use crate::plan::{AggregateCall, AggregateFunction, Matching, Node};
use crate::repr::change::take_values;
use crate::state::{KeyEncoder, KeyTable};

/// The values are numbered afresh once there are twice as many as groups can hold, and this many more.
const SPARE_VALUES: usize = 64;
const RENUMBERED_AT_ONCE: usize = 1024;

type Held<'a> = Entry<'a, u64, i64, DefaultHashBuilder>;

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

/// Gives 1 if the member enters its group, −1 if it leaves, and otherwise 0.
fn recount(held: Held, weight: i64) -> i64 {
    let before = match held {
        Entry::Occupied(count) if count.get() + weight == 0 => count.remove(),
        Entry::Occupied(mut count) => count.insert(count.get() + weight),
        Entry::Vacant(count) => *count.insert(weight) - weight,
    };
    i64::from(before + weight > 0) - i64::from(before > 0)
}

/// Gives those that were not set yet.
fn set_bits(held: Held, bits: i64) -> i64 {
    let held = held.or_default();
    bits & !std::mem::replace(held, *held | bits)
}

pub(super) struct Distinct {
    /// The input's column.
    pub argument: usize,
    /// Those that it serves, by their places in the aggregate.
    pub calls: Vec<usize>,
    retracts: bool,
    form: Sortable,
    encoder: KeyEncoder,
    values: Values,
    /// Each member's count or, without retractions, the bits of the calls that have had it.
    counts: HashMap<u64, i64>,
}

impl Distinct {
    /// As few as can serve all of the calls that have DISTINCT.
    pub(super) fn serving(calls: &[AggregateCall], input: &Node) -> Result<Vec<Self>> {
        let (mut all, most) = (Vec::<Self>::new(), if input.retracts { 1 } else { i64::BITS as usize });
        for (at, call) in calls.iter().enumerate().filter(|(_, call)| call.distinct) {
            let Some(argument) = call.argument else { continue };
            if let Some(shared) = all.iter_mut().find(|own| own.argument == argument && own.calls.len() < most) {
                shared.calls.push(at);
                continue;
            }
            let data_type = input.schema.field(argument).data_type();
            all.push(Self {
                argument,
                calls: vec![at],
                retracts: input.retracts,
                form: Sortable::new(data_type, &AggregateFunction::Min)?,
                // NULLs have no weight, and so never get here.
                encoder: KeyEncoder::new([(data_type, Matching::Equal)])?,
                values: Values::default(),
                counts: HashMap::new(),
            });
        }
        Ok(all)
    }

    /// Gives its calls the values that enter or leave their groups. `weights` has each row's, for each of its calls.
    pub(super) fn add(
        &mut self,
        (groups, values): (&[GroupId], &ArrayRef),
        weights: &[Vec<i64>],
        calls: &mut [Call],
    ) -> Result<()> {
        let mut bits = vec![0; groups.len()];
        for (bit, weights) in weights.iter().enumerate() {
            bits.iter_mut().zip(weights).for_each(|(bits, &weight)| *bits |= i64::from(weight != 0) << bit);
        }
        let rows: Vec<u32> = (0..bits.len() as u32).filter(|&row| bits[row as usize] != 0).collect();
        let counted = if rows.len() == bits.len() { values.clone() } else { take_values(values, &rows)? };
        let numbers = self.values.number(&counted, &self.encoder, &self.form)?;
        let mut changes = vec![0; groups.len()];
        for (row, number) in rows.into_iter().map(|row| row as usize).zip(numbers) {
            let held = self.counts.entry(member(groups[row], number));
            changes[row] = if self.retracts { recount(held, weights[0][row]) } else { set_bits(held, bits[row]) };
        }
        for (bit, &call) in self.calls.iter().enumerate() {
            let own: Vec<i64> = changes.iter().map(|&change| self.part_of(change, bit)).collect();
            calls[call].accumulator.update(groups, Some(values), &own)?;
        }
        self.drop_unused_values()
    }

    /// What a member's count or bits come to for one of its calls.
    fn part_of(&self, held: i64, bit: usize) -> i64 {
        if self.retracts { held } else { held >> bit & 1 }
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

    /// Those of a call, if it serves that one.
    pub(super) fn members(&self, call: usize) -> Option<(&Sortable, Vec<super::saving::GroupValue<'_>>)> {
        let bit = self.calls.iter().position(|&own| own == call)?;
        let of_member = |(&member, &held)| (parts(member).0, self.values.get(parts(member).1), self.part_of(held, bit));
        Some((&self.form, self.counts.iter().map(of_member).filter(|(.., count)| *count != 0).collect()))
    }

    pub(super) fn bytes(&self) -> usize {
        let Values { numbers, bytes, ends } = &self.values;
        self.counts.allocation_size() + numbers.bytes() + bytes.capacity() + size_of_val(&ends[..])
    }
}
