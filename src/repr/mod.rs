//! Types, changes, times, and values as PostgreSQL has them: how each is read from text, written as text, and cast.

pub mod bytes;
mod cast;
pub mod change;
pub mod datetime;
pub mod display;
pub mod json;
mod modifier;
pub mod nested;
pub mod numeric;
pub mod object_id;
mod order;
pub mod pg_type;
pub mod serial;
pub mod time;
pub mod types;
pub mod uuid;

pub use cast::{Coercion, cast, coercion, field_sources, to_text, try_cast};
pub use modifier::{ColumnType, Modifier};
pub use order::{needs_sort_key, sort_key_type, sort_keys};
