//! Resumes a materialized view or a sink from its stored plan and its last checkpoint.

use std::path::Path;
use std::sync::Arc;

use super::relation::DurableRelation;
use super::{Checkpointer, Definer, restore_state};
use crate::catalog::{SinkOptions, SinkTarget};
use crate::cluster::Request;
use crate::common::error::{Error, Result};
use crate::common::thread::catching_panics;
use crate::connector::GroupOffsets;
use crate::coordinator::{Coordinator, NewRelation, Sink, StartMode};
use crate::dataflow::{InputPosition, Pause, Query, Status};
use crate::exec::StateHandle;
use crate::persist::{Checkpoint, RelationId, Saved, StateFile, StoredPlan};
use crate::plan::Plan;
use crate::sql::Kind;

pub(super) const KEPT: &str = "all that was saved of it is kept, and it is tried again when plait next starts";

impl Checkpointer {
    /// It runs once its pause is dropped. If it cannot resume, it is defined all the same, and has failed.
    pub(super) fn resume_query(
        &self,
        id: RelationId,
        mut saved: Saved,
        session: &impl Definer,
    ) -> Result<Option<Pause>> {
        let started = catching_panics(|| {
            self.migrate(id, &mut saved, session)?;
            self.start_at_offsets(&saved, session)
        });
        let (mut made, input_position, group_offsets) = match started {
            Ok((made, input_position, group_offsets)) => (made, Ok(input_position), group_offsets),
            Err(error) => (self.start_to_fail(&saved, session)?, Err(error), GroupOffsets::default()),
        };
        let pause = made.pause.take();
        let member = self.enrol_saved(id, &saved, made, session);
        let query = member.query().ok_or_else(|| Error::internal("a view has no query"))?;
        query.set_on_error(saved.definition.on_error.resolve(&saved.definition.base(self.folder.path())));
        // A crash may have come between the checkpoint and its commit.
        member.consumer_groups.commit(&group_offsets, &query.diagnostics);
        let checkpoint = &saved.checkpoint;
        let resumed = catching_panics(|| {
            self.load_checkpoint(&member, query, input_position?, checkpoint, session.coordinator())?;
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

    fn plan_of(&self, saved: &Saved, session: &impl Definer) -> Result<Plan> {
        let file = saved.definition.plan.as_ref().ok_or_else(|| Error::internal("a query has no plan"))?;
        session.link(&StoredPlan::read(file, self.folder.path())?, &saved.definition.renamed_inputs)
    }

    fn start_at_offsets(
        &self,
        saved: &Saved,
        session: &impl Definer,
    ) -> Result<(NewRelation, InputPosition, GroupOffsets)> {
        if saved.checkpoint.has_missed_commits {
            let error = Error::new("it had failed, and the commits that it has missed since are no longer kept");
            return Err(error.help("drop it, and create it again"));
        }
        let plan = self.plan_of(saved, session)?;
        let options = sink_options(saved, self.folder.path())?;
        let name = plan.state_id().piece("standing");
        let file = saved.checkpoint.input_position.as_ref().filter(|file| file.name == name);
        let file = file.ok_or_else(|| Error::internal("the checkpoint is of another plan"))?;
        let mut input_position = InputPosition::read(file.frames(self.folder.path())?, &plan)?;
        let group_offsets = GroupOffsets::of(&plan, input_position.source_offsets());
        let start_mode = match &saved.checkpoint {
            Checkpoint { is_finished: true, .. } => StartMode::Over,
            _ => StartMode::Resumed(input_position.take_source_states()),
        };
        Ok((start(saved, session, options.as_ref(), plan, start_mode)?, input_position, group_offsets))
    }

    /// Starts a query that opens no source, with as much of its plan and its options as can be had.
    fn start_to_fail(&self, saved: &Saved, session: &impl Definer) -> Result<NewRelation> {
        let nowhere = SinkOptions { target: SinkTarget::Blackhole, is_exactly_once: None };
        let options = sink_options(saved, self.folder.path()).unwrap_or(Some(nowhere));
        let start = |plan| start(saved, session, options.as_ref(), plan, StartMode::Over);
        catching_panics(|| start(self.plan_of(saved, session)?))
            .or_else(|_| start(Plan::empty(saved.definition.inferred.schema.clone(), saved.definition.reads.clone())))
    }

    fn load_checkpoint(
        &self,
        member: &DurableRelation,
        query: &Arc<Query>,
        input_position: InputPosition,
        checkpoint: &Checkpoint,
        coordinator: &Coordinator,
    ) -> Result<()> {
        let has_state = input_position.has_started || checkpoint.is_finished;
        // A view may have answered a commit, with no changes, after this query failed.
        let will_answer = |name: &str, commit| {
            let view = member.views.iter().find(|view| view.record.name == name);
            view.and_then(|view| view.entry.collection.as_ref()).is_some_and(|view| !view.has_completed(commit))
        };
        query.stand_at(input_position, checkpoint.commit, will_answer);
        let mut handles = member.state_handles(checkpoint.is_finished);
        let is_saved = |handle: &StateHandle| checkpoint.state.iter().any(|file| file.name == handle.name);
        handles.extend(query.output_state().into_iter().filter(is_saved));
        let shares = checkpoint.shares.iter().flatten().flatten();
        let files: Vec<StateFile> = checkpoint.state.iter().chain(shares).filter(|_| has_state).cloned().collect();
        super::side_by_side(&[true, false], |&is_own| match is_own {
            true if has_state => restore_state(self.folder.path(), Some(query), &handles, &files, coordinator.workers),
            false if query.network().is_some() => {
                let names: Vec<String> = query.state_handles().into_iter().map(|handle| handle.name).collect();
                let files: Vec<StateFile> = files.iter().filter(|file| names.contains(&file.name)).cloned().collect();
                coordinator
                    .ask_followers::<()>(|_| Request::Resume(query.number, query.readings(), files.clone()))
                    .map(drop)
            }
            _ => Ok(()),
        })?;
        let mut views = member.views.iter().filter(|_| !checkpoint.is_finished);
        views.try_for_each(|view| self.catch_up_with(view, query, checkpoint))
    }

    /// Gives a query the changes that a view had after the query's last checkpoint, if it had any.
    fn catch_up_with(&self, view: &DurableRelation, query: &Arc<Query>, checkpoint: &Checkpoint) -> Result<()> {
        let Some((collection, seen)) = view.entry.collection.as_ref().zip(checkpoint.rows_read.get(&view.id)) else {
            let error = Error::new(format!("view `{}` has gone on changing since this query failed", view.record.name));
            return Err(error.help("drop the query, and create it again"));
        };
        let present = view.progress.lock().checkpoint.as_ref().and_then(|saved| saved.state.first().cloned());
        let has_changed = present.is_none_or(|rows| !rows.has_frames_of(seen));
        collection.give_missed(query, has_changed.then_some(|| seen.frames(self.folder.path())))
    }
}

fn sink_options(saved: &Saved, folder: &Path) -> Result<Option<SinkOptions>> {
    let is_sink = saved.definition.kind == Kind::Sink;
    is_sink.then(|| SinkOptions::parse(&saved.definition.sink_options(), &saved.definition.base(folder))).transpose()
}

fn start(
    saved: &Saved,
    session: &impl Definer,
    options: Option<&SinkOptions>,
    plan: Plan,
    start_mode: StartMode,
) -> Result<NewRelation> {
    let sink = options.map(|options| Sink {
        options,
        token: &saved.definition.token,
        pieces: saved.checkpoint.pieces.clone(),
    });
    session.start_query(&saved.definition.name, sink.as_ref(), plan, start_mode)
}
