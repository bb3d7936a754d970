//! Takes back the results that a join with a ttl no longer can, when a row that they came from changes.

use serde::{Deserialize, Serialize};

use super::marks::Threshold;
use crate::plan::IndexSpec;

/// Its input has the join's results and, in the same columns, the keys that change. A last column tells them apart:
/// it is NULL for a result, and otherwise the place of the key in `keys`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplacePlan {
    pub keys: Vec<ReplacingKey>,
    /// For each input of the join that a ttl removes rows from: a result's time in it, and when that has expired.
    pub lifetimes: Vec<Threshold>,
}

/// The key of one of the join's inputs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplacingKey {
    pub index: IndexSpec,
    /// Its input's place in `lifetimes`, if that has a ttl.
    pub own_lifetime: Option<usize>,
    /// The `lifetimes` of the inputs that look it up, as orders do their customer. Once one of those has ended, a
    /// result is history, which a change of this key leaves alone.
    pub looked_up_by: Vec<usize>,
}

impl ReplacePlan {
    /// A lifetime after which no key can replace a result.
    pub fn expiry(&self) -> Option<Threshold> {
        let ends_all = |lifetime: &usize| self.keys.iter().all(|key| key.looked_up_by.contains(lifetime));
        (0..self.lifetimes.len()).find(ends_all).map(|lifetime| self.lifetimes[lifetime])
    }
}
