//! A processor's timers: a 4-ary heap with at most one entry for each task.
//!
//! Firing only notifies, and a notification is harmless, so an entry is left in place when its task is
//! woken early. A later park with a later deadline then costs one load: the old entry fires first, and
//! the task sets a new one. A read with an idle timeout touches the heap once per timeout, not per read.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::shim::{Mutex, lock};
use crate::task::{Header, Runnable, Task};
use crate::time::{NEVER, Nanos};

/// Four entries fill a cache line.
const ARITY: usize = 4;
/// One call fires at most this many, half a run queue, so that the lock is never held for long.
const BATCH: usize = 128;
/// An emptied heap keeps this much room: one page.
const KEPT_CAPACITY: usize = 256;

/// A timer may be late by this fraction of its length, up to the limit below, so that an idle worker
/// wakes once for many. A wake costs about 10 µs of CPU, and firing a timer a twentieth of that.
const SLACK_FRACTION: Nanos = 2048;
const MOST_SLACK: Nanos = 1 << 18;

/// Rounds `due` up to a time that its neighbours will share.
pub(crate) fn coalesce(due: Nanos, now: Nanos) -> Nanos {
    let slack = (due.saturating_sub(now) / SLACK_FRACTION).clamp(1, MOST_SLACK);
    due.checked_next_multiple_of(1 << slack.ilog2()).unwrap_or(NEVER)
}

/// A task's side of its timer.
pub(crate) struct TimerLink {
    /// When its entry fires, or `NEVER`. Written under the heap's lock, and cleared before the
    /// notification: a task that reads a stale time is about to be notified.
    due: AtomicU64,
    /// The entry's place. Used under the heap's lock.
    index: Cell<u32>,
    /// The processor whose heap last held an entry. Used by the task's runner.
    pub(crate) home: Cell<Option<u16>>,
}

impl Default for TimerLink {
    #[inline]
    fn default() -> Self {
        Self { due: AtomicU64::new(NEVER), index: Cell::new(0), home: Cell::new(None) }
    }
}

impl TimerLink {
    /// Whether the task will be notified by `due` as things stand.
    #[inline]
    pub(crate) fn fires_by(&self, due: Nanos) -> bool {
        self.due.load(Relaxed) <= due
    }
}

#[derive(Clone, Copy)]
struct Entry {
    due: Nanos,
    task: NonNull<Header>,
}

// SAFETY: an entry is used only under its heap's lock, for the fields that the lock guards.
unsafe impl Send for Entry {}

impl Entry {
    fn link(&self) -> &TimerLink {
        // SAFETY: a task takes the lock, to cancel its entry, before it finishes.
        &unsafe { self.task.as_ref() }.timer
    }
}

pub(crate) struct Timers {
    heap: Mutex<Heap>,
    /// The root's time. `SeqCst`, because a worker that falls asleep must see a new timer, or be seen.
    earliest: AtomicU64,
}

impl Default for Timers {
    fn default() -> Self {
        Self { heap: Mutex::new(Heap(Vec::new())), earliest: AtomicU64::new(NEVER) }
    }
}

impl Timers {
    #[inline]
    pub(crate) fn earliest(&self) -> Nanos {
        self.earliest.load(SeqCst)
    }

    fn edit(&self, edit: impl FnOnce(&mut Heap)) {
        let mut heap = lock(&self.heap);
        edit(&mut heap);
        let earliest = heap.0.first().map_or(NEVER, |root| root.due);
        if earliest != self.earliest.load(Relaxed) {
            self.earliest.store(earliest, SeqCst);
        }
        if heap.0.capacity() > KEPT_CAPACITY.max(8 * heap.0.len()) {
            let room = KEPT_CAPACITY.max(2 * heap.0.len());
            heap.0.shrink_to(room);
        }
    }

    /// Sets the task's entry in this heap, or with `NEVER` removes it.
    ///
    /// # Safety
    /// The caller is the task's runner. The task has no entry in another heap, and removes this one
    /// before it finishes, even if it has fired.
    pub(crate) unsafe fn set(&self, task: NonNull<Header>, due: Nanos) {
        let entry = Entry { due, task };
        self.edit(|heap| {
            let link = entry.link();
            if link.due.load(Relaxed) != NEVER {
                heap.remove(link.index.get() as usize);
            }
            link.due.store(due, Relaxed);
            if due != NEVER {
                heap.0.push(entry);
                heap.settle(heap.0.len() - 1, entry);
            }
        });
    }

    /// Notifies a batch of the tasks that are due, and adds those that were parked to `ready`.
    pub(crate) fn fire(&self, now: Nanos, ready: &mut Vec<Runnable>) {
        if self.earliest() > now {
            return;
        }
        self.edit(|heap| {
            for _ in 0..BATCH {
                let Some(&root) = heap.0.first().filter(|root| root.due <= now) else { break };
                heap.remove(0);
                root.link().due.store(NEVER, Relaxed);
                // SAFETY: the task cannot finish while this lock is held.
                ready.extend(unsafe { Task::borrow(root.task) }.rouse());
            }
        });
    }
}

struct Heap(Vec<Entry>);

impl Heap {
    fn remove(&mut self, index: usize) {
        let last = self.0.pop().expect("the heap holds the entry");
        if index < self.0.len() {
            self.settle(index, last);
        }
    }

    /// Puts `entry` where it belongs, starting from the hole at `index`.
    fn settle(&mut self, mut index: usize, entry: Entry) {
        while index > 0 && entry.due < self.0[(index - 1) / ARITY].due {
            index = self.fill(index, (index - 1) / ARITY);
        }
        loop {
            let children = index * ARITY + 1..self.0.len().min((index + 1) * ARITY + 1);
            match children.min_by_key(|&child| self.0[child].due) {
                Some(child) if self.0[child].due < entry.due => index = self.fill(index, child),
                _ => return self.place(index, entry),
            }
        }
    }

    /// Moves the entry at `from` into `hole`, and returns the new hole.
    fn fill(&mut self, hole: usize, from: usize) -> usize {
        self.place(hole, self.0[from]);
        from
    }

    fn place(&mut self, index: usize, entry: Entry) {
        entry.link().index.set(index as u32);
        self.0[index] = entry;
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn coalescing_is_never_early_and_keeps_short_timers_sharp() {
        for (length, most_late) in
            [(0, 0), (100_000, 50), (50_000_000, 25_000), (5_000_000_000, MOST_SLACK)]
        {
            for now in [1, 999_999, 123_456_789] {
                let due = now + length;
                assert!((due..=due + most_late).contains(&coalesce(due, now)));
            }
        }
        assert_eq!(coalesce(NEVER - 1, 0), NEVER);
    }

    #[test]
    fn timers_fire_when_due_and_not_once_removed() {
        let mut random = fastrand::Rng::with_seed(2);
        let timers = Timers::default();
        let mut model: Vec<_> = (0..BATCH).map(|_| (Task::for_thread(), NEVER)).collect();
        for now in 0..5_000 {
            for _ in 0..3 {
                let (task, due) = &mut model[random.usize(..BATCH)];
                *due = if random.u8(..4) == 0 { NEVER } else { now + random.u64(..100) };
                // SAFETY: the records outlive every use of the heap, and there is no other heap.
                unsafe { timers.set(task.as_ptr(), *due) };
            }
            timers.fire(now, &mut Vec::new());
            for (task, due) in &mut model {
                assert_eq!(task.header().state.take_notification(), *due <= now);
                *due = if *due <= now { NEVER } else { *due };
            }
            assert_eq!(Some(timers.earliest()), model.iter().map(|(_, due)| *due).min());
        }
    }
}
