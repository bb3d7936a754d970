//! PostgreSQL's types, with the oids and the names that its catalog gives them, and which of them each of plait's is.

use arrow::datatypes::DataType;

use super::json::{Flavor, is_json};
use super::object_id::{OID, OidAlias, underlying_type};
use super::types::{NUMERIC, UUID, canonical};
use super::{ColumnType, Modifier};

/// A modifier counts the length word of a value that varies in size.
const HEADER_BYTES: i32 = 4;

/// A type that is no array.
#[derive(Debug)]
pub struct BaseType {
    pub oid: u32,
    /// That of an array of it, or 0 if there can be none.
    pub array_oid: u32,
    pub name: &'static str,
    /// As SQL spells it. A modifier goes after the first word of a time, and at the end of any other.
    pub sql_name: &'static str,
    /// In bytes, or negative if it varies.
    pub length: i16,
    pub category: char,
}

const fn base(oids: [u32; 2], name: &'static str, sql_name: &'static str, length: i16, category: char) -> BaseType {
    BaseType { oid: oids[0], array_oid: oids[1], name, sql_name, length, category }
}

pub const BASE_TYPES: &[BaseType] = &[
    base([16, 1000], "bool", "boolean", 1, 'B'),
    base([17, 1001], "bytea", "bytea", -1, 'U'),
    base([18, 1002], "char", "\"char\"", 1, 'Z'),
    base([19, 1003], "name", "name", 64, 'S'),
    base([20, 1016], "int8", "bigint", 8, 'N'),
    base([21, 1005], "int2", "smallint", 2, 'N'),
    base([22, 1006], "int2vector", "int2vector", -1, 'A'),
    base([23, 1007], "int4", "integer", 4, 'N'),
    base([24, 1008], "regproc", "regproc", 4, 'N'),
    base([25, 1009], "text", "text", -1, 'S'),
    base([26, 1028], "oid", "oid", 4, 'N'),
    base([30, 1013], "oidvector", "oidvector", -1, 'A'),
    base([114, 199], "json", "json", -1, 'U'),
    base([700, 1021], "float4", "real", 4, 'N'),
    base([701, 1022], "float8", "double precision", 8, 'N'),
    base([705, 0], "unknown", "unknown", -2, 'X'),
    base([1042, 1014], "bpchar", "character", -1, 'S'),
    base([1043, 1015], "varchar", "character varying", -1, 'S'),
    base([1082, 1182], "date", "date", 4, 'D'),
    base([1083, 1183], "time", "time without time zone", 8, 'D'),
    base([1114, 1115], "timestamp", "timestamp without time zone", 8, 'D'),
    base([1184, 1185], "timestamptz", "timestamp with time zone", 8, 'D'),
    base([1186, 1187], "interval", "interval", 16, 'T'),
    base([1700, 1231], "numeric", "numeric", -1, 'N'),
    base([2205, 2210], "regclass", "regclass", 4, 'N'),
    base([2206, 2211], "regtype", "regtype", 4, 'N'),
    base([2276, 0], "any", "\"any\"", 4, 'P'),
    base([2950, 2951], "uuid", "uuid", 16, 'U'),
    base([3802, 3807], "jsonb", "jsonb", -1, 'U'),
    base([4089, 4090], "regnamespace", "regnamespace", 4, 'N'),
    base([4096, 4097], "regrole", "regrole", 4, 'N'),
];

#[derive(Clone, Copy, Debug)]
pub struct PgType {
    pub base: &'static BaseType,
    pub is_array: bool,
    /// As PostgreSQL packs it, or -1 if there is none.
    pub modifier: i32,
}

impl PgType {
    /// By its name in the catalog, such as `int8` or `_int8`.
    pub fn named(name: &str) -> Option<Self> {
        let own = name.strip_prefix('_');
        let base = BASE_TYPES.iter().find(|base| base.name == own.unwrap_or(name))?;
        Some(Self { base, is_array: own.is_some(), modifier: -1 }).filter(|found| found.oid() != 0)
    }

    fn known(name: &str) -> Self {
        Self::named(name).expect("it is among the base types")
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let both = |base| [false, true].map(|is_array| Self { base, is_array, modifier: -1 });
        BASE_TYPES.iter().flat_map(both).filter(|found| found.oid() != 0)
    }

    pub fn numbered(oid: u32) -> Option<Self> {
        Self::all().find(|found| found.oid() == oid)
    }

    /// That which values are sent as: the narrowest that holds them all. PostgreSQL's arrays cannot be ragged, so lists of
    /// lists are JSON.
    pub fn of(data_type: &DataType) -> Self {
        let name = match canonical(data_type) {
            DataType::Boolean => "bool",
            DataType::Int8 | DataType::UInt8 | DataType::Int16 => "int2",
            DataType::UInt16 | DataType::Int32 => "int4",
            DataType::UInt32 | DataType::Int64 => "int8",
            DataType::Decimal128(precision, scale @ 0..) | DataType::Decimal256(precision, scale @ 0..)
                if *data_type != NUMERIC =>
            {
                let modifier = (i32::from(precision) << 16 | i32::from(scale)) + HEADER_BYTES;
                return Self { modifier, ..Self::known("numeric") };
            }
            DataType::UInt64 | DataType::Decimal128(..) | DataType::Decimal256(..) => "numeric",
            DataType::Float32 => "float4",
            DataType::Float64 => "float8",
            DataType::Binary => "bytea",
            UUID => "uuid",
            DataType::Date32 => "date",
            DataType::Time64(_) => "time",
            DataType::Timestamp(_, None) => "timestamp",
            DataType::Timestamp(_, Some(_)) => "timestamptz",
            DataType::Interval(_) => "interval",
            json if let Some(flavor) = Flavor::of(&json) => flavor.name(),
            own if underlying_type(&own).is_some() => "text",
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                match item.data_type() {
                    // A driver that looks other arrays up in the catalog sends and reads this one to do so.
                    &OID => "_oid",
                    item if !item.is_nested() || is_json(item) || underlying_type(item).is_some() => {
                        return Self { is_array: true, ..Self::of(item) };
                    }
                    _ => "json",
                }
            }
            other if other.is_nested() => "json",
            _ => "text",
        };
        Self::known(name)
    }

    /// That which the catalog gives a column.
    pub fn of_column(column: &ColumnType) -> Self {
        let sent = Self::of(&column.data_type);
        let (base, modifier) = match column.modifier.filter(|_| sent.base.name != "json") {
            Some(Modifier::Varying(length)) => (Self::known("varchar").base, length.saturating_add(4) as i32),
            Some(Modifier::Padded(length)) => (Self::known("bpchar").base, length.saturating_add(4) as i32),
            Some(Modifier::Fraction(digits)) if sent.base.name == "interval" => {
                (sent.base, 0x7fff << 16 | i32::from(digits))
            }
            Some(Modifier::Fraction(digits)) => (sent.base, digits.into()),
            None if let Some(alias) = OidAlias::of(&column.data_type) => return Self::known(alias.name()),
            None => return sent,
        };
        Self { base, modifier, ..sent }
    }

    pub fn oid(self) -> u32 {
        if self.is_array { self.base.array_oid } else { self.base.oid }
    }

    pub fn name(self) -> String {
        format!("{}{}", if self.is_array { "_" } else { "" }, self.base.name)
    }

    pub fn length(self) -> i16 {
        if self.is_array { -1 } else { self.base.length }
    }

    /// The most characters that a text has.
    pub fn characters(self) -> Option<i32> {
        (["varchar", "bpchar"].contains(&self.base.name) && self.modifier > HEADER_BYTES)
            .then(|| self.modifier - HEADER_BYTES)
    }

    /// A decimal's precision and scale.
    pub fn digits(self) -> Option<(i32, i32)> {
        let packed =
            (self.base.name == "numeric" && self.modifier >= HEADER_BYTES).then(|| self.modifier - HEADER_BYTES)?;
        Some((packed >> 16, packed & 0xffff))
    }

    /// The digits that a time has after the second.
    pub fn fraction(self) -> Option<i32> {
        let is_time = self.base.name.starts_with("time") || self.base.name == "interval";
        (is_time && self.modifier >= 0).then_some(self.modifier & 0xffff)
    }

    /// As `format_type` gives it.
    pub fn sql_name(self) -> String {
        let name = self.base.sql_name;
        let item = match (self.characters(), self.digits(), self.fraction()) {
            (Some(length), ..) => format!("{name}({length})"),
            (_, Some((precision, scale)), _) => format!("{name}({precision},{scale})"),
            (.., Some(digits)) => {
                let (first, rest) = name.split_at(name.find(' ').unwrap_or(name.len()));
                format!("{first}({digits}){rest}")
            }
            _ => name.to_owned(),
        };
        if self.is_array { item + "[]" } else { item }
    }

    /// The type that SQL calls so, whatever its modifier.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_ascii().to_ascii_lowercase();
        let text = text.strip_prefix("pg_catalog.").unwrap_or(&text);
        let (text, is_array) = text.split_once('[').map_or((text, false), |(item, _)| (item, true));
        let (before, rest) = text.split_once('(').unwrap_or((text, ")"));
        let words: Vec<&str> = [before, rest.split_once(')')?.1].into_iter().flat_map(str::split_whitespace).collect();
        let name = match words.join(" ").as_str() {
            "int" => "int4".to_owned(),
            "float" => "float8".into(),
            "decimal" | "dec" => "numeric".into(),
            "char" => "bpchar".into(),
            other => match BASE_TYPES.iter().find(|base| base.sql_name == other) {
                Some(base) => base.name.into(),
                None => other.trim_matches('"').into(),
            },
        };
        let found = Self::named(&name)?;
        Some(Self { is_array: is_array || found.is_array, ..found }).filter(|found| found.oid() != 0)
    }
}
