//! The wait group.

use std::fmt;
use std::time::{Duration, Instant};

use greenlane_sched::{Reason, deadline_after};

use crate::primitive::atomic::AtomicUsize;
use crate::primitive::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::primitive::const_fn;
use crate::wait::{Locked, WaitList, release_all, until_released};

/// Counts unfinished work, and lets any number of tasks wait until there is none, as Go's
/// `sync.WaitGroup`. It can be used again at any time.
#[derive(Default)]
pub struct WaitGroup {
    /// Reaches zero only under the lock of `waiters`, so a wake never strays into a later round.
    count: AtomicUsize,
    waiters: Locked<WaitList<()>>,
}

impl WaitGroup {
    const_fn! {
        /// A group with nothing to wait for.
        pub fn new() -> Self {
            Self { count: AtomicUsize::new(0), waiters: Locked::new(WaitList::new()) }
        }
    }

    /// Counts `count` more pieces of work.
    ///
    /// # Panics
    ///
    /// Panics if the total would overflow.
    #[inline]
    #[track_caller]
    pub fn add(&self, count: usize) {
        // Relaxed: adding publishes nothing.
        let added = self.count.fetch_update(Relaxed, Relaxed, |total| total.checked_add(count));
        assert!(added.is_ok(), "the count of a `WaitGroup` overflowed");
    }

    /// Counts one piece of work as finished.
    ///
    /// # Panics
    ///
    /// Panics if there was none unfinished.
    #[inline]
    #[track_caller]
    pub fn done(&self) {
        // Release pairs with the Acquire in `count` and `finish_last`.
        if self
            .count
            .fetch_update(Release, Relaxed, |count| (count > 1).then(|| count - 1))
            .is_err()
        {
            self.finish_last();
        }
    }

    #[track_caller]
    fn finish_last(&self) {
        let waiters = self.waiters.lock();
        // AcqRel: as `done`, and gathers every earlier `done` for the waiters woken here.
        let before = self.count.fetch_update(AcqRel, Relaxed, |count| count.checked_sub(1));
        if before == Ok(1) {
            release_all(waiters);
        } else {
            drop(waiters);
        }
        assert!(before.is_ok(), "`WaitGroup::done` was called more often than `add` allowed for");
    }

    /// The number of unfinished pieces of work.
    pub fn count(&self) -> usize {
        // Acquire pairs with the Release in `done`.
        self.count.load(Acquire)
    }

    /// Waits until the count is zero.
    pub fn wait(&self) {
        self.wait_to(None);
    }

    /// As [`wait`](Self::wait), for at most `timeout`. Returns whether the count reached zero.
    #[must_use]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_to(deadline_after(timeout))
    }

    /// As [`wait`](Self::wait), until `deadline` at most. Returns whether the count reached zero.
    #[must_use]
    pub fn wait_deadline(&self, deadline: Instant) -> bool {
        self.wait_to(Some(deadline))
    }

    #[inline]
    fn wait_to(&self, deadline: Option<Instant>) -> bool {
        // Even a zero is read under the lock, so that the last `done` is over when a wait sees it.
        let waiters = self.waiters.lock();
        self.count() == 0
            || until_released(
                &self.waiters,
                waiters,
                |waiters| waiters,
                Reason::WaitGroup,
                deadline,
            )
    }
}

impl fmt::Debug for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitGroup").field("count", &self.count()).finish_non_exhaustive()
    }
}
