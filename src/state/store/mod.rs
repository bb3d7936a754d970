//! The rows of one join input, table or view, with their indexes.
//!
//! A store knows two versions of itself, the last epoch's and this one's. An epoch goes through
//! [`mark_dying`](Store::mark_dying), [`admit`](Store::admit), the appends and inserts, any number of
//! reads, and [`retire`](Store::retire). The caller keeps those phases apart. Within the third and
//! the fourth, workers share the store, and the locks are uncontended.

mod column_store;
mod saving;
mod timed;
mod visibility;

use crate::plan::{StoreLayout, StoreSpec};
pub use column_store::Snapshot;
pub(super) use column_store::{COPY_ROWS, ColumnStore};
use visibility::Fate;
pub use visibility::{View, Visibility};

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use parking_lot::{RwLock, RwLockReadGuard};

use super::column::Column;
use super::index::{Index, SHARDS, ShardedKeys};
use super::key::Keys;
use super::times::Times;
use super::{NO_ROW, RowId};
use crate::common::error::{Error, Explained, Result};
use crate::common::memory::{Account, Held};
use crate::repr::change::ChangeBatch;
use crate::repr::time::times_of;

/// Dead rows are left in place until they outnumber the live ones and pass one of these sizes.
const COMPACT_FROM_ROWS: usize = 1024;
const COMPACT_FROM_BYTES: usize = 1 << 20;
/// Rows that are copied into a store are added this many bytes at a time.
const ADD_BYTES: usize = 8 << 20;

/// Rows on their way into a store, with their keys for each index that is in use.
pub struct Arrival {
    pub changes: ChangeBatch,
    /// Set by [`Store::admit`].
    pub first_row: RowId,
    keys: Vec<Option<ShardedKeys>>,
}

impl Arrival {
    pub fn key_bytes(&self) -> usize {
        self.keys.iter().flatten().map(ShardedKeys::bytes).sum()
    }
}

/// Stored rows that die in this epoch, with negative counts.
pub struct Deaths {
    pub changes: ChangeBatch,
    pub rows: Vec<RowId>,
}

pub struct Store {
    spec: StoreSpec,
    column_store: Arc<ColumnStore>,
    indexes: Vec<Index>,
    in_use: Vec<AtomicBool>,
    visibility: RwLock<Visibility>,
    /// By the columns of the spec's time.
    times: RwLock<Vec<Times>>,
    /// All but the columns.
    held: Held,
    /// `None` until it is first saved, and once its rows have new ids.
    unsaved: Mutex<Option<saving::Unsaved>>,
}

impl Store {
    pub fn new(spec: &StoreSpec, account: &Account) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            column_store: ColumnStore::new(&spec.schema, account)?,
            held: account.hold(0),
            unsaved: Mutex::default(),
            indexes: spec.indexes.iter().map(|index| Index::new(index, &spec.schema)).collect::<Result<_>>()?,
            in_use: spec.indexes.iter().map(|_| AtomicBool::new(true)).collect(),
            visibility: RwLock::default(),
            times: RwLock::new(spec.time.columns.iter().map(|_| Times::default()).collect()),
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.spec.schema
    }

    pub fn index(&self, index: usize) -> &Index {
        &self.indexes[index]
    }

    pub fn column(&self, column: usize) -> RwLockReadGuard<'_, Column> {
        self.column_store.column(column)
    }

    /// What the disk adds to the cost of reading one of a column's values.
    pub fn disk_ns(&self, column: usize) -> f64 {
        self.column_store.disk_ns(column)
    }

    pub fn account(&self) -> &Account {
        self.held.account()
    }

    pub fn visibility(&self) -> RwLockReadGuard<'_, Visibility> {
        self.visibility.read()
    }

    fn identity(&self) -> Option<usize> {
        match self.spec.layout {
            StoreLayout::AppendOnly => None,
            StoreLayout::UniqueKey(index) | StoreLayout::Bag(index) => Some(index),
        }
    }

    fn used_indexes(&self) -> impl Iterator<Item = (usize, &Index)> {
        self.indexes.iter().enumerate().filter(|(at, _)| self.in_use[*at].load(Relaxed))
    }

    /// Stops keeping an index that nothing will probe again.
    pub fn abandon_index(&self, index: usize) {
        if self.identity() != Some(index) && self.in_use[index].swap(false, Relaxed) {
            self.indexes[index].clear(0);
        }
    }

    /// Whether anything can still read a row that is added now.
    pub fn is_probed(&self) -> bool {
        self.used_indexes().next().is_some() || self.spec.time.is_searched
    }

    /// For each of `rows`, the stored row with the same unique key or, in a bag, the same values.
    pub fn find(&self, rows: &RecordBatch) -> Result<Vec<Option<RowId>>> {
        let index = &self.indexes[self.identity().ok_or_else(|| Error::internal("an append-only store has no key"))?];
        if index.is_digest {
            return self.find_by_digest(index, rows);
        }
        let found = index.read().lookup(&index.keys_of(rows)?);
        Ok(found.iter().map(|matches| (!matches.is_empty()).then(|| matches.only())).collect())
    }

    /// Compares each row with the stored ones that have its hash.
    fn find_by_digest(&self, index: &Index, rows: &RecordBatch) -> Result<Vec<Option<RowId>>> {
        let (sought, reader) = (index.whole_keys_of(rows)?, index.read());
        let listed = reader.lookup(&sought.digests());
        let (places, candidates): (Vec<usize>, Vec<RowId>) = listed
            .iter()
            .enumerate()
            .flat_map(|(at, list)| reader.rows(list).iter().map(move |&row| (at, row)))
            .unzip();
        let (mut found, mut pairs) = (vec![None; rows.num_rows()], places.into_iter().zip(&candidates));
        for stored in self.gather(&candidates, &self.all_columns())? {
            let keys = index.whole_keys_of(&stored.rows)?;
            let equal = (0..keys.len()).zip(&mut pairs).filter(|(own, (at, _))| keys.wide(*own) == sought.wide(*at));
            equal.for_each(|(_, (at, &row))| found[at] = Some(row));
        }
        Ok(found)
    }

    /// Turns an epoch's netted changes into births and deaths. In a bag, a
    /// row whose count changes dies, and is born again with the new count.
    pub fn settle(&self, netted: Vec<ChangeBatch>) -> Result<(Vec<ChangeBatch>, Vec<Deaths>)> {
        let is_bag = matches!(self.spec.layout, StoreLayout::Bag(_));
        let (mut births, mut deaths) = (Vec::new(), Vec::new());
        for changes in netted {
            if !is_bag && changes.diffs.is_none() {
                births.push(changes);
                continue;
            }
            let (found, visibility) = (self.find(&changes.rows)?, self.visibility());
            let (mut born, mut died, mut rows) = (changes.all_diffs(), vec![0; changes.len()], Vec::new());
            for (at, row) in found.into_iter().enumerate() {
                if let Some(row) = row.filter(|_| is_bag || born[at] < 0) {
                    died[at] = -visibility.count(row);
                    born[at] -= died[at];
                    rows.push(row);
                }
                if born[at] < 0 && self.spec.time.forgets_promptly() {
                    born[at] = 0;
                } else if born[at] < 0 {
                    return Err(Error::internal("a row was retracted that was never inserted"));
                }
            }
            drop(visibility);
            births.push(changes.recounted(born)?);
            if self.spec.time.stamp.is_some() {
                deaths.extend(self.deaths_of(&rows)?);
            } else if !rows.is_empty() {
                deaths.push(Deaths { changes: changes.recounted(died)?, rows });
            }
        }
        births.retain(|changes| !changes.is_empty());
        Ok((births, deaths))
    }

    /// Keeps the rows that die readable as of the last epoch, until they are retired.
    pub fn mark_dying(&self, deaths: &[Deaths]) -> Result<()> {
        self.set_fates(deaths, Fate::Dying);
        // Under a unique key, a dying row is at the front already.
        let has_lists = |number: usize| !matches!(self.spec.layout, StoreLayout::UniqueKey(unique) if unique == number);
        for (_, index) in self.used_indexes().filter(|(number, _)| !deaths.is_empty() && has_lists(*number)) {
            index.bring_forward(&keyed(index, deaths)?);
        }
        Ok(())
    }

    fn set_fates(&self, deaths: &[Deaths], fate: Fate) {
        let visibility = &mut *self.visibility.write();
        let rows = deaths.iter().flat_map(|deaths| &deaths.rows);
        rows.clone().for_each(|&row| visibility.fates[row as usize] = fate);
        match fate {
            Fate::Dying => visibility.dying = rows.count(),
            _ => {
                visibility.dead += std::mem::take(&mut visibility.dying);
                for times in self.times.write().iter_mut().filter(|_| !deaths.is_empty()) {
                    times.strike_out(&rows.clone().copied().collect::<Vec<_>>());
                }
            }
        }
    }

    pub fn arrival(&self, changes: ChangeBatch) -> Result<Arrival> {
        let mut keys: Vec<_> = self.indexes.iter().map(|_| None).collect();
        for (at, index) in self.used_indexes() {
            keys[at] = Some(index.sharded_keys_of(&changes.rows)?);
        }
        Ok(Arrival { changes, first_row: 0, keys })
    }

    /// Gives the epoch's new rows their ids.
    pub fn admit(&self, arrivals: &mut [Arrival]) -> Result<()> {
        let visibility = &mut *self.visibility.write();
        for arrival in arrivals {
            if visibility.rows + arrival.changes.len() >= NO_ROW as usize {
                return Err(Error::new("one input, table or view has more than 4 billion rows"));
            }
            arrival.first_row = visibility.rows as RowId;
            if let Some(diffs) = arrival.changes.diffs.as_ref().filter(|diffs| diffs.iter().any(|&diff| diff != 1)) {
                visibility.counts.resize(visibility.rows, 1);
                visibility.counts.extend_from_slice(diffs);
            }
            visibility.rows += arrival.changes.len();
            for (times, &column) in self.times.write().iter_mut().zip(&self.spec.time.columns) {
                times.extend(&times_of(arrival.changes.rows.column(column)));
            }
        }
        if self.spec.layout != StoreLayout::AppendOnly || self.spec.time.forgets_promptly() {
            visibility.fates.resize(visibility.rows, Fate::Alive);
            self.used_indexes().for_each(|(_, index)| index.track_places(visibility.rows));
        }
        Ok(())
    }

    /// The parts into which writing `arrivals` can be divided among workers.
    pub fn write_parts(&self, arrivals: &[Arrival]) -> Vec<WritePart> {
        let kept = (0..self.spec.kept.len()).filter(|&column| self.spec.kept[column] && !arrivals.is_empty());
        let mut shards = Vec::new();
        for (index, _) in self.used_indexes() {
            let keys = || arrivals.iter().filter_map(|arrival| arrival.keys[index].as_ref());
            let rows_of = |shard| keys().map(|keys| keys.rows_of(shard).len()).sum::<usize>();
            shards.extend((0..SHARDS).map(|shard| (rows_of(shard), WritePart::Shard { index, shard })));
        }
        // The shard of a hot key must not be left till last.
        shards.sort_by_key(|(rows, _)| std::cmp::Reverse(*rows));
        shards
            .into_iter()
            .filter(|(rows, _)| *rows > 0)
            .map(|(_, part)| part)
            .chain(kept.map(WritePart::Column))
            .collect()
    }

    pub fn write(&self, part: WritePart, arrivals: &[Arrival]) -> Result<()> {
        match part {
            WritePart::Column(column) => arrivals
                .iter()
                .try_for_each(|arrival| self.column_store.append(column, arrival.changes.rows.column(column))),
            WritePart::Shard { index, shard } => self.with_order(|order| {
                let mut upsetting = Vec::new();
                for (arrival, keys) in
                    arrivals.iter().filter_map(|arrival| Some((arrival, arrival.keys[index].as_ref()?)))
                {
                    let rows =
                        self.indexes[index].insert(shard, &arrival.changes.rows, keys, arrival.first_row, order)?;
                    upsetting.push((keys, rows));
                }
                order.into_iter().for_each(|order| self.indexes[index].sort_runs(shard, &upsetting, order));
                Ok(())
            }),
        }
    }

    /// Ends the epoch: the dying rows go, and the new ones become old.
    pub fn retire(&self, deaths: &[Deaths]) -> Result<()> {
        for (_, index) in self.used_indexes().filter(|_| !deaths.is_empty()) {
            index.remove(&keyed(index, deaths)?);
        }
        self.set_fates(deaths, Fate::Dead);
        self.note_deaths(deaths.iter().flat_map(|deaths| deaths.rows.iter().copied()));
        self.with_order(|order| order.map(|order| self.used_indexes().for_each(|(_, index)| index.merge_runs(order))));
        let dead = {
            let mut visibility = self.visibility.write();
            visibility.first_born = visibility.rows as RowId;
            visibility.dead
        };
        if dead > self.rows() && (dead >= COMPACT_FROM_ROWS || self.bytes() >= COMPACT_FROM_BYTES) {
            return self.rebuild(self.live_rows(0));
        }
        self.measure();
        Ok(())
    }

    /// Brings its account up to date, which may spill rows.
    pub fn measure(&self) {
        self.column_store.measure();
        self.held.resize(self.bookkeeping_bytes());
    }

    /// How many rows the end of this epoch may have to copy, since nearly half are gone.
    pub fn rows_to_compact(&self) -> usize {
        let visibility = self.visibility();
        let gone = visibility.dead + visibility.dying + visibility.expired;
        if gone * 5 >= visibility.rows * 2 { visibility.rows - gone } else { 0 }
    }

    /// Starts afresh with only these rows, whose ids then count from 0.
    pub fn rebuild(&self, rows: Vec<RowId>) -> Result<()> {
        // A store from which half the rows have expired is about to grow back.
        self.indexes.iter().for_each(|index| index.clear(2 * rows.len()));
        let kept = self.snapshot_of(self.column_store.take(&self.spec.schema)?, self.spec.schema.clone(), rows);
        self.times.write().fill_with(Times::default);
        *self.visibility.write() = Visibility::default();
        *self.unsaved.lock() = None;
        self.add_all(kept)
    }

    /// Adds rows that it does not have, between epochs, and counts them as it goes.
    pub fn add_all(&self, batches: impl Iterator<Item = Result<ChangeBatch>>) -> Result<()> {
        let (mut births, mut bytes) = (Vec::new(), 0);
        for changes in batches {
            bytes += births.push_mut(changes?).bytes();
            if bytes >= ADD_BYTES {
                self.add(std::mem::take(&mut births)).and_then(|()| self.retire(&[]))?;
                bytes = 0;
            }
        }
        self.add(births).and_then(|()| self.retire(&[]))
    }

    fn add(&self, births: Vec<ChangeBatch>) -> Result<()> {
        let mut arrivals: Vec<Arrival> =
            births.into_iter().map(|changes| self.arrival(changes)).collect::<Result<_>>()?;
        self.admit(&mut arrivals)?;
        self.write_parts(&arrivals).into_iter().try_for_each(|part| self.write(part, &arrivals))
    }

    /// Runs a whole epoch on this thread.
    pub fn apply_netted(&self, netted: Vec<ChangeBatch>) -> Result<()> {
        let (births, deaths) = match self.spec.layout {
            StoreLayout::AppendOnly => (netted, Vec::new()),
            _ => self.settle(netted)?,
        };
        self.replace(deaths, births)
    }

    /// Runs a whole epoch whose births and deaths the caller has worked out.
    pub fn replace(&self, deaths: Vec<Deaths>, births: Vec<ChangeBatch>) -> Result<()> {
        // Nothing reads in between, so the old rows can go before the new ones come.
        self.set_fates(&deaths, Fate::Dying);
        self.retire(&deaths)?;
        self.add_all(births.into_iter().map(Ok))
    }

    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.spec.kept.len()).collect()
    }

    /// Some columns of the given rows, with their counts, in bounded batches.
    pub fn gather(&self, mut rows: &[RowId], columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        let schema = self.spec.schema.project(columns).explained()?.into();
        let mut batches = Vec::new();
        while !rows.is_empty() {
            let (gathered, visibility) = (self.column_store.gather_some(rows, columns, &schema)?, self.visibility());
            let taken;
            (taken, rows) = rows.split_at(gathered.num_rows());
            batches.push(ChangeBatch::with_diffs(gathered, taken.iter().map(|&row| visibility.count(row)).collect()));
        }
        Ok(batches)
    }

    fn live_rows(&self, from: RowId) -> Vec<RowId> {
        let visibility = self.visibility();
        let is_alive = |row: &RowId| visibility.fates.get(*row as usize).is_none_or(|fate| *fate == Fate::Alive);
        (from..visibility.rows as RowId).filter(is_alive).collect()
    }

    /// Some columns of all live rows, oldest first.
    pub fn snapshot(&self, columns: &[usize]) -> Result<Snapshot> {
        let schema = self.spec.schema.project(columns).explained()?.into();
        Ok(self.snapshot_of(self.column_store.copy(columns), schema, self.live_rows(0)))
    }

    pub fn snapshot_rows(&self, rows: Vec<RowId>) -> Snapshot {
        self.snapshot_of(self.column_store.copy(&self.all_columns()), self.spec.schema.clone(), rows)
    }

    fn snapshot_of(&self, column_store: Arc<ColumnStore>, schema: SchemaRef, rows: Vec<RowId>) -> Snapshot {
        let visibility = self.visibility();
        let counts = visibility.has_counts().then(|| rows.iter().map(|&row| visibility.count(row)).collect());
        Snapshot { column_store, schema, rows, counts, given: 0, held: None }
    }

    /// Live rows, counting each row of a bag once.
    pub fn rows(&self) -> usize {
        let visibility = self.visibility();
        visibility.rows - visibility.dead - visibility.dying - visibility.expired
    }

    /// In memory and on disk.
    pub fn bytes(&self) -> usize {
        self.column_store.bytes() + self.bookkeeping_bytes()
    }

    fn bookkeeping_bytes(&self) -> usize {
        let bookkeeping = {
            let visibility = self.visibility();
            visibility.fates.capacity() + visibility.counts.capacity() * size_of::<i64>()
        };

        let times: usize = self.times.read().iter().map(Times::bytes).sum();
        bookkeeping + times + self.used_indexes().map(|(_, index)| index.bytes()).sum::<usize>()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum WritePart {
    Column(usize),
    Shard { index: usize, shard: usize },
}

fn keyed<'a>(index: &Index, deaths: &'a [Deaths]) -> Result<Vec<(Keys, &'a [RowId])>> {
    deaths.iter().map(|deaths| Ok((index.keys_of(&deaths.changes.rows)?, &deaths.rows[..]))).collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};
    use arrow::datatypes::DataType;

    use super::*;
    use crate::plan::{IndexSpec, Matching, TimeSpec};

    #[test]
    fn rows_with_the_same_digest_are_told_apart() {
        let schema = crate::repr::types::schema_of([("text", DataType::Utf8)]);
        let rows = |texts: &[&str]| {
            let column: ArrayRef = Arc::new(arrow::array::StringArray::from(texts.to_vec()));
            crate::repr::types::batch_of(&schema, vec![column], texts.len()).unwrap()
        };
        let spec = StoreSpec::retracting(schema.clone(), Vec::new(), None, TimeSpec::default());
        let store =
            Store::new(&spec, &crate::common::memory::Memory::new(usize::MAX, "".into()).open_account()).unwrap();
        // Both rows are indexed as if they were the second.
        let mut arrival = store.arrival(ChangeBatch::inserts(rows(&["b", "b"]))).unwrap();
        arrival.changes.rows = rows(&["a", "b"]);
        let mut arrivals = [arrival];
        store.admit(&mut arrivals).unwrap();
        store.write_parts(&arrivals).into_iter().for_each(|part| store.write(part, &arrivals).unwrap());
        assert_eq!(store.find(&rows(&["c", "b", "b"])).unwrap(), [None, Some(1), Some(1)]);
    }

    #[test]
    fn a_delete_under_a_hot_key_moves_at_most_two_other_rows() {
        let schema = crate::repr::types::schema_of([("id", DataType::Int64), ("key", DataType::Int64)]);
        let rows = |ids: std::ops::Range<i64>| {
            let len = ids.clone().count();
            let columns: Vec<ArrayRef> =
                vec![Arc::new(Int64Array::from_iter_values(ids)), Arc::new(Int64Array::from(vec![7; len]))];
            ChangeBatch::inserts(crate::repr::types::batch_of(&schema, columns, len).unwrap())
        };
        let on = |column| IndexSpec { parts: vec![(column, Matching::Equal)] };
        let spec = StoreSpec::retracting(schema.clone(), vec![on(1)], Some(on(0)), TimeSpec::default());
        let store =
            Store::new(&spec, &crate::common::memory::Memory::new(usize::MAX, "".into()).open_account()).unwrap();
        store.apply_netted(vec![rows(0..100_000)]).unwrap();
        let list = || {
            let index = store.index(0).read();
            index.rows(&index.lookup(&store.index(0).keys_of(&rows(0..1).rows).unwrap())[0]).to_vec()
        };
        for id in (0..100_000).step_by(4999) {
            let before = list();
            let (_, deaths) = store.settle(vec![rows(id..id + 1).negated()]).unwrap();
            store.mark_dying(&deaths).unwrap();
            assert_eq!(store.visibility().range(&list(), View::New), 1..before.len());
            store.retire(&deaths).unwrap();
            let after = list();
            assert_eq!(after.len(), before.len() - 1);
            assert!(!after.contains(&(id as RowId)));
            assert!(before.iter().zip(&after).filter(|(old, new)| old != new).count() <= 2);
        }
    }
}
