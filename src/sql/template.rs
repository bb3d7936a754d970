//! A statement with parameters (`$1`, `$2`, ...), which are filled in as literals.
//!
//! They are found by the tokenizer that parses the result, so the two cannot disagree on what is inside quotes.

use std::ops::Range;

use sqlparser::ast::{Expr, Value, ValueWithSpan};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

use super::size::{MAX_STATEMENT_BYTES, too_long, within_limits};
use crate::error::{Error, Result};
use crate::sqlstate::SqlState;

pub struct Template {
    pub text: String,
    /// Where each parameter stands, and its number from 0.
    places: Vec<(Range<usize>, usize)>,
}

/// Which parameter a placeholder names, from 0.
pub fn parameter_number(placeholder: &str) -> Option<usize> {
    usize::from(placeholder.strip_prefix('$')?.parse::<u16>().ok()?).checked_sub(1)
}

/// Which parameter an expression is, if it is nothing more.
pub fn parameter_in(expr: &Expr) -> Option<usize> {
    match expr {
        Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) => parameter_number(name),
        Expr::Nested(inner) => parameter_in(inner),
        _ => None,
    }
}

/// Each character's place as the tokenizer counts it, and its offset in bytes.
pub fn locations(sql: &str) -> impl Iterator<Item = (Location, usize)> {
    sql.char_indices().scan(Location::new(1, 1), |next, (offset, character)| {
        let after = match character {
            '\n' => Location::new(next.line + 1, 1),
            _ => Location::new(next.line, next.column + 1),
        };
        Some((std::mem::replace(next, after), offset))
    })
}

impl Template {
    /// Text that cannot be cut into tokens has no parameters, and fails when it is run.
    pub fn new(text: String) -> Result<Self> {
        let places = if text.contains('$') { within_limits(&text, Self::places)? } else { Vec::new() };
        Ok(Self { text, places })
    }

    fn places(text: &str) -> Result<Vec<(Range<usize>, usize)>> {
        let (mut characters, mut places) = (locations(text), Vec::new());
        for token in Tokenizer::new(&GenericDialect, text).tokenize_with_location().unwrap_or_default() {
            let Token::Placeholder(name) = &token.token else { continue };
            let start = characters.find(|(location, _)| *location == token.span.start).map(|(_, offset)| offset);
            match start.filter(|&start| text[start..].starts_with(name)).zip(parameter_number(name)) {
                Some((start, number)) => places.push((start..start + name.len(), number)),
                None => {
                    let error = Error::new(format!("there is no parameter {name}")).of(SqlState::UnknownParameter);
                    return Err(error.help("parameters are written $1, $2 and so on"));
                }
            }
        }
        Ok(places)
    }

    /// The highest number that a parameter has.
    pub fn parameters(&self) -> usize {
        self.places.iter().map(|(_, number)| number + 1).max().unwrap_or(0)
    }

    /// There must be a literal for every parameter.
    pub fn fill(&self, literals: &[String]) -> Result<String> {
        let (mut filled, mut copied) = (String::new(), 0);
        for (place, number) in &self.places {
            filled.extend([&self.text[copied..place.start], " ", &literals[*number], " "]);
            copied = place.end;
            if filled.len() > MAX_STATEMENT_BYTES {
                return Err(too_long());
            }
        }
        Ok(filled + &self.text[copied..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_outside_quotes_and_comments_is_filled_in() {
        let sql = "SELECT 'é$1', \"$2\", $$ $1 $$, /* $1 */ $2::int -- $1\n,\r\n $1,$1";
        let template = Template::new(sql.into()).unwrap();
        assert_eq!(template.parameters(), 2);
        assert_eq!(
            template.fill(&["a".into(), "b".into()]).unwrap(),
            "SELECT 'é$1', \"$2\", $$ $1 $$, /* $1 */  b ::int -- $1\n,\r\n  a , a "
        );
    }
}
