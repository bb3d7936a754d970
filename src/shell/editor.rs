//! Completion, colour, and knowing when a statement is complete.

use std::borrow::Cow;

use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};

use super::commands::COMMANDS;
use crate::catalog::Settings;
use crate::plan::functions;
use crate::sql::{Lexeme, lex, split_statements};

const KEYWORDS: &str = "ALL ANALYZE AND AS ASC BEGIN BETWEEN BIGINT BOOLEAN BY CASCADE CASE CAST CHANGES COMMIT COPY CREATE \
    CROSS DATE DECIMAL DELETE DESC DESCRIBE DISTINCT DOUBLE DROP ELSE EMIT END EXCEPT EXISTS EXPLAIN FALSE FILTER FORMAT \
    FROM FULL GROUP HAVING IF IN INNER INSERT INT INTERSECT INTERVAL INTO IS JOIN JSON KEY LEFT LIKE LIMIT MATERIALIZED \
    NOT NULL OFFSET ON OR ORDER OVER PARTITION PRIMARY QUERIES RIGHT ROLLBACK SELECT SET SHOW SINK SINKS STREAM STREAMS \
    TABLE TABLES THEN TIMESTAMP TRUE UNION UPDATE USING VALUES VARCHAR VIEW VIEWS WAIT WHEN WHERE WITH";

/// The words after which only a relation can come.
const BEFORE_RELATIONS: [&str; 5] = ["FROM", "JOIN", "INTO", "UPDATE", "DESCRIBE"];

pub(super) struct SqlHelper {
    /// Each with its columns.
    pub relations: Vec<(String, Vec<String>)>,
    pub has_colour: bool,
}

/// The command that a newcomer means by a bare word.
pub(super) fn as_command(entry: &str) -> Option<&'static str> {
    match entry.trim().trim_end_matches(';').to_lowercase().as_str() {
        "help" => Some("\\help"),
        "exit" | "quit" => Some("\\q"),
        _ => None,
    }
}

/// A name, in quotes if it needs them.
fn as_written(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_.".contains(c))
        && !name.starts_with(|c: char| c.is_ascii_digit());
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

impl SqlHelper {
    /// Where the word before `position` starts, and what it may become.
    fn candidates(&self, line: &str, position: usize) -> (usize, Vec<String>) {
        let is_in_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.' | '\\');
        let start = line[..position].trim_end_matches(is_in_word).len();
        let word = &line[start..position];
        let previous = line[..start].split_whitespace().next_back().unwrap_or_default().to_uppercase();
        let relations = self.relations.iter().map(|(name, _)| as_written(name));
        let mut all: Vec<String> = match word.rsplit_once('.') {
            _ if word.starts_with('\\') => COMMANDS.map(String::from).to_vec(),
            _ if BEFORE_RELATIONS.contains(&previous.as_str()) => relations.collect(),
            _ if line[..start].trim().eq_ignore_ascii_case("set") => {
                Settings::default().list().map(|(name, _)| name.into()).to_vec()
            }
            Some((table, _)) => {
                self.columns(line, Some(table)).map(|column| format!("{table}.{}", as_written(column))).collect()
            }
            None => {
                let is_lower = word.contains(char::is_lowercase);
                let keywords =
                    KEYWORDS.split(' ').map(|keyword| if is_lower { keyword.to_lowercase() } else { keyword.into() });
                keywords.chain(relations).chain(self.columns(line, None).map(|column| as_written(column))).collect()
            }
        };
        let fits = |candidate: &String| candidate.replace('"', "").to_lowercase().starts_with(&word.to_lowercase());
        all.retain(fits);
        if all.is_empty() {
            all = functions::names().map(|name| format!("{name}(")).filter(fits).collect();
        }
        all.sort();
        all.dedup();
        (start, all)
    }

    /// The columns of the relation called `alias`, or of those that the statement names, or of all.
    fn columns(&self, line: &str, alias: Option<&str>) -> impl Iterator<Item = &String> {
        let line = line.to_lowercase();
        let words: Vec<&str> = line
            .split(|c: char| c.is_whitespace() || ",;()".contains(c))
            .filter(|word| !matches!(*word, "" | "as"))
            .collect();
        let is_meant = |name: &str| match alias {
            Some(alias) => name == alias || words.windows(2).any(|pair| pair == [name, alias]),
            None => words.contains(&name),
        };
        let mut meant: Vec<_> = self.relations.iter().filter(|(name, _)| is_meant(name)).collect();
        if meant.is_empty() {
            meant = self.relations.iter().filter(|(name, _)| !name.starts_with("plait.")).collect();
        }
        meant.into_iter().flat_map(|(_, columns)| columns)
    }
}

impl Completer for SqlHelper {
    type Candidate = Pair;

    fn complete(&self, line: &str, position: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        let last = lex(&line[..position]).last();
        if let Some((Lexeme::Text, range)) = last {
            let (start, paths) =
                FilenameCompleter::new().complete_path(&line[range.start..position], position - range.start)?;
            return Ok((range.start + start, paths));
        }
        if line.starts_with("\\i ") {
            return FilenameCompleter::new().complete_path(line, position);
        }
        let (start, words) = self.candidates(line, position);
        Ok((start, words.into_iter().map(|word| Pair { display: word.clone(), replacement: word }).collect()))
    }
}

impl Highlighter for SqlHelper {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        if !self.has_colour {
            return line.into();
        }
        let painted = lex(line).map(|(lexeme, range)| {
            let text = &line[range];
            let style = match lexeme {
                Lexeme::Word if KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(text)) => "1;34",
                Lexeme::Text => "32",
                Lexeme::Number => "35",
                Lexeme::Comment | Lexeme::OpenComment => "2",
                _ => return text.to_owned(),
            };
            format!("\x1b[{style}m{text}\x1b[0m")
        });
        painted.collect::<String>().into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        self.has_colour && kind != CmdKind::MoveCursor
    }
}

impl Validator for SqlHelper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let entry = context.input();
        let unfinished = &entry[split_statements(entry).1];
        let is_complete = unfinished.is_empty() || unfinished.starts_with('\\') || as_command(entry).is_some();
        Ok(if is_complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Hinter for SqlHelper {
    type Hint = String;
}

impl Helper for SqlHelper {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keywords_relations_and_columns_complete_where_they_belong() {
        let relation = |name: &str, columns: [&str; 2]| (name.to_owned(), columns.map(String::from).to_vec());
        let relations = vec![relation("orders", ["order_id", "total"]), relation("users", ["user_id", "town"])];
        let helper = SqlHelper { relations, has_colour: false };
        let complete = |before: &str, after: &str| helper.candidates(&format!("{before}{after}"), before.len()).1;
        assert_eq!(complete("SEL", ""), ["SELECT"]);
        assert_eq!(complete("select * from or", ""), ["orders"]);
        assert_eq!(complete("SELECT to", " FROM users"), ["town"]);
        assert_eq!(complete("SELECT o.t", " FROM orders AS o, users u"), ["o.total"]);
        assert_eq!(complete("SET probe", ""), ["probe_order"]);
        assert_eq!(complete("\\wa", ""), ["\\watch"]);
    }
}
