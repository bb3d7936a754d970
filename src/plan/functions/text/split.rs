//! Splits text at a delimiter, and joins arrays with one.

use arrow::array::{Array, ArrayRef};
use wide::u8x16;

use super::{bad_argument, written};
use crate::common::error::Result;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::growth::Growth;
use crate::plan::functions::lists::{Lists, text_lists};
use crate::plan::functions::overload::{Overload, function};
use crate::repr::nested::output_text;

pub(super) fn overloads() -> Vec<Overload> {
    let splitting = |signature| {
        let overload = function(signature, string_to_array).also_called("string_to_list");
        overload.taking_nulls().infallible().growing(Growth::Linear(5))
    };
    let joining = |signature| {
        let overload = function(signature, array_to_string).taking_nulls().growing(Growth::PerItem);
        overload.also_called("list_to_string").also_called("array_join").also_called("list_join")
    };
    vec![
        function("split_part(text, text, bigint) -> text", |arguments| arguments.map3(split_part))
            .about("The nth field between delimiters, counted from the end if n is negative."),
        function("split_index(text, text, bigint) -> text", |arguments| arguments.map3(split_index))
            .infallible()
            .about("The field between delimiters at an index from 0, or NULL."),
        splitting("string_to_array(text, text) -> text[]")
            .about("The fields between delimiters, with NULL for those that equal the third."),
        splitting("string_to_array(text, text, text) -> text[]"),
        joining("array_to_string(T[], text) -> text")
            .about("Joins items with a delimiter. NULLs are left out, or written as the third."),
        joining("array_to_string(T[], text, text) -> text"),
    ]
}

/// An empty delimiter parts nothing.
fn fields<'a>(text: &'a str, delimiter: &'a str) -> impl Iterator<Item = &'a str> {
    let (whole, parts) = if delimiter.is_empty() { (Some(text), None) } else { (None, Some(text.split(delimiter))) };
    whole.into_iter().chain(parts.into_iter().flatten())
}

/// Where a byte is, found 16 at a time. A search for each would take longer than short fields do.
fn positions(bytes: &[u8], wanted: u8) -> impl Iterator<Item = usize> {
    let (mut chunks, mut found, mut end) = (bytes.chunks(16), 0, 0);
    std::iter::from_fn(move || {
        while found == 0 {
            let chunk = chunks.next()?;
            let lanes =
                chunk.try_into().unwrap_or_else(|_| std::array::from_fn(|at| *chunk.get(at).unwrap_or(&!wanted)));
            (found, end) = (u8x16::from_array(lanes).simd_eq(u8x16::splat(wanted)).to_bitmask(), end + 16);
        }
        let position = end - 16 + found.trailing_zeros() as usize;
        found &= found - 1;
        Some(position)
    })
}

fn field<'a>(text: &'a str, delimiter: &'a str, index: usize) -> Option<&'a str> {
    let &[only] = delimiter.as_bytes() else { return fields(text, delimiter).nth(index) };
    let mut ends = positions(text.as_bytes(), only);
    let start = if index == 0 { 0 } else { ends.nth(index - 1)? + 1 };
    Some(&text[start..ends.next().unwrap_or(text.len())])
}

fn split_part<'a>(text: &'a str, delimiter: &'a str, position: i64) -> Result<&'a str> {
    // A search from the end would find other fields where delimiters overlap.
    let index = match position {
        0 => return Err(bad_argument("the position in split_part cannot be 0")),
        1.. => Some(position as usize - 1),
        _ => fields(text, delimiter).count().checked_sub(position.unsigned_abs() as usize),
    };
    Ok(index.and_then(|index| field(text, delimiter, index)).unwrap_or_default())
}

fn split_index<'a>(text: &'a str, delimiter: &'a str, index: i64) -> Result<Option<&'a str>> {
    Ok(usize::try_from(index).ok().filter(|_| !text.is_empty()).and_then(|index| field(text, delimiter, index)))
}

fn string_to_array(arguments: &Arguments) -> Result<ArrayRef> {
    let [texts, delimiters] = [0, 1].map(|at| arguments.read::<&str>(at));
    let null_texts = (arguments.values.len() > 2).then(|| arguments.read::<&str>(2));
    text_lists(arguments, |row, items| {
        let Some(text) = texts.get(row) else { return Ok(false) };
        let null_text = null_texts.as_ref().and_then(|texts| texts.get(row));
        let item = |text| Some(text).filter(|&text| Some(text) != null_text);
        match delimiters.get(row) {
            _ if text.is_empty() => {}
            Some(delimiter) => items.extend(fields(text, delimiter).map(item)),
            None => items.extend(text.split_inclusive(|_| true).map(item)),
        }
        Ok(true)
    })
}

fn array_to_string(arguments: &Arguments) -> Result<ArrayRef> {
    let lists = Lists::flattened(&arguments.values[0])?;
    let items = output_text(lists.items())?;
    let delimiters = arguments.read::<&str>(1);
    let null_texts = (arguments.values.len() > 2).then(|| arguments.read::<&str>(2));
    written(arguments, |row, text| {
        let (Some(list), Some(delimiter)) = (lists.get(row), delimiters.get(row)) else { return Ok(false) };
        let null_text = null_texts.as_ref().and_then(|texts| texts.get(row));
        let parts = list.filter_map(|at| if items.is_valid(at) { Some(items.value(at)) } else { null_text });
        text.extend(parts.flat_map(|part| [delimiter, part]).skip(1));
        Ok(true)
    })
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    #[test]
    fn a_field_is_found_wherever_it_starts_and_ends() {
        let mut dice = SmallRng::seed_from_u64(1);
        for length in 0..2000 {
            let text: String = (0..length % 70).filter_map(|_| ['/', 'a', 'b', 'é', '\0'].choose(&mut dice)).collect();
            for delimiter in ["/", "\0", "é", "a/"] {
                let index = dice.random_range(0..16);
                assert_eq!(super::field(&text, delimiter, index), text.split(delimiter).nth(index), "{text:?}");
            }
        }
    }
}
