//! What a channel holds under its lock, and every step that changes it. Nothing here waits.
//!
//! Invariants:
//! - Receivers queue only while the buffer is empty, and senders only while there is no room. Both
//!   queue at once only when they are arms of one select.
//! - A waker finishes the sleeper's operation for it, so nobody can overtake a waiter.
//! - A waiter that wakes to find its slot unchanged starts again. That is how it learns of a
//!   disconnection.
//!
//! A select chooses a send before the message exists. It therefore takes a [`Berth`], which makes the
//! send certain: room in the buffer, or a receiver that is bound to wait for it.

use std::collections::VecDeque;
use std::mem;

use greenlane_sched::Waiter;

use super::TrySendError;
use crate::wait::{Key, Sleeper, WaitList, Wakes};

/// An empty buffer keeps room for this many messages; one that a burst made larger is freed.
const KEPT_MESSAGES: usize = 4096;

/// The token that tells a task in `send` that its message was taken and its node removed, which saves it
/// the lock.
pub(super) const SENT: u32 = 1;

/// The payload of a queued sender.
#[derive(Default)]
pub(super) enum Outgoing<T> {
    Message(T),
    /// A receiver has the message.
    #[default]
    Sent,
    /// An arm of a select, which has no message yet.
    Offer,
    /// The offer was accepted.
    Accepted(Berth),
}

/// The payload of a queued receiver.
#[derive(Default)]
pub(super) enum Incoming<T> {
    #[default]
    Nothing,
    Message(T),
    /// A select holds this receiver as its [`Berth`].
    Promised,
    /// Promised, but to a future that has been dropped. The select removes the node.
    Abandoned,
}

/// Where a selected send will put its message.
#[derive(Clone, Copy)]
pub(super) enum Berth {
    Buffer,
    Receiver(Key),
}

/// What a receiver finds.
pub(super) enum Taken<T> {
    Message(T),
    /// A select is about to put the message in this detached node.
    Promised(Key),
    Empty,
    Disconnected,
}

pub(super) struct State<T> {
    buffer: VecDeque<T>,
    /// The capacity, less the berths taken in the buffer.
    limit: usize,
    pub(super) disconnected: bool,
    pub(super) receivers: WaitList<Incoming<T>>,
    pub(super) senders: WaitList<Outgoing<T>>,
    /// Those in `Select::ready`, who are woken by any change. Few channels ever have one.
    pub(super) observers: Option<Box<WaitList<()>>>,
}

impl<T> State<T> {
    pub(super) fn new(capacity: Option<usize>) -> Self {
        Self {
            buffer: VecDeque::new(),
            limit: capacity.unwrap_or(usize::MAX),
            disconnected: false,
            receivers: WaitList::new(),
            senders: WaitList::new(),
            observers: None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.buffer.len()
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.buffer.len() < self.limit
    }

    /// Whether a send by `waiter` looks possible. A select never meets itself.
    pub(super) fn can_put(&self, waiter: Option<Waiter>) -> bool {
        self.disconnected || self.has_room() || self.receivers.has_queue_besides(waiter)
    }

    /// Whether a receive by `waiter` looks possible.
    pub(super) fn can_take(&self, waiter: Option<Waiter>) -> bool {
        self.disconnected || !self.buffer.is_empty() || self.senders.has_queue_besides(waiter)
    }

    /// The buffer, if adding to it is all that a send needs to do: it wakes nobody and allocates nothing.
    #[inline(always)]
    pub(super) fn for_quiet_put(&mut self) -> Option<&mut VecDeque<T>> {
        let fits = self.has_room() && self.buffer.len() != self.buffer.capacity();
        let is_heeded = self.disconnected || self.receivers.has_queue() || self.observers.is_some();
        (fits && !is_heeded).then_some(&mut self.buffer)
    }

    /// The buffer, if taking from it is all that a receive needs to do.
    #[inline(always)]
    pub(super) fn for_quiet_take(&mut self) -> Option<&mut VecDeque<T>> {
        let is_heeded = self.senders.has_queue() || self.observers.is_some();
        let is_quiet = !self.buffer.is_empty() && !is_heeded && !self.is_oversized_for(1);
        is_quiet.then_some(&mut self.buffer)
    }

    /// Whether a burst has grown the buffer, and no more than `messages` are left of it.
    #[inline]
    fn is_oversized_for(&self, messages: usize) -> bool {
        self.buffer.capacity() > KEPT_MESSAGES && self.buffer.len() <= messages
    }

    /// Gives `message` to a waiting receiver, or else to the buffer.
    #[inline(always)]
    pub(super) fn put(&mut self, message: T, wakes: &mut Wakes) -> Result<(), TrySendError<T>> {
        if self.disconnected {
            return Err(TrySendError::Disconnected(message));
        }
        match self.receivers.wake_first(wakes) {
            Some(key) => self.receivers[key] = Incoming::Message(message),
            None if self.has_room() => self.buffer.push_back(message),
            None => return Err(TrySendError::Full(message)),
        }
        Ok(())
    }

    /// As [`put`](Self::put) for a message that has been accepted already, so room does not matter.
    fn place(&mut self, message: T, buffer: fn(&mut VecDeque<T>, T), wakes: &mut Wakes) {
        match self.receivers.wake_first(wakes) {
            Some(key) => self.receivers[key] = Incoming::Message(message),
            None => buffer(&mut self.buffer, message),
        }
    }

    /// Takes the oldest message, from the buffer or else from a waiting sender.
    #[inline(always)]
    pub(super) fn take(&mut self, wakes: &mut Wakes) -> Taken<T> {
        if let Some(message) = self.buffer.pop_front() {
            if self.is_oversized_for(0) {
                self.buffer = VecDeque::new();
            }
            if self.senders.has_queue() {
                self.admit_sender(wakes);
            }
            return Taken::Message(message);
        }
        match self.relieve_sender(wakes) {
            Some(Ok(message)) => Taken::Message(message),
            Some(Err(offer)) => Taken::Promised(self.accept_offer(offer)),
            None if self.disconnected => Taken::Disconnected,
            None => Taken::Empty,
        }
    }

    /// Wakes the first waiting sender and takes its message, or gives the key of a select's offer.
    #[inline(always)]
    fn relieve_sender(&mut self, wakes: &mut Wakes) -> Option<Result<T, Key>> {
        loop {
            let key = self.senders.front()?;
            let is_done =
                matches!(self.senders[key], Outgoing::Message(_)) && self.senders.is_task(key);
            let outgoing = match is_done {
                true if let Some(sent) = self.senders.release(key, SENT, wakes) => sent,
                false if self.senders.wake(key, wakes) => mem::take(&mut self.senders[key]),
                _ => continue,
            };
            return Some(if let Outgoing::Message(message) = outgoing {
                Ok(message)
            } else {
                Err(key)
            });
        }
    }

    /// Makes a new receiver the berth of the select at `sender`.
    #[inline(never)]
    fn accept_offer(&mut self, sender: Key) -> Key {
        let receiver = self.receivers.push_detached(Sleeper::Nobody, Incoming::Promised);
        self.senders[sender] = Outgoing::Accepted(Berth::Receiver(receiver));
        receiver
    }

    /// Gives room in the buffer, if there is any, to the first waiting sender.
    #[inline(never)]
    fn admit_sender(&mut self, wakes: &mut Wakes) {
        match self.has_room().then(|| self.relieve_sender(wakes)).flatten() {
            Some(Ok(message)) => self.buffer.push_back(message),
            Some(Err(offer)) => {
                self.limit -= 1;
                self.senders[offer] = Outgoing::Accepted(Berth::Buffer);
            }
            None => {}
        }
    }

    /// Makes a later [`fill`](Self::fill) certain, if a send is possible now.
    pub(super) fn reserve(&mut self, wakes: &mut Wakes) -> Option<Berth> {
        if self.has_room() {
            self.limit -= 1;
            return Some(Berth::Buffer);
        }
        let key = self.receivers.wake_first(wakes)?;
        self.receivers[key] = Incoming::Promised;
        Some(Berth::Receiver(key))
    }

    /// Sends through `berth`. Fails only if every receiver has gone since it was taken.
    pub(super) fn fill(&mut self, berth: Berth, message: T, wakes: &mut Wakes) -> Result<(), T> {
        match self.leave(berth, wakes) {
            Some(key) => self.receivers[key] = Incoming::Message(message),
            None if self.disconnected => return Err(message),
            None => self.place(message, VecDeque::push_back, wakes),
        }
        Ok(())
    }

    /// Gives up `berth` without sending.
    pub(super) fn vacate(&mut self, berth: Berth, wakes: &mut Wakes) {
        match self.leave(berth, wakes) {
            Some(key) => self.receivers[key] = Incoming::Nothing,
            None => self.admit_sender(wakes),
        }
    }

    /// Ends the hold on `berth`. If that is a receiver which is still there, wakes and returns it.
    fn leave(&mut self, berth: Berth, wakes: &mut Wakes) -> Option<Key> {
        match berth {
            Berth::Receiver(key) if matches!(self.receivers[key], Incoming::Promised) => {
                self.receivers.wake(key, wakes);
                return Some(key);
            }
            Berth::Receiver(abandoned) => drop(self.receivers.remove(abandoned)),
            Berth::Buffer => self.limit += 1,
        }
        None
    }

    /// Withdraws a receiver that no longer wants its message. One that has arrived becomes the
    /// channel's next, even if that overfills the buffer: its sender has been told that it was sent.
    pub(super) fn abandon(&mut self, key: Key, wakes: &mut Wakes) {
        if matches!(self.receivers[key], Incoming::Promised) {
            self.receivers[key] = Incoming::Abandoned;
        } else if let Incoming::Message(message) = self.receivers.remove(key) {
            self.place(message, VecDeque::push_front, wakes);
        }
    }

    #[cold]
    pub(super) fn wake_observers(&mut self, wakes: &mut Wakes) {
        if let Some(observers) = &mut self.observers {
            observers.wake_all(wakes);
        }
    }

    /// Takes out the buffered messages, to be dropped after unlocking.
    pub(super) fn discard(&mut self) -> VecDeque<T> {
        mem::take(&mut self.buffer)
    }
}
