//! What both sides of the native benchmark share: their epochs, their allocator and their report.

use std::alloc::{GlobalAlloc, Layout};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::time::Instant;

use mimalloc::MiMalloc;

const EPOCH_ROWS: usize = 262_144;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static BYTES: AtomicIsize = AtomicIsize::new(0);
static PEAK_BYTES: AtomicIsize = AtomicIsize::new(0);

struct Counting;

fn count(bytes: isize) {
    if IS_COUNTING.load(Relaxed) {
        PEAK_BYTES.fetch_max(BYTES.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

// SAFETY: every call goes on to mimalloc unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { MiMalloc.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are the same.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

pub fn epochs(all_rows: usize) -> usize {
    all_rows.div_ceil(EPOCH_ROWS)
}

/// One of so many equal parts.
pub fn part(rows: Range<usize>, number: usize, parts: usize) -> Range<usize> {
    rows.start + rows.len() * number / parts..rows.start + rows.len() * (number + 1) / parts
}

/// Prints as JSON the rows that `join` says it gave, and its time or, with `COUNT_BYTES` set, the most that it had
/// allocated. Counting slows it, so no run gives both.
pub fn report(join: impl FnOnce() -> i64) {
    IS_COUNTING.store(std::env::var_os("COUNT_BYTES").is_some(), Relaxed);
    let started = Instant::now();
    let rows = join();
    match IS_COUNTING.load(Relaxed) {
        true => println!(r#"{{"rows": {rows}, "bytes": {}}}"#, PEAK_BYTES.load(Relaxed)),
        false => println!(r#"{{"rows": {rows}, "seconds": {}}}"#, started.elapsed().as_secs_f64()),
    }
}
