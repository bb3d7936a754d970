//! A growing array in pages, so that growth neither copies nor doubles it.
//!
//! A full page never changes. So a copy of the array shares its full pages, and they can go to disk, oldest first.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::buffer::{Buffer, MutableBuffer, ScalarBuffer};
use arrow::datatypes::ArrowNativeType;

use super::RowId;
use super::files::{SpillFile, Wanted};
use super::prefetch::read_ahead;
use crate::common::error::Result;

const PAGE_BITS: u32 = 16;
pub(super) const PAGE_LEN: usize = 1 << PAGE_BITS;

/// Pages of any length.
#[derive(Clone, Default)]
pub(super) struct Pages<T: ArrowNativeType> {
    /// Empty where they are on disk.
    full: Vec<ScalarBuffer<T>>,
    pub open: Vec<T>,
    /// Where the first pages are in the file.
    offsets: Vec<u64>,
    file: Option<Arc<SpillFile>>,
    full_bytes: usize,
    spilled_bytes: usize,
}

impl<T: ArrowNativeType> Pages<T> {
    /// The number of the open page.
    pub(super) fn last(&self) -> usize {
        self.full.len()
    }

    pub(super) fn close(&mut self) {
        self.full_bytes += self.open.capacity() * size_of::<T>();
        self.full.push(std::mem::take(&mut self.open).into());
    }

    /// Any number past the full pages gives the open one.
    #[inline(always)]
    pub(super) fn page(&self, number: usize) -> &[T] {
        self.full.get(number).map_or(&self.open, |page| page)
    }

    /// Where a page is in the file, if it is.
    #[inline]
    pub(super) fn offset_of(&self, number: usize) -> Option<u64> {
        self.offsets.get(number).copied()
    }

    pub(super) fn file(&self) -> Option<&SpillFile> {
        self.file.as_deref()
    }
}

/// A page that has gone to disk.
pub(super) struct SpilledPage {
    /// Where it was in memory, by which a copy knows it.
    address: usize,
    file: Arc<SpillFile>,
    offset: u64,
}

/// What spilling needs of [`Pages`], whatever their type.
pub(super) trait AnyPages {
    /// In memory.
    fn bytes(&self) -> usize;
    fn spilled_bytes(&self) -> usize;
    fn spillable_bytes(&self) -> usize;
    /// The share of the pages that is on disk.
    fn spilled_share(&self) -> f64;
    /// Writes the oldest page that is in memory, if there is one.
    fn write_oldest(&self, file: &Arc<SpillFile>) -> Result<Option<SpilledPage>>;
    /// Lets go of the oldest page that is in memory, if it is this one.
    fn release(&mut self, spilled: &SpilledPage);
}

impl<T: ArrowNativeType> AnyPages for Pages<T> {
    fn bytes(&self) -> usize {
        self.full_bytes + self.open.capacity() * size_of::<T>()
    }

    fn spilled_bytes(&self) -> usize {
        self.spilled_bytes
    }

    fn spillable_bytes(&self) -> usize {
        self.full_bytes
    }

    fn spilled_share(&self) -> f64 {
        self.offsets.len() as f64 / (self.full.len() + 1) as f64
    }

    fn write_oldest(&self, file: &Arc<SpillFile>) -> Result<Option<SpilledPage>> {
        let Some(page) = self.full.get(self.offsets.len()) else { return Ok(None) };
        Ok(Some(SpilledPage { address: page.as_ptr().addr(), file: file.clone(), offset: file.append(page.inner())? }))
    }

    fn release(&mut self, spilled: &SpilledPage) {
        let oldest = self.full.get_mut(self.offsets.len());
        let Some(page) = oldest.filter(|page| page.as_ptr().addr() == spilled.address) else { return };
        let page = std::mem::take(page).into_inner();
        (self.full_bytes, self.spilled_bytes) = (self.full_bytes - page.capacity(), self.spilled_bytes + page.len());
        self.offsets.push(spilled.offset);
        self.file = Some(spilled.file.clone());
    }
}

/// A value for each row.
#[derive(Clone, Default)]
pub(super) struct Paged<T: ArrowNativeType>(pub Pages<T>);

impl<T: ArrowNativeType> Paged<T> {
    pub(super) fn extend(&mut self, mut values: &[T]) {
        let pages = &mut self.0;
        while !values.is_empty() {
            let (fitting, rest) = values.split_at(values.len().min(PAGE_LEN - pages.open.len()));
            // The first page grows with its contents, since most stores stay small.
            let room =
                if pages.full.is_empty() { (pages.open.len() + fitting.len()).next_power_of_two() } else { PAGE_LEN };
            pages.open.reserve_exact(room - pages.open.len());
            pages.open.extend_from_slice(fitting);
            if pages.open.len() == PAGE_LEN {
                pages.close();
            }
            values = rest;
        }
    }

    /// The value of a row, or the default for one that is on disk or past the end, as a padding is.
    #[inline(always)]
    pub(super) fn get(&self, row: RowId) -> T {
        self.0.page((row >> PAGE_BITS) as usize).get(row as usize % PAGE_LEN).copied().unwrap_or_default()
    }

    pub(super) fn gather(&self, rows: &[RowId]) -> Result<Buffer> {
        let values = self.gather_from_memory(rows);
        let Some(file) = self.0.file() else { return Ok(Buffer::from_vec(values)) };
        let wanted = |(at, &row): (usize, &RowId)| {
            let (page, len) = (self.0.offset_of((row >> PAGE_BITS) as usize)?, size_of::<T>());
            Some(Wanted { offset: page + (row as usize % PAGE_LEN * len) as u64, len, to: at * len })
        };
        let mut values = MutableBuffer::from(values);
        file.read(rows.iter().enumerate().filter_map(wanted).collect(), values.as_slice_mut())?;
        Ok(values.into())
    }

    /// No branch turns on a row, since paddings and rows of the open page come at random.
    fn gather_from_memory(&self, rows: &[RowId]) -> Vec<T> {
        let (Pages { full, open, .. }, absent) = (&self.0, T::default());
        let place_in = |page: &[T], row: RowId| {
            let at = row as usize % PAGE_LEN;
            let place = select_unpredictable(at < page.len(), page.as_ptr().wrapping_add(at), &raw const absent);
            // SAFETY: it points into a page of `self`, or to `absent`, and both outlast the gathering.
            unsafe { &*place }
        };
        let Some(last) = full.len().checked_sub(1) else {
            return rows.iter().map(|&row| *place_in(open, row)).collect();
        };
        let place = |at: usize| {
            let number = (rows[at] >> PAGE_BITS) as usize;
            place_in(select_unpredictable(number <= last, &full[number.min(last)][..], &open[..]), rows[at])
        };
        read_ahead(rows.len(), place).copied().collect()
    }
}
