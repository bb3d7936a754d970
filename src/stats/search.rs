//! Searches for the cheapest probe order.
//!
//! The cost of the remaining steps depends only on which steps are bound, so the search memoises
//! on that set. Above [`MAX_EXACT_STEPS`] it orders by rank and then swaps neighbours.

use super::model::{Model, Price, StepSet, bit, members};

pub const MAX_EXACT_STEPS: usize = 11;
const SWAP_PASSES: usize = 4;

pub fn cheapest(model: &Model) -> Vec<usize> {
    match model.shape.steps.len() <= MAX_EXACT_STEPS {
        true => exact(model),
        false => heuristic(model),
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

fn exact(model: &Model) -> Vec<usize> {
    let mut memo = vec![None; 1 << model.shape.steps.len()];
    model.shape.order_by(|bound, _| best_suffix(model, bound, &mut memo).next)
}

fn best_suffix(model: &Model, bound: StepSet, memo: &mut [Option<Suffix>]) -> Suffix {
    if let Some(known) = memo[bound as usize] {
        return known;
    }
    let mut best = Suffix { cost: 0.0, next: None };
    for step in members(model.shape.candidates(bound)) {
        let price = model.price(bound, step);
        let cost = price.cost + price.growth * best_suffix(model, bound | bit(step), memo).cost;
        if best.next.is_none() || cost < best.cost {
            best = Suffix { cost, next: Some(step) };
        }
    }
    memo[bound as usize] = Some(best);
    best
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

    use super::super::model::{Access, Correlation, Estimate, Shape, StepShape};
    use super::*;
    use crate::catalog::CostTerms;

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

    fn random_model<'a>(dice: &mut SmallRng, shape: &'a Shape) -> Model<'a> {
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
        let correlation = (shape.steps.len() <= MAX_EXACT_STEPS && dice.random()).then(|| {
            let profile: Vec<f32> = (0..1 << shape.steps.len()).map(|_| dice.random_range(0.0..99.0)).collect();
            Correlation::new(&profile, shape.all())
        });
        Model { shape, estimates, filters, match_ns: 2.0, correlation, terms: CostTerms::Both }
    }

    fn all_orders(shape: &Shape, prefix: Vec<usize>) -> Vec<Vec<usize>> {
        if prefix.len() == shape.steps.len() {
            return vec![prefix];
        }
        let bound = prefix.iter().fold(0, |set, &step| set | bit(step));
        members(shape.candidates(bound)).flat_map(|step| all_orders(shape, [&prefix[..], &[step]].concat())).collect()
    }

    #[test]
    fn the_search_equals_brute_force() {
        for seed in 0..400 {
            let mut dice = SmallRng::seed_from_u64(seed);
            let shape = random_shape(&mut dice, 1 + seed as usize % 6);
            let model = random_model(&mut dice, &shape);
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
            let shape = random_shape(&mut dice, 8);
            let model = random_model(&mut dice, &shape);
            model.cost(&heuristic(&model)) / model.cost(&exact(&model))
        });
        let mean = ratios.sum::<f64>() / 100.0;
        assert!(mean < 1.15, "{mean}");
    }

    #[test]
    fn the_fallback_orders_63_steps_as_the_graph_allows() {
        for seed in 0..10 {
            let mut dice = SmallRng::seed_from_u64(seed);
            let shape = random_shape(&mut dice, 63);
            let mut bound = 0;
            for step in cheapest(&random_model(&mut dice, &shape)) {
                assert_ne!(shape.candidates(bound) & bit(step), 0, "seed {seed}");
                bound |= bit(step);
            }
            assert_eq!(bound, shape.all());
        }
    }

    #[test]
    fn a_step_keyed_on_a_match_pays_for_its_fan_out() {
        let step = |reads: StepSet| StepShape {
            accesses: vec![Access { needs: members(reads).map(bit).collect(), keyed: true }],
            reads,
        };
        let shape = Shape { steps: vec![step(0), step(bit(0)), step(0)], filters: Vec::new() };
        let estimate = |match_rate, fan_out| vec![Estimate { match_rate, fan_out, cost_ns: 10.0 }];
        let model = Model {
            shape: &shape,
            estimates: vec![estimate(0.5, 6.0), estimate(1.0, 1.0), estimate(1.0, 1.0)],
            filters: Vec::new(),
            match_ns: 0.0,
            correlation: None,
            terms: CostTerms::Both,
        };
        assert_eq!(model.cost(&[0, 1, 2]), 10.0 + 30.0 + 30.0);
        assert_eq!(model.cost(&[0, 2, 1]), 10.0 + 5.0 + 30.0);
    }
}
