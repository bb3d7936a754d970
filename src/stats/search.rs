//! Searches for the cheapest probe order.
//!
//! The cost of the remaining steps depends only on which steps are bound, so the search memoises
//! on that set. Where there are too many sets, it orders by rank and then swaps neighbours.

use std::time::Instant;

use hashbrown::HashMap;

use super::model::{Model, Price, StepSet, bit, members};

/// A star of 11 steps has this many sets. A chain of 63 has fewer.
const MAX_SETS: usize = 2048;
/// A search of no more sets than this is about as quick as ordering by rank.
const FEW_SETS: usize = 80;
/// A longer one takes no more than one part in this many of the time.
const TIME_SHARE: u32 = 400;
const SWAP_PASSES: usize = 4;

/// When the next long search may start. A join's routes share one.
#[derive(Default)]
pub struct SearchTime(Option<Instant>);

#[derive(Default)]
pub struct Search {
    /// It is known to take more sets than this.
    too_few_sets: usize,
}

impl Search {
    pub fn cheapest(&mut self, model: &Model, time: &mut SearchTime) -> Vec<usize> {
        let (started, mut memo) = (Instant::now(), Memo::new());
        let has_time = time.0.is_none_or(|allowed| started >= allowed);
        let most_sets = if has_time { MAX_SETS } else { FEW_SETS };
        if most_sets <= self.too_few_sets {
            return heuristic(model);
        }
        let order = exact(model, &mut memo, most_sets);
        if has_time && memo.len() > FEW_SETS {
            time.0 = Some(started + started.elapsed() * TIME_SHARE);
        }
        order.unwrap_or_else(|| {
            self.too_few_sets = most_sets;
            heuristic(model)
        })
    }
}

/// Always takes the step that is cheapest by itself.
pub fn greedy(model: &Model) -> Vec<usize> {
    by_least(model, |price| price.cost)
}

/// Always takes the step that the fewest rows pass.
pub fn most_selective_first(model: &Model) -> Vec<usize> {
    by_least(model, |price| price.match_rate)
}

fn by_least(model: &Model, score: impl Fn(Price) -> f64) -> Vec<usize> {
    model.shape.order_by(|bound, candidates| {
        let scored = members(candidates).map(|step| (score(model.price(bound, step)), step));
        scored.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, step)| step)
    })
}

/// The cheapest way to finish from one set of bound steps.
#[derive(Clone, Copy)]
struct Suffix {
    cost: f64,
    next: Option<usize>,
}

type Memo = HashMap<StepSet, Suffix>;

fn exact(model: &Model, memo: &mut Memo, most_sets: usize) -> Option<Vec<usize>> {
    // The steps that are open from the start can be bound in any combination.
    if model.shape.candidates(0).count_ones() > most_sets.ilog2() {
        return None;
    }
    best_suffix(model, 0, memo, most_sets)?;
    Some(model.shape.order_by(|bound, _| memo[&bound].next))
}

fn best_suffix(model: &Model, bound: StepSet, memo: &mut Memo, most_sets: usize) -> Option<Suffix> {
    if let Some(&known) = memo.get(&bound) {
        return Some(known);
    }
    let mut best = Suffix { cost: 0.0, next: None };
    for step in members(model.shape.candidates(bound)) {
        let price = model.price(bound, step);
        let cost = price.cost + price.growth * best_suffix(model, bound | bit(step), memo, most_sets)?.cost;
        if best.next.is_none() || cost < best.cost {
            best = Suffix { cost, next: Some(step) };
        }
    }
    memo.insert(bound, best);
    (memo.len() <= most_sets).then_some(best)
}

fn heuristic(model: &Model) -> Vec<usize> {
    // The rows that a step removes for each nanosecond; exact where steps are independent.
    let mut order = by_least(model, |price| (price.growth - 1.0) / price.cost.max(f64::MIN_POSITIVE));
    for _ in 0..SWAP_PASSES {
        if !swap_neighbours(model, &mut order) {
            break;
        }
    }
    order
}

fn swap_neighbours(model: &Model, order: &mut [usize]) -> bool {
    let pair_cost = |bound: StepSet, first: usize, second: usize| {
        let price = model.price(bound, first);
        price.cost + price.growth * model.price(bound | bit(first), second).cost
    };
    let (mut bound, mut swapped) = (0, false);
    for at in 1..order.len() {
        let (first, second) = (order[at - 1], order[at]);
        let allowed = model.shape.candidates(bound) & bit(second) != 0
            && model.shape.candidates(bound | bit(second)) & bit(first) != 0;
        if allowed && pair_cost(bound, second, first) < pair_cost(bound, first, second) {
            order.swap(at - 1, at);
            swapped = true;
        }
        bound |= bit(order[at - 1]);
    }
    swapped
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::super::model::{Access, Correlation, Estimate, Sampled, Shape, StepShape};
    use super::*;
    use crate::catalog::CostTerms;

    fn cheapest(model: &Model) -> Vec<usize> {
        Search::default().cheapest(model, &mut SearchTime::default())
    }

    fn random_shape(dice: &mut SmallRng, steps: usize) -> Shape {
        let random_step = |dice: &mut SmallRng, step: usize| {
            let parent = (step > 0 && dice.random_bool(0.5)).then(|| bit(dice.random_range(0..step)));
            let mut accesses = vec![Access { needs: parent.into_iter().collect(), keyed: dice.random_bool(0.9) }];
            if dice.random_bool(0.3) {
                accesses.insert(0, Access { needs: vec![bit(dice.random_range(0..steps))], keyed: true });
            }
            StepShape { accesses, reads: parent.unwrap_or(0) }
        };
        let filters = (0..dice.random_range(0..3))
            .map(|_| bit(dice.random_range(0..steps)) | bit(dice.random_range(0..steps)))
            .collect();
        Shape { steps: (0..steps).map(|step| random_step(dice, step)).collect(), filters }
    }

    fn random_sample(dice: &mut SmallRng, steps: usize) -> Sampled {
        let mut sampled = Sampled::new(steps);
        (0..dice.random_range(0..100)).for_each(|_| sampled.add(dice.random()));
        sampled
    }

    fn random_model<'a>(dice: &mut SmallRng, shape: &'a Shape, sampled: &'a Sampled) -> Model<'a> {
        let mut estimates = |count: usize| -> Vec<Estimate> {
            let one = |_| Estimate {
                match_rate: dice.random(),
                fan_out: dice.random_range(1.0..4.0),
                cost_ns: dice.random_range(1.0..50.0),
            };
            (0..count).map(one).collect()
        };
        let filters = estimates(shape.filters.len());
        let estimates = shape.steps.iter().map(|step| estimates(step.accesses.len())).collect();
        let correlation = Correlation { sampled, covered: shape.all() };
        Model { shape, estimates, filters, match_ns: 2.0, correlation, terms: CostTerms::Both }
    }

    fn all_orders(shape: &Shape, prefix: Vec<usize>) -> Vec<Vec<usize>> {
        if prefix.len() == shape.steps.len() {
            return vec![prefix];
        }
        let bound = crate::stats::set_of(prefix.iter().copied());
        members(shape.candidates(bound)).flat_map(|step| all_orders(shape, [&prefix[..], &[step]].concat())).collect()
    }

    #[test]
    fn the_search_equals_brute_force() {
        for seed in 0..400 {
            let mut dice = SmallRng::seed_from_u64(seed);
            let shape = random_shape(&mut dice, 1 + seed as usize % 6);
            let sampled = random_sample(&mut dice, shape.steps.len());
            let model = random_model(&mut dice, &shape, &sampled);
            let orders = all_orders(&shape, Vec::new());
            let least = orders.iter().map(|order| model.cost(order)).fold(f64::INFINITY, f64::min);
            let found = cheapest(&model);
            assert!(orders.contains(&found), "seed {seed}");
            assert!(model.cost(&found) <= least * (1.0 + 1e-12), "seed {seed}");
        }
    }

    #[test]
    fn the_fallback_is_near_the_optimum_on_average() {
        let ratios = (0..100).map(|seed| {
            let mut dice = SmallRng::seed_from_u64(seed);
            let (shape, sampled) = (random_shape(&mut dice, 8), random_sample(&mut dice, 8));
            let model = random_model(&mut dice, &shape, &sampled);
            model.cost(&heuristic(&model)) / model.cost(&cheapest(&model))
        });
        let mean = ratios.sum::<f64>() / 100.0;
        assert!(mean < 1.15, "{mean}");
    }

    #[test]
    fn the_fallback_orders_63_steps_as_the_graph_allows() {
        for seed in 0..10 {
            let mut dice = SmallRng::seed_from_u64(seed);
            let (shape, sampled) = (random_shape(&mut dice, 63), random_sample(&mut dice, 63));
            let mut bound = 0;
            for step in cheapest(&random_model(&mut dice, &shape, &sampled)) {
                assert_ne!(shape.candidates(bound) & bit(step), 0, "seed {seed}");
                bound |= bit(step);
            }
            assert_eq!(bound, shape.all());
        }
    }

    /// Each step has the steps that it reads its key from, its match rate and its fan-out.
    fn with_model(steps: &[(StepSet, f64, f64)], check: impl Fn(&Model)) {
        let step = |&(reads, ..): &(StepSet, f64, f64)| StepShape {
            accesses: vec![Access { needs: members(reads).map(bit).collect(), keyed: true }],
            reads,
        };
        let estimate = |&(_, match_rate, fan_out): &_| vec![Estimate { match_rate, fan_out, cost_ns: 10.0 }];
        check(&Model {
            shape: &Shape { steps: steps.iter().map(step).collect(), filters: Vec::new() },
            estimates: steps.iter().map(estimate).collect(),
            filters: Vec::new(),
            match_ns: 0.0,
            correlation: Correlation { sampled: &Sampled::new(0), covered: 0 },
            terms: CostTerms::Both,
        });
    }

    #[test]
    fn a_step_keyed_on_a_match_pays_for_its_fan_out() {
        with_model(&[(0, 0.5, 6.0), (bit(0), 1.0, 1.0), (0, 1.0, 1.0)], |model| {
            assert_eq!(model.cost(&[0, 1, 2]), 10.0 + 30.0 + 30.0);
            assert_eq!(model.cost(&[0, 2, 1]), 10.0 + 5.0 + 30.0);
            assert_eq!(model.lookups(&[0, 2, 1]), 4.5);
        });
    }

    #[test]
    fn a_long_chain_is_searched_exactly() {
        // The second arm passes every row at first, and nearly none two steps on.
        let reads = |step: usize| if step.is_multiple_of(20) { 0 } else { bit(step - 1) };
        let rate = |step| if step < 20 { 0.95 } else { [1.0, 0.01][usize::from(step == 22)] };
        let steps: Vec<_> = (0..40).map(|step| (reads(step), rate(step), 1.0)).collect();
        with_model(&steps, |model| assert_eq!(cheapest(model)[..3], [20, 21, 22]));
    }
}
