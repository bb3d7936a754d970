//! Wording shared by messages, EXPLAIN and the shell.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

/// Comparing two names takes time by the product of their lengths.
const MAX_COMPARED_BYTES: usize = 256;

/// The known name that `wrong` is most likely a misspelling of.
pub fn nearest<S: AsRef<str>>(wrong: &str, known: impl IntoIterator<Item = S>) -> Option<String> {
    let wrong = wrong.to_lowercase();
    let allowed = (wrong.chars().count() / 3).max(1);
    known
        .into_iter()
        .filter(|name| wrong.len().max(name.as_ref().len()) <= MAX_COMPARED_BYTES)
        .map(|name| (strsim::osa_distance(&wrong, &name.as_ref().to_lowercase()), name))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name.as_ref().to_owned())
}

/// Spells out the characters that would move a terminal's cursor or reorder its text.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    let unsafe_to_print = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(unsafe_to_print) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match unsafe_to_print(c) {
            true => escaped.extend(c.escape_default()),
            false => escaped.push(c),
        }
    }
    Cow::Owned(escaped)
}

/// At most `limit` characters of `text`, ending in an ellipsis where it was cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

/// The start of a library's message, which may go on to dump a whole syntax tree.
pub fn first_sentence(message: &str) -> String {
    let line = message.lines().next().unwrap_or_default();
    let mut sentence = shorten(line.trim_end_matches('.'), 200).into_owned();
    let mut letters = sentence.chars();
    if letters.next().is_some_and(|c| c.is_ascii_uppercase()) && letters.next().is_some_and(char::is_lowercase) {
        sentence[..1].make_ascii_lowercase();
    }
    sentence
}

/// A count in at most four characters or so: `950`, `12k`, `2.9M`.
pub fn count(value: u64) -> String {
    scaled(value, ["", "k", "M", "G", "T"])
}

/// A size in decimal units: `61 MB`.
pub fn bytes(value: u64) -> String {
    scaled(value, [" B", " kB", " MB", " GB", " TB"])
}

fn scaled(value: u64, units: [&str; 5]) -> String {
    let (mut scaled, mut unit) = (value as f64, 0);
    while scaled >= 999.5 && unit + 1 < units.len() {
        scaled /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(unit > 0 && scaled < 9.95);
    format!("{scaled:.decimals$}{}", units[unit])
}

/// The names, each repeat with `separator` and a number added.
pub fn distinct_names(names: impl IntoIterator<Item = String>, separator: &str) -> Vec<String> {
    let (mut distinct, mut taken) = (Vec::new(), HashSet::new());
    let mut last_numbers: HashMap<String, usize> = HashMap::new();
    for name in names {
        let mut candidate = name.clone();
        while !taken.insert(candidate.clone()) {
            let number = last_numbers.entry(name.clone()).or_insert(1);
            *number += 1;
            candidate = format!("{name}{separator}{number}");
        }
        distinct.push(candidate);
    }
    distinct
}

/// The names in lower case, so that SQL needs no quotes for them. Those that differ only in case keep it.
pub fn folded_names<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Vec<String> {
    let names: Vec<S> = names.into_iter().collect();
    let mut spellings: HashMap<String, HashSet<&str>> = HashMap::new();
    names.iter().for_each(|name| _ = spellings.entry(name.as_ref().to_lowercase()).or_default().insert(name.as_ref()));
    let fold = |name: &S| {
        Some(name.as_ref().to_lowercase())
            .filter(|lower| spellings[lower].len() == 1)
            .unwrap_or_else(|| name.as_ref().to_owned())
    };
    distinct_names(names.iter().map(fold), "_")
}

/// `1 row`, `2 rows`.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Bytes as PostgreSQL writes them: `\x01ff`.
pub fn hexadecimal(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}

pub fn from_hexadecimal(text: &[u8]) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix(b"\\x")?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_round_into_the_next_unit() {
        let shown = [950, 12_300, 999_700, 2_940_000].map(count);
        assert_eq!(shown, ["950", "12k", "1.0M", "2.9M"]);
    }

    #[test]
    fn escape_sequences_and_direction_overrides_are_spelled_out() {
        assert_eq!(escape_controls("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }

    #[test]
    fn only_near_names_are_suggested() {
        assert_eq!(nearest("pth", ["path", "format"]).as_deref(), Some("path"));
        assert_eq!(nearest("brokers", ["path", "format"]), None);
    }
}
