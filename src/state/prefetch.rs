//! Asks for memory before it is read, so that the waits for many rows overlap.

use std::ops::Range;

/// How many rows ahead a first load is asked for.
pub const FAR: usize = 48;
/// How many rows ahead a load is asked for whose address the first one gives.
pub const NEAR: usize = 16;

/// The rows, of `len`, to prefetch on reaching `row`: the one `distance` ahead and, at the start,
/// all before it too.
#[inline(always)]
pub fn ahead(row: usize, distance: usize, len: usize) -> Range<usize> {
    (if row == 0 { 0 } else { row + distance })..len.min(row + distance + 1)
}

/// Goes through `len` places, each of which has been asked for by the time it is given.
///
/// Later places are worked out in the same loop, so that this work fills the waits for memory.
#[inline(always)]
pub fn read_ahead<'a, T: 'a>(len: usize, place_of: impl Fn(usize) -> &'a T) -> impl Iterator<Item = &'a T> {
    const RING: usize = FAR.next_power_of_two();
    let ask_for = move |at: usize| (at < len).then(|| place_of(at)).inspect(|&place| prefetch(place));
    let mut asked = [None; RING];
    (0..FAR.min(len)).for_each(|at| asked[at] = ask_for(at));
    (0..len).map(move |at| {
        let place = asked[at % RING].expect("every place is asked for before its turn");
        asked[(at + FAR) % RING] = ask_for(at + FAR);
        place
    })
}

#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
