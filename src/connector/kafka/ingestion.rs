//! The one reading of a topic that all the queries on a stream share.
//!
//! Each query is a *follower*, with offsets of its own. It takes entries from a [`Log`], which one consumer fills.
//! Usually there is one log, at the topic's end. A follower that is behind it, because it is new, restored or slow,
//! starts another, which those at the same place share. It moves over once the first log has all that it needs next,
//! and passes over what it has had. A log ends with its last follower.
//!
//! ```text
//! offsets   0 . . . . . . . 400 . . . . . . . . . . . 900 . . . 1000
//! logs                      [380, 420)                [900, 1000)
//! followers                   a new view                  v1    v2 v3
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::client::{self, Consumer};
use super::log::{Entry, Log, Taken};
use super::monitor;
use super::progress::{Progress, ProgressReporter};
use super::reader::TopicReader;
use super::subscription::Subscription;
use super::sweep::Sweeps;
use super::topic_format::TopicFormat;
use crate::catalog::{KafkaOptions, Relation, Topic};
use crate::common::error::{Error, Result};
use crate::connector::ingestions::{LagBudget, new_number};
use crate::connector::task::{ClosedLater, Task};
use crate::connector::{Offsets, Part, Request, Tether};

/// More logs than this take turns, so that threads and sockets do not grow with the number of queries.
const MAX_CONSUMERS: usize = 4;

pub(in crate::connector) struct Ingestion {
    pub(super) number: u64,
    pub(super) format: Arc<TopicFormat>,
    pub(super) part: Part,
    /// If so, each entry is of one partition.
    pub(super) has_event_time: bool,
    pub(super) inquirer: Arc<ClosedLater<Consumer>>,
    pub(super) consumers: Arc<Semaphore>,
    pub(super) sweeps: Sweeps,
    /// Has the monitor look at once.
    pub(super) nudge: Arc<Notify>,
    lag: LagBudget,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    followers: BTreeMap<u64, Arc<ProgressReporter>>,
    logs: Vec<Log>,
    /// The last number that a follower or a log was given.
    numbered: u64,
    monitor: Option<Task>,
}

pub(super) enum Poll {
    Entry(Taken),
    Idle,
    End,
}

/// What a log's reader needs to know of it.
pub(super) struct Demand {
    pub is_full: bool,
    /// Whether other logs wait for a consumer, and this one is not the nearest to the topic's end.
    pub is_contested: bool,
    pub topic_ends: Vec<i64>,
    pub pacer: Option<Arc<ProgressReporter>>,
}

impl Ingestion {
    pub(in crate::connector) fn new(
        relation: &Relation,
        options: &KafkaOptions,
        part: Part,
        lag: LagBudget,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            number: new_number(),
            format: Arc::new(TopicFormat::new(relation, options)?),
            part,
            has_event_time: relation.timing.event_time.is_some(),
            inquirer: Arc::new(ClosedLater::new(client::inquirer(&options.topic)?)),
            consumers: Arc::new(Semaphore::new(MAX_CONSUMERS)),
            sweeps: Sweeps::default(),
            nudge: Arc::default(),
            lag,
            state: Mutex::default(),
        }))
    }

    pub(super) fn topic(&self) -> &Topic {
        &self.format.options.topic
    }

    pub(super) fn subscription(&self) -> &Arc<Subscription> {
        &self.format.subscription
    }

    /// The follower is on no log until it first polls.
    pub(super) fn enrol(
        self: &Arc<Self>,
        request: &Request,
        progress: Progress,
        is_endless: bool,
    ) -> Result<Arc<ProgressReporter>> {
        let tether = Tether::new(is_endless, is_endless.then_some(self.number));
        tether.redirect(&self.nudge);
        tether.cursor.lock().at = Some(Offsets { scale: self.number, next: progress.mark.next.clone() });
        let state = &mut *self.state.lock();
        if state.monitor.is_none() {
            state.monitor = Some(monitor::spawn(self)?);
        }
        if !progress.is_confirmed {
            self.nudge.notify_one();
        }
        state.numbered += 1;
        let follower = ProgressReporter::new(state.numbered, request, tether, progress);
        state.followers.insert(follower.number, follower.clone());
        Ok(follower)
    }

    pub(super) fn leave(&self, follower: &ProgressReporter) {
        self.detach(follower);
        let state = &mut *self.state.lock();
        state.followers.remove(&follower.number);
        state.logs.retain(|log| !log.is_unused());
        if state.followers.is_empty() {
            state.monitor = None;
        }
    }

    /// Takes a follower off its log. It finds another when it next polls.
    pub(super) fn detach(&self, follower: &ProgressReporter) {
        for log in &mut self.state.lock().logs {
            log.remove(follower);
        }
    }

    pub(super) fn followers(&self) -> Vec<Arc<ProgressReporter>> {
        self.state.lock().followers.values().cloned().collect()
    }

    pub(super) fn set_wait(&self, who: &str, reason: Option<String>) {
        for follower in self.followers() {
            follower.set_wait(who, reason.clone());
        }
    }

    pub(super) fn poll(self: &Arc<Self>, follower: &Arc<ProgressReporter>, progress: &Progress) -> Result<Poll> {
        let mut state = self.state.lock();
        let (poll, bytes) = loop {
            let log = self.place(&mut state, follower, progress)?;
            let poll = match (log.take(follower), &log.outcome) {
                (Some(taken), _) => Poll::Entry(taken),
                (None, None) => Poll::Idle,
                (None, Some(Ok(()))) => Poll::End,
                // What stopped the log may lie behind this follower.
                (None, Some(Err(_))) if log.is_behind(progress) => {
                    log.remove(follower);
                    continue;
                }
                (None, Some(Err(error))) => return Err(error.clone()),
            };
            break (poll, log.bytes_each());
        };
        drop(state);
        if let Some(held) = &progress.held {
            held.resize(bytes);
        }
        Ok(poll)
    }

    /// Puts a follower on the best log that can serve it, or on a new one.
    fn place<'a>(
        self: &Arc<Self>,
        state: &'a mut State,
        follower: &Arc<ProgressReporter>,
        progress: &Progress,
    ) -> Result<&'a mut Log> {
        let own = state.logs.iter().position(|log| log.has(follower));
        let at = match (own, state.better_log(own, progress)) {
            (Some(own), None) => return Ok(&mut state.logs[own]),
            (_, Some(better)) => better,
            (None, None) => {
                state.numbered += 1;
                let log = self.open_log(state.numbered, follower, progress)?;
                state.logs.push(log);
                state.logs.len() - 1
            }
        };
        if let Some(own) = own {
            state.logs[own].remove(follower);
        }
        state.logs[at].add(follower, &progress.mark.next)?;
        state.logs.retain(|log| !log.is_unused());
        state.logs.iter_mut().find(|log| log.has(follower)).ok_or_else(|| Error::internal("a follower has no log"))
    }

    fn open_log(self: &Arc<Self>, number: u64, follower: &ProgressReporter, progress: &Progress) -> Result<Log> {
        let held = progress.held.as_ref().ok_or_else(|| Error::internal("a topic is read for no query"))?;
        let memory = held.account().memory().clone();
        let mut log = Log::new(number, &self.format, (follower, progress), memory.clone(), self.lag.share());
        let reader = TopicReader {
            ingestion: self.clone(),
            log: number,
            has_room: log.has_room.clone(),
            memory,
            is_endless: follower.tether.is_endless(),
            first_ends: progress.ends.clone(),
            next: progress.mark.next.clone(),
            message_bytes: 0,
        };
        let ingestion = self.clone();
        let conclude = move |outcome| {
            ingestion.with_log(number, |log, _| {
                log.outcome = Some(outcome);
                log.tell_followers();
            });
        };
        log.reader = Some(Task::spawn(reader.run(), conclude)?);
        Ok(log)
    }

    /// `change` is also told whether there are other logs.
    pub(super) fn with_log<T>(&self, number: u64, change: impl FnOnce(&mut Log, bool) -> T) -> Option<T> {
        let logs = &mut self.state.lock().logs;
        let has_others = logs.len() > 1;
        logs.iter_mut().find(|log| log.number == number).map(|log| change(log, has_others))
    }

    pub(super) fn publish(&self, number: u64, entries: Vec<Entry>) {
        self.with_log(number, |log, has_others| {
            for entry in entries {
                log.push(entry);
            }
            log.tell_followers();
            log.trim(has_others);
        });
    }

    /// `queued_bytes` are what the log's consumer has fetched ahead. It is an error once the log has gone.
    pub(super) fn demand(&self, number: u64, queued_bytes: usize) -> Result<Demand> {
        let logs = &mut self.state.lock().logs;
        let is_contested = logs.len() > MAX_CONSUMERS
            && logs.iter().min_by_key(|log| log.backlog()).is_some_and(|nearest| nearest.number != number);
        let log = logs.iter_mut().find(|log| log.number == number).ok_or_else(Error::interrupted)?;
        log.queued_bytes = queued_bytes;
        let pacer = self.has_event_time.then(|| log.pacer()).flatten();
        Ok(Demand { is_full: log.is_full(), is_contested, topic_ends: log.topic_ends.clone(), pacer })
    }

    /// Does what time alone makes due, for logs and followers that nothing has moved. `ends` are the topic's.
    pub(super) fn tend(self: &Arc<Self>, ends: Option<&[i64]>) {
        {
            let logs = &mut self.state.lock().logs;
            let has_others = logs.len() > 1;
            for log in logs {
                if let Some(ends) = ends {
                    log.topic_ends = ends.to_vec();
                }
                log.trim(has_others);
            }
        }
        for follower in self.followers() {
            let progress = follower.progress.lock();
            let Some(held) = &progress.held else { continue };
            let state = self.state.lock();
            let own = state.logs.iter().position(|log| log.has(&follower));
            if own.is_some() && state.better_log(own, &progress).is_some() {
                follower.tether.tell_news();
            }
            let bytes = own.map_or(0, |own| state.logs[own].bytes_each());
            drop(state);
            held.resize(bytes);
        }
    }
}

impl State {
    fn better_log(&self, own: Option<usize>, progress: &Progress) -> Option<usize> {
        let least = own.map(|own| self.logs[own].rank());
        let better =
            self.logs.iter().enumerate().filter(|(_, log)| Some(log.rank()) > least && log.can_serve(progress));
        better.max_by_key(|(_, log)| log.rank()).map(|(at, _)| at)
    }
}
