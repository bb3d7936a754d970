//! What expressions meant in format 1, which left their types and kernels to DataFusion.
//!
//! Saved rows were computed under those meanings, so a migrated plan spells them out: a division of decimals as one of
//! doubles, a `FLOAT` as a `REAL`, `to_char` as DataFusion's function of that name.

mod cases;
mod coerce;
mod context;
mod simplify;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Field};
use datafusion_common::DFSchema;
use datafusion_expr::type_coercion::binary::{comparison_coercion, type_union_coercion};
use datafusion_expr::type_coercion::functions::fields_with_udf;
use parking_lot::Mutex;
use sqlparser::ast::{self, AccessExpr, Ident, Subscript, Value, VisitMut, VisitorMut};

use crate::common::error::{Error, Explained, Result};
use crate::plan::functions::{self, Body};
use crate::plan::{AggregateFunction, Expr, Function, Operator, column_name};
use crate::planner::typing::{Semantics, Surroundings, TypeOfColumn, Typed, aggregate_named, split_access};
use crate::repr::types::{canonical, schema_of};
use crate::sql::{Name, function_name};

/// What a UNION made of floats and decimals. That was DOUBLE, but DECIMAL(30,15) for some that met after its second branch.
#[derive(Clone, Copy)]
pub(super) enum MixedUnion {
    Double,
    DecimalAfterFloat,
    Decimal,
}

pub(super) struct Format1 {
    pub mixed_union: MixedUnion,
    /// What the query uses that gives other values today.
    pub corrected: Mutex<BTreeSet<String>>,
}

/// Takes out of an expression what the binder gives a value, and readies the rest for DataFusion.
struct Operands<'a> {
    around: &'a mut dyn Surroundings,
    found: Vec<Typed>,
}

impl Operands<'_> {
    fn take(&mut self, part: &mut ast::Expr) -> Result<()> {
        if let ast::Expr::CompoundFieldAccess { root, access_chain } = part {
            let (name, rest) = split_access(root, access_chain);
            (**root, *access_chain) = (name, rest.iter().map(quoted_field).collect());
        }
        let operand = match &*part {
            ast::Expr::Function(call) if ["now", "current_timestamp"].contains(&&*function_name(call)) => {
                let data_type = context::type_of_now()?;
                Some(Typed::new(self.around.clock("now")?.cast_by_arrow(data_type.clone()), data_type))
            }
            other => self.around.operand(other)?,
        };
        if let Some(operand) = operand {
            *part = ast::Expr::Identifier(Ident::with_quote('"', column_name(self.found.len())));
            self.found.push(operand);
        }
        Ok(())
    }
}

impl VisitorMut for Operands<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, part: &mut ast::Expr) -> ControlFlow<Error> {
        self.take(part).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    /// With an exponent, or too many digits for a DECIMAL, a number was a DOUBLE.
    fn post_visit_expr(&mut self, part: &mut ast::Expr) -> ControlFlow<Error> {
        if let ast::Expr::Value(literal) = part
            && matches!(&literal.value, Value::Number(digits, _) if digits.contains(['e', 'E']) || digits.len() > 39)
        {
            let expr = Box::new(ast::Expr::value(Value::SingleQuotedString(literal.value.to_string())));
            *part = ast::Expr::Cast {
                kind: ast::CastKind::Cast,
                expr,
                data_type: ast::DataType::DoublePrecision,
                format: None,
            };
        }
        cases::hide(part);
        ControlFlow::Continue(())
    }
}

/// DataFusion takes `items[1].name` only as `items[1]['name']`.
fn quoted_field(access: &AccessExpr) -> AccessExpr {
    let AccessExpr::Dot(ast::Expr::Identifier(field)) = access else { return access.clone() };
    AccessExpr::Subscript(Subscript::Index {
        index: ast::Expr::value(Value::SingleQuotedString(Name::from(field).text)),
    })
}

/// A decimal met a float as a DOUBLE.
fn common(left: &DataType, right: &DataType, rule: fn(&DataType, &DataType) -> Option<DataType>) -> Result<DataType> {
    if left.is_floating() && right.is_decimal() || left.is_decimal() && right.is_floating() {
        return Ok(DataType::Float64);
    }
    rule(left, right).ok_or_else(|| Error::internal(format!("{left} and {right} have no type in common")))
}

fn converted(value: Typed, to: &DataType) -> Typed {
    Typed::new(if value.data_type == *to { value.expr } else { value.expr.cast_by_arrow(to.clone()) }, to.clone())
}

/// What users would call an operation, if it gives other values today.
fn correction(part: &Expr, type_of: TypeOfColumn) -> Option<String> {
    let types: Vec<DataType> = part.children().iter().map(|child| child.data_type(type_of)).collect();
    let is_span = |found: &DataType| matches!(found, DataType::Interval(_) | DataType::Duration(_));
    let name = match part {
        Expr::Cast(cast) if cast.value.as_literal().is_none() && (types[0].is_string() != cast.to.is_string()) => {
            "a cast to or from text"
        }
        Expr::Cast(cast) if types[0].is_floating() && cast.to.is_decimal() => "a cast of a float to a decimal",
        Expr::Cast(cast) if cast.to == DataType::Float32 => "a cast to FLOAT or REAL",
        Expr::Cast(cast) if cast.value.as_literal().is_none() && cast.to.is_temporal() => "a cast to a time",
        Expr::Call(call) => match &call.function {
            Function::Named(name) if functions::overloads(name).iter().any(|it| matches!(it.body, Body::Own(_))) => {
                name
            }
            Function::Binary(Operator::Divide) if call.result.is_floating() => "division",
            Function::Binary(Operator::BitwiseXor) => "^",
            Function::Binary(Operator::RegexMatch | Operator::RegexIMatch) => "~",
            Function::Binary(_) if types.iter().all(is_span) => "a comparison of intervals",
            Function::Binary(_) if types.iter().any(is_span) && call.result == DataType::Date32 => {
                "a date plus an interval"
            }
            Function::Binary(_) if types[0].is_nested() => "a comparison of rows or arrays",
            _ => return None,
        },
        _ => return None,
    };
    (name != "coalesce").then(|| name.to_owned())
}

impl Semantics for Format1 {
    fn scalar(&self, written: &ast::Expr, around: &mut dyn Surroundings) -> Result<Typed> {
        let (mut written, mut operands) = (written.clone(), Operands { around, found: Vec::new() });
        if let ControlFlow::Break(error) = written.visit(&mut operands) {
            return Err(error);
        }
        let found = operands.found;
        let schema =
            schema_of(found.iter().enumerate().map(|(at, operand)| (column_name(at), operand.data_type.clone())));
        let schema = DFSchema::try_from(schema).explained()?;
        let logical = coerce::expression(context::bind(written, &schema)?, schema).explained()?;
        let type_of = |at: usize| found[at].data_type.clone();
        let expr = Expr::from_logical(logical, &type_of)?;
        self.corrected.lock().extend(expr.parts().filter_map(|part| correction(part, &type_of)));
        let data_type = expr.data_type(&type_of);
        let operand = |part: &Expr| if let Expr::Column(at) = part { Some(found[*at].expr.clone()) } else { None };
        Ok(Typed::new(expr.replacing(&operand), data_type))
    }

    fn simplify(&self, expr: Expr, type_of: TypeOfColumn) -> Result<Expr> {
        simplify::simplify(&expr, type_of)
    }

    fn common_type(&self, values: &[&Typed], _: &str) -> Result<DataType> {
        values.iter().try_fold(DataType::Null, |so_far, value| {
            match (type_union_coercion(&so_far, &value.data_type), self.mixed_union) {
                (Some(united), MixedUnion::Decimal) => Ok(united),
                (Some(united), MixedUnion::DecimalAfterFloat) if so_far.is_floating() => Ok(united),
                _ => common(&so_far, &value.data_type, type_union_coercion),
            }
        })
    }

    fn coerce(&self, value: Typed, to: &DataType, _: &str) -> Result<Expr> {
        Ok(converted(value, to).expr)
    }

    fn comparable(&self, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
        let common = common(&left.data_type, &right.data_type, comparison_coercion)?;
        Ok((converted(left, &common), converted(right, &common)))
    }

    fn sort_key(&self, value: Typed) -> Result<Option<Expr>> {
        if matches!(value.data_type, DataType::Interval(_)) {
            self.corrected.lock().insert("a comparison of intervals".into());
        }
        Ok(None)
    }

    fn aggregate(&self, name: &str, argument: Typed, _: bool) -> Result<(AggregateFunction, Expr, DataType)> {
        let own = aggregate_named(name)?.1;
        if argument.data_type.is_numeric()
            && !argument.data_type.is_floating()
            && !["count", "sum", "min", "max"].contains(&name)
        {
            self.corrected.lock().insert(name.to_owned());
        }
        if name == "avg" {
            let wanted = if argument.data_type.is_null() { DataType::Float64 } else { argument.data_type.clone() };
            return Ok((own, converted(argument, &wanted).expr, DataType::Float64));
        }
        let all = datafusion_functions_aggregate::all_default_aggregate_functions();
        let function = all.iter().find(|function| function.name() == name).ok_or_else(|| Error::internal(name))?;
        let fields =
            fields_with_udf(&[Field::new("", argument.data_type.clone(), true).into()], &**function).explained()?;
        let result = function.return_field(&fields).explained()?.data_type().clone();
        Ok((own, converted(argument, fields[0].data_type()).expr, result))
    }

    fn result_type(&self, computed: &DataType) -> DataType {
        if matches!(computed, DataType::Interval(_) | DataType::Duration(_)) {
            computed.clone()
        } else {
            canonical(computed)
        }
    }

    fn has_postgres_names(&self) -> bool {
        false
    }
}
