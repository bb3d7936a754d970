//! Messages that several queries read, and that the first worker to need them decodes for all.
//!
//! It decodes the columns that any of them reads, and each takes its own. A query decodes for itself only where that
//! could give it other rows, as when a value that it does not read has made a record bad.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::decode::Decoder;
use super::messages::Messages;
use super::topic_format::TopicFormat;
use crate::common::error::Result;
use crate::common::work::uninterrupted;
use crate::format::Parsed;
use crate::format::debezium::LogPosition;

pub(super) struct Chunk {
    pub messages: Messages,
    pub has_tombstones: bool,
    last_positions: OnceLock<Vec<(usize, LogPosition)>>,
    decodings: Mutex<Vec<Decoded>>,
}

struct Decoded {
    decoder: Arc<Decoder>,
    floor: Option<LogPosition>,
    parsed: Parsed,
}

/// How one query reads a chunk.
pub(super) struct Decoders {
    pub own: Arc<Decoder>,
    /// Of the columns that any query reads.
    pub shared: Arc<Decoder>,
    /// Change events before this are passed over.
    pub floor: Option<LogPosition>,
}

impl Decoded {
    /// Where it has the columns of another decoder, if it has them all.
    fn columns_of(&self, other: &Decoder, floor: Option<LogPosition>) -> Option<Vec<usize>> {
        let find = |position| self.decoder.wanted.positions.iter().position(|own| own == position);
        other.wanted.positions.iter().map(find).collect::<Option<_>>().filter(|_| self.floor == floor)
    }

    /// What another decoder would give, if that can be told.
    fn project(&self, other: &Decoder, floor: Option<LogPosition>) -> Result<Option<Parsed>> {
        let Some(columns) = self.columns_of(other, floor) else { return Ok(None) };
        let (own, wanted) = (&self.decoder.wanted, &other.wanted);
        if own.positions != wanted.positions {
            let keys = |is_key: &[bool]| is_key.iter().filter(|is_key| **is_key).count();
            // The count of a change event depends on its columns if it has no key, or lacks a nested value.
            let lacks_values = || self.parsed.changes.diffs.iter().flatten().any(|&diff| diff > 1);
            if keys(&own.is_key) != keys(&wanted.is_key)
                || other.format.is_debezium() && (!own.is_keyed() || lacks_values())
            {
                return Ok(None);
            }
        }
        self.parsed.project(&columns, &wanted.schema)
    }
}

impl Chunk {
    pub(super) fn new(mut messages: Messages) -> Arc<Self> {
        messages.compact();
        let has_tombstones = messages.envelopes.iter().any(|envelope| envelope.value.is_none());
        Arc::new(Self { messages, has_tombstones, last_positions: OnceLock::new(), decodings: Mutex::default() })
    }

    /// For its messages, and as much again as their text for their values.
    pub(super) fn memory_bytes(&self) -> usize {
        self.messages.memory_bytes() + self.messages.bytes()
    }

    /// Where the last change event of each partition stands in its database's log.
    pub(super) fn last_positions(&self, format: &TopicFormat) -> &[(usize, LogPosition)] {
        self.last_positions.get_or_init(|| {
            let events = self.messages.last_values();
            events.map(|(of, event)| (of.partition, LogPosition::of(&format.outline(event), of.millis))).collect()
        })
    }

    /// While another worker is decoding it, this one decodes some that are `upcoming`.
    pub(super) fn parse(&self, decoders: &Decoders, upcoming: &[Arc<Self>]) -> Result<Parsed> {
        let Decoders { own, shared, floor } = decoders;
        let mut upcoming = upcoming.iter();
        let mut decodings = loop {
            if let Some(decodings) = self.decodings.try_lock() {
                break decodings;
            }
            let Some(chunk) = upcoming.next() else { break self.decodings.lock() };
            if let Some(mut decodings) = chunk.decodings.try_lock().filter(|decodings| decodings.is_empty()) {
                decodings.extend(chunk.decode(shared, *floor));
            }
        };
        if decodings.iter().all(|decoded| decoded.columns_of(own, *floor).is_none()) {
            // An error that is this query's too comes again below.
            decodings.extend(self.decode(shared, *floor));
        }
        for decoded in decodings.iter() {
            if let Some(parsed) = decoded.project(own, *floor)? {
                own.wanted.history.absorb(&decoded.decoder.wanted.history);
                return Ok(parsed);
            }
        }
        drop(decodings);
        own.wanted.history.absorb(&shared.wanted.history);
        own.parse(&self.messages, *floor)
    }

    fn decode(&self, decoder: &Arc<Decoder>, floor: Option<LogPosition>) -> Option<Decoded> {
        // Others use the outcome, so it must not depend on whose worker this is.
        let parsed = uninterrupted(|| decoder.parse(&self.messages, floor)).ok()?;
        Some(Decoded { decoder: decoder.clone(), floor, parsed })
    }
}
