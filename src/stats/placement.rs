//! Places the conditions of a filter on the nodes that its rows pass.
//!
//! The rule is that of Srivastava, Munagala and Widom, "Operator Placement for In-Network Stream Query Processing". A link
//! counts as one more condition: it costs the sending of a row, and its pass rate is the factor by which costs shrink on
//! the next node.

use super::Estimate;

/// For each condition, how many of the `links` a row crosses before it. Conditions cost what they do on the first node.
pub fn place(conditions: &[Estimate], links: &[Estimate]) -> Vec<usize> {
    // Each with the number of links up to its end.
    let (mut merged, mut shrunk) = (Vec::<(Estimate, usize)>::new(), 1.0);
    for (link, crossed) in links.iter().zip(1..) {
        let mut link = Estimate { ns: link.ns / shrunk, ..*link };
        shrunk *= link.pass_rate;
        // Where the ranks of two links are inverted, the node between them runs nothing.
        while let Some((earlier, _)) = merged.pop_if(|(earlier, _)| earlier.rank() >= link.rank()) {
            link = Estimate {
                ns: earlier.ns + earlier.pass_rate * link.ns,
                pass_rate: earlier.pass_rate * link.pass_rate,
            };
        }
        merged.push((link, crossed));
    }
    let place = |condition: &Estimate| {
        merged.iter().rfind(|(link, _)| link.rank() < condition.rank()).map_or(0, |(_, crossed)| *crossed)
    };
    conditions.iter().map(place).collect()
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// The cost of a row that enters, with each node's conditions in their cheapest order.
    fn cost(conditions: &[Estimate], links: &[Estimate], places: &[usize]) -> f64 {
        fn cheapest(left: &[Estimate]) -> f64 {
            let starting_with = |first: usize| {
                left[first].ns + left[first].pass_rate * cheapest(&[&left[..first], &left[first + 1..]].concat())
            };
            (0..left.len()).map(starting_with).min_by(f64::total_cmp).unwrap_or(0.0)
        }
        let (mut total, mut rows, mut speed) = (0.0, 1.0, 1.0);
        for node in 0..=links.len() {
            let own: Vec<Estimate> =
                conditions.iter().zip(places).filter(|(_, place)| **place == node).map(|(own, _)| *own).collect();
            total += rows * speed * cheapest(&own);
            rows *= own.iter().map(|condition| condition.pass_rate).product::<f64>();
            if let Some(link) = links.get(node) {
                (total, speed) = (total + rows * link.ns, speed * link.pass_rate);
            }
        }
        total
    }

    #[test]
    fn a_condition_can_belong_before_a_link_that_costs_less_than_its_rank() {
        let conditions = [(0.8, 10.0), (0.6, 3.0), (0.5, 1.0)].map(|(pass_rate, ns)| Estimate { ns, pass_rate });
        let link = [Estimate { ns: 15.0, pass_rate: 0.8 }];
        assert_eq!(place(&conditions, &link), [0, 0, 0]);
        assert!((cost(&conditions, &link, &[0, 0, 0]) - 9.1).abs() < 1e-9);
        assert!((cost(&conditions, &link, &[1, 0, 0]) - 9.4).abs() < 1e-9);
    }

    #[test]
    fn no_placement_is_cheaper() {
        let (dice, mut past_the_first) = (&mut SmallRng::seed_from_u64(1), 0);
        for _ in 0..1000 {
            let mut estimates = |count: usize, most_ns: f64, most_rate: f64| -> Vec<Estimate> {
                let estimate = |_| Estimate {
                    ns: dice.random_range(0.0..most_ns),
                    pass_rate: dice.random_range(0.01..1.3_f64).min(most_rate),
                };
                (0..count).map(estimate).collect()
            };
            // A node may be slower than the one before it.
            let (conditions, links) = (estimates(4, 50.0, 1.0), estimates(3, 20.0, 1.3));
            let (places, all) =
                (place(&conditions, &links), (0..256).map(|code: usize| [0, 2, 4, 6].map(|shift| code >> shift & 3)));
            let best = all.map(|places| cost(&conditions, &links, &places)).fold(f64::INFINITY, f64::min);
            assert!(cost(&conditions, &links, &places) <= best + 1e-9, "{conditions:?} {links:?}");
            past_the_first += usize::from(places.iter().any(|&place| place > 0));
        }
        assert!((300..1000).contains(&past_the_first));
    }
}
