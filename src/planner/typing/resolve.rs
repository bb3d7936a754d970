//! Chooses among the overloads of a function or an operator, by PostgreSQL's rules.
//!
//! Of those that the arguments can be cast to unasked, it keeps the ones with the most exact matches, and then the ones
//! that want the most preferred types. An untyped literal goes to text if it can, and otherwise follows its neighbours.

use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;
use datafusion_expr::type_coercion::functions::fields_with_udf;
use datafusion_expr::{ReturnFieldArgs, ScalarUDF};

use super::Typed;
use super::casts::{cast_literal, common_type, convert, normalise, settled, to_decimal};
use super::fold::fold;
use super::parameters::needs_value;
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::{self, Body, Operand, Overload, TypePattern};
use crate::plan::{Expr, Function};
use crate::repr::json::is_json;
use crate::repr::types::{INTERVAL, NUMERIC, check_size, is_exact, sql_name, timestamp_with_zone};
use crate::repr::{Coercion, coercion};

pub(super) struct Argument {
    pub name: Option<String>,
    pub value: Typed,
}

/// An overload, and the parameter that each argument goes to.
struct Candidate {
    overload: &'static Overload,
    places: Vec<usize>,
}

impl Candidate {
    fn of(overload: &'static Overload, arguments: &[Argument]) -> Option<Self> {
        let parameters = &overload.parameters;
        let place = |(at, argument): (usize, &Argument)| match &argument.name {
            Some(name) => parameters.iter().position(|parameter| parameter.name.as_ref() == Some(name)),
            None if overload.is_variadic => Some(at.min(parameters.len() - 1)),
            None => (at < parameters.len()).then_some(at),
        };
        let places: Vec<usize> = arguments.iter().enumerate().map(place).collect::<Option<_>>()?;
        let is_filled = |at: usize| match places.iter().filter(|&&place| place == at).count() {
            0 => parameters[at].default.is_some(),
            given => given == 1 || overload.is_variadic,
        };
        (0..parameters.len()).all(is_filled).then_some(Self { overload, places })
    }

    fn pairs<'a>(&'a self, arguments: &'a [Argument]) -> impl Iterator<Item = (&'a TypePattern, &'a Typed)> {
        let patterns = self.places.iter().map(|&place| &self.overload.parameters[place].pattern);
        patterns.zip(arguments.iter().map(|argument| &argument.value))
    }

    /// What `T` stands for.
    fn element(&self, arguments: &[Argument]) -> Option<DataType> {
        let mut items = Vec::new();
        for (pattern, value) in self.pairs(arguments) {
            match (pattern, &value.data_type) {
                (TypePattern::Element, _) => items.push(value.clone()),
                (TypePattern::Array, DataType::List(item)) => {
                    items.push(Typed::new(Expr::Column(0), item.data_type().clone()));
                }
                _ => {}
            }
        }
        let common = if items.is_empty() { DataType::Utf8 } else { common_type(&items, "").ok()? };
        // The items of `'{1.25}'` may have more digits than the decimal beside it.
        let has_text = self.pairs(arguments).any(|(pattern, value)| *pattern == TypePattern::Array && value.is_untyped);
        Some(if has_text && common.is_decimal() { NUMERIC } else { common })
    }

    /// If `narrows`, a BIGINT will do for an INT.
    fn accepts(&self, arguments: &[Argument], is_operator: bool, narrows: bool) -> bool {
        let fits = |(pattern, value): (&TypePattern, &Typed)| match pattern {
            _ if is_open(value) => true,
            TypePattern::Any => !(is_operator && matches!(value.data_type, DataType::List(_))),
            TypePattern::Element => true,
            TypePattern::Array => matches!(value.data_type, DataType::List(_)),
            TypePattern::Numeric => is_exact(&value.data_type),
            TypePattern::Exactly(DataType::Int32) if narrows && value.data_type == DataType::Int64 => true,
            TypePattern::Exactly(wanted) => coercion(&value.data_type, wanted) == Some(Coercion::Implicit),
        };
        self.pairs(arguments).all(fits) && self.element(arguments).is_some()
    }
}

fn is_open(value: &Typed) -> bool {
    value.is_untyped || value.data_type.is_null()
}

fn is_exactly(pattern: &TypePattern, data_type: &DataType) -> bool {
    // An integer type that PostgreSQL lacks counts as the next that holds it, or it would go to DOUBLE.
    let data_type = match data_type {
        DataType::Int8 | DataType::UInt8 => &DataType::Int16,
        DataType::UInt16 => &DataType::Int32,
        DataType::UInt32 => &DataType::Int64,
        DataType::UInt64 => &NUMERIC,
        other => other,
    };
    match pattern {
        TypePattern::Exactly(wanted) => wanted == data_type,
        TypePattern::Numeric => data_type.is_decimal(),
        TypePattern::Array => matches!(data_type, DataType::List(_)),
        TypePattern::Any | TypePattern::Element => false,
    }
}

/// Each kind of type has one that its others are cast to when nothing else decides.
fn is_preferred(pattern: &TypePattern) -> bool {
    matches!(pattern, TypePattern::Exactly(wanted)
        if matches!(*wanted, DataType::Float64 | DataType::Utf8 | DataType::Boolean) || *wanted == timestamp_with_zone())
}

/// Numbers, intervals, other times, and all the rest.
fn kind(pattern: &TypePattern) -> u8 {
    match pattern {
        TypePattern::Numeric => 0,
        TypePattern::Exactly(number) if number.is_numeric() => 0,
        TypePattern::Exactly(INTERVAL) => 1,
        TypePattern::Exactly(time) if time.is_temporal() => 2,
        _ => 3,
    }
}

fn keep_best(candidates: &mut Vec<Candidate>, score: impl Fn(&Candidate) -> usize) {
    let best = candidates.iter().map(&score).max();
    candidates.retain(|candidate| Some(score(candidate)) == best);
}

fn choose(name: &str, arguments: &[Argument], narrows: bool) -> Option<Candidate> {
    let is_operator = functions::is_operator(name);
    let candidates = functions::overloads(name).iter().filter_map(|overload| Candidate::of(overload, arguments));
    let mut candidates: Vec<_> =
        candidates.filter(|candidate| candidate.accepts(arguments, is_operator, narrows)).collect();
    // In `'5' - '3'`, nothing speaks of JSON.
    if is_operator && arguments.iter().all(|argument| is_open(&argument.value)) {
        let is_of_json = |pattern: &TypePattern| matches!(pattern, TypePattern::Exactly(own) if is_json(own));
        candidates.retain(|candidate| !candidate.pairs(arguments).any(|(pattern, _)| is_of_json(pattern)));
    }
    keep_best(&mut candidates, |candidate| usize::from(!candidate.overload.is_extension));
    let count = |candidate: &Candidate, test: &dyn Fn(&TypePattern, &Typed) -> bool| {
        candidate.pairs(arguments).filter(|(pattern, value)| test(pattern, value)).count()
    };
    let neighbour = arguments.iter().find(|argument| !is_open(&argument.value)).map(|typed| &typed.value.data_type);
    let follows = |pattern: &TypePattern, _: &Typed| neighbour.is_some_and(|known| is_exactly(pattern, known));
    if is_operator && arguments.iter().any(|argument| is_open(&argument.value)) {
        keep_best(&mut candidates, |candidate| usize::from(count(candidate, &follows) == arguments.len()));
    }
    let matches = |pattern: &TypePattern, value: &Typed| !is_open(value) && is_exactly(pattern, &value.data_type);
    keep_best(&mut candidates, |candidate| count(candidate, &matches));
    let prefers = |pattern: &TypePattern, value: &Typed| !is_open(value) && is_preferred(pattern);
    keep_best(&mut candidates, |candidate| count(candidate, &|p, value| matches(p, value) || prefers(p, value)));
    let text = TypePattern::Exactly(DataType::Utf8);
    keep_best(&mut candidates, |candidate| count(candidate, &|pattern, value| is_open(value) && *pattern == text));
    // In `day + '1'` the literal could be a number, a time or an interval.
    let kinds = |candidate: &Candidate| -> Vec<u8> {
        candidate.pairs(arguments).filter(|(_, value)| is_open(value)).map(|(pattern, _)| kind(pattern)).collect()
    };
    if candidates.iter().any(|other| kinds(other) != kinds(&candidates[0])) {
        let takes_neighbour = |pattern: &TypePattern, value: &Typed| match (pattern, neighbour) {
            (TypePattern::Exactly(wanted), Some(known)) => {
                is_open(value) && coercion(known, wanted) == Some(Coercion::Implicit)
            }
            _ => is_open(value) && follows(pattern, value),
        };
        keep_best(&mut candidates, |candidate| count(candidate, &takes_neighbour));
        if is_operator && candidates.iter().any(|other| kinds(other) != kinds(&candidates[0])) {
            return None;
        }
    }
    let is_wanted = |pattern: &TypePattern| is_preferred(pattern) || *pattern == TypePattern::Exactly(INTERVAL);
    keep_best(&mut candidates, |candidate| count(candidate, &|pattern, value| is_open(value) && is_wanted(pattern)));
    keep_best(&mut candidates, |candidate| count(candidate, &follows));
    candidates.into_iter().next()
}

pub fn call(name: &str, values: Vec<Typed>) -> Result<Typed> {
    call_named(name, values.into_iter().map(|value| Argument { name: None, value }).collect())
}

pub(super) fn call_named(name: &str, arguments: Vec<Argument>) -> Result<Typed> {
    if functions::overloads(name).is_empty()
        && arguments.iter().all(|argument| argument.name.is_none())
        && let Some(function) = functions::scalar(name)
    {
        return call_datafusion(&function.kernel, arguments.into_iter().map(|argument| argument.value).collect());
    }
    // A file's integers are all BIGINT, also those that count days or places.
    let counts = !functions::is_operator(name) || ["+", "-"].contains(&name);
    let Some(candidate) = choose(name, &arguments, false).or_else(|| choose(name, &arguments, counts)) else {
        return Err(mismatch(name, &arguments.iter().map(|argument| &argument.value).collect::<Vec<_>>()));
    };
    let element = candidate.element(&arguments).unwrap_or(DataType::Utf8);
    let Candidate { overload, places } = candidate;
    let mut placed: Vec<(usize, Typed)> = places.into_iter().zip(arguments.into_iter().map(|it| it.value)).collect();
    for (at, parameter) in overload.parameters.iter().enumerate() {
        if let Some(default) = &parameter.default
            && placed.iter().all(|(place, _)| *place != at)
        {
            placed.push((at, Typed::untyped(default.as_str())));
        }
    }
    placed.sort_by_key(|(place, _)| *place);
    let concrete = |pattern: &TypePattern| match pattern {
        TypePattern::Exactly(data_type) => data_type.clone(),
        TypePattern::Numeric => NUMERIC,
        TypePattern::Any | TypePattern::Element => element.clone(),
        TypePattern::Array => DataType::new_list(element.clone(), true),
    };
    let fitted = |(place, value): (usize, Typed)| match &overload.parameters[place].pattern {
        TypePattern::Any => settled(value),
        TypePattern::Numeric => to_decimal(value),
        other => convert(value, &concrete(other)),
    };
    let values: Vec<Typed> = placed.into_iter().map(fitted).collect::<Result<_>>()?;
    let operands = values.iter().map(|it| Operand { data_type: it.data_type.clone(), constant: it.expr.as_literal() });
    let result = match overload.type_rule {
        Some(_) if !functions::is_operator(name) && values.iter().any(|value| value.expr.is_of_parameters()) => {
            return Err(needs_value());
        }
        Some(rule) => rule(&operands.collect::<Vec<_>>())?,
        None => concrete(&overload.result),
    };
    check_size(&result)?;
    if overload.is_strict && values.iter().any(|value| value.expr.as_literal().is_some_and(ScalarValue::is_null)) {
        return ScalarValue::try_from(&result).explained().map(Typed::literal);
    }
    if let Body::Borrowed(name) = overload.body {
        return convert(by_datafusion(name, values)?, &result);
    }
    let arguments = values.into_iter().map(|value| value.expr).collect();
    Ok(Typed::new(fold(Expr::call(Function::Overload(overload.id.clone()), arguments, result.clone())), result))
}

pub(super) fn mismatch(name: &str, values: &[&Typed]) -> Error {
    let shown = |value: &&Typed| if value.is_untyped { "a literal".to_owned() } else { sql_name(&value.data_type) };
    let types: Vec<String> = values.iter().take(20).map(shown).collect();
    let error = match &types[..] {
        [left, right] if functions::is_operator(name) => {
            Error::new(format!("there is no operator {left} {name} {right}"))
        }
        [only] if functions::is_operator(name) => Error::new(format!("there is no operator {name} {only}")),
        _ if functions::overloads(name).is_empty() && !functions::names().any(|known| known == name) => {
            let error = Error::new(format!("there is no function `{name}`")).of(SqlState::UnknownFunction);
            return error.suggest(name, functions::names());
        }
        _ => Error::new(format!("no function takes these arguments: {name}({})", types.join(", "))),
    };
    let forms: Vec<&str> = functions::overloads(name).iter().map(|overload| overload.id.as_str()).collect();
    let error = error.of(SqlState::UnknownFunction);
    let has = |test: fn(&DataType) -> bool| values.iter().any(|value| test(&value.data_type));
    if name == "row_number" {
        error.help("write row_number() OVER (ORDER BY ...)")
    } else if functions::is_operator(name) && has(DataType::is_temporal) && has(DataType::is_numeric) {
        error.help("a number is no time; write INTERVAL '30 days', n * INTERVAL '1 day' or DATE '2024-03-15'")
    } else if (1..=4).contains(&forms.len()) {
        error.help(format!("there is {}", forms.join(", ")))
    } else {
        error.help("SHOW FUNCTIONS lists what each takes; a CAST changes a type")
    }
}

pub(super) fn by_datafusion(name: &str, values: Vec<Typed>) -> Result<Typed> {
    let function = functions::scalar(name).ok_or_else(|| Error::internal(format!("DataFusion has no {name}")))?;
    call_datafusion(&function.kernel, values)
}

/// DataFusion's functions say for themselves which types they take.
fn call_datafusion(kernel: &ScalarUDF, values: Vec<Typed>) -> Result<Typed> {
    let field = |data_type: &DataType| Field::new("", data_type.clone(), true).into();
    let given: Vec<_> = values.iter().map(|value| field(&value.data_type)).collect();
    let fields =
        fields_with_udf(&given, kernel).map_err(|_| mismatch(kernel.name(), &values.iter().collect::<Vec<_>>()))?;
    let mut arguments = Vec::new();
    for (value, wanted) in values.into_iter().zip(&fields) {
        let wanted = wanted.data_type();
        let is_ours = value.is_untyped || coercion(&value.data_type, wanted) == Some(Coercion::Implicit);
        arguments.push(match value.expr.as_literal() {
            _ if value.data_type == *wanted => value.expr,
            Some(literal) if is_ours && value.parameter.is_none() => Expr::Literal(cast_literal(literal, wanted)?),
            _ if is_ours => convert(value, wanted)?.expr,
            _ => fold(value.expr.cast_by_arrow(wanted.clone())),
        });
    }
    let constants: Vec<_> = arguments.iter().map(Expr::as_literal).collect();
    let asked = ReturnFieldArgs { arg_fields: &fields, scalar_arguments: &constants };
    let result = kernel.return_field_from_args(asked).explained()?.data_type().clone();
    let can_depend_on_values = result.is_decimal() || result.is_temporal() || result.is_nested();
    if can_depend_on_values && arguments.iter().any(Expr::is_of_parameters) {
        return Err(needs_value());
    }
    let expr = match kernel.name().contains("cast") {
        true => as_cast(kernel, arguments, &result),
        false => Expr::call(Function::Named(kernel.name().to_owned()), arguments, result.clone()),
    };
    normalise(Typed::new(fold(expr), result))
}

/// `arrow_cast` and its kin have no kernel, and stand for a cast of their first argument.
fn as_cast(kernel: &ScalarUDF, mut arguments: Vec<Expr>, result: &DataType) -> Expr {
    let mut cast = arguments.swap_remove(0).cast_by_arrow(result.clone());
    if let Expr::Cast(cast) = &mut cast {
        cast.is_strict = !kernel.name().contains("try");
    }
    cast
}
