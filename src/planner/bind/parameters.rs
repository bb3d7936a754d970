//! The types that a query implies for its parameters.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use sqlparser::ast::{self, BinaryOperator, Expr, Query};

use super::context::Context;
use super::prepare;
use crate::error::Explained;
use crate::planner::Resolver;
use crate::planner::detached::cancellable;
use crate::sql::{parameter_in, parameter_number};

/// By number, for those that are cast or stand beside something with a type. What is wrong with the query is said when
/// it is planned.
pub fn parameter_types(query: &Query, resolver: &dyn Resolver) -> HashMap<usize, DataType> {
    cancellable(query, resolver, |query, resolver| Ok(implied_types(query, resolver))).unwrap_or_default()
}

fn implied_types(query: &Query, resolver: &dyn Resolver) -> HashMap<usize, DataType> {
    let (context, mut query) = (Context::new(resolver), query.clone());
    let (mut casts, mut lists) = (HashMap::new(), HashSet::new());
    let _ = ast::visit_expressions_mut(&mut query, |expr| {
        match expr {
            Expr::Cast { expr, data_type, .. } if let Some(number) = parameter_in(expr) => {
                casts.extend(context.plan_type(data_type).map(|found| (number, found)));
            }
            // DataFusion finds the type in `x = $1`, but not in `x = ANY($1)`.
            Expr::AnyOp { left, right, .. } | Expr::AllOp { left, right, .. }
                if let Some(number) = parameter_in(right) =>
            {
                lists.insert(number);
                *expr = Expr::BinaryOp { left: left.clone(), op: BinaryOperator::Eq, right: right.clone() };
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    let beside = prepare::prepare(&query, &context).and_then(|it| context.bind(it)?.get_parameter_types().explained());
    let numbered = |(name, found): (String, Option<DataType>)| {
        let (number, found) = (parameter_number(&name)?, found.filter(|found| !found.is_null())?);
        Some((number, if lists.contains(&number) { DataType::new_list(found, true) } else { found }))
    };
    beside.unwrap_or_default().into_iter().filter_map(numbered).chain(casts).collect()
}
