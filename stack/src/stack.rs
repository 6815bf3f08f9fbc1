//! The owner's handle to one stack.

use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::ops::Range;

use greenlane_arch::StackPointer;
use static_assertions::{assert_impl_all, const_assert};

use crate::advice::advise_all;
use crate::table::Slot;
use crate::{PAGE, StackError, StackSize, page_of, pointer, pool};

/// A stack with a guard page below it. Dropping it returns it to the process-wide pool.
#[derive(Debug)]
pub struct Stack {
    top: NonZeroUsize,
    size: StackSize,
}

assert_impl_all!(Stack: Send, Sync);
const_assert!(size_of::<Option<Stack>>() <= 16);

/// The first thing on a *chained* stack: one that is entered from another, as a continuation's is.
#[repr(C, align(16))]
pub(crate) struct Link {
    /// Where the stack that entered this one was left. The switch itself writes it.
    pub(crate) parent: StackPointer,
}

impl Link {
    /// The link of the chained stack whose top is `top`.
    #[inline]
    pub(crate) fn below(top: *mut u8) -> *mut Self {
        top.cast::<Self>().wrapping_sub(1)
    }
}

impl Stack {
    /// Takes a stack from the pool.
    ///
    /// # Errors
    /// If the process is out of address space or of mappings.
    pub fn new(size: StackSize) -> Result<Self, StackError> {
        let mut taken = None;
        pool::take(size, 1, |stack| taken = Some(stack))?;
        Ok(taken.expect("the pool hands over a stack or fails"))
    }

    /// Appends between one and `count` stacks to `into`, hottest last, under one lock.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn refill(size: StackSize, count: usize, into: &mut Vec<Self>) -> Result<(), StackError> {
        Ok(pool::take(size, count.max(1), |stack| into.push(stack))?)
    }

    /// Returns `stacks` to the pool under one lock, so the iterator must not make or drop a stack.
    pub fn release(stacks: impl Iterator<Item = Self>) {
        pool::put(stacks.map(|stack| ManuallyDrop::new(stack).slot()));
    }

    /// # Safety
    /// `slot` is guarded, and the caller's to give away.
    pub(crate) unsafe fn from_slot(slot: Slot) -> Self {
        Self { top: NonZeroUsize::new(slot.top()).expect("no region is at zero"), size: slot.size }
    }

    #[inline]
    pub(crate) fn slot(&self) -> Slot {
        Slot { start: self.top.get().next_multiple_of(PAGE) - self.size.stride(), size: self.size }
    }

    /// The address that frames grow down from, aligned for [`greenlane_arch::prepare`].
    #[inline]
    pub fn top(&self) -> *mut u8 {
        pointer(self.top.get())
    }

    /// The lowest address that frames can reach.
    #[inline]
    pub fn bottom(&self) -> usize {
        self.slot().bottom()
    }

    /// The size that the stack was made with.
    #[inline]
    pub fn size(&self) -> StackSize {
        self.size
    }

    /// Where this stack's live frames end: at `saved` if that is on this stack, or else where the
    /// code left it for a chained stack.
    ///
    /// # Safety
    /// `saved` is a suspended context that began on this stack, and stays suspended meanwhile.
    #[inline]
    pub unsafe fn frames_end(&self, saved: StackPointer) -> StackPointer {
        // SAFETY: the caller's promise.
        pointer(unsafe { self.chain(saved) }.last().expect("the chain ends on this stack").start)
    }

    /// The live part of each stack that the context is on, innermost first and this one last. This
    /// stack itself is not read, so its frames may be frozen.
    ///
    /// # Safety
    /// As for [`frames_end`](Self::frames_end), for as long as the iterator is used.
    #[inline]
    pub unsafe fn chain(&self, saved: StackPointer) -> impl Iterator<Item = Range<usize>> {
        let own = self.bottom()..self.top.get();
        let mut next = Some(saved.addr());
        std::iter::from_fn(move || {
            let end = next.take()?;
            if own.contains(&end) {
                return Some(end..own.end);
            }
            // From a stack that other code made the way back is unknown, so all of this one is live.
            let Some(slot) = Slot::containing(end) else { return Some(own.clone()) };
            let top = slot.top();
            // SAFETY: the context got to that stack from this one, so it is chained, and entered.
            next = Some(unsafe { (*Link::below(pointer(top))).parent }.addr());
            Some(end..top)
        })
    }

    /// Gives the system back the pages that deeper calls once touched, below each of `ends`.
    ///
    /// # Safety
    /// Each is where a stack's live frames end, and that stack stays suspended meanwhile.
    pub unsafe fn shrink(ends: &[StackPointer]) {
        let dead = ends
            .iter()
            .filter_map(|end| Some(Slot::containing(end.addr())?.bottom()..page_of(end.addr())));
        // SAFETY: nothing below the frames is live. Locked memory cannot be given back, and stays.
        let _ = unsafe { advise_all(dead.filter(|span| !span.is_empty()), libc::MADV_DONTNEED) };
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        pool::put(std::iter::once(self.slot()));
    }
}
