//! What stays the same of a relation when it is renamed.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// PostgreSQL keeps the lower ones for its own objects, and clients know that.
const FIRST_OID: u32 = 16_384;

/// Copies are equal, and no others.
#[derive(Clone, Default)]
pub struct Identity(Arc<OnceLock<u32>>);

impl Identity {
    /// How many oids a relation has, in a row: its own, and those of its parts.
    pub const OIDS: u32 = 4;

    /// It holds until the process ends. Only the relations that are asked for one use any up.
    pub fn oid(&self) -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(FIRST_OID);
        *self.0.get_or_init(|| NEXT.fetch_add(Self::OIDS, Relaxed))
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// All look alike, since ingestions are shared among relations that print the same.
impl std::fmt::Debug for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Identity")
    }
}
