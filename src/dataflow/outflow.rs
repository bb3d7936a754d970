//! Hands a sink's changes to its writer. A task waits for them, so a sink has a thread only while it writes.

use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use flume::Receiver;
use tokio::time::timeout;

use super::control::Status;
use super::query::Query;
use crate::common::error::Result;
use crate::common::thread::catching_panics;
use crate::connector::{Diagnostics, Writer, in_turn};
use crate::repr::change::ChangeBatch;

/// How long a query that has stopped waits for its last output to be taken.
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// Each item is what a writer may be given at once.
pub type Portions = Box<dyn Iterator<Item = Result<Vec<ChangeBatch>>> + Send>;

pub enum Order {
    /// The query slows down while too many of these are waiting.
    Write(Vec<ChangeBatch>),
    /// Output that was held back, which may be more than fits in memory.
    Release(Portions),
    /// Whether the changes before the next such order may end within an epoch.
    WithinEpoch(bool),
    /// The sender is dropped once all that came before can be read, or never will be.
    Flush(flume::Sender<()>),
    /// To be run once all that came before is safe.
    Seal(Box<dyn FnOnce() + Send>),
    /// Nothing follows. A query that is still running is finished once the rest is written.
    Close,
}

struct Outflow {
    writer: Box<dyn Writer>,
    orders: Receiver<Order>,
    query: Weak<Query>,
    diagnostics: Arc<Diagnostics>,
    /// When the query was first seen to have stopped.
    stopped: Cell<Option<Instant>>,
    /// Whoever waits for the flush that is under way.
    flushing: Option<flume::Sender<()>>,
}

enum Next {
    /// For an order, or at most for so long.
    Wait(Option<Duration>),
    End,
}

/// The receiver is disconnected once the last output has been written.
pub(super) fn spawn(writer: Box<dyn Writer>, orders: Receiver<Order>, query: &Arc<Query>) -> Result<Receiver<()>> {
    let outflow = Outflow {
        writer,
        orders,
        query: Arc::downgrade(query),
        diagnostics: query.diagnostics.clone(),
        stopped: Cell::new(None),
        flushing: None,
    };
    let (running, ended) = flume::bounded(0);
    crate::common::io::runtime()?.spawn(async move {
        drive(outflow).await;
        drop(running);
    });
    Ok(ended)
}

async fn drive(mut outflow: Outflow) {
    let orders = outflow.orders.clone();
    let mut order = None;
    while let Ok(Some((idle, patience))) = in_turn(move || Ok(outflow.take_turn(order))).await {
        outflow = idle;
        let next = async { orders.recv_async().await.unwrap_or(Order::Close) };
        order = match patience {
            Some(patience) => timeout(patience, next).await.ok(),
            None => Some(next.await),
        };
    }
    orders.drain();
}

impl Outflow {
    /// Unless it has ended, gives itself back, with how long it can wait for the next order.
    fn take_turn(mut self, first: Option<Order>) -> Option<(Self, Option<Duration>)> {
        match (catching_panics(|| self.obey(first)), self.query.upgrade()) {
            (Ok(Next::Wait(patience)), _) => return Some((self, patience)),
            (Ok(Next::End), Some(query)) => query.stop(Status::Finished),
            (Ok(Next::End), None) => {}
            (Err(error), Some(query)) if !query.control.is_stopped() => query.fail(error),
            (Err(error), _) => self.diagnostics.note_loss(error),
        }
        // Whoever waits for a flush learns of its end only now, and so finds the query's outcome.
        None
    }

    fn obey(&mut self, mut first: Option<Order>) -> Result<Next> {
        let Self { writer, orders, query, stopped, flushing, .. } = self;
        let gives_up = || {
            match query.upgrade().filter(|query| !query.control.is_stopped()) {
                Some(running) => running.stall_if_in_the_way(),
                None => stopped.set(stopped.get().or_else(|| Some(Instant::now()))),
            }
            stopped.get().is_some_and(|since| since.elapsed() >= CLOSING_TIME)
        };
        loop {
            match first.take().or_else(|| orders.try_recv().ok()) {
                Some(Order::Write(changes)) => {
                    writer.write(&changes, &gives_up)?;
                    if let Some(query) = query.upgrade() {
                        query.sink.backlog.note_written();
                    }
                }
                Some(Order::Release(portions)) => {
                    for changes in portions {
                        writer.write(&changes?, &gives_up)?;
                    }
                }
                Some(Order::WithinEpoch(is_within)) => writer.note_within_epoch(is_within),
                Some(Order::Flush(waiter)) => {
                    *flushing = Some(waiter);
                    writer.flush(&gives_up)?;
                    *flushing = None;
                }
                Some(Order::Seal(then)) => writer.flush(&gives_up).map(|()| then())?,
                Some(Order::Close) => return writer.flush(&gives_up).map(|()| Next::End),
                None => {}
            }
            let patience = writer.tend(&gives_up)?;
            if orders.is_empty() {
                if let Some(query) = query.upgrade() {
                    query.end_stall();
                }
                return Ok(Next::Wait(patience));
            }
        }
    }
}
