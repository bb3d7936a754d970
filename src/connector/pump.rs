//! Runs a source that must wait for its input on a thread of its own, so that no worker waits.
//!
//! To learn when a source has caught up, one *asks* it. It notes where its input then ends, and sends
//! its answer behind the pieces that reach there.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flume::TryRecvError;
use parking_lot::{Condvar, Mutex};

use super::Bookmark;
use super::{Next, Piece, Source};
use crate::error::{Error, Result};
use crate::state::Work;
use crate::thread::{catching_panics, spawn_thread};

const PIECES_AHEAD: usize = 4;

/// Ties a source's thread to the query that reads it.
#[derive(Default)]
pub struct Tether {
    is_endless: bool,
    has_news: AtomicBool,
    wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
    asked: Mutex<u64>,
    nudged: Condvar,
    answered: AtomicU64,
    is_closed: AtomicBool,
    /// That of the query, once it has asked for a piece.
    work: OnceLock<Option<Work>>,
}

impl Tether {
    pub fn is_endless(&self) -> bool {
        self.is_endless
    }

    /// Whether the source may have something since it last was idle.
    pub fn has_news(&self) -> bool {
        self.has_news.load(SeqCst)
    }

    pub fn on_news(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.wake.get_or_init(|| Box::new(wake));
    }

    /// Gives the question's number.
    pub fn ask(&self) -> u64 {
        let mut asked = self.asked.lock();
        *asked += 1;
        self.nudged.notify_all();
        *asked
    }

    /// Whether all that the input held at that question has been taken from the source.
    pub fn has_answered(&self, question: u64) -> bool {
        self.answered.load(SeqCst) >= question
    }

    /// The latest question.
    pub(super) fn asked(&self) -> u64 {
        *self.asked.lock()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Sleeps, unless or until there is a question after `seen`, or the query has gone.
    pub(super) fn pause(&self, seen: u64, most: Duration) {
        let mut asked = self.asked.lock();
        if *asked == seen && !self.is_closed() {
            self.nudged.wait_for(&mut asked, most);
        }
    }
}

/// Moves the bookmark, once the query has taken all that came before.
type Edit = Box<dyn FnOnce(&mut Bookmark) + Send>;

enum Message {
    /// With the source's progress after it.
    Piece(Piece, f64, Edit),
    Edit(Edit),
    Answer(u64),
    End(Result<()>),
}

pub(super) struct Outbox {
    sender: flume::Sender<Message>,
    pub tether: Arc<Tether>,
}

impl Outbox {
    /// Waits for the query to run, so that `task` counts against its memory and is cancelled with it.
    pub(super) fn work_for_query(&self, task: impl FnOnce() -> Result<()>) -> Result<()> {
        match self.tether.work.wait() {
            _ if self.tether.is_closed() => Ok(()),
            Some(work) => work.enter(task),
            None => task(),
        }
    }

    /// Blocks while the query is behind. It is an error once the query has gone.
    fn post(&self, message: Message) -> Result<()> {
        self.sender.send(message).map_err(|_| Error::interrupted())?;
        if !self.tether.has_news.swap(true, SeqCst) {
            self.tether.wake.get().into_iter().for_each(|wake| wake());
        }
        Ok(())
    }

    pub(super) fn send(
        &self,
        piece: Piece,
        progress: f64,
        edit: impl FnOnce(&mut Bookmark) + Send + 'static,
    ) -> Result<()> {
        self.post(Message::Piece(piece, progress, Box::new(edit)))
    }

    pub(super) fn edit(&self, edit: impl FnOnce(&mut Bookmark) + Send + 'static) -> Result<()> {
        self.post(Message::Edit(Box::new(edit)))
    }

    pub(super) fn answer(&self, question: u64) -> Result<()> {
        self.post(Message::Answer(question))
    }
}

/// `work` must return soon after its tether is closed.
pub(super) fn spawn(
    is_endless: bool,
    bookmark: Bookmark,
    work: impl FnOnce(&Outbox) -> Result<()> + Send + 'static,
) -> Result<Box<dyn Source>> {
    let (sender, messages) = flume::bounded(PIECES_AHEAD);
    let tether = Arc::new(Tether { is_endless, ..Tether::default() });
    let outbox = Outbox { sender, tether: tether.clone() };
    spawn_thread("source", move || {
        let _ = outbox.post(Message::End(catching_panics(|| work(&outbox))));
    })?;
    Ok(Box::new(Pumped { messages, tether, progress: 0.0, bookmark }))
}

struct Pumped {
    messages: flume::Receiver<Message>,
    tether: Arc<Tether>,
    progress: f64,
    bookmark: Bookmark,
}

impl Source for Pumped {
    fn next(&mut self) -> Result<Next> {
        self.tether.work.get_or_init(Work::current);
        self.tether.has_news.store(false, SeqCst);
        loop {
            match self.messages.try_recv() {
                Ok(Message::Edit(edit)) => edit(&mut self.bookmark),
                Ok(Message::Piece(piece, progress, edit)) => {
                    edit(&mut self.bookmark);
                    self.progress = progress.min(0.999);
                    return Ok(Next::Piece(piece));
                }
                Ok(Message::Answer(question)) => _ = self.tether.answered.fetch_max(question, SeqCst),
                Ok(Message::End(outcome)) => return outcome.map(|()| Next::End),
                Err(TryRecvError::Empty) => return Ok(Next::Idle),
                Err(TryRecvError::Disconnected) => return Err(Error::internal("a source's thread has died")),
            }
        }
    }

    fn progress(&self) -> f64 {
        self.progress
    }

    fn bookmark(&self) -> Bookmark {
        self.bookmark.clone()
    }

    fn tether(&self) -> Option<Arc<Tether>> {
        Some(self.tether.clone())
    }
}

impl Drop for Pumped {
    fn drop(&mut self) {
        self.tether.is_closed.store(true, SeqCst);
        self.tether.work.get_or_init(|| None);
        self.tether.ask();
    }
}
