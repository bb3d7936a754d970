//! What kernels read lists with, and build them with.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, NullBufferBuilder, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;

use super::arguments::{Argument, Arguments};
use crate::common::error::{Error, Explained, Result};
use crate::repr::nested::compact;

/// An argument's lists, each as a range of the items of them all.
pub(super) struct Lists {
    /// The outermost dimension first.
    levels: Vec<ListArray>,
    is_constant: bool,
}

impl Lists {
    /// The items of an array of two dimensions are its lists.
    pub(super) fn of(argument: &Argument) -> Result<Self> {
        Ok(Self { levels: vec![compact(argument.array.as_list())?], is_constant: argument.is_constant })
    }

    /// The items are those of the innermost dimension.
    pub(super) fn flattened(argument: &Argument) -> Result<Self> {
        let mut lists = Self::of(argument)?;
        while let Some(inner) = lists.items().as_list_opt() {
            lists.levels.push(compact(inner)?);
        }
        Ok(lists)
    }

    pub(super) fn items(&self) -> &ArrayRef {
        self.levels[self.levels.len() - 1].values()
    }

    pub(super) fn get(&self, row: usize) -> Option<Range<usize>> {
        let row = if self.is_constant { 0 } else { row };
        let within = |lists: Range<usize>, level: &ListArray| {
            level.offsets()[lists.start] as usize..level.offsets()[lists.end] as usize
        };
        self.levels[0].is_valid(row).then(|| self.levels.iter().fold(row..row + 1, within))
    }
}

/// Where each row's list ends among the items of a result.
pub(super) struct ListEnds {
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl ListEnds {
    pub(super) fn new(rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { offsets, nulls: NullBufferBuilder::new(rows) }
    }

    /// Ends a row, given how many items there are so far.
    pub(super) fn push(&mut self, items: usize, is_valid: bool) -> Result<()> {
        self.offsets.push(items.try_into().map_err(Error::internal)?);
        self.nulls.append(is_valid);
        Ok(())
    }

    pub(super) fn finish(mut self, items: ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
        let DataType::List(field) = data_type else { return Err(Error::internal("a kernel's result is not a list")) };
        let offsets = OffsetBuffer::new(self.offsets.into());
        Ok(Arc::new(ListArray::try_new(field.clone(), offsets, items, self.nulls.finish()).explained()?))
    }
}

/// Builds a `text[]` for each row. `fill` appends its items, or tells by `false` that it is NULL.
pub(super) fn text_lists(
    arguments: &Arguments,
    mut fill: impl FnMut(usize, &mut StringBuilder) -> Result<bool>,
) -> Result<ArrayRef> {
    let mut items = StringBuilder::new();
    let mut ends = ListEnds::new(arguments.rows);
    for row in 0..arguments.rows {
        let is_valid = fill(row, &mut items)?;
        ends.push(items.offsets_slice().len() - 1, is_valid)?;
    }
    ends.finish(Arc::new(items.finish()), arguments.result)
}
