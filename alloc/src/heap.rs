//! Heaps: a thread's stack of free blocks for each class.
//!
//! Neither allocating nor freeing touches the block. A stack is refilled when it is empty, and
//! loses its older half when it is full.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::class::Class;
use crate::page::Supply;
use crate::region::SLICE;
use crate::{Block, Contents, arena, pool};

/// The most blocks of a class that a heap keeps.
const MOST_BLOCKS: usize = 128;
/// The most bytes of a class, if that allows [`FEWEST_BLOCKS`]. A heap of all classes then holds
/// about 2 MiB at worst.
const MOST_BYTES: usize = 32 << 10;
const FEWEST_BLOCKS: usize = 2;
/// A thread that has overflowed this often without running out is tearing something down: a
/// balanced one does so by chance once in 256 times.
const TEARDOWN_OVERFLOWS: u8 = 8;

#[derive(Clone, Copy)]
struct Level {
    count: u32,
    /// At most [`MOST_BLOCKS`].
    limit: u32,
}

/// What is needed only when a stack is empty or full.
struct Reserve {
    supply: Option<Supply>,
    overflows: u8,
}

#[repr(C)]
pub(crate) struct Heap {
    levels: [Level; Class::COUNT],
    reserves: [Reserve; Class::COUNT],
    shard: usize,
    /// The spare slots keep the stacks off one another's cache sets.
    stacks: [[MaybeUninit<Block>; MOST_BLOCKS + 2]; Class::COUNT],
}

const HEAP_SLICES: usize = size_of::<Heap>().div_ceil(SLICE);

fn usual_limit(class: Class) -> u32 {
    (MOST_BYTES as u32 / class.size() as u32).clamp(FEWEST_BLOCKS as u32, MOST_BLOCKS as u32)
}

impl Heap {
    pub(crate) fn create(shard: usize) -> Option<NonNull<Heap>> {
        let heap = arena::allocate(HEAP_SLICES, Contents::Any)?.cast::<Heap>();
        let fields = heap.as_ptr();
        // SAFETY: the span is ours and large enough. The stacks need no value.
        unsafe {
            for class in Class::all() {
                let level = Level { count: 0, limit: usual_limit(class) };
                (&raw mut (*fields).levels[class.index()]).write(level);
                let reserve = Reserve { supply: None, overflows: 0 };
                (&raw mut (*fields).reserves[class.index()]).write(reserve);
            }
            (&raw mut (*fields).shard).write(shard);
        }
        Some(heap)
    }

    /// # Safety
    ///
    /// `heap` came from `create`, and is not used again.
    pub(crate) unsafe fn destroy(mut heap: NonNull<Heap>) {
        // SAFETY: the caller's.
        unsafe {
            heap.as_mut().empty();
            arena::free(heap.cast(), HEAP_SLICES);
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self, class: Class) -> Option<Block> {
        let level = &mut self.levels[class.index()];
        level.count = level.count.checked_sub(1)?;
        // SAFETY: the slots below the old count hold blocks.
        Some(unsafe {
            self.stacks[class.index()].get_unchecked(level.count as usize).assume_init()
        })
    }

    /// Keeps `block`, unless the stack is full.
    ///
    /// # Safety
    ///
    /// It is a block of `class`, which the caller gives up if the result is `true`.
    #[inline]
    pub(crate) unsafe fn push(&mut self, block: Block, class: Class) -> bool {
        let level = &mut self.levels[class.index()];
        let count = level.count;
        if count >= level.limit {
            return false;
        }
        level.count = count + 1;
        // SAFETY: the limit is within the stack.
        unsafe { self.stacks[class.index()].get_unchecked_mut(count as usize).write(block) };
        true
    }

    /// Refills an empty stack, and pops.
    pub(crate) fn refill(&mut self, class: Class) -> Option<Block> {
        let reserve = &mut self.reserves[class.index()];
        let supply = reserve.supply.take().or_else(|| pool::take(class, self.shard))?;
        let limit = usual_limit(class);
        let (count, rest) = supply.unload(&mut self.stacks[class.index()][..limit as usize / 2]);
        *reserve = Reserve { supply: rest, overflows: 0 };
        self.levels[class.index()] = Level { count: count as u32, limit };
        self.pop(class)
    }

    /// Makes room in a full stack, and pushes.
    ///
    /// # Safety
    ///
    /// It is a block of `class`, which the caller gives up.
    pub(crate) unsafe fn overflow(&mut self, block: Block, class: Class) {
        let count = self.levels[class.index()].count as usize;
        let overflows = &mut self.reserves[class.index()].overflows;
        *overflows = overflows.saturating_add(1);
        let tearing_down = *overflows >= TEARDOWN_OVERFLOWS;
        let surplus = if tearing_down { count } else { count / 2 };
        let parcels = self.give_oldest(class, surplus);
        if tearing_down {
            // The last blocks of a teardown stay here, and each keeps its page. So keep about as
            // many as come from eight pages.
            let from_eight_pages = (8 * surplus / parcels) as u32;
            self.levels[class.index()].limit = from_eight_pages.min(usual_limit(class));
        }
        // SAFETY: the caller's.
        let kept = unsafe { self.push(block, class) };
        debug_assert!(kept);
    }

    /// Returns the number of parcels.
    fn give_oldest(&mut self, class: Class, surplus: usize) -> usize {
        let level = &mut self.levels[class.index()];
        let stack = &mut self.stacks[class.index()][..level.count as usize];
        // SAFETY: the slots below the count hold free blocks, and these leave the stack.
        let parcels = unsafe { pool::give_blocks(stack[..surplus].assume_init_ref()) };
        stack.copy_within(surplus.., 0);
        level.count -= surplus as u32;
        parcels
    }

    /// Returns every block to its page.
    pub(crate) fn empty(&mut self) {
        for class in Class::all() {
            self.give_oldest(class, self.levels[class.index()].count as usize);
            if let Some(supply) = self.reserves[class.index()].supply.take() {
                pool::give(supply.into_parcel());
            }
        }
    }
}
