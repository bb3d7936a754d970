//! The types that only PostgreSQL's catalog has.
//!
//! An `oid` is an unsigned integer of four bytes. Like [JSON](super::json), the others are structs whose first field has
//! a reserved name.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Fields};

use super::{cast, to_text};
use crate::common::error::{Explained, Result};

pub const OID: DataType = DataType::UInt32;

/// `regclass` and its kin: an oid that is shown as the name of its object. A value holds both, so it can be shown
/// where no catalog is at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OidAlias {
    Class,
    Type,
    Proc,
    Namespace,
    Role,
}

impl OidAlias {
    const ALL: [Self; 5] = [Self::Class, Self::Type, Self::Proc, Self::Namespace, Self::Role];

    fn field_name(self) -> &'static str {
        match self {
            Self::Class => "$regclass",
            Self::Type => "$regtype",
            Self::Proc => "$regproc",
            Self::Namespace => "$regnamespace",
            Self::Role => "$regrole",
        }
    }

    pub fn name(self) -> &'static str {
        &self.field_name()[1..]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|alias| alias.name() == name)
    }

    fn fields(self) -> Fields {
        vec![Field::new(self.field_name(), OID, true), Field::new("name", DataType::Utf8, true)].into()
    }

    pub fn data_type(self) -> DataType {
        DataType::Struct(self.fields())
    }

    pub fn of(data_type: &DataType) -> Option<Self> {
        let DataType::Struct(fields) = data_type else { return None };
        Self::named(fields.first()?.name().strip_prefix('$')?).filter(|alias| alias.fields() == *fields)
    }

    /// An oid that has no name is shown as its number, and 0 as a dash.
    pub fn column(self, oids: &ArrayRef, names: &StringArray) -> Result<ArrayRef> {
        let oids = cast(oids, &OID)?;
        let numbers = to_text(&oids)?;
        let shown = names.iter().zip(&numbers).map(|(name, number)| match number {
            Some("0") => Some("-"),
            _ => number.and(name).or(number),
        });
        let shown: StringArray = shown.collect();
        let nulls = oids.nulls().cloned();
        Ok(Arc::new(StructArray::new(self.fields(), vec![oids, Arc::new(shown)], nulls)))
    }
}

const VECTOR_FIELD: &str = "$vector";

/// `int2vector` or `oidvector`: an array whose subscripts start at 0, and whose text has only spaces between the items.
pub fn vector_of(item: DataType) -> DataType {
    DataType::Struct(vec![Field::new(VECTOR_FIELD, DataType::new_list(item, true), true)].into())
}

pub fn is_vector(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(fields) if fields.len() == 1 && fields[0].name() == VECTOR_FIELD)
        && [DataType::Int16, OID].map(vector_of).contains(data_type)
}

/// An alias's oid or a vector's array, which it counts as wherever it is not shown.
pub fn underlying_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::Struct(fields) if is_vector(data_type) || OidAlias::of(data_type).is_some() => {
            Some(fields[0].data_type())
        }
        _ => None,
    }
}

pub(super) fn underlying(values: &dyn Array) -> ArrayRef {
    values.as_struct().flatten().1.swap_remove(0)
}

/// Of an alias or a vector.
pub(super) fn texts(values: &dyn Array) -> Result<StringArray> {
    if !is_vector(values.data_type()) {
        return Ok(values.as_struct().flatten().1[1].as_string().clone());
    }
    let arrays = to_text(&underlying(values))?;
    Ok(arrays.iter().map(|array| Some(array?.trim_matches(['{', '}']).replace(',', " "))).collect())
}

pub(super) fn vectors_from_text(texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
    let (DataType::Struct(fields), Some(DataType::List(item))) = (to, underlying_type(to)) else {
        return Err(crate::common::error::Error::internal("a vector has no array"));
    };
    let words = || texts.iter().map(|text| text.unwrap_or_default().split_ascii_whitespace());
    let items: ArrayRef = Arc::new(StringArray::from_iter_values(words().flatten().collect::<Vec<_>>()));
    let offsets = OffsetBuffer::from_lengths(words().map(Iterator::count));
    let nulls = texts.nulls().cloned();
    let lists =
        ListArray::try_new(item.clone(), offsets, cast(&items, item.data_type())?, nulls.clone()).explained()?;
    Ok(Arc::new(StructArray::new(fields.clone(), vec![Arc::new(lists)], nulls)))
}
