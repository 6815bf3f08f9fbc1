//! The mutex without its data.
//!
//! A running task may take a free mutex ahead of parked ones, which is what makes it fast. An unlock
//! wakes one waiter and clears `QUEUED`, so later unlocks stay on the fast path while that waiter is on
//! its way; it sets the bit again for those behind it. If it finds the mutex taken it goes back to
//! the *front*, and the next unlock hands the mutex straight to it. So nobody loses twice.

use std::fmt;
use std::time::Instant;

use greenlane_sched::{HOLDER_SHIFT, Reason, Wait, current_id, may_spin, set_awaited_lock};

use crate::primitive::atomic::AtomicU64;
use crate::primitive::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::primitive::{const_fn, pause};
use crate::wait::{Cancellable, Locked, Sleeper, WaitList, Wakes, block};

/// The next unlock must look at the queue. Set only under the queue's lock, on a held mutex. By itself
/// it keeps the mutex held, between an unlock and the hand-over or release that follows.
const QUEUED: u64 = 1;
static_assertions::const_assert!(QUEUED < 1 << HOLDER_SHIFT);

/// Tokens: the mutex was unlocked, or it now belongs to the woken task.
const RETRY: u32 = 0;
const HANDED_OVER: u32 = 1;

/// Tries before parking, and the pauses before each. Long pauses let the holder's core keep the
/// cache line for a burst of locks. Both are estimates: a few microseconds in all, near a park and a wake.
const SPINS: u32 = if cfg!(loom) { 0 } else { 4 };
const PAUSES: u32 = 64;

/// The lock inside a `Mutex`, for use with `lock_api`.
pub struct RawMutex {
    /// Zero if free. Otherwise `QUEUED` and the id of the holder, where dumps find it.
    state: AtomicU64,
    /// Each waiter's payload is the token that it asks to be woken with.
    queue: Locked<WaitList<u32>>,
}

impl RawMutex {
    const_fn! {
        pub(crate) fn new() -> Self {
            Self { state: AtomicU64::new(0), queue: Locked::new(WaitList::new()) }
        }
    }

    #[inline]
    pub(crate) fn try_acquire(&self) -> bool {
        // Acquire pairs with the Release in `release` and `release_contended`.
        self.state.compare_exchange(0, held_by_current(), Acquire, Relaxed).is_ok()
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

    pub(crate) fn is_held(&self) -> bool {
        // Relaxed: the answer is stale at once, and guards no data.
        self.state.load(Relaxed) != 0
    }

    #[cold]
    fn acquire_contended(&self, reason: Reason, deadline: Option<Instant>) -> bool {
        if self.spin() {
            return true;
        }
        let (held, mut woken) = (held_by_current(), false);
        loop {
            let mut queue = self.queue.lock();
            let for_the_others = if queue.has_queue() { QUEUED } else { 0 };
            let take_or_mark =
                |state| Some(if state == 0 { held | for_the_others } else { state | QUEUED });
            // Acquire as in `try_acquire`.
            if self.state.fetch_update(Acquire, Relaxed, take_or_mark) == Ok(0) {
                return true;
            }
            let wait = Wait::open();
            let key = if woken {
                queue.push_front(Sleeper::task(&wait), HANDED_OVER)
            } else {
                queue.push_back(Sleeper::task(&wait), RETRY)
            };
            drop(queue);
            // SAFETY: `self` is borrowed until this is cleared below.
            unsafe { set_awaited_lock(Some(&self.state)) };
            let outcome = block(&wait, reason, deadline, Cancellable::No);
            // SAFETY: `None` lends nothing.
            unsafe { set_awaited_lock(None) };
            match outcome {
                Ok(HANDED_OVER) => {
                    // Relaxed: this only adds the id.
                    self.state.fetch_or(held, Relaxed);
                    return true;
                }
                Ok(_) => woken = true,
                Err(_) => {
                    self.queue.lock().remove(key);
                    return false;
                }
            }
        }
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
        // Release pairs with the Acquire of whoever locks next.
        if self.state.fetch_and(QUEUED, Release) & QUEUED != 0 {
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
            if queue.release(key, token, &mut wakes).is_some() {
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

/// The state of a mutex that the caller holds and nobody waits for.
#[inline]
fn held_by_current() -> u64 {
    current_id().as_u64() << HOLDER_SHIFT
}

impl fmt::Debug for RawMutex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawMutex").field("held", &self.is_held()).finish_non_exhaustive()
    }
}
