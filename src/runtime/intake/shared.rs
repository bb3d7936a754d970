//! The intake's part in a shared join: a host's epochs can be taken back, and a member's come from its tap.

use std::sync::Arc;

use super::{Claim, EPOCHS_IN_FLIGHT, Inlet, Intake, Place};
use crate::connector::Journal;
use crate::error::Result;
use crate::exec::Closing;
use crate::plan::Track;
use crate::runtime::sharing::Membership;
use crate::time::{Reading, Time};

/// A bad value is an error only for the queries that read its column. So a host whose members read different ones
/// does not fail on bad input. It *breaks*: the open epoch never closes, and other hosts go on from its start.
pub(super) struct Hosting {
    journal: Arc<Journal>,
    can_break: bool,
    is_broken: bool,
    /// Those that are being cut or decoded.
    pieces: usize,
    /// If it can break, where the open epoch's first piece was cut.
    way_back: Option<Vec<Place>>,
}

impl Hosting {
    pub(super) fn begin_piece(&mut self) {
        self.pieces += 1;
    }

    pub(super) fn keeps_epoch_open(&self) -> bool {
        self.pieces > 0 || self.is_broken
    }
}

impl Intake {
    pub(in crate::runtime) fn host(&mut self, journal: &Arc<Journal>, can_break: bool) {
        self.hosting =
            Some(Hosting { journal: journal.clone(), can_break, is_broken: false, pieces: 0, way_back: None });
    }

    pub(in crate::runtime) fn is_broken(&self) -> bool {
        self.hosting.as_ref().is_some_and(|hosting| hosting.is_broken)
    }

    pub(super) fn keep_way_back(&mut self) {
        if self.hosting.as_ref().is_some_and(|hosting| hosting.can_break && hosting.way_back.is_none()) {
            let places = self.places();
            self.hosting.iter_mut().for_each(|hosting| hosting.way_back = Some(places.clone()));
        }
    }

    pub(super) fn places_before_break(&self) -> Option<Vec<Place>> {
        self.hosting.as_ref().filter(|hosting| hosting.is_broken)?.way_back.clone()
    }

    /// Takes the outcome of reading a piece, and gives the query's error.
    pub(in crate::runtime) fn end_piece(&mut self, outcome: Result<()>) -> Result<()> {
        let Some(hosting) = &mut self.hosting else { return outcome };
        // The epoch of a host that fails must not close either.
        hosting.pieces -= usize::from(outcome.is_ok());
        hosting.is_broken |= outcome.is_err() && hosting.can_break;
        if hosting.can_break { Ok(()) } else { outcome }
    }

    /// As an epoch closes.
    pub(super) fn tell_members(&mut self, commit: Option<u64>) {
        let Some(hosting) = &mut self.hosting else { return };
        hosting.way_back = None;
        hosting.journal.pass_on_skips();
        self.time.timeline.note(self.epoch, commit.map(|commit| (Track::Commits, Reading::at(commit as Time))));
    }

    /// Lets go of its sources. Gives the membership that this one replaces.
    pub(in crate::runtime) fn enrol(&mut self, membership: Membership) -> Option<Membership> {
        self.inlets.iter_mut().for_each(|inlet| *inlet = Inlet::Hosted);
        self.membership.replace(membership)
    }

    /// A member that is paused goes on, since its host is paused too and must be rid of its results. Its inbox has the
    /// commits that the host has yet to pass on, for which its readers may be waiting.
    pub(super) fn claim_results(&mut self, may_deliver: bool, may_read: bool) -> Claim {
        let is_wanted = may_read || may_deliver && (self.pause.0 > 0 || !self.inbox.is_empty());
        let has_room = self.epoch < self.completed.saturating_add(EPOCHS_IN_FLIGHT);
        let Some(Membership { tap, .. }) = self.membership.as_ref().filter(|_| is_wanted && has_room) else {
            return Claim::Idle(None);
        };
        let (epoch, tap) = (self.epoch, tap.clone());
        let (mut parts, closing) = tap.take();
        if parts.is_empty() && closing.is_none() {
            return Claim::Idle(None);
        }
        for part in &mut parts {
            self.sequence += 1;
            part.sequence = self.sequence;
        }
        if let Some(Closing { readings, commit }) = closing {
            let readings = tap.join.sources.iter().copied().zip(readings.iter().copied());
            let clocks = self.time.read_clocks(false);
            self.time.note_readings((epoch, self.completed), clocks, readings.collect(), &[]);
            self.commits.extend(commit.map(|commit| (epoch, commit)));
            self.inbox.retain(|delivery| delivery.commit > commit);
            self.epoch += 1;
        }
        Claim::Results { epoch, tap, parts }
    }
}
