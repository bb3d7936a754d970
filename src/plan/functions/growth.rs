//! What a call will cost, worked out from its arguments before it runs.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion_expr::ColumnarValue;

use super::allowance::{BATCH_STEPS, Cost};
use super::patterns::{PatternCost, like_cost, regex_cost};
use super::sizes::{column_bytes, item_bytes, item_count, null_bytes, range_bytes, scalar_bytes};
use super::template::{self, Piece, Width};
use crate::common::error::{Explained, Result};
use crate::repr::to_text;
use crate::repr::types::{cast, storable};

const DAY_NANOS: i128 = 86_400_000_000_000;
/// The most characters that a number or a time is written with, for each byte that it takes.
const CHARACTERS_PER_BYTE: u64 = 6;

/// How a function's result and time grow with its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Growth {
    /// The result is at most so many times their size.
    Linear(u64),
    /// Time is the product of the first two's sizes, over this.
    Product(u64),
    /// The first, as many times as the second says.
    Repeat,
    /// The same, as the items of a list.
    RepeatItem,
    /// The first, filled up to the length that the second says, with the third.
    Pad,
    /// An item for each step from the first to the second.
    Series,
    /// The first, with the third in the place of each occurrence of the second.
    Replace,
    /// The first, and all the others again for each of its items.
    PerItem,
    /// The first, between each two of the others.
    Separate,
    /// The first, with the others in its fields, each padded to its width.
    Format,
    /// Each of them, at the length of the longest.
    Zip,
    /// One of the items of the third, which is a constant array.
    Lookup,
    Like {
        ignores_case: bool,
    },
    /// The first match of a regular expression, or its groups.
    Regex,
    /// All its matches.
    RegexCount,
    RegexReplace,
}

/// An argument that has a value for each row, or one for all.
struct Argument(ArrayRef);

/// Something of each of an argument's values.
struct ByRow<T>(Vec<T>);

impl<T: Copy + Default> ByRow<T> {
    fn at(&self, row: usize) -> T {
        self.0.get(row).or(self.0.first()).copied().unwrap_or_default()
    }
}

impl Argument {
    fn each<T>(&self, measure: impl Fn(&dyn Array, std::ops::Range<usize>) -> T) -> ByRow<T> {
        ByRow((0..self.0.len()).map(|row| measure(&self.0, row..row + 1)).collect())
    }

    fn sizes(&self) -> ByRow<u64> {
        match self.0.as_string_opt::<i32>() {
            Some(texts) => ByRow(texts.offsets().lengths().map(|len| len as u64).collect()),
            None => self.each(range_bytes),
        }
    }

    fn texts(&self) -> ByRow<&str> {
        ByRow(match self.0.data_type() {
            DataType::Utf8 => self.0.as_string::<i32>().iter().map(Option::unwrap_or_default).collect(),
            DataType::LargeUtf8 => self.0.as_string::<i64>().iter().map(Option::unwrap_or_default).collect(),
            DataType::Utf8View => self.0.as_string_view().iter().map(Option::unwrap_or_default).collect(),
            _ => Vec::new(),
        })
    }

    /// Times and intervals are in nanoseconds, and a month is as short as any.
    fn numbers(&self) -> Result<ByRow<Option<i128>>> {
        let unit = match self.0.data_type() {
            DataType::Interval(_) if let Some(spans) = self.0.as_primitive_opt::<IntervalMonthDayNanoType>() => {
                let nanos = |span: arrow::datatypes::IntervalMonthDayNano| {
                    (i128::from(span.months) * 28 + i128::from(span.days)) * DAY_NANOS + i128::from(span.nanoseconds)
                };
                return Ok(ByRow(spans.iter().map(|span| span.map(nanos)).collect()));
            }
            DataType::Date32 => DAY_NANOS,
            DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
            DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1_000_000,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
            _ => 1,
        };
        let numbers = cast(&self.0, &DataType::Int64)?;
        Ok(ByRow(numbers.as_primitive::<Int64Type>().iter().map(|number| Some(i128::from(number?) * unit)).collect()))
    }

    /// NULL and what is negative count as none.
    fn counts(&self) -> Result<ByRow<u64>> {
        Ok(ByRow(self.numbers()?.0.into_iter().map(|count| saturated(count.unwrap_or(0))).collect()))
    }
}

fn saturated(number: i128) -> u64 {
    number.clamp(0, u64::MAX.into()) as u64
}

/// The arguments of one call, and then NULLs for those that it could have had.
fn arguments_of(values: &[ColumnarValue]) -> Result<Vec<Argument>> {
    const MOST_READ: usize = 4;
    let mut arguments = Vec::new();
    for value in values {
        let array = match value {
            ColumnarValue::Array(array) => array.clone(),
            ColumnarValue::Scalar(scalar) => scalar.to_array().explained()?,
        };
        let is_encoded = matches!(array.data_type(), DataType::Dictionary(..));
        arguments.push(Argument(if is_encoded { cast(&array, &storable(array.data_type()))? } else { array }));
    }
    arguments.resize_with(values.len().max(MOST_READ), || Argument(new_null_array(&DataType::Utf8, 1)));
    Ok(arguments)
}

/// What one row of a call costs.
#[derive(Clone, Copy, Default)]
pub(super) struct RowCost {
    pub bytes: u64,
    /// Those that the limit on a call's time applies to.
    pub steps: u64,
    /// Those that it takes at worst, or to compile its pattern.
    pub further_steps: u64,
    /// Rows with the same number have the same pattern, which a call compiles once. Only the first is charged for that.
    pub pattern: usize,
}

impl RowCost {
    fn building(bytes: u64) -> Self {
        Self { bytes, ..Self::default() }
    }

    pub(super) fn total(&self) -> Cost {
        Cost { bytes: self.bytes, steps: self.steps.saturating_add(self.further_steps) }
    }
}

#[derive(Clone, Copy)]
struct Pattern<'a> {
    text: &'a str,
    /// Among those of its batch.
    number: usize,
    cost: PatternCost,
    groups: usize,
}

impl Growth {
    /// An upper bound for a whole batch, if there is one that needs no look at each row.
    pub(super) fn batch_cost(self, values: &[ColumnarValue], rows: usize) -> Option<Cost> {
        let size_of = |value| column_bytes(value, rows);
        let Some((first, rest)) = values.split_first() else { return Some(Cost::default()) };
        let steps_per_byte = match (self, rest.first()) {
            (Self::Linear(factor), _) => {
                let size = values.iter().map(size_of).fold(0, u64::saturating_add);
                return Some(Cost { bytes: size.saturating_mul(factor), steps: size });
            }
            (Self::Product(_), None) => 1,
            (Self::Product(divisor), Some(ColumnarValue::Scalar(other))) => 1 + scalar_bytes(other) / divisor,
            (Self::Like { .. } | Self::Regex, Some(ColumnarValue::Scalar(pattern))) => {
                let pattern = pattern.try_as_str().flatten().unwrap_or_default();
                // Each group of a match can be all of the text.
                if self == Self::Regex && pattern.contains('(') || rest.iter().any(is_array) {
                    return None;
                }
                self.pattern_cost(pattern).steps_per_byte
            }
            _ => return None,
        };
        let size = size_of(first);
        Some(Cost { bytes: size, steps: size.saturating_mul(steps_per_byte) }).filter(|cost| cost.steps <= BATCH_STEPS)
    }

    fn pattern_cost(self, pattern: &str) -> PatternCost {
        match self {
            Self::Like { ignores_case } => like_cost(pattern, ignores_case),
            _ => regex_cost(pattern),
        }
    }

    pub(super) fn row_costs(self, values: &[ColumnarValue], rows: usize) -> Result<Vec<RowCost>> {
        let arguments = arguments_of(values)?;
        let given = values.len();
        let each = |cost: &dyn Fn(usize) -> RowCost| (0..rows).map(cost).collect::<Vec<_>>();
        let building = |bytes: &dyn Fn(usize) -> u64| each(&|row| RowCost::building(bytes(row)));
        let sizes = arguments[0].sizes();
        let others: Vec<ByRow<u64>> = arguments[1..given.max(1)].iter().map(Argument::sizes).collect();
        let other_sizes = |row| others.iter().map(|sizes| sizes.at(row)).sum::<u64>();
        Ok(match self {
            Self::Linear(factor) => building(&|row| (sizes.at(row) + other_sizes(row)) * factor),
            Self::Product(divisor) => each(&|row| RowCost {
                steps: sizes.at(row).saturating_mul(other_sizes(row)) / divisor,
                ..RowCost::building(sizes.at(row))
            }),
            Self::Repeat => {
                let counts = arguments[1].counts()?;
                building(&|row| sizes.at(row).saturating_mul(counts.at(row)))
            }
            Self::RepeatItem => {
                let counts = arguments[1].counts()?;
                let items = arguments[0].each(item_bytes);
                building(&|row| items.at(row).saturating_mul(counts.at(row)))
            }
            Self::Pad => pad_bytes(&arguments, rows)?.into_iter().map(RowCost::building).collect(),
            Self::Series => series_bytes(&arguments[..given], rows)?.into_iter().map(RowCost::building).collect(),
            Self::Replace => {
                let [texts, sought, replacements] = [0, 1, 2].map(|at| arguments[at].texts());
                building(&|row| replaced_bytes(texts.at(row), sought.at(row), replacements.at(row)))
            }
            Self::PerItem => {
                let items = arguments[0].each(item_count);
                building(&|row| {
                    items.at(row).saturating_mul(other_sizes(row)).saturating_add(sizes.at(row) * CHARACTERS_PER_BYTE)
                })
            }
            Self::Lookup => {
                let items = arguments[2].0.as_list_opt::<i32>().map(|list| list.values());
                let widest = items.map_or(0, crate::repr::change::widest_value) as u64;
                building(&|_| widest)
            }
            Self::Separate => building(&|row| sizes.at(row) * given as u64 + other_sizes(row)),
            Self::Format => format_bytes(&arguments[..given], rows)?.into_iter().map(RowCost::building).collect(),
            Self::Zip => {
                let lengths: Vec<ByRow<u64>> = arguments.iter().map(|list| list.each(item_count)).collect();
                let padding: u64 = arguments.iter().map(|list| null_item_bytes(list.0.data_type())).sum();
                building(&|row| {
                    let longest = lengths.iter().map(|lengths| lengths.at(row)).max().unwrap_or(0);
                    longest.saturating_mul(padding).saturating_add(sizes.at(row) + other_sizes(row))
                })
            }
            Self::Like { .. } | Self::Regex | Self::RegexCount | Self::RegexReplace => {
                self.match_costs(&arguments, rows)
            }
        })
    }

    fn match_costs(self, arguments: &[Argument], rows: usize) -> Vec<RowCost> {
        let sizes = arguments[0].sizes();
        let patterns = arguments[1].texts();
        let mut known: HashMap<&str, Pattern> = HashMap::new();
        let mut last: Option<Pattern> = None;
        let replacements = arguments[2].texts();
        let flags = arguments[3].texts();
        // Which match `regexp_replace` replaces, where 0 is all.
        let ordinals = arguments.get(4).and_then(|ordinals| ordinals.0.as_primitive_opt::<Int64Type>());
        let ordinals = ByRow(ordinals.map_or(vec![1], |ordinals| ordinals.values().to_vec()));
        let mut costs = Vec::with_capacity(rows);
        for row in 0..rows {
            let text = patterns.at(row);
            let size = sizes.at(row);
            let same = last.filter(|last| std::ptr::eq(last.text, text) || last.text == text);
            let number = known.len();
            let new = || Pattern { text, number, cost: self.pattern_cost(text), groups: text.matches('(').count() };
            let pattern = *last.insert(same.unwrap_or_else(|| *known.entry(text).or_insert_with(new)));
            // LIKE remembers only its last pattern.
            let is_like = matches!(self, Self::Like { .. });
            let is_compiled = if is_like { same.is_none() } else { known.len() > number };
            let is_global = flags.at(row).contains('g') || ordinals.at(row) != 1;
            let repeats = self == Self::RegexCount || self == Self::RegexReplace && is_global;
            let bytes = match self {
                Self::RegexReplace => {
                    let replacement = replacements.at(row);
                    let references = replacement.bytes().filter(|byte| matches!(byte, b'$' | b'\\')).count() as u64;
                    let matches = if repeats { size + 1 } else { 1 };
                    size * (1 + references) + matches * replacement.len() as u64
                }
                // A split can make an item of each character.
                Self::RegexCount => size * 5,
                _ => size * pattern.groups.max(1) as u64,
            };
            // Each of many searches can read all the rest of the text, though few do.
            let rereading = if repeats { (size.saturating_mul(size) >> 10).min(BATCH_STEPS) } else { 0 };
            costs.push(RowCost {
                bytes,
                steps: size.saturating_mul(pattern.cost.steps_per_byte - 1),
                further_steps: size + rereading + if is_compiled && row > 0 { pattern.cost.compile_steps } else { 0 },
                pattern: if is_like { 0 } else { pattern.number },
            });
        }
        costs
    }
}

fn is_array(value: &ColumnarValue) -> bool {
    matches!(value, ColumnarValue::Array(_))
}

fn null_item_bytes(list: &DataType) -> u64 {
    match list {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            null_bytes(item.data_type())
        }
        _ => 0,
    }
}

/// Of text that is padded, or a list that is resized.
fn pad_bytes(arguments: &[Argument], rows: usize) -> Result<Vec<u64>> {
    let sizes = arguments[0].sizes();
    let lengths = arguments[1].counts()?;
    let widths = match null_item_bytes(arguments[0].0.data_type()) {
        0 => ByRow(arguments[2].texts().0.iter().map(|fill| if fill.is_ascii() { 1 } else { 4 }).collect()),
        least => arguments[2].each(|fills, row| item_bytes(fills, row).max(least)),
    };
    Ok((0..rows)
        .map(|row| lengths.at(row).saturating_mul(widths.at(row).max(1)).saturating_add(sizes.at(row)))
        .collect())
}

fn format_bytes(arguments: &[Argument], rows: usize) -> Result<Vec<u64>> {
    let templates = arguments[0].texts();
    let sizes: Vec<ByRow<u64>> = arguments.iter().map(Argument::sizes).collect();
    let mut widths = Vec::new();
    if templates.0.iter().any(|template| template.contains('*')) {
        let width = |text: Option<&str>| text.and_then(|text| template::width(text).ok()).unwrap_or(0).unsigned_abs();
        for Argument(values) in arguments {
            widths.push(ByRow(to_text(values)?.iter().map(width).collect()));
        }
    }
    let of_row = |row| {
        let mut bytes = sizes[0].at(row);
        template::read(templates.at(row), arguments.len() - 1, |piece| {
            if let Piece::Field(field) = piece {
                let width = match field.width {
                    Width::Fixed(width) => width as u64,
                    Width::Argument(at) => widths[at].at(row).into(),
                };
                let is_text = arguments[field.argument].0.data_type().is_string();
                // Quoting can double a text.
                bytes += width + sizes[field.argument].at(row) * if is_text { 2 } else { CHARACTERS_PER_BYTE };
            }
            Ok(())
        })?;
        Ok(bytes)
    };
    (0..rows).map(of_row).collect()
}

fn series_bytes(arguments: &[Argument], rows: usize) -> Result<Vec<u64>> {
    let numbers = arguments.iter().map(Argument::numbers).collect::<Result<Vec<_>>>()?;
    let items = |row: usize| match &numbers[..] {
        [stop] => stop.at(row),
        [start, stop] => Some(stop.at(row)? - start.at(row)?),
        [start, stop, step] => (stop.at(row)? - start.at(row)?).checked_div(step.at(row)?),
        _ => None,
    };
    Ok((0..rows).map(|row| saturated(8 * (items(row).unwrap_or(0) + 1))).collect())
}

fn replaced_bytes(text: &str, sought: &str, replacement: &str) -> u64 {
    /// Up to here, a rough bound is worth more than a search.
    const ROUGH_BYTES: u64 = 1024;
    let with = |occurrences: usize| {
        text.len() as u64 + occurrences as u64 * replacement.len().saturating_sub(sought.len()) as u64
    };
    match with(text.len() / sought.len().max(1) + 1) {
        most if most <= ROUGH_BYTES || replacement.len() <= sought.len() => most,
        _ => with(text.matches(sought).count()),
    }
}
