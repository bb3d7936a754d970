//! Has a session see all views of one live source at the same offsets, and at none before those that it saw last.
//!
//! That needs nothing while it sees the source through just one query. Otherwise its read makes an
//! [epoch at those offsets](crate::dataflow::Clock::read_aligned).

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::Session;
use crate::common::error::Result;
use crate::connector::{Offsets, Stop, Tether};
use crate::coordinator::registry::Entry;
use crate::dataflow::{Alignment, CatchUp, Collection, LiveSource, Read};
use crate::state::Version;

/// How often queries that read files for themselves are brought to their ends, for them to meet the others there.
const CATCH_UPS: usize = 3;

/// What a session last saw of each source, by its ingestion.
pub(super) type SeenSources = HashMap<u64, SeenSource>;

pub(super) struct SeenSource {
    /// Unless it was through several.
    through: Weak<Tether>,
    /// It saw nothing past these. There are none for files that a query was reading for itself.
    offsets: Option<Offsets>,
}

/// The readers that these entries depend on, by source.
pub(super) struct LiveSources(Vec<(u64, Vec<LiveSource>)>);

impl LiveSources {
    pub(super) fn of(entries: &[Entry]) -> Self {
        let mut readers = Vec::new();
        for query in entries.iter().filter_map(|entry| entry.query.as_ref()) {
            query.add_live_sources(&mut readers);
        }
        let mut sources: Vec<(u64, Vec<LiveSource>)> = Vec::new();
        for reader in readers {
            let Some(ingestion) = reader.tether.ingestion else { continue };
            match sources.iter_mut().find(|(own, _)| *own == ingestion) {
                Some((_, own)) => own.push(reader),
                None => sources.push((ingestion, vec![reader])),
            }
        }
        Self(sources)
    }

    /// Whether any source has several readers.
    pub(super) fn has_shared_source(&self) -> bool {
        self.0.iter().any(|(_, readers)| readers.len() > 1)
    }
}

fn offsets_of(readers: &[LiveSource]) -> Vec<Option<Offsets>> {
    readers.iter().map(|reader| reader.tether.offsets()).collect()
}

/// Whether stops can be placed. A query takes no epoch before it has read its tables.
fn can_stop(Alignment { readers, least }: &Alignment) -> bool {
    let offsets = offsets_of(readers);
    Offsets::furthest(offsets.iter().map(Option::as_ref).chain([least.as_ref()])).is_some()
        && !readers.iter().any(|reader| reader.query.is_reading_tables())
}

impl Session {
    /// A query that waits for something outside plait is read as it stands.
    fn unaligned(&self, sources: &LiveSources) -> Vec<Alignment> {
        let mut unaligned = Vec::new();
        for (ingestion, readers) in &sources.0 {
            let least = match (self.seen_sources.lock().get(ingestion), &readers[..]) {
                (None, [_]) => continue,
                (Some(seen), [only]) if seen.through.as_ptr() == Arc::as_ptr(&only.tether) => continue,
                (None, _) => readers[0].tether.offsets(),
                (Some(seen), _) => seen.offsets.clone(),
            };
            let readers: Vec<_> =
                readers.iter().filter(|live| live.query.diagnostics.wait().is_none()).cloned().collect();
            if !readers.is_empty() {
                unaligned.push(Alignment { readers, least });
            }
        }
        unaligned
    }

    /// Tells whether a plain read will do, as it does where a lone reader has nothing in hand and is far enough.
    pub(super) fn is_aligned(&self, sources: &LiveSources) -> bool {
        let is_ahead = |Alignment { readers, least }: &Alignment| match (&readers[..], least) {
            ([only], Some(least)) => {
                only.tether.offsets().is_some_and(|at| at.has_reached(least)) && only.is_published()
            }
            _ => false,
        };
        let unaligned = self.unaligned(sources);
        let is_aligned = unaligned.iter().all(is_ahead);
        if is_aligned && !unaligned.is_empty() {
            self.note_seen(self.coordinator.runtime.clock.lock().epoch);
        }
        is_aligned
    }

    /// To be called after a read.
    pub(super) fn note_seen_sources(&self, sources: &LiveSources) {
        for (ingestion, readers) in &sources.0 {
            let through = if let [only] = &readers[..] { Arc::downgrade(&only.tether) } else { Weak::new() };
            let offsets = Offsets::furthest(offsets_of(readers).iter().map(Option::as_ref));
            self.seen_sources.lock().insert(*ingestion, SeenSource { through, offsets });
        }
    }

    /// Asks for the collections as of a new epoch, and gives the stops at which their sources' readers take it.
    pub(super) fn read_present(
        &self,
        collections: &[Arc<Collection>],
        sources: &LiveSources,
    ) -> Result<(Vec<Read>, Vec<Arc<Stop>>)> {
        let mut unaligned = self.unaligned(sources);
        for source in &mut unaligned {
            self.catch_up_until_comparable(source)?;
        }
        unaligned.retain(can_stop);
        Ok(self.coordinator.runtime.clock.read_aligned(collections, &unaligned))
    }

    /// `take` waits for the reads.
    pub(super) fn read_aligned(
        &self,
        collections: &[Arc<Collection>],
        sources: &LiveSources,
        take: impl Fn(Vec<Read>) -> Result<Vec<Option<Version>>>,
    ) -> Result<Vec<Option<Version>>> {
        let mut reached_before = None;
        loop {
            let (reads, stops) = self.read_present(collections, sources)?;
            let versions = take(reads);
            let missed = stops.iter().filter(|stop| stop.is_missed());
            let reached: Vec<_> = missed.map(|stop| stop.missed_at().cloned()).collect();
            if reached.is_empty() {
                return versions;
            }
            if reached_before.replace(reached.clone()) == Some(reached) {
                self.new_diagnostics()
                    .warn("a view that this reads is held up, and is behind others of its source".into());
                return versions;
            }
        }
    }

    /// Where its source now ends is past all that a session has seen.
    fn catch_up_until_comparable(&self, source: &mut Alignment) -> Result<()> {
        for _ in 0..if source.readers.len() > 1 { CATCH_UPS } else { 1 } {
            if can_stop(source) {
                break;
            }
            let tests: Vec<_> = source.readers.iter().map(|live| RefCell::new(CatchUp::ask(&live.query))).collect();
            for (live, test) in source.readers.iter().zip(tests) {
                self.watcher.wait(&live.query, |query| {
                    self.coordinator.check_open().is_err() || query.is_held_up() || test.borrow_mut().is_done(query)
                })?;
            }
            source.least = source.readers[0].tether.offsets();
        }
        Ok(())
    }
}
