//! The partitions that a stream reads: those of its topic, or of all the topics that match its pattern.
//!
//! The rest of the connector knows a partition by a number alone. For one topic that is Kafka's own. For a pattern,
//! numbers are given out as partitions are found, and never given again, so the partitions of a new topic look like
//! those that are added to an old one. Such numbers last only as long as their ingestion; a checkpoint saves
//! [names](super::roster).

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::admin::{Answer, TopicId, topic_id, topic_ids};
use super::client::{self, CONNECT_TIME, Consumer, Found, Lookup, REQUEST_TIME};
use crate::catalog::{Bound, Topic};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

/// A broker that is starting may not know its topics at once.
pub(super) const ABSENCE_ALLOWED: Duration = Duration::from_secs(5);
/// Kafka's own topics, which no pattern matches.
const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TopicPartition {
    pub topic: String,
    pub topic_id: Option<TopicId>,
    pub partition: i32,
}

/// What has become of a partition that matched.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Deleted,
    /// Another topic took its name before it was seen to be deleted.
    Replaced,
}

pub(super) struct Subscription {
    /// With a pattern, its name is that pattern.
    pub topic: Topic,
    pattern: Option<Arc<Regex>>,
    numbering: RwLock<Numbering>,
}

#[derive(Default)]
struct Numbering {
    /// By number.
    all: Vec<TopicPartition>,
    /// The numbers of those that are not gone.
    present: HashMap<TopicPartition, usize>,
    gone: BTreeMap<usize, Fate>,
    /// By topic.
    missing_since: HashMap<String, Instant>,
}

impl Numbering {
    fn number(&mut self, partition: TopicPartition) -> usize {
        *self.present.entry(partition).or_insert_with_key(|partition| {
            self.all.push(partition.clone());
            self.all.len() - 1
        })
    }

    /// Takes the topics that now match, each with its id and its count of partitions. Tells whether that settles the
    /// fate of all that did before.
    fn update(&mut self, found: &BTreeMap<&str, (Option<TopicId>, i32)>) -> bool {
        let Self { present, gone, missing_since, .. } = self;
        let mut in_doubt = HashMap::new();
        present.retain(|known, number| {
            let fate = match found.get(known.topic.as_str()) {
                Some(&(id, count)) if id == known.topic_id && known.partition < count => return true,
                // A broker that lags may know of fewer partitions, but not for long.
                Some(&(id, _)) if id != known.topic_id => Fate::Replaced,
                other => {
                    let since = missing_since.get(&known.topic).copied().unwrap_or_else(Instant::now);
                    if since.elapsed() < ABSENCE_ALLOWED {
                        in_doubt.insert(known.topic.clone(), since);
                        return true;
                    }
                    if other.is_some() { Fate::Replaced } else { Fate::Deleted }
                }
            };
            gone.insert(*number, fate);
            false
        });
        self.missing_since = in_doubt;
        for (&topic, &(topic_id, count)) in found {
            for partition in 0..count {
                self.number(TopicPartition { topic: topic.to_owned(), topic_id, partition });
            }
        }
        self.missing_since.is_empty()
    }
}

impl Subscription {
    pub(super) fn new(topic: &Topic, pattern: Option<&Arc<Regex>>) -> Arc<Self> {
        Arc::new(Self { topic: topic.clone(), pattern: pattern.cloned(), numbering: RwLock::default() })
    }

    pub(super) fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// What errors about its records call it.
    pub(super) fn source(&self) -> String {
        format!("{} {}", if self.is_pattern() { "topic_pattern" } else { "topic" }, self.topic.name)
    }

    pub(super) fn partition(&self, number: usize) -> TopicPartition {
        let matched = self.numbering.read().all.get(number).cloned();
        matched.unwrap_or_else(|| TopicPartition {
            topic: self.topic.name.clone(),
            topic_id: None,
            partition: number as i32,
        })
    }

    /// What messages call a partition, once they have named the [source](Self::source).
    pub(super) fn describe(&self, number: usize) -> String {
        match self.numbering.read().all.get(number) {
            Some(TopicPartition { topic, partition, .. }) => format!("topic {topic}, partition {partition}"),
            None => format!("partition {number}"),
        }
    }

    /// The number of a partition that a checkpoint names. The next look tells whether it is still there.
    pub(super) fn adopt(&self, partition: TopicPartition) -> usize {
        self.numbering.write().number(partition)
    }

    /// By number.
    pub(super) fn gone(&self) -> BTreeMap<usize, Fate> {
        self.numbering.read().gone.clone()
    }

    /// The topics that were there at the last look, in order.
    pub(super) fn topics(&self) -> Vec<String> {
        if !self.is_pattern() {
            return vec![self.topic.name.clone()];
        }
        let mut topics: Vec<String> = self.numbering.read().present.keys().map(|own| own.topic.clone()).collect();
        topics.sort_unstable();
        topics.dedup();
        topics
    }

    /// The count of partitions that it finds includes those that are gone.
    pub(super) fn look_up(&self, consumer: &Consumer, timeout: Duration) -> Lookup {
        match &self.pattern {
            None => client::look_up(consumer.client(), &self.topic.name, timeout),
            Some(pattern) => self.look_for(pattern, consumer, timeout).map_or(Lookup::Unanswered, Lookup::Found),
        }
    }

    fn look_for(&self, pattern: &Regex, consumer: &Consumer, timeout: Duration) -> Option<Found> {
        let metadata = consumer.fetch_metadata(None, timeout).ok()?;
        let matches = |name: &str| pattern.is_match(name) && !INTERNAL_TOPICS.contains(&name);
        let topics: Vec<_> = metadata.topics().iter().filter(|topic| matches(topic.name())).collect();
        if topics.iter().any(|topic| topic.error().is_some()) {
            return None;
        }
        let names: Vec<&str> = topics.iter().map(|topic| topic.name()).collect();
        let mut leaders = topics.iter().flat_map(|topic| topic.partitions()).map(|partition| partition.leader());
        let broker = leaders.find(|&leader| leader >= 0).or(metadata.brokers().first().map(|broker| broker.id()))?;
        let ids = match topic_ids(consumer, &names, broker) {
            Answer::Given(ids) => ids,
            Answer::Withheld => vec![None; names.len()],
            Answer::Missed => return None,
        };
        let found = topics.iter().zip(ids).map(|(topic, id)| (topic.name(), (id, topic.partitions().len() as i32)));
        let numbering = &mut *self.numbering.write();
        numbering.update(&found.collect()).then_some(Found { partitions: numbering.all.len(), broker })
    }

    /// Finds the partitions, within seconds or not at all.
    pub(super) fn connect(&self, consumer: &Consumer) -> Result<Found> {
        client::connect_by(consumer, &self.topic, client::USUAL_PATIENCE, |timeout| self.look_up(consumer, timeout))
    }

    /// That of its one topic, if the cluster tells.
    pub(super) fn topic_id(&self, consumer: &Consumer, found: &Found) -> Option<TopicId> {
        if self.is_pattern() { None } else { topic_id(consumer, &self.topic.name, found.broker).given() }
    }

    /// These partitions, each with an offset.
    pub(super) fn list(&self, offsets: impl IntoIterator<Item = (usize, Offset)>) -> Option<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (number, offset) in offsets {
            let TopicPartition { topic, partition, .. } = self.partition(number);
            list.add_partition(&topic, partition).set_offset(offset).ok()?;
        }
        Some(list)
    }

    /// The offset of `bound` in each of so many partitions, which is 0 in one that is gone. With uncommitted records at
    /// its end, a partition ends before them.
    pub(super) fn offsets(&self, consumer: &Consumer, partitions: usize, bound: Bound) -> Option<Vec<i64>> {
        let (time, mut offsets) = match bound {
            Bound::Earliest => (Offset::Beginning, vec![0; partitions]),
            Bound::Latest => (Offset::End, vec![0; partitions]),
            // Asked first, so that a record that comes between the two questions is not passed over.
            Bound::Time(millis) => (Offset::Offset(millis), self.offsets(consumer, partitions, Bound::Latest)?),
        };
        let gone = self.gone();
        let asked: Vec<usize> = (0..partitions).filter(|number| !gone.contains_key(number)).collect();
        if asked.is_empty() {
            return Some(offsets);
        }
        let list = self.list(asked.iter().map(|&number| (number, time)))?;
        let answers = consumer.offsets_for_times(list, REQUEST_TIME).ok()?;
        for (number, answer) in asked.into_iter().zip(answers.elements()) {
            match (answer.error().ok().map(|()| answer.offset())?, bound) {
                (Offset::Offset(offset), _) => offsets[number] = offset,
                (_, Bound::Time(_)) => {}
                _ => return None,
            }
        }
        Some(offsets)
    }

    /// The same, for a statement, which can wait a little for a partition to get its leader.
    pub(super) fn offsets_or_error(&self, consumer: &Consumer, partitions: usize, bound: Bound) -> Result<Vec<i64>> {
        let started = Instant::now();
        loop {
            if let Some(offsets) = self.offsets(consumer, partitions, bound) {
                return Ok(offsets);
            }
            if started.elapsed() >= CONNECT_TIME - REQUEST_TIME {
                client::take_events(consumer);
                let reason = consumer.context().last_reason().unwrap_or_else(|| "they did not answer".into());
                let name = &self.topic.name;
                return Err(Error::new(format!("cannot reach the brokers that hold topic `{name}`: {reason}"))
                    .of(SqlState::InputOutput)
                    .help("the addresses in their advertised.listeners must be reachable from here"));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
