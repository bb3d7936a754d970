//! What a scalar expression means: its type, the casts that it needs, and the overloads that it calls.
//!
//! The [binder](super::bind) knows names, aggregates and subqueries. It leaves all else to a [`Semantics`], which is
//! [`Postgres`] for every query but one that is being migrated.

mod aggregates;
mod calls;
mod casts;
mod catalog;
mod compare;
mod composed;
mod conditional;
mod fold;
mod literals;
mod nested;
mod parameters;
mod resolve;
mod sets;
mod simplify;
mod syntax;
mod type_names;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast;

use crate::common::error::Result;
use crate::pg_catalog::{Catalog, SessionState};
use crate::plan::{AggregateFunction, Expr};
pub use aggregates::{aggregate_named, is_aggregate};
pub use casts::{convert, from_json, written_cast};
pub use compare::compare_rows;
pub use composed::{Accumulated, AggregateUse, Aggregation, SortValue, collected, compose};
pub use conditional::coalesce;
pub use fold::{compile_constant, evaluate};
pub use nested::{field_of, named_struct, split_access};
pub use parameters::needs_value;
pub use resolve::call;
pub use sets::{Generated, generated};
pub use syntax::{comparison, row_fields};
pub use type_names::column_type;

/// An expression and its type.
#[derive(Clone, Debug)]
pub struct Typed {
    pub expr: Expr,
    pub data_type: DataType,
    /// Whether it is a quoted literal, a NULL or a parameter, which takes its type from where it stands.
    pub is_untyped: bool,
    /// If it is a parameter, where the type that it takes is noted.
    pub parameter: Option<Rc<OnceCell<DataType>>>,
}

impl Typed {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type, is_untyped: false, parameter: None }
    }

    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        let data_type = value.data_type();
        Self::new(Expr::Literal(value), data_type)
    }

    pub fn untyped(value: impl Into<ScalarValue>) -> Self {
        Self { is_untyped: true, ..Self::literal(value) }
    }

    fn boolean(expr: Expr) -> Self {
        Self::new(fold::fold(expr), DataType::Boolean)
    }
}

/// The query around an expression.
pub trait Surroundings {
    /// The value of a part that is a column, an aggregate, a window function, a subquery or a parameter.
    fn operand(&mut self, part: &ast::Expr) -> Result<Option<Typed>>;

    /// The conditions under which the part that is being typed is evaluated, to which a CASE adds its own.
    fn guards(&mut self) -> &mut Vec<Expr>;

    /// The present as a TIMESTAMP, for the function of this name.
    fn clock(&mut self, function: &str) -> Result<Expr>;

    fn session(&mut self) -> Result<Arc<SessionState>>;

    fn catalog(&mut self) -> Result<Arc<Catalog>>;
}

pub type TypeOfColumn<'a> = &'a dyn Fn(usize) -> DataType;

pub trait Semantics: Send + Sync {
    /// Its parts stay as they were written, so that a GROUP BY can find its keys among them.
    fn scalar(&self, written: &ast::Expr, around: &mut dyn Surroundings) -> Result<Typed>;

    /// The same value, in the form that the planner reads best.
    fn simplify(&self, expr: Expr, type_of: TypeOfColumn) -> Result<Expr>;

    /// The type that all these values are given in `place`, such as a UNION.
    fn common_type(&self, values: &[&Typed], place: &str) -> Result<DataType>;

    /// A value as the type that it has in common with others, or that `place` needs.
    fn coerce(&self, value: Typed, to: &DataType, place: &str) -> Result<Expr>;

    /// Two values in a form in which operators can compare them.
    fn comparable(&self, left: Typed, right: Typed) -> Result<(Typed, Typed)>;

    /// What a value is grouped and sorted by, if that is not itself.
    fn sort_key(&self, value: Typed) -> Result<Option<Expr>>;

    /// What computes an aggregate, its argument as that takes it, and the type of its result.
    fn aggregate(&self, name: &str, argument: Typed, is_distinct: bool) -> Result<(AggregateFunction, Expr, DataType)>;

    /// The type that a query's result has a column in.
    fn result_type(&self, computed: &DataType) -> DataType {
        crate::repr::types::canonical(computed)
    }

    /// Whether names follow PostgreSQL's rules: ORDER BY can call `ts::DATE` by the name `ts`, an input's column hides an
    /// alias inside an expression, a repeated name is ambiguous, and what USING joins has the sides' common type.
    fn has_postgres_names(&self) -> bool {
        true
    }
}

pub struct Postgres;

impl Semantics for Postgres {
    fn scalar(&self, written: &ast::Expr, around: &mut dyn Surroundings) -> Result<Typed> {
        let typed = syntax::Typer { around }.expr(written)?;
        parameters::check_typed_by_types(&typed.expr).map(|()| typed)
    }

    fn simplify(&self, expr: Expr, _: TypeOfColumn) -> Result<Expr> {
        Ok(simplify::simplify(expr))
    }

    fn common_type(&self, values: &[&Typed], place: &str) -> Result<DataType> {
        casts::common_type(values.iter().copied(), place)
    }

    fn coerce(&self, value: Typed, to: &DataType, place: &str) -> Result<Expr> {
        Ok(casts::require(value, to, place)?.expr)
    }

    fn comparable(&self, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
        compare::comparable_pair(left, "=", right)
    }

    fn sort_key(&self, value: Typed) -> Result<Option<Expr>> {
        let is_needed = crate::repr::needs_sort_key(&value.data_type);
        compare::sort_key(value).map(|key| is_needed.then_some(key.expr))
    }

    fn aggregate(&self, name: &str, argument: Typed, is_distinct: bool) -> Result<(AggregateFunction, Expr, DataType)> {
        aggregates::signature(name, aggregate_named(name)?.1, argument, is_distinct)
    }
}
