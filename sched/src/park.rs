//! Giving up the CPU: park, yield, and the budget of operations that never have to wait.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::current::{self, BUDGET, SLOT};
#[cfg(feature = "tracing")]
use crate::diagnostics::spans::SetAside;
use crate::task::Header;

macro_rules! reasons {
    ($($name:ident $text:literal,)*) => {
        /// What a parked task is waiting for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        #[non_exhaustive]
        pub enum Reason {
            $(#[doc = concat!("Shown as \"", $text, "\".")] $name,)*
        }

        impl Reason {
            /// The reason for the latest park of a task that has had one.
            pub(crate) fn of(task: &Header) -> Self {
                [$(Self::$name,)*][usize::from(task.reason.load(Relaxed))]
            }
        }

        impl fmt::Display for Reason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$name => $text,)* })
            }
        }
    };
}

reasons! {
    Park "park",
    Sleep "sleep",
    Join "join",
    Scope "scope",
    Send "channel send",
    Receive "channel receive",
    Select "select",
    Mutex "mutex",
    RwLock "read-write lock",
    Condvar "condition variable",
    Semaphore "semaphore",
    Barrier "barrier",
    Once "once",
    WaitGroup "wait group",
    Read "read",
    Write "write",
    Accept "accept",
    Connect "connect",
    Process "child process",
    Signal "signal",
    Future "future",
}

/// Waits until the current task or thread is notified or woken, or until `deadline`.
///
/// It may also return for no reason, so call it in a loop that checks a condition. A notification
/// since the last park is not lost.
#[inline(never)]
pub fn park(reason: Reason, deadline: Option<Instant>) {
    #[cfg(feature = "tracing")]
    let _spans = SetAside::if_lane_is_shared();
    match current::worker().and_then(|worker| Some((worker, worker.try_enter()?))) {
        Some((worker, core)) => worker.park(core, reason, deadline),
        None => park_thread(deadline),
    }
}

#[inline(never)]
fn park_thread(deadline: Option<Instant>) {
    let timeout = deadline.map(|deadline| deadline.saturating_duration_since(crate::now()));
    current::with_current(|task| task.header().state.sleep(timeout));
}

/// Lets the tasks that are waiting run first. On a plain thread, yields to the kernel.
#[inline(never)]
pub fn yield_now() {
    #[cfg(feature = "tracing")]
    let _spans = SetAside::if_lane_is_shared();
    match current::worker().and_then(|worker| Some((worker, worker.try_enter()?))) {
        Some((worker, core)) => worker.yield_now(core),
        None => crate::shim::yield_thread(),
    }
}

/// Counts an operation that could have parked and did not, and yields once the task has had its slice.
#[inline]
pub fn cooperate() {
    if SLOT.with(|slot| slot.budget.replace(slot.budget.get().wrapping_sub(1))) == 0 {
        renew_budget();
    }
}

#[cold]
fn renew_budget() {
    SLOT.with(|slot| slot.budget.set(BUDGET));
    #[cfg(feature = "tracing")]
    let _spans = SetAside::if_lane_is_shared();
    if let Some(worker) = current::worker()
        && let Some(core) = worker.try_enter()
    {
        // A virtual clock stands still while a task runs, so no slice would ever be spent.
        match worker.runtime.clock.is_virtual() {
            true => worker.yield_now(core),
            false => worker.yield_if_overdue(core),
        }
    }
}
