//! Resumes a materialized view or a sink from its stored plan and its last checkpoint.

use std::sync::Arc;

use sqlparser::tokenizer::Span;

use super::member::Member;
use super::{Keeper, restore_state};
use crate::catalog::{SinkOptions, SinkTarget};
use crate::engine::background::{Made, Sink};
use crate::engine::cluster::Request;
use crate::engine::launch::Course;
use crate::engine::{Session, Shared};
use crate::error::{Error, Result};
use crate::exec::Kept;
use crate::persist::{Checkpoint, RelationId, Saved, StateFile};
use crate::plan::Plan;
use crate::runtime::{Pause, Query, Standing, Status};
use crate::sql::{Kind, Name};
use crate::thread::catching_panics;

pub(super) const KEPT: &str = "all that was saved of it is kept, and it is tried again when plait next starts";

impl Keeper {
    /// It runs once its pause is dropped. If it cannot resume, it is defined all the same, and has failed.
    pub(super) fn resume_query(&self, id: RelationId, mut saved: Saved, session: &Session) -> Result<Option<Pause>> {
        let started = catching_panics(|| {
            self.migrate(id, &mut saved, session)?;
            self.start_at_bookmarks(&saved, session)
        });
        let (mut made, standing) = match started {
            Ok((made, standing)) => (made, Ok(standing)),
            Err(error) => (self.start_to_fail(&saved, session)?, Err(error)),
        };
        let pause = made.pause.take();
        let member = self.enrol_saved(id, &saved, made, session);
        let query = member.query().ok_or_else(|| Error::internal("a view has no query"))?;
        query.set_on_error(saved.definition.on_error.resolve(&session.base));
        let checkpoint = &saved.checkpoint;
        let resumed = catching_panics(|| {
            self.load_checkpoint(&member, query, standing?, checkpoint, &session.shared)?;
            self.save_pieces_passed_over(&member, checkpoint.pieces.end)
        });
        match resumed {
            Ok(()) if checkpoint.is_finished => query.stop(Status::Finished),
            Ok(()) => {}
            Err(error) if error.advice().is_some() => query.fail(error.context("it cannot resume")),
            Err(error) => query.fail(error.context("it cannot resume").help(KEPT)),
        }
        let progress = &mut *member.progress.lock();
        progress.version = query.version();
        // The rows have been dealt out afresh, so no node's files can be added to.
        progress.is_spoilt = query.network().is_some() || !checkpoint.shares.is_empty();
        Ok(pause)
    }

    fn plan_of(&self, saved: &Saved, session: &Session) -> Result<Plan> {
        let file = saved.definition.plan.as_ref().ok_or_else(|| Error::internal("a query has no plan"))?;
        self.read_plan(file, session)
    }

    fn start_at_bookmarks(&self, saved: &Saved, session: &Session) -> Result<(Made, Standing)> {
        if saved.checkpoint.has_missed_commits {
            let error = Error::new("it had failed, and the commits that it has missed since are no longer kept");
            return Err(error.help("drop it, and create it again"));
        }
        let plan = self.plan_of(saved, session)?;
        let options = sink_options(saved, session)?;
        let name = plan.state_id().piece("standing");
        let file = saved.checkpoint.standing.as_ref().filter(|file| file.name == name);
        let file = file.ok_or_else(|| Error::internal("the checkpoint is of another plan"))?;
        let mut standing = Standing::read(file.frames(self.folder.path())?, &plan)?;
        let course = match &saved.checkpoint {
            Checkpoint { is_finished: true, .. } => Course::Over,
            _ => Course::Resumed(standing.take_places()),
        };
        Ok((start(saved, session, options.as_ref(), plan, course)?, standing))
    }

    /// Starts a query that opens no source, with as much of its plan and its options as can be had.
    fn start_to_fail(&self, saved: &Saved, session: &Session) -> Result<Made> {
        let nowhere = SinkOptions { target: SinkTarget::Blackhole, is_exactly_once: None };
        let options = sink_options(saved, session).unwrap_or(Some(nowhere));
        let start = |plan| start(saved, session, options.as_ref(), plan, Course::Over);
        catching_panics(|| start(self.plan_of(saved, session)?))
            .or_else(|_| start(Plan::empty(saved.definition.findings.schema.clone(), saved.definition.reads.clone())))
    }

    fn load_checkpoint(
        &self,
        member: &Member,
        query: &Arc<Query>,
        standing: Standing,
        checkpoint: &Checkpoint,
        shared: &Shared,
    ) -> Result<()> {
        let has_state = standing.has_started || checkpoint.is_finished;
        // A view may have answered a commit, with no changes, after this query failed.
        let will_answer = |name: &str, commit| {
            let view = member.views.iter().find(|view| view.record.name == name);
            view.and_then(|view| view.entry.collection.as_ref()).is_some_and(|view| !view.has_completed(commit))
        };
        query.stand_at(standing, checkpoint.commit, will_answer);
        if let Some(collection) = &member.entry.collection {
            collection.count_from(checkpoint.publications);
        }
        let mut kept = member.kept(checkpoint.is_finished);
        let is_saved = |kept: &Kept| checkpoint.state.iter().any(|file| file.name == kept.name);
        kept.extend(query.output_state().into_iter().filter(is_saved));
        let shares = checkpoint.shares.iter().flatten().flatten();
        let files: Vec<StateFile> = checkpoint.state.iter().chain(shares).filter(|_| has_state).cloned().collect();
        super::side_by_side(&[true, false], |&is_own| match is_own {
            true if has_state => restore_state(self.folder.path(), Some(query), &kept, &files, shared.workers),
            false if query.network().is_some() => {
                let names: Vec<String> = query.kept().into_iter().map(|kept| kept.name).collect();
                let files: Vec<StateFile> = files.iter().filter(|file| names.contains(&file.name)).cloned().collect();
                shared.ask_outposts::<()>(|_| Request::Resume(query.number, query.readings(), files.clone())).map(drop)
            }
            _ => Ok(()),
        })?;
        let mut views = member.views.iter().filter(|_| !checkpoint.is_finished);
        views.try_for_each(|view| self.catch_up_with(view, query, checkpoint))
    }

    /// Gives a query the changes that a view had after the query's last checkpoint, if it had any.
    fn catch_up_with(&self, view: &Member, query: &Arc<Query>, checkpoint: &Checkpoint) -> Result<()> {
        let Some((collection, seen)) = view.entry.collection.as_ref().zip(checkpoint.rows_read.get(&view.id)) else {
            let error = Error::new(format!("view `{}` has gone on changing since this query failed", view.record.name));
            return Err(error.help("drop the query, and create it again"));
        };
        let present = view.progress.lock().checkpoint.as_ref().and_then(|saved| saved.state.first().cloned());
        let has_changed = present.is_none_or(|rows| !rows.has_frames_of(seen));
        collection.give_missed(query, has_changed.then_some(|| seen.frames(self.folder.path())))
    }
}

fn sink_options(saved: &Saved, session: &Session) -> Result<Option<SinkOptions>> {
    let is_sink = saved.definition.kind == Kind::Sink;
    is_sink.then(|| SinkOptions::parse(&saved.definition.sink_options(), &session.base)).transpose()
}

fn start(saved: &Saved, session: &Session, options: Option<&SinkOptions>, plan: Plan, course: Course) -> Result<Made> {
    let name = Name { text: saved.definition.name.clone(), span: Span::empty() };
    let sink = options.map(|options| Sink {
        options,
        token: &saved.definition.token,
        pieces: saved.checkpoint.pieces.clone(),
    });
    session.start_in_background(&name, sink.as_ref(), plan, course)
}
