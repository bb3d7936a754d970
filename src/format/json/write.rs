//! Writes rows as JSON objects, with every column present.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, MapArray, RecordBatch};
use arrow::datatypes::{FieldRef, Float32Type, Float64Type, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

use crate::common::error::{Explained, Result};
use crate::common::text::{distinct_names, hexadecimal};
use crate::repr::display::own_writer;
use crate::repr::json::is_json;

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
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let own = own_writer(array).map_err(|error| ArrowError::CastError(error.message().to_owned()))?;
        let encoder: Box<dyn Encoder> = if let Some(write) = own {
            let is_document = is_json(array.data_type());
            let quote = (!array.data_type().is_numeric() && !is_document).then_some(b'"');
            let mut text = String::new();
            Box::new(ByRow(move |row, out: &mut Vec<u8>| {
                text.clear();
                write(row, &mut text);
                // A record is one line. In a document, a line break can only be a space.
                if is_document && text.contains(['\n', '\r']) {
                    text = text.replace(['\n', '\r'], " ");
                }
                out.extend(quote);
                out.extend_from_slice(text.as_bytes());
                out.extend(quote);
            }))
        } else if let Some(maps) = array.as_map_opt() {
            map_encoder(field, maps, options)?
        } else if let Some(floats) = array.as_primitive_opt::<Float64Type>() {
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

/// A key that is not text is written as text, since JSON has no other.
fn map_encoder<'a>(
    field: &'a FieldRef,
    maps: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let mut keys = make_encoder(field, maps.keys(), options)?;
    let mut values = make_encoder(field, maps.values(), options)?;
    let mut key = Vec::new();
    Ok(Box::new(ByRow(move |row: usize, out: &mut Vec<u8>| {
        let entries = maps.offsets()[row] as usize..maps.offsets()[row + 1] as usize;
        out.push(b'{');
        for entry in entries.clone() {
            out.extend((entry > entries.start).then_some(b','));
            key.clear();
            encode_or_null(&mut keys, entry, &mut key);
            if key.starts_with(b"\"") {
                out.extend_from_slice(&key);
            } else {
                let _ = serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&key));
            }
            out.push(b':');
            encode_or_null(&mut values, entry, out);
        }
        out.push(b'}');
    })))
}

fn encode_or_null(encoder: &mut NullableEncoder, row: usize, out: &mut Vec<u8>) {
    if encoder.is_null(row) { out.extend_from_slice(b"null") } else { encoder.encode(row, out) }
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
        let (mut columns, mut out) = (Vec::new(), Vec::new());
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
