//! The worker's own context: upkeep while its processor is busy, and the search for work when it is not.

use std::time::Duration;

use super::steal::{Look, PROBE_PERIOD, PROBES, Thief};
use super::{Core, Worker};
use crate::biased::Entered;
use crate::processor::Processor;
use crate::queue::CAPACITY;
use crate::runtime::Runtime;
use crate::task::Runnable;
use crate::time::Nanos;

/// A busy processor polls for I/O this often. A poll that finds nothing costs about 0.5 µs.
const POLL_PERIOD: Nanos = 200_000;
/// A busy processor fires another's timers once they are this late.
const OVERDUE: Nanos = 200_000;
/// The most taken from the global queue on catching up: what can go ahead of a full queue.
const CATCH_UP: usize = CAPACITY / 2;
/// The bytes of frames that a task which waits for I/O returns through at once.
const HOT_FRAMES: usize = 640;
/// A lone searcher that keeps declining work naps this long. It still counts as searching, which
/// saves the busy processor a system call for each wake.
const NAP: Duration = Duration::from_micros(50);

/// Runs tasks on `processor`. Returns it if the runtime no longer needs it, and `None` if it was taken.
pub(super) fn serve(worker: &Worker, processor: Box<Processor>) -> Option<Box<Processor>> {
    let runtime = &*worker.runtime;
    let mut search = Search {
        worker,
        runtime,
        ready: Vec::new(),
        urgent: Vec::new(),
        thief: Thief::default(),
        last_poll: 0,
        batch_ends: 0,
        neighbour: 0,
    };
    let mut core = worker.enter();
    core.processor = Some(processor);
    core = search.catch_up(core);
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
    /// The same for those that go to its front.
    urgent: Vec<Runnable>,
    thief: Thief,
    last_poll: Nanos,
    /// The count of switches by which the last batch of `ready` tasks may have run. Polling sooner would
    /// only move events from the kernel's queue to ours, to go cold there.
    batch_ends: u64,
    /// Whose timers the next upkeep checks.
    neighbour: usize,
}

impl<'w> Search<'w> {
    /// Starts on a processor whose last worker was stuck. What woke meanwhile goes first: the tasks in
    /// the queue may each get stuck in turn.
    fn catch_up(&mut self, mut core: Entered<'w, Core>) -> Entered<'w, Core> {
        core = self.poll(core, self.runtime.clock.now());
        self.runtime
            .global
            .edit(|tasks| self.urgent.extend(tasks.drain(..tasks.len().min(CATCH_UP))));
        self.urgent.append(&mut self.ready);
        self.tend(core.held(), self.runtime.clock.now());
        core
    }

    /// What a processor must do regularly however busy it is: timers, I/O and the global queue.
    fn upkeep(&mut self, mut core: Entered<'w, Core>) -> Entered<'w, Core> {
        let runtime = self.runtime;
        let now = runtime.clock.now();
        let public = &core.held().public;
        let batch_is_over =
            public.pulse.switches.get() >= self.batch_ends || public.queue.len() <= 1;
        if now.saturating_sub(self.last_poll) > POLL_PERIOD
            && batch_is_over
            && !runtime.idle.census().anyone_asleep()
        {
            core = self.poll(core, now);
        }
        self.tend(core.held(), now);
        core
    }

    fn tend(&mut self, processor: &mut Processor, now: Nanos) {
        let runtime = self.runtime;
        processor.plan_upkeep(now);
        processor.public.timers.fire(now, &mut self.urgent);
        self.neighbour = (self.neighbour + 1) % runtime.processor_count();
        let neighbour = runtime.processor(self.neighbour as u16);
        neighbour.timers.fire(now.saturating_sub(OVERDUE), &mut self.urgent);
        if processor.slice_is_spent(now) || self.ready.len() + self.urgent.len() > 0 {
            processor.preempt_turn();
        }
        processor.exchange(&runtime.global, runtime.procs(), now);
        self.queue_ready(processor);
        processor.push_first(&mut self.urgent);
    }

    fn queue_ready(&mut self, processor: &mut Processor) {
        if self.ready.is_empty() {
            return;
        }
        self.batch_ends = processor.public.pulse.switches.get() + self.ready.len() as u64;
        for task in self.ready.drain(..) {
            // Each stack is a page of its own. Asked for together, their misses overlap.
            greenlane_arch::prefetch(task.context.saved.get(), HOT_FRAMES);
            processor.push_last(task);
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
        let mut now = runtime.clock.now();
        self.thief.begin_search(core.held(), now);
        loop {
            let processor = core.held();
            runtime.fire_timers(now, &mut self.ready);
            self.queue_ready(processor);
            if processor.public.queue.is_empty() {
                processor.refill(&runtime.global, runtime.procs());
            }
            if !processor.public.queue.is_empty() || runtime.workers.has_surplus() {
                break;
            }
            match self.thief.steal(runtime, processor, now) {
                Look::Stole => break,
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
            now = runtime.clock.now();
        }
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
