//! The condition variable.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use greenlane_sched::{Reason, deadline_after};

use super::MutexGuard;
use crate::wait::{Cancellable, Locked, WaitList, Wakes, block, release_all};

/// Waits for a change to what a [`Mutex`](super::Mutex) guards, as `parking_lot::Condvar`.
/// Waiters wake in order of arrival, and never spuriously.
///
/// ```
/// use greenlane::sync::{Condvar, Mutex};
///
/// static READY: Mutex<bool> = Mutex::new(false);
/// static CHANGED: Condvar = Condvar::new();
///
/// greenlane::spawn(|| {
///     *READY.lock() = true;
///     CHANGED.notify_one();
/// });
/// CHANGED.wait_while(&mut READY.lock(), |ready| !*ready);
/// ```
#[derive(Default)]
pub struct Condvar {
    waiters: Locked<WaitList<()>>,
    /// How many are inside a wait, so that notifying nobody takes no lock. Relaxed: a waiter counts
    /// itself while it holds the mutex, which orders that before any notification meant for it.
    waiting: AtomicUsize,
}

/// Whether a timed wait on a [`Condvar`] ran out of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the wait ended because its time was up.
    pub fn timed_out(self) -> bool {
        self.0
    }
}

impl Condvar {
    /// A condition variable with no waiters.
    pub const fn new() -> Self {
        Self { waiters: Locked::new(WaitList::new()), waiting: AtomicUsize::new(0) }
    }

    /// Wakes the longest waiter, and returns whether there was one.
    #[inline]
    pub fn notify_one(&self) -> bool {
        self.waiting.load(Relaxed) > 0 && self.release_first()
    }

    fn release_first(&self) -> bool {
        let mut wakes = Wakes::default();
        let found = self.waiters.lock().release_first(&mut wakes);
        wakes.deliver();
        found
    }

    /// Wakes every waiter, and returns how many there were.
    #[inline]
    pub fn notify_all(&self) -> usize {
        if self.waiting.load(Relaxed) == 0 { 0 } else { release_all(self.waiters.lock()) }
    }

    /// Unlocks the mutex, waits for a notification, and locks it again.
    pub fn wait<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>) {
        self.wait_once(guard, None);
    }

    /// As [`wait`](Self::wait), for at most `timeout`.
    pub fn wait_for<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_once(guard, deadline_after(timeout))
    }

    /// As [`wait`](Self::wait), until `deadline` at most.
    pub fn wait_until<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_once(guard, Some(deadline))
    }

    /// Waits for as long as `condition` holds.
    pub fn wait_while<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
    ) {
        self.wait_out(guard, condition, None);
    }

    /// As [`wait_while`](Self::wait_while), for at most `timeout`.
    pub fn wait_while_for<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_out(guard, condition, deadline_after(timeout))
    }

    /// As [`wait_while`](Self::wait_while), until `deadline` at most.
    pub fn wait_while_until<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_out(guard, condition, Some(deadline))
    }

    fn wait_out<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Option<Instant>,
    ) -> WaitTimeoutResult {
        let mut timed_out = false;
        while condition(guard) {
            if timed_out {
                return WaitTimeoutResult(true);
            }
            timed_out = self.wait_once(guard, deadline).timed_out();
        }
        WaitTimeoutResult(false)
    }

    fn wait_once<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Option<Instant>,
    ) -> WaitTimeoutResult {
        // Enlisted before the mutex is unlocked, so that no notification falls in between.
        self.waiting.fetch_add(1, Relaxed);
        let (wait, key) = self.waiters.lock().join(());
        MutexGuard::unlocked(guard, || {
            let timed_out = block(&wait, Reason::Condvar, deadline, Cancellable::No).is_err();
            if timed_out {
                self.waiters.lock().remove(key);
            }
            self.waiting.fetch_sub(1, Relaxed);
            WaitTimeoutResult(timed_out)
        })
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
