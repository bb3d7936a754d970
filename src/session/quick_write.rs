//! Small writes that take no thread: they are made on the client's task, which then awaits the log and the views.
//!
//! Handing a task's thread over, and waking it for each wait, would cost several times what such a write does.

use datafusion_common::ScalarValue;

use super::commit::PendingCommit;
use super::prepared::KeptPlan;
use super::{Response, Session};
use crate::common::error::{Error, Result};
use crate::coordinator::watcher::{TICK, blocking};
use crate::plan::functions::{attempt, in_a_hurry};

impl Session {
    pub(super) fn check_may_wait(&self) -> Result<()> {
        if self.cannot_wait { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// A quick write gives up on values that are slow to compute.
    pub(super) fn compute<T>(&self, task: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.cannot_wait { in_a_hurry(|| attempt(task)).0?.ok_or_else(Error::interrupted) } else { task() }
    }

    /// Runs a write as a transaction of its own, if that takes no waiting and only a moment, and gives how many rows it
    /// affects. Otherwise nothing has been done. An error is left for the usual way to find.
    pub(crate) fn write_at_once(&mut self, kept: &KeptPlan, values: &[ScalarValue]) -> Option<(u64, PendingCommit)> {
        if self.in_transaction() || !kept.is_small_write(values) {
            return None;
        }
        self.open_transaction();
        self.cannot_wait = true;
        let mut write = || {
            let Ok(Response::Done(done)) = self.run_kept(kept, values) else { return None };
            let transaction = self.transaction.take()?;
            Some((done.rows, self.begin_commit(transaction).ok()?))
        };
        let written = write();
        self.cannot_wait = false;
        self.abandon_transaction();
        written
    }

    /// Returns once every table, view and sink shows the commit.
    pub(crate) async fn finish_write(&mut self, mut pending: PendingCommit) -> Result<()> {
        let Some(announced) = pending.announced().await? else { return Ok(()) };
        let epoch = announced.epoch;
        let all_shown = async {
            for query in announced.queries.iter().filter(|query| !query.excuses_commit(epoch)) {
                query.commit_shown(epoch).await;
            }
        };
        match tokio::time::timeout(TICK, all_shown).await {
            Ok(()) => self.await_views(announced),
            // This way of waiting can be cancelled.
            Err(_) => blocking(|| self.await_views(announced)),
        }
    }
}
