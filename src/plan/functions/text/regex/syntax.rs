//! Translates PostgreSQL's regular expressions into the syntax of the regex crate.
//!
//! A few of that crate's own forms, which PostgreSQL rejects, are passed on: `\p{Greek}`, `\x{e9}`, `\z`, named groups
//! and `(?i:...)`.

use std::cmp::Reverse;

use super::flags::Flags;
use crate::common::error::{Error, Result};
use crate::plan::functions::text::bad_argument;

const MAX_DEPTH: usize = 100;

/// Which of the matches that begin at one place is taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Preference {
    Longest,
    Shortest,
}

pub(super) struct Translation {
    pub source: String,
    /// There is none if the first match that a search finds is always the right one.
    pub preference: Option<Preference>,
}

pub(super) fn invalid(why: &str) -> Error {
    bad_argument(format!("invalid regular expression: {why}"))
}

fn unsupported(what: &str) -> Error {
    Error::unsupported(format!("{what} in a regular expression"))
}

pub(super) fn translate(pattern: &str, flags: Flags) -> Result<Translation> {
    let mut translator = Translator { rest: pattern, flags, source: String::new(), groups: 0, choices: 0 };
    translator.options()?;
    if translator.flags.ignores_case {
        translator.source.push_str("(?i)");
    }
    if translator.flags.is_literal {
        return Ok(Translation { source: translator.source + &regex::escape(translator.rest), preference: None });
    }
    let preference = translator.alternatives(0)?;
    if !translator.rest.is_empty() {
        return Err(invalid("a ) closes nothing"));
    }
    Ok(Translation { source: translator.source, preference: preference.filter(|_| translator.choices > 1) })
}

/// What a backslash, or a member of a bracket expression, stands for.
enum Item {
    Character(char),
    Class(String),
    Constraint(&'static str),
}

struct Translator<'a> {
    rest: &'a str,
    flags: Flags,
    source: String,
    /// The capturing groups that have been opened.
    groups: usize,
    /// The branches of alternations, and the repetitions whose count can vary.
    choices: usize,
}

impl<'a> Translator<'a> {
    fn skip(&mut self, expected: &str) -> bool {
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Takes up to `most` ASCII characters of a kind.
    fn run(&mut self, most: usize, is_of_kind: impl Fn(&u8) -> bool) -> &'a str {
        let run;
        (run, self.rest) = self.rest.split_at(self.rest.bytes().take(most).take_while(is_of_kind).count());
        run
    }

    fn until(&mut self, end: &str) -> Result<&'a str> {
        let within;
        (within, self.rest) = self.rest.split_once(end).ok_or_else(|| invalid(&format!("a {end} is missing")))?;
        Ok(within)
    }

    fn options(&mut self) -> Result<()> {
        if self.flags.is_literal || self.skip("***=") {
            self.flags.is_literal = true;
            return Ok(());
        }
        self.skip("***:");
        if let Some((letters, rest)) = self.rest.strip_prefix("(?").and_then(|rest| rest.split_once(')'))
            && !letters.is_empty()
            && letters.bytes().all(|letter| letter.is_ascii_alphabetic())
        {
            self.flags = self.flags.with(letters.chars())?;
            self.rest = rest;
        }
        Ok(())
    }

    fn skip_comments(&mut self) {
        loop {
            let end = if self.skip("(?#") {
                ')'
            } else if self.flags.is_expanded && self.skip("#") {
                '\n'
            } else if self.flags.is_expanded && self.rest.starts_with(char::is_whitespace) {
                self.next();
                continue;
            } else {
                return;
            };
            self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    /// Reads up to a `)` or the end. An alternation prefers the longest match; a branch prefers what its first part
    /// with a preference does.
    fn alternatives(&mut self, depth: usize) -> Result<Option<Preference>> {
        if depth > MAX_DEPTH {
            return Err(invalid(&format!("its groups are nested more than {MAX_DEPTH} deep")));
        }
        let start = self.source.len();
        let mut preference = None;
        loop {
            self.skip_comments();
            if self.rest.is_empty() || self.rest.starts_with(')') {
                self.put_longest_first(start);
                return Ok(preference);
            }
            if self.skip("|") {
                self.source.push('|');
                self.choices += 2;
                preference = Some(Preference::Longest);
            } else {
                preference = preference.or(self.piece(depth)?);
            }
        }
    }

    /// Orders an alternation of plain words, so that `(Mon|Monday)(.*)` captures all of `Monday`.
    fn put_longest_first(&mut self, start: usize) {
        let mut words: Vec<&str> = self.source[start..].split('|').collect();
        if words.iter().all(|word| !word.contains(['\\', '(', '[', '{'])) {
            words.sort_by_key(|word| Reverse(word.chars().count()));
            let ordered = words.join("|");
            self.source.replace_range(start.., &ordered);
        }
    }

    /// Reads a constraint, or an atom and its quantifier.
    fn piece(&mut self, depth: usize) -> Result<Option<Preference>> {
        let start = self.source.len();
        if self.is_at_quantifier() {
            return Err(invalid("a quantifier has nothing to repeat"));
        }
        if self.skip("(") {
            let preference = self.group(depth)?;
            return Ok(self.quantifier(start)?.or(preference));
        }
        match self.atom()? {
            Item::Character(character) => self.source.push_str(&literal(character)),
            Item::Class(class) => self.source.push_str(&class),
            Item::Constraint(constraint) => {
                self.source.push_str(constraint);
                return Ok(None);
            }
        }
        self.quantifier(start)
    }

    fn atom(&mut self) -> Result<Item> {
        Ok(match self.next().unwrap_or_default() {
            '^' => Item::Constraint(if self.flags.anchors_lines { "(?m:^)" } else { r"\A" }),
            '$' => Item::Constraint(if self.flags.anchors_lines { "(?m:$)" } else { r"\z" }),
            '.' => Item::Class(if self.flags.stops_at_newline { r"[^\n]" } else { "(?s:.)" }.to_owned()),
            '[' if self.skip("[:<:]]") => Item::Constraint(r"\b{start}"),
            '[' if self.skip("[:>:]]") => Item::Constraint(r"\b{end}"),
            '[' => Item::Class(self.bracket()?),
            '\\' => self.escape()?,
            other => Item::Character(other),
        })
    }

    fn group(&mut self, depth: usize) -> Result<Option<Preference>> {
        let outer = self.flags;
        if ["?=", "?!", "?<=", "?<!"].iter().any(|opening| self.rest.starts_with(opening)) {
            return Err(unsupported("lookahead or lookbehind"));
        }
        if self.skip("?P<") || self.skip("?<") {
            self.until(">")?;
        } else if self.skip("?") {
            self.flags = self.flags.with(self.run(usize::MAX, u8::is_ascii_alphabetic).chars())?;
            if !self.skip(":") {
                return Err(invalid("flags such as (?i) belong at its start"));
            }
            self.source.push_str(if self.flags.ignores_case { "(?i:" } else { "(?-i:" });
            return self.close_group(depth, outer);
        }
        self.groups += 1;
        self.source.push('(');
        self.close_group(depth, outer)
    }

    fn close_group(&mut self, depth: usize, outer: Flags) -> Result<Option<Preference>> {
        let preference = self.alternatives(depth + 1)?;
        self.until(")")?;
        self.source.push(')');
        self.flags = outer;
        Ok(preference)
    }

    /// A brace before anything but a digit is an ordinary character.
    fn is_at_quantifier(&self) -> bool {
        let bounds =
            self.rest.strip_prefix('{').map(|rest| if self.flags.is_expanded { rest.trim_start() } else { rest });
        self.rest.starts_with(['*', '+', '?'])
            || bounds.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// The atom that it would repeat was written from `start` on.
    fn quantifier(&mut self, start: usize) -> Result<Option<Preference>> {
        self.skip_comments();
        if !self.is_at_quantifier() {
            return Ok(None);
        }
        let mut bounds = match self.next() {
            Some('*') => "0,",
            Some('+') => "1,",
            Some('?') => "0,1",
            _ => self.until("}")?,
        }
        .to_owned();
        bounds.retain(|character| !(self.flags.is_expanded && character.is_whitespace()));
        if !bounds.bytes().all(|byte| byte.is_ascii_digit() || byte == b',') {
            return Err(invalid("a count of repetitions is not a number"));
        }
        let is_lazy = self.skip("?");
        if is_lazy && bounds == "1,1" {
            // This repeats nothing: it is how a whole group is made to prefer less.
            self.source.insert_str(start, "(?U:");
            self.source.push(')');
            self.choices += 2;
        } else {
            self.source.push_str(&format!("{{{bounds}}}{}", if is_lazy { "?" } else { "" }));
        }
        // A repeated group has its choices to make each time.
        self.choices += usize::from(bounds.contains(',') || self.source[start..].starts_with('('));
        Ok(bounds.contains(',').then_some(if is_lazy { Preference::Shortest } else { Preference::Longest }))
    }

    fn bracket(&mut self) -> Result<String> {
        let is_negated = self.skip("^");
        let mut members = String::new();
        while members.is_empty() || !self.skip("]") {
            let first = self.member()?;
            let is_range = |rest: &str| rest.starts_with('-') && !rest.starts_with("-]");
            let last = if is_range(self.rest) && self.skip("-") { Some(self.member()?) } else { None };
            members += &match (first, last) {
                (Item::Character(only), None) => literal(only),
                (Item::Class(class), None) => class,
                (Item::Character(first), Some(Item::Character(last))) if first <= last && !is_range(self.rest) => {
                    format!("{}-{}", literal(first), literal(last))
                }
                _ => return Err(invalid("what is in brackets is no character, class or range")),
            };
        }
        Ok(match is_negated {
            true if self.flags.stops_at_newline => format!(r"[^\n{members}]"),
            true => format!("[^{members}]"),
            false => format!("[{members}]"),
        })
    }

    fn member(&mut self) -> Result<Item> {
        Ok(match self.next().ok_or_else(|| invalid("a ] is missing"))? {
            '[' if self.skip(":") => match self.until(":]")? {
                "upper" | "lower" if self.flags.ignores_case => Item::Class(class("alpha")?.to_owned()),
                name => Item::Class(class(name)?.to_owned()),
            },
            '[' if self.rest.starts_with(['.', '=']) => {
                let end = if self.next() == Some('.') { ".]" } else { "=]" };
                Item::Character(self.until(end)?.parse().map_err(|_| unsupported("a named collating element"))?)
            }
            '\\' => self.escape()?,
            other => Item::Character(other),
        })
    }

    fn escape(&mut self) -> Result<Item> {
        if self.rest.starts_with(|first: char| first.is_ascii_digit()) {
            return self.octal();
        }
        let letter = self.next().ok_or_else(|| invalid("it ends with a backslash"))?;
        Ok(match letter {
            'd' | 's' | 'w' | 'D' | 'S' | 'W' => {
                let members = class(match letter.to_ascii_lowercase() {
                    'd' => "digit",
                    's' => "space",
                    _ => "word",
                })?;
                Item::Class(if letter.is_lowercase() { members.to_owned() } else { format!("[^{members}]") })
            }
            'p' | 'P' if self.skip("{") => Item::Class(format!(r"\{letter}{{{}}}", self.until("}")?)),
            'A' => Item::Constraint(r"\A"),
            'Z' | 'z' => Item::Constraint(r"\z"),
            'm' => Item::Constraint(r"\b{start}"),
            'M' => Item::Constraint(r"\b{end}"),
            'y' => Item::Constraint(r"\b"),
            'Y' => Item::Constraint(r"\B"),
            'x' if self.skip("{") => coded(self.until("}")?, 16)?,
            'x' => coded(self.run(usize::MAX, u8::is_ascii_hexdigit), 16)?,
            'u' | 'U' => {
                let length = if letter == 'u' { 4 } else { 8 };
                let digits = self.run(length, u8::is_ascii_hexdigit);
                coded(if digits.len() == length { digits } else { "" }, 16)?
            }
            'c' if let Some(control) = self.next() => Item::Character(char::from(control as u8 & 0x1f)),
            'a' => Item::Character('\x07'),
            'b' => Item::Character('\x08'),
            'B' => Item::Character('\\'),
            'e' => Item::Character('\x1b'),
            'f' => Item::Character('\x0c'),
            'n' => Item::Character('\n'),
            'r' => Item::Character('\r'),
            't' => Item::Character('\t'),
            'v' => Item::Character('\x0b'),
            _ if letter.is_ascii_alphanumeric() => return Err(invalid(&format!(r"\{letter} has no meaning"))),
            _ => Item::Character(letter),
        })
    }

    /// Digits are a back-reference if there is only one, or if they number a group.
    fn octal(&mut self) -> Result<Item> {
        let digits = &self.rest[..self.rest.bytes().take_while(u8::is_ascii_digit).count()];
        if !digits.starts_with('0') && (digits.len() == 1 || digits.parse().is_ok_and(|n: usize| n <= self.groups)) {
            return Err(unsupported("a back-reference"));
        }
        let most = if digits.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
        coded(self.run(most, |digit| matches!(digit, b'0'..=b'7')), 8)
    }
}

fn coded(digits: &str, radix: u32) -> Result<Item> {
    let character = u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
    character.map(Item::Character).ok_or_else(|| invalid("an escape is not the code of a character"))
}

fn literal(character: char) -> String {
    regex::escape(character.encode_utf8(&mut [0; 4]))
}

/// As the locale C.UTF-8 has them: digits other than ASCII's are letters, and a space that does not break is none.
fn class(name: &str) -> Result<&'static str> {
    Ok(match name {
        "alnum" => r"[\p{Alphabetic}\d]",
        "alpha" => r"[\p{Alphabetic}\d--0-9]",
        "ascii" => "[[:ascii:]]",
        "blank" => r"[ \t]",
        "cntrl" => r"\p{Cc}",
        "digit" => "[0-9]",
        "graph" => r"[[^\p{Cc}\p{Cn}\s]\xa0\u2007\u202f]",
        "lower" => r"[\p{Lowercase}ǅǈǋǲ]",
        "print" => r"[^\p{Cc}\p{Cn}\u2028\u2029]",
        "punct" => r"[[^\p{Cc}\p{Cn}\s\p{Alphabetic}\d]\xa0\u2007\u202f]",
        "space" => r"[\s--\x85\xa0\u2007\u202f]",
        "upper" => r"[\p{Uppercase}\p{Lt}]",
        "word" => r"[\p{Alphabetic}\d_]",
        "xdigit" => "[0-9A-Fa-f]",
        _ => return Err(invalid("it names a class that does not exist")),
    })
}
