//! The operators that go by time, other than joins and aggregates.

mod calendar;
mod delay;
mod number;
mod spread;

pub(super) use delay::{Delay, Passing, Stamp};
pub(super) use number::Number;
pub(super) use spread::Spread;
