//! Confluent's wire format, in which a message names the schema that it was written with.
//!
//! It starts with a zero byte and a number in four bytes, or with a one and a GUID in sixteen.

use uuid::Uuid;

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

/// A JSON object without the id that JSON Schema's serializer puts before it. Anything else is left as it is.
#[inline]
pub fn unframed_object(message: &[u8]) -> &[u8] {
    match split(message) {
        Some((_, body)) if matches!(body.trim_ascii(), [b'{', .., b'}']) => body,
        _ => message,
    }
}
