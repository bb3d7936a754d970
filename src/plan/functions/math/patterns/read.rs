//! Reads a number by a pattern.
//!
//! As in PostgreSQL, it is lenient: each digit of the pattern takes one character, and drops it if it is no digit.

use super::pattern::{Anchored, Item, Pattern};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;

struct Scanner<'a> {
    rest: &'a str,
    pattern: &'a Pattern,
    places_sign: bool,
    sign: Option<char>,
    whole: String,
    /// There is one once the point has been read.
    fraction: Option<String>,
}

impl Scanner<'_> {
    /// Takes the next character, if it is wanted.
    fn take(&mut self, is_wanted: impl Fn(char) -> bool) -> Option<char> {
        let next = self.rest.chars().next().filter(|&next| is_wanted(next))?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn skip_symbol(&mut self) {
        self.take(|next| !next.is_ascii_digit() && !".,+-".contains(next));
    }

    fn has_digits(&self) -> bool {
        !self.whole.is_empty() || self.fraction.as_ref().is_some_and(|fraction| !fraction.is_empty())
    }

    /// For a digit or the point of the pattern.
    fn position(&mut self, item: Item) {
        let is_sign = |next| matches!(next, '+' | '-');
        let anchored = self.pattern.anchored;
        self.take(|next| next == ' ');
        if self.sign.is_none() && item != Item::Point && !self.has_digits() {
            self.sign = self.take(|next| is_sign(next) || next == '<' && anchored == Anchored::Brackets);
        }
        let Some(next) = self.take(|_| true) else { return };
        let is_kept = match (next, &mut self.fraction) {
            ('0'..='9', Some(fraction)) if Some(fraction.len()) == self.pattern.places => return,
            ('0'..='9', fraction) => {
                fraction.as_mut().unwrap_or(&mut self.whole).push(next);
                true
            }
            ('.', fraction @ None) if self.pattern.places.is_some() => {
                *fraction = Some(String::new());
                true
            }
            _ => false,
        };
        if self.sign.is_none() && self.has_digits() {
            self.sign = match anchored {
                Anchored::Sign(_) | Anchored::TrailingSign if is_kept => self.take(is_sign),
                _ => Some(next).filter(|&next| self.places_sign && is_sign(next)),
            };
        }
    }
}

/// The number as a plain numeral. An empty pattern gives none.
pub(super) fn read(text: &str, pattern: &Pattern) -> Result<Option<String>> {
    if pattern.is_empty {
        return Ok(None);
    }
    if pattern.is_scientific || pattern.is_roman() {
        return Err(Error::unsupported(format!("to_number with {}", if pattern.is_roman() { "RN" } else { "EEEE" })));
    }
    let places_sign = pattern.places_sign();
    let mut scanner = Scanner { rest: text, pattern, places_sign, sign: None, whole: String::new(), fraction: None };
    for &item in &pattern.items {
        match item {
            Item::Digit { .. } | Item::Point => scanner.position(item),
            Item::Separator if pattern.is_compact => {}
            Item::Separator => _ = scanner.take(|next| next == ','),
            Item::Sign { minus, plus } => match scanner.take(|next| next == '-' && minus || next == '+' && plus) {
                None => scanner.skip_symbol(),
                sign => scanner.sign = sign,
            },
            Item::Currency => scanner.skip_symbol(),
            Item::Ordinal { .. } if pattern.places.is_none() => {
                scanner.skip_symbol();
                scanner.skip_symbol();
            }
            Item::Ordinal { .. } | Item::Roman { .. } => {}
            Item::Literal(_) => _ = scanner.take(|_| true),
        }
    }
    let shift = pattern.shift.unwrap_or(0);
    if !scanner.has_digits() {
        return Err(
            Error::new(format!("'{}' has no number where the pattern does", shorten(text, 40))).of(SqlState::BadText)
        );
    }
    if scanner.whole.trim_start_matches('0').len() > pattern.whole + shift {
        return Err(
            Error::new(format!("'{}' has more digits than the pattern", shorten(text, 40))).of(SqlState::Overflow)
        );
    }
    let sign = if matches!(scanner.sign, Some('-' | '<')) { "-" } else { "" };
    Ok(Some(format!("{sign}{}.{}e-{shift}", scanner.whole, scanner.fraction.unwrap_or_default())))
}
