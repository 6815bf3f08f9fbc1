//! The one way in which every primitive waits.
//!
//! A primitive keeps its state and a [`WaitList`] under a [`Locked`]. To wait, a task opens a
//! [`Wait`], enlists it, unlocks and calls [`block`]. To wake, another fills a [`Wakes`] from the
//! list and drops it after unlocking. Wake, timeout and cancel compete on the `Wait`, so exactly one of
//! them decides the outcome.
//!
//! Invariants:
//! - Nothing points into a waiter's stack: nodes, and the values in them, belong to the list.
//! - A task leaves every list that it joined before it opens another `Wait` or returns.
//! - Under a `Locked` nothing parks, and no destructor, clone or waker of the user's runs.

mod list;
#[cfg(not(loom))]
mod lock;
#[cfg(loom)]
#[path = "model_lock.rs"]
mod lock;
mod wake;

use std::time::Instant;

pub(crate) use greenlane_sched::has_passed;
use greenlane_sched::{Reason, Wait, park};

use crate::cancel::{self, Cancelled};
pub(crate) use list::{Key, WaitList};
pub(crate) use lock::{Guard, Locked};
pub(crate) use wake::{Sleeper, Wakes};

/// Why a wait ended although nobody woke it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GaveUp {
    Timeout,
    Cancelled(Cancelled),
}

/// Whether cancellation ends a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cancellable {
    Yes,
    No,
}

/// Parks until `wait` is woken and returns the waker's token, or gives up and closes it.
#[inline(always)] // One frame fewer to copy out for a task on a copying stack.
pub(crate) fn block(
    wait: &Wait,
    reason: Reason,
    deadline: Option<Instant>,
    cancellable: Cancellable,
) -> Result<u32, GaveUp> {
    loop {
        if let Some(token) = wait.token() {
            return Ok(token);
        }
        match next_look(deadline, cancellable) {
            Ok(until) => park(reason, until),
            Err(why) => return wait.close().ok_or(why),
        }
    }
}

/// When a wait that is about to park must look again, or why it must not park at all.
#[inline(always)]
pub(crate) fn next_look(
    deadline: Option<Instant>,
    cancellable: Cancellable,
) -> Result<Option<Instant>, GaveUp> {
    if has_passed(deadline) {
        return Err(GaveUp::Timeout);
    }
    match cancellable {
        Cancellable::Yes => cancel::bound(deadline).map_err(GaveUp::Cancelled),
        Cancellable::No => Ok(deadline),
    }
}

/// Waits at the back of a list whose wakers *release* nodes, and says whether one did.
///
/// `guard` is `lock`'s, and `list` finds the list under it. A released task never touches the lock
/// again, so a crowd that is woken at once does not queue up on it.
#[inline]
pub(crate) fn until_released<S>(
    lock: &Locked<S>,
    mut guard: Guard<'_, S>,
    list: impl Fn(&mut S) -> &mut WaitList<()>,
    reason: Reason,
    deadline: Option<Instant>,
) -> bool {
    let (wait, key) = list(&mut guard).join(());
    drop(guard);
    let released = block(&wait, reason, deadline, Cancellable::No).is_ok();
    if !released {
        list(&mut lock.lock()).remove(key);
    }
    released
}

/// Releases every task of a list, unlocks it, and lets them run. Returns how many there were.
pub(crate) fn release_all(mut list: Guard<'_, WaitList<()>>) -> usize {
    let mut wakes = Wakes::default();
    let released = list.release_all(&mut wakes);
    drop(list);
    released
}

/// The earlier of two deadlines, where `None` is never.
#[inline]
pub(crate) fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
