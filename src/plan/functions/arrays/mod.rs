//! Functions and operators of arrays. An array of two dimensions is a list of lists, and subscripts begin at 1.

mod search;
mod shape;
mod splice;

use std::ops::Range;

use arrow::array::{Array, ArrayRef, MutableArrayData, make_array};

use super::arguments::Arguments;
use super::lists::ListEnds;
use super::overload::Overload;
use crate::common::error::{Explained, Result};

pub(super) fn overloads() -> Vec<Overload> {
    [shape::overloads(), splice::overloads(), search::overloads()].concat()
}

fn also_called(overload: Overload, aliases: &[&'static str]) -> Overload {
    aliases.iter().copied().fold(overload, Overload::also_called)
}

/// The items of a result, copied in runs from several arrays of one type.
struct Gathered<'a>(MutableArrayData<'a>);

impl Gathered<'_> {
    fn copy(&mut self, source: usize, items: Range<usize>) -> Result<()> {
        self.0.try_extend(source, items.start, items.end).explained()
    }
}

/// Builds a list for each row out of the values of `sources`. `fill` tells by `false` that it is NULL.
fn gather(
    arguments: &Arguments,
    sources: &[&ArrayRef],
    mut fill: impl FnMut(usize, &mut Gathered) -> Result<bool>,
) -> Result<ArrayRef> {
    let sources: Vec<_> = sources.iter().map(|source| source.to_data()).collect();
    let mut items = Gathered(MutableArrayData::try_new(sources.iter().collect(), false, 0).explained()?);
    let mut ends = ListEnds::new(arguments.rows);
    for row in 0..arguments.rows {
        let is_valid = fill(row, &mut items)?;
        ends.push(items.0.len(), is_valid)?;
    }
    ends.finish(make_array(items.0.freeze()), arguments.result)
}
