//! A store's rows as of one moment, and the way from one such moment to the next.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;

use super::generation::{Generation, Mark};
use super::index::SharedIndex;
use crate::common::error::{Explained, Result};
use crate::plan::IndexSpec;
use crate::repr::change::ChangeBatch;
use crate::state::store::COPY_ROWS;
use crate::state::{RowId, Snapshot};

/// It stays readable for as long as it is held. That keeps dead rows in the indexes, so what may be kept for long takes
/// a [`snapshot`](Self::snapshot) instead.
#[derive(Clone)]
pub struct Version(pub(super) Arc<Hold>);

pub(super) struct Hold {
    pub generation: Arc<Generation>,
    pub mark: Mark,
    /// How many writes its store had had.
    pub writes: u64,
}

impl Version {
    pub(super) fn generation(&self) -> &Arc<Generation> {
        &self.0.generation
    }

    pub(super) fn mark(&self) -> Mark {
        self.0.mark
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.generation().schema
    }

    /// How many writes its store had had.
    pub fn writes(&self) -> u64 {
        self.0.writes
    }

    /// Whether no write came between two versions of one store.
    pub fn has_rows_of(&self, other: &Self) -> bool {
        self.0.writes == other.0.writes
    }

    /// Counting a row once, however often it is repeated.
    pub fn rows(&self) -> usize {
        (self.mark().rows - self.mark().deaths) as usize
    }

    /// Those of its whole generation, in memory and on disk.
    pub fn bytes(&self) -> usize {
        self.generation().bytes()
    }

    /// The index, once it has all the rows. Unless it has a lease, that means building it.
    pub fn index(&self, spec: &IndexSpec) -> Result<Arc<SharedIndex>> {
        let index = self.generation().index(spec)?;
        index.cover(self.generation(), self.mark().rows)?;
        Ok(index)
    }

    /// The rows that equal any of the keys, oldest first. `keys` has an array for each part of `spec`, of that column's
    /// type. A NULL matches nothing.
    pub fn lookup(&self, spec: &IndexSpec, keys: &[ArrayRef]) -> Result<Vec<RowId>> {
        Ok(self.lookup_up_to(spec, keys, usize::MAX)?.unwrap_or_default())
    }

    /// As [`lookup`](Self::lookup), unless the index has yet to be built or lists more than `most` rows for the keys.
    pub fn quick_lookup(&self, spec: &IndexSpec, keys: &[ArrayRef], most: usize) -> Result<Option<Vec<RowId>>> {
        if self.generation().has_built(spec) { self.lookup_up_to(spec, keys, most) } else { Ok(None) }
    }

    fn lookup_up_to(&self, spec: &IndexSpec, keys: &[ArrayRef], most: usize) -> Result<Option<Vec<RowId>>> {
        let shared = self.index(spec)?;
        let encoded = shared.index.encoder().encode(keys, keys.first().map_or(0, |part| part.len()))?;
        let nulls: Vec<_> = keys.iter().filter_map(|part| part.logical_nulls()).collect();
        let mut rows = {
            let index = shared.index.read();
            let found = index.lookup(&encoded).into_iter().enumerate();
            let mut lists: Vec<_> =
                found.filter(|(at, _)| nulls.iter().all(|nulls| nulls.is_valid(*at))).map(|(_, list)| list).collect();
            lists.sort_unstable();
            lists.dedup();
            if lists.iter().map(|list| index.rows(list).len()).sum::<usize>() > most {
                return Ok(None);
            }
            lists.iter().flat_map(|list| index.rows(list)).copied().collect::<Vec<_>>()
        };
        let lives = self.generation().lives.read();
        rows.retain(|&row| lives.is_alive(row, self.mark()));
        drop(lives);
        rows.sort_unstable();
        Ok(Some(rows))
    }

    /// Its rows, oldest first, among the first so many that were ever stored.
    pub fn oldest(&self, stored: usize) -> Vec<RowId> {
        let end = self.mark().rows.min(u32::try_from(stored).unwrap_or(u32::MAX));
        self.generation().alive_among(0..end, self.mark())
    }

    /// Some columns of the given rows, with their counts, in bounded batches.
    pub fn gather(&self, rows: &[RowId], columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        self.generation().gather(rows, columns)
    }

    /// Some columns of all its rows, oldest first. Nothing is read before it is asked for.
    pub fn scan(&self, columns: &[usize]) -> impl Iterator<Item = Result<ChangeBatch>> + Send + use<> {
        self.births_since(Mark::default(), columns)
    }

    /// The same without a hold, at the cost of a list of the rows.
    pub fn snapshot(&self, columns: &[usize]) -> Result<Snapshot> {
        self.snapshot_of(self.oldest(usize::MAX), columns)
    }

    pub fn snapshot_of(&self, rows: Vec<RowId>, columns: &[usize]) -> Result<Snapshot> {
        let generation = self.generation();
        let schema = generation.schema.project(columns).explained()?.into();
        let lives = generation.lives.read();
        let counts = lives.has_counts().then(|| rows.iter().map(|&row| lives.count(row)).collect());
        drop(lives);
        Ok(Snapshot { column_store: generation.columns.copy(columns), schema, rows, counts, given: 0, held: None })
    }

    pub(super) fn births_since(
        &self,
        earlier: Mark,
        columns: &[usize],
    ) -> impl Iterator<Item = Result<ChangeBatch>> + Send + use<> {
        let version = self.clone();
        let chunks = chunks(earlier.rows, self.mark().rows);
        self.gather_each(chunks.map(move |rows| version.generation().alive_among(rows, version.mark())), columns)
    }

    /// With negative counts.
    pub(super) fn deaths_since(
        &self,
        earlier: Mark,
        columns: &[usize],
    ) -> impl Iterator<Item = Result<ChangeBatch>> + Send + use<> {
        let version = self.clone();
        let were_alive = move |deaths| {
            let lives = version.generation().lives.read();
            lives.deaths(deaths).iter().copied().filter(|&row| row < earlier.rows).collect()
        };
        let chunks = chunks(earlier.deaths, if earlier.rows == 0 { 0 } else { self.mark().deaths });
        self.gather_each(chunks.map(were_alive), columns).map(|rows| Ok(rows?.negated()))
    }

    fn gather_each<I: Iterator<Item = Vec<RowId>> + Send>(
        &self,
        lists: I,
        columns: &[usize],
    ) -> impl Iterator<Item = Result<ChangeBatch>> + Send + use<I> {
        let version = self.clone();
        let columns = columns.to_vec();
        lists.flat_map(move |rows| match version.gather(&rows, &columns) {
            Ok(batches) => batches.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }
}

fn chunks(start: u32, end: u32) -> impl Iterator<Item = std::ops::Range<u32>> {
    (start..end).step_by(COPY_ROWS).map(move |start| start..end.min(start.saturating_add(COPY_ROWS as u32)))
}

/// Two versions of one generation.
#[derive(Clone)]
pub struct Transition {
    /// With none, all rows are new.
    pub old: Option<Version>,
    pub new: Version,
}
