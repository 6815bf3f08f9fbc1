//! The mutex without its data.
//!
//! A running task may take a free mutex ahead of parked ones, which is what makes it fast. An unlock
//! wakes one waiter and clears `QUEUED`, so later unlocks stay on the fast path while that waiter is on
//! its way; it sets the bit again for those behind it. If it finds the mutex taken it goes back to
//! the *front*, and the next unlock hands the mutex straight to it. So nobody loses twice.

use std::fmt;
use std::time::Instant;

use greenlane_sched::{Reason, Wait, current_id, may_spin, set_awaited_lock};

use crate::primitive::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::primitive::atomic::{AtomicU8, AtomicU64};
use crate::primitive::{const_fn, pause};
use crate::wait::{Cancellable, Locked, Sleeper, WaitList, Wakes, block};

const HELD: u8 = 1;
/// The next unlock must look at the queue. Set only under the queue's lock, and only with `HELD`.
const QUEUED: u8 = 2;

/// Tokens: the mutex was unlocked, or it now belongs to the woken task.
const RETRY: u32 = 0;
const HANDED_OVER: u32 = 1;

/// Tries before parking, and the pauses before each. Long pauses let the holder's core keep the
/// cache line for a burst of locks. Both are estimates: a few microseconds in all, near a park and a wake.
const SPINS: u32 = if cfg!(loom) { 0 } else { 4 };
const PAUSES: u32 = 64;

/// The lock inside a `Mutex`, for use with `lock_api`.
pub struct RawMutex {
    state: AtomicU8,
    /// The task that holds it, or 0. Only dumps use it, so every access is Relaxed.
    holder: AtomicU64,
    /// Each waiter's payload is the token that it asks to be woken with.
    queue: Locked<WaitList<u32>>,
}

impl RawMutex {
    const_fn! {
        pub(crate) fn new() -> Self {
            Self { state: AtomicU8::new(0), holder: AtomicU64::new(0), queue: Locked::new(WaitList::new()) }
        }
    }

    #[inline]
    pub(crate) fn try_acquire(&self) -> bool {
        // Acquire pairs with the Release in `release` and `release_contended`.
        let acquired = self.state.compare_exchange(0, HELD, Acquire, Relaxed).is_ok();
        if acquired {
            self.note_holder();
        }
        acquired
    }

    /// Returns false only if the deadline passed. That is computed only if there is a wait.
    #[inline]
    pub(crate) fn acquire(
        &self,
        reason: Reason,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> bool {
        self.try_acquire() || self.acquire_contended(reason, deadline())
    }

    #[inline]
    fn note_holder(&self) {
        self.holder.store(current_id().as_u64(), Relaxed);
    }

    pub(crate) fn is_held(&self) -> bool {
        // Relaxed: the answer is stale at once, and guards no data.
        self.state.load(Relaxed) & HELD != 0
    }

    #[cold]
    fn acquire_contended(&self, reason: Reason, deadline: Option<Instant>) -> bool {
        if self.spin() {
            return true;
        }
        let mut woken = false;
        loop {
            let mut queue = self.queue.lock();
            let for_the_others = if queue.has_queue() { QUEUED } else { 0 };
            let take_or_mark =
                |state| Some(if state & HELD == 0 { HELD | for_the_others } else { HELD | QUEUED });
            // Acquire as in `try_acquire`.
            if self.state.fetch_update(Acquire, Relaxed, take_or_mark) == Ok(0) {
                break;
            }
            let wait = Wait::open();
            let key = if woken {
                queue.push_front(Sleeper::task(&wait), HANDED_OVER)
            } else {
                queue.push_back(Sleeper::task(&wait), RETRY)
            };
            drop(queue);
            // SAFETY: `self` is borrowed until this is cleared below.
            unsafe { set_awaited_lock(Some(&self.holder)) };
            let outcome = block(&wait, reason, deadline, Cancellable::No);
            // SAFETY: `None` lends nothing.
            unsafe { set_awaited_lock(None) };
            match outcome {
                Ok(HANDED_OVER) => break,
                Ok(_) => woken = true,
                Err(_) => {
                    self.queue.lock().remove(key);
                    return false;
                }
            }
        }
        self.note_holder();
        true
    }

    fn spin(&self) -> bool {
        (0..SPINS).take_while(|_| may_spin()).any(|_| {
            pause(PAUSES);
            !self.is_held() && self.try_acquire()
        })
    }

    /// Unlocks. With `fair`, a waiter gets the mutex before anyone else can take it.
    #[inline]
    pub(crate) fn release(&self, fair: bool) {
        self.holder.store(0, Relaxed);
        // Release pairs with the Acquire of whoever locks next.
        if self.state.compare_exchange(HELD, 0, Release, Relaxed).is_err() {
            self.release_contended(fair);
        }
    }

    #[cold]
    fn release_contended(&self, fair: bool) {
        // Declared first, and so dropped after the queue is unlocked.
        let mut wakes = Wakes::default();
        let mut queue = self.queue.lock();
        while let Some(key) = queue.front() {
            let token = if fair { HANDED_OVER } else { queue[key] };
            if queue.wake_with(key, token, &mut wakes) {
                queue.remove(key);
                if token == HANDED_OVER {
                    // The state stays as it is, and the wake orders the two holders.
                    return;
                }
                break;
            }
        }
        // Release as in `release`. Nobody else changes a held state without the queue's lock.
        self.state.store(0, Release);
    }
}

impl fmt::Debug for RawMutex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawMutex").field("held", &self.is_held()).finish_non_exhaustive()
    }
}
