//! What a source that waits for its input shares with the query that reads it.
//!
//! To learn when a source has caught up, one *asks* it. It notes where its input then ends, and answers once it has
//! given the pieces that reach there.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::stops::Cursor;

/// The query of a source whose connector decides which epochs of the engine's clock its changes belong to.
pub trait Lockstep: Any + Send + Sync {
    /// Whether its readers are far behind.
    fn is_held_up(&self) -> bool;

    /// Begins one epoch for `all` these, which each takes at its source's next stop.
    fn begin_epoch(&self, all: &[&dyn Lockstep]);
}

pub struct Tether {
    /// The same for all the queries that follow one stream.
    pub ingestion: Option<u64>,
    pub(super) cursor: Mutex<Cursor>,
    is_endless: bool,
    /// If its source goes in lockstep with others, its query, once there is one.
    lockstep: Option<OnceLock<Box<dyn Lockstep>>>,
    has_news: AtomicBool,
    wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
    asked: AtomicU64,
    answered: AtomicU64,
    /// Tells the task that looks at the input of a question.
    nudge: Mutex<Arc<Notify>>,
}

impl Tether {
    pub(super) fn new(is_endless: bool, ingestion: Option<u64>) -> Arc<Self> {
        Self::with(is_endless, ingestion, None)
    }

    pub(super) fn in_lockstep() -> Arc<Self> {
        Self::with(true, None, Some(OnceLock::new()))
    }

    fn with(is_endless: bool, ingestion: Option<u64>, lockstep: Option<OnceLock<Box<dyn Lockstep>>>) -> Arc<Self> {
        Arc::new(Self {
            lockstep,
            ingestion,
            cursor: Mutex::default(),
            is_endless,
            has_news: AtomicBool::new(false),
            wake: OnceLock::new(),
            asked: AtomicU64::new(0),
            answered: AtomicU64::new(0),
            nudge: Mutex::default(),
        })
    }

    pub fn is_endless(&self) -> bool {
        self.is_endless
    }

    pub fn is_in_lockstep(&self) -> bool {
        self.lockstep.is_some()
    }

    pub fn set_lockstep(&self, query: Box<dyn Lockstep>) {
        if let Some(slot) = &self.lockstep {
            slot.get_or_init(|| query);
        }
    }

    pub(super) fn lockstep(&self) -> Option<&dyn Lockstep> {
        Some(&**self.lockstep.as_ref()?.get()?)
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
        let question = self.asked.fetch_add(1, SeqCst) + 1;
        self.nudge.lock().notify_one();
        question
    }

    /// Whether all that the input held at that question has been taken from the source.
    pub fn has_answered(&self, question: u64) -> bool {
        self.answered.load(SeqCst) >= question
    }

    pub(super) fn nudge(&self) -> Arc<Notify> {
        self.nudge.lock().clone()
    }

    /// Has another task told of its questions, any that is open included.
    pub(super) fn redirect(&self, nudge: &Arc<Notify>) {
        *self.nudge.lock() = nudge.clone();
        if !self.has_answered(self.asked()) {
            nudge.notify_one();
        }
    }

    /// The latest question.
    pub(super) fn asked(&self) -> u64 {
        self.asked.load(SeqCst)
    }

    pub(super) fn answer(&self, question: u64) {
        self.answered.fetch_max(question, SeqCst);
    }

    pub(super) fn tell_news(&self) {
        if !self.has_news.swap(true, SeqCst)
            && let Some(wake) = self.wake.get()
        {
            wake();
        }
    }

    /// To be called before the source looks for its next piece.
    pub(super) fn clear_news(&self) {
        self.has_news.store(false, SeqCst);
    }
}
