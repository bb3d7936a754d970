//! The numbers that Avro and Debezium store decimals, dates and times as, written as text that a column reads.

use arrow::datatypes::DataType;
use num_bigint::BigInt;

use super::dates::moment_text;
use crate::repr::time::DAY;
use crate::repr::types::NUMERIC;

/// PostgreSQL's own limit on the digits after the point.
const MAX_SCALE: u64 = 16_383;
/// Writing digits takes more than linear time.
const MAX_DECIMAL_BYTES: usize = 16 << 10;

/// A big-endian two's-complement integer, if it fits.
pub fn unscaled(bytes: &[u8]) -> Option<i128> {
    let mut wide = [if bytes.first().is_some_and(|&first| first >= 0x80) { 0xff } else { 0 }; 16];
    wide[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(wide))
}

/// A big-endian two's-complement integer, over 10^`scale`.
pub fn decimal_text(bytes: &[u8], scale: i64) -> Option<String> {
    if scale.unsigned_abs() > MAX_SCALE || bytes.len() > MAX_DECIMAL_BYTES {
        return None;
    }
    let whole = unscaled(bytes).map_or_else(|| BigInt::from_signed_bytes_be(bytes).to_string(), |n| n.to_string());
    let places = scale.unsigned_abs() as usize;
    if scale <= 0 {
        return Some(if whole == "0" { whole } else { whole + &"0".repeat(places) });
    }
    let (sign, digits) = whole.split_at(usize::from(whole.starts_with('-')));
    let padded = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = padded.split_at(padded.len() - places);
    Some(format!("{sign}{whole}.{fraction}"))
}

/// Of microseconds since 1970, if the calendar reaches that far.
pub fn timestamp_text(micros: i64) -> Option<String> {
    chrono::DateTime::from_timestamp_micros(micros).map(|_| moment_text(micros))
}

/// Of days since 1970.
pub fn date_text(days: i64) -> Option<String> {
    Some(timestamp_text(days.checked_mul(DAY)?)?.split_once('T')?.0.to_owned())
}

/// Of microseconds since midnight.
pub fn time_text(micros: i64) -> Option<String> {
    match micros {
        0..DAY => Some(moment_text(micros).split_once('T')?.1.to_owned()),
        DAY => Some("24:00:00".into()),
        _ => None,
    }
}

pub fn infinity_text(is_positive: bool) -> String {
    if is_positive { "infinity" } else { "-infinity" }.to_owned()
}

/// The type that holds every decimal of this precision and scale. It is text if no number does.
pub fn decimal_type(precision: i64, scale: i64) -> DataType {
    let places = scale.max(0);
    let whole_digits = precision.saturating_sub(scale).max(0);
    match whole_digits.saturating_add(places) {
        digits @ 1..=38 => DataType::Decimal128(digits as u8, places as i8),
        _ if whole_digits <= 38 && places <= 38 => NUMERIC,
        _ => DataType::Utf8,
    }
}
