//! The live sources that an engine is reading. Each is fetched and decoded once, however many queries follow it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Part, Request, file, kafka};
use crate::catalog::{KafkaOptions, Relation, Topic};
use crate::common::error::Result;
use crate::common::memory::Memory;

/// A lag of less than this would detach queries that only take turns.
const MIN_LAG_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Ingestions {
    topics: Mutex<HashMap<(String, Part), Weak<kafka::Ingestion>>>,
    files: Mutex<HashMap<(String, Part), Weak<file::Ingestion>>>,
    /// By their brokers and their transaction topic.
    groups: Mutex<HashMap<(String, Part), Weak<kafka::TransactionGroup>>>,
    lag: LagBudget,
}

/// One that this process has not used before.
pub(super) fn new_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

/// What all logs together may keep for the queries that lag: 1/16 of the memory limit.
#[derive(Clone, Default)]
pub(super) struct LagBudget {
    logs: Arc<AtomicUsize>,
}

/// One log's equal part of that.
pub(super) struct LagShare(LagBudget);

impl LagBudget {
    pub(super) fn share(&self) -> LagShare {
        self.logs.fetch_add(1, Relaxed);
        LagShare(self.clone())
    }
}

impl Drop for LagShare {
    fn drop(&mut self) {
        self.0.logs.fetch_sub(1, Relaxed);
    }
}

impl LagShare {
    pub(super) fn bytes(&self, memory: &Memory) -> usize {
        (memory.share(1) / self.0.logs.load(Relaxed)).max(MIN_LAG_BYTES)
    }
}

impl Ingestions {
    /// A stream goes by its definition, since a cluster's other nodes get a copy of that with each query.
    pub(super) fn of_topic(
        &self,
        relation: &Relation,
        options: &KafkaOptions,
        part: Part,
    ) -> Result<Arc<kafka::Ingestion>> {
        let KafkaOptions { topic, pattern, registry, decoding, metadata, .. } = options;
        let definition = format!(
            "{:?}",
            (
                (&relation.name, &relation.schema, &relation.primary_key, relation.timing.event_time.is_some()),
                (&topic.brokers, &topic.name, &topic.properties, topic.key_format.map(|format| format as u8)),
                registry.as_ref().map(|registry| (&registry.url, &registry.credentials, &registry.ca_file)),
                (pattern.is_some(), decoding, metadata),
            )
        );
        find_or_add(&self.topics, (definition, part), || self.private(relation, options, part))
    }

    pub(super) fn of_transactions(&self, topic: &Topic) -> Result<Arc<kafka::TransactionGroup>> {
        let mut brokers: Vec<&str> = topic.brokers.split(',').map(str::trim).collect();
        brokers.sort_unstable();
        find_or_add(&self.groups, (format!("{brokers:?} {}", topic.name), Part::WHOLE), kafka::TransactionGroup::start)
    }

    /// The queries that share it have their paths from the same base.
    pub(super) fn of_files(&self, relation: &Relation, request: &Request) -> Result<Arc<file::Ingestion>> {
        let key = (format!("{:?}", (relation, &request.base)), request.part);
        find_or_add(&self.files, key, || Ok(file::Ingestion::new(self.lag.clone())))
    }

    /// For a query that reads a topic only to some end.
    pub(super) fn private(
        &self,
        relation: &Relation,
        options: &KafkaOptions,
        part: Part,
    ) -> Result<Arc<kafka::Ingestion>> {
        kafka::Ingestion::new(relation, options, part, self.lag.clone())
    }
}

fn find_or_add<T>(
    all: &Mutex<HashMap<(String, Part), Weak<T>>>,
    key: (String, Part),
    make: impl FnOnce() -> Result<Arc<T>>,
) -> Result<Arc<T>> {
    let mut all = all.lock();
    if let Some(found) = all.get(&key).and_then(Weak::upgrade) {
        return Ok(found);
    }
    let made = make()?;
    all.retain(|_, other| other.strong_count() > 0);
    all.insert(key, Arc::downgrade(&made));
    Ok(made)
}
