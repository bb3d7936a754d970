//! One source of a query, as its scheduler sees it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::connector::{Source, Tether};

/// A live stream must get its turn while a long one is being read.
const MAX_NEGLECT: Duration = Duration::from_millis(20);

pub(in crate::dataflow) enum Inlet {
    Reader(SourceReader),
    Collection { has_ended: bool },
}

pub(in crate::dataflow) struct SourceReader {
    /// `None` while a worker cuts a piece from it, and once it has ended.
    pub(super) source: Option<Box<dyn Source>>,
    pub(super) is_table: bool,
    pub(super) progress: f64,
    pub(super) not_before: Option<Instant>,
    pub(super) tether: Option<Arc<Tether>>,
    pub(super) is_idle: bool,
    /// A table with no end is loaded once its source has answered this.
    pub(super) loaded_by: Option<u64>,
    pub(super) served: Instant,
    pub(super) rows: usize,
}

impl SourceReader {
    pub(super) fn is_ready(&self, now: Instant) -> bool {
        let has_news = || self.tether.as_ref().is_some_and(|tether| tether.has_news());
        self.source.is_some() && self.not_before.is_none_or(|time| time <= now) && (!self.is_idle || has_news())
    }

    pub(super) fn endless_tether(&self) -> Option<&Arc<Tether>> {
        self.tether.as_ref().filter(|tether| tether.is_endless())
    }

    /// The lowest goes next.
    pub(super) fn rank(&self, now: Instant) -> (f64, Instant) {
        let is_neglected = self.endless_tether().is_some() && now - self.served > MAX_NEGLECT;
        (if is_neglected { 0.0 } else { self.progress }, self.served)
    }
}

impl Inlet {
    pub(in crate::dataflow) fn reader(source: Box<dyn Source>, is_table: bool) -> Self {
        let tether = source.tether();
        // Its answer comes behind an epoch of the clock, which could not be taken while a table is read.
        let is_table = is_table && !tether.as_ref().is_some_and(|tether| tether.is_in_lockstep());
        let loaded_by = tether.as_ref().filter(|tether| is_table && tether.is_endless()).map(|tether| tether.ask());
        let (source, served) = (Some(source), Instant::now());
        Self::Reader(SourceReader {
            source,
            is_table,
            progress: 0.0,
            not_before: None,
            tether,
            is_idle: false,
            loaded_by,
            served,
            rows: 0,
        })
    }
}
