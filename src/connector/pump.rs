//! Runs a source that must wait for its input as a task, so that no worker waits. The task starts when its query
//! first asks for a piece, and keeps a few pieces ahead of it.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};

use super::task::{Task, blocking};
use super::{Next, Piece, Source, SourceOffset, Tether};
use crate::common::error::{Error, Result};
use crate::common::work::Work;

pub(super) const PIECES_AHEAD: usize = 4;
const MESSAGES_AHEAD: usize = 1024;

/// Bounds the threads that followed files take, however many are followed.
static BLOCKING_STEPS: Semaphore = Semaphore::const_new(8);

/// Moves the offset, once the query has taken all that came before.
type Edit = Box<dyn FnOnce(&mut SourceOffset) + Send>;

enum Message {
    /// With the source's progress after it.
    Piece(Piece, f64, Edit),
    Edit(Edit),
    Answer(u64),
    End(Result<()>),
}

#[derive(Default)]
struct Backlog {
    pieces: AtomicUsize,
    has_shrunk: Notify,
}

/// The task's end of the queue. Sending never waits, but is an error once the query has gone.
#[derive(Clone)]
pub(super) struct Outbox {
    sender: flume::Sender<Message>,
    backlog: Arc<Backlog>,
    pub tether: Arc<Tether>,
    /// That of the query.
    pub work: Option<Work>,
}

impl Outbox {
    pub(super) fn is_full(&self) -> bool {
        self.backlog.pieces.load(SeqCst) >= PIECES_AHEAD || self.sender.len() >= MESSAGES_AHEAD
    }

    pub(super) async fn room(&self) {
        while self.is_full() {
            self.backlog.has_shrunk.notified().await;
        }
    }

    fn post(&self, message: Message) -> Result<()> {
        self.sender.send(message).map_err(|_| Error::interrupted())?;
        self.tether.tell_news();
        Ok(())
    }

    pub(super) fn send(
        &self,
        piece: Piece,
        progress: f64,
        edit: impl FnOnce(&mut SourceOffset) + Send + 'static,
    ) -> Result<()> {
        self.backlog.pieces.fetch_add(1, SeqCst);
        self.post(Message::Piece(piece, progress, Box::new(edit)))
    }

    pub(super) fn edit(&self, edit: impl FnOnce(&mut SourceOffset) + Send + 'static) -> Result<()> {
        self.post(Message::Edit(Box::new(edit)))
    }

    pub(super) fn answer(&self, question: u64) -> Result<()> {
        self.post(Message::Answer(question))
    }
}

/// What a reader of files wants after a step.
pub(super) enum Step {
    /// Another, as soon as there is room for its pieces.
    Again,
    /// Another after this long, or after a question.
    Pause(Duration),
    End,
}

/// Makes a call that blocks, once few others do.
pub(super) async fn step_in_turn<T: Send + 'static>(step: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let permit = BLOCKING_STEPS.acquire().await.ok();
    blocking(move || {
        let _permit = permit;
        step()
    })
    .await
}

/// Takes the steps of a reader whose calls block. They count against the query's memory, and are cancelled with it.
pub(super) async fn take_steps(outbox: Outbox, mut step: impl FnMut() -> Result<Step> + Send + 'static) -> Result<()> {
    let nudge = outbox.tether.nudge();
    loop {
        outbox.room().await;
        let work = outbox.work.clone();
        let call = move || {
            let next = match work {
                Some(work) => work.enter(&mut step),
                None => step(),
            };
            Ok((next?, step))
        };
        let next;
        // A pipe's step waits for its writer, and so must keep no file waiting.
        (next, step) = if outbox.tether.is_endless() { step_in_turn(call).await? } else { blocking(call).await? };
        match next {
            Step::Again => {}
            Step::Pause(most) => drop(tokio::time::timeout(most, nudge.notified()).await),
            Step::End => return Ok(()),
        }
    }
}

type Start = Box<dyn FnOnce(Outbox) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> + Send>;

pub(super) fn spawn<F: Future<Output = Result<()>> + Send + 'static>(
    tether: Arc<Tether>,
    source_offset: SourceOffset,
    work: impl FnOnce(Outbox) -> F + Send + 'static,
) -> Box<dyn Source> {
    let (sender, messages) = flume::unbounded();
    Box::new(Pumped {
        unstarted: Some((Box::new(|outbox| Box::pin(work(outbox))), sender)),
        _task: None,
        messages,
        backlog: Arc::default(),
        tether,
        progress: 0.0,
        source_offset,
    })
}

struct Pumped {
    unstarted: Option<(Start, flume::Sender<Message>)>,
    _task: Option<Task>,
    messages: flume::Receiver<Message>,
    backlog: Arc<Backlog>,
    tether: Arc<Tether>,
    progress: f64,
    source_offset: SourceOffset,
}

impl Source for Pumped {
    fn next(&mut self) -> Result<Next> {
        if let Some((start, sender)) = self.unstarted.take() {
            let outbox =
                Outbox { sender, backlog: self.backlog.clone(), tether: self.tether.clone(), work: Work::current() };
            let work = start(outbox.clone());
            self._task = Some(Task::spawn(work, move |outcome| drop(outbox.post(Message::End(outcome))))?);
        }
        self.tether.clear_news();
        let next = loop {
            match self.messages.try_recv() {
                Ok(Message::Edit(edit)) => edit(&mut self.source_offset),
                Ok(Message::Piece(piece, progress, edit)) => {
                    edit(&mut self.source_offset);
                    self.progress = progress.min(0.999);
                    self.backlog.pieces.fetch_sub(1, SeqCst);
                    break Next::Piece(piece);
                }
                Ok(Message::Answer(question)) => self.tether.answer(question),
                Ok(Message::End(outcome)) => return outcome.map(|()| Next::End),
                Err(_) => break Next::Idle,
            }
        };
        self.backlog.has_shrunk.notify_one();
        Ok(next)
    }

    fn progress(&self) -> f64 {
        self.progress
    }

    fn source_offset(&self) -> SourceOffset {
        self.source_offset.clone()
    }

    fn tether(&self) -> Option<Arc<Tether>> {
        Some(self.tether.clone())
    }
}
