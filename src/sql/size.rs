//! Counts a long statement against the memory limit before it is parsed, and lets its parsing be cancelled.
//!
//! A syntax tree takes hundreds of times the memory of its text, and sqlparser's tokenizer cannot be stopped.

use super::lexer::{Lexeme, lex};
use crate::common::detached::run_detached;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text;
use crate::common::work::{Work, check_cancelled, count_until_done};

pub const MAX_STATEMENT_BYTES: usize = 16 << 20;
/// Up to here, a statement is parsed in milliseconds and a few megabytes.
const SHORT_BYTES: usize = 16 << 10;
/// A token's share of the tokens, the tree, and the values that an INSERT makes of it.
const TOKEN_BYTES: usize = 600;
/// Each character of white space is a token at first.
const SPACE_BYTES: usize = 100;
const TEXT_COPIES: usize = 6;
/// sqlparser makes a tree as deep as a chain of operators is long, and copies and drops it by recursion.
const MAX_CHAIN_TOKENS: usize = 100_000;

pub(super) fn too_long() -> Error {
    Error::new("the statement is longer than 16 MB").help("read large data from a file instead").of(SqlState::OverLimit)
}

/// Runs what cuts `sql` into tokens or parses it. For a long statement that is done on another thread, which a
/// cancelled statement leaves behind to finish.
pub(super) fn within_limits<T: Send + 'static>(sql: &str, parse: fn(&str) -> Result<T>) -> Result<T> {
    if sql.len() <= SHORT_BYTES {
        return parse(sql);
    }
    if sql.len() > MAX_STATEMENT_BYTES {
        return Err(too_long());
    }
    let bytes = parsed_bytes(sql)?;
    count_until_done(bytes).map_err(|_| too_large(bytes))?;
    let Some(work) = Work::current() else { return parse(sql) };
    let sql = sql.to_owned();
    run_detached("parser", work, move |_| parse(&sql), |()| {})
}

/// For a statement that would take so many bytes to plan.
pub fn too_large(bytes: usize) -> Error {
    Error::new(format!("out of memory: planning this statement would take {}", text::bytes(bytes as u64)))
        .help("send it in smaller parts, read large data from a file, or raise --memory-limit")
        .of(SqlState::OutOfMemory)
}

fn parsed_bytes(sql: &str) -> Result<usize> {
    let mut bytes = TEXT_COPIES * sql.len();
    // The tokens since the last comma at each open bracket, and the set operations, which no comma ends.
    let mut chain = 0;
    let mut chain_starts = Vec::new();
    let mut set_operations = 0;
    for (lexeme, range) in lex(sql) {
        check_cancelled()?;
        if lexeme == Lexeme::Space {
            bytes += SPACE_BYTES * range.len();
            continue;
        }
        bytes += TOKEN_BYTES;
        chain += 1;
        match &sql[range] {
            "(" | "[" | "{" => chain_starts.push(chain),
            ")" | "]" | "}" => chain = chain_starts.pop().unwrap_or(chain),
            "," => chain = chain_starts.last().copied().unwrap_or(0),
            word if ["UNION", "EXCEPT", "INTERSECT", "MINUS"].iter().any(|own| own.eq_ignore_ascii_case(word)) => {
                set_operations += 1;
            }
            _ => {}
        }
        if chain + set_operations > MAX_CHAIN_TOKENS {
            let error =
                Error::new(format!("the statement runs on for more than {MAX_CHAIN_TOKENS} tokens without a comma"));
            return Err(error.help("a long run of ORs can be written as IN (...)").of(SqlState::OverLimit));
        }
    }
    Ok(bytes)
}
