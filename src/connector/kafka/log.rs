//! What one consumer has fetched, kept until the queries that follow it have taken it.
//!
//! The consumer stays a few entries ahead of the fastest of them. One that lags that by more than the log's share of
//! memory loses its place, and so holds up nobody.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::admin::TopicId;
use super::chunk::Chunk;
use super::decode::Decoder;
use super::offsets::ELSEWHERE;
use super::progress::{Progress, ProgressReporter};
use super::topic_format::TopicFormat;
use crate::common::error::Result;
use crate::common::memory::Memory;
use crate::connector::ingestions::LagShare;
use crate::connector::pump::PIECES_AHEAD;
use crate::connector::task::Task;
use crate::format::columns::Wanted;
use crate::format::debezium::LogPosition;

/// A query that is ahead of a log by at most so many offsets waits for it, rather than open another consumer.
const MAX_LEAD: i64 = 10_000;
/// Views are often created together. So what all have taken is kept for this long after one has come, for the next.
const GATHERING_TIME: Duration = Duration::from_secs(5);
const MAX_SPARE_BYTES: usize = 32 << 20;

pub(super) struct Entry {
    pub content: Content,
    /// The offsets that it accounts for.
    pub spans: Vec<Span>,
    /// Whether offsets that hold no message were passed as it was fetched.
    pub has_gap: bool,
    pub fetched: Instant,
}

pub(super) enum Content {
    Messages(Arc<Chunk>),
    Truncate(Truncate),
    Nothing,
}

pub(super) struct Span {
    pub partition: usize,
    pub from: i64,
    pub to: i64,
}

/// Debezium's truncate event.
pub(super) struct Truncate {
    pub partition: usize,
    pub position: LogPosition,
    /// By partition, how far back a reader can go.
    pub firsts: Vec<i64>,
}

/// A partition that has yet to be found is read from its start.
fn offset(offsets: &[i64], partition: usize) -> i64 {
    offsets.get(partition).copied().unwrap_or(0)
}

/// How many offsets one place has passed that another has not, in the partitions of this node.
fn lead(one: &[i64], other: &[i64]) -> i64 {
    let both = (0..one.len()).map(|partition| (one[partition], offset(other, partition)));
    both.filter(|(own, _)| *own != ELSEWHERE).map(|(own, other)| (own - other).max(0)).sum()
}

impl Entry {
    pub(super) fn is_before(&self, next: &[i64]) -> bool {
        self.spans.iter().all(|span| span.to <= offset(next, span.partition))
    }

    fn chunk(&self) -> Option<&Arc<Chunk>> {
        if let Content::Messages(chunk) = &self.content { Some(chunk) } else { None }
    }

    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.spans[..]) + self.chunk().map_or(0, |chunk| chunk.memory_bytes())
    }
}

/// An entry, with what decoding it needs.
pub(super) struct Taken {
    pub entry: Arc<Entry>,
    pub decoder: Arc<Decoder>,
    pub upcoming: Vec<Arc<Chunk>>,
}

struct Cursor {
    /// The number of the next entry to take.
    index: u64,
    follower: Arc<ProgressReporter>,
}

pub(super) struct Log {
    pub number: u64,
    topic_id: Option<TopicId>,
    /// By partition: where its entries start and end, and where the topic was last seen to end.
    start: Vec<i64>,
    end: Vec<i64>,
    pub topic_ends: Vec<i64>,
    /// Each with the bytes of all that came before it.
    entries: VecDeque<(usize, Arc<Entry>)>,
    /// The numbers of the first of those, and of the first that no query has taken.
    first: u64,
    furthest: u64,
    pushed_bytes: usize,
    /// What its consumer has fetched ahead.
    pub queued_bytes: usize,
    /// By follower.
    cursors: HashMap<u64, Cursor>,
    last_joined: Instant,
    /// Of the columns that any follower reads.
    decoder: Arc<Decoder>,
    /// Whether it has ever reached the topic's end.
    is_live: bool,
    /// Once nothing more will come.
    pub outcome: Option<Result<()>>,
    pub has_room: Arc<Notify>,
    pub reader: Option<Task>,
    memory: Arc<Memory>,
    lag: LagShare,
}

impl Log {
    /// It starts where this follower is.
    pub(super) fn new(
        number: u64,
        format: &Arc<TopicFormat>,
        (follower, progress): (&ProgressReporter, &Progress),
        memory: Arc<Memory>,
        lag: LagShare,
    ) -> Self {
        let wanted = Wanted { history: Default::default(), ..follower.wanted.clone() };
        let mut log = Self {
            number,
            topic_id: progress.mark.id,
            start: progress.mark.next.clone(),
            end: progress.mark.next.clone(),
            topic_ends: progress.ends.clone(),
            entries: VecDeque::new(),
            first: 0,
            furthest: 0,
            pushed_bytes: 0,
            queued_bytes: 0,
            cursors: HashMap::new(),
            last_joined: Instant::now(),
            decoder: Arc::new(Decoder::new(format, wanted)),
            is_live: false,
            outcome: None,
            has_room: Arc::default(),
            reader: None,
            memory,
            lag,
        };
        log.note_if_live();
        log
    }

    fn note_if_live(&mut self) {
        self.is_live |= lead(&self.topic_ends, &self.end) == 0;
    }

    /// Followers move only to a log of higher rank, so all end up on one.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        (self.outcome.is_none(), self.is_live, std::cmp::Reverse(self.number))
    }

    /// How many offsets it has yet to fetch.
    pub(super) fn backlog(&self) -> i64 {
        lead(&self.topic_ends, &self.end)
    }

    /// Whether it has, or soon will have, all that comes next for a follower.
    pub(super) fn can_serve(&self, progress: &Progress) -> bool {
        let next = &progress.mark.next;
        !matches!(self.outcome, Some(Err(_)))
            && !progress.is_past_end
            && self.topic_id.zip(progress.mark.id).is_none_or(|(own, other)| own == other)
            && lead(&self.start, next) == 0
            && lead(next, &self.end) <= MAX_LEAD
    }

    /// Whether a follower has read something that it has not.
    pub(super) fn is_behind(&self, progress: &Progress) -> bool {
        lead(&progress.mark.next, &self.end) > 0
    }

    pub(super) fn has(&self, follower: &ProgressReporter) -> bool {
        self.cursors.contains_key(&follower.number)
    }

    pub(super) fn is_unused(&self) -> bool {
        self.cursors.is_empty()
    }

    fn last(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    pub(super) fn add(&mut self, follower: &Arc<ProgressReporter>, next: &[i64]) -> Result<()> {
        let passed = self.entries.iter().take_while(|(_, entry)| entry.is_before(next)).count();
        let index = self.first + passed as u64;
        self.cursors.insert(follower.number, Cursor { index, follower: follower.clone() });
        self.last_joined = Instant::now();
        self.decoder.wanted.history.absorb(&follower.wanted.history);
        self.regroup()
    }

    pub(super) fn remove(&mut self, follower: &ProgressReporter) {
        if self.cursors.remove(&follower.number).is_some() {
            // A decoder of too many columns does no harm.
            let _ = self.regroup();
        }
    }

    /// After its followers have changed.
    fn regroup(&mut self) -> Result<()> {
        let Some(furthest) = self.cursors.values().map(|cursor| cursor.index).max() else { return Ok(()) };
        self.furthest = furthest;
        self.has_room.notify_one();
        let Decoder { format, wanted, .. } = &*self.decoder;
        let mut is_read = vec![false; format.schema.fields().len()];
        for &position in self.cursors.values().flat_map(|cursor| &cursor.follower.wanted.positions) {
            is_read[position] = true;
        }
        // The order is kept, so that a lone follower's columns need no sorting out.
        let mut positions = wanted.positions.clone();
        positions.retain(|&position| std::mem::take(&mut is_read[position]));
        positions.extend((0..is_read.len()).filter(|&position| is_read[position]));
        if positions != wanted.positions {
            let columns = Wanted::new(&format.schema, &format.primary_key, &positions)?;
            let wanted = Wanted { history: wanted.history.clone(), fit: wanted.fit, ..columns };
            self.decoder = Arc::new(Decoder::new(format, wanted));
        }
        Ok(())
    }

    pub(super) fn take(&mut self, follower: &ProgressReporter) -> Option<Taken> {
        let is_shared = self.cursors.len() > 1;
        let cursor = self.cursors.get_mut(&follower.number)?;
        let at = (cursor.index - self.first) as usize;
        let entry = self.entries.get(at)?.1.clone();
        cursor.index += 1;
        if cursor.index > self.furthest {
            self.furthest = cursor.index;
            if self.last() - self.furthest + 1 == PIECES_AHEAD as u64 {
                self.has_room.notify_one();
            }
        }
        let upcoming = self.entries.range(at + 1..).take(if is_shared { PIECES_AHEAD } else { 0 });
        let upcoming = upcoming.filter_map(|(_, entry)| entry.chunk().cloned()).collect();
        Some(Taken { entry, decoder: self.decoder.clone(), upcoming })
    }

    pub(super) fn is_full(&self) -> bool {
        self.last() - self.furthest >= PIECES_AHEAD as u64
    }

    /// A follower that keeps up, and knows how far each partition has come in event time.
    pub(super) fn pacer(&self) -> Option<Arc<ProgressReporter>> {
        let timed = self.cursors.values().filter(|cursor| cursor.follower.has_event_time);
        let first = timed.max_by_key(|cursor| (cursor.index, cursor.follower.number))?;
        let slack = (PIECES_AHEAD * self.end.len()) as u64;
        (first.index + slack >= self.furthest).then(|| first.follower.clone())
    }

    pub(super) fn push(&mut self, entry: Entry) {
        for &Span { partition, to, .. } in &entry.spans {
            set(&mut self.end, partition, to);
        }
        let before = self.pushed_bytes;
        self.pushed_bytes += entry.memory_bytes();
        self.entries.push_back((before, Arc::new(entry)));
        self.note_if_live();
    }

    /// Its consumer has found more partitions, and reads them from here.
    pub(super) fn grow(&mut self, next: &[i64]) {
        for offsets in [&mut self.start, &mut self.end] {
            offsets.extend_from_slice(&next[offsets.len().min(next.len())..]);
        }
    }

    pub(super) fn tell_followers(&self) {
        for cursor in self.cursors.values() {
            cursor.follower.tether.tell_news();
        }
    }

    fn bytes_before(&self, index: u64) -> usize {
        self.entries.get((index - self.first) as usize).map_or(self.pushed_bytes, |(before, _)| *before)
    }

    /// What counts against each of its followers.
    pub(super) fn bytes_each(&self) -> usize {
        (self.pushed_bytes - self.bytes_before(self.first) + self.queued_bytes) / self.cursors.len().max(1)
    }

    /// Drops old entries, and the followers that lag too far. If `is_awaited`, some on other logs have yet to reach it.
    pub(super) fn trim(&mut self, is_awaited: bool) {
        let most = self.lag.bytes(&self.memory);
        let keeps_spare = is_awaited || self.last_joined.elapsed() < GATHERING_TIME;
        let most_spare = if keeps_spare { most.min(MAX_SPARE_BYTES) } else { 0 };
        let slowest = self.cursors.values().map(|cursor| cursor.index).min().unwrap_or(self.furthest);
        let taken_bytes = self.bytes_before(self.furthest);
        while let Some((_, entry)) = self
            .entries
            .pop_front_if(|(before, _)| taken_bytes - *before > if self.first < slowest { most_spare } else { most })
        {
            self.first += 1;
            for &Span { partition, to, .. } in &entry.spans {
                set(&mut self.start, partition, to);
            }
        }
        if slowest < self.first {
            self.cursors.retain(|_, cursor| cursor.index >= self.first);
            let _ = self.regroup();
        }
    }
}

fn set(offsets: &mut Vec<i64>, partition: usize, to: i64) {
    offsets.resize(offsets.len().max(partition + 1), 0);
    offsets[partition] = to;
}
