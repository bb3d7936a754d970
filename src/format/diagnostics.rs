//! What a query's sources and sink have to tell: skipped records, warnings, waits and lag.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Relay;
use crate::common::error::Error;
use crate::common::text::{escape_controls, plural};

const SKIPS_KEPT: usize = 1000;
pub(super) const WARNINGS_KEPT: usize = 20;
const SAID_ONCE_KEPT: usize = 1000;

#[derive(Default)]
pub struct Diagnostics(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    skipped: u64,
    /// How many of them a notice has told of.
    reported: u64,
    late: u64,
    reported_late: u64,
    last_late: Option<Skip>,
    last_bad: Option<Skip>,
    latest: VecDeque<Skip>,
    warnings: Vec<String>,
    said_once: HashSet<String>,
    /// Why each source or sink that is held up is so.
    waits: BTreeMap<String, String>,
    lags: Vec<Arc<AtomicU64>>,
    /// Why the last output of a sink that was stopped could not be written.
    loss: Option<Error>,
    elsewhere: (Option<String>, Option<u64>),
    /// If its query keeps a stream's rows for others, and the diagnostics of those that do so for it.
    relay: Option<Arc<Relay>>,
    streams: Vec<Arc<Diagnostics>>,
}

impl Entries {
    fn keep(&mut self, skip: Skip) {
        if self.latest.len() == SKIPS_KEPT {
            self.latest.pop_front();
        }
        self.latest.push_back(skip);
    }
}

/// What has been taken out of one query's diagnostics, for another's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Extract {
    skipped: u64,
    late: u64,
    last_bad: Option<Skip>,
    last_late: Option<Skip>,
    latest: VecDeque<Skip>,
    warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Skip {
    pub source: String,
    pub position: String,
    pub error: String,
    /// Its start.
    pub record: String,
    pub is_late: bool,
}

impl Diagnostics {
    /// Takes out the warnings, and the records that were skipped or were late.
    pub fn take_extract(&self) -> Extract {
        let Entries { skipped, late, last_bad, last_late, latest, warnings, .. } = &mut *self.0.lock();
        Extract {
            skipped: std::mem::take(skipped),
            late: std::mem::take(late),
            last_bad: last_bad.take(),
            last_late: last_late.take(),
            latest: std::mem::take(latest),
            warnings: std::mem::take(warnings),
        }
    }

    pub fn absorb(&self, extract: Extract) {
        extract.warnings.into_iter().for_each(|warning| self.warn(warning));
        let entries = &mut *self.0.lock();
        (entries.skipped, entries.late) = (entries.skipped + extract.skipped, entries.late + extract.late);
        entries.last_bad = extract.last_bad.or(entries.last_bad.take());
        entries.last_late = extract.last_late.or(entries.last_late.take());
        extract.latest.into_iter().for_each(|skip| entries.keep(skip));
    }

    pub fn note_bad(&self, skip: Skip) {
        self.note_bad_times(skip, 1);
    }

    pub fn note_bad_times(&self, skip: Skip, times: u64) {
        let entries = &mut *self.0.lock();
        entries.keep(skip.clone());
        (entries.skipped, entries.last_bad) = (entries.skipped.saturating_add(times), Some(skip));
    }

    pub fn note_late(&self, skip: Skip) {
        let entries = &mut *self.0.lock();
        entries.keep(skip.clone());
        (entries.late, entries.last_late) = (entries.late + 1, Some(skip));
    }

    pub fn start_relay(&self) {
        self.0.lock().relay = Some(Arc::default());
    }

    pub fn relay(&self) -> Option<Arc<Relay>> {
        self.0.lock().relay.clone()
    }

    /// Has the warnings, waits and lag of a stream as its own. `fail` is given an error in one of the columns.
    pub fn read_through(
        self: &Arc<Self>,
        stream: &Arc<Self>,
        columns: &[usize],
        fail: impl Fn(Error) + Send + Sync + 'static,
    ) {
        self.0.lock().streams.push(stream.clone());
        if let Some(relay) = stream.relay() {
            relay.add_reader(self, columns, fail);
        }
    }

    fn streams(&self) -> Vec<Arc<Self>> {
        self.0.lock().streams.clone()
    }

    /// Says what holds up the same query on other nodes, and what they have yet to read.
    pub fn set_elsewhere(&self, wait: Option<String>, lag: Option<u64>) {
        self.0.lock().elsewhere = (wait, lag);
    }

    pub fn warn(&self, warning: String) {
        if let Some(relay) = self.relay() {
            return relay.warn(warning);
        }
        let warnings = &mut self.0.lock().warnings;
        if warnings.len() < WARNINGS_KEPT && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// For what would otherwise be said again and again.
    pub fn warn_once(&self, warning: String) {
        let is_news = {
            let said = &mut self.0.lock().said_once;
            said.len() < SAID_ONCE_KEPT && said.insert(warning.clone())
        };
        if is_news {
            self.warn(warning);
        }
    }

    /// Says why `who` is held up, or that it no longer is.
    pub fn set_wait(&self, who: &str, reason: Option<String>) {
        let mut entries = self.0.lock();
        let news = match reason {
            Some(reason) => {
                let wait = format!("waiting for {who}: {reason}");
                entries.waits.insert(who.to_owned(), wait.clone()).is_none().then_some(wait)
            }
            None => entries.waits.remove(who).map(|_| format!("{who} is back")),
        };
        drop(entries);
        news.into_iter().for_each(|news| self.warn(news));
    }

    pub fn wait(&self) -> Option<String> {
        let own = self.0.lock().waits.values().next().cloned();
        let own = own.or_else(|| self.streams().iter().find_map(|stream| stream.wait()));
        own.or_else(|| self.0.lock().elsewhere.0.clone())
    }

    /// A counter, for one source to keep, of the records that it has yet to read.
    pub fn add_lag(&self) -> Arc<AtomicU64> {
        self.0.lock().lags.push_mut(Arc::default()).clone()
    }

    pub fn lag(&self) -> Option<u64> {
        let mut elsewhere: Vec<u64> = self.streams().iter().filter_map(|stream| stream.lag()).collect();
        let entries = self.0.lock();
        elsewhere.extend(entries.elsewhere.1);
        entries.lags.iter().map(|lag| lag.load(Relaxed)).chain(elsewhere).reduce(u64::saturating_add)
    }

    pub fn note_loss(&self, error: Error) {
        self.0.lock().loss = Some(error);
    }

    pub fn take_loss(&self) -> Option<Error> {
        self.0.lock().loss.take()
    }

    pub fn is_blank(&self) -> bool {
        let entries = self.0.lock();
        entries.skipped == 0 && entries.late == 0 && entries.warnings.is_empty()
    }

    pub fn skipped(&self) -> u64 {
        self.0.lock().skipped
    }

    pub fn late(&self) -> u64 {
        self.0.lock().late
    }

    /// Goes on counting from a checkpoint. Those have been told of.
    pub fn restore_counts(&self, skipped: u64, late: u64) {
        let entries = &mut *self.0.lock();
        (entries.skipped, entries.reported, entries.late, entries.reported_late) = (skipped, skipped, late, late);
    }

    pub fn latest_skips(&self) -> Vec<Skip> {
        self.0.lock().latest.iter().cloned().collect()
    }

    /// What has happened since this was last called.
    pub fn take_notices(&self) -> Vec<String> {
        let entries = &mut *self.0.lock();
        let mut notices = std::mem::take(&mut entries.warnings);
        let unreported = entries.skipped - std::mem::replace(&mut entries.reported, entries.skipped);
        let late = entries.late - std::mem::replace(&mut entries.reported_late, entries.late);
        let counted = [
            ("skipped", "bad record", unreported, entries.last_bad.take()),
            ("dropped", "late row", late, entries.last_late.take()),
        ];
        for (verb, noun, count, last) in counted {
            notices.extend(last.map(|Skip { source, position, error, .. }| {
                format!("{verb} {} (see plait.errors): {source}, {position}: {error}", plural(count, noun))
            }));
        }
        notices.iter().map(|notice| escape_controls(notice).into_owned()).collect()
    }
}
