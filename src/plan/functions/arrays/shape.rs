//! The dimensions of arrays. As in PostgreSQL, an empty array has none.

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::datatypes::DataType;

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::{Argument, Arguments};
use crate::plan::functions::lists::Lists;
use crate::plan::functions::overload::{Operand, Overload, function};
use crate::repr::types::{self, sql_name};

pub(super) fn overloads() -> Vec<Overload> {
    let overloads = [
        function("array_length(T[], bigint) -> integer", length)
            .also_called("list_length")
            .about("The length of a dimension. An empty array has none."),
        function("array_length(T[]) -> integer", outer_length).also_called("list_length"),
        function("array_lower(T[], bigint) -> integer", |arguments| of_dimension(arguments, |_| 1))
            .about("The first subscript of a dimension, which is 1."),
        function("array_upper(T[], bigint) -> integer", length).about("The last subscript of a dimension."),
        function("array_ndims(T[]) -> integer", dimensions)
            .also_called("list_ndims")
            .about("How many dimensions an array has."),
        function("array_dims(T[]) -> text", bounds).about("The bounds of each dimension, as in [1:2][1:3]."),
        function("cardinality(any) -> integer", cardinality)
            .typed(counted_type)
            .about("How many items an array has in all its dimensions, or entries a map."),
    ];
    overloads.map(Overload::infallible).into()
}

/// The length of each dimension. Where lists differ in length, the first stands for all.
fn lengths(argument: &Argument, row: usize) -> impl Iterator<Item = i32> {
    let outermost: (&ListArray, usize) = (argument.array.as_list(), if argument.is_constant { 0 } else { row });
    let has_items = |&(lists, at): &(&ListArray, usize)| lists.is_valid(at) && lists.value_length(at) > 0;
    let firsts = std::iter::successors(Some(outermost).filter(has_items), move |&(lists, at)| {
        Some((lists.values().as_list_opt()?, lists.offsets()[at] as usize)).filter(has_items)
    });
    firsts.map(|(lists, at)| lists.value_length(at))
}

fn of_dimension(arguments: &Arguments, measure: fn(i32) -> i32) -> Result<ArrayRef> {
    let dimensions = arguments.read::<i64>(1);
    arguments.by_row(|row| {
        let index = dimensions.get(row).filter(|&dimension| dimension > 0).map(|dimension| dimension as usize - 1);
        Ok(index.and_then(|index| lengths(&arguments.values[0], row).nth(index)).map(measure))
    })
}

fn length(arguments: &Arguments) -> Result<ArrayRef> {
    of_dimension(arguments, |length| length)
}

/// This form is DataFusion's, and gives 0 for an empty array.
fn outer_length(arguments: &Arguments) -> Result<ArrayRef> {
    item_counts(arguments, &Lists::of(&arguments.values[0])?)
}

fn item_counts(arguments: &Arguments, lists: &Lists) -> Result<ArrayRef> {
    arguments.by_row(|row| Ok(lists.get(row).map(|list| list.len() as i32)))
}

fn dimensions(arguments: &Arguments) -> Result<ArrayRef> {
    arguments.by_row(|row| Ok(Some(lengths(&arguments.values[0], row).count() as i32).filter(|&count| count > 0)))
}

fn bounds(arguments: &Arguments) -> Result<ArrayRef> {
    arguments.by_row(|row| {
        let bounds: String = lengths(&arguments.values[0], row).map(|length| format!("[1:{length}]")).collect();
        Ok(Some(bounds).filter(|bounds| !bounds.is_empty()))
    })
}

fn counted_type(operands: &[Operand]) -> Result<DataType> {
    use DataType::{FixedSizeList, Int32, LargeList, List, Map, Null};
    match &operands[0].data_type {
        List(_) | LargeList(_) | FixedSizeList(..) | Map(..) | Null => Ok(Int32),
        other => {
            Err(Error::new(format!("cardinality takes an array, not {}", sql_name(other))).of(SqlState::WrongType))
        }
    }
}

fn cardinality(arguments: &Arguments) -> Result<ArrayRef> {
    let values = arguments.array(0)?;
    let array = match values.data_type() {
        DataType::List(_) => values.clone(),
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            types::cast(&values, &DataType::List(item.clone()))?
        }
        _ => {
            let maps = values.as_map_opt();
            return arguments
                .by_row(|row| Ok(maps.filter(|maps| maps.is_valid(row)).map(|maps| maps.value_length(row))));
        }
    };
    item_counts(arguments, &Lists::flattened(&Argument { array, is_constant: false })?)
}
