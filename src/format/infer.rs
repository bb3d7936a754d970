//! Infers types from a sample. A type is chosen only if it holds every value unchanged.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use serde_json::{Map, Value};

use super::dates::{in_iso_form, readings, time};
use super::numbers::{Mark, is_identifier, plainly};
use super::spelling::Spelling;
use super::values::{Flaw, is_null_word};
use crate::types::{TIME, TIMESTAMP, timestamp_with_zone};

/// An object with more fields than this is a map, and is kept as JSON text. So is one this deep.
const MAX_NESTED_FIELDS: usize = 256;
const MAX_DEPTH: usize = 16;
const MAX_COLUMNS: usize = 4096;
/// Stands, until a type is settled, for a BIGINT that a DOUBLE would change.
const LONG_INTEGER: DataType = DataType::UInt64;

/// The narrowest type of text that is spelled as programs spell it.
pub fn type_of_text(text: &str) -> DataType {
    let text = text.trim();
    let is_dated = matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..]);
    let is_number = !is_identifier(text) && !text.starts_with('+');
    if is_null_word(text.as_bytes()) {
        DataType::Null
    } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        DataType::Boolean
    } else if is_number && text.parse::<i64>().is_ok() {
        type_of_integer(text.parse().unwrap_or(0))
    } else if is_number && text.parse::<f64>().is_ok_and(f64::is_finite) && fits_double(text) {
        DataType::Float64
    } else if is_dated && (in_iso_form(text).is_some() || readings(text).is_some()) {
        type_of_date(text)
    } else if text.len() >= 8 && text.as_bytes()[2] == b':' && time(text).is_some() {
        TIME
    } else {
        DataType::Utf8
    }
}

fn type_of_integer(value: i64) -> DataType {
    if value.unsigned_abs() > 1 << f64::MANTISSA_DIGITS { LONG_INTEGER } else { DataType::Int64 }
}

/// A program that prints a double needs at most 17 digits, unless it writes an exponent.
fn fits_double(text: &str) -> bool {
    text.contains(['e', 'E']) || text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count() <= 17
}

fn type_of_date(text: &str) -> DataType {
    match text.split_once(':') {
        None => DataType::Date32,
        Some((_, clock)) if clock.contains(['Z', 'z', '+', '-']) => timestamp_with_zone(),
        Some(_) => TIMESTAMP,
    }
}

/// Whether all the values could be numbers, in some country.
pub fn could_be_numbers<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> bool {
    let texts = texts.filter(|text| !is_null_word(text.as_bytes()));
    let by = |mark: char| {
        // With spaces and no decimals, they are more likely telephone numbers.
        let is_plausible =
            texts.clone().any(|text| text.contains(mark)) || !texts.clone().any(|text| text.contains(' '));
        is_plausible
            && texts.clone().all(|text| !is_identifier(text) && !text.starts_with('+') && plainly(text, mark).is_some())
    };
    let is_address = |text: &str| text.parse::<std::net::Ipv4Addr>().is_ok();
    (by('.') || by(',')) && !texts.clone().any(is_address)
}

/// The type of a CSV column. It is `Null` if the column has no values.
pub fn type_of_column<'a>(texts: impl Iterator<Item = &'a str> + Clone, spelling: &Spelling) -> DataType {
    let is_numeric = could_be_numbers(texts.clone());
    let number = |text: &str| match (spelling.mark, plainly(text, '.'), plainly(text, ',')) {
        (Mark::Point, Some(plain), _) | (Mark::Comma, _, Some(plain)) => type_of_text(&plain),
        (Mark::Point | Mark::Comma, ..) => DataType::Utf8,
        (_, Some(a), Some(b)) if a == b => type_of_text(&a),
        (_, Some(plain), None) => wider(type_of_text(&plain), DataType::Float64),
        _ => DataType::Float64,
    };
    let type_of = |text: &str| match type_of_text(text) {
        DataType::Null => DataType::Null,
        _ if is_numeric => number(text),
        DataType::Utf8 if super::dates::date(text, spelling) != Err(Flaw::Invalid) && !is_identifier_only(text) => {
            type_of_date(text)
        }
        DataType::Utf8 if text.contains(':') && super::dates::timestamp(text, spelling) != Err(Flaw::Invalid) => {
            type_of_date(text)
        }
        plain => plain,
    };
    texts.map(type_of).fold(DataType::Null, wider)
}

/// `00010101` is an id, though it could be read as a date.
fn is_identifier_only(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The type that holds the values of both.
pub fn wider(a: DataType, b: DataType) -> DataType {
    match (a, b) {
        (a, b) if a == b => a,
        (DataType::Null, other) | (other, DataType::Null) => other,
        (LONG_INTEGER, DataType::Int64) | (DataType::Int64, LONG_INTEGER) => LONG_INTEGER,
        (DataType::Int64 | DataType::Float64, DataType::Int64 | DataType::Float64) => DataType::Float64,
        (DataType::Date32, moment @ DataType::Timestamp(..)) | (moment @ DataType::Timestamp(..), DataType::Date32) => {
            moment
        }
        _ => DataType::Utf8,
    }
}

/// The type of a column, once all its values have been seen.
pub fn settled(found: DataType) -> DataType {
    match found {
        DataType::Null => DataType::Utf8,
        LONG_INTEGER => DataType::Int64,
        other => other,
    }
}

/// What the JSON values at one place have been.
#[derive(Default)]
enum Shape {
    #[default]
    Nothing,
    /// Strings count by what they spell. They are taken for numbers only among real numbers.
    Scalar {
        spelled: DataType,
        all_strings: bool,
    },
    Object(Members),
    Array(Box<Shape>),
    /// A schema said so, or the values are of several kinds.
    Fixed(DataType),
}

/// The fields of JSON objects, in the order in which they were first seen.
#[derive(Default)]
pub struct Members {
    shapes: Vec<(String, Shape)>,
    places: HashMap<String, usize>,
}

impl Members {
    fn shape(&mut self, name: &str, keeps_case: bool) -> &mut Shape {
        let name = if keeps_case || self.places.contains_key(name) { name.to_owned() } else { name.to_lowercase() };
        let at = *self.places.entry(name).or_insert_with_key(|name| {
            self.shapes.push((name.clone(), Shape::Nothing));
            self.shapes.len() - 1
        });
        &mut self.shapes[at].1
    }

    pub fn add_row(&mut self, row: &Map<String, Value>) {
        self.add(row, 0);
    }

    fn add(&mut self, object: &Map<String, Value>, depth: usize) {
        let has_capitals = object.keys().any(|name| name.chars().any(char::is_uppercase));
        let folded = if has_capitals { crate::text::folded_names(object.keys()) } else { Vec::new() };
        for (at, (name, value)) in object.iter().enumerate() {
            self.shape(name, folded.get(at) == Some(name)).add(value, depth + 1);
        }
    }

    /// Gives a column the type that a schema says it has.
    pub fn fix(&mut self, name: &str, data_type: DataType) {
        *self.shape(name, true) = Shape::Fixed(data_type);
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.shapes.iter().map(|(name, _)| name)
    }

    /// `None` if there are no fields, or too many.
    pub fn fields(&self) -> Option<Vec<Field>> {
        let fields = self.shapes.iter().map(|(name, shape)| Field::new(name, shape.data_type(), true));
        (1..=MAX_COLUMNS).contains(&self.shapes.len()).then(|| fields.collect())
    }
}

impl Shape {
    fn add(&mut self, value: &Value, depth: usize) {
        if matches!(self, Self::Nothing) {
            *self = match value {
                Value::Null => return,
                _ if depth > MAX_DEPTH => Self::Fixed(DataType::Utf8),
                Value::Object(_) => Self::Object(Members::default()),
                Value::Array(_) => Self::Array(Box::default()),
                _ => Self::Scalar { spelled: DataType::Null, all_strings: true },
            };
        }
        match (&mut *self, value) {
            (_, Value::Null) | (Self::Fixed(_), _) => {}
            (Self::Object(members), Value::Object(object)) => members.add(object, depth),
            (Self::Array(shape), Value::Array(items)) => items.iter().for_each(|item| shape.add(item, depth + 1)),
            (Self::Scalar { spelled, all_strings }, Value::Bool(_) | Value::Number(_) | Value::String(_)) => {
                *spelled = wider(spelled.clone(), type_of_scalar(value));
                *all_strings &= value.is_string();
            }
            _ => *self = Self::Fixed(DataType::Utf8),
        }
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Scalar { spelled, all_strings } if !all_strings || spelled.is_temporal() => settled(spelled.clone()),
            Self::Nothing | Self::Scalar { .. } => DataType::Utf8,
            Self::Object(members) => {
                let fields = members.fields().filter(|fields| fields.len() <= MAX_NESTED_FIELDS);
                fields.map_or(DataType::Utf8, |fields| DataType::Struct(fields.into()))
            }
            Self::Array(shape) => DataType::new_list(shape.data_type(), true),
            Self::Fixed(data_type) => data_type.clone(),
        }
    }
}

fn type_of_scalar(value: &Value) -> DataType {
    match value {
        Value::Number(number) if number.is_i64() => type_of_integer(number.as_i64().unwrap_or(0)),
        // A whole number beyond BIGINT is likely an id, whose last digits a DOUBLE would change.
        Value::Number(number) if number.as_f64().is_some_and(|value| (9e18..1e39).contains(&value.abs())) => {
            DataType::Utf8
        }
        Value::Number(_) => DataType::Float64,
        Value::String(text) => type_of_text(text),
        _ => DataType::Boolean,
    }
}
