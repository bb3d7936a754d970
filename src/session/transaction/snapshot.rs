//! REPEATABLE READ: all of a transaction's reads are of one epoch, and it changes no row that has changed since.
//!
//! Its first query asks every table and view for its version of that epoch, and waits for none of them. So a view that
//! lags holds up only the transactions that read it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::common::error::{Error, Result};
use crate::common::memory::Held;
use crate::common::sqlstate::SqlState;
use crate::connector::Stop;
use crate::coordinator::registry::Entry;
use crate::dataflow::{Collection, Read};
use crate::repr::change::ChangeBatch;
use crate::session::Session;
use crate::session::alignment::LiveSources;
use crate::state::{Fate, Version};

pub(in crate::session) struct Snapshot {
    /// By the address of each collection, which is kept so that no other gets that address.
    reads: HashMap<usize, (Arc<Collection>, Read)>,
    /// Where the views of each live source take the epoch.
    stops: Vec<Arc<Stop>>,
    /// The views that have been read, if there are stops.
    views: Vec<Entry>,
    /// The statement that took it is still running, and has read nothing. So a later epoch would do as well.
    is_provisional: bool,
    /// Counts the indexes that only snapshots still need, so that the transaction can be evicted for them.
    _superseded: Arc<Held>,
}

fn address(collection: &Arc<Collection>) -> usize {
    Arc::as_ptr(collection).addr()
}

fn serialization_failure(reason: String) -> Error {
    Error::new(format!("could not serialize access: {reason}"))
        .of(SqlState::SerializationFailure)
        .help("ROLLBACK and try again")
}

impl Snapshot {
    fn has(&self, entry: &Entry) -> bool {
        entry.collection.as_ref().is_some_and(|collection| self.reads.contains_key(&address(collection)))
    }
}

impl Session {
    pub(in crate::session) fn has_snapshot(&self) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.snapshot.lock().is_some())
    }

    /// Takes the transaction's snapshot, unless an earlier statement has.
    pub(in crate::session) fn fix_snapshot(&self) -> Result<()> {
        let Some(open) = &self.transaction else { return Ok(()) };
        if let Some(snapshot) = &mut *open.snapshot.lock() {
            snapshot.is_provisional = false;
            return Ok(());
        }
        open.account().check_not_evicted()?;
        let snapshot = self.take_snapshot()?;
        *open.snapshot.lock() = Some(snapshot);
        Ok(())
    }

    fn take_snapshot(&self) -> Result<Snapshot> {
        self.await_dependencies()?;
        loop {
            let registry = self.coordinator.registry.lock();
            let definitions = registry.version();
            let mut entries: Vec<Entry> =
                registry.entries().filter(|entry| entry.collection.is_some()).cloned().collect();
            drop(registry);
            entries.retain(|entry| entry.query.as_ref().is_none_or(|query| query.has_caught_up()));
            entries.retain(|entry| self.is_loading(&entry.relation).is_ok_and(|is_loading| !is_loading));
            let collections: Vec<_> = entries.iter().filter_map(|entry| entry.collection.clone()).collect();
            let (reads, stops) = self.read_present(&collections, &LiveSources::of(&entries))?;
            // A commit's writes must not be seen without the tables that it created.
            if self.coordinator.registry.lock().version() != definitions {
                self.watcher.check()?;
                continue;
            }
            let account = self.transaction.as_ref().ok_or_else(|| Error::internal("no transaction"))?.account();
            let superseded = Arc::new(account.hold_in_flight(0));
            for store in collections.iter().filter_map(|collection| collection.store()) {
                store.charge_when_superseded(&superseded);
            }
            let reads = collections.into_iter().zip(reads).map(|(own, read)| (address(&own), (own, read))).collect();
            return Ok(Snapshot { reads, stops, views: Vec::new(), is_provisional: true, _superseded: superseded });
        }
    }

    /// As [`read`](Self::read), if the transaction has a snapshot.
    pub(in crate::session) fn read_snapshot(&self, entries: &[Entry]) -> Result<Option<Vec<Option<Version>>>> {
        let Some(open) = &self.transaction else { return Ok(None) };
        let mut guard = open.snapshot.lock();
        open.account().check_not_evicted()?;
        let Some(snapshot) = &mut *guard else { return Ok(None) };
        let mut lacks_any = false;
        for entry in entries.iter().filter(|entry| !snapshot.has(entry) && !self.has_created(entry)) {
            lacks_any = true;
            self.await_catching_up(entry)?;
        }
        if lacks_any && snapshot.is_provisional {
            *snapshot = self.take_snapshot()?;
        }
        snapshot.is_provisional = false;
        let versions = entries.iter().map(|entry| self.version_in(snapshot, entry)).collect::<Result<_>>()?;
        self.check_views_agree(snapshot, entries)?;
        self.note_seen_sources(&LiveSources::of(entries));
        Ok(Some(versions))
    }

    /// As [`try_read`](Self::try_read), if the transaction has a snapshot.
    pub(in crate::session) fn try_read_snapshot(&self, entry: &Entry) -> Result<Option<Option<Version>>> {
        let Some(open) = &self.transaction else { return Ok(None) };
        let is_ready = open.snapshot.lock().as_ref().map(|snapshot| {
            let read = entry.collection.as_ref().and_then(|collection| snapshot.reads.get(&address(collection)));
            matches!(read, Some((_, Read::Ready(_))))
        });
        match is_ready {
            None => open.account().check_not_evicted().map(|()| None),
            Some(false) => Ok(Some(None)),
            Some(true) => Ok(self.read_snapshot(std::slice::from_ref(entry))?.map(|mut only| only.pop().flatten())),
        }
    }

    fn has_created(&self, entry: &Entry) -> bool {
        self.own_definitions().is_some_and(|own| own.overlay.created.find(&entry.relation.name).is_some())
    }

    /// Whether the transaction sees the table as it now stands. Nobody else can be writing to it then.
    fn sees_latest(&self, entry: &Entry) -> bool {
        self.has_created(entry) || self.transaction.as_ref().is_some_and(|open| open.has_truncated(&entry.relation))
    }

    fn version_in(&self, snapshot: &mut Snapshot, entry: &Entry) -> Result<Option<Version>> {
        let name = &entry.relation.name;
        let collection = entry.collection.as_ref().ok_or_else(|| Error::dropped(name))?;
        if entry.query.is_none() && self.sees_latest(entry) {
            return Ok(collection.store().map(|store| store.head()));
        }
        match snapshot.reads.get_mut(&address(collection)) {
            Some((_, read)) => {
                let seen = self.await_read(read, entry)?;
                *read = Read::Ready(seen.clone());
                self.accept(seen)
            }
            // As in PostgreSQL, a table that is newer than the snapshot has no rows.
            None if entry.query.is_none() && entry.relation.upstream.is_none() => {
                collection.store().map(|store| store.empty_version()).transpose()
            }
            None if self.has_created(entry) => {
                let error =
                    Error::unsupported(format!("reading `{name}` in the REPEATABLE READ transaction that made it"));
                Err(error.help("a materialized view follows every commit; COMMIT first"))
            }
            None => {
                Err(serialization_failure(format!("`{name}` was not yet complete at this transaction's first query")))
            }
        }
    }

    /// A view that was held up may have taken the epoch at other offsets than the rest of its source's views.
    fn check_views_agree(&self, snapshot: &mut Snapshot, entries: &[Entry]) -> Result<()> {
        for entry in entries.iter().filter(|entry| entry.query.is_some() && !snapshot.stops.is_empty()) {
            if !snapshot.views.iter().any(|view| view.relation.is(&entry.relation)) {
                snapshot.views.push(entry.clone());
            }
        }
        match snapshot.stops.iter().any(|stop| stop.is_missed()) && LiveSources::of(&snapshot.views).has_shared_source()
        {
            true => Err(serialization_failure("a view was held up, and is behind others of its source".into())),
            false => Ok(()),
        }
    }

    /// Refuses a statement's changes to rows that others have changed since the snapshot. With `tests_keys`, they are
    /// the rows that an ON CONFLICT proposes. The table must be locked.
    pub(in crate::session) fn check_unchanged(
        &self,
        target: &Entry,
        changes: &[ChangeBatch],
        tests_keys: bool,
    ) -> Result<()> {
        let Some(store) = target.collection.as_ref().and_then(|collection| collection.store()) else { return Ok(()) };
        let versions = self.read_snapshot(std::slice::from_ref(target))?;
        let Some(version) = versions.and_then(|mut only| only.pop().flatten()) else { return Ok(()) };
        if version.has_rows_of(&store.head()) {
            return Ok(());
        }
        let is_keyed = !target.relation.primary_key.is_empty();
        for changes in changes {
            let is_conflict = |(row, fate): (usize, Fate)| match fate {
                Fate::Unchanged => false,
                Fate::Added => tests_keys,
                Fate::Replaced => tests_keys || changes.diff(row) < 0,
                // A new row with its key would be seen beside the old one.
                Fate::Removed => is_keyed || changes.diff(row) < 0,
            };
            if store.fates_since(&version, &changes.rows)?.into_iter().enumerate().any(is_conflict) {
                let name = &target.relation.name;
                return Err(serialization_failure(format!("another transaction has changed this row of `{name}`")));
            }
        }
        Ok(())
    }
}
