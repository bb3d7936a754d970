//! Makes the rows of a write into rows of its table.

use arrow::array::{Array, ArrayRef};

use super::columns::compute_columns;
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::check_cancelled;
use crate::repr::ColumnType;
use crate::repr::change::ChangeBatch;
use crate::repr::types::{assign, batch_of, nullable, schema_of};

/// Rows that have only the `listed` columns, as whole rows of the relation.
pub(super) fn widened(batches: &[ChangeBatch], listed: &[usize], relation: &Relation) -> Result<Vec<ChangeBatch>> {
    let fields = relation.schema.fields();
    let widen = |changes: &ChangeBatch| {
        let column = |at: usize| match listed.iter().position(|&other| other == at) {
            Some(given) => changes.rows.column(given).clone(),
            None => arrow::array::new_null_array(fields[at].data_type(), changes.len()),
        };
        let columns: Vec<_> = (0..fields.len()).map(column).collect();
        let schema = schema_of(columns.iter().map(|column| ("", column.data_type().clone())));
        Ok(changes.with_rows(batch_of(&schema, columns, changes.len())?))
    };
    let rows = conform(&batches.iter().map(widen).collect::<Result<Vec<_>>>()?, relation)?;
    Ok(rows.iter().flat_map(ChangeBatch::within_byte_limit).collect())
}

/// The rows in the relation's types, if they meet its NOT NULL and its computed columns can be computed.
pub(super) fn conform(batches: &[ChangeBatch], relation: &Relation) -> Result<Vec<ChangeBatch>> {
    let fields = relation.schema.fields();
    let schema = nullable(&relation.schema);
    let batch = |changes: &ChangeBatch| {
        check_cancelled()?;
        let column = |at: usize, values: &ArrayRef| {
            let field = &fields[at];
            let place = || format!("column `{}` of `{}`", field.name(), relation.name);
            let values = assign(values, field.data_type());
            let values = values.and_then(|values| ColumnType::of(field).fit(values));
            let values = values.map_err(|error| error.context(place()))?;
            if !field.is_nullable() && values.logical_null_count() > 0 {
                let rule = if relation.primary_key.contains(&at) {
                    "is part of the PRIMARY KEY"
                } else if relation.timing.event_time.is_some_and(|time| time.column == at) {
                    "is the event time"
                } else {
                    "is declared NOT NULL"
                };
                return Err(
                    Error::new(format!("{} cannot be NULL, since it {rule}", place())).of(SqlState::NullRefused)
                );
            }
            Ok(values)
        };
        let stored = relation.stored_columns().into_iter().map(|at| column(at, changes.rows.column(at)));
        let mut columns: Vec<ArrayRef> = stored.collect::<Result<_>>()?;
        if !relation.computed.is_empty() {
            let stored = batch_of(&nullable(&relation.stored_schema()), columns.clone(), changes.len())?;
            columns
                .extend(compute_columns(&stored, relation)?.map(|time| column(fields.len() - 1, &time)).transpose()?);
        }
        Ok(changes.with_rows(batch_of(&schema, columns, changes.len())?))
    };
    batches.iter().map(batch).collect()
}
