//! Publishes a sink's output once a checkpoint has it. This can wait for a broker, and so holds up no checkpoint.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;

use super::Checkpointer;
use super::relation::DurableRelation;
use crate::common::error::{Error, Result};
use crate::connector::{GivesUp, Pieces, Publisher, Staging};
use crate::dataflow::Status;

const POLL_TIME: Duration = Duration::from_millis(20);
/// A sink stops while this much of its output waits behind a piece that cannot be published.
const MAX_STAGED_BYTES: u64 = 1 << 30;

/// A sink's output between being staged and being shown.
pub struct Outbox {
    pub staging: Arc<Staging>,
    publisher: Mutex<Box<dyn Publisher>>,
    /// Whether a thread in the background is publishing it, or has failed to for good.
    pub(super) is_taken: AtomicBool,
}

impl Outbox {
    pub fn new(staging: Arc<Staging>, publisher: Box<dyn Publisher>) -> Self {
        Self { staging, publisher: Mutex::new(publisher), is_taken: AtomicBool::new(false) }
    }

    pub(super) fn discard_all_but(&self, kept: &Pieces) {
        self.publisher.lock().discard_all_but(kept);
    }
}

impl Checkpointer {
    /// A restored sink numbers its pieces after the files that it finds. Once the log has newer commits, nothing else
    /// would show that those files do not hold them.
    pub(super) fn save_pieces_passed_over(&self, member: &DurableRelation, saved_end: u64) -> Result<()> {
        let end = member.outbox.as_ref().map_or(saved_end, |outbox| outbox.staging.pieces().end);
        if end == saved_end {
            return Ok(());
        }
        self.rewrite(&[], |contents| {
            if let Some(saved) = contents.relations.get_mut(&member.id) {
                saved.checkpoint.pieces.end = end;
            }
        })
    }

    pub(super) fn publish(&self, member: &DurableRelation, gives_up: GivesUp) -> Result<()> {
        let Some(((outbox, end), query)) = member.unpublished().zip(member.query()) else { return Ok(()) };
        let pause = OnceCell::new();
        let gives_up = || {
            if outbox.staging.staged_bytes() >= MAX_STAGED_BYTES {
                pause.get_or_init(|| query.pause());
            }
            gives_up() || matches!(query.status().0, Status::Cancelled)
        };
        let mut publisher = loop {
            match outbox.publisher.try_lock_for(POLL_TIME) {
                Some(publisher) => break publisher,
                None if gives_up() => return Err(Error::interrupted()),
                None => {}
            }
        };
        let published = outbox.staging.publish(&mut **publisher, end, &gives_up);
        published.inspect_err(|error| {
            if !error.is_interrupted() {
                query.fail(error.clone())
            }
        })?;
        // Kafka forgets a marker after some days, so the manifest must not go on listing a piece.
        self.rewrite(&[], |contents| {
            contents
                .relations
                .get_mut(&member.id)
                .into_iter()
                .for_each(|saved| saved.checkpoint.pieces.first = outbox.staging.pieces().first)
        })
    }
}
