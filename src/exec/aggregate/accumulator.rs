//! Keeps one aggregate's state for every group.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::GroupId;
use super::extreme::{Least, LeastSoFar, Sortable};
use super::numeric::{Count, FloatSum, IntegerSum, Spread};
use super::saving::{Member, Words};
use crate::error::{Error, Result};
use crate::plan::{AggregateCall, AggregateFunction};
use crate::types::sql_name;

pub(super) trait Accumulator: Send {
    fn resize(&mut self, groups: usize);
    /// Adds each value to its group as many times as its weight, which is zero for a NULL.
    fn update(&mut self, groups: &[GroupId], values: Option<&ArrayRef>, weights: &[i64]) -> Result<()>;
    fn evaluate(&self, groups: &[GroupId]) -> Result<ArrayRef>;
    /// The results of `count` larger groups, where each of `groups` is part of the one that `wholes` names.
    fn evaluate_merged(&self, groups: &[GroupId], wholes: &[GroupId], count: usize) -> Result<ArrayRef>;

    /// Keeps only `groups`, and numbers them from zero.
    fn retain(&mut self, groups: &[GroupId]);
    fn bytes(&self) -> usize;

    fn write(&self, group: GroupId, words: &mut Vec<u64>);

    fn read(&mut self, group: GroupId, words: &[u64]) -> Option<()>;

    /// Every group's values, if it holds values.
    fn members(&self) -> Option<(&Sortable, Vec<Member<'_>>)>;
}

/// One aggregate function, for one group.
pub(super) trait Fold: Send {
    type State: Default + Send + Words;
    /// A batch of arguments, in the form that `add` reads fastest.
    type Values;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Self::Values>;
    fn add(&mut self, state: &mut Self::State, values: &Self::Values, row: usize, weight: i64) -> Result<()>;
    /// Adds a part to a state that will only be read.
    fn merge(&self, whole: &mut Self::State, part: &Self::State) -> Result<()>;

    /// Says that a state is being dropped.
    fn release(&mut self, _: &Self::State) {}

    fn results(&self, states: &[&Self::State]) -> Result<ArrayRef>;

    /// What the states hold beyond their own size.
    fn heap_bytes(&self) -> usize {
        0
    }

    fn members<'s>(&'s self, _states: &'s [Self::State]) -> Option<(&'s Sortable, Vec<Member<'s>>)> {
        None
    }
}

struct Folded<F: Fold> {
    fold: F,
    states: Vec<F::State>,
}

impl<F: Fold> Accumulator for Folded<F> {
    fn resize(&mut self, groups: usize) {
        self.states.resize_with(groups, Default::default);
    }

    fn update(&mut self, groups: &[GroupId], values: Option<&ArrayRef>, weights: &[i64]) -> Result<()> {
        let values = self.fold.prepare(values)?;
        for (row, (&group, &weight)) in groups.iter().zip(weights).enumerate() {
            if weight != 0 {
                self.fold.add(&mut self.states[group as usize], &values, row, weight)?;
            }
        }
        Ok(())
    }

    fn evaluate(&self, groups: &[GroupId]) -> Result<ArrayRef> {
        self.fold.results(&groups.iter().map(|&group| &self.states[group as usize]).collect::<Vec<_>>())
    }

    fn evaluate_merged(&self, groups: &[GroupId], wholes: &[GroupId], count: usize) -> Result<ArrayRef> {
        let mut merged: Vec<F::State> = std::iter::repeat_with(Default::default).take(count).collect();
        for (&group, &whole) in groups.iter().zip(wholes) {
            self.fold.merge(&mut merged[whole as usize], &self.states[group as usize])?;
        }
        self.fold.results(&merged.iter().collect::<Vec<_>>())
    }

    fn retain(&mut self, groups: &[GroupId]) {
        let kept = groups.iter().map(|&group| std::mem::take(&mut self.states[group as usize])).collect();
        std::mem::replace(&mut self.states, kept).iter().for_each(|state| self.fold.release(state));
    }

    fn bytes(&self) -> usize {
        self.states.capacity() * size_of::<F::State>() + self.fold.heap_bytes()
    }

    fn write(&self, group: GroupId, words: &mut Vec<u64>) {
        self.states[group as usize].write(words);
    }

    fn read(&mut self, group: GroupId, mut words: &[u64]) -> Option<()> {
        self.states[group as usize] = Words::read(&mut words)?;
        Some(())
    }

    fn members(&self) -> Option<(&Sortable, Vec<Member<'_>>)> {
        self.fold.members(&self.states)
    }
}

pub(super) fn new(call: &AggregateCall, argument: Option<&DataType>, retracts: bool) -> Result<Box<dyn Accumulator>> {
    fn boxed<F: Fold + 'static>(fold: F) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Folded { fold, states: Vec::new() }))
    }
    use AggregateFunction::{Avg, Max, Min, StandardDeviation, Sum, Variance};
    let is_mean = call.function == Avg;
    match (call.function, argument) {
        (AggregateFunction::Count, _) | (_, None) => boxed(Count),
        (Min | Max, Some(argument)) if retracts => boxed(Least::new(argument, call.function == Max)?),
        (Min | Max, Some(argument)) => boxed(LeastSoFar::new(argument, call.function == Max)?),
        (Sum | Avg, Some(DataType::Decimal128(_, scale))) => boxed(IntegerSum::new(*scale, &call.result_type, is_mean)),
        (Sum | Avg, Some(argument)) if argument.is_integer() => boxed(IntegerSum::new(0, &call.result_type, is_mean)),
        (Sum | Avg, Some(argument)) if argument.is_floating() || argument.is_null() => boxed(FloatSum { is_mean }),
        (Sum | Avg, Some(argument)) => {
            Err(Error::unsupported(format!("adding up values of type {}", sql_name(argument))))
        }
        (Variance { sample }, _) => boxed(Spread { sample, square_root: false }),
        (StandardDeviation { sample }, _) => boxed(Spread { sample, square_root: true }),
    }
}
