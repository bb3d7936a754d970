//! The functions that take values of any one type, and choose among them or compare them.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, make_comparator};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, is_not_null, is_null, nullif, or_kleene, take};
use datafusion_common::float_semantics::normalize_floats;

use super::Operand;
use super::arguments::{Argument, Arguments};
use super::overload::{Overload, function};
use crate::common::error::{Error, Explained, Result};
use crate::plan::{SKETCH_RANKS, SKETCH_REGISTERS};
use crate::repr::{Modifier, nested, sort_key_type, sort_keys};

pub(super) fn overloads() -> Vec<Overload> {
    let own_type = |operands: &[Operand]| Ok(operands[0].data_type.clone());
    let choosing = |signature, kernel| function(signature, kernel).taking_nulls().infallible();
    vec![
        choosing("coalesce(T...) -> T", coalesce).about("The first argument that is not NULL."),
        choosing("nullif(T, T) -> T", null_if_equal).about("The first argument, or NULL if it equals the second."),
        choosing("greatest(T...) -> T", |all| extreme(all, Ordering::Greater)).about("The greatest that is not NULL."),
        choosing("least(T...) -> T", |all| extreme(all, Ordering::Less)).about("The least that is not NULL."),
        choosing("compare_with_any(T, text, T[]) -> boolean", compare_with_any),
        function("compare(T, T) -> integer", compare).infallible(),
        function("sort_key(any) -> any", |all| sort_keys(&all.values[0].array))
            .typed(|operands| Ok(sort_key_type(&operands[0].data_type)))
            .infallible(),
        function("sketch_code(any) -> integer", sketch_codes),
        function("as_varchar(any, bigint) -> any", |all| modified(all, Modifier::Varying)).typed(own_type).infallible(),
        function("as_char(any, bigint) -> any", |all| modified(all, Modifier::Padded)).typed(own_type).infallible(),
        function("with_precision(any, bigint) -> any", |all| modified(all, |digits| Modifier::Fraction(digits as u8)))
            .typed(own_type),
    ]
}

fn modified(all: &Arguments, modifier: fn(u32) -> Modifier) -> Result<ArrayRef> {
    let size = all.constant::<i64>(1).and_then(|size| u32::try_from(size).ok());
    modifier(size.ok_or_else(|| Error::new("a type's modifier is a constant"))?).cast(&all.array(0)?)
}

/// Each value's register and rank in a HyperLogLog sketch. Its text is hashed, since that never changes.
fn sketch_codes(all: &Arguments) -> Result<ArrayRef> {
    let texts = crate::repr::to_text(&comparable(&all.values[0])?.array)?;
    all.by_row(|row| {
        let hash = twox_hash::XxHash64::oneshot(0, texts.value(row).as_bytes());
        let rank = ((hash / u64::from(SKETCH_REGISTERS)) | (1 << 52)).trailing_zeros() + 1;
        Ok(texts.is_valid(row).then_some((hash as u32 % SKETCH_REGISTERS * SKETCH_RANKS + rank) as i32))
    })
}

fn comparable(value: &Argument) -> Result<Argument> {
    Ok(Argument { array: normalize_floats(&sort_keys(&value.array)?), ..*value })
}

/// By row. Inside an array or a struct, NULL equals NULL and is greater than any value.
fn orderings(left: &Argument, right: &Argument) -> Result<impl Fn(usize) -> Option<Ordering> + use<>> {
    let (left, right) = (comparable(left)?, comparable(right)?);
    let order = make_comparator(&left.array, &right.array, SortOptions::new(false, false)).explained()?;
    let nulls = [&left, &right].map(|side| side.array.logical_nulls());
    Ok(move |row| {
        let at = [&left, &right].map(|side| if side.is_constant { 0 } else { row });
        let is_valid = |nulls: &Option<NullBuffer>, at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at));
        (is_valid(&nulls[0], at[0]) && is_valid(&nulls[1], at[1])).then(|| order(at[0], at[1]))
    })
}

/// Whether `left`, which has a value for each row, stands so to `right`.
fn is_ordered(left: &ArrayRef, wanted: Ordering, right: &Argument) -> Result<BooleanArray> {
    let left = Argument { array: left.clone(), is_constant: false };
    if left.array.data_type().is_nested() || left.array.data_type().is_null() {
        let order = orderings(&left, right)?;
        return Ok((0..left.array.len()).map(|row| order(row).map(|found| found == wanted)).collect());
    }
    let kernel = match wanted {
        Ordering::Less => cmp::lt,
        Ordering::Equal => cmp::eq,
        Ordering::Greater => cmp::gt,
    };
    kernel(&comparable(&left)?, &comparable(right)?).explained()
}

fn compare(all: &Arguments) -> Result<ArrayRef> {
    let order = orderings(&all.values[0], &all.values[1])?;
    all.by_row(|row| Ok(order(row).map(|found| found as i32)))
}

fn coalesce(all: &Arguments) -> Result<ArrayRef> {
    let mut found = all.array(0)?;
    for next in &all.values[1..] {
        if found.logical_null_count() == 0 {
            break;
        }
        found = zip(&is_not_null(&found).explained()?, &found, next).explained()?;
    }
    Ok(found)
}

fn null_if_equal(all: &Arguments) -> Result<ArrayRef> {
    let values = all.array(0)?;
    nullif(&values, &is_ordered(&values, Ordering::Equal, &all.values[1])?).explained()
}

fn extreme(all: &Arguments, wanted: Ordering) -> Result<ArrayRef> {
    let mut found = all.array(0)?;
    for next in &all.values[1..] {
        let is_passed = or_kleene(&is_ordered(&found, wanted.reverse(), next)?, &is_null(&found).explained()?);
        found = zip(&is_passed.explained()?, next, &found).explained()?;
    }
    Ok(found)
}

/// True if the comparison holds for some item. Otherwise it is unknown if it is for any, and else false.
fn compare_with_any(all: &Arguments) -> Result<ArrayRef> {
    let holds: fn(Ordering) -> bool = match all.constant::<&str>(1) {
        Some("=") => Ordering::is_eq,
        Some("<>") => Ordering::is_ne,
        Some("<") => Ordering::is_lt,
        Some("<=") => Ordering::is_le,
        Some(">") => Ordering::is_gt,
        Some(">=") => Ordering::is_ge,
        _ => return Err(Error::unsupported("this comparison with ANY or ALL")),
    };
    let lists = nested::compact(all.array(2)?.as_list())?;
    let owners = lists.offsets().lengths().zip(0..).flat_map(|(items, row)| std::iter::repeat_n(row, items));
    let values = match &all.values[0] {
        constant if constant.is_constant => constant.clone(),
        column => {
            let array = take(&column.array, &UInt32Array::from_iter_values(owners), None).explained()?;
            Argument { array, is_constant: false }
        }
    };
    let order = orderings(&values, &Argument { array: lists.values().clone(), is_constant: false })?;
    let offsets = lists.value_offsets();
    all.by_row(|row| {
        let mut outcome = lists.is_valid(row).then_some(false);
        for item in offsets[row]..offsets[row + 1] {
            match order(item as usize).map(holds) {
                Some(true) => return Ok(Some(true)),
                Some(false) => {}
                None => outcome = None,
            }
        }
        Ok(outcome)
    })
}
