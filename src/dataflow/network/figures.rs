//! What each node's share of a query has done, which the centre fetches for EXPLAIN and the system tables.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Network;
use super::post::Letter;
use crate::connector::{Extract, WatermarkStatus};
use crate::dataflow::query::Query;
use crate::exec::{FilterReport, Meter};
use crate::plan::NodeId;

#[derive(Clone, Serialize, Deserialize)]
pub struct Figures {
    /// These three are by plan node, and the last meter is for gathering the result. An order comes with its route's name and rows.
    meters: Vec<[u64; 9]>,
    pub orders: Vec<Vec<(String, u64, Vec<String>)>>,
    pub filters: Vec<Option<FilterReport>>,
    /// One that counts for another query.
    borrowed_node: Option<NodeId>,
    pub input_rows: u64,
    pub memory_bytes: usize,
    pub spilled_bytes: usize,
    pub(in crate::dataflow) progress: Option<f64>,
    pub(in crate::dataflow) watermarks: Vec<WatermarkStatus>,
    wait: Option<String>,
    lag: Option<u64>,
}

impl Figures {
    pub fn meter(&self, node: NodeId) -> Meter {
        Meter::sum([self.meters[node]])
    }

    pub fn total(&self) -> Meter {
        let own = self.meters.iter().enumerate().filter(|(node, _)| Some(*node) != self.borrowed_node);
        Meter::sum(own.map(|(_, meter)| *meter))
    }
}

impl Query {
    fn own_figures(&self) -> Figures {
        let orders = |monitor: &Option<Arc<crate::exec::JoinMonitor>>| {
            let routes = monitor.iter().flat_map(|monitor| monitor.report().routes);
            routes.map(|route| (route.name.clone(), route.rows, route.order())).collect()
        };
        let progress = self.scheduler.lock().progress();
        let (memory_bytes, spilled_bytes) = self.local_footprint();
        Figures {
            borrowed_node: self.borrowed_node(),
            meters: self.meters.iter().chain([&self.gathering]).map(|meter| meter.read()).collect(),
            orders: self.monitors.iter().map(orders).collect(),
            filters: self.filters.iter().map(|filter| Some(filter.as_ref()?.report())).collect(),
            input_rows: self
                .plan
                .scans()
                .map(|node| self.meters[node].rows_out.load(std::sync::atomic::Ordering::Relaxed))
                .sum(),
            memory_bytes,
            spilled_bytes,
            progress,
            watermarks: self.watermarks.statuses(),
            wait: self.diagnostics.wait(),
            lag: self.diagnostics.lag(),
        }
    }

    /// By node, as last fetched. There are none unless it runs on several.
    pub fn figures(&self) -> Vec<Figures> {
        self.peers.iter().flat_map(|peers| [vec![self.own_figures()], peers.figures.lock().clone()].concat()).collect()
    }

    /// Gives `look` those of the followers.
    pub(in crate::dataflow) fn elsewhere<T: Default>(&self, look: impl FnOnce(&[Figures]) -> T) -> T {
        self.peers.as_ref().map_or_else(T::default, |peers| look(&peers.figures.lock()))
    }

    /// That of one plan node, over all nodes of the cluster.
    pub fn meter(&self, node: NodeId) -> Arc<Meter> {
        let own = &self.meters[node];
        let sum =
            |others: &[Figures]| Some(Meter::sum(others.iter().map(|other| other.meters[node]).chain([own.read()])));
        self.elsewhere(sum).map_or_else(|| own.clone(), Arc::new)
    }

    pub fn refresh(&self) {
        self.peers.iter().for_each(|peers| peers.network.refresh(&[self]));
    }
}

impl Network {
    pub(super) fn figures_of(&self, numbers: &[u64]) -> Vec<Option<(Figures, Extract)>> {
        numbers
            .iter()
            .map(|&number| self.query(number).map(|query| (query.own_figures(), query.diagnostics.take_extract())))
            .collect()
    }

    pub fn refresh_all(&self) {
        let all: Vec<_> = self.queries.lock().values().cloned().collect();
        let all: Vec<Arc<Query>> = all.iter().filter_map(std::sync::Weak::upgrade).collect();
        self.refresh(&all.iter().map(|query| &**query).collect::<Vec<_>>());
    }

    fn refresh(&self, queries: &[&Query]) {
        // One at a time, so that none is replaced by an older one.
        let _refreshing = self.refreshing.lock();
        let numbers: Vec<u64> = queries.iter().map(|query| query.number).collect();
        let questions = self.followers().filter(|_| !queries.is_empty()).map(|node| (node, numbers.clone())).collect();
        let mut replies: Vec<Vec<Option<(Figures, Extract)>>> =
            self.exchange(questions, Letter::Figures).unwrap_or_default();
        for (at, query) in queries.iter().enumerate() {
            let (figures, extracts): (Vec<Figures>, Vec<Extract>) =
                replies.iter_mut().filter_map(|reply| reply[at].take()).unzip();
            extracts.into_iter().for_each(|extract| query.diagnostics.absorb(extract));
            let lag = figures.iter().filter_map(|own| own.lag).reduce(u64::saturating_add);
            query.diagnostics.set_elsewhere(figures.iter().find_map(|own| own.wait.clone()), lag);
            query
                .peers
                .iter()
                .filter(|_| figures.len() == replies.len())
                .for_each(|peers| peers.figures.lock().clone_from(&figures));
        }
    }
}
