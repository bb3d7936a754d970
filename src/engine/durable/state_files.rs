//! Writes pieces of state to their files, and reads them back.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::manifest::StateFile;
use crate::error::{Error, Result};
use crate::exec::Kept;
use crate::plan::Plan;
use crate::runtime::{Query, Standing};
use crate::state::files::{Extent, FileId, append_frames, read_frames, state_file};
use crate::state::{Account, Frames, check_cancelled};

/// What is to be written of one piece of state.
pub(super) struct Capture {
    name: String,
    /// The file that the frames are added to, unless they are the whole state.
    earlier: Option<StateFile>,
    /// `None` if nothing has changed.
    frames: Option<Frames>,
}

impl Capture {
    pub(super) fn of(Kept { name, state, .. }: &Kept, earlier: Option<StateFile>) -> Result<Self> {
        let (rows, unsaved) = (state.rows() as u64, state.unsaved());
        // A file is begun afresh once most of it is out of date, or it is in too many pieces to be read quickly.
        let is_lean = |(earlier, unsaved): &(StateFile, usize)| {
            earlier.name == *name
                && earlier.extent.rows + *unsaved as u64 <= 3 * rows + 1000
                && earlier.extent.frames <= rows / 64 + 1000
        };
        let (earlier, unsaved) = earlier.zip(unsaved).filter(is_lean).unzip();
        let frames = (unsaved != Some(0)).then(|| state.capture(earlier.is_none())).transpose()?;
        Ok(Self { name: name.clone(), earlier, frames })
    }

    pub(super) fn of_standing(standing: Standing, plan: &Plan) -> Result<Self> {
        Ok(Self { name: plan.state_id().piece("standing"), earlier: None, frames: Some(standing.into_frames()?) })
    }

    pub(super) fn write(self, folder: &Path, new_file: impl FnOnce() -> FileId) -> Result<StateFile> {
        let Self { name, earlier, frames } = self;
        let state = earlier.unwrap_or_else(|| StateFile { name, file: new_file(), extent: Extent::default() });
        let Some(frames) = frames else { return Ok(state) };
        // The statement that asked for the checkpoint may be cancelled meanwhile.
        let frames = Box::new(frames.map(|frame| check_cancelled().and(frame)));
        let extent = append_frames(&state_file(folder, state.file), state.extent, frames)?;
        Ok(StateFile { extent, ..state })
    }
}

impl StateFile {
    pub(super) fn frames(&self, folder: &Path) -> Result<Frames> {
        read_frames(&state_file(folder, self.file), self.extent.bytes)
    }
}

/// `saved` has the files of all the nodes that had some of the state. Of those, this node takes the
/// rows that are now its own. Several pieces are read at a time.
pub(in crate::engine) fn restore_state(
    folder: &Path,
    query: Option<&Arc<Query>>,
    kept: &[Kept],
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
    for kept in kept {
        let missing = || Error::internal(format!("the checkpoint lacks the state {}", kept.name));
        unread.push((kept, by_name.remove(&*kept.name).ok_or_else(missing)?));
    }
    if let Some(name) = by_name.keys().next() {
        return Err(Error::internal(format!("the plan has no place for the state {name}")));
    }
    unread.sort_by_key(|(_, files)| files[0].extent.bytes);
    let unread = Mutex::new(unread);
    let restore = |(kept, files): (&Kept, Vec<&StateFile>)| {
        let all: Frames =
            Box::new(files.iter().map(|file| file.frames(folder)).collect::<Result<Vec<_>>>()?.into_iter().flatten());
        // A table is restored whatever it takes, so that it can be dropped.
        let (own, account) = (
            place.into_iter().fold(all, |all, place| kept.holders.share(all, place)),
            query.map(|query| query.account.clone()),
        );
        kept.state.restore(Box::new(own.map(move |frame| account.iter().try_for_each(Account::check).and(frame))))
    };
    super::side_by_side(&vec![(); workers.min(kept.len())], |()| {
        std::iter::from_fn(|| unread.lock().pop()).try_for_each(restore)
    })?;
    kept.iter().try_for_each(|kept| kept.state.resume())
}
