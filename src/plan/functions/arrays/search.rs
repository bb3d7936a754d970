//! Looks for items in arrays. Containment finds no NULL; the functions take one NULL to equal another.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, StructArray};
use arrow::datatypes::{DataType, Field};
use arrow::row::{Row, RowConverter, Rows, SortField};
use datafusion_common::float_semantics::normalize_floats;

use super::{also_called, gather};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::{Argument, Arguments};
use crate::plan::functions::growth::Growth;
use crate::plan::functions::lists::{ListEnds, Lists};
use crate::plan::functions::overload::{Overload, function};
use crate::repr::datetime::lengths;
use crate::repr::nested::compact;

/// For up to so many items, to search a list again for each is quicker than to hash it.
const FEW_ITEMS: usize = 8;

pub(super) fn overloads() -> Vec<Overload> {
    let finding = |signature| {
        let overload = function(signature, position).taking_nulls();
        also_called(overload, &["list_position", "array_indexof", "list_indexof"])
    };
    vec![
        function("@>(T[], T[]) -> boolean", |arguments| contains(arguments, 0, 1, true)).infallible(),
        function("<@(T[], T[]) -> boolean", |arguments| contains(arguments, 1, 0, true)).infallible(),
        function("&&(T[], T[]) -> boolean", |arguments| contains(arguments, 0, 1, false)).infallible(),
        finding("array_position(T[], T) -> integer").infallible().about("The subscript of an item's first occurrence."),
        finding("array_position(T[], T, bigint) -> integer"),
        function("array_positions(T[], T) -> integer[]", positions)
            .also_called("list_positions")
            .taking_nulls()
            .infallible()
            .growing(Growth::Linear(5))
            .about("The subscripts of all of an item's occurrences."),
        function("array_remove(T[], T) -> T[]", substitute)
            .taking_nulls()
            .infallible()
            .about("Removes every occurrence of an item."),
        function("array_replace(T[], T, T) -> T[]", substitute)
            .taking_nulls()
            .growing(Growth::PerItem)
            .about("Replaces every occurrence of the second with the third."),
    ]
}

/// The same values, with intervals as their lengths at every depth.
fn by_length(values: &ArrayRef) -> Result<ArrayRef> {
    let field = |values: &ArrayRef| Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(match values.data_type() {
        DataType::Interval(_) => lengths(values)?,
        DataType::List(_) => {
            let (_, offsets, items, nulls) = compact(values.as_list())?.into_parts();
            let items = by_length(&items)?;
            Arc::new(ListArray::try_new(field(&items), offsets, items, nulls).explained()?)
        }
        DataType::Struct(_) => {
            let columns = values.as_struct().columns().iter().map(by_length).collect::<Result<Vec<_>>>()?;
            let fields = columns.iter().map(field).collect();
            let structs = StructArray::try_new_with_length(fields, columns, values.nulls().cloned(), values.len());
            Arc::new(structs.explained()?)
        }
        _ => values.clone(),
    })
}

/// Encodes two arrays of one type, so that values which SQL takes to be equal have the same bytes.
fn keys(left: &ArrayRef, right: &ArrayRef) -> Result<[Rows; 2]> {
    let left = normalize_floats(&by_length(left)?);
    let right = normalize_floats(&by_length(right)?);
    let converter = RowConverter::new(vec![SortField::new(left.data_type().clone())]).explained()?;
    Ok([converter.convert_columns(&[left]).explained()?, converter.convert_columns(&[right]).explained()?])
}

/// Whether one array has all the items of another, or any of them.
fn contains(arguments: &Arguments, whole_at: usize, part_at: usize, needs_all: bool) -> Result<ArrayRef> {
    let wholes = Lists::flattened(&arguments.values[whole_at])?;
    let parts = Lists::flattened(&arguments.values[part_at])?;
    let [held, sought] = keys(wholes.items(), parts.items())?;
    let nulls = parts.items().logical_nulls();
    arguments.by_row(|row| {
        let (Some(whole), Some(mut part)) = (wholes.get(row), parts.get(row)) else { return Ok(None) };
        let items = || whole.clone().map(|at| held.row(at));
        let hashed: Option<HashSet<Row>> = (whole.len().min(part.len()) > FEW_ITEMS).then(|| items().collect());
        let is_held = |at| match &hashed {
            _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(at)) => false,
            Some(hashed) => hashed.contains(&sought.row(at)),
            None => items().any(|item| item == sought.row(at)),
        };
        Ok(Some(if needs_all { part.all(is_held) } else { part.any(is_held) }))
    })
}

/// The first argument's lists, and the item that the second seeks in each.
struct Search {
    lists: Lists,
    items: Rows,
    sought: Rows,
    is_constant: bool,
}

impl Search {
    fn new(arguments: &Arguments) -> Result<Self> {
        let lists = Lists::of(&arguments.values[0])?;
        let Argument { array, is_constant } = &arguments.values[1];
        let [items, sought] = keys(lists.items(), array)?;
        Ok(Self { lists, items, sought, is_constant: *is_constant })
    }

    fn occurrences(&self, row: usize, among: Range<usize>) -> impl Iterator<Item = usize> {
        let sought = self.sought.row(if self.is_constant { 0 } else { row });
        among.filter(move |&at| self.items.row(at) == sought)
    }
}

fn subscript(list: &Range<usize>, at: usize) -> i32 {
    (at - list.start) as i32 + 1
}

fn position(arguments: &Arguments) -> Result<ArrayRef> {
    let search = Search::new(arguments)?;
    let starts = (arguments.values.len() > 2).then(|| arguments.read::<i64>(2));
    arguments.by_row(|row| {
        let Some(list) = search.lists.get(row).filter(|list| !list.is_empty()) else { return Ok(None) };
        let Some(start) = starts.as_ref().map_or(Some(1), |starts| starts.get(row)) else {
            return Err(Error::new("array_position cannot start at NULL").of(SqlState::BadSetting));
        };
        let first = list.start + start.max(1) as usize - 1;
        Ok(search.occurrences(row, first..list.end).next().map(|at| subscript(&list, at)))
    })
}

fn positions(arguments: &Arguments) -> Result<ArrayRef> {
    let search = Search::new(arguments)?;
    let mut subscripts = Vec::new();
    let mut ends = ListEnds::new(arguments.rows);
    for row in 0..arguments.rows {
        let list = search.lists.get(row);
        if let Some(list) = &list {
            subscripts.extend(search.occurrences(row, list.clone()).map(|at| subscript(list, at)));
        }
        ends.push(subscripts.len(), list.is_some())?;
    }
    ends.finish(Arc::new(Int32Array::from(subscripts)), arguments.result)
}

/// Leaves out each occurrence, and puts the third argument in its place if there is one.
fn substitute(arguments: &Arguments) -> Result<ArrayRef> {
    let search = Search::new(arguments)?;
    let new = arguments.values.get(2);
    let sources: Vec<_> = [search.lists.items()].into_iter().chain(new.map(|new| &new.array)).collect();
    gather(arguments, &sources, |row, items| {
        let Some(list) = search.lists.get(row) else { return Ok(false) };
        let mut copied = list.start;
        for at in search.occurrences(row, list.clone()) {
            items.copy(0, copied..at)?;
            copied = at + 1;
            if let Some(new) = new {
                items.copy(1, if new.is_constant { 0..1 } else { row..row + 1 })?;
            }
        }
        items.copy(0, copied..list.end)?;
        Ok(true)
    })
}
