//! Stored rows, the hash tables that find them, and the files that they go to.

mod checkpointable;
mod column;
pub mod files;
mod index;
mod key;
mod key_table;
mod net;
pub mod ordered;
mod paged;
mod prefetch;
mod store;
mod strings;
mod times;
mod versioned;

pub use checkpointable::{Checkpointable, Frame, Frames, frames_of};
pub use column::Column;
pub use index::Matches;
pub use key::{KeyEncoder, Keys};
pub use key_table::KeyTable;
pub use net::{HashedBatch, NETTING_BYTES, net, net_batches};
pub use store::{Arrival, Deaths, Snapshot, Store, View, WritePart};
pub use times::Times;
pub use versioned::{Candidates, Fate, Identity, IndexLease, SharedIndex, Transition, Version, VersionedStore, Write};

/// A row's place in its store. It holds until the store is compacted, between epochs.
pub type RowId = u32;

/// Stands for the padding of an outer join: every column reads as NULL.
pub const NO_ROW: RowId = RowId::MAX;
