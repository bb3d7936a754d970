//! Compiles regular expressions, and finds the matches that PostgreSQL would.
//!
//! The regex crate takes the first alternative that matches: `a|ab` finds `a` in `ab`. PostgreSQL takes the longest
//! match that begins there or, if the pattern's first quantifier is lazy, the shortest. So where the two could differ,
//! a second search, anchored where the first found a match, finds its end.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use regex_automata::meta::{BuildError, Regex};
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input, MatchKind};

use super::flags::Flags;
use super::syntax::{Preference, invalid, translate};
use crate::common::error::{Error, Result};
use crate::common::work::check_cancelled;

/// In a longer text, each of many searches can take a while.
const SHORT_TEXT_BYTES: usize = 1024;
/// No query is charged for what a thread keeps, so it keeps few patterns, and only small ones.
const KEPT_PATTERNS: usize = 8;
const KEPT_PATTERN_BYTES: usize = 128 << 10;

pub(super) struct Matcher {
    first: Regex,
    source: String,
    preference: Option<Preference>,
    /// It goes on past a match. It is compiled when it is first needed, which for `~` is never.
    exhaustive: Option<Regex>,
    captures: Captures,
}

fn compile(source: &str, kind: MatchKind) -> Result<Regex> {
    let explain = |error: BuildError| match error.syntax_error() {
        // Its last line says what is wrong, and those before it draw the translated pattern.
        Some(syntax) => invalid(syntax.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")),
        None => invalid("it is too large"),
    };
    Regex::builder().configure(Regex::config().match_kind(kind)).build(source).map_err(explain)
}

impl Matcher {
    fn new(source: String, preference: Option<Preference>) -> Result<Self> {
        let first = compile(&source, MatchKind::LeftmostFirst)?;
        Ok(Self { captures: first.create_captures(), first, source, preference, exhaustive: None })
    }

    fn of(syntax: Syntax, pattern: &str, flags: Flags) -> Result<Self> {
        let kept = KEPT.with_borrow_mut(|kept| {
            let at = kept.iter().position(|(own, _)| (own.0, &*own.1, own.2) == (syntax, pattern, flags))?;
            Some(kept.remove(at).1)
        });
        match (kept, syntax) {
            (Some(matcher), _) => Ok(matcher),
            (None, Syntax::Postgres) => Self::postgres(pattern, flags),
            (None, Syntax::Java) => Self::java(pattern),
        }
    }

    fn postgres(pattern: &str, flags: Flags) -> Result<Self> {
        let translation = translate(pattern, flags)?;
        Self::new(translation.source, translation.preference)
    }

    /// Flink's patterns are Java's. The regex crate reads and matches those alike, but for classes that Java keeps to
    /// ASCII.
    fn java(pattern: &str) -> Result<Self> {
        let mut source = String::new();
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            let escaped = if character == '\\' { characters.next() } else { None };
            match escaped {
                Some('d') => source.push_str("[[:digit:]]"),
                Some('D') => source.push_str("[[:^digit:]]"),
                Some('s') => source.push_str("[[:space:]]"),
                Some('S') => source.push_str("[[:^space:]]"),
                Some('w') => source.push_str("[[:word:]]"),
                Some('W') => source.push_str("[[:^word:]]"),
                Some(bracket @ ('<' | '>')) => source.push(bracket),
                _ => source.extend([character].into_iter().chain(escaped)),
            }
        }
        Self::new(source, None)
    }

    pub(super) fn is_match(&self, text: &str) -> bool {
        self.first.is_match(text)
    }

    /// How many capturing groups it has.
    pub(super) fn groups(&self) -> usize {
        self.first.captures_len() - 1
    }

    /// Finds the first match at or after the byte `from`, and moves that on to where the next is to be sought.
    pub(super) fn next(&mut self, text: &str, from: &mut usize) -> Result<Option<Range<usize>>> {
        if *from > text.len() {
            return Ok(None);
        }
        if text.len() > SHORT_TEXT_BYTES {
            check_cancelled()?;
        }
        let Some(first) = self.first.search(&Input::new(text).range(*from..)) else { return Ok(None) };
        let mut found = first.range();
        if let Some(preference) = self.preference {
            let rest = Input::new(text).range(found.start..).anchored(Anchored::Yes);
            let end = self.regex_for_ends()?.search_half(&rest.earliest(preference == Preference::Shortest));
            found.end = end.ok_or_else(|| Error::internal("a match was not found again"))?.offset();
        }
        *from = if found.is_empty() { text.ceil_char_boundary(found.end + 1).max(found.end + 1) } else { found.end };
        Ok(Some(found))
    }

    fn regex_for_ends(&mut self) -> Result<&Regex> {
        Ok(match &mut self.exhaustive {
            Some(exhaustive) => exhaustive,
            absent => absent.insert(compile(&self.source, MatchKind::All)?),
        })
    }

    /// Finds the groups of a match that [`Self::next`] gave.
    pub(super) fn capture<'t>(&mut self, text: &'t str, found: Range<usize>) -> Groups<'_, 't> {
        let input = Input::new(text).range(found).anchored(Anchored::Yes);
        self.exhaustive.as_ref().unwrap_or(&self.first).search_captures(&input, &mut self.captures);
        Groups { captures: &self.captures, text }
    }
}

pub(super) struct Groups<'m, 't> {
    captures: &'m Captures,
    text: &'t str,
}

impl<'t> Groups<'_, 't> {
    /// Group 0 is the whole match.
    pub(super) fn range(&self, group: usize) -> Option<Range<usize>> {
        (group < self.captures.group_len()).then(|| self.captures.get_group(group))?.map(|span| span.range())
    }

    pub(super) fn text(&self, group: usize) -> Option<&'t str> {
        self.range(group).map(|range| &self.text[range])
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Postgres,
    Java,
}

type Source = (Syntax, String, Flags);

thread_local! {
    /// From one batch to the next, since compiling takes as long as matching a thousand rows. The latest is last.
    static KEPT: RefCell<Vec<(Source, Matcher)>> = const { RefCell::new(Vec::new()) };
}

/// The patterns of one call, each compiled once.
pub(super) struct Matchers<'a> {
    syntax: Syntax,
    matchers: Vec<Matcher>,
    known: HashMap<(&'a str, Flags), usize>,
    last: Option<(&'a str, Flags, usize)>,
}

impl Drop for Matchers<'_> {
    fn drop(&mut self) {
        let Some((pattern, flags, at)) = self.last else { return };
        let matcher = self.matchers.swap_remove(at);
        if pattern.len() + matcher.first.memory_usage() <= KEPT_PATTERN_BYTES {
            KEPT.with_borrow_mut(|kept| {
                kept.push(((self.syntax, pattern.into(), flags), matcher));
                kept.drain(..kept.len().saturating_sub(KEPT_PATTERNS));
            });
        }
    }
}

impl<'a> Matchers<'a> {
    pub(super) fn new(syntax: Syntax) -> Self {
        Self { syntax, matchers: Vec::new(), known: HashMap::new(), last: None }
    }

    pub(super) fn get(&mut self, pattern: &'a str, flags: Flags) -> Result<&mut Matcher> {
        let at = match self.last {
            Some((last, own, at)) if std::ptr::eq(last, pattern) && own == flags => at,
            _ => match self.known.entry((pattern, flags)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    self.matchers.push(Matcher::of(self.syntax, pattern, flags)?);
                    *new.insert(self.matchers.len() - 1)
                }
            },
        };
        self.last = Some((pattern, flags, at));
        Ok(&mut self.matchers[at])
    }
}
