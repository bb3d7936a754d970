//! Saves one transaction's CREATEs, DROPs and renames, and its writes, in one step.
//!
//! Each new relation first gets a checkpoint, and enters the manifest marked as uncommitted. One more change of the
//! manifest then clears those marks, takes out what is dropped, changes names, and lists the log that has the writes.
//! A start leaves out whatever it finds marked.

use std::sync::Arc;
use std::time::Instant;

use super::Ticket;
use super::commits::OwnLog;
use super::relation::DurableRelation;
use super::{CLOSING_TIME, Checkpointer};
use crate::catalog::{Relation, Settings};
use crate::common::error::{Error, Result};
use crate::connector::{GivesUp, Pieces};
use crate::coordinator::NewRelation;
use crate::coordinator::registry::Entry;
use crate::dataflow::{Commit, Status};
use crate::persist::{Checkpoint, Contents, FileId, Record, RelationId};

/// If it is dropped before it commits, the data folder is left as it was.
pub struct DefinitionChange<'a> {
    checkpointer: &'a Checkpointer,
    /// Until it commits.
    added: Vec<Arc<DurableRelation>>,
    removed: Vec<Arc<DurableRelation>>,
    /// Those that have been renamed, or whose inputs have.
    changed: Vec<(RelationId, Arc<Relation>)>,
    /// How publishing the last output of the removed sinks went.
    published: Result<()>,
}

impl<'a> DefinitionChange<'a> {
    pub fn new(checkpointer: &'a Checkpointer) -> Result<Self> {
        checkpointer.check_open()?;
        Ok(Self { checkpointer, added: Vec::new(), removed: Vec::new(), changed: Vec::new(), published: Ok(()) })
    }

    pub fn checkpointer(&self) -> &'a Checkpointer {
        self.checkpointer
    }

    /// Publishes what the sinks among these relations have been given. It fails only if it `gives_up` before that.
    pub fn remove(&mut self, dropped: &[Entry], gives_up: GivesUp) -> Result<()> {
        let checkpointer = self.checkpointer;
        let member_of = |entry: &Entry| checkpointer.find(|other| other.relation.is(&entry.relation));
        self.removed = dropped.iter().filter_map(member_of).collect();
        let deadline = Instant::now() + CLOSING_TIME;
        let publish = |sink: &Arc<DurableRelation>| {
            let name = &sink.record.name;
            if matches!(sink.query().map(|query| query.status().0), Some(Status::Failed(_))) {
                checkpointer
                    .diagnostics
                    .warn(format!("sink `{name}` had failed, so its output ends at its last checkpoint"));
            }
            checkpointer.save_and_publish(sink, &|| gives_up() || Instant::now() > deadline).map_err(|error| {
                let reason = if error.is_interrupted() { Error::new("its destination did not take it") } else { error };
                reason.context(format!("sink `{name}` was dropped without its last output"))
            })
        };
        let sinks = self.removed.iter().filter(|member| member.outbox.is_some());
        self.published = sinks.map(publish).fold(Ok(()), Result::and);
        if self.published.is_err() && gives_up() { Err(Error::interrupted()) } else { Ok(()) }
    }

    pub fn change(&mut self, relation: &Arc<Relation>) {
        let member = self.checkpointer.find(|other| other.relation.is(relation));
        self.changed.extend(member.map(|member| (member.id, relation.clone())));
    }

    /// Takes a new relation's first checkpoint. If it `is_alone` in its transaction, that commits it.
    pub fn add(
        &mut self,
        mut record: Record,
        made: NewRelation,
        settings: &Settings,
        is_alone: bool,
        gives_up: GivesUp,
    ) -> Result<()> {
        let checkpointer = self.checkpointer;
        record.is_uncommitted = !is_alone;
        record.plan = made.entry.query.as_ref().map(|query| checkpointer.write_plan(&query.plan)).transpose()?;
        let id = {
            let contents = &mut checkpointer.written.lock().contents;
            contents.last_relation += 1;
            contents.last_relation
        };
        let member = self.added.push_mut(checkpointer.enrol(id, record, made, settings)).clone();
        if member.query().is_none() && !member.is_table() {
            return checkpointer.save(&[], [(&*member, Checkpoint::default())].into_iter());
        }
        let outcome = checkpointer.checkpoint_now(id, gives_up);
        if member.progress.lock().checkpoint.is_some() {
            return Ok(());
        }
        outcome?;
        Err(match member.query().map(|query| query.status().0) {
            Some(Status::Failed(error)) => {
                error.context(format!("{} `{}` failed", member.record.kind, member.record.name))
            }
            _ => Error::new("a view that it reads has stopped"),
        })
    }

    pub fn commit(&mut self) -> Result<()> {
        if self.removed.is_empty()
            && self.changed.is_empty()
            && self.added.iter().all(|member| !member.record.is_uncommitted)
        {
            self.added.clear();
            return Ok(());
        }
        self.install(None)
    }

    /// Commits it with the writes that are in `own_log`. `then` runs once they are safe, and before they can show.
    pub fn commit_with<T>(&mut self, commit: Commit, own_log: OwnLog, then: impl FnOnce() -> T) -> Result<(Ticket, T)> {
        let checkpointer = self.checkpointer;
        checkpointer.log_in(commit, own_log, |log| self.install(Some(log)).map(|()| then()))
    }

    fn install(&mut self, log: Option<FileId>) -> Result<()> {
        let checkpointer = self.checkpointer;
        let change = |contents: &mut Contents| {
            contents.logs.extend(log);
            for member in &self.added {
                if let Some(saved) = contents.relations.get_mut(&member.id) {
                    saved.definition.is_uncommitted = false;
                }
            }
            for (id, relation) in &self.changed {
                if let Some(saved) = contents.relations.get_mut(id) {
                    saved.definition.follow(relation);
                }
            }
            for member in &self.removed {
                contents.relations.remove(&member.id);
                checkpointer.members.lock().all.remove(&member.id);
            }
        };
        let installed = match log {
            None if self.added.is_empty() => checkpointer.rewrite_to_free_space(change),
            _ => checkpointer.rewrite(log.as_slice(), change),
        };
        match &installed {
            Ok(()) => self.added.clear(),
            Err(_) => {
                checkpointer.members.lock().all.extend(self.removed.iter().map(|member| (member.id, member.clone())))
            }
        }
        installed
    }

    /// For when the removed sinks have stopped. Tells how publishing their last output went.
    pub fn finish(self) -> Result<()> {
        for outbox in self.removed.iter().flat_map(|member| &member.outbox) {
            outbox.discard_all_but(&Pieces::default());
        }
        self.published.clone()
    }
}

impl Drop for DefinitionChange<'_> {
    fn drop(&mut self) {
        let checkpointer = self.checkpointer;
        for member in self.added.iter().rev() {
            // A checkpoint in the background may be about to save it, or have just done so.
            checkpointer.members.lock().all.remove(&member.id);
            if checkpointer.written.lock().contents.relations.contains_key(&member.id) {
                // If this fails, the mark keeps it out of the next start.
                let _ = checkpointer.rewrite(&[], |contents| contents.relations.remove(&member.id));
            } else {
                checkpointer.folder.remove(member.record.plan.as_ref().map(|plan| plan.file));
            }
        }
    }
}
