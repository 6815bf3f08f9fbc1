//! The arena: all regions, and the spans cut from them.
//!
//! A span comes from the region with the least room that has enough, so that the others can empty.
//! Its lock is never held across a system call.

use std::alloc::Layout;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::list::List;
use crate::region::{BY_AGE, BY_ROOM, REGION, Region, SLICE, SLICES, Slices, USABLE, run, runs};
use crate::sweep::{self, Age};
use crate::{Block, Contents, Usage, os};

/// A quarter of a region. Longer spans would leave too much of one over.
pub(crate) const LARGEST_SPAN: usize = REGION / 4;
/// A huge page fills many times faster than 512 small ones, but is resident all at once. From this
/// usage on, the one that is partly used adds a third at most.
const HUGE_PAGES_FROM: usize = 6 << 20;

pub(crate) struct Arena {
    /// Each region is in the list for its room.
    by_room: [List<Region, BY_ROOM>; SLICES],
    /// A bit for each of those lists that is not empty.
    rooms: u128,
    /// The regions that have something to give back, oldest first.
    by_age: List<Region, BY_AGE>,
    pub(crate) usage: Usage,
}

static ARENA: Mutex<Arena> = Mutex::new(Arena {
    by_room: [const { List::new() }; SLICES],
    rooms: 0,
    by_age: List::new(),
    usage: Usage::NONE,
});

pub(crate) fn lock() -> MutexGuard<'static, Arena> {
    ARENA.lock().unwrap_or_else(PoisonError::into_inner)
}

fn bytes_in(set: Slices) -> usize {
    set.count_ones() as usize * SLICE
}

impl Arena {
    fn list(&mut self, region: &'static Region) {
        let room = runs(region.free.get()).map(|(_, count)| count).max().unwrap_or(0);
        region.room.set(room);
        self.by_room[room].push(region);
        self.rooms |= 1 << room;
    }

    fn delist(&mut self, region: &Region) {
        let list = &mut self.by_room[region.room.get()];
        list.remove(region);
        if list.first().is_none() {
            self.rooms &= !(1 << region.room.get());
        }
    }

    fn set_free(&mut self, region: &'static Region, free: Slices) {
        self.delist(region);
        region.free.set(free);
        self.list(region);
    }

    /// Finds `count` free slices in a row, dirty ones for choice, as they need no page fault.
    fn find(&self, count: usize) -> Option<(&'static Region, usize)> {
        let room = count + (self.rooms >> count).trailing_zeros() as usize;
        let region = self.by_room.get(room)?.first()?;
        let fit = |set| runs(set).find(|&(_, length)| length >= count);
        let (first, _) = fit(region.dirty.get()).or_else(|| fit(region.free.get()))?;
        Some((region, first))
    }

    /// Takes free slices, and returns those of them that are dirty.
    fn take(&mut self, region: &'static Region, slices: Slices) -> Slices {
        debug_assert_eq!(region.free.get() & slices, slices);
        let dirty = region.dirty.get() & slices;
        region.dirty.update(|dirty| dirty & !slices);
        region.idle.update(|idle| idle & !slices);
        self.set_free(region, region.free.get() & !slices);
        self.usage.used += bytes_in(slices);
        self.usage.cached -= bytes_in(dirty);
        dirty
    }

    /// Undoes `take`. `dirty` is the part of `slices` that may have been written to.
    fn put(&mut self, region: &'static Region, slices: Slices, dirty: Slices) {
        debug_assert_eq!(region.free.get() & slices, 0);
        region.dirty.update(|already| already | dirty);
        self.set_free(region, region.free.get() | slices);
        self.usage.used -= bytes_in(slices);
        self.usage.cached += bytes_in(dirty);
        let sweepable = region.dirty.get() != 0 || region.free.get() == USABLE;
        if sweepable && region.queued.get().is_none() {
            region.idle.set(region.dirty.get());
            region.queued.set(Some(Instant::now()));
            self.by_age.push(region);
        }
    }

    pub(crate) fn is_swept(&self) -> bool {
        self.by_age.first().is_none()
    }
}

/// The length of the span for `layout`, if a span can serve it.
pub(crate) fn slices_for(layout: Layout) -> Option<usize> {
    (layout.size() <= LARGEST_SPAN && layout.align() <= SLICE)
        .then(|| layout.size().div_ceil(SLICE))
}

/// Allocates a span of `count` slices.
pub(crate) fn allocate(count: usize, contents: Contents) -> Option<Block> {
    let mut arena = lock();
    let (region, first) = match arena.find(count) {
        Some(found) => found,
        None => {
            let huge_pages = arena.usage.used >= HUGE_PAGES_FROM;
            drop(arena);
            let region = Region::map(huge_pages)?;
            region.free.set(USABLE);
            arena = lock();
            arena.usage.mapped += REGION;
            arena.list(region);
            (region, 1)
        }
    };
    let dirty = arena.take(region, run(first, count));
    drop(arena);
    region.mark_span(first, count);
    if contents == Contents::Zeros {
        for (first, count) in runs(dirty) {
            // SAFETY: these slices are part of the span just taken.
            unsafe { region.address_of(first).write_bytes(0, count * SLICE) };
        }
    }
    Some(region.address_of(first))
}

/// Frees `count` slices from `start` on.
///
/// # Safety
///
/// They are the caller's, and are not used again.
pub(crate) unsafe fn free(start: Block, count: usize) {
    // SAFETY: the slices are taken until `put`, and then the lock keeps the region.
    let (region, first) = unsafe { Region::locate(start) };
    let slices = run(first, count);
    let mut arena = lock();
    arena.put(region, slices, slices);
    let cached = arena.usage.cached;
    drop(arena);
    sweep::note_cached(cached);
}

/// Changes the length of a span in place, unless what follows it is in the way.
///
/// # Safety
///
/// `span` is the caller's and `count` slices long. What is cut off is not used again.
pub(crate) unsafe fn resize(span: Block, count: usize, new_count: usize) -> bool {
    // SAFETY: the span is taken.
    let (region, first) = unsafe { Region::locate(span) };
    if new_count < count {
        // SAFETY: the caller gives up the tail.
        unsafe { free(region.address_of(first + new_count), count - new_count) };
    } else if new_count > count {
        if first + new_count > SLICES {
            return false;
        }
        let extension = run(first + count, new_count - count);
        let mut arena = lock();
        if region.free.get() & extension != extension {
            return false;
        }
        arena.take(region, extension);
    }
    region.mark_span(first, new_count);
    true
}

/// Gives back the free memory of `age` in the region that has waited longest. Returns `false` if
/// there is no region that was queued by `cutoff`.
pub(crate) fn sweep_one(age: Age, cutoff: Instant) -> bool {
    let mut arena = lock();
    let Some(region) = arena.by_age.first().filter(|region| region.queued.get() <= Some(cutoff))
    else {
        return false;
    };
    arena.by_age.remove(region);
    region.queued.set(None);
    let start = region.address_of(0);
    let stale = if age == Age::Any { region.dirty.get() } else { region.idle.get() };
    if region.free.get() == USABLE && stale == region.dirty.get() {
        arena.delist(region);
        arena.usage.mapped -= REGION;
        arena.usage.cached -= bytes_in(stale);
        drop(arena);
        // SAFETY: no slice is taken and no list leads here.
        unsafe { os::unmap(start, REGION) };
        return true;
    }
    // A region that is all free but has fresher slices goes whole, next time. In any other, the
    // clean slices go too, as a huge page may have made them resident.
    let clean = region.free.get() & !region.dirty.get();
    let stale = if region.free.get() == USABLE || stale == 0 { 0 } else { stale | clean };
    arena.take(region, stale);
    if stale != 0 {
        // They are taken only to be given back, which is no use of them.
        arena.usage.used -= bytes_in(stale);
        drop(arena);
        // Otherwise khugepaged would fill the holes in again.
        os::advise_huge_pages(start, REGION, false);
        for (first, count) in runs(stale) {
            // SAFETY: the slices were free, and are taken for the length of this call.
            unsafe { os::discard(region.address_of(first), count * SLICE) };
        }
        arena = lock();
        arena.usage.used += bytes_in(stale);
    }
    arena.put(region, stale, 0);
    true
}
