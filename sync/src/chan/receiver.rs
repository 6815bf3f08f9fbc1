//! The receiving end.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use greenlane_sched::deadline_after;

use super::channel::Channel;
use super::choose::{Case, Order, Patience, choose};
use super::signal::Source;
use super::{
    Failure, Iter, RecvError, RecvFuture, RecvTimeoutError, TryIter, TryRecvError, opaque_debug,
};
use crate::wait::has_passed;

/// The receiving end of a channel. Clone it for more receivers; each message goes to one of them.
pub struct Receiver<T> {
    pub(super) flavor: Flavor<T>,
}

pub(super) enum Flavor<T> {
    Channel(Arc<Channel<T>>),
    /// A timer or a token.
    Source(Arc<dyn Source<T>>),
    Never,
}

static_assertions::assert_impl_all!(Receiver<std::cell::Cell<u8>>: Send, Sync, Unpin);
static_assertions::assert_not_impl_any!(Receiver<std::rc::Rc<u8>>: Send, Sync);

impl<T> UnwindSafe for Receiver<T> {}
impl<T> RefUnwindSafe for Receiver<T> {}

impl<T> Receiver<T> {
    pub(super) fn from_channel(channel: Arc<Channel<T>>) -> Self {
        Self { flavor: Flavor::Channel(channel) }
    }

    pub(crate) fn from_source(source: Arc<dyn Source<T>>) -> Self {
        Self { flavor: Flavor::Source(source) }
    }

    /// Waits for a message.
    ///
    /// # Errors
    ///
    /// Fails if there is no message, and every sender is gone or the caller is cancelled.
    #[inline(always)]
    pub fn recv(&self) -> Result<T, RecvError> {
        self.recv_or(None, RecvError::from_failure)
    }

    /// Takes a message if there is one.
    ///
    /// In a rendezvous with a sender that is parked in a select, this waits for that sender to
    /// produce its message.
    #[inline]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        match &self.flavor {
            Flavor::Channel(channel) => channel.try_recv(),
            Flavor::Source(source) => {
                source.take().map(|due| source.message(due)).ok_or(TryRecvError::Empty)
            }
            Flavor::Never => Err(TryRecvError::Empty),
        }
    }

    /// As [`recv`](Self::recv), waiting for at most `timeout`.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.recv_timed(deadline_after(timeout))
    }

    /// As [`recv`](Self::recv), waiting until `deadline` at most.
    pub fn recv_deadline(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        self.recv_timed(Some(deadline))
    }

    fn recv_timed(&self, deadline: Option<Instant>) -> Result<T, RecvTimeoutError> {
        self.recv_or(deadline, |failure| match failure {
            Failure::Timeout => RecvTimeoutError::Timeout,
            Failure::Disconnected | Failure::Cancelled(_) => RecvTimeoutError::Disconnected,
        })
    }

    /// As [`recv`](Self::recv), with an optional deadline and an error that names the exact cause.
    #[inline(always)]
    pub fn recv_checked(&self, deadline: Option<Instant>) -> Result<T, Failure> {
        self.recv_or(deadline, |failure| failure)
    }

    #[inline(always)]
    fn recv_or<E>(
        &self,
        deadline: Option<Instant>,
        error: impl FnOnce(Failure) -> E,
    ) -> Result<T, E> {
        match &self.flavor {
            Flavor::Channel(channel) => channel.recv(deadline, error),
            Flavor::Source(_) | Flavor::Never => self.recv_by_select(deadline).map_err(error),
        }
    }

    #[inline(never)]
    fn recv_by_select(&self, deadline: Option<Instant>) -> Result<T, Failure> {
        let chosen = choose(&mut [Case::recv(self, 0)], Order::Biased, Patience::Until(deadline));
        chosen.ok_or(Failure::Timeout)?.recv_checked(self)
    }

    /// Receives from async code, on any executor. Dropping the future loses no message.
    ///
    /// ```
    /// let (sender, receiver) = greenlane::chan::bounded(0);
    /// greenlane::spawn(move || sender.send(7));
    /// assert_eq!(greenlane::block_on(receiver.recv_async()), Ok(7));
    /// ```
    pub fn recv_async(&self) -> RecvFuture<'_, T> {
        RecvFuture::new(self)
    }

    /// The messages, waiting for each, until [`recv`](Self::recv) fails.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter(Some(self))
    }

    /// The messages that can be had without waiting.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter(self)
    }

    /// The number of buffered messages.
    pub fn len(&self) -> usize {
        match &self.flavor {
            Flavor::Channel(channel) => channel.len(),
            Flavor::Source(source) => has_passed(source.due()).into(),
            Flavor::Never => 0,
        }
    }

    /// Whether no message is buffered. A rendezvous is always empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the buffer is full. A rendezvous always is.
    pub fn is_full(&self) -> bool {
        Some(self.len()) == self.capacity()
    }

    /// The size of the buffer, or `None` if it is unbounded.
    pub fn capacity(&self) -> Option<usize> {
        match &self.flavor {
            Flavor::Channel(channel) => channel.capacity,
            Flavor::Source(_) => Some(1),
            Flavor::Never => Some(0),
        }
    }

    /// Whether both receive from the same channel.
    pub fn same_channel(&self, other: &Self) -> bool {
        match (&self.flavor, &other.flavor) {
            (Flavor::Channel(a), Flavor::Channel(b)) => Arc::ptr_eq(a, b),
            (Flavor::Source(a), Flavor::Source(b)) => Arc::ptr_eq(a, b),
            (Flavor::Never, Flavor::Never) => true,
            _ => false,
        }
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        match &self.flavor {
            Flavor::Channel(channel) => {
                channel.receivers.add();
                Self::from_channel(channel.clone())
            }
            Flavor::Source(source) => Self::from_source(source.clone()),
            Flavor::Never => super::never(),
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        if let Flavor::Channel(channel) = &self.flavor
            && channel.receivers.remove()
        {
            channel.disconnect();
            // Now rather than with the last sender: a message may own that sender, or a reply channel.
            let unreceived = channel.state.lock().discard();
            drop(unreceived);
        }
    }
}

opaque_debug!(Receiver<T>);
