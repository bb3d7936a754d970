//! Decides when checkpoints are taken: as they fall due, when a statement needs one, and at the end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Checkpointer;
use super::groups::{Claim, Group, TABLES};
use super::relation::DurableRelation;
use crate::catalog::Settings;
use crate::common::error::{Error, Result};
use crate::common::thread::spawn_scoped;
use crate::connector::{GivesUp, in_turn};
use crate::persist::RelationId;

const CLAIM_POLL_TIME: Duration = Duration::from_millis(20);

impl Checkpointer {
    /// Takes a checkpoint of a relation's group, after any that is being taken.
    pub(super) fn checkpoint_now(&self, id: RelationId, gives_up: GivesUp) -> Result<()> {
        loop {
            let mut members = self.members.lock();
            let group = members.group_of(id);
            let Some(claim) = self.try_claim(&mut members, group) else {
                self.freed.wait_for(&mut members, CLAIM_POLL_TIME);
                drop(members);
                if gives_up() { return Err(Error::interrupted()) } else { continue }
            };
            drop(members);
            match self.checkpoint_one(claim, gives_up) {
                // A member has stopped, and the group is now another.
                Err(error) if error.is_interrupted() && !gives_up() => {}
                outcome => return outcome,
            }
        }
    }

    /// Saves every group, or warns of it once the time for closing is over.
    pub(super) fn take_last_checkpoint(&self) -> Result<()> {
        let done = Mutex::new((BTreeSet::new(), Ok(())));
        let report = |groups: &[&Group], outcome: Result<()>| {
            if !outcome.as_ref().is_err_and(Error::is_interrupted) {
                let (ids, first_outcome) = &mut *done.lock();
                ids.extend(groups.iter().flat_map(|group| group.ids()));
                *first_outcome = first_outcome.clone().and(outcome);
            }
        };
        let is_left = |group: &Group| group.ids().any(|id| !done.lock().0.contains(&id));
        std::thread::scope(|scope| {
            while !self.is_overdue() {
                let mut members = self.members.lock();
                let left: Vec<Group> = members.groups().into_iter().filter(is_left).collect();
                if left.is_empty() {
                    break;
                }
                let claims: Vec<Claim> =
                    left.into_iter().filter_map(|group| self.try_claim(&mut members, group)).collect();
                if claims.is_empty() {
                    self.freed.wait_for(&mut members, CLAIM_POLL_TIME);
                    continue;
                }
                drop(members);
                spawn_scoped(scope, "checkpoint", || self.checkpoint_all(claims, &report))?;
            }
            Ok::<_, Error>(())
        })?;
        let groups = self.members.lock().groups();
        for group in groups.into_iter().filter(is_left) {
            let names: Vec<&str> = group.members.iter().map(|member| member.record.name.as_str()).collect();
            let names = names.join(", ");
            self.diagnostics.warn(format!("{names}: did not stop in time, and will go on from the checkpoint before"));
        }
        done.into_inner().1
    }

    /// Claims the groups that have changed and whose time has come. Those that are halfway there join them, so that
    /// rounds are few. Gives the time at which to look again.
    fn claim_due(&self, tables_tried: &mut Instant) -> (Vec<Claim<'_>>, Instant) {
        let (now, closed_logs, is_log_full) = (Instant::now(), self.closed_logs(), self.is_log_full());
        let mut members = self.members.lock();
        let intervals = members.all.values().map(|member| member.interval);
        let shortest = intervals.fold(Settings::default().checkpoint_interval, Duration::min);
        let mut next = now + shortest;
        let (mut claims, mut early) = (Vec::new(), Vec::new());
        for group in members.groups() {
            let time_after = |share: u32| {
                let of_member = |member: &Arc<DurableRelation>| {
                    let (tried, had_finished) = member.progress.lock().tried;
                    if member.has_finished() && !had_finished {
                        Some(now)
                    } else {
                        tried.checked_add(member.interval / share)
                    }
                };
                if group.id == TABLES {
                    Some(*tables_tried + shortest / share)
                } else {
                    group.members.iter().filter_map(of_member).min()
                }
            };
            let Some((due, halfway)) = time_after(1).zip(time_after(2)) else { continue };
            if due > now {
                next = next.min(due);
            } else if group.id == TABLES {
                *tables_tried = now;
            }
            let has_changed = || {
                group.id == TABLES && is_log_full || group.members.iter().any(|member| member.has_changed(&closed_logs))
            };
            match halfway <= now && has_changed() {
                true if due <= now => claims.extend(self.try_claim(&mut members, group)),
                true => early.push(group),
                false => {}
            }
        }
        if !claims.is_empty() {
            claims.extend(early.into_iter().filter_map(|group| self.try_claim(&mut members, group)));
        }
        if claims.iter().any(|claim| claim.group.id == TABLES) {
            *tables_tried = now;
        }
        (claims, next)
    }

    /// Has the last query among these tell of a failure, or the checkpointer if there is none.
    fn warn(&self, members: &[Arc<DurableRelation>], outcome: Result<()>) {
        let diagnostics = members
            .iter()
            .rev()
            .find_map(|member| member.query())
            .map_or(&self.diagnostics, |query| &query.diagnostics);
        if let Some(error) = outcome.err().filter(|error| !error.is_interrupted()) {
            self.failures.fetch_add(1, SeqCst);
            diagnostics.warn(error.message().to_owned());
        }
    }

    /// Takes checkpoints as they fall due, and publishes what they have, until the folder is closed.
    pub(super) fn run(self: &Arc<Self>, nudges: &flume::Receiver<()>) {
        let mut tables_tried = Instant::now();
        let report =
            |groups: &[&Group], outcome| self.warn(if let [only] = groups { &only.members } else { &[] }, outcome);
        let (publishing, all_published) = flume::bounded::<()>(0);
        std::thread::scope(|scope| {
            while self.deadline.get().is_none() {
                self.warn(&[], self.release_logs_of_failed_queries());
                let (claims, next) = self.claim_due(&mut tables_tried);
                if !claims.is_empty() {
                    self.warn(
                        &[],
                        spawn_scoped(scope, "checkpoint", || self.checkpoint_all(claims, &report)).map(drop),
                    );
                }
                self.warn(&[], self.begin_publishing(&publishing));
                let _ = nudges.recv_deadline(next);
                nudges.drain();
            }
        });
        drop(publishing);
        let _ = all_published.recv();
    }

    /// Has each sink publish what a checkpoint has. Each keeps a copy of `until_done` for that long.
    fn begin_publishing(self: &Arc<Self>, until_done: &flume::Sender<()>) -> Result<()> {
        let is_due = |sink: &&Arc<DurableRelation>| {
            sink.unpublished().is_some_and(|(outbox, _)| !outbox.is_taken.swap(true, SeqCst))
        };
        let sinks: Vec<Arc<DurableRelation>> = self.members.lock().all.values().filter(is_due).cloned().collect();
        for sink in sinks {
            let (checkpointer, until_done) = (self.clone(), until_done.clone());
            crate::common::io::runtime()?.spawn(in_turn(move || {
                let outcome = checkpointer.publish(&sink, &|| checkpointer.is_overdue());
                if let Some(outbox) = &sink.outbox {
                    outbox.is_taken.store(outcome.is_err() && sink.unpublished().is_some(), SeqCst);
                }
                checkpointer.warn(&[sink], outcome);
                let _ = checkpointer.nudge.send(());
                // First, so that the folder is free once the engine has been dropped.
                drop(checkpointer);
                drop(until_done);
                Ok(())
            }));
        }
        Ok(())
    }
}
