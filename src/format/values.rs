//! Reads text as values of a type.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowNativeTypeOp, BinaryBuilder, BooleanArray, FixedSizeBinaryArray, NullBufferBuilder, PrimitiveArray,
    StringArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::*;

use super::cells::Span;
use super::numbers::{Amount, Mark, is_identifier, scaled, scaled_number, short_digits, survives_double};
use super::spelling::Spelling;
use super::{dates, nested, numbers};
use crate::common::error::{Error, Result};
use crate::common::text::from_hexadecimal;
use crate::repr::datetime::parse_interval;
use crate::repr::json::Flavor;
use crate::repr::types::{UUID, sql_name};

/// Copying so many bytes and dropping the excess is quicker than copying any number.
const SHORT_TEXT: usize = 32;

/// Why text gave no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Invalid,
    AmbiguousDate,
    AmbiguousNumber,
}

impl Flaw {
    pub(super) fn explain(self, data_type: &DataType, text: &[u8], inferred: bool) -> Error {
        let Ok(text) = str::from_utf8(text) else { return not_utf8() };
        let (shown, name) = (crate::common::text::shorten(text, 60), sql_name(data_type));
        let article = if name.starts_with('I') { "an" } else { "a" };
        let invalid = Error::new(format!("\"{shown}\" is not {article} {name}"));
        match (self, data_type) {
            (Self::AmbiguousDate, _) => {
                Error::new(format!("\"{shown}\" is ambiguous: nothing tells the day from the month"))
                    .help("add date_format = 'DD/MM/YYYY' or date_format = 'MM/DD/YYYY' to the stream")
            }
            (Self::AmbiguousNumber, _) => {
                Error::new(format!("\"{shown}\" is ambiguous: nothing tells decimals from thousands"))
                    .help("add decimal_separator = '.' or decimal_separator = ',' to the stream")
            }
            _ if data_type.is_numeric() && text.contains(',') && numbers::plainly(text, ',').is_some() => {
                invalid.help("if that is a decimal comma in CSV, add decimal_separator = ','")
            }
            _ if is_missing_word(text.trim()) => {
                invalid.help(format!("if it stands for NULL in CSV, add null = '{}' to the stream", text.trim()))
            }
            _ if inferred => invalid.help("the type was inferred from a sample; declare the columns in CREATE STREAM"),
            (_, DataType::Timestamp(..)) if text.parse::<f64>().is_ok() => {
                invalid.help("if it counts from 1970, add timestamp_unit = 's', 'ms', 'us' or 'ns'")
            }
            (_, DataType::Date32 | DataType::Timestamp(..)) => {
                invalid.help("for another spelling, add date_format = 'DD/MM/YY' or the like")
            }
            _ => invalid,
        }
    }
}

pub(super) fn not_utf8() -> Error {
    Error::new("the text is not UTF-8")
        .help("for a file in another encoding, add encoding = 'windows-1252' or the like")
}

fn is_readable(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().all(|field| is_readable(field.data_type())),
        DataType::List(item) | DataType::Map(item, _) => is_readable(item.data_type()),
        other => {
            Fields { data_type: other, spelling: &Spelling::default(), bytes: &[], spans: &[], flaws: &mut Vec::new() }
                .parse()
                .is_some()
        }
    }
}

pub fn check_readable(schema: &Schema) -> Result<()> {
    match schema.fields().iter().find(|field| !is_readable(field.data_type())) {
        Some(field) => Err(Error::unsupported(format!("reading {} in this format", sql_name(field.data_type())))
            .help(format!("declare \"{}\" as VARCHAR", field.name()))),
        None => Ok(()),
    }
}

/// The values at `spans`. Each that is not of the type is NULL, and its row is added to `flaws`.
pub(super) fn parse_column(
    data_type: &DataType,
    spelling: &Spelling,
    bytes: &[u8],
    spans: &[Span],
    flaws: &mut Vec<(usize, Flaw)>,
) -> ArrayRef {
    Fields { data_type, spelling, bytes, spans, flaws }.parse().unwrap_or_else(|| {
        flaws.extend((0..spans.len()).map(|row| (row, Flaw::Invalid)));
        new_null_array(data_type, spans.len())
    })
}

pub(super) struct Fields<'a> {
    pub data_type: &'a DataType,
    pub spelling: &'a Spelling,
    pub bytes: &'a [u8],
    pub spans: &'a [Span],
    pub flaws: &'a mut Vec<(usize, Flaw)>,
}

impl Fields<'_> {
    fn parse(&mut self) -> Option<ArrayRef> {
        let spelling = self.spelling;
        Some(match self.data_type {
            DataType::Int8 => self.integers::<Int8Type>(),
            DataType::Int16 => self.integers::<Int16Type>(),
            DataType::Int32 => self.integers::<Int32Type>(),
            DataType::Int64 => self.integers::<Int64Type>(),
            DataType::UInt8 => self.integers::<UInt8Type>(),
            DataType::UInt16 => self.integers::<UInt16Type>(),
            DataType::UInt32 => self.integers::<UInt32Type>(),
            DataType::UInt64 => self.integers::<UInt64Type>(),
            DataType::Float32 => {
                self.numbers::<Float32Type>(|text| text.parse().ok().filter(|n: &f32| in_range(n.is_infinite(), text)))
            }
            DataType::Float64 => self.numbers::<Float64Type>(|text| {
                let value: f64 = text.parse().ok()?;
                let fits = in_range(value.is_infinite(), text) && (!spelling.is_exact || survives_double(text, value));
                // NaN has no sign, which would make it sort first.
                fits.then_some(if value.is_nan() { f64::NAN } else { value })
            }),
            DataType::Decimal128(precision, scale) => self.decimals::<Decimal128Type>(*precision, *scale),
            DataType::Decimal256(precision, scale) => self.decimals::<Decimal256Type>(*precision, *scale),
            DataType::Date32 => self.texts::<Date32Type>(|text| dates::date(text, spelling)),
            DataType::Time64(TimeUnit::Microsecond) => {
                self.texts::<Time64MicrosecondType>(|text| dates::time(text).ok_or(Flaw::Invalid))
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                let (bytes, usual) = (self.bytes, spelling.date_format.is_none().then(dates::UsualTimes::default));
                let (values, nulls) =
                    self.each(|span| usual.as_ref()?.read(span.text(bytes)), |text| dates::timestamp(text, spelling));
                Arc::new(
                    PrimitiveArray::<TimestampMicrosecondType>::new(values.into(), nulls)
                        .with_data_type(self.data_type.clone()),
                )
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => self.texts::<IntervalMonthDayNanoType>(|text| {
                // A bare number does not say what it counts.
                parse_interval(text).ok().filter(|_| text.parse::<f64>().is_err()).ok_or(Flaw::Invalid)
            }),
            &UUID => {
                let (values, nulls) = self.each(|_| None, |text| crate::repr::uuid::parse(text).ok_or(Flaw::Invalid));
                Arc::new(FixedSizeBinaryArray::new(16, values.into_flattened().into(), nulls))
            }
            DataType::Boolean => {
                let (values, nulls) = self.each(|_| None, |text| boolean(text).ok_or(Flaw::Invalid));
                Arc::new(BooleanArray::new(values.into(), nulls))
            }
            DataType::Utf8 => self.strings(),
            DataType::Binary => self.binaries(),
            json if let Some(flavor) = Flavor::of(json) => self.documents(flavor),
            DataType::Struct(fields) => nested::structs(self, fields)?,
            DataType::List(item) => nested::lists(self, item)?,
            DataType::Map(entry, _) => nested::maps(self, entry)?,
            _ => return None,
        })
    }

    /// Tries `quickly` first. Otherwise a value is trimmed, and is NULL if nothing is left.
    #[inline(always)]
    pub(super) fn each<T: Default>(
        &mut self,
        quickly: impl Fn(Span) -> Option<T>,
        mut parse: impl FnMut(&str) -> Result<T, Flaw>,
    ) -> (Vec<T>, Option<NullBuffer>) {
        let (mut values, mut nulls) = (Vec::with_capacity(self.spans.len()), NullBufferBuilder::new(self.spans.len()));
        for (row, &span) in self.spans.iter().enumerate() {
            let value = quickly(span).or_else(|| match span.text(self.bytes).trim_ascii() {
                text if is_null_word(text) => None,
                text => {
                    let parsed = str::from_utf8(text).map_err(|_| Flaw::Invalid).and_then(&mut parse);
                    parsed.map_err(|flaw| self.note(row, flaw, text)).ok()
                }
            });
            values.push(value.unwrap_or_else(|| {
                nulls.append_n_non_nulls(row - nulls.len());
                nulls.append_null();
                T::default()
            }));
        }
        nulls.append_n_non_nulls(values.len() - nulls.len());
        (values, nulls.finish())
    }

    /// `n/a` is NULL in a column whose type was inferred, as it was in the sample.
    #[cold]
    fn note(&mut self, row: usize, flaw: Flaw, text: &[u8]) {
        if !(self.spelling.is_exact && str::from_utf8(text).is_ok_and(is_missing_word)) {
            self.flaws.push((row, flaw));
        }
    }

    fn texts<T: ArrowPrimitiveType>(&mut self, parse: impl Fn(&str) -> Result<T::Native, Flaw>) -> ArrayRef {
        let (values, nulls) = self.each(|_| None, parse);
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.data_type.clone()))
    }

    fn numbers<T: ArrowPrimitiveType>(&mut self, plain: impl Fn(&str) -> Option<T::Native>) -> ArrayRef {
        let spelling = self.spelling;
        self.texts::<T>(|text| number(text, spelling, spelling.mark, &plain))
    }

    fn decimals<T: DecimalType<Native: ArrowNativeTypeOp>>(&mut self, precision: u8, scale: i8) -> ArrayRef {
        let may_round = !self.spelling.is_exact;
        self.numbers::<T>(|text| {
            let (value, is_exact) = scaled(text, scale.into())?;
            ((is_exact || may_round) && T::is_valid_decimal_precision(value, precision)).then_some(value)
        })
    }

    fn integers<T: ArrowPrimitiveType<Native: TryFrom<i128> + TryFrom<u64>>>(&mut self) -> ArrayRef {
        let (bytes, inferred, mark) = (self.bytes, self.spelling.inferred, self.spelling.mark.for_integers());
        let quickly = |span: Span| {
            let may_be_padded = inferred && span.text(bytes).starts_with(b"0");
            T::Native::try_from(short_digits(bytes, span).filter(|_| !may_be_padded)?).ok()
        };
        let whole = |text: &str| {
            scaled_number(text, 0).filter(|(_, exact)| *exact).and_then(|(value, _)| value.try_into().ok())
        };
        let spelling = self.spelling;
        let (values, nulls) = self.each(quickly, |text| match spelling.is_exact && text.starts_with('+') {
            true => Err(Flaw::Invalid),
            false => number(text, spelling, mark, whole),
        });
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls))
    }

    fn strings(&mut self) -> ArrayRef {
        let offsets = OffsetBuffer::<i32>::from_lengths(self.spans.iter().map(|span| (span.end - span.start) as usize));
        let mut text = Vec::with_capacity(offsets[self.spans.len()] as usize + SHORT_TEXT);
        for span in self.spans {
            let len = (span.end - span.start) as usize;
            match self.bytes.get(span.start as usize..).and_then(<[u8]>::first_chunk::<SHORT_TEXT>) {
                Some(padded) if len <= SHORT_TEXT => {
                    text.extend_from_slice(padded);
                    text.truncate(text.len() - SHORT_TEXT + len);
                }
                _ => text.extend_from_slice(span.text(self.bytes)),
            }
        }
        let nulls = NullBuffer::new(BooleanBuffer::collect_bool(self.spans.len(), |row| !self.spans[row].is_null()));
        let checked = |(row, span): (usize, &Span)| {
            let text = str::from_utf8(span.text(self.bytes)).map_err(|_| self.flaws.push((row, Flaw::Invalid)));
            text.ok().filter(|_| !span.is_null())
        };
        let all_at_once = StringArray::try_new(offsets, text.into(), (nulls.null_count() > 0).then_some(nulls));
        Arc::new(all_at_once.unwrap_or_else(|_| self.spans.iter().enumerate().map(checked).collect()))
    }

    /// Here `null` is a value.
    fn documents(&mut self, flavor: Flavor) -> ArrayRef {
        let document = |(row, span): (usize, &Span)| {
            let text =
                Some(span.text(self.bytes)).filter(|&text| text == b"null" || !is_null_word(text.trim_ascii()))?;
            let read = str::from_utf8(text).ok().and_then(|text| flavor.read(text).ok());
            self.flaws.extend(read.is_none().then_some((row, Flaw::Invalid)));
            read
        };
        flavor.column(self.spans.iter().enumerate().map(document).collect())
    }

    fn binaries(&self) -> ArrayRef {
        let mut values = BinaryBuilder::new();
        for span in self.spans {
            let text = span.text(self.bytes);
            values.append_option((!span.is_null()).then(|| from_hexadecimal(text).unwrap_or_else(|| text.to_vec())));
        }
        Arc::new(values.finish())
    }
}

#[inline(always)]
fn number<T: PartialEq>(
    text: &str,
    spelling: &Spelling,
    mark: Mark,
    plain: impl Fn(&str) -> Option<T>,
) -> Result<T, Flaw> {
    // Where values must be exact, a long one is refused only if its type would change it.
    let is_padded = || text.trim_start_matches('-').starts_with('0');
    if spelling.inferred && is_identifier(text) && (is_padded() || !spelling.is_exact) {
        return Err(Flaw::Invalid);
    }
    numbers::read(text, mark, &plain).or_else(|flaw| {
        let is_known = |amount: &Amount| amount.currency.is_none() || amount.currency == spelling.currency;
        let amount = Amount::of(text).filter(|amount| spelling.has_amounts && is_known(amount)).ok_or(flaw)?;
        numbers::read(&amount.number, mark, &plain)
    })
}

/// What people, spreadsheets and R write among numbers or dates where they have no value.
pub(super) fn is_missing_word(text: &str) -> bool {
    const WORDS: [&str; 20] = [
        "n/a", "na", "n.a.", "<na>", "nat", "null", "none", "nil", "missing", "unknown", "tbd", "?", "-", "--", "–",
        "—", "#n/a", "#div/0!", "#value!", "#ref!",
    ];
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// What stands for NULL in any column that is not text.
#[inline(always)]
pub(super) fn is_null_word(text: &[u8]) -> bool {
    matches!(text, b"" | b"NULL" | b"null" | b"\\N")
}

/// Infinity must be spelled out. A number too large for its type is an error.
fn in_range(is_infinite: bool, text: &str) -> bool {
    !is_infinite || !text.contains(|c: char| c.is_ascii_digit())
}

fn boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    (is_one_of(["true", "t", "yes", "y", "1"]).then_some(true))
        .or(is_one_of(["false", "f", "no", "n", "0"]).then_some(false))
}
