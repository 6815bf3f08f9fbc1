//! The part of a channel that its ends share, and the operations that wait.

use std::mem::ManuallyDrop;
use std::time::Instant;

use greenlane_sched::{Reason, Wait, cooperate};

use super::state::{Incoming, Outgoing, SENT, State, Taken};
use super::{Failure, SendFailure, TryRecvError, TrySendError};
use crate::primitive::atomic::AtomicUsize;
use crate::primitive::atomic::Ordering::{AcqRel, Relaxed};
use crate::wait::{Cancellable, Guard, Key, Locked, Sleeper, Wakes, block};

pub(super) struct Channel<T> {
    pub(super) state: Locked<State<T>>,
    pub(super) capacity: Option<usize>,
    pub(super) senders: EndCount,
    pub(super) receivers: EndCount,
}

/// How many senders, or receivers, a channel has. Each also holds an `Arc`, which guards against overflow.
pub(super) struct EndCount(AtomicUsize);

impl EndCount {
    pub(super) fn add(&self) {
        // Relaxed: the end being cloned keeps the count above zero.
        self.0.fetch_add(1, Relaxed);
    }

    /// Returns whether that was the last.
    pub(super) fn remove(&self) -> bool {
        // AcqRel pairs with itself: whoever sees a disconnection sees all that every end did.
        self.0.fetch_sub(1, AcqRel) == 1
    }
}

impl<T> Channel<T> {
    pub(super) fn new(capacity: Option<usize>) -> Self {
        let one = || EndCount(AtomicUsize::new(1));
        Self {
            state: Locked::new(State::new(capacity)),
            capacity,
            senders: one(),
            receivers: one(),
        }
    }

    /// A message that was given back may overfill the buffer; it never shows as more than full.
    pub(super) fn len(&self) -> usize {
        self.state.lock().len().min(self.capacity.unwrap_or(usize::MAX))
    }

    pub(super) fn is_full(&self) -> bool {
        Some(self.len()) == self.capacity
    }

    /// Makes a change under the lock; then wakes whoever it served, and any observers.
    #[inline(always)]
    pub(super) fn change<R>(&self, change: impl FnOnce(&mut State<T>, &mut Wakes) -> R) -> R {
        // Delivering empties it, so its destructor would only repeat the checks.
        let mut wakes = ManuallyDrop::new(Wakes::default());
        let mut state = self.state.lock();
        let result = change(&mut state, &mut wakes);
        if state.observers.is_some() {
            state.wake_observers(&mut wakes);
        }
        drop(state);
        wakes.deliver();
        result
    }

    #[inline]
    pub(super) fn send(
        &self,
        mut message: T,
        deadline: Option<Instant>,
    ) -> Result<(), SendFailure<T>> {
        cooperate();
        loop {
            let mut queued = None;
            let refused = self.change(|state, wakes| match state.put(message, wakes) {
                Ok(()) => None,
                Err(TrySendError::Disconnected(message)) => Some(message),
                Err(TrySendError::Full(message)) => {
                    queued = Some(state.senders.join(Outgoing::Message(message)));
                    None
                }
            });
            if let Some(message) = refused {
                return Err(SendFailure { message, cause: Failure::Disconnected });
            }
            let Some((wait, key)) = &queued else { return Ok(()) };
            let woken = block(wait, Reason::Send, deadline, Cancellable::Yes);
            if woken == Ok(SENT) {
                return Ok(());
            }
            let Outgoing::Message(unsent) = self.state.lock().senders.remove(*key) else {
                return Ok(());
            };
            if let Err(why) = woken {
                return Err(SendFailure { message: unsent, cause: why.into() });
            }
            message = unsent;
        }
    }

    #[inline]
    pub(super) fn try_recv(&self) -> Result<T, TryRecvError> {
        loop {
            match self.change(State::take) {
                Taken::Message(message) => return Ok(message),
                Taken::Empty => return Err(TryRecvError::Empty),
                Taken::Disconnected => return Err(TryRecvError::Disconnected),
                Taken::Promised(key) => {
                    if let Some(message) = self.collect(key) {
                        return Ok(message);
                    }
                }
            }
        }
    }

    #[inline]
    pub(super) fn recv(&self, deadline: Option<Instant>) -> Result<T, Failure> {
        cooperate();
        loop {
            let mut queued = None;
            let taken = self.change(|state, wakes| {
                let taken = state.take(wakes);
                if let Taken::Empty = taken {
                    queued = Some(state.receivers.join(Incoming::Nothing));
                }
                taken
            });
            let key = match (taken, &queued) {
                (Taken::Message(message), _) => return Ok(message),
                (Taken::Promised(key), _) => key,
                (_, None) => return Err(Failure::Disconnected),
                (_, &Some((ref wait, key))) => {
                    if let Err(why) = block(wait, Reason::Receive, deadline, Cancellable::Yes) {
                        self.state.lock().receivers.remove(key);
                        return Err(why.into());
                    }
                    key
                }
            };
            if let Some(message) = self.collect(key) {
                return Ok(message);
            }
        }
    }

    /// Removes a receiver's detached node, and returns the message that came to it.
    #[inline]
    pub(super) fn collect(&self, key: Key) -> Option<T> {
        match self.settled(key).receivers.remove(key) {
            Incoming::Message(message) => Some(message),
            _ => None,
        }
    }

    /// Locks the channel once no select owes the receiver at `key` a message.
    #[inline]
    pub(super) fn settled(&self, key: Key) -> Guard<'_, State<T>> {
        let state = self.state.lock();
        if matches!(state.receivers[key], Incoming::Promised) {
            self.await_promise(state, key)
        } else {
            state
        }
    }

    /// The select has been told that its send succeeds, so neither a deadline nor a cancel ends this.
    #[inline(never)]
    fn await_promise(&self, mut state: Guard<'_, State<T>>, key: Key) -> Guard<'_, State<T>> {
        let wait = Wait::open();
        state.receivers.replace_sleeper(key, Sleeper::task(&wait));
        drop(state);
        let woken = block(&wait, Reason::Receive, None, Cancellable::No);
        debug_assert!(woken.is_ok());
        self.state.lock()
    }

    pub(super) fn disconnect(&self) {
        self.change(|state, wakes| {
            state.disconnected = true;
            state.receivers.wake_all(wakes);
            state.senders.wake_all(wakes);
        });
    }
}
