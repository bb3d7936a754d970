//! The kinds of value that columns hold, with five values of each.
//!
//! The reference knows a value by a number, in the order of the values. Some values have several spellings, such as
//! `1 day` and `24:00:00`, which are equal but are shown as they were written.

use std::cmp::Ordering;

use rand::Rng;
use rand::rngs::SmallRng;

const MINUS_INFINITY: i64 = -1_000_000;
const NAN: i64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Datum {
    pub number: i64,
    /// A bit for each spelling that it may be shown in.
    pub spellings: u8,
}

impl Datum {
    pub fn in_any_spelling(number: i64) -> Self {
        Self { number, spellings: u8::MAX }
    }
}

impl Ord for Datum {
    fn cmp(&self, other: &Self) -> Ordering {
        self.number.cmp(&other.number)
    }
}

impl PartialOrd for Datum {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for Datum {}

#[derive(Clone, Copy, PartialEq)]
pub enum Domain {
    Integer,
    Text,
    /// Numbered in halves.
    Decimal,
    /// Numbered in halves.
    Float,
    Time,
    Timestamp,
    /// Numbered in days.
    Interval,
}

impl Domain {
    pub fn random(dice: &mut SmallRng) -> Self {
        use Domain::{Decimal, Float, Integer, Interval, Text, Time, Timestamp};
        let choices = [Integer, Integer, Text, Text, Decimal, Float, Time, Timestamp, Interval, Interval];
        choices[dice.random_range(0..choices.len())]
    }

    /// They differ where they can, so that keys must be converted to be compared.
    pub fn types(self) -> [&'static str; 4] {
        match self {
            Self::Integer => ["BIGINT", "BIGINT", "INT", "SMALLINT"],
            Self::Text => ["VARCHAR", "VARCHAR", "VARCHAR(40)", "TEXT"],
            Self::Decimal => ["DECIMAL(5,1)", "DECIMAL(9,2)", "DECIMAL(38,20)", "NUMERIC"],
            Self::Float => ["DOUBLE", "DOUBLE", "REAL", "REAL"],
            Self::Time => ["TIME"; 4],
            Self::Timestamp => ["TIMESTAMP", "TIMESTAMP", "TIMESTAMPTZ", "DATE"],
            Self::Interval => ["INTERVAL"; 4],
        }
    }

    /// The first three are the common ones.
    fn values(self) -> [(i64, &'static [&'static str]); 5] {
        match self {
            Self::Integer => [(0, &["0"]), (1, &["1"]), (2, &["2"]), (3, &["3"]), (-1, &["-1"])],
            Self::Text => [
                (0, &[""]),
                (3, &["a key that differs at its end: e"]),
                (4, &["a key that differs at its end: é"]),
                (1, &["A"]),
                (2, &["a"]),
            ],
            Self::Decimal => {
                [(0, &["0", "-0.0"]), (2, &["1", "1.0", "1.00"]), (-1, &["-0.5"]), (1, &["0.50"]), (20, &["10"])]
            }
            Self::Float => [
                (0, &["0", "-0"]),
                (NAN, &["NaN", "-NaN"]),
                (3, &["1.5"]),
                (-1, &["-0.5"]),
                (MINUS_INFINITY, &["-Infinity"]),
            ],
            Self::Time => [
                (0, &["00:00:00"]),
                (1, &["00:00:00.000001"]),
                (4, &["24:00:00"]),
                (2, &["12:00:00"]),
                (3, &["23:59:59.999999"]),
            ],
            Self::Timestamp => [
                (1, &["1969-12-31 00:00:00"]),
                (2, &["1970-01-01 00:00:00"]),
                (4, &["infinity"]),
                (0, &["-infinity"]),
                (3, &["9999-12-31 00:00:00"]),
            ],
            Self::Interval => [
                (0, &["00:00:00", "1 day -24:00:00"]),
                (1, &["1 day", "24:00:00"]),
                (30, &["1 mon", "30 days", "720:00:00"]),
                (2, &["48:00:00", "1 mon -28 days"]),
                (-1, &["-1 days", "-24:00:00"]),
            ],
        }
    }

    /// One of the first `count` values, in one spelling.
    pub fn datum(self, dice: &mut SmallRng, count: usize) -> Datum {
        let (number, spellings) = self.values()[dice.random_range(0..count)];
        Datum { number, spellings: 1 << dice.random_range(0..spellings.len()) }
    }

    pub fn literal(self, value: Option<Datum>) -> String {
        let Some(datum) = value else { return "NULL".into() };
        let (_, spellings) = self.values().into_iter().find(|(number, _)| *number == datum.number).unwrap();
        match spellings[datum.spellings.trailing_zeros() as usize] {
            number if matches!(self, Self::Integer | Self::Decimal) => number.into(),
            "-NaN" => "(-CAST('NaN' AS REAL))".into(),
            text => format!("'{text}'"),
        }
    }

    /// An expression that gives a column as [`Self::read`] takes it.
    pub fn shown(self, column: &str) -> String {
        if self == Self::Timestamp { format!("{column}::TIMESTAMP::TEXT") } else { format!("{column}::TEXT") }
    }

    pub fn read(self, text: &str) -> Datum {
        let place = |(number, spellings): (i64, &[&str])| Some((number, spellings.iter().position(|it| *it == text)?));
        match (self, self.values().into_iter().find_map(place)) {
            (Self::Integer, _) => Datum::in_any_spelling(text.parse().unwrap()),
            // A decimal is shown at the scale of its column.
            (Self::Decimal, _) => Datum::in_any_spelling(halves(text)),
            (_, Some((NAN, _))) => Datum::in_any_spelling(NAN),
            (_, Some((number, spelling))) => Datum { number, spellings: 1 << spelling },
            // Only a sum may be shown in a spelling that is not listed.
            (Self::Float, None) => Datum { number: halves(text), spellings: 1 << 7 },
            (Self::Interval, None) => Datum { number: days(text), spellings: 1 << 7 },
            (_, None) => panic!("no column holds '{text}'"),
        }
    }

    pub fn has_sum(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::Float | Self::Interval)
    }

    pub fn add(self, a: i64, b: i64) -> i64 {
        let special = [NAN, MINUS_INFINITY].into_iter().find(|special| [a, b].contains(special));
        special.filter(|_| self == Self::Float).unwrap_or(a + b)
    }
}

fn halves(text: &str) -> i64 {
    let halves = 2.0 * text.parse::<f64>().unwrap();
    assert_eq!(halves.fract(), 0.0, "{text}");
    halves as i64
}

/// Of an interval such as `1 year 2 mons -28 days +48:00:00`.
fn days(text: &str) -> i64 {
    let words: Vec<&str> = text.split(' ').collect();
    let hours = |part: &[&str]| match part {
        [count, "year" | "years"] => count.parse::<i64>().unwrap() * 360 * 24,
        [count, "mon" | "mons"] => count.parse::<i64>().unwrap() * 30 * 24,
        [count, "day" | "days"] => count.parse::<i64>().unwrap() * 24,
        _ => part[0].strip_suffix(":00:00").unwrap().parse().unwrap(),
    };
    let hours: i64 = words.chunks(2).map(hours).sum();
    assert_eq!(hours % 24, 0, "{text}");
    hours / 24
}
