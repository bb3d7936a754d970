//! Writes rows as JSON objects, with every column present.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, IntervalUnit, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

use crate::error::{Explained, Result};
use crate::text::{distinct_names, hexadecimal};
use crate::types::{batch_of, cast, schema_of};

static OPTIONS: LazyLock<EncoderOptions> =
    LazyLock::new(|| EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Exceptions)));

/// The types that Arrow would write in a way that does not read back.
#[derive(Debug)]
struct Exceptions;

struct ByRow<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for ByRow<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        (self.0)(row, out);
    }
}

/// JSON has no number for these, and null would pass for a missing value.
fn write_float(value: impl Into<f64> + std::fmt::Debug + Copy, out: &mut Vec<u8>) {
    let _ = match value.into() {
        f64::INFINITY => write!(out, "\"Infinity\""),
        f64::NEG_INFINITY => write!(out, "\"-Infinity\""),
        other if other.is_nan() => write!(out, "\"NaN\""),
        _ => write!(out, "{value:?}"),
    };
}

impl EncoderFactory for Exceptions {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = if let Some(floats) = array.as_primitive_opt::<Float64Type>() {
            Box::new(ByRow(|row, out: &mut Vec<u8>| write_float(floats.value(row), out)))
        } else if let Some(floats) = array.as_primitive_opt::<Float32Type>() {
            Box::new(ByRow(|row, out: &mut Vec<u8>| write_float(floats.value(row), out)))
        } else if let Some(binaries) = array.as_binary_opt::<i32>() {
            Box::new(ByRow(|row, out: &mut Vec<u8>| _ = write!(out, "\"\\{}\"", hexadecimal(binaries.value(row)))))
        } else {
            return Ok(None);
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// The same rows, with the difference of two timestamps as the INTERVAL that SQL takes it for.
pub fn writable(batch: &RecordBatch) -> Result<RecordBatch> {
    let convert = |column: &ArrayRef| match column.data_type() {
        DataType::Duration(_) => cast(column, &DataType::Interval(IntervalUnit::MonthDayNano)),
        _ => Ok(column.clone()),
    };
    let columns: Vec<ArrayRef> = batch.columns().iter().map(convert).collect::<Result<_>>()?;
    let fields = batch.schema_ref().fields().iter().zip(&columns);
    batch_of(
        &schema_of(fields.map(|(field, column)| (field.name(), column.data_type().clone()))),
        columns,
        batch.num_rows(),
    )
}

/// Writes the value at a row, which must not be NULL, as JSON.
pub fn text_encoder<'a>(field: &'a FieldRef, column: &'a ArrayRef) -> Result<impl FnMut(usize, &mut String) + 'a> {
    let (mut encoder, mut bytes) = (make_encoder(field, column, &OPTIONS).explained()?, Vec::new());
    Ok(move |row, out: &mut String| {
        bytes.clear();
        encoder.encode(row, &mut bytes);
        *out += &String::from_utf8_lossy(&bytes);
    })
}

pub struct JsonWriter {
    /// What goes before each value.
    keys: Vec<String>,
}

impl JsonWriter {
    /// One row as an object.
    pub fn record(batch: &RecordBatch, row: usize) -> Result<String> {
        Ok(Self::new(batch.schema_ref()).lines(&batch.slice(row, 1))?.trim_end().to_owned())
    }

    pub fn new(schema: &Schema) -> Self {
        let names = distinct_names(schema.fields().iter().map(|field| field.name().clone()), "_").into_iter();
        let key = |(at, name)| format!("{}{}:", if at == 0 { "" } else { "," }, serde_json::Value::String(name));
        Self { keys: names.enumerate().map(key).collect() }
    }

    /// A line for each row. No object has a line break in it.
    pub fn lines(&self, batch: &RecordBatch) -> Result<String> {
        let (batch, mut columns, mut out) = (writable(batch)?, Vec::new(), Vec::new());
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            columns.push((make_encoder(field, column, &OPTIONS).explained()?, column.logical_nulls()));
        }
        for row in 0..batch.num_rows() {
            out.push(b'{');
            for (key, (encoder, nulls)) in self.keys.iter().zip(&mut columns) {
                out.extend_from_slice(key.as_bytes());
                match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    true => out.extend_from_slice(b"null"),
                    false => encoder.encode(row, &mut out),
                }
            }
            out.extend_from_slice(b"}\n");
        }
        Ok(String::from_utf8(out).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }
}
