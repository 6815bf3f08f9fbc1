//! The worker's own context: upkeep while its processor is busy, and the search for work when it is not.

use std::time::Duration;

use super::{Core, Worker};
use crate::biased::Entered;
use crate::processor::Processor;
use crate::runtime::Runtime;
use crate::task::Runnable;
use crate::time::Nanos;

/// A busy processor polls for I/O this often. A poll that finds nothing costs about 0.5 µs.
const POLL_PERIOD: Nanos = 200_000;
/// A busy processor fires another's timers once they are this late.
const OVERDUE: Nanos = 200_000;
/// The pause between looks at other processors. Each look costs a busy one a cache miss or two.
const PROBE_PERIOD: Nanos = 3_000;
/// Looks before sleeping. Together they take about as long as waking a sleeper would.
const PROBES: u32 = 8;
/// A queue up to this long is left alone while its owner is switching quickly: the owner will get to
/// it before a thief would, and tasks that talk to each other stay on one core.
const SHORT_QUEUE: usize = 8;
/// A lone searcher that keeps seeing such work naps this long. It still counts as searching, which
/// saves the busy processor a system call for each wake.
const NAP: Duration = Duration::from_micros(50);

/// Runs tasks on `processor`. Returns it if the runtime no longer needs it, and `None` if it was taken.
pub(super) fn serve(worker: &Worker, processor: Box<Processor>) -> Option<Box<Processor>> {
    let runtime = &*worker.runtime;
    let mut search = Search {
        worker,
        runtime,
        ready: Vec::new(),
        seen: Vec::new(),
        last_poll: 0,
        last_steal: 0,
        neighbour: 0,
    };
    let mut core = worker.enter();
    processor.request_upkeep();
    core.processor = Some(processor);
    loop {
        core.processor.as_ref()?;
        let mut task = core.handed.take();
        if task.is_none() {
            if runtime.workers.has_surplus() {
                core.held().evacuate(&runtime.global);
                return core.processor.take();
            }
            if !core.held().count_down() {
                core = search.upkeep(core);
            }
            let processor = core.held();
            task = processor.pop().or_else(|| {
                processor.refill(&runtime.global, runtime.procs());
                processor.pop()
            });
        }
        let Some(task) = task else {
            core = search.find_work(core);
            continue;
        };
        // Nothing that was queued from this context has woken anyone yet.
        let census = runtime.idle.census();
        if census.sleepers() > 0 && census.searchers() == 0 && runtime.has_work() {
            runtime.wake_worker();
        }
        core = worker.dispatch(core, task);
    }
}

struct Search<'w> {
    worker: &'w Worker,
    runtime: &'w Runtime,
    /// Tasks woken by timers and polls, on their way to the queue.
    ready: Vec<Runnable>,
    /// Each processor's count of switches at the last look.
    seen: Vec<u64>,
    last_poll: Nanos,
    last_steal: Nanos,
    /// Whose timers the next upkeep checks.
    neighbour: usize,
}

/// What a look at the other processors came to.
#[derive(PartialEq)]
enum Look {
    Stole,
    /// There is work, which its owner is about to do.
    Declined,
    Nothing,
}

impl<'w> Search<'w> {
    /// What a processor must do regularly however busy it is: timers, I/O and the global queue.
    fn upkeep(&mut self, mut core: Entered<'w, Core>) -> Entered<'w, Core> {
        let runtime = self.runtime;
        let now = runtime.clock.now();
        if now.saturating_sub(self.last_poll) > POLL_PERIOD
            && !runtime.idle.census().anyone_asleep()
        {
            core = self.poll(core, now);
        }
        let processor = core.held();
        processor.plan_upkeep(now);
        processor.public.timers.fire(now, &mut self.ready);
        self.neighbour = (self.neighbour + 1) % runtime.processor_count();
        let neighbour = runtime.processor(self.neighbour as u16);
        neighbour.timers.fire(now.saturating_sub(OVERDUE), &mut self.ready);
        if processor.slice_is_spent(now) || !self.ready.is_empty() {
            processor.preempt_turn(&runtime.global);
        }
        processor.exchange(&runtime.global, now);
        self.queue_ready(processor);
        core
    }

    fn queue_ready(&mut self, processor: &mut Processor) {
        for task in self.ready.drain(..) {
            processor.push_last(task, &self.runtime.global);
        }
    }

    /// Polls without blocking. Wakers are anyone's code, so the core is left meanwhile.
    fn poll(&mut self, mut core: Entered<'w, Core>, now: Nanos) -> Entered<'w, Core> {
        self.last_poll = now;
        if self.runtime.driver.has_sources() {
            drop(core);
            self.runtime.poll(&mut self.ready);
            core = self.worker.enter();
        }
        core
    }

    /// Returns when the processor's queue has work, or the runtime has a processor too many.
    fn find_work(&mut self, mut core: Entered<'w, Core>) -> Entered<'w, Core> {
        let runtime = self.runtime;
        runtime.idle.start_searching();
        let (mut probes, mut declined) = (0, false);
        let now = loop {
            let now = runtime.clock.now();
            let processor = core.held();
            runtime.fire_timers(now, &mut self.ready);
            self.queue_ready(processor);
            if processor.public.queue.is_empty() {
                processor.refill(&runtime.global, runtime.procs());
            }
            if !processor.public.queue.is_empty() || runtime.workers.has_surplus() {
                break now;
            }
            match self.steal(processor, now, probes == PROBES) {
                Look::Stole => break now,
                look => declined |= look == Look::Declined,
            }

            let searchers = runtime.idle.census().searchers();
            let others_at_work = runtime.busy_processors();
            if runtime.busy_poll || (probes < PROBES && searchers <= others_at_work.div_ceil(2)) {
                probes = probes % PROBES + 1;
                core = self.poll(core, now);
                if self.ready.is_empty() {
                    core = self.leave_while(core, || runtime.clock.spin_until(now + PROBE_PERIOD));
                }
            } else if declined && searchers == 1 && others_at_work > 0 {
                (probes, declined) = (PROBES - 1, false);
                core = self.leave_while(core, || std::thread::sleep(NAP));
            } else {
                (probes, declined) = (0, false);
                drop(core);
                self.sleep();
                core = self.worker.enter();
                runtime.placement.go_home(core.held().public.index);
            }
        };
        runtime.idle.stop_searching();
        self.last_poll = now;
        core.held().start_period(now);
        // If this was the last searcher, it must see to whatever else there is. `serve` does so when
        // it runs a task or gives the processor up, and a thief that forestalls it is a searcher too.
        core
    }

    fn leave_while(&self, core: Entered<'w, Core>, wait: impl FnOnce()) -> Entered<'w, Core> {
        drop(core);
        wait();
        self.worker.enter()
    }

    fn steal(&mut self, thief: &mut Processor, now: Nanos, out_of_patience: bool) -> Look {
        // Coming straight back would take tasks one by one from a spawner, and slow it to a crawl.
        if now.saturating_sub(self.last_steal) < PROBE_PERIOD {
            return Look::Declined;
        }
        let count = self.runtime.processor_count();
        self.seen.resize(count, u64::MAX);
        let (first, mut look) = (thief.random.usize(..count), Look::Nothing);
        for index in (first..count).chain(0..first) {
            let victim = self.runtime.processor(index as u16);
            if victim.queue.is_empty() {
                continue;
            }
            let switches = victim.pulse.switches.get();
            let is_held_up = std::mem::replace(&mut self.seen[index], switches) == switches;
            let mut stolen = 0;
            if is_held_up || out_of_patience || victim.queue.len() > SHORT_QUEUE {
                stolen = victim.queue.steal_half(&mut thief.queue);
            }
            if let Some(task) =
                (stolen == 0 && is_held_up).then(|| victim.queue.steal_next()).flatten()
            {
                thief.push_last(task, &self.runtime.global);
                stolen = 1;
            }
            if stolen > 0 {
                thief.public.pulse.steals.add(stolen as u64);
                self.last_steal = now;
                return Look::Stole;
            }
            look = Look::Declined;
        }
        look
    }

    /// Blocks in the driver, as one of the runtime's sleepers.
    fn sleep(&mut self) {
        let runtime = self.runtime;
        runtime.idle.fall_asleep();
        // While anyone else searches, work that has just appeared is theirs to find.
        let is_needed = runtime.idle.census().searchers() == 0 && runtime.has_work();
        let polled = (!is_needed).then(|| runtime.block_in_driver(&mut self.ready));
        runtime.idle.wake_up();
        runtime.monitor.wake();
        if polled.is_some_and(|polled| polled.alarm) {
            runtime.answer_alarm(&mut self.ready);
        }
    }
}
