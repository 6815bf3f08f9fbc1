//! One direction of one descriptor: a count of its events, and who waits for the next.
//!
//! - An event advances the tick and wakes the oldest waiter alone.
//! - One edge may stand for many connections or datagrams, so a woken waiter holds a baton. It
//!   either meets `WouldBlock` and enlists again, or wakes the next waiter as it leaves.
//! - A *selective* waiter may meet `WouldBlock` while there is something for the others, so its
//!   baton would prove nothing. Once one has enlisted, every event wakes everybody.
//! - The tick changes only under the queue's lock, so enlisting cannot miss an event.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(loom))]
use std::sync::{Mutex, MutexGuard, atomic::AtomicU64};
use std::task::Waker;

#[cfg(loom)]
use loom::sync::{Mutex, MutexGuard, atomic::AtomicU64};

/// Set for good by a hang-up, an error or urgent data: a read may stop short at any of them.
const IRREGULAR: u64 = 1;
/// What one event adds to the tick.
const EVENT: u64 = 2;
/// A value that no tick reaches.
const NEVER: u64 = u64::MAX;

/// The events that a [`Readiness`] had seen at some moment. The default is "none yet".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tick(u64);

/// What one poller knows about one direction of a descriptor.
#[derive(Debug)]
pub struct Readiness {
    tick: AtomicU64,
    /// The tick taken before the last short read. An older value only costs a system call.
    drained_at: AtomicU64,
    queue: Mutex<Queue>,
}

#[derive(Debug, Default)]
struct Queue {
    /// Which use of this record events must be meant for.
    generation: u32,
    /// A selective waiter has enlisted during this use.
    wakes_all: bool,
    next_ticket: u64,
    /// Ordered by ticket.
    waiters: VecDeque<(u64, Waker)>,
}

impl Queue {
    fn position(&self, ticket: u64) -> Option<usize> {
        self.waiters.binary_search_by_key(&ticket, |&(ticket, _)| ticket).ok()
    }
}

/// Unlocks first: a waker may run anything.
fn wake_oldest(mut queue: MutexGuard<'_, Queue>) {
    let oldest = queue.waiters.pop_front();
    drop(queue);
    if let Some((_, waker)) = oldest {
        waker.wake();
    }
}

#[cold]
fn wake_all(mut queue: MutexGuard<'_, Queue>) {
    let waiters = std::mem::take(&mut queue.waiters);
    drop(queue);
    waiters.into_iter().for_each(|(_, waker)| waker.wake());
}

impl Readiness {
    pub(crate) fn new() -> Self {
        Self { tick: AtomicU64::new(0), drained_at: AtomicU64::new(NEVER), queue: Mutex::default() }
    }

    /// The events so far. Take it *before* the system call whose result it will vouch for.
    #[inline]
    pub fn tick(&self) -> Tick {
        // Pairs with the store in `signal`: the system call comes after the events counted.
        Tick(self.tick.load(Acquire))
    }

    /// Notes that a read of a byte stream, made after `seen` was taken, came back short.
    #[inline]
    pub fn mark_drained(&self, seen: Tick) {
        if seen.0 & IRREGULAR == 0 {
            // Relaxed: it publishes nothing, and any value that was ever stored is still true.
            self.drained_at.store(seen.0, Relaxed);
        }
    }

    /// Whether any data there is will be announced by an event after `seen`.
    #[inline]
    pub fn is_drained(&self, seen: Tick) -> bool {
        // Relaxed: see `mark_drained`.
        self.drained_at.load(Relaxed) == seen.0
    }

    /// A place in the queue, not yet taken, to keep for the whole of one operation.
    #[inline]
    pub fn waiter(&self) -> Waiter<'_> {
        Waiter { readiness: self, ticket: None, is_selective: false }
    }

    /// As [`waiter`](Self::waiter), for an operation that may want only some of what arrives.
    #[inline]
    pub fn selective_waiter(&self) -> Waiter<'_> {
        Waiter { readiness: self, ticket: None, is_selective: true }
    }

    /// Counts an event, unless it was meant for an earlier use of this record.
    pub(crate) fn signal(&self, generation: u32, irregular: bool) {
        let queue = self.lock();
        if queue.generation == generation {
            // The lock orders writers; the store pairs with the load in `tick`.
            let tick = self.tick.load(Relaxed) + EVENT;
            self.tick.store(if irregular { tick | IRREGULAR } else { tick }, Release);
            if queue.wakes_all && queue.waiters.len() > 1 {
                wake_all(queue)
            } else {
                wake_oldest(queue)
            }
        }
    }

    /// Forgets everything, ready for another descriptor.
    pub(crate) fn reset(&self, generation: u32) {
        let mut queue = self.lock();
        (queue.generation, queue.wakes_all) = (generation, false);
        // Relaxed: the next owner gets the record through the free list's lock.
        self.tick.store(0, Relaxed);
        self.drained_at.store(NEVER, Relaxed);
        let forgotten = (!queue.waiters.is_empty()).then(|| std::mem::take(&mut queue.waiters));
        drop(queue);
        drop(forgotten);
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One operation's place in a queue. Dropping it leaves the queue, or passes its wake-up on.
#[derive(Debug)]
pub struct Waiter<'a> {
    readiness: &'a Readiness,
    /// A ticket that is no longer in the queue is the baton.
    ticket: Option<u64>,
    is_selective: bool,
}

impl Waiter<'_> {
    /// Asks for `waker` to be called when the operation is worth trying again.
    ///
    /// Returns `false` if it already is, because an event has come since `seen`. A waiter that is
    /// still in the queue keeps its place and its first waker.
    #[must_use]
    pub fn enlist(&mut self, seen: Tick, waker: Waker) -> bool {
        let mut queue = self.readiness.lock();
        if self.readiness.tick() != seen {
            return false;
        }
        queue.wakes_all |= self.is_selective;
        if self.ticket.and_then(|ticket| queue.position(ticket)).is_none() {
            let ticket = queue.next_ticket;
            queue.next_ticket += 1;
            queue.waiters.push_back((ticket, waker));
            self.ticket = Some(ticket);
        }
        true
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut queue = self.readiness.lock();
        match queue.position(ticket) {
            Some(position) => {
                let unused = queue.waiters.remove(position);
                drop(queue);
                drop(unused);
            }
            None => wake_oldest(queue),
        }
    }
}

#[cfg(all(test, loom))]
mod models;
