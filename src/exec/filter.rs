//! The Filter operator, which tests its conditions in the order that was cheapest on recent samples.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{BooleanArray, RecordBatch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::RowErrors;
use super::predicate::{self, Test};
use crate::catalog::{FilterPlacement, Settings};
use crate::common::error::Result;
use crate::plan::{Conjunct, OnError, Predicate};
use crate::repr::change::ChangeBatch;
use crate::stats::{Estimate, Ranking, Trial, place};

const SAMPLE_ROWS: usize = 512;
/// What it takes to copy one value of a row that is left, and its share of putting the outcome back.
const GATHER_NS: f64 = 3.0;

/// The workers share it.
pub struct Filter {
    predicate: Predicate,
    cycle_rows: u64,
    cycle_time: Duration,
    placement: FilterPlacement,
    state: Mutex<State>,
}

struct State {
    ranking: Ranking,
    tests: Arc<[Test]>,
    /// When the cycle began, and its rows so far.
    cycle: Option<(Instant, u64)>,
    /// The rows that each conjunct has been evaluated on, samples included.
    tested: Vec<u64>,
    /// By conjunct, as of the last itinerary.
    hops: Vec<usize>,
}

/// The tests that a batch is due, in order, each with how many hops it makes before that. It travels with the batch, so
/// no two nodes need agree on when a placement changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Itinerary(Vec<(Test, usize)>);

#[derive(Clone, Serialize, Deserialize)]
pub struct FilterReport {
    pub reorders: u64,
    /// In the current order.
    pub conditions: Vec<ConditionReport>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ConditionReport {
    pub text: String,
    pub tested: u64,
    pub estimate: Option<Estimate>,
    /// If it has been placed, how many hops from here it is tested.
    pub hop: Option<usize>,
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
            hops: Vec::new(),
        };
        Self {
            predicate: predicate.clone(),
            cycle_rows: settings.reorder_cycle_rows,
            cycle_time: settings.reorder_cycle_time,
            placement: settings.filter_placement,
            state: Mutex::new(state),
        }
    }

    pub(super) fn apply(&self, changes: &ChangeBatch, errors: &mut RowErrors) -> Result<ChangeBatch> {
        Ok(self.test(changes, &self.tests_for(changes)?, self.predicate.on_error, errors)?.0)
    }

    /// Says where each condition is to be tested, for a batch that is about to cross these `links`. One that could take
    /// any time waits for the rows that are left at the end.
    pub fn itinerary(&self, changes: &ChangeBatch, links: &[Estimate]) -> Result<Itinerary> {
        let (tests, state) = (self.tests_for(changes)?, &mut *self.state.lock());
        let estimate = |at: usize| state.ranking.estimate(at).unwrap_or(Estimate { ns: 0.0, pass_rate: 0.0 });
        let ranked = place(&(0..tests.len()).map(estimate).collect::<Vec<_>>(), links);
        let hop = |(conjunct, ranked): (&Conjunct, usize)| {
            match self.placement {
                FilterPlacement::Edge => 0,
                FilterPlacement::Rank => ranked,
                FilterPlacement::Centre => links.len(),
            }
            .max(if conjunct.is_unbounded { links.len() } else { 0 })
        };
        state.hops = self.predicate.conjuncts.iter().zip(ranked).map(hop).collect();
        Ok(Itinerary(tests.iter().map(|test| (*test, state.hops[test.conjunct])).collect()))
    }

    /// Tests the conditions that are due after so many hops, of `last`. Whether an error counts is known only once all
    /// conditions have been tested, so those that may have raised one are tested again at the end.
    pub fn apply_on_the_way(
        &self,
        changes: &ChangeBatch,
        itinerary: &mut Itinerary,
        (hop, last): (usize, usize),
        errors: &mut RowErrors,
    ) -> Result<ChangeBatch> {
        let due: Vec<Test> = itinerary.0.iter().filter(|(_, own)| *own == hop).map(|(test, _)| *test).collect();
        let (passing, has_raised) =
            self.test(changes, &due, if hop == last { self.predicate.on_error } else { OnError::Keep }, errors)?;
        itinerary.0.iter_mut().filter(|(_, own)| has_raised && *own == hop).for_each(|(_, own)| *own = last);
        Ok(passing)
    }

    fn tests_for(&self, changes: &ChangeBatch) -> Result<Arc<[Test]>> {
        if self.starts_cycle(changes.len()) {
            self.sample(&changes.rows.slice(0, changes.len().min(SAMPLE_ROWS)))?;
        }
        Ok(self.state.lock().tests.clone())
    }

    /// Also tells whether any row raised an error.
    fn test(
        &self,
        changes: &ChangeBatch,
        tests: &[Test],
        on_error: OnError,
        errors: &mut RowErrors,
    ) -> Result<(ChangeBatch, bool)> {
        let (mut tested, mut raised) = (Vec::new(), 0);
        let verdict =
            predicate::judge_in_order(&self.predicate, &changes.rows, tests.iter().copied(), |rows, failures| {
                tested.push(rows as u64);
                raised += failures;
            })?;
        let mut state = self.state.lock();
        tests.iter().zip(tested).for_each(|(test, rows)| state.tested[test.conjunct] += rows);
        if raised > 0 {
            // Errors are slow to isolate. A new sample puts a condition that has begun to raise them behind its guard.
            state.cycle = None;
        }
        drop(state);
        if on_error == OnError::Fail {
            errors.raise(changes, &verdict.failures, |at| self.predicate.conjuncts[at].text.clone())?;
        }
        let passing = if on_error == OnError::Keep { verdict.with_failures() } else { verdict.passing };
        Ok((changes.filter(&BooleanArray::new(passing, None))?, raised > 0))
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
            // Code that has not run lately is many times slower. Timed once, a condition that runs elsewhere would stay there.
            let tries = if conjunct.is_unbounded { 1 } else { 2 };
            trials.extend((0..tries).map(|_| trial(conjunct, met)).min_by(|a, b| a.nanos.total_cmp(&b.nanos)));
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
            hop: state.hops.get(at).copied(),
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
