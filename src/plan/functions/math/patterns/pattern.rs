//! Parses a pattern such as `FM9,990.00`.

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;

const MAX_DIGITS: usize = 1000;

/// Where one starts with another, the longer comes first.
const KEYWORDS: [&str; 20] =
    ["9", "0", ".", ",", "D", "G", "L", "V", "FM", "MI", "PL", "PR", "SG", "SP", "S", "RN", "TH", "EEEE", "B", "C"];

/// What takes a place in the text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Item {
    /// `9` or `0`.
    Digit {
        is_zero: bool,
    },
    /// `.` or `D`.
    Point,
    /// `,` or `G`.
    Separator,
    /// `L`.
    Currency,
    /// `MI`, `PL` or `SG`, by the signs that it shows.
    Sign {
        minus: bool,
        plus: bool,
    },
    /// `RN`.
    Roman {
        is_upper: bool,
    },
    /// `TH`.
    Ordinal {
        is_upper: bool,
    },
    Literal(char),
}

/// How the sign is written next to the digits.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Anchored {
    /// A minus or a space before them.
    #[default]
    Minus,
    /// `S`, after so many whole digits of the pattern.
    Sign(usize),
    /// `S`, after the point.
    TrailingSign,
    /// `PR`.
    Brackets,
}

#[derive(Default)]
pub(super) struct Pattern {
    pub items: Vec<Item>,
    pub is_empty: bool,
    /// The digits before the point, or before `V`.
    pub whole: usize,
    /// The digits after the point, if there is one.
    pub places: Option<usize>,
    /// The digits after `V`, if there is one.
    pub shift: Option<usize>,
    /// How many whole digits come before the first that is a `0`.
    pub first_zero: Option<usize>,
    /// The places up to the last that is a `0`.
    pub fixed_places: usize,
    pub anchored: Anchored,
    /// `FM`.
    pub is_compact: bool,
    /// `EEEE`.
    pub is_scientific: bool,
}

impl Pattern {
    pub(super) fn parse(written: &str) -> Result<Self> {
        let mut pattern = Self { is_empty: written.is_empty(), ..Self::default() };
        let mut rest = written;
        while !rest.is_empty() {
            let is_next = |keyword: &&str| {
                let is_lower = |start: &str| start.bytes().eq(keyword.bytes().map(|byte| byte.to_ascii_lowercase()));
                rest.get(..keyword.len()).is_some_and(|start| start == *keyword || is_lower(start))
            };
            let Some(keyword) = KEYWORDS.into_iter().find(is_next) else {
                rest = pattern.add_literal(rest);
                continue;
            };
            pattern.add(keyword, rest.starts_with(keyword)).map_err(|fault| {
                Error::new(format!("the pattern '{}' has {fault}", shorten(written, 40))).of(SqlState::Syntax)
            })?;
            rest = &rest[keyword.len()..];
        }
        Ok(pattern)
    }

    pub(super) fn is_roman(&self) -> bool {
        self.items.iter().any(|item| matches!(item, Item::Roman { .. }))
    }

    /// Whether `MI`, `PL` or `SG` is among the items.
    pub(super) fn places_sign(&self) -> bool {
        self.items.iter().any(|item| matches!(item, Item::Sign { .. }))
    }

    /// Takes one character or one quotation, and gives what follows it.
    fn add_literal<'a>(&mut self, text: &'a str) -> &'a str {
        let mut characters = text.strip_prefix("\\\"").map_or(text, |_| &text[1..]).chars();
        if !text.starts_with('"') {
            self.items.extend(characters.next().map(Item::Literal));
            return characters.as_str();
        }
        characters.next();
        while let Some(character) = characters.next().filter(|&character| character != '"') {
            let escaped = if character == '\\' { characters.next() } else { None };
            self.items.push(Item::Literal(escaped.unwrap_or(character)));
        }
        characters.as_str()
    }

    fn add(&mut self, keyword: &str, is_upper: bool) -> Result<(), &'static str> {
        let has_s = matches!(self.anchored, Anchored::Sign(_) | Anchored::TrailingSign);
        match keyword {
            _ if self.is_scientific => return Err("something after EEEE"),
            "9" | "0" => self.add_digit(keyword == "0")?,
            "." | "D" if self.places.is_some() => return Err("two decimal points"),
            "." | "D" if self.shift.is_some() => return Err("both V and a decimal point"),
            "V" if self.places.is_some() => return Err("both V and a decimal point"),
            "." | "D" => {
                self.places = Some(0);
                self.items.push(Item::Point);
            }
            "V" => self.shift = self.shift.or(Some(0)),
            "," | "G" => self.items.push(Item::Separator),
            "L" => self.items.push(Item::Currency),
            "FM" => self.is_compact = true,
            "S" | "PR" | "MI" | "PL" | "SG" if has_s => return Err("S with another sign"),
            "S" if self.anchored == Anchored::Brackets || self.places_sign() => return Err("S with another sign"),
            "PR" if self.places_sign() => return Err("PR with another sign"),
            "S" if self.places.is_some() => self.anchored = Anchored::TrailingSign,
            "S" => self.anchored = Anchored::Sign(self.whole),
            "PR" => self.anchored = Anchored::Brackets,
            "MI" | "PL" | "SG" => self.items.push(Item::Sign { minus: keyword != "PL", plus: keyword != "MI" }),
            "RN" => self.items.push(Item::Roman { is_upper }),
            "TH" => self.items.push(Item::Ordinal { is_upper }),
            "EEEE" => {
                let is_signed = self.anchored != Anchored::Minus || self.places_sign();
                if is_signed || self.is_compact || self.shift.is_some() || self.is_roman() {
                    return Err("EEEE with more than digits and a decimal point");
                }
                self.is_scientific = true;
            }
            // PostgreSQL takes B, C and SP, and writes nothing for them.
            _ => {}
        }
        Ok(())
    }

    fn add_digit(&mut self, is_zero: bool) -> Result<(), &'static str> {
        if self.anchored == Anchored::Brackets {
            return Err("a digit after PR");
        }
        match (&mut self.places, &mut self.shift) {
            (Some(places), _) => {
                *places += 1;
                if is_zero {
                    self.fixed_places = *places;
                }
            }
            (_, Some(shift)) if !is_zero => *shift += 1,
            _ => {
                self.first_zero = self.first_zero.or(is_zero.then_some(self.whole));
                self.whole += 1;
            }
        }
        self.items.push(Item::Digit { is_zero });
        if self.whole + self.places.or(self.shift).unwrap_or(0) > MAX_DIGITS { Err("too many digits") } else { Ok(()) }
    }
}
