//! Defines again what the manifest lists.
//!
//! Without a table or the log nothing can be trusted, so a fault in either keeps the folder from opening. Anything else
//! that cannot be restored fails alone, with what reads it. All that was saved of it is kept for the next start.

use std::sync::Arc;

use super::relation::DurableRelation;
use super::{Checkpointer, Life, restore_state};
use crate::catalog::{Origin, Relation, Settings};
use crate::common::error::{Error, Result};
use crate::common::thread::{catching_panics, on_deep_stack, spawn_thread};
use crate::coordinator::registry::{Defined, Entry};
use crate::coordinator::{Coordinator, NewRelation, Sink, StartMode};
use crate::dataflow::Pause;
use crate::persist::format1::Migrated;
use crate::persist::{Contents, Folder, Record, RelationId, Saved, StoredPlan};
use crate::plan::Plan;
use crate::sql::{Bindings, Kind};

/// What restoring needs of a session, which alone can make a relation from its definition.
pub trait Definer: Sized {
    /// With the settings and the paths of the session that made the definition.
    fn as_creator_of(record: &Record, folder: &Folder, coordinator: &Arc<Coordinator>) -> Result<Self>;

    fn coordinator(&self) -> &Coordinator;

    fn settings(&self) -> &Settings;

    /// Anything but a materialized view or a sink.
    fn redefine(&self, record: &Record) -> Result<NewRelation>;

    /// The plan, linked to the relations that are defined, and laid out on the cluster.
    fn link(&self, stored: &StoredPlan, renamed: &Bindings) -> Result<Plan>;

    /// Plans a query, if format 1 saved it without a plan.
    fn migrate(&self, saved: &Saved, all: &Contents, folder: &Folder) -> Result<Option<Migrated>>;

    fn start_query(&self, name: &str, sink: Option<&Sink>, plan: Plan, mode: StartMode) -> Result<NewRelation>;
}

impl Checkpointer {
    pub fn restore<D: Definer>(self: &Arc<Self>, coordinator: &Arc<Coordinator>) -> Result<()> {
        if self.written.lock().contents.relations.values().any(|saved| saved.definition.is_uncommitted) {
            self.rewrite(&[], |contents| contents.relations.retain(|saved| !saved.definition.is_uncommitted))?;
        }
        let relations = self.written.lock().contents.relations.clone();
        let mut pauses = Vec::new();
        for (id, saved) in relations.iter() {
            let restored = on_deep_stack(|| self.restore_relation::<D>(id, saved, coordinator));
            pauses.extend(
                restored.map_err(|error| error.context(format!("cannot restore `{}`", saved.definition.name)))?,
            );
        }
        on_deep_stack(|| self.replay())?;
        crate::connector::Staging::sweep(self.folder.path(), |token| {
            relations.values().any(|saved| saved.definition.token == token)
        });
        let members: Vec<Arc<DurableRelation>> =
            self.members.lock().all.values().filter(|member| member.entry.collection.is_some()).cloned().collect();
        for member in &members {
            if let Some(collection) = &member.entry.collection {
                on_deep_stack(|| collection.resume_importers(member.is_table()))?;
            }
        }
        let views: Vec<_> =
            members.iter().filter_map(|view| Some((view, view.query()?, view.query()?.awaited_commit()))).collect();
        drop(pauses);
        // A commit that had returned must show in every view, though not at the price of waiting for a file.
        for (view, query, commit) in views {
            while !query
                .wait_for(crate::coordinator::watcher::TICK, |query| query.shows_commit(commit) || view.is_loading())
            {
            }
        }
        let checkpointer = self.clone();
        *self.life.lock() =
            Life::Running(spawn_thread("checkpointer", move || checkpointer.run(&checkpointer.nudges))?);
        Ok(())
    }

    /// A query runs once its pause is dropped.
    fn restore_relation<D: Definer>(
        &self,
        id: RelationId,
        saved: &Saved,
        coordinator: &Arc<Coordinator>,
    ) -> Result<Option<Pause>> {
        let Saved { definition: record, checkpoint } = saved;
        let session = D::as_creator_of(record, &self.folder, coordinator)?;
        if matches!(record.kind, Kind::MaterializedView | Kind::Sink) {
            return self.resume_query(id, saved.clone(), &session);
        }
        let made = catching_panics(|| session.redefine(record));
        let made = made.unwrap_or_else(|error| self.unavailable(record, error).into());
        let member = self.enrol_saved(id, saved, made, &session);
        if let Some(collection) = &member.entry.collection {
            collection.set_saved_commit(checkpoint.commit);
            restore_state(
                self.folder.path(),
                None,
                &member.state_handles(false),
                &checkpoint.state,
                coordinator.workers,
            )?;
        }
        Ok(None)
    }

    pub(super) fn enrol_saved(
        &self,
        id: RelationId,
        saved: &Saved,
        mut made: NewRelation,
        session: &impl Definer,
    ) -> Arc<DurableRelation> {
        let index = made.index.take();
        saved.definition.restore_names(Arc::make_mut(&mut made.entry.relation));
        let member = self.enrol(id, saved.definition.clone(), made, session.settings());
        if let Some(outbox) = &member.outbox {
            outbox.discard_all_but(&saved.checkpoint.pieces);
        }
        member.progress.lock().checkpoint = Some(saved.checkpoint.clone());
        session.coordinator().registry.lock().add(Defined {
            entry: member.entry.clone(),
            digest: saved.definition.digest,
            index,
        });
        member
    }

    /// What holds a relation's name, so that it can be listed and dropped, and tells its readers what is wrong.
    fn unavailable(&self, record: &Record, error: Error) -> Entry {
        let error = error.context(format!("{} `{}` cannot be restored", record.kind, record.name));
        let error = error.also_help(super::resume::KEPT);
        self.diagnostics.warn(error.to_string());
        let relation =
            Relation::plain(&record.name, record.kind, record.inferred.schema.clone(), Origin::Unavailable(error));
        Entry { relation: Arc::new(relation), collection: None, query: None }
    }
}
