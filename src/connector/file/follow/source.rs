//! One query's source on followed files. It reads them for itself until it meets their [`Ingestion`], and again
//! whenever it has lost its place there.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use parking_lot::Mutex;

use super::Tailer;
use super::ingestion::{Ingestion, Subscription};
use super::log::Taken;
use super::output::Output;
use crate::catalog::Format;
use crate::common::error::{Error, Result};
use crate::connector::file::list::Selection;
use crate::connector::file::schedule::Schedule;
use crate::connector::pump::{self, Step};
use crate::connector::{Next, Request, Source, SourceOffset, Tether};

/// The pause after a meeting that came to nothing, in multiples of the time that it took.
const PAUSE_AFTER_MEETING: u32 = 30;

pub(super) struct FollowedFiles {
    selection: Selection,
    request: Arc<Request>,
    /// There is none if it reads to an end.
    ingestion: Option<Arc<Ingestion>>,
    tether: Arc<Tether>,
    stage: Stage,
    progress: f64,
}

enum Stage {
    /// With where its tailer leaves the subscription as it ends.
    Alone(Box<dyn Source>, Arc<Mutex<Option<Subscription>>>),
    Subscribed(Box<Subscription>),
}

impl FollowedFiles {
    pub(super) fn new(
        selection: Selection,
        request: Arc<Request>,
        ingestion: Option<Arc<Ingestion>>,
        from: SourceOffset,
    ) -> Self {
        if let Some(ingestion) = &ingestion {
            ingestion.queries.fetch_add(1, SeqCst);
        }
        let tether = Tether::new(ingestion.is_some(), ingestion.as_ref().map(|ingestion| ingestion.number));
        let stage = read_alone(&selection, &request, &ingestion, &tether, from);
        Self { selection, request, ingestion, tether, stage, progress: 0.0 }
    }
}

fn read_alone(
    selection: &Selection,
    request: &Arc<Request>,
    ingestion: &Option<Arc<Ingestion>>,
    tether: &Arc<Tether>,
    from: SourceOffset,
) -> Stage {
    let (selection, request, ingestion) = (selection.clone(), request.clone(), ingestion.clone());
    // How a change event is read depends on the columns, and a query that keeps a stream's rows is shared itself.
    let ingestion = ingestion.filter(|_| request.decoding.format != Format::DebeziumJson && request.relay.is_none());
    let schedule = Schedule::new(request.clock.clone());
    let handover = Arc::<Mutex<Option<Subscription>>>::default();
    let slot = handover.clone();
    let source = pump::spawn(tether.clone(), from.clone(), move |outbox| {
        let tether = outbox.tether.clone();
        let output = Output::Own(outbox.clone(), request.clone());
        let mut own = Some(Tailer::new(selection, request, schedule, from, output));
        let mut next_meeting = Instant::now();
        pump::take_steps(outbox, move || {
            let step = own.as_mut().ok_or_else(|| Error::internal("a follower has gone"))?.step()?;
            let began = Instant::now();
            let Some(ingestion) = ingestion.as_ref().filter(|_| began >= next_meeting) else { return Ok(step) };
            let subscription = ingestion.meet(&mut own, &tether)?;
            next_meeting = began + PAUSE_AFTER_MEETING * began.elapsed();
            let step = if subscription.is_some() { Step::End } else { step };
            *slot.lock() = subscription;
            Ok(step)
        })
    });
    Stage::Alone(source, handover)
}

impl Source for FollowedFiles {
    fn next(&mut self) -> Result<Next> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Alone(source, handover) => {
                    let next = source.next()?;
                    self.progress = self.progress.max(source.progress());
                    match handover.lock().take_if(|_| matches!(next, Next::End)) {
                        Some(subscription) => Stage::Subscribed(Box::new(subscription)),
                        None => return Ok(next),
                    }
                }
                Stage::Subscribed(subscription) => {
                    self.tether.clear_news();
                    match subscription.take(&self.tether) {
                        Taken::Piece(piece) => {
                            self.progress = 0.999;
                            return Ok(Next::Piece(piece));
                        }
                        Taken::Nothing => return Ok(Next::Idle),
                        Taken::Detached => {
                            let from = std::mem::take(&mut subscription.source_offset);
                            self.tether.redirect(&Arc::default());
                            read_alone(&self.selection, &self.request, &self.ingestion, &self.tether, from)
                        }
                    }
                }
            };
        }
    }

    fn progress(&self) -> f64 {
        self.progress
    }

    fn tether(&self) -> Option<Arc<Tether>> {
        Some(self.tether.clone())
    }

    fn source_offset(&self) -> SourceOffset {
        match &self.stage {
            Stage::Alone(source, _) => source.source_offset(),
            Stage::Subscribed(subscription) => subscription.source_offset.clone(),
        }
    }
}

impl Drop for FollowedFiles {
    fn drop(&mut self) {
        if let Some(ingestion) = &self.ingestion {
            ingestion.queries.fetch_sub(1, SeqCst);
        }
    }
}
