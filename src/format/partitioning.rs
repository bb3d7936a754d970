//! Folders that are named as Hive and Spark name them, `day=2024-01-02`, give a column to the files below.

use std::path::Path;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, Fields};
use percent_encoding::percent_decode_str;

use super::cells::Span;
use super::columns::{FieldIndex, column_names};
use super::conform::Fit;
use super::infer::{Profile, type_of_text};
use super::spelling::Spelling;
use super::values::parse_column;
use crate::common::error::Result;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Default)]
pub struct PartitionValues {
    /// From the innermost folder outwards.
    names: Vec<String>,
    values: Vec<Option<String>>,
}

impl PartitionValues {
    pub fn of(file: &Path) -> Self {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let folders = file.iter().rev().skip(1).filter_map(|folder| folder.to_str()?.split_once('='));
        let (names, values) = folders
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, value)| (decoded(name), (value != NULL).then(|| decoded(value))))
            .unzip();
        Self { names, values }
    }

    /// `None` if no folder names the column, and `Some(None)` for NULL.
    pub fn get(&self, column: &str) -> Option<Option<&str>> {
        Some(self.values[FieldIndex::new(&self.names).find(column)?].as_deref())
    }

    pub fn has(&self, column: &str) -> bool {
        !self.names.is_empty() && self.get(column).is_some()
    }

    /// A column's one value, if a folder names the column.
    pub fn parse(&self, column: &Field, fit: Fit) -> Option<Result<ArrayRef>> {
        let value = self.get(column.name())?;
        let text = value.unwrap_or_default().as_bytes();
        let span = value.map_or(Span::NULL, |value| Span::new(0, value.len()));
        let mut spelling = Spelling::counting(fit.unit);
        spelling.is_exact = fit.is_exact;
        spelling.inferred = fit.is_exact;
        let mut flaws = Vec::new();
        let parsed = parse_column(column.data_type(), &spelling, text, &[span], &mut flaws);
        Some(flaws.pop().map_or(Ok(parsed), |(_, flaw)| Err(flaw.explain(column.data_type(), text, fit.is_exact))))
    }
}

/// `own` and then the other columns that the folders of these files give, from the outermost inwards.
pub fn with_partition_columns<'a>(own: &Fields, files: impl Iterator<Item = &'a Path>) -> Fields {
    let own_names: Vec<String> = own.iter().map(|field| field.name().clone()).collect();
    let own_index = FieldIndex::new(&own_names);
    let mut columns: Vec<(String, Profile)> = Vec::new();
    for PartitionValues { names, values } in files.map(PartitionValues::of) {
        for (name, value) in column_names(names).into_iter().zip(values).rev() {
            let at = columns.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
                columns.push((name, Profile::default()));
                columns.len() - 1
            });
            if let Some(value) = value {
                columns[at].1.add(&value, type_of_text(&value));
            }
        }
    }
    let others = columns.into_iter().filter(|(name, _)| own_index.find(name).is_none());
    own.iter()
        .cloned()
        .chain(others.map(|(name, profile)| Field::new(name, profile.data_type(), true).into()))
        .collect()
}
