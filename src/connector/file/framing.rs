//! Where one record ends and the next begins.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr3, memrchr};

use crate::format::csv;
use crate::format::json::is_json;

/// What lies between JSON objects at the top level.
pub(super) const SEPARATORS: &[u8] = b"[], \t\r\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Lines,
    /// A quoted field may hold line breaks.
    Csv(csv::Punctuation),
    /// JSON objects that are laid out over several lines, or are the items of an array.
    Objects,
}

impl Framing {
    /// `None` until enough of the file is there to tell.
    pub(super) fn of_json(start: &[u8], is_all: bool) -> Option<Self> {
        let text = start.trim_ascii_start();
        let first_line = memchr(b'\n', text).map(|end| text[..end].trim_ascii());
        match (text, first_line) {
            ([b'[', rest @ ..], _) if rest.trim_ascii_start().first().is_some_and(|next| b"{]".contains(next)) => {
                Some(Self::Objects)
            }
            ([b'[', rest @ ..], _) if rest.trim_ascii_start().is_empty() && !is_all => None,
            ([_, rest @ ..], Some(b"{")) if !rest.trim_ascii_start().starts_with(b"{") => Some(Self::Objects),
            ([b'{', ..], Some(line))
                if !is_json(line) && value_end(text, 0).is_some_and(|end| is_json(&text[..end])) =>
            {
                Some(Self::Objects)
            }
            (_, None) if !is_all => None,
            _ => Some(Self::Lines),
        }
    }

    /// The end of the last whole record, and about how many records come before it. If `is_all`, no
    /// more bytes will be looked at to finish one.
    pub(super) fn cut(self, bytes: &[u8], is_all: bool, most: usize) -> Option<(usize, usize)> {
        let last_end = |bytes: &[u8], is_all: bool| match self {
            Self::Csv(punctuation) => punctuation.last_record_end(bytes, is_all),
            _ => memrchr(b'\n', bytes).map(|at| at + 1),
        };
        if self == Self::Objects {
            let (count, last) = (1..=most).zip(objects(bytes)).last()?;
            return Some((last.end, count));
        }
        let with_lines = |end: usize| (end, memchr_iter(b'\n', &bytes[..end]).count());
        let (end, lines) = with_lines(last_end(bytes, is_all)?);
        let shorter = || last_end(&bytes[..=memchr_iter(b'\n', bytes).nth(most - 1)?], false);
        Some(if lines > most { with_lines(shorter().unwrap_or(end)) } else { (end, lines) })
    }

    /// The JSON records of a block, blank lines aside.
    pub(super) fn json_records(self, bytes: &[u8]) -> Vec<Range<usize>> {
        if self == Self::Objects {
            return objects(bytes).collect();
        }
        let mut start = 0;
        let lines = memchr_iter(b'\n', bytes).map(|end| std::mem::replace(&mut start, end + 1)..end);
        lines.filter(|line| !bytes[line.clone()].trim_ascii_start().is_empty()).collect()
    }
}

/// Whatever lies between the brackets, commas and spaces of the top level.
fn objects(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + bytes[end..].iter().position(|byte| !SEPARATORS.contains(byte))?;
        end = value_end(bytes, start)?;
        Some(start..end)
    })
}

fn value_end(bytes: &[u8], start: usize) -> Option<usize> {
    let (mut at, mut depth) = (start, 0_usize);
    loop {
        match *bytes.get(at)? {
            b'"' => at = string_end(bytes, at)?,
            b'{' => depth += 1,
            b'}' if depth <= 1 => return Some(at + 1),
            b'}' => depth -= 1,
            b',' | b']' | b'\n' if depth == 0 => return Some(at + 1),
            _ => {}
        }
        at += 1;
    }
}

fn string_end(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        // No string holds a line break, so a lost quote spoils one line and not all that follow.
        at += memchr3(b'"', b'\\', b'\n', bytes.get(at..)?)?;
        if bytes[at] != b'\\' {
            return Some(at);
        }
        at += 2;
    }
}
