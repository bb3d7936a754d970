//! Brings the parts of a runnable expression that are not calls under the [allowance](super::allowance): `||`, pattern
//! matches, CASE, casts and large constants.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion_common::Result as DfResult;
use datafusion_expr::{ColumnarValue, Operator};
use datafusion_physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, LikeExpr, Literal, TryCastExpr,
};
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr};

use super::allowance::{Cost, spend};
use super::growth::Growth;
use super::guard::{Guarded, call};
use super::sizes::{column_bytes, scalar_bytes};
use crate::common::error::{Explained, Result, through_datafusion};
use crate::repr::types::{batch_of, schema_of};

/// A kernel may copy a constant for each row. Up to this size, that is within any batch's allowance.
const SMALL_CONSTANT_BYTES: u64 = 256;

/// The same expression, with all that it builds counted. One that only computes with numbers stays as it is.
pub fn guard_operators(expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
    guarded(expr).explained()
}

fn guarded(expr: PhysicalExprRef) -> DfResult<PhysicalExprRef> {
    // A list of constants is a hash table, which is made from the constants themselves.
    let is_list = expr.is::<InListExpr>();
    let child = |(at, child): (usize, &PhysicalExprRef)| match is_list && at > 0 && child.is::<Literal>() {
        true => Ok(child.clone()),
        false => guarded(child.clone()),
    };
    let children: Vec<_> = expr.children().into_iter().enumerate().map(child).collect::<DfResult<_>>()?;
    let is_same = children.iter().zip(expr.children()).all(|(new, old)| Arc::ptr_eq(new, old));
    let expr = if is_same { expr } else { expr.with_new_children(children)? };
    // DataFusion's own rewrites call kernels that did not come from the table.
    if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>()
        && !call.fun().inner().is::<Guarded>()
        && !call.fun().inner().is::<super::Kernel>()
        && let Some(function) = super::scalar(call.name()).filter(|function| function.kernel.inner().is::<Guarded>())
    {
        let field = call.return_field(&Schema::empty())?;
        let options = Arc::new(call.config_options().clone());
        return Ok(Arc::new(ScalarFunctionExpr::new(
            call.name(),
            function.kernel.clone(),
            call.args().to_vec(),
            field,
            options,
        )));
    }
    Ok(match Check::of(&*expr) {
        Some(check) => Arc::new(Guard { inner: expr, check }),
        None => expr,
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Check {
    /// The result is not much larger than the operands, so it is enough to count it once it is built.
    After(&'static str),
    Before(&'static str, Growth),
}

impl Check {
    fn of(expr: &dyn PhysicalExpr) -> Option<Self> {
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
            return match binary.op() {
                Operator::StringConcat => Some(Self::After("||")),
                RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch => {
                    Some(Self::Before("a regular expression", Growth::Regex))
                }
                Operator::LikeMatch | Operator::NotLikeMatch => Some(Self::like(false)),
                Operator::ILikeMatch | Operator::NotILikeMatch => Some(Self::like(true)),
                _ => None,
            };
        }
        if let Some(like) = expr.downcast_ref::<LikeExpr>() {
            return Some(Self::like(like.case_insensitive()));
        }
        if let Some(constant) = expr.downcast_ref::<Literal>() {
            return (scalar_bytes(constant.value()) > SMALL_CONSTANT_BYTES).then_some(Self::After("a constant"));
        }
        let cast_type = expr.downcast_ref::<CastExpr>().map(CastExpr::cast_type);
        match cast_type.or(expr.downcast_ref::<TryCastExpr>().map(TryCastExpr::cast_type)) {
            Some(data_type) => (!data_type.is_primitive()).then_some(Self::After("a cast")),
            None => expr.is::<CaseExpr>().then_some(Self::After("CASE")),
        }
    }

    fn like(ignores_case: bool) -> Self {
        Self::Before("LIKE", Growth::Like { ignores_case })
    }
}

#[derive(Debug)]
struct Guard {
    inner: PhysicalExprRef,
    check: Check,
}

impl Guard {
    /// Applies the operator to operands that have been evaluated.
    fn apply(&self, values: Vec<ColumnarValue>, rows: usize) -> DfResult<ColumnarValue> {
        let mut columns = Vec::new();
        let mut operands: Vec<PhysicalExprRef> = Vec::new();
        for value in values {
            match value {
                ColumnarValue::Scalar(scalar) => operands.push(Arc::new(Literal::new(scalar))),
                ColumnarValue::Array(array) => {
                    operands.push(Arc::new(Column::new("", columns.len())));
                    columns.push(array);
                }
            }
        }
        let schema = schema_of(columns.iter().map(|column| ("", column.data_type().clone())));
        let batch = batch_of(&schema, columns, rows).map_err(through_datafusion)?;
        self.inner.clone().with_new_children(operands)?.evaluate(&batch)
    }
}

impl PhysicalExpr for Guard {
    fn evaluate(&self, batch: &RecordBatch) -> DfResult<ColumnarValue> {
        let rows = batch.num_rows();
        match self.check {
            Check::After(name) => {
                let value = self.inner.evaluate(batch)?;
                if !value.data_type().is_primitive() {
                    let bytes = column_bytes(&value, rows);
                    spend(Cost { bytes, steps: 0 }, name).map_err(through_datafusion)?;
                }
                Ok(value)
            }
            Check::Before(name, growth) => {
                let values = self.inner.children().into_iter().map(|operand| operand.evaluate(batch));
                let values = values.collect::<DfResult<_>>()?;
                call(name, growth, &DataType::Boolean, (values, rows), |values, rows| self.apply(values, rows))
                    .map_err(through_datafusion)
            }
        }
    }

    fn data_type(&self, input: &Schema) -> DfResult<DataType> {
        self.inner.data_type(input)
    }

    fn nullable(&self, input: &Schema) -> DfResult<bool> {
        self.inner.nullable(input)
    }

    fn return_field(&self, input: &Schema) -> DfResult<FieldRef> {
        self.inner.return_field(input)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.inner]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<PhysicalExprRef>) -> DfResult<PhysicalExprRef> {
        Ok(Arc::new(Self { inner: children.swap_remove(0), check: self.check }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_sql(f)
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl PartialEq for Guard {
    fn eq(&self, other: &Self) -> bool {
        self.inner.eq(&other.inner)
    }
}

impl Eq for Guard {}

impl Hash for Guard {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}
