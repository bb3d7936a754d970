//! Keeps one arriving input's statistics, and chooses its probe order at the end of each cycle.

use std::collections::VecDeque;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use serde::{Deserialize, Serialize};

use super::calibration::{Calibration, IndexSize};
use super::counts::{Counts, Tally};
use super::forecast::Forecaster;
use super::model::{Correlation, Estimate, Model, Shape, StepSet, bit, members};
use super::search::{self, MAX_EXACT_STEPS};
use crate::catalog::{ProbeOrder, Settings};

/// A new order must be predicted to cost this much less, so that noise causes no reorder.
const MARGIN: f64 = 0.08;
/// Fewer observations than this wait for the next cycle's.
const MIN_OBSERVATIONS: u64 = 48;
/// Below this many rows, a timing shows the fixed cost of a batch rather than the cost of a row.
const MIN_TIMED_ROWS: u64 = 64;
/// One arriving row in this many is sampled, and more at first, while nothing is known.
const SAMPLE_EVERY: u64 = 96;
const SAMPLE_EVERY_AT_FIRST: u64 = 16;
const FIRST_ROWS: u64 = 8192;
/// The share of the sampled profile that is kept from one cycle to the next.
const PROFILE_MEMORY: f32 = 0.6;
const CYCLES_SHOWN: usize = 8;
const GUESSED_MATCH_RATE: f64 = 0.5;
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

/// The forecasts for one access or one filter.
#[derive(Clone, Debug)]
struct Tracker {
    unused: Tally,
    match_rate: Forecaster,
    fan_out: Forecaster,
    keys: Forecaster,
    /// As of the last cycle.
    size: IndexSize,
}

impl Tracker {
    fn new(settings: &Settings) -> Self {
        Self {
            unused: Tally::default(),
            match_rate: Forecaster::for_rate(settings),
            fan_out: Forecaster::for_rate(settings),
            keys: Forecaster::for_count(settings),
            size: IndexSize::default(),
        }
    }

    fn observe(&mut self, tally: &Tally) {
        self.unused.add(tally);
        if self.unused.tried < MIN_OBSERVATIONS {
            return;
        }
        let seen = std::mem::take(&mut self.unused);
        if let Some(rate) = seen.match_rate() {
            let four_standard_errors = 2.0 / (seen.tried as f64).sqrt();
            self.match_rate.observe(rate, 0.1 + four_standard_errors);
        }
        if let Some(fan_out) = seen.fan_out() {
            self.fan_out.observe(fan_out, f64::INFINITY);
        }
    }

    fn estimate(&self, cost_ns: f64) -> Estimate {
        Estimate {
            match_rate: self.match_rate.next().unwrap_or(GUESSED_MATCH_RATE).clamp(0.001, 1.0),
            fan_out: self.fan_out.next().unwrap_or(1.0).max(1.0),
            cost_ns,
        }
    }

    fn index_size(&self) -> IndexSize {
        IndexSize { keys: self.keys.next().unwrap_or(0.0).max(0.0), ..self.size }
    }
}

/// What a picker has learned, as a checkpoint saves it.
#[derive(Serialize, Deserialize)]
pub struct Remembered {
    order: Vec<usize>,
    /// Of match rate, fan-out and keys: for each access, and then each filter.
    histories: Vec<[Vec<f64>; 3]>,
    total: Counts,
    profile: Vec<f32>,
    recent_ns: VecDeque<f64>,
}

pub struct Picker {
    shape: Arc<Shape>,
    settings: Settings,
    written: Vec<usize>,
    has_choice: bool,
    choice: Choice,
    cycle: Counts,
    total: Counts,
    accesses: Vec<Vec<Tracker>>,
    filters: Vec<Tracker>,
    /// The weight of recent sampled rows by the set of steps that they passed.
    profile: Vec<f32>,
    /// The steps that every sampled row reaches, being keyed on the arriving row.
    profiled: StepSet,
    rows_since_sample: u64,
    recent_ns: VecDeque<f64>,
    dice: SmallRng,
}

impl Picker {
    pub fn new(shape: Arc<Shape>, settings: &Settings) -> Self {
        let written = shape.written_order();
        let mut bound = 0;
        let has_choice = written.iter().any(|&step| {
            let candidates = shape.candidates(bound);
            bound |= bit(step);
            candidates != bit(step)
        });
        let trackers = |count: usize| vec![Tracker::new(settings); count];
        let steps = shape.steps.len();
        let sure_to_be_reached = |&step: &usize| shape.open_access(0, step) == Some(0);
        Self {
            choice: Choice { order: written.clone(), narrow: shape.all() },
            cycle: Counts::new(&shape),
            total: Counts::new(&shape),
            accesses: shape.steps.iter().map(|step| trackers(step.accesses.len())).collect(),
            filters: trackers(shape.filters.len()),
            profile: if has_choice && steps <= MAX_EXACT_STEPS { vec![0.0; 1 << steps] } else { Vec::new() },
            profiled: (0..steps).filter(sure_to_be_reached).fold(0, |set, step| set | bit(step)),
            rows_since_sample: 0,
            recent_ns: VecDeque::new(),
            dice: SmallRng::seed_from_u64(steps as u64),
            settings: settings.clone(),
            shape,
            written,
            has_choice,
        }
    }

    fn samples(&self) -> bool {
        self.has_choice && !matches!(self.settings.probe_order, ProbeOrder::Fixed | ProbeOrder::Random)
    }

    /// Readies the choice for a batch of arriving rows, and says how many of them to sample.
    pub fn begin_batch(&mut self, rows: usize) -> usize {
        if self.settings.probe_order == ProbeOrder::Random {
            let order = self.shape.order_by(|_, candidates| members(candidates).choose(&mut self.dice));
            self.choice = Choice { order, narrow: rand::Rng::random(&mut self.dice) };
        }
        if !self.samples() {
            return 0;
        }
        let every = if self.total.rows < FIRST_ROWS { SAMPLE_EVERY_AT_FIRST } else { SAMPLE_EVERY };
        self.rows_since_sample += rows as u64;
        let due = self.rows_since_sample / every;
        self.rows_since_sample %= every;
        rows.min(due as usize)
    }

    pub fn record(&mut self, counts: &Counts, calibration: &mut Calibration) {
        self.cycle.add(counts);
        self.total.add(counts);
        for passed in &counts.profile {
            if let Some(weight) = self.profile.get_mut((passed & self.profiled) as usize) {
                *weight += 1.0;
            }
        }
        for (tally, tracker) in counts.probes.iter().flatten().zip(self.accesses.iter().flatten()) {
            if tally.tried >= MIN_TIMED_ROWS && tracker.keys.next().is_some() {
                calibration.time_lookups(tracker.index_size(), tally.tried, tally.nanos);
            }
        }
        if counts.carried.tried >= MIN_TIMED_ROWS {
            calibration.time_matches(counts.carried.tried, counts.carried.nanos);
        }
    }

    /// Forecasts the next cycle, if any row arrived in this one. `size_of` takes a step and an access.
    pub fn end_cycle(&mut self, size_of: impl Fn(usize, usize) -> IndexSize) -> bool {
        let Some(measured_ns) = self.cycle.nanos_per_row() else { return false };
        if self.recent_ns.len() == CYCLES_SHOWN {
            self.recent_ns.pop_front();
        }
        self.recent_ns.push_back(measured_ns);
        self.update_forecasts(size_of);
        true
    }

    /// Installs the order that suits the forecasts.
    pub fn choose(&mut self, calibration: &Calibration) -> Option<Reorder> {
        let model = self.model(calibration);
        let narrow = model.narrow_steps();
        let reorder = self.better_order(&model);
        self.profile.iter_mut().for_each(|weight| *weight *= PROFILE_MEMORY);
        self.choice.narrow = narrow;
        if let Some(reorder) = &reorder {
            self.choice.order.clone_from(&reorder.to);
        }
        reorder
    }

    fn update_forecasts(&mut self, size_of: impl Fn(usize, usize) -> IndexSize) {
        let cycle = std::mem::replace(&mut self.cycle, Counts::new(&self.shape));
        let (first, samples) = (self.choice.order[0], self.samples());
        for (step, trackers) in self.accesses.iter_mut().enumerate() {
            for (access, tracker) in trackers.iter_mut().enumerate() {
                let (sampled, probed) = (&cycle.samples[step][access], &cycle.probes[step][access]);
                // Only the first step sees rows that no other step has thinned.
                let unbiased = step == first && probed.tried > 0 && self.profiled & bit(step) != 0;
                let never_sampled = self.total.samples[step][access].tried == 0;
                tracker.observe(if !samples || unbiased || never_sampled { probed } else { sampled });
                let size = size_of(step, access);
                tracker.keys.observe(size.keys, f64::INFINITY);
                tracker.size = size;
            }
        }
        self.filters.iter_mut().zip(&cycle.filters).for_each(|(tracker, tally)| tracker.observe(tally));
    }

    fn better_order(&self, model: &Model) -> Option<Reorder> {
        let informed = self.accesses.iter().flatten().filter(|tracker| tracker.match_rate.next().is_some()).count() > 1;
        if !self.samples() || !informed {
            return None;
        }
        let (to, margin) = match self.settings.probe_order {
            ProbeOrder::Greedy => (search::greedy(model), None),
            ProbeOrder::Selectivity => (search::most_selective_first(model), None),
            _ => (search::cheapest(model), Some(MARGIN)),
        };
        let (from_ns, to_ns) = (model.cost(&self.choice.order), model.cost(&to));
        let worth_it = margin.is_none_or(|margin| to_ns < from_ns * (1.0 - margin));
        (worth_it && to != self.choice.order).then(|| Reorder { from: self.choice.order.clone(), to, from_ns, to_ns })
    }

    fn model(&self, calibration: &Calibration) -> Model<'_> {
        let of_access = |tracker: &Tracker| tracker.estimate(calibration.lookup_ns(tracker.index_size()));
        let of_filter =
            |(tracker, total): (&Tracker, &Tally)| tracker.estimate(total.nanos_each().unwrap_or(GUESSED_FILTER_NS));
        let profiled = !self.profile.is_empty() && self.samples();
        Model {
            shape: &self.shape,
            estimates: self.accesses.iter().map(|step| step.iter().map(of_access).collect()).collect(),
            filters: self.filters.iter().zip(&self.total.filters).map(of_filter).collect(),
            match_ns: calibration.match_ns(),
            correlation: profiled.then(|| Correlation::new(&self.profile, self.profiled)),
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
            profile: self.profile.clone(),
            recent_ns: self.recent_ns.clone(),
        }
    }

    pub fn recall(&mut self, saved: Remembered) {
        let place = |step: &usize| saved.order.iter().position(|other| other == step);
        self.choice.order = self.shape.order_by(|_, candidates| members(candidates).min_by_key(place));
        for (tracker, histories) in self.accesses.iter_mut().flatten().chain(&mut self.filters).zip(saved.histories) {
            for (forecaster, history) in
                [&mut tracker.match_rate, &mut tracker.fan_out, &mut tracker.keys].into_iter().zip(histories)
            {
                history.into_iter().for_each(|value| forecaster.observe(value, f64::INFINITY));
            }
        }
        self.total.add(&saved.total);
        self.profile.iter_mut().zip(saved.profile).for_each(|(weight, saved)| *weight = saved);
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
            counts.rows = 32_768;
            for _ in 0..self.picker.begin_batch(32_768) {
                let mut set = 0;
                for (step, passed) in passes(&mut self.dice).map(u64::from).into_iter().enumerate() {
                    counts.samples[step][0].add(&Tally { tried: 1, passed, matches: passed, nanos: 0 });
                    set |= passed << step;
                }
                counts.profile.push(set);
            }
            let mut calibration = Calibration::default();
            self.picker.record(&counts, &mut calibration);
            self.picker.end_cycle(|step, _| IndexSize { keys: keys[step], ..IndexSize::default() });
            self.picker.choose(&calibration)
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
        let mut star = Star::new(ProbeOrder::DpPick);
        assert_eq!((0..200).filter_map(|_| star.independent([0.5; 3])).count(), 0);
    }

    #[test]
    fn a_step_that_repeats_the_first_goes_last() {
        let mut star = Star::new(ProbeOrder::DpPick);
        for _ in 0..10 {
            star.cycle([1000.0; 3], |dice| {
                let shared = dice.random_bool(0.5);
                [shared, shared, dice.random_bool(0.55)]
            });
        }
        assert_ne!(star.picker.choice().order[2], 2);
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
    }
}
