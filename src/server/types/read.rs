//! A parameter's value as a SQL literal. Nothing that a client sends is copied outside quotes unless it is a number.

use pgwire::api::Type;

use super::super::wire::utf8;
use super::{array, element_of, numeric, times};
use crate::error::{Error, Result};
use crate::sqlstate::SqlState;
use crate::text::{from_hexadecimal, hexadecimal};

fn sql_type(kind: &Type) -> String {
    let name = match *kind {
        Type::BOOL => "BOOLEAN",
        // A whole number is a BIGINT, as it is when written out, however few bytes a driver sent it in.
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => "BIGINT",
        Type::FLOAT4 => "REAL",
        Type::FLOAT8 => "DOUBLE",
        Type::NUMERIC => "DECIMAL(2,1)",
        Type::BYTEA => "BYTEA",
        Type::DATE => "DATE",
        Type::TIME => "TIME",
        Type::TIMESTAMP => "TIMESTAMP",
        Type::TIMESTAMPTZ => "TIMESTAMPTZ",
        Type::INTERVAL => "INTERVAL",
        _ => return element_of(kind).map_or("VARCHAR".into(), |element| sql_type(&element) + "[]"),
    };
    name.into()
}

fn null(kind: &Type) -> String {
    format!("CAST(NULL AS {})", sql_type(kind))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Some value of the type, with which a statement can be planned before it is bound.
pub fn stand_in(kind: &Type) -> String {
    match *kind {
        // LIMIT and the size of a window take no NULL.
        Type::INT2 | Type::INT4 | Type::INT8 => "1".into(),
        Type::INTERVAL => "INTERVAL '1 second'".into(),
        _ => null(kind),
    }
}

pub fn literal(kind: &Type, value: Option<&[u8]>, is_binary: bool) -> Result<String> {
    let Some(bytes) = value else { return Ok(if *kind == Type::UNKNOWN { "NULL".into() } else { null(kind) }) };
    let malformed = || match is_binary {
        true => Error::new(format!("the bytes are not a binary {kind} that plait can hold")).of(SqlState::BadBinary),
        false => {
            let text = String::from_utf8_lossy(bytes);
            Error::new(format!("'{}' is not a valid {kind}", crate::text::shorten(&text, 40))).of(SqlState::BadText)
        }
    };
    if let Some(element) = element_of(kind) {
        let elements = if is_binary { array::read_binary(bytes) } else { array::read_text(bytes) };
        let elements = elements.ok_or_else(|| malformed().help("an array has one dimension"))?;
        let literals = elements.iter().map(|value| literal(&element, value.as_deref(), is_binary));
        return Ok(match literals.collect::<Result<Vec<_>>>()?.join(", ") {
            none if none.is_empty() => format!("CAST([] AS {})", sql_type(kind)),
            literals => format!("make_array({literals})"),
        });
    }
    let is_text = [Type::TEXT, Type::VARCHAR, Type::BPCHAR, Type::NAME, Type::JSON, Type::UNKNOWN].contains(kind);
    let text = if is_binary && !is_text { text_of(kind, bytes).ok_or_else(malformed)? } else { utf8(bytes)?.into() };
    from_text(kind, &text).ok_or_else(malformed)
}

/// What the client would have sent in the text format.
fn text_of(kind: &Type, bytes: &[u8]) -> Option<String> {
    fn array<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
        bytes.try_into().ok()
    }
    Some(match *kind {
        Type::BOOL => (array(bytes)? != [0]).to_string(),
        Type::INT2 => i16::from_be_bytes(array(bytes)?).to_string(),
        Type::INT4 => i32::from_be_bytes(array(bytes)?).to_string(),
        Type::INT8 => i64::from_be_bytes(array(bytes)?).to_string(),
        Type::OID => u32::from_be_bytes(array(bytes)?).to_string(),
        Type::FLOAT4 => format!("{:e}", f32::from_be_bytes(array(bytes)?)),
        Type::FLOAT8 => format!("{:e}", f64::from_be_bytes(array(bytes)?)),
        Type::NUMERIC => numeric::read(bytes)?,
        Type::BYTEA => hexadecimal(bytes),
        Type::DATE => times::date(i32::from_be_bytes(array(bytes)?).checked_add(times::DAYS_TO_2000)?)?,
        Type::TIME => times::clock(u64::from_be_bytes(array(bytes)?)),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            let micros = i64::from_be_bytes(array(bytes)?).checked_add(times::MICROS_TO_2000)?;
            times::timestamp(micros, *kind == Type::TIMESTAMPTZ)?
        }
        Type::INTERVAL => {
            let whole = i128::from_be_bytes(array(bytes)?);
            times::interval(whole as i32, (whole >> 32) as i32, (whole >> 64) as i64)
        }
        Type::UUID => {
            let digits = format!("{:032x}", u128::from_be_bytes(array(bytes)?));
            [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
        }
        Type::JSONB => str::from_utf8(bytes.strip_prefix(&[1])?).ok()?.into(),
        _ => return None,
    })
}

fn from_text(kind: &Type, text: &str) -> Option<String> {
    let trimmed = text.trim();
    // Without brackets, `$1::int` would cast before it negates.
    let signed = |number: &str| if number.starts_with('-') { format!("({number})") } else { number.to_owned() };
    Some(match *kind {
        Type::BOOL => match trimmed.to_ascii_lowercase().as_str() {
            "t" | "true" | "y" | "yes" | "on" | "1" => "TRUE".into(),
            "f" | "false" | "n" | "no" | "off" | "0" => "FALSE".into(),
            _ => return None,
        },
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => signed(&trimmed.parse::<i64>().ok()?.to_string()),
        Type::NUMERIC => match numeric::without_exponent(trimmed)? {
            fraction if fraction.contains('.') => signed(&fraction),
            whole => format!("CAST({whole} AS DECIMAL({}, 0))", whole.trim_start_matches(['-', '0']).len().max(1)),
        },
        Type::BYTEA => {
            let bytes = if text.contains('\\') { from_hexadecimal(text.as_bytes())? } else { text.into() };
            format!("X'{}'", &hexadecimal(&bytes)[2..])
        }
        Type::INTERVAL => format!("CAST({} AS INTERVAL)", quoted(&times::interval_in_units(text))),
        Type::FLOAT4 | Type::FLOAT8 | Type::DATE | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            format!("CAST({} AS {})", quoted(trimmed), sql_type(kind))
        }
        _ => quoted(text),
    })
}
