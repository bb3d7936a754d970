//! Reads text as values of a type, and infers the type that a sample of text has.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::*;

use crate::error::{Error, Result};
use crate::types::{TIME, TIMESTAMP, sql_name, timestamp_with_zone};

/// Where one value's text is in a buffer.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub(super) const NULL: Self = Self { start: u32::MAX, end: u32::MAX };

    pub(super) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline(always)]
    fn is_null(self) -> bool {
        self.start == u32::MAX
    }

    #[inline(always)]
    pub(super) fn text(self, bytes: &[u8]) -> &[u8] {
        bytes.get(self.start as usize..self.end as usize).unwrap_or_default()
    }
}

pub(super) fn check_readable(schema: &Schema) -> Result<()> {
    match schema.fields().iter().find(|field| parse_column(field.data_type(), &[], &[]).is_err()) {
        Some(field) => Err(Error::unsupported(format!("reading {} from a text file", sql_name(field.data_type())))
            .help(format!("declare \"{}\" as VARCHAR", field.name()))),
        None => Ok(()),
    }
}

/// The error for a value that is not of its column's type. `place` says where its record is.
pub(super) fn bad_value(place: &str, field: &Field, text: &[u8], inferred: bool) -> Error {
    let place = format!("{place}, column \"{}\"", field.name());
    let Ok(text) = str::from_utf8(text) else {
        return Error::new(format!("{place}: the text is not UTF-8")).help("save the file as UTF-8");
    };
    let name = sql_name(field.data_type());
    let article = if name.starts_with('I') { "an" } else { "a" };
    let error = Error::new(format!("{place}: \"{}\" is not {article} {name}", crate::text::shorten(text, 60)));
    error.help(match field.data_type() {
        _ if inferred => "the type was inferred from the start of the file; declare the columns in CREATE STREAM",
        DataType::Date32 | DataType::Timestamp(..) => {
            "dates are read as YYYY-MM-DD; for another form, declare the column VARCHAR and use to_date or to_timestamp"
        }
        _ => "mend the record, or declare the column VARCHAR and use TRY_CAST",
    })
}

/// The values at `spans`, or the position of the first that is not of the type.
pub(super) fn parse_column(data_type: &DataType, bytes: &[u8], spans: &[Span]) -> Result<ArrayRef, usize> {
    let fields = Fields { data_type, bytes, spans };
    match data_type {
        DataType::Int8 => fields.integers::<Int8Type>(),
        DataType::Int16 => fields.integers::<Int16Type>(),
        DataType::Int32 => fields.integers::<Int32Type>(),
        DataType::Int64 => fields.integers::<Int64Type>(),
        DataType::UInt8 => fields.integers::<UInt8Type>(),
        DataType::UInt16 => fields.integers::<UInt16Type>(),
        DataType::UInt32 => fields.integers::<UInt32Type>(),
        DataType::UInt64 => fields.integers::<UInt64Type>(),
        DataType::Float32 => {
            fields.texts::<Float32Type>(|text| text.parse().ok().filter(|n: &f32| in_range(n.is_infinite(), text)))
        }
        DataType::Float64 => {
            fields.texts::<Float64Type>(|text| text.parse().ok().filter(|n: &f64| in_range(n.is_infinite(), text)))
        }
        DataType::Decimal128(precision, scale) => fields.texts::<Decimal128Type>(|text| {
            let (value, _) = scaled_number(text, i32::from(*scale))?;
            (value.unsigned_abs() < 10_u128.pow(u32::from(*precision))).then_some(value)
        }),
        DataType::Date32 => fields.texts::<Date32Type>(date),
        DataType::Time64(TimeUnit::Microsecond) => fields.texts::<Time64MicrosecondType>(time),
        DataType::Timestamp(TimeUnit::Microsecond, _) => fields.texts::<TimestampMicrosecondType>(timestamp),
        DataType::Boolean => {
            let (values, nulls) = fields.each(|_| None, boolean)?;
            Ok(Arc::new(BooleanArray::new(values.into(), nulls)))
        }
        DataType::Utf8 | DataType::Binary => fields.strings(),
        _ => Err(0),
    }
}

struct Fields<'a> {
    data_type: &'a DataType,
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl Fields<'_> {
    /// Tries `quickly` first. Otherwise a value is trimmed, and is NULL if nothing is left.
    #[inline(always)]
    fn each<T: Default>(
        &self,
        quickly: impl Fn(Span) -> Option<T>,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<(Vec<T>, Option<NullBuffer>), usize> {
        let (mut values, mut nulls) = (Vec::with_capacity(self.spans.len()), NullBufferBuilder::new(self.spans.len()));
        for (row, &span) in self.spans.iter().enumerate() {
            values.push(match quickly(span) {
                Some(value) => value,
                None => match span.text(self.bytes).trim_ascii() {
                    [] => {
                        nulls.append_n_non_nulls(row - nulls.len());
                        nulls.append_null();
                        T::default()
                    }
                    text => str::from_utf8(text).ok().and_then(&parse).ok_or(row)?,
                },
            });
        }
        nulls.append_n_non_nulls(values.len() - nulls.len());
        Ok((values, nulls.finish()))
    }

    fn texts<T: ArrowPrimitiveType>(&self, parse: impl Fn(&str) -> Option<T::Native>) -> Result<ArrayRef, usize> {
        let (values, nulls) = self.each(|_| None, parse)?;
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.data_type.clone())))
    }

    fn integers<T: ArrowPrimitiveType<Native: TryFrom<i128> + TryFrom<u64>>>(&self) -> Result<ArrayRef, usize> {
        let quickly = |span: Span| T::Native::try_from(short_digits(self.bytes, span)?).ok();
        let whole = |text: &str| {
            scaled_number(text, 0).filter(|(_, exact)| *exact).and_then(|(value, _)| value.try_into().ok())
        };
        let (values, nulls) = self.each(quickly, whole)?;
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls)))
    }

    fn strings(&self) -> Result<ArrayRef, usize> {
        let offsets = OffsetBuffer::<i32>::from_lengths(self.spans.iter().map(|span| (span.end - span.start) as usize));
        let mut text = Vec::with_capacity(offsets[self.spans.len()] as usize);
        self.spans.iter().for_each(|span| text.extend_from_slice(span.text(self.bytes)));
        let nulls: NullBuffer = self.spans.iter().map(|span| !span.is_null()).collect();
        let nulls = (nulls.null_count() > 0).then_some(nulls);
        let array: Result<ArrayRef, _> = match self.data_type {
            DataType::Binary => BinaryArray::try_new(offsets, text.into(), nulls).map(|array| Arc::new(array) as _),
            _ => StringArray::try_new(offsets, text.into(), nulls).map(|array| Arc::new(array) as _),
        };
        array
            .map_err(|_| self.spans.iter().position(|span| str::from_utf8(span.text(self.bytes)).is_err()).unwrap_or(0))
    }
}

/// Up to sixteen plain digits, read a word at a time.
#[inline(always)]
fn short_digits(bytes: &[u8], span: Span) -> Option<u64> {
    let (start, len) = (span.start as usize, (span.end - span.start) as usize);
    match len {
        1..=8 => eight_digits(bytes, start, len),
        9..=16 => Some(eight_digits(bytes, start, len - 8)? * 100_000_000 + eight_digits(bytes, start + len - 8, 8)?),
        _ => None,
    }
}

#[inline(always)]
fn eight_digits(bytes: &[u8], start: usize, len: usize) -> Option<u64> {
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    let word = u64::from_le_bytes(*bytes.get(start..)?.first_chunk()?);
    // The bytes past the end are shifted out, and leading zeros shifted in.
    let digits = (word ^ (EACH_BYTE * u64::from(b'0'))) << (8 * (8 - len));
    if (digits | digits.wrapping_add(EACH_BYTE * 6)) & (EACH_BYTE * 0xf0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}

/// A decimal number times 10^`scale`, rounded half away from zero, and whether that is exact.
fn scaled_number(text: &str, scale: i32) -> Option<(i128, bool)> {
    let (mantissa, exponent) = match text.bytes().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], i32::from(text[at + 1..].parse::<i16>().ok()?)),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let count = i32::try_from(whole.len() + fraction.len()).ok().filter(|&count| count > 0)?;
    let kept = whole.len() as i32 + exponent + scale;
    let (mut value, mut exact, mut rounds_up) = (0_i128, true, false);
    for (at, byte) in (0..).zip(whole.bytes().chain(fraction.bytes())) {
        let digit = byte.is_ascii_digit().then(|| byte - b'0')?;
        if at < kept {
            value = value.checked_mul(10)?.checked_add(i128::from(digit))?;
        } else {
            exact &= digit == 0;
            rounds_up |= at == kept && digit >= 5;
        }
    }
    if kept > count && value != 0 {
        value = value.checked_mul(10_i128.checked_pow((kept - count) as u32)?)?;
    }
    let value = value.checked_add(i128::from(rounds_up))?;
    Some((if mantissa.starts_with('-') { -value } else { value }, exact))
}

/// Infinity must be spelled out. A number too large for its type is an error.
fn in_range(is_infinite: bool, text: &str) -> bool {
    !is_infinite || !text.contains(|c: char| c.is_ascii_digit())
}

fn date(text: &str) -> Option<i32> {
    match text.len() {
        ..=10 => Date32Type::parse(text),
        _ => {
            timestamp(text).filter(|micros| micros % 86_400_000_000 == 0).map(|micros| (micros / 86_400_000_000) as i32)
        }
    }
}

fn time(text: &str) -> Option<i64> {
    Time64MicrosecondType::parse(text).filter(|_| text.contains(':'))
}

fn timestamp(text: &str) -> Option<i64> {
    let with_seconds = || string_to_datetime(&chrono::Utc, &format!("{text}:00")).ok().filter(|_| text.len() == 16);
    string_to_datetime(&chrono::Utc, text).ok().or_else(with_seconds).map(|moment| moment.timestamp_micros())
}

fn boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    (is_one_of(["true", "t", "yes", "y", "1"]).then_some(true))
        .or(is_one_of(["false", "f", "no", "n", "0"]).then_some(false))
}

/// The narrowest type that holds `text` without changing it. `007` and a 20-digit id are text.
pub(super) fn type_of_text(text: &str) -> DataType {
    let text = text.trim();
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let has_leading_zero = matches!(digits, [b'0', b'0'..=b'9', ..]);
    let is_dated = matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..]);
    if text.is_empty() {
        DataType::Null
    } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        DataType::Boolean
    } else if digits.iter().all(u8::is_ascii_digit) {
        if !has_leading_zero && text.parse::<i64>().is_ok() { DataType::Int64 } else { DataType::Utf8 }
    } else if !has_leading_zero && !text.starts_with('+') && text.parse::<f64>().is_ok_and(f64::is_finite) {
        DataType::Float64
    } else if is_dated && text.len() == 10 && date(text).is_some() {
        DataType::Date32
    } else if is_dated && timestamp(text).is_some() {
        if text[10..].contains(['Z', 'z', '+', '-']) { timestamp_with_zone() } else { TIMESTAMP }
    } else if text.len() >= 8 && text.as_bytes()[2] == b':' && time(text).is_some() {
        TIME
    } else {
        DataType::Utf8
    }
}

/// The type of a column, given the types of its values.
pub(super) fn common_type(types: impl IntoIterator<Item = DataType>) -> DataType {
    let wider = |a: DataType, b: DataType| match (a, b) {
        (a, b) if a == b => a,
        (DataType::Int64 | DataType::Float64, DataType::Int64 | DataType::Float64) => DataType::Float64,
        (DataType::Date32, moment @ DataType::Timestamp(..)) | (moment @ DataType::Timestamp(..), DataType::Date32) => {
            moment
        }
        _ => DataType::Utf8,
    };
    types.into_iter().filter(|found| !found.is_null()).reduce(wider).unwrap_or(DataType::Utf8)
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn reading_digits_by_the_word_equals_the_standard_parser() {
        let mut dice = SmallRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let len = dice.random_range(1..=16);
            let byte = |_| if dice.random_bool(0.97) { dice.random_range(b'0'..=b'9') } else { dice.random() };
            let bytes: Vec<u8> = (0..len + 8).map(byte).collect();
            let text = str::from_utf8(&bytes[..len]).ok().filter(|text| !text.starts_with('+'));
            assert_eq!(short_digits(&bytes, Span::new(0, len)), text.and_then(|text| text.parse().ok()), "{bytes:?}");
        }
    }

    #[test]
    fn decimals_round_half_away_from_zero() {
        let cases = [("2.678", 268), ("-2.675", -268), (".004", 0), ("5e-3", 1), ("1.2E2", 12_000), ("7.", 700)];
        for (text, hundredths) in cases {
            assert_eq!(scaled_number(text, 2).map(|(value, _)| value), Some(hundredths), "{text}");
        }
        for text in ["", "-", ".", "1.2.3", "1e", "--1", "1e99", "1,5"] {
            assert_eq!(scaled_number(text, 2), None, "{text}");
        }
    }
}
