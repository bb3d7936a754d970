//! Output that a sink has made safe, and that readers must not see until a checkpoint has it.
//!
//! The sink's [`Writer`](super::Writer) stages its output as pieces. A checkpoint lists those, and once it is committed
//! the [`Publisher`] shows them. After a crash the same list is published again, so publishing a piece twice must do
//! no more than publishing it once.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::GivesUp;
use super::kafka::TopicId;
use crate::common::error::Result;
use crate::state::files::{cannot, sync_folder};

const SPOOL: &str = "outbox";

/// A number for each piece. They rise, also across restarts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pieces {
    /// The first that has not been published.
    pub first: u64,
    pub end: u64,
    /// For a topic, the id of the one that the sink writes to, once that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<TopicId>,
}

pub struct Staging {
    /// Tells this sink from every other, for as long as it is defined.
    pub(super) token: String,
    /// For pieces that have no other place.
    spool: PathBuf,
    /// If not, the sink writes at once, and a checkpoint only notes where to.
    pub(super) holds_output: bool,
    pieces: Mutex<Pieces>,
    /// Of the pieces that have been staged since the start, and not published.
    sizes: Mutex<BTreeMap<u64, u64>>,
}

impl Staging {
    pub fn new(token: &str, data_folder: &Path, pieces: Pieces, holds_output: bool) -> Arc<Self> {
        Arc::new(Self {
            token: token.to_owned(),
            spool: data_folder.join(SPOOL),
            holds_output,
            pieces: Mutex::new(pieces),
            sizes: Mutex::default(),
        })
    }

    /// Removes the spooled pieces of sinks that are no more.
    pub fn sweep(data_folder: &Path, is_known: impl Fn(&str) -> bool) {
        discard_files(&data_folder.join(SPOOL), &Pieces::default(), |name| {
            name.split_once('.').filter(|(token, _)| !is_known(token))?.1.parse().ok()
        });
    }

    pub(super) fn piece_path(&self, piece: u64) -> PathBuf {
        self.spool.join(format!("{}.{piece}", self.token))
    }

    pub(super) fn create_spool(&self) -> Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.spool)
            .map_err(|error| cannot("create", &self.spool, &error))
    }

    pub(super) fn sync_spool(&self) -> Result<()> {
        sync_folder(&self.spool)
    }

    pub(super) fn discard_spooled(&self, kept: &Pieces) {
        discard_files(&self.spool, kept, |name| name.strip_prefix(&self.token)?.strip_prefix('.')?.parse().ok());
    }

    pub fn pieces(&self) -> Pieces {
        self.pieces.lock().clone()
    }

    /// The id of the sink's topic, which is `found` if it had none.
    pub(super) fn topic_id_or(&self, found: TopicId) -> TopicId {
        *self.pieces.lock().topic_id.get_or_insert(found)
    }

    /// The piece that was being written is whole, and will survive a crash.
    pub(super) fn add_piece(&self, bytes: u64) {
        let pieces = &mut *self.pieces.lock();
        self.sizes.lock().insert(pieces.end, bytes);
        pieces.end += 1;
    }

    /// Whether this run has staged a piece, and has yet to publish it.
    pub(super) fn is_pending(&self, piece: u64) -> bool {
        self.sizes.lock().contains_key(&piece)
    }

    /// Numbers the next piece after these, which are not its own.
    pub(super) fn pass_over(&self, count: u64) {
        self.pieces.lock().end += count;
    }

    pub fn staged_bytes(&self) -> u64 {
        self.sizes.lock().values().sum()
    }

    /// Shows the pieces before `end`, in order.
    pub fn publish(&self, publisher: &mut dyn Publisher, end: u64, gives_up: GivesUp) -> Result<()> {
        while self.pieces().first < end {
            let next = publisher.publish_some(self.pieces().first..end, gives_up)?;
            self.pieces.lock().first = next;
            self.sizes.lock().retain(|&piece, _| piece >= next);
        }
        Ok(())
    }
}

pub trait Publisher: Send {
    fn publish(&mut self, piece: u64, gives_up: GivesUp) -> Result<()>;

    /// Publishes one or more of the first of these. Gives the next.
    fn publish_some(&mut self, pieces: Range<u64>, gives_up: GivesUp) -> Result<u64> {
        self.publish(pieces.start, gives_up).map(|()| pieces.start + 1)
    }

    /// Removes what has been staged, other than these pieces.
    fn discard_all_but(&self, kept: &Pieces);
}

/// Removes the files in a folder that `piece_of` takes for pieces, other than those that are `kept`.
pub(super) fn discard_files(folder: &Path, kept: &Pieces, piece_of: impl Fn(&str) -> Option<u64>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().and_then(&piece_of).is_some_and(|piece| !(kept.first..kept.end).contains(&piece))
        {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
