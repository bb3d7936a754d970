//! Which casts exist, where each applies unasked, and what it gives.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, StringArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, Fields, TimeUnit};

use super::json::{self, Flavor, is_json};
use super::object_id::{self, OidAlias, is_vector, underlying_type};
use super::{bytes, datetime, nested, numeric, uuid};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::repr::types::{self, INTERVAL, TIME, UUID, canonical, sql_name};

/// Where a cast applies without being written. Each includes the places of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coercion {
    /// In any expression.
    Implicit,
    /// When a value is stored in a column.
    Assignment,
    /// Nowhere.
    Explicit,
}

/// A number's place on the way from SMALLINT to DOUBLE, along which casts are implicit.
fn rank(number: &DataType) -> u8 {
    match number {
        DataType::Int8 => 0,
        DataType::UInt8 => 1,
        DataType::Int16 => 2,
        DataType::UInt16 => 3,
        DataType::Int32 => 4,
        DataType::UInt32 => 5,
        DataType::Int64 => 6,
        DataType::UInt64 => 7,
        DataType::Float32 => 9,
        DataType::Float64 => 10,
        _ => 8,
    }
}

/// There is none if no cast leads from the one type to the other.
pub fn coercion(from: &DataType, to: &DataType) -> Option<Coercion> {
    use DataType::{Boolean, Date32, FixedSizeList, LargeList, List, Map, Null, Struct, Time64, Timestamp, Utf8};
    let implicit_if = |is_implicit| if is_implicit { Coercion::Implicit } else { Coercion::Assignment };
    Some(match (&canonical(from), &canonical(to)) {
        (from, to) if from == to || *from == Null => Coercion::Implicit,
        (from, to) if from.is_numeric() && to.is_numeric() => {
            implicit_if(rank(from) <= rank(to) && (from.is_unsigned_integer() || !to.is_unsigned_integer()))
        }
        (Date32, Timestamp(..)) | (Timestamp(_, None), Timestamp(..)) => Coercion::Implicit,
        (Timestamp(..), Timestamp(..) | Date32 | Time64(_)) => Coercion::Assignment,
        (&TIME, &INTERVAL) => Coercion::Implicit,
        (&INTERVAL, &TIME) => Coercion::Assignment,
        (Boolean, number) | (number, Boolean) if number.is_integer() => Coercion::Explicit,
        (_, Utf8) => Coercion::Assignment,
        (from, to) if let Some(own) = underlying_type(from) => coercion(own, to)?,
        // Only the planner knows the names that oids have.
        (_, to) if OidAlias::of(to).is_some() => return None,
        (Utf8, Map(..)) => return None,
        (Utf8, _) => Coercion::Explicit,
        (from, to) if is_json(from) && is_json(to) => Coercion::Assignment,
        (from, to) if Flavor::of(from) == Some(Flavor::Jsonb) && (to.is_numeric() || *to == Boolean) => {
            Coercion::Explicit
        }
        (from, to) if is_json(from) || is_json(to) => return None,
        (List(from) | LargeList(from) | FixedSizeList(from, _), List(to)) => {
            coercion(from.data_type(), to.data_type())?
        }
        (Struct(from), Struct(to)) => {
            let sources = field_sources(from, to)?;
            let of_fields = sources.iter().zip(to).map(|(&at, to)| coercion(from[at].data_type(), to.data_type()));
            of_fields.collect::<Option<Vec<_>>>()?.into_iter().max().unwrap_or(Coercion::Implicit)
        }
        _ => return None,
    })
}

/// For each field of `to`, the field of `from` that it is made of. They go by name, or by place if no name is shared.
pub fn field_sources(from: &Fields, to: &Fields) -> Option<Vec<usize>> {
    let named = |name: &str| from.iter().position(|field| field.name() == name);
    let like = |name: &str| from.iter().position(|field| field.name().eq_ignore_ascii_case(name));
    let by_name: Vec<Option<usize>> = to.iter().map(|field| named(field.name()).or(like(field.name()))).collect();
    match by_name.iter().any(Option::is_some) {
        _ if from.len() != to.len() => None,
        true => by_name.into_iter().collect(),
        false => Some((0..to.len()).collect()),
    }
}

/// As SQL's CAST: a value that does not convert is an error.
pub fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = &canonical(array.data_type());
    if array.data_type() == to {
        return Ok(array.clone());
    }
    if coercion(from, to).is_none() {
        return Err(
            Error::new(format!("{} cannot be cast to {}", sql_name(from), sql_name(to))).of(SqlState::WrongType)
        );
    }
    if array.data_type() != from {
        return cast(&with_canonical_type(array, from)?, to);
    }
    match (from, to) {
        (DataType::Null, _) => Ok(new_null_array(to, array.len())),
        // A column that format 1 made of a difference of timestamps.
        (_, DataType::Duration(_)) => {
            let micros = types::cast(&datetime::lengths(&cast(array, &INTERVAL)?)?, &DataType::Int64)?;
            types::cast(&types::cast(&micros, &DataType::Duration(TimeUnit::Microsecond))?, to)
        }
        _ if *to != canonical(to) => types::cast(&cast(array, &canonical(to))?, to),
        (_, DataType::Utf8) => Ok(Arc::new(to_text(array)?)),
        (DataType::Utf8, _) => from_text(array.as_string(), to),
        _ if underlying_type(from).is_some() => cast(&object_id::underlying(array), to),
        _ if is_json(from) && is_json(to) => from_text(&json::texts(array), to),
        _ if is_json(from) => json::to_scalars(array, to),
        _ if from.is_numeric() && to.is_numeric() => numeric::convert(array, to),
        _ if from.is_temporal() && to.is_temporal() => datetime::convert(array, to),
        (DataType::List(_), DataType::List(item)) => {
            let lists = nested::compact(array.as_list())?;
            let items = cast(lists.values(), item.data_type())?;
            Ok(Arc::new(
                ListArray::try_new(item.clone(), lists.offsets().clone(), items, lists.nulls().cloned()).explained()?,
            ))
        }
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _), _) => {
            cast(&types::cast(array, &DataType::List(item.clone()))?, to)
        }
        (DataType::Struct(own), DataType::Struct(fields)) => {
            let structs = array.as_struct();
            // What lies beneath a NULL must raise no error.
            let columns = structs.flatten().1;
            let sources = field_sources(own, fields).unwrap_or_default();
            let converted = sources.iter().zip(fields).map(|(&at, field)| cast(&columns[at], field.data_type()));
            let converted = converted.collect::<Result<_>>()?;
            let structs =
                StructArray::try_new_with_length(fields.clone(), converted, structs.nulls().cloned(), array.len());
            Ok(Arc::new(structs.explained()?))
        }
        _ => types::cast(array, to),
    }
}

fn with_canonical_type(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Duration(_) | DataType::Interval(_) => datetime::convert(array, to),
        _ => types::cast(array, to),
    }
}

/// As SQL's TRY_CAST: a value that does not convert gives NULL.
pub fn try_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if let Ok(converted) = cast(array, to) {
        return Ok(converted);
    }
    let one = |row| cast(&array.slice(row, 1), to).unwrap_or_else(|_| new_null_array(to, 1));
    let values: Vec<ArrayRef> = (0..array.len()).map(one).collect();
    types::concat(&values)
}

/// As a cast to text gives it.
pub fn to_text(array: &ArrayRef) -> Result<StringArray> {
    let data_type = &canonical(array.data_type());
    match data_type {
        _ if array.data_type() != data_type => to_text(&with_canonical_type(array, data_type)?),
        DataType::Binary => bytes::to_text(array.as_binary()),
        &UUID => uuid::to_text(array.as_fixed_size_binary()),
        _ if data_type.is_numeric() => numeric::to_text(array),
        _ if data_type.is_temporal() => datetime::to_text(array),
        _ if is_json(data_type) => Ok(json::texts(array)),
        _ if underlying_type(data_type).is_some() => object_id::texts(array),
        _ if data_type.is_nested() => nested::to_text(array),
        _ => Ok(types::cast(array, &DataType::Utf8)?.as_string().clone()),
    }
}

fn from_text(texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
    match to {
        DataType::Boolean => {
            Ok(Arc::new(texts.iter().map(|text| text.map(boolean).transpose()).collect::<Result<BooleanArray>>()?))
        }
        DataType::Binary => bytes::from_text(texts),
        &UUID => uuid::from_text(texts),
        _ if to.is_numeric() => numeric::from_text(texts, to),
        _ if to.is_temporal() => datetime::from_text(texts, to),
        _ if let Some(flavor) = Flavor::of(to) => flavor.read_all(texts),
        _ if is_vector(to) => object_id::vectors_from_text(texts, to),
        _ if to.is_nested() => nested::from_text(texts, to),
        _ => types::cast(&(Arc::new(texts.clone()) as ArrayRef), to),
    }
}

/// Any start of a word will do, if it starts no other.
fn boolean(text: &str) -> Result<bool> {
    let word = text.trim_ascii().to_ascii_lowercase();
    let starts = |words: [&str; 4]| words.iter().any(|whole| whole.starts_with(&word));
    match (starts(["true", "yes", "on", "1"]), starts(["false", "no", "off", "0"])) {
        (is_true, is_false) if is_true != is_false => Ok(is_true),
        _ => Err(bad_text(text, &DataType::Boolean)),
    }
}

/// Says that a text is no value of a type.
pub(super) fn bad_text(text: &str, to: &DataType) -> Error {
    let name = sql_name(to);
    let article = if name.starts_with('I') { "an" } else { "a" };
    Error::new(format!("'{}' is not {article} {name}", shorten(text, 40))).of(SqlState::BadText)
}
