//! Takes out the rows that are late to one reader of a source, where the source has kept them for another.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array};
use arrow::datatypes::SchemaRef;

use crate::common::error::Result;
use crate::exec::epochwise::EpochLogic;
use crate::plan::DropLatePlan;
use crate::repr::change::ChangeBatch;
use crate::repr::time::{BEGINNING, times_of, watermarks_of};

pub(in crate::exec) struct DropLate {
    plan: DropLatePlan,
    /// How many columns the source's rows have.
    width: usize,
    schema: SchemaRef,
}

impl DropLate {
    pub(in crate::exec) fn new(plan: &DropLatePlan, input: &SchemaRef, schema: &SchemaRef) -> Self {
        Self { plan: plan.clone(), width: input.fields().len(), schema: schema.clone() }
    }
}

impl EpochLogic for DropLate {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        let watermarks = watermarks_of(&changes.rows, self.width);
        let mut output = changes.project(&self.plan.columns)?;
        if let Some(cutoff) = self.plan.cutoffs.overlapping() {
            let first_open = match &watermarks {
                Some(watermarks) => Int64Array::from_iter_values(watermarks.iter().map(|&met| cutoff.first_open(met))),
                None => Int64Array::from_value(BEGINNING, changes.len()),
            };
            output = output.with_column(&self.schema, Arc::new(first_open))?;
        }
        let Some(watermarks) = watermarks else { return Ok(Some(output)) };
        let times = times_of(changes.rows.column(self.plan.time));
        let is_kept: BooleanArray =
            times.iter().zip(&watermarks).map(|(&time, &met)| !self.plan.cutoffs.is_late(time, met)).collect();
        output.filter(&is_kept).map(Some)
    }
}
