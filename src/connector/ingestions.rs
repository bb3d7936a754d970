//! The live sources that an engine is reading. Each is fetched and decoded once, however many queries follow it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Part, kafka};
use crate::catalog::{KafkaOptions, Relation};
use crate::error::Result;
use crate::state::Memory;

/// A lag of less than this would detach queries that only take turns.
const MIN_LAG_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Ingestions {
    topics: Mutex<HashMap<(String, Part), Weak<kafka::Ingestion>>>,
    lag: LagBudget,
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
        let KafkaOptions { topic, registry, decoding, metadata, .. } = options;
        let definition = format!(
            "{:?}",
            (
                (&relation.name, &relation.schema, &relation.primary_key, relation.timing.event_time.is_some()),
                (&topic.brokers, &topic.name, &topic.properties, topic.key_format.map(|format| format as u8)),
                registry.as_ref().map(|registry| (&registry.url, &registry.credentials, &registry.ca_file)),
                (decoding, metadata),
            )
        );
        let key = (definition, part);
        let mut topics = self.topics.lock();
        if let Some(ingestion) = topics.get(&key).and_then(Weak::upgrade) {
            return Ok(ingestion);
        }
        let ingestion = self.private(relation, options, part)?;
        topics.retain(|_, other| other.strong_count() > 0);
        topics.insert(key, Arc::downgrade(&ingestion));
        Ok(ingestion)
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
