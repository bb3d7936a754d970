//! The rows of a table or a materialized view, which are read and written at the same time.
//!
//! Rows are only ever appended, and a row that dies is entered in a log of deaths. So a [`Version`] is two numbers: how
//! many rows there were, and how many deaths. A writer moves on past both, and changes nothing that a version sees.
//!
//! ```text
//! rows     a  b  c  b'        version (3, 0) sees a, b, c
//! deaths   b  a               version (4, 1) sees a, c, b'
//! ```
//!
//! A dead row leaves the indexes once no version can see it. It leaves the columns when the store is compacted, which
//! copies the live rows to a new [generation](generation) while readers keep the old one.

mod compaction;
mod fates;
mod generation;
mod index;
mod probing;
mod rewinding;
mod saving;
#[cfg(test)]
mod tests;
mod version;
mod write;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use arrow::datatypes::SchemaRef;
use parking_lot::{Condvar, Mutex};

use crate::common::error::Result;
use crate::common::memory::Account;
use crate::plan::{IndexSpec, Matching};
use crate::repr::change::ChangeBatch;
pub use fates::Fate;
use generation::{Generation, Mark};
pub use index::SharedIndex;
pub use probing::Candidates;
pub use version::{Transition, Version};
pub use write::Write;

/// How a retraction finds its row.
pub enum Identity {
    /// There are no retractions. These columns are indexed all the same, if there are any.
    AppendOnly(Vec<usize>),
    /// No two rows share these columns, none of which is NULL.
    PrimaryKey(Vec<usize>),
    /// Equal rows are stored once, with a count. They are sought by these columns, or by all if there are none.
    Values(Vec<usize>),
}

pub struct VersionedStore {
    schema: SchemaRef,
    account: Account,
    /// The index that finds a retracted row, unless there is no such thing.
    identity: Option<IndexSpec>,
    has_primary_key: bool,
    head: Mutex<Version>,
    /// Held throughout a write. It says whether the generation must stay, since a [`Transition`] is half made.
    writer: Mutex<bool>,
    unpinned: Condvar,
    is_compacting: AtomicBool,
    /// The indexes that are kept up to date, each with how many leases it has.
    leases: Mutex<Vec<(IndexSpec, usize)>>,
    /// What a checkpoint last captured.
    saved: Mutex<Option<(Weak<Generation>, Mark)>>,
}

/// Keeps an index up to date, until it is dropped.
pub struct IndexLease {
    store: Weak<VersionedStore>,
    spec: IndexSpec,
}

impl VersionedStore {
    pub fn new(schema: SchemaRef, identity: Identity, account: &Account) -> Result<Arc<Self>> {
        let on = |columns: Vec<usize>, matching| IndexSpec {
            parts: columns.into_iter().map(|column| (column, matching)).collect(),
        };
        let has_primary_key = matches!(identity, Identity::PrimaryKey(_));
        let retracts = !matches!(identity, Identity::AppendOnly(_));
        let key = match identity {
            Identity::AppendOnly(key) if key.is_empty() => None,
            Identity::PrimaryKey(key) => Some(on(key, Matching::Equal)),
            Identity::Values(key) if key.is_empty() => {
                Some(on((0..schema.fields().len()).collect(), Matching::Identical))
            }
            Identity::Values(key) | Identity::AppendOnly(key) => Some(on(key, Matching::NotDistinct)),
        };
        let generation = Generation::new(&schema, account)?;
        if let Some(spec) = &key {
            generation.index(spec)?.start_empty();
        }
        Ok(Arc::new(Self {
            head: Mutex::new(generation.version(0)),
            leases: Mutex::new(key.iter().map(|spec| (spec.clone(), 1)).collect()),
            schema,
            account: account.clone(),
            identity: key.filter(|_| retracts),
            has_primary_key,
            writer: Mutex::new(false),
            unpinned: Condvar::new(),
            is_compacting: AtomicBool::new(false),
            saved: Mutex::default(),
        }))
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    /// As of the last write.
    pub fn head(&self) -> Version {
        self.head.lock().clone()
    }

    /// A version with the same rows, of the present generation if there is one. Holding that lets the old one go.
    pub fn renewed(&self, version: Version) -> Version {
        let head = self.head();
        if head.has_rows_of(&version) { head } else { version }
    }

    /// The indexes that have been built and can look up a key.
    pub fn indexes(&self) -> Vec<IndexSpec> {
        let head = self.head();
        let is_usable = |spec: &&IndexSpec| {
            !spec.parts.is_empty()
                && spec.parts.iter().all(|(_, matching)| *matching != Matching::Identical)
                && head.generation().has_built(spec)
        };
        self.leases.lock().iter().map(|(spec, _)| spec).filter(is_usable).cloned().collect()
    }

    pub fn index_bytes(&self, spec: &IndexSpec) -> usize {
        self.head().generation().indexes().iter().find(|index| index.spec == *spec).map_or(0, |index| index.bytes())
    }

    /// The lease may be on an index that [serves](IndexSpec::serves) `wanted`. It is built when it is first used.
    pub fn keep_index(self: &Arc<Self>, wanted: IndexSpec) -> IndexLease {
        let mut leases = self.leases.lock();
        let spec = match leases.iter_mut().find(|(spec, _)| spec.serves(&wanted)) {
            Some((spec, count)) => {
                *count += 1;
                spec.clone()
            }
            None => leases.push_mut((wanted, 1)).0.clone(),
        };
        IndexLease { store: Arc::downgrade(self), spec }
    }

    fn leased(&self) -> Vec<IndexSpec> {
        self.leases.lock().iter().map(|(spec, _)| spec.clone()).collect()
    }

    /// It is an error if its indexes could not take these changes. Their rows can always go to disk.
    pub fn check_room_for(&self, changes: &[ChangeBatch]) -> Result<()> {
        let signs = |changes: &ChangeBatch| match &changes.diffs {
            Some(diffs) => diffs.iter().map(|diff| diff.signum()).sum(),
            None => changes.len() as i64,
        };
        let Ok(added @ 1..) = usize::try_from(changes.iter().map(signs).sum::<i64>()) else { return Ok(()) };
        let indexes = self.head().generation().indexes();
        let _growth = self.account.hold(indexes.iter().map(|index| index.growth_for(added)).sum());
        self.account.check_room()
    }
}

impl IndexLease {
    pub fn spec(&self) -> &IndexSpec {
        &self.spec
    }

    /// Builds the index now, unless the statement is cancelled or memory runs out.
    pub fn build(&self) -> Result<()> {
        let Some(store) = self.store.upgrade() else { return Ok(()) };
        // A compaction that began before it was built leaves it behind.
        loop {
            store.head().index(&self.spec)?;
            if store.is_compacting() {
                crate::common::work::check_cancelled()?;
                std::thread::sleep(std::time::Duration::from_millis(1));
            } else if store.head().generation().has_built(&self.spec) {
                return Ok(());
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.store.upgrade().map_or(0, |store| store.index_bytes(&self.spec))
    }
}

impl Drop for IndexLease {
    fn drop(&mut self) {
        let Some(store) = self.store.upgrade() else { return };
        store.leases.lock().retain_mut(|(spec, count)| {
            *count -= usize::from(*spec == self.spec);
            *count > 0
        });
        store.head().generation().keep_only(&store.leased());
    }
}
