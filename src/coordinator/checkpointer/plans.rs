//! Gives queries their stored plans.

use super::{Checkpointer, Definer};
use crate::common::error::Result;
use crate::persist::{RelationId, Saved, StateFile, StateWriter, StoredPlan};
use crate::plan::Plan;

impl Checkpointer {
    /// It counts once a manifest lists it.
    pub(super) fn write_plan(&self, plan: &Plan) -> Result<StateFile> {
        let mut writer = StateWriter::new(&self.folder);
        let file = writer.write(StoredPlan::of(plan)?.capture()?)?;
        writer.finish().map(|_| file)
    }

    /// Stores a plan for a query that an earlier format saved without one.
    pub(super) fn migrate(&self, id: RelationId, saved: &mut Saved, session: &impl Definer) -> Result<()> {
        let all = self.written.lock().contents.clone();
        let Some(migrated) = session.migrate(saved, &all, &self.folder)? else { return Ok(()) };
        self.rewrite(&migrated.new_files, |contents| contents.relations.insert(id, migrated.saved.clone()))?;
        *saved = migrated.saved;
        if let Some(notice) = migrated.notice {
            self.diagnostics.warn(notice);
        }
        Ok(())
    }
}
