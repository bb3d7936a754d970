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
use super::shares::capture_shares;
use super::state_files::Capture;
use crate::connector::{GivesUp, Pieces};
use crate::error::{Error, Result};
use crate::exec::Kept;
use crate::runtime::{Place, Query, Version};
use crate::state::files::FileId;

const POLL_TIME: Duration = Duration::from_millis(20);

/// What is to be written of a query's operators and its place in its input.
#[derive(Default)]
struct Captures {
    standing: Option<Capture>,
    state: Vec<Capture>,
}

impl Captures {
    fn of(kept: &[Kept], earlier: &mut impl Iterator<Item = StateFile>) -> Result<Self> {
        Ok(Self {
            standing: None,
            state: kept.iter().map(|kept| Capture::of(kept, earlier.next())).collect::<Result<_>>()?,
        })
    }
}

/// What is to be written of one member.
struct Draft<'a> {
    member: &'a Member,
    checkpoint: Checkpoint,
    version: Version,
    own: Captures,
    /// If outposts have captured their shares of it, where they are in its sources.
    outposts: Option<Vec<Vec<Place>>>,
    /// Gives a sink's pieces once its output is safe.
    sealed: flume::Receiver<Pieces>,
}

impl<'a> Draft<'a> {
    /// Its query must be at rest or, for a table, no commit be under way.
    fn capture(member: &'a Member) -> Result<Self> {
        let earlier = {
            let progress = &mut *member.progress.lock();
            let was_spoilt = std::mem::replace(&mut progress.is_spoilt, true);
            progress.checkpoint.clone().filter(|_| !was_spoilt).unwrap_or_default()
        };
        let is_finished = member.has_finished();
        let spread = member.query().filter(|_| !is_finished).and_then(|query| Some((query.network()?, query)));
        let outposts = spread.map(|(network, query)| capture_shares(network, query, &earlier.shares)).transpose()?;
        let mut kept = member.kept(is_finished);
        kept.extend(
            member
                .query()
                .filter(|_| !is_finished)
                .into_iter()
                .flat_map(Query::output_state)
                .filter(|kept| kept.state.rows() > 0),
        );
        let own = Captures::of(&kept, &mut earlier.state.into_iter())?;
        let (sender, sealed) = flume::bounded(1);
        let staging = member.outbox.as_ref().map(|outbox| outbox.staging.clone());
        let seal = move || {
            let pieces = staging.map_or_else(Pieces::default, |staging| staging.pieces());
            drop(sender.send(pieces));
        };
        match member.query().filter(|_| !is_finished) {
            Some(query) => query.seal(Box::new(seal)),
            None => seal(),
        }
        let publications = |member: &Member| {
            member
                .entry
                .collection
                .as_ref()
                .filter(|_| member.query().is_some())
                .map_or(0, |collection| collection.count())
        };
        let checkpoint = Checkpoint {
            reads_log: member.reads_log() && !is_finished,
            is_finished,
            publications: publications(member),
            publications_read: member.views.iter().map(|view| (view.id, publications(view))).collect(),
            ..Checkpoint::default()
        };
        Ok(Self { member, checkpoint, version: Version::default(), own, outposts, sealed })
    }

    /// No commit may be under way.
    fn note_standing(&mut self, commit: u64) -> Result<()> {
        self.checkpoint.commit = commit;
        if let Some(query) = self.member.query() {
            let mut standing = query.standing();
            self.outposts.iter_mut().for_each(|places| standing.unite(std::mem::take(places)));
            (self.own.standing, self.version) = (Some(Capture::of_standing(standing, &query.plan)?), query.version());
        }
        Ok(())
    }

    fn await_seal(&mut self, gives_up: GivesUp) -> Result<()> {
        let pieces = loop {
            match self.sealed.recv_timeout(POLL_TIME) {
                Ok(sealed) => break sealed,
                Err(flume::RecvTimeoutError::Timeout) if !gives_up() && self.member.is_live() => {}
                Err(_) => return Err(Error::interrupted()),
            }
        };
        self.checkpoint.pieces = pieces;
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
        // A commit changes a query that is at rest only by what it leaves in its inbox.
        let for_tables = queries().next().is_none().then(|| self.clock.lock());
        let mut drafts: Vec<Draft> = members.iter().map(|member| Draft::capture(member)).collect::<Result<_>>()?;
        let now = for_tables.unwrap_or_else(|| self.clock.lock());
        drafts.iter_mut().try_for_each(|draft| draft.note_standing(now.logged))?;
        drop(now);
        // A query that stops drops its state, and some of it may have been gone already.
        let is_whole = |draft: &Draft| {
            draft.checkpoint.is_finished || !draft.member.query().is_some_and(|query| query.is_stopping())
        };
        check().and_then(|()| if drafts.iter().all(is_whole) { Ok(drafts) } else { Err(Error::interrupted()) })
    }

    /// Gives the files of the standing and of the state.
    fn write_all(
        &self,
        captures: Captures,
        new_files: &mut Vec<FileId>,
    ) -> Result<(Option<StateFile>, Vec<StateFile>)> {
        let mut write =
            |capture: Capture| capture.write(self.folder.path(), || *new_files.push_mut(self.folder.new_file()));
        Ok((
            captures.standing.map(&mut write).transpose()?,
            captures.state.into_iter().map(write).collect::<Result<_>>()?,
        ))
    }

    fn write(&self, mut drafts: Vec<Draft>) -> Result<()> {
        let mut new_files = Vec::new();
        let written: Result<()> =
            drafts.iter_mut().try_for_each(|Draft { member, checkpoint, own, outposts, .. }| {
                if let Some((network, query)) =
                    member.query().filter(|_| outposts.is_some()).and_then(|query| Some((query.network()?, query)))
                {
                    checkpoint.shares = self.write_shares(network, query, &mut new_files)?;
                }
                (checkpoint.standing, checkpoint.state) = self.write_all(std::mem::take(own), &mut new_files)?;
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
