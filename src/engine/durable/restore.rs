//! Defines again what the manifest lists, and resumes it.
//!
//! Without a table or the log nothing can be trusted, so a fault in either keeps the folder from opening. A query that
//! cannot resume fails alone, and its checkpoint is kept for the next start.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use sqlparser::ast;
use sqlparser::tokenizer::Span;

use super::manifest::{Checkpoint, Record, RelationId, Saved, StateFile};
use super::member::Member;
use super::{Keeper, Life, restore_state};
use crate::catalog::{Origin, Relation, SinkOptions};
use crate::engine::background::{Made, Sink};
use crate::engine::cluster::Request;
use crate::engine::inputs::Inquiry;
use crate::engine::launch::Course;
use crate::engine::registry::Entry;
use crate::engine::session::on_deep_stack;
use crate::engine::{Session, Shared};
use crate::error::{Error, Result};
use crate::planner::{self, Audience};
use crate::runtime::{Pause, Query, Standing, Status};
use crate::sql::{Definition, Kind, Name};
use crate::thread::spawn_thread;

/// A view or a sink, and where it was, if that can be gone on from.
type Restarted = (Made, Option<Result<Standing>>);

impl Keeper {
    pub(in crate::engine) fn restore(self: &Arc<Self>, shared: &Arc<Shared>) -> Result<()> {
        let (relations, mut pauses) = (self.written.lock().contents.relations.clone(), Vec::new());
        for (id, saved) in &relations {
            let restored = on_deep_stack(|| self.restore_relation(*id, saved, shared));
            pauses.extend(
                restored.map_err(|error| error.context(format!("cannot restore `{}`", saved.definition.name)))?,
            );
        }
        let hosts = self.restore_hosts(&shared.sharing);
        self.replay()?;
        shared.commits.fetch_max(self.commits.lock().last, SeqCst);
        crate::connector::Staging::sweep(self.folder.path(), |token| {
            relations.values().any(|saved| saved.definition.token == token)
        });
        let members: Vec<Arc<Member>> =
            self.members.lock().all.values().filter(|member| member.entry.feed.is_some()).cloned().collect();
        let views: Vec<_> =
            members.iter().filter_map(|view| Some((view, view.query()?, view.query()?.awaited_commit()))).collect();
        drop((pauses, hosts));
        shared.sharing.begin()?;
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

    fn restore_relation(&self, id: RelationId, saved: &Saved, shared: &Arc<Shared>) -> Result<Option<Pause>> {
        let Saved { definition: record, checkpoint } = saved;
        let mut session = Session::new(shared.clone());
        (session.settings, session.base) = (record.settings()?, record.base(self.folder.path()));
        let (mut made, standing) = self.define_again(&session, saved)?;
        let (entry, pause) = (made.entry.clone(), made.pause.take());
        let member = self.enrol(id, record.clone(), made, &session.settings);
        member.outbox.iter().for_each(|outbox| outbox.discard_all_but(&checkpoint.pieces));
        member.progress.lock().checkpoint = Some(checkpoint.clone());
        session.offer_to_share(&entry);
        shared.registry.lock().entries.push(entry);
        let Some((query, standing)) = member.query().zip(standing) else {
            member.entry.feed.iter().for_each(|feed| feed.count_from(checkpoint.commit));
            return restore_state(
                self.folder.path(),
                None,
                &member.kept(false),
                &files_of(checkpoint, 0),
                shared.workers,
            )
            .map(|()| None);
        };
        match standing.and_then(|standing| self.resume(&member, standing, checkpoint, shared)) {
            Ok(()) if checkpoint.is_finished => query.stop(Status::Finished),
            Ok(()) => {}
            Err(error) => query.fail(error.context("it cannot resume")),
        }
        let progress = &mut *member.progress.lock();
        // The rows have been dealt out afresh, so no node's files can be added to.
        (progress.version, progress.is_spoilt) =
            (query.version(), query.network().is_some() || !checkpoint.shares.is_empty());
        Ok(pause)
    }

    fn define_again(&self, session: &Session, saved: &Saved) -> Result<Restarted> {
        let (record, name) = (&saved.definition, Name { text: saved.definition.name.clone(), span: Span::empty() });
        match record.definition()? {
            Some(Definition::MaterializedView(query)) => self.restart(session, &name, None, &query, saved),
            Some(Definition::Sink { options, query }) => {
                let options = SinkOptions::parse(&options, &session.base)?;
                let sink = Sink { options: &options, token: &record.token, pieces: saved.checkpoint.pieces.clone() };
                self.restart(session, &name, Some(&sink), &query, saved)
            }
            other => Ok((session.define_again(&name, record, other)?.into(), None)),
        }
    }

    /// Starts a query with its sources at their bookmarks or, failing that, with no sources.
    fn restart(
        &self,
        session: &Session,
        name: &Name,
        sink: Option<&Sink>,
        query: &ast::Query,
        saved: &Saved,
    ) -> Result<Restarted> {
        let plan = || {
            let resolver = session.resolver_repeating(saved.definition.answers.clone());
            planner::plan_query(query, Audience::Background, &resolver, &session.settings)
        };
        let resume = || {
            let (plan, file) = (
                plan()?,
                saved.checkpoint.standing.as_ref().ok_or_else(|| Error::internal("a query has no standing"))?,
            );
            let mut standing = Standing::read(file.frames(self.folder.path())?, &plan)?;
            let course = match &saved.checkpoint {
                Checkpoint { is_finished: true, .. } => Course::Over,
                Checkpoint { hosted: Some(_), .. } if plan.shareable.is_ok() => Course::Hosted,
                Checkpoint { hosted: Some(_), .. } => {
                    return Err(Error::internal("its join was shared, and now cannot be"));
                }
                _ => Course::Resumed(standing.take_places()),
            };
            Ok((session.start_in_background(name, sink, plan, course)?, Some(Ok(standing))))
        };
        resume()
            .or_else(|error| Ok((session.start_in_background(name, sink, plan()?, Course::Over)?, Some(Err(error)))))
    }

    fn resume(&self, member: &Member, standing: Standing, checkpoint: &Checkpoint, shared: &Shared) -> Result<()> {
        let has_moved_on = |view: &&Arc<Member>| {
            view.entry.feed.as_ref().map(|feed| feed.publications())
                != checkpoint.publications_read.get(&view.id).copied()
        };
        if let Some(view) = member.views.iter().find(has_moved_on).filter(|_| !checkpoint.is_finished) {
            let error = Error::new(format!("view `{}` has gone on changing since this query failed", view.record.name));
            return Err(error.help("drop the query, and create it again"));
        }
        let has_state = standing.has_started || checkpoint.is_finished;
        // A view may have answered a commit, with no changes, after this query failed.
        let will_answer = |name: &str, commit| {
            member
                .views
                .iter()
                .any(|view| view.record.name == name && view.query().is_some_and(|view| view.has_undelivered(commit)))
        };
        member.query().inspect(|query| query.stand_at(standing, checkpoint.commit, will_answer));
        member.entry.feed.iter().for_each(|feed| feed.count_from(checkpoint.publications));
        let (mut kept, mut saved) =
            (member.kept(checkpoint.is_finished), files_of(checkpoint, usize::from(member.entry.feed.is_some())));
        kept.extend(member.writer_state.clone());
        saved.retain(|_| has_state);
        let of_operators = |query: &Query| {
            saved.iter().skip(usize::from(member.entry.feed.is_some())).take(query.kept().len()).cloned().collect()
        };
        super::side_by_side(&[true, false], |&is_own| match member.query().filter(|query| query.network().is_some()) {
            _ if is_own && has_state => {
                restore_state(self.folder.path(), member.query(), &kept, &saved, shared.workers)
            }
            Some(query) if !is_own => shared
                .ask_outposts::<()>(|_| Request::Resume(query.number, query.readings(), of_operators(query)))
                .map(drop),
            _ => Ok(()),
        })
    }
}

/// For each piece of state, the files of all nodes. That of the operators comes after so many others.
fn files_of(checkpoint: &Checkpoint, others: usize) -> Vec<Vec<StateFile>> {
    let shares =
        |at: usize| checkpoint.shares.iter().filter_map(move |files| files.get(at.checked_sub(others)?)?.clone());
    checkpoint.state.iter().enumerate().map(|(at, own)| [own.clone()].into_iter().chain(shares(at)).collect()).collect()
}

impl Session {
    /// Anything but what has a query of its own.
    pub(in crate::engine) fn define_again(
        &self,
        name: &Name,
        record: &Record,
        definition: Option<Definition>,
    ) -> Result<Entry> {
        let schema = record.findings.schema.clone();
        match definition {
            Some(Definition::Input(input)) => self.define_input(name, input, Inquiry::Answered(&record.findings)),
            Some(Definition::View(query)) => {
                let view = Relation {
                    depends_on: record.reads.clone(),
                    ..Relation::plain(&record.name, Kind::View, schema, Origin::Inlined(query))
                };
                Ok(Entry { relation: Arc::new(view), feed: None, query: None })
            }
            _ => self.empty_table(&record.name, schema),
        }
    }
}
