//! Size classes: 16 bytes apart up to 512, then four to each doubling.
//!
//! A size that is a multiple of a power of two lands in a class that is a multiple of it too, and
//! pages start on a slice. So padding a size to its alignment is all that alignment takes.

use std::alloc::Layout;
use std::hint::cold_path;

use crate::region::SLICE;

/// The smallest block, and the alignment of all of them: that of `max_align_t`.
pub(crate) const GRAIN: usize = 16;
/// Task records and most segments are below this, where they lose under a grain each.
const LARGEST_FINE: usize = 512;
const FINE_CLASSES: usize = LARGEST_FINE / GRAIN;
/// Two slices. From here on, rounding up to whole slices wastes at most a third.
const LARGEST: usize = 2 * SLICE;

/// A size class. Its index is always below [`Class::COUNT`].
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Class(u8);

impl Class {
    pub(crate) const COUNT: usize = FINE_CLASSES + 4 * (LARGEST / LARGEST_FINE).ilog2() as usize;

    pub(crate) fn all() -> impl Iterator<Item = Class> {
        (0..Class::COUNT as u8).map(Class)
    }

    #[inline]
    pub(crate) fn of_size(size: usize) -> Option<Class> {
        let last = size.wrapping_sub(1);
        if last < LARGEST_FINE {
            Some(Class((last / GRAIN) as u8))
        } else if last < LARGEST {
            cold_path();
            let doublings = (last.ilog2() - LARGEST_FINE.ilog2()) as usize;
            let quarter = (last >> (last.ilog2() - 2)) & 3;
            Some(Class((FINE_CLASSES + 4 * doublings + quarter) as u8))
        } else {
            cold_path();
            (size == 0).then_some(Class(0))
        }
    }

    #[inline]
    pub(crate) fn of_layout(layout: Layout) -> Option<Class> {
        if layout.align() <= GRAIN {
            Class::of_size(layout.size())
        } else if layout.align() <= SLICE {
            cold_path();
            Class::of_size(layout.pad_to_align().size().max(layout.align()))
        } else {
            None
        }
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        // SAFETY: both constructors stay below the count.
        unsafe { std::hint::assert_unchecked(usize::from(self.0) < Class::COUNT) };
        self.0.into()
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        match self.index().checked_sub(FINE_CLASSES) {
            None => (self.index() + 1) * GRAIN,
            Some(coarse) => ((LARGEST_FINE / 4) << (coarse / 4)) * (5 + coarse % 4),
        }
    }

    /// The length of this class's pages: the shortest that wastes at most a sixteenth.
    pub(crate) fn slices_per_page(self) -> usize {
        let mut slices = 1;
        while slices * SLICE % self.size() > slices * SLICE / 16 {
            slices += 1;
        }
        slices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_lands_in_the_smallest_class_that_holds_it() {
        for size in 0..=LARGEST + 1 {
            assert_eq!(Class::of_size(size), Class::all().find(|class| class.size() >= size));
        }
    }

    #[test]
    fn offsets_within_a_page_fit_sixteen_bits() {
        for class in Class::all() {
            let bytes = class.slices_per_page() * SLICE;
            assert!(bytes >= class.size() && bytes / GRAIN < usize::from(u16::MAX), "{class:?}");
        }
    }
}
