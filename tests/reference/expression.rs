//! Values and conditions. A row has room for the columns of every alias, NULL where one is not bound.

use std::rc::Rc;

use super::domain::{Datum, Domain};
use super::tables::COLUMNS;
use super::{Row, Tables, Value};

pub const MAX_ALIASES: usize = 16;

type Compute<T> = Rc<dyn Fn(&Tables, &Row) -> T>;

#[derive(Clone)]
pub struct Term<T> {
    pub sql: String,
    compute: Compute<T>,
}

pub type Operand = Term<Value>;
pub type Condition = Term<Option<bool>>;

impl<T> Term<T> {
    pub fn new(sql: String, compute: impl Fn(&Tables, &Row) -> T + 'static) -> Self {
        Self { sql, compute: Rc::new(compute) }
    }

    pub fn of(&self, tables: &Tables, row: &Row) -> T {
        (self.compute)(tables, row)
    }
}

impl<T: 'static> Term<T> {
    /// `pattern` has `{}` where the two operands go.
    pub fn with<U>(self, pattern: &str, other: Self, apply: impl Fn(T, T) -> U + 'static) -> Term<U> {
        let sql = pattern.replacen("{}", &self.sql, 1).replacen("{}", &other.sql, 1);
        Term::new(sql, move |tables, row| apply(self.of(tables, row), other.of(tables, row)))
    }
}

pub fn column(alias: usize, column: usize) -> Operand {
    Term::new(format!("x{alias}.{}", COLUMNS[column]), move |_, row| row[alias * COLUMNS.len() + column])
}

pub fn constant(domain: Domain, datum: Datum) -> Operand {
    Term::new(domain.literal(Some(datum)), move |_, _| Some(datum))
}

pub fn equal(left: Operand, right: Operand) -> Condition {
    left.with("{} = {}", right, |a, b| Some(a? == b?))
}

pub fn any(truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let truths: Vec<_> = truths.into_iter().collect();
    if truths.contains(&Some(true)) { Some(true) } else { (!truths.contains(&None)).then_some(false) }
}

impl Condition {
    pub fn holds(&self, tables: &Tables, row: &Row) -> bool {
        self.of(tables, row) == Some(true)
    }

    pub fn or(self, other: Self) -> Self {
        self.with("({} OR {})", other, |a, b| any([a, b]))
    }

    pub fn and(self, other: Self) -> Self {
        self.with("({} AND {})", other, |a, b| any([a.map(|a| !a), b.map(|b| !b)]).map(|either| !either))
    }

    pub fn negated(self) -> Self {
        Term::new(format!("(NOT {})", self.sql), move |tables, row| self.of(tables, row).map(|truth| !truth))
    }
}

/// The rows of a table under an alias.
pub fn scan(tables: &Tables, table: usize, alias: usize) -> Vec<Row> {
    let widen = |values: &Row| {
        let mut row = vec![None; MAX_ALIASES * COLUMNS.len()];
        row[alias * COLUMNS.len()..][..COLUMNS.len()].copy_from_slice(values);
        row
    };
    tables.rows[table].iter().map(widen).collect()
}

pub fn merged(left: &Row, right: &Row) -> Row {
    left.iter().zip(right).map(|(a, b)| a.or(*b)).collect()
}
