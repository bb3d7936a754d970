//! Arrays and rows as text: `{a,"b c",NULL}` and `(a,"b c",)`.
//!
//! Only the punctuation is dealt with here. The items of a whole column are converted together, by one cast.

mod read;
mod write;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, ListArray, StringArray};
use arrow::buffer::OffsetBuffer;

pub use read::from_text;
pub use write::to_text;

use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;

/// Arrow's offsets end at twice this.
const MAX_TEXT_BYTES: usize = 1 << 30;

pub fn check_length(bytes: usize) -> Result<()> {
    match bytes > MAX_TEXT_BYTES {
        true => Err(Error::new("these values would take more than 1 GiB as text").of(SqlState::OverLimit)),
        false => Ok(()),
    }
}

fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

/// Values as a client is shown them. That differs from a cast to text only in that booleans are `t` and `f`.
pub fn output_text(values: &ArrayRef) -> Result<StringArray> {
    match values.as_boolean_opt() {
        Some(truths) => Ok(truths.iter().map(|truth| truth.map(|truth| if truth { "t" } else { "f" })).collect()),
        None => super::to_text(values),
    }
}

/// The same lists, whose array of items has none that lies outside them or beneath a NULL.
pub fn compact(lists: &ListArray) -> Result<ListArray> {
    let (field, offsets, items, nulls) = lists.clone().into_parts();
    let first = offsets[0] as usize;
    let mut items = items.slice(first, offsets[lists.len()] as usize - first);
    let lengths = || offsets.lengths().enumerate().map(|(row, length)| (length, lists.is_valid(row)));
    let hides_items = lists.null_count() > 0 && lengths().any(|(length, is_valid)| length > 0 && !is_valid);
    if hides_items {
        let mut shown = BooleanBufferBuilder::new(items.len());
        for (length, is_valid) in lengths() {
            shown.append_n(length, is_valid);
        }
        items = arrow::compute::filter(&items, &BooleanArray::new(shown.finish(), None)).explained()?;
    }
    let offsets = match first > 0 || hides_items {
        true => OffsetBuffer::from_lengths(lengths().map(|(length, is_valid)| if is_valid { length } else { 0 })),
        false => offsets.clone(),
    };
    ListArray::try_new(field, offsets, items, nulls).explained()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int32Array;
    use arrow::datatypes::{DataType, Field, Int32Type};

    use super::*;

    #[test]
    fn compacting_drops_the_items_that_no_list_shows() {
        let field = Arc::new(Field::new_list_field(DataType::Int32, true));
        let items = Arc::new(Int32Array::from_iter_values(0..7));
        let nulls = vec![true, true, false, true, true].into();
        let lists = ListArray::new(field, OffsetBuffer::from_lengths([1, 2, 2, 1, 1]), items, Some(nulls)).slice(1, 3);
        let compacted = compact(&lists).unwrap();
        assert_eq!(compacted, lists);
        assert_eq!(compacted.values().as_primitive::<Int32Type>().values(), &[1, 2, 5]);
    }
}
