//! Channel operations as futures. They queue in the same lists as tasks do.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use greenlane_sched::now;

use super::channel::Channel;
use super::receiver::Flavor;
use super::reminder::Reminder;
use super::signal::Source;
use super::state::{Incoming, Outgoing, State, Taken};
use super::{Receiver, RecvError, SendError, TrySendError, opaque_debug};
use crate::wait::{Key, Sleeper, Wakes};

/// The future of [`Sender::send_async`](super::Sender::send_async).
///
/// Dropping it withdraws and drops the message, unless a receiver has it already;
/// [`into_message`](Self::into_message) hands it back instead. Cancellation scopes do not affect it.
#[must_use = "futures do nothing unless polled"]
pub struct SendFuture<'a, T> {
    channel: &'a Channel<T>,
    /// Here until the first poll, then in the node at `key`.
    message: Option<T>,
    key: Option<Key>,
}

// The message is never pinned.
impl<T> Unpin for SendFuture<'_, T> {}

impl<'a, T> SendFuture<'a, T> {
    pub(super) fn new(channel: &'a Channel<T>, message: T) -> Self {
        Self { channel, message: Some(message), key: None }
    }

    /// Gives up, and returns the message unless it has been sent.
    pub fn into_message(mut self) -> Option<T> {
        self.withdraw()
    }

    fn withdraw(&mut self) -> Option<T> {
        let Some(key) = self.key.take() else { return self.message.take() };
        let mut state = self.channel.state.lock();
        let _waker = state.senders.replace_sleeper(key, Sleeper::Nobody);
        let slot = state.senders.remove(key);
        drop(state);
        if let Outgoing::Message(message) = slot { Some(message) } else { None }
    }
}

impl<T> Future for SendFuture<'_, T> {
    type Output = Result<(), SendError<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let channel = self.channel;
        if let Some(key) = self.key {
            let sleeper = Sleeper::future(context.waker());
            let mut state = channel.state.lock();
            if state.senders.is_queued(key) {
                let _former = state.senders.replace_sleeper(key, sleeper);
                drop(state);
                return Poll::Pending;
            }
            drop(state);
            // Woken with the message still there: the channel has disconnected.
            return Poll::Ready(self.withdraw().map_or(Ok(()), |message| Err(SendError(message))));
        }
        let message = self.message.take().expect("`SendFuture` polled after it completed");
        // The first try makes no sleeper, which costs an allocation.
        let message = match channel.change(|state, wakes| state.put(message, wakes)) {
            Err(TrySendError::Full(message)) => message,
            sent => return Poll::Ready(sent.map_err(|error| SendError(error.into_inner()))),
        };
        let mut sleeper = Sleeper::future(context.waker());
        channel.change(|state, wakes| match state.put(message, wakes) {
            Err(TrySendError::Full(message)) => {
                self.key = Some(
                    state.senders.push_back(mem::take(&mut sleeper), Outgoing::Message(message)),
                );
                Poll::Pending
            }
            sent => Poll::Ready(sent.map_err(|error| SendError(error.into_inner()))),
        })
    }
}

impl<T> Drop for SendFuture<'_, T> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// The future of [`Receiver::recv_async`].
///
/// If it is dropped after a message was handed to it, that message becomes the channel's next, even
/// in a rendezvous. Cancellation scopes do not affect it. Awaiting a timer, or a token with a
/// deadline, keeps one helper thread alive for the whole process meanwhile.
#[must_use = "futures do nothing unless polled"]
pub struct RecvFuture<'a, T> {
    receiver: &'a Receiver<T>,
    key: Option<Key>,
    reminder: Option<Reminder>,
}

impl<'a, T> RecvFuture<'a, T> {
    pub(super) fn new(receiver: &'a Receiver<T>) -> Self {
        Self { receiver, key: None, reminder: None }
    }

    fn poll_channel(&mut self, channel: &Channel<T>, waker: &Waker) -> Poll<Result<T, RecvError>> {
        // The first try makes no sleeper, which costs an allocation.
        if let ready @ Poll::Ready(_) = channel.change(|state, wakes| self.advance(state, wakes)) {
            return ready;
        }
        // Swapped for the former one, if any, which is thus dropped after unlocking.
        let mut sleeper = Sleeper::future(waker);
        channel.change(|state, wakes| {
            let polled = self.advance(state, wakes);
            if polled.is_pending() {
                let key = *self.key.get_or_insert_with(|| {
                    state.receivers.push_back(Sleeper::Nobody, Incoming::Nothing)
                });
                sleeper = state.receivers.replace_sleeper(key, mem::take(&mut sleeper));
            }
            polled
        })
    }

    /// Finishes if it can, and otherwise leaves in `key` any node that the message will come to.
    fn advance(&mut self, state: &mut State<T>, wakes: &mut Wakes) -> Poll<Result<T, RecvError>> {
        if let Some(key) = self.key {
            if state.receivers.is_queued(key) || matches!(state.receivers[key], Incoming::Promised)
            {
                return Poll::Pending;
            }
            self.key = None;
            if let Incoming::Message(message) = state.receivers.remove(key) {
                return Poll::Ready(Ok(message));
            }
        }
        match state.take(wakes) {
            Taken::Message(message) => return Poll::Ready(Ok(message)),
            Taken::Disconnected => return Poll::Ready(Err(RecvError)),
            Taken::Promised(key) => self.key = Some(key),
            Taken::Empty => {}
        }
        Poll::Pending
    }

    fn poll_source(&mut self, source: &dyn Source<T>, waker: &Waker) -> Poll<Result<T, RecvError>> {
        self.withdraw();
        self.key = Some(source.watchers().enlist(Sleeper::future(waker)));
        if let Some(due) = source.take() {
            self.withdraw();
            return Poll::Ready(Ok(source.message(due)));
        }
        self.reminder = source
            .due()
            .and_then(|due| Reminder::new(due.saturating_duration_since(now()), waker.clone()));
        Poll::Pending
    }

    fn withdraw(&mut self) {
        self.reminder = None;
        match (&self.receiver.flavor, self.key.take()) {
            (Flavor::Channel(channel), Some(key)) => {
                let _waker = channel.change(|state, wakes| {
                    let waker = state.receivers.replace_sleeper(key, Sleeper::Nobody);
                    state.abandon(key, wakes);
                    waker
                });
            }
            (Flavor::Source(source), Some(key)) => source.watchers().delist(key),
            _ => {}
        }
    }
}

impl<T> Future for RecvFuture<'_, T> {
    type Output = Result<T, RecvError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &self.receiver.flavor {
            Flavor::Channel(channel) => self.poll_channel(channel, context.waker()),
            Flavor::Source(source) => self.poll_source(&**source, context.waker()),
            Flavor::Never => Poll::Pending,
        }
    }
}

impl<T> Drop for RecvFuture<'_, T> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

opaque_debug!(SendFuture<'_, T>, RecvFuture<'_, T>);
