//! What a store does with the times of its rows: finds rows by them, and forgets the rows that are too old.

use std::ops::{Range, RangeInclusive};

use arrow::array::AsArray;

use super::{Deaths, Store, View};
use crate::common::error::Result;
use crate::plan::{Expiry, Versions};
use crate::repr::time::{BEGINNING, END, Time};
use crate::state::index::{Order, SHORT_LIST};
use crate::state::{Matches, NO_ROW, RowId};

const SEARCHED_TOGETHER: usize = 32;

impl Store {
    /// Runs `work` with the order of the store's lists, if they have one.
    pub(super) fn with_order<T>(&self, work: impl FnOnce(Option<Order>) -> T) -> T {
        let Some(column) = self.spec.time.order else { return work(None) };
        let (times, first_born) = (self.times.read(), self.visibility().first_born);
        work(Some(Order { times: times[self.spec.time.place_of(column)].values(), first_born }))
    }

    /// The times that these rows are ordered by.
    pub fn order_times(&self, rows: &[RowId]) -> Vec<Time> {
        self.with_order(|order| {
            order.map_or_else(Vec::new, |order| rows.iter().map(|&row| order.times[row as usize]).collect())
        })
    }

    /// Cuts each long list down to the rows in its range. Where those are two runs, the second is in the result.
    pub fn narrow(
        &self,
        index: usize,
        found: &mut [Matches],
        ranges: impl FnOnce() -> Result<Vec<RangeInclusive<Time>>>,
    ) -> Result<Option<Vec<Matches>>> {
        if found.iter().all(|matches| matches.len() <= SHORT_LIST) {
            return Ok(None);
        }
        let (ranges, index) = (ranges()?, self.index(index).read());
        Ok(self.with_order(|order| {
            let (order, mut seconds) = (order?, vec![Matches::NONE; found.len()]);
            for ((first, second), range) in found.iter_mut().zip(&mut seconds).zip(ranges) {
                if first.len() > SHORT_LIST {
                    [*first, *second] = index.within(*first, range, order);
                }
            }
            seconds.iter().any(|second| !second.is_empty()).then_some(seconds)
        }))
    }

    /// The same between epochs, for up to two ranges of each list.
    pub fn narrow_to_runs(
        &self,
        index: usize,
        found: &mut [Matches],
        ranges: impl Fn(usize) -> [Option<RangeInclusive<Time>>; 2],
    ) -> Option<Vec<Matches>> {
        let index = self.index(index).read();
        self.with_order(|order| {
            let (order, mut seconds) = (order?, vec![Matches::NONE; found.len()]);
            let long: Vec<usize> = (0..found.len()).filter(|&at| found[at].len() > SHORT_LIST).collect();
            let (mut owners, mut lists) = (Vec::new(), Vec::new());
            for some in long.chunks(SEARCHED_TOGETHER) {
                for &at in some {
                    let whole = std::mem::replace(&mut found[at], Matches::NONE);
                    lists.extend(ranges(at).into_iter().flatten().map(|range| (whole, range)));
                    owners.resize(lists.len(), at);
                }
                index.cut_to_ranges(&mut lists, order);
                for (at, (run, _)) in owners.drain(..).zip(lists.drain(..)) {
                    *(if found[at].is_empty() { &mut found[at] } else { &mut seconds[at] }) = run;
                }
            }
            seconds.iter().any(|second| !second.is_empty()).then_some(seconds)
        })
    }

    /// Of each key's versions, the one that held at the given time, or [`NO_ROW`].
    pub fn held_at(&self, versions: Versions, found: &[Matches], times: &[Time]) -> Result<Vec<RowId>> {
        let index = self.index(versions.index).read();
        let mut rows: Vec<RowId> = self.with_order(|order| {
            let held = |(&matches, &time)| index.last_until(matches, time, order.filter(|_| time != BEGINNING)?);
            found.iter().zip(times).map(|pair| held(pair).unwrap_or(NO_ROW)).collect()
        });
        let is_deleted = self.column(versions.is_deleted).gather(&rows, true)?;
        is_deleted.as_boolean().values().set_indices().for_each(|at| rows[at] = NO_ROW);
        Ok(rows)
    }

    /// Whether each of these versions is the one of its key that held at the given time.
    pub fn were_held(&self, versions: Versions, rows: &[RowId], times: &[Time]) -> Result<Vec<bool>> {
        let index = self.index(versions.index);
        let key = self.spec.indexes[versions.index].parts.iter().map(|&(at, _)| self.column(at).gather(rows, false));
        let found = index.read().lookup(&index.encoder().encode(&key.collect::<Result<Vec<_>>>()?, rows.len())?);
        Ok(self.held_at(versions, &found, times)?.iter().zip(rows).map(|(held, row)| held == row).collect())
    }

    /// The rows that `view` sees, whose time in `column` is in `range`.
    pub fn rows_in(&self, column: usize, range: Range<Time>, view: View) -> Vec<RowId> {
        let mut rows = self.times.read()[self.spec.time.place_of(column)].rows_in(range);
        let visibility = self.visibility();
        let sees = visibility.sees(view);
        rows.retain(|&row| sees(row));
        rows
    }

    /// How many rows have a time of expiry below `threshold`.
    pub fn count_below(&self, threshold: Time) -> usize {
        let count = |(column, _)| self.times.read()[self.spec.time.place_of(column)].count_below(threshold);
        self.spec.time.expiry.map_or(0, count)
    }

    /// Between epochs, forgets what has expired below `threshold`.
    pub fn expire(&self, threshold: Time) -> Result<()> {
        let Some((column, expiry)) = self.spec.time.expiry else { return Ok(()) };
        let below = self.count_below(threshold);
        let expired = match expiry {
            _ if below == 0 => return Ok(()),
            Expiry::Prompt => return self.remove(self.rows_in(column, BEGINNING..threshold, View::New)),
            // Each key may still need one of them.
            Expiry::Superseded(versions) if threshold != END => below.saturating_sub(self.index(versions.index).keys()),
            Expiry::Lazy | Expiry::Superseded(_) => below,
        };
        self.visibility.write().expired = expired;
        // A key that was deleted has two versions, of which only one is counted.
        if expired * if expiry == Expiry::Lazy { 1 } else { 2 } < self.rows().max(1) {
            return Ok(());
        }
        let mut kept = Vec::new();
        if let Some(versions) = self.spec.time.versions().filter(|_| threshold != END) {
            for older in self.rows_in(column, BEGINNING..threshold, View::New).chunks(super::column_store::COPY_ROWS) {
                let were_held = self.were_held(versions, older, &vec![threshold - 1; older.len()])?;
                kept.extend(older.iter().zip(were_held).filter(|(_, was_held)| *was_held).map(|(row, _)| *row));
            }
        }
        kept.extend(self.rows_in(column, threshold..END, View::New));
        self.rebuild(kept)
    }

    fn remove(&self, rows: Vec<RowId>) -> Result<()> {
        self.replace(self.deaths_of(&rows)?, Vec::new())
    }

    /// The deaths of stored rows.
    pub fn deaths_of(&self, rows: &[RowId]) -> Result<Vec<Deaths>> {
        let (batches, mut rows) = (self.gather(rows, &self.all_columns())?, rows.iter().copied());
        let deaths =
            batches.iter().map(|old| Deaths { changes: old.negated(), rows: rows.by_ref().take(old.len()).collect() });
        Ok(deaths.collect())
    }
}
