//! Decides which relations are saved together, and when.
//!
//! A view's changes cannot be read again, so it and the queries that read it are one *group*. So are the queries that
//! share a join. The tables are another, but a new one is first saved alone.
//! Each group's checkpoint has a thread of its own, and so one that is held up delays no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::Keeper;
use super::manifest::RelationId;
use super::member::Member;
use crate::catalog::Settings;
use crate::connector::GivesUp;
use crate::error::{Error, Result};
use crate::thread::catching_panics;
use crate::thread::spawn_scoped;

/// Stands for the group of the tables. It is no relation's number.
pub(super) const TABLES: RelationId = 0;
const CLAIM_POLL_TIME: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Members {
    pub all: BTreeMap<RelationId, Arc<Member>>,
    /// Those of which a checkpoint is being taken.
    busy: BTreeSet<RelationId>,
}

impl Members {
    /// In the order of their creation.
    pub(super) fn group_of(&self, id: RelationId) -> Vec<Arc<Member>> {
        if id == TABLES {
            let is_saved = |table: &&Arc<Member>| table.progress.lock().checkpoint.is_some();
            return self.all.values().filter(|member| member.is_table()).filter(is_saved).cloned().collect();
        }
        let live = || self.all.values().filter(|member| member.is_live());
        let links: Vec<[RelationId; 2]> = live()
            .flat_map(|reader| reader.views.iter().filter(|view| view.is_live()).map(|view| [reader.id, view.id]))
            .collect();
        let mut group = BTreeSet::from([id]);
        while let Some(link) = links.iter().find(|[a, b]| group.contains(a) != group.contains(b)) {
            group.extend(link);
        }
        group.iter().filter_map(|id| self.all.get(id).cloned()).collect()
    }

    /// One number from each group.
    pub(super) fn groups(&self) -> Vec<RelationId> {
        let (mut leaders, mut seen) = (vec![TABLES], BTreeSet::new());
        for member in self.all.values().filter(|member| member.is_live()) {
            if !seen.contains(&member.id) {
                seen.extend(self.group_of(member.id).iter().map(|other| other.id));
                leaders.push(member.id);
            }
        }
        leaders
    }
}

/// The sole right to take a group's checkpoint.
pub(in crate::engine) struct Claim<'a> {
    keeper: &'a Keeper,
    ids: Vec<RelationId>,
    group: Vec<Arc<Member>>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.keeper.members.lock().busy.retain(|id| !self.ids.contains(id));
        self.keeper.freed.notify_all();
        let _ = self.keeper.nudge.send(());
    }
}

impl Claim<'_> {
    fn take_checkpoint(&self, gives_up: GivesUp) -> Result<()> {
        self.group.iter().for_each(|member| member.progress.lock().tried = (Instant::now(), member.has_finished()));
        let work = || {
            if self.ids.contains(&TABLES) && self.keeper.is_log_full() {
                self.keeper.start_new_log()?;
            }
            self.keeper.checkpoint(&self.group, gives_up)
        };
        catching_panics(work)
    }
}

impl Keeper {
    fn try_claim(&self, members: &mut Members, id: RelationId) -> Option<Claim<'_>> {
        let group = members.group_of(id);
        let ids: Vec<RelationId> = group.iter().map(|member| member.id).chain([id]).collect();
        if ids.iter().any(|id| members.busy.contains(id)) {
            return None;
        }
        members.busy.extend(&ids);
        Some(Claim { keeper: self, ids, group })
    }

    /// Takes a checkpoint of a group, after any that is being taken.
    pub(super) fn checkpoint_now(&self, id: RelationId, gives_up: GivesUp) -> Result<()> {
        loop {
            let mut members = self.members.lock();
            let Some(claim) = self.try_claim(&mut members, id) else {
                self.freed.wait_for(&mut members, CLAIM_POLL_TIME);
                drop(members);
                if gives_up() { return Err(Error::interrupted()) } else { continue }
            };
            drop(members);
            match claim.take_checkpoint(gives_up) {
                // A member has stopped, and the group is now another.
                Err(error) if error.is_interrupted() && !gives_up() => {}
                outcome => return outcome,
            }
        }
    }

    /// Claims the groups whose time has come and that have changed. Gives the time at which to look again.
    fn claim_due(&self, tables_tried: &mut Instant) -> (Vec<Claim<'_>>, Instant) {
        let (now, log_end, is_log_full) = (Instant::now(), self.log_end(), self.is_log_full());
        let (mut members, mut claims) = (self.members.lock(), Vec::new());
        let shortest = members
            .all
            .values()
            .map(|member| member.interval)
            .fold(Settings::default().checkpoint_interval, Duration::min);
        let mut next = now + shortest;
        for id in members.groups() {
            let group = members.group_of(id);
            let due_at = |member: &Arc<Member>| {
                let (tried, had_finished) = member.progress.lock().tried;
                if member.has_finished() && !had_finished { Some(now) } else { tried.checked_add(member.interval) }
            };
            let Some(due) =
                (if id == TABLES { Some(*tables_tried + shortest) } else { group.iter().filter_map(due_at).min() })
            else {
                continue;
            };
            if due > now {
                next = next.min(due);
            } else if id == TABLES && is_log_full || group.iter().any(|member| member.has_changed(log_end)) {
                claims.extend(self.try_claim(&mut members, id));
            }
            *tables_tried = if id == TABLES && due <= now { now } else { *tables_tried };
        }
        (claims, next)
    }

    /// Has a group's last query tell of a failure, or the keeper if there is none.
    fn warn(&self, group: &[Arc<Member>], outcome: Result<()>) {
        let journal =
            group.iter().rev().find_map(|member| member.query()).map_or(&self.journal, |query| &query.journal);
        if let Some(error) = outcome.err().filter(|error| !error.is_interrupted()) {
            self.failures.fetch_add(1, SeqCst);
            journal.warn(error.message().to_owned());
        }
    }

    /// Takes checkpoints as they fall due, and publishes what they have, until the folder is closed.
    pub(super) fn run(&self, nudges: &flume::Receiver<()>) {
        let mut tables_tried = Instant::now();
        std::thread::scope(|scope| {
            while self.deadline.get().is_none() {
                let (claims, next) = self.claim_due(&mut tables_tried);
                let spawn = |work| {
                    let work: Box<dyn FnOnce() + Send> = work;
                    if let Err(error) = spawn_scoped(scope, "checkpoint", work) {
                        self.journal.warn(format!("a checkpoint was not taken: {error}"));
                    }
                };
                for claim in claims {
                    spawn(Box::new(move || self.warn(&claim.group, claim.take_checkpoint(&|| self.is_overdue()))));
                }
                let is_due = |sink: &&Arc<Member>| {
                    sink.unpublished().is_some_and(|(outbox, _)| !outbox.is_taken.swap(true, SeqCst))
                };
                let sinks: Vec<Arc<Member>> = self.members.lock().all.values().filter(is_due).cloned().collect();
                for sink in sinks {
                    spawn(Box::new(move || {
                        let outcome = self.publish(&sink, &|| self.is_overdue());
                        sink.outbox.iter().for_each(|outbox| {
                            outbox.is_taken.store(outcome.is_err() && sink.unpublished().is_some(), SeqCst)
                        });
                        self.warn(&[sink], outcome);
                        let _ = self.nudge.send(());
                    }));
                }
                let _ = nudges.recv_deadline(next);
                nudges.drain();
            }
        });
    }
}
