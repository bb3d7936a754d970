//! Measures, searches, cuts and pads text.

use arrow::array::ArrayRef;

use super::{bad_argument, byte_offset, position_at, preceding, written};
use crate::common::error::{Error, Result};
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::growth::Growth;
use crate::plan::functions::overload::{Overload, borrowed, function};

pub(super) fn overloads() -> Vec<Overload> {
    let mut overloads = vec![
        borrowed("length(text) -> integer", "character_length")
            .also_called("char_length")
            .also_called("character_length")
            .infallible()
            .about("How many characters a text has, or bytes a BYTEA."),
        borrowed("octet_length(text) -> integer", "octet_length").infallible().about("How many bytes it has."),
        function("bit_length(text) -> integer", |arguments| arguments.map1(|text: &str| bit_length(text.as_bytes())))
            .about("How many bits it has."),
        borrowed("left(text, bigint) -> text", "left")
            .infallible()
            .about("The first n characters or, if n is negative, all but the last -n."),
        borrowed("right(text, bigint) -> text", "right")
            .infallible()
            .about("The last n characters or, if n is negative, all but the first -n."),
        function("lpad(text, length bigint, fill text = ' ') -> text", |arguments| pad(arguments, true))
            .growing(Growth::Pad)
            .about("Fills a text on the left, or cuts it, to a length."),
        function("rpad(text, length bigint, fill text = ' ') -> text", |arguments| pad(arguments, false))
            .growing(Growth::Pad)
            .about("Fills a text on the right, or cuts it, to a length."),
        borrowed("strpos(text, text) -> integer", "strpos")
            .also_called("position")
            .also_called("instr")
            .infallible()
            .growing(Growth::Product(256))
            .about("Where the second first occurs in the first, or 0."),
        function("locate(text, text, start bigint = 1) -> integer", locate)
            .infallible()
            .about("Where the first occurs in the second, at or after a position, or 0."),
        borrowed("starts_with(text, text) -> boolean", "starts_with")
            .infallible()
            .about("Whether the first begins with the second."),
        borrowed("^@(text, text) -> boolean", "starts_with").infallible(),
        function("overlay(text, text, bigint) -> text", |arguments| {
            arguments.map3(|text: &str, new: &str, start| overlay(text, new, start, new.chars().count() as i64))
        })
        .about("Puts the second in the place of so many characters of the first, from a position on."),
        function("overlay(text, text, bigint, bigint) -> text", |arguments| arguments.map4(overlay)),
        borrowed("replace(text, text, text) -> text", "replace")
            .growing(Growth::Replace)
            .about("Replaces each occurrence of the second with the third."),
        borrowed("translate(text, text, text) -> text", "translate")
            .infallible()
            .about("Replaces each character of the second with that at its place in the third."),
        borrowed("reverse(text) -> text", "reverse").infallible().about("The characters in the opposite order."),
        borrowed("repeat(text, bigint) -> text", "repeat").growing(Growth::Repeat).about("A text so many times."),
    ];
    for (name, description) in [
        ("substring", "So many characters from a position on, or the part that a pattern matches."),
        ("substr", "So many characters from a position on."),
    ] {
        let from = function(format!("{name}(str text, start_pos bigint) -> text"), |arguments| {
            arguments.map2(|text: &str, start| Ok(split(text, preceding(start)).1))
        });
        let counted = function(format!("{name}(str text, start_pos bigint, length bigint) -> text"), |arguments| {
            arguments.map3(|text: &str, start, count| {
                let (skipped, taken) = extent(start, count)?;
                Ok(split(split(text, skipped).1, taken).0)
            })
        });
        overloads.extend([from.infallible().about(description), counted]);
    }
    for (name, description) in [
        ("btrim", "Removes spaces, or any of the given characters, from both ends."),
        ("ltrim", "Removes spaces, or any of the given characters, from the start."),
        ("rtrim", "Removes spaces, or any of the given characters, from the end."),
    ] {
        let of_spaces = borrowed(format!("{name}(text) -> text"), name).about(description);
        let of_given = borrowed(format!("{name}(text, text) -> text"), name).growing(Growth::Product(16));
        for trim in [of_spaces, of_given] {
            overloads.push(if name == "btrim" { trim.also_called("trim") } else { trim }.infallible());
        }
    }
    overloads
}

pub(super) fn bit_length(bytes: &[u8]) -> Result<i32> {
    i32::try_from(bytes.len() * 8).map_err(|_| Error::overflow("bit_length"))
}

/// Parts a text after so many characters, or at its end.
fn split(text: &str, characters: usize) -> (&str, &str) {
    text.split_at(byte_offset(text, characters).unwrap_or(text.len()))
}

/// How many a substring skips, and how many it then takes. Positions before the first use up its length too.
pub(super) fn extent(start: i64, count: i64) -> Result<(usize, usize)> {
    if count < 0 {
        return Err(bad_argument("a substring cannot have a negative length"));
    }
    Ok((preceding(start), preceding(start.saturating_add(count)) - preceding(start)))
}

/// How many an overlay keeps at the start, and after how many it resumes.
pub(super) fn overlaid(start: i64, count: i64) -> Result<(usize, usize)> {
    if start < 1 {
        return Err(bad_argument("the position in overlay must be at least 1"));
    }
    Ok((preceding(start), preceding(start.saturating_add(count))))
}

fn overlay(text: &str, new: &str, start: i64, count: i64) -> Result<String> {
    let (kept, resumed) = overlaid(start, count)?;
    Ok([split(text, kept).0, new, split(text, resumed).1].concat())
}

/// DataFusion's kernel panics on a column with a negative length.
fn pad(arguments: &Arguments, fills_left: bool) -> Result<ArrayRef> {
    let [texts, fills] = [0, 2].map(|at| arguments.read::<&str>(at));
    let lengths = arguments.read::<i64>(1);
    written(arguments, |row, padded| {
        let (Some(text), Some(length), Some(fill)) = (texts.get(row), lengths.get(row), fills.get(row)) else {
            return Ok(false);
        };
        let length = length.max(0) as usize;
        let kept = split(text, length).0;
        let (before, after) = if fills_left { ("", kept) } else { (kept, "") };
        padded.push_str(before);
        padded.extend(fill.chars().cycle().take(length - kept.chars().count()));
        padded.push_str(after);
        Ok(true)
    })
}

fn locate(arguments: &Arguments) -> Result<ArrayRef> {
    arguments.map3(|sought: &str, text: &str, start| {
        let found = byte_offset(text, preceding(start)).and_then(|from| Some(from + text[from..].find(sought)?));
        Ok(found.map_or(0, |offset| position_at(text, offset)))
    })
}
