//! Protobuf messages as rows, and back. Each is read by its writer's schema, which is the text of a `.proto` file.
//!
//! prost-reflect decodes a message. Its values are then given as text, which a column reads as in any other format.

mod declare;
mod decoder;
mod imports;
mod infer;
mod schema;
mod text;
mod well_known;
mod write;

pub use declare::{FieldNumbers, declare};
pub use decoder::Decoder;
pub use infer::reader_schema;
pub use schema::Schema;
pub use text::message_json;
pub use write::write_message;
