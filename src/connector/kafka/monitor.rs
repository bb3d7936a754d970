//! Watches a topic from a thread of its own: its partitions, their ends, and whether it can be reached.
//!
//! It goes on while the reader is held up, so the lag and the count of memory stay true.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::Consumer as _;

use super::admin::{TopicId, topic_id};
use super::client::{self, Consumer, Lookup, REQUEST_TIME};
use super::fetcher::Fetcher;
use super::offsets::ELSEWHERE;
use crate::catalog::{Bound, Topic};
use crate::connector::{Journal, Tether};
use crate::error::{Error, Result};

const INTERVAL: Duration = Duration::from_secs(1);
/// A broker that is starting may not know its topics at once.
const MISSES_ALLOWED: usize = 5;

/// Where the partitions ended, some time after a question was asked.
pub(super) struct Survey {
    pub question: u64,
    pub ends: Vec<i64>,
}

/// What the reader and the monitor share.
pub(super) struct Standing {
    pub offsets: Mutex<Offsets>,
    pub lag: Arc<AtomicU64>,
    /// The latest, until the reader takes it.
    pub survey: Mutex<Option<Result<Survey>>>,
    pub fetcher: Mutex<Weak<Fetcher>>,
}

/// By partition.
pub(super) struct Offsets {
    pub next: Vec<i64>,
    pub ends: Vec<i64>,
    /// The ends were these no earlier than this.
    pub seen: Instant,
}

impl Standing {
    pub(super) fn update(&self, change: impl FnOnce(&mut Offsets)) {
        let offsets = &mut *self.offsets.lock();
        change(offsets);
        let behind = |(partition, end): (usize, &i64)| (end - offsets.next.get(partition).unwrap_or(&0)).max(0) as u64;
        self.lag.store(offsets.ends.iter().enumerate().map(behind).sum(), Relaxed);
    }
}

pub(super) struct Monitor {
    pub inquirer: Arc<Consumer>,
    pub topic: Topic,
    pub id: Option<TopicId>,
    pub standing: Arc<Standing>,
    pub journal: Arc<Journal>,
}

impl Monitor {
    fn who(&self) -> String {
        format!("Kafka at {} (topic `{}`)", self.topic.brokers, self.topic.name)
    }

    /// The partitions' ends, or `None`, with word in the journal, while the cluster cannot say.
    fn survey(&self, tether: &Tether, misses: &mut usize) -> Result<Option<Vec<i64>>> {
        let outcome = self.ends(misses);
        client::take_events(&self.inquirer);
        let reason = || self.inquirer.context().last_reason().unwrap_or_else(|| "it does not answer".into());
        self.journal.set_wait(&self.who(), (matches!(outcome, Ok(None)) && !tether.is_closed()).then(reason));
        outcome
    }

    /// Gives the partitions' ends once the topic can be reached, and is found to be the one that was being read.
    pub(super) fn await_topic(&self, tether: &Tether) -> Result<Vec<i64>> {
        let mut misses = 0;
        while !tether.is_closed() {
            if let Some(ends) = self.survey(tether, &mut misses)? {
                return Ok(ends);
            }
            tether.pause(tether.asked(), INTERVAL);
        }
        Err(Error::interrupted())
    }

    pub(super) fn run(self, tether: &Tether) {
        let mut misses = 0;
        tether.pause(0, INTERVAL);
        while !tether.is_closed() {
            let fetcher = self.standing.fetcher.lock().upgrade();
            if let Some(fetcher) = fetcher {
                fetcher.measure();
            }
            let question = tether.asked();
            let outcome = self.survey(tether, &mut misses);
            if let Some(outcome) = outcome.transpose() {
                let has_failed = outcome.is_err();
                *self.standing.survey.lock() = Some(outcome.map(|ends| Survey { question, ends }));
                if has_failed {
                    return;
                }
            }
            tether.pause(question, INTERVAL);
        }
        self.journal.set_wait(&self.who(), None);
    }

    fn ends(&self, misses: &mut usize) -> Result<Option<Vec<i64>>> {
        let name = &self.topic.name;
        let found = match client::look_up(self.inquirer.client(), name, REQUEST_TIME) {
            Lookup::Found(found) => found,
            Lookup::Refused(code) => return Err(Error::new(format!("topic `{name}` can no longer be read: {code}"))),
            Lookup::Missing if *misses == MISSES_ALLOWED => return Err(self.replaced("deleted")),
            other => {
                *misses += usize::from(matches!(other, Lookup::Missing));
                return Ok(None);
            }
        };
        *misses = 0;
        if self.id.is_some_and(|ours| topic_id(&self.inquirer, name, found.broker).given().is_some_and(|id| id != ours))
        {
            return Err(self.replaced("deleted and created again"));
        }
        let seen = Instant::now();
        let ends = client::offsets(&self.inquirer, name, found.partitions, Bound::Latest);
        ends.iter()
            .for_each(|ends| self.standing.update(|offsets| (offsets.ends, offsets.seen) = (ends.clone(), seen)));
        Ok(ends)
    }

    fn replaced(&self, how: &str) -> Error {
        let next = self.standing.offsets.lock().next.clone();
        let places: Vec<String> = next
            .iter()
            .enumerate()
            .filter(|(_, next)| **next != ELSEWHERE)
            .map(|(partition, next)| format!("partition {partition} to offset {next}"))
            .collect();
        let message = format!(
            "topic `{}` was {how}; it had been read in {}",
            self.topic.name,
            crate::text::shorten(&places.join(", "), 200)
        );
        Error::new(message).help("start the query again, to read the topic as it now is")
    }
}
