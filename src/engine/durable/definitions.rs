//! Saves one transaction's CREATEs and DROPs, and its writes, in one step.
//!
//! Each new relation first gets a checkpoint, and enters the manifest marked as uncommitted. One more change of the
//! manifest then clears those marks, takes out what is dropped, and lists the log that has the writes. A start leaves
//! out whatever it finds marked.

use std::sync::Arc;
use std::time::Instant;

use super::commits::{OwnLog, Ticket};
use super::member::Member;
use super::{CLOSING_TIME, Keeper};
use crate::catalog::Settings;
use crate::connector::{GivesUp, Pieces};
use crate::engine::background::Made;
use crate::engine::registry::Entry;
use crate::error::{Error, Result};
use crate::persist::{Checkpoint, Contents, FileId, Record};
use crate::runtime::{Commit, Status};

/// If it is dropped before it commits, the data folder is left as it was.
pub(in crate::engine) struct DefinitionChange<'a> {
    keeper: &'a Keeper,
    /// Until it commits.
    added: Vec<Arc<Member>>,
    removed: Vec<Arc<Member>>,
    /// How publishing the last output of the removed sinks went.
    published: Result<()>,
}

impl<'a> DefinitionChange<'a> {
    pub(in crate::engine) fn new(keeper: &'a Keeper) -> Result<Self> {
        keeper.check_open()?;
        Ok(Self { keeper, added: Vec::new(), removed: Vec::new(), published: Ok(()) })
    }

    pub(in crate::engine) fn keeper(&self) -> &'a Keeper {
        self.keeper
    }

    /// Publishes what the sinks among these relations have been given. It fails only if it `gives_up` before that.
    pub(in crate::engine) fn remove(&mut self, dropped: &[Entry], gives_up: GivesUp) -> Result<()> {
        let keeper = self.keeper;
        let member_of = |entry: &Entry| keeper.find(|other| Arc::ptr_eq(&other.relation, &entry.relation));
        self.removed = dropped.iter().filter_map(member_of).collect();
        let deadline = Instant::now() + CLOSING_TIME;
        let publish = |sink: &Arc<Member>| {
            let name = &sink.record.name;
            if matches!(sink.query().map(|query| query.status().0), Some(Status::Failed(_))) {
                keeper.journal.warn(format!("sink `{name}` had failed, so its output ends at its last checkpoint"));
            }
            keeper.save_and_publish(sink, &|| gives_up() || Instant::now() > deadline).map_err(|error| {
                let reason = if error.is_interrupted() { Error::new("its destination did not take it") } else { error };
                reason.context(format!("sink `{name}` was dropped without its last output"))
            })
        };
        let sinks = self.removed.iter().filter(|member| member.outbox.is_some());
        self.published = sinks.map(publish).fold(Ok(()), Result::and);
        if self.published.is_err() && gives_up() { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// Takes a new relation's first checkpoint. If it `is_alone` in its transaction, that commits it.
    pub(in crate::engine) fn add(
        &mut self,
        mut record: Record,
        made: Made,
        settings: &Settings,
        is_alone: bool,
        gives_up: GivesUp,
    ) -> Result<()> {
        let keeper = self.keeper;
        record.is_uncommitted = !is_alone;
        record.plan = made.entry.query.as_ref().map(|query| keeper.write_plan(&query.plan)).transpose()?;
        let id = {
            let contents = &mut keeper.written.lock().contents;
            contents.last_relation += 1;
            contents.last_relation
        };
        let member = self.added.push_mut(keeper.enrol(id, record, made, settings)).clone();
        if member.query().is_none() && !member.is_table() {
            return keeper.save(&[], [(&*member, Checkpoint::default())].into_iter());
        }
        let outcome = keeper.checkpoint_now(id, gives_up);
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

    pub(in crate::engine) fn commit(&mut self) -> Result<()> {
        if self.removed.is_empty() && self.added.iter().all(|member| !member.record.is_uncommitted) {
            self.added.clear();
            return Ok(());
        }
        self.install(None)
    }

    /// Commits it with the writes that are in `own_log`. `then` runs once they are safe, and before they can show.
    pub(in crate::engine) fn commit_with<T>(
        &mut self,
        commit: Commit,
        own_log: OwnLog,
        then: impl FnOnce() -> T,
    ) -> Result<(Ticket, T)> {
        let keeper = self.keeper;
        keeper.log_in(commit, own_log, |log| self.install(Some(log)).map(|()| then()))
    }

    fn install(&mut self, log: Option<FileId>) -> Result<()> {
        let keeper = self.keeper;
        let change = |contents: &mut Contents| {
            contents.logs.extend(log);
            for member in &self.added {
                if let Some(saved) = contents.relations.get_mut(&member.id) {
                    saved.definition.is_uncommitted = false;
                }
            }
            for member in &self.removed {
                contents.relations.remove(&member.id);
                keeper.members.lock().all.remove(&member.id);
            }
        };
        let installed = match log {
            None if self.added.is_empty() => keeper.rewrite_to_free_space(change),
            _ => keeper.rewrite(log.as_slice(), change),
        };
        match &installed {
            Ok(()) => self.added.clear(),
            Err(_) => keeper.members.lock().all.extend(self.removed.iter().map(|member| (member.id, member.clone()))),
        }
        installed
    }

    /// For when the removed sinks have stopped. Tells how publishing their last output went.
    pub(in crate::engine) fn finish(self) -> Result<()> {
        for outbox in self.removed.iter().flat_map(|member| &member.outbox) {
            outbox.discard_all_but(&Pieces::default());
        }
        self.published.clone()
    }
}

impl Drop for DefinitionChange<'_> {
    fn drop(&mut self) {
        let keeper = self.keeper;
        for member in self.added.iter().rev() {
            // A checkpoint in the background may be about to save it, or have just done so.
            keeper.members.lock().all.remove(&member.id);
            if keeper.written.lock().contents.relations.contains_key(&member.id) {
                // If this fails, the mark keeps it out of the next start.
                let _ = keeper.rewrite(&[], |contents| contents.relations.remove(&member.id));
            } else {
                keeper.folder.remove(member.record.plan.as_ref().map(|plan| plan.file));
            }
        }
    }
}
