//! Makes again the versions that a store had before its last changes.
//!
//! A checkpoint has only a store's latest rows, though a join that imports them may have been some changes behind.

use std::sync::Arc;

use super::generation::Mark;
use super::version::Hold;
use super::{Version, VersionedStore};
use crate::common::error::Result;
use crate::repr::change::ChangeBatch;
use crate::state::net_batches;

impl VersionedStore {
    /// Gives the version before each of its last `steps`, and then the head, all of one generation.
    pub fn versions_before(&self, steps: &[Vec<ChangeBatch>]) -> Result<Vec<Version>> {
        if steps.is_empty() || self.identity.is_none() {
            return Ok(self.prefixes(steps));
        }
        let undoing: Vec<ChangeBatch> = steps.iter().flatten().map(ChangeBatch::negated).collect();
        let mut versions = vec![self.write(&net_batches(&undoing)?)?.finish().new];
        for changes in steps {
            versions.push(self.write(&net_batches(changes)?)?.finish().new);
        }
        Ok(versions)
    }

    /// Where no row dies, an earlier version is the first rows of a later one.
    fn prefixes(&self, steps: &[Vec<ChangeBatch>]) -> Vec<Version> {
        let head = self.head();
        let generation = head.generation().clone();
        let mut mark = head.mark();
        let mut versions = vec![head];
        let lives = generation.lives.read();
        for changes in steps.iter().rev() {
            let mut left: i64 = changes.iter().map(ChangeBatch::net_rows).sum();
            while left > 0 && mark.rows > 0 {
                mark = Mark { rows: mark.rows - 1, ..mark };
                left -= lives.count(mark.rows);
            }
            // No head ever has this many writes, so it is never taken for one.
            versions.push(Version(Arc::new(Hold { generation: generation.clone(), mark, writes: u64::MAX })));
        }
        versions.reverse();
        versions
    }
}
