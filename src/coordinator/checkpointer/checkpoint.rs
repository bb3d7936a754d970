//! Captures one table or query, and writes that while it goes on.

use std::sync::Arc;
use std::time::Duration;

use super::relation::DurableRelation;
use crate::cluster::shares::{capture_shares, write_shares};
use crate::common::error::{Error, Result};
use crate::connector::{GroupOffsets, Pieces};
use crate::dataflow::{InputCount, Query, SourceState};
use crate::exec::StateHandle;
use crate::persist::{Capture, Checkpoint, StateWriter};

/// A checkpoint that has yet to be written.
pub(super) struct Draft {
    pub member: Arc<DurableRelation>,
    pub checkpoint: Checkpoint,
    pub version: InputCount,
    pub group_offsets: GroupOffsets,
    input_position: Option<Capture>,
    state: Vec<Capture>,
    /// If followers have captured their shares of it, where they are in its sources.
    followers: Option<Vec<Vec<SourceState>>>,
    /// Gives a sink's pieces once its output is safe.
    sealed: flume::Receiver<Pieces>,
}

impl Draft {
    /// Its query must be at rest or, for a table, no commit be under way. `may_share` is as for a [`Capture`].
    pub(super) fn capture(member: &Arc<DurableRelation>, may_share: bool) -> Result<Self> {
        let earlier = {
            let progress = &mut *member.progress.lock();
            let was_spoilt = std::mem::replace(&mut progress.is_spoilt, true);
            progress.checkpoint.clone().filter(|_| !was_spoilt).unwrap_or_default()
        };
        let is_finished = member.has_finished();
        let query = member.query().filter(|_| !is_finished);
        let spread = query.and_then(|query| Some((query.network()?, query)));
        let followers = spread.map(|(network, query)| capture_shares(network, query, &earlier.shares)).transpose()?;
        let capture = |handle: &StateHandle| {
            Capture::of(handle, earlier.state.iter().find(|file| file.name == handle.name).cloned(), may_share)
        };
        let mut handles = member.state_handles(is_finished);
        handles.extend(query.into_iter().flat_map(Query::output_state).filter(|handle| handle.state.rows() > 0));
        let state = handles.iter().map(capture).collect::<Result<_>>()?;
        let (sender, sealed) = flume::bounded(1);
        let staging = member.outbox.as_ref().map(|outbox| outbox.staging.clone());
        let seal = move || {
            let pieces = staging.map_or_else(Pieces::default, |staging| staging.pieces());
            drop(sender.send(pieces));
        };
        match query {
            Some(query) => query.seal(Box::new(seal)),
            None => seal(),
        }
        let checkpoint = Checkpoint::new(member.reads_log() && !is_finished, is_finished);
        let member = member.clone();
        Ok(Self {
            member,
            checkpoint,
            version: InputCount::default(),
            group_offsets: GroupOffsets::default(),
            input_position: None,
            state,
            followers,
            sealed,
        })
    }

    /// No commit may be under way.
    pub(super) fn note_position(&mut self, commit: u64, may_share: bool) -> Result<()> {
        self.checkpoint.commit = commit;
        let Some(query) = self.member.query() else { return Ok(()) };
        let mut input_position = query.input_position();
        if let Some(source_states) = &mut self.followers {
            input_position.unite(std::mem::take(source_states));
        }
        self.group_offsets = GroupOffsets::of(&query.plan, input_position.source_offsets());
        let name = query.plan.state_id().piece("standing");
        self.input_position = Some(Capture::whole(name, input_position.into_frames()?, may_share));
        self.version = query.version();
        Ok(())
    }

    /// A query that stops drops its state, and some of it may have been gone already.
    pub(super) fn check_whole(&self) -> Result<()> {
        match self.member.query() {
            Some(query) if !self.checkpoint.is_finished && query.is_stopping() => Err(Error::interrupted()),
            _ => Ok(()),
        }
    }

    /// About how many it has to write.
    pub(super) fn rows(&self) -> usize {
        self.state.iter().map(|capture| capture.rows).sum()
    }

    /// Whether a sink's output so far is safe. It says so once.
    pub(super) fn is_sealed(&mut self, patience: Duration) -> Result<bool> {
        self.checkpoint.pieces = match self.sealed.recv_timeout(patience) {
            Ok(sealed) => sealed,
            Err(flume::RecvTimeoutError::Timeout) => return Ok(false),
            Err(flume::RecvTimeoutError::Disconnected) => return Err(Error::interrupted()),
        };
        Ok(true)
    }

    pub(super) fn write(&mut self, writer: &mut StateWriter) -> Result<()> {
        if let Some(query) = self.member.query().filter(|_| self.followers.is_some())
            && let Some(network) = query.network()
        {
            self.checkpoint.shares = write_shares(network, query, writer)?;
        }
        self.checkpoint.input_position = self.input_position.take().map(|capture| writer.write(capture)).transpose()?;
        self.checkpoint.state = self.state.drain(..).map(|capture| writer.write(capture)).collect::<Result<_>>()?;
        Ok(())
    }
}
