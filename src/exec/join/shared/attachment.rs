//! One query's part in a shared join: the operator that brings its epochs there, and takes its results away.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::agenda::MAX_ROUNDS;
use super::outbox::Outbox;
use super::saving::SavedRows;
use super::{SharedJoin, windows};
use crate::common::error::{Error, Result};
use crate::common::memory::{Account, Held};
use crate::exec::join::core::{Core, Resumed};
use crate::exec::{Meter, Operator, Outlet, Routing, Site, StateHandle, Stateful, Timeline};
use crate::plan::{JoinPlan, WindowJoin};
use crate::repr::change::{ChangeBatch, ENDED, Epoch, coalesce};
use crate::repr::time::{BEGINNING, Time};

/// An epoch whose rows have not been stored.
pub(super) struct Staged {
    /// By input.
    pub rows: Vec<Vec<ChangeBatch>>,
    /// When it was found complete.
    ready_since: Option<Instant>,
    held: Held,
}

impl Staged {
    fn len(&self) -> usize {
        self.rows.iter().flatten().map(ChangeBatch::len).sum()
    }
}

struct Inbox {
    staged: BTreeMap<Epoch, Staged>,
    /// The epochs before this one are complete.
    frontier: Epoch,
    /// By input, the time below which it needs no rows, as of the last epoch that was stored.
    floors: Vec<Time>,
}

/// An epoch on its way into the stores.
pub(super) struct Taken {
    pub epoch: Epoch,
    pub staged: Staged,
    /// By input, before the epoch and after it.
    pub floors: [Vec<Time>; 2],
}

pub(super) struct Attachment {
    pub slot: usize,
    pub number: u64,
    pub meter: Arc<Meter>,
    pub outbox: Outbox,
    /// That of its results.
    pub schema: SchemaRef,
    join: Arc<WindowJoin>,
    timeline: Arc<Timeline>,
    account: Account,
    inbox: Mutex<Inbox>,
    failure: OnceLock<Error>,
}

impl Attachment {
    pub(super) fn new(slot: usize, join: &Arc<WindowJoin>, schema: &SchemaRef, site: &Site) -> Self {
        let inbox = Inbox { staged: BTreeMap::new(), frontier: 0, floors: vec![BEGINNING; join.inputs.len()] };
        Self {
            slot,
            number: site.query,
            meter: site.meter.clone(),
            outbox: Outbox::new(site.wake.clone()),
            schema: schema.clone(),
            join: join.clone(),
            timeline: site.timeline.clone(),
            account: site.account.clone(),
            inbox: Mutex::new(inbox),
            failure: OnceLock::new(),
        }
    }

    pub(super) fn join(&self) -> &Arc<WindowJoin> {
        &self.join
    }

    pub(super) fn wake(&self) {
        self.outbox.wake();
    }

    pub(super) fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.wake();
    }

    pub(super) fn floors(&self) -> Vec<Time> {
        self.inbox.lock().floors.clone()
    }

    fn floors_after(&self, epoch: Epoch) -> Vec<Time> {
        windows::floors(&self.join, &self.timeline.at(epoch))
    }

    fn staged_at<'i>(&self, inbox: &'i mut Inbox, epoch: Epoch) -> &'i mut Staged {
        inbox.staged.entry(epoch).or_insert_with(|| Staged {
            rows: vec![Vec::new(); self.join.inputs.len()],
            ready_since: None,
            held: self.account.hold(0),
        })
    }

    /// Notes that the epochs before `frontier` are complete, also those in which only time has moved.
    fn advance(&self, frontier: Epoch) {
        let inbox = &mut *self.inbox.lock();
        if frontier <= inbox.frontier {
            return;
        }
        for epoch in self.timeline.ticks(inbox.frontier, frontier) {
            self.staged_at(inbox, epoch);
        }
        for (_, staged) in inbox.staged.range_mut(inbox.frontier..frontier) {
            staged.ready_since = Some(Instant::now());
        }
        inbox.frontier = frontier;
    }

    /// If its next epoch is complete: since when, and how many rows it has.
    pub(super) fn ready(&self) -> Option<(Instant, usize)> {
        let inbox = self.inbox.lock();
        let (_, next) = inbox.staged.first_key_value()?;
        Some((next.ready_since?, next.len()))
    }

    /// Its next complete epoch. One that can have no results is passed over if another follows, so that it does not
    /// put this query a round behind the others.
    pub(super) fn take(&self) -> Option<Taken> {
        let inbox = &mut *self.inbox.lock();
        let retracts = self.join.inputs.iter().any(|input| input.recent.is_some());
        loop {
            let (epoch, staged) =
                inbox.staged.first_entry().filter(|next| *next.key() < inbox.frontier)?.remove_entry();
            let has_next = inbox.staged.range(..inbox.frontier).next().is_some();
            if retracts || staged.len() > 0 || !has_next {
                self.outbox.open(epoch);
                let before = std::mem::replace(&mut inbox.floors, self.floors_after(epoch));
                return Some(Taken { epoch, staged, floors: [before, inbox.floors.clone()] });
            }
        }
    }
}

/// The query stays attached for as long as this lasts.
pub struct SharedJoinHandle {
    pub(super) join: Arc<SharedJoin>,
    pub(super) own: Arc<Attachment>,
}

pub fn instantiate(plan: &Arc<JoinPlan>, window: &Arc<WindowJoin>, site: &Site) -> Result<Stateful> {
    let (join, own) = site.shared_joins.attach(plan, window, site)?;
    let handle = Arc::new(SharedJoinHandle { join, own });
    let of_input =
        |input| StateHandle::of_join_input(plan, input, Arc::new(SavedRows { handle: Arc::downgrade(&handle), input }));
    let rows = (0..window.inputs.len()).map(of_input);
    Ok(Stateful {
        handles: rows.chain([Core::statistics(Arc::downgrade(&handle))]).collect(),
        monitor: Some(handle.join.core.monitor.clone()),
        shared: Some(Arc::downgrade(&handle)),
        ..Stateful::of(Routing::Anywhere, vec![handle.clone(); site.workers])
    })
}

impl SharedJoinHandle {
    pub fn join(&self) -> &Arc<SharedJoin> {
        &self.join
    }

    pub fn detach(&self) {
        self.join.detach(&self.own);
    }

    /// The epoch from which the query's epochs in flight are counted, when those before `completed` have passed its sink.
    /// One whose rows are stored waits in the join, and the more wait there, the more the schedule has to choose from.
    pub fn first_in_flight(&self, completed: Epoch) -> Epoch {
        let inbox = self.own.inbox.lock();
        let unstored = inbox.staged.keys().next().map_or(inbox.frontier, |&first| first.min(inbox.frontier));
        unstored.clamp(completed, completed.saturating_add(MAX_ROUNDS as Epoch))
    }

    /// Gives some results, and tells whether it has got any further.
    fn emit(&self, outlet: &mut dyn Outlet) -> Result<bool> {
        let Some(epoch) = self.own.outbox.next_epoch().filter(|&epoch| outlet.has_room(epoch)) else {
            return Ok(false);
        };
        let Some((parts, is_last)) = self.own.outbox.take(epoch) else { return Ok(false) };
        for changes in coalesce(parts, self.join.core.batch_rows)? {
            outlet.emit(epoch, changes);
        }
        if is_last {
            outlet.wake_peers();
        }
        Ok(true)
    }
}

impl Drop for SharedJoinHandle {
    fn drop(&mut self) {
        self.detach();
    }
}

impl Resumed for SharedJoinHandle {
    fn core(&self) -> &Core {
        &self.join.core
    }

    fn resume(&self) -> Result<()> {
        self.own.inbox.lock().floors = self.own.floors_after(0);
        Ok(())
    }
}

impl Operator for Arc<SharedJoinHandle> {
    fn accept(&mut self, input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        let inbox = &mut *self.own.inbox.lock();
        let staged = self.own.staged_at(inbox, epoch);
        staged.held.resize(staged.held.bytes() + changes.bytes());
        staged.rows[input].push(changes);
        Ok(())
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        self.own.advance(frontiers.iter().copied().min().unwrap_or(ENDED));
        while !outlet.should_yield() && (self.emit(outlet)? || self.join.step(outlet)?) {}
        self.own.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    fn unfinished(&self) -> Option<Epoch> {
        // An epoch goes from the inbox to the outbox under this lock.
        let inbox = self.own.inbox.lock();
        self.own.outbox.next_epoch().or(inbox.staged.keys().next().copied())
    }
}
