//! A plainly right SQL evaluator, by nested loops, and random queries for it.
//!
//! Each piece of a query is built as its SQL together with a closure that computes it.

mod domain;
mod expression;
mod over;
mod query;
mod rows;
mod stages;
mod tables;

pub use query::{Generator, Joins};
pub use tables::Tables;

type Value = Option<domain::Datum>;
type Row = Vec<Value>;
