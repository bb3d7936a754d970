//! Messages on their way from a topic's reader to the workers that decode them.

use std::collections::BTreeSet;
use std::ops::Range;

use rdkafka::Message;

use crate::connector::MAX_PIECE_ROWS;
use crate::format::debezium::LogPosition;

const PIECE_BYTES: usize = 512 << 10;

/// Messages, copied out of the client's buffers so that those can be freed at once.
#[derive(Default)]
pub(super) struct Messages {
    bytes: Vec<u8>,
    pub envelopes: Vec<Envelope>,
}

pub(super) struct Envelope {
    pub key: Option<Range<usize>>,
    pub value: Option<Range<usize>>,
    pub partition: i32,
    pub offset: i64,
    pub millis: Option<i64>,
}

impl Messages {
    pub(super) fn push(&mut self, message: &impl Message) {
        // By now they are clearly coming in bulk.
        if self.envelopes.len() == 16 {
            self.bytes.reserve(PIECE_BYTES + PIECE_BYTES / 8);
        }
        let mut copy = |part: &[u8]| {
            self.bytes.extend_from_slice(part);
            self.bytes.len() - part.len()..self.bytes.len()
        };
        let (key, value) = (message.key().map(&mut copy), message.payload().map(&mut copy));
        self.envelopes.push(Envelope {
            key,
            value,
            partition: message.partition(),
            offset: message.offset(),
            millis: message.timestamp().to_millis(),
        });
    }

    pub(super) fn len(&self) -> usize {
        self.envelopes.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Whether `batches` together make a whole piece.
    pub(super) fn are_full(batches: &[Self]) -> bool {
        batches.iter().map(Self::bytes).sum::<usize>() >= PIECE_BYTES
            || batches.iter().map(Self::len).sum::<usize>() >= MAX_PIECE_ROWS
    }

    /// That of the first message.
    pub(super) fn partition(&self) -> Option<usize> {
        self.envelopes.first().map(|envelope| envelope.partition as usize)
    }

    pub(super) fn part(&self, range: &Option<Range<usize>>) -> Option<&[u8]> {
        range.clone().map(|range| &self.bytes[range])
    }

    /// The values that are not tombstones, each with its message's number.
    pub(super) fn values(&self) -> impl Iterator<Item = (u32, &[u8])> {
        (0..).zip(&self.envelopes).filter_map(|(number, envelope)| Some((number, self.part(&envelope.value)?)))
    }

    /// Where the last change event of each partition stands in its database's log.
    pub(super) fn last_positions(&self) -> Vec<(usize, LogPosition)> {
        let mut seen = BTreeSet::new();
        let events = self.envelopes.iter().rev().filter_map(|envelope| Some((envelope, self.part(&envelope.value)?)));
        events
            .filter(|(envelope, _)| seen.insert(envelope.partition))
            .map(|(envelope, event)| (envelope.partition as usize, LogPosition::of(event, envelope.millis)))
            .collect()
    }

    pub(super) fn position(&self, number: u32) -> String {
        let Envelope { partition, offset, .. } = self.envelopes[number as usize];
        format!("partition {partition}, offset {offset}")
    }
}
