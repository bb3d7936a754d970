//! The event time of a stream that INSERT feeds, or of a materialized view, which is one partition.
//!
//! A commit is one epoch, so no operator acts between its rows, and they may be in any order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::buffer::BooleanBuffer;

use super::rejects::{Reject, Rejects};
use super::watermark::Partition;
use super::{Diagnostics, StreamClock};
use crate::catalog::{EventTime, OnError};
use crate::common::error::{Error, Result};
use crate::common::text::{escape_controls, plural};
use crate::format::JsonWriter;
use crate::repr::change::ChangeBatch;
use crate::repr::time::BEGINNING;

/// A session asks about its commit as soon as the views show it.
const COMMITS_KEPT: usize = 256;

/// The rows of one commit that were late.
struct LateRows {
    commit: u64,
    count: u64,
    /// Which the last was, and why.
    last: String,
}

pub struct InsertedClock {
    name: String,
    clock: StreamClock,
    partition: Partition,
    rejects: Rejects,
    /// When it will be idle, unless it is already.
    idle_at: Option<Instant>,
    late: VecDeque<LateRows>,
}

impl InsertedClock {
    pub fn new(name: &str, clock: StreamClock, diagnostics: &Arc<Diagnostics>) -> Result<Self> {
        let holder = if clock.rule.delay == EventTime::TOLD { "its sources" } else { "its last INSERT" };
        let partition = clock.add_partition(0, holder.into(), BEGINNING);
        let rejects = Rejects::new(&OnError::default(), diagnostics)?;
        let mut inserted =
            Self { name: name.to_owned(), clock, partition, rejects, idle_at: None, late: VecDeque::new() };
        inserted.hear();
        Ok(inserted)
    }

    fn hear(&mut self) {
        let timeout = self.clock.rule.idle_timeout.map(|timeout| Duration::from_micros(timeout.unsigned_abs()));
        self.idle_at = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self.clock.found_at_end(Instant::now());
    }

    /// Takes the late rows out of one commit's batches.
    pub fn screen<'a>(&mut self, commit: u64, batches: impl Iterator<Item = &'a mut ChangeBatch>) -> Result<()> {
        let mut late = LateRows { commit, count: 0, last: String::new() };
        let mut earlier_rows = 0;
        for changes in batches {
            let reject = |row: usize, error: Error| {
                let record = JsonWriter::record(&changes.rows, row)?;
                let position = match self.clock.rule.delay {
                    EventTime::TOLD => "a new row".to_owned(),
                    _ => format!("row {} of an INSERT", earlier_rows + row + 1),
                };
                late.count += 1;
                late.last = format!("{position}: {}", error.message());
                let record = record.as_bytes();
                self.rejects.late(Reject { source: &self.name, position, column: None, error, record })
            };
            let turn = self.partition.turn().with_unordered(BooleanBuffer::new_set(changes.len()));
            let screened = turn.screen(changes.clone(), |row| row, reject)?;
            earlier_rows += changes.len();
            *changes = screened;
        }
        if earlier_rows > 0 {
            self.hear();
        }
        if late.count > 0 {
            if self.late.len() == COMMITS_KEPT {
                self.late.pop_front();
            }
            self.late.push_back(late);
        }
        Ok(())
    }

    /// What the session that made a commit is to be told.
    pub fn notice_of(&self, commit: u64) -> Option<String> {
        let late = self.late.iter().rfind(|late| late.commit == commit)?;
        let notice =
            format!("dropped {} (see plait.errors): {}, {}", plural(late.count, "late row"), self.name, late.last);
        Some(escape_controls(&notice).into_owned())
    }

    /// Says that no INSERT is waiting. Gives the time at which saying so again could make a difference.
    pub fn found_at_end(&mut self, now: Instant) -> Option<Instant> {
        if self.idle_at.take_if(|idle_at| *idle_at <= now).is_some() {
            self.clock.found_at_end(now);
        }
        self.idle_at
    }
}
