//! Waiting for a task's result.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use greenlane_sched::Joinable;

use super::{JoinError, Task};

/// The right to a task's result, by [`join`](Self::join) or by `.await` from any executor.
///
/// Dropping it detaches the task. A panic that nobody joins is printed with the task's name.
pub struct JoinHandle<T>(pub(crate) Joinable<T>);

static_assertions::assert_impl_all!(JoinHandle<std::cell::Cell<u8>>: Send, Sync, Unpin);
static_assertions::assert_impl_all!(JoinError: Send, Sync, std::error::Error);

impl<T> JoinHandle<T> {
    /// Parks until the task ends. Cancelling the caller does not end the wait.
    ///
    /// # Errors
    /// If the task panicked, or there was no stack or lane to start it on.
    #[inline]
    pub fn join(self) -> Result<T, JoinError> {
        self.0.join()
    }

    /// Asks the task to stop: its cancellable waits, and those of its scoped children, return errors
    /// from now on. It is never unwound.
    pub fn cancel(&self) {
        greenlane_sync::raw::cancel_task(self.0.task());
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// The task.
    pub fn task(&self) -> &Task {
        Task::from_ref(self.0.task())
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(context.waker())
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(self.task()).finish()
    }
}
