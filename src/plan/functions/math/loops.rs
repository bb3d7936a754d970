//! Tight loops for the operators, and how kernels read and give decimals.
//!
//! A loop computes every row, NULL or not, so that it has no branches. If any row has no plain result, it gives up, and
//! the kernel goes through the rows that are not NULL to find the value or the error.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowNativeType, DataType, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int16Type, Int32Type,
    Int64Type, i256,
};

use crate::common::error::Result;
use crate::plan::functions::arguments::{Arguments, Input, Output};
use crate::repr::numeric::{Decimal, Decimals, decimal_array};

pub(super) trait Native: ArrowNativeType + Output + for<'a> Input<'a> {
    type Arrow: ArrowPrimitiveType<Native = Self>;
}

macro_rules! natives {
    ($($native:ty: $arrow:ty),*) => {$(
        impl Native for $native {
            type Arrow = $arrow;
        }
    )*};
}

natives!(i16: Int16Type, i32: Int32Type, i64: Int64Type, i128: Decimal128Type, i256: Decimal256Type);
natives!(f32: Float32Type, f64: Float64Type);

#[inline]
fn collect<R: Native>(
    results: impl Iterator<Item = Option<R>>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Option<ArrayRef> {
    let mut is_complete = true;
    let values = results.map(|result| {
        is_complete &= result.is_some();
        result.unwrap_or_default()
    });
    let values: Vec<R> = values.collect();
    let array = PrimitiveArray::<R::Arrow>::new(values.into(), nulls).with_data_type(data_type.clone());
    is_complete.then(|| Arc::new(array) as ArrayRef)
}

/// The results for the only argument, if every row has one.
#[inline]
pub(super) fn try_unary<A: Native, R: Native>(call: &Arguments, compute: impl Fn(A) -> Option<R>) -> Option<ArrayRef> {
    let operands = call.values[0].array.as_primitive_opt::<A::Arrow>()?;
    collect(operands.values().iter().map(|&operand| compute(operand)), operands.nulls().cloned(), call.result)
}

/// The results for two arguments, if they have these types and every row has one.
#[inline]
pub(super) fn try_binary<A: Native, B: Native, R: Native>(
    call: &Arguments,
    compute: impl Fn(A, B) -> Option<R>,
) -> Option<ArrayRef> {
    let [left, right] = call.values else { return None };
    let lefts = left.array.as_primitive_opt::<A::Arrow>()?;
    let rights = right.array.as_primitive_opt::<B::Arrow>()?;
    match (left.is_constant, right.is_constant) {
        (true, false) => {
            let left = lefts.value(0);
            collect(rights.values().iter().map(|&right| compute(left, right)), rights.nulls().cloned(), call.result)
        }
        (false, true) => {
            let right = rights.value(0);
            collect(lefts.values().iter().map(|&left| compute(left, right)), lefts.nulls().cloned(), call.result)
        }
        _ => {
            let results = lefts.values().iter().zip(rights.values()).map(|(&left, &right)| compute(left, right));
            collect(results, NullBuffer::union(lefts.nulls(), rights.nulls()), call.result)
        }
    }
}

/// For a function that has a result for every value.
#[inline]
pub(super) fn unary<A: Native, R: Native>(call: &Arguments, compute: impl Fn(A) -> R) -> Result<ArrayRef> {
    Ok(Arc::new(call.values[0].array.as_primitive::<A::Arrow>().unary::<_, R::Arrow>(compute)))
}

impl<'a> Input<'a> for Decimal {
    type Values = Decimals<'a>;

    fn values(array: &'a dyn Array) -> Decimals<'a> {
        Decimals::of(array)
    }

    #[inline]
    fn at(values: &Decimals<'a>, row: usize) -> Self {
        values.get(row)
    }
}

impl Output for Decimal {
    type Builder = Vec<Option<Self>>;

    fn builder(rows: usize) -> Self::Builder {
        Vec::with_capacity(rows)
    }

    #[inline]
    fn append(builder: &mut Self::Builder, value: Option<Self>) {
        builder.push(value);
    }

    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
        decimal_array(builder.into_iter().map(Ok), data_type).map_err(|error| error.context("numeric overflow"))
    }
}
