//! Random chains of window functions, ordered aggregates, grouping sets, UNNEST and the rarer joins, over random joins.
//!
//! Each stage takes and gives three whole numbers, `p`, `q` and `r`, so that any can follow any other.

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::Tables;
use super::domain::{Datum, Domain};
use super::over::window_function;
use super::query::{Generator, Query, View};

pub(super) type Number = Option<i64>;
pub(super) type Triple = [Number; 3];
type Apply = Box<dyn Fn(Vec<Triple>, Vec<Triple>) -> Vec<Triple>>;

/// Its SQL reads the rows so far as `s`, and may read other rows as `o`.
pub(super) struct Stage(String, Apply);

pub(super) fn stage(
    sql: impl Into<String>,
    apply: impl Fn(Vec<Triple>, Vec<Triple>) -> Vec<Triple> + 'static,
) -> Stage {
    Stage(sql.into(), Box::new(apply))
}

/// By `p`. Each is in the order of `q` and then `r`, with NULLs first.
pub(super) fn groups(mut rows: Vec<Triple>) -> Vec<Vec<Triple>> {
    rows.sort_unstable();
    rows.chunk_by(|a, b| a[0] == b[0]).map(<[Triple]>::to_vec).collect()
}

fn equal(a: Number, b: Number) -> bool {
    a.is_some() && a == b
}

fn known(rows: &[Triple], column: usize) -> Vec<i64> {
    let mut values: Vec<i64> = rows.iter().filter_map(|row| row[column]).collect();
    values.sort_unstable();
    values
}

fn ordered_aggregates(dice: &mut SmallRng) -> Stage {
    type Aggregate = (&'static str, fn(&[Triple]) -> Number);
    let aggregates: [Aggregate; 12] = [
        ("first(r ORDER BY q NULLS FIRST, r NULLS FIRST)", |rows| rows[0][2]),
        ("last(r ORDER BY q NULLS FIRST, r NULLS FIRST)", |rows| rows[rows.len() - 1][2]),
        ("arg_max(r, q * 1000 + r)", |rows| rows.iter().rfind(|row| row[1].and(row[2]).is_some())?[2]),
        ("arg_min(r, q * 1000 + r)", |rows| rows.iter().find(|row| row[1].and(row[2]).is_some())?[2]),
        ("percentile_disc(0.5) WITHIN GROUP (ORDER BY r)", |rows| {
            known(rows, 2).get(known(rows, 2).len().checked_sub(1)? / 2).copied()
        }),
        ("2 * median(q)", |rows| {
            let values = known(rows, 1);
            Some(values.get(values.len() / 2)? + values[(values.len() - 1) / 2])
        }),
        ("mode() WITHIN GROUP (ORDER BY q)", |rows| {
            known(rows, 1).chunk_by(i64::eq).rev().max_by_key(|run| run.len()).map(|run| run[0])
        }),
        ("approx_distinct(q % 4)", |rows| {
            Some(known(rows, 1).iter().map(|q| q % 4).collect::<std::collections::BTreeSet<_>>().len() as i64)
        }),
        ("(array_agg(DISTINCT q ORDER BY q DESC) FILTER (WHERE q IS NOT NULL))[2]", |rows| {
            known(rows, 1).chunk_by(i64::eq).rev().nth(1).map(|run| run[0])
        }),
        ("length(string_agg(r::TEXT, ', '))", |rows| {
            known(rows, 2).iter().map(|r| r.to_string().len() as i64).reduce(|a, b| a + 2 + b)
        }),
        ("jsonb_agg(r ORDER BY q NULLS FIRST, r NULLS FIRST) ->> 1", |rows| rows.get(1)?[2]),
        ("jsonb_object_agg(coalesce(q, -1), r ORDER BY r NULLS FIRST) ->> '1'", |rows| {
            rows.iter().rfind(|row| row[1] == Some(1))?[2]
        }),
    ];
    let [(q, of_q), (r, of_r)] = [(); 2].map(|()| *aggregates.choose(dice).unwrap());
    stage(format!("SELECT p, {q}, {r} FROM s GROUP BY p"), move |rows, _| {
        groups(rows).iter().map(|group| [group[0][0], of_q(group), of_r(group)]).collect()
    })
}

fn grouping_sets(dice: &mut SmallRng) -> Stage {
    let forms: [(&str, &'static [i64]); 4] = [
        ("ROLLUP (p, q)", &[0, 1, 3]),
        ("CUBE (p, q)", &[0, 1, 2, 3]),
        ("GROUPING SETS (p, q, (), ())", &[1, 2, 3, 3]),
        ("p, ROLLUP (q)", &[0, 1]),
    ];
    let (sets, levels) = *forms.choose(dice).unwrap();
    stage(
        format!("SELECT p, q, grouping(p, q) + 4 * count(*) + coalesce(max(r), 0) FROM s GROUP BY {sets}"),
        move |rows, _| {
            let of_level = |&level: &i64| {
                let mut masked: Vec<Triple> = rows
                    .iter()
                    .map(|&[p, q, r]| [p.filter(|_| level & 2 == 0), q.filter(|_| level & 1 == 0), r])
                    .collect();
                masked.sort_unstable();
                let total = |group: &[Triple]| {
                    [
                        group[0][0],
                        group[0][1],
                        Some(level + 4 * group.len() as i64 + known(group, 2).pop().unwrap_or(0)),
                    ]
                };
                let none = (level == 3 && rows.is_empty()).then_some([None, None, Some(3)]);
                masked.chunk_by(|a, b| a[..2] == b[..2]).map(total).chain(none).collect::<Vec<_>>()
            };
            levels.iter().flat_map(of_level).collect()
        },
    )
}

/// Gives `[p, q, found]` for each thing that a row finds, or one with NULL if it `pads` and finds none.
fn finding(sql: String, pads: bool, find: impl Fn(Triple, &[Triple]) -> Vec<Number> + 'static) -> Stage {
    stage(sql, move |rows, others| {
        let of_row = |row: Triple| {
            let found = Some(find(row, &others)).filter(|found| !found.is_empty() || !pads).unwrap_or(vec![None]);
            found.into_iter().map(move |found| [row[0], row[1], found])
        };
        rows.into_iter().flat_map(of_row).collect()
    })
}

fn lateral(dice: &mut SmallRng) -> Stage {
    let pads = dice.random();
    type Find = fn(Triple, &[Triple]) -> Vec<Number>;
    let (table, find): (&str, Find) = match dice.random_range(0..6) {
        0 => ("generate_series(s.q % 3, s.r % 3)", |[_, q, r], _| {
            q.zip(r).into_iter().flat_map(|(q, r)| q % 3..=r % 3).map(Some).collect()
        }),
        1 => ("unnest(array_remove(ARRAY[s.p, s.r], NULL))", |[p, _, r], _| {
            [p, r].into_iter().filter(Option::is_some).collect()
        }),
        2 => ("(SELECT r FROM o WHERE o.p = s.p ORDER BY r DESC NULLS LAST LIMIT 2)", |row, others| {
            let mut found: Vec<Number> =
                others.iter().filter(|other| equal(other[0], row[0])).map(|other| other[2]).collect();
            found.sort_unstable();
            found.into_iter().rev().take(2).collect()
        }),
        3 => ("(SELECT count(*) FROM o WHERE o.q < s.q HAVING count(*) <> 1)", |row, others| {
            let count = others.iter().filter(|other| other[1].is_some() && other[1] < row[1]).count();
            (count != 1).then_some(Some(count as i64)).into_iter().collect()
        }),
        4 => ("(SELECT dense_rank() OVER (ORDER BY o.r NULLS FIRST) + s.r FROM o WHERE o.p = s.p)", |row, others| {
            let found: Vec<Number> =
                others.iter().filter(|other| equal(other[0], row[0])).map(|other| other[2]).collect();
            let kinds = std::collections::BTreeSet::from_iter(&found);
            found.iter().map(|own| Some(row[2]? + kinds.range::<&Number, _>(..=own).count() as i64)).collect()
        }),
        _ => ("unnest(ARRAY(SELECT DISTINCT r FROM o WHERE o.q = s.q))", |row, others| {
            Vec::from_iter(
                others
                    .iter()
                    .filter(|other| equal(other[1], row[1]))
                    .map(|other| other[2])
                    .collect::<std::collections::BTreeSet<_>>(),
            )
        }),
    };
    finding(
        format!("SELECT s.p, s.q, x FROM s {} JOIN LATERAL {table} AS l(x) ON true", if pads { "LEFT" } else { "" }),
        pads,
        find,
    )
}

fn asof(dice: &mut SmallRng) -> Stage {
    let (pads, operator) = (dice.random(), *["<", "<=", ">", ">="].choose(dice).unwrap());
    let kind = if pads { "LEFT" } else { "" };
    let sql = format!(
        "SELECT s.p, s.q, v.r FROM s ASOF {kind} JOIN (SELECT p, q, max(r) AS r FROM o GROUP BY p, q) v ON v.p = s.p AND v.q {operator} s.q"
    );
    finding(sql, pads, move |row, others| {
        let sign = if operator.starts_with('<') { 1 } else { -1 };
        let distance = |other: &Triple| {
            Some(sign * (row[1]? - other[1]?)).filter(|&distance| distance > 0 || distance == 0 && operator.len() == 2)
        };
        let candidates = others
            .iter()
            .filter(|other| equal(other[0], row[0]))
            .filter_map(|other| Some((-distance(other)?, other[2])));
        candidates.max().map(|(_, r)| r).into_iter().collect()
    })
}

fn tests_of_rows(dice: &mut SmallRng) -> Stage {
    let may_equal = |a: Number, b: Number| a.is_none() || b.is_none() || a == b;
    match dice.random_range(0..5) {
        0 => finding("SELECT s.* FROM s SEMI JOIN o ON o.p = s.q".into(), false, |row, others| {
            others.iter().find(|other| equal(other[0], row[1])).map(|_| row[2]).into_iter().collect()
        }),
        1 => finding("SELECT s.* FROM o RIGHT ANTI JOIN s ON o.p = s.q".into(), false, |row, others| {
            others.iter().all(|other| !equal(other[0], row[1])).then_some(row[2]).into_iter().collect()
        }),
        2 => finding("SELECT p, q, ((p, r) IN (SELECT q, r FROM o))::INT FROM s".into(), false, move |row, others| {
            let is_found = others.iter().any(|other| equal(row[0], other[1]) && equal(row[2], other[2]));
            let may_be = others.iter().any(|other| may_equal(row[0], other[1]) && may_equal(row[2], other[2]));
            vec![(is_found || !may_be).then_some(i64::from(is_found))]
        }),
        3 => finding("SELECT * FROM s WHERE (p, r) NOT IN (SELECT q, r FROM o)".into(), false, move |row, others| {
            others
                .iter()
                .all(|other| !may_equal(row[0], other[1]) || !may_equal(row[2], other[2]))
                .then_some(row[2])
                .into_iter()
                .collect()
        }),
        _ => {
            let is_full = dice.random();
            let on = "o.p = s.p AND NOT EXISTS (SELECT 1 FROM o x WHERE x.q = s.q AND x.r < o.r)";
            stage(
                format!("SELECT s.p, s.q, o.r FROM s {} JOIN o ON {on}", if is_full { "FULL" } else { "LEFT" }),
                move |rows, others| {
                    let matches = |row: &Triple, other: &Triple| {
                        equal(other[0], row[0])
                            && !others.iter().any(|x| equal(x[1], row[1]) && x[2].is_some() && x[2] < other[2])
                    };
                    let mut joined = Vec::new();
                    for row in &rows {
                        joined.extend(
                            others.iter().filter(|other| matches(row, other)).map(|other| [row[0], row[1], other[2]]),
                        );
                        joined
                            .extend(others.iter().all(|other| !matches(row, other)).then_some([row[0], row[1], None]));
                    }
                    joined.extend(
                        others
                            .iter()
                            .filter(|other| is_full && !rows.iter().any(|row| matches(row, other)))
                            .map(|other| [None, None, other[2]]),
                    );
                    joined
                },
            )
        }
    }
}

fn windows_of_time(dice: &mut SmallRng) -> Stage {
    let timed = "(SELECT p, TIMESTAMP '1970-01-01' + (q + r) * INTERVAL '1' SECOND AS ts FROM s)";
    let edges = "p, extract(epoch FROM window_start), extract(epoch FROM window_end)";
    let time = |row: &Triple| Some(row[1]? + row[2]?);
    if dice.random() {
        return stage(
            format!("SELECT {edges} FROM CUMULATE({timed}, ts, INTERVAL '2' SECOND, INTERVAL '4' SECOND)"),
            move |rows, _| {
                let windows = |(p, time): (Number, i64)| {
                    [2, 4]
                        .map(|size| [p, Some(time - time.rem_euclid(4)), Some(time - time.rem_euclid(4) + size)])
                        .into_iter()
                        .filter(move |window| window[2] > Some(time))
                };
                rows.iter().filter_map(|row| Some((row[0], time(row)?))).flat_map(windows).collect()
            },
        );
    }
    stage(format!("SELECT {edges} FROM SESSION({timed}, ts, INTERVAL '1' SECOND, p)"), move |rows, _| {
        let of_key = |group: Vec<Triple>| {
            let mut times: Vec<i64> = group.iter().filter_map(time).collect();
            times.sort_unstable();
            times
                .chunk_by(|a, b| b - a <= 1)
                .flat_map(|run| vec![[group[0][0], Some(run[0]), Some(run[run.len() - 1] + 1)]; run.len()])
                .collect::<Vec<_>>()
        };
        groups(rows).into_iter().flat_map(of_key).collect()
    })
}

fn random_stage(dice: &mut SmallRng) -> Stage {
    match dice.random_range(0..16) {
        0..5 => window_function(dice),
        5 | 6 => ordered_aggregates(dice),
        7 => grouping_sets(dice),
        8 | 9 => lateral(dice),
        10 => asof(dice),
        11 | 12 => tests_of_rows(dice),
        13 => windows_of_time(dice),
        14 => stage(
            "SELECT p, x, n FROM (SELECT p, array_agg(r ORDER BY q NULLS FIRST, r NULLS FIRST) AS list FROM s GROUP BY p) g, unnest(list) WITH ORDINALITY AS u(x, n)",
            |rows, _| {
                groups(rows)
                    .into_iter()
                    .flat_map(|group| group.into_iter().zip(1..).map(|([p, _, r], n)| [p, r, Some(n)]))
                    .collect()
            },
        ),
        // It is named twice, and so is shared.
        _ => stage(
            "SELECT a.p, a.q, b.n FROM s a JOIN (SELECT r, count(*) AS n FROM s GROUP BY r) b ON b.r = a.p",
            |rows, _| {
                let count = |p: Number| {
                    Some(rows.iter().filter(|other| equal(other[2], p)).count() as i64).filter(|&count| count > 0)
                };
                rows.iter().filter_map(|row| Some([row[0], row[1], Some(count(row[0])?)])).collect()
            },
        ),
    }
}

impl Generator<'_> {
    /// The tables must be of whole numbers.
    pub fn staged_view(&mut self) -> View {
        let (mut query, other) = (self.select([0; 3], 3), std::rc::Rc::new(self.select([0; 3], 2)));
        let numbers = |query: &Query, tables: &Tables| -> Vec<Triple> {
            query.rows(tables).iter().map(|row| std::array::from_fn(|at| row[at].map(|datum| datum.number))).collect()
        };
        for _ in 0..self.dice.random_range(1..=3) {
            let (Stage(sql, apply), other) = (random_stage(self.dice), other.clone());
            let with = format!("WITH s AS ({}), o AS ({})", query.sql, other.sql);
            let sql =
                format!("{with} SELECT p::BIGINT AS p, q::BIGINT AS q, r::BIGINT AS r FROM ({sql}) AS stage(p, q, r)");
            query = Query::new(sql, move |tables| {
                let rows = apply(numbers(&query, tables), numbers(&other, tables));
                rows.into_iter().map(|row| row.map(|number| number.map(Datum::in_any_spelling)).to_vec()).collect()
            });
        }
        View { query, columns: ["p", "q", "r"].map(|name| (name, Domain::Integer)).to_vec() }
    }
}
