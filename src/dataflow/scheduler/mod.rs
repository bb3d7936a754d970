//! Cuts a query's input into epochs, and hands it to the workers a piece at a time.
//!
//! Tables in files and topics are read first. Streams are then read side by side, whichever is least far along
//! going next, unless another has waited too long. Of those that have an event time, only the earliest is read.
//! A commit never shares an epoch with those, and is never divided.

mod delivery;
mod inlet;
mod rounds;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::clock::FIRST_EPOCH;
use super::limits::EpochLimits;
use super::timekeeper::Timekeeper;
use crate::common::error::Result;
use crate::connector::{MAX_PIECE_ROWS, Next, SavedClock, Source, SourceOffset, Tether};
use crate::repr::change::{ChangeBatch, Epoch};
use crate::state::{Transition, Version};
pub(super) use delivery::Delivery;
pub(super) use inlet::Inlet;
use inlet::SourceReader;
use rounds::Rounds;

/// One epoch is decoded while the one before it is joined.
const EPOCHS_IN_FLIGHT: Epoch = 2;

/// Where a source is to go on from. Files and topics that have not ended have an offset.
pub type SourceState = (Option<SourceOffset>, Option<SavedClock>);

pub(super) enum Claim {
    Read {
        source: usize,
        epoch: Epoch,
        sequence: u64,
        reader: Box<dyn Source>,
    },
    Deliver {
        epoch: Epoch,
        delivery: Box<Delivery>,
    },
    /// Another worker is cutting a piece from the only source that has one.
    Busy,
    /// There is nothing to do until this time, or until the query is woken.
    Idle(Option<Instant>),
}

pub(super) struct EpochScheduler {
    pub time: Timekeeper,
    limits: EpochLimits,
    /// How many want it paused and, as of the first, which sources the operators had been told are over.
    pause: (usize, Vec<bool>),
    /// How far the sink was when last asked.
    completed: Epoch,
    inlets: Vec<Inlet>,
    pub inbox: VecDeque<Delivery>,
    delivered: usize,
    /// Those of them that brought nothing, as the one that a resumed query starts with does.
    delivered_empty: usize,
    /// The open epoch.
    epoch: Epoch,
    rows: usize,
    bytes: usize,
    /// When the open epoch got its first piece.
    opened: Option<Instant>,
    holds_tables: bool,
    sequence: u64,
    /// The epochs of the commits that have not passed the sink.
    commits: VecDeque<(Epoch, u64)>,
    /// If it runs on several nodes.
    rounds: Option<Rounds>,
}

impl EpochScheduler {
    /// It starts paused. The first delivery holds the rows that tables and views start with.
    pub(super) fn new(inlets: Vec<Inlet>, first: Delivery, time: Timekeeper, limits: EpochLimits) -> Self {
        let mut scheduler = Self {
            time,
            limits,
            pause: (1, vec![false; inlets.len()]),
            completed: 0,
            inlets,
            inbox: VecDeque::new(),
            delivered: 0,
            delivered_empty: 0,
            epoch: 0,
            rows: 0,
            bytes: 0,
            opened: None,
            holds_tables: false,
            sequence: 0,
            commits: VecDeque::new(),
            rounds: None,
        };
        if scheduler.has_collections() {
            scheduler.inbox.push_back(Delivery { is_first: true, ..first });
        }
        scheduler
    }

    pub(super) fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(super) fn epochs_opened(&self) -> Epoch {
        self.epoch + Epoch::from(self.opened.is_some())
    }

    /// The epochs that may have changed its query. Where only deliveries can, the empty one after a restart does not count.
    pub(super) fn epochs_with_news(&self, goes_by_time: bool) -> Epoch {
        if goes_by_time || self.has_readers() {
            self.epochs_opened()
        } else {
            (self.delivered - self.delivered_empty) as Epoch
        }
    }

    /// Closes the open epoch, and opens no other until it is resumed.
    pub(super) fn pause(&mut self) {
        self.pause = (self.pause.0 + 1, (0..self.inlets.len()).map(|source| self.is_over(source)).collect());
        self.close_epoch();
    }

    pub(super) fn is_paused(&self) -> bool {
        self.pause.0 > 0
    }

    pub(super) fn resume(&mut self) {
        self.pause.0 -= 1;
    }

    /// Whether the query is on its way to its end, which no pause can stop.
    pub(super) fn is_ending(&self) -> bool {
        (0..self.inlets.len()).all(|source| self.is_over(source))
    }

    pub(super) fn is_between_epochs(&self) -> bool {
        self.opened.is_none() && self.rounds.as_ref().is_none_or(|rounds| rounds.closed_by_any <= self.epoch)
    }

    /// By source. No piece may be being cut or decoded.
    pub(super) fn source_states(&self) -> Vec<SourceState> {
        let place = |(source, inlet): (usize, &Inlet)| match inlet {
            Inlet::Reader(reader) => {
                (reader.source.as_ref().map(|reader| reader.source_offset()), self.time.watermarks.save(source))
            }
            Inlet::Collection { .. } => (None, self.time.watermarks.save(source)),
        };
        self.inlets.iter().enumerate().map(place).collect()
    }

    fn unfinished_readers(&self) -> impl Iterator<Item = (usize, &SourceReader)> {
        self.inlets.iter().enumerate().filter_map(|(source, inlet)| match inlet {
            Inlet::Reader(reader) if reader.progress < 1.0 => Some((source, reader)),
            _ => None,
        })
    }

    fn has_readers(&self) -> bool {
        self.inlets.iter().any(|inlet| matches!(inlet, Inlet::Reader(_)))
    }

    pub(super) fn has_collections(&self) -> bool {
        self.inlets.iter().any(|inlet| matches!(inlet, Inlet::Collection { .. }))
    }

    pub(super) fn is_reading_tables(&self) -> bool {
        self.has_tables_to_read() || self.rounds.as_ref().is_some_and(|rounds| rounds.reads_tables)
    }

    fn has_tables_to_read(&self) -> bool {
        self.unfinished_readers().any(|(_, reader)| reader.is_table)
    }

    /// Whether an epoch is needed though there are no rows.
    fn has_news(&self) -> bool {
        self.rounds
            .as_ref()
            .map_or_else(|| self.time.has_news(), |rounds| self.time.is_due() || self.has_more_to_report(rounds))
    }

    /// `completed` is how far the sink is, and epochs count as in flight from `first_in_flight` on. What may not be
    /// handed out is held back. The clock's epochs before `unobserved` need not be shown.
    pub(super) fn claim(
        &mut self,
        (completed, first_in_flight): (Epoch, Epoch),
        may_deliver: bool,
        may_read: bool,
        unobserved: Epoch,
    ) -> Result<Claim> {
        let (now, tables_first) = (Instant::now(), self.is_reading_tables());
        self.completed = completed;
        let end = first_in_flight.saturating_add(EPOCHS_IN_FLIGHT);
        self.keep_up_with_peers(may_read || may_deliver && !self.inbox.is_empty());
        if self.pause.0 > 0 {
            self.close_epoch();
            return Ok(Claim::Idle(None));
        }
        let idle_at = self.inbox.is_empty().then(|| self.time.found_no_inserts(now)).flatten();
        self.note_ends();
        if self.has_news() && self.opened.is_none() && self.epoch < end {
            (self.opened, self.holds_tables) = (Some(now), tables_first);
        }
        // More commits may join a small one while the epoch before it is worked out.
        let gathers = |delivery: &Delivery| {
            self.epoch > completed && unobserved > 0 && self.takes_only_commits() && delivery.is_small_commit()
        };
        let has_delivery =
            may_deliver && !tables_first && self.inbox.front().is_some_and(|next| self.is_due(next) && !gathers(next));
        let is_full = self.rows + MAX_PIECE_ROWS > self.limits.rows
            || self.bytes >= self.limits.bytes
            || self.opened.is_some_and(|opened| now - opened >= self.limits.time);
        let must_close = has_delivery || is_full || self.holds_tables != tables_first;
        if must_close {
            self.close_epoch();
        }
        if self.epoch >= end {
            return Ok(Claim::Idle(None));
        }
        if let Some(mut delivery) = self.inbox.pop_front_if(|_| has_delivery) {
            self.coalesce(&mut delivery, unobserved)?;
            for (_, reader) in self.unfinished_readers().filter(|(source, _)| delivery.stops.contains(source)) {
                if let Some(tether) = &reader.tether {
                    tether.pass_stop();
                }
            }
            for (_, changes) in &mut delivery.parts {
                self.sequence += 1;
                changes.sequence = self.sequence;
            }
            delivery.sequence = self.sequence;
            self.sequence += delivery.unread.iter().map(|(_, unread)| unread.changes() as u64).sum::<u64>();
            self.time.screen(&mut delivery)?;
            self.note_ends();
            if let Some(time) = delivery.logged {
                self.time.uptime.pass(time);
            }
            self.note_close(Some(&delivery));
            self.commits.extend(delivery.commit.map(|commit| (self.epoch, commit)));
            self.epoch += 1;
            self.delivered += 1;
            self.delivered_empty += usize::from(delivery.commit == Some(FIRST_EPOCH) && delivery.is_empty());
            return Ok(Claim::Deliver { epoch: self.epoch - 1, delivery: Box::new(delivery) });
        }
        let is_loading = self.limits.loads_first
            && !tables_first
            && self.inbox.front().is_some_and(|next| next.is_first && next.stops.is_empty());
        let in_step = if may_read && !is_loading { self.readers_in_step(tables_first) } else { Vec::new() };
        let eligible = || in_step.iter().copied();
        let ready =
            eligible().filter(|(_, reader)| reader.is_ready(now)).map(|(source, reader)| (source, reader.rank(now)));
        Ok(match ready.min_by(|(_, a), (_, b)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))) {
            Some((source, _)) => self.take_reader(source, now, tables_first),
            None if eligible().any(|(_, reader)| reader.source.is_none()) => Claim::Busy,
            None => {
                let wake_at = eligible().filter_map(|(_, reader)| reader.not_before).min();
                if !self.limits.lingers || may_read && completed >= self.epoch {
                    self.close_epoch();
                }
                Claim::Idle([wake_at, idle_at, self.time.wake_at(now)].into_iter().flatten().min())
            }
        })
    }

    fn takes_only_commits(&self) -> bool {
        !self.has_readers() && self.can_coalesce()
    }

    fn can_coalesce(&self) -> bool {
        !self.time.goes_by_time() && self.rounds.is_none()
    }

    /// Whether the workers have nothing to do once the epochs before `frontier` are complete.
    pub(super) fn is_idle_at(&self, frontier: Epoch) -> bool {
        self.takes_only_commits() && self.inbox.is_empty() && self.epochs_opened() == frontier && !self.is_ending()
    }

    /// Adds the small commits that wait behind one. An epoch has a fixed cost, which a busy view then pays less often.
    fn coalesce(&mut self, delivery: &mut Delivery, unobserved: Epoch) -> Result<()> {
        if !self.can_coalesce() {
            return Ok(());
        }
        while delivery.is_small_commit()
            && let Some(next) = self.inbox.pop_front_if(|next| {
                next.is_small_commit() && next.commit <= Some(unobserved) && delivery.can_extend(next)
            })
        {
            delivery.commit = next.commit;
            delivery.extend(next)?;
            self.delivered += 1;
        }
        Ok(())
    }

    fn is_due(&self, delivery: &Delivery) -> bool {
        let is_stopped = |reader: &SourceReader| {
            reader.source.is_some() && reader.tether.as_ref().is_none_or(|own| own.is_stopped())
        };
        delivery.awaiting.is_empty()
            && self.unfinished_readers().all(|(source, reader)| !delivery.stops.contains(&source) || is_stopped(reader))
    }

    pub(super) fn has_stop(&self, source: usize) -> bool {
        self.inbox.iter().any(|delivery| delivery.stops.contains(&source))
    }

    /// The tables' readers or the streams', less those that are ahead of another by the same measure.
    fn readers_in_step(&self, tables: bool) -> Vec<(usize, &SourceReader)> {
        let readers = self.unfinished_readers().filter(|(_, reader)| reader.is_table == tables);
        let readers: Vec<_> = readers
            .map(|(source, reader)| {
                (source, reader, self.time.position(source, (!reader.is_idle).then_some(reader.rows)))
            })
            .collect();
        let is_ahead = |(measure, own)| {
            readers.iter().flat_map(|(.., place)| *place).any(|other| other.0 == measure && other.1 < own)
        };
        readers
            .iter()
            .filter(|(source, _, place)| !place.is_some_and(is_ahead) || self.has_stop(*source))
            .filter(|(source, _, place)| tables || !place.is_some_and(|place| self.is_ahead_of_peers(*source, place)))
            .map(|&(source, reader, _)| (source, reader))
            .collect()
    }

    fn note_ends(&mut self) {
        for source in 0..self.inlets.len() {
            if self.has_ended(source) {
                self.time.end(source);
            }
        }
    }

    fn take_reader(&mut self, source: usize, now: Instant, is_table: bool) -> Claim {
        let Inlet::Reader(SourceReader { source: slot, .. }) = &mut self.inlets[source] else { return Claim::Busy };
        let Some(reader) = slot.take() else { return Claim::Busy };
        // Room is set aside for the largest piece, until its real size is known.
        self.rows += MAX_PIECE_ROWS;
        self.opened.get_or_insert(now);
        self.holds_tables = is_table;
        self.sequence += 1;
        Claim::Read { source, epoch: self.epoch, sequence: self.sequence, reader }
    }

    /// Takes back a source from which `next` was cut for `epoch`.
    pub(super) fn return_reader(&mut self, source: usize, epoch: Epoch, reader: Box<dyn Source>, next: &Next) {
        let (rows, bytes) = if let Next::Piece(piece) = next { (piece.rows, piece.bytes) } else { (0, 0) };
        if epoch == self.epoch {
            (self.rows, self.bytes) = (self.rows - MAX_PIECE_ROWS + rows, self.bytes + bytes);
        }
        if let Inlet::Reader(slot) = &mut self.inlets[source] {
            slot.progress = if matches!(next, Next::End) { 1.0 } else { reader.progress() };
            slot.rows += rows;
            slot.not_before = if let Next::NotBefore(time) = next { Some(*time) } else { None };
            (slot.is_idle, slot.served) = (matches!(next, Next::Idle), Instant::now());
            slot.is_table &= !slot
                .loaded_by
                .zip(slot.tether.as_ref())
                .is_some_and(|(question, tether)| tether.has_answered(question));
            slot.source = (slot.progress < 1.0).then_some(reader);
        }
    }

    fn note_close(&mut self, delivery: Option<&Delivery>) {
        let is_replaying = self.time.has_yet_to_catch_up()
            && delivery.into_iter().chain(&self.inbox).any(|next| next.logged.is_some());
        match self.rounds {
            Some(_) => self.report_close(is_replaying),
            None => self.time.note(self.epoch, self.completed, is_replaying),
        }
    }

    fn close_epoch(&mut self) {
        if self.opened.take().is_some() {
            self.note_close(None);
            (self.epoch, self.rows, self.bytes) = (self.epoch + 1, 0, 0);
        }
    }

    /// Whether the operators may be told that a source has ended.
    pub(super) fn is_over(&self, source: usize) -> bool {
        // The centre alone holds the operators back while it is paused. A follower could not be told when to let go.
        let is_held = self.pause.0 > 0 && self.rounds.as_ref().is_none_or(Rounds::is_centre);
        if is_held { self.pause.1[source] } else { self.has_ended_everywhere(source) && self.time.lets_end(source) }
    }

    fn has_ended_everywhere(&self, source: usize) -> bool {
        self.rounds.as_ref().map_or_else(|| self.has_ended(source), |rounds| rounds.ended.contains(&source))
    }

    /// The operators may be told that no more rows will come for the epochs before this one.
    pub(super) fn released(&self) -> Epoch {
        self.rounds.as_ref().map_or(self.epoch, |rounds| rounds.closed_by_all)
    }

    /// Whether nothing more will be claimed from a source.
    pub(super) fn has_ended(&self, source: usize) -> bool {
        match &self.inlets[source] {
            Inlet::Reader(reader) => reader.progress >= 1.0,
            Inlet::Collection { has_ended } => {
                *has_ended && !self.inbox.iter().any(|delivery| delivery.has_changes_of(source))
            }
        }
    }

    /// Of the sources that have no end.
    pub(super) fn endless_tethers(&self) -> impl Iterator<Item = &Arc<Tether>> {
        self.unfinished_readers().filter_map(|(_, reader)| reader.endless_tether())
    }

    /// How many deliveries there have been, those still waiting included.
    pub(super) fn deliveries(&self) -> usize {
        self.delivered + self.inbox.len()
    }

    /// The epoch before which the finite sources and this many deliveries lie, once they have been taken in.
    /// There is none if all sources have ended, since the result is then complete only when the query is.
    pub(super) fn epoch_after(&self, deliveries: usize) -> Option<Epoch> {
        let is_taken_in = self.delivered >= deliveries
            && self.unfinished_readers().all(|(_, reader)| reader.endless_tether().is_some());
        let is_open =
            self.time.follows_clock || (0..self.inlets.len()).any(|source| !self.has_ended_everywhere(source));
        (is_taken_in && is_open).then_some(self.epoch + Epoch::from(self.opened.is_some() || self.has_news()))
    }

    /// How far along its finite sources are, if it has any.
    pub(super) fn progress(&self) -> Option<f64> {
        let shares: Vec<f64> = self
            .inlets
            .iter()
            .filter_map(|inlet| if let Inlet::Reader(reader) = inlet { Some(reader) } else { None })
            .filter(|reader| reader.endless_tether().is_none())
            .map(|reader| reader.progress)
            .collect();
        (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64)
    }

    /// Says which of the clock's epochs the first delivery is as of. Tells whether there is one.
    pub(super) fn start_at(&mut self, epoch: Epoch, is_resumed: bool) -> bool {
        let Some(first) = self.inbox.front_mut() else { return false };
        first.commit = Some(epoch);
        first.is_first = !is_resumed;
        true
    }

    pub(super) fn start_with(&mut self, source: usize, version: Version) {
        if let Some(first) = self.inbox.front_mut() {
            first.transitions.push((source, Transition { old: None, new: version }));
        }
    }

    pub(super) fn await_first(&mut self, source: usize) {
        if let Some(first) = self.inbox.front_mut() {
            first.awaiting.push(source);
        }
    }

    /// Adds the rows that a source starts with, before the query runs. Changes to them may have come already.
    pub(super) fn prime(&mut self, source: usize, batches: Vec<ChangeBatch>) {
        if let Some(first) = self.inbox.front_mut() {
            first.parts.splice(..0, batches.into_iter().map(|changes| (source, changes)));
        }
    }

    pub(super) fn announce(&mut self, mut delivery: Delivery) {
        delivery.awaiting.retain(|&source| matches!(self.inlets[source], Inlet::Collection { has_ended: false }));
        self.inbox.push_back(delivery);
    }

    /// Takes some of a view's changes. They join the first delivery that awaits the view, so as to stay in order. `next`
    /// is the first of the clock's epochs that the view has yet to show.
    pub(super) fn receive(&mut self, source: usize, news: Delivery, next: Option<Epoch>) -> Result<()> {
        match self.inbox.iter_mut().find(|delivery| delivery.awaiting.contains(&source)) {
            Some(delivery) => delivery.extend(news)?,
            None if !news.has_changes_of(source) => {}
            None => self.inbox.push_back(news),
        }
        let is_shown = |delivery: &&mut Delivery| next.is_none() || delivery.commit < next;
        for delivery in self.inbox.iter_mut().take_while(is_shown) {
            delivery.awaiting.retain(|&other| other != source);
        }
        Ok(())
    }

    pub(super) fn end_collection(&mut self, source: usize) {
        if let Inlet::Collection { has_ended } = &mut self.inlets[source] {
            *has_ended = true;
        }
        self.inbox.iter_mut().for_each(|delivery| delivery.awaiting.retain(|&other| other != source));
    }

    pub(super) fn take_commits_before(&mut self, frontier: Epoch) -> Vec<(Epoch, u64)> {
        std::iter::from_fn(|| self.commits.pop_front_if(|(epoch, _)| *epoch < frontier)).collect()
    }

    /// Lets go of the files and the undelivered changes of a query that has stopped.
    pub(super) fn release(&mut self) {
        self.inbox.clear();
        for inlet in &mut self.inlets {
            if let Inlet::Reader(reader) = inlet {
                reader.source = None;
            }
        }
    }
}
