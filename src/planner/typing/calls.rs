//! Calls that are written with brackets, and the few among them that are more than an overload.

use arrow::datatypes::DataType;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Spanned};

use super::casts::{convert, written_cast};
use super::catalog::call_on_vector;
use super::compare::all_joined;
use super::resolve::{Argument, by_datafusion, call, call_named, mismatch};
use super::syntax::Typer;
use super::{Typed, column_type, conditional, nested};
use crate::common::error::{Error, Result, refuse};
use crate::common::sqlstate::SqlState;
use crate::plan::{Function, Operator, functions};
use crate::repr::json::Flavor;
use crate::repr::types::{TIME, TIMESTAMP, timestamp_with_zone};
use crate::repr::{ColumnType, Modifier};
use crate::sql::{BETWEEN_SYMMETRIC, Name, function_name, plain_arguments};

impl Typer<'_> {
    pub(super) fn function(&mut self, written: &ast::Function) -> Result<Typed> {
        let name = function_name(written);
        let list = if let FunctionArguments::List(list) = &written.args { Some(list) } else { None };
        refuse(&[
            (!matches!(written.parameters, FunctionArguments::None), "a function with two argument lists"),
            (matches!(written.args, FunctionArguments::Subquery(_)), &format!("{name} of a subquery")),
        ])?;
        let returning = match list.map(|list| &list.clauses[..]) {
            Some([FunctionArgumentClause::JsonReturningClause(clause)]) if name == "json_value" => {
                Some(column_type(&clause.data_type)?)
            }
            _ => None,
        };
        let is_plain = list
            .is_none_or(|list| list.duplicate_treatment.is_none() && (list.clauses.is_empty() || returning.is_some()));
        if !is_plain || written.filter.is_some() || written.null_treatment.is_some() || !written.within_group.is_empty()
        {
            return Err(Error::new(format!("{name} is not an aggregate, so it takes no DISTINCT, ORDER BY or FILTER")));
        }
        let typed = match (name.as_str(), plain_arguments(written).as_deref()) {
            ("row" | "struct", Some(fields)) => self.structure(fields.to_vec()),
            (BETWEEN_SYMMETRIC, Some([value, low, high])) => {
                Ok(all_joined(vec![self.between(value, low, high)?, self.between(value, high, low)?], Operator::Or))
            }
            ("timestampadd" | "timestampdiff", Some([ast::Expr::Identifier(unit), rest @ ..])) => {
                call(&name, [vec![Typed::literal(Name::from(unit).text)], self.all(rest.iter().copied())?].concat())
            }
            (_, Some(arguments)) => {
                let values = self.all(arguments.iter().copied())?;
                self.call(&name, values).and_then(|value| match &returning {
                    Some(wanted) => written_cast(value, wanted, false),
                    None => Ok(value),
                })
            }
            (_, None) => {
                let arguments = list.iter().flat_map(|list| &list.args).map(|argument| self.argument(argument));
                call_named(&name, arguments.collect::<Result<_>>()?)
            }
        };
        // What is wrong with an unknown function's arguments is beside the point.
        let is_unknown = || name != BETWEEN_SYMMETRIC && !functions::names().any(|known| known == name);
        let blamed = |error: Error| {
            if error.state() == SqlState::UnknownColumn && is_unknown() { mismatch(&name, &[]) } else { error }
        };
        typed.map_err(|error| blamed(error).at(written.name.span()))
    }

    fn argument(&mut self, written: &FunctionArg) -> Result<Argument> {
        let (name, value) = match written {
            FunctionArg::Unnamed(value) => (None, value),
            FunctionArg::Named { name, arg, .. }
            | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => {
                (Some(Name::from(name).text), arg)
            }
            FunctionArg::ExprNamed { .. } => return Err(Error::unsupported("this form of argument")),
        };
        let FunctionArgExpr::Expr(value) = value else { return Err(Error::new("only count takes `*`")) };
        Ok(Argument { name, value: self.expr(value)? })
    }

    fn call(&mut self, name: &str, mut values: Vec<Typed>) -> Result<Typed> {
        if let Some(data_type) = clock_type(name) {
            return self.present(name, data_type, &values);
        }
        if let Some(value) = self.catalog_call(name, &values).transpose().or_else(|| call_on_vector(name, &values)) {
            return value;
        }
        match (name, values.len()) {
            ("coalesce", 1..) | ("nvl" | "ifnull", 2) => conditional::coalesce(values),
            ("nullif", 2) => {
                let other = values.swap_remove(1);
                conditional::nullif(values.swap_remove(0), other)
            }
            ("if" | "nvl2", 3) => {
                let (otherwise, then, mut when) = (values.pop(), values.swap_remove(1), values.swap_remove(0));
                if name == "nvl2" {
                    when = Typed::boolean(when.expr.is(Function::IsNotNull));
                }
                conditional::case(None, vec![(when, then)], otherwise)
            }
            ("make_map", count) if count % 2 == 0 => {
                let every_other = |first| nested::array(values.iter().skip(first).step_by(2).cloned().collect());
                by_datafusion("map", vec![every_other(0)?, every_other(1)?])
            }
            ("json_value" | "json_query" | "json_exists", 2) => {
                // Text that is not JSON has nothing at any path.
                let jsonb = ColumnType { data_type: Flavor::Jsonb.data_type(), modifier: None };
                values[0] = written_cast(values[0].clone(), &jsonb, false)?;
                call(name, values)
            }
            _ if name.contains("json") => {
                call(name, values.into_iter().map(nested::with_json_field_names).collect::<Result<_>>()?)
            }
            ("make_array" | "make_list", _) => nested::array(values),
            ("date", 1) => {
                written_cast(values.swap_remove(0), &ColumnType { data_type: DataType::Date32, modifier: None }, true)
            }
            ("age", 1) => {
                let today = self.present("current_date", DataType::Date32, &[])?;
                let like = if values[0].data_type == TIMESTAMP { TIMESTAMP } else { timestamp_with_zone() };
                call(name, vec![convert(today, &like)?, values.swap_remove(0)])
            }
            ("unix_timestamp", 0) => call("to_unixtime", vec![self.present(name, TIMESTAMP, &[])?]),
            ("nvl" | "ifnull" | "nvl2", _) => Err(mismatch(name, &values.iter().collect::<Vec<_>>())),
            _ => call(name, values),
        }
    }

    fn present(&mut self, name: &str, data_type: DataType, arguments: &[Typed]) -> Result<Typed> {
        let digits = |value: &Typed| value.expr.as_literal()?.to_string().parse::<u8>().ok();
        let modifier = match arguments {
            [] => None,
            [only] if let Some(digits) = digits(only) => Some(Modifier::Fraction(digits.min(6))),
            _ => return Err(mismatch(name, &arguments.iter().collect::<Vec<_>>())),
        };
        let is_moment = matches!(data_type, DataType::Timestamp(..)) && name != "unix_timestamp";
        let now = self.around.clock(if is_moment { "now" } else { name })?;
        written_cast(Typed::new(now, TIMESTAMP), &ColumnType { data_type, modifier }, true)
    }
}

fn clock_type(function: &str) -> Option<DataType> {
    Some(match function {
        "now" | "current_timestamp" | "transaction_timestamp" | "statement_timestamp" => timestamp_with_zone(),
        "localtimestamp" => TIMESTAMP,
        "current_date" | "today" => DataType::Date32,
        "current_time" | "localtime" => TIME,
        _ => return None,
    })
}
