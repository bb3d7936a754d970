//! A statement with parameters (`$1`, `$2`, ...), which are filled in as literals.
//!
//! They are found by the tokenizer that parses the result, so the two cannot disagree on what is inside quotes.

use std::ops::Range;

use arrow::datatypes::DataType;
use sqlparser::ast::{Expr, Value, ValueWithSpan};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

use super::size::{MAX_STATEMENT_BYTES, too_long, within_limits};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::types::sql_name;

pub struct Template {
    pub text: String,
    places: Vec<Place>,
}

struct Place {
    range: Range<usize>,
    /// Which parameter stands there, from 0.
    number: usize,
    takes: Takes,
}

/// What the grammar allows in a place.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Expression,
    /// A number or a quoted text, as an option's value or `FETCH FIRST` does.
    Token,
    /// After FROM, a quoted text may name a file.
    PathOrExpression,
}

/// A parameter's value.
pub struct Literal {
    /// None for NULL.
    pub text: Option<String>,
    /// Without one, it has whatever type its place asks for.
    pub data_type: Option<DataType>,
}

impl Literal {
    /// An expression is a cast in brackets, so that it keeps its type and is never taken for a column's position.
    fn sql(&self, takes: Takes) -> String {
        let quoted = self.text.as_ref().map_or("NULL".into(), |text| format!("'{}'", text.replace('\'', "''")));
        let Some(data_type) = &self.data_type else { return quoted };
        let count = self.text.as_ref().filter(|_| data_type.is_numeric()).and_then(|text| text.parse::<u64>().ok());
        match takes {
            Takes::Token => count.map_or(quoted, |count| count.to_string()),
            Takes::PathOrExpression if *data_type == DataType::Utf8 => quoted,
            _ => format!("({quoted}::{})", sql_name(data_type)),
        }
    }
}

/// Follows a statement's tokens, to tell what can come next.
#[derive(Default)]
struct Position {
    /// The first token and the last, in upper case, if they are words.
    first: String,
    last: String,
    depth: isize,
    /// Whether it is in a list of options, or past the query of a COPY.
    is_in_options: bool,
}

impl Position {
    fn pass(&mut self, token: &Token) {
        let word = if let Token::Word(word) = token { word.to_string().to_ascii_uppercase() } else { String::new() };
        match token {
            Token::Whitespace(_) => return,
            Token::LParen => {
                self.depth += 1;
                self.is_in_options |= self.last == "WITH";
            }
            Token::RParen => {
                self.depth -= 1;
                self.is_in_options = false;
            }
            _ => self.is_in_options |= self.first == "COPY" && self.depth == 0 && word == "TO",
        }
        if self.first.is_empty() {
            self.first.clone_from(&word);
        }
        self.last = word;
    }

    fn takes(&self) -> Takes {
        match (self.first.as_str(), self.last.as_str()) {
            _ if self.is_in_options => Takes::Token,
            ("DESCRIBE" | "FETCH" | "MOVE" | "SET", _) => Takes::Token,
            (_, "ESCAPE" | "FIRST" | "INTERVAL" | "NEXT" | "WITHIN") => Takes::Token,
            (_, "FROM" | "JOIN") => Takes::PathOrExpression,
            _ => Takes::Expression,
        }
    }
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

    fn places(text: &str) -> Result<Vec<Place>> {
        let (mut characters, mut places) = (locations(text), Vec::new());
        let mut position = Position::default();
        for token in Tokenizer::new(&GenericDialect, text).tokenize_with_location().unwrap_or_default() {
            let takes = position.takes();
            position.pass(&token.token);
            // A `?` after a value is JSON's operator.
            let Token::Placeholder(name) = &token.token else { continue };
            if name == "?" {
                continue;
            }
            let start = characters.find(|(location, _)| *location == token.span.start).map(|(_, offset)| offset);
            match start.filter(|&start| text[start..].starts_with(name)).zip(parameter_number(name)) {
                Some((start, number)) => places.push(Place { range: start..start + name.len(), number, takes }),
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
        self.places.iter().map(|place| place.number + 1).max().unwrap_or(0)
    }

    /// Whether [`fill`](Self::fill) would make each parameter an expression with a type.
    pub fn takes_as_values(&self, literals: &[Literal]) -> bool {
        self.places.iter().all(|place| match (place.takes, &literals[place.number].data_type) {
            (_, None) | (Takes::Token, _) | (Takes::PathOrExpression, Some(DataType::Utf8)) => false,
            (Takes::Expression | Takes::PathOrExpression, Some(_)) => true,
        })
    }

    /// There must be a literal for every parameter.
    pub fn fill(&self, literals: &[Literal]) -> Result<String> {
        self.fill_some(|number| Some(&literals[number]))
    }

    /// Leaves as it is each parameter that has no literal.
    pub fn fill_some<'a>(&self, literal_of: impl Fn(usize) -> Option<&'a Literal>) -> Result<String> {
        let (mut filled, mut copied) = (String::new(), 0);
        for Place { range, number, takes } in &self.places {
            let Some(literal) = literal_of(*number) else { continue };
            filled.extend([&self.text[copied..range.start], " ", &literal.sql(*takes), " "]);
            copied = range.end;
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
            template.fill(&["a", "b"].map(|text| Literal { text: Some(text.into()), data_type: None })).unwrap(),
            "SELECT 'é$1', \"$2\", $$ $1 $$, /* $1 */  'b' ::int -- $1\n,\r\n  'a' , 'a' "
        );
    }
}
