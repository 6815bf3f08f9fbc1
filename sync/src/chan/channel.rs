//! The part of a channel that its ends share, and the operations that wait.

use std::time::Instant;

use greenlane_sched::{Reason, Wait, cooperate};

use super::state::{Incoming, Outgoing, State, Taken};
use super::{Failure, SendFailure, TryRecvError, TrySendError};
use crate::primitive::atomic::AtomicUsize;
use crate::primitive::atomic::Ordering::{AcqRel, Relaxed};
use crate::wait::{Cancellable, Guard, Key, Locked, Sleeper, Wake, Wakes, block};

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

/// Unlocks after a change, then wakes whoever the change served and any observers.
#[inline(always)]
pub(super) fn publish<T>(state: Guard<'_, State<T>>, wake: Option<Wake>) {
    if state.observers.is_some() {
        wake_observers(state);
    } else {
        drop(state);
    }
    if let Some(wake) = wake {
        drop(wake);
    }
}

#[cold]
fn wake_observers<T>(mut state: Guard<'_, State<T>>) {
    let mut wakes = Wakes::default();
    if let Some(observers) = &mut state.observers {
        observers.wake_all(&mut wakes);
    }
    drop(state);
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

    #[inline]
    pub(super) fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        let mut state = self.state.lock();
        let wake = state.put(message)?;
        publish(state, wake);
        Ok(())
    }

    #[inline]
    pub(super) fn send(
        &self,
        mut message: T,
        deadline: Option<Instant>,
    ) -> Result<(), SendFailure<T>> {
        cooperate();
        loop {
            let mut state = self.state.lock();
            message = match state.put(message) {
                Ok(wake) => {
                    publish(state, wake);
                    return Ok(());
                }
                Err(TrySendError::Disconnected(message)) => {
                    return Err(SendFailure { message, cause: Failure::Disconnected });
                }
                Err(TrySendError::Full(message)) => message,
            };
            let wait = Wait::open();
            let key = state.senders.push_back(Sleeper::task(&wait), Outgoing::Message(message));
            publish(state, None);
            let woken = block(&wait, Reason::Send, deadline, Cancellable::Yes);
            let Outgoing::Message(unsent) = self.state.lock().senders.remove(key) else {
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
            let mut state = self.state.lock();
            let (taken, wake) = state.take();
            publish(state, wake);
            match taken {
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
            let mut state = self.state.lock();
            let key = match state.take() {
                (Taken::Message(message), wake) => {
                    publish(state, wake);
                    return Ok(message);
                }
                (Taken::Promised(key), wake) => {
                    publish(state, wake);
                    key
                }
                (Taken::Disconnected, _) => return Err(Failure::Disconnected),
                (Taken::Empty, _) => {
                    let wait = Wait::open();
                    let key = state.receivers.push_back(Sleeper::task(&wait), Incoming::Nothing);
                    publish(state, None);
                    if let Err(why) = block(&wait, Reason::Receive, deadline, Cancellable::Yes) {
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
        let mut wakes = Wakes::default();
        let mut state = self.state.lock();
        state.disconnected = true;
        state.receivers.wake_all(&mut wakes);
        state.senders.wake_all(&mut wakes);
        publish(state, None);
    }
}
