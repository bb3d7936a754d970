//! Picks the wanted fields out of one line, as raw text, so that numbers lose no digit on the way.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::scan::Scanner;

/// With more names than this, a look-up beats a search.
const MAX_NAMES_SEARCHED: usize = 32;

/// By column.
pub type Values<'a> = Vec<Option<&'a str>>;

/// The fields to pick, by column. A column whose value comes from elsewhere has none.
pub struct Names {
    names: Vec<Option<String>>,
    /// The relation's other columns that differ from one of these only in case. Their fields are theirs alone.
    rivals: Vec<String>,
    /// A bit for each name's signature, which rules out most other fields at once.
    signatures: [u64; 8],
    /// By signature, the column to try first.
    likeliest: Box<[u16; 512]>,
    /// If there are many, the columns by their names, and by those in lower case.
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
}

/// The same for names that differ only in the case of ASCII letters.
#[inline(always)]
fn signature(name: &[u8]) -> usize {
    let at = |at: usize| usize::from(name.get(at).map_or(0, |byte| byte | 0x20));
    (name.len() * 61 + at(name.len() / 2) * 7 + at(name.len().wrapping_sub(1))) % 512
}

/// Most names are so short that their two ends cover them, which spares a call to `memcmp`.
#[inline(always)]
fn is_same(name: &[u8], other: &[u8]) -> bool {
    fn ends<const N: usize>(name: &[u8]) -> Option<(&[u8; N], &[u8; N])> {
        name.first_chunk().zip(name.last_chunk())
    }
    match name.len() {
        len if len != other.len() => false,
        4..8 => ends::<4>(name) == ends(other),
        8..=16 => ends::<8>(name) == ends(other),
        _ => name == other,
    }
}

impl Names {
    pub fn new<'a>(names: impl Iterator<Item = Option<&'a String>>) -> Self {
        let mut all = Self {
            names: names.map(|name| name.cloned()).collect(),
            rivals: Vec::new(),
            signatures: [0; 8],
            likeliest: Box::new([0; 512]),
            exact: HashMap::new(),
            folded: HashMap::new(),
        };
        for (column, name) in all.names.iter().enumerate().filter_map(|(column, name)| Some((column, name.as_ref()?))) {
            let signature = signature(name.as_bytes());
            all.signatures[signature / 64] |= 1 << (signature % 64);
            all.likeliest[signature] = column as u16;
            if all.names.len() > MAX_NAMES_SEARCHED {
                all.exact.entry(name.clone()).or_insert(column);
                all.folded.entry(name.to_lowercase()).or_insert(column);
            }
            if !name.is_ascii() {
                all.signatures = [u64::MAX; 8];
            }
        }
        all
    }

    pub fn among<'a>(mut self, all: impl Iterator<Item = &'a String>) -> Self {
        self.rivals = all.filter(|name| matches!(self.search(name), Some((_, false)))).cloned().collect();
        self
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    /// The column that a field fills, given those that are filled. One of its exact name beats any other.
    #[inline(always)]
    pub fn find<T>(&self, field: &str, filled: &[Option<T>]) -> Option<usize> {
        let signature = signature(field.as_bytes());
        if self.signatures[signature / 64] & (1 << (signature % 64)) == 0 {
            return None;
        }
        let likeliest = usize::from(self.likeliest[signature]);
        if self.names[likeliest].as_ref().is_some_and(|name| is_same(name.as_bytes(), field.as_bytes())) {
            return Some(likeliest);
        }
        let (column, is_exact) = self.search(field)?;
        (is_exact || filled[column].is_none() && self.rivals.iter().all(|rival| rival != field)).then_some(column)
    }

    /// Also tells whether the case matches.
    fn search(&self, field: &str) -> Option<(usize, bool)> {
        if self.names.len() > MAX_NAMES_SEARCHED {
            let exact = self.exact.get(field).map(|&column| (column, true));
            return exact.or_else(|| Some((*self.folded.get(&field.to_lowercase())?, false)));
        }
        let names = || self.names.iter().map(Option::as_deref);
        let is_alike = |name: &str| {
            name.eq_ignore_ascii_case(field) || !name.is_ascii() && name.to_lowercase() == field.to_lowercase()
        };
        let exact = names().position(|name| name == Some(field));
        exact.or_else(|| names().position(|name| name.is_some_and(is_alike))).map(|column| (column, exact.is_some()))
    }
}

/// A string that is borrowed unless it has escapes.
struct Text<'a>(Cow<'a, str>);

impl<'a> Deserialize<'a> for Text<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        struct NameVisitor;
        impl<'a> Visitor<'a> for NameVisitor {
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
        json.deserialize_str(NameVisitor)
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
        match self.0.find(name, self.1) {
            Some(column) => self.1[column] = Some(object.next_value::<&RawValue>()?.get()),
            None => _ = object.next_value::<IgnoredAny>()?,
        }
        Ok(())
    }
}

fn scan_row<'a>(scanner: &mut Scanner<'a>, names: &Names, values: &mut Values<'a>) -> Option<()> {
    values.fill(None);
    scanner.object(|scanner, name| match names.find(name, values) {
        Some(column) => scanner.value().map(|value| values[column] = Some(value)),
        None => scanner.skip_value(),
    })
}

pub fn read_row<'a>(line: &'a str, names: &Names, values: &mut Values<'a>) -> serde_json::Result<()> {
    if Scanner::record(line, |scanner| scan_row(scanner, names, values)).is_some() {
        return Ok(());
    }
    values.fill(None);
    match read_line(line, RowFields(names, values))? {
        true => Ok(()),
        false => Err(serde_json::Error::custom("expected an object")),
    }
}

/// A field's name, and its value as JSON text.
pub type Member<'a> = (String, &'a str);

impl<'a> Fields<'a> for &mut Vec<Member<'a>> {
    fn field<M: MapAccess<'a>>(&mut self, name: &str, object: &mut M) -> Result<(), M::Error> {
        self.push((name.to_owned(), object.next_value::<&RawValue>()?.get()));
        Ok(())
    }
}

/// All the fields of an object. `null` has none.
pub fn members(object: &str) -> serde_json::Result<Vec<Member<'_>>> {
    let mut all = Vec::new();
    let scanned = Scanner::record(object, |scanner| {
        scanner.object(|scanner, name| scanner.value().map(|value| all.push((name.to_owned(), value))))
    });
    if scanned.is_none() {
        all.clear();
        read_line(object, &mut all)?;
    }
    Ok(all)
}

/// The items of an array, as JSON text.
pub fn items(array: &str) -> Option<Vec<&str>> {
    let mut all = Vec::new();
    let scanned = Scanner::record(array, |scanner| scanner.array(|scanner| scanner.value().map(|item| all.push(item))));
    scanned.map(|()| all).or_else(|| {
        let items: Vec<&RawValue> = serde_json::from_str(array).ok()?;
        Some(items.into_iter().map(RawValue::get).collect())
    })
}

pub fn is_json(bytes: &[u8]) -> bool {
    let is_usual = str::from_utf8(bytes).is_ok_and(|text| Scanner::record(text, Scanner::skip_value).is_some());
    is_usual || serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

pub struct Side<'a> {
    pub is_present: bool,
    pub values: Values<'a>,
}

/// A Debezium change event.
pub struct Event<'a> {
    pub before: Side<'a>,
    pub after: Side<'a>,
    pub operation: Option<Cow<'a, str>>,
    /// The `null` that follows a delete, for Kafka's compaction.
    pub is_tombstone: bool,
    /// Kafka Connect's description of the event, if it comes in that envelope.
    pub schema: Option<&'a str>,
}

impl<'a> Event<'a> {
    pub fn new(columns: usize) -> Self {
        let side = || Side { is_present: false, values: vec![None; columns] };
        Self { before: side(), after: side(), operation: None, is_tombstone: false, schema: None }
    }

    fn reset(&mut self) {
        (self.before.is_present, self.after.is_present, self.is_tombstone) = (false, false, false);
        (self.operation, self.schema) = (None, None);
    }

    pub fn read(&mut self, line: &'a str, names: &Names) -> serde_json::Result<()> {
        self.reset();
        if Scanner::record(line, |scanner| self.scan(scanner, names)).is_none() {
            self.reset();
            self.is_tombstone |= !read_line(line, EventFields(names, self))?;
        }
        Ok(())
    }

    fn scan(&mut self, scanner: &mut Scanner<'a>, names: &Names) -> Option<()> {
        scanner.object(|scanner, name| match name {
            "before" | "after" => {
                let side = if name == "before" { &mut self.before } else { &mut self.after };
                side.is_present = !scanner.takes_null();
                if side.is_present { scan_row(scanner, names, &mut side.values) } else { Some(()) }
            }
            "op" => scanner.plain_string().map(|operation| self.operation = Some(operation.into())),
            "schema" => scanner.value().map(|schema| self.schema = Some(schema)),
            "payload" => self.scan(scanner, names),
            _ => scanner.skip_value(),
        })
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
            "schema" => event.schema = Some(object.next_value::<&RawValue>()?.get()),
            "op" => event.operation = Some(object.next_value::<Text>()?.0),
            "payload" => event.is_tombstone = !object.next_value_seed(OrNull(EventFields(names, event)))?,
            _ => _ = object.next_value::<IgnoredAny>()?,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::is_same;

    #[test]
    fn names_that_differ_in_any_byte_or_in_length_are_not_the_same() {
        for len in 0..20 {
            let name = vec![b'a'; len];
            assert!(is_same(&name, &vec![b'a'; len]) && !is_same(&name, &vec![b'a'; len + 1]));
            for at in 0..len {
                let mut other = name.clone();
                other[at] = b'b';
                assert!(!is_same(&name, &other), "byte {at} of {len}");
            }
        }
    }
}
