//! How an expression is stored: as its parts in postfix order, so that reading a deep one takes no deep stack.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use serde::de::Error as _;
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Case, Cast, CastRules, Expr, Expression, Function};
use crate::repr::serial;

/// Each takes its children from those before it.
#[derive(Serialize, Deserialize)]
enum Part {
    Column(usize),
    Literal(#[serde(with = "serial::value")] ScalarValue),
    Cast {
        #[serde(with = "serial::data_type")]
        to: DataType,
        is_strict: bool,
        rules: CastRules,
    },
    Case {
        has_operand: bool,
        branches: usize,
        has_otherwise: bool,
    },
    Call {
        function: Function,
        arguments: usize,
        #[serde(with = "serial::data_type")]
        result: DataType,
    },
}

/// There are none for an expression with a parameter.
fn flatten(expr: &Expr) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    let mut unvisited = vec![expr];
    while let Some(part) = unvisited.pop() {
        unvisited.extend(part.children());
        parts.push(match part {
            Expr::Column(column) => Part::Column(*column),
            Expr::Literal(value) => Part::Literal(value.clone()),
            Expr::Parameter(_) => return None,
            Expr::Cast(cast) => Part::Cast { to: cast.to.clone(), is_strict: cast.is_strict, rules: cast.rules },
            Expr::Case(case) => Part::Case {
                has_operand: case.operand.is_some(),
                branches: case.branches.len(),
                has_otherwise: case.otherwise.is_some(),
            },
            Expr::Call(call) => Part::Call {
                function: call.function.clone(),
                arguments: call.arguments.len(),
                result: call.result.clone(),
            },
        });
    }
    parts.reverse();
    Some(parts)
}

/// There is none unless the parts make exactly one expression.
fn assemble(parts: Vec<Part>) -> Option<Expr> {
    let mut stack: Vec<Expr> = Vec::new();
    for part in parts {
        let expr = match part {
            Part::Column(column) => Expr::Column(column),
            Part::Literal(value) => Expr::Literal(value),
            Part::Cast { to, is_strict, rules } => {
                Expr::Cast(Box::new(Cast { value: stack.pop()?, to, is_strict, rules }))
            }
            Part::Case { has_operand, branches, has_otherwise } => {
                let otherwise = if has_otherwise { Some(stack.pop()?) } else { None };
                let mut pairs = Vec::new();
                for _ in 0..branches {
                    let then = stack.pop()?;
                    pairs.push((stack.pop()?, then));
                }
                pairs.reverse();
                let operand = if has_operand { Some(stack.pop()?) } else { None };
                Expr::Case(Box::new(Case { operand, branches: pairs, otherwise }))
            }
            Part::Call { function, arguments, result } => {
                Expr::call(function, stack.split_off(stack.len().checked_sub(arguments)?), result)
            }
        };
        stack.push(expr);
    }
    stack.pop().filter(|_| stack.is_empty())
}

impl Serialize for Expr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        flatten(self).ok_or_else(|| S::Error::custom("a parameter cannot be stored"))?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        assemble(Vec::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("an expression's parts do not fit"))
    }
}

#[derive(Serialize, Deserialize)]
struct ReadColumn(usize, #[serde(with = "serial::data_type")] DataType);

/// `E` is an [`Expr`], or a reference to one.
#[derive(Serialize, Deserialize)]
struct StoredExpression<E> {
    expr: E,
    columns: Vec<ReadColumn>,
}

impl Serialize for Expression {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let columns = self.columns().map(|(position, data_type)| ReadColumn(position, data_type.clone())).collect();
        StoredExpression { expr: self.expr(), columns }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredExpression { expr, columns } = StoredExpression::deserialize(deserializer)?;
        let columns = columns.into_iter().map(|ReadColumn(position, data_type)| (position, data_type)).collect();
        Self::compile(expr, columns).map_err(|error| D::Error::custom(error.message()))
    }
}
