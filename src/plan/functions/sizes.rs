//! Measures values without copying them. A slice counts only for what it shows.

use std::ops::Range;

use arrow::array::{Array, AsArray, OffsetSizeTrait};
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::ColumnarValue;

pub fn array_bytes(array: &dyn Array) -> u64 {
    range_bytes(array, 0..array.len())
}

/// What it takes as a column of so many rows.
pub fn column_bytes(value: &ColumnarValue, rows: usize) -> u64 {
    match value {
        ColumnarValue::Array(array) => array_bytes(array),
        ColumnarValue::Scalar(scalar) => scalar_bytes(scalar).saturating_mul(rows as u64),
    }
}

pub(super) fn scalar_bytes(scalar: &ScalarValue) -> u64 {
    match scalar {
        _ if let Some(text) = scalar.try_as_str() => text.map_or(0, str::len) as u64,
        ScalarValue::List(list) => array_bytes(&**list),
        ScalarValue::Struct(fields) => array_bytes(&**fields),
        other => other.data_type().primitive_width().unwrap_or_else(|| other.size()) as u64,
    }
}

fn between<O: OffsetSizeTrait>(offsets: &[O], rows: &Range<usize>) -> Range<usize> {
    offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
}

/// If it holds lists, the items of all its rows, and which of those belong to `rows`.
fn items<'a>(array: &'a dyn Array, rows: &Range<usize>) -> Option<(&'a dyn Array, Range<usize>)> {
    Some(match array.data_type() {
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            (lists.values().as_ref(), between(lists.value_offsets(), rows))
        }
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            (lists.values().as_ref(), between(lists.value_offsets(), rows))
        }
        DataType::FixedSizeList(_, len) => {
            let len = *len as usize;
            (array.as_fixed_size_list().values().as_ref(), rows.start * len..rows.end * len)
        }
        DataType::Map(..) => (array.as_map().entries(), between(array.as_map().value_offsets(), rows)),
        _ => return None,
    })
}

/// Of text, it is the length alone. Each item of a list counts for a few bytes more, so that none is free.
pub(super) fn range_bytes(array: &dyn Array, rows: Range<usize>) -> u64 {
    let viewed = |views: &[u128]| views[rows.clone()].iter().map(|&view| u64::from(view as u32)).sum();
    match array.data_type() {
        DataType::Utf8 => between(array.as_string::<i32>().value_offsets(), &rows).len() as u64,
        DataType::LargeUtf8 => between(array.as_string::<i64>().value_offsets(), &rows).len() as u64,
        DataType::Binary => between(array.as_binary::<i32>().value_offsets(), &rows).len() as u64,
        DataType::LargeBinary => between(array.as_binary::<i64>().value_offsets(), &rows).len() as u64,
        DataType::Utf8View => viewed(array.as_string_view().views()),
        DataType::BinaryView => viewed(array.as_binary_view().views()),
        DataType::Null | DataType::Boolean => rows.len() as u64,
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|field| item_bytes(field, rows.clone())).sum::<u64>()
        }
        _ if let Some((items, own)) = items(array, &rows) => item_bytes(items, own),
        other => {
            let width = other.primitive_width().unwrap_or_else(|| array.get_buffer_memory_size() / array.len().max(1));
            (width * rows.len()) as u64
        }
    }
}

/// The same, for values inside a list or a struct.
pub(super) fn item_bytes(array: &dyn Array, rows: Range<usize>) -> u64 {
    let offsets = if array.data_type().is_primitive() { 0 } else { 4 * rows.len() as u64 };
    offsets + range_bytes(array, rows)
}

/// How many items its lists have, at all depths.
pub(super) fn item_count(array: &dyn Array, rows: Range<usize>) -> u64 {
    items(array, &rows).map_or(0, |(items, own)| own.len() as u64 + item_count(items, own))
}

/// The same, of all its rows.
pub(super) fn column_items(value: &ColumnarValue) -> u64 {
    match value {
        ColumnarValue::Array(array) => item_count(array, 0..array.len()),
        ColumnarValue::Scalar(ScalarValue::List(list)) => item_count(&**list, 0..1),
        ColumnarValue::Scalar(ScalarValue::LargeList(list)) => item_count(&**list, 0..1),
        ColumnarValue::Scalar(_) => 0,
    }
}

/// What a NULL of this type takes.
pub(super) fn null_bytes(data_type: &DataType) -> u64 {
    match data_type {
        DataType::Struct(fields) => 1 + fields.iter().map(|field| null_bytes(field.data_type())).sum::<u64>(),
        DataType::FixedSizeList(item, len) => null_bytes(item.data_type()) * *len as u64,
        DataType::FixedSizeBinary(len) => *len as u64,
        other => other.primitive_width().unwrap_or(8) as u64,
    }
}
