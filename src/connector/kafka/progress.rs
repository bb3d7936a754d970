//! Where one query is in a topic: its offsets, its lag, its event time, and the questions that it has yet to answer.
//!
//! The query's workers move it on, and the monitor tells it where the topic ends.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::compaction::Compaction;
use super::in_step::TimedPartitions;
use super::log::Truncate;
use super::monitor::Survey;
use super::offsets::{ELSEWHERE, TopicMark};
use super::roster::Roster;
use super::subscription::Subscription;
use crate::catalog::{Bound, KafkaOptions};
use crate::common::error::{Error, Result};
use crate::common::memory::Held;
use crate::connector::{Diagnostics, Part, Request, Stop, Tether};
use crate::format::columns::Wanted;

/// One source of one query, as its ingestion sees it.
pub(super) struct ProgressReporter {
    pub number: u64,
    pub wanted: Wanted,
    pub has_event_time: bool,
    pub tether: Arc<Tether>,
    diagnostics: Arc<Diagnostics>,
    /// Those that its diagnostics say it waits for. There is no set once it has gone.
    waits: Mutex<Option<HashSet<String>>>,
    /// It is locked before the ingestion is.
    pub progress: Mutex<Progress>,
}

impl ProgressReporter {
    pub(super) fn new(number: u64, request: &Request, tether: Arc<Tether>, progress: Progress) -> Arc<Self> {
        Arc::new(Self {
            number,
            wanted: request.wanted.clone(),
            has_event_time: request.clock.is_some(),
            tether,
            diagnostics: request.diagnostics.clone(),
            waits: Mutex::new(Some(HashSet::new())),
            progress: Mutex::new(progress),
        })
    }

    pub(super) fn set_wait(&self, who: &str, reason: Option<String>) {
        let Some(waits) = &mut *self.waits.lock() else { return };
        if reason.is_some() {
            self.tether.miss_stops();
            waits.insert(who.to_owned());
        } else if !waits.remove(who) {
            return;
        }
        self.diagnostics.set_wait(who, reason);
    }

    pub(super) fn end_waits(&self) {
        for who in self.waits.lock().take().unwrap_or_default() {
            self.diagnostics.set_wait(&who, None);
        }
    }

    pub(super) fn fail(&self, error: impl FnOnce(&Progress) -> Error) {
        let progress = &mut *self.progress.lock();
        progress.failure = progress.failure.take().or_else(|| Some(error(progress)));
        self.tether.tell_news();
    }
}

pub(super) struct Progress {
    /// After the pieces that it has given.
    pub mark: TopicMark,
    subscription: Arc<Subscription>,
    /// If it has a pattern.
    roster: Option<Roster>,
    part: Part,
    is_endless: bool,
    /// By partition, where reading first began.
    pub starts: Vec<i64>,
    /// Where the partitions ended no earlier than `seen`. A finite read keeps those at which it stops.
    pub ends: Vec<i64>,
    seen: Instant,
    /// Where they ended as it was opened, and how many offsets it had to read then.
    first_ends: Vec<i64>,
    backlog: i64,
    /// One that resumes reads nothing until the topic has been found to be the same.
    pub is_confirmed: bool,
    /// Whether it resumes at offsets that the topic lacks. Only a consumer of its own would tell it so.
    pub is_past_end: bool,
    /// If there is an event time.
    pub timed: Option<TimedPartitions>,
    /// If a tombstone deletes a row.
    pub compaction: Option<Compaction>,
    /// Questions, each with the ends that will answer it.
    awaited: VecDeque<(u64, Vec<i64>)>,
    pub failure: Option<Error>,
    lag: Arc<AtomicU64>,
    /// Its part of what has been fetched, once its query runs.
    pub held: Option<Held>,
}

/// Where reading began or, if the mark does not say, a place that is no later.
fn starts_of(mark: &TopicMark, options: &KafkaOptions) -> Vec<i64> {
    match (&mark.starts, options.start) {
        (Some(starts), _) => starts.clone(),
        (None, Bound::Latest) => mark.ends.clone(),
        (None, _) => Vec::new(),
    }
}

impl Progress {
    pub(super) fn new(
        mut mark: TopicMark,
        subscription: &Arc<Subscription>,
        options: &KafkaOptions,
        request: &Request,
        is_endless: bool,
        is_resumed: bool,
    ) -> Self {
        let roster = subscription.is_pattern().then(|| Roster::new(subscription, &mut mark, &request.diagnostics));
        let part = request.part;
        for (_, next) in mark.next.iter_mut().enumerate().filter(|(partition, _)| !part.has(*partition)) {
            *next = ELSEWHERE;
        }
        let mut progress = Self {
            subscription: subscription.clone(),
            roster,
            part,
            is_endless,
            starts: starts_of(&mark, options),
            ends: mark.ends.clone(),
            seen: Instant::now(),
            first_ends: Vec::new(),
            backlog: 0,
            is_confirmed: false,
            is_past_end: false,
            timed: request.clock.clone().map(|clock| TimedPartitions::new(clock, part)),
            compaction: request.wanted.is_keyed().then(|| Compaction::new(is_resumed)),
            awaited: VecDeque::new(),
            failure: None,
            lag: request.diagnostics.add_lag(),
            held: None,
            mark,
        };
        match &progress.timed {
            Some(timed) if is_resumed => drop(timed.add_gate()),
            None if is_resumed => {}
            _ => progress.confirm(),
        }
        progress.note_lag();
        progress
    }

    /// Partitions that were added meanwhile are read from their start, and hold the watermark before any other is read.
    fn confirm(&mut self) {
        self.grow_to(if self.is_endless { self.ends.len() } else { 0 });
        self.first_ends.clone_from(&self.ends);
        self.backlog = self.unread(&self.first_ends);
        self.is_confirmed = true;
    }

    pub(super) fn grow_to(&mut self, partitions: usize) {
        for partition in self.mark.next.len()..partitions {
            self.mark.next.push(if self.part.has(partition) { 0 } else { ELSEWHERE });
        }
        self.starts.resize(self.mark.next.len(), 0);
        if let Some(timed) = &mut self.timed {
            let id = |number| self.roster.as_ref().map_or(number as u32, |roster| roster.clock_id(number));
            timed.grow_to(self.mark.next.len(), |number| (id(number), self.subscription.describe(number)));
            for (number, _) in self.mark.next.iter().enumerate().filter(|(_, next)| **next == ELSEWHERE) {
                timed.end(number);
            }
        }
    }

    /// As a checkpoint has it.
    pub(super) fn saved_mark(&self) -> TopicMark {
        match &self.roster {
            Some(roster) => roster.save(&self.mark, &self.ends),
            None => TopicMark { truncations: self.mark.truncations.latest(), ..self.mark.clone() },
        }
    }

    /// Follows the topics that have come to match its pattern, and leaves those that are gone.
    fn hear_of_topics(&mut self, survey: &Survey, tether: &Tether) -> Result<()> {
        let Some(roster) = &mut self.roster else { return Ok(()) };
        let before = self.mark.next.clone();
        if self.is_endless && survey.ends.len() > before.len() {
            self.mark.next.resize(survey.ends.len(), 0);
        }
        roster.hear(survey.ends.len(), &survey.gone, &mut self.mark, &self.ends)?;
        if self.mark.next != before {
            self.grow_to(self.mark.next.len());
            if let Some(at) = &mut tether.cursor.lock().at {
                at.next.clone_from(&self.mark.next);
            }
            tether.tell_news();
        }
        Ok(())
    }

    fn unread(&self, ends: &[i64]) -> i64 {
        let next = self.mark.next.iter().chain(std::iter::repeat(&0));
        ends.iter().zip(next).map(|(end, next)| (end - next).max(0)).sum()
    }

    /// The share that it has read of what the topic held.
    pub(super) fn share_read(&self) -> f64 {
        if !self.is_confirmed {
            return 0.0;
        }
        (1.0 - self.unread(&self.first_ends) as f64 / self.backlog.max(1) as f64).clamp(0.0, 0.999)
    }

    /// Takes a survey that began after `question` was asked. Tells whether its query has something to do.
    pub(super) fn hear(&mut self, survey: &Survey, question: u64, tether: &Tether) -> bool {
        if let Err(error) = self.hear_of_topics(survey, tether) {
            self.failure.get_or_insert(error);
            return true;
        }
        let was_confirmed = self.is_confirmed;
        if self.is_endless {
            self.ends.clone_from(&survey.ends);
            self.seen = survey.seen;
        }
        if !was_confirmed {
            let is_past = |(next, end): (&i64, &i64)| *next != ELSEWHERE && next > end;
            self.is_past_end = self.mark.next.iter().zip(&survey.ends).any(is_past);
            self.confirm();
        } else if self.ends.len() > self.mark.next.len() {
            self.grow_to(self.ends.len());
        }
        self.note_move();
        self.report_ends(None);
        let is_news = !tether.has_answered(question) && self.awaited.back().is_none_or(|(last, _)| *last < question);
        if is_news && self.is_endless {
            // The first stays, so that it is answered however often others are asked.
            self.awaited.truncate(1);
            self.awaited.push_back((question, survey.ends.clone()));
        }
        // Such offsets are of an earlier topic with this name.
        let end = |partition: usize| survey.ends.get(partition).copied().unwrap_or(0);
        let is_past = |(at, &next): (usize, &i64)| next > end(at) && !survey.gone.contains_key(&at);
        let is_past_end = |stop: &Stop| stop.placed < survey.seen && stop.offsets.next.iter().enumerate().any(is_past);
        tether.cursor.lock().miss_stops(is_past_end) || is_news || !was_confirmed
    }

    /// Answers the questions whose ends it has reached.
    pub(super) fn answer(&mut self, tether: &Tether) {
        while let Some((question, _)) = self.awaited.front().filter(|(_, ends)| self.unread(ends) == 0) {
            tether.answer(*question);
            self.awaited.pop_front();
        }
    }

    fn note_lag(&self) {
        self.lag.store(self.unread(&self.ends) as u64, Relaxed);
    }

    /// After its offsets or the topic's ends have changed.
    pub(super) fn note_move(&mut self) {
        self.note_lag();
        if let Some(compaction) = &mut self.compaction {
            compaction.note_progress(&mut self.mark, &self.ends, self.seen);
        }
    }

    /// Tells the clock whether one partition, or each, has been read to its end.
    pub(super) fn report_ends(&mut self, only: Option<usize>) {
        if let Some(timed) = &mut self.timed {
            timed.report(&self.mark.next, &self.ends, self.is_endless.then_some(self.seen), only);
        }
    }

    /// Goes back in each other partition to before a truncate. Tells whether it did, unless the truncate is old news.
    pub(super) fn rewind(&mut self, truncate: &Truncate) -> Option<bool> {
        let TopicMark { next, truncations, .. } = &mut self.mark;
        if next.len() == 1 {
            return Some(false);
        }
        if !truncations.is_news(&truncate.position) {
            return None;
        }
        let mut goes_back = false;
        for (partition, next) in next.iter_mut().enumerate().filter(|(own, _)| *own != truncate.partition) {
            let before = truncations.offset_before(partition, &truncate.position).unwrap_or(self.starts[partition]);
            let rewound = before.max(truncate.firsts.get(partition).copied().unwrap_or(0));
            goes_back |= rewound < *next;
            *next = rewound.min(*next);
        }
        truncations.apply(truncate.position, next);
        Some(goes_back)
    }

    pub(super) fn topic_is_gone(&self, topic: &str, how: &str) -> Error {
        let own = self.mark.next.iter().enumerate().filter(|(_, next)| **next != ELSEWHERE);
        let places: Vec<String> =
            own.map(|(partition, next)| format!("partition {partition} to offset {next}")).collect();
        let places = places.join(", ");
        Error::new(format!(
            "topic `{topic}` was {how}; it had been read in {}",
            crate::common::text::shorten(&places, 200)
        ))
        .help("start the query again, to read the topic as it now is")
    }
}
