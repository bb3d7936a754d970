//! Rewrites the patterns of LIKE and of SIMILAR TO.

use crate::common::error::Result;
use crate::plan::functions::text::bad_argument;

fn escape_character(escape: &str) -> Result<Option<char>> {
    let character = (!escape.is_empty()).then(|| escape.parse()).transpose();
    character.map_err(|_| bad_argument("an ESCAPE must be one character, or none"))
}

/// The same pattern for LIKE, with a backslash as its escape.
pub(super) fn like_escape(pattern: &str, escape: &str) -> Result<String> {
    let escape = escape_character(escape)?;
    let mut rewritten = String::with_capacity(pattern.len());
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if Some(character) == escape {
            rewritten.push('\\');
            rewritten.extend(characters.next());
        } else if character == '\\' {
            rewritten.push_str(r"\\");
        } else {
            rewritten.push(character);
        }
    }
    Ok(rewritten)
}

/// A regular expression that matches what the pattern does. Its one group is what lies between two escaped `"`.
pub(super) fn similar_to_escape(pattern: &str, escape: &str) -> Result<String> {
    let escape = escape_character(escape)?;
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut rest = pattern;
    // How many brackets are open: a class such as `[:alpha:]` has its own.
    let mut brackets = 0;
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        match character {
            _ if Some(character) == escape => {
                let Some(escaped) = rest.chars().next() else { break };
                rest = &rest[escaped.len_utf8()..];
                match escaped {
                    '"' if brackets == 0 => parts.push(std::mem::take(&mut part)),
                    _ => part.extend(['\\', escaped]),
                }
            }
            '\\' => part.push_str(r"\\"),
            '[' if brackets == 0 => {
                // A bracket that comes first is a member.
                let opening = ["^]", "]"].into_iter().find(|opening| rest.starts_with(opening)).unwrap_or_default();
                part.extend(["[", opening]);
                rest = &rest[opening.len()..];
                brackets = 1;
            }
            _ if brackets > 0 => {
                brackets += i32::from(character == '[') - i32::from(character == ']');
                part.push(character);
            }
            '%' => part.push_str(".*"),
            '_' => part.push('.'),
            '(' => part.push_str("(?:"),
            '.' | '^' | '$' => part.extend(['\\', character]),
            _ => part.push(character),
        }
    }
    match &parts[..] {
        [] => Ok(format!("^(?:{part})$")),
        [before] => Ok(format!("^(?:{before}){{1,1}}?({part})$")),
        [before, taken] => Ok(format!("^(?:{before}){{1,1}}?({taken}){{1,1}}(?:{part})$")),
        _ => Err(bad_argument("a SIMILAR pattern can have at most two escaped double quotes")),
    }
}
