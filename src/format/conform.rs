//! Fits values that have types of their own, as Parquet's do, to the types of their columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringBuilder, StructArray, make_comparator, new_null_array,
};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use datafusion_common::float_semantics::normalize_floats;

use super::cells::Span;
use super::columns::match_fields;
use super::json::text_encoder;
use super::spelling::Spelling;
use super::values::parse_column;
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::repr;
use crate::repr::json::{self, Flavor, is_json};
use crate::repr::types::{self, UUID, canonical, show_value, sql_name};

#[derive(Clone, Copy, Default)]
pub struct Fit {
    /// Whether a value that its column's type would change is bad. An integer's column never rounds.
    pub is_exact: bool,
    /// What a number in a TIMESTAMP column counts.
    pub unit: Option<TimeUnit>,
}

impl Fit {
    /// Refuses a type of which no value could be read.
    pub fn check(self, from: &DataType, to: &DataType) -> Result<()> {
        if self.reads(from, to) {
            return Ok(());
        }
        let error = Error::new(format!("{} cannot be read as {}", sql_name(from), sql_name(to)));
        Err(match to {
            DataType::Timestamp(..) if from.is_numeric() => {
                error.help("if it counts from 1970, add timestamp_unit = 's', 'ms', 'us' or 'ns'")
            }
            _ => error,
        })
    }

    fn reads(self, from: &DataType, to: &DataType) -> bool {
        use DataType::{Binary, Map, Struct, Timestamp, Utf8};
        if let Some((from, to)) = item_of(from).zip(item_of(to)) {
            return self.reads(from.data_type(), to.data_type());
        }
        match (&canonical(from), &canonical(to)) {
            (from, to) if from == to || is_json(to) => true,
            (Struct(own), Struct(fields)) => {
                let mut pairs =
                    sources(own, fields).into_iter().zip(fields).filter_map(|(at, to)| Some((&own[at?], to)));
                pairs.clone().next().is_some() && pairs.all(|(from, to)| self.reads(from.data_type(), to.data_type()))
            }
            (Map(from, _), Map(to, _)) => {
                let mut pairs = children_of(from.data_type()).iter().zip(children_of(to.data_type()));
                pairs.all(|(from, to)| self.reads(from.data_type(), to.data_type()))
            }
            (_, Utf8) | (Binary, &UUID) | (&UUID, Binary) => true,
            (number, Timestamp(..)) if number.is_numeric() => self.unit.is_some(),
            (from, to) => repr::coercion(from, to).is_some(),
        }
    }

    /// The fields of a struct go by name, and one that it lacks is NULL.
    pub fn conform(self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        if values.data_type() == to {
            return Ok(values.clone());
        }
        convert_leaves(values, to, &|values, to| self.conform_leaf(values, to))
    }

    fn conform_leaf(self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        use DataType::{Binary, Timestamp, Utf8};
        let from = &canonical(values.data_type());
        let converted = match (from, to) {
            _ if values.data_type() == to => return Ok(values.clone()),
            (Utf8, _) if is_json(to) => return repr::cast(values, to),
            (Binary, _) if is_json(to) => return repr::cast(&types::cast(values, &Utf8)?, to),
            _ if let Some(flavor) = Flavor::of(to) => return flavor.read_all(&json::encode(values)?),
            (from, Utf8) if from.is_nested() => return json_texts(values),
            // Older writers do not say which bytes are text.
            (Binary, Utf8 | &UUID) | (&UUID, Binary) => return types::cast(values, to),
            (Utf8, Binary) if self.is_exact => return types::cast(values, to),
            (number, Timestamp(..)) if number.is_numeric() && self.unit.is_some() => return self.counted(values, to),
            _ if *to != canonical(to) => return types::cast(values, to),
            _ => repr::cast(values, to)?,
        };
        let has_fractions = from.is_floating() || from.is_decimal();
        if from != to && *to != Utf8 && !from.is_null() && (self.is_exact || has_fractions && to.is_integer()) {
            self.check_unchanged(&repr::cast(values, from)?, &converted)?;
        }
        Ok(converted)
    }

    fn check_unchanged(self, values: &ArrayRef, converted: &ArrayRef) -> Result<()> {
        // Text keeps all the digits of a float, which a cast to or from a decimal does not.
        let (from, to) = (values.data_type(), converted.data_type());
        let is_by_text = from.is_floating() && to.is_decimal() || from.is_decimal() && to.is_floating();
        let back = if is_by_text { repr::cast(converted, &DataType::Utf8)? } else { converted.clone() };
        let (before, after) = (normalize_floats(values), normalize_floats(&repr::try_cast(&back, from)?));
        let compare = make_comparator(&before, &after, Default::default()).explained()?;
        let Some(row) = (0..values.len()).find(|&row| compare(row, row).is_ne()) else { return Ok(()) };
        let shown = show_value(values, row);
        let error = match self.is_exact {
            true => Error::new(format!("{shown} does not fit {} unchanged", sql_name(to)))
                .help("the type was inferred from other files; declare the columns in CREATE STREAM"),
            false => Error::new(format!("{shown} is not a whole number")).help("give the column another type"),
        };
        Err(error.of(SqlState::BadData))
    }

    /// Numbers that count from 1970, read as they are from text.
    fn counted(self, numbers: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let texts = repr::to_text(numbers)?;
        let span = |row: usize| match texts.is_valid(row) {
            true => Span::new(texts.offsets()[row] as usize, texts.offsets()[row + 1] as usize),
            false => Span::NULL,
        };
        let spans: Vec<Span> = (0..texts.len()).map(span).collect();
        let mut flaws = Vec::new();
        let moments = parse_column(to, &Spelling::counting(self.unit), texts.values(), &spans, &mut flaws);
        match flaws.first() {
            Some(&(row, _)) => Err(repr::numeric::out_of_range(texts.value(row), to)),
            None => Ok(moments),
        }
    }
}

fn json_texts(values: &ArrayRef) -> Result<ArrayRef> {
    let field = Arc::new(Field::new("", values.data_type().clone(), true));
    let mut encode = text_encoder(&field, values)?;
    let (mut texts, mut text) = (StringBuilder::new(), String::new());
    for row in 0..values.len() {
        text.clear();
        if values.is_valid(row) {
            encode(row, &mut text);
        }
        texts.append_option(values.is_valid(row).then_some(&text));
    }
    Ok(Arc::new(texts.finish()))
}

/// Of a list in any of Arrow's layouts.
pub(super) fn item_of(list: &DataType) -> Option<&FieldRef> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match list {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => Some(item),
        _ => None,
    }
}

/// A struct's fields, such as the key and the value of a map's entries.
pub(super) fn children_of(data_type: &DataType) -> &[FieldRef] {
    if let DataType::Struct(fields) = data_type { fields } else { &[] }
}

/// For each of `fields`, the one of `own` that has its name.
pub(super) fn sources(own: &Fields, fields: &Fields) -> Vec<Option<usize>> {
    let names: Vec<String> = own.iter().map(|field| field.name().clone()).collect();
    match_fields(fields.iter().map(|field| field.name()), &names)
}

/// The same nesting, with another type at each leaf. The leaves are visited in order.
pub(super) fn map_leaves(data_type: &DataType, leaf: &mut impl FnMut(&DataType) -> DataType) -> DataType {
    let mut within =
        |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(map_leaves(field.data_type(), leaf)));
    match data_type {
        DataType::Struct(fields) if !is_json(data_type) => DataType::Struct(fields.iter().map(within).collect()),
        DataType::List(item) => DataType::List(within(item)),
        DataType::LargeList(item) => DataType::LargeList(within(item)),
        DataType::ListView(item) => DataType::ListView(within(item)),
        DataType::LargeListView(item) => DataType::LargeListView(within(item)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(within(item), *len),
        DataType::Map(entries, is_sorted) => DataType::Map(within(entries), *is_sorted),
        other => leaf(other),
    }
}

/// Goes down the lists, structs and maps that both types have, and leaves the rest to `leaf`.
///
/// That sees no value that lies beneath a NULL or outside a slice, so an error is always that of a row.
pub(super) fn convert_leaves(
    values: &ArrayRef,
    to: &DataType,
    leaf: &dyn Fn(&ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    if let Some((own, item)) = item_of(values.data_type()).zip(item_of(to)) {
        let lists = repr::nested::compact(types::cast(values, &DataType::List(own.clone()))?.as_list())?;
        let (_, offsets, items, nulls) = lists.into_parts();
        let items = convert_leaves(&items, item.data_type(), leaf)?;
        let lists: ArrayRef = Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls).explained()?);
        return types::cast(&lists, to);
    }
    let rebuilt = |structs: &StructArray, fields: &Fields, sources: Vec<Option<usize>>| {
        let columns = structs.flatten().1;
        let child = |(at, field): (Option<usize>, &FieldRef)| match at {
            Some(at) => convert_leaves(&columns[at], field.data_type(), leaf),
            None => Ok(new_null_array(field.data_type(), structs.len())),
        };
        let children = sources.into_iter().zip(fields).map(child).collect::<Result<_>>()?;
        StructArray::try_new_with_length(fields.clone(), children, structs.nulls().cloned(), structs.len()).explained()
    };
    match (values.data_type(), to) {
        (DataType::Struct(own), DataType::Struct(fields)) if !is_json(to) => {
            Ok(Arc::new(rebuilt(values.as_struct(), fields, sources(own, fields))?))
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) => {
            let (own, offsets, entries, nulls, _) = values.as_map().clone().into_parts();
            let lists = ListArray::try_new(own, offsets, Arc::new(entries), nulls).explained()?;
            let (_, offsets, entries, nulls) = repr::nested::compact(&lists)?.into_parts();
            let entries = rebuilt(entries.as_struct(), &children_of(entry.data_type()).into(), vec![Some(0), Some(1)])?;
            Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted).explained()?))
        }
        _ => leaf(values, to),
    }
}
