//! The functions and operators of regular expressions.

mod flags;
mod matcher;
mod syntax;
mod wildcards;

use std::ops::Range;

use arrow::array::ArrayRef;

use flags::Flags;
use matcher::{Groups, Matcher, Matchers, Syntax};
use wildcards::{like_escape, similar_to_escape};

use super::{bad_argument, byte_offset, position_at, written};
use crate::common::error::Result;
use crate::plan::functions::arguments::{Argument, Arguments, Input, Values};
use crate::plan::functions::growth::Growth;
use crate::plan::functions::lists::text_lists;
use crate::plan::functions::overload::{Kernel, Overload, function};

pub(super) fn overloads() -> Vec<Overload> {
    let once = |signature: &str, kernel: Kernel| function(signature, kernel).growing(Growth::Regex);
    let often = |signature: &str, kernel: Kernel| function(signature, kernel).growing(Growth::RegexCount);
    let replacing = |signature: &str, kernel: Kernel| function(signature, kernel).growing(Growth::RegexReplace);
    vec![
        once("~(text, text) -> boolean", |arguments| test(arguments, false, true)),
        once("~*(text, text) -> boolean", |arguments| test(arguments, true, true)),
        once("!~(text, text) -> boolean", |arguments| test(arguments, false, false)),
        once("!~*(text, text) -> boolean", |arguments| test(arguments, true, false)),
        once("regexp_like(text, text, flags text = '') -> boolean", like)
            .about("Whether a regular expression matches anywhere in a text."),
        once("regexp_match(text, text, flags text = '') -> text[]", |call| call.once_for_each_text(groups))
            .about("The groups of the first match of a regular expression."),
        once("substring(text, text) -> text", |call| call.once_for_each_text(substring)),
        once("substring(text, text, text) -> text", similar_substring),
        replacing("regexp_replace(text, text, text, flags text = '') -> text", |call| call.once_for_each_text(replace))
            .about("Replaces the first match, the nth, or with the flag g all. \\1 is a group, and \\& the match."),
        replacing("regexp_replace(text, text, text, start bigint, n bigint = 1, flags text = '') -> text", replace_nth),
        often("regexp_count(text, text, start bigint = 1, flags text = '') -> integer", count)
            .about("How many times a regular expression matches."),
        often(
            "regexp_instr(text, text, start bigint = 1, n bigint = 1, endoption bigint = 0, flags text = '', \
             subexpr bigint = 0) -> integer",
            |arguments| position(arguments, Some(arguments.read(4)), 5),
        )
        .about("Where the nth match of a regular expression begins or ends, or 0."),
        // DataFusion's order of arguments.
        often("regexp_instr(text, text, bigint, bigint, text, subexpr bigint = 0) -> integer", |arguments| {
            position(arguments, None, 4)
        }),
        often(
            "regexp_substr(text, text, start bigint = 1, n bigint = 1, flags text = '', subexpr bigint = 0) -> text",
            |call| call.once_for_each_text(nth),
        )
        .about("The nth match of a regular expression."),
        often("regexp_split_to_array(text, text, flags text = '') -> text[]", split)
            .about("The parts of a text between the matches of a regular expression."),
        once("regexp(text, text) -> boolean", java_test).about("Whether a pattern in Java's syntax matches anywhere."),
        once("regexp_extract(text, text, index bigint = 0) -> text", |call| call.once_for_each_text(java_extract))
            .about("A group of the first match of a pattern in Java's syntax."),
        function("like_escape(text, text) -> text", |arguments| arguments.map2(like_escape))
            .growing(Growth::Linear(2))
            .about("Rewrites a pattern for LIKE that has another escape than a backslash."),
        function("similar_to_escape(text) -> text", |arguments| arguments.map1(|text| similar_to_escape(text, "\\")))
            .growing(Growth::Linear(3))
            .about("Rewrites a pattern for SIMILAR TO as a regular expression."),
        function("similar_to_escape(text, text) -> text", |arguments| arguments.map2(similar_to_escape))
            .growing(Growth::Linear(3)),
    ]
}

fn flags(letters: &str) -> Result<Flags> {
    Flags::default().with(letters.chars())
}

fn at_least(least: i64, value: i64, name: &str) -> Result<usize> {
    match value < least {
        true => Err(bad_argument(format!("the argument `{name}` must be at least {least}, and is {value}"))),
        false => Ok(value as usize),
    }
}

/// The byte at which a search begins. Nothing is found from beyond the end.
fn start_offset(text: &str, start: i64) -> Result<usize> {
    Ok(byte_offset(text, at_least(1, start, "start")? - 1).unwrap_or(usize::MAX))
}

fn test(arguments: &Arguments, ignores_case: bool, expected: bool) -> Result<ArrayRef> {
    let mut matchers = Matchers::new(Syntax::Postgres);
    let flags = Flags { ignores_case, ..Flags::default() };
    arguments.map2(|text, pattern| Ok(matchers.get(pattern, flags)?.is_match(text) == expected))
}

fn like(arguments: &Arguments) -> Result<ArrayRef> {
    let mut matchers = Matchers::new(Syntax::Postgres);
    arguments.map3(|text, pattern, letters| Ok(matchers.get(pattern, flags(letters)?)?.is_match(text)))
}

fn groups(arguments: &Arguments) -> Result<ArrayRef> {
    let mut matchers = Matchers::new(Syntax::Postgres);
    let columns = [0, 1, 2].map(|at| arguments.read::<&str>(at));
    text_lists(arguments, |row, items| {
        let [Some(text), Some(pattern), Some(letters)] = at_row(&columns, row) else { return Ok(false) };
        let matcher = matchers.get(pattern, flags(letters)?)?;
        let Some(found) = matcher.next(text, &mut 0)? else { return Ok(false) };
        let count = matcher.groups();
        let groups = matcher.capture(text, found);
        items.extend((count.min(1)..=count).map(|group| groups.text(group)));
        Ok(true)
    })
}

fn at_row<'a, T: Input<'a>, const N: usize>(columns: &[Values<'a, T>; N], row: usize) -> [Option<T>; N] {
    columns.each_ref().map(|column| column.get(row))
}

/// A group of the nth match. In a pattern without groups, the whole match counts as the first.
fn find(matcher: &mut Matcher, text: &str, mut from: usize, n: usize, group: usize) -> Result<Option<Range<usize>>> {
    for _ in 1..n {
        if matcher.next(text, &mut from)?.is_none() {
            return Ok(None);
        }
    }
    let found = matcher.next(text, &mut from)?;
    match group == 0 || group == 1 && matcher.groups() == 0 {
        true => Ok(found),
        false => Ok(found.and_then(|found| matcher.capture(text, found).range(group))),
    }
}

fn substring(arguments: &Arguments) -> Result<ArrayRef> {
    let mut matchers = Matchers::new(Syntax::Postgres);
    arguments.map2(|text: &str, pattern| {
        Ok(find(matchers.get(pattern, Flags::default())?, text, 0, 1, 1)?.map(|found| &text[found]))
    })
}

fn similar_substring(arguments: &Arguments) -> Result<ArrayRef> {
    let is_constant = arguments.values[1..].iter().all(|value| value.is_constant);
    let rows = if is_constant { 1 } else { arguments.rows };
    let array = Arguments { values: &arguments.values[1..], rows, result: arguments.result }.map2(similar_to_escape)?;
    let values = [arguments.values[0].clone(), Argument { array, is_constant }];
    substring(&Arguments { values: &values, rows: arguments.rows, result: arguments.result })
}

fn count(arguments: &Arguments) -> Result<ArrayRef> {
    let mut matchers = Matchers::new(Syntax::Postgres);
    arguments.map4(|text, pattern, start, letters| {
        let mut from = start_offset(text, start)?;
        let matcher = matchers.get(pattern, flags(letters)?)?;
        let mut count = 0_i32;
        while matcher.next(text, &mut from)?.is_some() {
            count += 1;
        }
        Ok(count)
    })
}

/// A text, and what was found in it.
type Searched<'a> = (&'a str, Option<Range<usize>>);

/// The arguments that say which part of which match is wanted.
struct Search<'a> {
    texts: [Values<'a, &'a str>; 3],
    numbers: [Values<'a, i64>; 3],
    matchers: Matchers<'a>,
}

impl<'a> Search<'a> {
    /// The group's number follows the flags.
    fn new(arguments: &Arguments<'a>, flags_at: usize) -> Self {
        Self {
            texts: [0, 1, flags_at].map(|at| arguments.read(at)),
            numbers: [2, 3, flags_at + 1].map(|at| arguments.read(at)),
            matchers: Matchers::new(Syntax::Postgres),
        }
    }

    /// Gives nothing if an argument is NULL.
    fn run(&mut self, row: usize) -> Result<Option<Searched<'a>>> {
        let [Some(text), Some(pattern), Some(letters)] = at_row(&self.texts, row) else { return Ok(None) };
        let [Some(start), Some(n), Some(group)] = at_row(&self.numbers, row) else { return Ok(None) };
        let matcher = self.matchers.get(pattern, flags(letters)?)?;
        let found =
            find(matcher, text, start_offset(text, start)?, at_least(1, n, "n")?, at_least(0, group, "subexpr")?);
        Ok(Some((text, found?)))
    }
}

fn position<'a>(arguments: &Arguments<'a>, ends: Option<Values<'a, i64>>, flags_at: usize) -> Result<ArrayRef> {
    let mut search = Search::new(arguments, flags_at);
    arguments.by_row(|row| {
        let Some(end) = ends.as_ref().map_or(Some(0), |ends| ends.get(row)) else { return Ok(None) };
        let Some((text, found)) = search.run(row)? else { return Ok(None) };
        if !matches!(end, 0 | 1) {
            return Err(bad_argument(format!("the argument `endoption` must be 0 or 1, and is {end}")));
        }
        Ok(Some(found.map_or(0, |found| position_at(text, if end == 1 { found.end } else { found.start }))))
    })
}

fn nth(arguments: &Arguments) -> Result<ArrayRef> {
    let mut search = Search::new(arguments, 4);
    arguments.by_row(|row| Ok(search.run(row)?.and_then(|(text, found)| Some(&text[found?]))))
}

fn split(arguments: &Arguments) -> Result<ArrayRef> {
    let mut matchers = Matchers::new(Syntax::Postgres);
    let columns = [0, 1, 2].map(|at| arguments.read::<&str>(at));
    text_lists(arguments, |row, items| {
        let [Some(text), Some(pattern), Some(letters)] = at_row(&columns, row) else { return Ok(false) };
        let matcher = matchers.get(pattern, flags(letters)?)?;
        let mut from = 0;
        let mut part = 0;
        while let Some(found) = matcher.next(text, &mut from)? {
            // An empty match parts nothing at either end of the text, or right after another match.
            if found.start < text.len() && found.end > part {
                items.append_value(&text[part..found.start]);
                part = found.end;
            }
        }
        items.append_value(&text[part..]);
        Ok(true)
    })
}

fn replace(arguments: &Arguments) -> Result<ArrayRef> {
    replace_with(arguments, 3, |_, letters| Some((1, i64::from(!letters.contains('g')))))
}

fn replace_nth(arguments: &Arguments) -> Result<ArrayRef> {
    let [starts, counts] = [3, 4].map(|at| arguments.read::<i64>(at));
    replace_with(arguments, 5, |row, _| starts.get(row).zip(counts.get(row)))
}

/// Given a row and its flags, `choose` tells where to start and which match to replace, or 0 for all.
fn replace_with(
    arguments: &Arguments,
    flags_at: usize,
    choose: impl Fn(usize, &str) -> Option<(i64, i64)>,
) -> Result<ArrayRef> {
    let mut matchers = Matchers::new(Syntax::Postgres);
    let columns = [0, 1, 2, flags_at].map(|at| arguments.read::<&str>(at));
    written(arguments, |row, replaced| {
        let [Some(text), Some(pattern), Some(new), Some(letters)] = at_row(&columns, row) else { return Ok(false) };
        let Some((start, n)) = choose(row, letters) else { return Ok(false) };
        let mut from = start_offset(text, start)?;
        let n = at_least(0, n, "n")?;
        let matcher = matchers.get(pattern, Flags::default().with(letters.chars().filter(|&letter| letter != 'g'))?)?;
        let mut copied = 0;
        for ordinal in 1..=if n == 0 { usize::MAX } else { n } {
            let Some(found) = matcher.next(text, &mut from)? else { break };
            if ordinal < n {
                continue;
            }
            replaced.push_str(&text[copied..found.start]);
            copied = found.end;
            match new.contains('\\') {
                true => expand(replaced, new, &matcher.capture(text, found)),
                false => replaced.push_str(new),
            }
        }
        replaced.push_str(&text[copied..]);
        Ok(true)
    })
}

fn expand(replaced: &mut String, mut replacement: &str, groups: &Groups) {
    while let Some((plain, rest)) = replacement.split_once('\\') {
        let (meaning, length) = match rest.bytes().next() {
            Some(digit @ b'1'..=b'9') => (groups.text(usize::from(digit - b'0')), 1),
            Some(b'&') => (groups.text(0), 1),
            other => (Some("\\"), usize::from(other == Some(b'\\'))),
        };
        replaced.extend([plain, meaning.unwrap_or_default()]);
        replacement = &rest[length..];
    }
    replaced.push_str(replacement);
}

fn java_test(arguments: &Arguments) -> Result<ArrayRef> {
    let mut matchers = Matchers::new(Syntax::Java);
    arguments.map2(|text, pattern| Ok(matchers.get(pattern, Flags::default())?.is_match(text)))
}

fn java_extract(arguments: &Arguments) -> Result<ArrayRef> {
    let mut matchers = Matchers::new(Syntax::Java);
    arguments.map3(|text: &str, pattern, group: i64| {
        let matcher = matchers.get(pattern, Flags::default())?;
        let found = matcher.next(text, &mut 0)?.zip(usize::try_from(group).ok());
        Ok(found.and_then(|(found, group)| matcher.capture(text, found).text(group)))
    })
}
