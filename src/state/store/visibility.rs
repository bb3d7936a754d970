//! Which of a store's rows a read sees, in the last epoch and in this one.

use std::ops::Range;

use crate::state::{NO_ROW, RowId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// Those alive in the last epoch.
    Old,
    /// Those alive in this epoch.
    New,
    /// Those alive in both.
    Stable,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Alive,
    Dying,
    Dead,
}

/// Which of a store's rows are alive, and how many times over.
#[derive(Default)]
pub struct Visibility {
    pub(super) rows: usize,
    pub(super) first_born: RowId,
    pub(super) dying: usize,
    pub(super) dead: usize,
    /// Rows that nothing can match any more, and that have not been removed yet.
    pub(super) expired: usize,
    /// Empty where rows never die.
    pub(super) fates: Vec<Fate>,
    /// Rows past the end count once.
    pub(super) counts: Vec<i64>,
}

impl Visibility {
    /// The id that the next row will get.
    pub fn next_row(&self) -> RowId {
        self.rows as RowId
    }

    pub fn is_empty(&self, view: View) -> bool {
        let end = if view == View::New { self.rows } else { self.first_born as usize };
        end == self.dead + if view == View::Old { 0 } else { self.dying }
    }

    /// Tells, without a branch in the usual case, whether `view` sees a row that an index holds.
    pub fn sees(&self, view: View) -> impl Fn(RowId) -> bool {
        let end = if view == View::New { NO_ROW } else { self.first_born };
        let fates = if view != View::Old && self.dying > 0 { &self.fates[..] } else { &[] };
        move |row| (row < end) & (fates.get(row as usize) != Some(&Fate::Dying))
    }

    /// The part of one key's list that `view` sees.
    #[inline(always)]
    pub fn range(&self, list: &[RowId], view: View) -> Range<usize> {
        let is_dying = |row: &RowId| self.fates[*row as usize] == Fate::Dying;
        let start = match view != View::Old && self.dying > 0 && list.first().is_some_and(is_dying) {
            true => list.partition_point(is_dying),
            false => 0,
        };
        let end = match view != View::New && list.last().is_some_and(|&row| row >= self.first_born) {
            true => list.partition_point(|&row| row < self.first_born),
            false => list.len(),
        };
        start..end
    }

    pub fn has_counts(&self) -> bool {
        !self.counts.is_empty()
    }

    #[inline]
    pub fn count(&self, row: RowId) -> i64 {
        self.counts.get(row as usize).copied().unwrap_or(1)
    }
}
