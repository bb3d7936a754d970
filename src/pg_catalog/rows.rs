//! Rows that name only the columns they fill, with each value as its text.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};

use super::routines::oid_of_support_function;
use super::tables::{Column, Table};
use crate::common::error::Result;
use crate::repr::change::take_values;
use crate::repr::object_id::OidAlias;
use crate::repr::types::batch_of;

pub(super) type Row = Vec<(&'static str, Option<String>)>;

macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($column), super::rows::Value::text(&$value))),*]
    };
}

pub(super) use row;

pub(super) trait Value {
    /// There is none for NULL.
    fn text(&self) -> Option<String>;
}

macro_rules! displayed {
    ($($own:ty)*) => {$(
        impl Value for $own {
            fn text(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )*};
}

displayed!(str String char bool i16 i32 u32 usize);

impl<T: Value + ?Sized> Value for &T {
    fn text(&self) -> Option<String> {
        T::text(self)
    }
}

impl<T: Value> Value for Option<T> {
    fn text(&self) -> Option<String> {
        self.as_ref()?.text()
    }
}

/// An array.
impl<T: Value> Value for Vec<T> {
    fn text(&self) -> Option<String> {
        let quoted = |item: String| format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""));
        Some(format!("{{{}}}", self.iter().filter_map(T::text).map(quoted).collect::<Vec<_>>().join(",")))
    }
}

/// An `int2vector` or an `oidvector`.
pub(super) fn vector(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

pub(super) fn batch(table: &Table, rows: &[Row]) -> Result<arrow::array::RecordBatch> {
    debug_assert!(rows.iter().flatten().all(|(name, _)| table.columns.iter().any(|column| column.name == *name)));
    let columns = table.columns.iter().map(|column| values(column, rows)).collect::<Result<_>>()?;
    batch_of(&table.relation.schema, columns, rows.len())
}

fn values(column: &Column, rows: &[Row]) -> Result<ArrayRef> {
    let given: Vec<_> = rows.iter().map(|row| row.iter().find(|(name, _)| *name == column.name)).collect();
    if given.iter().all(Option::is_none) {
        return take_values(&typed(column, [column.default].into_iter().collect())?, &vec![0; rows.len()]);
    }
    typed(column, given.into_iter().map(|own| own.map_or(column.default, |(_, text)| text.as_deref())).collect())
}

fn typed(column: &Column, texts: StringArray) -> Result<ArrayRef> {
    match OidAlias::of(&column.data_type) {
        Some(alias) => {
            let oids = texts.iter().map(|name| name.and_then(oid_of_support_function).unwrap_or(0));
            alias.column(&(Arc::new(arrow::array::UInt32Array::from_iter_values(oids)) as ArrayRef), &texts)
        }
        None => crate::repr::cast(&(Arc::new(texts) as ArrayRef), &column.data_type),
    }
}
