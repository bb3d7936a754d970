//! PostgreSQL's binary dates and timestamps count from the year 2000, and plait's from 1970.
//!
//! In both, the largest and the smallest number stand for the infinities.

pub(super) const DAY: i64 = 86_400_000_000;
pub(super) const DAYS_TO_2000: i32 = 10_957;
pub(super) const MICROS_TO_2000: i64 = DAYS_TO_2000 as i64 * DAY;

/// Gives nothing if a finite date would not stay finite.
pub(super) fn shift_date(days: i32, by: i32) -> Option<i32> {
    let is_infinite = |days: i32| matches!(days, i32::MIN | i32::MAX);
    if is_infinite(days) { Some(days) } else { days.checked_add(by).filter(|&days| !is_infinite(days)) }
}

pub(super) fn shift_timestamp(micros: i64, by: i64) -> Option<i64> {
    let is_infinite = |micros: i64| matches!(micros, i64::MIN | i64::MAX);
    if is_infinite(micros) { Some(micros) } else { micros.checked_add(by).filter(|&micros| !is_infinite(micros)) }
}
