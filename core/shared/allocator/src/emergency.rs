//! A memory reserve that is released to the heap when an allocation fails.
//!
//! A count of live bytes cannot detect fragmentation. Releasing the reserve lets the allocation
//! succeed, and gives the program time to free something.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use crate::Allocator;

const BLOCKS: usize = 16;
const BLOCK: Layout = Layout::new::<[u8; 4 << 20]>();
/// Larger allocations are not retried, because they would use up the reserve.
const RESCUED_BYTES_MAX: usize = BLOCKS * BLOCK.size() / 2;

static RESERVE: [AtomicPtr<u8>; BLOCKS] = [const { AtomicPtr::new(ptr::null_mut()) }; BLOCKS];
static WAS_USED: AtomicBool = AtomicBool::new(false);

/// Allocates the missing blocks, and returns whether the reserve is full. It is never written to.
pub fn refill() -> bool {
    RESERVE.iter().filter(|slot| slot.load(Ordering::Acquire).is_null()).all(|slot| {
        // SAFETY: the layout is not empty.
        let block = unsafe { Allocator.alloc(BLOCK) };
        free_block(slot.swap(block, Ordering::AcqRel));
        !block.is_null()
    })
}

/// Whether an allocation has needed the reserve since the last call.
#[inline]
pub fn take_was_used() -> bool {
    WAS_USED.load(Ordering::Relaxed) && WAS_USED.swap(false, Ordering::Relaxed)
}

/// Retries a failed allocation, releasing one reserved block before each attempt.
#[inline]
pub(crate) fn with_retries(bytes: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    loop {
        let block = allocate();
        if !block.is_null() || bytes > RESCUED_BYTES_MAX || !release_one() {
            return block;
        }
    }
}

#[cold]
fn release_one() -> bool {
    WAS_USED.store(true, Ordering::Relaxed);
    RESERVE.iter().any(|slot| free_block(slot.swap(ptr::null_mut(), Ordering::AcqRel)))
}

fn free_block(block: *mut u8) -> bool {
    if !block.is_null() {
        // SAFETY: the block has this layout, and the swap that removed it left no other pointer.
        unsafe { Allocator.dealloc(block, BLOCK) };
    }
    !block.is_null()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_failed_allocation_is_tried_again_until_nothing_is_left() {
        let attempts = |bytes, needed| {
            let count = Cell::new(0);
            let block = with_retries(bytes, || {
                count.update(|count| count + 1);
                if count.get() == needed { ptr::dangling_mut() } else { ptr::null_mut() }
            });
            (count.get(), block.is_null(), take_was_used())
        };
        assert!(refill());
        assert_eq!(attempts(1, 1), (1, false, false));
        assert_eq!(attempts(1 << 30, 2), (1, true, false));
        assert_eq!(attempts(1, 3), (3, false, true));
        assert_eq!(attempts(1, 99), (BLOCKS - 1, true, true));
        assert!(refill());
        assert_eq!(attempts(1, 99), (BLOCKS + 1, true, true));
    }
}
