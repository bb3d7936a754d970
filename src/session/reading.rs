//! Reads tables and views as of one epoch, which is never before the last that the session saw or wrote.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flume::RecvTimeoutError;

use super::Session;
use super::alignment::LiveSources;
use crate::common::error::{Error, Result};
use crate::coordinator::registry::Entry;
use crate::coordinator::watcher::TICK;
use crate::dataflow::{Collection, Query, Read, Seen};
use crate::repr::change::Epoch;
use crate::state::Version;

/// How often a transaction looks whether the commit before its own has been synced.
const SYNC_POLL_TIME: Duration = Duration::from_micros(100);

impl Session {
    pub(super) fn note_seen(&self, epoch: Epoch) {
        self.seen.fetch_max(epoch, Relaxed);
    }

    /// A version for each entry, but for a stream. It waits for a new view to catch up with its sources.
    pub(super) fn read(&self, entries: &[Entry]) -> Result<Vec<Option<Version>>> {
        if let [only] = entries
            && let Some(version) = self.try_read(only)?
        {
            return Ok(vec![Some(version)]);
        }
        if entries.iter().any(|entry| self.must_follow_writers(entry)) {
            for locked in self.transaction.iter().flat_map(|open| open.locked_collections()) {
                self.await_announcement(locked)?;
            }
            self.note_seen(self.coordinator.runtime.clock.lock().epoch);
        }
        let mut collections = Vec::new();
        for entry in entries {
            let collection = collection_of(entry)?;
            if let Some(query) = &entry.query {
                self.watcher.wait(query, |query| query.has_caught_up() || self.coordinator.check_open().is_err())?;
            }
            // The transaction's own changes follow on from that commit.
            if self.has_locked(entry) {
                self.await_announcement(collection)?;
            }
            collections.push(collection.clone());
        }
        let take_one = |(read, entry)| Ok(self.accept(self.await_read(read, entry)?));
        let take = |reads: Vec<Read>| reads.into_iter().zip(entries).map(take_one).collect();
        let sources = LiveSources::of(entries);
        let versions = match self.is_aligned(&sources) {
            true => take(self.coordinator.runtime.clock.read(&collections, self.seen.load(Relaxed))),
            false => self.read_aligned(&collections, &sources, take),
        }?;
        self.note_seen_sources(&sources);
        Ok(versions)
    }

    /// As [`read`](Self::read), unless that would have to wait or the entry is a stream.
    pub(super) fn try_read(&self, entry: &Entry) -> Result<Option<Version>> {
        let collection = collection_of(entry)?;
        if self.has_locked(entry) {
            // What it writes is logged after the commits that it builds on, so it need not wait for their sync.
            if self.is_writing {
                return Ok(collection.store().map(|store| store.head()));
            }
            if collection.has_unannounced_commit() {
                return Ok(None);
            }
        }
        if self.must_follow_writers(entry) || !entry.query.as_deref().is_none_or(Query::has_caught_up) {
            return Ok(None);
        }
        let sources = LiveSources::of(std::slice::from_ref(entry));
        let seen = self.is_aligned(&sources).then(|| collection.try_read(self.seen.load(Relaxed)));
        let Some(seen) = seen.flatten().transpose()? else { return Ok(None) };
        self.note_seen_sources(&sources);
        Ok(self.accept(seen))
    }

    /// Writers take turns, so a view must show a transaction all that was committed to its tables before its turn.
    fn must_follow_writers(&self, entry: &Entry) -> bool {
        entry.query.is_some()
            && self.transaction.as_ref().is_some_and(|open| open.locked_collections().next().is_some())
    }

    fn await_announcement(&self, table: &Collection) -> Result<()> {
        while table.has_unannounced_commit() {
            self.watcher.check().and_then(|()| self.coordinator.check_open())?;
            std::thread::sleep(SYNC_POLL_TIME);
        }
        Ok(())
    }

    fn has_locked(&self, entry: &Entry) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.has_locked(&entry.relation.name))
    }

    fn accept(&self, Seen { version, changed_in }: Seen) -> Option<Version> {
        self.note_seen(changed_in);
        version
    }

    fn await_read(&self, read: Read, entry: &Entry) -> Result<Seen> {
        let receiver = match read {
            Read::Ready(seen) => return seen,
            Read::Waiting(receiver) => receiver,
        };
        loop {
            match receiver.recv_timeout(TICK) {
                Ok(seen) => return seen,
                Err(RecvTimeoutError::Disconnected) => return Err(Error::dropped(&entry.relation.name)),
                Err(RecvTimeoutError::Timeout) => self.coordinator.check_open()?,
            }
            match &entry.query {
                Some(query) => self.watcher.tick(query)?,
                None => self.watcher.check()?,
            }
        }
    }
}

fn collection_of(entry: &Entry) -> Result<&Arc<Collection>> {
    entry.collection.as_ref().ok_or_else(|| Error::dropped(&entry.relation.name))
}
