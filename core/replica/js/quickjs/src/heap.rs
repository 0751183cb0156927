//! The interpreter's allocator. It keeps its own state inside the heap, so a snapshot includes it.
//!
//! QuickJS allocates small objects from 4 KiB blocks. So it is enough to round sizes to classes a
//! quarter apart, and to keep a free list for each class.

use std::ffi::c_void;
use std::ptr;

use rquickjs::qjs::{JSMallocFunctions, size_t};

use crate::HEAP_BYTES;
use crate::meter::{self, StopReason};

const CLASSES: usize = 4 * (HEAP_BYTES.ilog2() as usize + 1) + 1;
const HEADER_BYTES: usize = size_of::<Header>();
/// As in c/instrument.h.
const BYTES_PER_STEP: usize = 8;

pub static FUNCTIONS: JSMallocFunctions = JSMallocFunctions {
    js_calloc: Some(allocate_zeroed),
    js_malloc: Some(allocate),
    js_free: Some(free),
    js_realloc: Some(resize),
    js_malloc_usable_size: Some(usable_size),
};

/// Stored at the start of the heap.
#[repr(C, align(16))]
pub struct AllocatorState {
    /// The end of the used part of the heap.
    pub used_bytes: usize,
    free: [*mut Header; CLASSES],
}

#[repr(C, align(16))]
struct Header {
    usable_bytes: usize,
    next_free: *mut Header,
}

impl AllocatorState {
    pub const NEW: Self = Self { used_bytes: size_of::<Self>(), free: [ptr::null_mut(); CLASSES] };
}

/// Returns the size class for `bytes`, and that class's block size.
fn class_of(bytes: usize) -> (usize, usize) {
    let bytes = bytes.max(64);
    let power = bytes.ilog2() as usize;
    let quarters = bytes.div_ceil(1 << (power - 2));
    (4 * power + quarters - 4, quarters << (power - 2))
}

unsafe fn header_of(block: *const c_void) -> *mut Header {
    unsafe { block.cast::<Header>().cast_mut().sub(1) }
}

/// New memory is zeroed, so that no data of an earlier run is readable.
unsafe fn extend(allocator: *mut AllocatorState, bytes: usize) -> *mut u8 {
    unsafe {
        let start = (*allocator).used_bytes;
        if bytes > HEAP_BYTES - start {
            meter::stop(StopReason::Memory);
        }
        meter::charge(bytes / BYTES_PER_STEP);
        (*allocator).used_bytes += bytes;
        let added = allocator.cast::<u8>().add(start);
        added.write_bytes(0, bytes);
        added
    }
}

unsafe fn checked(bytes: size_t) -> usize {
    match usize::try_from(bytes) {
        Ok(bytes @ ..HEAP_BYTES) => bytes,
        _ => unsafe { meter::stop(StopReason::Memory) },
    }
}

unsafe extern "C" fn allocate(allocator: *mut c_void, bytes: size_t) -> *mut c_void {
    unsafe {
        let (allocator, (class, usable_bytes)) =
            (allocator.cast::<AllocatorState>(), class_of(checked(bytes)));
        let mut header = (*allocator).free[class];
        if header.is_null() {
            header = extend(allocator, HEADER_BYTES + usable_bytes).cast();
            (*header).usable_bytes = usable_bytes;
        } else {
            (*allocator).free[class] = (*header).next_free;
        }
        header.add(1).cast()
    }
}

unsafe extern "C" fn allocate_zeroed(
    allocator: *mut c_void,
    count: size_t,
    size: size_t,
) -> *mut c_void {
    unsafe {
        let bytes = count.saturating_mul(size);
        let block = allocate(allocator, bytes);
        meter::charge(bytes as usize / BYTES_PER_STEP);
        block.cast::<u8>().write_bytes(0, bytes as usize);
        block
    }
}

unsafe extern "C" fn free(allocator: *mut c_void, block: *mut c_void) {
    if block.is_null() {
        return;
    }
    unsafe {
        let header = header_of(block);
        let first =
            &mut (*allocator.cast::<AllocatorState>()).free[class_of((*header).usable_bytes).0];
        (*header).next_free = std::mem::replace(first, header);
    }
}

unsafe extern "C" fn resize(
    allocator: *mut c_void,
    block: *mut c_void,
    bytes: size_t,
) -> *mut c_void {
    unsafe {
        if block.is_null() {
            return allocate(allocator, bytes);
        }
        let (had, wanted) = (usable_size(block) as usize, class_of(checked(bytes)).1);
        if (had / 2..=had).contains(&wanted) {
            return block;
        }
        let is_last = block.byte_add(had)
            == allocator.byte_add((*allocator.cast::<AllocatorState>()).used_bytes);
        if is_last && wanted > had {
            extend(allocator.cast(), wanted - had);
            (*header_of(block)).usable_bytes = wanted;
            return block;
        }
        let (moved, kept) = (allocate(allocator, bytes), had.min(wanted));
        meter::charge(kept / BYTES_PER_STEP);
        ptr::copy_nonoverlapping(block.cast::<u8>(), moved.cast(), kept);
        free(allocator, block);
        moved
    }
}

unsafe extern "C" fn usable_size(block: *const c_void) -> size_t {
    if block.is_null() { 0 } else { unsafe { (*header_of(block)).usable_bytes as size_t } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_holds_its_sizes_and_wastes_a_quarter_at_most() {
        for bytes in (0..5000).chain((0..HEAP_BYTES).step_by(4093)).chain([HEAP_BYTES - 1]) {
            let (class, size) = class_of(bytes);
            assert!(size >= bytes && size <= bytes.max(64) * 5 / 4 && size % 16 == 0, "{bytes}");
            assert!(class < CLASSES && class_of(size) == (class, size), "{bytes}");
        }
    }
}
