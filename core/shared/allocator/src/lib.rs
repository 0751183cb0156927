//! The global allocator, linked into every compartment and trusted as that compartment is. Read
//! this file first, then `meter.rs`.
//!
//! It is mimalloc, or the C library's allocator if `MALLOC_ARENA_MAX` is set. Most of what one
//! stage allocates is freed by another, which mimalloc does without a lock. But mimalloc reserves
//! far more than it touches, and in an enclave reserved memory counts as used. So enclave images
//! set that variable.

#![expect(unsafe_code, reason = "an allocator's interface is unsafe")]
pub mod emergency;
mod meter;
mod openssl;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::LazyLock;

use mimalloc::MiMalloc;
use nix::libc;

pub use self::meter::{Meter, MeteringAllocator, unmetered};
pub use self::openssl::allocate_for_openssl;

pub struct Allocator;

/// Initialized by the first allocation, so the initializer must not allocate.
static USES_MIMALLOC: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: the name ends in a zero, and no other thread can have been started yet.
    let uses_mimalloc = unsafe { libc::getenv(c"MALLOC_ARENA_MAX".as_ptr()) }.is_null();
    if uses_mimalloc {
        // Huge pages would double an idle node's memory, and make it no faster.
        // SAFETY: this option takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1_u64, 0_u64, 0_u64, 0_u64) };
    }
    uses_mimalloc
});

macro_rules! delegate {
    ($method:ident($($argument:ident),+)) => {
        // SAFETY: the caller's guarantees are passed on, always to the same allocator.
        unsafe {
            match *USES_MIMALLOC {
                true => MiMalloc.$method($($argument),+),
                false => System.$method($($argument),+),
            }
        }
    };
}

// SAFETY: both allocators keep the contract.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        delegate!(alloc(layout))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        delegate!(alloc_zeroed(layout))
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        delegate!(realloc(block, layout, bytes))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        delegate!(dealloc(block, layout))
    }
}
