//! What a probe reads of its join, whether that serves one query or several.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::import::ImportedInput;
use super::monitor::JoinMonitor;
use crate::catalog::Settings;
use crate::common::error::Result;
use crate::common::memory::Account;
use crate::exec::timeline::Moment;
use crate::exec::{ErrorLog, Holders, Meter, StateHandle};
use crate::plan::{JoinPlan, StoreSpec};
use crate::state::{Checkpointable, Frame, Frames, KeyTable, SharedIndex, Store, View, frames_of};

/// A route, whether its seeds are born, and whether its results are inserted.
type ClaimKind = (usize, bool, bool);

/// Where time stood after the last epoch that the join went through, and where it stands after the running one.
#[derive(Default)]
pub(super) struct Moments {
    pub before: Moment,
    pub now: Moment,
}

pub(super) struct Core {
    pub plan: Arc<JoinPlan>,
    /// By input. That of an imported one stays empty.
    pub stores: Vec<Arc<Store>>,
    pub imports: Vec<Option<ImportedInput>>,
    /// The keys of imported inputs whose changes of match have been taken on in this epoch, and how many they are.
    pub claims: Mutex<HashMap<ClaimKind, (KeyTable, u32)>>,
    pub monitor: Arc<JoinMonitor>,
    pub errors: Arc<ErrorLog>,
    pub batch_rows: usize,
    pub moments: RwLock<Moments>,
}

/// A join that a checkpoint can restore.
pub(super) trait Resumed: Send + Sync + 'static {
    fn core(&self) -> &Core;

    /// Goes on from where time stood when its stores were saved.
    fn resume(&self) -> Result<()>;
}

impl Core {
    pub(super) fn new(
        plan: &Arc<JoinPlan>,
        stores: &[StoreSpec],
        settings: &Settings,
        account: &Account,
        meter: &Arc<Meter>,
        errors: &Arc<ErrorLog>,
    ) -> Result<Self> {
        Ok(Self {
            plan: plan.clone(),
            stores: stores.iter().map(|spec| Store::new(spec, account).map(Arc::new)).collect::<Result<_>>()?,
            imports: stores.iter().map(|_| None).collect(),
            claims: Mutex::default(),
            monitor: Arc::new(JoinMonitor::new(plan, settings, meter)),
            batch_rows: settings.batch_rows,
            errors: errors.clone(),
            moments: RwLock::default(),
        })
    }

    /// How many keys an input's index has.
    pub(super) fn keys(&self, input: usize, index: usize) -> usize {
        match &self.imports[input] {
            Some(imported) => imported.read_index(index, SharedIndex::keys).unwrap_or(0),
            None => self.stores[input].index(index).keys(),
        }
    }

    /// The key with the most rows, and its share of the input's.
    pub(super) fn hottest(&self, input: usize, index: usize) -> Option<(String, f64)> {
        let ((key, rows), all) = match &self.imports[input] {
            Some(imported) => {
                (imported.read_index(index, SharedIndex::hottest)??, imported.read(|transition| transition.new.rows())?)
            }
            None => (self.stores[input].index(index).hottest()?, self.stores[input].rows()),
        };
        Some((key, rows as f64 / all.max(rows) as f64))
    }

    /// What the disk adds to the cost of reading one of a column's values.
    pub(super) fn disk_ns(&self, input: usize, column: usize) -> f64 {
        match &self.imports[input] {
            Some(imported) => {
                imported.read(|transition| transition.new.disk_ns(imported.column(column))).unwrap_or(0.0)
            }
            None => self.stores[input].disk_ns(column),
        }
    }

    /// It may say no though `view` sees no row of the input.
    pub(super) fn is_empty(&self, input: usize, view: View) -> bool {
        match &self.imports[input] {
            Some(imported) => imported.read(|transition| transition.is_empty(view)).unwrap_or(true),
            None => self.stores[input].visibility().is_empty(view),
        }
    }

    /// Each store of its own, and then the statistics of `join`, whose core this is.
    pub(super) fn handles(&self, join: Weak<impl Resumed>) -> Vec<StateHandle> {
        let store = |at: usize| StateHandle::of_join_input(&self.plan, at, Arc::new(Arc::downgrade(&self.stores[at])));
        let private = (0..self.stores.len()).filter(|&at| self.imports[at].is_none());
        private.map(store).chain([Self::statistics(join)]).collect()
    }

    pub(super) fn statistics(join: Weak<impl Resumed>) -> StateHandle {
        StateHandle { holders: Holders::Copied, ..StateHandle::unnamed(Arc::new(Statistics(join))) }
    }
}

impl StateHandle {
    pub(super) fn of_join_input(plan: &JoinPlan, input: usize, rows: Arc<dyn Checkpointable>) -> Self {
        let holders = match plan.division.as_ref().map(|keys| &keys[input]) {
            None => Holders::Centre,
            Some(key) if key.is_empty() => Holders::Copied,
            Some(key) => Holders::ByKey(key.clone()),
        };
        Self { holders, ..Self::unnamed(rows) }
    }
}

struct Statistics<J>(Weak<J>);

impl<J: Resumed> Checkpointable for Statistics<J> {
    fn rows(&self) -> usize {
        0
    }

    fn unsaved(&self) -> Option<usize> {
        None
    }

    fn capture(&self, _: bool) -> Result<Frames> {
        let note = self.0.upgrade().map(|join| Frame::note(&join.core().monitor.statistics()));
        Ok(frames_of(note.transpose()?.into_iter().collect()))
    }

    /// No answer depends on the statistics, so those that do not fit the plan are passed over.
    fn restore(&self, mut frames: Frames) -> Result<()> {
        let Some(join) = self.0.upgrade() else { return Ok(()) };
        frames.try_for_each(|frame| {
            frame.map(|frame| frame.read_note().into_iter().for_each(|saved| join.core().monitor.restore(saved)))
        })
    }

    fn resume(&self) -> Result<()> {
        self.0.upgrade().map_or(Ok(()), |join| join.resume())
    }
}
