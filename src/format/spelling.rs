//! How a column spells its numbers and dates, by the options or else by the values that leave no doubt.

use std::cmp::Ordering;

use arrow::datatypes::TimeUnit;

use super::dates::{Readings, readings};
use super::numbers::{Amount, Mark, plainly};
use crate::catalog::{Decoding, Format};

#[derive(Clone, Default)]
pub struct Spelling {
    pub(super) mark: Mark,
    pub(super) day_first: Option<bool>,
    pub(super) date_format: Option<String>,
    pub(super) unit: Option<TimeUnit>,
    /// If so, a late `007` shows that the column is text after all.
    pub(super) inferred: bool,
    /// Whether a number that its type would round is bad.
    pub(super) is_exact: bool,
    /// Whether `(3.25)` is a number, and with it any that has this currency.
    pub(super) has_amounts: bool,
    pub(super) currency: Option<char>,
    is_comma_separated: bool,
}

impl Spelling {
    /// What the options say.
    pub fn given(decoding: &Decoding, delimiter: Option<u8>) -> Self {
        let mark = match (decoding.decimal_separator, delimiter) {
            (Some(b','), _) => Mark::Comma,
            (Some(_), _) => Mark::Point,
            (None, Some(b';')) => Mark::Unknown,
            (None, _) => Mark::LikelyPoint,
        };
        let (date_format, unit) = (decoding.date_format.clone(), decoding.timestamp_unit);
        Self {
            mark,
            day_first: None,
            date_format,
            unit,
            // These write numbers by a schema, so twenty digits are no id.
            inferred: decoding.inferred && !decoding.format.is_registered() && decoding.format != Format::DebeziumJson,
            is_exact: decoding.is_exact(),
            has_amounts: delimiter.is_some(),
            currency: None,
            is_comma_separated: delimiter == Some(b','),
        }
    }

    /// For timestamps that are counts of a unit.
    pub(super) fn counting(unit: Option<TimeUnit>) -> Self {
        Self { unit, ..Self::default() }
    }
}

/// The values that fit only one of two readings, and those that fit both.
#[derive(Clone, Copy, Default)]
struct Votes {
    first: usize,
    second: usize,
    doubts: usize,
}

impl Votes {
    fn count<T: PartialEq>(&mut self, first: Option<T>, second: Option<T>) {
        match (first, second) {
            (Some(a), Some(b)) => self.doubts += usize::from(a != b),
            (a, b) => {
                self.first += usize::from(a.is_some());
                self.second += usize::from(b.is_some());
            }
        }
    }

    /// Whether the first reading won.
    fn verdict(self) -> Option<bool> {
        Some(self.first.cmp(&self.second)).filter(|order| order.is_ne()).map(Ordering::is_gt)
    }
}

/// The votes of every column on one question.
struct Poll {
    columns: Vec<Votes>,
    /// How many columns the second reading has won, and how many the first.
    wins: [usize; 2],
}

impl Poll {
    fn new(columns: usize) -> Self {
        Self { columns: vec![Votes::default(); columns], wins: [0; 2] }
    }

    fn count<T: PartialEq>(&mut self, column: usize, first: Option<T>, second: Option<T>) {
        let votes = &mut self.columns[column];
        if let Some(verdict) = votes.verdict() {
            self.wins[usize::from(verdict)] -= 1;
        }
        votes.count(first, second);
        if let Some(verdict) = votes.verdict() {
            self.wins[usize::from(verdict)] += 1;
        }
    }

    /// A column's own verdict, or else the one that all other columns agree on.
    fn verdict(&self, column: usize) -> Option<bool> {
        let [second, first] = self.wins.map(|wins| wins > 0);
        self.columns[column].verdict().or((first != second).then_some(first))
    }
}

/// What a column's numbers show, besides their votes.
#[derive(Clone, Copy, Default)]
struct Hints {
    /// The first that was seen.
    currency: Option<char>,
    has_bare_integer: bool,
    /// Such as `1.500`, whose zeros nobody writes beside a bare `12`, unless it is a thousand and a half.
    has_round_thousands: bool,
}

/// What a file's values say of its spelling, by column.
pub struct Evidence {
    given: Spelling,
    points: Poll,
    days_first: Poll,
    hints: Vec<Hints>,
    /// Whether a number such as `1.299,00` has shown that points mark thousands.
    has_thousands_points: bool,
}

impl Evidence {
    pub fn new(given: Spelling, columns: usize) -> Self {
        Self {
            given,
            points: Poll::new(columns),
            days_first: Poll::new(columns),
            hints: vec![Hints::default(); columns],
            has_thousands_points: false,
        }
    }

    pub fn add_numbers<'a>(&mut self, column: usize, texts: impl Iterator<Item = &'a str>) {
        let hints = &mut self.hints[column];
        for text in texts {
            if text.bytes().all(|byte| byte.is_ascii_digit()) {
                hints.has_bare_integer = true;
                continue;
            }
            let amount = Amount::of(text);
            hints.currency = hints.currency.or(amount.as_ref().and_then(|amount| amount.currency));
            let text = amount.as_ref().map_or(text, |amount| &amount.number);
            if !text.contains(['.', ',']) {
                continue;
            }
            let (by_point, by_comma) = (plainly(text, '.'), plainly(text, ','));
            self.has_thousands_points |= by_point.is_none() && by_comma.is_some() && text.contains('.');
            let is_taken_plainly = self.given.mark == Mark::LikelyPoint && !text.contains(',');
            if is_taken_plainly && by_point.is_some() && by_comma.is_some() {
                hints.has_round_thousands |= text.ends_with('0');
            } else {
                self.points.count(column, by_point, by_comma);
            }
        }
    }

    pub fn add_dates<'a>(&mut self, column: usize, texts: impl Iterator<Item = &'a str>) {
        for Readings { day_first, month_first } in texts
            .filter(|text| text.as_bytes().get(4) != Some(&b'-') || text.as_bytes().get(7) != Some(&b'-'))
            .filter_map(readings)
        {
            self.days_first.count(column, day_first, month_first);
        }
    }

    fn knows_mark(&self) -> bool {
        matches!(self.given.mark, Mark::Point | Mark::Comma)
    }

    /// Whether a value has been seen that cannot be read without more evidence.
    pub fn is_in_doubt(&self, column: usize) -> bool {
        let lacks = |poll: &Poll| poll.columns[column].doubts > 0 && poll.verdict(column).is_none();
        let is_suspect = self.hints[column].has_round_thousands && self.mark(column) == Mark::Unknown;
        !self.knows_mark() && lacks(&self.points)
            || is_suspect
            || self.given.date_format.is_none() && lacks(&self.days_first)
    }

    /// Whether the column has decimal commas by its own values.
    pub fn has_decimal_commas(&self, column: usize) -> bool {
        !self.knows_mark() && self.points.columns[column].verdict() == Some(false)
    }

    fn mark(&self, column: usize) -> Mark {
        let (votes, hints) = (self.points.columns[column], self.hints[column]);
        let is_silent = self.given.mark == Mark::LikelyPoint && votes.doubts == 0 && votes.verdict().is_none();
        match self.points.verdict(column) {
            _ if self.knows_mark() => self.given.mark,
            Some(true) => Mark::Point,
            Some(false) if !is_silent || self.has_thousands_points => Mark::Comma,
            // Commas in one column may separate a list's items, so they are no reason to misread another's points.
            _ if self.given.is_comma_separated => self.given.mark,
            Some(false) => Mark::Unknown,
            None if is_silent && hints.has_round_thousands && hints.has_bare_integer => Mark::Unknown,
            None => self.given.mark,
        }
    }

    pub fn spelling(&self, column: usize) -> Spelling {
        Spelling {
            mark: self.mark(column),
            day_first: self.days_first.verdict(column),
            currency: self.hints[column].currency,
            ..self.given.clone()
        }
    }
}
