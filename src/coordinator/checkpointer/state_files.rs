//! Loads pieces of state from their files.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::common::error::{Error, Result};
use crate::common::memory::Account;
use crate::dataflow::Query;
use crate::exec::StateHandle;
use crate::persist::StateFile;
use crate::state::Frames;

/// `saved` has the files of all the nodes that had some of the state. Of those, this node takes the
/// rows that are now its own. Several pieces are read at a time.
pub fn restore_state(
    folder: &Path,
    query: Option<&Arc<Query>>,
    handles: &[StateHandle],
    saved: &[StateFile],
    workers: usize,
) -> Result<()> {
    let place = query.and_then(|query| Some((query.node(), query.plan.layout.as_ref()?.cores)));
    if saved.is_empty() && place.is_some() || place.is_some_and(|(node, cores)| node >= cores) {
        return Ok(());
    }
    let mut by_name: HashMap<&str, Vec<&StateFile>> = HashMap::new();
    for file in saved {
        by_name.entry(&file.name).or_default().push(file);
    }
    let mut unread = Vec::new();
    for handle in handles {
        let missing = || Error::internal(format!("the checkpoint lacks the state {}", handle.name));
        unread.push((handle, by_name.remove(&*handle.name).ok_or_else(missing)?));
    }
    if let Some(name) = by_name.keys().next() {
        return Err(Error::internal(format!("the plan has no place for the state {name}")));
    }
    unread.sort_by_key(|(_, files)| files[0].extent.bytes);
    let unread = Mutex::new(unread);
    let restore = |(handle, files): (&StateHandle, Vec<&StateFile>)| {
        let all: Frames =
            Box::new(files.iter().map(|file| file.frames(folder)).collect::<Result<Vec<_>>>()?.into_iter().flatten());
        // A table is restored whatever it takes, so that it can be dropped.
        let (own, account) = (
            place.into_iter().fold(all, |all, place| handle.holders.share(all, place)),
            query.map(|query| query.account.clone()),
        );
        handle.state.restore(Box::new(own.map(move |frame| account.iter().try_for_each(Account::check).and(frame))))
    };
    super::side_by_side(&vec![(); workers.min(handles.len())], |()| {
        std::iter::from_fn(|| unread.lock().pop()).try_for_each(restore)
    })?;
    handles.iter().try_for_each(|handle| handle.state.resume())
}
