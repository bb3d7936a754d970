//! Reads a PostgreSQL database by logical replication, and writes to its tables.
//!
//! This folder speaks to the database. The coordinator decides when to copy a table, and commits what is read. All values
//! travel as text, which [`repr`](crate::repr) reads and writes as PostgreSQL does.

mod copy_text;
mod delivery;
mod link;
mod pgoutput;
mod pieces;
mod probe;
mod rows;
mod setup;
mod shape;
mod sink;
mod snapshot;
mod socket;
mod stream;
mod target;
mod types;
mod walsender;

pub use link::{Link, is_passing, wait};
pub use pgoutput::{Cell, Column, Message, Stamp, Tuple};
pub use probe::CatalogProbe;
pub use rows::{Decoded, TextRows};
pub use setup::Subscription;
pub use shape::Shape;
pub(super) use sink::{TablePublisher, TableWriter};
pub use snapshot::{Chunk, Copied, Snapshot};
pub use stream::{Received, Stream};
pub use walsender::{Lsn, Walsender};
