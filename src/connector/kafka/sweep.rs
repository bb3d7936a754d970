//! Deletes the rows whose tombstones a query has [missed](super::compaction).
//!
//! The keys of the whole topic are read again, and the stream *sweeps*: it deletes each row whose key no longer has a
//! value there. Rows that stay are not touched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::new_null_array;
use tokio::sync::{Mutex, Semaphore};

use super::admin::{Answer, TopicSettings, topic_settings};
use super::client::{self, Lookup, REQUEST_TIME};
use super::compaction::now_millis;
use super::decode::Decoder;
use super::fetcher::{Fetched, Fetcher};
use super::ingestion::Ingestion;
use super::messages::Messages;
use super::monitor::{await_offsets, patiently};
use super::progress::Progress;
use super::topic_format::{TopicFormat, TopicOrigin};
use crate::catalog::Bound;
use crate::common::error::{Error, Result};
use crate::connector::computed_time::ComputedTime;
use crate::connector::pump::{self, Outbox};
use crate::connector::task::blocking;
use crate::connector::{Diagnostics, Piece, Request, Source, SourceOffset, Tether};
use crate::format::columns::Wanted;
use crate::repr::change::{BEGIN_SWEEP, ChangeBatch, END_SWEEP, KEEP};
use crate::repr::types::batch_of;

const MAX_SWEEPS: usize = 4;
const POLL_TIME: Duration = Duration::from_millis(50);

/// What the sweeps of one topic share.
pub(super) struct Sweeps {
    consumers: Arc<Semaphore>,
    /// The topic's settings, if the cluster tells them, with when they were asked for.
    settings: Mutex<Option<(Instant, Option<TopicSettings>)>>,
}

impl Default for Sweeps {
    fn default() -> Self {
        Self { consumers: Arc::new(Semaphore::new(MAX_SWEEPS)), settings: Mutex::default() }
    }
}

pub(super) struct Sweep {
    ingestion: Arc<Ingestion>,
    diagnostics: Arc<Diagnostics>,
    keys: Arc<KeyDecoder>,
    /// By partition, where the query began to read.
    starts: Vec<i64>,
    current_at: i64,
    /// Whether it may have rows from a topic that matched its pattern, and has been deleted.
    has_lost_topics: bool,
}

impl Sweep {
    /// It gives nothing if the topic's settings show that nothing was missed. Its offset tells how current the rows are.
    pub(super) fn start(
        ingestion: &Arc<Ingestion>,
        request: &Request,
        stream: &Arc<Decoder>,
        progress: &Progress,
    ) -> Result<Box<dyn Source>> {
        let sweep = Self {
            ingestion: ingestion.clone(),
            diagnostics: request.diagnostics.clone(),
            keys: Arc::new(KeyDecoder::new(request, stream)?),
            starts: progress.starts.clone(),
            current_at: progress.mark.current_at,
            has_lost_topics: progress.mark.has_lost_topics,
        };
        let source_offset = SourceOffset { topic: Some(progress.mark.clone()), ..SourceOffset::default() };
        Ok(pump::spawn(Tether::new(false, None), source_offset, |outbox| sweep.run(outbox)))
    }

    async fn run(self, outbox: Outbox) -> Result<()> {
        let (name, now) = (&self.ingestion.topic().name, now_millis());
        let behind = Duration::from_millis(now.saturating_sub(self.current_at).max(0) as u64);
        match self.settings().await? {
            Some(TopicSettings { tombstone_retention: Some(retention), has_retention, .. }) if behind >= retention => {
                self.read_keys(has_retention, &outbox).await?;
                outbox.edit(move |source_offset| {
                    if let Some(topic) = &mut source_offset.topic {
                        topic.current_at = now;
                    }
                })?;
            }
            None if behind >= TopicSettings::USUAL_TOMBSTONE_RETENTION => self.diagnostics.warn_once(format!(
                "if topic `{name}` is compacted, tombstones may have expired before they were read; \
                 plait needs the right to describe its configs to tell"
            )),
            _ => {}
        }
        Ok(())
    }

    /// Queries that come to a gap together ask once.
    async fn settings(&self) -> Result<Option<TopicSettings>> {
        let wanted = Instant::now();
        let mut known = self.ingestion.sweeps.settings.lock().await;
        if let Some((_, settings)) = known.filter(|(asked, _)| *asked >= wanted) {
            return Ok(settings);
        }
        let ask = |ingestion: &Ingestion| {
            let (inquirer, subscription) = (&*ingestion.inquirer, ingestion.subscription());
            let Lookup::Found(found) = subscription.look_up(inquirer, REQUEST_TIME) else { return None };
            let mut all = Vec::new();
            for name in subscription.topics() {
                match topic_settings(inquirer, &name, found.broker) {
                    Answer::Given(settings) => all.push(settings),
                    Answer::Withheld => return Some(None),
                    Answer::Missed => return None,
                }
            }
            Some(all.into_iter().reduce(TopicSettings::combined))
        };
        let asked = Instant::now();
        let settings = patiently(&self.ingestion, ask).await?;
        *known = Some((asked, settings));
        Ok(settings)
    }

    async fn read_keys(&self, has_retention: bool, outbox: &Outbox) -> Result<()> {
        let Self { ingestion, diagnostics, keys, starts, has_lost_topics, .. } = self;
        let name = &ingestion.topic().name;
        let permit = ingestion.sweeps.consumers.clone().acquire_owned().await.ok();
        let firsts = await_offsets(ingestion, starts.len(), Bound::Earliest).await?;
        // A key may then lack a value only because that was old, and its row must stay.
        if *has_lost_topics || has_retention && firsts.iter().zip(starts).any(|(first, start)| first > start) {
            diagnostics.warn_once(format!(
                "tombstones of topic `{name}` may have expired before they were read, and its retention has deleted \
                 too much to tell which; create the query again to have only the rows that it now holds"
            ));
            return Ok(());
        }
        let ends = await_offsets(ingestion, starts.len(), Bound::Latest).await?;
        let mut open: Vec<usize> = (0..ends.len()).filter(|&at| firsts[at].max(starts[at]) < ends[at]).collect();
        let assigned: Vec<(usize, i64)> = open.iter().map(|&at| (at, firsts[at].max(starts[at]))).collect();
        let held = outbox.work.as_ref().map(|work| work.account().hold_in_flight(0));
        let memory = held.as_ref().map(|held| held.account().memory().clone());
        let subscription = ingestion.subscription().clone();
        let consumer = blocking(move || {
            let consumer = Fetcher::new(&subscription, memory.as_deref(), permit)?;
            consumer.assign(&assigned)?;
            Ok(consumer)
        })
        .await?;
        outbox.send(keys.stream.directive(BEGIN_SWEEP), 0.0, |_| {})?;
        while !open.is_empty() {
            outbox.room().await;
            consumer.ready(POLL_TIME).await;
            let messages = gather(&consumer, &ingestion.format, &ends, &mut open)?;
            let (rows, bytes) = (messages.len(), messages.bytes());
            if let Some(held) = &held {
                held.resize(consumer.queued_bytes(bytes / rows.max(1)));
            }
            if rows > 0 {
                ingestion.format.fetch_schemas(&messages, |who, reason| diagnostics.set_wait(who, reason)).await?;
                let keys = keys.clone();
                outbox.send(Piece { rows, bytes, decode: Box::new(move || keys.decode(&messages)) }, 0.0, |_| {})?;
            }
        }
        diagnostics.warn_once(format!(
            "tombstones of topic `{name}` may have expired before they were read, so its keys were read again"
        ));
        outbox.send(keys.stream.directive(END_SWEEP), 0.0, |_| {})
    }
}

/// Some messages that have values. A partition is taken out of `open` once it has been read to its end.
fn gather(consumer: &Fetcher, format: &TopicFormat, ends: &[i64], open: &mut Vec<usize>) -> Result<Messages> {
    let mut messages = Messages::default();
    while !open.is_empty() && !Messages::are_full(std::slice::from_ref(&messages)) {
        let finished = match consumer.poll(Duration::ZERO) {
            None => break,
            Some(Fetched::Message(partition, message)) => {
                if message.value().is_some() {
                    messages.push(partition, &message, format.reads_headers());
                }
                (message.offset() + 1 >= ends[partition]).then_some(partition)
            }
            Some(Fetched::End(partition)) => Some(partition),
            Some(Fetched::Error(error)) if client::is_passing(&error) => None,
            Some(Fetched::Error(error)) => {
                let topic = &format.options.topic.name;
                return Err(Error::new(format!("cannot read the keys of topic `{topic}` again: {error}")));
            }
        };
        if let Some(finished) = finished {
            open.retain(|&partition| partition != finished);
        }
    }
    Ok(messages)
}

/// Reads only which keys have values. A bad record has been dealt with before, or will be.
struct KeyDecoder {
    keys: Decoder,
    request: Request,
    /// That of the query's own columns.
    stream: Arc<Decoder>,
    computed_time: Option<ComputedTime>,
}

impl KeyDecoder {
    fn new(request: &Request, stream: &Arc<Decoder>) -> Result<Self> {
        let Wanted { positions, is_key, .. } = &request.wanted;
        let key: Vec<usize> = positions.iter().zip(is_key).filter(|(_, is_key)| **is_key).map(|(at, _)| *at).collect();
        let computed_time = request.computed_time.clone();
        let request = request.for_trial(Wanted::new(&request.schema, &key, &key)?, true)?;
        Ok(Self {
            keys: Decoder::new(&stream.format, request.wanted.clone()),
            request,
            stream: stream.clone(),
            computed_time,
        })
    }

    /// A [`KEEP`] for each row that the messages insert.
    fn decode(&self, messages: &Messages) -> Result<ChangeBatch> {
        let origin = TopicOrigin(&self.keys.format, messages);
        let changes = self.request.accept_parsed(self.keys.parse(messages, None)?, &origin, None)?;
        let changes =
            changes.recounted(changes.all_diffs().into_iter().map(|diff| if diff > 0 { KEEP } else { 0 }).collect())?;
        let wanted = &self.stream.wanted;
        let mut keys = changes.rows.columns().iter().cloned();
        let columns = wanted.fields.iter().zip(&wanted.is_key).map(|(field, is_key)| {
            is_key.then(|| keys.next()).flatten().unwrap_or_else(|| new_null_array(field.data_type(), changes.len()))
        });
        let kept = changes.with_rows(batch_of(&wanted.schema, columns.collect(), changes.len())?);
        self.computed_time.as_ref().map_or(Ok(kept.clone()), |time| time.add_to(&kept, wanted, |_, _| ()))
    }
}
