//! Infers the types of text from a sample. A type is chosen only if it holds every value unchanged.

use std::borrow::Cow;

use arrow::datatypes::{DataType, i256};

use super::dates::{self, is_infinity, starts_with_year};
use super::numbers::{Amount, Mark, is_identifier, plainly, scaled, survives_double};
use super::spelling::Spelling;
use super::values::{Flaw, is_missing_word, is_null_word};
use crate::common::text::shorten;
use crate::repr::numeric::MAX_DIGITS;
use crate::repr::types::{NUMERIC, TIME, TIMESTAMP, sql_name, timestamp_with_zone};

pub const MAX_COLUMNS: usize = 4096;
/// Stands, until a type is settled, for a BIGINT that a DOUBLE would change.
const LONG_INTEGER: DataType = DataType::UInt64;

/// The narrowest type of text that is spelled as programs spell it.
pub fn type_of_text(text: &str) -> DataType {
    let text = text.trim();
    if is_null_word(text.as_bytes()) {
        DataType::Null
    } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        DataType::Boolean
    } else if let Some(number) = type_of_number(text) {
        number
    } else if starts_with_year(text) && is_moment(text) {
        type_of_date(text)
    } else if text.len() >= 8 && text.as_bytes()[2] == b':' && dates::time(text).is_some() {
        TIME
    } else {
        DataType::Utf8
    }
}

/// `12345-01-01` is likelier a part's number than a date, which would have a sign or a time.
fn is_moment(text: &str) -> bool {
    let is_code = text.bytes().take(5).all(|byte| byte.is_ascii_digit()) && !text.contains(':');
    !is_code && dates::timestamp(text, &Spelling::default()).is_ok()
}

/// Digits that a number type would change: `007`, or a telephone number's `+47`.
fn is_code(text: &str) -> bool {
    is_identifier(text) || text.starts_with('+') && !text.contains(['.', ','])
}

fn type_of_number(text: &str) -> Option<DataType> {
    if is_code(text) {
        return None;
    }
    if let Ok(integer) = text.parse::<i64>() {
        return Some(if integer.unsigned_abs() > 1 << f64::MANTISSA_DIGITS { LONG_INTEGER } else { DataType::Int64 });
    }
    let value = text.parse::<f64>().ok().filter(|value| value.is_finite())?;
    if survives_double(text, value) {
        return Some(DataType::Float64);
    }
    let (_, is_exact) = scaled::<i256>(text, MAX_DIGITS)?;
    (is_exact && value.abs() < 10_f64.powi(MAX_DIGITS)).then_some(NUMERIC)
}

fn type_of_date(text: &str) -> DataType {
    match text.split_once(':') {
        None => DataType::Date32,
        Some((_, clock)) if clock.contains(['Z', 'z', '+', '-']) => timestamp_with_zone(),
        Some(_) => TIMESTAMP,
    }
}

/// As programs write them. `Nan` is a name.
fn is_not_finite(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    matches!(unsigned, "NaN" | "nan" | "NAN" | "inf" | "Inf" | "INF" | "Infinity" | "infinity")
}

/// Without any currency or brackets.
fn bare(text: &str) -> Cow<'_, str> {
    Amount::of(text).map_or(text.into(), |amount| amount.number.into())
}

fn is_number_somewhere(text: &str) -> bool {
    plainly(text, '.').is_some() || plainly(text, ',').is_some()
}

/// Whether most of the values could be numbers, as one country writes them.
pub fn could_be_numbers<'a>(texts: impl Iterator<Item = &'a str>) -> bool {
    let is_value = |text: &&str| !is_null_word(text.as_bytes()) && !is_missing_word(text) && !is_not_finite(text);
    let values: Vec<&str> = texts.filter(is_value).collect();
    let numbers: Vec<Cow<str>> =
        values.iter().map(|text| bare(text)).filter(|text| is_number_somewhere(text)).collect();
    let by = |mark: char| {
        // With spaces and no decimals, they are more likely telephone numbers.
        let is_plausible =
            numbers.iter().any(|text| text.contains(mark)) || !numbers.iter().any(|text| text.contains(' '));
        is_plausible && numbers.iter().all(|text| !is_code(text) && plainly(text, mark).is_some())
    };
    let is_address = |text: &&str| text.parse::<std::net::Ipv4Addr>().is_ok();
    let is_footnote =
        |text: &&str| text.ends_with([')', '-']) && text.trim_matches(['(', ')', '-']).parse::<u64>().is_ok();
    is_most(numbers.len(), values.len() - numbers.len())
        && (by('.') || by(','))
        && !values.iter().any(is_address)
        && (values.is_empty() || !values.iter().all(is_footnote))
}

fn is_most(some: usize, others: usize) -> bool {
    some >= 2 * others
}

/// The type of a CSV column. It is `Null` if the column has no values.
pub fn type_of_column<'a>(texts: impl Iterator<Item = &'a str> + Clone, spelling: &Spelling) -> DataType {
    let mut profile = Profile::default();
    profile.add_fields(texts, spelling);
    if profile.is_blank() { DataType::Null } else { profile.data_type() }
}

/// What the values of a column have been, in one file or in several.
#[derive(Default)]
pub struct Profile {
    /// Of the values that are not text, and how many those are.
    widest: Option<DataType>,
    typed: usize,
    /// The first text, how many there are, and whether they differ.
    text: Option<String>,
    texts: usize,
    has_varied_texts: bool,
    /// The first such as `n/a`.
    missing: Option<String>,
    /// Whether there is a `\N`, as databases write NULL.
    has_null_mark: bool,
    /// Whether there is NaN or an infinity, and whether one of them is no date.
    has_not_finite: bool,
    has_float_word: bool,
    /// The first with a currency or brackets.
    amount: Option<String>,
    currency: Option<char>,
    has_varied_currencies: bool,
    has_nanoseconds: bool,
}

impl Profile {
    pub fn add(&mut self, text: &str, found: DataType) {
        let first = |kept: &mut Option<String>| _ = kept.get_or_insert_with(|| text.to_owned());
        match found {
            DataType::Null => {}
            DataType::Utf8 if is_missing_word(text) => first(&mut self.missing),
            DataType::Utf8 if is_not_finite(text) => {
                self.has_not_finite = true;
                self.has_float_word |= !is_infinity(text);
            }
            DataType::Utf8 => {
                first(&mut self.text);
                self.texts += 1;
                self.has_varied_texts |= self.text.as_deref() != Some(text);
            }
            found => {
                self.has_nanoseconds |= found.is_temporal() && has_nanoseconds(text);
                self.widest = Some(wider(self.widest.take().unwrap_or(DataType::Null), found));
                self.typed += 1;
            }
        }
    }

    /// Adds one file's fields of CSV, which may be spelled as people spell them.
    pub fn add_fields<'a>(&mut self, texts: impl Iterator<Item = &'a str> + Clone, spelling: &Spelling) {
        let is_numeric = could_be_numbers(texts.clone());
        for text in texts {
            self.has_null_mark |= text == "\\N";
            let amount = Amount::of(text).filter(|amount| is_numeric && is_number_somewhere(&amount.number));
            if let Some(Amount { currency, .. }) = amount {
                self.amount.get_or_insert_with(|| text.to_owned());
                self.currency = self.currency.or(currency);
                self.has_varied_currencies |= currency.is_some() && currency != self.currency;
            }
            let number = amount.as_ref().map_or(text, |amount| &amount.number);
            let found = is_numeric.then(|| type_by_mark(number, spelling.mark)).flatten();
            self.add(text, found.unwrap_or_else(|| type_of_field(text, spelling)));
        }
    }

    pub fn is_blank(&self) -> bool {
        self.widest.is_none() && self.text.is_none() && self.missing.is_none() && !self.has_not_finite
    }

    /// The text that lies among numbers, if it is not a code made of digits.
    fn stray(&self) -> Option<&str> {
        let is_word = |text: &&str| !text.bytes().all(|byte| byte.is_ascii_digit() || b".+- ".contains(&byte));
        let text = self.text.as_deref().filter(is_word)?;
        let is_mistyped = text.starts_with(|c: char| c.is_ascii_digit()) && self.typed >= self.texts;
        (self.widest.as_ref()?.is_numeric() && (is_mistyped || is_most(self.typed, self.texts))).then_some(text)
    }

    pub fn data_type(&self) -> DataType {
        let widest = match self.widest.clone() {
            None if self.has_float_word && self.missing.is_none() => DataType::Float64,
            None => DataType::Utf8,
            Some(dated @ (DataType::Date32 | DataType::Timestamp(..))) if !self.has_float_word => dated,
            Some(other) if self.has_not_finite => wider(other, DataType::Float64),
            Some(other) => other,
        };
        // Integers are often codes. Among fractions, one text is a mistake, and is refused when it is read.
        let is_mistake = self.stray().is_some() && !self.has_varied_texts && !widest.is_integer();
        match widest {
            _ if self.text.is_some() && !is_mistake || self.has_varied_currencies => DataType::Utf8,
            LONG_INTEGER => DataType::Int64,
            other => other,
        }
    }

    /// What a user should know of how the column's type was chosen.
    pub fn remark(&self, column: &str) -> Option<String> {
        let data_type = self.data_type();
        let name = sql_name(&data_type);
        let quoted = |text: &str| format!("\"{}\"", shorten(text, 40));
        let remark = if data_type != DataType::Utf8 {
            let missing = self.missing.as_deref().map(|word| format!("{} is read as NULL", quoted(word)));
            let amount = self.amount.as_deref().map(|amount| format!("{} is read as a number", quoted(amount)));
            let cut = self.has_nanoseconds.then(|| "digits past the microsecond are dropped".to_owned());
            let changes: Vec<String> = [missing, amount, cut].into_iter().flatten().collect();
            (!changes.is_empty())
                .then(|| format!("is {name}, so {}; to keep the text, declare it VARCHAR", changes.join(" and ")))?
        } else if self.has_null_mark {
            "is text, so its \\N is kept as text; if that stands for NULL, add null = '\\N'".to_owned()
        } else if self.has_varied_currencies {
            "is text, since it has several currencies".to_owned()
        } else {
            format!("is text, and compares as text, since {} is among its numbers", quoted(self.stray()?))
        };
        Some(format!("\"{column}\" {remark}"))
    }
}

fn has_nanoseconds(moment: &str) -> bool {
    let fraction = moment.split_once(':').and_then(|(_, clock)| clock.split_once('.')).unwrap_or_default().1;
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

/// There is none if the text is no number in any country.
fn type_by_mark(text: &str, mark: Mark) -> Option<DataType> {
    Some(match (mark, plainly(text, '.'), plainly(text, ',')) {
        (_, None, None) => return None,
        (Mark::Point, Some(plain), _) | (Mark::Comma, _, Some(plain)) => type_of_text(&plain),
        (Mark::Point | Mark::Comma, ..) => DataType::Utf8,
        (_, Some(a), Some(b)) if a == b => type_of_text(&a),
        (_, Some(plain), _) | (_, _, Some(plain)) => wider(type_of_text(&plain), DataType::Float64),
    })
}

fn type_of_field(text: &str, spelling: &Spelling) -> DataType {
    // `00010101` is an id, though it could be read as a date.
    let is_spelled_date = || {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_digit()) || is_infinity(text);
        let is_iso = starts_with_year(text) && spelling.date_format.is_none();
        let is_date = || dates::date(text, spelling) != Err(Flaw::Invalid);
        !is_plain
            && !is_iso
            && (is_date() || text.contains(':') && dates::timestamp(text, spelling) != Err(Flaw::Invalid))
    };
    match type_of_text(text) {
        DataType::Utf8 if is_spelled_date() => type_of_date(text),
        plain => plain,
    }
}

/// The type that holds the values of both.
fn wider(a: DataType, b: DataType) -> DataType {
    use DataType::{Date32, Float64, Int64, Null, Timestamp};
    match (a, b) {
        (a, b) if a == b => a,
        (Null, other) | (other, Null) => other,
        (LONG_INTEGER, Int64) | (Int64, LONG_INTEGER) => LONG_INTEGER,
        (Int64 | Float64, Int64 | Float64) => Float64,
        (a, b) if a.is_numeric() && b.is_numeric() => NUMERIC,
        (Date32, moment @ Timestamp(..)) | (moment @ Timestamp(..), Date32) => moment,
        _ => DataType::Utf8,
    }
}
