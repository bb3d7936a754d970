//! Matches a writer's fields to the reader's: by name, or else by an alias. Those that are left take their defaults.

use arrow::datatypes::Fields;

use super::schema::RecordField;
use crate::catalog::ReaderField;

pub(super) struct Resolution<'a> {
    /// The name that each of the writer's fields has for the reader, and the reader's fields within it.
    pub fields: Vec<(&'a str, &'a [ReaderField])>,
    /// The names and JSON values of the fields that the writer lacks.
    pub defaults: Vec<(&'a str, &'a str)>,
}

/// `columns` are those that the record fills, if it fills any.
pub(super) fn resolve<'a>(
    written: &'a [RecordField],
    reader: &'a [ReaderField],
    columns: Option<&Fields>,
) -> Resolution<'a> {
    let is_written = |name: &str| written.iter().any(|field| field.name == name);
    let is_column = |name: &str| columns.into_iter().flatten().any(|column| column.name().eq_ignore_ascii_case(name));
    let name_of = |field: &'a RecordField| -> &'a str {
        let newer = reader.iter().find(|own| own.aliases.contains(&field.name) && !is_written(&own.name));
        // The specification has only the reader's aliases. But a stream's columns outlast a rename by its writers.
        let other_names = newer.map(|own| &own.name).into_iter().chain(&field.aliases);
        let mut wanted = other_names.filter(|name| is_column(name) && !is_written(name));
        wanted.next().filter(|_| !is_column(&field.name)).unwrap_or(&field.name)
    };
    let within = |name: &str| reader.iter().find(|own| own.name == name).map_or(&[][..], |own| &own.fields);
    let fields: Vec<_> = written.iter().map(name_of).map(|name| (name, within(name))).collect();
    let lacking = reader.iter().filter(|own| fields.iter().all(|(name, _)| *name != own.name));
    let defaults = lacking.filter_map(|own| Some((own.name.as_str(), own.default.as_deref()?))).collect();
    Resolution { fields, defaults }
}
