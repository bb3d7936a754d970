//! Where a quoted field ends. Cutting a file and scanning a block must agree on that.
//!
//! A quote that opens a field and is not closed properly spoils its own line, and no other.

use memchr::{memchr, memchr_iter, memchr2, memrchr};

use crate::catalog::Quoting;

/// The characters that give CSV its structure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Punctuation {
    pub delimiter: u8,
    pub quoting: Quoting,
}

pub(super) enum Quoted {
    /// Just after the closing quote.
    EndsAt(usize),
    /// Text follows the closing quote.
    Broken,
    Unfinished,
}

impl Punctuation {
    /// Whether a quote at `at` opens a field: nothing but spaces lies between it and a separator.
    #[inline]
    pub(super) fn starts_field(self, bytes: &[u8], at: usize) -> bool {
        let before = bytes[..at].iter().rev().find(|&&byte| byte != b' ' || byte == self.delimiter);
        before.is_none_or(|&byte| byte == self.delimiter || byte == b'\n')
    }

    #[inline]
    pub(super) fn quoted_field(self, bytes: &[u8], opening: usize) -> Quoted {
        let quote = bytes[opening];
        let escape = self.quoting.escape.unwrap_or(quote);
        let mut after = opening + 1;
        loop {
            let Some(found) = memchr2(quote, escape, &bytes[after..]) else { return Quoted::Unfinished };
            let is_quote = bytes[after + found] == quote;
            after += found + 1;
            match bytes.get(after) {
                Some(&next) if next == quote || next == escape && !is_quote => after += 1,
                _ if is_quote => break,
                _ => {}
            }
        }
        match bytes[after..].iter().find(|&&byte| byte == self.delimiter || !matches!(byte, b' ' | b'\r')) {
            Some(&next) if next == self.delimiter || next == b'\n' => Quoted::EndsAt(after),
            Some(_) => Quoted::Broken,
            None => Quoted::Unfinished,
        }
    }

    /// Adds the text of a field, and tells whether it was quoted.
    pub(super) fn write_text(self, raw: &[u8], out: &mut Vec<u8>) -> bool {
        let Quoting { quote, escape } = self.quoting;
        match (quote, escape) {
            (Some(quote), _) if raw.iter().find(|&&byte| byte != b' ') == Some(&quote) => {
                let inside = raw.trim_ascii()[1..].strip_suffix(&[quote]).unwrap_or(raw);
                let escape = escape.unwrap_or(quote);
                write_unescaped(inside, [quote, escape], |next| next == quote || next == escape, out);
                return true;
            }
            (None, Some(escape)) => {
                let is_protected = |next| [escape, self.delimiter, b'"', b'\n', b'\r'].contains(&next);
                write_unescaped(raw, [escape; 2], is_protected, out);
            }
            _ => out.extend_from_slice(raw),
        }
        false
    }

    /// The end of the last whole record. If `is_all`, a field that is not closed by now never will be.
    pub fn last_record_end(self, bytes: &[u8], is_all: bool) -> Option<usize> {
        let Some(quote) = self.quoting.quote else {
            let is_escaped = |at: usize| {
                bytes[..at].iter().rev().take_while(|&&byte| Some(byte) == self.quoting.escape).count() % 2 == 1
            };
            let is_end = |&at: &usize| !is_escaped(at) || is_all && at + 1 == bytes.len();
            return memchr_iter(b'\n', bytes).rev().find(is_end).map(|at| at + 1);
        };
        let (mut from, mut end) = (0, None);
        loop {
            let opening =
                memchr_iter(quote, &bytes[from..]).map(|at| from + at).find(|&at| self.starts_field(bytes, at));
            end = memrchr(b'\n', &bytes[from..opening.unwrap_or(bytes.len())]).map(|at| from + at + 1).or(end);
            let Some(opening) = opening else { return end };
            from = match self.quoted_field(bytes, opening) {
                Quoted::EndsAt(after) => after,
                Quoted::Unfinished if !is_all => return end,
                Quoted::Broken | Quoted::Unfinished => {
                    memchr(b'\n', &bytes[opening..]).map_or(bytes.len(), |at| opening + at)
                }
            };
        }
    }
}

/// An escape before a character that it does not protect stands for itself.
fn write_unescaped(mut rest: &[u8], escapes: [u8; 2], is_protected: impl Fn(u8) -> bool, out: &mut Vec<u8>) {
    while let Some(at) = memchr2(escapes[0], escapes[1], rest) {
        let kept = at + usize::from(rest.get(at + 1).is_some_and(|&next| is_protected(next)));
        out.extend_from_slice(&rest[..at]);
        out.push(rest[kept]);
        rest = &rest[kept + 1..];
    }
    out.extend_from_slice(rest);
}
