//! Messages on their way from a topic's reader to the workers that decode them.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::ops::Range;
use std::ptr::{null, null_mut};

use rdkafka::Message;
use rdkafka::bindings::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
use rdkafka::bindings::{rd_kafka_header_get_last, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;

use crate::connector::MAX_PIECE_ROWS;
use crate::format::debezium::LogPosition;
use crate::format::framing;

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

/// The id of a key's or a value's schema, if this header has it. It is put before that part, where other ids are.
fn schema_id<'a>(message: &'a BorrowedMessage, header: &CStr) -> &'a [u8] {
    let (mut headers, mut value, mut size) = (null_mut(), null(), 0);
    // SAFETY: the headers and their values live as long as the message, and each pointer is checked before it is used.
    // rdkafka's own way to read headers panics on a name that is not UTF-8.
    let id = unsafe {
        let is_found = rd_kafka_message_headers(message.ptr(), &mut headers) == RD_KAFKA_RESP_ERR_NO_ERROR
            && rd_kafka_header_get_last(headers, header.as_ptr(), &mut value, &mut size) == RD_KAFKA_RESP_ERR_NO_ERROR;
        if !is_found || value.is_null() {
            return &[];
        }
        std::slice::from_raw_parts(value.cast::<u8>(), size)
    };
    if framing::split(id).is_some_and(|(_, rest)| rest.is_empty()) { id } else { &[] }
}

impl Messages {
    pub(super) fn push(&mut self, message: &BorrowedMessage) {
        // By now they are clearly coming in bulk.
        if self.envelopes.len() == 16 {
            self.bytes.reserve(PIECE_BYTES + PIECE_BYTES / 8);
        }
        let mut copy = |schema_id: &[u8], part: &[u8]| {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(schema_id);
            self.bytes.extend_from_slice(part);
            start..self.bytes.len()
        };
        let key = message.key().map(|key| copy(schema_id(message, c"__key_schema_id"), key));
        let value = message.payload().map(|value| copy(schema_id(message, c"__value_schema_id"), value));
        self.envelopes.push(Envelope {
            key,
            value,
            partition: message.partition(),
            offset: message.offset(),
            millis: message.timestamp().to_millis(),
        });
    }

    /// Those from one place up to another, both by partition.
    pub(super) fn between(&self, from: &[i64], to: &[i64]) -> Self {
        let is_within =
            |own: &&Envelope| (from[own.partition as usize]..to[own.partition as usize]).contains(&own.offset);
        let mut rest = Self::default();
        for envelope in self.envelopes.iter().filter(is_within) {
            let [key, value] = [&envelope.key, &envelope.value].map(|range| {
                let start = rest.bytes.len();
                rest.bytes.extend_from_slice(self.part(range)?);
                Some(start..rest.bytes.len())
            });
            rest.envelopes.push(Envelope { key, value, ..*envelope });
        }
        rest
    }

    /// Gives back the room that was set aside for more, if most of it is unused.
    pub(super) fn compact(&mut self) {
        if self.bytes.len() < self.bytes.capacity() / 2 {
            self.bytes = self.bytes.clone();
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + self.envelopes.capacity() * size_of::<Envelope>()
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
