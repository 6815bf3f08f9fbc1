//! The part of a channel that its ends share, and the operations that wait.

use std::mem::ManuallyDrop;
use std::time::Instant;

use greenlane_sched::{Reason, Wait, cooperate, in_task, yield_now};

use super::state::{Incoming, Outgoing, SENT, State, Taken};
use super::{Failure, SendFailure, TryRecvError, TrySendError};
use crate::primitive::atomic::AtomicUsize;
use crate::primitive::atomic::Ordering::{AcqRel, Relaxed};
use crate::wait::{Cancellable, Guard, Key, Locked, Sleeper, Wakes, block};

/// How often a thread yields before it queues at a full buffer: in all, about the cost of one sleep.
const THREAD_YIELDS: u32 = if cfg!(loom) { 0 } else { 16 };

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
        change_and_unlock(self.state.lock(), change)
    }

    /// The caller's own error is made here, because converting a result would copy a large message.
    #[inline(always)]
    pub(super) fn send<E>(
        &self,
        message: T,
        deadline: Option<Instant>,
        error: impl FnOnce(SendFailure<T>) -> E,
    ) -> Result<(), E> {
        cooperate();
        let mut state = self.state.lock();
        match state.for_quiet_put() {
            Some(buffer) => buffer.push_back(message),
            None => self.send_or_wait(state, message, deadline).map_err(error)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn send_or_wait<'a>(
        &'a self,
        mut state: Guard<'a, State<T>>,
        message: T,
        deadline: Option<Instant>,
    ) -> Result<(), SendFailure<T>> {
        if !in_task() && deadline.is_none() && state.len() > 0 {
            state = self.make_way_for_receivers(state);
        }
        let queued = change_and_unlock(state, |state, wakes| match state.put(message, wakes) {
            Ok(()) => Ok(None),
            Err(TrySendError::Full(message)) => {
                Ok(Some(state.senders.join(Outgoing::Message(message))))
            }
            Err(TrySendError::Disconnected(message)) => {
                Err(SendFailure { message, cause: Failure::Disconnected })
            }
        });
        let Some((wait, key)) = queued? else { return Ok(()) };
        match block(&wait, Reason::Send, deadline, Cancellable::Yes) {
            Ok(SENT) => Ok(()),
            Ok(_) => Err(self.take_back(key, Failure::Disconnected)),
            Err(why) => Err(self.take_back(key, why.into())),
        }
    }

    /// For a thread that may have found the buffer full. If it queued at once, the buffer would stay
    /// full, and each message would cost a sleep and a wake-up in the kernel.
    #[cold]
    fn make_way_for_receivers<'a>(&'a self, mut state: Guard<'a, State<T>>) -> Guard<'a, State<T>> {
        for _ in 0..THREAD_YIELDS {
            if state.can_put(None) {
                break;
            }
            drop(state);
            yield_now();
            state = self.state.lock();
        }
        state
    }

    /// Removes the node of a task whose send has failed.
    #[cold]
    fn take_back(&self, key: Key, cause: Failure) -> SendFailure<T> {
        let Outgoing::Message(message) = self.state.lock().senders.remove(key) else {
            unreachable!("whoever takes a task's message tells it so")
        };
        SendFailure { message, cause }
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

    /// As with `send`, the caller's own error is made here.
    #[inline(always)]
    pub(super) fn recv<E>(
        &self,
        deadline: Option<Instant>,
        error: impl FnOnce(Failure) -> E,
    ) -> Result<T, E> {
        cooperate();
        loop {
            let mut state = self.state.lock();
            if let Some(buffer) = state.for_quiet_take() {
                return Ok(buffer.pop_front().expect("the buffer is not empty"));
            }
            match self.take_or_wait(state, deadline) {
                Ok(Some(message)) => return Ok(message),
                Ok(None) => {}
                Err(failure) => return Err(error(failure)),
            }
        }
    }

    /// `None` if the receiver was woken with no message, and must start again.
    #[inline(never)]
    fn take_or_wait(
        &self,
        state: Guard<'_, State<T>>,
        deadline: Option<Instant>,
    ) -> Result<Option<T>, Failure> {
        let taken = change_and_unlock(state, |state, wakes| match state.take(wakes) {
            Taken::Empty => Err(state.receivers.join(Incoming::Nothing)),
            taken => Ok(taken),
        });
        let key = match taken {
            Ok(Taken::Message(message)) => return Ok(Some(message)),
            Ok(Taken::Promised(key)) => key,
            Ok(_) => return Err(Failure::Disconnected),
            Err((wait, key)) => {
                if let Err(why) = block(&wait, Reason::Receive, deadline, Cancellable::Yes) {
                    self.state.lock().receivers.remove(key);
                    return Err(why.into());
                }
                key
            }
        };
        Ok(self.collect(key))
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

#[inline(always)]
fn change_and_unlock<T, R>(
    mut state: Guard<'_, State<T>>,
    change: impl FnOnce(&mut State<T>, &mut Wakes) -> R,
) -> R {
    // Delivering empties it, so its destructor would only repeat the checks.
    let mut wakes = ManuallyDrop::new(Wakes::default());
    let result = change(&mut state, &mut wakes);
    if state.observers.is_some() {
        state.wake_observers(&mut wakes);
    }
    drop(state);
    wakes.deliver();
    result
}
