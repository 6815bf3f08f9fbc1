//! Regions: aligned ranges cut into slices, with the metadata in the first.
//!
//! ```text
//! | header | page of 48s | span ............ | free | page of 40,960s ............... | ...
//! ^ a multiple of REGION, so masking the address of a block finds the header
//! ```

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::ptr::NonNull;
use std::time::Instant;

use static_assertions::const_assert;

use crate::Block;
use crate::class::Class;
use crate::list::{Link, Linked};
use crate::page::Page;

/// Small, because one live block keeps a whole page; large enough for 64 of any fine class.
pub(crate) const SLICE: usize = 32 << 10;
pub(crate) const SLICES: usize = Slices::BITS as usize;
/// Two huge pages. The header takes under 1% of it.
pub(crate) const REGION: usize = SLICES * SLICE;

/// A set of a region's slices, a bit for each.
pub(crate) type Slices = u128;
/// All but the header.
pub(crate) const USABLE: Slices = !1;

/// The `count` slices from `first` on. `count` is below [`SLICES`].
pub(crate) fn run(first: usize, count: usize) -> Slices {
    ((1 << count) - 1) << first
}

/// The first slice and the length of each run in a set of usable slices.
pub(crate) fn runs(mut set: Slices) -> impl Iterator<Item = (usize, usize)> {
    std::iter::from_fn(move || {
        let first = NonZero::new(set)?.trailing_zeros() as usize;
        let count = (set >> first).trailing_ones() as usize;
        set &= !run(first, count);
        Some((first, count))
    })
}

/// What a block is a part of.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Page { class: Class, first_slice: u8 },
    Span { slices: u8 },
    Mapping,
}

impl Origin {
    /// # Safety
    ///
    /// `block` is allocated.
    #[inline]
    pub(crate) unsafe fn of(block: Block) -> Origin {
        // Where a region has its header, only a mapping can have a block.
        if block.addr().get().is_multiple_of(REGION) {
            return Origin::Mapping;
        }
        // SAFETY: any other block is in a region.
        let (region, slice) = unsafe { Region::locate(block) };
        region.origins[slice].get()
    }
}

pub(crate) const BY_ROOM: u8 = 0;
pub(crate) const BY_AGE: u8 = 1;

/// The header. The arena's lock guards all but `origins` and `pages`, whose entries are written by
/// the holder of the slice before it hands out any block.
pub(crate) struct Region {
    origins: [Cell<Origin>; SLICES],
    /// `idle ⊆ dirty ⊆ free ⊆ USABLE`. A slice that is free and not dirty holds zeros.
    pub(crate) free: Cell<Slices>,
    pub(crate) dirty: Cell<Slices>,
    /// Slices that have been dirty since the region was queued for sweeping.
    pub(crate) idle: Cell<Slices>,
    /// The longest run of free slices.
    pub(crate) room: Cell<usize>,
    /// When the region joined the queue for sweeping, if it is there.
    pub(crate) queued: Cell<Option<Instant>>,
    links: [Link<Region>; 2],
    pages: [Cell<MaybeUninit<Page>>; SLICES],
}

const_assert!(size_of::<Region>() <= SLICE);

impl<const WHICH: u8> Linked<WHICH> for Region {
    fn link(&self) -> &Link<Region> {
        &self.links[usize::from(WHICH)]
    }
}

impl Region {
    /// Maps a region in which no slice is marked free yet.
    pub(crate) fn map(huge_pages: bool) -> Option<&'static Region> {
        let start = crate::os::map(REGION, REGION, 0)?;
        crate::os::advise_huge_pages(start, REGION, huge_pages);
        let region = start.cast::<Region>().as_ptr();
        // SAFETY: the memory is ours. Zeros are right for the numbers and the links, and `pages`
        // needs no value, so that most of the header stays untouched.
        unsafe {
            (&raw mut (*region).origins).write([const { Cell::new(Origin::Mapping) }; SLICES]);
            (&raw mut (*region).queued).write(Cell::new(None));
            Some(&*region)
        }
    }

    /// The region and the slice that `address` is in.
    ///
    /// # Safety
    ///
    /// It is in a slice that is not free, and the region is used only while that holds.
    #[inline]
    pub(crate) unsafe fn locate(address: Block) -> (&'static Region, usize) {
        let offset = address.addr().get() % REGION;
        // SAFETY: a region stays mapped while any slice is taken, and `os::map` exposed it.
        let region = unsafe { &*std::ptr::with_exposed_provenance(address.addr().get() - offset) };
        (region, offset / SLICE)
    }

    pub(crate) fn address_of(&self, slice: usize) -> Block {
        NonNull::with_exposed_provenance(NonNull::from(self).addr().saturating_add(slice * SLICE))
    }

    /// Records that a span of `count` slices starts at `first`.
    pub(crate) fn mark_span(&self, first: usize, count: usize) {
        self.origins[first].set(Origin::Span { slices: count as u8 });
    }

    /// Makes a span into a page.
    ///
    /// # Safety
    ///
    /// The page's memory is a span of the caller's, of the length that its class calls for.
    pub(crate) unsafe fn install(page: Page) -> &'static Page {
        // SAFETY: the span is taken, and the entries of its slices are the caller's.
        unsafe {
            let (region, first) = Region::locate(page.start());
            for origin in &region.origins[first..][..page.slices()] {
                origin.set(Origin::Page { class: page.class(), first_slice: first as u8 });
            }
            (*region.pages[first].as_ptr()).write(page)
        }
    }

    /// # Safety
    ///
    /// `block` belongs to a page and has not been returned to it. The page is used only until then.
    #[inline]
    pub(crate) unsafe fn page_of(block: Block) -> &'static Page {
        // SAFETY: the block keeps its page installed.
        unsafe {
            let (region, slice) = Region::locate(block);
            let Origin::Page { first_slice, .. } = region.origins[slice].get() else {
                std::hint::unreachable_unchecked()
            };
            (*region.pages[usize::from(first_slice) % SLICES].as_ptr()).assume_init_ref()
        }
    }
}
