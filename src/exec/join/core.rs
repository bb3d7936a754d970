//! What a probe reads of its join, whether that serves one query or several.

use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use super::monitor::JoinMonitor;
use crate::error::Result;
use crate::exec::timeline::Moment;
use crate::exec::{Holders, Kept, Site};
use crate::plan::JoinPlan;
use crate::state::{Frame, Frames, Keeping, Store, StoreSpec, frames_of};

/// Where time stood after the last epoch that the join went through, and where it stands after the running one.
#[derive(Default)]
pub(super) struct Moments {
    pub before: Moment,
    pub now: Moment,
}

pub(super) struct Core {
    pub plan: Arc<JoinPlan>,
    pub stores: Vec<Arc<Store>>,
    pub monitor: Arc<JoinMonitor>,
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
    pub(super) fn new(plan: &Arc<JoinPlan>, stores: &[StoreSpec], site: &Site) -> Result<Self> {
        Ok(Self {
            plan: plan.clone(),
            stores: stores.iter().map(|spec| Store::new(spec, &site.account).map(Arc::new)).collect::<Result<_>>()?,
            monitor: Arc::new(JoinMonitor::new(plan, site.settings, site.meter)),
            batch_rows: site.settings.batch_rows,
            moments: RwLock::default(),
        })
    }

    /// Each store, and then the statistics of `join`, whose core this is.
    pub(super) fn kept(&self, join: Weak<impl Resumed>) -> Vec<Kept> {
        let store = |(at, store): (usize, &Arc<Store>)| Kept {
            holders: match self.plan.division.as_ref().map(|keys| &keys[at]) {
                None => Holders::Centre,
                Some(key) if key.is_empty() => Holders::Copied,
                Some(key) => Holders::ByKey(key.clone()),
            },
            ..Kept::unnamed(Arc::new(Arc::downgrade(store)))
        };
        let statistics = Kept { holders: Holders::Copied, ..Kept::unnamed(Arc::new(Statistics(join))) };
        self.stores.iter().enumerate().map(store).chain([statistics]).collect()
    }
}

struct Statistics<J>(Weak<J>);

impl<J: Resumed> Keeping for Statistics<J> {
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
