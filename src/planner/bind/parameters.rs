//! The types that a query implies for its parameters.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use sqlparser::ast::Query;

use super::values::plain_rows;
use super::{Binder, Relations};
use crate::catalog::Relation;
use crate::common::error::Result;
use crate::planner::Resolver;
use crate::planner::detached::cancellable;

/// By number, for those that are cast or stand beside something with a type. What is wrong with the query is said when
/// it is planned.
pub fn parameter_types(query: &Query, resolver: &dyn Resolver) -> HashMap<usize, DataType> {
    cancellable(query, resolver, |query, resolver| Ok(implied_types(query, resolver))).unwrap_or_default()
}

/// The same for the rows of an INSERT, whose values need have no type in common.
pub fn inserted_parameter_types(rows: &Query, resolver: &dyn Resolver) -> HashMap<usize, DataType> {
    let Some(values) = plain_rows(rows) else { return parameter_types(rows, resolver) };
    noted(resolver, |binder| {
        values.rows.iter().flat_map(|row| row.iter()).try_for_each(|value| {
            binder.relations.measure(value)?;
            binder.constant(value).map(drop)
        })
    })
}

/// The same for a query [over rows](crate::planner::plan_over_rows).
pub fn parameter_types_over_rows(
    query: &Query,
    relation: &Relation,
    names: &[&str],
    resolver: &dyn Resolver,
) -> HashMap<usize, DataType> {
    noted(resolver, |binder| binder.bind_over_rows(query, relation, names).map(drop))
}

fn implied_types(query: &Query, resolver: &dyn Resolver) -> HashMap<usize, DataType> {
    noted(resolver, |binder| binder.bind(query).map(drop))
}

fn noted(resolver: &dyn Resolver, bind: impl FnOnce(&mut Binder) -> Result<()>) -> HashMap<usize, DataType> {
    let relations = Relations::new(resolver);
    let mut binder = Binder { parameters: Some(HashMap::new()), ..Binder::new(&relations) };
    let _ = bind(&mut binder);
    let noted = binder.parameters.into_iter().flatten();
    noted.filter_map(|(number, found)| Some((number, found.get().filter(|found| !found.is_null())?.clone()))).collect()
}
