//! Frames that have been copied off their stack.

use std::alloc::Layout;
use std::ptr::NonNull;

#[cfg(not(greenlane_checker))]
use greenlane_alloc as heap;
use greenlane_arch::StackPointer;
#[cfg(greenlane_checker)]
use greenlane_arch::checker::heap;
use static_assertions::assert_eq_size;

/// A heap block that holds suspended frames: their length, then their bytes.
///
/// Each freeze takes a block of the size class that the frames need, so a task's segment grows and
/// shrinks with its depth.
#[derive(Debug)]
pub struct Segment(NonNull<usize>);

assert_eq_size!(Option<Segment>, usize);

// SAFETY: a segment owns its block, which any thread may free.
unsafe impl Send for Segment {}
// SAFETY: nothing is written through a shared reference.
unsafe impl Sync for Segment {}

impl Segment {
    /// Copies the frames in `end..top` out. Returns `None` if memory has run out.
    ///
    /// # Safety
    /// `end..top` is readable, and nobody writes to it meanwhile.
    #[inline]
    pub unsafe fn freeze(end: StackPointer, top: *mut u8) -> Option<Self> {
        let length = top.addr() - end.addr();
        let layout = Layout::from_size_align(size_of::<usize>() + length, align_of::<usize>());
        let segment = Self(heap::allocate(layout.ok()?)?.cast());
        // SAFETY: the new block has room for the length and the frames.
        unsafe {
            segment.0.write(length);
            segment.as_ptr().cast_mut().copy_from_nonoverlapping(end, length);
        }
        Some(segment)
    }

    /// Copies the frames back, so that they end just below `top`, and frees the segment.
    ///
    /// # Safety
    /// The [`bytes`](Self::bytes) below `top` are writable and not in use. The frames can run
    /// again only if `top` is the one that they were frozen from.
    #[inline]
    pub unsafe fn thaw(self, top: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.copy_to(top) };
    }

    /// # Safety
    /// As for [`thaw`](Self::thaw).
    #[inline]
    pub(crate) unsafe fn copy_to(&self, top: *mut u8) {
        // SAFETY: the caller lends the destination.
        unsafe { top.sub(self.bytes()).copy_from_nonoverlapping(self.as_ptr(), self.bytes()) };
    }

    /// The length of the frames.
    #[inline]
    pub fn bytes(&self) -> usize {
        // SAFETY: `freeze` wrote it.
        unsafe { self.0.read() }
    }

    /// The start of the frames.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr().wrapping_add(1).cast_const().cast()
    }
}

impl Drop for Segment {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the block came from `allocate`, and this is its only owner.
        unsafe { heap::free(self.0.cast()) };
    }
}
