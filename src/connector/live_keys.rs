//! The keys that a sink of upserts has a row for. Each is the key's JSON.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use parking_lot::Mutex;

use crate::common::error::{Error, Result};
use crate::common::memory::{Account, Held};
use crate::repr::change::{ChangeBatch, rows_that_fit};
use crate::repr::types::{batch_of, schema_of};
use crate::state::{Checkpointable, Frame, Frames};

/// What an entry and its allocation take beyond the key's own bytes.
const ENTRY_OVERHEAD: usize = 56;

pub(super) struct LiveKeys {
    keys: Mutex<Keys>,
    held: Held,
}

#[derive(Default)]
struct Keys {
    live: HashSet<Arc<str>>,
    bytes: usize,
    /// The keys that have come, as 1, or gone, as −1, since they were last saved.
    unsaved: Option<HashMap<Arc<str>, i64>>,
}

impl LiveKeys {
    pub(super) fn new(account: &Account) -> Arc<Self> {
        Arc::new(Self { keys: Mutex::default(), held: account.hold(0) })
    }

    /// Tells whether the key was the opposite of `is_live` until now.
    pub(super) fn change(&self, key: &str, is_live: bool) -> bool {
        let keys = &mut *self.keys.lock();
        let (changed, sign) = match is_live {
            true => (Some(Arc::<str>::from(key)).filter(|key| keys.live.insert(key.clone())), 1),
            false => (keys.live.take(key), -1),
        };
        let has_changed = changed.is_some();
        if let Some(key) = changed {
            keys.bytes = keys.bytes.wrapping_add_signed(sign as isize * (key.len() + ENTRY_OVERHEAD) as isize);
            if let Some(unsaved) = &mut keys.unsaved
                && unsaved.remove(&key).is_none()
            {
                unsaved.insert(key, sign);
            }
        }
        has_changed
    }

    pub(super) fn measure(&self) -> Result<()> {
        let bytes = self.keys.lock().bytes;
        self.held.resize(bytes);
        self.held.account().check()
    }
}

impl Checkpointable for LiveKeys {
    fn rows(&self) -> usize {
        self.keys.lock().live.len()
    }

    fn unsaved(&self) -> Option<usize> {
        self.keys.lock().unsaved.as_ref().map(HashMap::len)
    }

    fn capture(&self, whole: bool) -> Result<Frames> {
        let keys = &mut *self.keys.lock();
        let mut changes: Vec<(Arc<str>, i64)> = match keys.unsaved.replace(HashMap::new()) {
            Some(unsaved) if !whole => unsaved.into_iter().collect(),
            _ => keys.live.iter().map(|key| (key.clone(), 1)).collect(),
        };
        Ok(Box::new(std::iter::from_fn(move || {
            let last = changes.len().checked_sub(1)?;
            let some =
                changes.split_off(changes.len() - rows_that_fit(changes.len(), |at| changes[last - at].0.len() + 8));
            let column = Arc::new(StringArray::from_iter_values(some.iter().map(|(key, _)| key)));
            let rows = batch_of(&schema_of([("", DataType::Utf8)]), vec![column], some.len());
            Some(rows.map(|rows| {
                Frame::changes(ChangeBatch::with_diffs(rows, some.iter().map(|(_, sign)| *sign).collect()))
            }))
        })))
    }

    fn restore(&self, frames: Frames) -> Result<()> {
        for frame in frames {
            let (_, changes) = frame?.into_rows()?;
            let keys = changes.rows.columns().first().and_then(|keys| keys.as_string_opt::<i32>());
            let keys = keys.ok_or_else(|| Error::new("it has no keys"))?;
            (0..changes.len()).for_each(|row| _ = self.change(keys.value(row), changes.diff(row) > 0));
        }
        self.keys.lock().unsaved = Some(HashMap::new());
        self.measure()
    }
}
