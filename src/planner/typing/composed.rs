//! The aggregates that are a function of one or two accumulators: `json_agg` writes a list that is collected in order,
//! and `percentile_cont` takes two values and a count.

use arrow::array::{Array, AsArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float64Type};
use datafusion_common::ScalarValue;

use super::casts::{convert, normalise, require, settled};
use super::compare::sort_key;
use super::conditional::coalesce;
use super::nested::{array, named_struct, with_json_field_names};
use super::resolve::{call, mismatch};
use super::{Typed, evaluate, needs_value};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{AggregateFunction, Expr, Function, Percentile, Rounding, SortKey};
use crate::repr::types::{INTERVAL, TIMESTAMP};
use crate::repr::{cast, needs_sort_key};

const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };

pub type SortValue = (Typed, SortOptions);

/// A call of an aggregate, with its parts bound.
pub struct AggregateUse {
    pub name: String,
    pub arguments: Vec<Typed>,
    /// Its ORDER BY, or its WITHIN GROUP.
    pub order: Vec<SortValue>,
    pub is_within_group: bool,
    pub is_distinct: bool,
    /// The order that its rows have anyway, as from a subquery's ORDER BY or an event time.
    pub given_order: Vec<SortValue>,
    /// Failing that, one that all lists of a SELECT can share, so that their items line up.
    pub arbitrary_order: Vec<SortValue>,
}

/// What one accumulator is given.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Accumulated {
    pub function: AggregateFunction,
    pub argument: Option<Expr>,
    /// A row counts only where this is true.
    pub condition: Option<Expr>,
    pub is_distinct: bool,
    pub result: DataType,
}

impl Accumulated {
    fn of(function: AggregateFunction, argument: Typed, result: DataType) -> Self {
        Self { function, argument: Some(argument.expr), condition: None, is_distinct: false, result }
    }

    fn skipping_nulls_of<'a>(self, values: impl IntoIterator<Item = &'a Typed>) -> Self {
        Self {
            condition: values.into_iter().map(|value| value.expr.clone().is(Function::IsNotNull)).reduce(Expr::and),
            ..self
        }
    }
}

pub struct Aggregation {
    pub parts: Vec<Accumulated>,
    /// Gives the aggregate's value from their results.
    pub finish: Box<dyn FnOnce(Vec<Typed>) -> Result<Typed>>,
}

impl Aggregation {
    pub fn plain(part: Accumulated) -> Self {
        Self::then(part, Ok)
    }

    fn then(part: Accumulated, finish: impl FnOnce(Typed) -> Result<Typed> + 'static) -> Self {
        Self { parts: vec![part], finish: Box::new(|mut results| finish(results.swap_remove(0))) }
    }
}

fn prepared(value: &Typed) -> Result<Typed> {
    normalise(settled(value.clone())?)
}

/// A struct of sort keys and then the value, and how to sort by those keys.
fn keyed(value: Typed, order: &[SortValue]) -> Result<(Typed, Vec<SortKey>)> {
    let mut fields = Vec::new();
    for (at, (key, _)) in order.iter().enumerate() {
        fields.push((format!("key {at}"), sort_key(prepared(key)?)?));
    }
    fields.push(("value".into(), value));
    let keys = order.iter().enumerate().map(|(column, &(_, options))| SortKey { column, options });
    Ok((named_struct(fields)?, keys.collect()))
}

/// A list of the values. Those that tie in the order fall by their own.
pub fn collected(value: Typed, order: &[SortValue], is_distinct: bool) -> Result<Accumulated> {
    let mut order = order.to_vec();
    if is_distinct {
        order.push((value.clone(), ASCENDING));
    } else if order.last().is_some_and(|(key, options)| {
        key.expr == value.expr && *options == ASCENDING && !needs_sort_key(&key.data_type)
    }) {
        order.pop();
    }
    let result = DataType::new_list(value.data_type.clone(), true);
    crate::repr::types::check_size(&result)?;
    let (argument, order) = keyed(value, &order)?;
    Ok(Accumulated::of(AggregateFunction::Collect { order, is_distinct }, argument, result))
}

fn first(value: Typed, order: &[SortValue]) -> Result<Accumulated> {
    let result = value.data_type.clone();
    let (argument, order) = keyed(value, order)?;
    Ok(Accumulated::of(AggregateFunction::First(order), argument, result))
}

impl AggregateUse {
    fn list_order(&self) -> Result<&[SortValue]> {
        let is_argument = |(key, _): &SortValue| self.arguments.iter().any(|argument| argument.expr == key.expr);
        if self.is_distinct && !self.order.iter().all(is_argument) {
            return Err(Error::new(format!("with DISTINCT, {} can be ordered only by its arguments", self.name))
                .of(SqlState::UnknownColumn));
        }
        let mut orders = [&self.order, &self.given_order, &self.arbitrary_order]
            .into_iter()
            .take(if self.is_distinct { 1 } else { 3 });
        Ok(orders.find(|order| !order.is_empty()).map_or(&[], Vec::as_slice))
    }

    fn list(&self, value: Typed) -> Result<Accumulated> {
        collected(value, self.list_order()?, self.is_distinct)
    }

    fn joined_text(&self, text: &Typed, delimiter: &Typed) -> Result<Aggregation> {
        let [text, delimiter] = [text, delimiter].map(|value| require(value.clone(), &DataType::Utf8, &self.name));
        let (text, delimiter) = (text?, coalesce(vec![delimiter?, Typed::literal("")])?);
        if delimiter.expr.parts().all(|part| !matches!(part, Expr::Column(_))) {
            let part = self.list(text.clone())?.skipping_nulls_of([&text]);
            return Ok(Aggregation::then(part, |texts| call("array_to_string", vec![texts, delimiter])));
        }
        // Each value follows its own delimiter, but for the first.
        let item = call("||", vec![delimiter.clone(), text.clone()])?;
        let order = [self.list_order()?, &[(item.clone(), ASCENDING)]].concat();
        let parts = [collected(item, &order, self.is_distinct)?, first(call("length", vec![delimiter])?, &order)?];
        let finish = |results: Vec<Typed>| {
            let all = call("array_to_string", vec![results[0].clone(), Typed::literal("")])?;
            call("substr", vec![all, call("+", vec![results[1].clone(), Typed::literal(1_i32)])?])
        };
        Ok(Aggregation { parts: parts.map(|part| part.skipping_nulls_of([&text])).into(), finish: Box::new(finish) })
    }

    fn first_or_last(&self, value: &Typed, key: Option<&Typed>) -> Result<Aggregation> {
        let by_key: Vec<SortValue> = key.map(|key| (key.clone(), ASCENDING)).into_iter().collect();
        let Some(order) = [&by_key, &self.order, &self.given_order].into_iter().find(|order| !order.is_empty()) else {
            let error = Error::new(format!("{} needs an order, and its rows have no event time", self.name));
            return Err(error.help(format!("write {}(x ORDER BY ts), or any_value(x) if any will do", self.name)));
        };
        let is_last = self.name.starts_with("last");
        let order: Vec<SortValue> =
            order.iter().map(|(key, options)| (key.clone(), if is_last { !*options } else { *options })).collect();
        let skipped = key.into_iter().chain(self.name.ends_with("_value").then_some(value));
        Ok(Aggregation::plain(first(prepared(value)?, &order)?.skipping_nulls_of(skipped)))
    }
}

pub fn compose(call_of: AggregateUse) -> Result<Aggregation> {
    let AggregateUse { name, arguments, order, is_within_group, is_distinct, .. } = &call_of;
    let flavor = if name.starts_with("jsonb") { "jsonb" } else { "json" };
    let distinctly = |part| Accumulated { is_distinct: *is_distinct, ..part };
    let needs_within_group = name.starts_with("percentile") || name == "mode" && arguments.is_empty();
    if needs_within_group != *is_within_group && name != "listagg" && name != "string_agg" {
        let verb = if needs_within_group { "needs" } else { "takes no" };
        return Err(Error::new(format!("{name} {verb} WITHIN GROUP (ORDER BY ...)")).of(SqlState::WrongKind));
    }
    match (name.as_str(), &arguments[..], &order[..]) {
        ("array_agg", [value], _) => Ok(Aggregation::plain(call_of.list(prepared(value)?)?)),
        ("string_agg" | "listagg", [text, delimiter], _) => call_of.joined_text(text, delimiter),
        ("listagg", [text], _) => call_of.joined_text(text, &Typed::literal(",")),
        ("json_agg" | "jsonb_agg", [value], _) => {
            let part = call_of.list(with_json_field_names(prepared(value)?)?)?;
            Ok(Aggregation::then(part, move |items| call(&format!("{flavor}_of_items"), vec![items])))
        }
        ("json_object_agg" | "jsonb_object_agg", [key, value], _) => {
            let member = named_struct(vec![
                ("key".into(), prepared(key)?),
                ("value".into(), with_json_field_names(prepared(value)?)?),
            ])?;
            Ok(Aggregation::then(call_of.list(member)?, move |members| {
                call(&format!("{flavor}_of_members"), vec![members])
            }))
        }
        ("first" | "last" | "first_value" | "last_value", [value], _) => call_of.first_or_last(value, None),
        ("first" | "last", [value, key], []) => call_of.first_or_last(value, Some(key)),
        ("any_value", [value], _) => Ok(Aggregation::plain(first(prepared(value)?, order)?.skipping_nulls_of([value]))),
        ("arg_min" | "min_by" | "arg_max" | "max_by", [value, key], []) => {
            let order = [(key.clone(), SortOptions::new(name.contains("max"), false))];
            Ok(Aggregation::plain(first(prepared(value)?, &order)?.skipping_nulls_of([value, key])))
        }
        ("approx_distinct" | "approx_count_distinct", [value], _) => {
            let code = call("sketch_code", vec![sort_key(prepared(value)?)?])?;
            let part = Accumulated::of(AggregateFunction::DistinctEstimate, code, DataType::Int64);
            Ok(Aggregation::then(part, |count| coalesce(vec![count, Typed::literal(0_i64)])))
        }
        ("mode", [value], []) => mode(value, false).map(distinctly).map(Aggregation::plain),
        ("mode", [], [(value, options)]) => mode(value, options.descending).map(Aggregation::plain),
        ("median", [value], []) => {
            let value = prepared(value)?;
            let is_continuous = interpolated_type(&value.data_type).is_some();
            let Aggregation { parts, finish } = percentiles(value, (vec![Some(0.5)], false), false, is_continuous)?;
            Ok(Aggregation { parts: parts.into_iter().map(distinctly).collect(), finish })
        }
        ("percentile_cont" | "percentile_disc", [fractions], [(value, options)]) if !is_distinct => {
            let (mut value, is_continuous) = (prepared(value)?, name == "percentile_cont");
            if is_continuous && value.data_type.is_numeric() {
                value = convert(value, &DataType::Float64)?;
            }
            percentiles(value, constant_fractions(fractions)?, options.descending, is_continuous)
        }
        _ => Err(mismatch(name, &arguments.iter().collect::<Vec<_>>())),
    }
}

fn mode(value: &Typed, descending: bool) -> Result<Accumulated> {
    let value = prepared(value)?;
    sort_key(value.clone())?;
    Ok(Accumulated::of(AggregateFunction::Mode { descending }, value.clone(), value.data_type))
}

/// Also tells whether they are an array.
fn constant_fractions(given: &Typed) -> Result<(Vec<Option<f64>>, bool)> {
    if given.expr.has_parameters() {
        return Err(needs_value());
    }
    if given.expr.parts().any(|part| matches!(part, Expr::Column(_))) {
        return Err(Error::unsupported("a percentile whose fraction is not a constant"));
    }
    let is_text_of_array =
        given.expr.as_literal().and_then(ScalarValue::try_as_str).flatten().is_some_and(|text| text.starts_with('{'));
    let is_array = matches!(given.data_type, DataType::List(_)) || is_text_of_array;
    let wanted = if is_array { DataType::new_list(DataType::Float64, true) } else { DataType::Float64 };
    let value = cast(&evaluate(&require(given.clone(), &wanted, "a percentile")?.expr)?, &wanted)?;
    let fractions = value
        .as_list_opt::<i32>()
        .map_or(value.clone(), |lists| if lists.is_null(0) { lists.values().slice(0, 0) } else { lists.value(0) });
    let fractions: Vec<Option<f64>> = fractions.as_primitive::<Float64Type>().iter().collect();
    match fractions.iter().flatten().find(|fraction| !(0.0..=1.0).contains(*fraction)) {
        Some(outside) => {
            Err(Error::new(format!("a percentile's fraction is from 0 to 1, not {outside}")).of(SqlState::Overflow))
        }
        None if fractions.is_empty() => {
            Err(Error::new("a percentile needs at least one fraction").of(SqlState::BadSetting))
        }
        None => Ok((fractions, is_array)),
    }
}

/// The type of a point between two values.
fn interpolated_type(values: &DataType) -> Option<DataType> {
    match values {
        DataType::Date32 => Some(TIMESTAMP),
        own if own.is_decimal() || matches!(*own, DataType::Timestamp(..) | INTERVAL) => Some(own.clone()),
        number => number.is_numeric().then_some(DataType::Float64),
    }
}

fn percentiles(
    mut value: Typed,
    (fractions, is_array): (Vec<Option<f64>>, bool),
    descending: bool,
    is_continuous: bool,
) -> Result<Aggregation> {
    sort_key(value.clone())?;
    if is_continuous {
        let wanted = interpolated_type(&value.data_type).ok_or_else(|| mismatch("percentile_cont", &[&value]))?;
        value = convert(value, &wanted)?;
    }
    let roundings = if is_continuous { &[Rounding::Down, Rounding::Up][..] } else { &[Rounding::Discrete] };
    let place = |fraction: &Option<f64>| {
        let fraction_bits = fraction.unwrap_or(0.0).to_bits();
        roundings.iter().map(move |&rounding| Percentile { fraction_bits, rounding })
    };
    let function = AggregateFunction::Percentiles { places: fractions.iter().flat_map(place).collect(), descending };
    let mut parts = vec![Accumulated::of(function, value.clone(), DataType::new_list(value.data_type.clone(), true))];
    parts.extend(is_continuous.then(|| Accumulated::of(AggregateFunction::Count, value, DataType::Int64)));
    let finish = move |results: Vec<Typed>| {
        let picked = |at: Option<usize>| {
            call("array_item", vec![results[0].clone(), Typed::literal(at.map(|at| at as i64 + 1))])
        };
        let mut points = Vec::new();
        for (at, fraction) in fractions.into_iter().enumerate() {
            let at = fraction.map(|_| at * roundings.len());
            points.push(match results.get(1) {
                Some(count) => {
                    interpolated([picked(at)?, picked(at.map(|at| at + 1))?], fraction.unwrap_or(0.0), count)?
                }
                None => picked(at)?,
            });
        }
        let value = if is_array { array(points)? } else { points.swap_remove(0) };
        let has_values = results[0].expr.clone().is(Function::IsNotNull);
        Ok(Typed::new(Expr::case(vec![(has_values, value.expr)], None), value.data_type))
    };
    Ok(Aggregation { parts, finish: Box::new(finish) })
}

fn interpolated([low, high]: [Typed; 2], fraction: f64, count: &Typed) -> Result<Typed> {
    let steps = convert(call("-", vec![count.clone(), Typed::literal(1_i64)])?, &DataType::Float64)?;
    let position = call("*", vec![Typed::literal(fraction), steps])?;
    let mut share = call("-", vec![position.clone(), call("floor", vec![position])?])?;
    let is_whole = share.expr.clone().test(crate::plan::Operator::Eq, Expr::literal(0.0));
    if low.data_type.is_decimal() {
        // Only a median keeps its decimals, so the share is a half.
        share = Typed::literal(ScalarValue::Decimal128(Some(5), 1, 1));
    }
    let between = call("+", vec![low.clone(), call("*", vec![call("-", vec![high, low.clone()])?, share])?])?;
    let low = convert(low, &between.data_type)?;
    Ok(Typed::new(Expr::case(vec![(is_whole, low.expr)], Some(between.expr)), between.data_type))
}
