//! Text to [`Statement`]: sqlparser for queries, and our own grammar around them.

mod alter;
mod calls;
mod client;
mod columns;
mod dialect;
mod digest;
mod function;
mod index;
mod keywords;
mod lexer;
mod names;
mod operators;
mod parser;
mod schemas;
mod size;
mod statement;
mod streaming;
mod template;
mod view_text;

pub use alter::{Alter, NewName, Rename};
pub use calls::{BETWEEN_SYMMETRIC, function_name, plain_arguments, plain_values, unbracketed};
pub use client::{ClientStatement, Fetch};
pub use dialect::Operators;
pub use digest::digest;
pub use function::{SqlFunction, function_key};
pub use lexer::{Lexeme, all_statements, lex, split_statements};
pub use names::{KEYWORDS, QualifiedName, quoted, split_names};
pub use parser::{parse, parse_expression, parse_query, parse_with, select_all_of};
pub use schemas::*;
pub use size::{MAX_STATEMENT_BYTES, too_large};
pub use statement::*;
pub use streaming::{AS_OF, PARTITION_BY, TABLE_FUNCTIONS, WITHIN};
pub use template::{Literal, Template, locations, parameter_in, parameter_number};
pub use view_text::query_text;
