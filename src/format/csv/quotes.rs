//! Where a quoted field ends. Cutting a file and scanning a block must agree on that.
//!
//! A quote that opens a field and is not closed properly spoils its own line, and no other.

use memchr::{memchr, memchr_iter, memrchr};

pub(super) enum Quoted {
    /// Just after the closing quote.
    EndsAt(usize),
    /// Text follows the closing quote.
    Broken,
    Unfinished,
}

/// Whether a quote at `at` opens a field: nothing but spaces lies between it and a separator.
#[inline]
pub(super) fn starts_field(bytes: &[u8], at: usize, delimiter: u8) -> bool {
    let before = bytes[..at].iter().rev().find(|&&byte| byte != b' ' || byte == delimiter);
    before.is_none_or(|&byte| byte == delimiter || byte == b'\n')
}

#[inline]
pub(super) fn quoted_field(bytes: &[u8], opening: usize, delimiter: u8) -> Quoted {
    let mut after = opening + 1;
    loop {
        let Some(quote) = memchr(b'"', &bytes[after..]) else { return Quoted::Unfinished };
        after += quote + 1;
        if bytes.get(after) != Some(&b'"') {
            break;
        }
        after += 1;
    }
    match bytes[after..].iter().find(|&&byte| byte == delimiter || !matches!(byte, b' ' | b'\r')) {
        Some(&next) if next == delimiter || next == b'\n' => Quoted::EndsAt(after),
        Some(_) => Quoted::Broken,
        None => Quoted::Unfinished,
    }
}

/// The end of the last whole record. If `is_all`, a field that is not closed by now never will be.
pub fn last_record_end(bytes: &[u8], delimiter: u8, is_all: bool) -> Option<usize> {
    let (mut from, mut end) = (0, None);
    loop {
        let opening =
            memchr_iter(b'"', &bytes[from..]).map(|at| from + at).find(|&at| starts_field(bytes, at, delimiter));
        end = memrchr(b'\n', &bytes[from..opening.unwrap_or(bytes.len())]).map(|at| from + at + 1).or(end);
        let Some(opening) = opening else { return end };
        from = match quoted_field(bytes, opening, delimiter) {
            Quoted::EndsAt(after) => after,
            Quoted::Unfinished if !is_all => return end,
            Quoted::Broken | Quoted::Unfinished => {
                memchr(b'\n', &bytes[opening..]).map_or(bytes.len(), |at| opening + at)
            }
        };
    }
}
