//! Adds up a result row's numbers and the lengths of its texts, for a check against DuckDB.

use crate::feed::Time;

pub trait Total {
    fn total(&self) -> i64;
}

impl Total for i32 {
    fn total(&self) -> i64 {
        i64::from(*self)
    }
}

impl Total for i64 {
    fn total(&self) -> i64 {
        *self
    }
}

/// A byte of text, or of its padding.
impl Total for u8 {
    fn total(&self) -> i64 {
        i64::from(*self != 0)
    }
}

/// A delta join's rows carry their time, which is no part of the result.
impl Total for Time {
    fn total(&self) -> i64 {
        0
    }
}

impl<T: Total> Total for Option<T> {
    fn total(&self) -> i64 {
        self.as_ref().map_or(0, T::total)
    }
}

impl<T: Total, const LEN: usize> Total for [T; LEN] {
    fn total(&self) -> i64 {
        self.iter().map(T::total).sum()
    }
}

impl<A: Total, B: Total> Total for (A, B) {
    fn total(&self) -> i64 {
        self.0.total() + self.1.total()
    }
}

impl<A: Total, B: Total, C: Total> Total for (A, B, C) {
    fn total(&self) -> i64 {
        self.0.total() + self.1.total() + self.2.total()
    }
}
