//! Where in a cluster a plan's sources are read and its filters are run.

use std::sync::Arc;

use crate::catalog::Cluster;

#[derive(Debug)]
pub struct Layout {
    pub cluster: Arc<Cluster>,
    /// The first so many nodes hold its state.
    pub cores: usize,
    /// By source.
    pub readers: Vec<ReadBy>,
    /// By plan node: the node that has all its output, if that is not one of those.
    pub outside: Vec<Option<usize>>,
    /// By plan node: for a filter, the further nodes on which it can test the rows that reach it.
    pub hops: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadBy {
    /// Its files or partitions are dealt out to the nodes that hold state.
    Divided,
    /// With why it is this one alone.
    One(usize, &'static str),
}

impl Layout {
    /// Which of so many parts of a source `node` reads, if any.
    pub fn part(&self, source: usize, node: usize) -> Option<(usize, usize)> {
        match self.readers[source] {
            ReadBy::Divided => (node < self.cores).then_some(((node + source) % self.cores, self.cores)),
            ReadBy::One(reader, _) => (node == reader).then_some((0, 1)),
        }
    }
}
