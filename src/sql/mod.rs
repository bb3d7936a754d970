//! Text to [`Statement`]: sqlparser for queries, and our own grammar around them.

mod lexer;
mod parser;
mod statement;
mod streaming;

pub use lexer::{Lexeme, lex, split_statements};
pub use parser::{parse, parse_expression, parse_query};
pub use statement::*;
pub use streaming::{AS_OF, TABLE_FUNCTIONS, WITHIN};
