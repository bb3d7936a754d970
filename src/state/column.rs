//! One stored column: appended to an Arrow array at a time, and gathered by row id.
//!
//! Values are copied in, so a stored row keeps no source batch alive.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, NullArray, NullBufferBuilder, StringArray,
    make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::row::{RowConverter, SortField};
use arrow::util::bit_util::get_bit;

use super::paged::Paged;
use super::{NO_ROW, RowId};
use crate::error::{Error, Explained, Result};

pub struct Column {
    data_type: DataType,
    values: Values,
    validity: NullBufferBuilder,
}

enum Values {
    Null,
    Boolean(Paged<bool>),
    Fixed(Box<dyn FixedValues>),
    Bytes(ByteStrings),
    /// Any other type, in Arrow's row format.
    Encoded(RowConverter, ByteStrings),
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
        Ok(Values::Encoded(converter, ByteStrings::default()))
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
            Values::Boolean(values) => values.extend(&array.as_boolean().values().iter().collect::<Vec<_>>()),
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
                Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows.len(), |at| values.get(rows[at])), nulls))
            }
            Values::Fixed(values) => {
                let data = ArrayData::builder(self.data_type.clone()).len(rows.len()).nulls(nulls);
                make_array(data.add_buffer(values.gather(rows)).build().explained()?)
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
                let cells = strings.cells.gather(rows);
                let encoded = rows.iter().zip(&cells).map(|(&row, cell)| match row {
                    NO_ROW => null.row(0),
                    _ => parser.parse(strings.value(cell)),
                });
                crate::types::cast(&converter.convert_rows(encoded).explained()?[0], &self.data_type)?
            }
        })
    }

    fn gather_nulls(&self, rows: &[RowId], padded: bool) -> Option<NullBuffer> {
        let valid = match self.validity.as_slice() {
            Some(bits) => {
                BooleanBuffer::collect_bool(rows.len(), |at| rows[at] != NO_ROW && get_bit(bits, rows[at] as usize))
            }
            None if padded => BooleanBuffer::collect_bool(rows.len(), |at| rows[at] != NO_ROW),
            None => return None,
        };
        Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)
    }

    /// The size of one row's value.
    pub fn value_bytes(&self, row: RowId) -> usize {
        match &self.values {
            Values::Bytes(strings) | Values::Encoded(_, strings) => strings.cells.get(row).len() + 4,
            _ => self.widest_value(),
        }
    }

    pub fn widest_value(&self) -> usize {
        match &self.values {
            Values::Bytes(strings) | Values::Encoded(_, strings) => strings.longest + 4,
            _ => self.data_type.primitive_width().unwrap_or(1),
        }
    }

    pub fn bytes(&self) -> usize {
        self.validity.allocated_size()
            + match &self.values {
                Values::Null => 0,
                Values::Boolean(values) => values.bytes(),
                Values::Fixed(values) => values.bytes(),
                Values::Bytes(strings) | Values::Encoded(_, strings) => {
                    strings.cells.bytes() + strings.heap.iter().map(Vec::capacity).sum::<usize>()
                }
            }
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
    fn gather(&self, rows: &[RowId]) -> Buffer;
    fn bytes(&self) -> usize;
}

impl<T: ArrowNativeType> FixedValues for Paged<T> {
    fn append(&mut self, data: &ArrayData) {
        self.extend(&data.buffer::<T>(0)[..data.len()]);
    }

    fn gather(&self, rows: &[RowId]) -> Buffer {
        Buffer::from_vec(Paged::gather(self, rows))
    }

    fn bytes(&self) -> usize {
        Paged::bytes(self)
    }
}

/// A short string itself, so that reading it takes one cache miss, or else its place in the heap.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Cell([u8; 16]);

impl Cell {
    const MAX_INLINE: usize = 15;
    const IN_HEAP: u8 = u8::MAX;

    fn inline(value: &[u8]) -> Self {
        let mut cell = [0; 16];
        cell[..value.len()].copy_from_slice(value);
        cell[15] = value.len() as u8;
        Self(cell)
    }

    fn in_heap(page: usize, offset: usize, len: usize) -> Self {
        let packed = page as u128 | (offset as u128) << 32 | (len as u128) << 64 | u128::from(Self::IN_HEAP) << 120;
        Self(packed.to_le_bytes())
    }

    #[inline]
    fn is_inline(&self) -> bool {
        self.0[15] != Self::IN_HEAP
    }

    #[inline]
    fn word(&self, at: usize) -> usize {
        (u128::from_le_bytes(self.0) >> (32 * at)) as u32 as usize
    }

    #[inline]
    fn len(&self) -> usize {
        if self.is_inline() { usize::from(self.0[15]) } else { self.word(2) }
    }
}

#[derive(Default)]
struct ByteStrings {
    cells: Paged<Cell>,
    heap: Vec<Vec<u8>>,
    longest: usize,
}

impl ByteStrings {
    const HEAP_PAGE_BYTES: usize = 1 << 20;

    fn append<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>) {
        let cells: Vec<Cell> = values.map(|value| self.cell_for(value)).collect();
        self.cells.extend(&cells);
    }

    #[inline]
    fn cell_for(&mut self, value: &[u8]) -> Cell {
        self.longest = self.longest.max(value.len());
        if value.len() <= Cell::MAX_INLINE {
            return Cell::inline(value);
        }
        if self.heap.last().is_none_or(|page| page.capacity() - page.len() < value.len()) {
            let doubled = self.heap.last().map_or(256, |page| page.capacity() * 2);
            self.heap.push(Vec::with_capacity(doubled.min(Self::HEAP_PAGE_BYTES).max(value.len())));
        }
        let page = self.heap.len() - 1;
        let cell = Cell::in_heap(page, self.heap[page].len(), value.len());
        self.heap[page].extend_from_slice(value);
        cell
    }

    #[inline]
    fn value<'a>(&'a self, cell: &'a Cell) -> &'a [u8] {
        match cell.is_inline() {
            true => &cell.0[..cell.len()],
            false => &self.heap[cell.word(0)][cell.word(1)..][..cell.len()],
        }
    }

    fn gather(&self, rows: &[RowId]) -> Result<(OffsetBuffer<i32>, Buffer)> {
        let cells = self.cells.gather(rows);
        let total: usize = cells.iter().map(Cell::len).sum();
        if i32::try_from(total).is_err() {
            return Err(Error::new("one batch holds more than 2 GB of text").help("SET batch_rows lower"));
        }
        let (mut bytes, mut end) = (vec![0; total + size_of::<Cell>()], 0);
        for cell in &cells {
            match cell.is_inline() {
                // A copy of fixed size is one instruction. The next value overwrites the excess.
                true => bytes[end..end + size_of::<Cell>()].copy_from_slice(&cell.0),
                false => bytes[end..end + cell.len()].copy_from_slice(self.value(cell)),
            }
            end += cell.len();
        }
        bytes.truncate(total);
        Ok((OffsetBuffer::from_lengths(cells.iter().map(Cell::len)), Buffer::from_vec(bytes)))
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
    fn gathering_equals_arrows_take() {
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
        }
    }
}
