//! Who waits in a list, and the wake-ups that are carried out from under its lock.

use std::mem;
use std::task::Waker;

use greenlane_sched::{Wait, Waiter, Wakeup};

/// Whom a node wakes.
#[derive(Default)]
pub(crate) enum Sleeper {
    /// Nobody: the node has been woken, or only holds a value.
    #[default]
    Nobody,
    /// A task or thread, and the token that tells it which of its nodes was woken.
    Task(Waiter, u32),
    /// Boxed to keep the nodes of tasks small. To be dropped only after unlocking.
    Future(Box<Waker>),
}

impl Sleeper {
    /// The owner of `wait`, which waits in one list only.
    #[inline]
    pub(crate) fn task(wait: &Wait) -> Self {
        Self::Task(wait.waiter(), 0)
    }

    /// Clones the waker, so it is called before locking.
    pub(crate) fn future(waker: &Waker) -> Self {
        Self::Future(Box::new(waker.clone()))
    }

    /// Wins the sleeper's wait, unless a timeout, a cancel or another list already has.
    ///
    /// # Safety
    ///
    /// The sleeper must be in a list whose lock the caller holds.
    #[inline]
    pub(super) unsafe fn wake(&mut self) -> Option<Wake> {
        match mem::take(self) {
            Self::Nobody => None,
            // SAFETY: a task that has not been woken through this node locks the list to leave it,
            // so it cannot have moved on.
            Self::Task(waiter, token) => unsafe { waiter.wake(token) }.map(Wake::Task),
            Self::Future(waker) => Some(Wake::Future(FutureWakeup(waker))),
        }
    }
}

/// A wait that has been won. Dropping this, after unlocking, lets its owner run.
pub(crate) enum Wake {
    Task(Wakeup),
    Future(FutureWakeup),
}

/// Wakes a future when dropped.
pub(crate) struct FutureWakeup(Box<Waker>);

impl Drop for FutureWakeup {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

/// Any number of [`Wake`]s. Tasks reach the scheduler in one batch, and a lone one costs no allocation.
#[derive(Default)]
pub(crate) struct Wakes {
    first: Option<Wakeup>,
    others: Vec<Wakeup>,
    futures: Vec<FutureWakeup>,
}

impl Wakes {
    pub(crate) fn push(&mut self, wake: Wake) {
        match wake {
            Wake::Task(task) if self.first.is_none() => self.first = Some(task),
            Wake::Task(task) => self.others.push(task),
            Wake::Future(future) => self.futures.push(future),
        }
    }

    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.others.len() + self.futures.len()
    }
}

impl Drop for Wakes {
    #[inline]
    fn drop(&mut self) {
        if !self.others.is_empty() {
            Wakeup::all(self.first.take().into_iter().chain(self.others.drain(..)));
        }
    }
}
