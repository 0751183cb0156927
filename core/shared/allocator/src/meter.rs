//! Counts the live bytes allocated under a [`Meter`], whichever thread frees them.
//!
//! Each block ends in a pointer to the counter that it is charged to.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicIsize, Ordering};

use crate::Allocator;
use crate::emergency::with_retries;

type Counter = *const AtomicIsize;

/// A [`Meter`] adds this to its counter, so the counter reaches zero and is freed only after both
/// the meter and its last block are gone.
const HANDLE: isize = 1 << 62;
/// Above this size, mimalloc rounds to a multiple of it.
const ROUNDING_BYTES_MAX: usize = 64 * 1024;

thread_local! {
    /// The counter that this thread charges, and a change not yet applied to it. Batching the
    /// change saves an atomic operation for most blocks.
    static CURRENT: Cell<(Counter, isize)> = const { Cell::new((ptr::null(), 0)) };
}

/// [`Allocator`], for a program that uses a [`Meter`] or [`crate::emergency`].
pub struct MeteringAllocator;

/// Counts live bytes. It shows zero unless [`MeteringAllocator`] is the global allocator.
pub struct Meter(NonNull<AtomicIsize>);

/// Restores the thread's previous counter when dropped.
struct Scope((Counter, isize));

impl Default for Meter {
    fn default() -> Self {
        Self(unmetered(|| Box::leak(Box::new(AtomicIsize::new(HANDLE))).into()))
    }
}

impl Meter {
    /// Charges everything that `work` allocates on this thread to this meter until it is freed.
    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> T {
        let _scope = Scope::enter(self.0.as_ptr());
        work()
    }

    pub fn bytes(&self) -> usize {
        let (current, change) = CURRENT.get();
        let change = if current == self.0.as_ptr() { change } else { 0 };
        // SAFETY: the counter lives at least as long as its meter.
        let counted = unsafe { self.0.as_ref() }.load(Ordering::Relaxed);
        (counted - HANDLE + change).max(0).cast_unsigned()
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        // SAFETY: the meter's own part of the count has kept the counter alive.
        unsafe { add(self.0.as_ptr(), -HANDLE) }
    }
}

/// Runs `work` without charging any meter, for shared data such as a cache entry.
pub fn unmetered<T>(work: impl FnOnce() -> T) -> T {
    let _scope = Scope::enter(ptr::null());
    work()
}

impl Scope {
    fn enter(counter: Counter) -> Self {
        Self(CURRENT.replace((counter, 0)))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let (counter, change) = CURRENT.replace(self.0);
        // SAFETY: the scope has borrowed the counter's meter.
        unsafe { add(counter, change) }
    }
}

/// # Safety
/// The counter is null, or is kept alive by a meter or by a block that is still counted in it.
unsafe fn add(counter: Counter, change: isize) {
    if counter.is_null() || change == 0 {
        return;
    }
    // SAFETY: the counter is alive, and at zero nothing else refers to it.
    unsafe {
        if (*counter).fetch_add(change, Ordering::AcqRel) + change == 0 {
            drop(Box::from_raw(counter.cast_mut()));
        }
    }
}

/// The size of a block in mimalloc, which has four size classes for each doubling.
fn allocated_size(bytes: usize) -> isize {
    let bytes = bytes + size_of::<Counter>();
    let step = (bytes.next_power_of_two() / 8).clamp(16, ROUNDING_BYTES_MAX);
    ((bytes + step - 1) & !(step - 1)).cast_signed()
}

fn with_trailer(bytes: usize, align: usize) -> Option<Layout> {
    Layout::from_size_align(bytes + size_of::<Counter>(), align).ok()
}

/// # Safety
/// The block is null, or has room for a pointer behind `bytes`.
unsafe fn charge(block: *mut u8, bytes: usize) -> *mut u8 {
    if !block.is_null() {
        let (counter, change) = CURRENT.get();
        CURRENT.set((counter, change.wrapping_add(allocated_size(bytes))));
        // SAFETY: the caller guarantees space for the pointer.
        unsafe { block.add(bytes).cast::<Counter>().write_unaligned(counter) };
    }
    block
}

/// # Safety
/// A block of `bytes` is counted in `counter`, and will not be used again.
unsafe fn refund(counter: Counter, bytes: usize) {
    match CURRENT.get() {
        (current, change) if current == counter => {
            CURRENT.set((current, change.wrapping_sub(allocated_size(bytes))))
        }
        // SAFETY: that block has kept the counter alive.
        _ => unsafe { add(counter, -allocated_size(bytes)) },
    }
}

// SAFETY: each block is the inner allocator's, and longer by a pointer that its user cannot reach.
unsafe impl GlobalAlloc for MeteringAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(whole) = with_trailer(layout.size(), layout.align()) else {
            return ptr::null_mut();
        };
        // SAFETY: `whole` has room for the pointer.
        unsafe { charge(with_retries(whole.size(), || Allocator.alloc(whole)), layout.size()) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let Some(whole) = with_trailer(layout.size(), layout.align()) else {
            return ptr::null_mut();
        };
        // SAFETY: `whole` has room for the pointer.
        unsafe {
            charge(with_retries(whole.size(), || Allocator.alloc_zeroed(whole)), layout.size())
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        let [Some(old), Some(new)] =
            [layout.size(), bytes].map(|n| with_trailer(n, layout.align()))
        else {
            return ptr::null_mut();
        };
        // SAFETY: the block was allocated as `old`, and stays as it is if it cannot be resized.
        unsafe {
            let counter = block.add(layout.size()).cast::<Counter>().read_unaligned();
            let resized = with_retries(bytes, || Allocator.realloc(block, old, new.size()));
            if !resized.is_null() {
                refund(counter, layout.size());
            }
            charge(resized, bytes)
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block was allocated with this layout and a pointer behind it.
        unsafe {
            let whole = layout.size() + size_of::<Counter>();
            refund(block.add(layout.size()).cast::<Counter>().read_unaligned(), layout.size());
            Allocator.dealloc(block, Layout::from_size_align_unchecked(whole, layout.align()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[global_allocator]
    static ALLOCATOR: MeteringAllocator = MeteringAllocator;

    #[test]
    fn a_block_is_charged_to_its_meter_until_any_thread_frees_it() {
        let (maker, other) = (Meter::default(), Meter::default());
        let (own, shared) = maker.measure(|| {
            drop(vec![1_u8; 5000]);
            let blocks = (vec![0_u8; 1000], unmetered(|| vec![0_u8; 9000]));
            assert_eq!(maker.bytes(), 1024);
            blocks
        });
        other.measure(|| drop(shared));
        assert_eq!((maker.bytes(), other.bytes()), (1024, 0));
        std::thread::spawn(|| drop(own)).join().unwrap();
        assert_eq!(maker.bytes(), 0);
    }

    #[test]
    fn a_resized_block_moves_to_the_current_meter_and_may_outlive_both_meters() {
        let (first, second) = (Meter::default(), Meter::default());
        let mut block = first.measure(|| vec![7_u8; 100]);
        second.measure(|| block.reserve_exact(1 << 20));
        assert_eq!((first.bytes(), second.bytes()), (0, (1 << 20) + ROUNDING_BYTES_MAX));
        drop((first, second));
        block.shrink_to_fit();
        assert_eq!(block, [7; 100]);
    }
}
