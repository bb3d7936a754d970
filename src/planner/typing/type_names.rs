//! What the name of a type means.

use arrow::datatypes::{DataType, Field};
use sqlparser::ast::{self, ArrayElemTypeDef, CharacterLength, ExactNumberInfo, TimezoneInfo};

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::json::Flavor;
use crate::repr::object_id::{OID, OidAlias, vector_of};
use crate::repr::pg_type::PgType;
use crate::repr::types::{INTERVAL, NUMERIC, TIME, TIMESTAMP, UUID, check_size, timestamp_with_zone};
use crate::repr::{ColumnType, Modifier};
use crate::sql::{Name, PG_CATALOG, QualifiedName, parse_expression};

const MAX_DECIMAL_DIGITS: u64 = 38;
const KNOWN: &str = "BOOLEAN, SMALLINT, INT, BIGINT, REAL, DOUBLE, DECIMAL, VARCHAR, BYTEA, UUID, DATE, TIME, TIMESTAMP, \
    TIMESTAMPTZ, INTERVAL, JSON, JSONB";

pub fn column_type(written: &ast::DataType) -> Result<ColumnType> {
    let found = unchecked(written)?;
    check_size(&found.data_type).map(|()| found)
}

fn unchecked(written: &ast::DataType) -> Result<ColumnType> {
    use ast::DataType as Sql;
    let time = |data_type, digits: &Option<u64>| {
        let modifier = digits.filter(|&digits| digits < 6).map(|digits| Modifier::Fraction(digits as u8));
        Ok(ColumnType { data_type, modifier })
    };
    let data_type = match written {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) | Sql::Int2(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) => DataType::Int32,
        Sql::BigInt(_) | Sql::Int8(_) => DataType::Int64,
        Sql::TinyIntUnsigned(_) | Sql::UTinyInt => DataType::UInt8,
        Sql::SmallIntUnsigned(_) | Sql::Int2Unsigned(_) | Sql::USmallInt => DataType::UInt16,
        Sql::IntUnsigned(_) | Sql::IntegerUnsigned(_) | Sql::Int4Unsigned(_) => DataType::UInt32,
        Sql::BigIntUnsigned(_) | Sql::Int8Unsigned(_) | Sql::UBigInt => DataType::UInt64,
        Sql::Real | Sql::Float4 | Sql::Float(ExactNumberInfo::Precision(1..=24)) => DataType::Float32,
        Sql::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53))
        | Sql::Double(ExactNumberInfo::None)
        | Sql::DoublePrecision
        | Sql::Float8 => DataType::Float64,
        Sql::Numeric(digits) | Sql::Decimal(digits) | Sql::Dec(digits) => decimal(digits)?,
        Sql::Text | Sql::String(_) => DataType::Utf8,
        Sql::Varchar(length) | Sql::Nvarchar(length) | Sql::CharacterVarying(length) | Sql::CharVarying(length) => {
            return Ok(ColumnType { data_type: DataType::Utf8, modifier: characters(length)?.map(Modifier::Varying) });
        }
        Sql::Char(length) | Sql::Character(length) => {
            let modifier = Some(Modifier::Padded(characters(length)?.unwrap_or(1)));
            return Ok(ColumnType { data_type: DataType::Utf8, modifier });
        }
        Sql::Bytea | Sql::Blob(_) | Sql::Bytes(_) | Sql::Varbinary(_) | Sql::Binary(None) => DataType::Binary,
        Sql::Custom(name, modifiers) if let Some(found) = catalog_type(name, modifiers) => return found,
        Sql::Uuid => UUID,
        Sql::JSON => Flavor::Json.data_type(),
        Sql::JSONB => Flavor::Jsonb.data_type(),
        Sql::Date => DataType::Date32,
        Sql::Time(digits, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => return time(TIME, digits),
        Sql::Timestamp(digits, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            return time(timestamp_with_zone(), digits);
        }
        Sql::Timestamp(digits, _) | Sql::Datetime(digits) => return time(TIMESTAMP, digits),
        Sql::Interval { fields: None, precision } => return time(INTERVAL, precision),
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(item)
            | ArrayElemTypeDef::SquareBracket(item, _)
            | ArrayElemTypeDef::Qualified(item, _),
        ) => {
            let item = unchecked(item)?;
            return Ok(ColumnType { data_type: DataType::new_list(item.data_type, true), ..item });
        }
        Sql::Struct(fields, _) => {
            let field = |(at, field): (usize, &ast::StructField)| {
                let name = field.field_name.as_ref().map_or_else(|| format!("c{at}"), |name| Name::from(name).text);
                Ok(Field::new(name, unchecked(&field.field_type)?.data_type, true))
            };
            crate::repr::types::column_type(&DataType::Struct(
                fields.iter().enumerate().map(field).collect::<Result<_>>()?,
            ))
        }
        other => {
            let error = Error::unsupported(format!("the type {other}")).help(format!("types include {KNOWN}"));
            return Err(error.suggest(&other.to_string(), KNOWN.split(", ")));
        }
    };
    Ok(ColumnType { data_type, modifier: None })
}

/// The name of a type that is written as in the catalog, and whether its schema is written too.
fn catalog_name(name: &ast::ObjectName) -> Option<(String, bool)> {
    let QualifiedName { schema, name } = QualifiedName::of_object(name).ok()?;
    schema.as_ref().is_none_or(|schema| schema == PG_CATALOG).then(|| (name.text, schema.is_some()))
}

/// Only a cast can name these.
pub(super) fn oid_alias(written: &ast::DataType) -> Option<OidAlias> {
    match written {
        ast::DataType::Regclass => Some(OidAlias::Class),
        ast::DataType::Custom(name, modifiers) if modifiers.is_empty() => OidAlias::named(&catalog_name(name)?.0),
        _ => None,
    }
}

fn catalog_type(name: &ast::ObjectName, modifiers: &[String]) -> Option<Result<ColumnType>> {
    let (own, has_schema) = catalog_name(name)?;
    let data_type = match (own.as_str(), modifiers) {
        ("bpchar" | "name", []) => DataType::Utf8,
        ("char", []) => {
            return Some(Ok(ColumnType { data_type: DataType::Utf8, modifier: Some(Modifier::Varying(1)) }));
        }
        ("oid", []) => OID,
        ("int2vector", []) => vector_of(DataType::Int16),
        ("oidvector", []) => vector_of(OID),
        _ if has_schema && PgType::named(&own).is_some() => {
            let brackets = if modifiers.is_empty() { String::new() } else { format!("({})", modifiers.join(", ")) };
            let ast::Expr::Cast { data_type, .. } = parse_expression(&format!("NULL::{own}{brackets}")).ok()? else {
                return None;
            };
            return Some(unchecked(&data_type));
        }
        _ => return None,
    };
    Some(Ok(ColumnType { data_type, modifier: None }))
}

fn characters(length: &Option<CharacterLength>) -> Result<Option<u32>> {
    match length {
        Some(CharacterLength::IntegerLength { length: 0, .. }) => {
            Err(Error::new("a length of text must be at least 1").of(SqlState::BadSetting))
        }
        Some(CharacterLength::IntegerLength { length, .. }) => Ok(u32::try_from(*length).ok()),
        _ => Ok(None),
    }
}

fn decimal(digits: &ExactNumberInfo) -> Result<DataType> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => return Ok(NUMERIC),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    match u64::try_from(scale) {
        _ if precision > MAX_DECIMAL_DIGITS => Err(Error::unsupported("a DECIMAL of more than 38 digits")
            .help("NUMERIC without a precision has 38 digits on either side of the point")),
        _ if precision == 0 => Err(Error::new("a DECIMAL has at least one digit").of(SqlState::BadSetting)),
        Ok(scale) if scale <= precision => Ok(DataType::Decimal128(precision as u8, scale as i8)),
        _ => Err(Error::unsupported("a DECIMAL whose scale is negative, or above its precision,")),
    }
}
