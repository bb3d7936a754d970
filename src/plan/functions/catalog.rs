//! The kernels behind the functions of PostgreSQL's catalog.
//!
//! What the catalog says goes into a plan as two constant arrays: some keys, in order, and a value for each.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, UInt32Array};
use arrow::compute::take;

use super::Operand;
use super::arguments::Arguments;
use super::growth::Growth;
use super::overload::{Overload, function};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::repr::object_id::OidAlias;
use crate::repr::pg_type::PgType;
use crate::sql::{quoted, split_names};

pub(super) fn overloads() -> Vec<Overload> {
    vec![
        function("pg_look_up(text, text[], T[]) -> T", look_up).infallible().growing(Growth::Lookup),
        function("pg_look_up_setting(text, text[], text[], boolean) -> text", look_up_setting).growing(Growth::Lookup),
        function("pg_look_up_oid(text, text[], bigint[], text, boolean) -> bigint", look_up_oid)
            .growing(Growth::Lookup),
        function("pg_with_name(bigint, text, text) -> any", with_name).taking_nulls().typed(alias_type),
        function("format_type(bigint, integer) -> text", format_type)
            .taking_nulls()
            .infallible()
            .about("How SQL spells the type that has an oid, with a modifier that can be NULL."),
        function("pg_encoding_to_char(integer) -> text", |all| all.map1(|number| Ok(encoding_name(number))))
            .infallible()
            .about("The name of an encoding. plait has only number 6, `UTF8`."),
        function("pg_size_pretty(bigint) -> text", |all| all.map1(|bytes| Ok(pretty_size(bytes))))
            .infallible()
            .about("A number of bytes with a unit, such as `12 MB`."),
    ]
}

/// The first two after the sought one.
struct Table {
    keys: StringArray,
    values: ArrayRef,
}

impl Table {
    fn of(all: &Arguments) -> Result<Self> {
        let items = |at: usize| all.values[at].is_constant.then(|| all.values[at].array.as_list::<i32>().value(0));
        let both = items(1).zip(items(2)).filter(|(keys, values)| keys.len() == values.len());
        let (keys, values) = both.ok_or_else(|| Error::new("a lookup takes two constant arrays of one length"))?;
        Ok(Self { keys: keys.as_string().clone(), values })
    }

    fn position(&self, key: &str) -> Option<u32> {
        let mut range = 0..self.keys.len();
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            match self.keys.value(middle).cmp(key) {
                std::cmp::Ordering::Less => range.start = middle + 1,
                std::cmp::Ordering::Equal => return Some(middle as u32),
                std::cmp::Ordering::Greater => range.end = middle,
            }
        }
        None
    }

    fn at(&self, positions: impl Iterator<Item = Option<u32>>) -> Result<ArrayRef> {
        take(&self.values, &positions.collect::<UInt32Array>(), None).explained()
    }
}

fn look_up(all: &Arguments) -> Result<ArrayRef> {
    let (table, sought) = (Table::of(all)?, all.read::<&str>(0));
    table.at((0..all.rows).map(|row| table.position(sought.get(row)?)))
}

/// The last argument says whether one that is missing gives NULL.
fn look_up_setting(all: &Arguments) -> Result<ArrayRef> {
    let (table, names, allows_missing) = (Table::of(all)?, all.read::<&str>(0), all.read::<bool>(3));
    let position = |row| {
        let Some((name, allows_missing)) = names.get(row).zip(allows_missing.get(row)) else { return Ok(None) };
        match table.position(&name.to_ascii_lowercase()) {
            None if !allows_missing => Err(Error::new(format!("there is no setting `{}`", shorten(name, 60)))
                .of(SqlState::UnknownSetting)
                .help("pg_settings lists them")),
            found => Ok(found),
        }
    };
    table.at((0..all.rows).map(position).collect::<Result<Vec<_>>>()?.into_iter())
}

fn alias_in(name: Option<&str>) -> Result<OidAlias> {
    name.and_then(OidAlias::named).ok_or_else(|| Error::new("expected the name of a type such as regclass"))
}

/// The keys are names as `quote_ident` spells them. The last argument says whether this is a cast, which takes a number
/// too, and fails for a name that is missing.
fn look_up_oid(all: &Arguments) -> Result<ArrayRef> {
    let (table, alias) = (Table::of(all)?, alias_in(all.constant(3))?);
    let is_cast = all.constant(4) == Some(true);
    let oids = table.values.as_primitive::<arrow::datatypes::Int64Type>();
    let named = |text: &str| {
        if alias == OidAlias::Type {
            return Some(i64::from(PgType::parse(text)?.oid()));
        }
        let names = split_names(text, '.').filter(|names| (1..=3).contains(&names.len()))?;
        let parts: Vec<String> = names[names.len().saturating_sub(2)..].iter().map(|name| quoted(name)).collect();
        Some(oids.value(table.position(&parts.join("."))? as usize))
    };
    all.map1(|text: &str| match text {
        _ if !is_cast => Ok(named(text)),
        "-" => Ok(Some(0)),
        _ if let Ok(number) = text.parse::<u32>() => Ok(Some(number.into())),
        _ => named(text).map(Some).ok_or_else(|| missing(alias, text)),
    })
}

fn missing(alias: OidAlias, name: &str) -> Error {
    let (what, state) = match alias {
        OidAlias::Class => ("relation", SqlState::UnknownRelation),
        OidAlias::Type => ("type", SqlState::UnknownSetting),
        OidAlias::Proc => ("function", SqlState::UnknownFunction),
        OidAlias::Namespace => ("schema", SqlState::UnknownSchema),
        OidAlias::Role => ("role", SqlState::UnknownSetting),
    };
    Error::new(format!("there is no {what} `{}`", shorten(name, 60))).of(state)
}

fn alias_type(operands: &[Operand]) -> Result<arrow::datatypes::DataType> {
    alias_in(operands[2].constant.and_then(|name| name.try_as_str()?)).map(OidAlias::data_type)
}

fn with_name(all: &Arguments) -> Result<ArrayRef> {
    let names: Arc<dyn Array> = all.array(1)?;
    alias_in(all.constant(2))?.column(&all.array(0)?, names.as_string())
}

fn format_type(all: &Arguments) -> Result<ArrayRef> {
    let (oids, modifiers) = (all.read::<i64>(0), all.read::<i32>(1));
    let name = |oid: i64, modifier: Option<i32>| match u32::try_from(oid).ok().and_then(PgType::numbered) {
        // `character` would mean a length of 1.
        Some(found) if found.base.name == "bpchar" && modifier.is_some_and(|own| own < 0) => {
            found.sql_name().replace("character", "bpchar")
        }
        Some(found) => PgType { modifier: modifier.unwrap_or(-1), ..found }.sql_name(),
        None => if oid == 0 { "-" } else { "???" }.to_owned(),
    };
    all.by_row(|row| Ok(oids.get(row).map(|oid| name(oid, modifiers.get(row)))))
}

fn encoding_name(number: i32) -> &'static str {
    if number == 6 { "UTF8" } else { "" }
}

/// A unit is kept up to ten of the next, and halves are rounded away from zero.
fn pretty_size(bytes: i64) -> String {
    if bytes.unsigned_abs() < 10 << 10 {
        return format!("{bytes} bytes");
    }
    let (mut halves, mut unit) = (bytes / 512, "kB");
    for larger in ["MB", "GB", "TB", "PB"] {
        if halves.abs() >= (20 << 10) - 1 {
            (halves, unit) = (halves / 1024, larger);
        }
    }
    format!("{} {unit}", (halves + halves.signum()) / 2)
}
