//! The fields of a time: `extract`, `date_part`, and Flink's `year`, `hour` and so on.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, i256};

use super::{Memo, constant_text, unknown_unit};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::{Arguments, Output};
use crate::plan::functions::overload::{Kernel, Operand, Overload, function};
use crate::repr::datetime::Unit;
use crate::repr::datetime::calendar::{
    Civil, HOUR, JULIAN_1970, MINUTE, is_finite, is_finite_date, iso_weekday, split, weekday, without_year_zero,
};
use crate::repr::datetime::interval::{DAYS_IN_MONTH, Interval, parts};
use crate::repr::time::{DAY, SECOND};
use crate::repr::types::{INTERVAL, NUMERIC, TIME, TIMESTAMP, sql_name};

const JULIAN_SCALE: u32 = 20;
/// An interval's years have 365¼ days.
const YEAR: i64 = 1461 * DAY / 4;

pub(super) fn overloads() -> Vec<Overload> {
    let mut all = Vec::new();
    for name in ["timestamptz", "timestamp", "date", "time", "interval"] {
        let exact = function(format!("extract(text, {name}) -> numeric"), extract).typed(extracted_type);
        all.push(exact.about("A field of a time or an interval, as a decimal."));
        let float = function(format!("date_part(text, {name}) -> double"), date_part).also_called("datepart");
        all.push(float.about("A field of a time or an interval, as a DOUBLE."));
    }
    let of_date: [(&str, Kernel, &str); 7] = [
        ("year", |call| whole(call, Field::Unit(Unit::Year), 0), "The year of a date."),
        ("quarter", |call| whole(call, Field::Unit(Unit::Quarter), 0), "The quarter of a date, from 1 to 4."),
        ("month", |call| whole(call, Field::Unit(Unit::Month), 0), "The month of a date, from 1 to 12."),
        ("week", |call| whole(call, Field::Unit(Unit::Week), 0), "The ISO week of a date, from 1 to 53."),
        ("dayofyear", |call| whole(call, Field::DayOfYear, 0), "The day of the year, from 1 to 366."),
        ("dayofmonth", |call| whole(call, Field::Unit(Unit::Day), 0), "The day of the month, from 1 to 31."),
        ("dayofweek", |call| whole(call, Field::Weekday, 1), "The day of the week, from 1 for Sunday."),
    ];
    let of_time: [(&str, Kernel, &str); 3] = [
        ("hour", |call| whole(call, Field::Unit(Unit::Hour), 0), "The hour of a time, from 0 to 23."),
        ("minute", |call| whole(call, Field::Unit(Unit::Minute), 0), "The minute of a time, from 0 to 59."),
        ("second", |call| whole(call, Field::Unit(Unit::Second), 0), "The whole second of a time, from 0 to 59."),
    ];
    for (functions, own) in [(&of_date[..], "date"), (&of_time[..], "time")] {
        for &(name, kernel, description) in functions {
            let overload = |of| function(format!("{name}({of}) -> bigint"), kernel).about(description);
            all.extend(["timestamptz", "timestamp", own].map(overload));
        }
    }
    all
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Unit(Unit),
    Nanosecond,
    Weekday,
    IsoWeekday,
    DayOfYear,
    IsoYear,
    Julian,
    Epoch,
    /// Any part of it, since all are 0.
    Offset,
}

#[derive(Clone, Copy)]
enum Value {
    /// A date and a time. A value that lacks one has 0 for it.
    Finite(i64, i64),
    Infinite {
        is_negative: bool,
    },
    Interval(Interval),
}

impl Value {
    #[inline]
    fn of_date(date: i32) -> Self {
        if is_finite_date(date) { Self::Finite(date.into(), 0) } else { Self::Infinite { is_negative: date < 0 } }
    }

    #[inline]
    fn of_timestamp(timestamp: i64) -> Self {
        let (date, time) = split(timestamp);
        if is_finite(timestamp) { Self::Finite(date, time) } else { Self::Infinite { is_negative: timestamp < 0 } }
    }
}

impl Field {
    fn named(word: &str, of: &DataType) -> Result<Self> {
        let field = match word.to_ascii_lowercase().as_str() {
            "nanosecond" | "nanoseconds" => Self::Nanosecond,
            "dow" => Self::Weekday,
            "isodow" => Self::IsoWeekday,
            "doy" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "julian" | "j" => Self::Julian,
            "epoch" => Self::Epoch,
            "timezone" | "timezone_hour" | "timezone_minute" => Self::Offset,
            _ => Self::Unit(Unit::named(word).ok_or_else(|| unknown_unit(word))?),
        };
        let is_of_clock = matches!(field, Self::Unit(unit) if unit < Unit::Day) || field == Self::Nanosecond;
        let has_it = match *of {
            _ if field == Self::Epoch => true,
            DataType::Date32 => !is_of_clock && field != Self::Offset,
            TIME => is_of_clock,
            INTERVAL => is_of_clock || matches!(field, Self::Unit(unit) if unit != Unit::Week),
            TIMESTAMP => field != Self::Offset,
            _ => true,
        };
        let lacking = || Error::new(format!("{} has no field '{word}'", sql_name(of))).of(SqlState::Unsupported);
        has_it.then_some(field).ok_or_else(lacking)
    }

    /// The digits before and after the point.
    fn digits(self, of: &DataType) -> (u32, u32) {
        match self {
            Self::Epoch if *of == DataType::Date32 => (15, 0),
            Self::Epoch => (16, 6),
            Self::Julian if *of != DataType::Date32 => (9, JULIAN_SCALE),
            Self::Unit(Unit::Second) => (2, 6),
            Self::Unit(Unit::Millisecond) => (5, 3),
            Self::Nanosecond => (11, 0),
            _ => (10, 0),
        }
    }

    /// Whether it grows without end. The others go round, and so are NULL at infinity.
    fn is_monotonic(self) -> bool {
        matches!(self, Self::Epoch | Self::Julian | Self::IsoYear)
            || matches!(self, Self::Unit(unit) if unit >= Unit::Year)
    }

    /// Of a date and a time, without the point. Of a Julian day and the epoch it is the whole part.
    #[inline]
    fn count(self, date: i64, time: i64) -> i64 {
        let civil = || Civil::of(date);
        // The first century is the years 1 to 100, and the one before it is -1.
        let ordinal = |years: i64| without_year_zero((civil().year() - 1).div_euclid(years) + 1);
        match self {
            Self::Nanosecond => time % MINUTE * 1000,
            Self::Unit(Unit::Microsecond | Unit::Millisecond | Unit::Second) => time % MINUTE,
            Self::Unit(Unit::Minute) => time / MINUTE % 60,
            Self::Unit(Unit::Hour) => time / HOUR,
            Self::Unit(Unit::Day) => civil().day(),
            Self::Unit(Unit::Week) => civil().iso_week(),
            Self::Unit(Unit::Month) => civil().month(),
            Self::Unit(Unit::Quarter) => (civil().month() + 2) / 3,
            Self::Unit(Unit::Year) => without_year_zero(civil().year()),
            Self::Unit(Unit::Decade) => civil().year().div_euclid(10),
            Self::Unit(Unit::Century) => ordinal(100),
            Self::Unit(Unit::Millennium) => ordinal(1000),
            Self::Weekday => weekday(date),
            Self::IsoWeekday => iso_weekday(date),
            Self::DayOfYear => civil().day_of_year(),
            Self::IsoYear => without_year_zero(civil().iso_year()),
            Self::Julian => date + JULIAN_1970,
            Self::Epoch => date * (DAY / SECOND),
            Self::Offset => 0,
        }
    }

    fn count_in_interval(self, interval: Interval) -> i128 {
        let (months, days, micros) = parts(interval);
        match self {
            Self::Epoch => {
                let rest = i128::from(months % 12 * DAYS_IN_MONTH + days) * i128::from(DAY) + i128::from(micros);
                i128::from(months / 12) * i128::from(YEAR) + rest
            }
            Self::Unit(Unit::Day) => days.into(),
            Self::Unit(Unit::Month) => (months % 12).into(),
            Self::Unit(Unit::Quarter) => (months % 12 / 3 + 1).into(),
            Self::Unit(unit) if unit >= Unit::Year => (months / unit.months()).into(),
            _ => self.count(0, micros).into(),
        }
    }

    /// As a decimal with `scale` digits after the point.
    #[inline]
    fn exact(self, value: Value, scale: u32) -> Result<Option<i128>> {
        let day = i128::from(DAY);
        Ok(Some(match value {
            Value::Finite(date, time) if self == Self::Epoch && scale > 0 => i128::from(date) * day + i128::from(time),
            Value::Finite(date, time) if self == Self::Julian && scale > 0 => {
                let one = 10_i128.pow(JULIAN_SCALE);
                i128::from(date + JULIAN_1970) * one + (i128::from(time) * one + day / 2) / day
            }
            Value::Finite(date, time) => self.count(date, time).into(),
            Value::Interval(interval) => self.count_in_interval(interval),
            Value::Infinite { .. } if self.is_monotonic() => {
                let error = Error::new("this field of an infinite time is infinite, which only a DOUBLE can be");
                return Err(error.help("use date_part, or leave such rows out with isfinite").of(SqlState::Overflow));
            }
            Value::Infinite { .. } => return Ok(None),
        }))
    }

    /// Whole seconds and their fraction are converted apart, which gives the same last digit as in PostgreSQL.
    #[inline]
    fn float(self, value: Value) -> Option<f64> {
        let in_units =
            |micros: i64, unit: f64| (micros / SECOND) as f64 * (1e6 / unit) + (micros % SECOND) as f64 / unit;
        let count = match value {
            Value::Infinite { is_negative } => {
                return self.is_monotonic().then_some(if is_negative { f64::NEG_INFINITY } else { f64::INFINITY });
            }
            Value::Finite(date, time) if self == Self::Epoch => {
                return Some((i128::from(date) * i128::from(DAY) + i128::from(time)) as f64 / 1e6);
            }
            Value::Finite(date, time) if self == Self::Julian => {
                return Some((date + JULIAN_1970) as f64 + in_units(time, 1e6) / 86_400.0);
            }
            Value::Interval(interval) if self == Self::Epoch => {
                let (months, days, micros) = parts(interval);
                let seconds = [months / 12 * (YEAR / SECOND), months % 12 * DAYS_IN_MONTH * 86_400, days * 86_400];
                return Some(seconds.into_iter().fold(micros as f64 / 1e6, |sum, seconds| sum + seconds as f64));
            }
            Value::Finite(date, time) => self.count(date, time),
            Value::Interval(interval) => self.count_in_interval(interval) as i64,
        };
        Some(match self {
            Self::Unit(Unit::Second) => in_units(count, 1e6),
            Self::Unit(Unit::Millisecond) => in_units(count, 1e3),
            _ => count as f64,
        })
    }
}

/// Computes from the last argument, whatever its type.
#[inline]
fn each<R: Output>(call: &Arguments, mut compute: impl FnMut(usize, Value) -> Result<Option<R>>) -> Result<ArrayRef> {
    let at = call.values.len() - 1;
    macro_rules! reading {
        ($native:ty, $value:expr) => {{
            let values = call.read::<$native>(at);
            call.by_row(|row| values.get(row).map_or(Ok(None), |native| compute(row, $value(native))))
        }};
    }
    match *call.values[at].array.data_type() {
        DataType::Date32 => reading!(i32, Value::of_date),
        TIME => reading!(i64, |time| Value::Finite(0, time)),
        INTERVAL => reading!(Interval, Value::Interval),
        _ => reading!(i64, Value::of_timestamp),
    }
}

/// The same, with the field that the first argument names in a type, and that field's scale.
#[inline]
fn each_field<R: Output>(
    call: &Arguments,
    of: &DataType,
    compute: impl Fn(Field, u32, Value) -> Result<Option<R>>,
) -> Result<ArrayRef> {
    let words = call.read::<&str>(0);
    let mut fields = Memo::new();
    each(call, |row, value| {
        let Some(word) = words.get(row) else { return Ok(None) };
        let &(field, scale) =
            fields.get(word, |word| Field::named(word, of).map(|field| (field, field.digits(of).1)))?;
        compute(field, scale, value)
    })
}

fn extracted_type(operands: &[Operand]) -> Result<DataType> {
    let Some(word) = constant_text(&operands[0]) else { return Ok(NUMERIC) };
    let of = &operands[1].data_type;
    let (whole, scale) = Field::named(word, of)?.digits(of);
    Ok(DataType::Decimal128((whole + scale) as u8, scale as i8))
}

fn extract(call: &Arguments) -> Result<ArrayRef> {
    let of = call.values[1].array.data_type();
    let DataType::Decimal256(_, wide_scale) = *call.result else {
        return each_field(call, of, |field, scale, value| field.exact(value, scale));
    };
    each_field(call, of, |field, scale, value| {
        let factor = i256::from_i128(10_i128.pow(wide_scale as u32 - scale));
        Ok(field.exact(value, scale)?.map(|exact| i256::from_i128(exact).wrapping_mul(factor)))
    })
}

/// Here a date has the fields of its midnight.
fn date_part(call: &Arguments) -> Result<ArrayRef> {
    let of = call.values[1].array.data_type();
    each_field(call, if *of == DataType::Date32 { &TIMESTAMP } else { of }, |field, _, value| Ok(field.float(value)))
}

#[inline]
fn whole(call: &Arguments, field: Field, added: i64) -> Result<ArrayRef> {
    let one = if field == Field::Unit(Unit::Second) { SECOND } else { 1 };
    each(call, |_, value| Ok(field.exact(value, 0)?.map(|count| count as i64 / one + added)))
}
