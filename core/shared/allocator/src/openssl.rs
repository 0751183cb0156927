//! Makes OpenSSL use the global allocator, so that a connection's TLS state is metered too.
//!
//! A failed allocation aborts the program, as in Rust. OpenSSL's callers would otherwise mistake it
//! for a wrong signature or a damaged file.

use std::alloc::{self, Layout};
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use openssl_sys as _;

/// The header stores the block's length for `free`, and keeps the alignment of `malloc`.
const HEADER_BYTES: usize = 16;

unsafe extern "C" {
    fn CRYPTO_set_mem_functions(
        malloc: unsafe extern "C" fn(usize, *const c_char, c_int) -> *mut c_void,
        realloc: unsafe extern "C" fn(*mut c_void, usize, *const c_char, c_int) -> *mut c_void,
        free: unsafe extern "C" fn(*mut c_void, *const c_char, c_int),
    ) -> c_int;
}

/// Returns false if OpenSSL was used before the first call. No other thread may use it meanwhile.
pub fn allocate_for_openssl() -> bool {
    // SAFETY: the three functions keep the contracts of their C counterparts.
    static IS_SET: LazyLock<bool> =
        LazyLock::new(|| unsafe { CRYPTO_set_mem_functions(malloc, realloc, free) == 1 });
    *IS_SET
}

fn layout_for(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.checked_add(HEADER_BYTES)?, HEADER_BYTES).ok()
}

/// # Safety
/// The block is null, or has that layout.
unsafe fn write_header(block: *mut u8, layout: Layout) -> *mut c_void {
    if block.is_null() {
        alloc::handle_alloc_error(layout);
    }
    // SAFETY: the block begins with room for the header.
    unsafe {
        block.cast::<usize>().write(layout.size());
        block.add(HEADER_BYTES).cast()
    }
}

/// # Safety
/// The pointer came from [`write_header`].
unsafe fn read_header(pointer: *mut c_void) -> (*mut u8, Layout) {
    // SAFETY: the header directly precedes the pointer.
    unsafe {
        let block = pointer.cast::<u8>().sub(HEADER_BYTES);
        (block, Layout::from_size_align_unchecked(block.cast::<usize>().read(), HEADER_BYTES))
    }
}

/// Returns null for a length of zero, as OpenSSL's own `malloc` does.
unsafe extern "C" fn malloc(bytes: usize, _: *const c_char, _: c_int) -> *mut c_void {
    let Some(layout) = layout_for(bytes).filter(|_| bytes > 0) else { return ptr::null_mut() };
    // SAFETY: the layout is not empty.
    unsafe { write_header(alloc::alloc(layout), layout) }
}

unsafe extern "C" fn realloc(
    pointer: *mut c_void,
    bytes: usize,
    file: *const c_char,
    line: c_int,
) -> *mut c_void {
    // SAFETY: OpenSSL passes null or a pointer from this module.
    unsafe {
        match layout_for(bytes) {
            _ if pointer.is_null() => malloc(bytes, file, line),
            Some(new) if bytes > 0 => {
                let (block, old) = read_header(pointer);
                write_header(alloc::realloc(block, old, new.size()), new)
            }
            Some(_) => {
                free(pointer, file, line);
                ptr::null_mut()
            }
            None => ptr::null_mut(),
        }
    }
}

unsafe extern "C" fn free(pointer: *mut c_void, _: *const c_char, _: c_int) {
    if !pointer.is_null() {
        // SAFETY: OpenSSL passes a pointer from this module.
        unsafe {
            let (block, layout) = read_header(pointer);
            alloc::dealloc(block, layout);
        }
    }
}
