//! The size-class allocator of greenlane.
//!
//! Task records and stack segments always come from here, and an application may use it for
//! everything else:
//!
//! ```
//! #[global_allocator]
//! static ALLOCATOR: greenlane_alloc::Alloc = greenlane_alloc::Alloc;
//!
//! let squares: Vec<u64> = (0..100_000).map(|n| n * n).collect();
//! assert!(greenlane_alloc::stats().used_bytes >= size_of_val(&squares[..]));
//! ```
//!
//! # Where a block comes from
//!
//! | Size | Source |
//! |---|---|
//! | Up to 64 KiB | The thread's *heap*, a cache refilled from *pages* of equal blocks |
//! | Up to 1 MiB | A *span* of 32 KiB *slices* in a 4 MiB *region*. A page is a span too |
//! | More | A *mapping* of its own |
//!
//! A free puts the block in the heap of the thread that frees it, with no atomic operation. A heap
//! that overflows returns blocks to their pages in batches. No thread owns a page, so whoever
//! returns its last block releases it, whatever has become of the thread that allocated from it.
//!
//! # Giving memory back
//!
//! Memory that has been free for about a second goes back to the OS. While more than 2 MiB is
//! waiting, a thread named `greenlane-sweep` sees to that; it blocks all signals and ends when
//! nothing is left. A thread that sleeps keeps the blocks in its heap, at most 256 of a class.

mod arena;
mod class;
mod fork;
mod global;
mod heap;
mod list;
#[cfg(all(test, loom))]
mod loom_models;
mod mapping;
mod os;
mod page;
mod pool;
mod region;
mod shard;
mod sweep;
mod thread;

use std::alloc::Layout;
use std::ptr::NonNull;

use class::Class;
pub use global::Alloc;
use region::Origin;
pub use thread::HeapRef;

/// The address of a block.
type Block = NonNull<u8>;

/// Allocates an uninitialised block for `layout`, or returns `None` if memory is exhausted.
///
/// The size may be zero. Every block is aligned to at least 16 bytes.
#[inline]
pub fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    match Class::of_layout(layout) {
        Some(class) => thread::allocate(class),
        None => allocate_large(layout, Contents::Any),
    }
}

/// Frees a block, on any thread.
///
/// # Safety
///
/// `block` came from [`allocate`] or [`Alloc`], and is not used or freed again.
#[inline]
pub unsafe fn free(block: NonNull<u8>) {
    // SAFETY: the block is live, and the caller gives it up.
    unsafe {
        match Origin::of(block) {
            Origin::Page { class, .. } => thread::free(block, class),
            Origin::Span { .. } | Origin::Mapping => free_large(block),
        }
    }
}

/// Empties the calling thread's heap, and returns to the OS the memory that has been free for a
/// while. Returns `true` if more is waiting, which a later call would release.
///
/// Without these calls up to 2 MiB stays cached for good.
pub fn release_idle() -> bool {
    thread::empty_heap();
    sweep::release(sweep::Age::Idle)
}

/// What the allocator holds, for the whole process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Address space obtained from the OS.
    pub mapped_bytes: usize,
    /// Memory that is allocated, counting the whole of each page that has a block in use or in a
    /// heap.
    pub used_bytes: usize,
    /// Free memory that has yet to go back to the OS.
    pub cached_bytes: usize,
    /// Threads that have a heap.
    pub heaps: usize,
}

/// Reports what the allocator holds.
pub fn stats() -> Stats {
    // One lock at a time: see `fork`.
    let regions = arena::lock().usage;
    let mappings = mapping::lock().usage;
    Stats {
        mapped_bytes: regions.mapped + mappings.mapped,
        used_bytes: regions.used + mappings.used,
        cached_bytes: regions.cached + mappings.cached,
        heaps: thread::lock().heaps,
    }
}

/// One source's share of [`Stats`], in bytes.
#[derive(Clone, Copy)]
struct Usage {
    mapped: usize,
    used: usize,
    cached: usize,
}

impl Usage {
    const NONE: Usage = Usage { mapped: 0, used: 0, cached: 0 };
}

/// What a new block has to hold.
#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Any,
    Zeros,
}

#[inline(never)]
fn allocate_large(layout: Layout, contents: Contents) -> Option<Block> {
    retry_after_release(|| match arena::slices_for(layout) {
        Some(slices) => arena::allocate(slices, contents),
        None => mapping::allocate(layout, contents),
    })
}

/// # Safety
///
/// `block` came from `allocate_large`, and is not used again.
#[inline(never)]
unsafe fn free_large(block: Block) {
    // SAFETY: the block is live, and the caller gives it up.
    unsafe {
        match Origin::of(block) {
            Origin::Span { slices } => arena::free(block, slices.into()),
            _ => mapping::free(block),
        }
    }
}

/// Runs `attempt`, and once more with the caches emptied if it fails.
fn retry_after_release(attempt: impl Fn() -> Option<Block>) -> Option<Block> {
    attempt().or_else(|| {
        thread::empty_heap();
        sweep::release(sweep::Age::Any);
        attempt()
    })
}
