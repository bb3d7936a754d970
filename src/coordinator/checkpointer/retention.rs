//! Decides how long a log is kept: until each table or query that one of its commits reaches has that in a checkpoint.
//!
//! A query that has failed takes no more checkpoints. It keeps its logs up to a limit, so that it can resume at the next
//! start, and then gives them up.

use std::collections::{BTreeMap, HashMap};

use super::groups::Members;
use super::{Checkpointer, Written};
use crate::common::error::Result;
use crate::dataflow::Status;
use crate::persist::{Contents, FileId, LogSummary, RelationId};

const MAX_BYTES_FOR_A_FAILED_QUERY: u64 = 64 << 20;

/// Leaves out of `contents` the closed logs that nothing in it needs.
pub(super) fn trim_logs(contents: &mut Contents, closed: &BTreeMap<FileId, LogSummary>, members: &Members) {
    contents.last_commit = closed.values().map(|log| log.last_commit).fold(contents.last_commit, u64::max);
    // The first checkpoint of a new relation may have been captured, and not be in the manifest yet.
    if closed.is_empty() || members.all.keys().any(|id| !contents.relations.contains_key(id)) {
        return;
    }
    // For each table or stream, the last commit that all of its readers have.
    let mut had_by_all: HashMap<RelationId, u64> = HashMap::new();
    for (id, saved) in contents.relations.iter().filter(|(_, saved)| saved.checkpoint.reads_log) {
        let Some(member) = members.all.get(&id) else { return };
        for &input in &member.logged_inputs {
            let had = had_by_all.entry(input).or_insert(u64::MAX);
            *had = saved.checkpoint.commit.min(*had);
        }
    }
    let is_needed = |log: &LogSummary| {
        log.last_changes.iter().any(|(input, last)| had_by_all.get(input).is_some_and(|had| had < last))
    };
    contents.logs.retain(|log| closed.get(log).is_none_or(is_needed));
}

impl Checkpointer {
    /// One summary of all the logs that are only waiting to be removed.
    pub(super) fn closed_logs(&self) -> LogSummary {
        let mut all = LogSummary::default();
        for log in self.written.lock().closed_logs.values() {
            all.append(log);
        }
        all
    }

    pub(super) fn release_logs_of_failed_queries(&self) -> Result<()> {
        let mut failed = Vec::new();
        {
            let Written { contents, closed_logs, .. } = &*self.written.lock();
            if closed_logs.values().map(|log| log.bytes).sum::<u64>() <= MAX_BYTES_FOR_A_FAILED_QUERY {
                return Ok(());
            }
            for member in self.members.lock().all.values() {
                let Some((query, saved)) = member.query().zip(contents.relations.get(&member.id)) else { continue };
                let kept = closed_logs
                    .values()
                    .filter(|log| log.changes_after(&member.logged_inputs, saved.checkpoint.commit));
                if saved.checkpoint.reads_log
                    && matches!(query.status().0, Status::Failed(_))
                    && kept.map(|log| log.bytes).sum::<u64>() > MAX_BYTES_FOR_A_FAILED_QUERY
                {
                    failed.push(member.clone());
                }
            }
        }
        if failed.is_empty() {
            return Ok(());
        }
        self.rewrite_to_free_space(|contents| {
            for member in &failed {
                if let Some(saved) = contents.relations.get_mut(&member.id) {
                    saved.checkpoint.reads_log = false;
                    saved.checkpoint.has_missed_commits = true;
                }
            }
        })?;
        for member in failed {
            self.diagnostics.warn(format!(
                "{} `{}` has failed, and the commits that it has missed since are too many to keep; drop it, and create it again",
                member.record.kind, member.record.name
            ));
        }
        Ok(())
    }
}
