//! Keeps one aggregate's state for every group.

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;

use super::GroupId;
use super::collect::Collect;
use super::decimals::{DecimalSpread, WideSum};
use super::distribution::{DistinctEstimate, Mode, Percentiles};
use super::extreme::{Least, LeastSoFar};
use super::float_key::FloatKey;
use super::intervals::IntervalSum;
use super::numeric::{Count, FloatSum, IntegerSum, Spread};
use super::saving::{GroupValue, Words};
use super::sortable::Sortable;
use crate::common::error::{Error, Result};
use crate::plan::{AggregateCall, AggregateFunction};
use crate::repr::numeric::digits_of;
use crate::repr::types::{INTERVAL, NUMERIC, canonical, sql_name};

/// What is done to a frame as it moves over a partition.
#[derive(Clone, Copy)]
pub(in crate::exec) enum Slide<'a> {
    Clear,
    /// The next of the values, so many times.
    Add(i64),
    /// What [`Accumulator::write`] gave.
    Merge(&'a [u64]),
    /// Its state becomes the next group's.
    Keep,
}

pub(in crate::exec) trait Accumulator: Send {
    fn resize(&mut self, groups: usize);
    /// Adds each value to its group as many times as its weight, which is zero for a NULL.
    fn update(&mut self, groups: &[GroupId], values: Option<&ArrayRef>, weights: &[i64]) -> Result<()>;
    fn evaluate(&self, groups: &[GroupId]) -> Result<ArrayRef>;
    /// The results of `count` larger groups, where each of `groups` is part of the one that `wholes` names.
    fn evaluate_merged(&self, groups: &[GroupId], wholes: &[GroupId], count: usize) -> Result<ArrayRef>;

    /// About how large a group's result is, if it can be large.
    fn result_bytes(&self, group: GroupId) -> usize;

    /// Adds groups that will only be read.
    fn slide(&mut self, values: Option<&ArrayRef>, steps: &[Slide]) -> Result<()>;

    /// Keeps only `groups`, and numbers them from zero.
    fn retain(&mut self, groups: &[GroupId]);
    fn bytes(&self) -> usize;

    fn write(&self, group: GroupId, words: &mut Vec<u64>);

    fn read(&mut self, group: GroupId, words: &[u64]) -> Option<()>;

    /// Every group's values, if it holds values.
    fn members(&self) -> Option<(&Sortable, Vec<GroupValue<'_>>)>;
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

    /// A state with the same result, that will only be read.
    fn snapshot(&self, state: &Self::State) -> Result<Self::State> {
        let mut copy = Self::State::default();
        self.merge(&mut copy, state).map(|()| copy)
    }

    fn result_bytes(&self, _: &Self::State) -> usize {
        0
    }

    /// Says that a state has been restored.
    fn adopt(&mut self, _: &Self::State) {}

    /// Says that a state is being dropped.
    fn release(&mut self, _: &Self::State) {}

    fn results(&self, states: &[&Self::State]) -> Result<ArrayRef>;

    /// What the states hold beyond their own size.
    fn heap_bytes(&self) -> usize {
        0
    }

    fn members<'s>(&'s self, _states: &'s [Self::State]) -> Option<(&'s Sortable, Vec<GroupValue<'s>>)> {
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
        let mut add = |row: usize| self.fold.add(&mut self.states[groups[row] as usize], &values, row, weights[row]);
        if !weights.contains(&0) {
            return (0..weights.len()).try_for_each(add);
        }
        // A branch on each row's weight would be mispredicted.
        BooleanBuffer::collect_bool(weights.len(), |row| weights[row] != 0).set_indices().try_for_each(&mut add)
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

    fn result_bytes(&self, group: GroupId) -> usize {
        self.fold.result_bytes(&self.states[group as usize])
    }

    fn slide(&mut self, values: Option<&ArrayRef>, steps: &[Slide]) -> Result<()> {
        let values = self.fold.prepare(values)?;
        let (mut frame, mut row) = (F::State::default(), 0);
        for step in steps {
            match *step {
                Slide::Clear => self.fold.release(&std::mem::take(&mut frame)),
                Slide::Add(weight) => {
                    self.fold.add(&mut frame, &values, row, weight)?;
                    row += 1;
                }
                Slide::Merge(mut words) => {
                    let part = Words::read(&mut words).ok_or_else(|| Error::internal("a summary cannot be read"))?;
                    self.fold.merge(&mut frame, &part)?;
                }
                Slide::Keep => self.states.push(self.fold.snapshot(&frame)?),
            }
        }
        Ok(())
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
        self.fold.adopt(&self.states[group as usize]);
        Some(())
    }

    fn members(&self) -> Option<(&Sortable, Vec<GroupValue<'_>>)> {
        self.fold.members(&self.states)
    }
}

fn boxed<F: Fold + 'static>(fold: F) -> Result<Box<dyn Accumulator>> {
    Ok(Box::new(Folded { fold, states: Vec::new() }))
}

/// Picks one of a group's equal keys.
pub(super) fn of_float_key(key: &DataType) -> Result<Box<dyn Accumulator>> {
    if key.is_floating() { boxed(FloatKey(key.clone())) } else { boxed(Least::new(key, &AggregateFunction::Least)?) }
}

pub(in crate::exec) fn new(
    call: &AggregateCall,
    argument: Option<&DataType>,
    retracts: bool,
) -> Result<Box<dyn Accumulator>> {
    use AggregateFunction::{Avg, StandardDeviation, Variance};
    let Some(argument) = argument.filter(|_| call.function != AggregateFunction::Count) else {
        return boxed(Count);
    };
    let is_mean = call.function == Avg;
    let is_exact = crate::repr::types::is_exact(argument);
    let result_type = call.result_type.clone();
    let function = &call.function;
    let picks_one = function.is_extreme() || matches!(function, AggregateFunction::First(_));
    match *function {
        _ if picks_one && retracts => boxed(Least::new(argument, function)?),
        _ if picks_one => boxed(LeastSoFar::new(argument, function)?),
        AggregateFunction::Collect { is_distinct, .. } => boxed(Collect::new(argument, function, is_distinct)?),
        AggregateFunction::Percentiles { ref places, .. } => boxed(Percentiles::new(argument, function, places)?),
        AggregateFunction::Mode { .. } => boxed(Mode::new(argument, function)?),
        AggregateFunction::DistinctEstimate => boxed(DistinctEstimate::default()),
        Variance { sample } | StandardDeviation { sample } => {
            let square_root = matches!(call.function, StandardDeviation { .. });
            match is_exact && result_type.is_decimal() {
                true => boxed(DecimalSpread { argument: argument.clone(), result_type, sample, square_root }),
                false => boxed(Spread { sample, square_root }),
            }
        }
        _ if needs_wide_sum(argument, &result_type) => {
            boxed(WideSum { argument: argument.clone(), result_type, is_mean })
        }
        _ if is_exact => boxed(IntegerSum { scale: digits_of(argument).1, result_type, is_mean }),
        _ if argument.is_floating() || argument.is_null() => boxed(FloatSum { result_type, is_mean }),
        _ if canonical(argument) == INTERVAL => boxed(IntervalSum { is_mean }),
        _ => Err(Error::unsupported(format!("adding up values of type {}", sql_name(argument)))),
    }
}

/// The choice decides how state is saved, so it must not change for any pair of types.
fn needs_wide_sum(argument: &DataType, result_type: &DataType) -> bool {
    // It takes ten billion values of 28 digits to overflow 128 bits.
    matches!((argument, result_type), (DataType::Decimal256(..), _) | (DataType::Decimal128(29.., _), &NUMERIC))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;

    use super::*;
    use crate::repr::{cast, to_text};

    fn of_one_group(function: AggregateFunction, argument: &DataType, result_type: DataType) -> Box<dyn Accumulator> {
        let call = AggregateCall { function, argument: Some(0), filter: None, distinct: false, result_type };
        let mut accumulator = new(&call, Some(argument), true).unwrap();
        accumulator.resize(1);
        accumulator
    }

    fn shown(result: Result<ArrayRef>) -> String {
        to_text(&result.unwrap()).unwrap().value(0).to_owned()
    }

    #[test]
    fn restored_state_can_be_retracted_from_and_merged() {
        use AggregateFunction::{Avg, StandardDeviation, Sum, Variance};
        let cases = [
            (Sum, NUMERIC, NUMERIC, ["-9e37", "-0.5", "-2"], "-2.5"),
            (Avg, DataType::Decimal128(38, 1), NUMERIC, ["9e36", "0.5", "2"], "1.25"),
            (Variance { sample: true }, DataType::Int64, NUMERIC, ["-9000000000000000000", "1", "4"], "4.5"),
            (StandardDeviation { sample: false }, NUMERIC, NUMERIC, ["9e37", "1", "4"], "1.5"),
            (Avg, INTERVAL, INTERVAL, ["-2000000 hours", "1 month", "1 hour"], "15 days 00:30:00"),
        ];
        for (function, argument, result, texts, expected) in cases {
            let values = cast(&(Arc::new(StringArray::from(texts.to_vec())) as ArrayRef), &argument).unwrap();
            let mut saved = of_one_group(function.clone(), &argument, result.clone());
            saved.update(&[0; 3], Some(&values), &[1000, 1, 1]).unwrap();
            let mut words = Vec::new();
            saved.write(0, &mut words);

            let mut restored = of_one_group(function, &argument, result);
            restored.resize(2);
            restored.read(0, &words).unwrap();
            restored.update(&[1], Some(&values), &[-1000]).unwrap();
            assert_eq!(shown(restored.evaluate_merged(&[0, 1], &[0, 0], 1)), expected);
            restored.update(&[0], Some(&values), &[-1000]).unwrap();
            assert_eq!(shown(restored.evaluate(&[0])), expected);
        }
    }

    #[test]
    fn older_plans_keep_their_types_and_their_saved_state() {
        let one = 1_f64.to_bits();
        let cases = [
            (AggregateFunction::Sum, DataType::Int64, DataType::Int64, vec![7, 0, 2], "7"),
            (AggregateFunction::Avg, DataType::Decimal128(38, 1), DataType::Float64, vec![7, 0, 2], "0.35"),
            (AggregateFunction::Sum, DataType::Float32, DataType::Float64, vec![0, 0, 0, 1, one, 2], "1"),
            (
                AggregateFunction::Variance { sample: false },
                DataType::Int32,
                DataType::Float64,
                vec![2, 0, 0, 0, 1, one, 0, 0, 0, 1, one],
                "0.25",
            ),
        ];
        for (function, argument, result, words, expected) in cases {
            let mut restored = of_one_group(function, &argument, result.clone());
            restored.read(0, &words).unwrap();
            assert_eq!(restored.evaluate(&[0]).unwrap().data_type(), &result);
            assert_eq!(shown(restored.evaluate(&[0])), expected);
        }
    }
}
