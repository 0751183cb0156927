//! Memory that is set aside, and given to the heap when an allocation fails.
//!
//! A count of live bytes cannot tell when the free ones lie in gaps that are too small. This lets
//! the allocation succeed, and gives the program time to free something.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use crate::Allocator;

const BLOCKS: usize = 16;
const BLOCK: Layout = Layout::new::<[u8; 4 << 20]>();
/// A longer one would take all that there is.
const RESCUED_BYTES_MAX: usize = BLOCKS * BLOCK.size() / 2;

static SET_ASIDE: [AtomicPtr<u8>; BLOCKS] = [const { AtomicPtr::new(ptr::null_mut()) }; BLOCKS];
static WAS_USED: AtomicBool = AtomicBool::new(false);

/// Sets aside what is missing, and returns whether all of it is there. It is never written to.
pub fn refill() -> bool {
    SET_ASIDE.iter().filter(|slot| slot.load(Ordering::Acquire).is_null()).all(|slot| {
        // SAFETY: the layout is not empty.
        let block = unsafe { Allocator.alloc(BLOCK) };
        give_back(slot.swap(block, Ordering::AcqRel));
        !block.is_null()
    })
}

/// Whether an allocation has needed it since the last call.
#[inline]
pub fn take_alarm() -> bool {
    WAS_USED.load(Ordering::Relaxed) && WAS_USED.swap(false, Ordering::Relaxed)
}

/// Tries again after each block that it gives back.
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
    SET_ASIDE.iter().any(|slot| give_back(slot.swap(ptr::null_mut(), Ordering::AcqRel)))
}

fn give_back(block: *mut u8) -> bool {
    if !block.is_null() {
        // SAFETY: it was allocated so, and the swap that took it out left no other pointer to it.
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
            (count.get(), block.is_null(), take_alarm())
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
