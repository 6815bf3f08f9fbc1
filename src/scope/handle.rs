//! Waiting for a scoped child's result.

use std::fmt;
use std::task::Poll;

use super::members::{Member, Members};
use super::outcome::{Failure, Failures, Outcome};
use crate::task::{JoinError, JoinHandle, Task};

/// The right to a scoped child's result. If it is dropped, the [`scope`](super::scope) waits for the
/// child, and takes over its panic.
pub struct ScopedJoinHandle<'scope, T> {
    child: JoinHandle<Outcome<'scope, T>>,
    /// The result of a child that ended before this handle was made.
    early: Poll<Outcome<'scope, T>>,
    members: &'scope Members,
    failures: &'scope Failures,
}

// SAFETY: a shared reference gives no access to the result.
unsafe impl<T: Send> Sync for ScopedJoinHandle<'_, T> {}

static_assertions::assert_impl_all!(ScopedJoinHandle<'static, std::cell::Cell<u8>>: Send, Sync);

impl<'scope, T> ScopedJoinHandle<'scope, T> {
    /// Leaves `member` with the child until it has ended.
    pub(super) fn new(
        mut child: JoinHandle<Outcome<'scope, T>>,
        member: Member,
        members: &'scope Members,
        failures: &'scope Failures,
    ) -> Self {
        let early = child.0.poll(&member.into()).map(|joined| failures.flatten(joined));
        Self { child, early, members, failures }
    }

    /// Parks until the child ends. Cancelling the caller does not end the wait.
    ///
    /// # Errors
    /// If the child panicked or could not start. The scope then does not panic on its account.
    pub fn join(self) -> Result<T, JoinError> {
        let outcome = match self.early {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => {
                // Waiting displaces the child's membership, so this stands in for it.
                let _member = (!self.child.is_finished()).then(|| self.members.add());
                self.failures.flatten(self.child.join())
            }
        };
        outcome.map_err(Failure::claim)
    }

    /// Asks this child to stop, as [`JoinHandle::cancel`].
    pub fn cancel(&self) {
        self.child.cancel();
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.child.is_finished()
    }

    /// The child.
    pub fn task(&self) -> &Task {
        self.child.task()
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScopedJoinHandle").field(self.task()).finish()
    }
}
