//! Deletes the rows whose tombstones a compacted topic removed before they were read.
//!
//! A tombstone stays for the topic's `delete.retention.ms`. A reader that has been behind for longer, and comes to a gap
//! in the offsets, may have missed one. It then reads the keys of the whole topic again, and the stream *sweeps*: it
//! deletes each row whose key no longer has a value there. Rows that stay are not touched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;

use super::admin::{Answer, TopicSettings, topic_settings};
use super::client::{self, Consumer, Lookup, REQUEST_TIME};
use super::decode::KeyDecoder;
use super::fetcher::Fetcher;
use super::messages::Messages;
use super::monitor::Monitor;
use crate::catalog::{Bound, Topic};
use crate::change::{BEGIN_SWEEP, END_SWEEP};
use crate::connector::pump::Outbox;
use crate::connector::{Journal, Tether};
use crate::error::{Error, Result};

/// A reader that was up to date this recently is taken to have missed nothing, whatever the topic's settings. It also
/// spares the cluster a question at each gap.
const QUIET_TIME: Duration = Duration::from_secs(10);
/// A reader that is always too far behind spends at most one part in so many of its time on sweeps.
const REST_FACTOR: u32 = 10;
const RETRY_TIME: Duration = Duration::from_millis(200);
const POLL_TIME: Duration = Duration::from_millis(50);

pub(super) fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

pub(super) struct Compaction {
    topic: Topic,
    inquirer: Arc<Consumer>,
    keys: Arc<KeyDecoder>,
    journal: Arc<Journal>,
    /// See [`TopicMark::current_at`](super::TopicMark::current_at).
    current_at: i64,
    /// Where the partitions ended at some time, until the reader gets there.
    target: Option<(Vec<i64>, i64)>,
    quiet_until: Instant,
}

/// Asks until there is an answer, or the query has gone. The monitor tells of the wait.
pub(super) fn patiently<T>(tether: &Tether, ask: impl Fn() -> Option<T>) -> Result<T> {
    while !tether.is_closed() {
        if let Some(answer) = ask() {
            return Ok(answer);
        }
        tether.pause(tether.asked(), RETRY_TIME);
    }
    Err(Error::interrupted())
}

impl Compaction {
    pub(super) fn new(monitor: &Monitor, keys: KeyDecoder, current_at: i64, is_resumed: bool) -> Self {
        Self {
            topic: monitor.topic.clone(),
            inquirer: monitor.inquirer.clone(),
            keys: Arc::new(keys),
            journal: monitor.journal.clone(),
            current_at,
            target: None,
            quiet_until: Instant::now() + if is_resumed { Duration::ZERO } else { QUIET_TIME },
        }
    }

    pub(super) fn current_at(&self) -> i64 {
        self.current_at
    }

    /// The reader is at `next`, and the partitions had these `ends` at `seen`.
    pub(super) fn note_progress(&mut self, next: &[i64], ends: &[i64], seen: Instant) {
        let has_reached =
            |ends: &[i64]| ends.len() <= next.len() && next.iter().zip(ends).all(|(next, end)| next >= end);
        if has_reached(ends) {
            self.target = None;
            self.quiet_until = self.quiet_until.max(seen + QUIET_TIME);
        }
        let latest = || (ends.to_vec(), now_millis() - seen.elapsed().as_millis() as i64);
        self.target.get_or_insert_with(latest);
        if let Some((_, at)) = self.target.take_if(|(ends, _)| has_reached(ends)) {
            self.current_at = self.current_at.max(at);
        }
    }

    /// To be called before the reader gives anything that comes after a gap. It began to read at `starts`.
    pub(super) fn mind_gap(&mut self, starts: &[i64], progress: f64, outbox: &Outbox) -> Result<()> {
        let began = Instant::now();
        if began < self.quiet_until {
            return Ok(());
        }
        let (name, now) = (&self.topic.name, now_millis());
        let behind = Duration::from_millis(now.saturating_sub(self.current_at).max(0) as u64);
        let settings = patiently(&outbox.tether, || self.ask_for_settings())?;
        match settings {
            Some(TopicSettings { tombstone_retention: Some(retention), has_retention, .. }) if behind >= retention => {
                self.sweep(starts, has_retention, progress, outbox)?;
                self.current_at = now;
            }
            None if behind >= TopicSettings::USUAL_TOMBSTONE_RETENTION => self.journal.warn_once(format!(
                "if topic `{name}` is compacted, tombstones may have expired before they were read; \
                 plait needs the right to describe its configs to tell"
            )),
            _ => {}
        }
        self.quiet_until = Instant::now() + QUIET_TIME.max(began.elapsed() * REST_FACTOR);
        Ok(())
    }

    /// Gives `Some(None)` if the cluster will not tell them.
    fn ask_for_settings(&self) -> Option<Option<TopicSettings>> {
        let name = &self.topic.name;
        let Lookup::Found(found) = client::look_up(self.inquirer.client(), name, REQUEST_TIME) else { return None };
        match topic_settings(&self.inquirer, name, found.broker) {
            Answer::Missed => None,
            answer => Some(answer.given()),
        }
    }

    fn sweep(&self, starts: &[i64], has_retention: bool, progress: f64, outbox: &Outbox) -> Result<()> {
        let (name, tether) = (&self.topic.name, &outbox.tether);
        let consumer = Fetcher::new(&self.topic)?;
        let offsets = |bound| patiently(tether, || client::offsets(&consumer, name, starts.len(), bound));
        let firsts = offsets(Bound::Earliest)?;
        // A key may then lack a value only because that was old, and its row must stay.
        if has_retention && firsts.iter().zip(starts).any(|(first, start)| first > start) {
            self.journal.warn_once(format!(
                "tombstones of topic `{name}` may have expired before they were read, and its retention has deleted \
                 too much to tell which; create the query again to have only the rows that it now holds"
            ));
            client::close_later(consumer);
            return Ok(());
        }
        let ends = offsets(Bound::Latest)?;
        let mut open: Vec<usize> = (0..ends.len()).filter(|&at| firsts[at].max(starts[at]) < ends[at]).collect();
        client::assign(&consumer, name, open.iter().map(|&at| (at, firsts[at].max(starts[at]))))?;
        outbox.send(self.keys.directive(BEGIN_SWEEP), progress, |_| {})?;
        while !open.is_empty() {
            if tether.is_closed() {
                return Err(Error::interrupted());
            }
            let messages = gather(&consumer, name, &ends, &mut open)?;
            if messages.len() > 0 {
                self.keys.fetch_schemas(&messages, &self.journal, tether)?;
                let keys = self.keys.clone();
                outbox.send(consumer.piece_of(messages, move |messages| keys.decode(messages)), progress, |_| {})?;
            }
        }
        client::close_later(consumer);
        self.journal.warn_once(format!(
            "tombstones of topic `{name}` may have expired before they were read, so its keys were read again"
        ));
        outbox.send(self.keys.directive(END_SWEEP), progress, |_| {})
    }
}

/// Some messages that have values. A partition is taken out of `open` once it has been read to its end.
fn gather(consumer: &Consumer, topic: &str, ends: &[i64], open: &mut Vec<usize>) -> Result<Messages> {
    let mut messages = Messages::default();
    while !open.is_empty() && !Messages::are_full(std::slice::from_ref(&messages)) {
        let finished = match consumer.poll(POLL_TIME) {
            None => break,
            Some(Ok(message)) => {
                if message.payload().is_some() {
                    messages.push(&message);
                }
                Some(message.partition()).filter(|&partition| message.offset() + 1 >= ends[partition as usize])
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition),
            Some(Err(error)) if client::is_passing(&error) => None,
            Some(Err(error)) => {
                return Err(Error::new(format!("cannot read the keys of topic `{topic}` again: {error}")));
            }
        };
        if let Some(finished) = finished {
            open.retain(|&partition| partition != finished as usize);
        }
    }
    Ok(messages)
}
