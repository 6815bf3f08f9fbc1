//! Heaps: a thread's list of free blocks for each class.
//!
//! A list is half filled when it runs out, and emptied when it is full. It is linked through the
//! blocks because no store then waits for its address on a load from the heap, which made an array
//! of pointers 4 ns slower for each allocation and free.

use std::alloc::Layout;
use std::iter;
use std::ptr::NonNull;

use crate::class::Class;
use crate::page::Supply;
use crate::{Block, pool};

/// The most blocks of a class that a heap keeps. Each may keep a page from going back to the OS.
const MOST_BLOCKS: usize = 256;
/// The most bytes of a class, if that allows [`FEWEST_BLOCKS`]. A heap that is full in every class
/// holds under 3 MiB.
const MOST_BYTES: u32 = 32 << 10;
const FEWEST_BLOCKS: u32 = 2;
/// A thread that overflows this often without running out is only freeing.
const TEARDOWN_OVERFLOWS: u8 = 3;
/// The last blocks of a teardown stay in the heap, and should keep no more pages than this.
const TEARDOWN_PAGES: usize = 8;

#[derive(Clone, Copy)]
struct FreeList {
    /// Each block begins with the address of the next.
    first: Option<Block>,
    /// How many more blocks may be added. With the length, at most [`MOST_BLOCKS`].
    room: usize,
}

/// What is needed only when a list is empty or full.
struct Reserve {
    supply: Option<Supply>,
    overflows: u8,
}

#[repr(C, align(64))]
pub(crate) struct Heap {
    lists: [FreeList; Class::COUNT],
    reserves: [Reserve; Class::COUNT],
    shard: usize,
}

fn usual_room(class: Class) -> usize {
    ((MOST_BYTES / class.size() as u32).max(FEWEST_BLOCKS) as usize).min(MOST_BLOCKS)
}

impl Heap {
    /// Makes a heap, which is itself a block of the pool.
    pub(crate) fn create(shard: usize) -> Option<NonNull<Heap>> {
        let heap = pool::take_block(Class::of_layout(Layout::new::<Heap>())?)?.cast();
        let lists = [FreeList { first: None, room: 0 }; _];
        let reserves = [const { Reserve { supply: None, overflows: 0 } }; _];
        // SAFETY: the block is ours, and fits.
        unsafe { heap.write(Heap { lists, reserves, shard }) };
        Some(heap)
    }

    /// # Safety
    ///
    /// `heap` came from `create`, and is not used again.
    pub(crate) unsafe fn destroy(mut heap: NonNull<Heap>) {
        // SAFETY: the caller's.
        unsafe {
            heap.as_mut().empty();
            pool::give_blocks(iter::once(heap.cast()));
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self, class: Class) -> Option<Block> {
        let list = &mut self.lists[class.index()];
        let block = list.first?;
        // SAFETY: a listed block is ours, and begins with its link.
        list.first = unsafe { block.cast().read() };
        list.room += 1;
        Some(block)
    }

    /// Keeps `block`, unless the list is full.
    ///
    /// # Safety
    ///
    /// It is a block of `class`, which the caller gives up if the result is `true`.
    #[inline]
    pub(crate) unsafe fn push(&mut self, block: Block, class: Class) -> bool {
        let list = &mut self.lists[class.index()];
        let Some(room) = list.room.checked_sub(1) else { return false };
        // SAFETY: the block is ours now, and any block has room for a link.
        unsafe { block.cast().write(list.first) };
        *list = FreeList { first: Some(block), room };
        true
    }

    /// Refills an empty list, and pops.
    pub(crate) fn refill(&mut self, class: Class) -> Option<Block> {
        let reserve = &mut self.reserves[class.index()];
        let supply = reserve.supply.take().or_else(|| pool::take(class, self.shard))?;
        let mut list = FreeList { first: None, room: usual_room(class) };
        let rest = supply.unload(list.room / 2, |block| {
            // SAFETY: as in `push`.
            unsafe { block.cast().write(list.first) };
            list = FreeList { first: Some(block), room: list.room - 1 };
        });
        *reserve = Reserve { supply: rest, overflows: 0 };
        self.lists[class.index()] = list;
        self.pop(class)
    }

    /// Empties a full list, and pushes.
    ///
    /// # Safety
    ///
    /// It is a block of `class`, which the caller gives up.
    pub(crate) unsafe fn overflow(&mut self, block: Block, class: Class) {
        let blocks_per_page = self.empty_list(class);
        let overflows = &mut self.reserves[class.index()].overflows;
        *overflows = overflows.saturating_add(1);
        self.lists[class.index()].room = match blocks_per_page {
            Some(blocks) if *overflows >= TEARDOWN_OVERFLOWS => {
                usual_room(class).min(blocks * TEARDOWN_PAGES)
            }
            _ => usual_room(class),
        };
        // SAFETY: the caller's.
        let kept = unsafe { self.push(block, class) };
        debug_assert!(kept);
    }

    /// Returns a list's blocks to their pages, and tells how many went together on average.
    fn empty_list(&mut self, class: Class) -> Option<usize> {
        let first = self.lists[class.index()].first.take();
        // SAFETY: the blocks are off the list, and `successors` reads each link before it yields
        // the block.
        unsafe { pool::give_blocks(iter::successors(first, |block| block.cast().read())) }
    }

    /// Returns every block to its page.
    pub(crate) fn empty(&mut self) {
        for class in Class::all() {
            self.empty_list(class);
            if let Some(supply) = self.reserves[class.index()].supply.take() {
                pool::give(supply.into_parcel());
            }
        }
    }
}
