//! A transaction's CREATEs, DROPs and renames, which only it sees until they commit together with its writes.
//!
//! What it creates exists at once, and a materialized view runs, so that later statements can use them. A sink starts
//! only at COMMIT, since its output could not be taken back. What it drops runs on for everyone else. Locks on the
//! names keep other sessions from defining anything that the outcome would contradict.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;

use super::Session;
use super::transaction::Transaction;
use crate::catalog::{OnError, Relation, Settings, SinkOptions};
use crate::common::error::{Error, Result};
use crate::common::thread::{catching_panics, on_deep_stack};
use crate::connector::Pieces;
use crate::coordinator::checkpointer::DefinitionChange;
use crate::coordinator::locks::{Lock, Mode, Names};
use crate::coordinator::registry::{Defined, Entry, Overlay, Registry, VisibleRelations};
use crate::coordinator::{Changes, NewRelation, Sink, StartMode};
use crate::dataflow::{Announced, Collection, Pause, Query, Status};
use crate::persist::Record;
use crate::plan::Plan;
use crate::sql::Name;

/// No relation has this name. It is locked by the one commit that may keep the registry locked while it waits for the log.
const REGISTRY_LOCK: &str = "";

/// If it is dropped before it commits, so is all that it has created.
#[derive(Default)]
pub(super) struct UncommittedDefinitions {
    pub overlay: Overlay,
    /// In their order.
    creations: Vec<Creation>,
    /// Each comes after all that it reads.
    dropped: Vec<Entry>,
    locks: Vec<Lock>,
    /// What a rollback to a savepoint would have to undo, oldest first.
    history: Vec<Step>,
}

enum Step {
    Created(String),
    /// By the name that it is committed under, with what the transaction had made of it.
    DroppedCommitted(String, Option<Defined>),
    /// By its new name, with what the transaction had made of it before.
    Changed(String, Option<Defined>),
    /// It goes on running, since it may come back.
    DroppedOwn(Defined, Option<Box<Creation>>),
}

/// How the definitions stood at a savepoint.
#[derive(Clone, Copy)]
pub(super) struct DefinitionsMark {
    steps: usize,
    locks: usize,
}

pub(super) struct Creation {
    pub made: NewRelation,
    /// It has no query until this is started.
    pub sink: Option<PlannedSink>,
    /// If there is a data folder.
    pub record: Option<Record>,
    pub settings: Settings,
}

pub(super) struct PlannedSink {
    pub name: Name,
    pub options: SinkOptions,
    pub on_error: OnError,
    pub token: String,
    pub plan: Plan,
}

impl Drop for UncommittedDefinitions {
    fn drop(&mut self) {
        self.forget_history();
        let created: Vec<&Entry> = self.overlay.created.entries().collect();
        created.into_iter().rev().for_each(retire);
    }
}

pub(super) fn retire(entry: &Entry) {
    if let Some(query) = &entry.query {
        query.cancel();
    }
    if let Some(collection) = &entry.collection {
        collection.close(&Status::Cancelled);
    }
}

impl UncommittedDefinitions {
    pub(super) fn create(&mut self, lock: Lock, mut creation: Creation, digest: u64) {
        let (entry, index) = (creation.made.entry.clone(), creation.made.index.take());
        self.history.push(Step::Created(entry.relation.name.clone()));
        self.overlay.created.add(Defined { entry, digest: Some(digest), index });
        self.creations.push(creation);
        self.locks.push(lock);
    }

    /// Each of `entries` must come after all that it reads.
    pub(super) fn remove(&mut self, lock: Lock, entries: &[Entry]) {
        for entry in entries.iter().rev() {
            let name = &entry.relation.name;
            if let Some(own) = self.overlay.created.remove(name) {
                let creation = self.take_creation(&entry.relation);
                self.history.push(Step::DroppedOwn(own, creation.map(Box::new)));
            } else {
                let (committed, changed) = self.overlay.take_change(name);
                self.overlay.dropped.insert(committed.clone());
                self.history.push(Step::DroppedCommitted(committed, changed));
                self.dropped.insert(0, entry.clone());
            }
        }
        self.locks.push(lock);
    }

    /// Each entry takes the place of the one with that name. No new name may be in use.
    pub(super) fn change(&mut self, lock: Lock, changed: Vec<(String, Defined)>) {
        for (old, defined) in changed {
            let new = defined.entry.relation.name.clone();
            self.history.push(Step::Changed(new, self.overlay.change(&old, defined)));
        }
        self.locks.push(lock);
    }

    fn take_creation(&mut self, relation: &Relation) -> Option<Creation> {
        let at = self.creations.iter().position(|creation| creation.made.entry.relation.is(relation))?;
        Some(self.creations.remove(at))
    }

    pub(super) fn mark(&self) -> DefinitionsMark {
        DefinitionsMark { steps: self.history.len(), locks: self.locks.len() }
    }

    pub(super) fn roll_back_to(&mut self, mark: DefinitionsMark) {
        for step in self.history.split_off(mark.steps).into_iter().rev() {
            match step {
                Step::Created(name) => {
                    if let Some(own) = self.overlay.created.remove(&name) {
                        self.take_creation(&own.entry.relation);
                        retire(&own.entry);
                    }
                }
                Step::DroppedCommitted(name, changed) => {
                    self.dropped.remove(0);
                    self.overlay.dropped.remove(&name);
                    if let Some(changed) = changed {
                        self.overlay.put_change(name, changed);
                    }
                }
                Step::Changed(name, Some(earlier)) => drop(self.overlay.change(&name, earlier)),
                Step::Changed(name, None) => drop(self.overlay.take_change(&name)),
                Step::DroppedOwn(own, creation) => {
                    self.overlay.created.add(own);
                    self.creations.extend(creation.map(|creation| *creation));
                }
            }
        }
        self.locks.truncate(mark.locks);
    }

    /// For when there is no savepoint. What it has both created and dropped stops now.
    pub(super) fn forget_history(&mut self) {
        for step in self.history.drain(..) {
            if let Step::DroppedOwn(own, _) = step {
                retire(&own.entry);
            }
        }
    }

    pub(super) fn record_of(&self, relation: &Arc<Relation>) -> Option<Record> {
        let is_its = |creation: &&Creation| creation.made.entry.relation.is(relation);
        self.creations.iter().find(is_its)?.record.clone()
    }

    /// Gives what it has created the names that it has since changed.
    fn follow_renames(&mut self) {
        for Creation { made, record, sink, .. } in &mut self.creations {
            let Some(present) = self.overlay.present(&made.entry.relation) else { continue };
            made.entry.relation = present.relation.clone();
            record.iter_mut().for_each(|record| record.follow(&present.relation));
            sink.iter_mut().for_each(|sink| sink.name.text.clone_from(&present.relation.name));
        }
    }

    /// Gives what the registry no longer has, to be freed once that is unlocked.
    fn apply_to(&mut self, registry: &mut Registry) -> Vec<Defined> {
        for query in self.overlay.created.entries().filter_map(|entry| entry.query.as_ref()) {
            query.is_uncommitted.store(false, Relaxed);
        }
        std::mem::take(&mut self.overlay).apply_to(registry)
    }
}

/// Has its errors call it by its present name.
fn pass_on_name(Entry { relation, collection, query }: &Entry) {
    collection.iter().for_each(|collection| collection.rename(&relation.name));
    query.iter().for_each(|query| query.rename(&relation.name));
}

impl Session {
    /// Runs a CREATE or a DROP in the open transaction, or else in one of its own.
    pub(super) fn in_some_transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let is_own = !self.in_transaction();
        let outcome = catching_panics(|| work(self));
        if let Some(open) = &mut self.transaction {
            open.forget_needless_history();
        }
        if let Some(own) = self.transaction.take_if(|_| is_own).filter(|_| outcome.is_ok()) {
            self.commit(own)?;
        }
        outcome
    }

    pub(super) fn registry(&self) -> VisibleRelations<'_> {
        VisibleRelations::new(
            self.coordinator.registry.lock(),
            self.own_definitions().map(|own| &own.overlay),
            &super::system::NAMES,
        )
    }

    pub(super) fn own_definitions(&self) -> Option<&UncommittedDefinitions> {
        self.transaction.as_ref()?.definitions.as_ref()
    }

    pub(super) fn definitions_mut(&mut self) -> &mut UncommittedDefinitions {
        self.open_transaction().definitions.get_or_insert_default()
    }

    /// A name that the transaction holds is not asked for again, or it would queue behind those who wait for that.
    pub(super) fn lock_names(&self, mut names: Names) -> Result<Lock> {
        let held = self.own_definitions().map_or(&[][..], |own| &own.locks);
        names.retain(|name, mode| !held.iter().any(|lock| lock.grants(name, *mode)));
        self.coordinator.defining.lock(self.id, names, &self.watcher)
    }

    /// Commits a transaction that has definitions. If that fails, nothing of it is left.
    pub(super) fn commit_definitions(&mut self, transaction: Transaction) -> Result<()> {
        let checkpointer = self.coordinator.checkpointer.clone();
        let mut saved = checkpointer.as_deref().map(DefinitionChange::new).transpose()?;
        // Its sinks are started among the relations that it sees.
        self.transaction = Some(transaction);
        let changes = catching_panics(|| self.prepare_commit(saved.as_mut()));
        let mut transaction = self.end_transaction()?;
        let changes = changes?;
        let mut definitions = transaction.definitions.take().unwrap_or_default();

        let changed: Vec<Entry> = definitions.overlay.changed().cloned().collect();
        if let Some(saved) = &mut saved {
            changed.iter().for_each(|entry| saved.change(&entry.relation));
        }
        let is_alone = definitions.creations.len() == 1
            && definitions.dropped.is_empty()
            && changed.is_empty()
            && changes.is_empty();
        let mut pauses: Vec<Pause> = Vec::new();
        for Creation { mut made, record, settings, .. } in std::mem::take(&mut definitions.creations) {
            pauses.extend(made.pause.take());
            if let Some(first_name) = made.entry.collection.as_ref().map(|own| own.name())
                && first_name != made.entry.relation.name
            {
                pass_on_name(&made.entry);
            }
            if let Some((saved, record)) = saved.as_mut().zip(record) {
                saved.add(record, made, &settings, is_alone, &|| self.watcher.interrupt.is_set())?;
            }
        }
        let dropped = std::mem::take(&mut definitions.dropped);
        // What it drops is given none of its writes.
        let dropped_queries = dropped.iter().filter_map(|entry| entry.query.as_ref());
        pauses.extend(dropped_queries.filter(|_| !changes.is_empty()).map(Query::pause));

        let written: Vec<Arc<Collection>> = changes.iter().map(|(collection, _)| collection.clone()).collect();
        let (mut registry, announced) = self.take_effect(changes, saved.as_mut())?;
        let removed = definitions.apply_to(&mut registry);
        drop(registry);
        changed.iter().for_each(pass_on_name);
        dropped.iter().rev().for_each(retire);
        drop((removed, pauses, definitions));
        let _deleted_rows = transaction.end().0;

        super::commit::compact(&written);
        for error in dropped.iter().filter_map(|entry| self.coordinator.release_source(&entry.relation).err()) {
            self.new_diagnostics().warn(error.to_string());
        }
        for Entry { relation, query, .. } in &dropped {
            query.iter().try_for_each(|query| self.await_closing(&relation.name, query))?;
        }
        let published = saved.map_or(Ok(()), DefinitionChange::finish);
        announced.map_or(Ok(()), |announced| self.await_views(announced?)).and(published)
    }

    /// Gives the writes, once the sinks that it drops have published their output and those that it creates are ready.
    fn prepare_commit(&mut self, saved: Option<&mut DefinitionChange>) -> Result<Changes> {
        let writes = self.open_transaction().take_changes()?;
        let changes = self.checked_changes(writes)?;
        if let Some((saved, own)) = saved.zip(self.own_definitions()) {
            saved.remove(&own.dropped, &|| self.watcher.interrupt.is_set())?;
        }
        self.definitions_mut().follow_renames();
        for at in 0..self.definitions_mut().creations.len() {
            let creation = &mut self.definitions_mut().creations[at];
            let Some(sink) = creation.sink.take() else { continue };
            let settings = creation.settings.clone();
            let present = std::mem::replace(&mut self.settings, settings);
            let made = on_deep_stack(|| self.start_sink(sink));
            self.settings = present;
            let mut made = made?;
            let own = self.definitions_mut();
            made.entry.relation = own.creations[at].made.entry.relation.clone();
            own.overlay.created.replace(made.entry.clone());
            own.creations[at].made = made;
        }
        Ok(changes)
    }

    fn start_sink(&self, PlannedSink { name, options, on_error, token, plan }: PlannedSink) -> Result<NewRelation> {
        let sink = Sink { options: &options, token: &token, pieces: Pieces::default() };
        let made = self.start_in_background(&name, Some(&sink), plan, self.new_start_mode())?;
        if let Some(query) = &made.entry.query {
            query.set_on_error(on_error);
        }
        Ok(made)
    }

    pub(super) fn new_start_mode(&self) -> StartMode {
        if self.coordinator.checkpointer.is_some() { StartMode::Saved } else { StartMode::Unsaved }
    }

    /// Passes the point of no return. The registry is locked before the writes show, so that nobody who sees those
    /// finds the old definitions.
    fn take_effect(
        &self,
        changes: Changes,
        saved: Option<&mut DefinitionChange>,
    ) -> Result<(MutexGuard<'_, Registry>, Option<Result<Announced>>)> {
        let registry = &self.coordinator.registry;
        if changes.is_empty() {
            saved.map_or(Ok(()), DefinitionChange::commit)?;
            return Ok((registry.lock(), None));
        }
        let Some(saved) = saved else {
            return self
                .write_tables(changes, |commit| Ok((registry.lock(), Some(Ok(self.coordinator.announce(commit))))));
        };
        let own_log = saved.checkpointer().log_apart(&changes)?;
        let _turn = self.lock_names(Mode::Exclusive.on([&REGISTRY_LOCK.to_owned()]))?;
        let log = |commit| saved.commit_with(commit, own_log, || registry.lock());
        let (ticket, registry) = self.write_tables(changes, log)?;
        Ok((registry, Some(ticket.wait())))
    }

    /// What was saved of each named relation that a plan reads, or is to be saved at COMMIT.
    pub(super) fn records_read_by(&self, plan: &Plan) -> Result<Vec<(Record, Arc<Relation>)>> {
        let record = |relation: &Arc<Relation>| {
            let own = self.own_definitions().and_then(|own| own.record_of(relation));
            let found = own.or_else(|| self.coordinator.checkpointer.as_ref()?.record_of(relation));
            let mut record = found.ok_or_else(|| Error::dropped(&relation.name))?;
            record.follow(relation);
            Ok((record, relation.clone()))
        };
        let is_defined = |read: &&Arc<Relation>| read.path.is_none() && !read.name.starts_with("plait.");
        plan.relations().filter(is_defined).map(record).collect()
    }
}
