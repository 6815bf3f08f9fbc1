//! Counts what is allocated, for the tests that run alone in a process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

static BLOCKS: AtomicIsize = AtomicIsize::new(0);

/// How many blocks are in use. With the `global-allocator` feature nothing can be counted.
pub(crate) fn blocks() -> isize {
    BLOCKS.load(Relaxed)
}

struct Counting;

#[cfg_attr(not(feature = "global-allocator"), global_allocator)]
#[cfg_attr(feature = "global-allocator", expect(dead_code))]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BLOCKS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        BLOCKS.fetch_sub(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}
