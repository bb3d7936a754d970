//! A query's result, as a stream of Arrow batches.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use flume::r#async::RecvStream;
use flume::{Receiver, RecvTimeoutError};
use futures_core::Stream;
use futures_util::StreamExt;

use super::listing;
use super::peek::Peek;
use crate::common::error::{Error, Result};
use crate::coordinator::Coordinator;
use crate::coordinator::watcher::{TICK, Watcher, blocking};
use crate::dataflow::{Event, Query, Status};
use crate::plan::Plan;
use crate::repr::change::{ChangeBatch, REPEATED_BATCH_ROWS, Repeated, schema_with_diffs};
use crate::repr::types::batch_of;

/// How long a peek that is read as a [`Stream`] works before other tasks get a turn.
const TURN: Duration = Duration::from_millis(2);

/// The result of a query: an [`Iterator`] that blocks for each batch, or an asynchronous [`Stream`].
///
/// A query with an endless input, or with `EMIT CHANGES`, goes on until this is dropped. It slows
/// down while its batches are not taken. No batch is empty, and an error is the last item.
pub struct Rows {
    schema: SchemaRef,
    has_diffs: bool,
    is_continuous: bool,
    is_endless: bool,
    ready: Option<Repeated>,
    /// How many more rows LIMIT allows.
    remaining: u64,
    producer: Option<Producer>,
    /// The statement that gave them.
    command: &'static str,
}

enum Producer {
    Query(Box<Running>),
    Peek(Peek),
    Batches(std::vec::IntoIter<ChangeBatch>),
}

/// A query that is cancelled when its reader goes.
pub(super) struct Running {
    pub query: Arc<Query>,
    events: Receiver<Event>,
    stream: RecvStream<'static, Event>,
    watcher: Watcher,
    _engine: Arc<Coordinator>,
}

impl Running {
    pub(super) fn new(
        query: Arc<Query>,
        events: Receiver<Event>,
        watcher: &Watcher,
        engine: &Arc<Coordinator>,
    ) -> Self {
        let evicted = Arc::downgrade(&query);
        let unread = events.clone();
        query.account.when_evicted(move |error| {
            if let Some(query) = evicted.upgrade() {
                query.fail(error);
            }
            unread.drain();
        });
        Self { query, stream: events.clone().into_stream(), events, watcher: watcher.clone(), _engine: engine.clone() }
    }

    /// Blocks for the next changes.
    pub(super) fn receive(&self) -> Result<Option<ChangeBatch>> {
        loop {
            if let Poll::Ready(received) = self.receive_within(TICK) {
                return received;
            }
        }
    }

    /// Gives `take` each batch, until the query ends or has reached its LIMIT.
    pub(super) fn for_each(&self, mut take: impl FnMut(ChangeBatch) -> Result<()>) -> Result<()> {
        let mut wanted = self.query.plan.row_limit.unwrap_or(u64::MAX);
        while let Some(changes) = if wanted > 0 { self.receive()? } else { None } {
            wanted = wanted.saturating_sub(changes.net_rows().unsigned_abs());
            take(changes)?;
        }
        Ok(())
    }

    fn receive_within(&self, patience: Duration) -> Poll<Result<Option<ChangeBatch>>> {
        self.watcher.tick(&self.query)?;
        let event = self.events.recv_timeout(patience);
        // Eviction discards events, so this one may not be the next.
        self.query.account.check_not_evicted()?;
        match event {
            Err(RecvTimeoutError::Timeout) => Poll::Pending,
            event => Poll::Ready(changes_of(event.ok())),
        }
    }

    async fn receive_for(&mut self, patience: Duration) -> Poll<Result<Option<ChangeBatch>>> {
        self.watcher.tick(&self.query)?;
        let event = tokio::time::timeout(patience, self.stream.next()).await;
        self.query.account.check_not_evicted()?;
        event.map_or(Poll::Pending, |event| Poll::Ready(changes_of(event)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.query.account.exempt_from_eviction();
        self.query.cancel();
        self.events.drain();
        if self.query.plan.layout.is_some() {
            blocking(|| self.query.refresh());
        }
    }
}

fn changes_of(event: Option<Event>) -> Result<Option<ChangeBatch>> {
    match event {
        Some(Event::Changes(changes, _lease, _held)) => Ok(Some(changes)),
        Some(Event::End(Status::Finished)) => Ok(None),
        Some(Event::End(Status::Failed(error))) => Err(error),
        Some(Event::End(_)) | None => Err(Error::interrupted()),
    }
}

pub(super) fn result_schema(plan: &Plan) -> SchemaRef {
    if plan.retracts() { schema_with_diffs(&plan.schema) } else { plan.schema.clone() }
}

impl Rows {
    fn of_plan(plan: &Plan, producer: Producer) -> Self {
        let remaining = plan.row_limit.unwrap_or(u64::MAX);
        Self {
            schema: result_schema(plan),
            has_diffs: plan.retracts(),
            is_continuous: plan.continuous,
            is_endless: plan.continuous && plan.nodes.last().is_some_and(|root| root.endless) || plan.follows_clock(),
            ready: None,
            remaining,
            command: "SELECT",
            producer: (remaining > 0).then_some(producer),
        }
    }

    pub(super) fn of_query(running: Running) -> Self {
        let query = running.query.clone();
        Self::of_plan(&query.plan, Producer::Query(Box::new(running)))
    }

    pub(super) fn of_peek(plan: &Plan, peek: Peek) -> Self {
        Self::of_plan(plan, Producer::Peek(peek))
    }

    pub(super) fn of_batches(plan: &Plan, batches: Vec<ChangeBatch>) -> Self {
        Self::of_plan(plan, Producer::Batches(batches.into_iter()))
    }

    pub(super) fn of_batch(batch: RecordBatch) -> Self {
        Self {
            schema: batch.schema(),
            has_diffs: false,
            is_continuous: false,
            is_endless: false,
            ready: Some(ChangeBatch::inserts(batch).repeated(REPEATED_BATCH_ROWS)),
            remaining: u64::MAX,
            producer: None,
            command: "SELECT",
        }
    }

    pub(super) fn of_command(mut self, command: &'static str) -> Self {
        self.command = command;
        self
    }

    pub(crate) fn command(&self) -> &'static str {
        self.command
    }

    /// One column with one value.
    pub(crate) fn of_text(name: &'static str, value: &str) -> Result<Self> {
        listing::table([listing::texts(name, [Some(value)].into_iter())]).map(Self::of_batch)
    }

    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Whether rows can be retracted. If so, the first column is `_diff`: how many times the row is
    /// inserted or, where it is negative, retracted.
    pub fn has_diffs(&self) -> bool {
        self.has_diffs
    }

    pub(crate) fn is_continuous(&self) -> bool {
        self.is_continuous
    }

    /// Whether its next row may never come, though it has not ended.
    pub(crate) fn is_endless(&self) -> bool {
        self.is_endless
    }

    pub(crate) fn has_limit(&self) -> bool {
        !matches!(&self.producer, Some(Producer::Query(running)) if running.query.plan.row_limit.is_none())
    }

    /// As `next`, but waits no longer than `patience`.
    pub(crate) fn next_within(&mut self, patience: Duration) -> Poll<Option<Result<RecordBatch>>> {
        loop {
            if let Some(batch) = self.take_ready_unless_interrupted() {
                return Poll::Ready(Some(batch));
            }
            let received = match &mut self.producer {
                None => return Poll::Ready(None),
                Some(Producer::Query(running)) => ready!(running.receive_within(patience)),
                Some(Producer::Peek(peek)) => ready!(peek.next_within(patience)),
                Some(Producer::Batches(batches)) => Ok(batches.next()),
            };
            self.accept(received)?;
        }
    }

    /// The same for a task of tokio's, which takes no thread while it waits.
    pub(crate) async fn next_for(&mut self, patience: Duration) -> Poll<Option<Result<RecordBatch>>> {
        loop {
            tokio::task::coop::consume_budget().await;
            if let Some(batch) = self.take_ready_unless_interrupted() {
                return Poll::Ready(Some(batch));
            }
            let received = match &mut self.producer {
                None => return Poll::Ready(None),
                Some(Producer::Query(running)) => ready!(running.receive_for(patience).await),
                Some(Producer::Peek(peek)) => ready!(blocking(|| peek.next_within(patience))),
                Some(Producer::Batches(batches)) => Ok(batches.next()),
            };
            self.accept(received)?;
        }
    }

    fn take_ready_unless_interrupted(&mut self) -> Option<Result<RecordBatch>> {
        let is_interrupted = match &self.producer {
            Some(Producer::Query(running)) => running.watcher.interrupt.is_set(),
            Some(Producer::Peek(peek)) => peek.is_interrupted(),
            _ => false,
        };
        self.ready.take_if(|_| is_interrupted);
        self.take_ready()
    }

    /// The next of the batches that have been received.
    fn take_ready(&mut self) -> Option<Result<RecordBatch>> {
        let batch = self.ready.as_mut()?.next()?.and_then(|batch| {
            let rows = batch.num_rows().min(usize::try_from(self.remaining).unwrap_or(usize::MAX));
            self.remaining -= rows as u64;
            batch_of(&self.schema, batch.slice(0, rows).columns().to_vec(), rows)
        });
        if self.remaining == 0 || batch.is_err() {
            self.ready = None;
            self.producer = None;
        }
        Some(batch)
    }

    fn accept(&mut self, received: Result<Option<ChangeBatch>>) -> Result<()> {
        let Ok(Some(mut changes)) = received else {
            self.producer = None;
            return received.map(|_| ());
        };
        if self.has_diffs {
            changes = ChangeBatch::inserts(changes.with_diff_column(&self.schema)?);
        }
        self.ready = Some(changes.repeated(REPEATED_BATCH_ROWS));
        Ok(())
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Poll::Ready(item) = self.next_within(TICK) {
                return item;
            }
        }
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(batch) = self.take_ready() {
                return Poll::Ready(Some(batch));
            }
            let received = match &mut self.producer {
                None => return Poll::Ready(None),
                Some(Producer::Query(running)) => {
                    let event = Pin::new(&mut running.stream).poll_next(context);
                    match running.query.account.check_not_evicted() {
                        Ok(()) => changes_of(ready!(event)),
                        Err(error) => Err(error),
                    }
                }
                Some(Producer::Peek(peek)) => {
                    let Poll::Ready(received) = peek.next_within(TURN) else {
                        context.waker().wake_by_ref();
                        return Poll::Pending;
                    };
                    received
                }
                Some(Producer::Batches(batches)) => Ok(batches.next()),
            };
            if let Err(error) = self.accept(received) {
                return Poll::Ready(Some(Err(error)));
            }
        }
    }
}

impl std::fmt::Debug for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rows").field("schema", &self.schema).finish_non_exhaustive()
    }
}
