//! The templates of `format`, such as `%s is %2$-10L`. They are read to cost a call, and again to run it.

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

pub(super) enum Piece<'a> {
    Text(&'a str),
    Field(Field),
}

/// Arguments are numbered from 1, since the template is the one before them.
pub(super) struct Field {
    pub argument: usize,
    pub width: Width,
    pub is_left_aligned: bool,
    pub style: Style,
}

#[derive(Clone, Copy)]
pub(super) enum Width {
    Fixed(usize),
    Argument(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Style {
    Plain,
    Identifier,
    Literal,
}

fn bad_template(message: impl Into<String>) -> Error {
    Error::new(message).of(SqlState::BadSetting)
}

/// Hands each piece to `visit`. `given` is how many arguments follow the template.
pub(super) fn read<'a>(template: &'a str, given: usize, mut visit: impl FnMut(Piece<'a>) -> Result<()>) -> Result<()> {
    let mut reader = TemplateReader { rest: template, last: 0, given };
    while let Some((text, rest)) = reader.rest.split_once('%') {
        visit(Piece::Text(text))?;
        reader.rest = rest;
        visit(if reader.skip('%') { Piece::Text("%") } else { Piece::Field(reader.field()?) })?;
    }
    visit(Piece::Text(reader.rest))
}

/// A width that is an argument, from its text. A negative one aligns to the left.
pub(super) fn width(text: &str) -> Result<i32> {
    text.trim_ascii().parse().map_err(|_| bad_template("a width in format must be an INT"))
}

struct TemplateReader<'a> {
    rest: &'a str,
    /// The argument that was taken last.
    last: usize,
    given: usize,
}

impl TemplateReader<'_> {
    fn skip(&mut self, expected: char) -> bool {
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<Option<usize>> {
        let digits;
        (digits, self.rest) = self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
        match digits.parse::<i32>() {
            Ok(number) => Ok(Some(number as usize)),
            Err(_) if digits.is_empty() => Ok(None),
            Err(_) => Err(bad_template("a number in the template of format is too large")),
        }
    }

    /// Reads `2$`, if such a thing comes next.
    fn position(&mut self) -> Result<Option<usize>> {
        let start = self.rest;
        let position = self.number()?.filter(|_| self.skip('$'));
        if position.is_none() {
            self.rest = start;
        }
        Ok(position)
    }

    fn take(&mut self, position: Option<usize>) -> Result<usize> {
        self.last = position.unwrap_or(self.last + 1);
        match self.last {
            0 => Err(bad_template("the arguments of format are numbered from 1")),
            last if last > self.given => Err(bad_template("format has too few arguments for its template")),
            last => Ok(last),
        }
    }

    fn field(&mut self) -> Result<Field> {
        let position = self.position()?;
        let is_left_aligned = self.rest.starts_with('-');
        self.rest = self.rest.trim_start_matches('-');
        let width = match self.skip('*') {
            true => Width::Argument(self.position().and_then(|position| self.take(position))?),
            false => Width::Fixed(self.number()?.unwrap_or(0)),
        };
        let style = match self.rest.chars().next() {
            Some('s') => Style::Plain,
            Some('I') => Style::Identifier,
            Some('L') => Style::Literal,
            _ => return Err(bad_template("a % in format must lead to s, I or L").help("write %% for a per cent sign")),
        };
        self.rest = &self.rest[1..];
        Ok(Field { argument: self.take(position)?, width, is_left_aligned, style })
    }
}
