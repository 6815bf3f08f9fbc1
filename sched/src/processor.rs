//! A processor: the right to run tasks, and the policy for which runs next.
//!
//! Tasks take *turns* in first-in, first-out order. Within a turn a task may pass the CPU on, to the
//! task that it last woke or to its newest child, which keeps caches warm and walks a tree of spawns
//! depth first, with few stacks alive. A turn, hand-overs included, ends when its slice is spent.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crossbeam_utils::CachePadded;
use greenlane_stack::Stack;

use crate::lanes::{Batch, SpareLanes};
use crate::queue::{CAPACITY, GlobalQueue, LocalQueue, Stealer};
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
    pub(crate) steals: Counter,
}

/// The side of a processor that any thread may use.
pub(crate) struct Public {
    pub(crate) index: u16,
    pub(crate) queue: Stealer<Runnable>,
    pub(crate) pulse: CachePadded<Pulse>,
    pub(crate) timers: CachePadded<Timers>,
    pub(crate) registry: CachePadded<Registry>,
    pub(crate) spare_lanes: CachePadded<SpareLanes>,
    pub(crate) holder: Mutex<Option<Arc<Worker>>>,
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
    /// The turn and the time of the last exchange with the global queue.
    exchanged: (u32, Nanos),
}

impl Processor {
    pub(crate) fn new(index: u16) -> Box<Self> {
        let (queue, stealer) = LocalQueue::new();
        let public = Arc::new(Public {
            index,
            queue: stealer,
            pulse: CachePadded::default(),
            timers: CachePadded::default(),
            registry: CachePadded::default(),
            spare_lanes: CachePadded::default(),
            holder: Mutex::default(),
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
            exchanged: (0, 0),
        })
    }

    /// Queues `task` for a turn of its own.
    #[inline]
    pub(crate) fn push_last(&mut self, task: Runnable, global: &GlobalQueue) {
        self.children = 0;
        self.push(task, global);
    }

    #[inline]
    pub(crate) fn push_child(&mut self, task: Runnable, global: &GlobalQueue) {
        self.children = self.children.saturating_add(1);
        self.push(task, global);
    }

    /// Has `task` run as soon as the current one stops.
    #[inline]
    pub(crate) fn push_next(&mut self, task: Runnable, global: &GlobalQueue) {
        if let Some(displaced) = self.queue.replace_next(task) {
            self.push_last(displaced, global);
        }
    }

    #[inline]
    fn push(&mut self, task: Runnable, global: &GlobalQueue) {
        if let Err(task) = self.queue.push_back(task) {
            self.overflow(task, global);
        }
    }

    /// Moves the newer half out. Tasks from the global queue arrive in the older half, so none is
    /// sent back before it has run.
    #[cold]
    fn overflow(&mut self, task: Runnable, global: &GlobalQueue) {
        self.children = 0;
        global.edit(|tasks| {
            self.queue.truncate(HALF, tasks);
            tasks.push_back(task);
        });
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Runnable> {
        if let Some(task) = self.queue.take_next() {
            return Some(task);
        }
        if self.children > 0 {
            let child = self.queue.pop_back();
            self.children = if child.is_some() { self.children - 1 } else { 0 };
            return child;
        }
        self.turns = self.turns.wrapping_add(1);
        self.queue.pop_front()
    }

    /// Gives up the turn: children wait for turns of their own.
    #[inline]
    pub(crate) fn end_turn(&mut self) {
        self.children = 0;
    }

    /// As `end_turn`, and the task in run-next waits too.
    pub(crate) fn preempt_turn(&mut self, global: &GlobalQueue) {
        self.end_turn();
        if let Some(task) = self.queue.take_next() {
            self.push_last(task, global);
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

    /// Takes this processor's share of the global queue into its own, which is empty.
    pub(crate) fn refill(&mut self, global: &GlobalQueue, procs: usize) {
        if global.len() > 0 {
            self.take_global(global, |waiting| waiting.div_ceil(procs));
        }
    }

    /// Keeps the two queues moving as one while this one never empties: takes as many from the global
    /// queue as have had turns here, and sends the newest there to make room.
    pub(crate) fn exchange(&mut self, global: &GlobalQueue, now: Nanos) {
        let turns = self.turns.wrapping_sub(self.exchanged.0) as usize;
        let mid_tree = self.children > 0 && now.saturating_sub(self.exchanged.1) < SLICE;
        if global.len() > 0 && turns > 0 && !mid_tree {
            self.exchanged = (self.turns, now);
            self.take_global(global, |_| turns);
        }
    }

    fn take_global(&mut self, global: &GlobalQueue, wanted: impl FnOnce(usize) -> usize) {
        self.end_turn();
        global.edit(|tasks| {
            let count = wanted(tasks.len()).min(tasks.len()).min(HALF);
            self.queue.truncate(HALF - count, tasks);
            self.queue.fill(std::iter::from_fn(|| tasks.pop_front()).take(count));
        });
    }

    /// Leaves nothing queued here.
    pub(crate) fn evacuate(&mut self, global: &GlobalQueue) {
        self.preempt_turn(global);
        global.edit(|tasks| self.queue.truncate(0, tasks));
    }
}
