//! Turns key columns into codes that a [`KeyTable`](super::KeyTable) can find.
//!
//! A key that fits 64 bits is *narrow*: its code is a reversible scramble of it, so equal codes
//! mean equal keys. Any other key is *wide*: it is written as words, and its code is their hash.
//! The hash is ours and has no random seed, so a key goes to the same worker on every run.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::row::{RowConverter, SortField};
use datafusion_common::float_semantics::normalize_floats;

use super::column::offsets_and_bytes;
use crate::common::error::{Explained, Result};
use crate::plan::Matching;

/// So many places fit a core's first cache.
const RECENT_KEYS: usize = 4096;

pub struct KeyEncoder {
    parts: Vec<Part>,
    narrow: bool,
}

struct Part {
    matching: Matching,
    form: Form,
}

enum Form {
    /// This many bits, at most 64.
    Word(u32),
    Decimal,
    Bytes,
    Encoded(RowConverter),
}

/// The keys of a batch of rows.
#[derive(Default)]
pub struct Keys {
    pub codes: Vec<u64>,
    /// The rows that can match nothing, because of a NULL.
    pub nulls: Option<NullBuffer>,
    words: Vec<u64>,
    /// Empty for narrow keys.
    offsets: Vec<usize>,
}

impl Keys {
    fn hashed(words: Vec<u64>, offsets: Vec<usize>) -> Self {
        let codes = offsets.windows(2).map(|ends| hash_words(&words[ends[0]..ends[1]])).collect();
        Self { codes, nulls: None, words, offsets }
    }

    /// Wide keys with one word for each part and no NULL, which can be written a part at a time.
    fn of_words(flag_words: usize, parts: &[&[u64]], rows: usize) -> Self {
        let width = flag_words + parts.len();
        let mut words = vec![0; rows * width];
        for (at, part) in (flag_words..).zip(parts) {
            words.chunks_exact_mut(width).zip(*part).for_each(|(key, &word)| key[at] = word);
        }
        Self::hashed(words, (0..rows + 1).map(|row| row * width).collect())
    }

    pub(super) fn bytes(&self) -> usize {
        (self.codes.capacity() + self.words.capacity() + self.offsets.capacity()) * size_of::<u64>()
    }

    pub fn len(&self) -> usize {
        self.codes.len()
    }

    #[inline]
    pub fn is_wide(&self) -> bool {
        !self.offsets.is_empty()
    }

    #[inline]
    pub fn can_match(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    #[inline]
    pub(super) fn wide(&self, row: usize) -> &[u64] {
        &self.words[self.offsets[row]..self.offsets[row + 1]]
    }

    /// Of wide keys, the rows that are not seen to repeat an earlier one, and where among those each row's key is.
    /// That is several times as quick as a table, and is given up once it has found too few.
    pub(super) fn without_repeats(&self) -> (Vec<u32>, Vec<u32>) {
        let mask = self.len().next_power_of_two().min(RECENT_KEYS) - 1;
        let mut recent = vec![u32::MAX; mask + 1];
        let (mut rows, mut places) = (Vec::<u32>::new(), Vec::with_capacity(self.len()));
        for (row, &code) in self.codes.iter().enumerate() {
            let place = &mut recent[(code >> 40) as usize & mask];
            let is_same = |first: usize| {
                self.codes[first] == code && self.wide(first).iter().zip(self.wide(row)).all(|(a, b)| a == b)
            };
            if !rows.get(*place as usize).is_some_and(|&first| is_same(first as usize)) {
                if 4 * rows.len() > 3 * row + RECENT_KEYS / 16 {
                    break;
                }
                *place = rows.len() as u32;
                rows.push(row as u32);
            }
            places.push(*place);
        }
        let (rest, next_place) = (places.len() as u32..self.len() as u32, rows.len() as u32);
        places.extend((next_place..).take(rest.len()));
        rows.extend(rest);
        (rows, places)
    }

    /// The codes alone, as narrow keys. Keys that differ can then have the same one.
    pub(super) fn digests(&self) -> Self {
        Self { codes: self.codes.clone(), nulls: self.nulls.clone(), ..Self::default() }
    }

    /// For a reader that skips rows, as each shard's does.
    #[inline(always)]
    pub(super) fn prefetch_code(&self, row: usize) {
        super::prefetch::prefetch(self.codes.as_ptr().wrapping_add(row));
        if self.is_wide() {
            super::prefetch::prefetch(self.offsets.as_ptr().wrapping_add(row));
        }
    }

    /// One of 256 groups, by bits of the code that a table does not place the key by.
    #[inline]
    pub fn group(&self, row: usize) -> usize {
        Self::group_of(self.codes[row])
    }

    #[inline(always)]
    pub(super) fn group_of(code: u64) -> usize {
        usize::from((code >> 32) as u8)
    }
}

impl KeyEncoder {
    pub fn new<'a>(parts: impl IntoIterator<Item = (&'a DataType, Matching)>) -> Result<Self> {
        let part = |(data_type, matching): (&DataType, Matching)| {
            let form = match (data_type, data_type.primitive_width()) {
                (DataType::Boolean, _) => Form::Word(8),
                (DataType::Utf8 | DataType::Binary, _) => Form::Bytes,
                (DataType::Decimal128(..), _) => Form::Decimal,
                (_, Some(width @ ..=8)) if !matches!(data_type, DataType::Interval(_)) => Form::Word(8 * width as u32),
                _ => Form::Encoded(RowConverter::new(vec![SortField::new(data_type.clone())]).explained()?),
            };
            Ok(Part { matching, form })
        };
        let parts: Vec<Part> = parts.into_iter().map(part).collect::<Result<_>>()?;
        let bits = parts.iter().map(|part| match part.form {
            Form::Word(bits) => Some(bits + u32::from(part.matching != Matching::Equal)),
            _ => None,
        });
        let narrow = bits.sum::<Option<u32>>().is_some_and(|bits| bits <= 64);
        Ok(Self { parts, narrow })
    }

    pub fn is_wide(&self) -> bool {
        !self.narrow
    }

    pub fn matchings(&self) -> impl Iterator<Item = Matching> {
        self.parts.iter().map(|part| part.matching)
    }

    pub fn encode(&self, columns: &[ArrayRef], rows: usize) -> Result<Keys> {
        let mut nulls = None;
        let mut normalised = Vec::with_capacity(columns.len());
        for (part, column) in self.parts.iter().zip(columns) {
            if part.matching == Matching::Equal {
                nulls = NullBuffer::union(nulls.as_ref(), real_nulls(column).as_ref());
            }
            normalised.push(match part.matching {
                Matching::Identical => column.clone(),
                _ => normalize_floats(column),
            });
        }
        let keys = match self.narrow {
            true => self.encode_narrow(&normalised, rows),
            false => self.encode_wide(&normalised, rows)?,
        };
        Ok(Keys { nulls, ..keys })
    }

    fn encode_narrow(&self, columns: &[ArrayRef], rows: usize) -> Keys {
        let (mut codes, mut shift) = (None::<Vec<u64>>, 0);
        for (part, column) in self.parts.iter().zip(columns) {
            let Form::Word(mut bits) = part.form else { continue };
            let mut words = words_of(column, bits);
            if part.matching != Matching::Equal {
                for row in null_rows(column) {
                    words[row] = 1 << bits;
                }
                bits += 1;
            }
            match &mut codes {
                Some(codes) => codes.iter_mut().zip(words).for_each(|(code, word)| *code |= word << shift),
                None => codes = Some(words),
            }
            shift += bits;
        }
        let mut codes = codes.unwrap_or_else(|| vec![0; rows]);
        codes.iter_mut().for_each(|code| *code = scramble(*code));
        Keys { codes, ..Keys::default() }
    }

    fn encode_wide(&self, columns: &[ArrayRef], rows: usize) -> Result<Keys> {
        let mut values = Vec::with_capacity(columns.len());
        for (part, column) in self.parts.iter().zip(columns) {
            values.push(match &part.form {
                Form::Word(bits) => WideValues::Words(words_of(column, *bits)),
                Form::Decimal => {
                    WideValues::Decimals(column.as_primitive::<arrow::datatypes::Decimal128Type>().values())
                }
                Form::Bytes => WideValues::Bytes(offsets_and_bytes(column)),
                Form::Encoded(converter) => {
                    WideValues::Encoded(converter.convert_columns(std::slice::from_ref(column)).explained()?)
                }
            });
        }
        // A key starts with a bit for each part that can match a NULL, which then has no words.
        let nullable =
            self.parts.iter().zip(columns).enumerate().filter(|(_, (part, _))| part.matching != Matching::Equal);
        let nulls: Vec<(usize, NullBuffer)> =
            nullable.clone().filter_map(|(at, (_, column))| Some((at, real_nulls(column)?))).collect();
        let flag_words = if nullable.count() == 0 { 0 } else { columns.len().div_ceil(64) };
        if nulls.is_empty()
            && let Some(parts) = values.iter().map(WideValues::words).collect::<Option<Vec<_>>>()
        {
            return Ok(Keys::of_words(flag_words, &parts, rows));
        }
        let mut words = Vec::with_capacity(rows * flag_words + values.iter().map(|own| own.room(rows)).sum::<usize>());
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        for row in 0..rows {
            let start = words.len();
            (0..flag_words).for_each(|_| words.push(0));
            for (part, nulls) in &nulls {
                words[start + part / 64] |= u64::from(nulls.is_null(row)) << (part % 64);
            }
            for (part, values) in values.iter().enumerate() {
                if nulls.is_empty() || words[start + part / 64] >> (part % 64) & 1 == 0 {
                    values.write(row, &mut words);
                }
            }
            offsets.push(words.len());
        }
        Ok(Keys::hashed(words, offsets))
    }
}

enum WideValues<'a> {
    Words(Vec<u64>),
    Decimals(&'a [i128]),
    Bytes((&'a [i32], &'a [u8])),
    Encoded(arrow::row::Rows),
}

impl WideValues<'_> {
    fn words(&self) -> Option<&[u64]> {
        if let Self::Words(words) = self { Some(words) } else { None }
    }

    /// About how many words its rows take.
    fn room(&self, rows: usize) -> usize {
        match self {
            Self::Words(_) => rows,
            Self::Bytes((offsets, _)) => 2 * rows + (offsets[rows] - offsets[0]) as usize / 8,
            Self::Decimals(_) | Self::Encoded(_) => 2 * rows,
        }
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u64>) {
        match self {
            Self::Words(words) => out.push(words[row]),
            Self::Decimals(values) => out.extend([values[row] as u64, (values[row] >> 64) as u64]),
            Self::Bytes((offsets, bytes)) => write_bytes(&bytes[offsets[row] as usize..offsets[row + 1] as usize], out),
            Self::Encoded(rows) => write_bytes(rows.row(row).data(), out),
        }
    }
}

/// The length comes first, so that no value is the start of another.
#[inline]
fn write_bytes(bytes: &[u8], out: &mut Vec<u64>) {
    let (whole, rest) = bytes.as_chunks::<8>();
    out.push(bytes.len() as u64);
    // Most are a word or two, which a call of memcpy would take longer over.
    whole.iter().for_each(|word| out.push(u64::from_le_bytes(*word)));
    if !rest.is_empty() {
        out.push(rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
}

fn real_nulls(column: &ArrayRef) -> Option<NullBuffer> {
    column.logical_nulls().filter(|nulls| nulls.null_count() > 0)
}

fn null_rows(column: &ArrayRef) -> Vec<usize> {
    real_nulls(column).map_or_else(Vec::new, |nulls| (!nulls.inner()).set_indices().collect())
}

fn words_of(column: &ArrayRef, bits: u32) -> Vec<u64> {
    fn widen<T: ArrowNativeType + Into<u64>>(column: &ArrayRef) -> Vec<u64> {
        column.to_data().buffer::<T>(0)[..column.len()].iter().map(|&value| value.into()).collect()
    }
    match (column.as_boolean_opt(), bits) {
        (Some(flags), _) => flags.values().iter().map(u64::from).collect(),
        (_, 8) => widen::<u8>(column),
        (_, 16) => widen::<u16>(column),
        (_, 32) => widen::<u32>(column),
        _ => widen::<u64>(column),
    }
}

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Every step can be undone, so no two words scramble alike.
#[inline]
fn scramble(word: u64) -> u64 {
    let word = (word ^ word >> 32).wrapping_mul(GOLDEN_RATIO);
    (word ^ word >> 29).wrapping_mul(GOLDEN_RATIO)
}

#[inline]
fn hash_words(words: &[u64]) -> u64 {
    let fold = |hash: u64, word: &u64| {
        let product = u128::from(hash ^ word) * u128::from(GOLDEN_RATIO);
        product as u64 ^ (product >> 64) as u64
    };
    scramble(words.iter().fold(GOLDEN_RATIO, fold))
}
