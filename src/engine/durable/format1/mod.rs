//! Opens what format 1 wrote. All knowledge of that format is in this folder.
//!
//! Format 1 stored a query as its SQL, and its state in the order of its operators, each piece with a *shape*: the
//! operator's name, columns and types. The [`manifest`] is converted as it is read. Each query is then planned once, as
//! format 1 would have ([`planning`], [`semantics`]); its state is matched by shape and renamed ([`shapes`]); and the plan is stored.
//! A query for which that fails stays as it was, and is tried again at the next start.

mod hosted;
mod manifest;
mod planning;
mod semantics;
mod shapes;

use super::manifest::{Checkpoint, RelationId, Saved, StateFile};
use super::{Keeper, Record};
use crate::engine::Session;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::state::Frames;
use crate::state::files::{Extent, FileId, append_frames, state_file};
pub(super) use hosted::Hosted;
pub(super) use manifest::read_manifest;
pub(super) use planning::Answers;
use semantics::{Format1, MixedUnion};

impl Keeper {
    /// Gives a query of format 1 a stored plan. Any other is left as it is.
    pub(super) fn migrate(&self, id: RelationId, saved: &mut Saved, session: &Session) -> Result<()> {
        let Some(answers) = &saved.definition.answers else { return Ok(()) };
        let others: Vec<Record> =
            self.written.lock().contents.relations.values().map(|it| it.definition.clone()).collect();
        let attempt = |mixed_union| {
            let semantics = Format1 { mixed_union, corrected: Default::default() };
            let (plan, corrected) = planning::plan(saved, answers, &others, semantics, session)?;
            let mut migrated = saved.clone();
            shapes::rename_state(&mut migrated, &plan, self.folder.path()).map(|()| (plan, corrected, migrated))
        };
        let (plan, corrected, mut migrated) = attempt(MixedUnion::Double).or_else(|error| {
            attempt(MixedUnion::DecimalAfterFloat).or_else(|_| attempt(MixedUnion::Decimal)).map_err(|_| error)
        })?;
        let mut new_files = self.take_from_host(&mut migrated.checkpoint, &plan)?;
        let file = self.write_plan(&plan).inspect_err(|_| self.folder.remove(new_files.iter().copied()))?;
        new_files.push(file.file);
        migrated.definition.plan = Some(file);
        migrated.definition.answers = None;
        self.rewrite(&new_files, |contents| {
            contents.relations.insert(id, migrated.clone());
        })?;
        *saved = migrated;
        if !corrected.is_empty() {
            let Record { kind, name, .. } = &saved.definition;
            let used = corrected.join(", ");
            self.journal.warn(format!(
                "{kind} `{name}` goes on with the values that plait 0.1.0 gave for {used}; to get PostgreSQL's, create it again"
            ));
        }
        Ok(())
    }

    /// Writes what a query had in a shared join's files to files of its own, and gives those.
    fn take_from_host(&self, checkpoint: &mut Checkpoint, plan: &Plan) -> Result<Vec<FileId>> {
        let Some(hosted) = checkpoint.hosted.take().filter(|_| !checkpoint.is_finished) else { return Ok(Vec::new()) };
        let (join, _) = plan.window_join().ok_or_else(|| Error::internal("its join was shared, and cannot be"))?;
        let folder = self.folder.path();
        let standing = checkpoint.standing.as_mut().ok_or_else(|| Error::internal("a query has no standing"))?;
        let own = standing.frames(folder)?.next().transpose()?.map(|note| note.read_note()).transpose()?;
        let mut new_files = Vec::new();
        let mut write = |name: String, frames: Frames| {
            let file = *new_files.push_mut(self.folder.new_file());
            let extent = append_frames(&state_file(folder, file), Extent::default(), frames)?;
            Ok(StateFile { name, file, extent })
        };
        let write_all = || {
            *standing = write(standing.name.clone(), hosted.standing(own.unwrap_or_default(), (plan, join), folder)?)?;
            let pieces = hosted.state(folder)?.into_iter().enumerate();
            pieces.map(|(piece, frames)| write(plan.nodes[join].state_id.piece(piece), frames)).collect()
        };
        let written: Result<Vec<StateFile>> = { write_all }();
        let written = written.inspect_err(|_| self.folder.remove(new_files.iter().copied()))?;
        let after_rows =
            usize::from(checkpoint.state.first().is_some_and(|it| it.name == plan.state_id().piece("rows")));
        checkpoint.state.splice(after_rows..after_rows, written);
        Ok(new_files)
    }
}
