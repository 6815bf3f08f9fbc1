//! Stands in for greenlane's allocator, whose blocks a checker cannot tell apart, so that it sees
//! where each task record and segment ends and when it is freed.

use std::alloc::Layout;
use std::ptr::{self, NonNull};

/// Allocates an uninitialised block for `layout`, or returns `None` if memory is exhausted.
pub fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    let (mut block, align) = (ptr::null_mut(), layout.align().max(align_of::<u128>()));
    // SAFETY: `block` is writable. A failure leaves it null.
    unsafe { libc::posix_memalign(&mut block, align, layout.size()) };
    NonNull::new(block.cast())
}

/// Frees a block, on any thread.
///
/// # Safety
/// `block` came from [`allocate`], and is not used or freed again.
pub unsafe fn free(block: NonNull<u8>) {
    // SAFETY: the caller's promise.
    unsafe { libc::free(block.as_ptr().cast()) };
}
