//! Opens what format 1 wrote. All knowledge of that format is in this folder.
//!
//! Format 1 stored a query as its SQL, and its state in the order of its operators, each piece with a *shape*: the
//! operator's name, columns and types. The [`manifest`] is converted as it is read. Each query is then planned once, as
//! format 1 would have ([`planning`], [`semantics`]); its state is matched by shape and renamed ([`shapes`]); and the plan is stored.
//! A query for which that fails stays as it was, and is tried again at the next start.

mod manifest;
mod planning;
mod semantics;
mod shapes;

use super::manifest::{RelationId, Saved};
use super::{Keeper, Record};
use crate::engine::Session;
use crate::error::Result;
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
            let (plan, corrected) = planning::plan(&saved.definition, answers, &others, semantics, session)?;
            let mut migrated = saved.clone();
            shapes::rename_state(&mut migrated, &plan, self.folder.path()).map(|()| (plan, corrected, migrated))
        };
        let (plan, corrected, mut migrated) = attempt(MixedUnion::Double).or_else(|error| {
            attempt(MixedUnion::DecimalAfterFloat).or_else(|_| attempt(MixedUnion::Decimal)).map_err(|_| error)
        })?;
        let file = self.write_plan(&plan)?;
        let new_files = [file.file];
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
}
