//! Finds the fields of a block of CSV, 64 bytes at a time.
//!
//! It notes only where each field ends, so a column that the query does not read costs next to
//! nothing. Arrow's reader copies every field, cannot tell `""` from NULL, and cannot say which
//! record was bad.

use std::ops::Range;

use wide::u8x16;

use super::super::cells::Span;
use super::quotes::{Punctuation, Quoted};

const CHUNK: usize = 64;

/// A row of nothing but NULLs starts with this, to tell it from a spreadsheet's blank row.
pub(super) const NULL_ROW: &str = "\\N";

/// What a record must be like to be a row.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub width: usize,
    /// Fields past this many have no name in the header, and may be left out.
    pub least_width: usize,
    pub keeps_blank_rows: bool,
}

/// A block's records, each by the number of its first field.
#[derive(Default)]
pub(super) struct Rows {
    pub sound: Vec<u32>,
    /// Whether each has exactly the expected fields.
    pub are_regular: bool,
    /// Positions in `sound`.
    pub all_null: Vec<usize>,
    /// With how many fields each has, or `None` for one with a stray quote.
    pub misshapen: Vec<(u32, Option<usize>)>,
    /// Whether any was left out for having nothing but delimiters.
    pub dropped_blanks: bool,
}

pub(super) struct Records<'a> {
    bytes: &'a [u8],
    punctuation: Punctuation,
    /// Where each field starts, and then the end of the block.
    starts: Vec<u32>,
    pub has_quotes: bool,
    /// The offsets of quotes that open a field and do not close it properly.
    stray_quotes: Vec<usize>,
}

#[inline(always)]
fn positions_of(chunk: &[u8; CHUNK], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let lanes = chunk.as_chunks::<16>().0.iter().enumerate();
    lanes.fold(0, |all, (at, lane)| all | u64::from(test(u8x16::from_array(*lane)).to_bitmask()) << (16 * at))
}

impl<'a> Records<'a> {
    /// `bytes` must be whole records.
    pub(super) fn scan(bytes: &'a [u8], punctuation: Punctuation) -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("popcnt") {
            #[target_feature(enable = "avx2,bmi1,popcnt")]
            fn with_bit_instructions(bytes: &[u8], punctuation: Punctuation) -> Records<'_> {
                Records::scan_chunks(bytes, punctuation)
            }
            // SAFETY: the processor has just been found to have these features.
            return unsafe { with_bit_instructions(bytes, punctuation) };
        }
        Self::scan_chunks(bytes, punctuation)
    }

    #[inline(always)]
    fn scan_chunks(bytes: &'a [u8], punctuation: Punctuation) -> Self {
        let mut records = Self {
            bytes,
            starts: Vec::with_capacity(bytes.len() / 4 + CHUNK),
            has_quotes: false,
            stray_quotes: Vec::new(),
            punctuation,
        };
        records.starts.push(0);
        let Punctuation { delimiter, quoting } = punctuation;
        // Where nothing is quoted, an escape takes the place of the quote.
        let special = quoting.quote.or(quoting.escape);
        let (mut at, mut padded) = (0, [0; CHUNK]);
        while at < bytes.len() {
            let chunk = bytes[at..].first_chunk().unwrap_or_else(|| {
                padded = [0; CHUNK];
                padded[..bytes.len() - at].copy_from_slice(&bytes[at..]);
                &padded
            });
            let ends =
                positions_of(chunk, |lane| lane.simd_eq(u8x16::splat(delimiter)) | lane.simd_eq(u8x16::splat(b'\n')));
            let quotes = match special {
                Some(special) => positions_of(chunk, |lane| lane.simd_eq(u8x16::splat(special))),
                None => 0,
            };
            if quotes == 0 {
                records.push_ends(at, ends);
                at += CHUNK;
            } else {
                records.push_ends(at, ends & ((1 << quotes.trailing_zeros()) - 1));
                at = records.skip_quoted(at + quotes.trailing_zeros() as usize);
            }
        }
        records
    }

    /// Writes eight positions at a time, and then drops the excess, to spare a branch for each.
    #[inline(always)]
    fn push_ends(&mut self, chunk_start: usize, mut ends: u64) {
        let len = self.starts.len() + ends.count_ones() as usize;
        while ends != 0 {
            let eight: [u32; 8] = std::array::from_fn(|_| {
                let next_start = chunk_start as u32 + ends.trailing_zeros() + 1;
                ends &= ends.wrapping_sub(1);
                next_start
            });
            self.starts.extend_from_slice(&eight);
        }
        self.starts.truncate(len);
    }

    /// Where to go on after the quote at `quote`. One in the middle of a field is just a character.
    fn skip_quoted(&mut self, quote: usize) -> usize {
        if self.punctuation.quoting.quote.is_none() {
            self.has_quotes = true;
            // The line break that ends the block is never escaped.
            return (quote + 2).min(self.bytes.len() - 1).max(quote + 1);
        }
        if !self.punctuation.starts_field(self.bytes, quote) {
            return quote + 1;
        }
        self.has_quotes = true;
        match self.punctuation.quoted_field(self.bytes, quote) {
            Quoted::EndsAt(after) => after,
            Quoted::Broken | Quoted::Unfinished => {
                self.stray_quotes.push(quote);
                memchr::memchr(b'\n', &self.bytes[quote..]).map_or(self.bytes.len(), |at| quote + at)
            }
        }
    }

    pub(super) fn start_of(&self, field: usize) -> usize {
        self.starts[field] as usize
    }

    fn ends_record(&self, field: usize) -> bool {
        self.bytes[self.start_of(field + 1) - 1] == b'\n'
    }

    /// Each record's fields, by number.
    pub(super) fn records(&self) -> impl Iterator<Item = Range<usize>> {
        let mut first = 0;
        let ends = (0..self.starts.len() - 1).filter(|&field| self.ends_record(field));
        ends.map(move |last| std::mem::replace(&mut first, last + 1)..last + 1)
    }

    /// The record that starts with this field.
    pub(super) fn record_from(&self, first: usize) -> Range<usize> {
        first..(first..self.starts.len() - 1).find(|&field| self.ends_record(field)).map_or(first, |last| last + 1)
    }

    /// Without its line break.
    pub(super) fn bytes_of(&self, fields: &Range<usize>) -> &'a [u8] {
        let line = &self.bytes[self.start_of(fields.start)..self.start_of(fields.end)];
        line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line)
    }

    /// Whether these bytes are only delimiters and spaces.
    pub(super) fn is_blank(&self, bytes: &[u8]) -> bool {
        bytes.iter().all(|&byte| byte == self.punctuation.delimiter || byte.is_ascii_whitespace())
    }

    pub(super) fn has_stray_quote(&self, fields: &Range<usize>) -> bool {
        let before = |field: usize| self.stray_quotes.partition_point(|&quote| quote < self.start_of(field));
        before(fields.start) < before(fields.end)
    }

    pub(super) fn rows(&self, shape: Shape, lines: usize) -> Rows {
        let Shape { width, least_width, keeps_blank_rows } = shape;
        let is_null_row =
            |bytes: &[u8]| bytes.strip_prefix(NULL_ROW.as_bytes()).is_some_and(|rest| self.is_blank(rest));
        let is_plain = |first: usize| {
            let bytes = &self.bytes[self.start_of(first)..self.start_of(first + width)];
            bytes.last() == Some(&b'\n') && !self.is_blank(bytes) && !is_null_row(bytes)
        };
        let regular = || (0..lines).map(|row| row * width);
        if self.starts.len() - 1 == lines * width && self.stray_quotes.is_empty() && regular().all(is_plain) {
            return Rows { sound: regular().map(|first| first as u32).collect(), are_regular: true, ..Rows::default() };
        }
        let mut rows = Rows::default();
        for fields in self.records() {
            let (first, bytes) = (fields.start as u32, self.bytes_of(&fields));
            let excess = || self.bytes_of(&(fields.end.min(fields.start + width)..fields.end));
            if self.is_blank(bytes) && !(keeps_blank_rows && fields.len() >= width) {
                rows.dropped_blanks |= fields.len() > 1 || width == 1;
            } else if self.has_stray_quote(&fields) {
                rows.misshapen.push((first, None));
            } else if fields.len() < least_width || !self.is_blank(excess()) {
                rows.misshapen.push((first, Some(fields.len())));
            } else {
                rows.all_null.extend(is_null_row(bytes).then_some(rows.sound.len()));
                rows.sound.push(first);
            }
        }
        rows
    }

    #[inline(always)]
    fn raw(&self, field: usize, is_last: bool) -> Span {
        let (start, end) = (self.start_of(field), self.start_of(field + 1) - 1);
        Span::new(start, end - usize::from(is_last && end > start && self.bytes[end - 1] == b'\r'))
    }

    /// One field's text, and whether it was quoted.
    pub(super) fn write_text(&self, field: usize, out: &mut Vec<u8>) -> bool {
        self.punctuation.write_text(self.raw(field, self.ends_record(field)).text(self.bytes), out)
    }

    /// Where one field of each row is in the block itself. Nothing may be quoted.
    pub(super) fn column_in_place(&self, rows: &[u32], field: usize, is_last: bool) -> Vec<Span> {
        let or_null = |span: Span| if span.start == span.end { Span::NULL } else { span };
        rows.iter().map(|&first| or_null(self.raw(first as usize + field, is_last))).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn what_was_written_is_read_back() {
        for seed in 0..300 {
            let mut dice = SmallRng::seed_from_u64(seed);
            let mut field = || -> String {
                (0..dice.random_range(0..40)).map(|_| *b"ab, \"\n\rcdefgh".choose(&mut dice).unwrap() as char).collect()
            };
            let table: Vec<[String; 3]> = (0..20).map(|_| [field(), field(), field()]).collect();
            let written = |text: &String| match text.contains([',', '\n', '\r']) || text.trim_start().starts_with('"') {
                true => format!("\"{}\"", text.replace('"', "\"\"")),
                false => text.clone(),
            };
            let line_end = if seed % 2 == 0 { "\n" } else { "\r\n" };
            let file: String = table.iter().map(|row| row.each_ref().map(written).join(",") + line_end).collect();

            let records = Records::scan(file.as_bytes(), Punctuation { delimiter: b',', quoting: Default::default() });
            let text = |field: usize| {
                let mut text = Vec::new();
                records.write_text(field, &mut text);
                String::from_utf8(text).unwrap()
            };
            let read: Vec<Vec<String>> = records.records().map(|fields| fields.map(text).collect()).collect();
            assert_eq!(read, table, "seed {seed}");
        }
    }
}
