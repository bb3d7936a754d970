//! Text to [`Statement`]: sqlparser for queries, and our own grammar around them.

mod lexer;
mod parser;
mod statement;

pub use lexer::{Lexeme, lex, split_statements};
pub use parser::{parse, parse_query};
pub use statement::*;
