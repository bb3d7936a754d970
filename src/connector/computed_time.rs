//! An event time that is computed from a record's columns.

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::Request;
use crate::catalog::{Relation, RowFunction};
use crate::common::error::{Error, Explained, Result};
use crate::format::columns::Wanted;
use crate::plan::isolate;
use crate::repr::change::ChangeBatch;
use crate::repr::types::{batch_of, concat, nullable};

/// How the columns that are parsed become those that a query reads.
#[derive(Clone)]
pub(super) struct ComputedTime {
    function: RowFunction,
    field: Field,
    /// Positions in the relation, where the time comes after all that are stored.
    given: Vec<usize>,
    schema: SchemaRef,
}

impl ComputedTime {
    /// There is one if these columns include such a time.
    pub(super) fn of(relation: &Relation, columns: &[usize]) -> Result<Option<Self>> {
        let Some(time) = relation.computed_time().filter(|_| columns.contains(&relation.stored_columns().len())) else {
            return Ok(None);
        };
        let function = time.function.clone().ok_or_else(|| Error::internal("an event time has no value"))?;
        let schema = nullable(&relation.schema.project(columns).explained()?);
        Ok(Some(Self { function, field: time.field.clone(), given: columns.to_vec(), schema }))
    }

    /// The columns that must be parsed.
    pub(super) fn inputs(&self, stored: &Schema) -> Vec<usize> {
        let own = self.given.iter().filter(|&&at| at < stored.fields().len());
        own.chain(self.function.inputs.iter().filter(|at| !self.given.contains(at))).copied().collect()
    }

    /// `changes` have the `parsed` columns. Each row that gets no time is given to `fail`, unless it is a delete.
    pub(super) fn add_to(
        &self,
        changes: &ChangeBatch,
        parsed: &Wanted,
        mut fail: impl FnMut(usize, Error),
    ) -> Result<ChangeBatch> {
        let place = |position: &usize| parsed.positions.iter().position(|own| own == position);
        let inputs =
            changes.rows.project(&self.function.inputs.iter().filter_map(place).collect::<Vec<_>>()).explained()?;
        let (mut parts, mut errors) = (Vec::new(), Vec::new());
        let evaluate = |first, rows| (self.function.evaluate)(&inputs.slice(first, rows));
        let mut take = |row, times: Result<ArrayRef>| {
            parts.push(
                times
                    .map_err(|error| errors.push((row, error)))
                    .unwrap_or_else(|()| new_null_array(self.field.data_type(), 1)),
            );
        };
        match evaluate(0, changes.len()) {
            Ok(times) => take(0, Ok(times)),
            Err(error) => isolate(0..changes.len(), error, &evaluate, &mut take)?,
        }
        let times = concat(&parts)?;
        let mut errors = errors.into_iter().peekable();
        for row in (0..changes.len()).filter(|_| times.null_count() > 0).filter(|&row| times.is_null(row)) {
            let error =
                errors.next_if(|(own, _)| *own == row).map_or_else(|| Error::new("it is NULL"), |(_, error)| error);
            if changes.diff(row) > 0 {
                fail(row, error.context(format!("the event time `{}`", self.field.name())));
            }
        }
        let columns =
            self.given.iter().map(|at| place(at).map_or_else(|| times.clone(), |at| changes.rows.column(at).clone()));
        Ok(changes.with_rows(batch_of(&self.schema, columns.collect(), changes.len())?))
    }
}

impl Request {
    /// For a look at the event times alone, which passes over bad records.
    pub(super) fn for_times(&self, column: usize) -> Result<Self> {
        let alone = |time: &ComputedTime| ComputedTime {
            given: vec![column],
            schema: nullable(&Schema::new(vec![time.field.clone()])),
            ..time.clone()
        };
        let computed_time = self.computed_time.as_ref().map(alone);
        let parsed = computed_time.as_ref().map_or(vec![column], |time| time.inputs(&self.schema));
        Ok(Self { computed_time, ..self.for_trial(Wanted::new(&self.schema, &[], &parsed)?, true)? })
    }
}
