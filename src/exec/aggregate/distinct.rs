//! Lets an aggregate see each value of a group once, for `count(DISTINCT x)` and its kin.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hashbrown::{Equivalent, HashMap};

use super::GroupId;
use super::sortable::Sortable;
use crate::common::error::Result;

#[derive(PartialEq, Eq, Hash)]
struct DistinctValue(GroupId, Box<[u8]>);

#[derive(Hash)]
struct BorrowedMember<'a>(GroupId, &'a [u8]);

impl Equivalent<DistinctValue> for BorrowedMember<'_> {
    fn equivalent(&self, member: &DistinctValue) -> bool {
        self.0 == member.0 && *self.1 == *member.1
    }
}

pub(super) struct Distinct {
    form: Sortable,
    counts: HashMap<DistinctValue, i64>,
    value_bytes: usize,
}

impl Distinct {
    pub(super) fn new(data_type: &DataType) -> Result<Self> {
        Ok(Self {
            form: Sortable::new(data_type, &crate::plan::AggregateFunction::Min)?,
            counts: HashMap::new(),
            value_bytes: 0,
        })
    }

    /// Changes each weight to 1 where a value enters its group, −1 where it leaves, and otherwise 0.
    pub(super) fn keep_firsts_and_lasts(
        &mut self,
        groups: &[GroupId],
        values: &ArrayRef,
        weights: &mut [i64],
    ) -> Result<()> {
        let values = self.form.encode(values)?;
        for (row, weight) in weights.iter_mut().enumerate().filter(|(_, weight)| **weight != 0) {
            let member = BorrowedMember(groups[row], values.row(row).data());
            let before = match self.counts.get_mut(&member) {
                Some(count) => std::mem::replace(count, *count + *weight),
                None => {
                    self.value_bytes += member.1.len();
                    self.counts.insert(DistinctValue(member.0, member.1.into()), *weight);
                    0
                }
            };
            if before + *weight == 0 {
                self.value_bytes -= member.1.len();
                self.counts.remove(&member);
            }
            *weight = i64::from(before + *weight > 0) - i64::from(before > 0);
        }
        if self.counts.len() < self.counts.capacity() / 4 {
            self.counts.shrink_to_fit();
        }
        Ok(())
    }

    /// Follows the groups to their places in `live`, which is sorted, and drops the others.
    pub(super) fn renumber(&mut self, live: &[GroupId]) {
        let moved = |(DistinctValue(group, value), count)| {
            Some((DistinctValue(live.binary_search(&group).ok()? as GroupId, value), count))
        };
        self.counts = std::mem::take(&mut self.counts).into_iter().filter_map(moved).collect();
        self.value_bytes = self.counts.keys().map(|member| member.1.len()).sum();
    }

    pub(super) fn members(&self) -> (&Sortable, Vec<super::saving::GroupValue<'_>>) {
        (
            &self.form,
            self.counts.iter().map(|(DistinctValue(group, value), &count)| (*group, &value[..], count)).collect(),
        )
    }

    pub(super) fn bytes(&self) -> usize {
        self.counts.allocation_size() + self.value_bytes
    }
}
