//! Where one stack's frozen frames are kept.
//!
//! ```text
//!  EMPTY --close--> CLOSED --settle--> frozen --thaw--> THAWED --> EMPTY
//!                     '-----reopen---> EMPTY
//! ```
//!
//! The freezer makes the first moves and the holder of the [`Frozen`] the last. The fault server
//! only reads, and each writer waits for it to leave before relying on a change.

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::*};

use static_assertions::assert_eq_size;

use super::server;
use super::userfault::USERFAULT;
use crate::table::Layout;
use crate::{PAGE, Segment, Stack, lock, page_of, pointer};

const EMPTY: usize = 0;
const CLOSED: usize = 1;
/// The page is back, and the segment is about to be freed.
const THAWED: usize = 2;

/// Room in which to lay a page out. A thaw runs on some task's stack, which a local page would
/// deepen. A buffer is held for microseconds, so a few serve any number of workers.
static BUFFERS: [Mutex<[u8; PAGE]>; 16] = [const { Mutex::new([0; PAGE]) }; 16];

#[derive(Debug, Default)]
pub(crate) struct Berth {
    /// One of the states above, or the address at which the frozen frames stop. Changes that the server
    /// must not miss are SeqCst, and pair with its `SERVING`.
    limit: AtomicUsize,
    /// Written only while `limit` is not an address, and the server knows it.
    segment: UnsafeCell<Option<Segment>>,
}

// SAFETY: see the rule on `segment`.
unsafe impl Sync for Berth {}

/// What a missing page should hold.
pub(super) enum Contents {
    /// Nothing was frozen from it.
    Zeroes,
    /// The frames that are now in the buffer.
    Frames,
    /// It is being frozen. The freezer will wake whoever waits on it.
    Undecided,
}

impl Berth {
    pub(super) fn is_empty(&self) -> bool {
        // Acquire: pairs with `thaw`'s last store, after which the berth may be freed.
        self.limit.load(Acquire) == EMPTY
    }

    /// Keeps the server from filling `page` until `settle` or `reopen`.
    pub(super) fn close(&self, page: usize) {
        self.limit.store(CLOSED, SeqCst);
        server::wait_to_leave(page..page + PAGE);
    }

    pub(super) fn reopen(&self) {
        self.limit.store(EMPTY, SeqCst);
    }

    /// Stores the frames that stop at `limit`.
    ///
    /// # Safety
    /// The caller closed the berth, and keeps it allocated until it is empty again.
    pub(super) unsafe fn settle(&self, segment: Segment, limit: usize) -> Frozen {
        // SAFETY: nobody reads the segment of a closed berth.
        unsafe { *self.segment.get() = Some(segment) };
        self.limit.store(limit, SeqCst);
        Frozen(NonNull::from(self))
    }

    /// Lays out in `buffer` what `page` should hold.
    ///
    /// # Safety
    /// The caller holds the [`Frozen`], or is the server and has announced `page`.
    pub(super) unsafe fn contents(&self, page: usize, buffer: &mut [u8; PAGE]) -> Contents {
        match self.limit.load(SeqCst) {
            CLOSED => Contents::Undecided,
            limit if limit > THAWED && page_of(limit - 1) == page => {
                // SAFETY: the segment outlasts such a caller, and came from one page.
                unsafe { self.segment().copy_to(buffer.as_mut_ptr().add(limit - page)) };
                Contents::Frames
            }
            _ => Contents::Zeroes,
        }
    }

    /// # Safety
    /// The berth is frozen, and stays so while the result is used.
    unsafe fn segment(&self) -> &Segment {
        // SAFETY: the caller's promise.
        unsafe { &*self.segment.get() }.as_ref().expect("a frozen berth has a segment")
    }

    /// Puts the frames back in a forked child, where a missing page reads as zeroes.
    ///
    /// # Safety
    /// The caller is the child's only thread.
    pub(super) unsafe fn restore_in_child(&self) {
        let limit = self.limit.load(Relaxed);
        if limit > THAWED {
            // SAFETY: nobody else is here to thaw the berth or to touch the stack.
            unsafe {
                let segment = self.segment();
                let frames = ptr::slice_from_raw_parts(
                    pointer::<u8>(limit - segment.bytes()),
                    segment.bytes(),
                );
                // A page that had come back may have been written since. It is not all zeroes if it
                // holds anything that can be lent, for the context's resume address lies below that.
                if (*frames).iter().all(|&byte| byte == 0) {
                    segment.copy_to(pointer(limit));
                }
            }
            self.limit.store(EMPTY, Relaxed);
        }
    }
}

/// The proof that a stack is hibernating. Dropping it thaws the stack.
#[derive(Debug)]
pub struct Frozen(NonNull<Berth>);

assert_eq_size!(Option<Frozen>, usize);

// SAFETY: any thread may thaw.
unsafe impl Send for Frozen {}
// SAFETY: a shared reference gives no access.
unsafe impl Sync for Frozen {}

impl Frozen {
    /// Makes anew the `Frozen` of `stack`, for an owner that had no room to keep it.
    ///
    /// # Safety
    /// That `Frozen` was forgotten, and has not been reclaimed since.
    pub unsafe fn reclaim(stack: &Stack) -> Self {
        let start = stack.slot().start;
        let layout = Layout::containing(start).expect("a stack is in a region");
        // Relaxed: the freezer's store came with the knowledge that the stack is frozen.
        let berths = NonNull::new(layout.berths().load(Relaxed)).expect("the stack is frozen");
        // SAFETY: there is a berth for each slot.
        Self(unsafe { berths.add(layout.index_of(start)) })
    }

    /// The frames as they were frozen, and the address at which they stop. Those above it are
    /// still in place. `None` in a forked child, where all are.
    pub fn frames(&self) -> Option<(usize, &Segment)> {
        // SAFETY: a berth stays allocated, and its segment unchanged, while its `Frozen` exists.
        unsafe {
            let berth = self.0.as_ref();
            // Relaxed: the freezer's store came with `self`. Only a fork can have emptied the berth.
            let limit = berth.limit.load(Relaxed);
            (limit != EMPTY).then(|| (limit, berth.segment()))
        }
    }

    /// Puts the frames back, unless a fault has done so already, and frees their segment.
    pub fn thaw(self) {
        drop(self);
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let berth = self.0.as_ptr();
        // SAFETY: a berth stays allocated until it is empty, and for ever in a forked child.
        let (limit, segment) = unsafe { (&(*berth).limit, (*berth).segment.get()) };
        // Relaxed: the freezer's store came with `self`.
        let page = match limit.load(Relaxed) {
            EMPTY => return, // in a forked child
            limit => page_of(limit - 1),
        };
        let userfault = USERFAULT.get().expect("something was frozen");
        let free = BUFFERS.iter().find_map(|buffer| buffer.try_lock().ok());
        let mut buffer = free.unwrap_or_else(|| lock(&BUFFERS[page / PAGE % BUFFERS.len()]));
        // SAFETY: `self` holds the berth, whose frames are what the page should hold if it is missing.
        unsafe {
            (*berth).contents(page, &mut buffer);
            userfault.fill(page, buffer.as_ptr());
        }
        drop(buffer);
        limit.store(THAWED, SeqCst);
        server::wait_to_leave(page..page + PAGE);
        // SAFETY: the server has left, and will not read the segment again.
        drop(unsafe { (*segment).take() });
        super::freezer::count_thaw();
        // Release: pairs with `is_empty`.
        limit.store(EMPTY, Release);
    }
}
