//! Reads intervals: `1.5 hours ago`, `1 day 02:00:00`, the SQL standard's `1-2 3 4:05`, and ISO 8601's `P1DT2H`.

use super::calendar::{HOUR, MINUTE};
use super::interval::{DAYS_IN_MONTH, Interval, interval_of};
use super::parse::{Clock, MAX_LENGTH, take_char, take_digits, take_fraction, take_while};
use super::{Flaw, Unit};
use crate::common::error::{Error, Result};
use crate::repr::time::DAY;
use crate::repr::types::INTERVAL;

pub fn parse_interval(text: &str) -> Result<Interval> {
    read(text, Unit::Second, false).and_then(Sum::finish).map_err(|flaw| flaw.explain(text, &INTERVAL))
}

/// The value of `INTERVAL 'text' fields`, where `fields` is in lower case: empty, `hour`, or `day to second`.
///
/// The last field is the unit of a bare number. Whatever is smaller than it is dropped.
pub fn qualified_interval(text: &str, fields: &str) -> Result<Interval> {
    let Some(last) = fields.split_whitespace().next_back() else { return parse_interval(text) };
    let last = Unit::named(last).ok_or_else(|| Error::unsupported(format!("an interval in {fields}")))?;
    let cut = |mut sum: Sum| {
        match last {
            Unit::Year | Unit::Month => {
                sum = Sum { months: sum.months - sum.months % i128::from(last.months()), ..Sum::default() };
            }
            Unit::Day => sum.micros = 0,
            Unit::Hour => sum.micros -= sum.micros % i128::from(HOUR),
            Unit::Minute => sum.micros -= sum.micros % i128::from(MINUTE),
            _ => {}
        }
        sum.finish()
    };
    read(text, last, fields == "minute to second").and_then(cut).map_err(|flaw| flaw.explain(text, &INTERVAL))
}

/// A number, whose whole part stays exact. Both parts have its sign.
#[derive(Clone, Copy)]
struct Quantity {
    whole: i64,
    fraction: f64,
}

impl Quantity {
    fn take(rest: &mut &str, sign: i64) -> Result<Self, Flaw> {
        let digits = take_digits(rest);
        let fraction = take_fraction(rest);
        let whole: i64 = match digits {
            _ if rest.starts_with('.') => return Err(Flaw::Syntax),
            "" => fraction.map(|_| 0).ok_or(Flaw::Syntax)?,
            _ => digits.parse().map_err(|_| Flaw::Range)?,
        };
        Ok(Self { whole: sign * whole, fraction: sign as f64 * fraction.unwrap_or(0.0) })
    }
}

fn take_sign(rest: &mut &str) -> i64 {
    if !take_char(rest, '+') && take_char(rest, '-') { -1 } else { 1 }
}

#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
    /// A bit for each unit that has been given.
    given: u16,
}

impl Sum {
    /// No unit may be given twice.
    fn claim(&mut self, units: &[Unit]) -> Result<(), Flaw> {
        let bits = units.iter().fold(0, |bits, unit| bits | 1 << *unit as u16);
        let is_new = self.given & bits == 0;
        self.given |= bits;
        if is_new { Ok(()) } else { Err(Flaw::Syntax) }
    }

    /// A fraction of a year is rounded to months. That of any other unit is passed down to days and time.
    fn add(&mut self, Quantity { whole, fraction }: Quantity, unit: Unit) {
        let whole = i128::from(whole);
        match (unit, unit.micros()) {
            (Unit::Month, _) => {
                self.months += whole;
                self.add_days(fraction * DAYS_IN_MONTH as f64);
            }
            (Unit::Week | Unit::Day, Some(micros)) => {
                self.days += whole * i128::from(micros / DAY);
                self.add_days(fraction * (micros / DAY) as f64);
            }
            (_, Some(micros)) => {
                self.micros += whole * i128::from(micros);
                self.add_micros(fraction * micros as f64);
            }
            (_, None) => {
                self.months += whole * i128::from(unit.months());
                self.months += (fraction * unit.months() as f64).round_ties_even() as i128;
            }
        }
    }

    fn add_days(&mut self, days: f64) {
        self.days += days as i128;
        self.add_micros(days.fract() * DAY as f64);
    }

    /// Half a microsecond is dropped.
    fn add_micros(&mut self, micros: f64) {
        self.micros += if micros.fract().abs() > 0.5 { micros.round() } else { micros } as i128;
    }

    fn finish(self) -> Result<Interval, Flaw> {
        let narrow = |part: i128| i64::try_from(part).map_err(|_| Flaw::Range);
        interval_of(narrow(self.months)?, narrow(self.days)?, narrow(self.micros)?).map_err(|_| Flaw::Range)
    }
}

enum Term {
    Quantity(Quantity, Option<Unit>),
    /// In microseconds.
    Clock(i64),
    /// `1-6`, in months.
    YearsAndMonths(i128),
}

impl Term {
    fn take(rest: &mut &str, clock_starts_with_minutes: bool) -> Result<Self, Flaw> {
        let is_signed = rest.starts_with(['+', '-']);
        let sign = take_sign(rest);
        *rest = rest.trim_ascii_start();
        if is_signed && rest.starts_with('.') {
            return Err(Flaw::Syntax);
        }
        let after_digits = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        if after_digits.starts_with(':') {
            let Clock(hours, minutes, micros) = Clock::take(rest, clock_starts_with_minutes)?;
            return Ok(Self::Clock(sign * (hours * HOUR + minutes * MINUTE + micros)));
        }
        let quantity = Quantity::take(rest, sign)?;
        if after_digits.starts_with('-') && take_char(rest, '-') {
            let months = take_digits(rest).parse::<u8>().ok().filter(|months| *months < 12).ok_or(Flaw::Range)?;
            let months = i128::from(quantity.whole) * 12 + i128::from(sign) * i128::from(months);
            return if rest.starts_with(['-', '.']) { Err(Flaw::Syntax) } else { Ok(Self::YearsAndMonths(months)) };
        }
        let mut after_word = rest.trim_ascii_start();
        let word = take_while(&mut after_word, |c| c.is_ascii_alphabetic());
        let unit = Unit::named(word).filter(|unit| *unit != Unit::Quarter);
        if unit.is_some() {
            *rest = after_word;
        }
        Ok(Self::Quantity(quantity, unit))
    }
}

fn read(text: &str, last_unit: Unit, clock_starts_with_minutes: bool) -> Result<Sum, Flaw> {
    const SECONDS: &[Unit] = &[Unit::Second, Unit::Millisecond, Unit::Microsecond];
    if text.len() > MAX_LENGTH {
        return Err(Flaw::Syntax);
    }
    if let Some(rest) = text.strip_prefix('P') {
        return read_iso(rest);
    }
    let (terms, is_ago) = terms(text, clock_starts_with_minutes)?;
    let mut sum = Sum::default();
    for (at, term) in terms.iter().enumerate() {
        match *term {
            Term::Clock(micros) => {
                sum.claim(&[Unit::Hour, Unit::Minute])?;
                sum.claim(SECONDS)?;
                sum.micros += i128::from(micros);
            }
            Term::YearsAndMonths(months) => {
                sum.claim(&[Unit::Month])?;
                sum.months += months;
            }
            Term::Quantity(quantity, unit) => {
                let unit = match (unit, terms.get(at + 1)) {
                    (Some(unit), _) => unit,
                    (None, None) => last_unit,
                    (None, Some(Term::Clock(_) | Term::Quantity(_, Some(Unit::Hour)))) => Unit::Day,
                    (None, Some(Term::Quantity(_, None))) if last_unit == Unit::Hour => Unit::Day,
                    (None, Some(_)) => return Err(Flaw::Syntax),
                };
                let own = [unit];
                sum.claim(if unit == Unit::Second && quantity.fraction != 0.0 { SECONDS } else { &own })?;
                sum.add(quantity, unit);
            }
        }
    }
    Ok(if is_ago { Sum { months: -sum.months, days: -sum.days, micros: -sum.micros, ..sum } } else { sum })
}

/// Also says whether there is an `ago`.
fn terms(mut rest: &str, clock_starts_with_minutes: bool) -> Result<(Vec<Term>, bool), Flaw> {
    let mut terms = Vec::new();
    let mut is_ago = false;
    loop {
        take_while(&mut rest, |c| c.is_ascii_whitespace() || c == ',' || c == '@');
        match take_while(&mut rest, |c| c.is_ascii_alphabetic()) {
            "" if rest.is_empty() && !terms.is_empty() => return Ok((terms, is_ago)),
            "" => terms.push(Term::take(&mut rest, clock_starts_with_minutes)?),
            word if word.eq_ignore_ascii_case("ago") => is_ago = true,
            _ => return Err(Flaw::Syntax),
        }
    }
}

/// What follows the `P`.
fn read_iso(text: &str) -> Result<Sum, Flaw> {
    if text.is_empty() {
        return Err(Flaw::Syntax);
    }
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let mut sum = Sum::default();
    add_iso(&mut sum, date, '-', &[('Y', Unit::Year), ('M', Unit::Month), ('D', Unit::Day), ('W', Unit::Week)])?;
    add_iso(&mut sum, time, ':', &[('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)])?;
    Ok(sum)
}

/// Either each number has its unit's letter, as in `1Y2M`, or none has, as in `0001-02-00` and `00010200`.
fn add_iso(sum: &mut Sum, mut rest: &str, separator: char, units: &[(char, Unit)]) -> Result<(), Flaw> {
    let has_letters = rest.contains(|c: char| c.is_ascii_alphabetic());
    let packed_length = if separator == '-' { 8 } else { 6 };
    if rest.len() == packed_length && rest.bytes().all(|byte| byte.is_ascii_digit()) {
        let packed = Quantity::take(&mut rest, 1)?.whole;
        for (whole, (_, unit)) in [packed / 10_000, packed / 100 % 100, packed % 100].into_iter().zip(units) {
            sum.add(Quantity { whole, fraction: 0.0 }, *unit);
        }
    }
    let mut in_order = units.iter().take(3);
    while !rest.is_empty() {
        let sign = if take_char(&mut rest, '-') { -1 } else { 1 };
        let quantity = Quantity::take(&mut rest, sign)?;
        let unit = match has_letters {
            true => units.iter().find(|(letter, _)| take_char(&mut rest, *letter)),
            false => in_order.next().filter(|_| rest.is_empty() || take_char(&mut rest, separator)),
        };
        sum.add(quantity, unit.ok_or(Flaw::Syntax)?.1);
    }
    Ok(())
}
