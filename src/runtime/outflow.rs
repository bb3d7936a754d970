//! Hands a sink's changes to its writer, on a thread that may block.

use std::cell::OnceCell;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use flume::{Receiver, RecvTimeoutError};

use super::control::{Lease, Status};
use super::query::Query;
use crate::change::ChangeBatch;
use crate::connector::Writer;
use crate::error::Result;
use crate::thread::{catching_panics, spawn_thread};

const TEND_INTERVAL: Duration = Duration::from_millis(50);
/// How long a query that has stopped waits for its last output to be taken.
const CLOSING_TIME: Duration = Duration::from_secs(5);

pub enum Order {
    /// The query slows down while too many of these are waiting.
    Write(Vec<ChangeBatch>, Option<Arc<Lease>>),
    /// The sender is dropped once all that came before can be read, or never will be.
    Flush(flume::Sender<()>),
    /// To be run once all that came before is safe.
    Seal(Box<dyn FnOnce() + Send>),
    /// Nothing follows. A query that is still running is finished once the rest is written.
    Close,
}

pub(super) fn spawn(
    mut writer: Box<dyn Writer>,
    orders: Receiver<Order>,
    query: &Arc<Query>,
) -> Result<JoinHandle<()>> {
    let (journal, query) = (query.journal.clone(), Arc::downgrade(query));
    let work = move || {
        let mut flushing = None;
        let outcome = catching_panics(|| obey(&mut *writer, &orders, &query, &mut flushing));
        match (outcome, query.upgrade()) {
            (Ok(()), query) => query.iter().for_each(|query| query.stop(Status::Finished)),
            (Err(error), Some(query)) if !query.control.is_stopped() => query.fail(error),
            (Err(error), _) => journal.note_loss(error),
        }
        // Only now, so that whoever waits for a flush finds the query's outcome.
        drop(flushing);
        orders.drain();
    };
    spawn_thread("sink", work)
}

fn obey(
    writer: &mut dyn Writer,
    orders: &Receiver<Order>,
    query: &Weak<Query>,
    flushing: &mut Option<flume::Sender<()>>,
) -> Result<()> {
    let stopped = OnceCell::new();
    let gives_up = || {
        query.upgrade().is_none_or(|query| query.control.is_stopped())
            && stopped.get_or_init(Instant::now).elapsed() >= CLOSING_TIME
    };
    loop {
        let order = match writer.tend()? {
            true => orders.recv_timeout(TEND_INTERVAL),
            false => orders.recv().map_err(|_| RecvTimeoutError::Disconnected),
        };
        match order {
            Ok(Order::Write(changes, _lease)) => writer.write(&changes, &gives_up)?,
            Ok(Order::Flush(waiter)) => {
                *flushing = Some(waiter);
                writer.flush(&gives_up)?;
                *flushing = None;
            }
            Ok(Order::Seal(then)) => writer.flush(&gives_up).map(|()| then())?,
            Ok(Order::Close) | Err(RecvTimeoutError::Disconnected) => return writer.flush(&gives_up),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}
