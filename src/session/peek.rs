//! Peeks: a scan, filter, projection, limit or lookup of one table or view, or of VALUES, which builds no dataflow.
//!
//! A peek runs on the thread that reads its result. One of a few rows is done at once, with no account for its memory.
//! Any other goes a batch at a time, as its reader asks.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::visible::{FEW_ROWS, Request, VisibleRows, are_few};
use super::{Rows, Session};
use crate::catalog::Origin;
use crate::common::error::{Error, Result};
use crate::common::memory::{Account, Held, Purpose};
use crate::common::thread::{STACK_BYTES, catching_panics};
use crate::common::work::{Work, check_cancelled};
use crate::coordinator::Coordinator;
use crate::exec::Pipeline;
use crate::plan::functions::{attempt, in_a_hurry};
use crate::plan::{Plan, Source};
use crate::repr::change::ChangeBatch;

/// The largest result that goes uncounted.
const SMALL_RESULT_BYTES: usize = 64 << 10;

pub(super) fn is_peek(plan: &Plan) -> bool {
    let is_at_hand = |source: &Source| match source {
        Source::Values(_) => true,
        Source::Relation { relation, .. } => matches!(relation.origin, Origin::Statements | Origin::Maintained { .. }),
    };
    !plan.continuous
        && plan.layout.is_none()
        && matches!(&plan.sources[..], [only] if is_at_hand(only))
        && Pipeline::can_run(&plan.nodes)
}

/// The library's user may read a result on a thread with any stack.
fn on_ordinary_stack<T>(task: impl FnOnce() -> Result<T>) -> Result<T> {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, || catching_panics(task))
}

pub(super) struct Peek {
    /// Another thread empties it if its memory is needed.
    progress: Arc<Mutex<Option<Progress>>>,
    work: Work,
    _engine: Arc<Coordinator>,
}

struct Progress {
    rows: VisibleRows,
    pipeline: Pipeline,
    /// Counts the rows in the pipeline.
    held: Held,
}

impl Session {
    /// Starts a client's query, as a peek if it is one.
    pub(super) fn rows_of(&self, plan: Plan) -> Result<Rows> {
        if !is_peek(&plan) {
            return self.start_for_client(plan).map(Rows::of_query);
        }
        match self.peek_at_once(&plan) {
            Some(batches) => Ok(Rows::of_batches(&plan, batches)),
            None => Ok(Rows::of_peek(&plan, self.start_peek(Purpose::Statement, &plan)?)),
        }
    }

    /// A peek's whole result, if that takes no waiting and only a moment. An error is left for a [`Peek`] to find.
    pub(super) fn peek_at_once(&self, plan: &Plan) -> Option<Vec<ChangeBatch>> {
        let run = || {
            let Some((batches, are_all)) = self.few_rows(plan)? else { return Ok(None) };
            let mut pipeline = Pipeline::new(&plan.nodes)?;
            let mut result = Vec::new();
            for changes in batches.into_iter().filter(|changes| !changes.is_empty()) {
                result.extend(pipeline.apply(changes)?);
            }
            let is_small = result.iter().map(ChangeBatch::bytes).sum::<usize>() <= SMALL_RESULT_BYTES;
            Ok((is_small && (are_all || pipeline.is_satisfied())).then_some(result))
        };
        on_ordinary_stack(|| in_a_hurry(|| attempt(run)).0).ok()??
    }

    /// A peek's input if it is small, or else its first rows if those may meet a LIMIT. Also tells which it is.
    fn few_rows(&self, plan: &Plan) -> Result<Option<(Vec<ChangeBatch>, bool)>> {
        let (relation, columns, sought) = match &plan.sources[0] {
            Source::Values(rows) if rows.num_rows() > FEW_ROWS => return Ok(None),
            Source::Values(rows) => return Ok(Some((vec![ChangeBatch::inserts(rows.clone())], true))),
            Source::Relation { relation, columns, sought, .. } => (relation, columns, sought),
        };
        let entry = self.entry_of(relation)?;
        if self.read_changes(&entry, |_| Ok(()))?.is_some() {
            return Ok(None);
        }
        let Some(version) = self.try_read(&entry)? else { return Ok(None) };
        let (rows, are_all) = match (Request { entry: &entry, columns, sought }).lookup(&version) {
            Some((_, keys)) if keys[0].len() > FEW_ROWS => (None, true),
            Some((index, keys)) => (version.quick_lookup(&index, &keys, FEW_ROWS)?, true),
            None if version.rows() <= FEW_ROWS => (Some(version.oldest(usize::MAX)), true),
            None => (plan.row_limit.map(|_| version.oldest(FEW_ROWS)), false),
        };
        let Some(rows) = rows.filter(|rows| are_few(&version, rows.len())) else { return Ok(None) };
        Ok(Some((version.gather(&rows, columns)?, are_all)))
    }

    pub(super) fn start_peek(&self, purpose: Purpose, plan: &Plan) -> Result<Peek> {
        let account = self.open_account(purpose);
        // Cursors that nobody reads are evicted here, if nothing else grows.
        account.check_room()?;
        let work = Work::new(account.clone(), self.watcher.interrupt.0.clone());
        let rows = match &plan.sources[0] {
            Source::Values(rows) => VisibleRows::fixed(ChangeBatch::inserts(rows.clone())),
            Source::Relation { relation, columns, sought, .. } => {
                let entry = self.entry_of(relation)?;
                let version = self.read(std::slice::from_ref(&entry))?.pop().flatten();
                let version = version.ok_or_else(|| Error::dropped(&relation.name))?;
                let request = Request { entry: &entry, columns, sought };
                work.enter(|| self.visible_rows(&request, &version, &account))?
            }
        };
        let progress = Progress { rows, pipeline: Pipeline::new(&plan.nodes)?, held: account.hold_in_flight(0) };
        let progress = Arc::new(Mutex::new(Some(progress)));
        let evicted = Arc::downgrade(&progress);
        account.when_evicted(move |_| {
            if let Some(progress) = evicted.upgrade() {
                progress.lock().take();
            }
        });
        Ok(Peek { progress, work, _engine: self.coordinator.clone() })
    }
}

impl Peek {
    pub(super) fn is_interrupted(&self) -> bool {
        self.work.enter(check_cancelled).is_err()
    }

    fn account(&self) -> &Account {
        self.work.account()
    }

    /// Works until it has some rows, or for about so long.
    pub(super) fn next_within(&self, patience: Duration) -> Poll<Result<Option<ChangeBatch>>> {
        let started = Instant::now();
        loop {
            let step = || match &mut *self.progress.lock() {
                Some(progress) => progress.step(),
                None => self.account().check_not_evicted().map(|()| Poll::Ready(None)),
            };
            match self.work.enter(|| on_ordinary_stack(step))? {
                Poll::Pending if started.elapsed() < patience => {}
                outcome => return outcome.map(Ok),
            }
        }
    }

    /// All its rows, if there is memory for them.
    pub(super) fn collect(&self) -> Result<Vec<ChangeBatch>> {
        let held = self.account().hold(0);
        let mut batches = Vec::new();
        loop {
            match self.next_within(Duration::MAX)? {
                Poll::Ready(Some(changes)) => held.add(batches.push_mut(changes).bytes())?,
                Poll::Ready(None) => return Ok(batches),
                Poll::Pending => {}
            }
        }
    }
}

impl Progress {
    fn step(&mut self) -> Result<Poll<Option<ChangeBatch>>> {
        check_cancelled()?;
        if self.pipeline.is_empty() {
            let next = if self.pipeline.is_satisfied() { None } else { self.rows.next_batch()? };
            let Some(changes) = next else { return Ok(Poll::Ready(None)) };
            self.pipeline.push(changes);
        }
        let output = self.pipeline.step()?;
        self.held.resize(self.pipeline.bytes());
        Ok(output.map_or(Poll::Pending, |changes| Poll::Ready(Some(changes))))
    }
}
