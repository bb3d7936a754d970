//! Reads tables and views as of one epoch, which is never before the last that the session saw or wrote.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use flume::RecvTimeoutError;

use super::Session;
use super::alignment::LiveSources;
use crate::common::error::{Error, Result};
use crate::coordinator::registry::Entry;
use crate::coordinator::watcher::TICK;
use crate::dataflow::{Collection, Query, Read, Seen};
use crate::repr::change::Epoch;
use crate::state::Version;

impl Session {
    pub(super) fn note_seen(&self, epoch: Epoch) {
        self.seen.fetch_max(epoch, Relaxed);
    }

    /// A version for each entry, but for a stream. It waits for a new view to catch up with its sources, and for a
    /// new source to copy its tables.
    pub(super) fn read(&self, entries: &[Entry]) -> Result<Vec<Option<Version>>> {
        if let Some(versions) = self.read_snapshot(entries)? {
            return Ok(versions);
        }
        if let [only] = entries
            && let Some(version) = self.try_read(only)?
        {
            return Ok(vec![Some(version)]);
        }
        self.await_dependencies()?;
        let mut collections = Vec::new();
        for entry in entries {
            let collection = collection_of(entry)?;
            self.await_catching_up(entry)?;
            collections.push(collection.clone());
        }
        let take_one = |(read, entry)| self.accept(self.await_read(&read, entry)?);
        let take = |reads: Vec<Read>| reads.into_iter().zip(entries).map(take_one).collect();
        let sources = LiveSources::of(entries);
        let versions = match self.is_aligned(&sources) {
            true => take(self.coordinator.runtime.clock.read(&collections, self.seen.load(Relaxed))),
            false => self.read_aligned(&collections, &sources, take),
        };
        self.note_seen_sources(&sources);
        versions
    }

    pub(super) fn await_catching_up(&self, entry: &Entry) -> Result<()> {
        let Some(query) = &entry.query else { return self.await_loading(&entry.relation) };
        self.watcher.wait(query, |query| query.has_caught_up() || self.coordinator.check_open().is_err())
    }

    /// As [`read`](Self::read), unless that would have to wait or the entry is a stream.
    pub(super) fn try_read(&self, entry: &Entry) -> Result<Option<Version>> {
        let collection = collection_of(entry)?;
        if let Some(version) = self.try_read_snapshot(entry)? {
            return Ok(version);
        }
        // What it writes is logged after the commits that it builds on, so it need not wait for their sync.
        if self.is_writing && self.transaction.as_ref().is_some_and(|open| open.has_locked(&entry.relation.name)) {
            return Ok(collection.store().map(|store| store.head()));
        }
        if !self.settle_dependencies()
            || self.is_loading(&entry.relation)?
            || !entry.query.as_deref().is_none_or(Query::has_caught_up)
        {
            return Ok(None);
        }
        let sources = LiveSources::of(std::slice::from_ref(entry));
        let seen = self.is_aligned(&sources).then(|| collection.try_read(self.seen.load(Relaxed)));
        let Some(seen) = seen.flatten() else { return Ok(None) };
        self.note_seen_sources(&sources);
        self.accept(seen)
    }

    /// An error shows its epoch as much as rows do.
    pub(super) fn accept(&self, Seen { version, changed_in }: Seen) -> Result<Option<Version>> {
        self.note_seen(changed_in);
        version
    }

    pub(super) fn await_read(&self, read: &Read, entry: &Entry) -> Result<Seen> {
        let receiver = match read {
            Read::Ready(seen) => return Ok(seen.clone()),
            Read::Waiting(receiver) => receiver,
        };
        loop {
            match receiver.recv_timeout(TICK) {
                Ok(seen) => return Ok(seen),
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
