//! The one decision on which wake, timeout and cancellation compete.

use std::mem;
use std::ptr::NonNull;

use crate::current::Current;
use crate::schedule;
use crate::task::{Header, Parity, Rouse, Runnable};

/// The current task's offer to be woken, once.
///
/// Open it, leave [`Waiter`]s with the primitives of interest, and [`park`](crate::park()) until there
/// is a [`token`](Self::token). To give up, [`close`](Self::close) it. A task has one wait at a time:
/// its waiters must all be withdrawn before it opens another.
#[derive(Debug)]
pub struct Wait {
    task: Current,
    parity: Parity,
}

impl Wait {
    /// Opens a wait for the current task or thread.
    #[inline]
    pub fn open() -> Self {
        let task = Current::get();
        Self { parity: task.header().state.open(), task }
    }

    /// The means to end this wait.
    #[inline]
    pub fn waiter(&self) -> Waiter {
        Waiter(self.task.as_ptr().map_addr(|address| address | usize::from(self.parity.0)))
    }

    /// The winning waker's token, once there is one.
    #[inline]
    pub fn token(&self) -> Option<u32> {
        self.task.header().state.token(self.parity)
    }

    /// Gives up. `None` means that nobody woke it and now nobody can; otherwise a waker won.
    #[inline]
    pub fn close(&self) -> Option<u32> {
        self.task.header().state.close(self.parity)
    }
}

/// An uncounted reference to a [`Wait`]: the record of its task, with the parity in the low bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waiter(NonNull<Header>);

// SAFETY: it reaches only an atomic word.
unsafe impl Send for Waiter {}
// SAFETY: as for `Send`.
unsafe impl Sync for Waiter {}

impl Waiter {
    /// Ends the wait with `token`, which has 24 bits. `None` if it was woken or closed already. The
    /// owner may see the token at once.
    ///
    /// # Safety
    /// The owner has not moved on from the wait: for example, the caller holds the lock that the
    /// owner needs to withdraw this waiter.
    #[inline]
    pub unsafe fn wake(self, token: u32) -> Option<Wakeup> {
        let parity = self.0.addr().get() & 1;
        // SAFETY: without the parity this is the owner's record, and the owner is still there.
        let (task, state) = unsafe {
            let task = self.0.byte_sub(parity);
            (task, &task.as_ref().state)
        };
        Some(Wakeup { task, rouse: state.wake(Parity(parity == 1), token)? })
    }
}

/// The second half of a wake. Dropping it lets the task run, so drop it after unlocking.
#[derive(Debug)]
pub struct Wakeup {
    task: NonNull<Header>,
    rouse: Rouse,
}

impl Wakeup {
    /// As dropping it, with the scheduler's spills kept out of the caller's frame, which may go on
    /// to park.
    #[inline(always)]
    pub fn deliver(self) {
        #[inline(never)]
        fn schedule_next(task: Runnable) {
            schedule::next(task);
        }
        if let Some(task) = mem::ManuallyDrop::new(self).take() {
            schedule_next(task);
        }
    }

    /// Lets many tasks run, in order.
    pub fn all(wakeups: impl IntoIterator<Item = Self>) {
        wakeups.into_iter().filter_map(|mut wakeup| wakeup.take()).for_each(schedule::last);
    }

    #[inline]
    fn take(&mut self) -> Option<Runnable> {
        // SAFETY: the `Rouse` is this record's, and is used once.
        unsafe { Header::roused(self.task, mem::replace(&mut self.rouse, Rouse::Nothing)) }
    }
}

impl Drop for Wakeup {
    #[inline]
    fn drop(&mut self) {
        if let Some(task) = self.take() {
            schedule::next(task);
        }
    }
}
