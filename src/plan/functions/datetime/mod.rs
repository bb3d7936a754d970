//! The operators and functions of dates, times, timestamps and intervals.
//!
//! The session's zone is UTC, so one kernel serves a TIMESTAMP and a TIMESTAMPTZ alike.

mod construct;
mod epoch;
mod extract;
mod formatting;
mod operators;
mod pattern;
mod periods;
mod truncate;
mod zones;

use super::overload::{Operand, Overload};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;

const TIMESTAMPS: [&str; 2] = ["timestamp", "timestamptz"];

pub(super) fn overloads() -> Vec<Overload> {
    let groups = [
        operators::overloads(),
        extract::overloads(),
        truncate::overloads(),
        zones::overloads(),
        construct::overloads(),
        periods::overloads(),
        formatting::overloads(),
        epoch::overloads(),
    ];
    groups.into_iter().flatten().collect()
}

/// What a unit, a zone or a pattern means. It is worked out again only when a row has another text than the last.
struct Memo<'a, T>(Option<(&'a str, T)>);

impl<'a, T> Memo<'a, T> {
    fn new() -> Self {
        Self(None)
    }

    #[inline]
    fn get(&mut self, text: &'a str, interpret: impl FnOnce(&str) -> Result<T>) -> Result<&T> {
        self.0.take_if(|(last, _)| !std::ptr::eq(*last, text) && *last != text);
        Ok(match &mut self.0 {
            Some((_, meaning)) => meaning,
            empty => &empty.insert((text, interpret(text)?)).1,
        })
    }
}

fn constant_text<'a>(operand: &Operand<'a>) -> Option<&'a str> {
    operand.constant?.try_as_str()?
}

fn unknown_unit(word: &str) -> Error {
    Error::new(format!("'{}' is not a unit of time", shorten(word, 40))).of(SqlState::BadSetting)
}
