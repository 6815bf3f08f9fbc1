//! Blocks with a mapping of their own, and a cache of those lately freed.
//!
//! ```text
//! | header, one OS page | block ...
//!                       ^ a multiple of REGION
//! ```

use std::alloc::Layout;
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::list::{Link, Linked, List};
use crate::os::{self, PAGE};
use crate::region::REGION;
use crate::{Block, Contents, Usage, sweep};

/// Twice the size up to which glibc keeps freed blocks. Only mappings longer than any span are
/// cached, so there are few enough to search.
const CACHE_BYTES: usize = 64 << 20;
/// Enough for a dozen mappings of a few MiB, among which a request usually finds one that suits.
const SMALL_CACHE_BYTES: usize = 32 << 20;

/// Whether a mapping of `length` serves as it is where `needed` would do.
fn suits(length: usize, needed: usize) -> bool {
    length >= needed && length / 2 < needed
}

struct Header {
    /// Of the whole mapping.
    length: usize,
    freed: Cell<Option<Instant>>,
    link: Link<Header>,
}

impl Linked for Header {
    fn link(&self) -> &Link<Header> {
        &self.link
    }
}

/// A mapping that is in no list, and is counted as used.
struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

pub(crate) struct Mappings {
    /// Oldest first.
    cache: List<Header>,
    pub(crate) usage: Usage,
}

static MAPPINGS: Mutex<Mappings> = Mutex::new(Mappings { cache: List::new(), usage: Usage::NONE });

pub(crate) fn lock() -> MutexGuard<'static, Mappings> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mappings {
    fn take(&mut self, header: &Header) -> Mapping {
        self.cache.remove(header);
        self.usage.cached -= header.length;
        self.usage.used += header.length;
        let start = NonNull::with_exposed_provenance(NonNull::from(header).addr());
        Mapping { start, length: header.length }
    }

    /// Takes the shortest cached mapping that suits `length`. Failing that, it takes the closest if
    /// the cache is large: resizing it costs page faults, but a new one would add to the peak.
    fn take_for(&mut self, length: usize) -> Option<Mapping> {
        let large = self.usage.cached > SMALL_CACHE_BYTES + self.usage.used / 8;
        let misfit =
            |header: &&Header| (!suits(header.length, length), header.length.abs_diff(length));
        let best = self.cache.iter().min_by_key(misfit)?;
        (large || suits(best.length, length)).then(|| self.take(best))
    }

    fn count_resize(&mut self, length: usize, new_length: usize) {
        self.usage.mapped = self.usage.mapped - length + new_length;
        self.usage.used = self.usage.used - length + new_length;
    }
}

impl Mapping {
    fn length_for(layout: Layout) -> usize {
        PAGE + layout.size().max(1).next_multiple_of(PAGE)
    }

    fn new(layout: Layout) -> Option<Mapping> {
        let length = Mapping::length_for(layout);
        let start = os::map(length, layout.align().max(REGION), PAGE)?;
        os::advise_huge_pages(start, length, true);
        lock().count_resize(0, length);
        Some(Mapping { start, length })
    }

    /// # Safety
    ///
    /// `block` came from `into_block`, and is the caller's.
    unsafe fn from_block(block: Block) -> Mapping {
        // SAFETY: the header is in the page before the block, and `os::map` exposed it.
        unsafe {
            let header = std::ptr::with_exposed_provenance_mut(block.addr().get() - PAGE);
            let start = NonNull::new_unchecked(header);
            Mapping { start, length: start.cast::<Header>().as_ref().length }
        }
    }

    fn into_block(self) -> Block {
        let header = Header { length: self.length, freed: Cell::new(None), link: Link::new() };
        // SAFETY: the mapping is ours, and longer than a page.
        unsafe {
            self.start.cast().write(header);
            self.start.add(PAGE)
        }
    }

    /// Makes the mapping fit `layout`, whose alignment it has.
    fn fit(&mut self, layout: Layout) -> Option<()> {
        let length = Mapping::length_for(layout);
        if !suits(self.length, length) {
            let alignment = layout.align().max(REGION);
            // SAFETY: the mapping is ours, and `start` is the only way to it.
            self.start = unsafe { os::remap(self.start, self.length, length, alignment, PAGE) }?;
            lock().count_resize(self.length, length);
            self.length = length;
        }
        Some(())
    }

    fn unmap(self) {
        lock().count_resize(self.length, 0);
        // SAFETY: the mapping is ours.
        unsafe { os::unmap(self.start, self.length) };
    }
}

pub(crate) fn allocate(layout: Layout, contents: Contents) -> Option<Block> {
    let cached = lock().take_for(Mapping::length_for(layout));
    if let Some(mut mapping) = cached {
        if contents == Contents::Any && layout.align() <= REGION && mapping.fit(layout).is_some() {
            return Some(mapping.into_block());
        }
        mapping.unmap();
    }
    Mapping::new(layout).map(Mapping::into_block)
}

/// Resizes a block without copying it. On failure it is as it was.
///
/// # Safety
///
/// `block` came from this module with the alignment of `layout`. A success replaces it.
pub(crate) unsafe fn resize(block: Block, layout: Layout) -> Option<Block> {
    // SAFETY: the caller's.
    let mut mapping = unsafe { Mapping::from_block(block) };
    mapping.fit(layout)?;
    Some(mapping.into_block())
}

/// # Safety
///
/// `block` came from this module, and is not used again.
pub(crate) unsafe fn free(block: Block) {
    // SAFETY: the caller's.
    let mapping = unsafe { Mapping::from_block(block) };
    let mut mappings = lock();
    let cached = mappings.usage.cached + mapping.length;
    if cached > CACHE_BYTES || mapping.length <= crate::arena::LARGEST_SPAN {
        drop(mappings);
        return mapping.unmap();
    }
    // SAFETY: the header stays mapped until `take` has removed it from the cache.
    let header = unsafe { mapping.start.cast::<Header>().as_ref() };
    header.freed.set(Some(Instant::now()));
    mappings.cache.push(header);
    mappings.usage.used -= mapping.length;
    mappings.usage.cached = cached;
    drop(mappings);
    sweep::note_cached(cached);
}

/// Unmaps the oldest cached mapping. Returns `false` if there is none that was freed by `cutoff`.
pub(crate) fn sweep_one(cutoff: Instant) -> bool {
    let mut mappings = lock();
    let oldest = mappings.cache.first().filter(|header| header.freed.get() <= Some(cutoff));
    let oldest = oldest.map(|header| mappings.take(header));
    drop(mappings);
    oldest.map(Mapping::unmap).is_some()
}
