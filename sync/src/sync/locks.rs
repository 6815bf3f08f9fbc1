//! `Mutex` and `RwLock`: the raw locks, dressed by `lock_api`.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use greenlane_sched::{Reason, current_id, deadline_after};
use lock_api::GuardNoSend;

use super::raw_rwlock::Entry;
use super::{RawMutex, RawRwLock};

/// A lock for one holder at a time, as `parking_lot::Mutex`.
///
/// A running task may take it ahead of parked ones, but a waiter is passed over at most once after
/// it has been woken.
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
/// Holds a [`Mutex`] until dropped.
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;
/// A [`MutexGuard`] narrowed to a part of the data.
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawMutex, T>;

/// A lock that the task which holds it may take again, as `parking_lot::ReentrantMutex`. It tells
/// tasks apart even when they share a lane. Code inside `blocking` is another thread, so it cannot
/// enter a lock that its task holds.
pub type ReentrantMutex<T> = lock_api::ReentrantMutex<RawMutex, RawTaskId, T>;
/// Holds a [`ReentrantMutex`] until dropped.
pub type ReentrantMutexGuard<'a, T> = lock_api::ReentrantMutexGuard<'a, RawMutex, RawTaskId, T>;

/// Tells a [`ReentrantMutex`] which task is calling.
#[derive(Debug)]
pub struct RawTaskId(());

// SAFETY: no two live tasks or threads have the same id: only a thread's has the top bit set.
unsafe impl lock_api::GetThreadId for RawTaskId {
    const INIT: Self = Self(());

    #[inline]
    fn nonzero_thread_id(&self) -> NonZeroUsize {
        // Inside `blocking`, a lane-mate may be using a guard that the task left in a thread-local.
        thread_local!(static THREAD: u8 = const { 0 });
        let id = match greenlane_sched::in_task() {
            true => current_id().as_u64() as usize,
            false => THREAD.with(|thread| std::ptr::from_ref(thread).addr()) | 1 << 63,
        };
        NonZeroUsize::new(id).expect("an id is never 0")
    }
}

/// A lock for many readers or one writer, as `parking_lot::RwLock`.
///
/// Readers and writers take turns, so a task that reads twice can deadlock with a waiting writer:
/// use `read_recursive` for that.
///
/// ```
/// use greenlane::sync::{RwLock, RwLockUpgradableReadGuard};
///
/// let cache = RwLock::new(Vec::new());
/// let entries = cache.upgradable_read();
/// if entries.is_empty() {
///     RwLockUpgradableReadGuard::upgrade(entries).push(1);
/// }
/// assert_eq!(*cache.read(), [1]);
/// ```
pub type RwLock<T> = lock_api::RwLock<RawRwLock, T>;
/// Holds an [`RwLock`] for reading until dropped.
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;
/// Holds an [`RwLock`] for writing until dropped.
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawRwLock, T>;
/// Holds an [`RwLock`] for reading, with the sole right to go on to write.
pub type RwLockUpgradableReadGuard<'a, T> = lock_api::RwLockUpgradableReadGuard<'a, RawRwLock, T>;
/// An [`RwLockReadGuard`] narrowed to a part of the data.
pub type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;
/// An [`RwLockWriteGuard`] narrowed to a part of the data.
pub type MappedRwLockWriteGuard<'a, T> = lock_api::MappedRwLockWriteGuard<'a, RawRwLock, T>;

static_assertions::assert_impl_all!(Mutex<std::cell::Cell<u8>>: Send, Sync);
static_assertions::assert_impl_all!(RwLock<u8>: Send, Sync);

// SAFETY: `HELD` is set by one task at a time, and stays set until that task unlocks.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self::new();
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        self.acquire(Reason::Mutex, || None);
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.try_acquire()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.release(false);
    }

    fn is_locked(&self) -> bool {
        self.is_held()
    }
}

// SAFETY: a hand-over passes `HELD` to exactly one waiter.
unsafe impl lock_api::RawMutexFair for RawMutex {
    unsafe fn unlock_fair(&self) {
        self.release(true);
    }
}

// SAFETY: `acquire` returns true only with the mutex held.
unsafe impl lock_api::RawMutexTimed for RawMutex {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_for(&self, timeout: Duration) -> bool {
        self.acquire(Reason::Mutex, || deadline_after(timeout))
    }

    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.acquire(Reason::Mutex, || Some(deadline))
    }
}

// SAFETY: a writer holds the gate, which excludes other writers, and has seen no readers with
// `WRITER` set, which keeps them out.
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: Self = Self::new();
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock_shared(&self) {
        self.read(Entry::InTurn, || None);
    }

    #[inline]
    fn try_lock_shared(&self) -> bool {
        self.try_read(Entry::InTurn)
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        self.stop_reading();
    }

    #[inline]
    fn lock_exclusive(&self) {
        self.write(None);
    }

    fn try_lock_exclusive(&self) -> bool {
        self.try_write()
    }

    #[inline]
    unsafe fn unlock_exclusive(&self) {
        self.unlock_writer(false);
    }

    fn is_locked(&self) -> bool {
        self.is_held()
    }

    fn is_locked_exclusive(&self) -> bool {
        self.is_being_written()
    }
}

// SAFETY: as the plain unlocks, with the gate handed over.
unsafe impl lock_api::RawRwLockFair for RawRwLock {
    unsafe fn unlock_shared_fair(&self) {
        self.stop_reading();
    }

    unsafe fn unlock_exclusive_fair(&self) {
        self.unlock_writer(true);
    }
}

// SAFETY: `read` and `write` return true only with the lock held.
unsafe impl lock_api::RawRwLockTimed for RawRwLock {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_shared_for(&self, timeout: Duration) -> bool {
        self.read(Entry::InTurn, || deadline_after(timeout))
    }

    fn try_lock_shared_until(&self, deadline: Instant) -> bool {
        self.read(Entry::InTurn, || Some(deadline))
    }

    fn try_lock_exclusive_for(&self, timeout: Duration) -> bool {
        self.write(deadline_after(timeout))
    }

    fn try_lock_exclusive_until(&self, deadline: Instant) -> bool {
        self.write(Some(deadline))
    }
}

// SAFETY: a recursive reader passes `WRITER` only while other readers keep that writer waiting.
unsafe impl lock_api::RawRwLockRecursive for RawRwLock {
    fn lock_shared_recursive(&self) {
        self.read(Entry::Recursive, || None);
    }

    fn try_lock_shared_recursive(&self) -> bool {
        self.try_read(Entry::Recursive)
    }
}

// SAFETY: as above.
unsafe impl lock_api::RawRwLockRecursiveTimed for RawRwLock {
    fn try_lock_shared_recursive_for(&self, timeout: Duration) -> bool {
        self.read(Entry::Recursive, || deadline_after(timeout))
    }

    fn try_lock_shared_recursive_until(&self, deadline: Instant) -> bool {
        self.read(Entry::Recursive, || Some(deadline))
    }
}

// SAFETY: the gate is held until the caller counts as a reader, so no writer comes between.
unsafe impl lock_api::RawRwLockDowngrade for RawRwLock {
    unsafe fn downgrade(&self) {
        self.stop_writing();
        self.trade_gate_for_reading();
    }
}

// SAFETY: an upgradable reader holds the gate, which excludes writers and its own kind.
unsafe impl lock_api::RawRwLockUpgrade for RawRwLock {
    fn lock_upgradable(&self) {
        self.gate.acquire(Reason::RwLock, || None);
    }

    fn try_lock_upgradable(&self) -> bool {
        self.gate.try_acquire()
    }

    unsafe fn unlock_upgradable(&self) {
        self.gate.release(false);
    }

    unsafe fn upgrade(&self) {
        self.start_writing(None);
    }

    unsafe fn try_upgrade(&self) -> bool {
        self.try_start_writing()
    }
}

// SAFETY: as the plain unlock, with the gate handed over.
unsafe impl lock_api::RawRwLockUpgradeFair for RawRwLock {
    unsafe fn unlock_upgradable_fair(&self) {
        self.gate.release(true);
    }
}

// SAFETY: the gate is held throughout both changes.
unsafe impl lock_api::RawRwLockUpgradeDowngrade for RawRwLock {
    unsafe fn downgrade_upgradable(&self) {
        self.trade_gate_for_reading();
    }

    unsafe fn downgrade_to_upgradable(&self) {
        self.stop_writing();
    }
}

// SAFETY: an upgrade that times out keeps the gate, and so is still an upgradable reader.
unsafe impl lock_api::RawRwLockUpgradeTimed for RawRwLock {
    fn try_lock_upgradable_for(&self, timeout: Duration) -> bool {
        self.gate.acquire(Reason::RwLock, || deadline_after(timeout))
    }

    fn try_lock_upgradable_until(&self, deadline: Instant) -> bool {
        self.gate.acquire(Reason::RwLock, || Some(deadline))
    }

    unsafe fn try_upgrade_for(&self, timeout: Duration) -> bool {
        self.start_writing(deadline_after(timeout))
    }

    unsafe fn try_upgrade_until(&self, deadline: Instant) -> bool {
        self.start_writing(Some(deadline))
    }
}
