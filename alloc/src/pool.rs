//! The pool: all pages, as heaps see them.

use crate::class::Class;
use crate::page::{Page, Parcel, Supply};
use crate::region::Region;
use crate::shard::Shard;
use crate::{Block, Contents, arena};

/// Heaps take turns at these. A heap visits its shard about once a page, so a few can share one.
pub(crate) const SHARD_COUNT: usize = 16;

#[cfg(not(all(test, loom)))]
pub(crate) static SHARDS: [Shard; SHARD_COUNT] = [const { Shard::new() }; _];
#[cfg(all(test, loom))]
pub(crate) static SHARDS: std::sync::LazyLock<[Shard; SHARD_COUNT]> =
    std::sync::LazyLock::new(|| std::array::from_fn(|_| Shard::new()));

/// Finds free blocks for a heap whose shard is `home`.
pub(crate) fn take(class: Class, home: usize) -> Option<Supply> {
    // Every shard is tried, or the pages of a thread that has exited or sleeps would go unused.
    let mut shards = SHARDS[home..].iter().chain(&SHARDS[..home]);
    shards.find_map(|shard| shard.take(class)).or_else(|| {
        let slices = class.slices_per_page();
        let span = arena::allocate(slices, Contents::Any)?;
        // SAFETY: the span is new, and as long as the page.
        Some(unsafe { Supply::whole(Region::install(Page::new(span, slices, class, home))) })
    })
}

/// Allocates without a heap.
#[cold]
pub(crate) fn take_block(class: Class) -> Option<Block> {
    let mut taken = None;
    if let Some(rest) = take(class, 0)?.unload(1, |block| taken = Some(block)) {
        give(rest.into_parcel());
    }
    taken
}

#[inline]
pub(crate) fn give(parcel: Parcel) {
    if let Some(page) = SHARDS[parcel.page().shard()].give(parcel) {
        // SAFETY: every block is free, and no list leads to the page.
        unsafe { arena::free(page.start(), page.slices()) };
    }
}

/// Returns blocks to their pages, neighbours together, and tells how many went together on average.
///
/// # Safety
///
/// They are distinct blocks of pages, which the caller gives up as it yields them.
#[inline]
pub(crate) unsafe fn give_blocks(mut blocks: impl Iterator<Item = Block>) -> Option<usize> {
    let (mut given, mut parcels) = (0, 0);
    let mut next = blocks.next();
    while let Some(first) = next {
        let parcel;
        // SAFETY: the caller's.
        (parcel, next) = unsafe { Parcel::new(Region::page_of(first), first, &mut blocks) };
        given += parcel.blocks();
        parcels += 1;
        give(parcel);
    }
    given.checked_div(parcels)
}
