//! The log of commits. It holds each one until [no checkpoint lacks it](super::retention).
//!
//! A large commit writes its rows to a file of its own while other commits go on. When its turn comes it adds only its
//! note, and is made by the manifest that lists that file as the newest log.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::Checkpointer;
use super::group_commit::{GroupCommit, Ticket};
use crate::common::error::{Error, Result};
use crate::common::work::check_cancelled;
use crate::coordinator::registry::Entry;
use crate::coordinator::{Changes, replication};
use crate::dataflow::{Collection, Commit, TableErrors, Update};
use crate::persist::{CommitNote, FileId, Folder, Log, LogSummary, RelationId, RunTime};
use crate::repr::change::ChangeBatch;
use crate::repr::time::{self, Time};
use crate::repr::types::{batch_of, nullable};
use crate::state::Frame;

/// A log of this size is followed by a new one, so that it can be removed.
const FULL_LOG_BYTES: u64 = 256 << 10;

/// A commit of more than this has a log of its own, which is written so much at a time.
const LARGE_COMMIT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Commits {
    open: Option<(FileId, Log)>,
    /// Of the open log.
    summary: LogSummary,
    /// The last that was appended.
    last: u64,
    /// When the log was opened for this run.
    started: Time,
}

impl Commits {
    fn next_note(&self, relations: Vec<RelationId>) -> CommitNote {
        CommitNote { commit: self.last + 1, relations, time: Some(RunTime { started: self.started, now: time::now() }) }
    }

    /// For one that has been appended to the open log.
    fn queue(&mut self, mut commit: Commit, note: &CommitNote, group: &Arc<GroupCommit>) -> Result<Ticket> {
        self.last = note.commit;
        self.summary.add(note);
        commit.logged = Some(note.commit);
        Ok(group.queue(commit, &self.open.as_ref().ok_or_else(super::closed)?.1))
    }
}

/// A log that has one commit's rows, and that no manifest lists yet.
pub struct OwnLog<'a> {
    file: UnlistedFile<'a>,
    log: Log,
    /// How many batches it has of each of the commit's updates.
    batches: Vec<usize>,
}

/// It is removed when it is dropped.
struct UnlistedFile<'a>(&'a Folder, FileId);

impl UnlistedFile<'_> {
    fn keep(self) -> FileId {
        ManuallyDrop::new(self).1
    }
}

impl Drop for UnlistedFile<'_> {
    fn drop(&mut self) {
        self.0.remove([self.1]);
    }
}

fn not_committed(error: Error) -> Error {
    error.context("nothing was committed")
}

impl Checkpointer {
    /// Writes a commit's rows, if they are so many that other commits should not wait for that.
    pub fn log_ahead(&self, changes: &Changes) -> Result<Option<OwnLog<'_>>> {
        let bytes: usize = changes.iter().flat_map(|(_, batches)| batches).map(ChangeBatch::bytes).sum();
        (bytes > LARGE_COMMIT_BYTES).then(|| self.log_apart(changes)).transpose()
    }

    pub fn log_apart(&self, changes: &Changes) -> Result<OwnLog<'_>> {
        self.write_own_log(changes.iter().map(|(_, batches)| batches.iter().cloned().map(Ok)))
    }

    /// It is given the batches of each update.
    fn write_own_log<B: Iterator<Item = Result<ChangeBatch>>>(
        &self,
        updates: impl Iterator<Item = B>,
    ) -> Result<OwnLog<'_>> {
        self.check_open()?;
        let file = UnlistedFile(&self.folder, self.folder.new_file());
        let mut log = Log::create(self.folder.log_file(file.1)).map_err(not_committed)?;
        let (mut batches, mut unsynced) = (Vec::new(), 0);
        for update in updates {
            let count = batches.push_mut(0);
            for changes in update {
                check_cancelled()?;
                let changes = changes?;
                *count += 1;
                unsynced += changes.bytes();
                log.append(vec![Frame::changes(changes)]).map_err(not_committed)?;
                if unsynced >= LARGE_COMMIT_BYTES {
                    log.sync().map_err(not_committed)?;
                    unsynced = 0;
                }
            }
        }
        log.sync().map_err(not_committed)?;
        Ok(OwnLog { file, log, batches })
    }

    /// Gives a commit its place in the log, also if some of its changes are only in their stores.
    pub fn log_any(&self, commit: Commit) -> Result<Ticket> {
        let is_large = commit.updates.iter().any(|update| update.unread().is_some());
        let own_log = is_large.then(|| self.write_own_log(commit.updates.iter().map(Update::rows))).transpose()?;
        self.log(commit, own_log)
    }

    /// Gives a commit its place in the log. `own_log` is what [`log_ahead`](Self::log_ahead) gave for it.
    pub fn log(&self, commit: Commit, own_log: Option<OwnLog>) -> Result<Ticket> {
        if let Some(own_log) = own_log {
            return Ok(self.log_in(commit, own_log, |id| self.list_log(id))?.0);
        }
        let relations = self.relations_of(&commit, commit.updates.iter().map(|update| update.changes.len()))?;
        let commits = &mut *self.commits.lock();
        self.check_open()?;
        let note = commits.next_note(relations);
        let (_, open) = commits.open.as_mut().ok_or_else(super::closed)?;
        let rows = commit.updates.iter().flat_map(|update| &update.changes).cloned().map(Frame::changes);
        open.make_room();
        open.append(rows.chain([Frame::note(&note)?]).collect()).map_err(not_committed)?;
        commits.queue(commit, &note, &self.group_commit)
    }

    /// The same for a commit whose rows are in a log of their own. `list` makes it, by putting that in the manifest.
    pub(super) fn log_in<T>(
        &self,
        commit: Commit,
        OwnLog { file, mut log, batches }: OwnLog,
        list: impl FnOnce(FileId) -> Result<T>,
    ) -> Result<(Ticket, T)> {
        let relations = self.relations_of(&commit, batches.into_iter())?;
        let _rotating = self.rotating.lock();
        let commits = &mut *self.commits.lock();
        self.check_open()?;
        let note = commits.next_note(relations);
        self.group_commit.sync(&commits.open.as_ref().ok_or_else(super::closed)?.1)?;
        log.append(vec![Frame::note(&note)?]).and_then(|()| log.sync()).map_err(not_committed)?;
        let id = file.keep();
        let listed = list(id).map_err(not_committed)?;
        self.switch_log(commits, (id, log));
        Ok((commits.queue(commit, &note, &self.group_commit)?, listed))
    }

    /// What each of its batches changes, if its updates have so many.
    fn relations_of(&self, commit: &Commit, batches: impl Iterator<Item = usize>) -> Result<Vec<RelationId>> {
        let mut relations = Vec::new();
        for (Update { collection, .. }, count) in commit.updates.iter().zip(batches) {
            let member = self.find(|entry| entry.collection.as_ref().is_some_and(|own| Arc::ptr_eq(own, collection)));
            let dropped = || Error::new(format!("`{}` was dropped, so nothing was committed", collection.name()));
            relations.resize(relations.len() + count, member.ok_or_else(dropped)?.id);
        }
        Ok(relations)
    }

    /// Returns once every commit that has been logged has its outcome. No more may be logged.
    pub(super) fn await_commits(&self) {
        // One that found the folder open may still be on its way to the queue.
        drop(self.commits.lock());
        self.group_commit.drain();
    }

    /// Applies the logged commits to whatever does not have them, and opens the log for more.
    pub(super) fn replay(&self) -> Result<()> {
        let (logs, last) = {
            let written = self.written.lock();
            (written.contents.logs.clone(), written.contents.last_commit)
        };
        let commits = &mut *self.commits.lock();
        commits.last = last;
        for id in logs {
            let mut summary = LogSummary::default();
            let log =
                Log::open(self.folder.log_file(id), |record| self.apply_again(record).map(|note| summary.add(&note)))?;
            self.switch_log(commits, (id, log));
            commits.last = commits.last.max(summary.last_commit);
            commits.summary = summary;
        }
        self.clock.lock().logged = commits.last;
        commits.started = time::now();
        if commits.open.is_none() {
            commits.open = Some(self.add_log()?);
        }
        Ok(())
    }

    /// Whether the log has commits for the sink with this token that its checkpoint lacks. It is asked before the replay.
    pub fn will_replay_to(&self, token: &str) -> Result<bool> {
        let contents = &self.written.lock().contents;
        let Some(sink) = contents.relations.values().find(|saved| saved.definition.token == token) else {
            return Ok(false);
        };
        let is_read = |id: &RelationId| {
            contents.relations.get(id).is_some_and(|read| sink.definition.reads.contains(&read.definition.name))
        };
        let mut has_later = false;
        for &id in &contents.logs {
            Log::open(self.folder.log_file(id), |mut record| {
                let note = CommitNote::take(&mut record)?;
                has_later |= note.commit > sink.checkpoint.commit && note.relations.iter().any(is_read);
                Ok(())
            })?;
        }
        Ok(has_later)
    }

    fn apply_again(&self, mut record: Vec<Frame>) -> Result<CommitNote> {
        let note = CommitNote::take(&mut record)?;
        let mut changes: Vec<(Arc<Collection>, Vec<ChangeBatch>)> = Vec::new();
        for (id, frame) in note.relations.iter().zip(record) {
            let Some(entry) = self.members.lock().all.get(id).map(|member| member.entry.clone()) else { continue };
            let (Some(collection), (_, batch)) = (entry.collection, frame.into_rows()?) else { continue };
            let batch = batch.with_rows(batch_of(
                &nullable(&entry.relation.schema),
                batch.rows.columns().to_vec(),
                batch.len(),
            )?);
            match changes.last_mut().filter(|(last, _)| Arc::ptr_eq(last, &collection)) {
                Some((_, batches)) => batches.push(batch),
                None => changes.push((collection, vec![batch])),
            }
        }
        let mut updates = Vec::new();
        for (collection, changes) in changes {
            let transition = match collection.store().filter(|_| collection.saved_commit() < note.commit) {
                Some(store) => Some(store.write(&changes)?.finish()),
                None => None,
            };
            updates.push(Update { collection, changes, transition });
        }
        let written: Vec<Arc<Collection>> = updates.iter().map(|update| update.collection.clone()).collect();
        let errors = self.errors_after(&updates)?;
        self.clock.lock().announce(Commit { updates, errors, logged: Some(note.commit), replayed_from: note.time });
        written.iter().try_for_each(Collection::compact)?;
        Ok(note)
    }

    /// If these are the updates of a source's commit, the errors that it left beside that source's tables.
    fn errors_after(&self, updates: &[Update]) -> Result<Vec<TableErrors>> {
        let members = self.members.lock();
        let Some(last) = updates.last() else { return Ok(Vec::new()) };
        let is_its = |entry: &&Entry| entry.relation.source_name() == Some(&last.collection.name());
        let entries = members.all.values().map(|member| &member.entry).filter(is_its);
        let mut tables = entries.filter_map(|entry| entry.collection.as_ref()).peekable();
        if tables.peek().is_some() { replication::errors_after(last, tables) } else { Ok(Vec::new()) }
    }

    fn add_log(&self) -> Result<(FileId, Log)> {
        let id = self.folder.new_file();
        let log = Log::create(self.folder.log_file(id)).inspect_err(|_| self.folder.remove([id]))?;
        self.list_log(id).map(|()| (id, log))
    }

    fn list_log(&self, id: FileId) -> Result<()> {
        self.rewrite(&[id], |contents| contents.logs.push(id))
    }

    pub(super) fn is_log_full(&self) -> bool {
        self.commits.lock().open.as_ref().is_some_and(|(_, log)| log.length() >= FULL_LOG_BYTES)
    }

    pub(super) fn start_new_log(&self) -> Result<()> {
        let _rotating = self.rotating.lock();
        let new = self.add_log()?;
        let commits = &mut *self.commits.lock();
        // Or a crash could keep a later commit and lose an earlier one.
        commits.open.as_ref().map_or(Ok(()), |(_, log)| self.group_commit.sync(log))?;
        self.switch_log(commits, new);
        Ok(())
    }

    fn switch_log(&self, commits: &mut Commits, new: (FileId, Log)) {
        if let Some((id, closed)) = commits.open.replace(new) {
            let summary = LogSummary { bytes: closed.length(), ..std::mem::take(&mut commits.summary) };
            self.written.lock().closed_logs.insert(id, summary);
        }
    }
}
