//! Keeps one route's statistics, and chooses its probe order at the end of each cycle.

use std::collections::VecDeque;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use serde::{Deserialize, Serialize};

use super::a_greedy::AGreedy;
use super::calibration::{Calibration, IndexSize};
use super::counts::{Counts, Tally};
use super::forecast::Forecaster;
use super::model::{Correlation, Model, Sampled, Shape, StepSet, bit, members, set_of};
use super::pace::{Expectation, Pace};
use super::search::{self, Search, SearchTime};
use super::tracker::Tracker;
use crate::catalog::{ProbeOrder, Settings};

/// Below this many rows, a timing shows the fixed cost of a batch rather than the cost of a row.
const MIN_TIMED_ROWS: u64 = 64;
const CYCLES_SHOWN: usize = 8;
const GUESSED_FILTER_NS: f64 = 3.0;

/// What a probe needs to know of the picker's decisions.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub order: Vec<usize>,
    /// The steps whose matches are worth expanding just to run a filter.
    pub narrow: StepSet,
}

#[derive(Clone, Debug)]
pub struct Reorder {
    pub from: Vec<usize>,
    pub to: Vec<usize>,
    pub from_ns: f64,
    pub to_ns: f64,
}

/// What an arriving row costs.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub ns: f64,
    pub lookups: f64,
}

/// A cycle that has ended.
#[derive(Clone, Debug)]
pub struct Cycle {
    pub rows: u64,
    pub order: Vec<usize>,
    /// As it began, unless it was the first.
    pub predicted: Option<Cost>,
    pub measured: Cost,
}

/// What a picker has learned, as a checkpoint saves it.
#[derive(Serialize, Deserialize)]
pub struct Remembered {
    order: Vec<usize>,
    /// Of match rate, fan-out and keys: for each access, and then each filter.
    histories: Vec<[Vec<f64>; 3]>,
    total: Counts,
    recent_ns: VecDeque<f64>,
}

/// Where orders come from.
enum Method {
    /// The written one stays, by choice or for lack of any other.
    Fixed,
    Random(SmallRng),
    AGreedy(Box<AGreedy>),
    /// The forecasts, once a cycle.
    Forecasts(Search),
}

pub struct Picker {
    shape: Arc<Shape>,
    settings: Settings,
    written: Vec<usize>,
    method: Method,
    choice: Choice,
    pace: Pace,
    /// What other orders were predicted to save beyond the margin, as shares summed over the latest cycles.
    regret: f64,
    predicted: Option<Cost>,
    cycle: Counts,
    total: Counts,
    accesses: Vec<Vec<Tracker>>,
    filters: Vec<Tracker>,
    sampled: Sampled,
    /// The steps that every sampled row reaches, being keyed on the arriving row.
    profiled: StepSet,
    recent_ns: VecDeque<f64>,
}

impl Picker {
    pub fn new(shape: Arc<Shape>, settings: &Settings) -> Self {
        let (written, steps, mut bound) = (shape.written_order(), shape.steps.len(), 0);
        let has_choice = written.iter().any(|&step| {
            let candidates = shape.candidates(bound);
            bound |= bit(step);
            candidates != bit(step)
        });
        let method = match settings.probe_order {
            ProbeOrder::Random => Method::Random(SmallRng::seed_from_u64(steps as u64)),
            ProbeOrder::AGreedy if has_choice => Method::AGreedy(AGreedy::new(shape.all()).into()),
            ProbeOrder::DpPick | ProbeOrder::Greedy | ProbeOrder::Selectivity if has_choice => {
                Method::Forecasts(Search::default())
            }
            _ => Method::Fixed,
        };
        let sample_rows = if matches!(method, Method::Forecasts(_)) { settings.reorder_sample_rows } else { 0 };
        let trackers = |count: usize| vec![Tracker::new(settings); count];
        let sure_to_be_reached = |&step: &usize| shape.open_access(0, step) == Some(0);
        Self {
            choice: Choice { order: written.clone(), narrow: shape.all() },
            pace: Pace::new(settings, sample_rows),
            regret: 0.0,
            predicted: None,
            cycle: Counts::new(&shape),
            total: Counts::new(&shape),
            accesses: shape.steps.iter().map(|step| trackers(step.accesses.len())).collect(),
            filters: trackers(shape.filters.len()),
            sampled: Sampled::new(steps),
            profiled: set_of((0..steps).filter(sure_to_be_reached)),
            recent_ns: VecDeque::new(),
            settings: settings.clone(),
            shape,
            written,
            method,
        }
    }

    /// Readies the choice for a batch of arriving rows, and says how many of them to sample.
    pub fn begin_batch(&mut self, rows: usize) -> usize {
        let sample_rows = self.pace.begin_batch(rows);
        match &mut self.method {
            Method::Random(dice) => {
                let order = self.shape.order_by(|_, candidates| members(candidates).choose(dice));
                self.choice = Choice { order, narrow: rand::Rng::random(dice) };
                0
            }
            Method::AGreedy(baseline) => baseline.begin_batch(rows),
            Method::Fixed | Method::Forecasts(_) => sample_rows,
        }
    }

    pub fn expectation(&self) -> Expectation {
        self.pace.expectation()
    }

    /// Cuts the cycle short for a batch that upset the expectation, and says how many of its rows to sample.
    pub fn surprise(&mut self, rows: usize) -> usize {
        self.pace.surprise(rows).inspect(|_| self.sampled.clear()).unwrap_or(0)
    }

    /// Takes the counts of a sample, or those of a batch that probed in `order`.
    pub fn record(&mut self, counts: &Counts, order: &[usize], calibration: &mut Calibration) {
        self.cycle.add(counts);
        self.total.add(counts);
        self.pace.count_sampled(counts.profile.len());
        match &mut self.method {
            Method::AGreedy(baseline) => baseline.observe(&counts.profile),
            _ => counts.profile.iter().for_each(|&passed| self.sampled.add(passed)),
        }
        if counts.rows > 0 && order == self.choice.order {
            self.pace.note_usual(self.shape.accesses_of(order).map(|(step, access)| counts.probes[step][access]));
        }
        let by_step = self.accesses.iter().enumerate();
        for (tally, tracker) in by_step.flat_map(|(step, trackers)| counts.probes[step].iter().zip(trackers)) {
            if tally.tried >= MIN_TIMED_ROWS && tracker.keys.next().is_some() {
                calibration.time_lookups(tracker.index_size(), tally.tried, tally.nanos);
            }
        }
        if counts.carried.tried >= MIN_TIMED_ROWS {
            calibration.time_matches(counts.carried.tried, counts.carried.nanos);
        }
    }

    pub fn is_cycle_over(&self) -> bool {
        self.pace.is_over()
    }

    pub fn has_open_cycle(&self) -> bool {
        self.cycle.rows > 0
    }

    /// Forecasts the next cycle, and describes this one if any row has probed in it. `size_of` takes a step and an access.
    pub fn end_cycle(&mut self, size_of: impl Fn(usize, usize) -> IndexSize) -> Option<Cycle> {
        let cycle = std::mem::replace(&mut self.cycle, Counts::new(&self.shape));
        let (first, is_surprised) = (self.choice.order.first().copied(), self.pace.is_surprised());
        for (step, trackers) in self.accesses.iter_mut().enumerate() {
            for (access, tracker) in trackers.iter_mut().enumerate() {
                let (sampled, probed) = (&cycle.samples[step][access], &cycle.probes[step][access]);
                // Only the first step sees rows that no other step has thinned. Those before a surprise are no guide.
                let is_better = Some(step) == first
                    && probed.tried > 0
                    && !cycle.is_sliced
                    && self.profiled & bit(step) != 0
                    && !is_surprised;
                let never_sampled = self.total.samples[step][access].tried == 0;
                tracker.observe(if is_better || never_sampled { probed } else { sampled }, is_surprised);
                tracker.observe_size(size_of(step, access));
            }
        }
        self.filters.iter_mut().zip(&cycle.filters).for_each(|(tracker, tally)| tracker.observe(tally, false));
        let measured = Cost { ns: cycle.nanos_per_row()?, lookups: cycle.lookups() as f64 / cycle.rows as f64 };
        self.recent_ns.drain(..(self.recent_ns.len() + 1).saturating_sub(CYCLES_SHOWN));
        self.recent_ns.push_back(measured.ns);
        Some(Cycle { rows: cycle.rows, order: self.choice.order.clone(), predicted: self.predicted, measured })
    }

    /// Installs the order that suits the forecasts.
    pub fn begin_cycle(&mut self, calibration: &Calibration, time: &mut SearchTime) -> Option<Reorder> {
        let mut method = std::mem::replace(&mut self.method, Method::Fixed);
        let model = self.model(calibration);
        let mut reorder =
            if let Method::Forecasts(search) = &mut method { self.best_order(&model, search, time) } else { None };
        let saving = reorder.as_ref().map_or(0.0, |reorder| 1.0 - reorder.to_ns / reorder.from_ns);
        let regret = (self.regret + saving - self.settings.reorder_margin).max(0.0);
        reorder.take_if(|_| self.settings.probe_order == ProbeOrder::DpPick && regret <= self.pace.chance_saving());
        let order = reorder.as_ref().map_or(&self.choice.order, |reorder| &reorder.to).clone();
        let (predicted, narrow) =
            (Cost { ns: model.cost(&order), lookups: model.lookups(&order) }, model.narrow_steps());
        (self.choice, self.predicted, self.method) = (Choice { order, narrow }, Some(predicted), method);
        self.regret = if reorder.is_some() { 0.0 } else { regret };
        let first = self.choice.order.first().filter(|&&step| self.profiled & bit(step) != 0);
        self.pace.begin_cycle(reorder.is_some(), first.and_then(|&step| self.rates(step, 0).0));
        reorder
    }

    /// A-Greedy waits for no cycle: it looks at its order after every sample.
    pub fn repair(&mut self, calibration: &Calibration) -> Option<Reorder> {
        let Method::AGreedy(baseline) = &self.method else { return None };
        let model = self.model(calibration);
        let reorder = self.change_to(baseline.repaired(&model, &self.choice.order), &model)?;
        self.choice.order.clone_from(&reorder.to);
        Some(reorder)
    }

    fn best_order(&self, model: &Model, search: &mut Search, time: &mut SearchTime) -> Option<Reorder> {
        self.accesses.iter().flatten().filter(|tracker| tracker.match_rate.next().is_some()).nth(1)?;
        match self.settings.probe_order {
            ProbeOrder::Greedy => self.change_to(search::greedy(model), model),
            ProbeOrder::Selectivity => self.change_to(search::most_selective_first(model), model),
            _ => self.change_to(search.cheapest(model, time), model),
        }
    }

    fn change_to(&self, to: Vec<usize>, model: &Model) -> Option<Reorder> {
        let from = &self.choice.order;
        (to != *from).then(|| Reorder { from_ns: model.cost(from), to_ns: model.cost(&to), from: from.clone(), to })
    }

    fn model(&self, calibration: &Calibration) -> Model<'_> {
        let of_access = |tracker: &Tracker| tracker.estimate(calibration.lookup_ns(tracker.index_size()));
        let of_filter =
            |(tracker, total): (&Tracker, &Tally)| tracker.estimate(total.nanos_each().unwrap_or(GUESSED_FILTER_NS));
        Model {
            shape: &self.shape,
            estimates: self.accesses.iter().map(|step| step.iter().map(of_access).collect()).collect(),
            filters: self.filters.iter().zip(&self.total.filters).map(of_filter).collect(),
            match_ns: calibration.match_ns(),
            correlation: Correlation { sampled: &self.sampled, covered: self.profiled },
            terms: self.settings.cost_terms,
        }
    }

    pub fn remembered(&self) -> Remembered {
        let trackers = self.accesses.iter().flatten().chain(&self.filters);
        Remembered {
            order: self.choice.order.clone(),
            histories: trackers
                .map(|tracker| [&tracker.match_rate, &tracker.fan_out, &tracker.keys].map(Forecaster::history))
                .collect(),
            total: self.total.clone(),
            recent_ns: self.recent_ns.clone(),
        }
    }

    pub fn recall(&mut self, saved: Remembered) {
        self.choice.order = self.shape.order_nearest(&saved.order);
        for (tracker, histories) in self.accesses.iter_mut().flatten().chain(&mut self.filters).zip(saved.histories) {
            for (forecaster, history) in
                [&mut tracker.match_rate, &mut tracker.fan_out, &mut tracker.keys].into_iter().zip(histories)
            {
                history.into_iter().for_each(|value| forecaster.observe(value, f64::INFINITY));
            }
        }
        self.total.add(&saved.total);
        self.recent_ns = saved.recent_ns;
    }

    pub fn choice(&self) -> &Choice {
        &self.choice
    }

    pub fn disk_ns(&self, step: usize, access: usize) -> f64 {
        self.accesses[step][access].size.disk_ns
    }

    pub fn total(&self) -> &Counts {
        &self.total
    }

    /// The predicted nanoseconds a row of the present order, and of the written one.
    pub fn predicted_ns(&self, calibration: &Calibration) -> (f64, f64) {
        let model = self.model(calibration);
        (model.cost(&self.choice.order), model.cost(&self.written))
    }

    /// The measured nanoseconds a row in the latest cycles, oldest first.
    pub fn recent_ns(&self) -> Vec<f64> {
        match self.recent_ns.is_empty() {
            true => self.total.nanos_per_row().into_iter().collect(),
            false => self.recent_ns.iter().copied().collect(),
        }
    }

    /// An access's forecast match rate and fan-out or, before there is a forecast, the counted ones.
    pub fn rates(&self, step: usize, access: usize) -> (Option<f64>, Option<f64>) {
        let (tracker, total) = (&self.accesses[step][access], &self.total.probes[step][access]);
        let match_rate = tracker.match_rate.next().map(|rate| rate.clamp(0.0, 1.0));
        let fan_out = tracker.fan_out.next().map(|fan_out| fan_out.max(1.0));
        (match_rate.or(total.match_rate()), fan_out.or(total.fan_out()))
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::super::model::{Access, StepShape};
    use super::*;

    /// A star of three steps, in which `passes` draws the steps that one row would pass.
    struct Star {
        picker: Picker,
        dice: SmallRng,
    }

    impl Star {
        fn new(probe_order: ProbeOrder) -> Self {
            let step = StepShape { accesses: vec![Access { needs: Vec::new(), keyed: true }], reads: 0 };
            let shape = Arc::new(Shape { steps: vec![step; 3], filters: Vec::new() });
            let settings = Settings { probe_order, ..Settings::default() };
            Self { picker: Picker::new(shape, &settings), dice: SmallRng::seed_from_u64(7) }
        }

        fn cycle(&mut self, keys: [f64; 3], passes: impl Fn(&mut SmallRng) -> [bool; 3]) -> Option<Reorder> {
            let mut counts = Counts::new(&self.picker.shape);
            for _ in 0..self.picker.begin_batch(Settings::default().reorder_cycle_rows as usize) {
                let mut set = 0;
                for (step, passed) in passes(&mut self.dice).map(u64::from).into_iter().enumerate() {
                    counts.samples[step][0].add(&Tally { tried: 1, passed, matches: passed, nanos: 0 });
                    set |= passed << step;
                }
                counts.profile.push(set);
            }
            let mut calibration = Calibration::default();
            self.picker.record(&counts, &[], &mut calibration);
            self.picker.end_cycle(|step, _| IndexSize { keys: keys[step], ..IndexSize::default() });
            self.picker
                .begin_cycle(&calibration, &mut SearchTime::default())
                .or_else(|| self.picker.repair(&calibration))
        }

        fn independent(&mut self, rates: [f64; 3]) -> Option<Reorder> {
            self.cycle([1000.0; 3], |dice| rates.map(|rate| dice.random_bool(rate)))
        }
    }

    #[test]
    fn it_starts_as_written_and_follows_a_shift_in_one_cycle() {
        let mut star = Star::new(ProbeOrder::DpPick);
        assert_eq!(star.picker.choice().order, [0, 1, 2]);
        assert_eq!((0..20).filter_map(|_| star.independent([1.0, 0.9, 0.05])).count(), 1);
        assert_eq!(star.picker.choice().order[0], 2);
        assert_eq!(star.independent([1.0, 0.05, 1.0]).unwrap().to[0], 1);
    }

    #[test]
    fn noise_causes_no_reorder() {
        for seed in 0..8 {
            let mut star = Star { dice: SmallRng::seed_from_u64(seed), ..Star::new(ProbeOrder::DpPick) };
            assert_eq!((0..200).filter_map(|_| star.independent([0.5; 3])).count(), 0, "seed {seed}");
        }
    }

    #[test]
    fn a_small_saving_that_lasts_is_taken() {
        let mut star = Star::new(ProbeOrder::DpPick);
        (0..20).for_each(|_| _ = star.independent([0.6, 0.6, 0.48]));
        assert_eq!(star.picker.choice().order[0], 2);
    }

    #[test]
    fn a_step_that_repeats_the_first_goes_last() {
        for mut star in [ProbeOrder::DpPick, ProbeOrder::AGreedy].map(Star::new) {
            for _ in 0..10 {
                star.cycle([1000.0; 3], |dice| {
                    let shared = dice.random_bool(0.5);
                    [shared, shared, dice.random_bool(0.55)]
                });
            }
            assert_ne!(star.picker.choice().order[2], 2);
        }
    }

    #[test]
    fn each_policy_has_its_own_order() {
        let order_under = |policy| {
            let mut star = Star::new(policy);
            star.cycle([1e9, 1e4, 10.0], |dice| [0.1, 0.2, 0.3].map(|rate| dice.random_bool(rate)));
            star.picker.choice().order.clone()
        };
        assert_eq!(order_under(ProbeOrder::Fixed), [0, 1, 2]);
        assert_eq!(order_under(ProbeOrder::Greedy), [2, 1, 0]);
        assert_eq!(order_under(ProbeOrder::Selectivity)[0], 0);
        assert_eq!(order_under(ProbeOrder::DpPick)[2], 0);
        assert_eq!(order_under(ProbeOrder::AGreedy)[2], 0);
    }
}
