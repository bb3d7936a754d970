//! A plainly right SQL evaluator, by nested loops, and random queries for it.
//!
//! Each piece of a query is built as its SQL together with a closure that computes it.

mod expression;
mod query;
mod tables;

pub use query::{Generator, Joins};
pub use tables::Tables;

type Value = Option<i64>;
type Row = Vec<Value>;

fn literal(value: Value) -> String {
    value.map_or("NULL".into(), |number| number.to_string())
}

/// Rows as `Database::sorted` gives them.
pub fn sorted_lines(rows: &[Row]) -> Vec<String> {
    let line = |row: &Row| row.iter().map(|&value| literal(value)).collect::<Vec<_>>().join("|");
    let mut lines: Vec<String> = rows.iter().map(line).collect();
    lines.sort();
    lines
}
