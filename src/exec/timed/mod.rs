//! The operators that go by time, other than joins and aggregates.

mod arrivals;
mod calendar;
mod delay;
mod drop_late;
mod number;
mod replace;
mod sessions;
mod spread;

pub(super) use delay::{Delay, Passing, Stamp};
pub(super) use drop_late::DropLate;
pub(super) use number::Number;
pub(super) use replace::Replace;
pub(super) use sessions::Sessions;
pub(super) use spread::Spread;
