//! Gives queries their stored plans.

use std::sync::Arc;

use super::Keeper;
use crate::catalog::Relation;
use crate::engine::Session;
use crate::error::{Error, Result};
use crate::persist::{RelationId, Saved, StateFile, StateWriter, StoredPlan, format1};
use crate::plan::Plan;
use crate::planner::{self, Resolver};
use crate::sql::Name;

impl Session {
    /// The plan as a restart will find it. So one that could not be read back is refused while that loses nothing.
    pub(in crate::engine) fn as_stored(&self, plan: Plan) -> Result<Plan> {
        let find = |name: &Name| {
            let found = plan.relations().find(|read| read.path.is_none() && read.name == name.text);
            found.cloned().ok_or_else(|| Error::dropped(&name.text))
        };
        let stored = self.load_plan(&StoredPlan::of(&plan)?, find)?;
        Ok(Plan { layout: plan.layout, ..stored })
    }

    /// As [`StoredPlan::load`], with paths taken as this session takes them.
    pub(in crate::engine) fn load_plan(
        &self,
        stored: &StoredPlan,
        find: impl Fn(&Name) -> Result<Arc<Relation>>,
    ) -> Result<Plan> {
        stored.load(&|path, findings| self.file_relation(path, findings), find)
    }
}

impl Keeper {
    /// It counts once a manifest lists it.
    pub(super) fn write_plan(&self, plan: &Plan) -> Result<StateFile> {
        let mut writer = StateWriter::new(&self.folder);
        let file = writer.write(StoredPlan::of(plan)?.capture()?)?;
        writer.finish().map(|_| file)
    }

    /// The plan, linked to the relations that `session` has, and laid out on its cluster.
    pub(super) fn read_plan(&self, file: &StateFile, session: &Session) -> Result<Plan> {
        let resolver = session.resolver();
        let mut plan =
            session.load_plan(&StoredPlan::read(file, self.folder.path())?, |name| resolver.relation(name))?;
        plan.layout = resolver.cluster().and_then(|cluster| planner::lay_out(&plan, cluster, &session.settings));
        Ok(plan)
    }

    /// Stores a plan for a query that an earlier format saved without one.
    pub(super) fn migrate(&self, id: RelationId, saved: &mut Saved, session: &Session) -> Result<()> {
        let environment = format1::Environment {
            resolver: &session.resolver(),
            file: &|path, findings| session.file_relation(path, findings),
            settings: &session.settings,
            base: &session.base,
        };
        let all = self.written.lock().contents.clone();
        let Some(migrated) = format1::migrate(saved, &all, &self.folder, &environment)? else { return Ok(()) };
        self.rewrite(&migrated.new_files, |contents| contents.relations.insert(id, migrated.saved.clone()))?;
        *saved = migrated.saved;
        if let Some(notice) = migrated.notice {
            self.journal.warn(notice);
        }
        Ok(())
    }
}
