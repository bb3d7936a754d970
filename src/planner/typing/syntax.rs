//! Walks an expression's syntax tree, and gives each form its meaning.

use arrow::datatypes::DataType;
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Spanned, Subscript, TrimWhereField,
    UnaryOperator, Value,
};

use super::casts::{convert, normalise, require, written_cast};
use super::compare::{self, all_joined, check_copies, compare, compare_rows, negated_if};
use super::resolve::{by_datafusion, call, mismatch};
use super::type_names::oid_alias;
use super::{Surroundings, Typed, column_type, conditional, literals, nested};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::check_cancelled;
use crate::plan::{Expr, Function, Operator, Pattern};
use crate::repr::ColumnType;
use crate::sql::{Name, function_name, plain_arguments, unbracketed};

/// sqlparser finds the place of an expression by recursion.
const SPAN_STACK: usize = 64 << 20;

pub(super) struct Typer<'a> {
    pub around: &'a mut dyn Surroundings,
}

pub fn comparison(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

/// The fields of `(a, b)` or `ROW(a, b)`.
pub fn row_fields(written: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    match unbracketed(written) {
        ast::Expr::Tuple(fields) => Some(fields.iter().collect()),
        ast::Expr::Function(call) if function_name(call) == "row" => plain_arguments(call),
        _ => None,
    }
}

/// A sign belongs to its number, since the least INT is one further from zero than the greatest.
fn negated_number(mut operand: &ast::Expr) -> Option<String> {
    let mut is_negative = true;
    loop {
        operand = match operand {
            ast::Expr::Nested(inner) => inner,
            ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                is_negative = !is_negative;
                expr
            }
            ast::Expr::Value(value) if let Value::Number(digits, _) = &value.value => {
                return Some(if is_negative { format!("-{digits}") } else { digits.clone() });
            }
            _ => return None,
        };
    }
}

fn like(text: Typed, pattern: Typed, is_negated: bool, ignores_case: bool) -> Result<Typed> {
    let is_text = |value: &Typed| value.is_untyped || matches!(value.data_type, DataType::Utf8 | DataType::Null);
    if !is_text(&text) || !is_text(&pattern) {
        return Err(mismatch("~~", &[&text, &pattern]).help("LIKE takes text, so cast any other value to TEXT"));
    }
    if let Some(Some(constant)) = pattern.expr.as_literal().and_then(|literal| literal.try_as_str())
        && (constant.len() - constant.trim_end_matches('\\').len()) % 2 == 1
    {
        return Err(Error::new("a LIKE pattern cannot end with its escape character").of(SqlState::BadData));
    }
    let arguments = [text, pattern].map(|value| Ok(require(value, &DataType::Utf8, "LIKE")?.expr));
    let function = Function::Like(Pattern { is_negated, ignores_case, escape: None });
    Ok(Typed::boolean(Expr::call(function, arguments.into_iter().collect::<Result<_>>()?, DataType::Boolean)))
}

/// Any but AND, OR and the comparisons.
fn operate(left: Typed, operator: &BinaryOperator, right: Typed) -> Result<Typed> {
    match operator {
        BinaryOperator::PGLikeMatch => like(left, right, false, false),
        BinaryOperator::PGILikeMatch => like(left, right, false, true),
        BinaryOperator::PGNotLikeMatch => like(left, right, true, false),
        BinaryOperator::PGNotILikeMatch => like(left, right, true, true),
        other => match other.to_string() {
            symbol if crate::plan::functions::overloads(&symbol).is_empty() => {
                Err(Error::unsupported(format!("the operator {symbol}")))
            }
            symbol => call(&symbol, vec![left, right]),
        },
    }
}

impl Typer<'_> {
    pub fn expr(&mut self, written: &ast::Expr) -> Result<Typed> {
        check_cancelled()?;
        stacker::maybe_grow(256 << 10, 4 << 20, || {
            let typed = match self.around.operand(written)? {
                Some(operand) => normalise(operand),
                None => self.operation(written),
            };
            typed.map_err(|error| {
                if error.span().is_none() { error.at(stacker::grow(SPAN_STACK, || written.span())) } else { error }
            })
        })
    }

    pub fn all<'e>(&mut self, written: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        written.into_iter().map(|part| self.expr(part)).collect()
    }

    fn optional(&mut self, written: Option<&ast::Expr>) -> Result<Option<Typed>> {
        written.map(|part| self.expr(part)).transpose()
    }

    fn condition(&mut self, written: &ast::Expr, place: &str) -> Result<Expr> {
        Ok(require(self.expr(written)?, &DataType::Boolean, place)?.expr)
    }

    fn operation(&mut self, written: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Sql;
        let mut test = |value: &ast::Expr, test| Ok(Typed::boolean(self.condition(value, "IS")?.is(test)));
        match written {
            Sql::IsTrue(value) => test(value, Function::IsTrue),
            Sql::IsNotTrue(value) => test(value, Function::IsNotTrue),
            Sql::IsFalse(value) => test(value, Function::IsFalse),
            Sql::IsNotFalse(value) => test(value, Function::IsNotFalse),
            Sql::IsUnknown(value) => test(value, Function::IsNull),
            Sql::IsNotUnknown(value) => test(value, Function::IsNotNull),
            Sql::IsNull(value) => self.null_test(value, &Function::IsNull),
            Sql::IsNotNull(value) => self.null_test(value, &Function::IsNotNull),
            Sql::IsDistinctFrom(left, right) => self.compare(left, Operator::IsDistinctFrom, right),
            Sql::IsNotDistinctFrom(left, right) => self.compare(left, Operator::IsNotDistinctFrom, right),
            Sql::Nested(inner) => self.expr(inner),
            Sql::Value(value) => literals::literal(&value.value),
            Sql::Cast { kind, expr, data_type, format: None } if let Some(alias) = oid_alias(data_type) => {
                let value = self.expr(expr)?;
                let is_cast = matches!(kind, CastKind::Cast | CastKind::DoubleColon) || value.data_type.is_integer();
                self.as_alias(value, alias, is_cast)
            }
            Sql::TypedString(typed) if let Some(alias) = oid_alias(&typed.data_type) => {
                self.as_alias(literals::literal(&typed.value.value)?, alias, true)
            }
            Sql::TypedString(typed) => {
                written_cast(literals::literal(&typed.value.value)?, &column_type(&typed.data_type)?, true)
            }
            Sql::Interval(interval) => literals::interval(interval, self.expr(&interval.value)?),
            Sql::Cast { kind, expr, data_type, format: None } => {
                let is_strict = matches!(kind, CastKind::Cast | CastKind::DoubleColon);
                self.cast(expr, &column_type(data_type)?, is_strict)
            }
            Sql::UnaryOp { op, expr } => self.unary(*op, expr),
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right),
            Sql::Between { expr, negated, low, high } => Ok(negated_if(*negated, self.between(expr, low, high)?)),
            Sql::InList { expr, list, negated } => Ok(negated_if(*negated, self.in_list(expr, list)?)),
            Sql::AnyOp { left, compare_op, right, .. } => self.quantified(left, compare_op, right, Operator::Or),
            Sql::AllOp { left, compare_op, right } => self.quantified(left, compare_op, right, Operator::And),
            Sql::Case { operand, conditions, else_result, .. } => {
                let operand = self.optional(operand.as_deref())?;
                let (mut branches, depth) = (Vec::new(), self.around.guards().len());
                for branch in conditions {
                    let when = self.expr(&branch.condition)?;
                    let test = match &operand {
                        Some(operand) => compare(operand.clone(), Operator::Eq, when.clone()),
                        None => require(when.clone(), &DataType::Boolean, "WHEN"),
                    };
                    let test = test.map_or(Expr::literal(true), |test| test.expr);
                    self.around.guards().push(test.clone().is(Function::IsTrue));
                    branches.push((when, self.expr(&branch.result)?));
                    self.around.guards().pop();
                    self.around.guards().push(test.is(Function::IsNotTrue));
                }
                let otherwise = self.optional(else_result.as_deref())?;
                self.around.guards().truncate(depth);
                conditional::case(operand, branches, otherwise)
            }
            Sql::Function(function) => self.function(function),
            Sql::Collate { expr, collation } => match collation.to_string().trim_matches('"') {
                "C" | "POSIX" | "default" | "ucs_basic" => require(self.expr(expr)?, &DataType::Utf8, "COLLATE"),
                other => Err(Error::unsupported(format!("the collation {other}")).help("text sorts by code point")),
            },
            other => self.matching(other),
        }
    }

    /// The items of `ARRAY[...]::type[]` go straight to that type, and not by way of one that they have in common.
    fn cast(&mut self, value: &ast::Expr, to: &ColumnType, is_strict: bool) -> Result<Typed> {
        let value = unbracketed(value);
        match (value, &to.data_type) {
            (ast::Expr::Array(array), DataType::List(item)) if is_strict && !array.elem.is_empty() => {
                let item = ColumnType { data_type: item.data_type().clone(), modifier: to.modifier };
                let items = array.elem.iter().map(|value| self.cast(value, &item, true)).collect::<Result<_>>()?;
                convert(nested::array(items)?, &to.data_type)
            }
            _ => written_cast(self.expr(value)?, to, is_strict),
        }
    }

    fn matching(&mut self, written: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Sql;
        match written {
            Sql::Like { negated, any, expr, pattern, escape_char }
            | Sql::ILike { negated, any, expr, pattern, escape_char } => {
                let ignores_case = matches!(written, Sql::ILike { .. });
                let (text, escape) = (self.expr(expr)?, self.optional(escape_char.as_deref())?);
                let test = |text, pattern| match escape.clone() {
                    Some(escape) => like(text, call("like_escape", vec![pattern, escape])?, *negated, ignores_case),
                    None => like(text, pattern, *negated, ignores_case),
                };
                match &**pattern {
                    _ if *any => self.with_each_item(text, pattern, Operator::Or, test),
                    // sqlparser takes `LIKE ALL (...)` for a call.
                    Sql::Function(all)
                        if function_name(all) == "all"
                            && let Some(&[array]) = plain_arguments(all).as_deref() =>
                    {
                        self.with_each_item(text, array, Operator::And, test)
                    }
                    _ => test(text, self.expr(pattern)?),
                }
            }
            Sql::SimilarTo { negated, expr, pattern, escape_char } => {
                let text = self.expr(expr)?;
                let pattern =
                    call("similar_to_escape", self.all([&**pattern].into_iter().chain(escape_char.as_deref()))?)?;
                call(if *negated { "!~" } else { "~" }, vec![text, pattern])
            }
            Sql::RLike { negated, expr, pattern, .. } => {
                call(if *negated { "!~" } else { "~" }, self.all([&**expr, pattern])?)
            }
            other => self.spelt_call(other),
        }
    }

    /// The calls that the standard writes with keywords.
    fn spelt_call(&mut self, written: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Sql;
        let unit = |field: &DateTimeField| Typed::literal(field.to_string().trim_matches(['\'', '"']).to_lowercase());
        match written {
            Sql::AtTimeZone { timestamp, time_zone } => call("timezone", self.all([&**time_zone, timestamp])?),
            Sql::Extract { field, expr, .. } => call("extract", vec![unit(field), self.expr(expr)?]),
            Sql::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                call("ceil", vec![self.expr(expr)?])
            }
            Sql::Floor { expr, field: CeilFloorKind::DateTimeField(field) } => match field {
                DateTimeField::NoDateTime => call("floor", vec![self.expr(expr)?]),
                field => call("date_trunc", vec![unit(field), self.expr(expr)?]),
            },
            Sql::Position { expr, r#in } => call("strpos", self.all([&**r#in, expr])?),
            Sql::Substring { expr, substring_from, substring_for, .. } => {
                let text = self.expr(expr)?;
                let from = self.optional(substring_from.as_deref())?;
                let mut count = self.optional(substring_for.as_deref())?;
                if let Some(number) = count.take_if(|count| from.is_none() && count.data_type.is_numeric()) {
                    count = Some(convert(number, &DataType::Int64)?);
                }
                let from = from.or_else(|| count.as_ref().map(|_| Typed::literal(1_i32)));
                let name =
                    if matches!(written, Sql::Substring { shorthand: true, .. }) { "substr" } else { "substring" };
                call(name, [text].into_iter().chain(from).chain(count).collect())
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                call(name, self.all([&**expr].into_iter().chain(characters))?)
            }
            Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                let arguments = [&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref());
                call("overlay", self.all(arguments)?)
            }
            other => self.nested(other),
        }
    }

    fn nested(&mut self, written: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Sql;
        match written {
            Sql::Array(array) => nested::array(self.all(&array.elem)?),
            Sql::Tuple(fields) => self.structure(fields.iter().collect()),
            Sql::Struct { values, fields } if fields.is_empty() => self.structure(values.iter().collect()),
            Sql::Dictionary(fields) => {
                let fields = fields.iter().map(|field| Ok((field.key.value.clone(), self.expr(&field.value)?)));
                nested::named_struct(fields.collect::<Result<_>>()?)
            }
            Sql::Map(map) => {
                let keys = nested::array(self.all(map.entries.iter().map(|entry| &*entry.key))?)?;
                let values = nested::array(self.all(map.entries.iter().map(|entry| &*entry.value))?)?;
                by_datafusion("map", vec![keys, values])
            }
            Sql::CompoundFieldAccess { root, access_chain } => {
                let (root, chain) = nested::split_access(root, access_chain);
                let root = self.expr(&root)?;
                chain.iter().try_fold(root, |value, access| self.access(value, access))
            }
            Sql::GroupingSets(_) | Sql::Cube(_) | Sql::Rollup(_) => {
                Err(Error::new("ROLLUP, CUBE and GROUPING SETS belong in GROUP BY").of(SqlState::Syntax))
            }
            other => Err(Error::unsupported(format!(
                "the expression {}",
                crate::common::text::shorten(&other.to_string(), 60)
            ))),
        }
    }

    pub fn structure(&mut self, fields: Vec<&ast::Expr>) -> Result<Typed> {
        let field = |(at, written): (usize, &ast::Expr)| match written {
            ast::Expr::Named { expr, name } => Ok((name.value.clone(), self.expr(expr)?)),
            other => Ok((format!("c{at}"), self.expr(other)?)),
        };
        nested::named_struct(fields.into_iter().enumerate().map(field).collect::<Result<_>>()?)
    }

    fn access(&mut self, value: Typed, access: &AccessExpr) -> Result<Typed> {
        match access {
            AccessExpr::Dot(ast::Expr::Identifier(name)) => normalise(nested::field_of(value, &Name::from(name).text)?),
            AccessExpr::Dot(key @ ast::Expr::Value(_)) | AccessExpr::Subscript(Subscript::Index { index: key }) => {
                normalise(nested::item(value, self.expr(key)?)?)
            }
            AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                let first = self.optional(lower_bound.as_ref())?;
                let last = self.optional(upper_bound.as_ref())?;
                nested::range(value, first, last, self.optional(stride.as_ref())?)
            }
            AccessExpr::Dot(other) => Err(Error::unsupported(format!("the field {other}"))),
        }
    }

    fn unary(&mut self, operator: UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        match (operator, operand) {
            (UnaryOperator::Not, _) => Ok(Typed::boolean(self.condition(operand, "NOT")?.is(Function::Not))),
            (UnaryOperator::Minus, _) if let Some(digits) = negated_number(operand) => literals::number(&digits),
            _ => call(&operator.to_string(), vec![self.expr(operand)?]),
        }
    }

    fn binary(&mut self, left: &ast::Expr, operator: &BinaryOperator, right: &ast::Expr) -> Result<Typed> {
        match operator {
            BinaryOperator::And | BinaryOperator::Or => {
                let operator = if *operator == BinaryOperator::And { Operator::And } else { Operator::Or };
                let left = self.condition(left, operator.symbol())?;
                Ok(Typed::boolean(left.test(operator, self.condition(right, operator.symbol())?)))
            }
            BinaryOperator::Overlaps if let (Some(left), Some(right)) = (row_fields(left), row_fields(right)) => {
                call("overlaps", self.all(left.into_iter().chain(right))?)
            }
            _ if let Some(operator) = comparison(operator) => self.compare(left, operator, right),
            _ => operate(self.expr(left)?, operator, self.expr(right)?),
        }
    }

    /// The fields of rows, if all are written as rows. Otherwise each is a row of one field.
    fn rows(&mut self, written: &[&ast::Expr]) -> Result<Vec<Vec<Typed>>> {
        match written.iter().map(|row| row_fields(row)).collect::<Option<Vec<_>>>() {
            Some(rows) => rows.into_iter().map(|fields| self.all(fields)).collect(),
            None => written.iter().map(|value| self.all([*value])).collect(),
        }
    }

    fn compare(&mut self, left: &ast::Expr, operator: Operator, right: &ast::Expr) -> Result<Typed> {
        if row_fields(left).is_none() {
            return compare(self.expr(left)?, operator, self.expr(right)?);
        }
        let mut rows = self.rows(&[left, right])?;
        let right = rows.swap_remove(1);
        compare_rows(rows.swap_remove(0), operator, right)
    }

    pub fn between(&mut self, value: &ast::Expr, low: &ast::Expr, high: &ast::Expr) -> Result<Typed> {
        let rows = self.rows(&[value, low, high])?;
        let bounds = [(Operator::GtEq, &rows[1]), (Operator::LtEq, &rows[2])];
        let tests = bounds.map(|(operator, bound)| compare_rows(rows[0].clone(), operator, bound.clone()));
        Ok(all_joined(tests.into_iter().collect::<Result<_>>()?, Operator::And))
    }

    fn in_list(&mut self, value: &ast::Expr, list: &[ast::Expr]) -> Result<Typed> {
        if row_fields(value).is_none() {
            return compare::in_list(self.expr(value)?, self.all(list)?);
        }
        let mut rows = self.rows(&[value].into_iter().chain(list).collect::<Vec<_>>())?;
        let own = rows.remove(0);
        check_copies(&own, rows.len())?;
        let tests = rows.into_iter().map(|row| compare_rows(own.clone(), Operator::Eq, row));
        Ok(all_joined(tests.collect::<Result<_>>()?, Operator::Or))
    }

    /// A row is NULL if all its fields are, and not NULL if none is.
    fn null_test(&mut self, value: &ast::Expr, test: &Function) -> Result<Typed> {
        let fields = self.rows(&[value])?.concat();
        Ok(all_joined(
            fields.into_iter().map(|field| Typed::boolean(field.expr.is(test.clone()))).collect(),
            Operator::And,
        ))
    }

    /// ANY joins the comparisons with an array's items by OR, and ALL by AND.
    fn quantified(
        &mut self,
        value: &ast::Expr,
        operator: &BinaryOperator,
        array: &ast::Expr,
        joined_by: Operator,
    ) -> Result<Typed> {
        let (value, is_all) = (self.expr(value)?, joined_by == Operator::And);
        match comparison(operator).and_then(|own| if is_all { own.negated() } else { Some(own) }) {
            Some(operator) => Ok(negated_if(is_all, compare::compare_with_any(value, operator, self.expr(array)?)?)),
            None => self.with_each_item(value, array, joined_by, |value, item| operate(value, operator, item)),
        }
    }

    fn with_each_item(
        &mut self,
        value: Typed,
        array: &ast::Expr,
        joined_by: Operator,
        test: impl Fn(Typed, Typed) -> Result<Typed>,
    ) -> Result<Typed> {
        let array = unbracketed(array);
        let items = if let ast::Expr::Array(listed) = array {
            self.all(&listed.elem)?
        } else {
            let array = compare::as_array(self.expr(array)?, &value)?;
            if array.expr.as_literal().is_some_and(|constant| constant.is_null()) {
                return Ok(Typed::literal(None::<bool>));
            }
            compare::constant_items(&array)?
                .ok_or_else(|| Error::unsupported("matching the patterns in a computed array"))?
        };
        check_copies([&value], items.len())?;
        Ok(all_joined(items.into_iter().map(|item| test(value.clone(), item)).collect::<Result<_>>()?, joined_by))
    }
}
