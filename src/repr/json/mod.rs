//! JSON and JSONB.
//!
//! Both are held as text. JSON keeps what was written. JSONB is kept as PostgreSQL prints it, so any value inside it is
//! a slice of that text, and needs no rewriting. A column is a struct with one field of a reserved name, which tells it
//! from VARCHAR wherever only a type is at hand.

mod encode;
mod node;
pub mod path;
pub mod scan;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray, StringBuilder, StructArray};
use arrow::datatypes::{DataType, Field, Fields};

pub use encode::{encode, write_string};
pub use node::Node;
use scan::Kind;

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::types::sql_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Json,
    Jsonb,
}

impl Flavor {
    fn field_name(self) -> &'static str {
        match self {
            Self::Json => "$json",
            Self::Jsonb => "$jsonb",
        }
    }

    pub fn name(self) -> &'static str {
        &self.field_name()[1..]
    }

    fn fields(self) -> Fields {
        vec![Field::new(self.field_name(), DataType::Utf8, true)].into()
    }

    pub fn data_type(self) -> DataType {
        DataType::Struct(self.fields())
    }

    pub fn of(data_type: &DataType) -> Option<Self> {
        let DataType::Struct(fields) = data_type else { return None };
        let [only] = &fields[..] else { return None };
        let is_own = |flavor: &Self| only.name() == flavor.field_name() && *only.data_type() == DataType::Utf8;
        [Self::Json, Self::Jsonb].into_iter().find(is_own)
    }

    /// A text in the form that it is held in, if it is JSON at all.
    pub fn read(self, text: &str) -> Result<Cow<'_, str>> {
        let value = scan::validate(text)?;
        Ok(match self {
            Self::Json => text.into(),
            Self::Jsonb => Node::parse(value)?.to_string().into(),
        })
    }

    /// Of texts that are in that form already.
    pub fn column(self, texts: StringArray) -> ArrayRef {
        let nulls = texts.nulls().cloned();
        Arc::new(StructArray::new(self.fields(), vec![Arc::new(texts)], nulls))
    }

    pub fn read_all(self, texts: &StringArray) -> Result<ArrayRef> {
        let mut read = StringBuilder::with_capacity(texts.len(), 0);
        for text in texts {
            read.append_option(text.map(|text| self.read(text)).transpose()?);
            super::nested::check_length(read.values_slice().len())?;
        }
        Ok(self.column(read.finish()))
    }
}

pub fn is_json(data_type: &DataType) -> bool {
    Flavor::of(data_type).is_some()
}

/// The texts of a column of either flavor.
pub fn texts(column: &dyn Array) -> StringArray {
    column.as_struct().flatten().1[0].as_string().clone()
}

/// JSONB to a number or a boolean.
pub(super) fn to_scalars(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let texts = texts(column);
    let wanted = if to.is_numeric() { Kind::Number } else { Kind::Boolean };
    if let Some(other) = texts.iter().flatten().map(Kind::of).find(|&kind| kind != wanted) {
        let error = Error::new(format!("a JSON {} cannot be cast to {}", other.name(), sql_name(to)));
        return Err(error.of(SqlState::BadSetting).help("take it out as text with ->>, and cast that"));
    }
    let texts: ArrayRef = Arc::new(texts);
    // A fraction is rounded, which text would not allow.
    let exact = if to.is_integer() { super::cast(&texts, &super::types::NUMERIC)? } else { texts };
    super::cast(&exact, to)
}

/// Bytes that compare as JSONB values do.
pub(super) fn sort_keys(column: &ArrayRef) -> Result<ArrayRef> {
    let texts = texts(column);
    let keys = texts.iter().map(|text| text.map(|text| Ok(Node::parse(text)?.sort_key())).transpose());
    Ok(Arc::new(keys.collect::<Result<BinaryArray>>()?))
}
