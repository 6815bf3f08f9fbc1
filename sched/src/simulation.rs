//! The scheduler of a test runtime: one worker, a seeded choice of the next task, and a virtual clock.
//!
//! The processor's countdown stays at zero, so every switch comes back to [`serve`]. There is no
//! monitor, and nothing here reads the real time: the schedule depends only on the seed and on what
//! the tasks do.

use std::collections::BTreeMap;
use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::Duration;

use crate::processor::Processor;
use crate::runtime::Runtime;
use crate::shim::{Mutex, lock};
use crate::task::Runnable;
use crate::time::{NEVER, Nanos, millis, nanos};
use crate::worker::{self, Worker};

/// Tasks are taken to be spinning after this many switches in which nothing changes. That is more than
/// the tests of one moment need, and takes a fraction of a second in a debug build.
const SPINNING: u32 = 100_000;
/// The time that those switches are then deemed to have taken: a microsecond each.
const SPIN_TIME: Nanos = 1000 * SPINNING as Nanos;

pub(crate) struct Simulation {
    seed: u64,
    /// The tasks that are left will never run again. `SeqCst`, like the other reasons for ending.
    abandoned: AtomicBool,
    supervisor: OnceLock<Thread>,
    /// The wakers of futures that await a timer, by when they are due.
    reminders: Mutex<BTreeMap<Nanos, Vec<Waker>>>,
}

/// How far a test runtime has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Times that a task was started or resumed.
    pub switches: u64,
    /// There are tasks, and only something outside can wake one.
    pub is_blocked: bool,
}

impl Simulation {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            seed,
            abandoned: AtomicBool::new(false),
            supervisor: OnceLock::new(),
            reminders: Mutex::default(),
        }
    }

    /// In place of the monitor: waits until the runtime has been closed and drained, or abandoned.
    pub(crate) fn supervise(&self, runtime: &Runtime) {
        self.supervisor.get_or_init(thread::current);
        while !runtime.is_over() {
            if self.abandoned.load(SeqCst) {
                // The tasks that are left point to it, and can still be woken.
                return mem::forget(runtime.share());
            }
            thread::park();
        }
    }

    pub(crate) fn summon(&self) {
        self.supervisor.wait().unpark();
    }

    /// When the next timer or reminder is due.
    fn earliest(&self, runtime: &Runtime) -> Nanos {
        let reminder = lock(&self.reminders).first_key_value().map_or(NEVER, |(&due, _)| due);
        runtime.earliest_timer().min(reminder)
    }

    fn remind(&self, now: Nanos) {
        let due = lock(&self.reminders).remove(&now);
        due.into_iter().flatten().for_each(worker::wake);
    }
}

/// In a task of a test runtime, has `waker` woken once `after` has passed on the virtual clock.
/// Anywhere else it does nothing, and returns false.
pub fn remind_virtually(after: Duration, waker: &Waker) -> bool {
    let remind = |runtime: &Runtime| {
        let (simulation, waker) = (runtime.simulation.as_ref()?, waker.clone());
        let due = runtime.clock.now().saturating_add(nanos(after));
        lock(&simulation.reminders).entry(due).or_default().push(waker);
        Some(())
    };
    crate::with_runtime(|runtime| runtime.and_then(remind).is_some())
}

impl Runtime {
    /// For the thread that waits for a test runtime.
    pub fn progress(&self) -> Progress {
        Progress {
            switches: self.processor(0).pulse.switches.get(),
            is_blocked: self.idle.census().sleepers() > 0
                && !self.has_work()
                && self.task_count() > 0,
        }
    }

    /// Ends a test runtime's threads, and leaks the tasks that are left.
    pub fn abandon(&self) {
        if let Some(simulation) = &self.simulation {
            simulation.abandoned.store(true, SeqCst);
            simulation.summon();
        }
    }
}

/// Runs tasks on `processor` until the runtime stops, and returns it.
pub(crate) fn serve(
    worker: &Worker,
    simulation: &Simulation,
    mut processor: Box<Processor>,
) -> Option<Box<Processor>> {
    let runtime = &*worker.runtime;
    processor.random.seed(simulation.seed);
    processor.request_upkeep();
    worker.enter().processor = Some(processor);
    let (mut ready, mut spins, mut drain) = (Vec::new(), 0, Drain::default());
    while !runtime.workers.has_surplus() {
        if runtime.driver.has_sources() {
            runtime.poll(&mut ready);
        }
        let (now, earliest) = (runtime.clock.now(), simulation.earliest(runtime));
        if earliest <= now {
            runtime.fire_timers(now, &mut ready);
            simulation.remind(now);
            continue;
        }
        if runtime.is_closing() && drain.is_hopeless(runtime.task_count()) {
            runtime.abandon();
        }
        let is_abandoned = simulation.abandoned.load(SeqCst);
        if !is_abandoned && run_one(worker, &mut ready) {
            spins += 1;
            if spins == SPINNING {
                spins = 0;
                runtime
                    .clock
                    .advance_to(simulation.earliest(runtime).min(now.saturating_add(SPIN_TIME)));
            }
        } else if !is_abandoned && earliest != NEVER {
            spins = 0;
            runtime.clock.advance_to(earliest);
        } else {
            sleep(runtime, simulation, &mut ready);
        }
    }
    worker.enter().processor.take()
}

/// Runs one of the runnable tasks, which all wait in the global queue. False if there is none.
fn run_one(worker: &Worker, ready: &mut Vec<Runnable>) -> bool {
    let runtime = &*worker.runtime;
    let mut core = worker.enter();
    let processor = core.processor.as_mut().expect("a test runtime has no hand-off");
    processor.public.pulse.millis.store(millis(runtime.clock.now()), Relaxed);
    let task = runtime.global.edit(|tasks| {
        tasks.extend(ready.drain(..));
        (!tasks.is_empty())
            .then(|| tasks.swap_remove_back(processor.random.usize(..tasks.len())))?
    });
    let Some(task) = task else { return false };
    let mut core = worker.dispatch(core, task);
    core.processor.as_mut().expect("a test runtime has no hand-off").evacuate(&runtime.global);
    true
}

/// Waits in the driver for something from outside.
fn sleep(runtime: &Runtime, simulation: &Simulation, ready: &mut Vec<Runnable>) {
    simulation.summon();
    runtime.idle.start_searching();
    runtime.idle.fall_asleep();
    let has_work = match simulation.abandoned.load(SeqCst) {
        true => runtime.workers.has_surplus(),
        false => runtime.has_work(),
    };
    if !has_work {
        crate::schedule::collect(runtime, ready, || runtime.driver.poll(true));
    }
    runtime.idle.wake_up();
    runtime.idle.stop_searching();
}

/// Watches a closed runtime's tasks end. In virtual time, one that sleeps in a loop would never let up.
#[derive(Default)]
struct Drain {
    fewest: Option<usize>,
    rounds: u32,
}

impl Drain {
    fn is_hopeless(&mut self, tasks: usize) -> bool {
        if self.fewest.is_none_or(|fewest| tasks < fewest) {
            *self = Self { fewest: Some(tasks), rounds: 0 };
        }
        self.rounds = self.rounds.saturating_add(1);
        self.rounds as usize > SPINNING as usize + tasks
    }
}
