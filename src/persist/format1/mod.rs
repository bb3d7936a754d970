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

use std::path::Path;

use super::{Capture, Checkpoint, Contents, FileId, FileResolver, Folder, Record, Saved, StateWriter, StoredPlan};
use crate::catalog::Settings;
use crate::common::error::{Error, Result};
use crate::plan::Plan;
use crate::planner::Resolver;
pub(super) use hosted::Hosted;
pub(super) use manifest::read_manifest;
pub(super) use planning::Answers;
use semantics::{Format1, MixedUnion};

/// What a query is planned among.
pub struct Environment<'a> {
    pub resolver: &'a dyn Resolver,
    pub file: FileResolver<'a>,
    pub settings: &'a Settings,
    /// What its relative paths are taken from.
    pub base: &'a Path,
}

/// It counts once it is in the manifest.
pub struct Migrated {
    pub saved: Saved,
    pub new_files: Vec<FileId>,
    /// If it uses anything that has since been corrected.
    pub notice: Option<String>,
}

/// Gives a query of format 1 a stored plan. There is nothing to do for any other.
pub fn migrate(saved: &Saved, all: &Contents, folder: &Folder, environment: &Environment) -> Result<Option<Migrated>> {
    let Some(answers) = &saved.definition.answers else { return Ok(None) };
    let attempt = |mixed_union| {
        let semantics = Format1 { mixed_union, corrected: Default::default() };
        let (plan, corrected) = planning::plan(saved, answers, all, semantics, environment)?;
        let mut migrated = saved.clone();
        shapes::rename_state(&mut migrated, &plan, folder.path()).map(|()| (plan, corrected, migrated))
    };
    let (plan, corrected, mut saved) = attempt(MixedUnion::Double).or_else(|error| {
        attempt(MixedUnion::DecimalAfterFloat).or_else(|_| attempt(MixedUnion::Decimal)).map_err(|_| error)
    })?;
    let mut writer = StateWriter::new(folder);
    take_from_host(&mut saved.checkpoint, &plan, folder.path(), &mut writer)?;
    saved.definition.plan = Some(writer.write(StoredPlan::of(&plan)?.capture()?)?);
    saved.definition.answers = None;
    let notice = (!corrected.is_empty()).then(|| {
        let Record { kind, name, .. } = &saved.definition;
        let used = corrected.join(", ");
        format!("{kind} `{name}` goes on with the values that plait 0.1.0 gave for {used}; to get PostgreSQL's, create it again")
    });
    Ok(Some(Migrated { saved, new_files: writer.finish()?, notice }))
}

/// Writes what a query had in a shared join's files to files of its own.
fn take_from_host(checkpoint: &mut Checkpoint, plan: &Plan, folder: &Path, writer: &mut StateWriter) -> Result<()> {
    let Some(hosted) = checkpoint.hosted.take().filter(|_| !checkpoint.is_finished) else { return Ok(()) };
    let (join, _) = plan.window_join().ok_or_else(|| Error::internal("its join was shared, and cannot be"))?;
    let input_position =
        checkpoint.input_position.as_mut().ok_or_else(|| Error::internal("a query has no position in its input"))?;
    let own = input_position.frames(folder)?.next().transpose()?.map(|note| note.read_note()).transpose()?;
    let mut write = |name, frames| writer.write(Capture::whole(name, frames, false));
    *input_position =
        write(input_position.name.clone(), hosted.input_position(own.unwrap_or_default(), (plan, join), folder)?)?;
    let pieces = hosted.state(folder)?.into_iter().enumerate();
    let written: Vec<_> =
        pieces.map(|(piece, frames)| write(plan.nodes[join].state_id.piece(piece), frames)).collect::<Result<_>>()?;
    let after_rows = usize::from(checkpoint.state.first().is_some_and(|it| it.name == plan.state_id().piece("rows")));
    checkpoint.state.splice(after_rows..after_rows, written);
    Ok(())
}
