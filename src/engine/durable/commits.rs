//! The log of commits. It holds each one until every table and query that it can reach has it in a checkpoint.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Keeper;
use super::manifest::RelationId;
use crate::change::ChangeBatch;
use crate::error::{Error, Result};
use crate::runtime::{Commit, Query};
use crate::state::Frame;
use crate::state::files::{FileId, Log};
use crate::types::{batch_of, nullable};

/// A log of this size is followed by a new one, so that it can be removed.
const FULL_LOG_BYTES: u64 = 256 << 10;

/// While it is locked, no commit is half applied.
#[derive(Default)]
pub(super) struct Commits {
    open: Option<(FileId, Log)>,
    /// The last that was applied.
    pub last: u64,
}

/// It follows a commit's batches.
#[derive(Serialize, Deserialize)]
struct Note {
    commit: u64,
    /// What each batch changes.
    relations: Vec<RelationId>,
}

impl Note {
    fn take(record: &mut Vec<Frame>) -> Result<Self> {
        record.pop().ok_or_else(|| Error::internal("a commit has no note"))?.read_note()
    }
}

impl Keeper {
    /// Makes a commit last, and then applies it.
    pub(in crate::engine) fn commit(&self, commit: Commit) -> Result<(u64, Vec<Arc<Query>>)> {
        let (mut record, mut relations) = (Vec::new(), Vec::new());
        for (feed, batches) in &commit.changes {
            let member = self.find(|entry| entry.feed.as_ref().is_some_and(|own| Arc::ptr_eq(own, feed)));
            let id =
                member.ok_or_else(|| Error::new(format!("`{}` was dropped, so nothing was committed", feed.name)))?.id;
            record.extend(batches.iter().cloned().map(Frame::changes));
            relations.resize(record.len(), id);
        }
        record.push(Frame::note(&Note { commit: commit.number, relations })?);
        let commits = &mut *self.commits.lock();
        let (_, log) = commits.open.as_mut().filter(|_| self.check_open().is_ok()).ok_or_else(super::closed)?;
        log.append(record).map_err(|error| error.context("nothing was committed"))?;
        commits.last = commit.number;
        commit.apply()
    }

    /// Applies the logged commits to whatever does not have them, and opens the log for more.
    pub(super) fn replay(&self) -> Result<()> {
        let (logs, last) = {
            let written = self.written.lock();
            (written.contents.logs.clone(), written.contents.last_commit)
        };
        let commits = &mut *self.commits.lock();
        let mut replayed = 0;
        for id in logs {
            let log =
                Log::open(self.folder.log_file(id), |record| self.apply_again(record).map(|number| replayed = number))?;
            if let Some((earlier, _)) = commits.open.replace((id, log)) {
                self.written.lock().log_ends.insert(earlier, replayed);
            }
        }
        commits.last = last.max(replayed);
        if commits.open.is_none() {
            commits.open = Some(self.add_log()?);
        }
        Ok(())
    }

    /// Whether the log has commits for the sink with this token that its checkpoint lacks. It is asked before the replay.
    pub(in crate::engine) fn will_replay_to(&self, token: &str) -> Result<bool> {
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
                let note = Note::take(&mut record)?;
                has_later |= note.commit > sink.checkpoint.commit && note.relations.iter().any(is_read);
                Ok(())
            })?;
        }
        Ok(has_later)
    }

    fn apply_again(&self, mut record: Vec<Frame>) -> Result<u64> {
        let note = Note::take(&mut record)?;
        let mut changes: Vec<(_, Vec<ChangeBatch>)> = Vec::new();
        for (id, frame) in note.relations.iter().zip(record) {
            let Some(entry) = self.members.lock().all.get(id).map(|member| member.entry.clone()) else { continue };
            let (Some(feed), (_, batch)) = (entry.feed, frame.into_rows()?) else { continue };
            let batch = batch.with_rows(batch_of(
                &nullable(&entry.relation.schema),
                batch.rows.columns().to_vec(),
                batch.len(),
            )?);
            match changes.last_mut().filter(|(last, _)| Arc::ptr_eq(last, &feed)) {
                Some((_, batches)) => batches.push(batch),
                None => changes.push((feed, vec![batch])),
            }
        }
        Ok(Commit::prepare(note.commit, changes)?.apply()?.0)
    }

    fn add_log(&self) -> Result<(FileId, Log)> {
        let id = self.folder.new_file();
        let log = Log::create(self.folder.log_file(id)).inspect_err(|_| self.folder.remove([id]))?;
        self.rewrite(&[id], |contents| contents.logs.push(id)).map(|()| (id, log))
    }

    pub(super) fn is_log_full(&self) -> bool {
        self.commits.lock().open.as_ref().is_some_and(|(_, log)| log.length() >= FULL_LOG_BYTES)
    }

    pub(super) fn start_new_log(&self) -> Result<()> {
        let (new, commits) = (self.add_log()?, &mut *self.commits.lock());
        if let Some(open) = &mut commits.open {
            self.written.lock().log_ends.insert(std::mem::replace(open, new).0, commits.last);
        }
        Ok(())
    }
}
