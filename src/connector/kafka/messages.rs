//! Messages on their way from a topic's reader to the workers that decode them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use super::event::Message;
use super::subscription::Subscription;
use crate::connector::MAX_PIECE_ROWS;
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
    /// Only if the stream reads them. Each name and each value comes after its length.
    headers: Option<Range<usize>>,
    /// Its number in the stream's subscription.
    pub partition: usize,
    pub offset: i64,
    pub millis: Option<i64>,
}

/// The length of a header's value that is null.
const NO_VALUE: u32 = u32::MAX;

/// The id of a key's or a value's schema, if this header has it. It is put before that part, where other ids are.
fn schema_id<'a>(message: &'a Message, header: &[u8]) -> &'a [u8] {
    let last = message.headers().filter(|(name, _)| *name == header).last();
    last.and_then(|(_, id)| id).filter(|id| framing::is_header(id)).unwrap_or_default()
}

/// The value as [`Messages`] would have it.
pub(super) fn framed_value<'a>(message: &'a Message) -> Option<Cow<'a, [u8]>> {
    let value = message.value()?;
    Some(match schema_id(message, b"__value_schema_id") {
        [] => value.into(),
        id => [id, value].concat().into(),
    })
}

impl Messages {
    pub(super) fn push(&mut self, partition: usize, message: &Message, keeps_headers: bool) {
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
        let key = message.key().map(|key| copy(schema_id(message, b"__key_schema_id"), key));
        let value = message.value().map(|value| copy(schema_id(message, b"__value_schema_id"), value));
        let headers = keeps_headers.then(|| {
            let start = self.bytes.len();
            for part in message.headers().flat_map(|(name, value)| [Some(name), value]) {
                self.bytes.extend(part.map_or(NO_VALUE, |part| part.len() as u32).to_le_bytes());
                self.bytes.extend_from_slice(part.unwrap_or_default());
            }
            start..self.bytes.len()
        });
        let (offset, millis) = (message.offset(), message.millis());
        self.envelopes.push(Envelope { key, value, headers, partition, offset, millis });
    }

    /// The names and values of a message's headers, if those were kept.
    pub(super) fn headers(&self, envelope: &Envelope) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = self.part(&envelope.headers).unwrap_or_default();
        let mut next_part = move || {
            let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            Some(if length == NO_VALUE { None } else { rest.split_off(..length as usize) })
        };
        std::iter::from_fn(move || Some((next_part()??, next_part()?)))
    }

    /// Those from one place up to another, both by partition.
    pub(super) fn between(&self, from: &[i64], to: &[i64]) -> Self {
        let is_within = |own: &&Envelope| (from[own.partition]..to[own.partition]).contains(&own.offset);
        let mut rest = Self::default();
        for envelope in self.envelopes.iter().filter(is_within) {
            rest.push_copy(self, envelope);
        }
        rest
    }

    /// Adds one of `other`'s messages.
    pub(super) fn push_copy(&mut self, other: &Self, envelope: &Envelope) {
        let [key, value, headers] = [&envelope.key, &envelope.value, &envelope.headers].map(|range| {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(other.part(range)?);
            Some(start..self.bytes.len())
        });
        self.envelopes.push(Envelope { key, value, headers, ..*envelope });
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
        self.envelopes.first().map(|envelope| envelope.partition)
    }

    pub(super) fn part(&self, range: &Option<Range<usize>>) -> Option<&[u8]> {
        range.clone().map(|range| &self.bytes[range])
    }

    /// The values that are not tombstones, each with its message's number.
    pub(super) fn values(&self) -> impl Iterator<Item = (u32, &[u8])> {
        (0..).zip(&self.envelopes).filter_map(|(number, envelope)| Some((number, self.part(&envelope.value)?)))
    }

    pub(super) fn position(&self, number: u32, subscription: &Subscription) -> String {
        let Envelope { partition, offset, .. } = self.envelopes[number as usize];
        format!("{}, offset {offset}", subscription.describe(partition))
    }

    /// The same messages, with each key and value rewritten where `rewrite` can.
    pub(super) fn rewritten(&self, rewrite: impl Fn(&[u8]) -> Option<String>) -> Self {
        let mut all = Self::default();
        for envelope in &self.envelopes {
            let [key, value] = [&envelope.key, &envelope.value].map(|range| {
                let (start, part) = (all.bytes.len(), self.part(range)?);
                all.bytes.extend_from_slice(rewrite(part).as_ref().map_or(part, String::as_bytes));
                Some(start..all.bytes.len())
            });
            all.envelopes.push(Envelope { key, value, headers: None, ..*envelope });
        }
        all
    }

    /// The last value of each partition.
    pub(super) fn last_values(&self) -> impl Iterator<Item = (&Envelope, &[u8])> {
        let mut seen = BTreeSet::new();
        let values = self.envelopes.iter().rev().filter_map(|envelope| Some((envelope, self.part(&envelope.value)?)));
        values.filter(move |(envelope, _)| seen.insert(envelope.partition))
    }
}
