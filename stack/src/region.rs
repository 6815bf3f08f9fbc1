//! One mapping, cut into slots of one size.

use std::io;

use memmap2::{Advice, MmapMut, MmapOptions};
use static_assertions::const_assert;

use crate::error::Cause;
use crate::table::{GRANULE, Layout, MAX_SLOTS};
use crate::{PAGE, StackSize, overflow};

/// Regions double up to this length. A million default stacks then need 4,000 of them, and one
/// is unmapped in about a millisecond.
const LARGEST: usize = 64 << 20;

/// Address space that a growing pool leaves free, so that under `RLIMIT_AS` it is a stack that
/// fails and not the next heap allocation. It is the size of one of glibc's arenas.
const HEADROOM: usize = 64 << 20;

const_assert!(LARGEST / (StackSize::MIN.pages as usize * PAGE) <= MAX_SLOTS);

/// A mapping that is listed in the table for as long as it lives.
#[derive(Debug)]
pub(crate) struct Region {
    pub(crate) layout: Layout,
    #[cfg(greenlane_checker)]
    _announcement: greenlane_arch::checker::Announcement,
    _mapping: MmapMut,
}

impl Region {
    /// Maps a region for a pool that has `reserved` bytes of this size already.
    pub(crate) fn map(size: StackSize, reserved: usize) -> Result<Self, Cause> {
        overflow::install_handler();
        let mut length = reserved.clamp(GRANULE, LARGEST);
        let headroom = reserved.min(HEADROOM);
        loop {
            let slots = (length / size.stride()).max(1);
            match Self::map_slots(size, slots, headroom) {
                Ok(region) => return Ok(region),
                Err(_) if slots > 1 && length > GRANULE => length /= 2,
                Err(error) => return Err(Cause::AddressSpace { size, error }),
            }
        }
    }

    fn map_slots(size: StackSize, slots: usize, headroom: usize) -> io::Result<Self> {
        let reserve = |length| MmapOptions::new().len(length).stack().no_reserve_swap().map_anon();
        // The extra granule pays for alignment, and keeps one region's slots from touching the next's.
        let length = (slots * size.stride()).next_multiple_of(GRANULE) + GRANULE;
        drop(reserve(length + headroom)?);
        let mut mapping = reserve(length)?;
        // This fails only where the kernel has no huge pages to keep off.
        let _ = mapping.advise(Advice::NoHugePage);
        let base = mapping.as_mut_ptr().expose_provenance().next_multiple_of(GRANULE);
        let layout = Layout { base, size, slots };
        layout.publish();
        Ok(Self {
            layout,
            #[cfg(greenlane_checker)]
            _announcement: greenlane_arch::checker::Announcement::new(layout.span(), |address| {
                crate::table::Slot::containing(address).map(|slot| slot.bottom()..slot.end())
            }),
            _mapping: mapping,
        })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.layout.withdraw();
    }
}
