//! Says which stream rows meet which partition of the table.
//!
//! Only the earliest epoch's rows are in the cycle, since a later one's output would pile up downstream.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::cohort::Cohort;
use super::{TablePiece, TableScan};
use crate::common::error::Result;
use crate::common::memory::{Account, Held};
use crate::exec::{Meter, Outlet, Site, StateSize};
use crate::plan::{IndexSpec, MeshPlan, StoreSpec};
use crate::repr::change::{ChangeBatch, Epoch};

/// Each is looked up for every row of the table.
const MAX_COHORTS: usize = 4;
/// What a waiting row takes in its cohort's index.
const INDEX_BYTES: usize = 40;
const MAX_BUFFER_BYTES: usize = 32 << 20;

/// One partition of the table, and the cohorts that are to meet it.
pub(super) struct Step {
    /// Taken in order, so that a Parquet page is let go before the next is read.
    pub pieces: VecDeque<TablePiece>,
    pub cohorts: Vec<Arc<Cohort>>,
}

pub(super) enum Task {
    Step(Step),
    /// For a cohort that has met the whole table.
    Pad(Box<Cohort>),
}

/// One epoch's rows that are in no cohort yet.
#[derive(Default)]
struct Arrived {
    batches: VecDeque<(ChangeBatch, Held)>,
    weight: usize,
}

fn weight(changes: &ChangeBatch) -> usize {
    changes.bytes() + INDEX_BYTES * changes.len()
}

pub(super) struct Queue {
    pub table: Box<dyn TableScan>,
    spec: StoreSpec,
    account: Account,
    meter: Arc<Meter>,
    cohort_weight: usize,
    partitions: usize,
    partition_bytes: usize,
    arrived: BTreeMap<Epoch, Arrived>,
    /// The cohorts in the cycle, each with the cycle and the place at which it will have met the whole table.
    scanning: Vec<(Arc<Cohort>, (u64, usize))>,
    finished: Vec<Cohort>,
    /// Their epoch, and how many cohorts there are, until they are padded.
    live: (Epoch, usize),
    /// The cycle, and the partition in it, that come next.
    place: (u64, usize),
    steps_under_way: usize,
    steps: u64,
}

impl Queue {
    pub(super) fn new(plan: &MeshPlan, input: &SchemaRef, site: &Site) -> Result<Self> {
        let (memory, partitions) = (site.account.memory(), site.settings.mesh_partitions);
        let index = IndexSpec { parts: plan.keys.iter().map(|key| (key.stream, key.matching)).collect() };
        Ok(Self {
            table: (site.open_table)(plan)?,
            spec: StoreSpec { indexes: vec![index], ..StoreSpec::append_only(input.clone()) },
            account: site.account.clone(),
            meter: site.meter.clone(),
            cohort_weight: (memory.share(1) * 3 / 2).min(1 << 30),
            partitions,
            partition_bytes: memory.share(1).min(MAX_BUFFER_BYTES) / partitions,
            arrived: BTreeMap::new(),
            scanning: Vec::new(),
            finished: Vec::new(),
            live: (0, 0),
            place: (0, 0),
            steps_under_way: 0,
            steps: 0,
        })
    }

    pub(super) fn add(&mut self, epoch: Epoch, changes: ChangeBatch) {
        let (arrived, held) = (self.arrived.entry(epoch).or_default(), self.account.hold(changes.bytes()));
        arrived.weight += weight(&changes);
        arrived.batches.push_back((changes, held));
    }

    pub(super) fn is_full(&self, epoch: Epoch) -> bool {
        self.arrived.get(&epoch).is_some_and(|arrived| arrived.weight >= self.cohort_weight)
    }

    pub(super) fn scanned(&self) -> (u64, u64) {
        (self.steps, self.place.0)
    }

    pub(super) fn unfinished(&self) -> Option<Epoch> {
        (self.live.1 > 0).then_some(self.live.0).into_iter().chain(self.arrived.keys().next().copied()).min()
    }

    pub(super) fn release(&mut self) {
        (self.arrived, self.scanning, self.finished) = Default::default();
    }

    /// Makes a cohort of the epoch's rows, if there are enough of them or will be no more.
    fn admit(&mut self, epoch: Epoch, is_complete: bool) -> Result<bool> {
        let is_due = self.live.1 < MAX_COHORTS && (is_complete || self.is_full(epoch));
        let Some(arrived) = self.arrived.get_mut(&epoch).filter(|_| is_due) else { return Ok(false) };
        let (mut batches, left) = (Vec::new(), arrived.weight.saturating_sub(self.cohort_weight));
        while let Some((changes, _)) = arrived.batches.pop_front_if(|_| arrived.weight > left) {
            arrived.weight -= weight(&changes);
            batches.push(changes);
        }
        if arrived.batches.is_empty() {
            self.arrived.remove(&epoch);
        }
        let cohort = Cohort::new(&self.spec, &self.account, batches)?;
        self.meter.resize(StateSize::default(), cohort.size);
        let end = (self.place.0 + 1, self.place.1);
        self.scanning.push((Arc::new(cohort), end));
        self.live = (epoch, self.live.1 + 1);
        Ok(true)
    }

    pub(super) fn next_task(&mut self, frontier: Epoch, outlet: &mut dyn Outlet) -> Result<Option<(Epoch, Task)>> {
        let Some(epoch) = self.unfinished().filter(|&epoch| outlet.has_room(epoch)) else { return Ok(None) };
        if let Some(cohort) = self.finished.pop() {
            self.meter.resize(cohort.size, StateSize::default());
            return Ok(Some((epoch, Task::Pad(Box::new(cohort)))));
        }
        while self.admit(epoch, epoch < frontier)? {
            outlet.wake_peers();
        }
        if self.scanning.is_empty() || self.steps_under_way == self.partitions {
            return Ok(None);
        }
        let (mut pieces, mut bytes, next_place) = (VecDeque::new(), 0, (self.place.0, self.place.1 + 1));
        self.place = loop {
            let Some(piece) = self.table.next()? else { break (self.place.0 + 1, 0) };
            bytes += pieces.push_back_mut(piece).bytes;
            if bytes >= self.partition_bytes {
                break next_place;
            }
        };
        let cohorts = self.scanning.iter().map(|(cohort, _)| cohort.clone()).collect();
        self.scanning.retain(|(_, end)| *end > self.place);
        (self.steps_under_way, self.steps) = (self.steps_under_way + 1, self.steps + 1);
        Ok(Some((epoch, Task::Step(Step { pieces, cohorts }))))
    }

    /// Takes back a step, or else notes that a cohort has been padded.
    pub(super) fn finish_task(&mut self, step: Option<Step>) {
        match step {
            Some(step) => {
                self.steps_under_way -= 1;
                self.finished.extend(step.cohorts.into_iter().filter_map(Arc::into_inner));
            }
            None => self.live.1 -= 1,
        }
    }
}
