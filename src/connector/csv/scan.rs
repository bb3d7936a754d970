//! Finds the fields of a block of CSV, 64 bytes at a time.
//!
//! It notes only where each field ends, so a column that the query does not read costs next to
//! nothing. Arrow's reader copies every field, cannot tell `""` from NULL, and cannot say which
//! record was bad.

use wide::u8x16;

use super::super::text_file::{closing_quote, starts_field};
use super::super::values::Span;

const CHUNK: usize = 64;

/// The offset of text between a closing quote and the end of its field.
pub(super) struct StrayText(pub usize);

pub(super) struct Records<'a> {
    bytes: &'a [u8],
    /// Where each field starts, and then the end of the block.
    starts: Vec<u32>,
    has_quotes: bool,
}

#[inline(always)]
fn positions_of(chunk: &[u8; CHUNK], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let lanes = chunk.as_chunks::<16>().0.iter().enumerate();
    lanes.fold(0, |all, (at, lane)| all | u64::from(test(u8x16::from_array(*lane)).to_bitmask()) << (16 * at))
}

impl<'a> Records<'a> {
    /// `bytes` must be whole records.
    pub(super) fn scan(bytes: &'a [u8], delimiter: u8) -> Result<Self, StrayText> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("popcnt") {
            #[target_feature(enable = "avx2,bmi1,popcnt")]
            fn with_bit_instructions(bytes: &[u8], delimiter: u8) -> Result<Records<'_>, StrayText> {
                Records::scan_chunks(bytes, delimiter)
            }
            // SAFETY: the processor has just been found to have these features.
            return unsafe { with_bit_instructions(bytes, delimiter) };
        }
        Self::scan_chunks(bytes, delimiter)
    }

    #[inline(always)]
    fn scan_chunks(bytes: &'a [u8], delimiter: u8) -> Result<Self, StrayText> {
        let mut records = Self { bytes, starts: Vec::with_capacity(bytes.len() / 4 + CHUNK), has_quotes: false };
        records.starts.push(0);
        let (mut at, mut padded) = (0, [0; CHUNK]);
        while at < bytes.len() {
            let chunk = bytes[at..].first_chunk().unwrap_or_else(|| {
                padded = [0; CHUNK];
                padded[..bytes.len() - at].copy_from_slice(&bytes[at..]);
                &padded
            });
            let ends =
                positions_of(chunk, |lane| lane.simd_eq(u8x16::splat(delimiter)) | lane.simd_eq(u8x16::splat(b'\n')));
            let quotes = positions_of(chunk, |lane| lane.simd_eq(u8x16::splat(b'"')));
            if quotes == 0 {
                records.push_ends(at, ends);
                at += CHUNK;
            } else {
                records.push_ends(at, ends & ((1 << quotes.trailing_zeros()) - 1));
                at = records.skip_quoted(at + quotes.trailing_zeros() as usize, delimiter)?;
            }
        }
        Ok(records)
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
    fn skip_quoted(&mut self, quote: usize, delimiter: u8) -> Result<usize, StrayText> {
        if !starts_field(self.bytes, quote, delimiter) {
            return Ok(quote + 1);
        }
        self.has_quotes = true;
        let after = closing_quote(self.bytes, quote).ok_or(StrayText(quote))? + 1;
        match self.bytes[after..].iter().find(|&&byte| byte == delimiter || !matches!(byte, b' ' | b'\r')) {
            Some(&next) if next == delimiter || next == b'\n' => Ok(after),
            _ => Err(StrayText(after)),
        }
    }

    pub(super) fn start_of(&self, field: usize) -> usize {
        self.starts[field] as usize
    }

    fn ends_record(&self, field: usize) -> bool {
        self.bytes[self.start_of(field + 1) - 1] == b'\n'
    }

    /// Each record's fields, by number, blank lines aside.
    pub(super) fn records(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        let mut first = 0;
        let ends = (0..self.starts.len() - 1).filter(|&field| self.ends_record(field));
        let records = ends.map(move |last| std::mem::replace(&mut first, last + 1)..last + 1);
        records.filter(|fields| !self.is_blank(fields.clone()))
    }

    fn is_blank(&self, fields: std::ops::Range<usize>) -> bool {
        fields.len() == 1 && self.bytes[self.start_of(fields.start)..self.start_of(fields.end)].trim_ascii().is_empty()
    }

    /// The number of each record's first field, or the offset and width of one of the wrong width.
    pub(super) fn rows(&self, width: usize, lines: usize) -> Result<Vec<u32>, (usize, usize)> {
        let regular = || (0..lines).map(|row| (row * width) as u32);
        // With one field a record, an empty line is a NULL.
        if self.starts.len() - 1 == lines * width && regular().all(|first| self.ends_record(first as usize + width - 1))
        {
            return Ok(regular().collect());
        }
        if width == 1 && (0..self.starts.len() - 1).all(|field| self.ends_record(field)) {
            return Ok((0..self.starts.len() as u32 - 1).collect());
        }
        let checked = |fields: std::ops::Range<usize>| match fields.len() {
            found if found == width => Ok(fields.start as u32),
            found => Err((self.start_of(fields.start), found)),
        };
        self.records().map(checked).collect()
    }

    #[inline(always)]
    fn raw(&self, field: usize, is_last: bool) -> Span {
        let (start, end) = (self.start_of(field), self.start_of(field + 1) - 1);
        Span::new(start, end - usize::from(is_last && end > start && self.bytes[end - 1] == b'\r'))
    }

    /// One field's text, and whether it was quoted.
    pub(super) fn write_text(&self, field: usize, out: &mut Vec<u8>) -> bool {
        let raw = self.raw(field, self.ends_record(field)).text(self.bytes);
        let is_quoted = raw.iter().find(|&&byte| byte != b' ') == Some(&b'"');
        let mut rest = match raw.trim_ascii() {
            [b'"', inside @ .., b'"'] if is_quoted => inside,
            _ => raw,
        };
        while let Some(quote) = memchr::memchr(b'"', rest).filter(|_| is_quoted) {
            out.extend_from_slice(&rest[..=quote]);
            rest = &rest[rest.len().min(quote + 2)..];
        }
        out.extend_from_slice(rest);
        is_quoted
    }

    /// The text of one column: in the block itself if it can be, and otherwise in `unescaped`.
    pub(super) fn column<'b>(
        &'b self,
        rows: &[u32],
        field: usize,
        width: usize,
        null: Option<&str>,
        unescaped: &'b mut Vec<u8>,
    ) -> (&'b [u8], Vec<Span>) {
        let fields = rows.iter().map(|&first| first as usize + field);
        if !self.has_quotes && null.is_none() {
            let or_null = |span: Span| if span.start == span.end { Span::NULL } else { span };
            return (self.bytes, fields.map(|at| or_null(self.raw(at, field + 1 == width))).collect());
        }
        unescaped.clear();
        let span = |field: usize| {
            let start = unescaped.len();
            let is_quoted = self.write_text(field, unescaped);
            let text = &unescaped[start..];
            let is_null = !is_quoted && (text.is_empty() || null.is_some_and(|null| null.as_bytes() == text));
            if is_null { Span::NULL } else { Span::new(start, unescaped.len()) }
        };
        let spans = fields.map(span).collect();
        (unescaped, spans)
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

            let records = Records::scan(file.as_bytes(), b',').ok().unwrap();
            let rows = records.rows(3, file.matches('\n').count()).unwrap();
            for field in 0..3 {
                let mut scratch = Vec::new();
                let (bytes, spans) = records.column(&rows, field, 3, None, &mut scratch);
                let read: Vec<&[u8]> = spans.iter().map(|span| span.text(bytes)).collect();
                assert_eq!(read, table.iter().map(|row| row[field].as_bytes()).collect::<Vec<_>>(), "seed {seed}");
            }
        }
    }
}
