//! One query's source on a topic. It takes entries from its ingestion, and gives them as pieces of its own.

use std::sync::Arc;
use std::time::Instant;

use super::chunk::{Chunk, Decoders};
use super::decode::{Decoder, TopicOrigin};
use super::ingestion::{Ingestion, Poll};
use super::log::{Content, Entry, Taken};
use super::offsets::TopicMark;
use super::progress::{Follower, Progress};
use super::sweep::Sweep;
use crate::change::TRUNCATE;
use crate::connector::{Bookmark, Next, Piece, Request, Source, Tether};
use crate::error::{Error, Result};
use crate::state::Work;

pub(super) struct TopicSource {
    ingestion: Arc<Ingestion>,
    follower: Arc<Follower>,
    request: Arc<Request>,
    decoder: Arc<Decoder>,
    detour: Option<Detour>,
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

    /// Moves past an entry, and gives its piece if it has one.
    fn pass(&self, progress: &mut Progress, Taken { entry, decoder, upcoming }: Taken) -> Option<Piece> {
        let Entry { content, spans, .. } = &*entry;
        if entry.is_before(&progress.mark.next) {
            return None;
        }
        if let Some(last) =
            spans.iter().map(|span| span.partition).max().filter(|&last| last >= progress.mark.next.len())
        {
            progress.grow_to(last + 1);
        }
        let next = &mut progress.mark.next;
        let chunk = match content {
            Content::Messages(chunk) if spans.iter().any(|span| span.from < next[span.partition]) => {
                Some(Chunk::new(chunk.messages.since(next))).filter(|rest| rest.messages.len() > 0)
            }
            Content::Messages(chunk) => Some(chunk.clone()),
            Content::Truncate(_) | Content::Nothing => None,
        };
        for span in spans {
            next[span.partition] = span.to.max(next[span.partition]);
        }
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
        if format.is_debezium() && next.len() > 1 {
            for &(partition, position) in chunk.last_positions() {
                truncations.note(partition, next[partition], position);
            }
        }
        if chunk.has_tombstones && !format.is_debezium() && !self.request.wanted.is_keyed() {
            let source = &format.source;
            let warning = format!("{source} has tombstones, which delete nothing unless the stream has a PRIMARY KEY");
            self.request.journal.warn_once(warning);
        }
        let decoders = Decoders { own: self.decoder.clone(), shared, floor: truncations.floor() };
        let turn = progress.timed.as_ref().zip(chunk.messages.partition()).map(|(timed, own)| timed.turn(own));
        let request = self.request.clone();
        let (rows, bytes) = (chunk.messages.len(), chunk.messages.bytes());
        let decode = move || {
            let parsed = chunk.parse(&decoders, &upcoming)?;
            request.accept_parsed(parsed, &TopicOrigin(&decoders.own.format.source, &chunk.messages), turn)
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
        loop {
            let taken = if let Some(mut detour) = self.detour.take() {
                let next = detour.sweep.next()?;
                if !matches!(next, Next::End) {
                    self.detour = Some(detour);
                    return Ok(next);
                }
                if let Some((compaction, swept)) = progress.compaction.as_mut().zip(detour.sweep.bookmark().topic) {
                    compaction.rest(detour.began);
                    progress.mark.current_at = progress.mark.current_at.max(swept.current_at);
                }
                detour.then
            } else {
                progress.answer(&follower.tether);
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
            if let Some(piece) = self.pass(progress, taken) {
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

    fn bookmark(&self) -> Bookmark {
        let mark = &self.follower.progress.lock().mark;
        Bookmark {
            topic: Some(TopicMark { truncations: mark.truncations.latest(), ..mark.clone() }),
            ..Bookmark::default()
        }
    }
}

impl Drop for TopicSource {
    fn drop(&mut self) {
        self.ingestion.leave(&self.follower);
        self.follower.end_waits();
    }
}
