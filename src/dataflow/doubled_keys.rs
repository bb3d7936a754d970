//! Lets a sink of upserts ride out a key that is briefly doubled, as when a row's successor comes from another partition
//! before its deletion does. If the key stays doubled, an epoch raises the error, though no input has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::query::Query;
use crate::common::error::Result;
use crate::connector::UniqueKeys;

const PAUSE_POLL_TIME: Duration = Duration::from_millis(50);

pub(super) struct DoubledKeys {
    keys: Arc<UniqueKeys>,
    /// Since when a key has been doubled without an error, as of the epochs that have been shown.
    shown: Mutex<Option<Instant>>,
    has_timer: AtomicBool,
}

impl DoubledKeys {
    /// Whether a key that was doubled at `time` is neither single again nor an error.
    pub(super) fn is_undecided(&self, time: Instant) -> bool {
        let latest = self.keys.doubled_since().unwrap_or_default();
        latest.into_iter().chain(*self.shown.lock()).any(|since| since <= time)
    }

    /// To be called when epochs have been shown.
    pub(super) fn review(&self, query: &Arc<Query>) -> Result<()> {
        let oldest = self.keys.doubled_since()?;
        *self.shown.lock() = oldest;
        oldest.map_or(Ok(()), |since| self.set_timer(query, since))
    }

    fn set_timer(&self, query: &Arc<Query>, since: Instant) -> Result<()> {
        if self.has_timer.swap(true, SeqCst) {
            return Ok(());
        }
        let query = Arc::downgrade(query);
        crate::common::io::runtime()?.spawn(async move {
            tokio::time::sleep_until((since + UniqueKeys::GRACE).into()).await;
            while query.upgrade().is_some_and(|query| !query.is_stopping() && query.scheduler.lock().is_paused()) {
                tokio::time::sleep(PAUSE_POLL_TIME).await;
            }
            query.upgrade().inspect(Query::end_grace);
        });
        Ok(())
    }
}

impl Query {
    /// Only a topic or followed files can bring the rest of a change later. `keys` are its writer's.
    pub(super) fn bear_doubled_keys(self: &Arc<Self>, keys: Arc<UniqueKeys>) -> Result<()> {
        if !self.upstream.is_live {
            return Ok(());
        }
        keys.grant_grace();
        let new = DoubledKeys { keys, shown: Mutex::default(), has_timer: AtomicBool::new(false) };
        // A checkpoint may be about to give it some.
        self.sink.doubled_keys.get_or_init(|| new).set_timer(self, Instant::now())
    }

    fn end_grace(self: &Arc<Self>) {
        let Some(doubled) = self.sink.doubled_keys.get() else { return };
        doubled.has_timer.store(false, SeqCst);
        if doubled.is_undecided(Instant::now()) {
            let mut now = self.clock.lock();
            let mut announcement = now.next_epoch();
            announcement.reach(self);
            announcement.send();
        }
    }
}
