//! Writes a number by a pattern.
//!
//! The number is first laid out as one cell for each digit and point of the pattern. The pattern's other items then go
//! between the cells.

use super::pattern::{Anchored, Item, Pattern};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::numeric::{Decimal, Rounding};

const ROMAN_WIDTH: usize = 15;

#[derive(Clone, Copy)]
pub(super) enum Number {
    Exact(Decimal),
    /// With the significant digits that its type is sure of, beyond which no places are shown.
    Float(f64, usize),
}

/// A rounded number, without its sign.
struct Digits {
    is_negative: bool,
    whole: String,
    fraction: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    /// A space, unless the pattern is compact.
    Blank,
    Digit(char),
    Point,
}

impl Number {
    /// Times ten to the power of `shift`.
    fn digits(self, shift: usize, places: usize) -> Digits {
        let (text, places) = match self {
            Self::Exact(number) => {
                let shifted = Decimal::new(number.units, number.scale - shift as i32);
                (shifted.round(places as i32, Rounding::Nearest).to_string(), places)
            }
            Self::Float(number, sure) => {
                let shifted = number * 10_f64.powi(shift as i32);
                let rounded = |places: usize| format!("{shifted:.places$}").replace("inf", "Infinity");
                let places = places.min(sure.saturating_sub(rounded(0).trim_start_matches('-').len()));
                (rounded(places), places)
            }
        };
        let size = text.trim_start_matches('-');
        let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
        Digits {
            is_negative: text.starts_with('-'),
            whole: whole.to_owned(),
            fraction: format!("{fraction:0<places$}"),
        }
    }

    fn scientific(self, pattern: &Pattern) -> String {
        let places = pattern.places.unwrap_or(0);
        let (mantissa, exponent) = match self {
            Self::Exact(number) => {
                let exponent = number.magnitude();
                (Self::Exact(Decimal::new(number.units, number.scale + exponent)).digits(0, places), exponent)
            }
            Self::Float(number, _) => {
                let text = format!("{:.places$e}", number.abs());
                let Some((mantissa, exponent)) = text.split_once('e') else {
                    return format!(" {}.{}", "#".repeat(pattern.whole), "#".repeat(places + 4));
                };
                let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
                let digits =
                    Digits { is_negative: number.is_sign_negative(), whole: whole.into(), fraction: fraction.into() };
                (digits, exponent.parse().unwrap_or(0))
            }
        };
        let sign = if mantissa.is_negative { '-' } else { ' ' };
        let point = if places > 0 { "." } else { "" };
        format!("{sign}{}{point}{}e{exponent:+03}", mantissa.whole, mantissa.fraction)
    }

    fn roman(self) -> String {
        let digits = self.digits(0, 0);
        let Some(mut rest @ 1..=3999) = digits.whole.parse::<usize>().ok().filter(|_| !digits.is_negative) else {
            return "#".repeat(ROMAN_WIDTH);
        };
        let letters = ["M", "CM", "D", "CD", "C", "XC", "L", "XL", "X", "IX", "V", "IV", "I"];
        let mut text = String::new();
        for (letters, worth) in letters.into_iter().zip([1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1]) {
            text.push_str(&letters.repeat(rest / worth));
            rest %= worth;
        }
        text
    }
}

/// There are fewer cells than the pattern has places for, if the number has no digits for the last of them.
fn cells(digits: &Digits, pattern: &Pattern) -> Vec<Cell> {
    let width = pattern.whole + pattern.shift.unwrap_or(0);
    let Some(padding) = width.checked_sub(digits.whole.len()) else {
        let hashes = |count| std::iter::repeat_n(Cell::Digit('#'), count);
        let fraction = pattern.places.map(|_| std::iter::once(Cell::Point).chain(hashes(digits.fraction.len())));
        return hashes(width).chain(fraction.into_iter().flatten()).collect();
    };
    let pad = |at| if pattern.first_zero.is_some_and(|first| first <= at) { Cell::Digit('0') } else { Cell::Blank };
    let mut cells: Vec<Cell> = (0..padding).map(pad).chain(digits.whole.chars().map(Cell::Digit)).collect();
    if digits.fraction.is_empty() || digits.whole.starts_with(char::is_alphabetic) {
        return cells;
    }
    let shown = match pattern.is_compact {
        true => digits.fraction.trim_end_matches('0').len().max(pattern.fixed_places),
        false => digits.fraction.len(),
    };
    if digits.whole == "0" && pattern.first_zero.is_none() && shown > 0 {
        cells[padding] = Cell::Blank;
    }
    cells.push(Cell::Point);
    cells.extend(
        digits.fraction.chars().enumerate().map(|(at, n)| if at < shown { Cell::Digit(n) } else { Cell::Blank }),
    );
    cells
}

/// What goes just before the first digit, and just after the last.
fn anchored_signs(is_negative: bool, pattern: &Pattern) -> (&'static str, &'static str) {
    let sign = if is_negative { "-" } else { "+" };
    let space = if pattern.is_compact { "" } else { " " };
    match pattern.anchored {
        _ if pattern.items.iter().any(|item| matches!(item, Item::Sign { minus: true, .. })) => ("", ""),
        Anchored::Sign(before) if before < pattern.whole + pattern.shift.unwrap_or(0) => (sign, ""),
        Anchored::Sign(_) | Anchored::TrailingSign => ("", sign),
        Anchored::Brackets if is_negative => ("<", ">"),
        Anchored::Brackets => (space, space),
        Anchored::Minus => (if is_negative { sign } else { space }, ""),
    }
}

fn ordinal_suffix(whole: &str) -> Result<&'static str> {
    Ok(match whole.as_bytes() {
        [.., b'1', b'0'..=b'9'] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        [.., b'0'..=b'9'] => "th",
        _ => return Err(Error::new(format!("{whole} has no ordinal")).of(SqlState::BadText)),
    })
}

pub(super) fn write(number: Number, pattern: &Pattern) -> Result<String> {
    if pattern.is_scientific {
        return Ok(number.scientific(pattern));
    }
    let digits = number.digits(pattern.shift.unwrap_or(0), pattern.places.unwrap_or(0));
    let roman = pattern.is_roman().then(|| number.roman());
    let cells = cells(&digits, pattern);
    let first = cells.iter().position(|cell| *cell != Cell::Blank);
    let (before, after) = anchored_signs(digits.is_negative, pattern);
    let space = if pattern.is_compact { "" } else { " " };
    let has_ordinal = !digits.is_negative && pattern.places.is_none() && !cells.contains(&Cell::Digit('#'));
    let cased = |text: &str, is_upper| if is_upper { text.to_ascii_uppercase() } else { text.to_ascii_lowercase() };
    let mut text = String::new();
    let mut written = 0;
    for &item in &pattern.items {
        match item {
            Item::Digit { .. } | Item::Point if roman.is_some() => {}
            Item::Digit { is_zero: false }
                if written == cells.len() && pattern.is_compact && cells.contains(&Cell::Point) => {}
            Item::Digit { .. } | Item::Point => {
                // As in PostgreSQL, the text ends where the digits run out.
                let Some(cell) = cells.get(written) else { break };
                text.push_str(if first == Some(written) { before } else { "" });
                match cell {
                    Cell::Blank => text.push_str(space),
                    Cell::Digit(digit) => text.push(*digit),
                    Cell::Point => text.push('.'),
                }
                written += 1;
                text.push_str(if written == cells.len() { after } else { "" });
            }
            Item::Separator => {
                text.push_str(if matches!(cells[..written], [.., Cell::Digit(_)]) { "," } else { space });
            }
            Item::Currency => text.push(' '),
            Item::Sign { minus: true, .. } if digits.is_negative => text.push('-'),
            Item::Sign { plus: true, .. } if !digits.is_negative => text.push('+'),
            Item::Sign { .. } => text.push_str(space),
            Item::Roman { is_upper } => {
                let roman = roman.as_deref().unwrap_or_default();
                text.push_str(&space.repeat(ROMAN_WIDTH - roman.len()));
                text.push_str(&cased(roman, is_upper));
            }
            Item::Ordinal { is_upper } if has_ordinal && roman.is_none() => {
                text.push_str(&cased(ordinal_suffix(&digits.whole)?, is_upper));
            }
            Item::Ordinal { .. } => {}
            Item::Literal(character) => text.push(character),
        }
    }
    Ok(text)
}
