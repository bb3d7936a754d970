//! Decides what a view or a sink shows of each complete epoch, given the errors that then stand.
//!
//! | epoch | changes | errors | a view's read | a sink writes |
//! | --- | --- | --- | --- | --- |
//! | 1 | `+a` | | `a` | `+a` |
//! | 2 | `+b` | `+e` | fails with `e` | nothing |
//! | 3 | `-a -b +c` | | fails with `e` | nothing |
//! | 4 | | `-e` | `c` | `-a +c` |

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::errors::{ErrorSummary, Inherited, Owner, StandingErrors, Totals};
use super::outflow::Portions;
use super::query::Query;
use super::withheld::Withheld;
use crate::catalog::OnError;
use crate::common::error::{Error, Result};
use crate::connector::{UniqueKeys, in_turn};
use crate::exec::{Bag, ErrorRow, StateHandle};
use crate::repr::change::{ChangeBatch, Epoch};
use crate::repr::time::{BEGINNING, Time};
use crate::state::{Checkpointable, Frame, Frames, frames_of};

const POLL_TIME: Duration = Duration::from_millis(50);

pub(super) struct Output {
    /// Held while anything is passed on.
    errors: Mutex<StandingErrors>,
    own_errors: Arc<Bag>,
    /// As of the last complete epoch.
    summary: Mutex<Option<Arc<ErrorSummary>>>,
    /// By the epochs that are not complete.
    inherited: Mutex<BTreeMap<Epoch, Inherited>>,
    keys: Option<Arc<UniqueKeys>>,
    withheld: Withheld,
    /// Whether all its input has been through the operators. It finishes once no error stands.
    has_ended: AtomicBool,
    must_skip_again: AtomicBool,
    is_polled: AtomicBool,
    /// Whether all that it withholds is sound, and waits only for a stall to end.
    holds_for_stall: AtomicBool,
    /// How often its errors or what it withholds have come or gone, which needs no input.
    revisions: AtomicUsize,
}

impl Output {
    fn is_clean(&self) -> bool {
        self.summary.lock().is_none()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    pub(super) fn end(&self, query: &Arc<Query>) -> Result<()> {
        let errors = &mut *self.errors.lock();
        self.has_ended.store(true, SeqCst);
        self.show(query, errors, Vec::new(), None, BEGINNING)
    }

    /// Whether it does more with a sink's changes than hand them on.
    pub(super) fn looks_at_rows(&self) -> bool {
        self.keys.is_some() || !self.is_settled()
    }

    /// Those before `frontier` in which the views that it reads said how they stand.
    pub(super) fn inheriting_epochs(&self, frontier: Epoch) -> Vec<Epoch> {
        self.inherited.lock().range(..frontier).map(|(&epoch, _)| epoch).collect()
    }

    /// Takes a complete epoch. `commit` is the clock's epoch that it ends.
    pub(super) fn pass_on(
        &self,
        query: &Arc<Query>,
        epoch: Epoch,
        mut changes: Vec<ChangeBatch>,
        commit: Option<Epoch>,
    ) -> Result<()> {
        let errors = &mut *self.errors.lock();
        if let Some(keys) = &self.keys {
            let mut duplicates = query.errors.collector(&query.plan.schema);
            changes = keys.admit(&changes, &mut duplicates)?;
            query.errors.report(epoch, duplicates)?;
        }
        if let Some(news) = query.errors.take(epoch).filter(|_| !self.has_ended()) {
            errors.apply(&news)?;
        }
        let inherited = self.inherited.lock().remove(&epoch);
        errors.inherit(inherited.unwrap_or_default());
        let watermark =
            query.plan.result_time.as_ref().map(|own| query.scheduler.lock().time.timeline.at(epoch).of(own.time.mark));
        self.show(query, errors, changes, commit, watermark.unwrap_or(BEGINNING))
    }

    /// Takes part of an epoch that is too large to wait for its end.
    pub(super) fn pass_on_early(&self, query: &Arc<Query>, changes: Vec<ChangeBatch>) -> Result<()> {
        let errors = self.errors.lock();
        let inherits_error = || self.inherited.lock().values().flatten().any(|(_, summary)| summary.is_some());
        let will_stand = !errors.on_error.skips && (query.errors.first_epoch().is_some() || inherits_error());
        match self.is_clean() && !will_stand {
            true => self.write(query, changes),
            false => self.withhold(&changes),
        }
    }

    fn show(
        &self,
        query: &Arc<Query>,
        errors: &mut StandingErrors,
        changes: Vec<ChangeBatch>,
        commit: Option<Epoch>,
        watermark: Time,
    ) -> Result<()> {
        let state = || (self.summary.lock().clone(), self.withheld.changes.is_empty());
        let before = state();
        let must_skip_again = errors.skip(&query.diagnostics)?;
        if self.must_skip_again.swap(must_skip_again, SeqCst) && !must_skip_again {
            StandingErrors::stop_waiting(&query.diagnostics);
        }
        let summary = errors.summary()?.map(Arc::new);
        let was_clean = std::mem::replace(&mut *self.summary.lock(), summary.clone()).is_none();
        if let Some(summary) = summary.as_ref().filter(|summary| was_clean && summary.owner == errors.owner) {
            query.diagnostics.warn(summary.description());
        }
        let is_catching_up = self.is_catching_up(query);
        match query.sink.collection() {
            Some(collection) => collection.publish(changes, summary, watermark, commit, &query.clock)?,
            None if !query.sink.has_writer() => {}
            None if summary.is_some() || is_catching_up => self.withhold(&changes)?,
            None => self.write(query, changes)?,
        }
        self.revisions.fetch_add((state() != before).into(), SeqCst);
        if must_skip_again || is_catching_up {
            self.poll(query)?;
        }
        Ok(())
    }

    /// A sink of upserts would otherwise go through all the states that its sources ever had, and any sink through parts
    /// of transactions.
    fn is_catching_up(&self, query: &Query) -> bool {
        (self.keys.is_some() || query.takes_whole_transactions()) && !self.has_ended() && !query.has_caught_up()
    }

    fn withhold(&self, changes: &[ChangeBatch]) -> Result<()> {
        self.holds_for_stall.store(false, SeqCst);
        changes.iter().try_for_each(|changes| self.withheld.changes.add(changes))
    }

    fn write(&self, query: &Arc<Query>, changes: Vec<ChangeBatch>) -> Result<()> {
        if query.sink.backlog.is_stalled() {
            self.withhold(&changes)?;
            self.holds_for_stall.store(true, SeqCst);
            return self.poll(query);
        }
        if self.withheld.changes.is_empty() {
            query.sink.write(query, changes);
            return Ok(());
        }
        self.withhold(&changes)?;
        if let Some(portions) = self.withheld.release()? {
            query.sink.release(portions);
        }
        Ok(())
    }

    /// What only a stall has kept from the writer.
    pub(super) fn take_stalled(&self) -> Option<Portions> {
        self.holds_for_stall.swap(false, SeqCst).then(|| self.withheld.release().ok().flatten())?
    }

    fn must_wait(&self, query: &Query) -> bool {
        self.is_catching_up(query) || query.sink.backlog.is_stalled()
    }

    /// No epoch need follow when a sink has caught up or a disk has room again, so a task looks until then.
    fn poll(&self, query: &Arc<Query>) -> Result<()> {
        if self.is_polled.swap(true, SeqCst) {
            return Ok(());
        }
        let query = Arc::downgrade(query);
        crate::common::io::runtime()?.spawn(async move {
            loop {
                tokio::time::sleep(POLL_TIME).await;
                let Some(query) = query.upgrade().filter(|query| !query.is_stopping()) else { return };
                if !matches!(in_turn(move || Ok(query.poll_output())).await, Ok(true)) {
                    return;
                }
            }
        });
        Ok(())
    }

    /// Shows what can now be shown, between epochs. Tells whether it could look, which it cannot during a checkpoint.
    fn revise(&self, query: &Arc<Query>) -> Result<bool> {
        let errors = &mut *self.errors.lock();
        if query.scheduler.lock().is_paused() {
            return Ok(false);
        }
        self.show(query, errors, Vec::new(), None, BEGINNING).map(|()| true)
    }

    /// Whether it has nothing more to show of the epochs so far.
    pub(super) fn is_settled(&self) -> bool {
        self.is_clean() && self.withheld.changes.is_empty()
    }

    pub(super) fn release_memory(&self) {
        self.own_errors.take();
        self.withheld.changes.take();
    }
}

impl Query {
    /// Gives the errors that a view or a sink meets from now on another name for their owner.
    pub fn rename(&self, name: &str) {
        if let Some(output) = self.sink.output.get() {
            name.clone_into(&mut output.errors.lock().owner.name);
        }
    }

    /// Makes it a view's or a sink's, before it runs. `keys` are its writer's.
    pub fn maintain(&self, owner: Owner, keys: Option<Arc<UniqueKeys>>) {
        let errors = StandingErrors::new(owner, &self.account);
        self.sink.output.get_or_init(|| Output {
            own_errors: errors.own.clone(),
            errors: Mutex::new(errors),
            summary: Mutex::default(),
            inherited: Mutex::default(),
            withheld: Withheld::new(&self.plan, keys.as_ref().map(|keys| keys.columns.clone()), &self.account),
            keys,
            has_ended: AtomicBool::new(false),
            must_skip_again: AtomicBool::new(false),
            is_polled: AtomicBool::new(false),
            holds_for_stall: AtomicBool::new(false),
            revisions: AtomicUsize::new(0),
        });
    }

    pub fn on_error(&self) -> OnError {
        self.sink.output.get().map_or_else(OnError::default, |output| output.errors.lock().on_error.clone())
    }

    /// It holds from the next epoch, or the next [`revise_output`](Self::revise_output).
    pub fn set_on_error(&self, on_error: OnError) {
        if let Some(output) = self.sink.output.get() {
            output.errors.lock().on_error = on_error;
        }
    }

    /// Has it show all that it can without further input. Tells whether it has, which it has not during a checkpoint.
    pub fn revise_output(self: &Arc<Self>) -> bool {
        let Some(output) = self.sink.output.get() else { return true };
        let revise = || {
            let has_looked = output.revise(self)?;
            if has_looked {
                self.sink.finish_if_done(self, self.control.has_ended());
            }
            Ok(has_looked)
        };
        super::render::guarded(self, revise).unwrap_or(true)
    }

    /// Tells whether to look again.
    fn poll_output(self: &Arc<Self>) -> bool {
        let Some(output) = self.sink.output.get() else { return false };
        if output.must_wait(self) || !self.revise_output() {
            return true;
        }
        // Under the lock, so that an epoch which needs a poll finds either this one going on or none.
        let _errors = output.errors.lock();
        let goes_on = output.must_skip_again.load(SeqCst) || output.is_clean() && !output.is_settled();
        output.is_polled.store(goes_on, SeqCst);
        goes_on
    }

    /// Whether a sink's writer has been given all that no error holds back.
    pub fn has_released_output(self: &Arc<Self>) -> bool {
        let may_release = |output: &Output| output.is_clean() && !output.is_settled();
        let output = self.sink.output.get().filter(|output| may_release(output));
        output.is_none_or(|output| !output.must_wait(self) && self.revise_output() && !may_release(output))
    }

    /// Notes how the views that it reads stand as of `epoch`. A client's query ends at their first error.
    pub(super) fn inherit_errors(&self, epoch: Epoch, inherited: Inherited) -> Result<()> {
        match self.sink.output.get() {
            _ if inherited.is_empty() => {}
            Some(output) => drop(output.inherited.lock().insert(epoch, inherited)),
            None => {
                let last: BTreeMap<_, _> = inherited.into_iter().collect();
                return last.values().flatten().try_for_each(|summary| Err(summary.error()));
            }
        }
        Ok(())
    }

    /// What it will know of a view's errors once it has taken in its inbox.
    pub(super) fn last_inherited(&self, source: usize) -> Option<ErrorSummary> {
        let known = self.sink.output.get().and_then(|output| output.errors.lock().inherited_from(source).cloned());
        let scheduler = self.scheduler.lock();
        let mut waiting = scheduler.inbox.iter().flat_map(|delivery| &delivery.errors);
        waiting.rfind(|(other, _)| *other == source).map_or(known, |(_, summary)| summary.as_deref().cloned())
    }

    /// The errors that stand, its own or those of a view that it reads.
    pub fn standing_errors(&self) -> Option<Arc<ErrorSummary>> {
        self.sink.output.get().filter(|_| !self.is_stopping())?.summary.lock().clone()
    }

    /// Those that keep a sink from writing, or did when it stopped.
    pub fn errors_holding_output(&self) -> Option<Arc<ErrorSummary>> {
        self.sink.output.get().filter(|_| self.sink.has_writer())?.summary.lock().clone()
    }

    /// The first so many of its own.
    pub fn error_rows(&self, limit: usize) -> Result<Vec<ErrorRow>> {
        let Some(output) = self.sink.output.get() else { return Ok(Vec::new()) };
        let mut rows = Vec::new();
        for errors in output.own_errors.snapshot()?.into_iter().flatten() {
            let errors = errors?;
            let wanted = errors.len().min(limit - rows.len());
            rows.extend((0..wanted).map(|row| ErrorRow::read(&errors.rows, row)));
            if rows.len() == limit {
                break;
            }
        }
        Ok(rows)
    }

    pub(super) fn output_revisions(&self) -> usize {
        self.sink.output.get().map_or(0, |output| output.revisions.load(SeqCst))
    }

    /// Its errors, and what its sink knows and holds back. Most of these are empty, and then are not saved. If it is
    /// paused, none changes after this has returned.
    pub fn output_state(self: &Arc<Self>) -> Vec<StateHandle> {
        let Some(output) = self.sink.output.get() else { return Vec::new() };
        let _revised = output.errors.lock();
        let own: [(_, Arc<dyn Checkpointable>); 3] = [
            ("errors", output.own_errors.clone()),
            ("withheld", output.withheld.changes.clone()),
            ("error totals", Arc::new(SavedTotals(self.clone()))),
        ];
        let all = output.keys.iter().flat_map(|keys| keys.state()).chain(own);
        all.map(|(name, state)| StateHandle::central(name.into(), state)).collect()
    }
}

struct SavedTotals(Arc<Query>);

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Note {
    totals: Totals,
    has_ended: bool,
}

impl SavedTotals {
    fn output(&self) -> Result<&Output> {
        self.0.sink.output.get().ok_or_else(|| Error::internal("a query has no output"))
    }

    fn note(&self) -> Result<Note> {
        let output = self.output()?;
        Ok(Note { totals: output.errors.lock().totals.clone(), has_ended: output.has_ended() })
    }
}

impl Checkpointable for SavedTotals {
    fn rows(&self) -> usize {
        self.note().is_ok_and(|note| note != Note::default()).into()
    }

    fn unsaved(&self) -> Option<usize> {
        None
    }

    fn capture(&self, _: bool) -> Result<Frames> {
        Ok(frames_of(vec![Frame::note(&self.note()?)?]))
    }

    fn restore(&self, frames: Frames) -> Result<()> {
        let output = self.output()?;
        for frame in frames {
            let Note { totals, has_ended } = frame?.read_note()?;
            output.errors.lock().totals = totals;
            output.has_ended.store(has_ended, SeqCst);
        }
        Ok(())
    }

    fn resume(&self) -> Result<()> {
        let output = self.output()?;
        let summary = output.errors.lock().summary()?.map(Arc::new);
        if let Some(collection) = self.0.sink.collection() {
            collection.restore_errors(summary.clone());
        }
        *output.summary.lock() = summary;
        Ok(())
    }
}
