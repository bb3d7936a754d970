//! SHOW and DESCRIBE, and small tables built from values in hand.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};

use super::{Session, system};
use crate::catalog::{Origin, Relation};
use crate::common::error::{Explained, Result};
use crate::planner::Resolver;
use crate::repr::ColumnType;
use crate::sql::{Kind, QualifiedName, Show};

pub(super) type Column = (&'static str, ArrayRef);

pub(super) fn texts<S: AsRef<str>>(name: &'static str, values: impl Iterator<Item = Option<S>>) -> Column {
    (name, Arc::new(values.collect::<StringArray>()))
}

pub(super) fn integers<N: TryInto<i64>>(name: &'static str, values: impl Iterator<Item = N>) -> Column {
    (name, Arc::new(values.map(|value| value.try_into().ok()).collect::<Int64Array>()))
}

/// Rounded to three places, since these are estimates and timings.
pub(super) fn figures(name: &'static str, values: impl Iterator<Item = Option<f64>>) -> Column {
    (name, Arc::new(values.map(|value| value.map(|value| (value * 1000.0).round() / 1000.0)).collect::<Float64Array>()))
}

pub(super) fn times(name: &'static str, values: impl Iterator<Item = Duration>) -> Column {
    figures(name, values.map(|time| Some(crate::repr::time::millis(time))))
}

pub(super) fn table(columns: impl IntoIterator<Item = Column>) -> Result<RecordBatch> {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, values)| (name, values, true))).explained()
}

impl Session {
    pub(super) fn show(&self, subject: &Show) -> Result<RecordBatch> {
        let settings = |all: &[(&str, String)]| {
            table([
                texts("name", all.iter().map(|(name, _)| Some(name))),
                texts("value", all.iter().map(|(_, value)| Some(value))),
            ])
        };
        match subject {
            Show::Settings => settings(&self.settings.list()),
            Show::Setting(name) => settings(&[(&name.text, self.settings.get(name)?)]),
            Show::Queries => system::rows("plait.queries", &self.registry().queries(), &[]),
            Show::Indexes(only) => self.index_rows(only.as_ref().map(|name| self.key_of(name)).transpose()?.as_ref()),
            Show::Kinds([Kind::Source]) => self.show_sources(),
            Show::Functions => {
                let built_in = crate::plan::functions::catalogue().into_iter().map(|entry| {
                    [entry.name, entry.kind, &entry.signature, entry.description.unwrap_or("From Apache DataFusion.")]
                        .map(str::to_owned)
                });
                let all: Vec<[String; 4]> = built_in
                    .chain(self.registry().entries().filter_map(|entry| own_function(&entry.relation)))
                    .collect();
                let names = ["name", "kind", "signature", "description"].into_iter().enumerate();
                table(names.map(|(at, name)| texts(name, all.iter().map(|row| Some(&row[at])))))
            }
            Show::Kinds(kinds) => {
                let registry = self.registry();
                let mut listed: Vec<&Relation> = registry.entries().map(|entry| &*entry.relation).collect();
                listed.retain(|relation| kinds.contains(&relation.kind));
                listed.sort_by_key(|relation| &relation.name);
                table([
                    texts("name", listed.iter().map(|relation| Some(&relation.name))),
                    texts("kind", listed.iter().map(|relation| Some(relation.kind.to_string()))),
                    texts("source", listed.iter().map(|relation| Some(source_of(relation)))),
                ])
            }
        }
    }

    pub(super) fn describe(&self, name: &QualifiedName, is_file: bool) -> Result<RecordBatch> {
        let resolver = self.resolver();
        let relation = if is_file { resolver.file(&name.name) } else { resolver.relation(&self.key_of(name)?) }
            .map_err(|error| error.at(name.name.span))?;
        let columns = relation.visible_columns();
        let constraint = |&(at, field): &(Option<usize>, &arrow::datatypes::Field)| {
            let Some(at) = at else {
                let computed = relation.computed.iter().find(|column| column.field.name() == field.name());
                return computed.map(|column| format!("AS {}", column.value));
            };
            let rule = match &relation.derived_key {
                Some(key) if key.contains(&at) => "KEY",
                _ if relation.primary_key.contains(&at) => "PRIMARY KEY",
                _ if field.is_nullable() => "",
                _ => "NOT NULL",
            };
            let default = super::columns::default_of(&relation, at).map(|value| format!(" DEFAULT {value}"));
            Some(format!("{rule}{}", default.unwrap_or_default()).trim_start().to_owned())
        };
        table([
            texts("column", columns.iter().map(|(_, field)| Some(field.name()))),
            texts("type", columns.iter().map(|(_, field)| Some(ColumnType::of(field).sql_name()))),
            texts("constraint", columns.iter().map(constraint)),
        ])
    }
}

/// Its row of SHOW FUNCTIONS.
fn own_function(relation: &Relation) -> Option<[String; 4]> {
    let Origin::Function(function) = &relation.origin else { return None };
    let name = relation.name.trim_end_matches("()");
    let parameters: Vec<String> = function.parameters.iter().map(|(_, data_type)| data_type.to_string()).collect();
    let signature = format!("{name}({}) -> {}", parameters.join(", "), function.returns).to_lowercase();
    Some([name.to_owned(), "sql".into(), signature, function.body.to_string()])
}

fn source_of(relation: &Relation) -> String {
    match &relation.origin {
        Origin::External(source) => source.describe(),
        Origin::Statements if let Some(upstream) = &relation.upstream => {
            format!("{}.{}, in source {}", upstream.schema, upstream.name, relation.depends_on.concat())
        }
        Origin::Statements => "INSERT".into(),
        Origin::Unavailable(reason) => reason.message().to_owned(),
        _ if relation.depends_on.is_empty() => "a query".into(),
        _ => {
            let named = relation.depends_on.iter().map(String::as_str).filter(|name| !Relation::is_name_of_rows(name));
            format!("a query of {}", named.collect::<Vec<_>>().join(", "))
        }
    }
}
