//! Keeps definitions, rows and state in a data folder.
//!
//! A commit goes to a log ([`commits`]). Everything else is saved by [`checkpoint`]s, which are taken in [`round`]s. A new
//! relation gets its first as its transaction commits ([`definitions`]). The files are [`persist`](crate::persist)'s.

mod alter;
mod checkpoint;
mod commits;
mod definitions;
mod group_commit;
mod groups;
mod outbox;
mod plans;
mod relation;
mod restore;
mod resume;
mod retention;
mod round;
mod schedule;
mod state_files;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::catalog::{FileAccess, Relation, Settings};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::thread::{on_deep_stack, spawn_scoped};
use crate::connector::{ConsumerGroups, Diagnostics, GivesUp};
use crate::coordinator::NewRelation;
use crate::coordinator::registry::Entry;
use crate::dataflow::{Clock, Pause, Query};
use crate::persist::{Checkpoint, Contents, FileId, Folder, LogSummary, ManifestFile, Record, Saved};
use crate::state::files::cannot;
use commits::Commits;
pub use definitions::DefinitionChange;
use group_commit::GroupCommit;
pub use group_commit::Ticket;
use groups::Members;
pub use outbox::Outbox;
use relation::DurableRelation;
pub use restore::Definer;
pub use state_files::restore_state;

/// How long a last checkpoint waits for a query to come to rest, and for a sink to take its output.
const CLOSING_TIME: Duration = Duration::from_secs(10);

pub struct Checkpointer {
    pub folder: Folder,
    /// For what goes wrong in the background, and is no query's.
    pub diagnostics: Diagnostics,
    /// How often it could not take a checkpoint, or publish what one has.
    pub failures: AtomicU64,
    /// Held from listing a new log until it is the open one, so that logs are listed in the order of their commits.
    /// This and the next three are locked in this order.
    rotating: Mutex<()>,
    commits: Mutex<Commits>,
    written: Mutex<Written>,
    members: Mutex<Members>,
    freed: Condvar,
    group_commit: Arc<GroupCommit>,
    clock: Arc<Clock>,
    nudge: flume::Sender<()>,
    nudges: flume::Receiver<()>,
    /// Set as it closes.
    deadline: OnceLock<Instant>,
    life: Mutex<Life>,
}

/// What is on disk.
struct Written {
    contents: Contents,
    manifest: ManifestFile,
    closed_logs: BTreeMap<FileId, LogSummary>,
}

enum Life {
    Opening,
    Running(JoinHandle<()>),
    /// With how that went, and what keeps the queries still.
    Closed(Result<()>, Vec<Pause>),
}

fn closed() -> Error {
    Error::new("the engine has been closed").of(SqlState::ShuttingDown)
}

impl Checkpointer {
    pub fn open(path: &Path, clock: &Arc<Clock>) -> Result<Arc<Self>> {
        FileAccess::default().create_folder(path).map_err(|error| cannot("create the data folder", path, &error))?;
        let folder = Folder::open(path)?;
        let (manifest, contents) = on_deep_stack(|| ManifestFile::open(&folder))?;
        let (nudge, nudges) = flume::unbounded();
        let (diagnostics, failures, commits, members, freed, deadline) = Default::default();
        let (written, life) =
            (Mutex::new(Written { contents, manifest, closed_logs: BTreeMap::new() }), Mutex::new(Life::Opening));
        Ok(Arc::new(Self {
            folder,
            diagnostics,
            failures,
            rotating: Mutex::default(),
            commits,
            written,
            members,
            freed,
            group_commit: GroupCommit::new(clock),
            clock: clock.clone(),
            nudge,
            nudges,
            deadline,
            life,
        }))
    }

    fn find(&self, test: impl Fn(&Entry) -> bool) -> Option<Arc<DurableRelation>> {
        self.members.lock().all.values().find(|member| test(&member.entry)).cloned()
    }

    /// As it was when the relation was created or restored.
    pub fn record_of(&self, relation: &Arc<Relation>) -> Option<Record> {
        Some(self.find(|entry| entry.relation.is(relation))?.record.clone())
    }

    fn member_of(&self, query: &Arc<Query>) -> Option<Arc<DurableRelation>> {
        self.find(|entry| entry.query.as_ref().is_some_and(|own| Arc::ptr_eq(own, query)))
    }

    pub fn check_open(&self) -> Result<()> {
        self.group_commit.failure.get().cloned().or_else(|| self.deadline.get().map(|_| closed())).map_or(Ok(()), Err)
    }

    fn is_overdue(&self) -> bool {
        self.deadline.get().is_some_and(|deadline| Instant::now() > *deadline)
    }

    /// Changes the manifest, and removes the files that it then does not need. So are `new_files`, if it fails.
    fn rewrite(&self, new_files: &[FileId], change: impl FnOnce(&mut Contents)) -> Result<()> {
        let Written { contents, manifest, closed_logs } = &mut *self.written.lock();
        let mut next = contents.clone();
        change(&mut next);
        retention::trim_logs(&mut next, closed_logs, &self.members.lock());
        manifest.write(&self.folder, contents, &mut next, new_files)?;
        let (needed, had) = (next.files(), std::mem::replace(contents, next).files());
        closed_logs.retain(|log, _| needed.contains(log));
        self.folder.remove(had.iter().chain(new_files).copied().filter(|file| !needed.contains(file)));
        Ok(())
    }

    /// The same for a change that must be possible on a full disk.
    fn rewrite_to_free_space(&self, change: impl Fn(&mut Contents)) -> Result<()> {
        self.rewrite(&[], &change).or_else(|_| {
            self.folder.spend_reserve();
            self.rewrite(&[], &change)
        })?;
        self.folder.fill_reserve();
        Ok(())
    }

    /// Puts these checkpoints in the manifest, but for those of relations that have been dropped meanwhile. A view
    /// must come before its readers.
    fn save<'a>(
        &self,
        new_files: &[FileId],
        checkpoints: impl Iterator<Item = (&'a DurableRelation, Checkpoint)>,
    ) -> Result<()> {
        self.rewrite(new_files, |contents| {
            let mut saved_together = BTreeSet::new();
            for (member, mut checkpoint) in
                checkpoints.filter(|(member, _)| self.members.lock().all.contains_key(&member.id))
            {
                (contents.last_relation, contents.last_commit) =
                    (contents.last_relation.max(member.id), contents.last_commit.max(checkpoint.commit));
                member.outbox.iter().for_each(|outbox| checkpoint.pieces.first = outbox.staging.pieces().first);
                saved_together.insert(member.id);
                if !checkpoint.is_finished {
                    let rows_of = |view: &Arc<DurableRelation>| {
                        let saved = &contents.relations.get(&view.id)?.checkpoint;
                        let is_current = saved.is_finished || saved_together.contains(&view.id);
                        Some((view.id, saved.state.first().filter(|_| is_current)?.clone()))
                    };
                    checkpoint.rows_read = member.views.iter().filter_map(rows_of).collect();
                }
                match contents.relations.get_mut(&member.id) {
                    // Only the manifest knows what has become of a definition since it was first saved.
                    Some(saved) => saved.checkpoint = checkpoint,
                    None => {
                        contents.relations.insert(member.id, Saved { definition: member.record.clone(), checkpoint })
                    }
                }
            }
        })
    }

    fn enrol(&self, id: u64, record: Record, made: NewRelation, settings: &Settings) -> Arc<DurableRelation> {
        let all = &mut self.members.lock().all;
        let member = Arc::new(DurableRelation::new(id, record, made, settings.checkpoint_interval, all));
        member.query().inspect(|query| query.tell_of_end(self.nudge.clone()));
        all.insert(id, member.clone());
        member
    }

    fn save_and_publish(&self, sink: &DurableRelation, gives_up: GivesUp) -> Result<()> {
        self.checkpoint_now(sink.id, gives_up).and_then(|()| self.publish(sink, gives_up))
    }

    /// Returns once all that a sink has been given can be read.
    pub fn show_output(&self, query: &Arc<Query>, gives_up: GivesUp) -> Result<()> {
        let is_behind = |sink: &Arc<DurableRelation>| {
            sink.outbox.as_ref().map(|outbox| outbox.staging.pieces()).is_some_and(|pieces| pieces.first < pieces.end)
        };
        self.member_of(query).filter(is_behind).map_or(Ok(()), |sink| self.save_and_publish(&sink, gives_up))
    }

    /// Stops all queries where they are, and saves them.
    pub fn close(&self) -> Result<()> {
        let life = &mut *self.life.lock();
        let scheduler = match std::mem::replace(life, Life::Opening) {
            Life::Running(scheduler) => scheduler,
            Life::Opening => return Ok(()),
            Life::Closed(outcome, pauses) => {
                *life = Life::Closed(outcome.clone(), pauses);
                return outcome;
            }
        };
        self.deadline.get_or_init(|| Instant::now() + CLOSING_TIME);
        let _ = self.nudge.send(());
        let members: Vec<Arc<DurableRelation>> = self.members.lock().all.values().cloned().collect();
        let pauses = members.iter().filter_map(|member| member.query()).map(Query::pause).collect();
        self.await_commits();
        let saved = self.take_last_checkpoint();
        let sinks: Vec<_> = members.iter().filter(|member| member.unpublished().is_some()).collect();
        let outcome = saved.and(side_by_side(&sinks, |sink| match self.publish(sink, &|| self.is_overdue()) {
            Err(error) if error.is_interrupted() => {
                self.diagnostics
                    .warn(format!("{}: the last output will be published at the next start", sink.record.name));
                Ok(())
            }
            outcome => outcome,
        }));
        ConsumerGroups::flush(members.iter().map(|member| &member.consumer_groups));
        let _ = scheduler.join();
        *life = Life::Closed(outcome.clone(), pauses);
        outcome
    }
}

/// Works on each item in a thread of its own, and gives the first error once all are done.
fn side_by_side<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| spawn_scoped(scope, "checkpoint", || work(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread?.join().unwrap_or_else(|panic| Err(Error::from_panic(&*panic))))
            .fold(Ok(()), Result::and)
    })
}
