//! A forgiving scan of SQL that may be unfinished, for finding where statements end and for colour.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lexeme {
    Word,
    Number,
    Text,
    QuotedName,
    Comment,
    /// A block comment whose end has not come yet.
    OpenComment,
    Space,
    Semicolon,
    Other,
}

pub fn lex(sql: &str) -> impl Iterator<Item = (Lexeme, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (lexeme, len) = first_lexeme(&sql[at..])?;
        at += len;
        Some((lexeme, at - len..at))
    })
}

fn first_lexeme(rest: &str) -> Option<(Lexeme, usize)> {
    let run = |belongs: fn(char) -> bool| rest.find(|c| !belongs(c)).unwrap_or(rest.len());
    let through =
        |closer: &str, from: usize| rest[from..].find(closer).map_or(rest.len(), |at| from + at + closer.len());
    Some(match rest.chars().next()? {
        ';' => (Lexeme::Semicolon, 1),
        '\'' => (Lexeme::Text, through("'", 1)),
        '"' => (Lexeme::QuotedName, through("\"", 1)),
        '`' => (Lexeme::QuotedName, through("`", 1)),
        '$' if rest.starts_with("$$") => (Lexeme::Text, through("$$", 2)),
        '-' if rest.starts_with("--") => (Lexeme::Comment, rest.find('\n').unwrap_or(rest.len())),
        '/' if rest.starts_with("/*") => block_comment(rest),
        'e' | 'E' if rest[1..].starts_with('\'') => (Lexeme::Text, escaped_text(rest)),
        c if c.is_whitespace() => (Lexeme::Space, run(char::is_whitespace)),
        c if c.is_ascii_digit() => (Lexeme::Number, run(|c| c.is_ascii_digit() || c == '.')),
        c if c.is_alphabetic() || c == '_' => (Lexeme::Word, run(|c| c.is_alphanumeric() || c == '_')),
        c => (Lexeme::Other, c.len_utf8()),
    })
}

fn block_comment(rest: &str) -> (Lexeme, usize) {
    let (bytes, mut depth, mut at) = (rest.as_bytes(), 0, 0);
    while let Some(pair) = bytes.get(at..at + 2) {
        let change = i32::from(pair == b"/*") - i32::from(pair == b"*/");
        depth += change;
        at += if change == 0 { 1 } else { 2 };
        if depth == 0 {
            return (Lexeme::Comment, at);
        }
    }
    (Lexeme::OpenComment, rest.len())
}

fn escaped_text(rest: &str) -> usize {
    let mut bytes = rest.bytes().enumerate().skip(2);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'\'' => return at + 1,
            _ => {}
        }
    }
    rest.len()
}

/// The statements that end in a semicolon, and then whatever is left over. Each starts at its
/// first word, so a stretch of nothing but comments is empty.
pub fn split_statements(sql: &str) -> (Vec<Range<usize>>, Range<usize>) {
    let (mut statements, mut start) = (Vec::new(), None);
    for (lexeme, range) in lex(sql) {
        match lexeme {
            Lexeme::Semicolon => statements.extend(start.take().map(|start| start..range.start)),
            Lexeme::Space | Lexeme::Comment => {}
            _ => drop(start.get_or_insert(range.start)),
        }
    }
    (statements, start.unwrap_or(sql.len())..sql.len())
}

/// The statements of a finished script, whose last needs no semicolon.
pub fn all_statements(script: &str) -> Vec<Range<usize>> {
    let (mut statements, rest) = split_statements(script);
    statements.extend((!rest.is_empty()).then_some(rest));
    statements
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn semicolons_in_text_names_and_comments_end_nothing() {
        let sql = "-- a;\nSELECT 'x'';', \";\" /* ; /* ; */ ; */;; SELECT E'\\';'; SELECT 'open;";
        let (statements, rest) = split_statements(sql);
        let statements: Vec<&str> = statements.into_iter().map(|range| &sql[range]).collect();
        assert_eq!(statements, ["SELECT 'x'';', \";\" /* ; /* ; */ ; */", "SELECT E'\\';'"]);
        assert_eq!(&sql[rest], "SELECT 'open;");
    }
}
