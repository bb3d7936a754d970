//! Copies tables so that they meet the stream exactly.
//!
//! The stream is applied up to the snapshot's place, and then waits while the tables are copied. The first copy commits as
//! it goes, since nobody reads it yet. Any later one is one commit with all that the stream has brought meanwhile.
//!
//! A snapshot does not outlast a restart, so a first copy goes on with a new one. The stream brings the chunks that are
//! done up to its place. It cannot complete an update of a row that was not copied yet, if that has a TOASTed value. So
//! the rows of those chunks that have been written since are copied again.

use std::collections::BTreeSet;
use std::time::Duration;

use super::following::{Connection, Flow};
use super::progress::Stage;
use super::subscriber::Subscriber;
use crate::common::error::Result;
use crate::connector::postgres::{Chunk, Copied, Snapshot};

/// How often a first copy commits.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

impl Subscriber<'_> {
    pub(super) fn copy(&mut self, connection: &mut Connection) -> Result<Flow> {
        let subscription = self.subscription()?;
        self.replicator.status.lock().copied_rows = Some(0);
        let snapshot = self.wait_for_slot(Snapshot::export(subscription))?;
        if self.receive(connection, Some(snapshot.lsn))?.is_break() {
            return Ok(Flow::Break(()));
        }
        let mut chunks = Vec::new();
        // By table, whether it may have some of the rows already, and how many chunks have yet to come.
        let mut tables = vec![(false, 0); self.replicas.len()];
        for (at, table) in tables.iter_mut().enumerate() {
            let before = chunks.len();
            *table = (self.plan_copy(at, &snapshot, &mut chunks)?, chunks.len() - before);
        }
        let copying = snapshot.copy(chunks, subscription.options.snapshot_connections)?;
        while let Some(copied) = self.wait(copying.next())? {
            match copied {
                Copied::Rows(at, decoded) => {
                    *self.replicator.status.lock().copied_rows.get_or_insert(0) += decoded.rows.num_rows() as u64;
                    if self.replicas[at].needs_copy() {
                        self.replicas[at].add_copied(decoded, tables[at].0)?;
                    }
                }
                Copied::Chunk(Chunk { table: at, number, .. }) => {
                    if let Stage::Copying { chunks, .. } = &mut self.replicas[at].state.stage {
                        chunks.insert(number);
                    }
                    tables[at].1 -= 1;
                    if tables[at].1 == 0 {
                        self.replicas[at].end_copy()?;
                    }
                    if !self.position.is_loaded && self.committed_at.elapsed() >= COMMIT_INTERVAL {
                        self.commit()?;
                    }
                }
            }
            self.check_running()?;
        }
        connection.routes.clear();
        self.position.is_loaded = true;
        self.commit()?;
        self.replicator.status.lock().copied_rows = None;
        Ok(Flow::Continue(()))
    }

    /// Adds the chunks that a table needs. Tells whether it may have some of their rows already.
    fn plan_copy(&mut self, at: usize, snapshot: &Snapshot, planned: &mut Vec<Chunk>) -> Result<bool> {
        let Some(before) = self.replicas[at].shape().filter(|_| self.replicas[at].needs_copy()).cloned() else {
            return Ok(false);
        };
        let mut shapes = self.wait(snapshot.link.shapes(&[before.oid], &self.subscription()?.publication))?;
        let Some(shape) = self.adopt(at, shapes.remove(&before.oid))? else { return Ok(false) };
        let count = self.wait(snapshot.count_chunks(&shape))?;
        let (is_loaded, replica) = (self.position.is_loaded, &mut self.replicas[at]);
        let resumed = match &replica.state.stage {
            Stage::Copying { xmin, chunks } if shape == before => Some((*xmin, chunks.clone())),
            _ => None,
        };
        if resumed.is_none() {
            replica.begin_copy(is_loaded)?;
            // With no key, nothing tells whether a change is for a row that has been copied.
            replica.state.stage = match is_loaded || replica.key.is_empty() {
                true => Stage::Uncopied,
                false => Stage::Copying { xmin: snapshot.xmin, chunks: BTreeSet::new() },
            };
        }
        if is_loaded && self.restarted.0 == self.restarted.1 && self.checkpointer.is_some() {
            let name = &replica.relation.name;
            self.replicator
                .diagnostics
                .warn(format!("`{name}` is copied again, for a change that the database does not send"));
        }
        planned.extend((0..count).map(|number| Chunk {
            table: at,
            number,
            is_last: number + 1 == count,
            shape: shape.clone(),
            schema: replica.relation.schema.clone(),
            written_since: resumed.as_ref().filter(|(_, done)| done.contains(&number)).map(|(xmin, _)| *xmin),
        }));
        Ok(is_loaded || resumed.is_some())
    }
}
