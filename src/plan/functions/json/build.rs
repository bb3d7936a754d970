//! Makes documents of other values. JSON's spaces are those that PostgreSQL gives each function.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;

use super::{Results, bad_argument, each_document, texts_at};
use crate::common::error::Result;
use crate::plan::functions::Operand;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::growth::Growth;
use crate::plan::functions::lists::Lists;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::json::{Flavor, Node, encode, is_json, write_string};
use crate::repr::types::sql_name;

/// Quotes, names and commas can take several times what the values do.
const GROWTH: Growth = Growth::Linear(6);

pub(super) fn overloads(flavor: Flavor) -> Vec<Overload> {
    let json = flavor.name();
    let building = |signature: String, kernel| function(signature, kernel).taking_nulls().growing(GROWTH);
    vec![
        function(format!("to_{json}(any) -> {json}"), convert).growing(GROWTH).about("Any value as JSON."),
        building(format!("{json}_build_array(any...) -> {json}"), build_array).about("A JSON array of the arguments."),
        building(format!("{json}_build_array() -> {json}"), build_array),
        building(format!("{json}_build_object(any...) -> {json}"), build_object)
            .typed(if flavor == Flavor::Json {
                |all| check_pairs(all, Flavor::Json)
            } else {
                |all| check_pairs(all, Flavor::Jsonb)
            })
            .about("A JSON object of keys and values that alternate."),
        building(format!("{json}_build_object() -> {json}"), build_object),
        function(format!("{json}_object(text[]) -> {json}"), object_of_texts)
            .growing(GROWTH)
            .about("A JSON object of strings, from keys and values that alternate, or are in two arrays."),
        function(format!("{json}_object(text[], text[]) -> {json}"), object_of_texts).growing(GROWTH),
        function(format!("{json}_strip_nulls({json}) -> {json}"), strip_nulls)
            .about("Leaves out the members that are null, at any depth."),
        // The aggregates collect an array, and these finish it.
        function(format!("{json}_of_items(T[]) -> {json}"), array_of_items).growing(GROWTH),
        function(format!("{json}_of_members(T[]) -> {json}"), object_of_members).growing(GROWTH),
    ]
}

pub(super) fn of_json() -> Vec<Overload> {
    vec![
        function("row_to_json(any) -> json", convert).growing(GROWTH).about("The same as `to_json`."),
        function("array_to_json(T[]) -> json", convert).growing(GROWTH).about("The same as `to_json`."),
    ]
}

fn check_pairs(operands: &[Operand], flavor: Flavor) -> Result<DataType> {
    if operands.len() % 2 == 1 {
        return Err(bad_argument("an object needs a value for each key"));
    }
    operands.iter().step_by(2).try_for_each(|key| check_key(&key.data_type)).map(|()| flavor.data_type())
}

fn check_key(key: &DataType) -> Result<()> {
    if key.is_nested() { Err(bad_argument(format!("an object's key cannot be a {}", sql_name(key)))) } else { Ok(()) }
}

/// `write` tells by `false` that a row is NULL.
fn written(all: &Arguments, mut write: impl FnMut(usize, &mut String) -> Result<bool>) -> Result<ArrayRef> {
    let (mut results, mut text, mut normal) = (Results::of(all.result), String::new(), String::new());
    for row in 0..all.rows {
        text.clear();
        let is_valid = write(row, &mut text)?;
        if is_valid && results.flavor == Some(Flavor::Jsonb) {
            normal.clear();
            Node::parse(&text)?.write(" ", None, &mut normal);
            std::mem::swap(&mut text, &mut normal);
        }
        results.push(is_valid.then_some(&text))?;
    }
    Ok(results.finish())
}

fn text_at(texts: &StringArray, at: usize) -> Option<&str> {
    texts.is_valid(at).then(|| texts.value(at))
}

fn encode_all(all: &Arguments) -> Result<Vec<StringArray>> {
    all.values.iter().map(|value| encode(&value.array)).collect()
}

/// An argument's JSON. A constant has only the one.
fn at_row(texts: &StringArray, row: usize) -> Option<&str> {
    text_at(texts, row.min(texts.len() - 1))
}

fn write_array<'a>(items: impl Iterator<Item = Option<&'a str>>, separator: &str, out: &mut String) {
    out.push('[');
    out.extend(items.flat_map(|item| [separator, item.unwrap_or("null")]).skip(1));
    out.push(']');
}

/// Keys and values are JSON already. `margin` goes inside the braces.
fn write_object<'a>(
    members: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>,
    margin: &str,
    out: &mut String,
) -> Result<bool> {
    out.extend(["{", margin]);
    for (at, (key, value)) in members.enumerate() {
        let key = key.ok_or_else(|| bad_argument("an object's key cannot be NULL"))?;
        let quote = if key.starts_with('"') { "" } else { "\"" };
        out.extend([if at > 0 { ", " } else { "" }, quote, key, quote, " : ", value.unwrap_or("null")]);
    }
    out.extend([margin, "}"]);
    Ok(true)
}

fn convert(all: &Arguments) -> Result<ArrayRef> {
    let texts = encode(&all.values[0].array)?;
    written(all, |row, out| Ok(at_row(&texts, row).map(|text| out.push_str(text)).is_some()))
}

fn build_array(all: &Arguments) -> Result<ArrayRef> {
    let items = encode_all(all)?;
    written(all, |row, out| {
        write_array(items.iter().map(|texts| at_row(texts, row)), ", ", out);
        Ok(true)
    })
}

fn build_object(all: &Arguments) -> Result<ArrayRef> {
    let parts = encode_all(all)?;
    written(all, |row, out| {
        write_object(parts.chunks(2).map(|pair| (at_row(&pair[0], row), at_row(&pair[1], row))), "", out)
    })
}

fn object_of_texts(all: &Arguments) -> Result<ArrayRef> {
    let lists = all.values.iter().map(Lists::flattened).collect::<Result<Vec<_>>>()?;
    let quoted = |text: Option<&str>| {
        let mut string = String::new();
        text.map(|text| write_string(text, &mut string)).map(|()| string)
    };
    written(all, |row, out| {
        let Some(given) = lists.iter().map(|lists| texts_at(lists, row)).collect::<Option<Vec<_>>>() else {
            return Ok(false);
        };
        let parts: Vec<Option<String>> = match &given[..] {
            [keys, values] if keys.len() == values.len() => {
                keys.iter().zip(values).flat_map(|(key, value)| [*key, *value]).map(quoted).collect()
            }
            [both] if both.len() % 2 == 0 => both.iter().copied().map(quoted).collect(),
            _ => return Err(bad_argument("an object needs a value for each key")),
        };
        write_object(parts.chunks(2).map(|pair| (pair[0].as_deref(), pair[1].as_deref())), "", out)
    })
}

fn array_of_items(all: &Arguments) -> Result<ArrayRef> {
    let lists = Lists::of(&all.values[0])?;
    let items = encode(lists.items())?;
    let has_lines = lists.items().data_type().is_nested() && !is_json(lists.items().data_type());
    written(all, |row, out| {
        let Some(places) = lists.get(row) else { return Ok(false) };
        out.push('[');
        for at in places.clone() {
            let separator = if has_lines && items.is_valid(at) { ", \n " } else { ", " };
            out.extend([if at > places.start { separator } else { "" }, text_at(&items, at).unwrap_or("null")]);
        }
        out.push(']');
        Ok(true)
    })
}

/// Each item is a struct of a key and a value.
fn object_of_members(all: &Arguments) -> Result<ArrayRef> {
    let lists = Lists::of(&all.values[0])?;
    let Some([keys, values]) = lists.items().as_struct_opt().map(|members| members.columns()) else {
        return Err(bad_argument("an object needs a value for each key"));
    };
    check_key(keys.data_type())?;
    let (keys, values) = (encode(keys)?, encode(values)?);
    written(all, |row, out| {
        let member = |at| (text_at(&keys, at), text_at(&values, at));
        lists.get(row).map_or(Ok(false), |places| write_object(places.map(member), " ", out))
    })
}

fn strip_nulls(all: &Arguments) -> Result<ArrayRef> {
    fn strip(node: &mut Node) {
        match node {
            Node::Array(items) => items.iter_mut().for_each(strip),
            Node::Object(members) => {
                members.retain(|(_, value)| !matches!(value, Node::Null));
                members.iter_mut().for_each(|(_, value)| strip(value));
            }
            _ => {}
        }
    }
    let space = if Flavor::of(all.result) == Some(Flavor::Jsonb) { " " } else { "" };
    each_document(all, |text, _| {
        let (mut node, mut stripped) = (Node::parse_as_written(text)?, String::new());
        strip(&mut node);
        node.write(space, None, &mut stripped);
        Ok(Some(stripped))
    })
}
