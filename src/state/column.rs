//! One stored column: appended to an Arrow array at a time, and gathered by row id.
//!
//! Values are copied in, so a stored row keeps no source batch alive.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, NullArray, NullBufferBuilder, StringArray,
    make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::row::{RowConverter, SortField};

use super::paged::{AnyPages, Paged};
use super::strings::ByteStrings;
use super::{NO_ROW, RowId};
use crate::common::error::{Error, Explained, Result};

pub struct Column {
    data_type: DataType,
    values: Values,
    validity: NullBufferBuilder,
}

#[derive(Clone)]
enum Values {
    Null,
    Boolean(Paged<u8>),
    Fixed(Box<dyn FixedValues>),
    Bytes(ByteStrings),
    /// Any other type, in Arrow's row format.
    Encoded(Arc<RowConverter>, ByteStrings),
}

impl Column {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let values = match (data_type, data_type.primitive_width()) {
            (DataType::Null, _) => Values::Null,
            (DataType::Boolean, _) => Values::Boolean(Paged::default()),
            (DataType::Utf8 | DataType::Binary, _) => Values::Bytes(ByteStrings::default()),
            // An interval is aligned less strictly than the integer of its width.
            (DataType::Interval(_), _) => Self::encoded(data_type)?,
            (_, Some(1)) => Values::Fixed(Box::<Paged<u8>>::default()),
            (_, Some(2)) => Values::Fixed(Box::<Paged<u16>>::default()),
            (_, Some(4)) => Values::Fixed(Box::<Paged<u32>>::default()),
            (_, Some(8)) => Values::Fixed(Box::<Paged<u64>>::default()),
            (_, Some(16)) => Values::Fixed(Box::<Paged<i128>>::default()),
            _ => Self::encoded(data_type)?,
        };
        Ok(Self { data_type: data_type.clone(), values, validity: NullBufferBuilder::new(0) })
    }

    fn encoded(data_type: &DataType) -> Result<Values> {
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())]).explained()?;
        Ok(Values::Encoded(Arc::new(converter), ByteStrings::default()))
    }

    pub fn append(&mut self, array: &ArrayRef) -> Result<()> {
        if array.data_type() != &self.data_type {
            return Err(Error::internal(format!("a {} column was given {}", self.data_type, array.data_type())));
        }
        match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => self.validity.append_buffer(nulls),
            None => self.validity.append_n_non_nulls(array.len()),
        }
        match &mut self.values {
            Values::Null => {}
            Values::Boolean(values) => {
                values.extend(&array.as_boolean().values().iter().map(u8::from).collect::<Vec<_>>())
            }
            Values::Fixed(values) => values.append(&array.to_data()),
            Values::Bytes(strings) => {
                let (offsets, bytes) = offsets_and_bytes(array);
                strings.append(offsets.windows(2).map(|ends| &bytes[ends[0] as usize..ends[1] as usize]));
            }
            Values::Encoded(converter, strings) => {
                let rows = converter.convert_columns(std::slice::from_ref(array)).explained()?;
                strings.append(rows.iter().map(|row| row.data()));
            }
        }
        Ok(())
    }

    /// The values of `rows`, which may hold [`NO_ROW`] if `padded`.
    pub fn gather(&self, rows: &[RowId], padded: bool) -> Result<ArrayRef> {
        let nulls = self.gather_nulls(rows, padded);
        Ok(match &self.values {
            Values::Null => Arc::new(NullArray::new(rows.len())),
            Values::Boolean(values) => {
                let flags = values.gather(rows)?;
                Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows.len(), |at| flags[at] != 0), nulls))
            }
            Values::Fixed(values) => {
                let data = ArrayData::builder(self.data_type.clone()).len(rows.len()).nulls(nulls);
                make_array(data.add_buffer(values.gather(rows)?).build().explained()?)
            }
            Values::Bytes(strings) => {
                let (offsets, bytes) = strings.gather(rows)?;
                match self.data_type {
                    // SAFETY: each value is a whole value of a string array, or empty.
                    DataType::Utf8 => Arc::new(unsafe { StringArray::new_unchecked(offsets, bytes, nulls) }),
                    _ => Arc::new(BinaryArray::try_new(offsets, bytes, nulls).explained()?),
                }
            }
            Values::Encoded(converter, strings) => {
                let null = [arrow::array::new_null_array(&self.data_type, 1)];
                let (null, parser) = (converter.convert_columns(&null).explained()?, converter.parser());
                let (offsets, bytes) = strings.gather(rows)?;
                let encoded = rows.iter().zip(offsets.windows(2)).map(|(&row, ends)| match row {
                    NO_ROW => null.row(0),
                    _ => parser.parse(&bytes[ends[0] as usize..ends[1] as usize]),
                });
                crate::repr::types::cast(&converter.convert_rows(encoded).explained()?[0], &self.data_type)?
            }
        })
    }

    fn gather_nulls(&self, rows: &[RowId], padded: bool) -> Option<NullBuffer> {
        let valid = match self.validity.as_slice().filter(|bits| !bits.is_empty()) {
            Some(bits) => BooleanBuffer::collect_bool(rows.len(), |at| {
                let row = rows[at] as usize;
                (rows[at] != NO_ROW) & (bits[(row / 8).min(bits.len() - 1)] >> (row % 8) & 1 == 1)
            }),
            None if padded => BooleanBuffer::collect_bool(rows.len(), |at| rows[at] != NO_ROW),
            None => return None,
        };
        Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)
    }

    /// The size of one row's value.
    pub fn value_bytes(&self, row: RowId) -> usize {
        match &self.values {
            Values::Bytes(strings) | Values::Encoded(_, strings) => strings.len_of(row) + 4,
            _ => self.widest_value(),
        }
    }

    pub fn widest_value(&self) -> usize {
        match &self.values {
            Values::Bytes(strings) | Values::Encoded(_, strings) => strings.longest + 4,
            _ => self.data_type.primitive_width().unwrap_or(1),
        }
    }

    /// In memory.
    pub fn bytes(&self) -> usize {
        self.validity.allocated_size() + self.pages().map(AnyPages::bytes).sum::<usize>()
    }

    /// A copy of the rows so far, which shares all but the last page of them.
    pub(super) fn frozen(&self) -> Self {
        let mut validity = NullBufferBuilder::new(0);
        match self.validity.finish_cloned() {
            Some(nulls) => validity.append_buffer(&nulls),
            None => validity.append_n_non_nulls(self.validity.len()),
        }
        Self { data_type: self.data_type.clone(), values: self.values.clone(), validity }
    }

    pub(super) fn pages(&self) -> impl Iterator<Item = &dyn AnyPages> {
        let pages: [Option<&dyn AnyPages>; 2] = match &self.values {
            Values::Null => [None, None],
            Values::Boolean(values) => [Some(&values.0), None],
            Values::Fixed(values) => [Some(values.pages()), None],
            Values::Bytes(strings) | Values::Encoded(_, strings) => [Some(&strings.cells.0), Some(&strings.heap)],
        };
        pages.into_iter().flatten()
    }

    /// One of its [`pages`](Self::pages).
    pub(super) fn pages_mut(&mut self, number: usize) -> Option<&mut dyn AnyPages> {
        Some(match &mut self.values {
            Values::Null => return None,
            Values::Boolean(values) => &mut values.0,
            Values::Fixed(values) => values.pages_mut(),
            Values::Bytes(strings) | Values::Encoded(_, strings) => match number {
                0 => &mut strings.cells.0,
                _ => &mut strings.heap,
            },
        })
    }
}

/// The buffers of a `Utf8` or `Binary` array.
pub(super) fn offsets_and_bytes(array: &ArrayRef) -> (&[i32], &[u8]) {
    match array.as_string_opt::<i32>() {
        Some(strings) => (strings.value_offsets(), strings.value_data()),
        None => (array.as_binary::<i32>().value_offsets(), array.as_binary::<i32>().value_data()),
    }
}

trait FixedValues: Send + Sync {
    fn append(&mut self, data: &ArrayData);
    fn gather(&self, rows: &[RowId]) -> Result<Buffer>;
    fn pages(&self) -> &dyn AnyPages;
    fn pages_mut(&mut self) -> &mut dyn AnyPages;
    fn boxed(&self) -> Box<dyn FixedValues>;
}

impl Clone for Box<dyn FixedValues> {
    fn clone(&self) -> Self {
        self.boxed()
    }
}

impl<T: ArrowNativeType> FixedValues for Paged<T> {
    fn append(&mut self, data: &ArrayData) {
        self.extend(&data.buffer::<T>(0)[..data.len()]);
    }

    fn gather(&self, rows: &[RowId]) -> Result<Buffer> {
        Paged::gather(self, rows)
    }

    fn pages(&self) -> &dyn AnyPages {
        &self.0
    }

    fn pages_mut(&mut self) -> &mut dyn AnyPages {
        &mut self.0
    }

    fn boxed(&self) -> Box<dyn FixedValues> {
        Box::new(self.clone())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int32Array, ListArray, UInt32Array};
    use arrow::compute::{concat, take};
    use arrow::datatypes::Int64Type;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn gathering_equals_arrows_take_from_memory_and_from_disk() {
        let values = || (0..40_000).map(|n| (n % 7 != 0).then_some(n));
        let arrays: [ArrayRef; 5] = [
            Arc::new(Int32Array::from_iter(values())),
            Arc::new(Decimal128Array::from_iter(values().map(|n| n.map(i128::from)))),
            Arc::new(BooleanArray::from_iter(values().map(|n| n.map(|n| n % 3 == 0)))),
            Arc::new(StringArray::from_iter(values().map(|n| n.map(|n| "é".repeat(n as usize % 12))))),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
                values().map(|n| n.map(|n| vec![Some(i64::from(n)); n as usize % 3])),
            )),
        ];
        let mut dice = SmallRng::seed_from_u64(1);
        for array in arrays {
            let sliced = array.slice(3, 39_000);
            let mut column = Column::new(array.data_type()).unwrap();
            column.append(&array).unwrap();
            column.append(&sliced).unwrap();
            let rows: UInt32Array =
                (0..2000).map(|_| dice.random_bool(0.9).then(|| dice.random_range(0..79_000))).collect();
            let ids: Vec<RowId> = rows.iter().map(|row| row.unwrap_or(NO_ROW)).collect();
            let expected = take(&concat(&[&array, &sliced]).unwrap(), &rows, None).unwrap();
            assert_eq!(&column.gather(&ids, true).unwrap(), &expected);

            let (frozen, file) =
                (column.frozen(), Arc::new(crate::state::files::SpillFile::create(&std::env::temp_dir()).unwrap()));
            for pages in [0, 1, 1, 1] {
                let pages = column.pages_mut(pages).unwrap();
                if let Some(spilled) = pages.write_oldest(&file).unwrap() {
                    pages.release(&spilled);
                }
            }
            assert!(column.pages().all(|pages| pages.spilled_bytes() > 0));
            assert_eq!(
                [&column, &frozen].map(|column| column.gather(&ids, true).unwrap()),
                [expected.clone(), expected]
            );
        }
    }
}
