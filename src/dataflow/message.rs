//! A batch as it travels along a dataflow's edges.

use std::sync::Arc;

use super::control::Lease;
use crate::exec::{Itinerary, Provenance};
use crate::repr::change::ChangeBatch;

#[derive(Clone)]
pub(super) struct Message {
    pub changes: ChangeBatch,
    /// Counts it as in flight until every operator that reads it has.
    pub lease: Option<Arc<Lease>>,
    /// While it is passing the nodes that one filter runs on.
    pub itinerary: Option<Itinerary>,
    /// While its rows are as they were read, if an error could tell where that was.
    pub provenance: Option<Arc<[Provenance]>>,
}
