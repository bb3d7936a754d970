//! Finds, for the rows that a query brings, the same rows from other queries.
//!
//! A stored row will do if the query does not own it yet, and it agrees in all the query's columns that it has values
//! for. It is then given the others. Whichever rows are paired so, every query reads just the values that it brought.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, SortField};
use hashbrown::{HashMap, HashSet};

use super::rows::SharedRows;
use crate::common::error::{Explained, Result};
use crate::exec::join::tuples::{pick, positions_where};
use crate::repr::change::{ChangeBatch, take_values};
use crate::repr::time::times_of;
use crate::repr::types::batch_of;
use crate::state::{NO_ROW, RowId};
use crate::stats::bit;

/// How many stored rows are compared at a time.
const COMPARED_ROWS: usize = 1024;

impl SharedRows {
    /// Gives each row's id. Those that are new are appended.
    pub(super) fn intern(&mut self, slot: usize, changes: &ChangeBatch) -> Result<Vec<RowId>> {
        let mut rows = vec![NO_ROW; changes.len()];
        if self.present != bit(slot) {
            let following = self.find_at_cursor(slot, changes, &mut rows)?;
            if following < changes.len() {
                self.find_by_key(slot, changes, &mut rows, following)?;
            }
        }
        self.append_new(changes, &mut rows)?;
        for (column, id) in (self.key_width()..).zip(self.tenants[slot].columns.clone()) {
            let Some(stored) = self.columns.get_mut(&id) else { continue };
            let (lacking, values) =
                (positions_where(rows.len(), |at| !stored.has(rows[at])), changes.rows.column(column));
            if lacking.len() == rows.len() {
                stored.fill(&rows, values.clone())?;
            } else if !lacking.is_empty() {
                stored.fill(&pick(&rows, &lacking), take_values(values, &lacking)?)?;
            }
        }
        Ok(rows)
    }

    fn append_new(&self, changes: &ChangeBatch, rows: &mut [RowId]) -> Result<()> {
        let new = positions_where(rows.len(), |at| rows[at] == NO_ROW);
        if new.is_empty() {
            return Ok(());
        }
        for (&at, row) in new.iter().zip(self.len()..) {
            rows[at as usize] = row;
        }
        let keys = batch_of(self.keys.schema(), changes.rows.columns()[..self.key_width()].to_vec(), changes.len())?;
        let keys = ChangeBatch::inserts(keys);
        self.keys.add_all([if new.len() == rows.len() { Ok(keys) } else { keys.take(&new) }].into_iter())
    }

    /// A query's columns that a stored row has values for.
    fn filled_columns(&self, slot: usize, row: RowId) -> Vec<usize> {
        let values = (self.key_width()..).zip(&self.tenants[slot].columns);
        let filled = values.filter(|(_, id)| self.columns[*id].has(row)).map(|(column, _)| column);
        (0..self.key_width()).chain(filled).collect()
    }

    /// One of a query's columns.
    fn gather(&self, slot: usize, column: usize, rows: &[RowId]) -> Result<ArrayRef> {
        match column.checked_sub(self.key_width()) {
            None => self.keys.column(column).gather(rows, false),
            Some(value) => self.columns[&self.tenants[slot].columns[value]].gather(rows),
        }
    }

    /// Queries mostly bring the same rows in the same order, so the first guess is those after this query's last. Tells
    /// how many of the first rows it has found there.
    fn find_at_cursor(&self, slot: usize, changes: &ChangeBatch, found: &mut [RowId]) -> Result<usize> {
        let (first, columns) = (self.tenants[slot].cursor, &self.tenants[slot].columns);
        let columns: Vec<_> = columns.iter().map(|id| &self.columns[id]).collect();
        let is_alike = |row: &RowId| {
            self.owners(*row) & bit(slot) == 0 && columns.iter().all(|column| column.has(*row) == column.has(first))
        };
        let rows: Vec<RowId> = (first..self.len()).take(changes.len()).take_while(is_alike).collect();
        let (filled, mut agreeing) = (self.filled_columns(slot, first), 0);
        for some in rows.chunks(COMPARED_ROWS) {
            for &column in &filled {
                if *self.gather(slot, column, some)? != *changes.rows.column(column).slice(agreeing, some.len()) {
                    return Ok(agreeing);
                }
            }
            found[agreeing..][..some.len()].copy_from_slice(some);
            agreeing += some.len();
        }
        Ok(agreeing)
    }

    /// The stored rows with the key and the time of one of `sought`, which the query does not own.
    fn candidates(&self, slot: usize, sought: &ChangeBatch) -> Result<Vec<RowId>> {
        let (index, times) = (self.keys.index(0), times_of(sought.rows.column(0)));
        let mut found = index.read().lookup(&index.keys_of(&sought.rows)?);
        self.keys.narrow_to_runs(0, &mut found, |at| [Some(times[at]..=times[at]), None]);
        let (index, mut seen) = (index.read(), HashSet::new());
        let (mut rows, mut wanted) = (Vec::new(), Vec::new());
        for (matches, &time) in found.iter().zip(&times).filter(|(matches, _)| !matches.is_empty()) {
            let run = index.rows(matches);
            if seen.insert((run[0], time)) {
                rows.extend(run.iter().filter(|&&row| self.owners(row) & bit(slot) == 0));
                wanted.resize(rows.len(), time);
            }
        }
        let stored = self.keys.order_times(&rows);
        Ok(pick(&rows, &positions_where(rows.len(), |at| stored[at] == wanted[at])))
    }

    /// Looks for the rows from `first` on. Those before it have been found, one after another.
    fn find_by_key(&self, slot: usize, changes: &ChangeBatch, found: &mut [RowId], first: usize) -> Result<()> {
        let taken = self.tenants[slot].cursor..self.tenants[slot].cursor + first as RowId;
        let (sought, found) = (changes.slice(first, changes.len() - first), &mut found[first..]);
        let mut by_filled: BTreeMap<Vec<usize>, Vec<RowId>> = BTreeMap::new();
        for row in self.candidates(slot, &sought)?.into_iter().filter(|row| !taken.contains(row)) {
            by_filled.entry(self.filled_columns(slot, row)).or_default().push(row);
        }
        let mut by_filled: Vec<_> = by_filled.into_iter().collect();
        by_filled.sort_by_key(|(filled, _)| std::cmp::Reverse(filled.len()));
        for (filled, candidates) in by_filled {
            let columns: Vec<ArrayRef> = filled.iter().map(|&column| sought.rows.column(column).clone()).collect();
            let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
            let converter = RowConverter::new(fields).explained()?;
            let encoded = converter.convert_columns(&columns).explained()?;
            let mut unpaired: HashMap<&[u8], Vec<usize>> = HashMap::new();
            for at in (0..found.len()).rev().filter(|&at| found[at] == NO_ROW) {
                unpaired.entry(encoded.row(at).data()).or_default().push(at);
            }
            for some in candidates.chunks(COMPARED_ROWS) {
                let stored =
                    filled.iter().map(|&column| self.gather(slot, column, some)).collect::<Result<Vec<_>>>()?;
                for (values, &row) in converter.convert_columns(&stored).explained()?.iter().zip(some) {
                    if let Some(at) = unpaired.get_mut(values.data()).and_then(Vec::pop) {
                        found[at] = row;
                    }
                }
            }
        }
        Ok(())
    }
}
