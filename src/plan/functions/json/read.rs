//! Finds values inside documents, and tests them.

use arrow::array::ArrayRef;

use super::{Document, bad_argument, each_document, each_list, texts_at};
use crate::common::error::Result;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::growth::Growth;
use crate::plan::functions::lists::{Lists, text_lists};
use crate::plan::functions::overload::{Overload, function};
use crate::repr::json::path::Path;
use crate::repr::json::scan::{self, Kind};
use crate::repr::json::{Flavor, Node};

pub(super) fn overloads(flavor: Flavor) -> Vec<Overload> {
    let json = flavor.name();
    vec![
        function(format!("->({json}, text) -> {json}"), member).infallible(),
        function(format!("->({json}, bigint) -> {json}"), element).infallible(),
        function(format!("->>({json}, text) -> text"), member).infallible(),
        function(format!("->>({json}, bigint) -> text"), element).infallible(),
        function(format!("#>({json}, text[]) -> {json}"), at_path).infallible(),
        function(format!("#>>({json}, text[]) -> text"), at_path).infallible(),
        function(format!("{json}_extract_path({json}, text...) -> {json}"), at_steps).about("The same as `#>`."),
        function(format!("{json}_extract_path_text({json}, text...) -> text"), at_steps).about("The same as `#>>`."),
        function(format!("{json}_typeof({json}) -> text"), |all| {
            all.map1(|value: Document| Ok(Kind::of(value.0).name()))
        })
        .infallible()
        .about("`object`, `array`, `string`, `number`, `boolean` or `null`."),
        function(format!("{json}_array_length({json}) -> integer"), |all| {
            all.map1(|value: Document| Ok(scan::elements(of_kind(value.0, Kind::Array)?)?.len() as i32))
        })
        .about("How many elements a JSON array has."),
        // The binder makes rows of these arrays.
        function(format!("{json}_array_elements({json}) -> {json}[]"), elements).growing(Growth::Linear(5)),
        function(format!("{json}_array_elements_text({json}) -> text[]"), elements).growing(Growth::Linear(3)),
        function(format!("{json}_object_keys({json}) -> text[]"), keys),
        function(format!("{json}_each({json}) -> {json}[]"), values).growing(Growth::Linear(2)),
        function(format!("{json}_each_text({json}) -> text[]"), values),
    ]
}

pub(super) fn of_jsonb() -> Vec<Overload> {
    let containing = |signature, kernel| function(signature, kernel).growing(Growth::Product(256));
    vec![
        containing("@>(jsonb, jsonb) -> boolean", |all| all.map2(contains)),
        containing("<@(jsonb, jsonb) -> boolean", |all| all.map2(|inner, outer| contains(outer, inner))),
        function("?(jsonb, text) -> boolean", has_key).infallible(),
        function("?|(jsonb, text[]) -> boolean", |all| has_keys(all, false)).infallible(),
        function("?&(jsonb, text[]) -> boolean", |all| has_keys(all, true)).infallible(),
        function("jsonb_exists(jsonb, text) -> boolean", has_key)
            .about("The same as `?`, which some drivers take for a parameter."),
        function("jsonb_exists_any(jsonb, text[]) -> boolean", |all| has_keys(all, false)).about("The same as `?|`."),
        function("jsonb_exists_all(jsonb, text[]) -> boolean", |all| has_keys(all, true)).about("The same as `?&`."),
        function("jsonb_path_query(jsonb, text) -> jsonb[]", |all| each_list(all, finding(all)))
            .growing(Growth::Linear(5)),
        function("jsonb_path_query_first(jsonb, text) -> jsonb", |all| {
            let mut find = finding(all);
            each_document(all, |text, row| Ok(find(text, row)?.and_then(|found| found.first().copied())))
        })
        .about("The first value at a path."),
        function("jsonb_path_query_array(jsonb, text) -> jsonb", |all| {
            let mut find = finding(all);
            each_document(all, |text, row| Ok(find(text, row)?.map(|found| format!("[{}]", found.join(", ")))))
        })
        .about("The values at a path, as a JSON array."),
        function("jsonb_path_exists(jsonb, text) -> boolean", |all| exists(all, false))
            .about("Whether a path names any value."),
        function("json_exists(jsonb, text) -> boolean", |all| exists(all, true)).about(
            "The same as `jsonb_path_exists`, but false where a strict path fails. It also takes JSON and text.",
        ),
        function("json_query(jsonb, text) -> jsonb", |all| only_value(all, |_| true))
            .about("The one value at a path, or else NULL. It also takes JSON and text."),
        function("json_value(jsonb, text) -> text", |all| {
            only_value(all, |kind| !matches!(kind, Kind::Array | Kind::Object))
        })
        .about("The one scalar at a path, or else NULL. It also takes JSON and text, and `RETURNING type`."),
    ]
}

fn of_kind(value: &str, wanted: Kind) -> Result<&str> {
    match Kind::of(value) {
        found if found == wanted => Ok(value),
        found => Err(bad_argument(format!("a JSON {} is needed, and this is a JSON {}", wanted.name(), found.name()))),
    }
}

fn member(all: &Arguments) -> Result<ArrayRef> {
    let keys = all.read::<&str>(1);
    each_document(all, |text, row| keys.get(row).map_or(Ok(None), |key| scan::member(text, key)))
}

fn element(all: &Arguments) -> Result<ArrayRef> {
    let indexes = all.read::<i64>(1);
    let is_jsonb = Flavor::of(all.values[0].array.data_type()) == Some(Flavor::Jsonb);
    each_document(all, |text, row| match (indexes.get(row), Kind::of(text)) {
        (Some(index), Kind::Array) => scan::element(text, index),
        // PostgreSQL stores a scalar as an array of one.
        (Some(0 | -1), kind) if is_jsonb && kind != Kind::Object => Ok(Some(text)),
        _ => Ok(None),
    })
}

fn at_path(all: &Arguments) -> Result<ArrayRef> {
    let paths = Lists::flattened(&all.values[1])?;
    each_document(all, |text, row| {
        texts_at(&paths, row).map_or(Ok(None), |steps| scan::descend(text.trim_ascii(), steps))
    })
}

fn at_steps(all: &Arguments) -> Result<ArrayRef> {
    let steps: Vec<_> = (1..all.values.len()).map(|at| all.read::<&str>(at)).collect();
    each_document(all, |text, row| scan::descend(text, steps.iter().map(|step| step.get(row))))
}

fn elements(all: &Arguments) -> Result<ArrayRef> {
    each_list(all, |text, _| scan::elements(of_kind(text, Kind::Array)?).map(Some))
}

fn values(all: &Arguments) -> Result<ArrayRef> {
    each_list(all, |text, _| {
        Ok(Some(scan::members(of_kind(text, Kind::Object)?)?.into_iter().map(|(_, value)| value).collect()))
    })
}

fn keys(all: &Arguments) -> Result<ArrayRef> {
    let documents = all.read::<Document>(0);
    text_lists(all, |row, items| {
        let Some(Document(text)) = documents.get(row) else { return Ok(false) };
        items.extend(scan::members(of_kind(text, Kind::Object)?)?.into_iter().map(|(key, _)| Some(key)));
        Ok(true)
    })
}

fn contains(outer: Document, inner: Document) -> Result<bool> {
    Node::parse(outer.0)?.contains(&Node::parse(inner.0)?)
}

/// An object's keys, an array's strings, or a string itself.
fn names(text: &str) -> Result<hashbrown::HashSet<std::borrow::Cow<'_, str>>> {
    let items = match Kind::of(text) {
        Kind::Object => return Ok(scan::members(text)?.into_iter().map(|(key, _)| key).collect()),
        Kind::Array => scan::elements(text)?,
        _ => vec![text],
    };
    items.into_iter().filter(|item| Kind::of(item) == Kind::String).map(scan::unquoted).collect()
}

fn has_key(all: &Arguments) -> Result<ArrayRef> {
    all.map2(|value: Document, key: &str| Ok(names(value.0)?.contains(key)))
}

fn has_keys(all: &Arguments, needs_all: bool) -> Result<ArrayRef> {
    let (documents, keys) = (all.read::<Document>(0), Lists::flattened(&all.values[1])?);
    all.by_row(|row| {
        let Some((Document(text), keys)) = documents.get(row).zip(texts_at(&keys, row)) else { return Ok(None) };
        let (own, mut keys) = (names(text)?, keys.into_iter().flatten());
        Ok(Some(if needs_all { keys.all(|key| own.contains(key)) } else { keys.any(|key| own.contains(key)) }))
    })
}

/// The second argument, which is read again only when it changes.
fn with_paths<'a, T>(
    all: &Arguments<'a>,
    apply: impl Fn(&Path, &'a str) -> Result<T>,
) -> impl FnMut(&'a str, usize) -> Result<Option<T>> {
    let (paths, mut last) = (all.read::<&str>(1), None::<(&str, Path)>);
    move |text, row| {
        let Some(written) = paths.get(row) else { return Ok(None) };
        let known = last.take().filter(|(known, _)| *known == written).map(|(_, path)| path);
        let (_, path) = last.insert((written, known.map_or_else(|| Path::parse(written), Ok)?));
        apply(path, text).map(Some)
    }
}

fn finding<'a>(all: &Arguments<'a>) -> impl FnMut(&'a str, usize) -> Result<Option<Vec<&'a str>>> {
    with_paths(all, Path::find)
}

fn exists(all: &Arguments, is_silent: bool) -> Result<ArrayRef> {
    let mut test = with_paths(all, |path, text| match path.find(text) {
        Err(_) if is_silent => Ok(false),
        found => Ok(!found?.is_empty()),
    });
    let documents = all.read::<Document>(0);
    all.by_row(|row| documents.get(row).map_or(Ok(None), |document| test(document.0, row)))
}

fn only_value(all: &Arguments, is_wanted: fn(Kind) -> bool) -> Result<ArrayRef> {
    let mut find = with_paths(all, |path, text| match path.find(text).as_deref() {
        Ok(&[only]) if is_wanted(Kind::of(only)) => Ok(Some(only)),
        _ => Ok(None),
    });
    each_document(all, |text, row| Ok(find(text, row)?.flatten()))
}
