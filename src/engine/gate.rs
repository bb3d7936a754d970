//! A lock that can be kept from one statement to the next, and waited for until an interrupt.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use super::watcher::{TICK, Watcher};
use crate::error::Result;

#[derive(Default)]
pub(super) struct Gate {
    is_held: Mutex<bool>,
    released: Condvar,
    /// Changed only under the lock.
    waiters: AtomicUsize,
}

pub(super) struct Pass(Arc<Gate>);

impl Gate {
    pub(super) fn enter(self: &Arc<Self>, watcher: &Watcher) -> Result<Pass> {
        let mut is_held = self.is_held.lock();
        while *is_held {
            watcher.check()?;
            self.waiters.fetch_add(1, Relaxed);
            self.released.wait_for(&mut is_held, TICK);
            self.waiters.fetch_sub(1, Relaxed);
        }
        *is_held = true;
        Ok(Pass(self.clone()))
    }

    pub(super) fn has_waiters(&self) -> bool {
        let _unchanging = self.is_held.lock();
        self.waiters.load(Relaxed) > 0
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        *self.0.is_held.lock() = false;
        self.0.released.notify_one();
    }
}
