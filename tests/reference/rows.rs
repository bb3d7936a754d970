//! Grouping, ordering and comparing rows. Where equal values meet, the result may have the spelling of any of them.

use std::collections::BTreeMap;

use super::domain::{Datum, Domain};
use super::{Row, Value};

/// The same value, in the spellings of all those among `others` that equal it.
fn as_any_equal(value: Value, others: impl Iterator<Item = Value>) -> Value {
    let spellings = others.filter(|other| *other == value).flatten().fold(0, |all, other| all | other.spellings);
    value.map(|datum| Datum { spellings, ..datum })
}

/// Each distinct row, and how often it occurs.
pub fn counted(mut rows: Vec<Row>) -> BTreeMap<Row, usize> {
    rows.sort();
    let one_for_all = |equal: &[Row]| {
        let value = |column: usize| as_any_equal(equal[0][column], equal.iter().map(|row| row[column]));
        ((0..equal[0].len()).map(value).collect(), equal.len())
    };
    rows.chunk_by(|a, b| a == b).map(one_for_all).collect()
}

/// By the first column.
pub fn grouped(mut rows: Vec<Row>) -> Vec<Vec<Row>> {
    rows.sort();
    rows.chunk_by(|a, b| a[0] == b[0]).map(<[Row]>::to_vec).collect()
}

pub fn key_of(group: &[Row]) -> Value {
    as_any_equal(group[0][0], group.iter().map(|row| row[0]))
}

pub fn first(rows: Vec<Row>, count: usize) -> Vec<Row> {
    let mut rows: Vec<Row> = counted(rows).into_iter().flat_map(|(row, count)| vec![row; count]).collect();
    rows.sort_by_key(|row| (row[1], row[2], row[0]));
    rows.truncate(count);
    rows
}

/// `domain` is that of the second column, and `sought` a value of the third.
pub fn aggregated(rows: &[Row], domain: Domain, sought: Datum) -> Row {
    let values = |column: usize| rows.iter().filter_map(move |row| row[column]);
    let count = |count: usize| Some(Datum::in_any_spelling(count as i64));
    let total = match domain.has_sum() {
        true => values(1).map(|datum| datum.number).reduce(|a, b| domain.add(a, b)).map(Datum::in_any_spelling),
        false => count(values(1).count()),
    };
    let low = as_any_equal(values(1).min(), values(1).map(Some));
    let high = as_any_equal(values(2).max(), values(2).map(Some));
    let kinds = counted(values(2).map(|value| vec![Some(value)]).collect()).len();
    let found = rows.iter().filter(|row| row[1].is_some() && row[2] == Some(sought)).count();
    vec![count(rows.len()), total, low, high, count(kinds), count(found)]
}

/// Whether they are the same rows, each in spellings that are expected of it.
pub fn agree(shown: &[Row], mut expected: Vec<Row>) -> bool {
    let is_spelt_right = |(a, b): (&Value, &Value)| a.zip(*b).is_none_or(|(a, b)| a.spellings & b.spellings != 0);
    for row in shown {
        match expected.iter().position(|other| row == other && row.iter().zip(other).all(is_spelt_right)) {
            Some(at) => drop(expected.swap_remove(at)),
            None => return false,
        }
    }
    expected.is_empty()
}
