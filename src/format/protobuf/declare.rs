//! The `.proto` file for a result's columns.
//!
//! Readers know a field by its number. So a column keeps the number that the subject's last schema gave its name, a new
//! one takes a number that was never used, and the numbers of those that are gone are reserved.

use std::collections::BTreeSet;
use std::fmt::Write;

use prost_reflect::MessageDescriptor;

use crate::format::typed::{Column, Members, Values, identifiers};

/// Protobuf keeps these numbers for itself.
const FORBIDDEN_NUMBERS: std::ops::Range<u32> = 19_000..20_000;

/// A field's number, and those of the members of the struct that is within it, if one is.
pub struct FieldNumbers {
    pub(super) own: u32,
    pub(super) within: Vec<FieldNumbers>,
}

/// Gives the file's text, whose first type is that of the rows. That has the name of the `previous` one, if there is one.
pub fn declare(name: &str, columns: &Members, previous: Option<&MessageDescriptor>) -> (String, Vec<FieldNumbers>) {
    let (package, name) = previous.map_or(("plait", name), |previous| (previous.package_name(), previous.name()));
    let mut imports = BTreeSet::new();
    let (message, numbers) = message(name, columns, previous, &mut imports);
    let mut text = "syntax = \"proto3\";\n".to_owned();
    if !package.is_empty() {
        let _ = writeln!(text, "package {package};");
    }
    for import in imports {
        let _ = writeln!(text, "import \"{import}.proto\";");
    }
    (text + &message, numbers)
}

type Imports = BTreeSet<&'static str>;

fn block(name: &str, body: &str) -> String {
    format!("message {name} {{\n{}}}\n", body.lines().map(|line| format!("  {line}\n")).collect::<String>())
}

fn message(
    name: &str,
    members: &Members,
    previous: Option<&MessageDescriptor>,
    imports: &mut Imports,
) -> (String, Vec<FieldNumbers>) {
    let names = identifiers(members);
    let mut retired: Vec<(u32, u32)> = Vec::new();
    let mut last = 0;
    if let Some(previous) = previous {
        retired.extend(previous.reserved_ranges().map(|range| (range.start, range.end.saturating_sub(1))));
        let dropped = previous.fields().filter(|field| !names.iter().any(|name| name == field.name()));
        retired.extend(dropped.map(|field| (field.number(), field.number())));
        retired.sort_unstable();
        last = previous.fields().map(|field| field.number()).max().unwrap_or(0);
    }
    let is_free = |number: &u32| {
        !FORBIDDEN_NUMBERS.contains(number) && !retired.iter().any(|(first, last)| (first..=last).contains(&number))
    };
    let (mut body, mut numbers) = (String::new(), Vec::new());
    for (field, (_, column)) in names.iter().zip(members) {
        let before = previous.and_then(|previous| previous.get_field_by_name(field));
        let number = before.as_ref().map(|before| before.number()).unwrap_or_else(|| {
            last = (last + 1..).find(is_free).unwrap_or(last);
            last
        });
        // Types and fields have one space of names.
        let mut type_name = format!("{field}_type");
        while names.contains(&type_name) {
            type_name.push('_');
        }
        let before = before.and_then(|before| held_type(&before));
        let declared = Declaration { type_name: &type_name, previous: before.as_ref(), imports };
        let within = declared.field(field, number, column, &mut body);
        numbers.push(FieldNumbers { own: number, within });
    }
    for gone in previous.into_iter().flat_map(nested_types).filter(|own| !names.iter().any(|name| name == own.name())) {
        if !body.lines().any(|line| line == format!("message {} {{", gone.name())) {
            body += &emptied(&gone);
        }
    }
    for (first, last) in retired {
        let _ = if first == last {
            writeln!(body, "reserved {first};")
        } else {
            writeln!(body, "reserved {first} to {last};")
        };
    }
    (block(name, &body), numbers)
}

fn nested_types(message: &MessageDescriptor) -> Vec<MessageDescriptor> {
    message.child_messages().filter(|child| !child.is_map_entry()).collect()
}

/// What stays of a type that no column has any more. Confluent's registry lets a schema lose fields, but no type.
fn emptied(message: &MessageDescriptor) -> String {
    block(message.name(), &nested_types(message).iter().map(emptied).collect::<String>())
}

/// The type of message that a field holds, also in a list or as the values of a map.
fn held_type(field: &prost_reflect::FieldDescriptor) -> Option<MessageDescriptor> {
    let own = field.kind().as_message()?.clone();
    if own.is_map_entry() { held_type(&own.map_entry_value_field()) } else { Some(own) }
}

struct Declaration<'a> {
    /// For a type that has to be declared for the field.
    type_name: &'a str,
    /// What that type was.
    previous: Option<&'a MessageDescriptor>,
    imports: &'a mut Imports,
}

impl Declaration<'_> {
    /// Adds the field to a message's body, after any type that it needs.
    fn field(mut self, name: &str, number: u32, column: &Column, body: &mut String) -> Vec<FieldNumbers> {
        let held = match &column.values {
            Values::List(_, held) | Values::Map(_, _, held) => held,
            _ => column,
        };
        let (kind, is_scalar, within) = self.type_of(held, body);
        let kind = match &column.values {
            Values::List(..) => format!("repeated {kind}"),
            Values::Map(..) => format!("map<string, {kind}>"),
            _ if is_scalar => format!("optional {kind}"),
            _ => kind,
        };
        let _ = write!(body, "{kind} {name} = {number}");
        if let Values::Decimal(own) = &held.values
            && !own.is_numeric()
        {
            self.imports.insert("confluent/meta");
            let params = [("precision", i32::from(own.precision)), ("scale", own.scale.into())];
            let params = params.map(|(key, value)| format!("{{ key: \"{key}\", value: \"{value}\" }}"));
            let _ = write!(body, " [(confluent.field_meta) = {{ params: [{}] }}]", params.join(", "));
        }
        body.push_str(";\n");
        within
    }

    /// Of one value. Also tells whether that is no message.
    fn type_of(&mut self, column: &Column, body: &mut String) -> (String, bool, Vec<FieldNumbers>) {
        let scalar = |name: &str| (name.to_owned(), true, Vec::new());
        let mut imported = |file, name: &str| {
            self.imports.insert(file);
            (format!(".{name}"), false, Vec::new())
        };
        match &column.values {
            Values::Boolean(_) => scalar("bool"),
            Values::Int(..) => scalar("int32"),
            Values::Long(_) => scalar("int64"),
            Values::Float(_) => scalar("float"),
            Values::Double(_) => scalar("double"),
            // A Duration has no months or days.
            Values::Text(_) | Values::Json(_) | Values::Uuid(_) | Values::Interval(_) => scalar("string"),
            Values::Bytes(_) => scalar("bytes"),
            Values::Decimal(_) => imported("confluent/type/decimal", "confluent.type.Decimal"),
            Values::Date(_) => imported("google/type/date", "google.type.Date"),
            Values::Time(_) => imported("google/type/timeofday", "google.type.TimeOfDay"),
            Values::Timestamp(_) | Values::Instant(_) => {
                imported("google/protobuf/timestamp", "google.protobuf.Timestamp")
            }
            Values::Struct(members) => {
                let (text, within) = message(self.type_name, members, self.previous, self.imports);
                body.push_str(&text);
                (self.type_name.to_owned(), false, within)
            }
            // A list or a map cannot hold another directly.
            Values::List(..) | Values::Map(..) => {
                let previous = self.previous.and_then(|wrapper| held_type(&wrapper.get_field(1)?));
                let inner = Declaration { type_name: "items_type", previous: previous.as_ref(), imports: self.imports };
                let mut own = String::new();
                let within = inner.field("items", 1, column, &mut own);
                body.push_str(&block(self.type_name, &own));
                (self.type_name.to_owned(), false, within)
            }
        }
    }
}
