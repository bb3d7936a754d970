//! Holds a source to a number of rows a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::SourceOffset;
use super::{Next, Piece, Source, StreamClock, Tether};
use crate::common::error::Result;
use crate::repr::change::ChangeBatch;

/// Rows are let out no more often than this, so that a fast stream still comes in batches.
const TICK: Duration = Duration::from_millis(5);
/// After a stall, at most this much of the lost time is made up.
const MAX_BURST: Duration = Duration::from_millis(100);

pub(super) struct Paced {
    source: Box<dyn Source>,
    row_seconds: f64,
    decoded: Option<ChangeBatch>,
    /// When the rows given so far were due.
    due: Option<Instant>,
    progress: f64,
    clock: Option<StreamClock>,
}

impl Paced {
    pub(super) fn new(
        source: Box<dyn Source>,
        rate: u64,
        clock: Option<StreamClock>,
        decoded: Option<ChangeBatch>,
    ) -> Self {
        Self { source, row_seconds: 1.0 / rate as f64, decoded, due: None, progress: 0.0, clock }
    }

    fn time_for(&self, rows: usize) -> Duration {
        Duration::from_secs_f64(self.row_seconds * rows as f64)
    }
}

impl Source for Paced {
    fn next(&mut self) -> Result<Next> {
        let waiting = match self.decoded.take() {
            Some(waiting) => waiting,
            None => match self.source.next()? {
                Next::Piece(piece) => {
                    self.clock.iter().for_each(StreamClock::hold_back);
                    (piece.decode)()?
                }
                other => return Ok(other),
            },
        };
        let (now, tick) = (Instant::now(), TICK.max(self.time_for(1)));
        let owed = self.due.map_or(tick, |due| now.saturating_duration_since(due)).min(MAX_BURST.max(tick));
        if owed < tick {
            self.decoded = Some(waiting);
            return Ok(Next::NotBefore(now + (tick - owed)));
        }
        let rows = ((owed.as_secs_f64() / self.row_seconds) as usize).max(1).min(waiting.len());
        self.due = (now + self.time_for(rows)).checked_sub(owed).or(Some(now));
        self.progress += (self.source.progress() - self.progress) * rows as f64 / waiting.len().max(1) as f64;
        self.decoded = (rows < waiting.len()).then(|| waiting.slice(rows, waiting.len() - rows));
        let mut given = waiting.slice(0, rows);
        if let Some(clock) = &self.clock {
            given = clock.release(given, self.decoded.as_ref())?;
        }
        Ok(Next::Piece(Piece { rows, bytes: given.bytes(), decode: Box::new(|| Ok(given)) }))
    }

    fn source_offset(&self) -> SourceOffset {
        SourceOffset { held_back: self.decoded.clone(), ..self.source.source_offset() }
    }

    fn tether(&self) -> Option<Arc<Tether>> {
        self.source.tether()
    }

    fn progress(&self) -> f64 {
        if self.decoded.is_some() { self.progress.min(0.999) } else { self.source.progress() }
    }
}
