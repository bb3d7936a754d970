//! Random timed queries, and their batch answers by nested loops.

use std::collections::BTreeMap;

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

pub const DELAY: i64 = 6;
/// Every real row's time is below this.
pub const SPAN: i64 = 90;

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub id: i64,
    pub k: i64,
    pub ts: i64,
    pub window: i64,
}

/// Rows in an order that is wrong by up to the delay. With few keys, their lists are long.
pub fn rows(dice: &mut SmallRng, most: i64) -> Vec<Row> {
    let (keys, count) = (*[1, 2, 5].choose(dice).unwrap(), dice.random_range(most / 3..most));
    let row = |id| Row {
        id,
        k: dice.random_range(0..keys),
        ts: DELAY + id * (SPAN - DELAY) / count - dice.random_range(0..=DELAY),
        window: 0,
    };
    (0..count).map(row).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    Mark,
}

#[derive(Clone, Copy, Debug)]
pub enum Link {
    Between(i64, i64),
    Within(i64),
    AsOf,
    SameWindow,
    SameStart,
    /// No bound is written, and both sides have this ttl.
    Ttl(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub counts_rows: bool,
    pub slide: i64,
    pub size: i64,
    pub offset: i64,
}

impl Windows {
    pub fn random(dice: &mut SmallRng, counts_rows: bool) -> Self {
        let slide = dice.random_range(2..8);
        let size = if dice.random_bool(0.3) { slide } else { dice.random_range(1..14) };
        Self { counts_rows, slide, size, offset: if counts_rows { 0 } else { dice.random_range(-3..4) } }
    }

    pub fn sql(self, input: &str) -> String {
        let Self { slide, size, offset, .. } = self;
        let (origin, seconds) = (super::time(offset), |n| format!("INTERVAL '{n}' SECOND"));
        match (self.counts_rows, slide == size) {
            (true, true) => format!("TUMBLE_ROWS({input}, {size})"),
            (true, false) => format!("HOP_ROWS({input}, {slide}, {size})"),
            (false, true) => format!("TUMBLE({input}, ts, {}, TIMESTAMP '{origin}')", seconds(size)),
            (false, false) => format!("HOP({input}, ts, {}, {}, TIMESTAMP '{origin}')", seconds(slide), seconds(size)),
        }
    }

    fn start(self, window: i64) -> i64 {
        self.offset + window * self.slide
    }

    fn of(self, position: i64) -> impl Iterator<Item = i64> {
        (if self.counts_rows { 0 } else { -20 }..100)
            .filter(move |&window| (0..self.size).contains(&(position - self.start(window))))
    }

    fn spread(self, rows: &[Row]) -> Vec<Row> {
        let mut rows = rows.to_vec();
        rows.sort_by_key(|row| row.ts);
        let spread = |(number, row): (i64, Row)| {
            self.of(if self.counts_rows { number } else { row.ts }).map(move |window| Row { window, ..row })
        };
        (0..).zip(rows).flat_map(spread).collect()
    }
}

#[derive(Debug)]
pub struct Join {
    pub kind: Kind,
    pub link: Link,
    pub parent: usize,
    pub is_keyed: bool,
    /// Whether a match must also have an id that three does not divide.
    pub is_picky: bool,
}

/// Input 0, and then each other joined to an earlier one. They are called `s0`, `s1` and so on.
#[derive(Debug)]
pub struct Query {
    pub joins: Vec<Join>,
    /// By input.
    pub windows: Vec<Option<Windows>>,
    /// Windows over the result, by this input's time, in which its rows are counted.
    pub grouped: Option<(usize, Windows)>,
    /// Whether the result's rows are counted by the first input's window instead.
    pub is_grouped_by_window: bool,
}

type Tuple = Vec<Option<Row>>;

impl Query {
    pub fn inputs(&self) -> usize {
        self.joins.len() + 1
    }

    pub fn is_versioned(&self, input: usize) -> bool {
        input > 0 && matches!(self.joins[input - 1].link, Link::AsOf)
    }

    fn is_shown(&self, input: usize) -> bool {
        input == 0 || !matches!(self.joins[input - 1].kind, Kind::Semi | Kind::Anti)
    }

    fn is_mark(&self, input: usize) -> bool {
        input > 0 && self.joins[input - 1].kind == Kind::Mark
    }

    pub fn sql(&self) -> String {
        let table =
            |input: usize| self.windows[input].map_or(format!("s{input}"), |windows| windows.sql(&format!("s{input}")));
        let (mut from, mut tests, mut shown) =
            (format!("{} t0", table(0)), vec!["true".to_owned()], vec!["t0.id AS c0".to_owned()]);
        for (input, join) in (1..).zip(&self.joins) {
            let (own, parent) = (format!("t{input}"), format!("t{}", join.parent));
            let mut on =
                vec![if join.is_keyed { format!("{own}.k = {parent}.k") } else { format!("{parent}.id IS NOT NULL") }];
            on.extend(join.is_picky.then(|| format!("{own}.id % 3 <> 0")));
            let mut named = format!("{} {own}", table(input));
            match join.link {
                Link::Between(least, most) if most % 2 == 0 => on.push(format!("{own}.ts BETWEEN {parent}.ts + INTERVAL '{least}' SECOND AND {parent}.ts + INTERVAL '{most}' SECOND")),
                Link::Between(least, most) => on.push(format!("{own}.ts - {parent}.ts < INTERVAL '{}' SECOND AND {parent}.ts <= {own}.ts - INTERVAL '{least}' SECOND", most + 1)),
                Link::Within(span) => named += &format!(" WITHIN {span} SECONDS"),
                Link::AsOf => named = format!("s{input} FOR SYSTEM_TIME AS OF {parent}.ts AS {own}"),
                Link::SameWindow => on.push(format!("{own}.window_id = {parent}.window_id")),
                Link::SameStart => on.push(format!("{own}.window_start = {parent}.window_start")),
                Link::Ttl(_) => {}
            }
            let (on, kind) = (on.join(" AND "), format!("{:?}", join.kind).to_uppercase());
            let exists = format!("EXISTS (SELECT 1 FROM {named} WHERE {on})");
            match join.kind {
                Kind::Semi => tests.push(exists),
                Kind::Anti => tests.push(format!("NOT {exists}")),
                Kind::Mark => shown.push(format!("{exists} AS c{input}")),
                _ => {
                    from += &format!(" {kind} JOIN {named} ON {on}");
                    shown.push(format!("{own}.id AS c{input}"));
                }
            }
        }
        shown.extend(self.windows[0].map(|_| "t0.window_id AS w".to_owned()));
        shown.extend(self.grouped.map(|(input, _)| format!("t{input}.ts")));
        let joined = format!("SELECT {} FROM {from} WHERE {}", shown.join(", "), tests.join(" AND "));
        let totals = "count(*), sum(c0), min(c0)";
        match self.grouped {
            Some((_, windows)) => {
                format!("SELECT window_id, {totals} FROM {} GROUP BY window_id", windows.sql(&format!("({joined})")))
            }
            None if self.is_grouped_by_window => format!("SELECT w, {totals} FROM ({joined}) GROUP BY w"),
            None => joined,
        }
    }

    fn matches(&self, input: usize, all: &[Row], row: Row, parent: Row) -> bool {
        let (join, gap) = (&self.joins[input - 1], row.ts - parent.ts);
        let start = |input: usize, row: Row| self.windows[input].unwrap().start(row.window);
        (!join.is_keyed || row.k == parent.k)
            && (!join.is_picky || row.id % 3 != 0)
            && match join.link {
                Link::Between(least, most) => (least..=most).contains(&gap),
                Link::Within(span) | Link::Ttl(span) => gap.abs() <= span,
                Link::AsOf => {
                    let versions = all.iter().filter(|other| other.k == row.k && other.ts <= parent.ts);
                    versions.max_by_key(|other| other.ts).is_some_and(|held| held.id == row.id)
                }
                Link::SameWindow => row.window == parent.window,
                Link::SameStart => start(input, row) == start(join.parent, parent),
            }
    }

    /// Sorted, as plait prints them.
    pub fn answer(&self, data: &[Vec<Row>]) -> Vec<String> {
        let rows_of =
            |input: usize| self.windows[input].map_or(data[input].clone(), |windows| windows.spread(&data[input]));
        let mut tuples: Vec<Tuple> = rows_of(0).into_iter().map(|row| vec![Some(row)]).collect();
        for (input, join) in (1..).zip(&self.joins) {
            let (rows, mut joined) = (rows_of(input), Vec::new());
            let is_match = |tuple: &Tuple, row: Row| {
                tuple[join.parent].is_some_and(|parent| self.matches(input, &rows, row, parent))
            };
            for tuple in &tuples {
                let found: Vec<Option<Row>> =
                    rows.iter().copied().filter(|&row| is_match(tuple, row)).map(Some).collect();
                let parts = match (join.kind, found.first()) {
                    (Kind::Inner | Kind::Semi, None) | (Kind::Anti, Some(_)) => Vec::new(),
                    (_, None) => vec![None],
                    (Kind::Semi | Kind::Mark, Some(&first)) => vec![first],
                    _ => found,
                };
                joined.extend(parts.into_iter().map(|part| [&tuple[..], &[part]].concat()));
            }
            let unmatched =
                rows.iter().filter(|&&row| join.kind == Kind::Full && !tuples.iter().any(|tuple| is_match(tuple, row)));
            joined.extend(unmatched.map(|&row| [vec![None; input], vec![Some(row)]].concat()));
            tuples = joined;
        }
        let mut lines = self.lines(&tuples);
        lines.sort();
        lines
    }

    fn lines(&self, tuples: &[Tuple]) -> Vec<String> {
        let text = |value: Option<i64>| value.map_or("NULL".to_owned(), |value| value.to_string());
        let mut groups: BTreeMap<Option<i64>, Vec<Option<i64>>> = BTreeMap::new();
        for tuple in tuples {
            let windows: Vec<Option<i64>> = match self.grouped {
                Some((input, windows)) => {
                    tuple[input].into_iter().flat_map(|row| windows.of(row.ts)).map(Some).collect()
                }
                None => vec![tuple[0].map(|row| row.window)],
            };
            windows.into_iter().for_each(|window| groups.entry(window).or_default().push(tuple[0].map(|row| row.id)));
        }
        let total = |(window, ids): (Option<i64>, Vec<Option<i64>>)| {
            let known = || ids.iter().flatten().copied();
            [window, Some(ids.len() as i64), known().reduce(|a, b| a + b), known().min()].map(text).join("|")
        };
        let line = |tuple: &Tuple| {
            let part = |input: usize| {
                if self.is_mark(input) {
                    tuple[input].is_some().to_string()
                } else {
                    text(tuple[input].map(|row| row.id))
                }
            };
            let window = self.windows[0].map(|_| text(tuple[0].map(|row| row.window)));
            (0..self.inputs())
                .filter(|&input| self.is_shown(input))
                .map(part)
                .chain(window)
                .collect::<Vec<_>>()
                .join("|")
        };
        if self.grouped.is_some() || self.is_grouped_by_window {
            groups.into_iter().map(total).collect()
        } else {
            tuples.iter().map(line).collect()
        }
    }
}
