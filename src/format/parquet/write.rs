//! Gives the library rows in the forms that Parquet stores.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType, Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::super::conform::{convert_leaves, map_leaves};
use super::{Annotation, STORED_INTERVAL, annotated, with_negative_infinity};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::json;
use crate::repr::types::{INTERVAL, UUID, batch_of, show_value};

pub struct ParquetEncoder {
    stored: SchemaRef,
    /// By leaf.
    annotations: Vec<Option<Annotation>>,
}

impl ParquetEncoder {
    pub fn new(schema: &Schema) -> Self {
        let mut annotations = Vec::new();
        let mut stored_leaf = |leaf: &DataType| {
            annotations.push(match *leaf {
                INTERVAL => Some(Annotation::Interval),
                UUID => Some(Annotation::Uuid),
                _ => json::is_json(leaf).then_some(Annotation::Json),
            });
            match *leaf {
                INTERVAL => STORED_INTERVAL,
                _ if json::is_json(leaf) => DataType::Utf8,
                _ => leaf.clone(),
            }
        };
        let stored =
            |field: &Arc<Field>| Field::clone(field).with_data_type(map_leaves(field.data_type(), &mut stored_leaf));
        let stored = Arc::new(Schema::new(schema.fields().iter().map(stored).collect::<Vec<_>>()));
        Self { stored, annotations }
    }

    /// A writer of what [`encode`](Self::encode) gives.
    pub fn writer<W: Write + Send>(
        &self,
        out: W,
        properties: WriterProperties,
    ) -> Result<ArrowWriter<W>, ParquetError> {
        let plain = ArrowSchemaConverter::new().convert(&self.stored)?;
        // Arrow's own schema would tell its readers that the annotated columns are plain bytes.
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(self.annotations.iter().any(Option::is_some))
            .with_parquet_schema(annotated(&plain, |leaf| *self.annotations.get(leaf)?)?);
        ArrowWriter::try_new_with_options(out, self.stored.clone(), options)
    }

    pub fn encode(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let leaf = |values: &ArrayRef, _: &DataType| match *values.data_type() {
            INTERVAL => stored_intervals(values),
            _ if json::is_json(values.data_type()) => Ok(Arc::new(json::texts(values)) as ArrayRef),
            _ => Ok(with_negative_infinity(values, true)),
        };
        let column = |(values, field): (&ArrayRef, &Arc<Field>)| {
            let stored = convert_leaves(values, field.data_type(), &leaf);
            stored.map_err(|error| error.context(format!("column \"{}\"", field.name())))
        };
        let columns = rows.columns().iter().zip(self.stored.fields()).map(column).collect::<Result<_>>()?;
        batch_of(&self.stored, columns, rows.num_rows())
    }
}

fn stored_intervals(intervals: &ArrayRef) -> Result<ArrayRef> {
    let parts = |IntervalMonthDayNano { months, days, nanoseconds }| -> Option<[u32; 3]> {
        let millis = (nanoseconds % 1_000_000 == 0).then_some(nanoseconds / 1_000_000)?;
        Some([months.try_into().ok()?, days.try_into().ok()?, millis.try_into().ok()?])
    };
    let mut bytes = Vec::with_capacity(12 * intervals.len());
    for (row, interval) in intervals.as_primitive::<IntervalMonthDayNanoType>().iter().enumerate() {
        let Some(parts) = parts(interval.unwrap_or_default()) else {
            let error = Error::new(format!("Parquet cannot hold the INTERVAL {}", show_value(intervals, row)));
            return Err(error.of(SqlState::BadData).help(
                "its intervals are not negative, and have whole milliseconds and under 1,194 hours; \
                 write extract(epoch FROM ...), or cast it to VARCHAR",
            ));
        };
        bytes.extend_from_slice(parts.map(u32::to_le_bytes).as_flattened());
    }
    Ok(Arc::new(FixedSizeBinaryArray::new(12, bytes.into(), intervals.nulls().cloned())))
}
