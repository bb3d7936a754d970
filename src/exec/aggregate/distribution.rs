//! Percentiles, the mode, and an estimate of the number of distinct values. None reads all of a group's values.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int32Type};
use arrow::row::Rows;

use super::accumulator::Fold;
use super::collect::lists_of;
use super::extreme::{Counts, bytes_of, count_value, group_values};
use super::numeric::required;
use super::saving::{GroupValue, Words};
use super::sortable::Sortable;
use crate::common::error::Result;
use crate::plan::{AggregateFunction, Percentile, SKETCH_RANKS, SKETCH_REGISTERS};
use crate::state::ordered::{Footprint, OrderedRows, Side};

pub(super) struct Percentiles {
    form: Sortable,
    places: Vec<Percentile>,
    footprint: Footprint,
}

impl Percentiles {
    pub(super) fn new(data_type: &DataType, function: &AggregateFunction, places: &[Percentile]) -> Result<Self> {
        Ok(Self { form: Sortable::new(data_type, function)?, places: places.to_vec(), footprint: Footprint::default() })
    }

    /// There are none in an empty group.
    fn picks<'s>(&self, values: &'s OrderedRows) -> impl Iterator<Item = (i64, &'s [u8])> {
        let count = values.size().rows(Side::New);
        let positions = self.places.iter().filter(move |_| count > 0).map(move |place| place.position(count));
        positions.filter_map(|position| Some((position, &*values.at_row(Side::New, position).1?.bytes)))
    }
}

impl Words for OrderedRows {}

impl Fold for Percentiles {
    type State = OrderedRows;
    type Values = Rows;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Rows> {
        self.form.encode(required(values)?)
    }

    fn add(&mut self, state: &mut OrderedRows, values: &Rows, row: usize, weight: i64) -> Result<()> {
        if state.add(values.row(row).data(), weight, &mut self.footprint) == 0 {
            state.settle(&mut self.footprint);
        }
        Ok(())
    }

    fn merge(&self, whole: &mut OrderedRows, part: &OrderedRows) -> Result<()> {
        for (value, count) in part.all() {
            whole.add(value, count, &mut Footprint::default());
        }
        Ok(())
    }

    /// Each value that is picked stands for those before it too.
    fn snapshot(&self, state: &OrderedRows) -> Result<OrderedRows> {
        let mut picks: Vec<(i64, &[u8])> = self.picks(state).collect();
        picks.sort_unstable();
        picks.extend(picks.last().map(|&(_, last)| (state.size().rows(Side::New) - 1, last)));
        let mut snapshot = OrderedRows::default();
        for (position, value) in picks {
            snapshot.add(value, position + 1 - snapshot.size().rows(Side::New), &mut Footprint::default());
        }
        Ok(snapshot)
    }

    fn release(&mut self, state: &OrderedRows) {
        state.release(&mut self.footprint);
    }

    fn results(&self, states: &[&OrderedRows]) -> Result<ArrayRef> {
        let (mut picked, mut lengths) = (Vec::new(), Vec::new());
        for state in states {
            let start = picked.len();
            picked.extend(self.picks(state).map(|(_, value)| Some(value)));
            lengths.push(picked.len() - start);
        }
        lists_of(self.form.values(picked.into_iter())?, &lengths)
    }

    fn members<'s>(&'s self, states: &'s [OrderedRows]) -> Option<(&'s Sortable, Vec<GroupValue<'s>>)> {
        let of_group = |(group, state): (_, &'s OrderedRows)| {
            state.all().into_iter().map(move |(value, count)| (group, &value[..], count))
        };
        Some((&self.form, (0..).zip(states).flat_map(of_group).collect()))
    }

    fn heap_bytes(&self) -> usize {
        self.footprint.bytes
    }
}

pub(super) struct Mode {
    form: Sortable,
    /// Of the counts. The ranking takes as much again.
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Frequencies {
    counts: Counts,
    ranking: BTreeSet<(Reverse<i64>, Box<[u8]>)>,
}

impl Frequencies {
    fn add(&mut self, value: &[u8], weight: i64, bytes: &mut usize) {
        let count = count_value(&mut self.counts, value, weight, bytes);
        let mut ranked = (Reverse(count - weight), value.into());
        self.ranking.remove(&ranked);
        ranked.0 = Reverse(count);
        self.ranking.extend((count > 0).then_some(ranked));
    }
}

impl Words for Frequencies {}

impl Mode {
    pub(super) fn new(data_type: &DataType, function: &AggregateFunction) -> Result<Self> {
        Ok(Self { form: Sortable::new(data_type, function)?, bytes: 0 })
    }
}

impl Fold for Mode {
    type State = Frequencies;
    type Values = Rows;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Rows> {
        self.form.encode(required(values)?)
    }

    fn add(&mut self, state: &mut Frequencies, values: &Rows, row: usize, weight: i64) -> Result<()> {
        state.add(values.row(row).data(), weight, &mut self.bytes);
        Ok(())
    }

    fn merge(&self, whole: &mut Frequencies, part: &Frequencies) -> Result<()> {
        let mut bytes = bytes_of(&whole.counts);
        part.counts.iter().for_each(|(value, &count)| whole.add(value, count, &mut bytes));
        Ok(())
    }

    fn snapshot(&self, state: &Frequencies) -> Result<Frequencies> {
        Ok(Frequencies { counts: Counts::new(), ranking: state.ranking.first().cloned().into_iter().collect() })
    }

    fn release(&mut self, state: &Frequencies) {
        self.bytes -= bytes_of(&state.counts);
    }

    fn results(&self, states: &[&Frequencies]) -> Result<ArrayRef> {
        self.form.values(states.iter().map(|state| state.ranking.first().map(|(_, value)| &value[..])))
    }

    fn members<'s>(&'s self, states: &'s [Frequencies]) -> Option<(&'s Sortable, Vec<GroupValue<'s>>)> {
        Some((&self.form, group_values(states.iter().map(|state| &state.counts))))
    }

    fn heap_bytes(&self) -> usize {
        2 * self.bytes
    }
}

/// HyperLogLog, with a count for each rank that a register has seen, so that values can be retracted.
#[derive(Default)]
pub(super) struct DistinctEstimate {
    codes: usize,
}

/// By code.
#[derive(Default)]
pub(super) struct Sketch(std::collections::BTreeMap<u32, i64>);

/// What a code takes in a sketch.
const CODE_BYTES: usize = 24;

impl Sketch {
    /// Ertl's estimator, from "New cardinality estimation algorithms for HyperLogLog sketches", which has no bias to
    /// correct for small counts. No hash of 64 bits reaches the top rank in practice, so its term is left out.
    fn estimate(&self) -> i64 {
        let registers = f64::from(SKETCH_REGISTERS);
        let (mut empty, mut sum, mut last) = (registers, 0.0, None);
        for code in self.0.keys().rev().filter(|&code| last.replace(code / SKETCH_RANKS) != Some(code / SKETCH_RANKS)) {
            empty -= 1.0;
            sum += 0.5_f64.powi((code % SKETCH_RANKS) as i32);
        }
        if empty == registers {
            return 0;
        }
        let share = empty / registers;
        let sigma = share + (1..32).map(|k| share.powf(2_f64.powi(k)) * 2_f64.powi(k - 1)).sum::<f64>();
        (registers * registers / (2.0 * std::f64::consts::LN_2) / (sum + registers * sigma)).round() as i64
    }
}

impl Words for Sketch {
    fn write(&self, words: &mut Vec<u64>) {
        words.extend(self.0.iter().flat_map(|(&code, &count)| [code.into(), count as u64]));
    }

    fn read(words: &mut &[u64]) -> Option<Self> {
        Some(Self(
            std::mem::take(words).as_chunks().0.iter().map(|&[code, count]| (code as u32, count as i64)).collect(),
        ))
    }
}

impl Fold for DistinctEstimate {
    type State = Sketch;
    type Values = arrow::buffer::ScalarBuffer<i32>;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Self::Values> {
        Ok(required(values)?.as_primitive::<Int32Type>().values().clone())
    }

    fn add(&mut self, sketch: &mut Sketch, codes: &Self::Values, row: usize, weight: i64) -> Result<()> {
        self.release(sketch);
        let count = sketch.0.entry(codes[row] as u32).or_default();
        *count += weight;
        if *count == 0 {
            sketch.0.remove(&(codes[row] as u32));
        }
        self.adopt(sketch);
        Ok(())
    }

    fn merge(&self, whole: &mut Sketch, part: &Sketch) -> Result<()> {
        whole.0.extend(&part.0);
        Ok(())
    }

    fn adopt(&mut self, sketch: &Sketch) {
        self.codes += sketch.0.len();
    }

    fn release(&mut self, sketch: &Sketch) {
        self.codes -= sketch.0.len();
    }

    fn results(&self, states: &[&Sketch]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(states.iter().map(|sketch| sketch.estimate()))))
    }

    fn heap_bytes(&self) -> usize {
        self.codes * CODE_BYTES
    }
}
