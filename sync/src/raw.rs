//! Hooks by which the `greenlane` crate makes its own waits cancellable. Not part of the public API.

use std::task::Waker;
use std::time::Instant;

use greenlane_sched::{Reason, Task};

pub use crate::cancel::scope::{heritage, inherit, is_under};
pub use crate::cancel::token::Watch;
use crate::cancel::{self, Cancelled, scope};

/// Parks until notified, `deadline` or the current scope's deadline. May return spuriously.
///
/// # Errors
///
/// Fails without parking if the caller is cancelled.
#[inline]
pub fn park(reason: Reason, deadline: Option<Instant>) -> Result<(), Cancelled> {
    greenlane_sched::park(reason, cancel::bound(deadline)?);
    Ok(())
}

/// Cancels `task`, and whoever inherited from it through [`cancel::current`].
pub fn cancel_task(task: &Task) {
    scope::cancel_task(task);
}

/// Wakes `waker` if the caller is cancelled while the guard lives, or already is. A deadline wakes
/// nobody: bound the wait by [`cancel::deadline`].
pub fn watch(waker: &Waker) -> Watch {
    cancel::current().watch(waker)
}
