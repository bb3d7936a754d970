//! Defines again what the manifest lists, and resumes it.
//!
//! Without a table or the log nothing can be trusted, so a fault in either keeps the folder from opening. A query that
//! cannot resume fails alone, and its checkpoint is kept for the next start.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use sqlparser::ast;
use sqlparser::tokenizer::Span;

use super::manifest::{Checkpoint, RelationId, Saved, StateFile};
use super::member::Member;
use super::{Keeper, Life};
use crate::catalog::{Origin, Relation, SinkOptions};
use crate::connector::spawn_thread;
use crate::engine::background::{Made, Sink};
use crate::engine::launch::Course;
use crate::engine::registry::Entry;
use crate::engine::resolver::Answering;
use crate::engine::session::on_deep_stack;
use crate::engine::{Session, Shared};
use crate::error::{Error, Result};
use crate::exec::Kept;
use crate::planner::{self, Audience};
use crate::runtime::{Pause, Standing, Status, check_shapes};
use crate::sql::{self, Definition, Kind, Name, Statement};
use crate::state::files::read_frames;
use crate::state::{Account, Frames};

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
            return self.load(&member, &member.kept(false), &checkpoint.state, shared.workers).map(|()| None);
        };
        match standing.and_then(|standing| self.resume(&member, standing, checkpoint, shared.workers)) {
            Ok(()) if checkpoint.is_finished => query.stop(Status::Finished),
            Ok(()) => {}
            Err(error) => query.fail(error.context("it cannot resume")),
        }
        member.progress.lock().version = query.version();
        Ok(pause)
    }

    fn define_again(&self, session: &Session, saved: &Saved) -> Result<Restarted> {
        let record = &saved.definition;
        let (name, schema) = (Name { text: record.name.clone(), span: Span::empty() }, record.findings.schema.clone());
        let Some(text) = &record.sql else { return Ok((session.empty_table(&record.name, schema)?.into(), None)) };
        let Statement::Create { definition, .. } = sql::parse(text)? else {
            return Err(Error::internal("a definition is no CREATE"));
        };
        let entry = match definition {
            Definition::Input(input) => session.define_input(&name, input, Some(&record.findings))?,
            Definition::TableAs(_) => session.empty_table(&record.name, schema)?,
            Definition::View(query) => {
                let view = Relation {
                    depends_on: record.reads.clone(),
                    ..Relation::plain(&record.name, Kind::View, schema, Origin::Inlined(query))
                };
                Entry { relation: Arc::new(view), feed: None, query: None }
            }
            Definition::MaterializedView(query) => return self.restart(session, &name, None, &query, saved),
            Definition::Sink { options, query } => {
                let options = SinkOptions::parse(&options, &session.base)?;
                let sink = Sink { options: &options, token: &record.token, pieces: saved.checkpoint.pieces.clone() };
                return self.restart(session, &name, Some(&sink), &query, saved);
            }
        };
        Ok((entry.into(), None))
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
            let resolver =
                Answering { session, answers: Mutex::new(saved.definition.answers.clone()), is_repeating: true };
            planner::plan_query(query, Audience::Background, &resolver, &session.settings)
        };
        let resume = || {
            let (plan, file) = (
                plan()?,
                saved.checkpoint.standing.as_ref().ok_or_else(|| Error::internal("a query has no standing"))?,
            );
            let mut standing = Standing::read(self.frames(file)?, &plan)?;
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

    fn resume(&self, member: &Member, standing: Standing, checkpoint: &Checkpoint, workers: usize) -> Result<()> {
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
        let mut kept = member.kept(checkpoint.is_finished);
        kept.extend(member.writer_state.clone());
        if has_state { self.load(member, &kept, &checkpoint.state, workers) } else { Ok(()) }
    }

    pub(super) fn frames(&self, saved: &StateFile) -> Result<Frames> {
        read_frames(&self.folder.state_file(saved.file), saved.extent.bytes)
    }

    /// Reads several files at a time.
    fn load(&self, member: &Member, kept: &[Kept], saved: &[StateFile], workers: usize) -> Result<()> {
        check_shapes(
            saved.iter().map(|file| &file.shape),
            &kept.iter().map(|kept| kept.shape.clone()).collect::<Vec<_>>(),
        )?;
        let mut unread: Vec<_> = kept.iter().zip(saved).collect();
        unread.sort_by_key(|(_, file)| file.extent.bytes);
        let unread = Mutex::new(unread);
        let restore = |(kept, file): (&Kept, &StateFile)| {
            // A table is restored whatever it takes, so that it can be dropped.
            let account = member.query().map(|query| query.account.clone());
            kept.state.restore(Box::new(
                self.frames(file)?.map(move |frame| account.iter().try_for_each(Account::check).and(frame)),
            ))
        };
        super::side_by_side(&vec![(); workers.min(kept.len())], |()| {
            std::iter::from_fn(|| unread.lock().pop()).try_for_each(restore)
        })?;
        kept.iter().try_for_each(|kept| kept.state.resume())
    }
}
