//! The event time of a stream that INSERT feeds, which is one partition.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::format::JsonWriter;
use super::rejects::{Reject, Rejects};
use super::watermark::Partition;
use super::{Journal, StreamClock};
use crate::catalog::OnError;
use crate::change::ChangeBatch;
use crate::error::Result;
use crate::time::BEGINNING;

pub struct InsertedClock {
    name: String,
    clock: StreamClock,
    partition: Partition,
    rejects: Rejects,
    /// When it will be idle, unless it is already.
    idle_at: Option<Instant>,
}

impl InsertedClock {
    pub fn new(name: &str, clock: StreamClock, journal: &Arc<Journal>) -> Result<Self> {
        let partition = clock.add_partition(0, "its last INSERT".into(), BEGINNING);
        let rejects = Rejects::new(&OnError::default(), journal)?;
        let mut inserted = Self { name: name.to_owned(), clock, partition, rejects, idle_at: None };
        inserted.hear();
        Ok(inserted)
    }

    fn hear(&mut self) {
        let timeout = self.clock.rule.idle_timeout.map(|timeout| Duration::from_micros(timeout.unsigned_abs()));
        self.idle_at = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self.clock.found_at_end(Instant::now());
    }

    /// The rows that are not late.
    pub fn screen(&mut self, changes: ChangeBatch) -> Result<ChangeBatch> {
        let reject = |row: usize, error| {
            let record = JsonWriter::record(&changes.rows, row)?;
            let position = format!("row {} of an INSERT", row + 1);
            self.rejects.late(Reject { source: &self.name, position, column: None, error, record: record.as_bytes() })
        };
        let screened = self.partition.turn().screen(changes.clone(), |row| row, reject);
        self.hear();
        screened
    }

    /// Says that no INSERT is waiting. Gives the time at which saying so again could make a difference.
    pub fn found_at_end(&mut self, now: Instant) -> Option<Instant> {
        if self.idle_at.take_if(|idle_at| *idle_at <= now).is_some() {
            self.clock.found_at_end(now);
        }
        self.idle_at
    }
}
