//! The letters that change how a regular expression is read.

use crate::common::error::{Error, Result};
use crate::plan::functions::text::bad_argument;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Flags {
    pub ignores_case: bool,
    /// Whether `.` and `[^a]` refuse a newline.
    pub stops_at_newline: bool,
    /// Whether `^` and `$` match beside a newline.
    pub anchors_lines: bool,
    /// Whether white space and comments in the pattern are ignored.
    pub is_expanded: bool,
    pub is_literal: bool,
}

impl Flags {
    /// A later letter overrides an earlier one.
    pub(super) fn with(mut self, letters: impl IntoIterator<Item = char>) -> Result<Self> {
        for letter in letters {
            match letter {
                'i' | 'c' => self.ignores_case = letter == 'i',
                'x' | 't' => self.is_expanded = letter == 'x',
                'q' => self.is_literal = true,
                'm' | 'n' | 'p' | 's' | 'w' => {
                    self.stops_at_newline = matches!(letter, 'm' | 'n' | 'p');
                    self.anchors_lines = matches!(letter, 'm' | 'n' | 'w');
                }
                'b' | 'e' => return Err(Error::unsupported(format!("the flag {letter}, for POSIX's older syntax,"))),
                'g' => return Err(bad_argument("only regexp_replace takes the flag g")),
                _ => return Err(bad_argument(format!("a regular expression has no flag '{letter}'"))),
            }
        }
        Ok(self)
    }
}
