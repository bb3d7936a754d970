//! Rewrites the streaming clauses, which sqlparser does not know, as tokens that it does.
//!
//! | written | parsed as |
//! | --- | --- |
//! | `JOIN p WITHIN 1 HOUR` | `JOIN (p CROSS JOIN "$within"(INTERVAL '1 HOUR'))` |
//! | `r FOR SYSTEM_TIME AS OF t` | `"$as_of"(r, t)` |
//! | `TABLE(TUMBLE(TABLE s, ...))` | `TUMBLE(s, ...)` |
//! | `SESSION(s PARTITION BY k, ...)` | `SESSION(s, "$partition_by"(k), ...)` |
//! | `ASOF LEFT JOIN` | `GLOBAL LEFT JOIN` |

use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Whitespace};

use super::dialect::{Operators, check_not_stopped, parser_of};
use super::parser::word;
use crate::common::error::{Error, Result};
use crate::common::work::check_cancelled;

pub const WITHIN: &str = "$within";
pub const AS_OF: &str = "$as_of";
pub const PARTITION_BY: &str = "$partition_by";
/// The functions of a table that FROM can call.
pub const TABLE_FUNCTIONS: [&str; 7] = ["TUMBLE", "HOP", "CUMULATE", "SESSION", "TUMBLE_ROWS", "HOP_ROWS", "RECENT"];

type Tokens = Vec<TokenWithSpan>;

/// Drops spaces and comments, except the hints that follow a SELECT.
pub(super) fn drop_whitespace(mut tokens: Tokens) -> Result<Tokens> {
    let is_hint = |token: &TokenWithSpan| match &token.token {
        Token::Whitespace(Whitespace::MultiLineComment(text)) => text.starts_with('+'),
        _ => false,
    };
    tokens.retain(|token| is_hint(token) || !matches!(token.token, Token::Whitespace(_)));
    match (0..tokens.len()).find(|&at| is_hint(&tokens[at]) && (at == 0 || word(&tokens[at - 1]) != "SELECT")) {
        Some(at) => Err(Error::new("a hint belongs right after SELECT").at(tokens[at].span)),
        None => Ok(tokens),
    }
}

/// Also removes EMIT CHANGES, and tells where it stood.
pub(super) fn rewrite_clauses(tokens: &mut Tokens) -> Result<Option<Span>> {
    let (mut at, mut emit) = (0, None);
    while at + 1 < tokens.len() {
        check_cancelled()?;
        let span = tokens[at].span.union(&tokens[at + 1].span);
        let is_amount = matches!(tokens[at + 1].token, Token::Number(..) | Token::SingleQuotedString(_));
        match (word(&tokens[at]).as_str(), word(&tokens[at + 1]).as_str()) {
            ("EMIT", "CHANGES") if emit.is_none() && is_in_outermost_query(tokens, at) => {
                tokens.drain(at..at + 2);
                emit = Some(span);
                continue;
            }
            ("EMIT", "CHANGES") => return Err(Error::new("EMIT CHANGES belongs at the end of a SELECT").at(span)),
            ("EMIT", "FINAL") => {
                let error = Error::unsupported("EMIT FINAL").at(span);
                return Err(error.help("an aggregate over TUMBLE or HOP gives only its final rows anyway"));
            }
            ("GLOBAL", "JOIN" | "INNER" | "LEFT" | "RIGHT" | "FULL" | "CROSS") => {
                tokens.remove(at);
                continue;
            }
            ("ASOF", "JOIN" | "INNER" | "LEFT" | "RIGHT" | "FULL") => tokens[at].token = Token::make_keyword("GLOBAL"),
            ("SESSION", _) if tokens[at + 1].token == Token::LParen => rewrite_partition_by(tokens, at + 1),
            ("ROW" | "PRECEDING" | "FOLLOWING", "EXCLUDE")
                if tokens
                    .get(at + 2)
                    .is_some_and(|next| ["CURRENT", "GROUP", "TIES", "NO"].contains(&word(next).as_str())) =>
            {
                return Err(Error::unsupported("EXCLUDE in a frame").at(tokens[at + 1].span));
            }
            ("FOR", "SYSTEM_TIME") => rewrite_as_of(tokens, at)?,
            ("WITHIN", next) if next == "INTERVAL" || is_amount => rewrite_within(tokens, at)?,
            ("TABLE", _) if is_table_function(tokens, at + 2) && tokens[at + 1].token == Token::LParen => {
                let close =
                    closing(tokens, at + 1).ok_or_else(|| Error::new("this bracket is never closed").at(span))?;
                tokens.remove(close);
                tokens.drain(at..at + 2);
                continue;
            }
            ("TABLE", _) if at >= 2 && (is_table_function(tokens, at - 2) || tokens[at - 1].token == Token::RArrow) => {
                tokens.remove(at);
                continue;
            }
            _ => {}
        }
        at += 1;
    }
    Ok(emit)
}

/// COPY has its query in brackets.
fn is_in_outermost_query(tokens: &Tokens, at: usize) -> bool {
    tokens[..at].iter().map(nesting).sum::<i64>() == i64::from(word(&tokens[0]) == "COPY")
}

fn nesting(token: &TokenWithSpan) -> i64 {
    i64::from(token.token == Token::LParen) - i64::from(token.token == Token::RParen)
}

fn is_table_function(tokens: &Tokens, at: usize) -> bool {
    tokens.get(at + 1).is_some_and(|next| next.token == Token::LParen)
        && TABLE_FUNCTIONS.contains(&word(&tokens[at]).as_str())
}

fn closing(tokens: &Tokens, open: usize) -> Option<usize> {
    let mut depth = 0;
    (open..tokens.len()).find(|&at| {
        depth += nesting(&tokens[at]);
        depth == 0
    })
}

fn spanned(tokens: impl IntoIterator<Item = Token>, span: Span) -> Tokens {
    tokens.into_iter().map(|token| TokenWithSpan::new(token, span)).collect()
}

/// Its keys end where the time's argument starts.
fn rewrite_partition_by(tokens: &mut Tokens, open: usize) {
    let mut depth = 0;
    let own: Vec<usize> = (open..closing(tokens, open).unwrap_or(open))
        .filter(|&at| {
            depth += nesting(&tokens[at]);
            depth == 1
        })
        .collect();
    let start = own.iter().copied().find(|&at| word(&tokens[at]) == "PARTITION" && word(&tokens[at + 1]) == "BY");
    let is_end = |&at: &usize| {
        tokens[at].token == Token::Comma && ["DESCRIPTOR", "TIMECOL"].contains(&word(&tokens[at + 1]).as_str())
    };
    if let Some((start, end)) = start.zip(own.iter().copied().find(is_end)).filter(|(start, end)| start < end) {
        let span = tokens[start].span;
        tokens.insert(end, TokenWithSpan::new(Token::RParen, span));
        tokens.splice(
            start..start + 2,
            spanned([Token::Comma, Token::make_word(PARTITION_BY, Some('"')), Token::LParen], span),
        );
    }
}

fn rewrite_as_of(tokens: &mut Tokens, at: usize) -> Result<()> {
    let span = tokens[at].span.union(&tokens[at + 1].span);
    let malformed = || Error::new("write the clause as: JOIN name FOR SYSTEM_TIME AS OF time [AS alias]").at(span);
    let words: Vec<String> = tokens.iter().skip(at + 2).take(2).map(word).collect();
    let mut name = at.saturating_sub(1);
    while name >= 2 && tokens[name - 1].token == Token::Period {
        name -= 2;
    }
    if words != ["AS", "OF"] || name == 0 || word(&tokens[name - 1]) != "JOIN" {
        return Err(malformed());
    }
    let rest = &tokens[at + 4..];
    let end = rest.iter().position(|token| ["ON", "USING", "JOIN"].contains(&word(token).as_str()));
    let mut parser = parser_of(rest[..end.unwrap_or(rest.len())].to_vec(), Operators::Postgres);
    let time = parser.parse_expr();
    check_not_stopped()?;
    time.map_err(|_| malformed())?;
    tokens.insert((at + 4 + parser.index()).min(tokens.len()), TokenWithSpan::new(Token::RParen, span));
    let call = spanned([Token::make_word(AS_OF, Some('"')), Token::LParen], span);
    tokens.splice(at..at + 4, spanned([Token::Comma], span));
    tokens.splice(name..name, call);
    Ok(())
}

fn rewrite_within(tokens: &mut Tokens, at: usize) -> Result<()> {
    let span = tokens[at].span;
    let malformed = || Error::new("write the clause as: JOIN name [alias] WITHIN 1 HOUR ON ...").at(span);
    let mut depth = 0;
    let mut outside = (0..at).rev().map_while(|before| {
        depth += nesting(&tokens[before]);
        (depth <= 0).then_some((before, depth))
    });
    let is_start = |before: usize| ["JOIN", "FROM", "ON"].contains(&word(&tokens[before]).as_str());
    let (join, _) = outside.find(|&(before, depth)| depth == 0 && is_start(before)).ok_or_else(malformed)?;
    let first = at + 1 + usize::from(word(&tokens[at + 1]) == "INTERVAL");
    let end = (first..tokens.len().min(first + 3)).find(|&end| ["ON", "USING"].contains(&word(&tokens[end]).as_str()));
    let end = end.filter(|_| word(&tokens[join]) == "JOIN").ok_or_else(malformed)?;
    let text = |token: &TokenWithSpan| token.token.to_string().trim_matches('\'').to_owned();
    let amount: Vec<String> = tokens[first..end].iter().map(text).collect();
    let clause = [
        Token::make_keyword("CROSS"),
        Token::make_keyword("JOIN"),
        Token::make_word(WITHIN, Some('"')),
        Token::LParen,
        Token::make_keyword("INTERVAL"),
        Token::SingleQuotedString(amount.join(" ")),
        Token::RParen,
        Token::RParen,
    ];
    tokens.splice(at..end, spanned(clause, span));
    tokens.insert(join + 1, TokenWithSpan::new(Token::LParen, span));
    Ok(())
}
