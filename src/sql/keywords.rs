//! Words that sqlparser reserves for other dialects' clauses, and that are plain names in PostgreSQL.

use sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Whether such a word is a name, by the token after it.
pub(super) fn is_name(word: Keyword, next: &Token) -> bool {
    use Keyword::*;
    let following = if let Token::Word(next) = next { next.keyword } else { NoKeyword };
    let opens = *next == Token::LParen;
    match word {
        EXPLAIN | OPEN | OUTPUT | TOP | VALUES | VIEW => true,
        CLUSTER | CONNECT | DISTRIBUTE | SORT => following != BY && !opens,
        START => following != WITH,
        EXCLUDE | PIVOT | UNPIVOT => !opens && !matches!(following, INCLUDE | EXCLUDE),
        MINUS => !opens && !matches!(following, ALL | DISTINCT | SELECT | VALUES | WITH),
        FORMAT | SAMPLE | SETTINGS => match next {
            Token::Word(_) => RESERVED_FOR_TABLE_ALIAS.contains(&following),
            other => !opens && !matches!(other, Token::Number(..)),
        },
        _ => false,
    }
}

/// No dialect is asked about the TOP of `SELECT TOP 10`.
pub(super) fn free_top(tokens: &mut [TokenWithSpan]) {
    for at in 0..tokens.len() {
        let has_count = tokens.get(at + 1).is_some_and(|next| matches!(next.token, Token::Number(..) | Token::LParen));
        if let Token::Word(word) = &mut tokens[at].token
            && word.keyword == Keyword::TOP
            && !has_count
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}
