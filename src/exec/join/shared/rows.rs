//! The rows of one input of a shared join, each with the set of queries that have brought it: its *owners*.
//!
//! A row's owners only grow. So that a scan can tell who owned a row in its own round, the rows that a round appends are
//! known by their ids, and the owners that it adds to older rows are noted until no scan is from before it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanArray;
use hashbrown::HashMap;

use super::value_column::ValueColumn;
use super::windows::Ladder;
use super::{MAX_QUERIES, QuerySet};
use crate::common::error::Result;
use crate::common::memory::Held;
use crate::plan::StoredColumn;
use crate::repr::change::ChangeBatch;
use crate::repr::time::{END, Time, times_of};
use crate::state::{NO_ROW, RowId, Store};
use crate::stats::{bit, set_of};

/// Fewer rows are not worth looking through.
const SWEEP_FROM_ROWS: usize = 1024;
/// What a noted addition is taken to need.
const ADDITION_BYTES: usize = 96;

/// Rows that start scans, each with the queries that it does so for.
#[derive(Default)]
pub(super) struct SeedList {
    pub rows: Vec<RowId>,
    pub owners: Vec<QuerySet>,
}

/// The ids that a round holds of one input.
pub(super) struct RowsInUse {
    pub appended: Range<RowId>,
    pub lists: Vec<SeedList>,
}

impl RowsInUse {
    pub(super) fn bytes(&self) -> usize {
        self.lists.iter().map(|list| list.rows.len() * (size_of::<RowId>() + size_of::<QuerySet>())).sum()
    }
}

/// What one query still needs of the stores.
pub(super) struct Need {
    pub slot: usize,
    /// Its first round that is not over.
    pub round: u64,
    /// By input, the earliest time that it can match.
    pub floors: Vec<Time>,
}

/// The rows that get new owners in one round.
pub(super) struct Births {
    round: u64,
    first_appended: RowId,
    older: Vec<(RowId, QuerySet)>,
}

impl Births {
    pub(super) fn new(round: u64, rows: &SharedRows) -> Self {
        Self { round, first_appended: rows.len(), older: Vec::new() }
    }

    /// Gives the ids of the appended rows, and all the rows with their new owners.
    pub(super) fn finish(mut self, rows: &mut SharedRows) -> (Range<RowId>, SeedList) {
        let mut born = SeedList::default();
        self.older.sort_by_key(|(row, _)| *row);
        for same in self.older.chunk_by(|one, other| one.0 == other.0) {
            let (row, owners) = (same[0].0, same.iter().fold(0, |all, (_, owner)| all | owner));
            born.rows.push(row);
            born.owners.push(owners);
            rows.additions.entry(row).or_default().push((self.round, owners));
            rows.first_addition = rows.first_addition.min(row);
        }
        born.rows.extend(self.first_appended..rows.len());
        born.owners.extend(&rows.owners[self.first_appended as usize..]);
        (self.first_appended..rows.len(), born)
    }
}

/// What one query has of an input.
#[derive(Clone, Default)]
pub(super) struct Tenant {
    /// For each of its columns after the time and the keys, which of the store's it is.
    pub columns: Vec<usize>,
    /// The row after the last that it brought.
    pub cursor: RowId,
    /// Those that it has brought since its last checkpoint, if it has had one.
    pub unsaved: Option<Vec<RowId>>,
}

pub(super) struct SharedRows {
    /// Each row's time and keys.
    pub keys: Arc<Store>,
    pub columns: HashMap<usize, ValueColumn>,
    /// By slot.
    pub tenants: Vec<Tenant>,
    /// The slots that are in use.
    pub present: QuerySet,
    owners: Vec<QuerySet>,
    /// The owners that a round has added to a row of an earlier one.
    additions: HashMap<RowId, Vec<(u64, QuerySet)>>,
    first_addition: RowId,
    /// How many additions, and how many rows, were left when they were last looked through.
    swept: (usize, usize),
    has_lost_owner: bool,
    /// At least this many rows are needed by nobody.
    expired: usize,
    held: Held,
}

/// Without the rows whose time is below `floor`.
pub(super) fn not_below(changes: ChangeBatch, floor: Option<Time>) -> Result<ChangeBatch> {
    let Some(floor) = floor else { return Ok(changes) };
    let is_kept: Vec<bool> = times_of(changes.rows.column(0)).into_iter().map(|time| time >= floor).collect();
    if is_kept.contains(&false) { changes.filter(&BooleanArray::from(is_kept)) } else { Ok(changes) }
}

impl SharedRows {
    pub(super) fn new(keys: &Arc<Store>) -> Self {
        Self {
            keys: keys.clone(),
            columns: HashMap::new(),
            tenants: vec![Tenant::default(); MAX_QUERIES],
            present: 0,
            owners: Vec::new(),
            additions: HashMap::new(),
            first_addition: NO_ROW,
            swept: (0, 0),
            has_lost_owner: false,
            expired: 0,
            held: keys.account().hold(0),
        }
    }

    pub(super) fn len(&self) -> RowId {
        self.owners.len() as RowId
    }

    /// How many columns the time and the keys are.
    pub(super) fn key_width(&self) -> usize {
        self.keys.schema().fields().len()
    }

    pub(super) fn attach(&mut self, slot: usize, values: &[StoredColumn]) -> Result<()> {
        self.present |= bit(slot);
        self.tenants[slot] = Tenant { cursor: self.len(), ..Tenant::default() };
        for wanted in values {
            let found = self.columns.iter().find(|(_, known)| known.column == *wanted).map(|(&id, _)| id);
            let id = found.unwrap_or_else(|| self.columns.keys().max().map_or(0, |last| last + 1));
            let column = match self.columns.entry(id) {
                hashbrown::hash_map::Entry::Occupied(known) => known.into_mut(),
                hashbrown::hash_map::Entry::Vacant(new) => new.insert(ValueColumn::new(wanted, self.keys.account())?),
            };
            column.readers |= bit(slot);
            self.tenants[slot].columns.push(id);
        }
        Ok(())
    }

    /// Frees a slot.
    pub(super) fn forget(&mut self, slot: usize) {
        self.present &= !bit(slot);
        self.tenants[slot] = Tenant::default();
        self.owners.iter_mut().for_each(|owners| *owners &= !bit(slot));
        self.additions.values_mut().flatten().for_each(|(_, owners)| *owners &= !bit(slot));
        self.columns.retain(|_, column| {
            column.readers &= !bit(slot);
            column.readers != 0
        });
        self.has_lost_owner = true;
    }

    #[inline]
    pub(super) fn owners(&self, row: RowId) -> QuerySet {
        self.owners[row as usize]
    }

    /// Keeps in each set only those that owned its row before `round`, which appended the rows from `end` on.
    pub(super) fn keep_owners(&self, sets: &mut [QuerySet], rows: &[RowId], round: u64, end: RowId) {
        for (set, &row) in sets.iter_mut().zip(rows) {
            *set &= if row < end { self.owners(row) } else { 0 };
        }
        if self.additions.is_empty() {
            return;
        }
        for (set, row) in sets.iter_mut().zip(rows).filter(|(_, row)| **row >= self.first_addition) {
            for (_, added) in self.additions.get(row).into_iter().flatten().filter(|(since, _)| *since >= round) {
                *set &= !added;
            }
        }
    }

    /// Makes a query the owner of these rows. Those that another has brought already are not stored again.
    pub(super) fn add(&mut self, slot: usize, changes: &ChangeBatch, births: Option<&mut Births>) -> Result<()> {
        let rows = self.intern(slot, changes)?;
        self.owners.resize(self.keys.visibility().next_row() as usize, 0);
        for &row in &rows {
            self.owners[row as usize] |= bit(slot);
        }
        if let Some(births) = births {
            births.older.extend(rows.iter().filter(|&&row| row < births.first_appended).map(|&row| (row, bit(slot))));
        }
        let tenant = &mut self.tenants[slot];
        tenant.cursor = rows.last().map_or(tenant.cursor, |last| last + 1);
        if let Some(unsaved) = &mut tenant.unsaved {
            unsaved.extend(rows);
        }
        Ok(())
    }

    pub(super) fn unexpired(&self) -> usize {
        self.owners.len() - self.expired
    }

    /// Brings the account up to date, and gives its bytes in memory and on disk.
    pub(super) fn measure(&self) -> usize {
        let sum = |sum: (usize, usize), own: (usize, usize)| (sum.0 + own.0, sum.1 + own.1);
        let (values, places) = self.columns.values().map(ValueColumn::bytes).fold((0, 0), sum);
        let unsaved: usize = self.tenants.iter().flat_map(|tenant| &tenant.unsaved).map(Vec::capacity).sum();
        let own = self.owners.capacity() * size_of::<QuerySet>()
            + self.additions.len() * ADDITION_BYTES
            + unsaved * size_of::<RowId>()
            + places;
        self.held.resize(own);
        self.keys.bytes() + values + own
    }

    /// Forgets the rows that nobody needs, once they are many. It is input number `input` of those that `needs` list.
    pub(super) fn expire(&mut self, input: usize, needs: &[Need], in_use: &mut [&mut RowsInUse]) -> Result<()> {
        self.forget_additions(needs, in_use.is_empty());
        let stored = self.owners.len();
        self.expired = self.keys.count_below(needs.iter().map(|need| need.floors[input]).min().unwrap_or(END));
        // A query that is far behind the others keeps that count low, though it owns none of their rows.
        let has_doubled = stored >= 2 * self.swept.1.max(SWEEP_FROM_ROWS);
        if !(std::mem::take(&mut self.has_lost_owner) || has_doubled || self.expired * 2 >= stored.max(1)) {
            return Ok(());
        }
        let needing = Ladder::of_floors(needs.iter().map(|need| (need.slot, Some(need.floors[input]))));
        let times = self.keys.order_times(&(0..self.len()).collect::<Vec<_>>());
        let mut is_kept: Vec<bool> =
            self.owners.iter().zip(times).map(|(owners, time)| owners & needing.not_above(time) != 0).collect();
        for &seed in in_use.iter().flat_map(|round| &round.lists).flat_map(|list| &list.rows) {
            is_kept[seed as usize] = true;
        }
        let kept: Vec<RowId> = (0..self.len()).filter(|&row| is_kept[row as usize]).collect();
        if kept.len() * 4 > stored * 3 {
            self.swept.1 = stored;
            return Ok(());
        }
        self.swept.1 = kept.len();
        self.retain(kept, in_use)
    }

    fn forget_additions(&mut self, needs: &[Need], is_idle: bool) {
        if is_idle {
            self.additions = HashMap::new();
        } else if self.additions.len() >= 2 * self.swept.0.max(SWEEP_FROM_ROWS) {
            let waiting = |round: u64| set_of(needs.iter().filter(|need| need.round <= round).map(|need| need.slot));
            let mut by_round: HashMap<u64, QuerySet> = HashMap::new();
            self.additions.retain(|_, added| {
                added.retain(|&(round, owners)| owners & *by_round.entry(round).or_insert_with(|| waiting(round)) != 0);
                !added.is_empty()
            });
        } else {
            return;
        }
        self.swept.0 = self.additions.len();
        self.first_addition = self.additions.keys().copied().min().unwrap_or(NO_ROW);
    }

    /// Keeps only these rows, whose ids then count from 0.
    fn retain(&mut self, kept: Vec<RowId>, in_use: &mut [&mut RowsInUse]) -> Result<()> {
        let new_id = |row: RowId| kept.binary_search(&row).ok().map(|at| at as RowId);
        let next_kept = |row: RowId| kept.partition_point(|&other| other < row) as RowId;
        for round in in_use {
            round.appended = next_kept(round.appended.start)..next_kept(round.appended.end);
            round.lists.iter_mut().flat_map(|list| &mut list.rows).for_each(|row| *row = next_kept(*row));
        }
        for tenant in &mut self.tenants {
            tenant.cursor = next_kept(tenant.cursor);
            tenant.unsaved = tenant.unsaved.take().map(|rows| rows.into_iter().filter_map(new_id).collect());
        }
        self.additions = self.additions.drain().filter_map(|(row, added)| Some((new_id(row)?, added))).collect();
        self.first_addition = self.additions.keys().copied().min().unwrap_or(NO_ROW);
        self.owners = kept.iter().map(|&row| self.owners(row)).collect();
        self.expired = 0;
        self.columns.values_mut().try_for_each(|column| column.retain(&kept))?;
        self.keys.rebuild(kept)
    }
}
