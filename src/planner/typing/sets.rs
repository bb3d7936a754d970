//! The functions that give rows, as the lists and the series that those rows are made of.

use arrow::datatypes::DataType;

use super::Typed;
use super::casts::{convert, normalise};
use super::catalog::{call_on_vector, underlying};
use super::resolve::{by_datafusion, call, mismatch};
use crate::common::error::Result;
use crate::repr::json::Flavor;
use crate::repr::types::{INTERVAL, TIMESTAMP, timestamp_with_zone};

/// One column of such a function.
pub enum Generated {
    Items(Typed),
    Series {
        length: Typed,
        /// Gives the value that has a number, from 1.
        item: Box<dyn FnOnce(Typed) -> Result<Typed>>,
    },
}

/// Each column has the name that PostgreSQL gives it, if it gives one.
pub fn generated(name: &str, arguments: Vec<Typed>) -> Result<Vec<(Option<&'static str>, Generated)>> {
    let items = |function: &str| call(function, arguments.clone()).map(Generated::Items);
    let flavor = name.split('_').next().unwrap_or_default();
    Ok(match name.trim_start_matches("jsonb_").trim_start_matches("json_") {
        "generate_series" | "range" => vec![(None, series(name, arguments)?)],
        "unnest" if !arguments.is_empty() => {
            arguments.into_iter().map(|list| Ok((None, Generated::Items(flattened(list)?)))).collect::<Result<_>>()?
        }
        "regexp_split_to_table" => vec![(None, items("regexp_split_to_array")?)],
        "generate_subscripts" if let Some(last) = call_on_vector("array_upper", &arguments) => {
            vec![(None, series(name, vec![Typed::literal(0_i32), last?])?)]
        }
        "_pg_expandarray" if let [array] = &arguments[..] => {
            let array = flattened(array.clone())?;
            let positions = series(name, vec![Typed::literal(1_i32), call("cardinality", vec![array.clone()])?])?;
            vec![(Some("x"), Generated::Items(array)), (Some("n"), positions)]
        }
        "generate_subscripts" if arguments.len() == 2 => {
            vec![(None, series(name, vec![Typed::literal(1_i32), call("array_length", arguments)?])?)]
        }
        "to_record" if arguments.len() == 1 => vec![(
            None,
            Generated::Items(super::nested::array(vec![convert(arguments[0].clone(), &Flavor::Jsonb.data_type())?])?),
        )],
        "string_to_table" => vec![(None, items("string_to_array")?)],
        "each" | "each_text" => {
            vec![(Some("key"), items(&format!("{flavor}_object_keys"))?), (Some("value"), items(name)?)]
        }
        "array_elements" | "array_elements_text" => vec![(Some("value"), items(name)?)],
        "to_recordset" => vec![(None, items(&format!("{flavor}_array_elements"))?)],
        _ => vec![(None, items(name)?)],
    })
}

/// An array of several dimensions gives the items of the innermost, and a map its entries.
fn flattened(list: Typed) -> Result<Typed> {
    let list = underlying(list)?;
    match &list.data_type {
        DataType::List(item) if matches!(item.data_type(), DataType::List(_)) => {
            flattened(by_datafusion("flatten", vec![list])?)
        }
        DataType::List(_) => normalise(list),
        DataType::Map(..) => by_datafusion("map_entries", vec![list]),
        _ => Err(mismatch("unnest", &[&list]).help("it takes an array; for a JSON array, use jsonb_array_elements")),
    }
}

fn series(name: &str, mut arguments: Vec<Typed>) -> Result<Generated> {
    let refusal = mismatch(name, &arguments.iter().collect::<Vec<_>>())
        .help("it takes numbers, or two timestamps and an interval");
    let known: Vec<DataType> =
        arguments.iter().filter(|value| !value.is_untyped).map(|value| value.data_type.clone()).collect();
    let is_of_times = known.iter().any(DataType::is_temporal);
    if arguments.len() == 1 {
        arguments.insert(0, Typed::literal(0_i32));
    }
    if arguments.len() == 2 && !is_of_times {
        arguments.push(Typed::literal(1_i32));
    }
    let Ok([start, stop, step]) = <[Typed; 3]>::try_from(arguments) else { return Err(refusal) };
    let (own, step_type) = match () {
        () if is_of_times && known.contains(&TIMESTAMP) && !known.contains(&timestamp_with_zone()) => {
            (TIMESTAMP, INTERVAL)
        }
        () if is_of_times => (timestamp_with_zone(), INTERVAL),
        () if known.iter().all(|own| own.is_integer() || own.is_null()) => (DataType::Int64, DataType::Int64),
        () => {
            let length =
                call("series_length", vec![start.clone(), stop, step.clone(), Typed::literal(name != "range")])
                    .map_err(|_| refusal)?;
            let item = |number| {
                call("+", vec![start, call("*", vec![call("-", vec![number, Typed::literal(1_i64)])?, step])?])
            };
            return Ok(Generated::Series { length, item: Box::new(item) });
        }
    };
    let fit = |value, to: &DataType| super::casts::require(value, to, name);
    let (start, stop, step) = (fit(start, &own)?, fit(stop, &own)?, fit(step, &step_type)?);
    let is_narrow =
        name != "range" && !is_of_times && known.iter().all(|own| own.is_signed_integer() && *own != DataType::Int64);
    let length = call("series_length", vec![start.clone(), stop, step.clone(), Typed::literal(name != "range")])?;
    let item = move |number| {
        convert(call("series_item", vec![start, step, number])?, if is_narrow { &DataType::Int32 } else { &own })
    };
    Ok(Generated::Series { length, item: Box::new(item) })
}
