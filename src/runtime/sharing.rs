//! Ties the *members* of a shared join to its *host*: a query of its own, which reads their sources and joins them.
//!
//! A member's operators up to its join are idle, and the rest go on as they did. Its epochs are its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::control::Status;
use super::query::Query;
use crate::connector::Standing;
use crate::error::{Error, Result};
use crate::exec::{FormerPlace, Holding, JoinMonitor, Kept, Meter, SharedJoin, Tap};
use crate::planner::{JoinPlan, NodeId, Operation};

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

/// The operator that does the work of one of a query's nodes. It may be a host's.
pub struct Doer {
    pub node: NodeId,
    pub meter: Arc<Meter>,
    pub join: Option<(Arc<JoinPlan>, Arc<JoinMonitor>)>,
    /// Whether it is also that of an older query.
    pub is_repeat: bool,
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
            let scans = tap.join.sources.iter().map(|&source| member.meters[member.scan_of(source)].clone());
            tap.connect(move || waker.wake(), move || own_waker.wake(), scans.collect());
            member.journal.follow(&self.journal);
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
        self.members().iter().for_each(|member| member.stop(status.clone()));
    }

    fn scan_of(&self, source: usize) -> NodeId {
        let is_scan = |node: &crate::planner::Node| matches!(node.operation, Operation::Scan(own) if own == source);
        self.plan.nodes.iter().position(is_scan).unwrap_or_default()
    }

    /// In the order of the plan. A shared join does the work of the nodes between it and the scans, which have none.
    pub fn doers(&self) -> Vec<Doer> {
        let (membership, join_of) =
            (self.membership(), |query: &Self, node: NodeId| match &query.plan.nodes[node].operation {
                Operation::MultiJoin(plan) => Some((plan.clone(), query.monitors[node].clone()?)),
                Operation::SharedJoin(plan) => Some((plan.first().routes.clone(), query.monitors[node].clone()?)),
                _ => None,
            });
        let is_repeat =
            membership.as_ref().is_some_and(|own| own.host.members().iter().any(|other| other.number < self.number));
        let doer = |node: NodeId| {
            if !self.is_idle(node) {
                return Some(Doer {
                    node,
                    meter: self.meters[node].clone(),
                    join: join_of(self, node),
                    is_repeat: false,
                });
            }
            let Membership { host, tap, .. } = membership.as_ref()?;
            let hosts = match self.plan.nodes[node].operation {
                Operation::Scan(source) => tap.join.sources.iter().position(|&own| own == source)?,
                _ => Some(tap.join.sources.len()).filter(|_| node == tap.join.node)?,
            };
            Some(Doer { node, meter: host.meters[hosts].clone(), join: join_of(host, hosts), is_repeat })
        };
        (0..self.plan.nodes.len()).filter_map(doer).collect()
    }

    /// Those that no older query has, so that each is counted once.
    pub fn own_doers(&self) -> Vec<Doer> {
        self.doers().into_iter().filter(|doer| !doer.is_repeat).collect()
    }

    pub fn total(&self, figure: fn(&Meter) -> &AtomicU64) -> u64 {
        self.own_doers().iter().map(|doer| figure(&doer.meter).load(SeqCst)).sum()
    }

    /// Its bytes in memory and on disk. Those of a shared join count for its oldest member.
    pub fn footprint(&self) -> (usize, usize) {
        let host = self.host().filter(|host| host.members().iter().all(|other| other.number >= self.number));
        let accounts = || host.iter().map(|host| &host.account).chain([&self.account]);
        (accounts().map(|account| account.used()).sum(), accounts().map(|account| account.spilled()).sum())
    }

    /// How far each of its streams has come.
    pub fn watermarks(&self) -> Vec<Standing> {
        let Some(Membership { host, tap, .. }) = self.membership() else { return self.watermarks.standings() };
        let own = |standing: Standing| Standing { source: tap.join.sources[standing.source], ..standing };
        host.watermarks.standings().into_iter().map(own).collect()
    }

    /// The stream whose watermark is lowest, of those that have not ended.
    pub fn slowest(&self) -> Option<Standing> {
        self.watermarks().into_iter().filter(|standing| !standing.has_ended).min_by_key(|standing| standing.watermark)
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
