//! Ties the *members* of a shared join to its *host*: a query of its own, which reads their sources and joins them.
//!
//! A member's operators up to its join are idle, and the rest go on as they did. Its epochs are its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::control::Status;
use super::query::Query;
use crate::error::{Error, Result};
use crate::exec::{FormerPlace, Holding, Kept, SharedJoin, Tap};
use crate::plan::NodeId;
use crate::sqlstate::SqlState;

#[derive(Clone)]
pub struct Membership {
    pub host: Arc<Query>,
    /// Its number among the join's members.
    pub slot: usize,
    pub(super) tap: Arc<Tap>,
}

impl Membership {
    /// By input, where its columns are stored.
    pub fn stored(&self) -> Vec<Vec<usize>> {
        self.host.shared_join.as_ref().map_or_else(Vec::new, |join| join.plan().members[self.slot].stored.clone())
    }
}

impl Query {
    pub fn membership(&self) -> Option<Membership> {
        self.is_hosted().then(|| self.intake.lock().membership.clone())?
    }

    pub fn host(&self) -> Option<Arc<Self>> {
        Some(self.membership()?.host)
    }

    pub fn is_hosted(&self) -> bool {
        self.is_hosted.load(SeqCst)
    }

    /// Whether a host does the work of this node.
    pub fn is_idle(&self, node: NodeId) -> bool {
        self.is_hosted() && self.plan.shareable.as_ref().is_ok_and(|join| node <= join.node)
    }

    /// Those that this host now serves, oldest first.
    pub fn members(&self) -> Vec<Arc<Self>> {
        let all: Vec<Arc<Self>> = self.members.lock().iter().filter_map(std::sync::Weak::upgrade).collect();
        all.into_iter().filter(|member| member.host().is_some_and(|host| host.number == self.number)).collect()
    }

    pub fn is_broken(&self) -> bool {
        !self.control.is_stopped() && self.intake.lock().is_broken()
    }

    /// Whether it has long had no room for its shared join's results.
    pub fn is_stalled(&self) -> bool {
        self.membership().is_some_and(|membership| membership.tap.is_stalled())
    }

    fn own_join(&self) -> Result<&Arc<SharedJoin>> {
        self.shared_join.as_ref().ok_or_else(|| Error::internal("a host has no shared join"))
    }

    /// The state of the operators that are not idle, in the order of the plan.
    pub fn kept(&self) -> Vec<Kept> {
        let working = self.kept.iter().enumerate().filter(|(node, _)| !self.is_idle(*node));
        working.flat_map(|(_, kept)| kept.clone()).collect()
    }

    /// The stored rows of this host, or of this query that runs apart, for `members` to bring to a new host. Each
    /// comes with its number there. It must be at rest.
    pub fn holding(&self, members: &[(usize, &Arc<Self>)]) -> Result<Holding> {
        if let (Ok(join), &[(member, _)]) = (&self.plan.shareable, members) {
            let rows = join.inputs.iter().map(|input| self.kept[input.holder.0][input.holder.1].state.look());
            return Ok(Holding::Apart { member, rows: rows.collect::<Result<_>>()? });
        }
        let place = |&(member, query): &(usize, &Arc<Self>)| {
            query.membership().map(|own| FormerPlace { member, former: own.slot, stored: own.stored() })
        };
        let (inputs, kept) = (self.own_join()?.plan().stores.len(), self.kept());
        let rows = kept[..inputs].iter().map(|store| store.state.look()).collect::<Result<_>>()?;
        Ok(Holding::Shared { places: members.iter().filter_map(place).collect(), rows })
    }

    /// Gives a host that has not run its members' rows, and what an earlier host, `teacher`, has learnt of its probes.
    pub fn adopt(&self, holdings: Vec<Holding>, teacher: Option<&Self>) -> Result<()> {
        let taught = teacher.and_then(|teacher| teacher.monitors.last()?.clone());
        self.monitors.iter().flatten().zip(taught).for_each(|(own, taught)| own.learn_from(&taught));
        self.own_join()?.adopt(holdings)
    }

    /// Makes a host that has not run serve `members`, in the order of its plan. They must be at rest, with no commit
    /// half announced.
    pub fn serve(self: &Arc<Self>, members: &[Arc<Self>]) -> Result<()> {
        let join = self.own_join()?;
        *self.members.lock() = members.iter().map(Arc::downgrade).collect();
        for (slot, (member, tap)) in members.iter().zip(join.taps()).enumerate() {
            let (waker, own_waker) = (member.control.waker.clone(), self.control.waker.clone());
            let scans: Vec<NodeId> = member.plan.scans().collect();
            let scans = tap.join.sources.iter().map(|&source| member.meters[scans[source]].clone());
            tap.connect(move || waker.wake(), move || own_waker.wake(), scans.collect());
            member.journal.follow(&self.journal, tap.join.drops_late_rows());
            let membership = Membership { host: self.clone(), slot, tap: tap.clone() };
            let mut intake = member.intake.lock();
            let former = if member.control.is_stopped() { Some(membership) } else { intake.enrol(membership) };
            member.is_hosted.store(true, SeqCst);
            drop(intake);
            member.control.wake();
            former.into_iter().for_each(Membership::end);
        }
        Ok(())
    }

    /// As it stops. A host's members share its fate.
    pub(super) fn part_ways(&self, status: &Status) {
        let membership = self.intake.lock().membership.take();
        membership.into_iter().for_each(Membership::end);
        let status = match status {
            Status::Failed(error) if error.state() == SqlState::OutOfMemory => Status::Failed(
                error.clone().also_help("the join was shared; shared_window_schedule = off keeps a large window apart"),
            ),
            other => other.clone(),
        };
        self.members().iter().for_each(|member| member.stop(status.clone()));
    }
}

impl Membership {
    /// The last member to go stops the host.
    fn end(self) {
        self.tap.close();
        if self.host.shared_join.iter().flat_map(|join| join.taps()).all(|tap| tap.is_closed()) {
            self.host.cancel();
        }
    }
}
