//! Two writers' scripts, and what every relation holds once each has got so far. All relations have the columns k and n.

use std::collections::BTreeMap;

use rand::Rng;
use rand::rngs::SmallRng;

pub const KEYS: i64 = 6;

pub const INPUTS: &str =
    "CREATE TABLE orders (id BIGINT PRIMARY KEY, k BIGINT, n BIGINT); CREATE TABLE ledger (k BIGINT, n BIGINT);
    CREATE TABLE rates (k BIGINT PRIMARY KEY, n BIGINT); CREATE STREAM events (k BIGINT);
    INSERT INTO orders VALUES (0, 0, 0); INSERT INTO rates VALUES (-1, 0)";
pub const TABLES: [&str; 3] = ["orders", "ledger", "rates"];
pub const VIEWS: [(&str, &str); 9] = [
    ("counted", "SELECT k, count(*) AS n FROM events GROUP BY k"),
    ("totals", "SELECT k, sum(n)::BIGINT AS n FROM orders GROUP BY k"),
    ("priced", "SELECT o.k, o.n + r.n AS n FROM orders o JOIN rates r ON r.k = o.k"),
    ("booked", "SELECT t.k, t.n + l.n AS n FROM totals t JOIN ledger l ON l.k = t.k"),
    ("padded", "SELECT r.k, coalesce(t.n, r.n) AS n FROM rates r LEFT JOIN totals t ON t.k = r.k"),
    (
        "diamond",
        "SELECT b.k, b.n + p.n + c.n AS n FROM booked b JOIN padded p ON p.k = b.k JOIN counted c ON c.k = b.k",
    ),
    ("apart", "SELECT k, max(n) AS n FROM ledger GROUP BY k"),
    ("ratios", "SELECT t.k, t.n / r.n AS n FROM totals t JOIN rates r ON r.k = t.k"),
    ("greatest", "SELECT k % 2 AS k, max(n) AS n FROM ratios GROUP BY 1"),
];

/// How many transactions each writer has committed.
pub type Steps = [usize; 2];
pub type Rows = Vec<(i64, i64)>;

/// The first writer's tables. Order 0 counts its steps.
#[derive(Clone)]
struct Sales {
    orders: BTreeMap<i64, (i64, i64)>,
    ledger: Rows,
}

/// The second writer's. The rate of -1 counts its steps.
#[derive(Clone)]
struct Market {
    rates: BTreeMap<i64, i64>,
    events: Rows,
}

pub struct Reference {
    pub scripts: [Vec<String>; 2],
    sales: Vec<Sales>,
    markets: Vec<Market>,
}

fn grouped(rows: &Rows, combine: fn(i64, i64) -> i64) -> Rows {
    let mut groups = BTreeMap::new();
    for &(k, n) in rows {
        groups.entry(k).and_modify(|total| *total = combine(*total, n)).or_insert(n);
    }
    groups.into_iter().collect()
}

fn joined(left: &Rows, right: &Rows, combine: fn(i64, i64) -> Option<i64>) -> Option<Rows> {
    let pairs =
        left.iter().flat_map(|left| right.iter().filter(|right| right.0 == left.0).map(move |right| (left, right)));
    pairs.map(|(left, right)| Some((left.0, combine(left.1, right.1)?))).collect()
}

impl Reference {
    pub fn new(dice: &mut SmallRng, steps: i64) -> Self {
        let mut sales = Sales { orders: BTreeMap::from([(0, (0, 0))]), ledger: Vec::new() };
        let mut market = Market { rates: BTreeMap::from([(-1, 0)]), events: Vec::new() };
        let mut own = Self { scripts: Default::default(), sales: vec![sales.clone()], markets: vec![market.clone()] };
        for step in 1..=steps {
            let [id, k, n, other] = [1..12, 0..KEYS, 0..3, 0..KEYS].map(|range| dice.random_range(range));
            let mut sql =
                format!("BEGIN; UPDATE orders SET n = {step} WHERE id = 0; DELETE FROM orders WHERE id = {id};");
            sales.orders.insert(0, (0, step));
            sales.orders.remove(&id);
            if dice.random_bool(0.75) {
                sql += &format!(
                    "INSERT INTO orders VALUES ({id}, {k}, {step}); INSERT INTO ledger VALUES ({other}, {n});"
                );
                sales.orders.insert(id, (k, step));
                sales.ledger.push((other, n));
            } else {
                sql += &format!("DELETE FROM ledger WHERE k = {other};");
                sales.ledger.retain(|row| row.0 != other);
            }
            own.scripts[0].push(sql + "COMMIT");
            own.sales.push(sales.clone());

            let rate = if dice.random_bool(0.15) { 0 } else { dice.random_range(1..5) };
            let mut sql = format!(
                "BEGIN; UPDATE rates SET n = {step} WHERE k = -1; DELETE FROM rates WHERE k = {other} OR n = 0;"
            );
            market.rates.insert(-1, step);
            market.rates.retain(|&k, n| k != other && *n != 0);
            if dice.random_bool(0.8) {
                sql += &format!("INSERT INTO rates VALUES ({other}, {rate}); INSERT INTO events VALUES ({k});");
                market.rates.insert(other, rate);
                market.events.push((k, 1));
            }
            own.scripts[1].push(sql + "COMMIT");
            own.markets.push(market.clone());
        }
        own
    }

    /// `None` while it has a row that divides by zero.
    pub fn rows(&self, name: &str, steps: Steps) -> Option<Rows> {
        let (sales, market) = (&self.sales[steps[0]], &self.markets[steps[1]]);
        let of = |name| self.rows(name, steps);
        match name {
            "orders" => Some(sales.orders.values().copied().collect()),
            "ledger" => Some(sales.ledger.clone()),
            "rates" => Some(market.rates.clone().into_iter().collect()),
            "counted" => Some(grouped(&market.events, |total, n| total + n)),
            "totals" => Some(grouped(&of("orders")?, |total, n| total + n)),
            "priced" => joined(&of("orders")?, &of("rates")?, i64::checked_add),
            "booked" => joined(&of("totals")?, &of("ledger")?, i64::checked_add),
            "padded" => {
                let totals: BTreeMap<i64, i64> = of("totals")?.into_iter().collect();
                Some(of("rates")?.into_iter().map(|(k, n)| (k, totals.get(&k).copied().unwrap_or(n))).collect())
            }
            "diamond" => {
                joined(&joined(&of("booked")?, &of("padded")?, i64::checked_add)?, &of("counted")?, i64::checked_add)
            }
            "apart" => Some(grouped(&of("ledger")?, i64::max)),
            "ratios" => joined(&of("totals")?, &of("rates")?, i64::checked_div),
            "greatest" => Some(grouped(&of("ratios")?.into_iter().map(|(k, n)| (k % 2, n)).collect(), i64::max)),
            _ => unreachable!("{name}"),
        }
    }
}
