//! Takes the checkpoints of several groups as of one epoch, with one change of the manifest.
//!
//! ```text
//! pause ──▶ at rest ──▶ capture, resume ──▶ sinks sealed ──▶ write files ──▶ manifest
//! ```
//!
//! A group that is slow to reach either state *lags*. It is left out, keeps its last checkpoint meanwhile, and goes on in
//! a round of its own. So does one that has much to write.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Checkpointer;
use super::checkpoint::Draft;
use super::groups::{Claim, Group, TABLES};
use super::relation::DurableRelation;
use crate::common::error::{Error, Result};
use crate::common::thread::{catching_panics, spawn_scoped};
use crate::connector::GivesUp;
use crate::dataflow::{Pause, Query};
use crate::persist::StateWriter;

/// How long the groups that are ready wait for the others.
const PATIENCE: Duration = Duration::from_millis(10);
const POLL_TIME: Duration = Duration::from_millis(5);
/// From so many queries in a round, their small pieces of state share files.
const MANY_QUERIES: usize = 8;
const MANY_ROWS: usize = 100_000;

/// Is told once how it went for these groups. They were interrupted if a member stopped, or the round gave up.
pub(super) type Report<'a> = &'a dyn Fn(&[&Group], Result<()>);
pub(super) type SharedReport<'a> = &'a (dyn Fn(&[&Group], Result<()>) + Sync);

/// One group's part in a round.
struct Attempt<'a> {
    /// Those that are saved.
    members: Vec<Arc<DurableRelation>>,
    pauses: Vec<Pause>,
    /// Empty until they have been captured.
    drafts: Vec<Draft>,
    /// How many of the members are known to be at rest or, once they have been captured, sealed.
    ready: usize,
    claim: Claim<'a>,
}

impl Attempt<'_> {
    fn check_live(&self) -> Result<()> {
        let is_live = self.members.iter().all(|member| member.is_table() || member.is_live());
        if is_live { Ok(()) } else { Err(Error::interrupted()) }
    }

    /// Whether it can take its next step. It waits at most for `patience` for each member.
    fn is_ready(&mut self, patience: Duration) -> Result<bool> {
        while let Some(member) = self.members.get(self.ready) {
            let is_ready = match self.drafts.get_mut(self.ready) {
                Some(draft) => draft.is_sealed(patience)?,
                None => member.query().is_none_or(|query| query.wait_for(patience, Query::is_at_rest)),
            };
            if !is_ready {
                return self.check_live().map(|()| false);
            }
            self.ready += 1;
        }
        Ok(true)
    }

    fn capture(&mut self, may_share: bool) -> Result<()> {
        self.drafts = self.members.iter().map(|member| Draft::capture(member, may_share)).collect::<Result<_>>()?;
        self.ready = 0;
        Ok(())
    }

    fn is_tables(&self) -> bool {
        self.pauses.is_empty()
    }

    fn is_heavy(&self) -> bool {
        self.drafts.iter().map(Draft::rows).sum::<usize>() >= MANY_ROWS
    }
}

/// Leaves out, and reports, the attempts for which `work` fails.
fn retain_sound(attempts: &mut Vec<Attempt>, report: Report, mut work: impl FnMut(&mut Attempt) -> Result<()>) {
    attempts.retain_mut(|attempt| {
        let outcome = catching_panics(|| work(attempt));
        outcome.map_err(|error| report(&[&attempt.claim.group], Err(error))).is_ok()
    });
}

/// Takes out those that are ready. There is one at least, unless none is left.
fn await_ready<'a>(waiting: &mut Vec<Attempt<'a>>, gives_up: GivesUp, report: Report) -> Vec<Attempt<'a>> {
    let started = Instant::now();
    let mut ready = Vec::new();
    let mut patience = Duration::ZERO;
    loop {
        retain_sound(waiting, report, |attempt| {
            match attempt.is_ready(std::mem::take(&mut patience))? || !gives_up() {
                true => Ok(()),
                false => Err(Error::interrupted()),
            }
        });
        ready.extend(waiting.extract_if(.., |attempt| attempt.ready == attempt.members.len()));
        if waiting.is_empty() || !ready.is_empty() && started.elapsed() >= PATIENCE {
            return ready;
        }
        patience = POLL_TIME;
    }
}

impl Checkpointer {
    /// On this thread alone.
    pub(super) fn checkpoint_one(&self, claim: Claim, gives_up: GivesUp) -> Result<()> {
        let outcome = std::cell::RefCell::new(Ok(()));
        let report = |_: &[&Group], reported| *outcome.borrow_mut() = reported;
        let mut attempts = self.begin_round(vec![claim], &report);
        while !attempts.is_empty() {
            let ready = await_ready(&mut attempts, gives_up, &report);
            attempts = self.step(ready, &report);
        }
        outcome.into_inner()
    }

    pub(super) fn checkpoint_all(&self, claims: Vec<Claim>, report: SharedReport) {
        self.finish_round(self.begin_round(claims, report), report);
    }

    fn finish_round(&self, mut attempts: Vec<Attempt>, report: SharedReport) {
        std::thread::scope(|scope| {
            let set_apart = |attempts| {
                if let Err(error) = spawn_scoped(scope, "checkpoint", move || self.finish_round(attempts, report)) {
                    report(&[], Err(error));
                }
            };
            while !attempts.is_empty() {
                let ready = await_ready(&mut attempts, &|| self.is_overdue(), report);
                if !attempts.is_empty() {
                    set_apart(attempts);
                }
                attempts = self.step(ready, report);
                while let Some(heavy) = attempts.iter().position(Attempt::is_heavy).filter(|_| attempts.len() > 1) {
                    set_apart(vec![attempts.swap_remove(heavy)]);
                }
            }
        });
    }

    /// Pauses the groups that have changed.
    fn begin_round<'a>(&self, claims: Vec<Claim<'a>>, report: Report) -> Vec<Attempt<'a>> {
        let mut rotated = Ok(());
        if claims.iter().any(|claim| claim.group.id == TABLES) && self.is_log_full() {
            rotated = catching_panics(|| self.start_new_log());
        }
        let (closed_logs, now) = (self.closed_logs(), Instant::now());
        let mut attempts = Vec::new();
        for claim in claims {
            let mut members = claim.group.members.clone();
            for member in &members {
                member.progress.lock().tried = (now, member.has_finished());
            }
            members
                .retain(|member| if member.is_table() { member.has_changed(&closed_logs) } else { member.is_live() });
            let outcome = if claim.group.id == TABLES { rotated.clone() } else { Ok(()) };
            if outcome.is_err() || !members.iter().any(|member| member.has_changed(&closed_logs)) {
                report(&[&claim.group], outcome);
                continue;
            }
            let pauses = members.iter().filter_map(|member| member.query()).map(Query::pause).collect();
            attempts.push(Attempt { members, pauses, drafts: Vec::new(), ready: 0, claim });
        }
        attempts
    }

    /// Takes the next step of attempts that are all ready for the same one, and gives those that have another.
    fn step<'a>(&self, mut attempts: Vec<Attempt<'a>>, report: Report) -> Vec<Attempt<'a>> {
        if attempts.iter().any(|attempt| attempt.drafts.is_empty()) {
            self.capture(&mut attempts, report);
            return attempts;
        }
        self.write(attempts, report);
        Vec::new()
    }

    fn capture(&self, attempts: &mut Vec<Attempt>, report: Report) {
        let may_share = attempts.iter().map(|attempt| attempt.pauses.len()).sum::<usize>() >= MANY_QUERIES;
        // A commit changes a query that is at rest only by what it leaves in its inbox.
        retain_sound(attempts, report, |attempt| if attempt.is_tables() { Ok(()) } else { attempt.capture(may_share) });
        let now = self.clock.lock();
        let note = |attempt: &mut Attempt| {
            if attempt.is_tables() {
                attempt.capture(false)?;
            }
            attempt.drafts.iter_mut().try_for_each(|draft| draft.note_position(now.logged, may_share))
        };
        let note_all = |attempt: &mut Attempt| catching_panics(|| note(attempt));
        let mut noted = attempts.iter_mut().map(note_all).collect::<Vec<_>>().into_iter();
        drop(now);
        retain_sound(attempts, report, |attempt| {
            noted.next().unwrap_or(Ok(()))?;
            attempt.check_live()?;
            attempt.drafts.iter().try_for_each(Draft::check_whole)?;
            attempt.pauses.clear();
            Ok(())
        });
    }

    fn write(&self, mut attempts: Vec<Attempt>, report: Report) {
        let failed = |error: Error| error.context("a checkpoint failed, and the last one still holds");
        let mut writer = StateWriter::new(&self.folder);
        retain_sound(&mut attempts, report, |attempt| {
            attempt.drafts.iter_mut().try_for_each(|draft| draft.write(&mut writer)).map_err(failed)
        });
        if attempts.is_empty() {
            return;
        }
        let drafts = || attempts.iter().flat_map(|attempt| &attempt.drafts);
        let checkpoints = drafts().map(|draft| (&*draft.member, draft.checkpoint.clone()));
        let saved = catching_panics(|| self.save(&writer.finish()?, checkpoints));
        for Draft { member, checkpoint, version, group_offsets, .. } in drafts().filter(|_| saved.is_ok()) {
            let progress = &mut *member.progress.lock();
            progress.checkpoint = Some(checkpoint.clone());
            progress.version = *version;
            progress.is_spoilt = false;
            if let Some(query) = member.query() {
                query.checkpoints.fetch_add(1, Relaxed);
                member.consumer_groups.commit(group_offsets, &query.diagnostics);
            }
        }
        report(&attempts.iter().map(|attempt| &attempt.claim.group).collect::<Vec<_>>(), saved.map_err(failed));
    }
}
