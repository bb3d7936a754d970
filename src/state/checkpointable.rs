//! What a checkpoint asks of a piece of state.
//!
//! State is saved by value, as rows. So it can be restored on any number of workers, and depends on no hash or index.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::common::error::{Error, Result};
use crate::repr::change::ChangeBatch;

/// One record of a saved file.
#[derive(Clone)]
pub enum Frame {
    /// What the number means is up to the state's owner.
    Rows(u32, ChangeBatch),
    /// JSON.
    Note(Vec<u8>),
}

impl Frame {
    /// The kind of the rows that are changes to the state, or its input.
    pub const CHANGES: u32 = 0;

    pub fn changes(changes: ChangeBatch) -> Self {
        Self::Rows(Self::CHANGES, changes)
    }

    pub fn note(value: &impl Serialize) -> Result<Self> {
        serde_json::to_vec(value).map(Self::Note).map_err(|error| Error::new(format!("cannot save a note: {error}")))
    }

    pub fn read_note<T: DeserializeOwned>(&self) -> Result<T> {
        let Self::Note(json) = self else { return Err(Error::new("it has rows where a note belongs")) };
        serde_json::from_slice(json).map_err(|error| Error::new(format!("a note in it cannot be read: {error}")))
    }

    pub fn into_rows(self) -> Result<(u32, ChangeBatch)> {
        match self {
            Self::Rows(kind, changes) => Ok((kind, changes)),
            Self::Note(_) => Err(Error::new("it has a note where rows belong")),
        }
    }
}

/// Frames that stay what they were when they were captured, and may be made only as they are read.
pub type Frames = Box<dyn Iterator<Item = Result<Frame>> + Send>;

pub fn frames_of(frames: Vec<Frame>) -> Frames {
    Box::new(frames.into_iter().map(Ok))
}

/// State that is saved in a file of its own: once whole, and then as what has changed.
pub trait Checkpointable: Send + Sync {
    /// How many rows the whole has.
    fn rows(&self) -> usize;

    /// How many rows the changes since the last capture have. `None` if only the whole will do.
    fn unsaved(&self) -> Option<usize>;

    /// Called between epochs, and must be quick.
    fn capture(&self, whole: bool) -> Result<Frames>;

    /// Takes all that was saved, in order, before the first epoch.
    fn restore(&self, frames: Frames) -> Result<()>;

    /// Called once all of a query's state has been restored.
    fn resume(&self) -> Result<()> {
        Ok(())
    }
}

/// State that is gone, because nothing more will come to its operator, is saved as nothing.
impl<K: Checkpointable> Checkpointable for std::sync::Weak<K> {
    fn rows(&self) -> usize {
        self.upgrade().map_or(0, |state| state.rows())
    }

    fn unsaved(&self) -> Option<usize> {
        self.upgrade()?.unsaved()
    }

    fn capture(&self, whole: bool) -> Result<Frames> {
        self.upgrade().map_or_else(|| Ok(frames_of(Vec::new())), |state| state.capture(whole))
    }

    fn restore(&self, frames: Frames) -> Result<()> {
        self.upgrade().map_or(Ok(()), |state| state.restore(frames))
    }

    fn resume(&self) -> Result<()> {
        self.upgrade().map_or(Ok(()), |state| state.resume())
    }
}
