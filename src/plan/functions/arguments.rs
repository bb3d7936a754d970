//! What a kernel is called with, and ways to compute its result a row at a time.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, BooleanBuilder, Datum,
    NullBufferBuilder, StringArray, StringBuilder, UInt32Array, make_array,
};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, IntervalMonthDayNano, i256};
use hashbrown::HashMap;

use crate::common::error::{Explained, Result};
use crate::repr::change::take_values;

/// A value for each row, or one for all of them. Arrow's kernels take either.
#[derive(Clone, Debug)]
pub struct Argument {
    /// Of one item, if it is constant.
    pub array: ArrayRef,
    pub is_constant: bool,
}

impl Datum for Argument {
    fn get(&self) -> (&dyn Array, bool) {
        (&*self.array, self.is_constant)
    }
}

/// If all the values are constant, there is one row. A strict kernel is never given a constant NULL.
pub struct Arguments<'a> {
    pub values: &'a [Argument],
    pub rows: usize,
    /// The type that the kernel must give.
    pub result: &'a DataType,
}

/// An argument's values, as Rust has them.
pub struct Values<'a, T: Input<'a>> {
    values: T::Values,
    nulls: Option<&'a NullBuffer>,
    /// It turns any row into row 0 of a constant.
    mask: usize,
}

impl<'a, T: Input<'a>> Values<'a, T> {
    #[inline]
    pub fn get(&self, row: usize) -> Option<T> {
        let at = row & self.mask;
        self.nulls.is_none_or(|nulls| nulls.is_valid(at)).then(|| T::at(&self.values, at))
    }
}

macro_rules! mapping {
    ($name:ident: $($at:literal $value:ident $input:ident),*) => {
        /// Computes each row in which none of the first arguments is NULL.
        pub fn $name<$($input: Input<'a>,)* R: Output>(
            &self,
            mut compute: impl FnMut($($input),*) -> Result<R>,
        ) -> Result<ArrayRef> {
            $(let $value = self.read::<$input>($at);)*
            self.by_row(|row| match ($($value.get(row),)*) {
                ($(Some($value),)*) => compute($($value),*).map(Some),
                _ => Ok(None),
            })
        }
    };
}

impl<'a> Arguments<'a> {
    /// An argument with a value for each row.
    pub fn array(&self, at: usize) -> Result<ArrayRef> {
        let Argument { array, is_constant } = &self.values[at];
        if !is_constant || self.rows == 1 {
            return Ok(array.clone());
        }
        arrow::compute::take(array, &UInt32Array::from_value(0, self.rows), None).explained()
    }

    /// A primitive type is read as the number that holds it: a TIMESTAMP as `i64`, a DATE as `i32`.
    pub fn read<T: Input<'a>>(&self, at: usize) -> Values<'a, T> {
        let Argument { array, is_constant } = &self.values[at];
        Values { values: T::values(&**array), nulls: array.nulls(), mask: if *is_constant { 0 } else { usize::MAX } }
    }

    /// An argument's value, if it is the same for all rows and is not NULL.
    pub fn constant<T: Input<'a>>(&self, at: usize) -> Option<T> {
        self.values.get(at).filter(|value| value.is_constant).and_then(|_| self.read(at).get(0))
    }

    #[inline]
    pub fn by_row<R: Output>(&self, mut compute: impl FnMut(usize) -> Result<R>) -> Result<ArrayRef> {
        let mut builder = R::builder(self.rows);
        for row in 0..self.rows {
            R::append(&mut builder, Some(compute(row)?));
        }
        R::finish(builder, self.result)
    }

    /// Runs a slow kernel once for each different text in the first argument, if the others are constant.
    pub fn once_for_each_text(&self, kernel: fn(&Arguments) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let (first, others) = (&self.values[0], &self.values[1..]);
        if first.is_constant || others.iter().any(|value| !value.is_constant) {
            return kernel(self);
        }
        let (mut numbers, mut firsts) = (HashMap::with_capacity(self.rows), Vec::new());
        let number = |(text, row)| {
            *numbers.entry(text).or_insert_with(|| {
                firsts.push(row);
                firsts.len() as u32 - 1
            })
        };
        let by_row: Vec<u32> = first.array.as_string::<i32>().iter().zip(0..).map(number).collect();
        if firsts.len() * 8 > self.rows * 7 {
            return kernel(self);
        }
        let values = [&[Argument { array: take_values(&first.array, &firsts)?, is_constant: false }], others].concat();
        take_values(&kernel(&Arguments { values: &values, rows: firsts.len(), result: self.result })?, &by_row)
    }

    mapping!(map1: 0 first A);
    mapping!(map2: 0 first A, 1 second B);
    mapping!(map3: 0 first A, 1 second B, 2 third C);
    mapping!(map4: 0 first A, 1 second B, 2 third C, 3 fourth D);
}

pub trait Input<'a>: Sized {
    type Values;

    fn values(array: &'a dyn Array) -> Self::Values;
    fn at(values: &Self::Values, row: usize) -> Self;
}

pub trait Output: Sized {
    type Builder;

    fn builder(rows: usize) -> Self::Builder;
    fn append(builder: &mut Self::Builder, value: Option<Self>);
    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef>;
}

impl<T: Output> Output for Option<T> {
    type Builder = T::Builder;

    fn builder(rows: usize) -> Self::Builder {
        T::builder(rows)
    }

    #[inline]
    fn append(builder: &mut Self::Builder, value: Option<Self>) {
        T::append(builder, value.flatten());
    }

    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
        T::finish(builder, data_type)
    }
}

macro_rules! primitives {
    ($($native:ty)*) => {$(
        impl Input<'_> for $native {
            type Values = ScalarBuffer<Self>;

            fn values(array: &dyn Array) -> Self::Values {
                assert_eq!(array.data_type().primitive_width(), Some(size_of::<Self>()));
                let data = array.to_data();
                ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
            }

            #[inline]
            fn at(values: &Self::Values, row: usize) -> Self {
                values[row]
            }
        }

        impl Output for $native {
            type Builder = (Vec<Self>, NullBufferBuilder);

            fn builder(rows: usize) -> Self::Builder {
                (Vec::with_capacity(rows), NullBufferBuilder::new(rows))
            }

            #[inline]
            fn append((values, nulls): &mut Self::Builder, value: Option<Self>) {
                values.push(value.unwrap_or_default());
                nulls.append(value.is_some());
            }

            fn finish((values, mut nulls): Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
                assert_eq!(data_type.primitive_width(), Some(size_of::<Self>()));
                let data = ArrayData::builder(data_type.clone()).len(values.len()).nulls(nulls.finish());
                Ok(make_array(data.add_buffer(Buffer::from_vec(values)).build().explained()?))
            }
        }
    )*};
}

primitives!(i16 i32 i64 i128 i256 f32 f64 IntervalMonthDayNano);

macro_rules! inputs {
    ($($value:ty: $array:ident by $downcast:ident;)*) => {$(
        impl<'a> Input<'a> for $value {
            type Values = &'a $array;

            fn values(array: &'a dyn Array) -> Self::Values {
                array.$downcast()
            }

            #[inline]
            fn at(values: &Self::Values, row: usize) -> Self {
                values.value(row)
            }
        }
    )*};
}

inputs! {
    bool: BooleanArray by as_boolean;
    &'a str: StringArray by as_string;
    &'a [u8]: BinaryArray by as_binary;
}

macro_rules! outputs {
    ($($value:ty: $builder:ident;)*) => {$(
        impl Output for $value {
            type Builder = $builder;

            fn builder(_: usize) -> Self::Builder {
                $builder::new()
            }

            #[inline]
            fn append(builder: &mut Self::Builder, value: Option<Self>) {
                builder.append_option(value);
            }

            fn finish(mut builder: Self::Builder, _: &DataType) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    )*};
}

outputs! {
    bool: BooleanBuilder;
    &str: StringBuilder;
    String: StringBuilder;
    Cow<'_, str>: StringBuilder;
    &[u8]: BinaryBuilder;
    Vec<u8>: BinaryBuilder;
}
