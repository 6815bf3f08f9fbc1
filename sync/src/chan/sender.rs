//! The sending end.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use greenlane_sched::deadline_after;

use super::channel::Channel;
use super::{
    Failure, SendError, SendFailure, SendFuture, SendTimeoutError, TrySendError, opaque_debug,
};

/// The sending end of a channel. Clone it for more senders.
pub struct Sender<T> {
    pub(super) channel: Arc<Channel<T>>,
}

static_assertions::assert_impl_all!(Sender<std::cell::Cell<u8>>: Send, Sync, Unpin);
static_assertions::assert_not_impl_any!(Sender<std::rc::Rc<u8>>: Send, Sync);

impl<T> UnwindSafe for Sender<T> {}
impl<T> RefUnwindSafe for Sender<T> {}

impl<T> Sender<T> {
    /// Sends `message`, waiting for room or, in a rendezvous, for a receiver.
    ///
    /// # Errors
    ///
    /// Hands the message back if every receiver is gone, or the caller would wait and is cancelled.
    #[inline]
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.channel.send(message, None, |failure| SendError(failure.message))
    }

    /// Sends `message` if that needs no waiting.
    #[inline]
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.channel.change(|state, wakes| state.put(message, wakes))
    }

    /// As [`send`](Self::send), waiting for at most `timeout`.
    pub fn send_timeout(&self, message: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        self.send_timed(message, deadline_after(timeout))
    }

    /// As [`send`](Self::send), waiting until `deadline` at most.
    pub fn send_deadline(&self, message: T, deadline: Instant) -> Result<(), SendTimeoutError<T>> {
        self.send_timed(message, Some(deadline))
    }

    fn send_timed(&self, message: T, deadline: Option<Instant>) -> Result<(), SendTimeoutError<T>> {
        self.channel.send(message, deadline, |SendFailure { message, cause }| match cause {
            Failure::Timeout => SendTimeoutError::Timeout(message),
            Failure::Disconnected | Failure::Cancelled(_) => {
                SendTimeoutError::Disconnected(message)
            }
        })
    }

    /// As [`send`](Self::send), with an optional deadline and an error that names the exact cause.
    #[inline]
    pub fn send_checked(
        &self,
        message: T,
        deadline: Option<Instant>,
    ) -> Result<(), SendFailure<T>> {
        self.channel.send(message, deadline, |failure| failure)
    }

    /// Sends `message` from async code, on any executor.
    pub fn send_async(&self, message: T) -> SendFuture<'_, T> {
        SendFuture::new(&self.channel, message)
    }

    /// The number of buffered messages.
    pub fn len(&self) -> usize {
        self.channel.len()
    }

    /// Whether no message is buffered. A rendezvous is always empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the buffer is full. A rendezvous always is.
    pub fn is_full(&self) -> bool {
        self.channel.is_full()
    }

    /// The size of the buffer, or `None` if it is unbounded.
    pub fn capacity(&self) -> Option<usize> {
        self.channel.capacity
    }

    /// Whether both send to the same channel.
    pub fn same_channel(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.channel, &other.channel)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.channel.senders.add();
        Self { channel: self.channel.clone() }
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if self.channel.senders.remove() {
            self.channel.disconnect();
        }
    }
}

opaque_debug!(Sender<T>);
