//! One query's source on a topic. It takes entries from its ingestion, and gives them as pieces of its own.

use std::sync::Arc;
use std::time::Instant;

use super::chunk::{Chunk, Decoders};
use super::decode::Decoder;
use super::ingestion::{Ingestion, Poll};
use super::log::{Content, Entry, Span, Taken};
use super::offsets::TopicMark;
use super::progress::{Progress, ProgressReporter};
use super::sweep::Sweep;
use super::topic_format::TopicOrigin;
use crate::common::error::{Error, Result};
use crate::common::work::Work;
use crate::connector::{Next, Piece, Request, Source, SourceOffset, Stop, Tether};
use crate::format::columns::Wanted;
use crate::repr::change::TRUNCATE;

pub(super) struct TopicSource {
    ingestion: Arc<Ingestion>,
    follower: Arc<ProgressReporter>,
    request: Arc<Request>,
    decoder: Arc<Decoder>,
    detour: Option<Detour>,
    /// The stop before which it has passed over messages that lie beyond it. It goes back for them afterwards.
    cut_at: Option<Arc<Stop>>,
}

/// A sweep that must come before an entry.
struct Detour {
    sweep: Box<dyn Source>,
    began: Instant,
    then: Taken,
}

impl TopicSource {
    pub(super) fn new(
        ingestion: Arc<Ingestion>,
        request: Request,
        progress: Progress,
        is_endless: bool,
    ) -> Result<Self> {
        Ok(Self {
            follower: ingestion.enrol(&request, progress, is_endless)?,
            decoder: Arc::new(Decoder::new(&ingestion.format, request.wanted.clone())),
            ingestion,
            request: Arc::new(request),
            detour: None,
            cut_at: None,
        })
    }

    fn begin_detour(&mut self, progress: &Progress, then: Taken) -> Result<()> {
        let sweep = Sweep::start(&self.ingestion, &self.request, &self.decoder, progress)?;
        if let Some(inner) = sweep.tether() {
            let tether = self.follower.tether.clone();
            inner.on_news(move || tether.tell_news());
        }
        self.detour = Some(Detour { sweep, began: Instant::now(), then });
        Ok(())
    }

    /// Moves past an entry, but not past a stop, and gives its piece if it has one.
    fn pass(&mut self, progress: &mut Progress, taken: Taken, stop: Option<&Arc<Stop>>) -> Option<Piece> {
        let Taken { entry, decoder, upcoming } = taken;
        let Entry { content, spans, .. } = &*entry;
        if let Some(last) =
            spans.iter().map(|span| span.partition).max().filter(|&last| last >= progress.mark.next.len())
        {
            progress.grow_to(last + 1);
        }
        let before = progress.mark.next.clone();
        let next = &mut progress.mark.next;
        let mut is_whole = true;
        for &Span { partition, from, to } in spans {
            let reached = stop.map_or(to, |stop| to.min(stop.offsets.of(partition)));
            next[partition] = reached.max(before[partition]);
            is_whole &= from >= before[partition] && reached == to;
            if next[partition] < to {
                self.cut_at = stop.cloned();
            }
        }
        if *next == before {
            return None;
        }
        let chunk = match content {
            Content::Messages(chunk) if is_whole => Some(chunk.clone()),
            Content::Messages(chunk) => {
                Some(Chunk::new(chunk.messages.between(&before, next))).filter(|rest| rest.messages.len() > 0)
            }
            Content::Truncate(_) | Content::Nothing => None,
        };
        progress.is_past_end = false;
        let piece = match content {
            Content::Truncate(truncate) => progress.rewind(truncate).map(|goes_back| {
                if goes_back {
                    self.ingestion.detach(&self.follower);
                }
                self.decoder.directive(TRUNCATE)
            }),
            _ => chunk.map(|chunk| self.piece_of(progress, chunk, decoder, upcoming)),
        };
        progress.note_move();
        progress.report_ends(if let [span] = &spans[..] { Some(span.partition) } else { None });
        piece
    }

    fn piece_of(
        &self,
        progress: &mut Progress,
        chunk: Arc<Chunk>,
        shared: Arc<Decoder>,
        upcoming: Vec<Arc<Chunk>>,
    ) -> Piece {
        let format = &self.ingestion.format;
        let TopicMark { next, truncations, .. } = &mut progress.mark;
        if format.has_truncates() && next.len() > 1 {
            for &(partition, position) in chunk.last_positions(format) {
                truncations.note(partition, next[partition], position);
            }
        }
        if chunk.has_tombstones && !format.is_debezium() && !format.is_raw() && !self.request.wanted.is_keyed() {
            let source = &format.source;
            let warning = format!("{source} has tombstones, which delete nothing unless the stream has a PRIMARY KEY");
            self.request.diagnostics.warn_once(warning);
        }
        let decoders = Decoders { own: self.decoder.clone(), shared, floor: truncations.floor() };
        let turn = progress.timed.as_ref().zip(chunk.messages.partition()).map(|(timed, own)| timed.turn(own));
        let request = self.request.clone();
        let (rows, bytes) = (chunk.messages.len(), chunk.messages.bytes());
        let decode = move || {
            let Decoders { own, floor, .. } = &decoders;
            let origin = TopicOrigin(&own.format, &chunk.messages);
            let parse = |wanted: &Wanted| Decoder::new(&own.format, wanted.clone()).parse(&chunk.messages, *floor);
            let parsed = request.blank_bad_columns(chunk.parse(&decoders, &upcoming)?, &origin, parse)?;
            request.accept_parsed(parsed, &origin, turn)
        };
        Piece { rows, bytes, decode: Box::new(decode) }
    }
}

impl Source for TopicSource {
    fn next(&mut self) -> Result<Next> {
        let follower = self.follower.clone();
        follower.tether.clear_news();
        let progress = &mut *follower.progress.lock();
        if let Some(error) = &progress.failure {
            return Err(error.clone());
        }
        if !progress.is_confirmed {
            return Ok(Next::Idle);
        }
        if progress.held.is_none() {
            let work = Work::current().ok_or_else(|| Error::internal("a topic is read for no query"))?;
            progress.held = Some(work.account().hold_in_flight(0));
            progress.report_ends(None);
        }
        let mut cursor = follower.tether.cursor.lock();
        loop {
            progress.answer(&follower.tether);
            if cursor.is_stopped() {
                return Ok(Next::Idle);
            }
            let stop = cursor.next_stop().cloned();
            if self.cut_at.take_if(|cut_at| stop.as_ref().is_none_or(|stop| !Arc::ptr_eq(stop, cut_at))).is_some() {
                self.detour = None;
                self.ingestion.detach(&follower);
            }
            let taken = if let Some(mut detour) = self.detour.take() {
                let next = detour.sweep.next()?;
                if !matches!(next, Next::End) {
                    self.detour = Some(detour);
                    return Ok(next);
                }
                if let Some((compaction, swept)) = progress.compaction.as_mut().zip(detour.sweep.source_offset().topic)
                {
                    compaction.rest(detour.began);
                    progress.mark.current_at = progress.mark.current_at.max(swept.current_at);
                }
                detour.then
            } else {
                let taken = match self.ingestion.poll(&follower, progress)? {
                    Poll::Entry(taken) => taken,
                    Poll::Idle => return Ok(Next::Idle),
                    Poll::End => return Ok(Next::End),
                };
                if let Some(compaction) = &mut progress.compaction
                    && compaction.may_have_missed_tombstones(&mut progress.mark, &taken.entry)
                {
                    self.begin_detour(progress, taken)?;
                    continue;
                }
                taken
            };
            let piece = self.pass(progress, taken, stop.as_ref());
            if let Some(at) = &mut cursor.at {
                at.next.clone_from(&progress.mark.next);
            }
            if let Some(piece) = piece {
                return Ok(Next::Piece(piece));
            }
        }
    }

    fn progress(&self) -> f64 {
        self.follower.progress.lock().share_read()
    }

    fn tether(&self) -> Option<Arc<Tether>> {
        Some(self.follower.tether.clone())
    }

    fn source_offset(&self) -> SourceOffset {
        SourceOffset { topic: Some(self.follower.progress.lock().saved_mark()), ..SourceOffset::default() }
    }
}

impl Drop for TopicSource {
    fn drop(&mut self) {
        self.ingestion.leave(&self.follower);
        self.follower.end_waits();
    }
}
