//! Lists a group's values in some order. `string_agg` and the JSON aggregates are functions of that list.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, make_comparator};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use arrow::row::Rows;

use super::accumulator::Fold;
use super::extreme::{Counts, bytes_of, count_value, group_values};
use super::numeric::required;
use super::saving::GroupValue;
use super::sortable::Sortable;
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::AggregateFunction;
use crate::plan::functions::reach;
use crate::repr::change::{MAX_BATCH_BYTES, take_values};

/// Arrow's offsets end at twice this.
const MAX_LIST_BYTES: usize = 1 << 30;

pub(super) struct Collect {
    form: Sortable,
    is_distinct: bool,
    bytes: usize,
}

impl Collect {
    pub(super) fn new(data_type: &DataType, function: &AggregateFunction, is_distinct: bool) -> Result<Self> {
        Ok(Self { form: Sortable::new(data_type, function)?, is_distinct, bytes: 0 })
    }
}

/// Lists of so many of the items each. An empty one is NULL.
pub(super) fn lists_of(items: ArrayRef, lengths: &[usize]) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let nulls: NullBuffer = lengths.iter().map(|&length| length > 0).collect();
    let offsets = OffsetBuffer::from_lengths(lengths.iter().copied());
    Ok(Arc::new(ListArray::try_new(field, offsets, items, Some(nulls)).explained()?))
}

impl Fold for Collect {
    type State = Counts;
    type Values = Rows;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Rows> {
        self.form.encode(required(values)?)
    }

    fn add(&mut self, counts: &mut Counts, values: &Rows, row: usize, weight: i64) -> Result<()> {
        count_value(counts, values.row(row).data(), weight, &mut self.bytes);
        Ok(())
    }

    fn merge(&self, whole: &mut Counts, part: &Counts) -> Result<()> {
        part.iter().for_each(|(value, count)| *whole.entry(value.clone()).or_default() += count);
        Ok(())
    }

    fn release(&mut self, counts: &Counts) {
        self.bytes -= bytes_of(counts);
    }

    fn result_bytes(&self, counts: &Counts) -> usize {
        let copies = |count: i64| if self.is_distinct { 1 } else { count.max(0) as usize };
        counts
            .iter()
            .fold(0, |bytes: usize, (value, &count)| bytes.saturating_add(value.len().saturating_mul(copies(count))))
    }

    fn results(&self, states: &[&Counts]) -> Result<ArrayRef> {
        let bytes = states.iter().fold(0, |bytes: usize, counts| bytes.saturating_add(self.result_bytes(counts)));
        if bytes > MAX_LIST_BYTES {
            return Err(Error::new("one group's values would take more than 1 GiB").of(SqlState::OverLimit));
        }
        if bytes > MAX_BATCH_BYTES {
            reach(bytes as u64, "an aggregate's list")?;
        }
        let keyed = self.form.decode(states.iter().flat_map(|counts| counts.keys()).map(|value| Some(&value[..])))?;
        let (values, keys) =
            keyed.as_struct().columns().split_last().ok_or_else(|| Error::internal("there is no value to list"))?;
        let compared =
            keys.iter().filter(|_| self.is_distinct).map(|key| make_comparator(key, key, Default::default()));
        let compared = compared.collect::<Result<Vec<_>, _>>().explained()?;
        let (mut picked, mut lengths, mut next) = (Vec::new(), Vec::new(), 0);
        for counts in states {
            let start = picked.len();
            for (at, &count) in (next..).zip(counts.values()) {
                let is_repeat = || at > next && compared.iter().all(|compare| compare(at - 1, at).is_eq());
                let copies = if self.is_distinct { usize::from(!is_repeat()) } else { count.max(0) as usize };
                picked.extend(std::iter::repeat_n(at as u32, copies));
            }
            next += counts.len();
            lengths.push(picked.len() - start);
        }
        lists_of(take_values(values, &picked)?, &lengths)
    }

    fn members<'s>(&'s self, states: &'s [Counts]) -> Option<(&'s Sortable, Vec<GroupValue<'s>>)> {
        Some((&self.form, group_values(states.iter())))
    }

    fn heap_bytes(&self) -> usize {
        self.bytes
    }
}
