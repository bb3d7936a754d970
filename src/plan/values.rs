//! The rows of an `INSERT ... VALUES`, which need no operators.

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::{Field, SchemaRef};
use datafusion_common::ScalarValue;

use super::Expression;
use crate::common::error::{Explained, Result};
use crate::repr::types::{assign, batch_of, concat};

pub struct ValuesPlan {
    /// The columns that are given values.
    pub schema: SchemaRef,
    pub columns: Vec<Vec<InsertedValue>>,
    pub rows: usize,
}

pub enum InsertedValue {
    Constant(ArrayRef),
    /// It can have any type.
    Parameter(usize),
    /// It differs between executions.
    Computed(Expression),
}

impl InsertedValue {
    fn assigned_to(&self, field: &Field, parameters: &[ScalarValue]) -> Result<ArrayRef> {
        let value = match self {
            Self::Constant(value) => Ok(value.clone()),
            Self::Parameter(number) => parameters[*number].to_array().explained(),
            Self::Computed(expression) => expression.bind(parameters).and_then(|bound| bound.value()),
        };
        let assigned = value.and_then(|value| assign(&value, field.data_type()));
        assigned.map_err(|error| error.context(format!("column `{}`", field.name())))
    }
}

impl ValuesPlan {
    /// Each value goes straight to its column's type, and not by way of one common to all rows.
    pub fn evaluate(&self, parameters: &[ScalarValue]) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (values, field) in self.columns.iter().zip(self.schema.fields()) {
            crate::common::work::check_cancelled()?;
            let values = values.iter().map(|value| value.assigned_to(field, parameters)).collect::<Result<Vec<_>>>()?;
            columns.push(if values.is_empty() { new_empty_array(field.data_type()) } else { concat(&values)? });
        }
        batch_of(&self.schema, columns, self.rows)
    }

    pub fn is_shallow(&self) -> bool {
        let is_deep = |value: &InsertedValue| matches!(value, InsertedValue::Computed(own) if !own.is_shallow());
        !self.columns.iter().flatten().any(is_deep)
    }

    /// Whether the parameters must have the types that it was planned for.
    pub fn depends_on_types(&self) -> bool {
        let is_typed = |value: &InsertedValue| matches!(value, InsertedValue::Computed(_));
        self.columns.iter().flatten().any(is_typed)
    }
}
