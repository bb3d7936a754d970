//! Keeps each query's plan in a file of its own, which is written once.

use super::Keeper;
use super::manifest::StateFile;
use crate::engine::Session;
use crate::engine::stored_plan::StoredPlan;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::planner::{self, Resolver};
use crate::state::files::{Extent, append_frames, state_file};
use crate::state::{Frame, frames_of};

impl Keeper {
    /// It counts once a manifest lists it.
    pub(super) fn write_plan(&self, plan: &Plan) -> Result<StateFile> {
        let frames = frames_of(vec![Frame::note(&StoredPlan::of(plan)?)?]);
        let file = self.folder.new_file();
        let written = append_frames(&state_file(self.folder.path(), file), Extent::default(), frames);
        let extent = written.inspect_err(|_| self.folder.remove([file]))?;
        Ok(StateFile { name: "plan".into(), file, extent })
    }

    /// The plan, linked to the relations that `session` has, and laid out on its cluster.
    pub(super) fn read_plan(&self, file: &StateFile, session: &Session) -> Result<Plan> {
        let frame = file.frames(self.folder.path())?.next().ok_or_else(|| Error::internal("a plan's file is empty"))?;
        let resolver = session.resolver();
        let mut plan = frame?.read_note::<StoredPlan>()?.load(session, |name| resolver.relation(name))?;
        plan.layout = resolver.cluster().and_then(|cluster| planner::lay_out(&plan, cluster, &session.settings));
        Ok(plan)
    }
}
