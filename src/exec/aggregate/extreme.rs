//! min and max of any type, and the first value in some order. Values are kept as bytes that sort with the wanted one first.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, downcast_primitive_array};
use arrow::datatypes::DataType;
use arrow::row::Rows;

use super::accumulator::Fold;
use super::numeric::required;
use super::saving::GroupValue;
use super::sortable::Sortable;
use crate::common::error::Result;
use crate::plan::AggregateFunction;

/// What a map entry and its allocation take beyond the value's own bytes.
const ENTRY_OVERHEAD: usize = 40;

/// How many times a group has each value.
pub(super) type Counts = BTreeMap<Box<[u8]>, i64>;

/// Gives the value's new count, and keeps `bytes` up to date.
pub(super) fn count_value(counts: &mut Counts, value: &[u8], weight: i64, bytes: &mut usize) -> i64 {
    match counts.get_mut(value) {
        Some(count) if *count + weight != 0 => {
            *count += weight;
            *count
        }
        Some(_) => {
            counts.remove(value);
            *bytes -= value.len() + ENTRY_OVERHEAD;
            0
        }
        None => {
            counts.insert(value.into(), weight);
            *bytes += value.len() + ENTRY_OVERHEAD;
            weight
        }
    }
}

pub(super) fn bytes_of(counts: &Counts) -> usize {
    counts.keys().map(|value| value.len() + ENTRY_OVERHEAD).sum()
}

pub(super) fn group_values<'s>(groups: impl Iterator<Item = &'s Counts>) -> Vec<GroupValue<'s>> {
    let of_group =
        |(group, counts): (_, &'s Counts)| counts.iter().map(move |(value, &count)| (group, &value[..], count));
    (0..).zip(groups).flat_map(of_group).collect()
}

/// A batch's least or greatest value, if it has a type whose order Arrow agrees on.
pub(super) fn of_batch(values: &ArrayRef, greatest: bool) -> Option<ArrayRef> {
    fn of<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>, greatest: bool) -> ArrayRef {
        let value = if greatest { arrow::compute::max(values) } else { arrow::compute::min(values) };
        Arc::new(PrimitiveArray::<T>::from_iter([value]).with_data_type(values.data_type().clone()))
    }
    if values.data_type().is_floating() || matches!(values.data_type(), DataType::Interval(_)) {
        return None;
    }
    downcast_primitive_array!(values => Some(of(values, greatest)), _ => None)
}

/// Most values are a word long after their first byte, and need no call of memcmp.
#[inline(always)]
fn precedes(value: &[u8], other: &[u8]) -> bool {
    let words = |bytes: &[u8]| {
        let (first, rest) = bytes.split_first()?;
        Some((*first, u64::from_be_bytes(rest.try_into().ok()?)))
    };
    words(value).zip(words(other)).map_or_else(|| value < other, |(value, other)| value < other)
}

/// For an input that never retracts: one value a group.
pub(super) struct LeastSoFar {
    form: Sortable,
    bytes: usize,
}

impl LeastSoFar {
    pub(super) fn new(data_type: &DataType, function: &AggregateFunction) -> Result<Self> {
        Ok(Self { form: Sortable::new(data_type, function)?, bytes: 0 })
    }
}

impl Fold for LeastSoFar {
    /// Empty until there is a value.
    type State = Vec<u8>;
    type Values = Rows;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Rows> {
        self.form.encode(required(values)?)
    }

    #[inline]
    fn add(&mut self, least: &mut Vec<u8>, values: &Rows, row: usize, _: i64) -> Result<()> {
        let value = values.row(row).data();
        if least.is_empty() || precedes(value, least) {
            self.bytes = self.bytes + value.len() - least.len();
            value.clone_into(least);
        }
        Ok(())
    }

    fn merge(&self, whole: &mut Vec<u8>, part: &Vec<u8>) -> Result<()> {
        if whole.is_empty() || !part.is_empty() && part < whole {
            whole.clone_from(part);
        }
        Ok(())
    }

    fn release(&mut self, least: &Vec<u8>) {
        self.bytes -= least.len();
    }

    fn results(&self, states: &[&Vec<u8>]) -> Result<ArrayRef> {
        self.form.values(states.iter().map(|least| (!least.is_empty()).then_some(&least[..])))
    }

    fn members<'s>(&'s self, states: &'s [Vec<u8>]) -> Option<(&'s Sortable, Vec<GroupValue<'s>>)> {
        let known = (0..).zip(states).filter(|(_, least)| !least.is_empty());
        Some((&self.form, known.map(|(group, least)| (group, &least[..], 1)).collect()))
    }

    fn heap_bytes(&self) -> usize {
        self.bytes
    }
}

/// For an input that retracts: every value with its count, since any may become the least.
pub(super) struct Least {
    form: Sortable,
    bytes: usize,
}

impl Least {
    pub(super) fn new(data_type: &DataType, function: &AggregateFunction) -> Result<Self> {
        Ok(Self { form: Sortable::new(data_type, function)?, bytes: 0 })
    }
}

impl Fold for Least {
    type State = Counts;
    type Values = Rows;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Rows> {
        self.form.encode(required(values)?)
    }

    fn add(&mut self, counts: &mut Self::State, values: &Rows, row: usize, weight: i64) -> Result<()> {
        count_value(counts, values.row(row).data(), weight, &mut self.bytes);
        Ok(())
    }

    fn merge(&self, whole: &mut Self::State, part: &Self::State) -> Result<()> {
        whole.extend(part.keys().next().map(|least| (least.clone(), 1)));
        Ok(())
    }

    fn release(&mut self, counts: &Self::State) {
        self.bytes -= bytes_of(counts);
    }

    fn results(&self, states: &[&Self::State]) -> Result<ArrayRef> {
        self.form.values(states.iter().map(|counts| counts.keys().next().map(|least| &least[..])))
    }

    fn members<'s>(&'s self, states: &'s [Self::State]) -> Option<(&'s Sortable, Vec<GroupValue<'s>>)> {
        Some((&self.form, group_values(states.iter())))
    }

    fn heap_bytes(&self) -> usize {
        self.bytes
    }
}
