//! Confluent's wire format, in which a message names the schema that it was written with.
//!
//! It starts with a zero byte and a number in four bytes, or with a one and a GUID in sixteen. In
//! Protobuf, *message indexes* follow: the path to the message's type among those that the schema declares.

use uuid::Uuid;

use super::avro::take_long;

/// Protobuf's compilers nest types no deeper.
const MAX_INDEXES: i64 = 100;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid(Uuid),
}

/// A message's schema, and what follows that.
pub fn split(framed: &[u8]) -> Option<(SchemaId, &[u8])> {
    match framed.split_first()? {
        (0, rest) => rest.split_first_chunk().map(|(id, body)| (SchemaId::Number(u32::from_be_bytes(*id)), body)),
        (1, rest) => rest.split_first_chunk().map(|(id, body)| (SchemaId::Guid(Uuid::from_bytes(*id)), body)),
        _ => None,
    }
}

/// What a message that was written with this schema starts with.
pub fn prefix(id: u32) -> impl Iterator<Item = u8> {
    [0].into_iter().chain(id.to_be_bytes())
}

/// Takes Protobuf's message indexes off the front. They are a count and so many zigzag varints, and none stand for `[0]`.
pub fn take_indexes(body: &mut &[u8]) -> Option<Vec<usize>> {
    match take_long(body)? {
        0 => Some(vec![0]),
        count @ 1..=MAX_INDEXES => (0..count).map(|_| usize::try_from(take_long(body)?).ok()).collect(),
        _ => None,
    }
}

/// Whether a header's value is all that could otherwise come before the message's own bytes.
pub fn is_header(value: &[u8]) -> bool {
    split(value).is_some_and(|(_, mut rest)| rest.is_empty() || take_indexes(&mut rest).is_some() && rest.is_empty())
}

/// A JSON object without the id that JSON Schema's serializer puts before it. Anything else is left as it is.
#[inline]
pub fn unframed_object(message: &[u8]) -> &[u8] {
    match split(message) {
        Some((_, body)) if matches!(body.trim_ascii(), [b'{', .., b'}']) => body,
        _ => message,
    }
}
