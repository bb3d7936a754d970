//! What a join asks of a store whose index it has imported.

use std::sync::Arc;

use arrow::array::ArrayRef;
use hashbrown::HashMap;

use super::generation::Mark;
use super::index::SharedIndex;
use super::{Transition, Version};
use crate::common::error::{Error, Result};
use crate::plan::IndexSpec;
use crate::repr::change::ChangeBatch;
use crate::state::{Column, Matches, RowId, View};

/// Copies of what an index lists under some keys, since the index goes on changing.
#[derive(Default)]
pub struct Candidates {
    /// For each key, the number of its list. Equal keys may share one.
    pub list_of: Vec<u32>,
    /// For each list, where it ends among the rows.
    pub ends: Vec<u32>,
    /// Whether any list was cut short.
    pub is_cut: bool,
    pub rows: Vec<RowId>,
}

impl Version {
    /// The index, unless it would have to be built first.
    pub fn built_index(&self, spec: &IndexSpec) -> Result<Option<Arc<SharedIndex>>> {
        self.generation().has_built(spec).then(|| self.index(spec)).transpose()
    }

    pub fn with_column<T>(&self, column: usize, read: impl FnOnce(&Column) -> T) -> T {
        read(&self.generation().columns.column(column))
    }

    /// What the disk adds to the cost of reading one of a column's values.
    pub fn disk_ns(&self, column: usize) -> f64 {
        self.generation().columns.disk_ns(column)
    }

    /// `None` if every row counts once.
    pub fn counts(&self, rows: &[RowId]) -> Option<Vec<i64>> {
        let lives = self.generation().lives.read();
        lives.has_counts().then(|| rows.iter().map(|&row| lives.count(row)).collect())
    }
}

impl Transition {
    /// One in which nothing changes.
    pub fn staying_at(version: Version) -> Self {
        Self { old: Some(version.clone()), new: version }
    }

    fn old_mark(&self) -> Mark {
        self.old.as_ref().map_or_else(Mark::default, Version::mark)
    }

    /// It cannot reach across a compaction.
    pub fn can_extend(&self, next: &Self) -> bool {
        self.old.as_ref().is_none_or(|old| Arc::ptr_eq(old.generation(), next.new.generation()))
    }

    /// Makes it end where `next` does.
    pub fn extend(&mut self, next: Self) -> Result<()> {
        if !self.can_extend(&next) {
            return Err(Error::internal("a view was compacted in the middle of an epoch"));
        }
        self.new = next.new;
        Ok(())
    }

    /// It may say no though `view` sees no row.
    pub fn is_empty(&self, view: View) -> bool {
        let has_none = |version: Option<&Version>| version.is_none_or(|version| version.rows() == 0);
        view != View::New && has_none(self.old.as_ref()) || view != View::Old && has_none(Some(&self.new))
    }

    /// No fewer than the rows that are born, or that die.
    pub fn len(&self, born: bool) -> usize {
        let (old, new) = (self.old_mark(), self.new.mark());
        match born {
            true => (new.rows - old.rows) as usize,
            false if old.rows == 0 => 0,
            false => (new.deaths - old.deaths) as usize,
        }
    }

    /// About how many changes it has.
    pub fn changes(&self) -> usize {
        if self.old.is_none() { self.new.rows() } else { self.len(true) + self.len(false) }
    }

    /// The rows that are born or die, among so many of the [`len`](Self::len).
    pub fn changed(&self, born: bool, among: std::ops::Range<usize>) -> Vec<RowId> {
        let old = self.old_mark();
        let after = |first: u32| first + among.start as u32..first + among.end as u32;
        let generation = self.new.generation();
        match born {
            true => generation.alive_among(after(old.rows), self.new.mark()),
            false => generation
                .lives
                .read()
                .deaths(after(old.deaths))
                .iter()
                .copied()
                .filter(|&row| row < old.rows)
                .collect(),
        }
    }

    /// All its changes, as whole rows. Nothing is read before it is asked for.
    pub fn rows(&self) -> impl Iterator<Item = Result<ChangeBatch>> + Send + use<> {
        self.columns(&self.new.generation().all_columns())
    }

    /// The same for some columns. The retractions come first.
    pub fn columns(&self, columns: &[usize]) -> impl Iterator<Item = Result<ChangeBatch>> + Send + use<> {
        self.new.deaths_since(self.old_mark(), columns).chain(self.new.births_since(self.old_mark(), columns))
    }

    /// Whether it has any changes. It has none if the only rows that are born also die.
    pub fn has_rows(&self) -> bool {
        self.changes() > 0 && self.columns(&[]).any(|changes| changes.is_ok_and(|changes| !changes.is_empty()))
    }

    /// At most so many of the rows under each key that `view` sees. A key that is not `wanted` gets none.
    pub fn candidates(
        &self,
        index: &SharedIndex,
        (keys, len): (&[ArrayRef], usize),
        wanted: impl Fn(usize) -> bool,
        view: View,
        most: usize,
    ) -> Result<Candidates> {
        let at = match view {
            View::Old => self.old_mark(),
            View::New => self.new.mark(),
            View::Stable => Mark { rows: self.old_mark().rows, deaths: self.new.mark().deaths },
        };
        let keys = index.index.encoder().encode(keys, len)?;
        let index = index.index.read();
        let lives = self.new.generation().lives.read();
        let mut copied = HashMap::new();
        let mut found = Candidates { list_of: Vec::with_capacity(len), ..Candidates::default() };
        for (key, matches) in index.lookup(&keys).into_iter().enumerate() {
            let matches = if wanted(key) { matches } else { Matches::NONE };
            let next = found.ends.len() as u32;
            let list = if matches.len() > SHARED_FROM { *copied.entry(matches).or_insert(next) } else { next };
            found.list_of.push(list);
            if list == next {
                let mut seen = index.rows(&matches).iter().copied().filter(|&row| lives.is_alive(row, at));
                found.rows.extend(seen.by_ref().take(most));
                found.is_cut |= seen.next().is_some();
                found.ends.push(found.rows.len() as u32);
            }
        }
        Ok(found)
    }
}

/// A longer list is copied once, however many keys lead to it.
const SHARED_FROM: usize = 8;

impl SharedIndex {
    pub fn keys(&self) -> usize {
        self.index.keys()
    }

    /// The key with the most rows, and how many it has.
    pub fn hottest(&self) -> Option<(String, usize)> {
        self.index.hottest()
    }
}
