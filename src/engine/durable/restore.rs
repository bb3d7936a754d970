//! Defines again what the manifest lists.
//!
//! Without a table or the log nothing can be trusted, so a fault in either keeps the folder from opening. Anything else
//! that cannot be restored fails alone, with what reads it. All that was saved of it is kept for the next start.

use std::sync::Arc;

use sqlparser::tokenizer::Span;

use super::member::Member;
use super::{Keeper, Life, restore_state};
use crate::catalog::{Origin, Relation};
use crate::engine::background::Made;
use crate::engine::inputs::Inquiry;
use crate::engine::registry::{Defined, Entry};
use crate::engine::session::on_deep_stack;
use crate::engine::{Session, Shared};
use crate::error::{Error, Result};
use crate::persist::{Record, RelationId, Saved};
use crate::runtime::Pause;
use crate::sql::{Definition, Kind, Name};
use crate::thread::{catching_panics, spawn_thread};

impl Keeper {
    pub(in crate::engine) fn restore(self: &Arc<Self>, shared: &Arc<Shared>) -> Result<()> {
        if self.written.lock().contents.relations.values().any(|saved| saved.definition.is_uncommitted) {
            self.rewrite(&[], |contents| contents.relations.retain(|saved| !saved.definition.is_uncommitted))?;
        }
        let relations = {
            let contents = &mut self.written.lock().contents;
            contents.note_rows_read();
            contents.relations.clone()
        };
        let mut pauses = Vec::new();
        for (id, saved) in relations.iter() {
            let restored = on_deep_stack(|| self.restore_relation(id, saved, shared));
            pauses.extend(
                restored.map_err(|error| error.context(format!("cannot restore `{}`", saved.definition.name)))?,
            );
        }
        on_deep_stack(|| self.replay())?;
        crate::connector::Staging::sweep(self.folder.path(), |token| {
            relations.values().any(|saved| saved.definition.token == token)
        });
        let members: Vec<Arc<Member>> =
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
            while !query.wait_for(crate::engine::watcher::TICK, |query| query.shows_commit(commit) || view.is_loading())
            {
            }
        }
        let keeper = self.clone();
        *self.life.lock() = Life::Running(spawn_thread("keeper", move || keeper.run(&keeper.nudges))?);
        Ok(())
    }

    /// A query runs once its pause is dropped.
    fn restore_relation(&self, id: RelationId, saved: &Saved, shared: &Arc<Shared>) -> Result<Option<Pause>> {
        let Saved { definition: record, checkpoint } = saved;
        let mut session = Session::new(shared.clone());
        session.settings = record.settings()?;
        session.base = record.base(self.folder.path());
        session.file_access = record.file_access(self.folder.path());
        if matches!(record.kind, Kind::MaterializedView | Kind::Sink) {
            return self.resume_query(id, saved.clone(), &session);
        }
        let made = catching_panics(|| match record.kind {
            Kind::Index => session.index_again(record),
            _ => session.define_again(record).map(Made::from),
        });
        let made = made.unwrap_or_else(|error| self.unavailable(record, error).into());
        let member = self.enrol_saved(id, saved, made, &session);
        if let Some(collection) = &member.entry.collection {
            collection.count_from(checkpoint.commit);
            restore_state(self.folder.path(), None, &member.kept(false), &checkpoint.state, shared.workers)?;
        }
        Ok(None)
    }

    pub(super) fn enrol_saved(&self, id: RelationId, saved: &Saved, mut made: Made, session: &Session) -> Arc<Member> {
        let index = made.index.take();
        let member = self.enrol(id, saved.definition.clone(), made, &session.settings);
        if let Some(outbox) = &member.outbox {
            outbox.discard_all_but(&saved.checkpoint.pieces);
        }
        member.progress.lock().checkpoint = Some(saved.checkpoint.clone());
        session.shared.registry.lock().add(Defined {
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
        self.journal.warn(error.to_string());
        let relation =
            Relation::plain(&record.name, record.kind, record.findings.schema.clone(), Origin::Unavailable(error));
        Entry {
            relation: Arc::new(Relation { depends_on: record.reads.clone(), ..relation }),
            collection: None,
            query: None,
        }
    }
}

impl Session {
    fn index_again(&self, record: &Record) -> Result<Made> {
        match record.definition()? {
            Some(Definition::Index(index)) => self.define_index(&record.name, &index),
            _ => Err(Error::internal("an index has another definition")),
        }
    }

    /// Anything but what has a query of its own.
    pub(in crate::engine) fn define_again(&self, record: &Record) -> Result<Entry> {
        let name = Name { text: record.name.clone(), span: Span::empty() };
        let schema = record.findings.schema.clone();
        if schema.fields().is_empty() {
            return Err(Error::new("its columns cannot be read"));
        }
        match record.definition()? {
            Some(Definition::Input(input)) => self.define_input(&name, input, Inquiry::Answered(&record.findings)),
            Some(Definition::View(query)) => {
                let view = Relation::plain(&record.name, Kind::View, schema, Origin::Inlined(query));
                let relation = Arc::new(Relation { depends_on: record.reads.clone(), ..view });
                Ok(Entry { relation, collection: None, query: None })
            }
            _ => self.empty_table(&record.name, schema),
        }
    }
}
