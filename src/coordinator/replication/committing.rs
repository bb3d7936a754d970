//! Commits what a source's tables have been given, together with its position.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::errors_in;
use super::progress::{self, Fault, POSITION};
use super::subscriber::{POLL_TIME, Subscriber};
use crate::common::error::Result;
use crate::dataflow::{Collection, Commit, Update};
use crate::state::Write;

impl Subscriber<'_> {
    pub(super) fn has_changes(&self) -> bool {
        self.replicas.iter().any(|replica| replica.has_changed())
    }

    /// Its tables must have been flushed, between two upstream transactions.
    pub(super) fn commit(&mut self) -> Result<()> {
        self.position.errors = self.errors();
        let mut own = self.own.store.write(&[])?;
        progress::write(&mut own, POSITION, &self.position)?;
        for replica in self.replicas.iter().filter(|replica| replica.state != replica.saved) {
            progress::write(&mut own, &replica.relation.name, &replica.state)?;
        }
        let written = self.replicas.iter_mut().filter_map(|replica| Some((replica.collection, replica.write.take()?)));
        // The source's own rows come last, which is where a replay looks for them.
        let writes: Vec<(&Arc<Collection>, Write)> = written.chain([(&self.own.collection, own)]).collect();
        let collections: Vec<&Arc<Collection>> = writes.iter().map(|(collection, _)| *collection).collect();
        while collections.iter().any(|collection| collection.is_held_up()) {
            self.check_running()?;
            std::thread::sleep(POLL_TIME);
        }

        let updates = writes.iter().map(|(collection, write)| Update::of_transition(collection, write.transition()));
        let mut commit = Commit { updates: updates.collect::<Result<_>>()?, ..Commit::default() };
        if self.position.errors != self.saved.errors || self.position.is_loaded != self.saved.is_loaded {
            commit.errors = errors_in(&self.position, self.replicas.iter().map(|replica| replica.collection));
        }
        let ticket = match self.checkpointer {
            Some(checkpointer) => Some(checkpointer.log_any(commit)?),
            None => {
                self.clock.lock().announce(commit);
                None
            }
        };
        for (_, write) in writes {
            write.finish();
        }
        self.note_commit();
        ticket.map(|ticket| ticket.wait()).transpose()?;
        self.durable = self.position.lsn;
        self.replicator.status.lock().position = self.position.clone();
        for collection in collections {
            // After an error the rows are as they were, and the next commit tries again.
            let _ = collection.compact();
        }
        Ok(())
    }

    fn note_commit(&mut self) {
        for (table, fault) in &self.position.errors {
            if !self.saved.errors.contains_key(table) || self.position.lost != self.saved.lost {
                self.replicator.diagnostics.warn(fault.error().to_string());
            }
        }
        for replica in self.replicas.iter_mut().filter(|replica| replica.state != replica.saved) {
            replica.saved = replica.state.clone();
        }
        self.saved = self.position.clone();
        self.restarted.0 = self.restarted.1;
        self.committed_at = Instant::now();
    }

    fn errors(&self) -> BTreeMap<String, Fault> {
        let source = self.name();
        let of_all = self.position.lost.as_ref().map(|reason| {
            let help =
                format!("ALTER SOURCE {source} RESUME copies its tables again, and gives their readers the difference");
            Fault::from(reason.error().context(format!("source `{source}` has stopped")).help(help))
        });
        let errors = self.replicas.iter().map(|replica| (replica, of_all.clone().or_else(|| replica.error(source))));
        errors.filter_map(|(replica, fault)| fault.map(|fault| (replica.relation.name.clone(), fault))).collect()
    }
}
