//! Translates Java's patterns, which Flink uses, to strftime's.

use super::strftime::Strftime;
use crate::common::error::{Error, Result};
use crate::common::text::shorten;

enum Token<'a> {
    /// A letter, and how often it is repeated.
    Run(char, usize),
    Literal(&'a str),
}

fn tokens(mut rest: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut is_quoted = false;
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '\'' if rest.starts_with("''") => {
                length = 2;
                tokens.push(Token::Literal("'"));
            }
            '\'' => is_quoted = !is_quoted,
            _ if !is_quoted && (first.is_ascii_alphabetic() || "[]{}#".contains(first)) => {
                length = rest.len() - rest.trim_start_matches(first).len();
                tokens.push(Token::Run(first, length));
            }
            _ => tokens.push(Token::Literal(&rest[..length])),
        }
        rest = &rest[length..];
    }
    tokens
}

/// Whether it is Java's, and means something else or nothing as PostgreSQL's. `yyyy-MM-dd` means the same as both.
pub fn is_plainly_java(pattern: &str) -> bool {
    let runs: Vec<(char, usize)> = tokens(pattern)
        .into_iter()
        .filter_map(|token| if let Token::Run(letter, count) = token { Some((letter, count)) } else { None })
        .collect();
    let has = |wanted: char| runs.iter().any(|(letter, _)| *letter == wanted);
    let is_foreign = |&(letter, count): &(char, usize)| {
        !"yuYMLdDEaHhmsSXxZzV[]".contains(letter) || (letter, count) == ('m', 1) && has('a')
    };
    if runs.iter().any(is_foreign)
        || ["h24", "h12", ".ms"].iter().any(|part| pattern.to_ascii_lowercase().contains(part))
    {
        return false;
    }
    has('M') && has('m')
        || pattern.contains("H:mm")
        || pattern.contains("h:mm")
        || pattern.contains("Hmm")
        || has('y') && has('M') && has('d') && (has('H') || runs.contains(&('d', 1)))
        || runs.iter().any(|run| matches!(run, ('M', 1 | 3 | 4) | ('E' | 'u', 3 | 4)))
}

pub fn translate(pattern: &str, is_reading: bool) -> Result<Strftime> {
    let tokens = tokens(pattern);
    let has = |wanted: char| tokens.iter().any(|token| matches!(token, Token::Run(letter, _) if *letter == wanted));
    // `YYYY-MM-DD` asks Java for a week's year and a day of the year, but nobody who writes it means those.
    let means_day_of_month = has('M') && !has('d');
    let mut translated = Strftime::default();
    let mut piece = String::new();
    for token in &tokens {
        match *token {
            Token::Literal(text) => piece.push_str(if text == "%" { "%%" } else { text }),
            Token::Run('S', 1..=9) if is_reading && piece.ends_with('.') => {
                piece.pop();
                piece.push_str("%.f");
            }
            Token::Run('S', digits @ 1..=9) if !is_reading => {
                translated.push(&(std::mem::take(&mut piece) + "%9f"), 9 - digits)?;
            }
            Token::Run('D', 2) if means_day_of_month => piece.push_str("%d"),
            Token::Run(letter, count) => piece.push_str(directive(letter, count, is_reading).ok_or_else(|| {
                let run = letter.to_string().repeat(count.min(10));
                Error::unsupported(format!("`{run}` in the pattern '{}'", shorten(pattern, 40)))
                    .help("put letters that stand for themselves in single quotes")
            })?),
        }
    }
    translated.push(&piece, 0)?;
    Ok(translated)
}

/// A zone is written as text, since it is always UTC.
fn directive(letter: char, count: usize, is_reading: bool) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y' | 'u' | 'Y', 2) => "%y",
        ('y' | 'u' | 'Y', 1..=4) => "%Y",
        ('Q', 1) => "%q",
        ('M' | 'L', 1) => "%-m",
        ('M' | 'L', 2) => "%m",
        ('M' | 'L', 3) => "%b",
        ('M' | 'L', 4) => "%B",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', 1..=3) => "%a",
        ('E', 4) => "%A",
        ('a', 1) => "%p",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('S', 3) => "%3f",
        ('S', 6) => "%6f",
        ('S', 9) => "%9f",
        ('X' | 'x' | 'Z', 1..=3) if is_reading => "%#z",
        ('z', 1..=3) | ('V', 2) if is_reading => "%Z",
        ('X', 1..=3) => "Z",
        ('x', 1) => "+00",
        ('x', 2) | ('Z', 1..=3) => "+0000",
        ('x', 3) => "+00:00",
        ('z', 1..=3) | ('V', 2) => "UTC",
        _ => return None,
    })
}
