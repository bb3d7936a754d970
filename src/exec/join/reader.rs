//! Reads the columns of partial results, from the stores and from the arriving batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use arrow::buffer::BooleanBuffer;

use super::core::Core;
use super::import::ImportedInput;
use super::imported_steps::ImportedStep;
use super::probe::Seeds;
use super::tuples::{Encoded, Tuples};
use crate::common::error::{Error, Result};
use crate::exec::{join_errors, predicate};
use crate::plan::{Cell, Condition, OnError, Role, Route, Slot, Step, Trigger};
use crate::repr::change::{ChangeBatch, Epoch, MAX_BATCH_BYTES, rows_that_fit, take_values, value_bytes};
use crate::repr::types::batch_of;
use crate::state::{Column, Matches, NO_ROW, RowId, Store, View};

pub(super) fn view_of(step: &Step, inserting: bool) -> View {
    match (step.earlier, inserting) {
        (true, _) => View::Stable,
        (false, true) => View::New,
        (false, false) => View::Old,
    }
}

#[derive(Clone, Copy)]
pub(super) struct RouteReader<'a> {
    pub core: &'a Core,
    pub route: &'a Route,
    pub seeds: &'a Seeds,
    /// The size of the widest value in each arriving column.
    pub widest: &'a [usize],
    /// A sample reads whole windows, and not one slice.
    pub is_sampling: bool,
}

impl RouteReader<'_> {
    pub(super) fn store(&self, step: usize) -> &Store {
        &self.core.stores[self.route.steps[step].input]
    }

    pub(super) fn import(&self, step: usize) -> Option<&ImportedInput> {
        self.core.imports[self.route.steps[step].input].as_ref()
    }

    /// If the step's input is imported, its lookup of each tuple's key.
    pub(super) fn imported_step(
        &self,
        tuples: &Tuples,
        (step, access): (usize, usize),
        key: &[Cell],
    ) -> Result<Option<ImportedStep<'_>>> {
        let Some(input) = self.import(step) else { return Ok(None) };
        let index = self.route.steps[step].accesses[access].index;
        Ok(Some(ImportedStep { reader: self, input, step, index, keys: self.columns(tuples, key)? }))
    }

    fn with_column<T>(&self, step: usize, column: usize, read: impl Fn(&Column) -> T) -> T {
        let imported = self
            .import(step)
            .and_then(|input| input.read(|transition| transition.new.with_column(input.column(column), &read)));
        imported.unwrap_or_else(|| read(&self.store(step).column(column)))
    }

    /// `None` if every row counts once.
    fn counts(&self, step: usize, rows: &[RowId]) -> Option<Vec<i64>> {
        if let Some(input) = self.import(step) {
            return input.read(|transition| transition.new.counts(rows))?;
        }
        let visibility = self.store(step).visibility();
        visibility.has_counts().then(|| rows.iter().map(|&row| visibility.count(row)).collect())
    }

    pub(super) fn view(&self, step: usize) -> View {
        view_of(&self.route.steps[step], self.seeds.inserting)
    }

    pub(super) fn column(&self, tuples: &Tuples, cell: Cell) -> Result<ArrayRef> {
        match cell.slot {
            Slot::Arriving => {
                let column = self.seeds.changes.rows.column(cell.column);
                let is_whole = tuples.len() == column.len()
                    && tuples.arriving.iter().zip(0..).fold(true, |all, (&row, at)| all & (row == at));
                if is_whole { Ok(column.clone()) } else { take_values(column, &tuples.arriving) }
            }
            Slot::Step(step) if cell.column == Cell::MARK => {
                let rows = tuples.rows(step);
                Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows.len(), |at| rows[at] != NO_ROW), None)))
            }
            Slot::Step(step) => {
                let padded = self.route.steps[step].role != Role::Inner;
                self.with_column(step, cell.column, |column| column.gather(tuples.rows(step), padded))
            }
        }
    }

    pub(super) fn columns(&self, tuples: &Tuples, cells: &[Cell]) -> Result<Vec<ArrayRef>> {
        cells.iter().map(|&cell| self.column(tuples, cell)).collect()
    }

    /// All the rows that an access has under each tuple's key.
    pub(super) fn lookup(&self, tuples: &Tuples, step: usize, access: usize, key: &[Cell]) -> Result<Vec<Matches>> {
        let index = self.store(step).index(self.route.steps[step].accesses[access].index);
        let cells: Vec<_> = key.iter().copied().zip(index.encoder().matchings()).collect();
        let keys = match tuples.last_keys.take().filter(|last| last.cells == cells) {
            Some(last) => last.keys,
            None => index.encoder().encode(&self.columns(tuples, key)?, tuples.len())?,
        };
        let found = index.read().lookup(&keys);
        tuples.last_keys.replace(Some(Encoded { cells, keys }));
        Ok(found)
    }

    pub(super) fn holds(&self, tuples: &Tuples, condition: &Condition, on_error: OnError) -> Result<BooleanBuffer> {
        let rows = batch_of(&condition.schema, self.columns(tuples, &condition.cells)?, tuples.len())?;
        predicate::evaluate(&condition.predicate, &rows, on_error)
    }

    /// The same of whole results. One that fails is reported as an error, and does not pass.
    pub(super) fn holds_last(&self, tuples: &Tuples, condition: &Condition, epoch: Epoch) -> Result<BooleanBuffer> {
        let rows = batch_of(&condition.schema, self.columns(tuples, &condition.cells)?, tuples.len())?;
        let output = &self.route.output;
        let name_of = |at: usize| {
            (!output.contains(&Some(condition.cells[at]))).then(|| condition.schema.field(at).name().clone())
        };
        let results = |failed: &[u32]| {
            let known: Vec<usize> = (0..output.len()).filter(|&at| output[at].is_some()).collect();
            self.output(&tuples.pick(failed))?.project(&known)
        };
        join_errors::test(&condition.predicate, &rows, name_of, results, (&self.core.errors, epoch))
    }

    /// The most bytes that `cells` can take for one tuple.
    pub(super) fn widest_tuple(&self, cells: &[Cell]) -> usize {
        let widest = |cell: &Cell| match cell.slot {
            Slot::Arriving => self.widest[cell.column],
            Slot::Step(_) if cell.column == Cell::MARK => 1,
            Slot::Step(step) => self.with_column(step, cell.column, Column::widest_value),
        };
        cells.iter().map(widest).sum()
    }

    /// How many of the first tuples have `cells` that fit one batch.
    pub(super) fn tuples_that_fit(&self, tuples: &Tuples, cells: &[Cell]) -> usize {
        if self.widest_tuple(cells) * tuples.len() <= MAX_BATCH_BYTES {
            return tuples.len();
        }
        let mut sizes = vec![0; tuples.len()];
        for cell in cells.iter().filter(|cell| cell.column != Cell::MARK) {
            match cell.slot {
                Slot::Arriving => {
                    let column = self.seeds.changes.rows.column(cell.column);
                    sizes
                        .iter_mut()
                        .zip(&tuples.arriving)
                        .for_each(|(size, &row)| *size += value_bytes(column, row as usize));
                }
                Slot::Step(step) => {
                    let of_rows =
                        |column: &Column| tuples.rows(step).iter().map(|&row| column.value_bytes(row)).collect();
                    let own: Vec<usize> = self.with_column(step, cell.column, of_rows);
                    sizes.iter_mut().zip(own).for_each(|(size, own)| *size += own);
                }
            }
        }
        rows_that_fit(sizes.len(), |at| sizes[at])
    }

    pub(super) fn output(&self, tuples: &Tuples) -> Result<ChangeBatch> {
        let schema = &self.core.plan.schema;
        let columns = self.route.output.iter().zip(schema.fields()).map(|(cell, field)| match cell {
            Some(cell) => self.column(tuples, *cell),
            None => Ok(new_null_array(field.data_type(), tuples.len())),
        });
        let rows = batch_of(schema, columns.collect::<Result<_>>()?, tuples.len())?;
        Ok(ChangeBatch { diffs: self.diffs(tuples)?.map(Into::into), ..ChangeBatch::inserts(rows) })
    }

    /// Each result's count is the product of its rows' counts.
    fn diffs(&self, tuples: &Tuples) -> Result<Option<Vec<i64>>> {
        let mut diffs = match (self.route.trigger, &self.seeds.changes.diffs) {
            (Trigger::Row | Trigger::OnWatermark { .. }, Some(diffs)) => {
                Some(super::tuples::pick(diffs, &tuples.arriving))
            }
            _ => (!self.seeds.inserting).then(|| vec![-1; tuples.len()]),
        };
        for (step, plan) in self.route.steps.iter().enumerate() {
            if matches!(plan.role, Role::Inner | Role::Left)
                && let Some(counts) = self.counts(step, tuples.rows(step))
            {
                for (diff, count) in diffs.get_or_insert_with(|| vec![1; tuples.len()]).iter_mut().zip(counts) {
                    let product = diff.checked_mul(count);
                    *diff = product.ok_or_else(|| Error::overflow("the count of a repeated row"))?;
                }
            }
        }
        Ok(diffs)
    }
}
