//! A growing array in pages, so that growth neither copies nor doubles it.

use super::RowId;
use super::prefetch::{FAR, prefetch};

const PAGE_BITS: u32 = 16;
const PAGE_LEN: usize = 1 << PAGE_BITS;

#[derive(Debug, Default)]
pub struct Paged<T> {
    pages: Vec<Vec<T>>,
}

impl<T: Copy + Default> Paged<T> {
    pub fn extend(&mut self, mut values: &[T]) {
        while !values.is_empty() {
            if self.pages.last().is_none_or(|page| page.len() == PAGE_LEN) {
                // The first page grows with its contents, since most stores stay small.
                self.pages.push(Vec::with_capacity(if self.pages.is_empty() { 0 } else { PAGE_LEN }));
            }
            let last = self.pages.len() - 1;
            let page = &mut self.pages[last];
            let (fitting, rest) = values.split_at(values.len().min(PAGE_LEN - page.len()));
            page.reserve_exact((page.len() + fitting.len()).next_power_of_two() - page.len());
            page.extend_from_slice(fitting);
            values = rest;
        }
    }

    /// The value of a row, or the default for one past the end, as a padding is.
    #[inline(always)]
    pub fn get(&self, row: RowId) -> T {
        let page = self.pages.get((row >> PAGE_BITS) as usize);
        page.and_then(|page| page.get(row as usize % PAGE_LEN)).copied().unwrap_or_default()
    }

    pub fn gather(&self, rows: &[RowId]) -> Vec<T> {
        let mut values = Vec::with_capacity(rows.len());
        if self.pages.len() <= 1 {
            values.extend(rows.iter().map(|&row| self.get(row)));
            return values;
        }
        let address = |row: RowId| {
            let page = &self.pages[((row >> PAGE_BITS) as usize).min(self.pages.len() - 1)];
            page.as_ptr().wrapping_add(row as usize % PAGE_LEN)
        };
        rows.iter().take(FAR).for_each(|&row| prefetch(address(row)));
        let later = rows.get(FAR..).unwrap_or_default();
        values.extend(rows.iter().zip(later).map(|(&row, &later)| {
            prefetch(address(later));
            self.get(row)
        }));
        values.extend(rows[later.len()..].iter().map(|&row| self.get(row)));
        values
    }

    pub fn bytes(&self) -> usize {
        self.pages.iter().map(|page| page.capacity() * size_of::<T>()).sum()
    }
}
