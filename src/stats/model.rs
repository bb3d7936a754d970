//! The cost of a probe order, in nanoseconds for each arriving row.
//!
//! With the steps S already bound, the cost of going on with step r is
//!
//! ```text
//! C(S, r) = x·(lookup + γ·(carry + C(S ∪ r)))
//! ```
//!
//! Matches are expanded only when a later step needs their columns, so x is the product of the
//! fan-outs that r is the first to need, and 1 where its key comes from the arriving row. Both the
//! cost of a step and the share of rows that leaves it depend on S alone, not on the order in
//! which S was bound. Building the output costs the same under every order, and is left out.

use serde::{Deserialize, Serialize};

use super::profile::Profile;
use crate::catalog::CostTerms;

/// A set of steps, one bit each.
pub type StepSet = u64;

/// A filter runs as soon as its steps are bound if none has a greater fan-out than this.
/// Otherwise it waits until those matches are expanded anyway.
const NARROW_FAN_OUT: f64 = 2.0;

pub fn bit(step: usize) -> StepSet {
    1 << step
}

pub fn set_of(steps: impl IntoIterator<Item = usize>) -> StepSet {
    steps.into_iter().fold(0, |set, step| set | bit(step))
}

pub fn members(mut set: StepSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let step = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(step)
    })
}

/// The orders that a join's graph allows for one arriving input. Steps are numbered as written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shape {
    pub steps: Vec<StepShape>,
    /// The steps that each residual predicate reads.
    pub filters: Vec<StepSet>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepShape {
    /// The first that is open is used, so the widest key comes first.
    pub accesses: Vec<Access>,
    /// The steps whose matched rows this one reads its key from.
    pub reads: StepSet,
}

/// One index through which a step can probe its input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Access {
    /// It is open once a step from each of these sets is bound.
    pub needs: Vec<StepSet>,
    pub keyed: bool,
}

impl Access {
    pub fn is_open(&self, bound: StepSet) -> bool {
        self.needs.iter().all(|suppliers| suppliers & bound != 0)
    }
}

impl Shape {
    pub fn all(&self) -> StepSet {
        set_of(0..self.steps.len())
    }

    pub fn open_access(&self, bound: StepSet, step: usize) -> Option<usize> {
        self.steps[step].accesses.iter().position(|access| access.is_open(bound))
    }

    /// The steps that may come next. One without a key must wait for all that have one.
    pub fn candidates(&self, bound: StepSet) -> StepSet {
        let (mut keyed, mut keyless) = (0, 0);
        for step in members(self.all() & !bound) {
            match self.open_access(bound, step).map(|access| self.steps[step].accesses[access].keyed) {
                Some(true) => keyed |= bit(step),
                Some(false) => keyless |= bit(step),
                None => {}
            }
        }
        if keyed != 0 { keyed } else { keyless }
    }

    /// Builds an order by asking `choose` for one of the candidates, again and again.
    pub fn order_by(&self, mut choose: impl FnMut(StepSet, StepSet) -> Option<usize>) -> Vec<usize> {
        let (mut order, mut bound) = (Vec::with_capacity(self.steps.len()), 0);
        while let Some(step) = choose(bound, self.candidates(bound)) {
            order.push(step);
            bound |= bit(step);
        }
        order
    }

    /// The order nearest to the one in which the query names its inputs.
    pub fn written_order(&self) -> Vec<usize> {
        self.order_by(|_, candidates| members(candidates).next())
    }

    /// The allowed order that is nearest to this one, in which a step's first mention counts.
    pub fn order_nearest(&self, wanted: &[usize]) -> Vec<usize> {
        self.order_by(|_, candidates| {
            members(candidates).min_by_key(|step| wanted.iter().position(|other| other == step))
        })
    }

    /// Each step of `order` with the access that it uses.
    pub fn accesses_of<'a>(&'a self, order: &'a [usize]) -> impl Iterator<Item = (usize, usize)> + 'a {
        order.iter().scan(0, |bound, &step| {
            let access = self.open_access(*bound, step)?;
            *bound |= bit(step);
            Some((step, access))
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// γ: the share of probes that match.
    pub match_rate: f64,
    /// μ: the mean number of rows in a match.
    pub fan_out: f64,
    pub cost_ns: f64,
}

/// The rows of about the last two samples.
pub type Sampled = Profile<8>;

/// Corrects a match rate for the steps before it.
#[derive(Clone, Copy, Debug)]
pub struct Correlation<'a> {
    pub sampled: &'a Sampled,
    /// The steps that every sampled row reached.
    pub covered: StepSet,
}

impl Correlation<'_> {
    fn lift(&self, bound: StepSet, step: usize) -> f64 {
        if self.covered & bit(step) == 0 { 1.0 } else { self.sampled.lift(bound & self.covered, step) }
    }
}

/// What one step costs for each row that reaches it, and how many rows leave it for each.
#[derive(Clone, Copy, Debug)]
pub struct Price {
    pub cost: f64,
    pub lookups: f64,
    pub growth: f64,
    pub match_rate: f64,
}

#[derive(Clone, Debug)]
pub struct Model<'a> {
    pub shape: &'a Shape,
    /// By step, then by access.
    pub estimates: Vec<Vec<Estimate>>,
    pub filters: Vec<Estimate>,
    pub match_ns: f64,
    pub correlation: Correlation<'a>,
    pub terms: CostTerms,
}

impl Model<'_> {
    /// The steps whose matches are cheap enough to expand just to run a filter.
    pub fn narrow_steps(&self) -> StepSet {
        let narrow = |&step: &usize| self.fan_out(step) <= NARROW_FAN_OUT;
        set_of((0..self.estimates.len()).filter(narrow))
    }

    /// The fan-out of a step's last access, which is open under the most orders.
    fn fan_out(&self, step: usize) -> f64 {
        self.estimates[step].last().map_or(1.0, |estimate| estimate.fan_out)
    }

    fn early_filters(&self, bound: StepSet) -> impl Iterator<Item = (StepSet, &Estimate)> {
        let is_early = move |reads: StepSet| {
            reads & !bound == 0 && members(reads).all(|step| self.fan_out(step) <= NARROW_FAN_OUT)
        };
        self.shape.filters.iter().copied().zip(&self.filters).filter(move |(reads, _)| is_early(*reads))
    }

    fn expanded(&self, bound: StepSet) -> StepSet {
        let for_keys = members(bound).fold(0, |set, step| set | self.shape.steps[step].reads);
        self.early_filters(bound).fold(for_keys & bound, |set, (reads, _)| set | reads)
    }

    /// That of the access which `step` uses after the steps in `bound`.
    pub fn estimate(&self, bound: StepSet, step: usize) -> Estimate {
        self.estimates[step][self.shape.open_access(bound, step).unwrap_or(0)]
    }

    /// Prices `step`, which must be open, after the steps in `bound`.
    pub fn price(&self, bound: StepSet, step: usize) -> Price {
        let estimate = self.estimate(bound, step);
        let match_rate = (estimate.match_rate * self.correlation.lift(bound, step)).min(1.0);
        let newly_expanded = self.expanded(bound | bit(step)) & !self.expanded(bound);
        let for_key = newly_expanded & self.shape.steps[step].reads & bound;
        let product = |steps: StepSet| members(steps).map(|step| self.fan_out(step)).product::<f64>();

        let lookups = product(for_key);
        let mut query_cost = lookups * estimate.cost_ns;
        let mut growth = lookups * match_rate * product(newly_expanded & !for_key);
        let carried = growth + if for_key == 0 { 0.0 } else { lookups };
        for (_, filter) in self.early_filters(bound | bit(step)).filter(|(reads, _)| reads & bit(step) != 0) {
            query_cost += growth * filter.cost_ns;
            growth *= filter.match_rate;
        }
        let cost = match self.terms {
            CostTerms::Both => query_cost + carried * self.match_ns,
            CostTerms::Query => query_cost,
            CostTerms::Match => carried * self.match_ns,
        };
        // Capped, so that 64 large fan-outs still multiply to a finite number.
        Price { cost, lookups, growth: growth.min(1e4), match_rate }
    }

    pub fn cost(&self, order: &[usize]) -> f64 {
        self.sum(order, |price| price.cost)
    }

    pub fn lookups(&self, order: &[usize]) -> f64 {
        self.sum(order, |price| price.lookups)
    }

    fn sum(&self, order: &[usize], term: fn(Price) -> f64) -> f64 {
        let (mut total, mut rows, mut bound) = (0.0, 1.0, 0);
        for &step in order {
            let price = self.price(bound, step);
            total += rows * term(price);
            rows *= price.growth;
            bound |= bit(step);
        }
        total
    }
}
