//! A lock that can be waited for until an interrupt.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::watcher::{TICK, Watcher};
use crate::error::Result;

#[derive(Default)]
pub(super) struct Gate {
    is_held: Mutex<bool>,
    released: Condvar,
}

pub(super) struct Pass(Arc<Gate>);

impl Gate {
    pub(super) fn enter(self: &Arc<Self>, watcher: &Watcher) -> Result<Pass> {
        let mut is_held = self.is_held.lock();
        while *is_held {
            watcher.check()?;
            self.released.wait_for(&mut is_held, TICK);
        }
        *is_held = true;
        Ok(Pass(self.clone()))
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        *self.0.is_held.lock() = false;
        self.0.released.notify_one();
    }
}
