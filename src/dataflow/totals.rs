//! A query's figures, with those of its shares on other nodes. A shared join counts for the oldest of its queries.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::query::Query;
use crate::connector::WatermarkStatus;
use crate::exec::{JoinMonitor, Meter, SharedJoin};
use crate::plan::{JoinPlan, NodeId, Operation};

/// The figures of one plan node.
pub struct OperatorStats {
    pub node: NodeId,
    pub meter: Arc<Meter>,
    pub join: Option<(Arc<JoinPlan>, Arc<JoinMonitor>)>,
    /// How many queries it works for.
    pub queries: usize,
}

impl Query {
    pub fn input_rows(&self) -> u64 {
        self.plan.scans().map(|node| self.meter(node).rows_out.load(SeqCst)).sum()
    }

    /// How far along its finite sources are, if it has any.
    pub fn progress(&self) -> Option<f64> {
        let mut shares: Vec<f64> = self.elsewhere(|others| others.iter().filter_map(|other| other.progress).collect());
        shares.extend(self.scheduler.lock().progress());
        (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64)
    }

    pub fn shared_join(&self) -> Option<Arc<SharedJoin>> {
        let handle = self.shared_join.as_ref().filter(|_| !self.is_stopping())?.upgrade()?;
        Some(handle.join().clone())
    }

    /// The number of an older query that its shared join counts for.
    pub fn shares_join_of(&self) -> Option<u64> {
        self.shared_join()?.queries().first().copied().filter(|&oldest| oldest < self.number)
    }

    /// The node whose state counts for another query.
    pub(super) fn borrowed_node(&self) -> Option<NodeId> {
        Some(self.shares_join_of().and(self.plan.window_join())?.0)
    }

    pub fn operator(&self, node: NodeId) -> OperatorStats {
        let join = match &self.plan.nodes[node].operation {
            Operation::MultiJoin(plan) => self.monitors[node].clone().map(|monitor| (plan.clone(), monitor)),
            _ => None,
        };
        let shared = self.shared_join().filter(|_| join.as_ref().is_some_and(|(plan, _)| plan.window.is_some()));
        OperatorStats { node, meter: self.meter(node), join, queries: shared.map_or(1, |join| join.queries().len()) }
    }

    /// Those that no older query has, so that each is counted once.
    pub fn own_operators(&self) -> Vec<OperatorStats> {
        let borrowed = self.borrowed_node();
        (0..self.plan.nodes.len()).filter(|&node| Some(node) != borrowed).map(|node| self.operator(node)).collect()
    }

    pub fn total(&self, figure: fn(&Meter) -> &AtomicU64) -> u64 {
        self.own_operators().iter().map(|operator| figure(&operator.meter).load(SeqCst)).sum()
    }

    /// Its bytes in this process's memory, and on its disk.
    pub(super) fn local_footprint(&self) -> (usize, usize) {
        let join = self.shared_join().filter(|_| self.shares_join_of().is_none());
        let accounts = join.iter().map(|join| join.account()).chain([&self.account]);
        accounts.fold((0, 0), |sum, account| (sum.0 + account.used(), sum.1 + account.spilled()))
    }

    /// The same, on all nodes.
    pub fn footprint(&self) -> (usize, usize) {
        let others: Vec<_> =
            self.elsewhere(|others| others.iter().map(|other| (other.memory_bytes, other.spilled_bytes)).collect());
        others.into_iter().fold(self.local_footprint(), |sum, (used, spilled)| (sum.0 + used, sum.1 + spilled))
    }

    /// How far each of its streams has come.
    pub fn watermarks(&self) -> Vec<WatermarkStatus> {
        let mut all: Vec<WatermarkStatus> =
            self.elsewhere(|others| others.iter().flat_map(|other| other.watermarks.clone()).collect());
        all.extend(self.watermarks.statuses());
        all.sort_by_key(|part| (part.source, part.has_ended, part.watermark, part.held_by.is_none()));
        all.dedup_by_key(|part| part.source);
        all.extend(self.upstream.streams.iter().flat_map(|(kept_rows, _)| kept_rows.watermarks()));
        all
    }

    /// The stream whose watermark is lowest, of those that have not ended.
    pub fn slowest(&self) -> Option<WatermarkStatus> {
        self.watermarks().into_iter().filter(|status| !status.has_ended).min_by_key(|status| status.watermark)
    }
}
