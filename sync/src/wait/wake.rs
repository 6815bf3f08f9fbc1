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

    /// Wins the sleeper's wait and adds it to `wakes`, unless a timeout, a cancel or another list
    /// has won already. A task is told `token`, or else the one that it enlisted with.
    ///
    /// # Safety
    ///
    /// The sleeper must be in a list whose lock the caller holds.
    #[inline(always)]
    pub(super) unsafe fn wake(&mut self, token: Option<u32>, wakes: &mut Wakes) -> bool {
        let Self::Task(waiter, enlisted) = *self else { return self.wake_future(wakes) };
        *self = Self::Nobody;
        if wakes.latest.is_some() {
            wakes.make_room();
        }
        // SAFETY: a task that has not been woken through this node locks the list to leave it, so
        // it cannot have moved on.
        let wakeup = unsafe { waiter.wake(token.unwrap_or(enlisted)) };
        // The slot is empty; an assignment would keep a destructor for it on the hot path.
        mem::forget(mem::replace(&mut wakes.latest, wakeup));
        wakes.latest.is_some()
    }

    #[inline(never)]
    fn wake_future(&mut self, wakes: &mut Wakes) -> bool {
        let Self::Future(waker) = mem::take(self) else { return false };
        wakes.more.get_or_insert_default().futures.push(FutureWakeup(*waker));
        true
    }
}

/// Waits that have been won. Delivering or dropping this, after unlocking, lets their owners run.
///
/// One task costs no allocation and runs next; several reach the scheduler in one batch. It is filled
/// in place because returning wake-ups by value stalls the store buffer.
#[derive(Default)]
pub(crate) struct Wakes {
    latest: Option<Wakeup>,
    more: Option<Box<More>>,
}

#[derive(Default)]
struct More {
    tasks: Vec<Wakeup>,
    futures: Vec<FutureWakeup>,
}

/// Wakes a future when dropped, so that a waker that panics does not cost the others their turn.
struct FutureWakeup(Waker);

impl Drop for FutureWakeup {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

impl Wakes {
    #[inline(always)]
    pub(crate) fn deliver(&mut self) {
        if self.more.is_some() {
            self.deliver_batch();
        } else if let Some(wakeup) = self.latest.take() {
            wakeup.deliver();
        }
    }

    #[cold]
    fn deliver_batch(&mut self) {
        let More { tasks, futures } = *self.more.take().unwrap_or_default();
        Wakeup::all(tasks.into_iter().chain(self.latest.take()));
        drop(futures);
    }

    #[inline(never)]
    fn make_room(&mut self) {
        self.more.get_or_insert_default().tasks.extend(self.latest.take());
    }
}

impl Drop for Wakes {
    #[inline(always)]
    fn drop(&mut self) {
        self.deliver();
    }
}
