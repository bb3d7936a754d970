//! A query's syntax tree to a [`Rel`](super::rel::Rel), in which names are column ids and subqueries are joins.
//!
//! 1. [`prepare`] refuses the clauses that DataFusion would ignore, and rewrites those it gets wrong or
//!    does not know ([`clauses`]).
//! 2. DataFusion resolves names and coerces types ([`context`]). None of its optimizer rules run.
//! 3. [`lower`] turns its logical plan into our own types.

mod cases;
mod clauses;
mod coerce;
pub mod context;
mod decorrelate;
pub mod functions;
pub mod lower;
pub mod names;
mod normalise;
pub mod parameters;
mod prepare;
pub mod size;
mod subquery;
mod type_sizes;
mod unions;
mod using;
