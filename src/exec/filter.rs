//! The Filter operator, which tests its conditions in the order that was cheapest on recent samples.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{BooleanArray, RecordBatch};
use parking_lot::Mutex;

use super::predicate::{self, Test};
use crate::catalog::Settings;
use crate::change::ChangeBatch;
use crate::error::Result;
use crate::planner::{Conjunct, Predicate};
use crate::stats::{Estimate, Ranking, Trial};

const SAMPLE_ROWS: usize = 512;
/// What it takes to copy one value of a row that is left, and its share of putting the outcome back.
const GATHER_NS: f64 = 3.0;

/// The workers share it.
pub struct Filter {
    predicate: Predicate,
    cycle_rows: u64,
    cycle_time: Duration,
    state: Mutex<State>,
}

struct State {
    ranking: Ranking,
    tests: Arc<[Test]>,
    /// When the cycle began, and its rows so far.
    cycle: Option<(Instant, u64)>,
    /// The rows that each conjunct has been evaluated on, samples included.
    tested: Vec<u64>,
}

pub struct FilterReport {
    pub reorders: u64,
    /// In the current order.
    pub conditions: Vec<ConditionReport>,
}

pub struct ConditionReport {
    pub text: String,
    pub tested: u64,
    pub estimate: Option<Estimate>,
}

impl Filter {
    pub(super) fn new(predicate: &Predicate, settings: &Settings) -> Self {
        let count = predicate.conjuncts.len();
        let movable = predicate.conjuncts.iter().take_while(|conjunct| !conjunct.is_unbounded).count();
        let state = State {
            ranking: Ranking::new(count, movable, settings),
            tests: predicate::as_planned(predicate).collect(),
            cycle: None,
            tested: vec![0; count],
        };
        Self {
            predicate: predicate.clone(),
            cycle_rows: settings.reorder_cycle_rows,
            cycle_time: settings.reorder_cycle_time,
            state: Mutex::new(state),
        }
    }

    pub(super) fn apply(&self, changes: &ChangeBatch) -> Result<ChangeBatch> {
        if self.starts_cycle(changes.len()) {
            self.sample(&changes.rows.slice(0, changes.len().min(SAMPLE_ROWS)))?;
        }
        let (tests, mut tested, mut raised) = (self.state.lock().tests.clone(), Vec::new(), 0);
        let passing = predicate::evaluate_in_order(
            &self.predicate,
            &changes.rows,
            self.predicate.on_error,
            tests.iter().copied(),
            |rows, errors| {
                tested.push(rows as u64);
                raised += errors;
            },
        )?;
        let mut state = self.state.lock();
        tests.iter().zip(tested).for_each(|(test, rows)| state.tested[test.conjunct] += rows);
        if raised > 0 {
            // Errors are slow to isolate. A new sample puts a condition that has begun to raise them behind its guard.
            state.cycle = None;
        }
        drop(state);
        changes.filter(&BooleanArray::new(passing, None))
    }

    fn starts_cycle(&self, rows: usize) -> bool {
        let (cycle, rows) = (&mut self.state.lock().cycle, rows as u64);
        match cycle {
            _ if rows == 0 => false,
            Some((began, so_far)) if *so_far < self.cycle_rows && began.elapsed() < self.cycle_time => {
                *so_far += rows;
                false
            }
            _ => {
                *cycle = Some((Instant::now(), rows));
                true
            }
        }
    }

    /// Every condition that can move meets the same rows, so no estimate depends on the current order.
    fn sample(&self, rows: &RecordBatch) -> Result<()> {
        let conjuncts = &self.predicate.conjuncts;
        let mut trials = Vec::new();
        for (at, conjunct) in conjuncts.iter().enumerate() {
            let met = if conjunct.is_unbounded { &predicate::reaching(&self.predicate, at, rows)? } else { rows };
            trials.push(trial(conjunct, met));
        }
        let state = &mut *self.state.lock();
        state.ranking.observe(&trials);
        state.tested.iter_mut().zip(trials).for_each(|(tested, trial)| *tested += trial.rows as u64);
        let test = |&at: &usize| Test {
            conjunct: at,
            gathers_below: gathers_below(&conjuncts[at], state.ranking.estimate(at)),
        };
        state.tests = state.ranking.order().iter().map(test).collect();
        Ok(())
    }

    pub fn report(&self) -> FilterReport {
        let state = self.state.lock();
        let condition = |&at: &usize| ConditionReport {
            text: self.predicate.conjuncts[at].text.clone(),
            tested: state.tested[at],
            estimate: state.ranking.estimate(at),
        };
        FilterReport {
            reorders: state.ranking.reorders(),
            conditions: state.ranking.order().iter().map(condition).collect(),
        }
    }
}

/// A condition that raises an error counts as passing every row. That ranks it last, behind whatever guards it.
fn trial(conjunct: &Conjunct, rows: &RecordBatch) -> Trial {
    let started = Instant::now();
    let passed = predicate::count_passing(conjunct, rows).unwrap_or(rows.num_rows());
    Trial { rows: rows.num_rows(), passed, nanos: started.elapsed().as_nanos() as f64 }
}

/// A comparison of numbers is cheaper on every row than gathering the rows that are left.
fn gathers_below(conjunct: &Conjunct, estimate: Option<Estimate>) -> f64 {
    match estimate.filter(|_| !conjunct.is_fallible) {
        Some(Estimate { ns, .. }) => ns / (ns + GATHER_NS * conjunct.columns.len() as f64),
        None => 1.0,
    }
}
