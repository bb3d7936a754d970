//! The output that a sink holds back, while an error stands, until it has caught up, or while it is stalled.
//!
//! Changes that cancel are dropped as they come. So what is held is the difference between the last result that was
//! published and the present one, however long that takes.

use std::sync::Arc;

use super::outflow::Portions;
use crate::common::error::Result;
use crate::common::memory::Account;
use crate::exec::{Bag, partition};
use crate::plan::Plan;
use crate::repr::change::ChangeBatch;
use crate::state::Store;

/// Rows are divided by a byte of their key's hash.
const MAX_PASSES: usize = 256;
/// A writer's texts take some times as much as the rows that they are made of.
const WRITER_GROWTH: usize = 4;

pub(super) struct Withheld {
    pub changes: Arc<Bag>,
    /// If the writer takes a retraction and an insertion under one key for an update.
    key: Option<Vec<usize>>,
}

impl Withheld {
    pub(super) fn new(plan: &Plan, key: Option<Vec<usize>>, account: &Account) -> Self {
        let changes = match plan.retracts() {
            true => Bag::netting(&plan.schema, Vec::new(), None, account),
            false => Bag::in_order(&plan.schema, account),
        };
        Self { changes: Arc::new(changes), key }
    }

    /// Gives all that it holds, if anything.
    pub(super) fn release(&self) -> Result<Option<Portions>> {
        let Some(store) = self.changes.take() else { return Ok(None) };
        let mut retracts = false;
        for counts in store.snapshot(&[])? {
            retracts |= counts?.all_diffs().iter().any(|&diff| diff < 0);
        }
        Ok(Some(match self.key.clone().filter(|_| retracts) {
            Some(key) => by_key(store, key),
            None if retracts => Box::new(with_sign(&store, -1)?.chain(with_sign(&store, 1)?)),
            None => with_sign(&store, 1)?,
        }))
    }
}

fn with_sign(store: &Store, sign: i64) -> Result<Portions> {
    let portion = move |changes: Result<ChangeBatch>| {
        let changes = changes?;
        let diffs = changes.all_diffs().into_iter().map(|diff| if diff.signum() == sign { diff } else { 0 });
        Ok(vec![changes.recounted(diffs.collect())?])
    };
    let is_empty = |portion: &Result<Vec<ChangeBatch>>| portion.as_ref().is_ok_and(|only| only[0].is_empty());
    Ok(Box::new(store.snapshot(&store.all_columns())?.map(portion).filter(move |portion| !is_empty(portion))))
}

/// Each portion has all the changes of some keys, and fits in memory.
fn by_key(store: Arc<Store>, key: Vec<usize>) -> Portions {
    let room = store.account().memory().share(1) / WRITER_GROWTH;
    let passes = store.bytes().div_ceil(room.max(1)).clamp(1, MAX_PASSES);
    Box::new((0..passes).map(move |pass| {
        let part = |changes: Result<ChangeBatch>| Ok(partition(&changes?, &key, passes)?.swap_remove(pass));
        store.snapshot(&store.all_columns())?.map(part).collect()
    }))
}
