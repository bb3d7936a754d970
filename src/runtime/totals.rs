//! A query's figures, with those of its shared join or of its shares on other nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::query::Query;
use super::sharing::Membership;
use crate::connector::Standing;
use crate::exec::{JoinMonitor, Meter};
use crate::plan::{JoinPlan, NodeId, Operation};

/// The operator that does the work of one of a query's nodes. It may be a host's.
pub struct Doer {
    pub node: NodeId,
    pub meter: Arc<Meter>,
    pub join: Option<(Arc<JoinPlan>, Arc<JoinMonitor>)>,
    /// Whether it is also that of an older query.
    pub is_repeat: bool,
}

impl Query {
    pub fn input_rows(&self) -> u64 {
        self.plan.scans().map(|node| self.meter(node).rows_out.load(SeqCst)).sum()
    }

    /// How far along its finite sources are, if it has any.
    pub fn progress(&self) -> Option<f64> {
        let mut shares: Vec<f64> = self.elsewhere(|others| others.iter().filter_map(|other| other.progress).collect());
        shares.extend(self.intake.lock().progress());
        (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64)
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
                return Some(Doer { node, meter: self.meter(node), join: join_of(self, node), is_repeat: false });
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
        let others: Vec<_> =
            self.elsewhere(|others| others.iter().map(|other| (other.memory_bytes, other.spilled_bytes)).collect());
        let all = accounts().map(|account| (account.used(), account.spilled())).chain(others);
        all.fold((0, 0), |sum, (used, spilled)| (sum.0 + used, sum.1 + spilled))
    }

    /// How far each of its streams has come.
    pub fn watermarks(&self) -> Vec<Standing> {
        let Some(Membership { host, tap, .. }) = self.membership() else {
            let mut all: Vec<Standing> =
                self.elsewhere(|others| others.iter().flat_map(|other| other.watermarks.clone()).collect());
            all.extend(self.watermarks.standings());
            all.sort_by_key(|part| (part.source, part.has_ended, part.watermark, part.held_by.is_none()));
            all.dedup_by_key(|part| part.source);
            return all;
        };
        let own = |standing: Standing| Standing { source: tap.join.sources[standing.source], ..standing };
        host.watermarks.standings().into_iter().map(own).collect()
    }

    /// The stream whose watermark is lowest, of those that have not ended.
    pub fn slowest(&self) -> Option<Standing> {
        self.watermarks().into_iter().filter(|standing| !standing.has_ended).min_by_key(|standing| standing.watermark)
    }
}
