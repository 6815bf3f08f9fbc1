//! The monitor: the one thread that watches the workers, and starts new ones.
//!
//! Each tick it looks for a processor whose task has not changed since the last. If that task is asleep
//! in the kernel or has had its share of CPU time, and other work is waiting, the processor goes to
//! another worker. The monitor sleeps, with no timeout, while there is nothing to watch.

mod probe;
mod stall;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

pub(crate) use self::probe::Probe;
use self::stall::Stalls;
pub use self::stall::{Stall, StallCause};
use crate::cold::Cold;
use crate::processor::{Counter, Public};
use crate::runtime::Runtime;
use crate::shim::lock;
use crate::time::{NEVER, Nanos, millis};
use crate::worker::{Credit, Worker};

/// Two ticks find a blocked task, which must cost the others under 5 ms. A tick costs 10 to 20 µs.
const TICK: Nanos = 1_600_000;
/// Blocking calls come in crowds, so after a hand-off the ticks start from here and double.
const SHORTEST_TICK: Nanos = 100_000;
/// The CPU time that a task may use, once noticed, while others wait. Each round of tasks that have
/// overrun and are still running adds as much again, which bounds the threads that long jobs take.
const SLICE: Nanos = 2_800_000;
/// A task that holds its worker this long loses its processor even if nothing waits, and is reported.
const STALL: Nanos = 20_000_000;
/// Free memory is offered back to the OS this often.
const TIDY_PERIOD: Nanos = 1_000_000_000;

/// The side of the monitor that others use.
#[derive(Default)]
pub(crate) struct MonitorLink {
    thread: OnceLock<Thread>,
    /// Set before the monitor's last look at `Idle`, and read after a worker's change to it.
    dormant: AtomicBool,
    pub(crate) credit: Credit,
    pub(crate) hand_offs: AtomicU64,
    pub(crate) stalls: Counter,
}

impl MonitorLink {
    /// Has the monitor watch again, if it had stopped.
    #[inline]
    pub(crate) fn wake(&self) {
        if self.dormant.load(SeqCst) && self.dormant.swap(false, SeqCst) {
            self.thread.wait().unpark();
        }
    }

    /// Has the monitor tick at once.
    pub(crate) fn summon(&self) {
        self.thread.wait().unpark();
    }
}

/// What the monitor remembers of a processor.
#[derive(Clone, Copy, Default)]
struct Sighting {
    switches: u64,
    /// When that count was first seen.
    since: Nanos,
    /// The worker's CPU time when the task was first found to be holding it, and at the last look.
    cpu_time: Option<(Nanos, Nanos)>,
}

pub(crate) struct Monitor<'r> {
    runtime: &'r Runtime,
    sightings: Vec<Sighting>,
    stalls: Stalls,
    cold: Cold,
    tick: Nanos,
    next_tidy: Nanos,
}

impl<'r> Monitor<'r> {
    /// Watches `runtime` until it has been closed and its last task has ended.
    pub(crate) fn run(runtime: &'r Runtime) {
        runtime.monitor.thread.get_or_init(thread::current);
        let (stalls, cold) = (Stalls::new(runtime), Cold::new());
        let mut monitor =
            Self { runtime, sightings: Vec::new(), stalls, cold, tick: TICK, next_tidy: NEVER };
        while !runtime.is_over() {
            monitor.step();
        }
    }

    fn step(&mut self) {
        let runtime = self.runtime;
        let now = runtime.clock.now();
        self.tick = TICK.min(self.tick * 2);
        self.sightings.resize(runtime.processor_count(), Sighting::default());
        let mut is_active = false;
        for public in runtime.processors().take(self.sightings.len()) {
            is_active |= self.watch(public, now);
        }
        let next_report = self.stalls.review(runtime, now);
        runtime.placement.review(runtime.procs(), self.stalls.overrunning());
        // If no thread can be started, work queues; the next tick tries again.
        is_active |= !matches!(runtime.workers.staff(runtime), Ok(0));

        if is_active {
            self.next_tidy = self.next_tidy.min(now + TIDY_PERIOD);
        }
        if now >= self.next_tidy {
            self.next_tidy = if runtime.tidy() { now + TIDY_PERIOD } else { NEVER };
        }
        let next_errand =
            next_report.min(self.next_tidy).min(self.cold.tend(runtime, now, is_active));
        if is_active || !self.lie_dormant(next_errand) {
            thread::park_timeout(Duration::from_nanos(self.tick));
        }
    }

    /// Sleeps until a worker wakes, or `until`. False if one is awake already.
    fn lie_dormant(&self, until: Nanos) -> bool {
        let runtime = self.runtime;
        runtime.monitor.dormant.store(true, SeqCst);
        let all_asleep = runtime.idle.census().sleepers() >= runtime.procs();
        // After the census: a task that ended before its worker fell asleep is then counted out.
        let is_over = runtime.is_over();
        let is_idle = all_asleep && !runtime.workers.has_surplus() && !is_over;
        match until {
            _ if !is_idle => {}
            NEVER => thread::park(),
            _ => thread::park_timeout(Duration::from_nanos(
                until.saturating_sub(runtime.clock.now()),
            )),
        }
        runtime.monitor.dormant.store(false, SeqCst);
        is_idle || is_over
    }

    /// Returns whether the processor has done anything since the last tick.
    fn watch(&mut self, public: &Public, now: Nanos) -> bool {
        let (pulse, sighting) = (&public.pulse, &mut self.sightings[usize::from(public.index)]);
        pulse.millis.store(millis(now), Relaxed);
        pulse.countdown.store(0, Relaxed);
        let switches = pulse.switches.get();
        let has_switched = switches != sighting.switches;
        if has_switched {
            *sighting = Sighting { switches, since: now, cpu_time: None };
        }
        let holder = pulse.in_task.load(Relaxed).then(|| lock(&public.holder).clone()).flatten();
        // A call in `blocking` is looked at on first sight: those shorter than a tick add up too.
        let is_suspect = |worker: &Arc<Worker>| !has_switched || worker.in_blocking.load(Relaxed);
        let Some(worker) = holder.filter(is_suspect) else { return has_switched };

        let is_awaited = self.is_awaited(public, now);
        let sighting = &mut self.sightings[usize::from(public.index)];
        let is_stalled = now - sighting.since >= STALL;
        if is_awaited || is_stalled {
            let used = worker.probe.cpu_time();
            let (first, last) = sighting.cpu_time.unwrap_or((used, used));
            let is_first_look = sighting.cpu_time.replace((first, used)).is_none();
            // Asking costs 15 µs, so a thread that has clearly been running is taken at its word.
            let is_blocked = used.saturating_sub(last) < self.tick / 8
                && worker.probe.is_asleep().unwrap_or(!is_first_look && used == last);
            let rounds = 1 + self.stalls.overrunning() / self.runtime.procs().max(1);
            let has_overrun = used.saturating_sub(first) >= SLICE * rounds as Nanos;
            if is_blocked || has_overrun || !is_awaited {
                let cause = if is_blocked { StallCause::Blocked } else { StallCause::Spinning };
                let sighting = *sighting;
                self.hand_off(public, worker, sighting, cause, is_awaited);
            }
        }
        true
    }

    /// Whether there is work that only a hand-off of this processor would get done.
    fn is_awaited(&self, public: &Public, now: Nanos) -> bool {
        let runtime = self.runtime;
        let census = runtime.idle.census();
        if census.sleepers() + census.searchers() > 0 {
            return false;
        }
        if runtime.driver.has_sources() {
            let mut ready = Vec::new();
            runtime.poll(&mut ready);
            runtime.global.edit(|tasks| tasks.extend(ready));
            if runtime.global.len() > 0 {
                runtime.wake_worker();
            }
        }
        public.has_work() || runtime.global.len() > 0 || runtime.earliest_timer() <= now
    }

    fn hand_off(
        &mut self,
        public: &Public,
        worker: Arc<Worker>,
        sighting: Sighting,
        cause: StallCause,
        is_awaited: bool,
    ) {
        let runtime = self.runtime;
        if !runtime.workers.can_staff_one_more() {
            return;
        }
        let mut core = worker.core.visit();
        // The visit has acquired all that the worker wrote, so this count is exact.
        let is_unchanged = public.pulse.switches.get() == sighting.switches;
        let Some(task) = core.current.as_ref().filter(|_| is_unchanged) else { return };
        let (task, lane) = (task.task(), task.context.lane().cloned());
        let is_held = core.processor.as_ref().is_some_and(|held| held.public.index == public.index);
        let Some(processor) = is_held.then(|| worker.give_up(&mut core)).flatten() else { return };
        let returns = worker.returns.get();
        drop(core);

        runtime.workers.vacate(processor);
        if cause == StallCause::Blocked {
            self.tick = SHORTEST_TICK;
            if is_awaited && worker.in_blocking.load(Relaxed) {
                runtime.monitor.credit.earn();
            }
        }
        let since = sighting.since;
        self.stalls.add(stall::Detached {
            worker,
            returns,
            task,
            lane,
            since,
            cpu_time: sighting.cpu_time.map_or(0, |(_, last)| last),
            cause,
            is_awaited,
            reports: 0,
        });
    }
}
