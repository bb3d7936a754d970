//! Passes what the members have staged on to their queries, in epochs, and answers those queries' questions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::feed::Feed;
use super::link::{Item, Link};
use super::log::Log;
use super::member::{Halt, Member};
use super::reload::reload_if_tombstones_expired;
use super::source::epochs;
use super::survey::Look;
use crate::common::error::Result;
use crate::common::memory::Held;
use crate::connector::place_stops;
use crate::format::debezium::Role;

/// One epoch is gathered while so many are worked out.
const EPOCHS_AHEAD: i64 = 2;
/// A member says what it waits for once it has got no further for this long.
const PATIENCE: Duration = Duration::from_secs(5);

/// A member, with all that serves it.
pub(super) struct Seat {
    pub member: Member,
    pub link: Arc<Link>,
    pub feed: Option<Feed>,
    pub held: Held,
    lag: Arc<AtomicU64>,
    /// How many epochs have been begun for it, and whether the last has yet to end.
    epochs: i64,
    has_open_epoch: bool,
    /// The look by which a question is to be answered.
    awaited: Option<Look>,
    answered: u64,
    /// When it last had nothing to wait for.
    rested: Instant,
}

/// Gives the members that are in step what they have of whole transactions. Tells whether it gave anything.
pub(super) fn give_epochs(seats: &mut [&mut Seat]) -> bool {
    if seats.iter().any(|seat| seat.has_open_epoch) {
        return continue_epoch(seats);
    }
    let is_large = seats.iter().any(|seat| seat.member.is_full() && !seat.member.staging.has_ready());
    // One that has joined needs an epoch too, since only the end of one shows all that it has read.
    let is_reached = |seat: &Seat| is_large || seat.member.staging.has_ready() || seat.epochs == 0;
    if !seats.iter().any(|seat| is_reached(seat)) || !seats.iter().all(|seat| seat.can_begin_epoch()) {
        return false;
    }
    let mut reached: Vec<&mut &mut Seat> = seats.iter_mut().filter(|seat| is_reached(seat)).collect();
    for seat in &mut reached {
        seat.epochs += 1;
        place_stops(&[&seat.link.tether], Some(&epochs(seat.epochs)));
    }
    let queries: Vec<_> = reached.iter().filter_map(|seat| seat.link.tether.lockstep()).collect();
    if let Some(first) = queries.first() {
        first.begin_epoch(&queries);
    }
    for seat in reached {
        seat.link.send(seat.member.staging.take_ready().into_iter().map(Item::Portion));
        (seat.has_open_epoch, seat.member.has_given_part) = (is_large, is_large);
        seat.link.send((!is_large).then_some(Item::EndOfEpoch(seat.epochs)));
    }
    true
}

/// The same, while an epoch is open for a large transaction.
fn continue_epoch(seats: &mut [&mut Seat]) -> bool {
    let mut has_given = false;
    for seat in seats.iter_mut().filter(|seat| seat.has_open_epoch) {
        if seat.member.has_given_part {
            has_given |= seat.give_freely();
        } else {
            let rest = seat.member.staging.take_ready().into_iter().map(Item::Portion);
            seat.link.send(rest.chain([Item::EndOfEpoch(seat.epochs)]));
            (seat.has_open_epoch, has_given) = (false, true);
        }
    }
    has_given
}

impl Seat {
    pub(super) fn new(member: Member, link: &Arc<Link>, held: Held) -> Self {
        Self {
            member,
            link: link.clone(),
            feed: None,
            held,
            lag: link.diagnostics.add_lag(),
            epochs: 0,
            has_open_epoch: false,
            awaited: None,
            answered: 0,
            rested: Instant::now(),
        }
    }

    /// Tells whether anything came.
    pub(super) async fn fetch(&mut self) -> Result<bool> {
        let looks = std::mem::take(&mut *self.link.looks.lock());
        looks.into_iter().for_each(|look| self.member.looks.push(look));
        let Some(look) = self.member.looks.latest() else { return Ok(false) };
        let feed = match &mut self.feed {
            Some(feed) => feed,
            None => {
                // The transaction topic has been created again.
                self.member.position.offset.take_if(|offset| *offset > look.log_end);
                reload_if_tombstones_expired(&mut self.member, &self.link).await?;
                self.feed.insert(Feed::open(&self.link.format, self.held.account().memory()).await?)
            }
        };
        feed.fill_lanes(&mut self.member, &self.link).await
    }

    fn can_begin_epoch(&self) -> bool {
        let queue = self.link.queue.lock();
        let has_room = queue.bytes < self.member.room && self.epochs - queue.epochs < EPOCHS_AHEAD;
        drop(queue);
        has_room && !self.link.tether.lockstep().is_some_and(|query| query.is_held_up())
    }

    /// For when no reader sees what its query is given. Tells whether it gave anything.
    pub(super) fn give_freely(&mut self) -> bool {
        if self.link.queue.lock().bytes >= self.member.room {
            return false;
        }
        let mut portions = self.member.staging.take_ready();
        if self.member.is_full() || self.member.has_given_part {
            self.member.has_given_part = true;
            portions.extend(self.member.staging.take_partial());
        }
        let has_given = !portions.is_empty();
        self.link.send(portions.into_iter().map(Item::Portion));
        has_given
    }

    /// A question is answered once its query has been given all the whole transactions that the topics then held. All the
    /// members in step know what their topics held at the time `drained`.
    pub(super) fn answer(&mut self, drained: Option<Instant>, log: &Log) {
        let member = &self.member;
        if self.awaited.is_none() {
            self.awaited = member.looks.latest().filter(|look| look.question > self.answered).cloned();
        }
        let is_given = self.epochs > 0 && !member.staging.has_ready();
        let is_met = |look: &mut Look| match member.halt {
            Halt::Lacking(..) | Halt::Snapshot => {
                drained >= Some(look.seen) && log.next >= look.log_end && !self.has_open_epoch
            }
            _ => {
                !member.position.snapshot.is_open
                    && !self.has_open_epoch
                    && member.offset() >= look.log_end
                    && member.has_no_strays_in(look)
            }
        };
        if let Some(look) = self.awaited.take_if(|look| is_given && is_met(look)) {
            self.answered = look.question;
            self.link.send([Item::Answer(look.question)]);
        }
    }

    /// Brings its lag, its memory and what it waits for up to date.
    pub(super) fn report(&mut self, log: &Log, shared_bytes: usize) {
        let (member, link, halt) = (&self.member, &self.link, &self.member.halt);
        let ends = member.looks.latest().map_or(&[][..], |look| &look.ends);
        self.lag
            .store(member.lanes.iter().zip(ends).map(|(lane, end)| (end - lane.next()).max(0) as u64).sum(), Relaxed);
        let fetched = member.lanes.iter().map(|lane| lane.bytes).sum::<usize>()
            + self.feed.as_ref().map_or(0, Feed::queued_bytes);
        let queued = link.queue.lock().bytes;
        self.held.set(shared_bytes + fetched + member.staging.bytes + queued);

        let changes = || {
            member.lanes.iter().filter_map(|lane| lane.head()).filter(|head| matches!(head.role, Role::Change { .. }))
        };
        let is_idle = member.is_in_step && *halt == Halt::End && changes().next().is_none();
        if is_idle || member.is_full() || member.looks.latest().is_none() {
            self.rested = Instant::now();
        }
        let topic = member.topic();
        let reason = match halt {
            _ if member.last_progress.max(self.rested).elapsed() < PATIENCE => None,
            Halt::Lacking(offset, topic) => {
                Some(format!("the one that ends at offset {offset} lacks events in topic `{topic}`"))
            }
            _ if *halt == Halt::Snapshot || member.position.snapshot.is_open || !member.is_in_step && log.next == 0 => {
                Some("nothing shows yet that the snapshot has ended".into())
            }
            Halt::End if member.is_in_step => {
                Some(format!("topic `{topic}` has an event of one that has not ended there"))
            }
            _ => None,
        };
        link.diagnostics.set_wait(&format!("a transaction of {}", link.log_format.source), reason);
    }
}
