//! Finds the slot that holds an address, without locks, so that a signal handler can.
//!
//! Regions start on a granule boundary and never share a granule. A two-level table holds each
//! granule's [`Layout`] by value, so a reader follows no pointer that could be freed.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

use static_assertions::const_assert;

use crate::hibernation::Berth;
use crate::{PAGE, Span, StackSize};

/// What one page of page table maps.
pub(crate) const GRANULE: usize = 2 << 20;

/// The kernel maps nothing above 47 bits unless it is asked to.
const GRANULE_BITS: u32 = 47 - GRANULE.ilog2();
const PAGES_BITS: u32 = StackSize::MAX.pages.ilog2() + 1;
const FANOUT: usize = 1 << (GRANULE_BITS / 2);

/// The most slots that an entry can describe.
pub(crate) const MAX_SLOTS: usize = (1 << (64 - GRANULE_BITS - PAGES_BITS)) - 1;

/// Tops are staggered over this many cache lines, so that the hottest frames of different stacks
/// fall in different cache sets. Sixteen leave over 3 KiB of the top page.
const STAGGER_LINES: usize = 16;
const CACHE_LINE: usize = 64;

const_assert!(FANOUT * FANOUT == 1 << GRANULE_BITS);

static TABLE: [OnceLock<Box<[Entry]>>; FANOUT] = [const { OnceLock::new() }; FANOUT];

#[derive(Default)]
struct Entry {
    /// A packed [`Layout`], or zero. Relaxed: it stands alone, and whoever holds a stack got it
    /// through the pool's lock, after this was written.
    layout: AtomicU64,
    /// In a region's first granule: one berth for each slot, while any of them hibernates.
    berths: AtomicPtr<Berth>,
}

#[inline]
fn entry(address: usize) -> Option<&'static Entry> {
    let granule = address / GRANULE;
    TABLE.get(granule / FANOUT)?.get()?.get(granule % FANOUT)
}

/// Where a region's slots are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) base: usize,
    pub(crate) size: StackSize,
    pub(crate) slots: usize,
}

impl Layout {
    /// The region that has a slot at `address`.
    #[inline]
    pub(crate) fn containing(address: usize) -> Option<Self> {
        let entry = entry(address)?.layout.load(Relaxed) as usize;
        let layout = Self {
            base: entry % (1 << GRANULE_BITS) * GRANULE,
            size: StackSize { pages: ((entry >> GRANULE_BITS) % (1 << PAGES_BITS)) as u32 },
            slots: entry >> (GRANULE_BITS + PAGES_BITS),
        };
        layout.span().contains(&address).then_some(layout)
    }

    /// The addresses of all the slots.
    #[inline]
    pub(crate) fn span(self) -> Span {
        self.base..self.base + self.slots * self.size.stride()
    }

    /// Which slot holds `address`.
    #[inline]
    pub(crate) fn index_of(self, address: usize) -> usize {
        (address - self.base) / self.size.stride()
    }

    /// The slot at `index`.
    #[inline]
    pub(crate) fn slot(self, index: usize) -> Slot {
        Slot { start: self.base + index * self.size.stride(), size: self.size }
    }

    pub(crate) fn berths(self) -> &'static AtomicPtr<Berth> {
        &entry(self.base).expect("a region was published here").berths
    }

    pub(crate) fn publish(self) {
        let shape = (self.slots << PAGES_BITS) | self.size.pages as usize;
        self.fill((shape << GRANULE_BITS) | (self.base / GRANULE));
    }

    pub(crate) fn withdraw(self) {
        self.fill(0);
    }

    fn fill(self, entry: usize) {
        for granule in self.span().step_by(GRANULE).map(|address| address / GRANULE) {
            let leaf = TABLE[granule / FANOUT]
                .get_or_init(|| (0..FANOUT).map(|_| Entry::default()).collect());
            leaf[granule % FANOUT].layout.store(entry as u64, Relaxed);
        }
    }
}

/// A guard page and the stack above it.
///
/// ```text
/// start   bottom                       top     end
///   | guard |      <- frames grow down  | stagger |
/// ```
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub(crate) start: usize,
    pub(crate) size: StackSize,
}

impl Slot {
    #[inline]
    pub(crate) fn containing(address: usize) -> Option<Self> {
        Layout::containing(address).map(|layout| layout.slot(layout.index_of(address)))
    }

    #[inline]
    pub(crate) fn bottom(self) -> usize {
        self.start + PAGE
    }

    #[inline]
    pub(crate) fn top(self) -> usize {
        // A stride is an odd number of pages for all but the smallest sizes, so that neighbours
        // go through every offset in turn.
        self.end() - self.start / PAGE % STAGGER_LINES * CACHE_LINE
    }

    #[inline]
    pub(crate) fn end(self) -> usize {
        self.start + self.size.stride()
    }
}
