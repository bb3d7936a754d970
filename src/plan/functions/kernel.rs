//! Lets DataFusion's evaluator call our overloads and casts.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use datafusion_common::{Result as DfResult, ScalarValue};
use datafusion_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use super::arguments::{Argument, Arguments};
use super::growth::Growth;
use super::guard::Guarded;
use super::{Body, Overload};
use crate::common::error::{Error, Explained, Result, through_datafusion};
use crate::repr;

/// The binder has cast the arguments already.
static ANY_ARGUMENTS: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Overload(&'static Overload),
    Cast { is_strict: bool },
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub operation: Operation,
    pub result: DataType,
}

impl Kernel {
    pub fn function(self) -> Arc<ScalarUDF> {
        let growth = match self.operation {
            Operation::Overload(overload) => overload.growth,
            Operation::Cast { .. } => (!self.result.is_primitive()).then_some(Growth::Linear(1)),
        };
        let function = Arc::new(ScalarUDF::from(self));
        growth.map_or(function.clone(), |growth| Guarded::wrap(function, growth))
    }

    pub fn of(function: &ScalarUDF) -> Option<&Self> {
        Guarded::unwrap(function).inner().downcast_ref()
    }

    fn run(&self, values: &[Argument], rows: usize) -> Result<ArrayRef> {
        match self.operation {
            Operation::Cast { is_strict: true } => repr::cast(&values[0].array, &self.result),
            Operation::Cast { is_strict: false } => repr::try_cast(&values[0].array, &self.result),
            Operation::Overload(Overload { is_strict: true, .. })
                if values.iter().any(|value| value.is_constant && value.array.logical_null_count() > 0) =>
            {
                Ok(arrow::array::new_null_array(&self.result, rows))
            }
            Operation::Overload(Overload { body: Body::Own(kernel), .. }) => {
                kernel(&Arguments { values, rows, result: &self.result })
            }
            Operation::Overload(other) => Err(Error::internal(format!("{} has no kernel", other.id))),
        }
    }

    fn call(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let argument = |value| match value {
            ColumnarValue::Array(array) => Ok(Argument { array, is_constant: false }),
            ColumnarValue::Scalar(scalar) => Ok(Argument { array: scalar.to_array().explained()?, is_constant: true }),
        };
        let values: Vec<Argument> = call.args.into_iter().map(argument).collect::<Result<_>>()?;
        let is_volatile = matches!(self.operation, Operation::Overload(overload) if overload.is_volatile);
        // A constant that fails is an error only for a row that reaches it.
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(arrow::array::new_empty_array(&self.result)));
        }
        if is_volatile || values.iter().any(|value| !value.is_constant) {
            return self.run(&values, call.number_rows).map(ColumnarValue::Array);
        }
        ScalarValue::try_from_array(&self.run(&values, 1)?, 0).explained().map(ColumnarValue::Scalar)
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Overload(overload) => &overload.name,
            Operation::Cast { .. } => "a cast",
        }
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn coerce_types(&self, arguments: &[DataType]) -> DfResult<Vec<DataType>> {
        Ok(arguments.to_vec())
    }

    /// DataFusion asks for it with each type, and by default spells out all the arguments.
    fn schema_name(&self, _: &[Expr]) -> DfResult<String> {
        Ok(self.name().into())
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        self.call(call).map_err(through_datafusion)
    }
}
