//! Stored rows, the hash tables that find them, the memory that they take, and the files that they go to.

mod column;
pub mod files;
mod index;
mod keeping;
mod key;
mod key_table;
mod memory;
mod net;
mod paged;
mod prefetch;
mod store;
mod strings;
mod times;
mod versioned;
mod work;

pub use column::Column;
pub use index::Matches;
pub use keeping::{Frame, Frames, Keeping, frames_of};
pub use key::{KeyEncoder, Keys, Matching};
pub use key_table::KeyTable;
pub use memory::{Account, Held, Memory, Purpose, available_memory};
pub use net::{HashedBatch, NETTING_BYTES, net, net_batches};
pub use store::{
    Arrival, Deaths, Expiry, IndexSpec, Layout, Snapshot, Store, StoreSpec, TimeSpec, Versions, View, WritePart,
};
pub use times::Times;
pub use versioned::{Candidates, Identity, IndexLease, SharedIndex, Transition, Version, VersionedStore, Write};
pub use work::{Work, check_cancelled, count_until_done, is_long_step, uninterrupted};

/// A row's place in its store. It holds until the store is compacted, between epochs.
pub type RowId = u32;

/// Stands for the padding of an outer join: every column reads as NULL.
pub const NO_ROW: RowId = RowId::MAX;
