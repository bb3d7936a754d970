//! The operators that keep no rows from one batch to the next.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};

use super::Filter;
use crate::catalog::Settings;
use crate::change::ChangeBatch;
use crate::error::{Error, Explained, Result};
use crate::plan::{Expression, Node, Operation};
use crate::types::{batch_of, cast};

pub enum Transform {
    Filter(Arc<Filter>),
    Project(Vec<Expression>, SchemaRef),
    Repeat,
    Versions(SchemaRef),
}

impl Transform {
    pub(super) fn of(node: &Node, settings: &Settings) -> Result<Self> {
        Ok(match &node.operation {
            Operation::Filter(predicate) => Self::Filter(Arc::new(Filter::new(predicate, settings))),
            Operation::Project(expressions) => Self::Project(expressions.clone(), node.schema.clone()),
            Operation::Repeat => Self::Repeat,
            Operation::Versions => Self::Versions(node.schema.clone()),
            other => return Err(Error::internal(format!("{} keeps state", other.name()))),
        })
    }

    pub fn apply(&self, changes: ChangeBatch) -> Result<ChangeBatch> {
        match self {
            Self::Filter(filter) => filter.apply(&changes),
            Self::Project(expressions, schema) => {
                let columns = expressions.iter().zip(schema.fields());
                let columns = columns.map(|(expression, field)| evaluate(expression, &changes, field.data_type()));
                Ok(changes.with_rows(batch_of(schema, columns.collect::<Result<_>>()?, changes.len())?))
            }
            Self::Versions(schema) => {
                let is_deleted: BooleanArray = (0..changes.len()).map(|row| changes.diff(row) < 0).collect();
                Ok(ChangeBatch { diffs: None, ..changes.with_column(schema, Arc::new(is_deleted))? })
            }
            Self::Repeat => {
                let last = changes.rows.num_columns() - 1;
                let times = changes.rows.column(last).as_primitive::<Int64Type>().values();
                let diffs: Option<Vec<i64>> =
                    (0..changes.len()).map(|row| changes.diff(row).checked_mul(times[row])).collect();
                let diffs = diffs.ok_or_else(|| Error::overflow("the count of a repeated row"))?;
                changes.project(&(0..last).collect::<Vec<_>>())?.recounted(diffs)
            }
        }
    }
}

pub(super) fn evaluate(expression: &Expression, changes: &ChangeBatch, data_type: &DataType) -> Result<ArrayRef> {
    let values = expression.evaluate(&changes.rows).and_then(|value| value.into_array(changes.len()));
    cast(&values.explained()?, data_type)
}
