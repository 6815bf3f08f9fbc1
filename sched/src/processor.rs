//! A processor: the right to run tasks, and the policy for which runs next.
//!
//! Tasks take *turns* in first-in, first-out order. Within a turn a task may pass the CPU on, to the
//! task that it last woke or to its newest child, which keeps caches warm and walks a tree of spawns
//! depth first, with few stacks alive. A turn, hand-overs included, ends when its slice is spent.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::{iter, mem};

use crossbeam_utils::CachePadded;
use greenlane_stack::Stack;

use crate::lanes::{Batch, SpareLanes};
use crate::queue::{CAPACITY, LocalQueue, LockedQueue, Stealer};
use crate::runtime::Registry;
use crate::shim::Mutex;
use crate::task::{Runnable, TaskIds};
use crate::time::Nanos;
use crate::timers::Timers;
use crate::worker::Worker;

/// How long one turn may last: long enough for a subtree of some thousand short tasks to finish.
const SLICE: Nanos = 500_000;
/// Upkeep costs about 60 ns. The number of switches between rounds adapts so that one comes within
/// this range of nanoseconds, which is how late a busy processor's timers are.
const UPKEEP_PERIOD: std::ops::Range<Nanos> = 15_000..60_000;
const MOST_SWITCHES_PER_UPKEEP: u32 = 256;
const HALF: usize = CAPACITY / 2;

/// A statistic with one writer at a time, which therefore needs no atomic addition.
#[derive(Default)]
pub(crate) struct Counter(pub(crate) AtomicU64);

impl Counter {
    /// `Release`, so that whoever counts a task as finished also counts it as spawned.
    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed) + amount, Release);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(std::sync::atomic::Ordering::Acquire)
    }
}

/// What the holder writes on every switch. Others read it for hints only.
#[derive(Default)]
pub(crate) struct Pulse {
    pub(crate) switches: Counter,
    /// Whether the holder is in a task, as opposed to the scheduler's own context.
    pub(crate) in_task: AtomicBool,
    /// Switches left until upkeep. The monitor zeroes it, so that long tasks cannot put upkeep off.
    pub(crate) countdown: AtomicU32,
    /// The time in milliseconds, as of the last upkeep or monitor tick.
    pub(crate) millis: AtomicU32,
    pub(crate) spawned: Counter,
    pub(crate) finished: Counter,
    pub(crate) gone: Counter,
    pub(crate) steals: Counter,
    /// Times that a task here had to spin for a lock held on another processor.
    pub(crate) collisions: Counter,
}

/// The side of a processor that any thread may use.
pub(crate) struct Public {
    pub(crate) index: u16,
    pub(crate) queue: Stealer<Runnable>,
    /// What overflows `queue`. It stays with the processor, whose caches hold those tasks.
    pub(crate) backlog: CachePadded<LockedQueue>,
    pub(crate) pulse: CachePadded<Pulse>,
    pub(crate) timers: CachePadded<Timers>,
    pub(crate) registry: CachePadded<Registry>,
    pub(crate) spare_lanes: CachePadded<SpareLanes>,
    pub(crate) holder: Mutex<Option<Arc<Worker>>>,
    pub(crate) trace: CachePadded<Mutex<crate::diagnostics::Row>>,
}

impl Public {
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !self.queue.is_empty() || self.backlog.len() > 0
    }
}

/// The side of a processor that belongs to the worker that holds it.
#[repr(align(128))]
pub(crate) struct Processor {
    pub(crate) public: Arc<Public>,
    pub(crate) queue: LocalQueue<Runnable>,
    /// How many tasks at the back of the queue were spawned in this turn.
    children: u32,
    turns: u32,
    pub(crate) ids: TaskIds,
    pub(crate) random: fastrand::Rng,
    /// Free stacks of the runtime's default size, hottest last.
    pub(crate) stacks: Vec<Stack>,
    pub(crate) batch: Batch,
    switches_per_upkeep: u32,
    last_upkeep: Nanos,
    /// The turn that was last seen running, and when it was first seen.
    slice: (u32, Nanos),
    /// Switches that urgent tasks may spend, two each, and the count of switches when last topped up.
    credit: usize,
    credited: u64,
    /// The turn and the time of the last exchange with the backlog.
    exchanged: (u32, Nanos),
}

impl Processor {
    pub(crate) fn new(index: u16) -> Box<Self> {
        let (queue, stealer) = LocalQueue::new();
        let public = Arc::new(Public {
            index,
            queue: stealer,
            backlog: CachePadded::default(),
            pulse: CachePadded::default(),
            timers: CachePadded::default(),
            registry: CachePadded::default(),
            spare_lanes: CachePadded::default(),
            holder: Mutex::default(),
            trace: CachePadded::default(),
        });
        Box::new(Self {
            public,
            queue,
            children: 0,
            turns: 0,
            ids: TaskIds::default(),
            random: fastrand::Rng::new(),
            stacks: Vec::new(),
            batch: Batch::default(),
            switches_per_upkeep: 1,
            last_upkeep: 0,
            slice: (0, 0),
            credit: CAPACITY,
            credited: 0,
            exchanged: (0, 0),
        })
    }

    /// Queues `task` for a turn of its own.
    #[inline]
    pub(crate) fn push_last(&mut self, task: Runnable) {
        self.children = 0;
        self.push(task);
    }

    #[inline]
    pub(crate) fn push_child(&mut self, task: Runnable) {
        self.children = self.children.saturating_add(1);
        self.push(task);
    }

    /// Queues `urgent` tasks ahead of the others. They may have every other switch and no more, so
    /// neither kind can starve the other; the rest go last.
    pub(crate) fn push_first(&mut self, urgent: &mut Vec<Runnable>) {
        let switches = self.public.pulse.switches.get();
        let earned = switches - mem::replace(&mut self.credited, switches);
        self.credit = CAPACITY.min(self.credit + earned as usize);
        let ahead = urgent.len().min(self.credit / 2);
        self.credit -= 2 * ahead;
        urgent.drain(ahead..).for_each(|task| self.push_last(task));
        if self.queue.room() < ahead {
            self.public.backlog.edit(|tasks| self.queue.truncate(HALF, tasks));
        }
        for task in urgent.drain(..).rev() {
            self.queue.push_front(task).unwrap_or_else(|task| self.push_last(task));
        }
    }

    /// Has `task` run as soon as the current one stops.
    #[inline]
    pub(crate) fn push_next(&mut self, task: Runnable) {
        if let Some(displaced) = self.queue.replace_next(task) {
            self.push_last(displaced);
        }
    }

    #[inline]
    fn push(&mut self, task: Runnable) {
        if let Err(task) = self.queue.push_back(task) {
            self.overflow(task);
        }
    }

    /// Moves the newer half out. Tasks from the backlog arrive in the older half, so none is sent
    /// back before it has run.
    #[cold]
    fn overflow(&mut self, task: Runnable) {
        self.children = 0;
        self.public.backlog.edit(|tasks| {
            self.queue.truncate(HALF, tasks);
            tasks.push_back(task);
        });
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<Runnable> {
        self.queue.take_next().or_else(|| self.pop_from_ring())
    }

    #[inline]
    fn pop_from_ring(&mut self) -> Option<Runnable> {
        if self.children > 0 {
            let child = self.queue.pop_back();
            self.children = if child.is_some() { self.children - 1 } else { 0 };
            return child;
        }
        self.turns = self.turns.wrapping_add(1);
        self.queue.pop_front()
    }

    /// Ends the turn of `yielder`, which is still running: queues it, and takes the task whose turn it
    /// is. Does neither if upkeep is due, or the next task is not at the front of the ring.
    ///
    /// # Safety
    /// As for [`LocalQueue::rotate`].
    #[inline(always)]
    pub(crate) unsafe fn rotate(&mut self, yielder: &Runnable) -> Option<Runnable> {
        let countdown = &self.public.pulse.countdown;
        let left = countdown.load(Relaxed).checked_sub(1)?;
        // SAFETY: the caller's promise.
        let next = unsafe { self.queue.rotate(yielder.header().cast()) }?;
        countdown.store(left, Relaxed);
        self.turns = self.turns.wrapping_add(1);
        self.end_turn();
        Some(next)
    }

    /// Gives up the turn: children wait for turns of their own.
    #[inline]
    pub(crate) fn end_turn(&mut self) {
        self.children = 0;
    }

    /// As `end_turn`, and the task in run-next waits too.
    pub(crate) fn preempt_turn(&mut self) {
        self.end_turn();
        if let Some(task) = self.queue.take_next() {
            self.push_last(task);
        }
    }

    /// Counts one switch towards upkeep. False if upkeep is due instead.
    #[inline]
    pub(crate) fn count_down(&self) -> bool {
        let countdown = &self.public.pulse.countdown;
        countdown.load(Relaxed).checked_sub(1).map(|left| countdown.store(left, Relaxed)).is_some()
    }

    #[inline]
    pub(crate) fn request_upkeep(&self) {
        self.public.pulse.countdown.store(0, Relaxed);
    }

    /// Sets the next upkeep, going by how long the switches since the last one took.
    pub(crate) fn plan_upkeep(&mut self, now: Nanos) {
        let elapsed = now.saturating_sub(self.last_upkeep);
        if elapsed < UPKEEP_PERIOD.start {
            self.switches_per_upkeep = MOST_SWITCHES_PER_UPKEEP.min(self.switches_per_upkeep * 2);
        } else if elapsed > UPKEEP_PERIOD.end {
            self.switches_per_upkeep = self.switches_per_upkeep.div_ceil(4);
        }
        self.start_period(now);
    }

    /// Starts the count towards upkeep afresh, as after a sleep.
    pub(crate) fn start_period(&mut self, now: Nanos) {
        self.last_upkeep = now;
        self.public.pulse.countdown.store(self.switches_per_upkeep, Relaxed);
        self.public.pulse.millis.store(crate::time::millis(now), Relaxed);
    }

    pub(crate) fn slice_is_spent(&mut self, now: Nanos) -> bool {
        if self.slice.0 != self.turns {
            self.slice = (self.turns, now);
        }
        now.saturating_sub(self.slice.1) > SLICE
    }

    /// Restocks an empty queue.
    pub(crate) fn refill(&mut self, global: &LockedQueue, procs: usize) {
        if self.public.backlog.len() > 0 {
            self.take_backlog(HALF);
        } else {
            self.take_global(global, procs);
        }
    }

    /// Keeps the queues moving while this one never empties. It takes as many from the backlog as have
    /// had turns, and sends the newest there to make room, so that the two act as one.
    pub(crate) fn exchange(&mut self, global: &LockedQueue, procs: usize, now: Nanos) {
        if self.children > 0 && now.saturating_sub(self.exchanged.1) < SLICE {
            return;
        }
        let turns = self.turns.wrapping_sub(self.exchanged.0) as usize;
        self.exchanged = (self.turns, now);
        if self.public.backlog.len() > 0 && turns > 0 {
            self.take_backlog(turns.min(HALF));
        }
        self.take_global(global, procs);
    }

    fn take_backlog(&mut self, most: usize) {
        self.end_turn();
        self.public.backlog.edit(|tasks| {
            let count = most.min(tasks.len());
            self.queue.truncate(HALF - count, tasks);
            self.queue.fill(iter::from_fn(|| tasks.pop_front()).take(count));
        });
    }

    /// Takes this processor's share of the global queue.
    fn take_global(&mut self, global: &LockedQueue, procs: usize) {
        if global.len() > 0 {
            global.edit(|tasks| {
                let share = tasks.len().div_ceil(procs.max(1)).min(HALF);
                tasks.drain(..share).for_each(|task| self.push_last(task));
            });
        }
    }

    /// Leaves nothing queued here.
    pub(crate) fn evacuate(&mut self, global: &LockedQueue) {
        self.preempt_turn();
        global.edit(|tasks| {
            self.queue.truncate(0, tasks);
            self.public.backlog.edit(|backlog| tasks.append(backlog));
        });
    }
}
