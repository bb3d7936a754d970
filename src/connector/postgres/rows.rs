//! Gathers rows as the database writes them, and gives them their types.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayBuilder, ArrayRef, AsArray, BinaryBuilder, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;

use crate::common::error::{Explained, Result};
use crate::repr::change::MAX_BATCH_BYTES;
use crate::repr::types::{NUMERIC, batch_of, nullable};
use crate::repr::{ColumnType, cast, try_cast};

const BATCH_ROWS: usize = 16_384;

pub struct TextRows {
    schema: SchemaRef,
    columns: Vec<BinaryBuilder>,
    bytes: usize,
}

pub struct Decoded {
    /// A value that plait cannot hold is NULL here.
    pub rows: RecordBatch,
    /// What is wrong with each row that has such a value.
    pub bad: BTreeMap<usize, String>,
    texts: Vec<ArrayRef>,
}

impl Decoded {
    /// As the database wrote it.
    pub fn text(&self, row: usize, column: usize) -> Option<&str> {
        let texts = self.texts[column].as_string::<i32>();
        texts.is_valid(row).then(|| texts.value(row))
    }
}

impl TextRows {
    pub fn new(schema: &SchemaRef) -> Self {
        let columns = schema.fields().iter().map(|_| BinaryBuilder::with_capacity(0, 0)).collect();
        Self { schema: schema.clone(), columns, bytes: 0 }
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// A row must be given a value for each column.
    pub fn push(&mut self, column: usize, value: Option<&[u8]>) {
        self.bytes += value.map_or(0, <[u8]>::len);
        self.columns[column].append_option(value);
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BATCH_BYTES || self.columns.first().is_some_and(|first| first.len() >= BATCH_ROWS)
    }

    /// Leaves it empty.
    pub fn decode(&mut self) -> Result<Decoded> {
        self.bytes = 0;
        let (mut columns, mut texts, mut bad) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (builder, field) in self.columns.iter_mut().zip(self.schema.fields()) {
            let text: ArrayRef = Arc::new(StringArray::try_from_binary(builder.finish()).explained()?);
            let values = cast(&text, field.data_type()).or_else(|_| try_cast(&text, field.data_type()))?;
            if values.null_count() > text.null_count() {
                for row in (0..text.len()).filter(|&row| values.is_null(row)) {
                    if let Err(error) = cast(&text.slice(row, 1), field.data_type()) {
                        bad.entry(row).or_insert_with(|| format!("column `{}`: {}", field.name(), error.message()));
                    }
                }
            }
            if !field.is_nullable() && *field.data_type() == NUMERIC {
                let is_rounded = |text: &str| {
                    text.split_once('.').is_some_and(|(_, places)| places.trim_end_matches('0').len() > 38)
                };
                for (row, _) in
                    text.as_string::<i32>().iter().enumerate().filter(|(_, text)| text.is_some_and(is_rounded))
                {
                    bad.insert(row, format!("column `{}`: a key has more than 38 decimal places", field.name()));
                }
            }
            columns.push(ColumnType::of(field).fit(values)?);
            texts.push(text);
        }
        let count = texts.first().map_or(0, |first| first.len());
        Ok(Decoded { rows: batch_of(&nullable(&self.schema), columns, count)?, bad, texts })
    }
}
