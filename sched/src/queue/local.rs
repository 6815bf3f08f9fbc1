//! A processor's run queue: a ring that its owner uses at both ends, and a run-next slot.
//!
//! ```text
//!   reserved        head                    tail
//!      | being stolen | queued ............... | free ...
//! ```
//!
//! All three positions share one word, and whoever removes tasks claims them there *before* reading
//! their slots. A compare-and-swap therefore acts on the whole state, so ABA is harmless and 16 bits
//! a position are enough; and a thief cannot be starved by a fast owner while it copies.
//!
//! Invariant: `reserved <= head <= tail <= reserved + CAPACITY`, modulo 2^16. `reserved < head` only
//! while one thief is copying. Only the owner writes slots.
//!
//! The queue of a runtime's only processor has no thieves, and uses plain loads and stores.
//!
//! Adding work is a `SeqCst` read-modify-write and looking for it a `SeqCst` load, as `Idle` needs.
//! They also publish the slots; a thief's closing `Release` lets the owner reuse them.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use static_assertions::const_assert;

use crate::shim::{AtomicBool, AtomicPtr, AtomicU64, yield_thread};

/// Go's size: a burst of spawns rarely overflows it, and half of it is a cheap batch to move.
pub(crate) const CAPACITY: usize = if cfg!(loom) { 4 } else { 256 };
const_assert!(CAPACITY.is_power_of_two() && CAPACITY < 1 << 15);

/// Something that travels through the queue as one owning pointer.
pub(crate) trait Pointer: Send {
    fn into_raw(self) -> NonNull<()>;

    /// # Safety
    /// `raw` came from `into_raw`, and is turned back once.
    unsafe fn from_raw(raw: NonNull<()>) -> Self;
}

#[derive(Clone, Copy)]
struct Positions {
    reserved: u16,
    head: u16,
    tail: u16,
}

/// The tail has the top bits, so adding to it wraps by itself.
const TAIL_SHIFT: u32 = 48;

impl Positions {
    #[inline]
    fn unpack(word: u64) -> Self {
        Self { reserved: word as u16, head: (word >> 16) as u16, tail: (word >> TAIL_SHIFT) as u16 }
    }

    #[inline]
    fn pack(self) -> u64 {
        u64::from(self.reserved) | u64::from(self.head) << 16 | u64::from(self.tail) << TAIL_SHIFT
    }

    #[inline]
    fn len(self) -> u16 {
        self.tail.wrapping_sub(self.head)
    }

    #[inline]
    fn without_front(self) -> Option<Self> {
        let head = self.head.wrapping_add(1);
        let reserved = if self.reserved == self.head { head } else { self.reserved };
        (self.len() > 0).then_some(Self { reserved, head, ..self })
    }

    #[inline]
    fn room(self) -> usize {
        CAPACITY - usize::from(self.tail.wrapping_sub(self.reserved))
    }
}

#[repr(C, align(128))]
struct Ring<T> {
    positions: AtomicU64,
    next: AtomicPtr<()>,
    /// The last item that `rotate` added is not yet fit to be taken. The `Release` that clears this
    /// pairs with a thief's `Acquire`.
    unsettled: AtomicBool,
    /// No other thread changes the queue. Whoever clears this waits out the owner's operation.
    alone: AtomicBool,
    slots: [AtomicPtr<()>; CAPACITY],
    items: PhantomData<fn(T) -> T>,
}

impl<T: Pointer> Ring<T> {
    #[inline]
    fn positions(&self) -> Positions {
        Positions::unpack(self.positions.load(SeqCst))
    }

    /// Applies `change` atomically, and returns the positions that it was applied to.
    #[inline]
    fn update(&self, change: impl Fn(Positions) -> Option<Positions>) -> Option<Positions> {
        let change = |word| change(Positions::unpack(word)).map(Positions::pack);
        if self.alone.load(Relaxed) {
            let before = self.positions.load(Relaxed);
            self.positions.store(change(before)?, Relaxed);
            return Some(Positions::unpack(before));
        }
        self.positions.fetch_update(AcqRel, Acquire, change).ok().map(Positions::unpack)
    }

    /// Moves from `now` to `after`, unless a thief has come in between.
    #[inline]
    fn try_move(&self, now: Positions, after: Positions) -> bool {
        if self.alone.load(Relaxed) {
            self.positions.store(after.pack(), Relaxed);
            return true;
        }
        self.positions.compare_exchange(now.pack(), after.pack(), SeqCst, Relaxed).is_ok()
    }

    /// Publishes `count` slots at the back.
    #[inline]
    fn advance_tail(&self, count: u16) {
        let step = u64::from(count) << TAIL_SHIFT;
        if self.alone.load(Relaxed) {
            self.positions.store(self.positions.load(Relaxed).wrapping_add(step), Relaxed);
        } else {
            self.positions.fetch_add(step, SeqCst);
        }
    }

    #[inline]
    fn slot(&self, position: u16) -> &AtomicPtr<()> {
        &self.slots[usize::from(position) % CAPACITY]
    }

    /// # Safety
    /// The caller has claimed `position`, and takes it once.
    #[inline]
    unsafe fn take(&self, position: u16) -> T {
        // SAFETY: a queued slot holds the result of `into_raw`.
        unsafe { T::from_raw(NonNull::new_unchecked(self.slot(position).load(Relaxed))) }
    }

    #[inline]
    fn swap_next(&self, new: *mut ()) -> Option<T> {
        let old = if self.alone.load(Relaxed) {
            let old = self.next.load(Relaxed);
            self.next.store(new, Relaxed);
            old
        } else {
            self.next.swap(new, SeqCst)
        };
        // SAFETY: the swap makes this the only holder of the old pointer.
        NonNull::new(old).map(|raw| unsafe { T::from_raw(raw) })
    }

    #[inline]
    fn take_next(&self) -> Option<T> {
        if self.next.load(Relaxed).is_null() { None } else { self.swap_next(ptr::null_mut()) }
    }
}

/// The owner's end.
pub(crate) struct LocalQueue<T>(Arc<Ring<T>>);

/// Everyone else's end.
pub(crate) struct Stealer<T>(Arc<Ring<T>>);

impl<T: Pointer> LocalQueue<T> {
    pub(crate) fn new() -> (Self, Stealer<T>) {
        let ring = Arc::new(Ring {
            positions: AtomicU64::new(0),
            next: AtomicPtr::new(ptr::null_mut()),
            unsettled: AtomicBool::new(false),
            alone: AtomicBool::new(false),
            slots: std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
            items: PhantomData,
        });
        (Self(ring.clone()), Stealer(ring))
    }

    #[inline]
    pub(crate) fn has_next(&self) -> bool {
        !self.0.next.load(Relaxed).is_null()
    }

    /// How many more fit.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.0.positions().room()
    }

    /// Hands `item` back if the ring is full.
    #[inline]
    pub(crate) fn push_back(&mut self, item: T) -> Result<(), T> {
        let now = self.0.positions();
        if now.room() == 0 {
            return Err(item);
        }
        self.0.slot(now.tail).store(item.into_raw().as_ptr(), Relaxed);
        self.0.advance_tail(1);
        Ok(())
    }

    /// Hands `item` back if the ring is full, or a thief is at its front.
    pub(crate) fn push_front(&mut self, item: T) -> Result<(), T> {
        let now = self.0.positions();
        if now.room() == 0 || now.reserved != now.head {
            return Err(item);
        }
        let head = now.head.wrapping_sub(1);
        self.0.slot(head).store(item.into_raw().as_ptr(), Relaxed);
        let after = Positions { reserved: head, head, ..now };
        match self.0.try_move(now, after) {
            true => Ok(()),
            // SAFETY: the slot was never published.
            false => Err(unsafe { self.0.take(head) }),
        }
    }

    /// Takes as many of `items` as fit, and publishes them at once.
    pub(crate) fn fill(&mut self, items: impl Iterator<Item = T>) {
        let now = self.0.positions();
        let mut added = 0;
        for item in items.take(now.room()) {
            self.0.slot(now.tail.wrapping_add(added)).store(item.into_raw().as_ptr(), Relaxed);
            added += 1;
        }
        self.0.advance_tail(added);
    }

    #[inline]
    pub(crate) fn pop_front(&mut self) -> Option<T> {
        let before = self.0.update(Positions::without_front)?;
        // SAFETY: claimed just above.
        Some(unsafe { self.0.take(before.head) })
    }

    /// Takes the front and adds `item` at the back in one atomic step, or does neither, as when
    /// run-next is filled or a thief is at work. A thief that claims `item` waits for
    /// [`settle`](Self::settle), so a task may queue itself before it switches.
    ///
    /// # Safety
    /// On success `item` belongs to the queue, as if from `into_raw`, and `settle` is called before
    /// the owner takes anything else.
    #[inline(always)]
    pub(crate) unsafe fn rotate(&mut self, item: NonNull<()>) -> Option<T> {
        let ring = &*self.0;
        let now = ring.positions();
        let is_full = usize::from(now.len()) == CAPACITY;
        if self.has_next() || now.reserved != now.head || now.len() == 0 || is_full {
            return None;
        }
        let head = now.head.wrapping_add(1);
        let front = ring.slot(now.head).load(Relaxed);
        ring.slot(now.tail).store(item.as_ptr(), Relaxed);
        ring.unsettled.store(true, Relaxed);
        if !ring.try_move(now, Positions { reserved: head, head, tail: now.tail.wrapping_add(1) }) {
            self.settle();
            return None;
        }
        // SAFETY: claimed just above.
        Some(unsafe { T::from_raw(NonNull::new_unchecked(front)) })
    }

    #[inline]
    pub(crate) fn settle(&mut self) {
        self.0.unsettled.store(false, Release);
    }

    #[inline]
    pub(crate) fn pop_back(&mut self) -> Option<T> {
        let before = self.0.update(|now| {
            (now.len() > 0).then_some(Positions { tail: now.tail.wrapping_sub(1), ..now })
        })?;
        // SAFETY: claimed just above.
        Some(unsafe { self.0.take(before.tail.wrapping_sub(1)) })
    }

    /// Removes all but the first `keep` of the ring into `sink`, oldest first.
    pub(crate) fn truncate(&mut self, keep: usize, sink: &mut impl Extend<T>) {
        let keep = keep.min(CAPACITY) as u16;
        let claim = |now: Positions| {
            (now.len() > keep).then_some(Positions { tail: now.head.wrapping_add(keep), ..now })
        };
        if let Some(before) = self.0.update(claim) {
            // SAFETY: claimed just above.
            let take = |offset| unsafe { self.0.take(before.head.wrapping_add(offset)) };
            sink.extend((keep..before.len()).map(take));
        }
    }

    /// Puts `item` in the run-next slot, and returns what it displaced.
    #[inline]
    pub(crate) fn replace_next(&mut self, item: T) -> Option<T> {
        self.0.swap_next(item.into_raw().as_ptr())
    }

    #[inline]
    pub(crate) fn take_next(&mut self) -> Option<T> {
        self.0.take_next()
    }
}

impl<T: Pointer> Stealer<T> {
    /// How many are in the ring.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.positions().len().into()
    }

    #[inline]
    pub(crate) fn has_next(&self) -> bool {
        !self.0.next.load(SeqCst).is_null()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0 && !self.has_next()
    }

    /// Moves the older half of the ring, rounded up, into `thief`. Returns how many moved.
    pub(crate) fn steal_half(&self, thief: &mut LocalQueue<T>) -> usize {
        let room = thief.room() as u16;
        let share = |now: Positions| now.len().div_ceil(2).min(room);
        let claim = |now: Positions| {
            let head = now.head.wrapping_add(share(now));
            (now.reserved == now.head && head != now.head).then_some(Positions { head, ..now })
        };
        let Some(before) = self.0.update(claim) else { return 0 };
        while share(before) == before.len() && self.0.unsettled.load(Acquire) {
            yield_thread();
        }
        // SAFETY: claimed just above, and `reserved` keeps the owner from reusing the slots.
        let take = |offset| unsafe { self.0.take(before.head.wrapping_add(offset)) };
        thief.fill((0..share(before)).map(take));
        self.0.update(|now| Some(Positions { reserved: now.head, ..now }));
        share(before).into()
    }

    /// Says whether the owner is the only thread that changes the queue.
    ///
    /// # Safety
    /// No other thread steals while this is set, nor after it is cleared until any operation that the
    /// owner had begun has ended and the owner has synchronised with the caller.
    pub(crate) unsafe fn set_alone(&self, alone: bool) {
        self.0.alone.store(alone, Relaxed);
    }

    pub(crate) fn steal_next(&self) -> Option<T> {
        self.0.take_next()
    }

    /// What is queued. The answer is whole only while no owner or thief is at work.
    pub(crate) fn peek(&self) -> impl Iterator<Item = NonNull<()>> {
        let now = self.0.positions();
        let ring = (0..now.len()).map(move |offset| self.0.slot(now.head.wrapping_add(offset)));
        ring.chain([&self.0.next]).filter_map(|slot| NonNull::new(slot.load(Acquire)))
    }
}
