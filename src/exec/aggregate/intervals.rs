//! The sum and mean of intervals, whose months, days and time are added up apart.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{IntervalMonthDayNano, IntervalMonthDayNanoType};

use super::accumulator::Fold;
use super::numeric::required;
use super::saving::Words;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::cast;
use crate::repr::datetime::divide_interval;
use crate::repr::time::DAY;
use crate::repr::types::INTERVAL;

const NANOS_PER_MICRO: i64 = 1000;

pub(super) struct IntervalSum {
    pub(super) is_mean: bool,
}

/// No part can overflow, since the size of a group fits 64 bits.
#[derive(Default)]
pub(super) struct Parts {
    months: i128,
    days: i128,
    micros: i128,
    count: i64,
}

fn interval(months: i128, days: i128, micros: i128) -> Result<IntervalMonthDayNano> {
    match (months.try_into(), days.try_into(), micros.saturating_mul(NANOS_PER_MICRO.into()).try_into()) {
        (Ok(months), Ok(days), Ok(nanos)) => Ok(IntervalMonthDayNano::new(months, days, nanos)),
        _ => Err(Error::new("a sum of intervals is out of range").of(SqlState::TimeOverflow)),
    }
}

/// An interval holds 292 years of hours. More become days, which are as long.
fn with_hours_carried(months: i128, days: i128, micros: i128) -> Result<IntervalMonthDayNano> {
    let day = i128::from(DAY);
    interval(months, days, micros).or_else(|_| interval(months, days + micros / day, micros % day))
}

impl Parts {
    fn mean(&self) -> Result<IntervalMonthDayNano> {
        // Most of the time is divided here, since its sum may fit no interval. An even share changes no tie.
        let count = i128::from(self.count);
        let share = self.micros / (2 * count) * 2;
        let rest = divide_interval(interval(self.months, self.days, self.micros - share * count)?, self.count as f64)?;
        with_hours_carried(rest.months.into(), rest.days.into(), share + i128::from(rest.nanoseconds / NANOS_PER_MICRO))
    }
}

impl Fold for IntervalSum {
    type State = Parts;
    type Values = ScalarBuffer<IntervalMonthDayNano>;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Self::Values> {
        Ok(cast(required(values)?, &INTERVAL)?.as_primitive::<IntervalMonthDayNanoType>().values().clone())
    }

    fn add(&mut self, sum: &mut Parts, values: &Self::Values, row: usize, weight: i64) -> Result<()> {
        let value = values[row];
        let times = |part: i64| i128::from(part) * i128::from(weight);
        let part = Parts {
            months: times(value.months.into()),
            days: times(value.days.into()),
            micros: times(value.nanoseconds / NANOS_PER_MICRO),
            count: weight,
        };
        self.merge(sum, &part)
    }

    fn merge(&self, whole: &mut Parts, part: &Parts) -> Result<()> {
        whole.months = whole.months.wrapping_add(part.months);
        whole.days = whole.days.wrapping_add(part.days);
        whole.micros = whole.micros.wrapping_add(part.micros);
        whole.count = whole.count.wrapping_add(part.count);
        Ok(())
    }

    fn results(&self, states: &[&Parts]) -> Result<ArrayRef> {
        let result = |sum: &&Parts| match sum.count {
            ..=0 => Ok(None),
            _ if self.is_mean => sum.mean().map(Some),
            _ => with_hours_carried(sum.months, sum.days, sum.micros).map(Some),
        };
        Ok(Arc::new(states.iter().map(result).collect::<Result<IntervalMonthDayNanoArray>>()?))
    }
}

impl Words for Parts {
    fn write(&self, words: &mut Vec<u64>) {
        ((self.months, self.days), (self.micros, self.count)).write(words);
    }

    fn read(words: &mut &[u64]) -> Option<Self> {
        let ((months, days), (micros, count)) = Words::read(words)?;
        Some(Self { months, days, micros, count })
    }
}
