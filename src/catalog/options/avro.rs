//! What a stream remembers of the Avro or Protobuf schema that it was created with.

use serde::{Deserialize, Serialize};

/// A field of the reader's schema, as far as it bears on records that were written with another.
///
/// For Protobuf, each at the top is a type of message, by its full name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReaderField {
    pub name: String,
    /// Its earlier names.
    pub aliases: Vec<String>,
    /// In Protobuf, what tells it under any name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<u32>,
    /// Its value where the writer has no such field, as JSON that its column reads.
    pub default: Option<String>,
    /// Those of the records that it holds.
    pub fields: Vec<ReaderField>,
}
