//! A relation on its way to having a name, and what its query is started with.

use std::sync::Arc;

use super::checkpointer::Outbox;
use super::registry::Entry;
use crate::catalog::{SinkOptions, SinkTarget, TargetTable};
use crate::connector::Pieces;
use crate::dataflow::{Pause, SourceState};
use crate::state::IndexLease;

/// A relation that has yet to be given its name. If it has a query, that has not run.
pub struct NewRelation {
    pub entry: Entry,
    pub pause: Option<Pause>,
    pub index: Option<Arc<IndexLease>>,
    pub outbox: Option<Outbox>,
}

impl From<Entry> for NewRelation {
    fn from(entry: Entry) -> Self {
        Self { entry, pause: None, index: None, outbox: None }
    }
}

/// Where a sink writes, and what it had staged.
pub struct Sink<'a> {
    pub options: &'a SinkOptions,
    pub token: &'a str,
    pub pieces: Pieces,
}

impl Sink<'_> {
    pub fn has_key(&self) -> bool {
        match &self.options.target {
            SinkTarget::Kafka { key, .. } | SinkTarget::Postgres(TargetTable { key, .. }) => !key.is_empty(),
            SinkTarget::Blackhole | SinkTarget::Folder(_) => false,
        }
    }
}

/// What checkpoints have to do with a query.
pub enum StartMode {
    Unsaved,
    Saved,
    /// By source.
    Resumed(Vec<SourceState>),
    /// It is resumed only to be stopped, and opens no source.
    Over,
}

impl StartMode {
    pub fn is_resumed(&self) -> bool {
        !matches!(self, Self::Unsaved | Self::Saved)
    }
}
