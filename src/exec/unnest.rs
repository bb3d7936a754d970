//! Gives each row once for every item of its lists, a bounded batch at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Int64Type, SchemaRef};

use super::epochwise::EpochLogic;
use crate::common::error::{Explained, Result};
use crate::plan::UnnestPlan;
use crate::plan::functions::array_bytes;
use crate::repr::change::{ChangeBatch, MAX_BATCH_BYTES};
use crate::repr::types::{batch_of, cast};

pub(super) struct Unnest {
    plan: UnnestPlan,
    schema: SchemaRef,
    batch_rows: usize,
    waiting: VecDeque<ChangeBatch>,
    /// The first batch's next row, and how many of its items are done.
    place: (usize, i64),
}

impl Unnest {
    pub(super) fn new(plan: UnnestPlan, schema: &SchemaRef, batch_rows: usize) -> Self {
        Self { plan, schema: schema.clone(), batch_rows, waiting: VecDeque::new(), place: (0, 0) }
    }
}

/// `source` has lists, or their lengths.
fn length(source: &ArrayRef, row: usize) -> i64 {
    match source.as_list_opt::<i32>() {
        _ if source.is_null(row) => 0,
        Some(lists) => lists.value_length(row).into(),
        None => source.as_primitive::<Int64Type>().value(row),
    }
}

impl EpochLogic for Unnest {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.waiting.push_back(changes);
        Ok(None)
    }

    fn has_output(&self) -> bool {
        !self.waiting.is_empty()
    }

    fn next_output(&mut self) -> Result<Option<ChangeBatch>> {
        let Some(changes) = self.waiting.front() else { return Ok(None) };
        let (passed, sources) = changes.rows.columns().split_at(self.plan.passed);
        let varying: Vec<&ArrayRef> = passed.iter().filter(|column| !column.data_type().is_primitive()).collect();
        // Numbers count from 1, and a padding has none.
        let (mut rows, mut numbers, mut bytes) = (Vec::new(), Vec::<Option<i64>>::new(), 0);
        let (row, done) = &mut self.place;
        while *row < changes.len() && rows.len() < self.batch_rows && bytes < MAX_BATCH_BYTES {
            let items = sources.iter().map(|source| length(source, *row)).max().unwrap_or(0);
            let width = 1 + varying.iter().map(|column| array_bytes(&column.slice(*row, 1)) as usize).sum::<usize>();
            let room = (self.batch_rows - rows.len()).min((MAX_BATCH_BYTES - bytes).div_ceil(width));
            let taken = (items - *done).clamp(0, room as i64);
            numbers.extend((*done + 1..=*done + taken).map(Some).chain((items == 0 && self.plan.pads).then_some(None)));
            bytes += (numbers.len() - rows.len()) * width;
            rows.resize(numbers.len(), *row as u32);
            (*row, *done) = if *done + taken < items { (*row, *done + taken) } else { (*row + 1, 0) };
        }
        let repeated = changes.project(&(0..passed.len()).collect::<Vec<_>>())?.take(&rows)?;
        let mut columns = repeated.rows.columns().to_vec();
        for (source, lists) in sources.iter().filter_map(|source| Some((source, source.as_list_opt::<i32>()?))) {
            let place = |(&row, number): (&u32, &Option<i64>)| {
                let number = number.filter(|&number| number <= length(source, row as usize))?;
                Some(lists.offsets()[row as usize] as u32 + number as u32 - 1)
            };
            let items = take(lists.values(), &rows.iter().zip(&numbers).map(place).collect::<UInt32Array>(), None);
            columns.push(cast(&items.explained()?, self.schema.field(columns.len()).data_type())?);
        }
        columns.push(Arc::new(Int64Array::from(numbers)));
        if *row == changes.len() {
            self.waiting.pop_front();
            self.place = (0, 0);
        }
        Ok(Some(repeated.with_rows(batch_of(&self.schema, columns, rows.len())?)))
    }
}
