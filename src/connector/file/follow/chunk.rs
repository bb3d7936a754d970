//! Records that several queries read, decoded once into the columns that any of them wants.

use std::sync::{Arc, OnceLock};

use crate::common::error::Result;
use crate::common::thread::catching_panics;
use crate::common::work::{Work, uninterrupted};
use crate::connector::file::records::{Records, Slice};
use crate::connector::partitions::PartitionId;
use crate::connector::watermark::Turn;
use crate::connector::{Piece, Request};
use crate::format::Parsed;
use crate::format::columns::Wanted;

pub(super) struct Chunk {
    rows: usize,
    pub bytes: usize,
    /// As the ingestion numbers it, if there is an event time.
    pub partition: Option<PartitionId>,
    records: Arc<dyn Records>,
    /// The ingestion's.
    request: Arc<Request>,
    work: Work,
    /// There is nothing after an error, which each query that it concerns then meets for itself.
    parsed: OnceLock<Option<Parsed>>,
}

impl Chunk {
    /// It is decoded in the background, and moves the ingestion's own clock. `on_error` is called if that cannot be done.
    pub(super) fn start(
        Slice { rows, bytes, records, turn, in_flight }: Slice,
        request: &Arc<Request>,
        work: &Work,
        on_error: impl FnOnce() + Send + 'static,
    ) -> Result<Arc<Self>> {
        let partition = turn.as_ref().map(Turn::partition);
        let (request, work) = (request.clone(), work.clone());
        let chunk = Arc::new(Self { rows, bytes, partition, records, request, work, parsed: OnceLock::new() });
        let own = chunk.clone();
        crate::common::io::runtime()?.spawn_blocking(move || {
            own.parsed();
            if turn.is_some_and(|turn| catching_panics(|| own.judge(turn)).is_err()) {
                on_error();
            }
            drop(in_flight);
        });
        Ok(chunk)
    }

    fn parsed(&self) -> Option<&Parsed> {
        // Others use the outcome, so it must not depend on whose thread this is.
        let parse = || self.work.enter(|| uninterrupted(|| self.records.parse(&self.request.wanted)));
        self.parsed.get_or_init(|| catching_panics(parse).ok()).as_ref()
    }

    fn parse(&self, wanted: &Wanted) -> Result<Parsed> {
        let columns = self.request.wanted.places_of(wanted)?;
        let projected = self.parsed().map(|parsed| parsed.project(&columns, &wanted.schema)).transpose()?;
        projected.flatten().map_or_else(|| self.records.parse(wanted), Ok)
    }

    fn judge(&self, turn: Turn) -> Result<()> {
        let Some(time) = self.request.wanted.event_time else { return Ok(()) };
        let quiet = self.request.for_times(time)?;
        quiet.accept_parsed(self.parse(&quiet.wanted)?, &*self.records.origin(), Some(turn)).map(drop)
    }

    pub(super) fn piece_for(self: &Arc<Self>, request: &Arc<Request>, turn: Option<Turn>) -> Piece {
        let (chunk, request) = (self.clone(), request.clone());
        let decode = move || request.accept_parsed(chunk.parse(&request.wanted)?, &*chunk.records.origin(), turn);
        Piece { rows: self.rows, bytes: self.bytes, decode: Box::new(decode) }
    }
}
