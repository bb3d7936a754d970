//! The types of JSON values, however they are nested.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};

use super::super::infer::{MAX_COLUMNS, Profile, type_of_text};
use crate::format::json::{Member, items, members, unescaped};

/// An object with more fields than this is a map, and is kept as JSON text. So is one this deep.
const MAX_NESTED_FIELDS: usize = 256;
const MAX_DEPTH: usize = 16;

/// What the JSON values at one place have been.
#[derive(Default)]
enum Shape {
    #[default]
    Nothing,
    /// Strings count by what they spell. They are taken for numbers only among real numbers.
    Scalar {
        profile: Profile,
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

    pub fn add_row(&mut self, row: &[Member]) {
        self.add(row, 0);
    }

    fn add(&mut self, object: &[Member], depth: usize) {
        let names = || object.iter().map(|(name, _)| name);
        let has_capitals = names().any(|name| name.chars().any(char::is_uppercase));
        let folded = if has_capitals { crate::common::text::folded_names(names()) } else { Vec::new() };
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

    /// What a user should know of how the types were chosen. `path` leads to these fields.
    pub fn add_remarks(&self, path: &str, remarks: &mut Vec<String>) {
        for (name, shape) in &self.shapes {
            shape.add_remarks(&format!("{path}{name}"), remarks);
        }
    }

    /// `None` if there are no fields, or too many.
    pub fn fields(&self) -> Option<Vec<Field>> {
        let fields = self.shapes.iter().map(|(name, shape)| Field::new(name, shape.data_type(), true));
        (1..=MAX_COLUMNS).contains(&self.shapes.len()).then(|| fields.collect())
    }
}

impl Shape {
    /// `value` is JSON text, in which a number still has all its digits.
    fn add(&mut self, value: &str, depth: usize) {
        let kind = value.as_bytes().first();
        if value == "null" {
            return;
        }
        if matches!(self, Self::Nothing) {
            *self = match kind {
                _ if depth > MAX_DEPTH => Self::Fixed(DataType::Utf8),
                Some(b'{') => Self::Object(Members::default()),
                Some(b'[') => Self::Array(Box::default()),
                _ => Self::Scalar { profile: Profile::default(), all_strings: true },
            };
        }
        match (&mut *self, kind) {
            (Self::Fixed(_), _) => {}
            (Self::Object(known), Some(b'{')) => known.add(&members(value).unwrap_or_default(), depth),
            (Self::Array(shape), Some(b'[')) => {
                items(value).into_iter().flatten().for_each(|item| shape.add(item, depth + 1));
            }
            (Self::Scalar { profile, .. }, Some(b'"')) => {
                let text = unescaped(value).unwrap_or_default();
                profile.add(text.trim(), type_of_text(&text));
            }
            (Self::Scalar { profile, all_strings }, Some(first)) if !b"{[".contains(first) => {
                profile.add(value, type_of_text(value));
                *all_strings = false;
            }
            _ => *self = Self::Fixed(DataType::Utf8),
        }
    }

    fn add_remarks(&self, path: &str, remarks: &mut Vec<String>) {
        match self {
            Self::Scalar { profile, all_strings } if !all_strings || profile.data_type().is_temporal() => {
                remarks.extend(profile.remark(path));
            }
            Self::Object(members) => members.add_remarks(&format!("{path}."), remarks),
            Self::Array(shape) => shape.add_remarks(path, remarks),
            _ => {}
        }
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Scalar { profile, all_strings } if !all_strings || profile.data_type().is_temporal() => {
                profile.data_type()
            }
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
