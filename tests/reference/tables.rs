//! Small tables of small numbers, and random statements that change them.

use rand::Rng;
use rand::rngs::SmallRng;

use super::{Row, Value, literal};

pub const COLUMNS: [&str; 4] = ["id", "a", "b", "c"];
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
    pub(super) rows: Vec<Vec<Row>>,
}

fn value(dice: &mut SmallRng) -> Value {
    dice.random_bool(0.85).then(|| dice.random_range(0..3))
}

impl Tables {
    pub fn append_only() -> Self {
        Self { kinds: vec![Kind::AppendedStream; TABLES], rows: vec![Vec::new(); TABLES] }
    }

    pub fn changing(dice: &mut SmallRng) -> Self {
        let kinds =
            [Kind::AppendedStream, Kind::UpsertedStream, Kind::KeyedTable, Kind::KeyedTable, Kind::Bag, Kind::Bag];
        let choices = &kinds[if dice.random() { 2 } else { 0 }..];
        Self {
            kinds: (0..TABLES).map(|_| choices[dice.random_range(0..choices.len())]).collect(),
            ..Self::append_only()
        }
    }

    /// Whether a SELECT of them ends.
    pub fn are_finite(&self) -> bool {
        self.kinds.iter().all(|kind| matches!(kind, Kind::KeyedTable | Kind::Bag))
    }

    /// The columns differ in type, so that keys must be converted to be compared.
    pub fn definitions(&self) -> String {
        let define = |(table, kind): (usize, &Kind)| {
            let (noun, key) = match kind {
                Kind::AppendedStream => ("STREAM", ""),
                Kind::UpsertedStream => ("STREAM", ", PRIMARY KEY (id)"),
                Kind::KeyedTable => ("TABLE", ", PRIMARY KEY (id)"),
                Kind::Bag => ("TABLE", ""),
            };
            format!("CREATE {noun} t{table} (id BIGINT, a BIGINT, b INT, c SMALLINT{key});\n")
        };
        self.kinds.iter().enumerate().map(define).collect()
    }

    /// Makes one change, and gives the statement that makes it too.
    pub fn change(&mut self, dice: &mut SmallRng) -> String {
        let table = dice.random_range(0..TABLES);
        let (kind, rows) = (self.kinds[table], &mut self.rows[table]);
        let (tested, wanted) = (dice.random_range(0..COLUMNS.len()), dice.random_range(0..3));
        let condition = format!("WHERE {} = {wanted}", COLUMNS[tested]);
        let is_table = matches!(kind, Kind::KeyedTable | Kind::Bag);
        if is_table && dice.random_bool(0.2) {
            rows.retain(|row| row[tested] != Some(wanted));
            return format!("DELETE FROM t{table} {condition};\n");
        }
        let mut inserted: Vec<Row> = Vec::new();
        for _ in 0..if is_table && dice.random_bool(0.3) { 0 } else { dice.random_range(1..=3) } {
            let row = vec![Some(dice.random_range(0..5)), value(dice), value(dice), value(dice)];
            match kind {
                Kind::KeyedTable if rows.iter().any(|other| other[0] == row[0]) => continue,
                Kind::UpsertedStream => rows.retain(|other| other[0] != row[0]),
                _ => {}
            }
            rows.push(row.clone());
            inserted.push(row);
        }
        if inserted.is_empty() {
            let (column, new) = (dice.random_range(1..COLUMNS.len()), value(dice));
            rows.iter_mut().filter(|row| row[tested] == Some(wanted)).for_each(|row| row[column] = new);
            return format!("UPDATE t{table} SET {} = {} {condition};\n", COLUMNS[column], literal(new));
        }
        let tuple = |row: &Row| format!("({})", row.iter().map(|&value| literal(value)).collect::<Vec<_>>().join(", "));
        format!("INSERT INTO t{table} VALUES {};\n", inserted.iter().map(tuple).collect::<Vec<_>>().join(", "))
    }
}
