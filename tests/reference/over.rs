//! Random window functions, computed afresh for each row.

use std::collections::BTreeSet;

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::stages::{Number, Stage, Triple, groups, stage};

type OfPlace = (&'static str, fn(&[Triple], usize) -> Number);
type OfFrame = (&'static str, fn(&[Number]) -> Number);

fn before(rows: &[Triple], at: usize) -> usize {
    rows.iter().filter(|row| row[1] < rows[at][1]).count()
}

/// They are ordered by `q` alone.
const RANKS: [OfPlace; 4] = [
    ("rank() OVER w", |rows, at| Some(before(rows, at) as i64 + 1)),
    ("dense_rank() OVER w", |rows, at| Some(BTreeSet::from_iter(rows[..=at].iter().map(|row| row[1])).len() as i64)),
    ("percent_rank() OVER w * (count(*) OVER (PARTITION BY p) - 1)", |rows, at| Some(before(rows, at) as i64)),
    ("cume_dist() OVER w * count(*) OVER (PARTITION BY p)", |rows, at| {
        Some(rows.iter().filter(|row| row[1] <= rows[at][1]).count() as i64)
    }),
];

const OF_PLACES: [OfPlace; 6] = [
    ("row_number() OVER w", |_, at| Some(at as i64 + 1)),
    ("ntile(3) OVER w", |rows, at| (1..=3).flat_map(|part| vec![part; (rows.len() + 3 - part as usize) / 3]).nth(at)),
    ("lag(r) OVER w", |rows, at| rows[at.checked_sub(1)?][2]),
    ("lead(r, 2, q) OVER w", |rows, at| rows.get(at + 2).map_or(rows[at][1], |row| row[2])),
    ("lag(r) IGNORE NULLS OVER w", |rows, at| rows[..at].iter().rev().find_map(|row| row[2])),
    ("lead(r) IGNORE NULLS OVER w", |rows, at| rows[at + 1..].iter().find_map(|row| row[2])),
];

/// The first six do not depend on the order of rows that tie.
const OF_FRAMES: [OfFrame; 10] = [
    ("sum(r)", |values| values.iter().flatten().copied().reduce(|a, b| a + b)),
    ("count(*)", |values| Some(values.len() as i64)),
    ("min(r)", |values| values.iter().flatten().copied().min()),
    ("max(r) FILTER (WHERE r <> 2)", |values| values.iter().flatten().copied().filter(|&r| r != 2).max()),
    ("count(DISTINCT r)", |values| Some(BTreeSet::from_iter(values.iter().flatten()).len() as i64)),
    ("arg_max(r, r % 2 * 1000 + r)", |values| values.iter().flatten().copied().max_by_key(|r| r % 2 * 1000 + r)),
    ("first_value(r)", |values| *values.first()?),
    ("last_value(r)", |values| *values.last()?),
    ("nth_value(r, 2)", |values| *values.get(1)?),
    ("last_value(r) IGNORE NULLS", |values| values.iter().flatten().next_back().copied()),
];

fn edge(offset: Option<i64>, unbounded: &str) -> String {
    match offset {
        None => format!("UNBOUNDED {unbounded}"),
        Some(0) => "CURRENT ROW".into(),
        Some(offset) => format!("{} {}", offset.abs(), if offset < 0 { "PRECEDING" } else { "FOLLOWING" }),
    }
}

fn for_each_row(
    call: &str,
    window: &str,
    most: Option<i64>,
    value: impl Fn(&[Triple], usize) -> Number + 'static,
) -> Stage {
    let qualify = most.map(|most| format!("QUALIFY {call} <= {most}")).unwrap_or_default();
    stage(
        format!("SELECT p, q, {call} FROM s WINDOW w AS (PARTITION BY p ORDER BY {window}) {qualify}"),
        move |rows, _| {
            let of_group = |rows: Vec<Triple>| {
                (0..rows.len()).map(|at| [rows[at][0], rows[at][1], value(&rows, at)]).collect::<Vec<_>>()
            };
            groups(rows).into_iter().flat_map(of_group).filter(|row| most.is_none() || row[2] <= most).collect()
        },
    )
}

pub(super) fn window_function(dice: &mut SmallRng) -> Stage {
    let (by_q, by_both) = ("q NULLS FIRST", "q NULLS FIRST, r NULLS FIRST");
    let [start, end] = [(); 2].map(|()| dice.random_bool(0.7).then(|| dice.random_range(-2..=2_i64)));
    let [start, end] = if end.is_some() && start > end { [end, start] } else { [start, end] };
    let frame = format!("BETWEEN {} AND {}", edge(start, "PRECEDING"), edge(end, "FOLLOWING"));
    match dice.random_range(0..7) {
        0 => {
            let (call, value) = *RANKS.choose(dice).unwrap();
            for_each_row(call, by_q, None, value)
        }
        1 => {
            let (call, value) = *RANKS[..2].choose(dice).unwrap();
            for_each_row(call, by_q, Some(2), value)
        }
        2 => {
            let (call, value) = *OF_PLACES.choose(dice).unwrap();
            for_each_row(call, by_both, None, value)
        }
        3 | 4 => {
            let (call, value) = *OF_FRAMES.choose(dice).unwrap();
            for_each_row(&format!("{call} OVER w"), &format!("{by_both} ROWS {frame}"), None, move |rows, at| {
                let is_within =
                    |offset: i64| start.is_none_or(|start| offset >= start) && end.is_none_or(|end| offset <= end);
                value(
                    &(0..rows.len())
                        .filter(|&other| is_within(other as i64 - at as i64))
                        .map(|other| rows[other][2])
                        .collect::<Vec<_>>(),
                )
            })
        }
        _ => {
            let (call, value) = *OF_FRAMES[..6].choose(dice).unwrap();
            for_each_row(&format!("{call} OVER w"), &format!("{by_q} RANGE {frame}"), None, move |rows, at| {
                let bound = |offset: i64| rows[at][1].map(|q| q + offset);
                let is_within = |row: &&Triple| {
                    start.is_none_or(|start| row[1] >= bound(start)) && end.is_none_or(|end| row[1] <= bound(end))
                };
                value(&rows.iter().filter(is_within).map(|row| row[2]).collect::<Vec<_>>())
            })
        }
    }
}
