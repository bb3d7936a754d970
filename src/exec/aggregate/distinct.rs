//! Lets an aggregate see each value of a group once, for `count(DISTINCT x)` and its kin.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray};
use arrow::datatypes::{DataType, Decimal128Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow::row::Rows;
use hashbrown::{Equivalent, HashMap};

use super::GroupId;
use super::extreme::Sortable;
use crate::error::Result;
use crate::repr::datetime::lengths;

#[derive(PartialEq, Eq, Hash)]
struct Member(GroupId, Box<[u8]>);

#[derive(Hash)]
struct BorrowedMember<'a>(GroupId, &'a [u8]);

impl Equivalent<Member> for BorrowedMember<'_> {
    fn equivalent(&self, member: &Member) -> bool {
        self.0 == member.0 && *self.1 == *member.1
    }
}

pub(super) struct Distinct {
    form: Sortable,
    counts: HashMap<Member, i64>,
    value_bytes: usize,
    /// By group and length, the first interval to come. It stands for all that are as long, until the last has left.
    intervals: HashMap<(GroupId, i128), IntervalMonthDayNano>,
}

impl Distinct {
    pub(super) fn new(data_type: &DataType) -> Result<Self> {
        let form = Sortable::new(data_type, false)?;
        Ok(Self { form, counts: HashMap::new(), value_bytes: 0, intervals: HashMap::new() })
    }

    /// Changes each weight to 1 where a value enters its group, −1 where it leaves, and otherwise 0. Gives the values
    /// to add with those weights.
    pub(super) fn keep_firsts_and_lasts(
        &mut self,
        groups: &[GroupId],
        values: &ArrayRef,
        weights: &mut [i64],
    ) -> Result<ArrayRef> {
        let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() else {
            self.count(groups, &self.form.encode(values)?, weights);
            return Ok(values.clone());
        };
        let lengths = lengths(values)?;
        let key = |row: usize| (groups[row], lengths.as_primitive::<Decimal128Type>().value(row));
        let counted: Vec<usize> = (0..weights.len()).filter(|&row| weights[row] != 0).collect();
        let mut firsts = intervals.values().to_vec();
        for &row in &counted {
            firsts[row] = *self.intervals.entry(key(row)).or_insert(firsts[row]);
        }
        let firsts: ArrayRef = Arc::new(IntervalMonthDayNanoArray::new(firsts.into(), intervals.nulls().cloned()));
        let encoded = self.form.encode(&firsts)?;
        self.count(groups, &encoded, weights);
        for row in counted {
            if !self.counts.contains_key(&BorrowedMember(groups[row], encoded.row(row).data())) {
                self.intervals.remove(&key(row));
            }
        }
        Ok(firsts)
    }

    fn count(&mut self, groups: &[GroupId], values: &Rows, weights: &mut [i64]) {
        for (row, weight) in weights.iter_mut().enumerate().filter(|(_, weight)| **weight != 0) {
            let member = BorrowedMember(groups[row], values.row(row).data());
            let before = match self.counts.get_mut(&member) {
                Some(count) => std::mem::replace(count, *count + *weight),
                None => {
                    self.value_bytes += member.1.len();
                    self.counts.insert(Member(member.0, member.1.into()), *weight);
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
            self.intervals.shrink_to_fit();
        }
    }

    /// Follows the groups to their places in `live`, which is sorted, and drops the others.
    pub(super) fn renumber(&mut self, live: &[GroupId]) {
        let moved =
            |(Member(group, value), count)| Some((Member(live.binary_search(&group).ok()? as GroupId, value), count));
        self.counts = std::mem::take(&mut self.counts).into_iter().filter_map(moved).collect();
        self.value_bytes = self.counts.keys().map(|member| member.1.len()).sum();
        let moved = |((group, length), first)| Some(((live.binary_search(&group).ok()? as GroupId, length), first));
        self.intervals = std::mem::take(&mut self.intervals).into_iter().filter_map(moved).collect();
    }

    pub(super) fn members(&self) -> (&Sortable, Vec<super::saving::Member<'_>>) {
        (&self.form, self.counts.iter().map(|(Member(group, value), &count)| (*group, &value[..], count)).collect())
    }

    pub(super) fn bytes(&self) -> usize {
        self.counts.allocation_size() + self.value_bytes + self.intervals.allocation_size()
    }
}
