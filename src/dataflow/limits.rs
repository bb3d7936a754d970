//! How large a query's epochs may grow.

use std::time::Duration;

use crate::common::memory::Memory;
use crate::plan::{Operation, Plan};

const MAX_ROWS: usize = 262_144;
const MAX_BYTES: usize = 128 << 20;
const MAX_TIME: Duration = Duration::from_millis(100);
/// An epoch costs a mesh join a whole scan of its table, however few rows it has.
const MAX_MESH_TIME: Duration = Duration::from_secs(30);
/// What a row of a mesh join's result is taken to need, where an epoch of them is held.
const MESH_ROW_BYTES: usize = 1024;

pub(super) struct EpochLimits {
    pub rows: usize,
    pub bytes: usize,
    pub time: Duration,
    /// Whether an epoch stays open, for lack of input, while it could not be worked on anyway.
    pub lingers: bool,
    /// Whether no stream is read before the rows that tables and views start with, since those are looked up.
    pub loads_first: bool,
}

impl EpochLimits {
    pub(super) fn new(plan: &Plan, is_view: bool, memory: &Memory) -> Self {
        let loads_first = plan.has(|operation| matches!(operation, Operation::MultiJoin(join) if join.has_lookups));
        if !plan.has(|operation| matches!(operation, Operation::MeshJoin(_))) {
            return Self {
                rows: MAX_ROWS,
                bytes: MAX_BYTES.min(memory.share(1)),
                time: MAX_TIME,
                lingers: false,
                loads_first,
            };
        }
        use Operation::{Age, Aggregate, Hold, InOrder, MultiJoin, Number, Stamp, TopN, Upsert};
        let holds_input = plan.has(|operation| {
            matches!(operation, MultiJoin(_) | Upsert { .. } | Hold(_) | Age(..) | Stamp { .. } | Number(_) | InOrder)
        });
        let holds_result =
            (is_view || plan.retracts()) && !plan.has(|operation| matches!(operation, Aggregate(_) | TopN(_)));
        // Where nothing holds a whole epoch, the join itself says when it has had enough.
        let (rows, bytes) = match holds_input || holds_result {
            true => (MAX_ROWS.max(memory.limit() / MESH_ROW_BYTES), memory.share(1)),
            false => (usize::MAX, usize::MAX),
        };
        Self { rows, bytes, time: MAX_MESH_TIME, lingers: true, loads_first }
    }
}
