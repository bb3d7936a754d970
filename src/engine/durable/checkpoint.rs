//! Takes one checkpoint of a group.
//!
//! Its queries pause only for their state to be captured. That is written while they go on. The manifest then makes
//! the checkpoint count.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Keeper;
use super::manifest::{Checkpoint, StateFile};
use super::member::Member;
use crate::connector::{GivesUp, Pieces};
use crate::error::{Error, Result};
use crate::exec::Kept;
use crate::runtime::Query;
use crate::state::files::{Extent, FileId, append_frames};
use crate::state::{Frames, frames_of};

const POLL_TIME: Duration = Duration::from_millis(20);

/// What is to be written of one piece of state.
struct Capture {
    shape: String,
    /// The file that the frames are added to, unless they are the whole state.
    earlier: Option<StateFile>,
    /// `None` if nothing has changed.
    frames: Option<Frames>,
}

impl Capture {
    fn of(Kept { shape, state }: &Kept, earlier: Option<StateFile>) -> Result<Self> {
        let (rows, unsaved) = (state.rows() as u64, state.unsaved());
        // A file is begun afresh once most of it is out of date, or it is in too many pieces to be read quickly.
        let is_lean = |(earlier, unsaved): &(StateFile, usize)| {
            earlier.shape == *shape
                && earlier.extent.rows + *unsaved as u64 <= 3 * rows + 1000
                && earlier.extent.frames <= rows / 64 + 1000
        };
        let (earlier, unsaved) = earlier.zip(unsaved).filter(is_lean).unzip();
        let frames = (unsaved != Some(0)).then(|| state.capture(earlier.is_none())).transpose()?;
        Ok(Self { shape: shape.clone(), earlier, frames })
    }
}

/// What a sink gives once its output is safe: its pieces, and its writer's state.
type Sealed = (Pieces, Option<Result<Capture>>);

/// What is to be written of one member.
struct Draft<'a> {
    member: &'a Member,
    checkpoint: Checkpoint,
    version: (u64, usize),
    standing: Option<Frames>,
    state: Vec<Capture>,
    sealed: flume::Receiver<Sealed>,
}

impl<'a> Draft<'a> {
    /// Its query must be at rest or, for a table, no commit be under way.
    fn capture(member: &'a Member) -> Result<Self> {
        let earlier = {
            let progress = &mut *member.progress.lock();
            let was_spoilt = std::mem::replace(&mut progress.is_spoilt, true);
            progress.checkpoint.as_ref().filter(|_| !was_spoilt).map_or_else(Vec::new, |saved| saved.state.clone())
        };
        let (is_finished, mut earlier) = (member.has_finished(), earlier.into_iter());
        let state =
            member.kept(is_finished).iter().map(|kept| Capture::of(kept, earlier.next())).collect::<Result<_>>()?;
        let (sender, sealed) = flume::bounded(1);
        let staging = member.outbox.as_ref().map(|outbox| outbox.staging.clone());
        let (writer_state, earlier) = (member.writer_state.clone().filter(|_| !is_finished), earlier.next());
        let seal = move || {
            let pieces = staging.map_or_else(Pieces::default, |staging| staging.pieces());
            drop(sender.send((pieces, writer_state.map(|kept| Capture::of(&kept, earlier)))));
        };
        match member.query().filter(|_| !is_finished) {
            Some(query) => query.seal(Box::new(seal)),
            None => seal(),
        }
        let publications = |member: &Member| {
            member.entry.feed.as_ref().filter(|_| member.query().is_some()).map_or(0, |feed| feed.publications())
        };
        let checkpoint = Checkpoint {
            reads_log: member.reads_log() && !is_finished,
            is_finished,
            publications: publications(member),
            publications_read: member.views.iter().map(|view| (view.id, publications(view))).collect(),
            ..Checkpoint::default()
        };
        Ok(Self { member, checkpoint, version: (0, 0), standing: None, state, sealed })
    }

    /// No commit may be under way.
    fn note_standing(&mut self, commit: u64) -> Result<()> {
        self.checkpoint.commit = commit;
        if let Some(query) = self.member.query() {
            (self.standing, self.version) = (Some(frames_of(query.standing()?)), query.version());
        }
        Ok(())
    }

    fn await_seal(&mut self, gives_up: GivesUp) -> Result<()> {
        let (pieces, writer_state) = loop {
            match self.sealed.recv_timeout(POLL_TIME) {
                Ok(sealed) => break sealed,
                Err(flume::RecvTimeoutError::Timeout) if !gives_up() && self.member.is_live() => {}
                Err(_) => return Err(Error::interrupted()),
            }
        };
        self.checkpoint.pieces = pieces;
        self.state.extend(writer_state.transpose()?);
        Ok(())
    }
}

impl Keeper {
    /// The group must have been claimed. It is interrupted if a member stops meanwhile, or `gives_up` says so.
    pub(super) fn checkpoint(&self, group: &[Arc<Member>], gives_up: GivesUp) -> Result<()> {
        let (log_end, saved) = (self.log_end(), || group.iter().filter(|member| member.is_table() || member.is_live()));
        if saved().any(|member| member.has_changed(log_end)) {
            let mut drafts = self.capture(&saved().map(|member| &**member).collect::<Vec<_>>(), gives_up)?;
            drafts.iter_mut().try_for_each(|draft| draft.await_seal(gives_up))?;
            self.write(drafts).map_err(|error| error.context("a checkpoint failed, and the last one still holds"))?;
        }
        Ok(())
    }

    fn capture<'a>(&self, members: &[&'a Member], gives_up: GivesUp) -> Result<Vec<Draft<'a>>> {
        let queries = || members.iter().filter_map(|member| member.query());
        let _pauses: Vec<_> = queries().map(Query::pause).collect();
        let check = || {
            (members.iter().all(|member| member.is_table() || member.is_live()))
                .then_some(())
                .ok_or_else(Error::interrupted)
        };
        for query in queries() {
            while !query.wait_for(POLL_TIME, Query::is_at_rest) {
                check().and_then(|()| if gives_up() { Err(Error::interrupted()) } else { Ok(()) })?;
            }
        }
        // A commit changes a table at once, and a query that is at rest only by what it leaves in its inbox.
        let for_tables = queries().next().is_none().then(|| self.commits.lock());
        let mut drafts: Vec<Draft> = members.iter().map(|member| Draft::capture(member)).collect::<Result<_>>()?;
        let commits = for_tables.unwrap_or_else(|| self.commits.lock());
        drafts.iter_mut().try_for_each(|draft| draft.note_standing(commits.last))?;
        drop(commits);
        // A query that stops drops its state, and some of it may have been gone already.
        let is_whole = |draft: &Draft| {
            draft.checkpoint.is_finished || !draft.member.query().is_some_and(|query| query.is_stopping())
        };
        check().and_then(|()| if drafts.iter().all(is_whole) { Ok(drafts) } else { Err(Error::interrupted()) })
    }

    fn write_state(
        &self,
        Capture { shape, earlier, frames }: Capture,
        new_files: &mut Vec<FileId>,
    ) -> Result<StateFile> {
        let state = earlier.unwrap_or_else(|| StateFile {
            shape,
            file: *new_files.push_mut(self.folder.new_file()),
            extent: Extent::default(),
        });
        let extent = frames.map_or(Ok(state.extent), |frames| {
            append_frames(&self.folder.state_file(state.file), state.extent, frames)
        })?;
        Ok(StateFile { extent, ..state })
    }

    fn write(&self, mut drafts: Vec<Draft>) -> Result<()> {
        let mut new_files = Vec::new();
        let written = drafts.iter_mut().try_for_each(|Draft { checkpoint, standing, state, .. }| {
            let standing =
                standing.take().map(|frames| Capture { shape: "standing".into(), earlier: None, frames: Some(frames) });
            checkpoint.standing = standing.map(|standing| self.write_state(standing, &mut new_files)).transpose()?;
            checkpoint.state =
                state.drain(..).map(|capture| self.write_state(capture, &mut new_files)).collect::<Result<_>>()?;
            Ok(())
        });
        written.inspect_err(|_| self.folder.remove(new_files.iter().copied()))?;
        self.save(&new_files, drafts.iter().map(|draft| (draft.member, draft.checkpoint.clone())))?;
        for Draft { member, checkpoint, version, .. } in drafts {
            let progress = &mut *member.progress.lock();
            (progress.checkpoint, progress.version, progress.is_spoilt) = (Some(checkpoint), version, false);
            member.query().inspect(|query| _ = query.checkpoints.fetch_add(1, Relaxed));
        }
        Ok(())
    }
}
