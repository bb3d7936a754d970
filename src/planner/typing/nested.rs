//! Builds arrays, structs and maps, and takes them apart.

use std::sync::Arc;

use arrow::array::{ListArray, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, AccessExpr};

use super::Typed;
use super::casts::{convert, require, unify};
use super::catalog::underlying;
use super::resolve::{by_datafusion, call};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{Expr, Function};
use crate::repr::json::is_json;
use crate::repr::object_id::is_vector;
use crate::repr::types::sql_name;

pub(super) fn array(items: Vec<Typed>) -> Result<Typed> {
    if items.is_empty() {
        let field = Arc::new(Field::new_list_field(DataType::Null, true));
        let list = ListArray::new(field, OffsetBuffer::new_zeroed(1), new_empty_array(&DataType::Null), None);
        return Ok(Typed::literal(ScalarValue::List(Arc::new(list))));
    }
    by_datafusion("make_array", unify(items, "ARRAY")?.0)
}

pub fn named_struct(fields: Vec<(String, Typed)>) -> Result<Typed> {
    by_datafusion("named_struct", fields.into_iter().flat_map(|(name, value)| [Typed::literal(name), value]).collect())
}

/// In JSON, PostgreSQL calls the fields of `ROW(a, b)` `f1` and `f2`.
pub(super) fn with_json_field_names(value: Typed) -> Result<Typed> {
    fn renamed(own: &DataType) -> DataType {
        match own {
            DataType::Struct(fields)
                if fields.iter().enumerate().all(|(at, field)| *field.name() == format!("c{at}")) =>
            {
                DataType::Struct(
                    fields
                        .iter()
                        .zip(1..)
                        .map(|(field, number)| Field::new(format!("f{number}"), renamed(field.data_type()), true))
                        .collect(),
                )
            }
            DataType::List(item) => {
                DataType::List(item.as_ref().clone().with_data_type(renamed(item.data_type())).into())
            }
            other => other.clone(),
        }
    }
    let wanted = renamed(&value.data_type);
    let is_declared = matches!((&value.expr, &value.data_type), (Expr::Column(_), DataType::Struct(_)));
    if is_declared || wanted == value.data_type { Ok(value) } else { convert(value, &wanted) }
}

/// In `o.items[1].name`, the names before the first bracket are a column's, as in `o.items`.
pub fn split_access<'a>(root: &ast::Expr, chain: &'a [AccessExpr]) -> (ast::Expr, &'a [AccessExpr]) {
    let ast::Expr::Identifier(first) = root else { return (root.clone(), chain) };
    let name = |access: &AccessExpr| match access {
        AccessExpr::Dot(ast::Expr::Identifier(name)) => Some(name.clone()),
        _ => None,
    };
    let names: Vec<ast::Ident> = [first.clone()].into_iter().chain(chain.iter().map_while(name)).collect();
    let rest = &chain[names.len() - 1..];
    (ast::Expr::CompoundIdentifier(names), rest)
}

pub fn field_of(value: Typed, name: &str) -> Result<Typed> {
    if is_json(&value.data_type) {
        let error = Error::new(format!("a value of type {} has no field `{name}`", sql_name(&value.data_type)));
        return Err(error.of(SqlState::WrongKind).help(format!("write -> '{name}', or ->> '{name}' for its text")));
    }
    let DataType::Struct(fields) = &value.data_type else {
        if matches!(value.data_type, DataType::Map(..)) {
            return item(value, Typed::untyped(name));
        }
        let error = Error::new(format!("a value of type {} has no field `{name}`", sql_name(&value.data_type)));
        return Err(error.of(SqlState::WrongKind));
    };
    let exact = fields.iter().find(|field| field.name() == name);
    let Some(field) = exact.or_else(|| fields.iter().find(|field| field.name().eq_ignore_ascii_case(name))) else {
        let error = Error::new(format!("there is no field `{name}`")).of(SqlState::UnknownColumn);
        return Err(error.suggest(name, fields.iter().map(|field| field.name())));
    };
    let (arguments, data_type) = (vec![value.expr, Expr::literal(field.name().as_str())], field.data_type().clone());
    Ok(Typed::new(Expr::call(Function::Named("get_field".into()), arguments, data_type.clone()), data_type))
}

fn subscript(index: Typed) -> Result<Typed> {
    if index.data_type.is_numeric() {
        convert(index, &DataType::Int64)
    } else {
        require(index, &DataType::Int64, "a subscript")
    }
}

/// A vector's subscript as its array's.
fn from_one(index: Typed) -> Result<Typed> {
    call("+", vec![subscript(index)?, Typed::literal(1_i64)])
}

/// `value[index]`.
pub(super) fn item(value: Typed, index: Typed) -> Result<Typed> {
    match (&value.data_type, index.expr.as_literal().and_then(ScalarValue::try_as_str)) {
        (json, _) if is_json(json) => {
            let step = convert(index, &DataType::Utf8)?;
            call("#>", vec![value, array(vec![step])?])
        }
        (vector, _) if is_vector(vector) => item(underlying(value)?, from_one(index)?),
        (DataType::Struct(_), Some(Some(name))) => field_of(value, name),
        (DataType::Map(..), _) => {
            call("array_item", vec![by_datafusion("map_extract", vec![value, index])?, Typed::literal(1_i64)])
        }
        (DataType::List(_), _) => call("array_item", vec![value, subscript(index)?]),
        (other, _) => Err(not_an_array(other)),
    }
}

/// `value[first:last]`.
pub(super) fn range(value: Typed, first: Option<Typed>, last: Option<Typed>, step: Option<Typed>) -> Result<Typed> {
    if is_vector(&value.data_type) {
        return range(underlying(value)?, first.map(from_one).transpose()?, last.map(from_one).transpose()?, step);
    }
    if !matches!(value.data_type, DataType::List(_)) {
        return Err(not_an_array(&value.data_type));
    }
    let bound = |given: Option<Typed>, open: i64| subscript(given.unwrap_or(Typed::literal(open)));
    let arguments = vec![value, bound(first, 1)?, bound(last, i32::MAX.into())?];
    match step {
        Some(step) => by_datafusion("array_slice", [arguments, vec![step]].concat()),
        None => call("array_range", arguments),
    }
}

fn not_an_array(data_type: &DataType) -> Error {
    Error::new(format!("a value of type {} takes no such subscript", sql_name(data_type))).of(SqlState::WrongType)
}
