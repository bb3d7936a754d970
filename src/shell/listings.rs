//! The backslash commands that list what is defined. As in psql, each is a query of `pg_catalog`.

use crate::common::error::{Error, Result};

const RELATION_TYPE: &str = "CASE WHEN a.amname = 'stream' THEN 'stream' WHEN relkind = 'r' THEN 'table' \
    WHEN relkind = 'v' THEN 'view' WHEN relkind = 'm' THEN 'materialized view' ELSE 'index' END";
const FUNCTIONS: &str = "SELECT nspname AS \"Schema\", proname AS \"Name\", \
    pg_get_function_result(p.oid) AS \"Result data type\", pg_get_function_arguments(p.oid) AS \"Argument data types\" \
    FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace";
const SCHEMAS: &str = "SELECT nspname AS \"Name\" FROM pg_catalog.pg_namespace";
const DATABASES: &str = "SELECT datname AS \"Name\", pg_encoding_to_char(encoding) AS \"Encoding\", \
    datcollate AS \"Collate\", datctype AS \"Ctype\" FROM pg_catalog.pg_database";
const IS_NOT_SYSTEM: &str = "nspname NOT IN ('pg_catalog', 'information_schema', 'plait')";

/// The query behind a command, if it is a listing.
pub(super) fn query_of(command: &str, pattern: &str) -> Option<Result<String>> {
    let filtered = |query: &str, name: &str, is_visible: Option<&str>| {
        let schema = if is_visible.is_some() { "nspname, " } else { "" };
        Ok(format!("{query} WHERE {} ORDER BY {schema}{name}", condition(pattern, name, is_visible)?))
    };
    let letters = match command {
        "\\l" | "\\list" if pattern.is_empty() => return Some(Ok(DATABASES.into())),
        "\\l" | "\\list" => return Some(filtered(DATABASES, "datname", None)),
        "\\dn" => return Some(filtered(SCHEMAS, "nspname", None)),
        "\\df" => return Some(filtered(FUNCTIONS, "proname", Some("pg_function_is_visible(p.oid)"))),
        "\\d" => "tvm",
        _ => command.strip_prefix("\\d").filter(|letters| letters.chars().all(|letter| "tvmi".contains(letter)))?,
    };
    let table = if letters.contains('i') { ", t.relname AS \"Table\"" } else { "" };
    let kinds: Vec<String> = letters.replace('t', "r").chars().map(|kind| format!("'{kind}'")).collect();
    let query = format!(
        "SELECT nspname AS \"Schema\", c.relname AS \"Name\", {RELATION_TYPE} AS \"Type\"{table} \
         FROM (SELECT * FROM pg_catalog.pg_class WHERE relkind IN ({})) c \
         JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace LEFT JOIN pg_catalog.pg_am a ON a.oid = c.relam \
         LEFT JOIN pg_catalog.pg_index ON indexrelid = c.oid \
         LEFT JOIN (SELECT oid, relname FROM pg_catalog.pg_class) t ON t.oid = indrelid",
        kinds.join(", ")
    );
    Some(filtered(&query, "c.relname", Some("pg_table_is_visible(c.oid)")))
}

/// `is_visible` is given for what has a schema.
fn condition(pattern: &str, name: &str, is_visible: Option<&str>) -> Result<String> {
    let matches = |column: &str, part: &str| format!("{column} ~ '^({})$'", part.replace('\'', "''"));
    match (&expressions(pattern)[..], is_visible) {
        (_, Some(is_visible)) if pattern.is_empty() => Ok(format!("{IS_NOT_SYSTEM} AND {is_visible}")),
        (_, None) if pattern.is_empty() => Ok(IS_NOT_SYSTEM.into()),
        ([own], _) => Ok(format!("{} AND {}", matches(name, own), is_visible.unwrap_or("true"))),
        ([schema, own], Some(_)) => Ok(format!("{} AND {}", matches("nspname", schema), matches(name, own))),
        _ => Err(Error::new(format!("the pattern {pattern} has too many dots"))),
    }
}

/// A regular expression for each part between dots. Outside double quotes, `*` and `?` are wildcards, and letters are
/// put in lower case.
fn expressions(pattern: &str) -> Vec<String> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => part.push_str(&regex::escape(&character.to_string())),
            '.' => parts.push(std::mem::take(&mut part)),
            '*' => part.push_str(".*"),
            '?' => part.push('.'),
            _ => part.push_str(&regex::escape(&character.to_ascii_lowercase().to_string())),
        }
    }
    parts.push(part);
    parts
}
