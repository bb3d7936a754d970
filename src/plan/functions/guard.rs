//! Wraps kernels, so that each call asks the [allowance](super::allowance) before it runs.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::{Result as DfResult, ScalarValue};
use datafusion_expr::preimage::PreimageResult;
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use super::allowance::{BATCH_BYTES, BATCH_STEPS, Cost, refund, spend};
use super::growth::{Growth, RowCost};
use super::sizes::{column_bytes, column_items};
use crate::common::error::{Error, Explained, Result, through_datafusion};
use crate::common::sqlstate::SqlState;
use crate::common::text::plural;
use crate::common::work::check_cancelled;
use crate::repr::change::take_values;
use crate::repr::types::check_size;

/// A kernel cannot be stopped within one row, and this many take up to a second.
const MAX_CALL_STEPS: u64 = 400_000_000;
/// A store takes up to 20 bytes more for each item than Arrow does, and cannot give back a value of 2 GB.
const MAX_LIST_ITEMS: u64 = 20_000_000;
/// A larger constant is built when the query runs, and is no part of its plan.
const MAX_FOLDED_BYTES: u64 = 1 << 20;

/// Calls a kernel, which is given its arguments and the number of rows, within the allowance.
pub(super) fn call(
    name: &str,
    growth: Growth,
    result: &DataType,
    (values, rows): (Vec<ColumnarValue>, usize),
    kernel: impl Fn(Vec<ColumnarValue>, usize) -> DfResult<ColumnarValue>,
) -> Result<ColumnarValue> {
    let (mut cost, by_row) = match growth.batch_cost(&values, rows) {
        Some(cost) => (cost, Vec::new()),
        None => {
            let by_row = growth.row_costs(&values, rows)?;
            (by_row.iter().map(RowCost::total).fold(Cost::default(), Cost::plus), by_row)
        }
    };
    if let Some(slow) = by_row.iter().find(|row| row.steps > MAX_CALL_STEPS) {
        let [steps, limit] = [slow.steps, MAX_CALL_STEPS].map(|steps| plural(steps, "step"));
        let error = Error::new(format!("{name} would take {steps} for one row, past the limit of {limit}"));
        return Err(error.help("its time follows the product of its arguments' lengths").of(SqlState::OverLimit));
    }
    let has_fixed_size = result.is_primitive() || *result == DataType::Boolean;
    if has_fixed_size {
        cost.bytes = 0;
    }
    spend(cost, name)?;
    let outcome = match cost.steps > BATCH_STEPS && by_row.len() > 1 {
        true => ColumnarValue::Array(call_in_parts(&values, &by_row, kernel)?),
        false => kernel(values, rows).explained()?,
    };
    if !has_fixed_size {
        let built = column_bytes(&outcome, rows);
        refund(cost.bytes.saturating_sub(built));
        spend(Cost { bytes: built.saturating_sub(cost.bytes), steps: 0 }, name)?;
        // Only one row is allowed to build so much.
        if built > BATCH_BYTES && column_items(&outcome) > MAX_LIST_ITEMS {
            let error = Error::new(format!("{name} would make a list of more than {MAX_LIST_ITEMS} items"));
            return Err(error.of(SqlState::OverLimit));
        }
    }
    Ok(outcome)
}

/// Calls it on a few rows at a time, so that it can be cancelled and keeps few compiled patterns. The rows of one
/// pattern go together.
fn call_in_parts(
    values: &[ColumnarValue],
    costs: &[RowCost],
    kernel: impl Fn(Vec<ColumnarValue>, usize) -> DfResult<ColumnarValue>,
) -> Result<ArrayRef> {
    let mut order: Vec<u32> = (0..costs.len() as u32).collect();
    order.sort_by_key(|&row| costs[row as usize].pattern);
    let mut parts: Vec<ArrayRef> = Vec::new();
    let mut places = vec![(0, 0); costs.len()];
    let mut left = &order[..];
    while !left.is_empty() {
        check_cancelled()?;
        let mut steps = 0;
        let beyond = left[1..].iter().position(|&row| {
            steps += costs[row as usize].total().steps;
            steps > BATCH_STEPS
        });
        let rows;
        (rows, left) = left.split_at(beyond.map_or(left.len(), |beyond| beyond + 1));
        let of_rows = |value: &ColumnarValue| match value {
            ColumnarValue::Array(array) => take_values(array, rows).map(ColumnarValue::Array),
            scalar => Ok(scalar.clone()),
        };
        for (at, &row) in rows.iter().enumerate() {
            places[row as usize] = (parts.len(), at);
        }
        let part = kernel(values.iter().map(of_rows).collect::<Result<_>>()?, rows.len());
        parts.push(part.and_then(|part| part.into_array(rows.len())).explained()?);
    }
    interleave(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &places).explained()
}

/// To the binder and the simplifier it is the function that it wraps.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Guarded {
    inner: Arc<ScalarUDF>,
    growth: Growth,
}

impl Guarded {
    pub(super) fn wrap(inner: Arc<ScalarUDF>, growth: Growth) -> Arc<ScalarUDF> {
        Arc::new(Self { inner, growth }.into())
    }

    pub(super) fn unwrap(function: &ScalarUDF) -> &ScalarUDF {
        function.inner().downcast_ref::<Self>().map_or(function, |guarded| &guarded.inner)
    }
}

impl ScalarUDFImpl for Guarded {
    fn invoke_with_args(&self, mut all: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let values = std::mem::take(&mut all.args);
        let kernel =
            |args, number_rows| self.inner.invoke_with_args(ScalarFunctionArgs { args, number_rows, ..all.clone() });
        call(self.name(), self.growth, all.return_type(), (values, all.number_rows), kernel).map_err(through_datafusion)
    }

    fn should_evaluate_const(&self, args: &[&ScalarValue]) -> bool {
        let is_small = || {
            let values: Vec<_> = args.iter().map(|&value| ColumnarValue::Scalar(value.clone())).collect();
            let given: u64 = values.iter().map(|value| column_bytes(value, 1)).sum();
            let is_small = |cost: &RowCost| cost.bytes <= MAX_FOLDED_BYTES.max(given) && cost.steps <= BATCH_STEPS;
            self.growth.row_costs(&values, 1).is_ok_and(|costs| costs.iter().all(is_small))
        };
        self.inner.should_evaluate_const(args) && (matches!(self.growth, Growth::Linear(_)) || is_small())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> DfResult<FieldRef> {
        check_cancelled().map_err(through_datafusion)?;
        let field = self.inner.return_field_from_args(args)?;
        check_size(field.data_type()).map_err(through_datafusion)?;
        Ok(field)
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn schema_name(&self, args: &[Expr]) -> DfResult<String> {
        self.inner.schema_name(args)
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> DfResult<DataType> {
        self.inner.return_type(arguments)
    }

    fn coerce_types(&self, arguments: &[DataType]) -> DfResult<Vec<DataType>> {
        self.inner.coerce_types(arguments)
    }

    fn is_strict(&self) -> bool {
        self.inner.is_strict()
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> DfResult<ExprSimplifyResult> {
        // The simplifier takes a field straight from a struct only if it knows the struct's kernel by its type.
        if ["struct", "named_struct"].contains(&self.name()) {
            return Ok(ExprSimplifyResult::Simplified(self.inner.call(args)));
        }
        self.inner.simplify(args, context)
    }

    fn preimage(&self, args: &[Expr], value: &Expr, context: &SimplifyContext) -> DfResult<PreimageResult> {
        self.inner.preimage(args, value, context)
    }

    fn short_circuits(&self) -> bool {
        self.inner.short_circuits()
    }

    fn conditional_arguments<'a>(&self, args: &'a [Expr]) -> Option<(Vec<&'a Expr>, Vec<&'a Expr>)> {
        self.inner.conditional_arguments(args)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.inner.documentation()
    }
}
