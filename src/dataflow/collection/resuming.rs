//! Gives restored queries the versions that they import.

use std::sync::atomic::Ordering::SeqCst;

use super::Collection;
use crate::common::error::Result;
use crate::dataflow::clock::FIRST_EPOCH;
use crate::dataflow::imports::Undelivered;
use crate::repr::change::ChangeBatch;
use crate::state::Version;

impl Collection {
    /// For when the log has been replayed, and no query has run. The versions that its importers are behind by are made
    /// once for all that have the same changes to come, as all of a table's do.
    pub fn resume_importers(&self, is_table: bool) -> Result<()> {
        let Some(store) = self.store() else { return Ok(()) };
        let mut importers = Vec::new();
        for (query, subscriber) in self.subscribers() {
            if query.imports(subscriber.source) && !subscriber.takes_versions.swap(true, SeqCst) {
                importers.push((query.undelivered(subscriber.source), query, subscriber.source));
            }
        }
        importers.sort_by_key(|(undelivered, ..)| std::cmp::Reverse(undelivered.len()));
        let mut made: Vec<(&[Undelivered], Vec<Version>)> = Vec::new();
        for (own, query, source) in &importers {
            let is_same = |(one, other): (&Undelivered, &Undelivered)| {
                let rows = |of: &Undelivered| of.changes.iter().map(ChangeBatch::len).sum::<usize>();
                is_table || one.epoch.is_some() && one.epoch == other.epoch && rows(one) == rows(other)
            };
            let found = made.iter().position(|(longer, _)| longer.iter().rev().zip(own.iter().rev()).all(is_same));
            let versions = match found {
                Some(at) => &made[at].1,
                None => {
                    let steps: Vec<Vec<ChangeBatch>> = own.iter().map(|step| step.changes.clone()).collect();
                    &made.push_mut((own, store.versions_before(&steps)?)).1
                }
            };
            query.resume_import(*source, &versions[versions.len() - 1 - own.len()..]);
        }
        self.advance(store.head(), FIRST_EPOCH);
        Ok(())
    }
}
