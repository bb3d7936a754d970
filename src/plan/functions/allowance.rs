//! How much functions may build, and how long they may take, before their caller must do something about it.
//!
//! Each call says what it will cost before it runs. What then happens depends on what is being evaluated:
//!
//! | evaluating | past the allowance |
//! | --- | --- |
//! | an [`attempt`] on a worker | it is given up, to be done on another thread |
//! | a slice of several rows | it is given up, and the [`Slicer`] takes fewer |
//! | one row | its values count against the query's memory, and past the limit for a row they are an error |
//! | a constant, in planning | the same, and it counts until the statement ends |

use std::cell::{Cell, RefCell};

use crate::common::error::{Error, Result};
use crate::common::memory::Held;
use crate::common::sqlstate::SqlState;
use crate::common::text;
use crate::common::work::{Work, check_cancelled, count_until_done};
use crate::repr::change::MAX_BATCH_BYTES;

/// What may be built for a batch of rows. Like other batches in flight, it counts against no account.
pub(super) const BATCH_BYTES: u64 = 16 << 20;
/// What may be done between two looks at whether to stop.
pub(super) const BATCH_STEPS: u64 = 16_000_000;
/// Arrow's offsets end at twice this.
const MAX_ROW_BYTES: u64 = 1 << 30;
/// In sixteenths of the memory limit.
const ROW_SHARE: usize = 2;
/// The planner copies a constant as it rewrites the expression around it.
const CONSTANT_COPIES: u64 = 3;

#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub bytes: u64,
    /// Each takes about a nanosecond.
    pub steps: u64,
}

impl Cost {
    pub(super) fn plus(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), steps: self.steps.saturating_add(other.steps) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Attempt,
    Slice,
    Row,
}

struct Tally {
    subject: Subject,
    cost: Cost,
    is_given_up: bool,
    held: Option<Held>,
}

thread_local! {
    static TALLY: RefCell<Option<Tally>> = const { RefCell::new(None) };
    /// While the thread is [in a hurry](in_a_hurry), whether it has met anything slow.
    static HAS_MET_SLOW: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Runs its closure when dropped, so that a panic leaves nothing behind for the thread's next query.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Gives the outcome, unless it was given up, and the bytes that were built.
fn tallied<T>(subject: Subject, task: impl FnOnce() -> Result<T>) -> Option<(Result<T>, u64)> {
    TALLY.set(Some(Tally { subject, cost: Cost::default(), is_given_up: false, held: None }));
    let _closed = Finally(|| TALLY.set(None));
    let outcome = task();
    TALLY.take().filter(|tally| !tally.is_given_up).map(|tally| (outcome, tally.cost.bytes))
}

/// Runs a task on a thread that others wait for. Also tells whether it met work that belongs on another.
pub fn in_a_hurry<T>(task: impl FnOnce() -> T) -> (T, bool) {
    HAS_MET_SLOW.set(Some(false));
    let _ended = Finally(|| HAS_MET_SLOW.set(None));
    let outcome = task();
    (outcome, HAS_MET_SLOW.get() == Some(true))
}

/// Runs a task that can be done again later. In a hurry, it gives `None` rather than go past the allowance.
pub fn attempt<T>(task: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    if HAS_MET_SLOW.get().is_none() {
        return task().map(Some);
    }
    tallied(Subject::Attempt, task).map(|(outcome, _)| outcome).transpose()
}

/// Finds how many rows can be evaluated at a time.
#[derive(Clone, Copy)]
pub struct Slicer {
    rows: usize,
}

impl Slicer {
    pub fn starting_at(rows: usize) -> Self {
        Self { rows }
    }

    /// Evaluates the first few of the rows that are `left`, and tells how many. `task` is given that number.
    pub fn next<T>(&mut self, left: usize, task: impl Fn(usize) -> Result<T>) -> Result<(usize, T)> {
        loop {
            check_cancelled()?;
            let rows = self.rows.min(left);
            let Some((outcome, bytes)) = tallied(if rows > 1 { Subject::Slice } else { Subject::Row }, || task(rows))
            else {
                self.rows = rows / 2;
                continue;
            };
            if bytes > MAX_BATCH_BYTES as u64 {
                self.rows = rows.div_ceil(2);
            } else if bytes < MAX_BATCH_BYTES as u64 / 2 {
                self.rows = self.rows.max(2 * rows);
            }
            return outcome.map(|outcome| (rows, outcome));
        }
    }
}

/// Evaluates `len` rows within the allowance. `task` is given a slice's offset and length, and `take` its outcome.
pub fn in_slices<T>(
    len: usize,
    task: impl Fn(usize, usize) -> Result<T>,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    // Whoever began the tally slices.
    if TALLY.with_borrow(Option::is_some) {
        return take(task(0, len)?);
    }
    let mut slicer = Slicer::starting_at(len);
    let mut done = 0;
    loop {
        let (rows, outcome) = slicer.next(len - done, |rows| task(done, rows))?;
        take(outcome)?;
        done += rows;
        if done == len {
            return Ok(());
        }
    }
}

/// Whether an error is no row's own, and so cannot be isolated or passed over.
pub fn stops_evaluation(error: &Error) -> bool {
    matches!(error.state(), SqlState::Cancelled | SqlState::OutOfMemory)
}

/// Says that at least so many bytes have been built in all.
pub fn reach(bytes: u64, what: &str) -> Result<()> {
    let built = TALLY.with_borrow(|tally| tally.as_ref().map_or(0, |tally| tally.cost.bytes));
    spend(Cost { bytes: bytes.saturating_sub(built), steps: 0 }, what)
}

/// Says that so many operators are about to be applied to a value each.
pub fn operate(operations: u64) -> Result<()> {
    spend(Cost { bytes: 0, steps: operations }, "an expression")
}

/// Asks for what the function or operator `what` is about to take.
pub(super) fn spend(cost: Cost, what: &str) -> Result<()> {
    check_cancelled()?;
    TALLY.with_borrow_mut(|tally| {
        let Some(tally) = tally else {
            check_row(cost.bytes, what)?;
            return count_until_done((cost.bytes * CONSTANT_COPIES) as usize);
        };
        tally.cost = tally.cost.plus(cost);
        let is_large = tally.cost.bytes > BATCH_BYTES;
        if !is_large && tally.cost.steps <= BATCH_STEPS {
            return Ok(());
        }
        HAS_MET_SLOW.set(HAS_MET_SLOW.get().and(Some(true)));
        match tally.subject {
            Subject::Slice | Subject::Row if !is_large => Ok(()),
            Subject::Attempt | Subject::Slice => {
                tally.is_given_up = true;
                Err(Error::new("too many rows were evaluated at once").of(SqlState::OutOfMemory))
            }
            Subject::Row => {
                check_row(tally.cost.bytes, what)?;
                let Some(work) = Work::current() else { return Ok(()) };
                tally.held.get_or_insert_with(|| work.account().hold(0)).resize(tally.cost.bytes as usize);
                work.account().check()
            }
        }
    })
}

/// Gives back what was asked for and not built.
pub(super) fn refund(bytes: u64) {
    TALLY.with_borrow_mut(|tally| {
        if let Some(tally) = tally {
            tally.cost.bytes = tally.cost.bytes.saturating_sub(bytes);
        }
    });
}

/// The limit is never below a batch's allowance, so that whether a row fails does not depend on the rows beside it.
fn check_row(bytes: u64, what: &str) -> Result<()> {
    if bytes <= BATCH_BYTES {
        return Ok(());
    }
    let share = Work::current().map_or(MAX_ROW_BYTES, |work| work.account().memory().share(ROW_SHARE) as u64);
    let limit = share.clamp(BATCH_BYTES, MAX_ROW_BYTES);
    if bytes <= limit {
        return Ok(());
    }
    let [bytes, limit] = [bytes, limit].map(text::bytes);
    let error =
        Error::new(format!("{what} would bring the values built for one row to {bytes}, past the limit of {limit}"));
    Err(error.help("that limit is an eighth of --memory-limit, and at most 1 GiB").of(SqlState::OverLimit))
}
