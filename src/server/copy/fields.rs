//! The fields of some rows of a COPY FROM, which have been found but not yet given their types.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::common::error::Result;
use crate::repr::types::{batch_of, nullable};
use crate::server::types;

#[derive(Default)]
pub(super) struct Fields {
    /// Without their quotes and escapes.
    pub bytes: Vec<u8>,
    /// Row by row. A NULL has none.
    pub spans: Vec<Option<Range<usize>>>,
    /// For each whole row, its line in the text formats, and otherwise its number. Both count from 1.
    pub places: Vec<u64>,
}

impl Fields {
    pub(super) fn rows(&self) -> usize {
        self.places.len()
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.spans[..])
    }

    /// Ends the field whose bytes begin at `start`.
    pub(super) fn end_field(&mut self, start: usize, is_null: bool) {
        self.spans.push((!is_null).then_some(start..self.bytes.len()));
    }

    pub(super) fn value(&self, field: usize) -> Option<&[u8]> {
        self.spans[field].clone().map(|span| &self.bytes[span])
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.places.clear();
    }

    pub(super) fn batch(&self, rows: Range<usize>, columns: &SchemaRef, is_binary: bool) -> Result<RecordBatch> {
        let width = columns.fields().len();
        let mut arrays = Vec::new();
        for (column, field) in columns.fields().iter().enumerate() {
            let values = rows.clone().map(|row| self.value(row * width + column));
            let array = types::column(field.data_type(), values, is_binary);
            arrays.push(array.map_err(|error| error.context(format!("column `{}`", field.name())))?);
        }
        batch_of(&nullable(columns), arrays, rows.len())
    }
}
