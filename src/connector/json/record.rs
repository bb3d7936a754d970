//! Picks the wanted fields out of one line, as raw text, so that numbers lose no digit on the way.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// By column.
pub(super) type Values<'a> = Vec<Option<&'a RawValue>>;

pub(super) struct Names(Vec<String>);

impl Names {
    pub(super) fn new<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        Self(names.cloned().collect())
    }

    #[inline]
    fn find(&self, field: &str) -> Option<usize> {
        let by = |same: &dyn Fn(&str) -> bool| self.0.iter().position(|name| same(name));
        self.0.iter().position(|name| name == field).or_else(|| match field.is_ascii() {
            true => by(&|name| name.eq_ignore_ascii_case(field)),
            false => by(&|name| name.to_lowercase() == field.to_lowercase()),
        })
    }
}

/// A string that is borrowed unless it has escapes.
struct Text<'a>(Cow<'a, str>);

impl<'a> Deserialize<'a> for Text<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        struct Reader;
        impl<'a> Visitor<'a> for Reader {
            type Value = Text<'a>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Text<'a>, E> {
                Ok(Text(text.into()))
            }

            fn visit_str<E>(self, text: &str) -> Result<Text<'a>, E> {
                Ok(Text(text.to_owned().into()))
            }
        }
        json.deserialize_str(Reader)
    }
}

/// Reads an object's fields. [`OrNull`] makes a seed of it that tells whether there was one.
trait Fields<'a> {
    fn field<M: MapAccess<'a>>(&mut self, name: &str, object: &mut M) -> Result<(), M::Error>;
}

struct OrNull<F>(F);

impl<'a, F: Fields<'a>> DeserializeSeed<'a> for OrNull<F> {
    type Value = bool;

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<bool, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'a, F: Fields<'a>> Visitor<'a> for OrNull<F> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut object: M) -> Result<bool, M::Error> {
        while let Some(Text(name)) = object.next_key()? {
            self.0.field(&name, &mut object)?;
        }
        Ok(true)
    }
}

fn read_line<'a>(line: &'a str, fields: impl Fields<'a>) -> serde_json::Result<bool> {
    let mut json = serde_json::Deserializer::from_str(line);
    let is_present = OrNull(fields).deserialize(&mut json)?;
    json.end().map(|()| is_present)
}

struct RowFields<'a, 'b>(&'b Names, &'b mut Values<'a>);

impl<'a> Fields<'a> for RowFields<'a, '_> {
    #[inline]
    fn field<M: MapAccess<'a>>(&mut self, name: &str, object: &mut M) -> Result<(), M::Error> {
        match self.0.find(name) {
            Some(column) => self.1[column] = Some(object.next_value()?),
            None => _ = object.next_value::<IgnoredAny>()?,
        }
        Ok(())
    }
}

pub(super) fn read_row<'a>(line: &'a str, names: &Names, values: &mut Values<'a>) -> serde_json::Result<()> {
    values.fill(None);
    match read_line(line, RowFields(names, values))? {
        true => Ok(()),
        false => Err(serde_json::Error::custom("expected an object")),
    }
}

pub(super) struct Side<'a> {
    pub is_present: bool,
    pub values: Values<'a>,
}

/// A Debezium change event.
pub(super) struct Event<'a> {
    pub before: Side<'a>,
    pub after: Side<'a>,
    pub operation: Option<Cow<'a, str>>,
    /// The `null` that follows a delete, for Kafka's compaction.
    pub is_tombstone: bool,
}

impl<'a> Event<'a> {
    pub(super) fn new(columns: usize) -> Self {
        let side = || Side { is_present: false, values: vec![None; columns] };
        Self { before: side(), after: side(), operation: None, is_tombstone: false }
    }

    pub(super) fn read(&mut self, line: &'a str, names: &Names) -> serde_json::Result<()> {
        (self.before.is_present, self.after.is_present, self.operation, self.is_tombstone) =
            (false, false, None, false);
        self.is_tombstone |= !read_line(line, EventFields(names, self))?;
        Ok(())
    }
}

struct EventFields<'a, 'b>(&'b Names, &'b mut Event<'a>);

impl<'a> Fields<'a> for EventFields<'a, '_> {
    fn field<M: MapAccess<'a>>(&mut self, name: &str, object: &mut M) -> Result<(), M::Error> {
        let Self(names, event) = self;
        match name {
            "before" | "after" => {
                let side = if name == "before" { &mut event.before } else { &mut event.after };
                side.values.fill(None);
                side.is_present = object.next_value_seed(OrNull(RowFields(names, &mut side.values)))?;
            }
            "op" => event.operation = Some(object.next_value::<Text>()?.0),
            "payload" => event.is_tombstone = !object.next_value_seed(OrNull(EventFields(names, event)))?,
            _ => _ = object.next_value::<IgnoredAny>()?,
        }
        Ok(())
    }
}
