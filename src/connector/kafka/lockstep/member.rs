//! Takes one stream's events out of their partitions, a transaction at a time.
//!
//! Each partition has the first copies of its events in the order of their commits, so the next event is always at the
//! head of one. An event that has no transaction to wait for is a *stray*: a snapshot's row, or one from before the
//! transactions that the log has.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::lane::{Event, Lane, LaneState};
use super::log::{Log, Standing, Transaction};
use super::snapshot::Snapshot;
use super::staging::{Mark, Staging};
use super::survey::{Look, Looks};
use crate::connector::kafka::compaction::now_millis;
use crate::connector::kafka::offsets::TopicMark;
use crate::format::debezium::{Role, TableName};

/// How far a member is among the transactions, as a checkpoint saves it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// It has taken those that end before this offset. A new member has none.
    pub(super) offset: Option<i64>,
    /// Of those that end before this one, it may lack events.
    unproven_before: i64,
    /// Of the next transaction: up to which order it has had every event, and how many it has taken.
    counted: u64,
    taken: u64,
    pub(super) table: Option<TableName>,
    pub(super) snapshot: Snapshot,
    lanes: Vec<LaneState>,
}

/// How far a member has got with a transaction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Whole,
    /// Its topic does not have all the events.
    Lacking,
    /// It needs more fetching, more time or more room.
    Pending,
}

/// What keeps a member, or those that it is in step with, from going further.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Halt {
    /// They have taken every transaction that the log has.
    End,
    /// Fetching, time or room will get them further.
    Pending,
    /// The transaction that ends at this offset lacks events in this topic.
    Lacking(i64, String),
    /// They have all the rows so far of a snapshot that goes on.
    Snapshot,
}

/// What is to be done with the event at the head of a lane.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Head {
    /// It waits for its transaction.
    Waiting,
    Stray,
    Repeat,
    /// It cannot be told yet.
    Doubtful,
}

pub(super) struct Member {
    topic: String,
    is_keyed: bool,
    pub mark: TopicMark,
    pub position: Position,
    pub lanes: Vec<Lane>,
    pub looks: Looks,
    pub staging: Staging,
    /// How many bytes it may stage.
    pub room: usize,
    pub is_restored: bool,
    pub is_in_step: bool,
    pub halt: Halt,
    /// Whether its query has been given part of a transaction, and not yet the rest.
    pub has_given_part: bool,
    /// Whether compaction or retention may have removed events that it has not read.
    pub has_gap: bool,
    /// If events of the next transaction were found to be missing, when it last took one of them.
    was_lacking: Option<Instant>,
    pub last_progress: Instant,
}

impl Member {
    pub(super) fn new(topic: &str, is_keyed: bool, Mark { topic: mark, position }: Mark) -> Self {
        let state = |partition: usize| position.lanes.get(partition).copied().unwrap_or_default();
        let starts = mark.starts.iter().flatten();
        Self {
            topic: topic.to_owned(),
            is_keyed,
            lanes: mark.next.iter().enumerate().map(|(partition, &next)| Lane::new(next, state(partition))).collect(),
            looks: Looks::default(),
            staging: Staging::default(),
            room: 0,
            is_restored: position.offset.is_some(),
            is_in_step: false,
            halt: Halt::Pending,
            has_given_part: position.taken > 0 || position.snapshot.is_open,
            has_gap: starts.zip(&mark.next).any(|(start, next)| *start > 0 && start == next),
            was_lacking: None,
            last_progress: Instant::now(),
            mark,
            position,
        }
    }

    pub(super) fn topic(&self) -> &str {
        &self.topic
    }

    pub(super) fn mark(&self) -> Mark {
        let next: Vec<i64> = self.lanes.iter().map(Lane::next).collect();
        let is_current =
            self.looks.latest().is_some_and(|look| look.ends.iter().zip(&next).all(|(end, next)| next >= end));
        let current_at = if is_current { now_millis() } else { self.mark.current_at };
        Mark {
            topic: TopicMark { next, current_at, ..self.mark.clone() },
            position: Position { lanes: self.lanes.iter().map(|lane| lane.state).collect(), ..self.position.clone() },
        }
    }

    /// Whether an END's name is that of its table. Until an event tells, that goes by the topic's name.
    pub(super) fn is_of(&self, name: &str) -> bool {
        if let Some(table) = &self.position.table {
            return table.is_called(name);
        }
        let legal = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
        match self.topic.strip_suffix(&name.chars().map(legal).collect::<String>()) {
            Some(prefix) if prefix.is_empty() || prefix.ends_with('.') => true,
            _ => self.topic.matches('.').count() < 2 && self.topic.rsplit('.').next() == name.rsplit('.').next(),
        }
    }

    /// For when an event first names it. Transactions that it has passed may have had events under that name.
    pub(super) fn learn_table(&mut self, table: TableName) {
        self.position.table = Some(table);
        if self.lanes.iter().all(|lane| !lane.state.is_in_turn) {
            self.position.unproven_before = self.position.unproven_before.max(self.offset());
        }
    }

    pub(super) fn offset(&self) -> i64 {
        self.position.offset.unwrap_or(0)
    }

    /// Has it go on from the transaction at this offset, and take all events of earlier ones as they come.
    pub(super) fn skip_to(&mut self, offset: i64) {
        self.end_transaction(offset);
        self.position.unproven_before = offset;
        self.lanes.iter_mut().for_each(|lane| lane.state.is_in_turn = false);
    }

    /// The next transaction is the first that ends at this offset or later.
    pub(super) fn end_transaction(&mut self, offset: i64) {
        self.position.offset = Some(offset);
        (self.position.counted, self.position.taken, self.was_lacking) = (0, 0, None);
        self.lanes.iter_mut().for_each(|lane| lane.state.last = None);
    }

    pub(super) fn is_between_transactions(&self) -> bool {
        self.position.taken == 0 && !self.position.snapshot.is_open
    }

    /// All that it has staged is whole.
    pub(super) fn commit(&mut self) {
        if self.staging.has_partial() || self.has_given_part {
            let mark = self.mark();
            self.mark.current_at = mark.topic.current_at;
            self.staging.commit(mark);
        }
        self.has_given_part = false;
    }

    pub(super) fn is_full(&self) -> bool {
        self.staging.bytes >= self.room
    }

    /// Whether it knows what comes next in each partition, of all that the look found.
    pub(super) fn knows(&self, look: &Look) -> bool {
        look.ends.len() <= self.lanes.len()
            && self.lanes.iter().zip(&look.ends).all(|(lane, &end)| lane.is_known_to(end))
    }

    pub(super) fn knows_latest(&self) -> bool {
        self.looks.latest().is_some_and(|look| self.knows(look))
    }

    /// Whether it has taken all that the look found, but for what waits for a transaction.
    pub(super) fn has_no_strays_in(&self, look: &Look) -> bool {
        let is_clear = |(lane, &end): (&Lane, &i64)| {
            lane.head().is_none_or(|head| head.offset() >= end || matches!(head.role, Role::Change { .. }))
        };
        self.knows(look) && self.lanes.iter().zip(&look.ends).all(is_clear)
    }

    fn judge(&self, partition: usize, event: &Event, log: &Log, takes_snapshot: bool) -> Head {
        let is_in_turn = self.lanes[partition].state.is_in_turn;
        let is_after_next = || log.first_from(self.offset()).is_some_and(|next| next.millis < event.millis());
        let id = match event.role {
            Role::Change { id, .. } => id,
            Role::Snapshot { .. } if !takes_snapshot => {
                return if is_after_next() && self.was_lacking.is_none() { Head::Waiting } else { Head::Stray };
            }
            _ => return Head::Stray,
        };
        match log.standing(id.key) {
            Standing::Ended(offset) if offset >= self.offset() => Head::Waiting,
            Standing::Ended(offset) if is_in_turn && offset >= self.position.unproven_before => Head::Repeat,
            Standing::Ended(_) => Head::Stray,
            Standing::Begun => Head::Waiting,
            // The transaction topic is behind.
            Standing::Unknown if is_after_next() => Head::Waiting,
            Standing::Unknown => {
                // Its BEGIN would have come by now, if the log reached back so far.
                let is_old = self.looks.latest().is_some_and(|look| log.next >= look.log_end)
                    && self.looks.settled().and_then(|look| look.ends.get(partition)) > Some(&event.offset());
                let is_in_the_way = self.was_lacking.is_some();
                match (is_old, is_in_turn) {
                    (true, false) if is_in_the_way || !self.is_in_step => Head::Stray,
                    (true, true) if is_in_the_way => Head::Repeat,
                    (false, false) if !self.is_in_step => Head::Doubtful,
                    _ => Head::Waiting,
                }
            }
        }
    }

    /// Takes strays and drops repeats, for as long as any is at a head. Tells whether it has got through them.
    ///
    /// A member that has yet to join takes them in the order of the database's log, for the sake of truncates.
    pub(super) fn take_strays(&mut self, log: &Log, takes_snapshot: bool) -> bool {
        while !self.is_full() {
            let mut first: Option<usize> = None;
            for partition in 0..self.lanes.len() {
                while let Some(event) = self.lanes[partition].head() {
                    match self.judge(partition, event, log, takes_snapshot || !self.is_in_step) {
                        Head::Repeat => drop(self.lanes[partition].pop()),
                        Head::Doubtful => return false,
                        Head::Waiting => break,
                        Head::Stray => {
                            let other = first.and_then(|first| self.lanes[first].head());
                            if other.is_none_or(|other| event.position.precedes(&other.position)) {
                                first = Some(partition);
                            }
                            break;
                        }
                    }
                }
            }
            if !self.is_in_step && !self.knows_latest() {
                return false;
            }
            let Some((partition, event)) = first.and_then(|first| Some((first, self.lanes[first].pop()?))) else {
                return true;
            };
            match event.role {
                Role::Snapshot { ends_table, ends_all } => {
                    self.position.snapshot.note_row(event.millis(), ends_table, ends_all);
                }
                Role::Change { .. } => self.lanes[partition].state.is_in_turn = false,
                Role::Loose | Role::Bare => {}
            }
            self.stage(event);
        }
        false
    }

    fn stage(&mut self, event: Event) {
        self.last_progress = Instant::now();
        if self.staging.push(event) {
            self.staging.seal(self.mark());
        }
    }

    /// Of the events at the heads, the transaction's earliest: its order, its LSN and its partition.
    fn first_of(&self, transaction: &Transaction) -> Option<(u64, u64, usize)> {
        let of_lane = |(partition, lane): (usize, &Lane)| match lane.head()?.role {
            Role::Change { id, order } if id.key == transaction.key => Some((order, id.lsn, partition)),
            _ => None,
        };
        self.lanes.iter().enumerate().filter_map(of_lane).min()
    }

    /// Whether it knows all that had been sent when the transaction's last record was.
    fn has_seen_past(&self, transaction: &Transaction) -> bool {
        self.looks.settled().is_some_and(|look| look.log_end > transaction.last_offset) && self.knows_latest()
    }

    /// Whether events that it has not found will never come, or will not be where the counts say.
    fn may_lack(&self, transaction: &Transaction, log: &Log) -> bool {
        let has_gone_on = |lane: &Lane| match lane.head().map(|head| head.role) {
            Some(Role::Change { id, .. }) => !matches!(log.standing(id.key), Standing::Unknown),
            _ => false,
        };
        self.has_seen_past(transaction)
            && (transaction.is_renumbered || self.may_have_lost(transaction) || self.lanes.iter().all(has_gone_on))
    }

    fn may_have_lost(&self, transaction: &Transaction) -> bool {
        self.has_gap && self.looks.first_log_end() > Some(transaction.offset)
    }

    /// Stages the events of the next transaction.
    pub(super) fn take(&mut self, transaction: &Transaction, log: &Log) -> Outcome {
        loop {
            if !self.take_strays(log, false) || self.position.snapshot.is_open {
                return Outcome::Pending;
            }
            match self.first_of(transaction) {
                Some((order, lsn, partition))
                    if order <= self.position.counted + 1 || self.may_lack(transaction, log) =>
                {
                    self.take_change(partition, lsn, order);
                }
                next => return self.outcome(transaction, log, next.is_some()),
            }
        }
    }

    fn take_change(&mut self, partition: usize, lsn: u64, order: u64) {
        let lane = &mut self.lanes[partition];
        let Some(event) = lane.pop() else { return };
        // Of events with one LSN, a repeat cannot be told from one that was numbered anew. Applying it again is safe
        // only by key.
        let is_repeat = lane.state.last.is_some_and(|(last_lsn, last_order)| {
            lsn < last_lsn || lsn == last_lsn && order <= last_order && (event.is_truncate || !self.is_keyed)
        });
        if order <= self.position.counted || self.was_lacking.is_some() {
            self.was_lacking = Some(Instant::now());
        }
        self.position.counted += u64::from(order == self.position.counted + 1);
        if !is_repeat {
            lane.state = LaneState { is_in_turn: true, last: Some((lsn, order)) };
            self.position.taken += 1;
            self.stage(event);
        }
    }

    /// For when it can take no more of the transaction. With `has_more`, events are left that come after a missing one.
    fn outcome(&mut self, transaction: &Transaction, log: &Log, has_more: bool) -> Outcome {
        let count = transaction.count(|name| self.is_of(name));
        let has_enough =
            !has_more && count <= if transaction.is_renumbered { self.position.taken } else { self.position.counted };
        if has_enough && transaction.is_regular() && self.was_lacking.is_none() {
            return Outcome::Whole;
        }
        let is_looked_after =
            |time: Instant| self.looks.latest().is_some_and(|look| look.seen > time && log.next >= look.log_end);
        if !self.has_seen_past(transaction) || !self.was_lacking.is_none_or(is_looked_after) {
            return Outcome::Pending;
        }
        if has_enough && !(transaction.is_being_repeated && self.was_lacking.is_some()) {
            return Outcome::Whole;
        }
        if !has_more && !transaction.is_being_repeated {
            if self.may_have_lost(transaction) {
                self.position.unproven_before = transaction.offset + 1;
                return Outcome::Whole;
            }
            if !transaction.is_renumbered && self.may_lack(transaction, log) {
                return Outcome::Whole;
            }
        }
        // What is in the way is now cleared, which may be all that it takes.
        match self.was_lacking {
            Some(_) => Outcome::Lacking,
            None => {
                self.was_lacking = Some(Instant::now());
                Outcome::Pending
            }
        }
    }
}
