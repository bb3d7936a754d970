//! Small tables of a few values, and random statements that change them.

use std::ops::Range;

use rand::Rng;
use rand::rngs::SmallRng;

use super::domain::Domain;
use super::{Row, Value};

pub const COLUMNS: [&str; 6] = ["id", "a", "b", "c", "d", "e"];
/// The columns of one family have one domain in all tables, so they can be compared.
pub const FAMILIES: [Range<usize>; 2] = [0..4, 4..6];
pub const TABLES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    AppendedStream,
    UpsertedStream,
    KeyedTable,
    Bag,
}

#[derive(Clone)]
pub struct Tables {
    kinds: Vec<Kind>,
    /// Of each family.
    pub(super) domains: [Domain; 2],
    pub(super) rows: Vec<Vec<Row>>,
}

fn value(domain: Domain, dice: &mut SmallRng) -> Value {
    dice.random_bool(0.85).then(|| domain.datum(dice, 3))
}

impl Tables {
    pub fn append_only(dice: &mut SmallRng) -> Self {
        let domains = FAMILIES.map(|_| Domain::random(dice));
        Self { kinds: vec![Kind::AppendedStream; TABLES], domains, rows: vec![Vec::new(); TABLES] }
    }

    pub fn changing(dice: &mut SmallRng) -> Self {
        let kinds =
            [Kind::AppendedStream, Kind::UpsertedStream, Kind::KeyedTable, Kind::KeyedTable, Kind::Bag, Kind::Bag];
        let mut choices = kinds[if dice.random() { 2 } else { 0 }..].to_vec();
        let tables = Self::append_only(dice);
        // An interval cannot be a PRIMARY KEY.
        if tables.domains[0] == Domain::Interval {
            choices.retain(|kind| matches!(kind, Kind::AppendedStream | Kind::Bag));
        }
        Self { kinds: (0..TABLES).map(|_| choices[dice.random_range(0..choices.len())]).collect(), ..tables }
    }

    pub fn of_whole_numbers(self) -> Self {
        Self { domains: [Domain::Integer; 2], ..self }
    }

    /// Whether a SELECT of them ends.
    pub fn are_finite(&self) -> bool {
        self.kinds.iter().all(|kind| matches!(kind, Kind::KeyedTable | Kind::Bag))
    }

    /// NaN has two signs, which are shown alike.
    pub fn have_floats(&self) -> bool {
        self.domains.contains(&Domain::Float)
    }

    fn column_domains(&self) -> [Domain; COLUMNS.len()] {
        std::array::from_fn(|column| self.domains[usize::from(FAMILIES[1].contains(&column))])
    }

    pub fn definitions(&self) -> String {
        let [id, a, b, c] = self.domains[0].types();
        let [_, d, e, _] = self.domains[1].types();
        let define = |(table, kind): (usize, &Kind)| {
            let (noun, key) = match kind {
                Kind::AppendedStream => ("STREAM", ""),
                Kind::UpsertedStream => ("STREAM", ", PRIMARY KEY (id)"),
                Kind::KeyedTable => ("TABLE", ", PRIMARY KEY (id)"),
                Kind::Bag => ("TABLE", ""),
            };
            format!("CREATE {noun} t{table} (id {id}, a {a}, b {b}, c {c}, d {d}, e {e}{key});\n")
        };
        self.kinds.iter().enumerate().map(define).collect()
    }

    /// Makes one change, and gives the statement that makes it too.
    pub fn change(&mut self, dice: &mut SmallRng) -> String {
        let table = dice.random_range(0..TABLES);
        let domains = self.column_domains();
        let (kind, rows) = (self.kinds[table], &mut self.rows[table]);
        let tested = dice.random_range(0..COLUMNS.len());
        let wanted = domains[tested].datum(dice, 3);
        let condition = format!("WHERE {} = {}", COLUMNS[tested], domains[tested].literal(Some(wanted)));
        let is_table = matches!(kind, Kind::KeyedTable | Kind::Bag);
        if is_table && dice.random_bool(0.2) {
            rows.retain(|row| row[tested] != Some(wanted));
            return format!("DELETE FROM t{table} {condition};\n");
        }
        let mut inserted: Vec<Row> = Vec::new();
        for _ in 0..if is_table && dice.random_bool(0.3) { 0 } else { dice.random_range(1..=3) } {
            let mut row = vec![Some(domains[0].datum(dice, 5))];
            row.extend(domains[1..].iter().map(|&domain| value(domain, dice)));
            match kind {
                Kind::KeyedTable if rows.iter().any(|other| other[0] == row[0]) => continue,
                Kind::UpsertedStream => rows.retain(|other| other[0] != row[0]),
                _ => {}
            }
            rows.push(row.clone());
            inserted.push(row);
        }
        if inserted.is_empty() {
            let column = dice.random_range(1..COLUMNS.len());
            let new = value(domains[column], dice);
            rows.iter_mut().filter(|row| row[tested] == Some(wanted)).for_each(|row| row[column] = new);
            return format!(
                "UPDATE t{table} SET {} = {} {condition};\n",
                COLUMNS[column],
                domains[column].literal(new)
            );
        }
        let tuple = |row: &Row| {
            let literals: Vec<String> = domains.iter().zip(row).map(|(domain, &value)| domain.literal(value)).collect();
            format!("({})", literals.join(", "))
        };
        format!("INSERT INTO t{table} VALUES {};\n", inserted.iter().map(tuple).collect::<Vec<_>>().join(", "))
    }
}
