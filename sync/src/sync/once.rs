//! One-time initialisation.

use std::fmt;

use greenlane_sched::Reason;

use crate::primitive::atomic::AtomicU8;
use crate::primitive::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::primitive::const_fn;
use crate::wait::{Locked, WaitList, release_all, until_released};

const NEW: u8 = 0;
const RUNNING: u8 = 1;
const POISONED: u8 = 2;
const COMPLETE: u8 = 3;

/// Runs a closure once, as `std::sync::Once`. The closure may park; other callers park meanwhile.
#[derive(Default)]
pub struct Once {
    /// Changes only under the lock of `waiters`.
    state: AtomicU8,
    waiters: Locked<WaitList<()>>,
}

/// What the closure of [`Once::call_once_force`] is told.
#[derive(Debug)]
pub struct OnceState {
    poisoned: bool,
}

impl OnceState {
    /// Whether an earlier closure panicked.
    pub fn is_poisoned(&self) -> bool {
        self.poisoned
    }
}

/// Ends a run, also when its closure panics.
struct Running<'a> {
    once: &'a Once,
    outcome: u8,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let waiters = self.once.waiters.lock();
        // Release pairs with the Acquire in `is_completed`.
        self.once.state.store(self.outcome, Release);
        release_all(waiters);
    }
}

impl Once {
    const_fn! {
        /// A `Once` that has not run.
        pub fn new() -> Self {
            Self { state: AtomicU8::new(NEW), waiters: Locked::new(WaitList::new()) }
        }
    }

    /// Runs `f` unless a closure has already completed. Either way, one has when this returns.
    ///
    /// # Panics
    ///
    /// Panics if an earlier closure panicked.
    #[inline]
    #[track_caller]
    pub fn call_once<F: FnOnce()>(&self, f: F) {
        self.call_once_force(|state| {
            refuse_poison(state.poisoned);
            f();
        });
    }

    /// As [`call_once`](Self::call_once), but runs `f` even if an earlier closure panicked.
    #[inline]
    pub fn call_once_force<F: FnOnce(&OnceState)>(&self, f: F) {
        if self.is_completed() {
            return;
        }
        let found = self.wait_while(|state| state == RUNNING, true);
        if found != COMPLETE {
            let mut running = Running { once: self, outcome: POISONED };
            f(&OnceState { poisoned: found == POISONED });
            running.outcome = COMPLETE;
        }
    }

    /// Whether a closure has completed.
    #[inline]
    pub fn is_completed(&self) -> bool {
        // Acquire pairs with the Release in `Running::drop`.
        self.state.load(Acquire) == COMPLETE
    }

    /// Waits until a closure has completed.
    ///
    /// # Panics
    ///
    /// Panics if one panics instead.
    #[track_caller]
    pub fn wait(&self) {
        refuse_poison(
            !self.is_completed()
                && self.wait_while(|state| state == NEW || state == RUNNING, false) == POISONED,
        );
    }

    /// Waits until a closure has completed, however many panic first.
    pub fn wait_force(&self) {
        if !self.is_completed() {
            self.wait_while(|state| state != COMPLETE, false);
        }
    }

    /// Returns the first state that is not `unsettled`. With `start`, a run begins unless that is `COMPLETE`.
    #[cold]
    fn wait_while(&self, unsettled: fn(u8) -> bool, start: bool) -> u8 {
        loop {
            let waiters = self.waiters.lock();
            // Relaxed, twice: the lock orders every change.
            let state = self.state.load(Relaxed);
            if !unsettled(state) {
                if start && state != COMPLETE {
                    self.state.store(RUNNING, Relaxed);
                }
                return state;
            }
            until_released(&self.waiters, waiters, |waiters| waiters, Reason::Once, None);
        }
    }
}

#[track_caller]
fn refuse_poison(poisoned: bool) {
    assert!(!poisoned, "this `Once` is poisoned: an earlier closure panicked");
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").field("completed", &self.is_completed()).finish_non_exhaustive()
    }
}
