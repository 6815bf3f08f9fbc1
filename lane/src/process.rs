//! The state that is shared by the whole process, and that a forked child must not inherit.
//!
//! In a child, glibc no longer knows the parent's lanes, the carriers are gone, and the pool's lock
//! may be held by one of them. So the child drops its pointer to all of it and starts afresh.

use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{io, ptr};

use greenlane_arch::ThreadPointer;

use crate::carrier::Carriers;
use crate::{birth, setxid};

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

#[derive(Debug, Default)]
pub(crate) struct Process {
    pool: Mutex<Vec<ThreadPointer>>,
    has_lanes: AtomicBool,
    pub(crate) carriers: Carriers,
}

impl Process {
    pub(crate) fn current() -> &'static Self {
        static WATCH_FORKS: Once = Once::new();
        extern "C" fn forget() {
            // Relaxed: the child has one thread.
            CURRENT.store(ptr::null_mut(), Ordering::Relaxed);
        }

        loop {
            if let Some(process) = Self::existing() {
                return process;
            }
            // SAFETY: `forget` is async-signal-safe.
            WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget)) });
            let new = Box::into_raw(Box::default());
            // Release pairs with the load in `existing`.
            if CURRENT
                .compare_exchange(ptr::null_mut(), new, Ordering::Release, Ordering::Relaxed)
                .is_err()
            {
                // SAFETY: the box was never shared.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }

    /// Async-signal-safe.
    pub(crate) fn existing() -> Option<&'static Self> {
        // SAFETY: a published `Process` is never freed. Acquire pairs with its publication.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
    }

    pub(crate) fn has_lanes(&self) -> bool {
        // Relaxed: a stale answer costs one visit to the pool.
        self.has_lanes.load(Ordering::Relaxed)
    }

    pub(crate) fn take_lane(&self) -> io::Result<ThreadPointer> {
        if let Some(lane) = self.pool().pop() {
            return Ok(lane);
        }
        let lane = birth::make_lane()?;
        // Not sooner: glibc installs its handler when it starts its first thread.
        setxid::wrap_handler();
        self.has_lanes.store(true, Ordering::Relaxed);
        Ok(lane)
    }

    pub(crate) fn return_lane(&self, lane: ThreadPointer) {
        self.pool().push(lane);
    }

    fn pool(&self) -> MutexGuard<'_, Vec<ThreadPointer>> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
