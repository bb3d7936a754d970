//! Names that can have a schema before them, and how names are quoted.

use std::collections::HashSet;
use std::fmt;
use std::sync::LazyLock;

use sqlparser::ast::{Ident, ObjectName};
use sqlparser::tokenizer::Span;

use super::{Name, function_key};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

/// The words that PostgreSQL 15 does not take for a name everywhere.
pub const KEYWORDS: &str = "\
    all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both case \
    cast char character check coalesce collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp current_user dec \
    decimal default deferrable desc distinct do else end except exists extract false fetch float for foreign freeze \
    from full grant greatest group grouping having ilike in initially inner inout int integer intersect interval \
    into is isnull join lateral leading least left like limit localtime localtimestamp national natural nchar none \
    normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay placing position \
    precision primary real references returning right row select session_user setof similar smallint some substring \
    symmetric table tablesample then time timestamp to trailing treat trim true union unique user using values \
    varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement xmlexists xmlforest \
    xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

/// The name of a relation or a function, as a statement wrote it. A database before the schema is passed over, since
/// there is only one.
#[derive(Clone, Debug)]
pub struct QualifiedName {
    pub schema: Option<String>,
    /// Its span covers all the parts.
    pub name: Name,
}

impl QualifiedName {
    pub fn of(parts: impl IntoIterator<Item = Name>) -> Result<Self> {
        let mut parts: Vec<Name> = parts.into_iter().collect();
        let span = Span::union_iter(parts.iter().map(|part| part.span));
        if !(1..=3).contains(&parts.len()) {
            let error = Error::new("a name has at most three parts").of(SqlState::Syntax).at(span);
            return Err(error.help("write name, schema.name or database.schema.name"));
        }
        let name = Name { span, ..parts.remove(parts.len() - 1) };
        Ok(Self { schema: parts.pop().map(|schema| schema.text), name })
    }

    pub fn of_idents<'i>(parts: impl IntoIterator<Item = &'i Ident>) -> Result<Self> {
        Self::of(parts.into_iter().map(Name::from))
    }

    pub fn of_object(name: &ObjectName) -> Result<Self> {
        Self::of_idents(name.0.iter().filter_map(|part| part.as_ident()))
    }

    /// The same name among the functions.
    pub fn of_function(self) -> Self {
        Self { name: Name { text: function_key(&self.name.text), ..self.name }, ..self }
    }
}

impl From<Name> for QualifiedName {
    fn from(name: Name) -> Self {
        Self { schema: None, name }
    }
}

impl fmt::Display for QualifiedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => self.name.fmt(f),
        }
    }
}

/// A name as SQL must spell it, which is in quotes only if it needs them.
pub fn quoted(name: &str) -> String {
    static RESERVED: LazyLock<HashSet<&str>> = LazyLock::new(|| KEYWORDS.split(' ').collect());
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if is_plain && !RESERVED.contains(name) { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// The names in a text such as `shop."Order"`, each in lower case unless it is quoted. Gives nothing if it is malformed.
pub fn split_names(text: &str, separator: char) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut rest = text.trim_ascii();
    while !rest.is_empty() {
        if !names.is_empty() {
            rest = rest.strip_prefix(separator)?.trim_ascii_start();
        }
        let mut name = String::new();
        if rest.starts_with('"') {
            // A doubled quote reads as one quoted part that ends where the next begins.
            while let Some(inside) = rest.strip_prefix('"') {
                let (part, after) = inside.split_once('"')?;
                name.extend([part, if after.starts_with('"') { "\"" } else { "" }]);
                rest = after;
            }
        } else {
            let end = rest.find(|next: char| next == separator || next.is_ascii_whitespace()).unwrap_or(rest.len());
            name = Some(rest[..end].to_ascii_lowercase()).filter(|word| !word.is_empty())?;
            rest = &rest[end..];
        }
        names.push(name);
        rest = rest.trim_ascii_start();
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_split_as_they_were_quoted() {
        let names = ["plain", "Upper", "select", "a.b", "say \"hi\"", "\"", "é"];
        let text = names.map(quoted).join(" . ");
        assert_eq!(split_names(&text, '.').unwrap(), names);
        assert_eq!(split_names(" A,b ", ',').unwrap(), ["a", "b"]);
        assert_eq!(split_names("", ','), Some(Vec::new()));
        for malformed in ["a.", ".a", "a b", "\"a", "\"a\"b"] {
            assert_eq!(split_names(malformed, '.'), None, "{malformed}");
        }
    }
}
