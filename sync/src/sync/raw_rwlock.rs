//! The reader-writer lock without its data.
//!
//! Writers and upgradable readers take turns through a mutex, the *gate*. The one that holds it writes
//! by setting `WRITER`, which turns new readers away, and waiting for the present ones to leave. When
//! it is done it admits every reader that queued meanwhile, before it opens the gate. So phases of
//! reading and writing alternate, and neither side starves.

use std::fmt;
use std::time::Instant;

use greenlane_sched::{Reason, Wait};

use super::RawMutex;
use crate::primitive::atomic::AtomicUsize;
use crate::primitive::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::primitive::const_fn;
use crate::wait::{Cancellable, Key, Locked, Sleeper, WaitList, Wakes, block, until_released};

/// The gate's holder is writing, or waiting for the readers to leave.
const WRITER: usize = 1;
/// Readers are queued. Set only under the queue's lock, and only with `WRITER`.
const QUEUED: usize = 2;
/// The rest of the word counts readers.
const READER: usize = 4;

/// Whether a reader may pass a writer that is still waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entry {
    InTurn,
    /// It may, since the writer could be waiting for this very task.
    Recursive,
}

impl Entry {
    #[inline]
    fn may_read(self, state: usize) -> bool {
        state & WRITER == 0 || (self == Self::Recursive && state >= READER)
    }
}

/// The lock inside an `RwLock`, for use with `lock_api`.
pub struct RawRwLock {
    /// Every Acquire on this pairs with the Release of whoever stopped reading or writing before.
    state: AtomicUsize,
    pub(super) gate: RawMutex,
    queue: Locked<Queue>,
}

struct Queue {
    readers: WaitList<()>,
    /// The waiting writer's node, detached among the readers.
    writer: Option<Key>,
}

impl RawRwLock {
    const_fn! {
        pub(crate) fn new() -> Self {
            Self { state: AtomicUsize::new(0), gate: RawMutex::new(), queue: Locked::new(Queue { readers: WaitList::new(), writer: None }) }
        }
    }

    #[inline]
    pub(crate) fn try_read(&self, entry: Entry) -> bool {
        let enter = |state: usize| {
            entry
                .may_read(state)
                .then(|| state.checked_add(READER).expect("too many readers of one `RwLock`"))
        };
        self.state.fetch_update(Acquire, Relaxed, enter).is_ok()
    }

    /// Returns false only if the deadline passed. That is computed only if there is a wait.
    #[inline]
    pub(crate) fn read(&self, entry: Entry, deadline: impl FnOnce() -> Option<Instant>) -> bool {
        self.try_read(entry) || self.read_contended(entry, deadline())
    }

    #[cold]
    fn read_contended(&self, entry: Entry, deadline: Option<Instant>) -> bool {
        loop {
            let queue = self.queue.lock();
            // Relaxed: the queue's lock orders this with the writer that sees the bit.
            if self
                .state
                .fetch_update(Relaxed, Relaxed, |state| {
                    (!entry.may_read(state)).then_some(state | QUEUED)
                })
                .is_ok()
            {
                return until_released(
                    &self.queue,
                    queue,
                    |queue| &mut queue.readers,
                    Reason::RwLock,
                    deadline,
                );
            }
            drop(queue);
            if self.try_read(entry) {
                return true;
            }
        }
    }

    #[inline]
    pub(crate) fn stop_reading(&self) {
        if self.state.fetch_sub(READER, Release) & !QUEUED == READER | WRITER {
            self.wake_writer();
        }
    }

    #[cold]
    fn wake_writer(&self) {
        let mut wakes = Wakes::default();
        let mut queue = self.queue.lock();
        if let Some(key) = queue.writer {
            queue.readers.wake(key, &mut wakes);
        }
        drop(queue);
    }

    /// Takes the gate and starts writing.
    #[inline]
    pub(crate) fn write(&self, deadline: Option<Instant>) -> bool {
        self.gate.acquire(Reason::RwLock, || deadline)
            && self.keep_gate_if(self.start_writing(deadline))
    }

    pub(crate) fn try_write(&self) -> bool {
        self.gate.try_acquire() && self.keep_gate_if(self.try_start_writing())
    }

    #[inline]
    fn keep_gate_if(&self, writing: bool) -> bool {
        if !writing {
            self.gate.release(false);
        }
        writing
    }

    /// For the gate's holder.
    #[inline]
    pub(crate) fn try_start_writing(&self) -> bool {
        self.state.compare_exchange(0, WRITER, Acquire, Relaxed).is_ok()
    }

    /// For the gate's holder, who still holds it if the deadline passes.
    #[inline]
    pub(crate) fn start_writing(&self, deadline: Option<Instant>) -> bool {
        self.state.fetch_add(WRITER, Acquire) == 0 || self.outwait_readers(deadline)
    }

    #[cold]
    fn outwait_readers(&self, deadline: Option<Instant>) -> bool {
        let mut queue = self.queue.lock();
        // A loop, because the last reader of an earlier phase may deliver its wake late.
        while self.state.load(Acquire) >= READER {
            let wait = Wait::open();
            let key = queue.readers.push_detached(Sleeper::task(&wait), ());
            queue.writer = Some(key);
            drop(queue);
            let outcome = block(&wait, Reason::RwLock, deadline, Cancellable::No);
            queue = self.queue.lock();
            queue.writer = None;
            queue.readers.remove(key);
            if outcome.is_err() {
                drop(queue);
                self.admit_readers();
                return false;
            }
        }
        true
    }

    /// For the gate's holder, who still holds it afterwards.
    #[inline]
    pub(crate) fn stop_writing(&self) {
        if self.state.compare_exchange(WRITER, 0, Release, Relaxed).is_err() {
            self.admit_readers();
        }
    }

    /// Stops writing and opens the gate.
    #[inline]
    pub(crate) fn unlock_writer(&self, fair: bool) {
        self.stop_writing();
        self.gate.release(fair);
    }

    #[cold]
    fn admit_readers(&self) {
        let mut queue = self.queue.lock();
        // A reader may run, and leave, the moment that it is released, so all are counted first.
        // No writer waits on the surplus, because the gate is still held. With the queue locked too,
        // nobody else changes the flags, so one addition also clears them.
        let counted = queue.readers.len();
        let flags = self.state.load(Relaxed) & (WRITER | QUEUED);
        self.state.fetch_add((counted * READER).wrapping_sub(flags), Release);
        let mut wakes = Wakes::default();
        let admitted = queue.readers.release_all(&mut wakes);
        self.state.fetch_sub((counted - admitted) * READER, Release);
        drop(queue);
    }

    /// Turns the gate, held without writing, into a plain read lock.
    pub(crate) fn trade_gate_for_reading(&self) {
        // Relaxed: the gate orders this with every writer.
        self.state.fetch_add(READER, Relaxed);
        self.gate.release(false);
    }

    pub(crate) fn is_held(&self) -> bool {
        // Relaxed here and below: the answer is stale at once, and guards no data.
        self.state.load(Relaxed) != 0 || self.gate.is_held()
    }

    pub(crate) fn is_being_written(&self) -> bool {
        self.state.load(Relaxed) & !QUEUED == WRITER
    }
}

impl fmt::Debug for RawRwLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawRwLock")
            .field("held", &self.is_held())
            .field("written", &self.is_being_written())
            .finish_non_exhaustive()
    }
}
