//! The allocator as a [`GlobalAlloc`].

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::{self, NonNull};

use crate::class::Class;
use crate::region::Origin;
use crate::{Block, Contents, allocate, allocate_large, arena, free_large, mapping, thread};

/// greenlane's allocator, for use as the program's global allocator.
///
/// It serves any size and alignment, and returns null when memory is exhausted. Any thread may
/// free any block. It works during thread exit and in a forked child, but not in a signal handler.
/// Memory that has been free for about a second goes back to the OS: a short-lived thread named
/// `greenlane-sweep` sees to that whenever more than 2 MiB is waiting.
///
/// ```
/// # use greenlane_alloc::Alloc;
/// #[global_allocator]
/// static ALLOCATOR: Alloc = Alloc;
///
/// assert_eq!("green".repeat(2), "greengreen");
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Alloc;

#[inline]
fn or_null(block: Option<Block>) -> *mut u8 {
    block.map_or(ptr::null_mut(), NonNull::as_ptr)
}

// SAFETY: blocks are disjoint and fit their layouts, and nothing here unwinds. A block's class is
// always that of its current layout, which `dealloc` relies on to skip the region's header.
unsafe impl GlobalAlloc for Alloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        or_null(allocate(layout))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        or_null(match Class::of_layout(layout) {
            // SAFETY: the block is new, and at least that long.
            Some(class) => thread::allocate(class).inspect(|block| unsafe {
                block.write_bytes(0, layout.size());
            }),
            None => allocate_large(layout, Contents::Zeros),
        })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a block that has this layout.
        unsafe {
            let block = NonNull::new_unchecked(block);
            match Class::of_layout(layout) {
                Some(class) => thread::free(block, class),
                None => free_large(block),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller has a block of this layout, and vouches for the new size.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            match (Class::of_layout(layout), Class::of_layout(new_layout)) {
                (Some(class), Some(new_class)) if class == new_class => return block,
                (None, None) => {
                    if let Some(block) = resize_large(NonNull::new_unchecked(block), new_layout) {
                        return block.as_ptr();
                    }
                }
                _ => {}
            }
            or_null(allocate(new_layout).inspect(|new_block| {
                new_block.as_ptr().copy_from_nonoverlapping(block, layout.size().min(new_size));
                self.dealloc(block, layout);
            }))
        }
    }
}

/// Resizes a span or a mapping without copying, if that can be done.
///
/// # Safety
///
/// `block` is the caller's, with the alignment of `layout`. A success replaces it.
#[inline(never)]
unsafe fn resize_large(block: Block, layout: Layout) -> Option<Block> {
    // SAFETY: the caller's.
    unsafe {
        match (Origin::of(block), arena::slices_for(layout)) {
            (Origin::Span { slices }, Some(new_slices)) => {
                arena::resize(block, slices.into(), new_slices).then_some(block)
            }
            (Origin::Mapping, None) => mapping::resize(block, layout),
            _ => None,
        }
    }
}
