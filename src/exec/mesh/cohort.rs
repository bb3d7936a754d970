//! Stream rows that go round the table together, and what they find.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};

use super::Mesh;
use crate::common::error::Result;
use crate::common::memory::Account;
use crate::exec::{StateSize, predicate};
use crate::plan::{MeshPlan, Side, StoreSpec};
use crate::repr::change::{ChangeBatch, Epoch, MAX_BATCH_BYTES, take_values, widest_value};
use crate::repr::types::batch_of;
use crate::state::{Matches, RowId, Store};

pub(super) struct Cohort {
    store: Store,
    is_matched: Vec<AtomicBool>,
    /// The most that one row takes.
    widest: usize,
    pub size: StateSize,
}

impl Cohort {
    pub(super) fn new(spec: &StoreSpec, account: &Account, batches: Vec<ChangeBatch>) -> Result<Self> {
        let store = Store::new(spec, account)?;
        store.apply_netted(batches)?;
        let size = StateSize { rows: store.rows(), bytes: store.bytes() };
        let widest = store.all_columns().into_iter().map(|column| store.column(column).widest_value()).sum();
        Ok(Self { is_matched: (0..size.rows).map(|_| AtomicBool::new(false)).collect(), store, widest, size })
    }

    /// The result of some of its rows. `of_table` gives a column of their partners.
    fn output(
        &self,
        plan: &MeshPlan,
        rows: &[RowId],
        of_table: impl Fn(usize, usize) -> Result<ArrayRef>,
    ) -> Result<ChangeBatch> {
        let column = |(at, side): (usize, &Side)| match *side {
            Side::Stream(column) => self.store.column(column).gather(rows, false),
            Side::Table(column) => of_table(at, column),
        };
        let columns = plan.output.iter().enumerate().map(column).collect::<Result<_>>()?;
        let visibility = self.store.visibility();
        let diffs = rows.iter().map(|&row| visibility.count(row)).collect();
        Ok(ChangeBatch::with_diffs(batch_of(&plan.schema, columns, rows.len())?, diffs))
    }
}

/// One piece of the table, as it meets the cohorts one after another.
pub(super) struct Meeting {
    table: RecordBatch,
    widest: usize,
    /// How many cohorts it has looked its keys up in.
    met: usize,
    /// Its rows that have matches in the last of those, last first, and how many of the next one's are done.
    found: Vec<(u32, Matches)>,
    offset: usize,
}

impl Meeting {
    pub(super) fn new(table: RecordBatch) -> Self {
        Self { widest: table.columns().iter().map(widest_value).sum(), table, met: 0, found: Vec::new(), offset: 0 }
    }

    /// The next batch of results, which may be empty.
    pub(super) fn next(&mut self, mesh: &Mesh, epoch: Epoch, cohorts: &[Arc<Cohort>]) -> Result<Option<ChangeBatch>> {
        while self.found.is_empty() {
            let Some(cohort) = cohorts.get(self.met) else { return Ok(None) };
            let key: Vec<ArrayRef> = mesh.plan.keys.iter().map(|key| self.table.column(key.table).clone()).collect();
            let index = cohort.store.index(0);
            let found = index.read().lookup(&index.encoder().encode(&key, self.table.num_rows())?);
            self.found = (0..found.len() as u32).zip(found).rev().filter(|(_, matches)| !matches.is_empty()).collect();
            self.met += 1;
        }
        let cohort = &cohorts[self.met - 1];
        let (mut rows, mut partners) = self.take_pairs(cohort, mesh.batch_rows);
        if let Some(residual) = &mesh.plan.residual {
            let column = |side: &Side| match *side {
                Side::Stream(column) => cohort.store.column(column).gather(&rows, false),
                Side::Table(column) => take_values(self.table.column(column), &partners),
            };
            let pairs =
                batch_of(&residual.schema, residual.columns.iter().map(column).collect::<Result<_>>()?, rows.len())?;
            let verdict = predicate::judge(&residual.predicate, &pairs)?;
            if !verdict.failures.is_empty() {
                let counts = rows.iter().map(|&row| cohort.store.visibility().count(row)).collect();
                let describe = |at: usize| residual.predicate.conjuncts[at].text.clone();
                let mut errors = mesh.errors.collector(&residual.schema);
                errors.raise(&ChangeBatch::with_diffs(pairs, counts), &verdict.failures, describe)?;
                mesh.errors.report(epoch, errors)?;
            }
            (rows, partners) = verdict.passing.set_indices().map(|pair| (rows[pair], partners[pair])).unzip();
        }
        rows.iter().filter(|_| mesh.plan.pads).for_each(|&row| cohort.is_matched[row as usize].store(true, Relaxed));
        cohort.output(&mesh.plan, &rows, |_, column| take_values(self.table.column(column), &partners)).map(Some)
    }

    /// A batch of the cohort's rows, and the table's row for each.
    fn take_pairs(&mut self, cohort: &Cohort, batch_rows: usize) -> (Vec<RowId>, Vec<u32>) {
        let limit = (MAX_BATCH_BYTES / (self.widest + cohort.widest).max(1)).clamp(1, batch_rows);
        let (index, mut rows, mut partners) = (cohort.store.index(0).read(), Vec::new(), Vec::new());
        while let Some((partner, matches)) = self.found.last().filter(|_| rows.len() < limit) {
            let left = &index.rows(matches)[self.offset..];
            let taken = left.len().min(limit - rows.len());
            rows.extend_from_slice(&left[..taken]);
            partners.resize(rows.len(), *partner);
            self.offset = if taken < left.len() { self.offset + taken } else { 0 };
            self.found.truncate(self.found.len() - usize::from(self.offset == 0));
        }
        (rows, partners)
    }
}

/// The rows of a LEFT join's cohort that met no match.
pub(super) struct Padding {
    cohort: Box<Cohort>,
    unmatched: Vec<RowId>,
}

impl Padding {
    pub(super) fn new(cohort: Box<Cohort>, plan: &MeshPlan) -> Self {
        let rows = (0..).zip(&cohort.is_matched).take_while(|_| plan.pads);
        Self {
            unmatched: rows.filter(|(_, is_matched)| !is_matched.load(Relaxed)).map(|(row, _)| row).collect(),
            cohort,
        }
    }

    pub(super) fn next(&mut self, mesh: &Mesh) -> Result<Option<ChangeBatch>> {
        let limit = (MAX_BATCH_BYTES / self.cohort.widest.max(1)).clamp(1, mesh.batch_rows);
        let rows = self.unmatched.split_off(self.unmatched.len().saturating_sub(limit));
        let nulls = |at: usize, _| Ok(new_null_array(mesh.plan.schema.field(at).data_type(), rows.len()));
        (!rows.is_empty()).then(|| self.cohort.output(&mesh.plan, &rows, nulls)).transpose()
    }
}
