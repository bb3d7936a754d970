//! Joins arrays, and takes parts of them.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_null_array};
use arrow::datatypes::DataType;

use super::{also_called, gather};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::lists::Lists;
use crate::plan::functions::overload::{Operand, Overload, function};

pub(super) fn overloads() -> Vec<Overload> {
    let catenating = |overload| also_called(overload, &["array_concat", "list_concat", "list_cat"]);
    let joining = [
        function("||(T[], T[]) -> T[]", concatenate),
        function("||(T[], T) -> T[]", |arguments| extend(arguments, 0, 1, true)),
        function("||(T, T[]) -> T[]", |arguments| extend(arguments, 1, 0, true)),
        catenating(function("array_cat(T[]...) -> T[]", concatenate))
            .about("Joins arrays, leaving out those that are NULL."),
        catenating(function("array_cat(T[], T) -> T[]", |arguments| extend(arguments, 0, 1, true)))
            .typed(|operands| deeper_type(&operands[0], &operands[1])),
        catenating(function("array_cat(T, T[]) -> T[]", |arguments| extend(arguments, 1, 0, true)))
            .typed(|operands| deeper_type(&operands[1], &operands[0])),
        also_called(
            function("array_append(T[], T) -> T[]", |arguments| extend(arguments, 0, 1, false)),
            &["list_append", "array_push_back", "list_push_back"],
        )
        .about("Adds an item at the end."),
        also_called(
            function("array_prepend(T, T[]) -> T[]", |arguments| extend(arguments, 1, 0, false)),
            &["list_prepend", "array_push_front", "list_push_front"],
        )
        .about("Adds an item at the start."),
    ];
    let parting = [
        function("array_item(T[], bigint) -> T", item).infallible(),
        function("array_range(T[], bigint, bigint) -> T[]", range).infallible(),
        function("trim_array(T[], bigint) -> T[]", trim).about("Removes so many items from the end."),
    ];
    joining.into_iter().map(|overload| overload.taking_nulls().infallible()).chain(parting).collect()
}

/// `array_cat` takes an item only if that is an array too.
fn deeper_type(array: &Operand, item: &Operand) -> Result<DataType> {
    match item.data_type {
        DataType::List(_) => Ok(array.data_type.clone()),
        _ => Err(Error::new("array_cat joins only arrays").help("add an item with ||").of(SqlState::WrongType)),
    }
}

fn concatenate(arguments: &Arguments) -> Result<ArrayRef> {
    let columns = arguments.values.iter().map(Lists::of).collect::<Result<Vec<_>>>()?;
    gather(arguments, &columns.iter().map(Lists::items).collect::<Vec<_>>(), |row, items| {
        let mut is_valid = false;
        for (source, lists) in columns.iter().enumerate() {
            if let Some(list) = lists.get(row) {
                items.copy(source, list)?;
                is_valid = true;
            }
        }
        Ok(is_valid)
    })
}

/// Joins an array and an item, in the order of their places among the arguments. If `is_joined`, an item that is an
/// array itself adds nothing if it is NULL or empty.
fn extend(arguments: &Arguments, array_at: usize, item_at: usize, is_joined: bool) -> Result<ArrayRef> {
    let lists = Lists::of(&arguments.values[array_at])?;
    let added = &arguments.values[item_at];
    let added_lists = added.array.as_list_opt::<i32>().filter(|_| is_joined);
    gather(arguments, &[lists.items(), &added.array], |row, items| {
        let at = if added.is_constant { 0 } else { row };
        let is_nothing = added_lists.is_some_and(|added| added.is_null(at) || added.value_length(at) == 0);
        let mut runs = [(0, lists.get(row).unwrap_or_default()), (1, at..at + usize::from(!is_nothing))];
        if item_at < array_at {
            runs.reverse();
        }
        for (source, run) in runs {
            items.copy(source, run)?;
        }
        Ok(lists.get(row).is_some() || added_lists.is_none_or(|added| added.is_valid(at)))
    })
}

fn item(arguments: &Arguments) -> Result<ArrayRef> {
    let lists = Lists::of(&arguments.values[0])?;
    let subscripts = arguments.read::<i64>(1);
    let place = |row| {
        let index = usize::try_from(subscripts.get(row)?).ok()?.checked_sub(1)?;
        lists.get(row)?.nth(index).map(|at| at as u32)
    };
    // Arrow reads item 0 for a NULL index.
    if lists.items().is_empty() {
        return Ok(new_null_array(arguments.result, arguments.rows));
    }
    arrow::compute::take(lists.items(), &(0..arguments.rows).map(place).collect::<UInt32Array>(), None).explained()
}

fn range(arguments: &Arguments) -> Result<ArrayRef> {
    let lists = Lists::of(&arguments.values[0])?;
    let [firsts, lasts] = [1, 2].map(|at| arguments.read::<i64>(at));
    gather(arguments, &[lists.items()], |row, items| {
        let (Some(list), Some(first), Some(last)) = (lists.get(row), firsts.get(row), lasts.get(row)) else {
            return Ok(false);
        };
        let end = last.clamp(0, list.len() as i64);
        let start = first.saturating_sub(1).clamp(0, end);
        items.copy(0, list.start + start as usize..list.start + end as usize)?;
        Ok(true)
    })
}

fn trim(arguments: &Arguments) -> Result<ArrayRef> {
    let lists = Lists::of(&arguments.values[0])?;
    let counts = arguments.read::<i64>(1);
    gather(arguments, &[lists.items()], |row, items| {
        let (Some(list), Some(count)) = (lists.get(row), counts.get(row)) else { return Ok(false) };
        if !(0..=list.len() as i64).contains(&count) {
            let message = format!("trim_array cannot remove {count} of an array's {} items", list.len());
            return Err(Error::new(message).of(SqlState::BadSetting));
        }
        items.copy(0, list.start..list.end - count as usize)?;
        Ok(true)
    })
}
