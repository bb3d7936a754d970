//! Stored values of varying length.

use arrow::buffer::{Buffer, OffsetBuffer, ScalarBuffer};

use super::RowId;
use super::files::Wanted;
use super::paged::{PAGE_LEN, Paged, Pages};
use crate::common::error::{Error, Result};

const HEAP_PAGE_BYTES: usize = 1 << 20;

/// A short string itself, so that reading it takes one cache miss, or else its place in the heap.
#[derive(Clone, Copy)]
struct Cell(i128);

impl Cell {
    const MAX_INLINE: usize = 15;
    const IN_HEAP: u8 = u8::MAX;

    fn inline(value: &[u8]) -> Self {
        let mut cell = [0; 16];
        cell[..value.len()].copy_from_slice(value);
        cell[15] = value.len() as u8;
        Self(i128::from_le_bytes(cell))
    }

    fn in_heap(page: usize, offset: usize, len: usize) -> Self {
        Self(page as i128 | (offset as i128) << 32 | (len as i128) << 64 | i128::from(Self::IN_HEAP) << 120)
    }

    #[inline]
    fn last_byte(self) -> u8 {
        (self.0 >> 120) as u8
    }

    #[inline]
    fn word(self, at: usize) -> usize {
        (self.0 >> (32 * at)) as u32 as usize
    }

    #[inline]
    fn len(self) -> usize {
        if self.last_byte() == Self::IN_HEAP { self.word(2) } else { usize::from(self.last_byte()) }
    }
}

#[derive(Clone, Default)]
pub(super) struct ByteStrings {
    pub cells: Paged<i128>,
    pub heap: Pages<u8>,
    pub longest: usize,
    /// By page of cells. None of its values is longer.
    longest_by_page: Vec<usize>,
}

impl ByteStrings {
    pub(super) fn append<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>) {
        let cells: Vec<i128> = values.map(|value| self.cell_for(value).0).collect();
        let (longest, first_page) =
            (cells.iter().map(|&cell| Cell(cell).len()).max().unwrap_or(0), self.cells.0.last());
        self.cells.extend(&cells);
        self.longest = self.longest.max(longest);
        self.longest_by_page.resize(self.cells.0.last() + 1, 0);
        self.longest_by_page[first_page..].iter_mut().for_each(|known| *known = longest.max(*known));
    }

    #[inline]
    fn cell_for(&mut self, value: &[u8]) -> Cell {
        if value.len() <= Cell::MAX_INLINE {
            return Cell::inline(value);
        }
        let room = self.heap.open.capacity();
        if room - self.heap.open.len() < value.len() {
            if room > 0 {
                self.heap.close();
            }
            self.heap.open = Vec::with_capacity((2 * room).clamp(256, HEAP_PAGE_BYTES).max(value.len()));
        }
        let cell = Cell::in_heap(self.heap.last(), self.heap.open.len(), value.len());
        self.heap.open.extend_from_slice(value);
        cell
    }

    /// For a row whose cell is on disk, the most that it can be.
    pub(super) fn len_of(&self, row: RowId) -> usize {
        let page = row as usize / PAGE_LEN;
        if self.cells.0.offset_of(page).is_some() {
            self.longest_by_page[page]
        } else {
            Cell(self.cells.get(row)).len()
        }
    }

    pub(super) fn gather(&self, rows: &[RowId]) -> Result<(OffsetBuffer<i32>, Buffer)> {
        let cells = ScalarBuffer::<i128>::from(self.cells.gather(rows)?);
        let (mut offsets, mut total) = (Vec::with_capacity(cells.len() + 1), 0);
        offsets.push(0);
        offsets.extend(cells.iter().map(|&cell| {
            total += Cell(cell).len();
            total as i32
        }));
        if i32::try_from(total).is_err() {
            return Err(Error::new("one batch holds more than 2 GB of text").help("SET batch_rows lower"));
        }
        let (mut bytes, mut end, mut on_disk) = (vec![0; total + size_of::<Cell>()], 0, Vec::new());
        for cell in cells.iter().map(|&cell| Cell(cell)) {
            let (page, start, len) = (cell.word(0), cell.word(1), cell.len());
            if cell.last_byte() != Cell::IN_HEAP {
                // A copy of fixed size is one instruction. The next value overwrites the excess.
                bytes[end..end + size_of::<Cell>()].copy_from_slice(&cell.0.to_le_bytes());
            } else if let Some(offset) = self.heap.offset_of(page) {
                on_disk.push(Wanted { offset: offset + start as u64, len, to: end });
            } else {
                bytes[end..end + len].copy_from_slice(&self.heap.page(page)[start..][..len]);
            }
            end += len;
        }
        self.heap.file().map_or(Ok(()), |file| file.read(on_disk, &mut bytes))?;
        bytes.truncate(total);
        // SAFETY: the offsets start at zero and never fall, since the last of them fits.
        Ok((unsafe { OffsetBuffer::new_unchecked(offsets.into()) }, Buffer::from_vec(bytes)))
    }
}
