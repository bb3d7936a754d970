//! Stored rows and the hash tables that find them.

mod column;
mod index;
mod key;
mod key_table;
mod net;
mod paged;
mod prefetch;
mod store;
mod times;

pub use column::Column;
pub use index::Matches;
pub use key::{KeyEncoder, Matching};
pub use key_table::KeyTable;
pub use net::{HashedBatch, net, net_batches};
pub use store::{Arrival, Deaths, Expiry, IndexSpec, Layout, Store, StoreSpec, TimeSpec, Versions, View, WritePart};
pub use times::Times;

/// A row's place in its store. It holds until the store is compacted, between epochs.
pub type RowId = u32;

/// Stands for the padding of an outer join: every column reads as NULL.
pub const NO_ROW: RowId = RowId::MAX;
