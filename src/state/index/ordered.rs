//! Keeps the long lists of an append-only store in order of time, so that a probe reads only a range of one.
//!
//! During an epoch such a list is two runs, the stable rows and the born ones, each in order. They are merged as the
//! epoch ends. Of two rows with the same time, the one that came later is later.

use std::ops::RangeInclusive;

use super::{Index, IndexReader, List, Matches, ShardedKeys};
use crate::repr::time::Time;
use crate::state::RowId;

/// A list of up to this many rows is left in the order of arrival, and read whole.
pub const SHORT_LIST: usize = 8;

/// What the rows of a store are ordered by.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub times: &'a [Time],
    pub first_born: RowId,
}

impl Order<'_> {
    #[inline]
    fn of(&self, row: RowId) -> (Time, RowId) {
        (self.times[row as usize], row)
    }

    fn stable_rows(&self, list: &[RowId]) -> usize {
        list.partition_point(|&row| row < self.first_born)
    }

    /// Whether a list that has just been given its last row may now be out of order.
    #[inline]
    pub(super) fn is_upset_by_last(&self, list: &[RowId]) -> bool {
        list.len() == SHORT_LIST + 1 || self.of(list[list.len() - 2]) > self.of(list[list.len() - 1])
    }
}

impl Index {
    /// Sorts both runs of the lists that these rows have upset, once a shard has all its new rows.
    pub fn sort_runs(&self, shard: usize, upsetting: &[(&ShardedKeys, Vec<u32>)], order: Order) {
        let shard = &mut *self.shards[shard].write();
        for (sharded, rows) in upsetting {
            let lists = rows.iter().map(|&row| List::unpack(shard.table.get(&sharded.keys, row as usize)));
            shard.unmerged.extend(lists.map(|list| (list.at as usize, list.len as usize)));
        }
        shard.unmerged.sort_unstable();
        shard.unmerged.dedup();
        for &(at, len) in &shard.unmerged {
            let list = &mut shard.blocks.rows[at..at + len];
            let (stable, born) = list.split_at_mut(order.stable_rows(list));
            if stable.len() <= SHORT_LIST {
                stable.sort_unstable_by_key(|&row| order.of(row));
            }
            born.sort_by_key(|&row| order.of(row));
        }
    }

    pub fn merge_runs(&self, order: Order) {
        for shard in &self.shards {
            let shard = &mut *shard.write();
            for (at, len) in std::mem::take(&mut shard.unmerged) {
                let list = &mut shard.blocks.rows[at..at + len];
                let stable = order.stable_rows(list);
                let undisturbed = list[..stable].partition_point(|&row| order.of(row) < order.of(list[stable]));
                if undisturbed < stable {
                    list[undisturbed..].sort_by_key(|&row| order.of(row));
                }
            }
        }
    }
}

/// A binary search for the first row whose time is at least `bound`. It is among the `left` from `at`, or after them.
struct Search<'a> {
    list: &'a [RowId],
    bound: Time,
    at: usize,
    left: usize,
}

impl Search<'_> {
    #[inline]
    fn step(&mut self, order: Order) {
        let middle = self.at + self.left / 2;
        self.at = std::hint::select_unpredictable(order.of(self.list[middle]).0 < self.bound, middle, self.at);
        self.left -= self.left / 2;
    }

    /// Its place, and the row there if there is one.
    #[inline]
    fn outcome(&self, order: Order) -> (usize, RowId) {
        let place = self.at + usize::from(order.of(self.list[self.at]).0 < self.bound);
        (place, self.list[place.min(self.list.len() - 1)])
    }
}

impl IndexReader<'_> {
    /// The rows of a long list whose times are in `range`, as up to two runs. The first is empty only if both are.
    pub fn within(&self, matches: Matches, range: RangeInclusive<Time>, order: Order) -> [Matches; 2] {
        let list = self.rows(&matches);
        let stable = order.stable_rows(list);
        let runs = [(0, &list[..stable]), (stable, &list[stable..])].map(|(offset, run)| {
            let start = run.partition_point(|&row| order.of(row).0 < *range.start());
            match run[start..].partition_point(|&row| order.of(row).0 <= *range.end()) {
                0 => Matches::NONE,
                1 => Matches::one(run[start]),
                len => Matches { at: matches.at + (offset + start) as u32, len: len as u32 },
            }
        });
        if runs[0].is_empty() { [runs[1], runs[0]] } else { runs }
    }

    /// Cuts each list, which must be one run, down to its range.
    ///
    /// Every step of a search misses the cache. So the searches take their steps together, and the misses overlap.
    pub fn cut_to_ranges(&self, lists: &mut [(Matches, RangeInclusive<Time>)], order: Order) {
        let mut searches: Vec<Search> = Vec::with_capacity(2 * lists.len());
        for (matches, range) in &*lists {
            let list = self.rows(matches);
            let is_past_all = order.of(list[list.len() - 1]).0 < *range.start();
            let (at, left) = if is_past_all { (list.len() - 1, 1) } else { (0, list.len()) };
            searches.extend([*range.start(), range.end().saturating_add(1)].map(|bound| Search {
                list,
                bound,
                at,
                left,
            }));
        }
        for _ in 0..searches.iter().map(|search| search.left.next_power_of_two().ilog2()).max().unwrap_or(0) {
            searches.iter_mut().for_each(|search| search.step(order));
        }
        let found: Vec<(usize, RowId)> = searches.iter().map(|search| search.outcome(order)).collect();
        for ((matches, _), &[(start, first), (end, _)]) in lists.iter_mut().zip(found.as_chunks().0) {
            *matches = match end.saturating_sub(start) {
                0 => Matches::NONE,
                1 => Matches::one(first),
                len => Matches { at: matches.at + start as u32, len: len as u32 },
            };
        }
    }

    /// The last row whose time is at most `time`.
    pub fn last_until(&self, matches: Matches, time: Time, order: Order) -> Option<RowId> {
        let (list, is_reached) = (self.rows(&matches), |row: &RowId| order.of(*row).0 <= time);
        if list.len() <= SHORT_LIST {
            return list.iter().copied().filter(is_reached).max_by_key(|&row| order.of(row));
        }
        let (stable, born) = list.split_at(order.stable_rows(list));
        let lasts = [stable, born].into_iter().filter_map(|run| run[..run.partition_point(is_reached)].last());
        lasts.copied().max_by_key(|&row| order.of(row))
    }
}
