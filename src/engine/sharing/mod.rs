//! Decides which views and sinks share a window join.
//!
//! Every query starts apart. Those that can share a join are merged once they stand at the same place in their input,
//! with the same watermarks. From there on, one reading gives each just what its own would have.

mod host;
mod note;
mod party;
mod regroup;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Session;
use super::durable::Keeper;
use super::registry::Entry;
use crate::catalog::{Schedule, Settings};
use crate::error::Result;
use crate::plan::WindowJoin;
use crate::runtime::{Collection, Query, Runtime};
use crate::state::Memory;
use crate::thread::spawn_thread;
pub(super) use host::NewHost;
pub(super) use note::Note;
pub(super) use party::Partner;

/// How often queries that could share, and do not, are compared.
const POLL_TIME: Duration = Duration::from_millis(50);
/// The longest that a statement waits for its turn to merge queries, or a merge for them to come to rest.
const PATIENCE: Duration = Duration::from_secs(1);
/// Attempts that come to nothing may take one part in this many of the time.
const WASTE: u32 = 20;

/// A query that could share its join.
pub(super) struct Candidate {
    name: String,
    query: Weak<Query>,
    join: Arc<WindowJoin>,
    /// The same for all that could share one.
    family: u64,
    settings: Settings,
    base: Option<PathBuf>,
    /// By source of the join, for those that INSERT feeds.
    collections: Vec<Option<Arc<Collection>>>,
    /// Until when it shares only with queries that read the same columns.
    wary_until: Mutex<Option<Instant>>,
    /// Whether the last attempt to merge it found too little memory.
    lacks_room: AtomicBool,
}

impl Candidate {
    fn is_fed(&self) -> bool {
        self.collections.iter().any(Option::is_some)
    }

    fn is_wary(&self) -> bool {
        self.wary_until.lock().is_some_and(|until| Instant::now() < until)
    }

    fn has_settings_of(&self, other: &Self) -> bool {
        let mut pairs = self.settings.list().into_iter().zip(other.settings.list());
        self.base == other.base && pairs.all(|(own, other)| own == other || own.0 == "checkpoint_interval")
    }
}

pub(super) struct Sharing {
    runtime: Arc<Runtime>,
    memory: Arc<Memory>,
    keeper: Option<Arc<Keeper>>,
    /// Held while a commit is announced, and while queries that commits reach change hosts.
    pub announcing: Mutex<()>,
    /// Oldest first.
    candidates: Mutex<Vec<Arc<Candidate>>>,
    /// Held while queries change hosts. No merge is tried before this time.
    regrouping: Mutex<Instant>,
    is_closed: AtomicBool,
    nudge: flume::Sender<()>,
    nudges: flume::Receiver<()>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Sharing {
    pub(super) fn new(runtime: &Arc<Runtime>, memory: &Arc<Memory>, keeper: Option<Arc<Keeper>>) -> Arc<Self> {
        let ((nudge, nudges), (announcing, candidates, is_closed, thread)) = (flume::unbounded(), Default::default());
        let (runtime, memory, regrouping) = (runtime.clone(), memory.clone(), Mutex::new(Instant::now()));
        Arc::new(Self { runtime, memory, keeper, announcing, candidates, regrouping, is_closed, nudge, nudges, thread })
    }

    /// Merges and splits in the background, until it is closed.
    pub(super) fn begin(self: &Arc<Self>) -> Result<()> {
        let own = self.clone();
        let run = move || {
            while !own.is_closed.load(SeqCst) {
                let started = Instant::now();
                match own.regroup(|_| true) {
                    true => drop(own.nudges.recv_timeout((WASTE * started.elapsed()).clamp(POLL_TIME, PATIENCE))),
                    false => drop(own.nudges.recv()),
                }
                own.nudges.drain();
            }
        };
        *self.thread.lock() = Some(spawn_thread("sharing", run)?);
        Ok(())
    }

    /// Once it returns, no query changes hosts.
    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let _ = self.nudge.send(());
        self.thread.lock().take().into_iter().for_each(|thread| _ = thread.join());
        drop(self.regrouping.lock());
    }

    /// Merges the queries that can be now, so that the next statement finds them so.
    pub(super) fn settle(&self) {
        self.regroup(|_| true);
    }

    /// The same, of those that INSERT feeds.
    pub(super) fn settle_fed(&self) {
        self.regroup(Candidate::is_fed);
    }

    /// The candidates that are running.
    pub(super) fn partners(&self) -> Vec<Partner> {
        let mut partners = Vec::new();
        self.candidates.lock().retain(|candidate| {
            let query = candidate.query.upgrade().filter(|query| !query.is_stopping());
            query.map(|query| partners.push(Partner { candidate: candidate.clone(), query })).is_some()
        });
        partners
    }
}

impl Session {
    /// Lets a new view or sink share its join, if it has one that can be.
    pub(super) fn offer_to_share(&self, entry: &Entry) {
        let Some(query) = entry.query.as_ref().filter(|_| self.settings.shared_window_schedule != Schedule::Off) else {
            return;
        };
        let Ok(join) = &query.plan.shareable else { return };
        let collection = |name: &str| self.shared.registry.lock().find(name)?.collection.clone();
        let mut candidate = Candidate {
            name: entry.relation.name.clone(),
            query: Arc::downgrade(query),
            join: join.clone(),
            family: query.number,
            settings: self.settings.clone(),
            base: self.shared.keeper.as_ref().map(|_| self.base.clone()),
            collections: join.reads(&query.plan).into_iter().map(|(relation, _)| collection(&relation.name)).collect(),
            wary_until: Mutex::default(),
            lacks_room: AtomicBool::new(false),
        };
        let (sharing, is_kin) = (&self.shared.sharing, |other: &Partner| {
            other.has_join_of(query) && other.candidate.has_settings_of(&candidate)
        });
        // Two that are created at once must find each other.
        let _one_at_a_time = sharing.thread.lock();
        let family = sharing.partners().into_iter().find(is_kin).map(|kin| kin.candidate.family);
        candidate.family = family.unwrap_or(query.number);
        sharing.candidates.lock().push(Arc::new(candidate));
        let _ = sharing.nudge.send(());
    }
}
