//! Translates to and from DataFusion's logical expressions, which its evaluator is made from.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, DFSchema};
use datafusion_expr::expr::{InList, ScalarFunction};
use datafusion_expr::{self as df, Expr as Logical, ExprSchemable};

use super::{Builtin, Case, Cast, CastRules, Expr, Function, Operator, Pattern};
use crate::common::error::{Error, Explained, Result, through_datafusion};
use crate::plan::functions::{self, Kernel, Operation};

/// What DataFusion calls a column of ours.
pub fn column_name(column: usize) -> String {
    format!("#{column}")
}

pub fn column_number(name: &str) -> Option<usize> {
    name.strip_prefix('#')?.parse().ok()
}

fn pattern_of(like: &df::Like) -> Pattern {
    Pattern { is_negated: like.negated, ignores_case: like.case_insensitive, escape: like.escape_char }
}

fn function_of(call: &Logical) -> Result<Function> {
    Ok(match call {
        Logical::BinaryExpr(df::BinaryExpr { op, .. }) => Function::Binary(
            Operator::from_logical(*op).ok_or_else(|| Error::unsupported(format!("the operator {op}")))?,
        ),
        Logical::Not(_) => Function::Not,
        Logical::Negative(_) => Function::Negative,
        Logical::IsNull(_) => Function::IsNull,
        Logical::IsNotNull(_) => Function::IsNotNull,
        Logical::IsTrue(_) => Function::IsTrue,
        Logical::IsNotTrue(_) => Function::IsNotTrue,
        Logical::IsFalse(_) => Function::IsFalse,
        Logical::IsNotFalse(_) => Function::IsNotFalse,
        Logical::IsUnknown(_) => Function::IsUnknown,
        Logical::IsNotUnknown(_) => Function::IsNotUnknown,

        Logical::Like(like) => Function::Like(pattern_of(like)),
        Logical::SimilarTo(like) => Function::SimilarTo(pattern_of(like)),
        Logical::InList(list) => Function::In { is_negated: list.negated },
        Logical::Between(range) => Function::Between { is_negated: range.negated },
        Logical::ScalarFunction(call) => match call.func.inner().downcast_ref::<Builtin>() {
            Some(builtin) => Function::Builtin(builtin.clone()),
            None if functions::scalar(call.name()).is_some() => Function::Named(call.name().to_owned()),
            None => return Err(Error::unsupported(format!("the function {} in this place", call.name()))),
        },
        other => return Err(Error::unsupported(format!("an expression of the kind {}", other.variant_name()))),
    })
}

fn logical_call(function: &Function, mut arguments: Vec<Logical>, result: &DataType) -> Result<Logical> {
    if let Function::Builtin(builtin) = function {
        return Ok(builtin.clone().logical_call(arguments));
    }
    if let Function::Named(name) | Function::Overload(name) = function {
        let kernel = function.kernel(result).ok_or_else(|| Error::new(format!("there is no function `{name}`")))?;
        return Ok(Logical::ScalarFunction(ScalarFunction::new_udf(kernel, arguments)));
    }
    let list = if matches!(function, Function::In { .. }) { arguments.drain(1..).collect() } else { Vec::new() };
    let mut arguments = arguments.into_iter().map(Box::new);
    let mut next = || arguments.next().ok_or_else(|| Error::internal("a call lacks an argument"));
    let like = |pattern: &Pattern, text, wanted| {
        df::Like::new(pattern.is_negated, text, wanted, pattern.escape, pattern.ignores_case)
    };
    Ok(match function {
        Function::Binary(operator) => Logical::BinaryExpr(df::BinaryExpr::new(next()?, operator.to_logical(), next()?)),
        Function::Not => Logical::Not(next()?),
        Function::Negative => Logical::Negative(next()?),
        Function::IsNull => Logical::IsNull(next()?),
        Function::IsNotNull => Logical::IsNotNull(next()?),
        Function::IsTrue => Logical::IsTrue(next()?),
        Function::IsNotTrue => Logical::IsNotTrue(next()?),
        Function::IsFalse => Logical::IsFalse(next()?),
        Function::IsNotFalse => Logical::IsNotFalse(next()?),
        Function::IsUnknown => Logical::IsUnknown(next()?),
        Function::IsNotUnknown => Logical::IsNotUnknown(next()?),

        Function::Like(pattern) => Logical::Like(like(pattern, next()?, next()?)),
        Function::SimilarTo(pattern) => Logical::SimilarTo(like(pattern, next()?, next()?)),
        Function::In { is_negated } => Logical::InList(InList::new(next()?, list, *is_negated)),
        Function::Between { is_negated } => Logical::Between(df::Between::new(next()?, *is_negated, next()?, next()?)),
        Function::Builtin(_) | Function::Named(_) | Function::Overload(_) => unreachable!("they have been translated"),
    })
}

impl Expr {
    /// Its columns must be named by [`column_name`].
    pub fn from_logical(logical: Logical, type_of_column: &dyn Fn(usize) -> DataType) -> Result<Self> {
        let mut children = Vec::new();
        // Each child leaves only its type behind, so that asking for the parent's takes no second walk. A function's
        // type can depend on a literal's value.
        let translate = |child: Logical| {
            let child = Self::from_logical(child, type_of_column).map_err(through_datafusion)?;
            let stand_in = match &child {
                Self::Literal(value) => df::lit(value.clone()),
                other => {
                    let field = Field::new("", other.data_type(type_of_column), true);
                    Logical::ScalarVariable(Arc::new(field), vec![String::new()])
                }
            };
            children.push(child);
            Ok(Transformed::yes(stand_in))
        };
        let parent = logical.map_children(translate).explained()?.data;
        let mut children = children.into_iter();
        let mut next = || children.next().ok_or_else(|| Error::internal("an expression lacks a part"));
        Ok(match parent {
            Logical::Alias(_) => next()?,
            Logical::Literal(value, _) => Self::Literal(value),
            Logical::Column(column) => {
                let number = column_number(&column.name);
                Self::Column(number.ok_or_else(|| Error::internal(format!("the column {column} was not resolved")))?)
            }
            Logical::Cast(cast) => next()?.cast_by_arrow(cast.field.data_type().clone()),
            Logical::TryCast(cast) => Self::Cast(Box::new(Cast {
                value: next()?,
                to: cast.field.data_type().clone(),
                is_strict: false,
                rules: CastRules::Arrow,
            })),
            Logical::ScalarFunction(ref call)
                if let Some(Kernel { operation: Operation::Cast { is_strict }, result }) = Kernel::of(&call.func) =>
            {
                let rules = CastRules::Postgres;
                Self::Cast(Box::new(Cast { value: next()?, to: result.clone(), is_strict: *is_strict, rules }))
            }
            Logical::Case(case) => Self::Case(Box::new(Case {
                operand: case.expr.map(|_| next()).transpose()?,
                branches: case.when_then_expr.iter().map(|_| Ok((next()?, next()?))).collect::<Result<_>>()?,
                otherwise: case.else_expr.map(|_| next()).transpose()?,
            })),
            call => Self::call(function_of(&call)?, children.collect(), call.get_type(&DFSchema::empty()).explained()?),
        })
    }

    pub fn to_logical(&self) -> Result<Logical> {
        let boxed = |part: &Self| part.to_logical().map(Box::new);
        Ok(match self {
            Self::Column(column) => Logical::Column(Column::new_unqualified(column_name(*column))),
            Self::Literal(value) => df::lit(value.clone()),
            Self::Parameter(parameter) => Logical::Column(Column::new_unqualified(parameter.name())),
            Self::Cast(cast) if cast.rules == CastRules::Postgres => {
                let kernel =
                    Kernel { operation: Operation::Cast { is_strict: cast.is_strict }, result: cast.to.clone() };
                Logical::ScalarFunction(ScalarFunction::new_udf(kernel.function(), vec![cast.value.to_logical()?]))
            }
            Self::Cast(cast) if cast.is_strict => df::cast(cast.value.to_logical()?, cast.to.clone()),
            Self::Cast(cast) => df::try_cast(cast.value.to_logical()?, cast.to.clone()),
            Self::Case(case) => Logical::Case(df::Case::new(
                case.operand.as_ref().map(boxed).transpose()?,
                case.branches.iter().map(|(when, then)| Ok((boxed(when)?, boxed(then)?))).collect::<Result<_>>()?,
                case.otherwise.as_ref().map(boxed).transpose()?,
            )),
            Self::Call(call) => {
                let arguments = call.arguments.iter().map(Self::to_logical).collect::<Result<_>>()?;
                logical_call(&call.function, arguments, &call.result)?
            }
        })
    }

    /// As EXPLAIN shows it: without casts, and with each column under the given name.
    pub fn describe(&self, name_of: &dyn Fn(usize) -> String) -> String {
        let text = |text: String| Logical::Column(Column::new_unqualified(text));
        let readable = |part: Logical| match part {
            Logical::Column(column) => text(column_number(&column.name).map_or(column.name, name_of)),
            Logical::Literal(value, _) => text(show_literal(&value)),
            Logical::Cast(cast) => *cast.expr,
            Logical::ScalarFunction(ref call) if let Some(kernel) = Kernel::of(&call.func) => {
                let Operation::Overload(overload) = kernel.operation else { return call.args[0].clone() };
                match (Function::Overload(overload.id.clone()).operator(), &call.args[..]) {
                    (Some(operator), [left, right]) => {
                        df::binary_expr(left.clone(), operator.to_logical(), right.clone())
                    }
                    (_, [left, right]) if functions::is_operator(&overload.name) => {
                        text(format!("({left} {} {right})", overload.name))
                    }
                    (_, [only]) if overload.name == "sort_key" => only.clone(),
                    _ => part,
                }
            }
            Logical::ScalarFunction(ref call) => match (call.func.inner().downcast_ref(), &call.args[..]) {
                (Some(Builtin::Time(function)), arguments) => text(function.describe(arguments)),
                (Some(Builtin::Checked(operator)), [left, right]) => {
                    df::binary_expr(left.clone(), operator.to_logical(), right.clone())
                }
                _ => part,
            },
            other => other,
        };
        let shown =
            self.to_logical().and_then(|all| all.transform_up(|part| Ok(Transformed::yes(readable(part)))).explained());
        shown.map_or_else(|error| error.message().to_owned(), |shown| shown.data.to_string())
    }
}

fn show_literal(value: &datafusion_common::ScalarValue) -> String {
    let Ok(array) = value.to_array() else { return value.to_string() };
    let shown = crate::repr::types::show_value(&array, 0);
    let is_bare = value.is_null() || value.data_type().is_numeric() || value.data_type() == DataType::Boolean;
    if is_bare { shown } else { format!("'{shown}'") }
}
