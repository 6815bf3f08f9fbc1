//! Spawning, and the count of live tasks.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::Runtime;
use crate::processor::{Counter, Processor, Pulse};
use crate::simulation::Simulation;
use crate::task::{self, Joinable, Options, Runnable};
use crate::worker::Worker;
use crate::{current, schedule};

/// The counts of tasks for callers that hold no processor.
#[derive(Default)]
pub(super) struct OutsideCounts {
    spawned: AtomicU64,
    finished: AtomicU64,
    gone: AtomicU64,
}

impl Runtime {
    /// Starts a task. At the limit on tasks, it waits for room if `wait` and fails otherwise.
    ///
    /// # Safety
    /// Whatever `closure` and its result borrow outlives the task's use of them. With
    /// `options.copying`, nothing uses a pointer into the task's stack while it is suspended.
    #[inline]
    pub unsafe fn spawn<F, T>(
        &self,
        options: Options,
        wait: bool,
        closure: F,
    ) -> io::Result<Joinable<T>>
    where
        F: FnOnce() -> T + Send,
        T: Send,
    {
        self.admit(wait)?;
        match task::allocate(self, options, closure) {
            Ok((runnable, joinable)) => {
                self.launch(runnable);
                Ok(joinable)
            }
            Err(error) => {
                self.turn_away();
                Err(error)
            }
        }
    }

    /// The worker under the caller, if it is one of this runtime's.
    #[inline]
    fn own_worker(&self) -> Option<&Worker> {
        current::worker().filter(|worker| std::ptr::eq(&*worker.runtime, self))
    }

    /// Counts a new task in.
    #[inline]
    fn admit(&self, wait: bool) -> io::Result<()> {
        if let Some(admission) = &self.admission {
            admission.admit(wait)?;
        }
        self.own_worker()
            .and_then(|worker| worker.with_processor(|it| it.public.pulse.spawned.add(1)))
            .map_or_else(|| self.admit_from_outside(), Ok)
    }

    /// A live task may spawn while its runtime drains; nobody else may.
    fn admit_from_outside(&self) -> io::Result<()> {
        // Counted first, so that either this sees `closing` or the monitor sees the task.
        self.outside.spawned.fetch_add(1, SeqCst);
        let is_own = crate::with_runtime(|own| own.is_some_and(|own| std::ptr::eq(own, self)));
        let is_live = is_own && !current::worker().is_some_and(|worker| worker.core.is_entered());
        if self.is_closing() && !is_live {
            self.turn_away();
            return Err(io::Error::other("the runtime has been shut down"));
        }
        Ok(())
    }

    #[inline(never)]
    fn launch(&self, task: Runnable) {
        let Some(worker) = self.own_worker() else {
            return schedule::from_outside(task);
        };
        let Some(mut core) = worker.try_enter() else { return schedule::from_outside(task) };
        let is_full = match &mut core.processor {
            Some(processor) => {
                processor.push_child(task);
                processor.queue.room() == 0
            }
            None => {
                self.global.push(task);
                true
            }
        };
        self.wake_worker();
        // A spawner that has filled the queue lets it drain, so that a million spawns reuse a few hot
        // records. Only on a private lane, where nobody can tell this from a thread's preemption.
        let spawner = core.current.as_ref().and_then(|spawner| spawner.context.lane());
        if is_full && spawner.is_some_and(|lane| !lane.is_shared()) {
            worker.yield_now(core);
        }
    }

    /// Undoes `admit`.
    #[cold]
    fn turn_away(&self) {
        self.count_out(None);
        self.count_gone(None);
    }

    /// Counts a task as finished, on the caller's `processor` if it has one.
    #[inline]
    pub(crate) fn count_out(&self, processor: Option<&Processor>) {
        match processor {
            Some(processor) => processor.public.pulse.finished.add(1),
            None => _ = self.outside.finished.fetch_add(1, SeqCst),
        }
        if let Some(admission) = &self.admission {
            admission.release();
        }
    }

    /// Counts a finished task as having woken its joiner too. It then no longer needs the runtime.
    #[inline]
    pub(crate) fn count_gone(&self, processor: Option<&Processor>) {
        match processor {
            Some(processor) => processor.public.pulse.gone.add(1),
            None => {
                self.outside.gone.fetch_add(1, SeqCst);
                self.simulation.as_ref().map_or_else(|| self.monitor.wake(), Simulation::summon);
            }
        }
    }

    /// Whether the runtime has been closed and its last task has gone.
    pub(crate) fn is_over(&self) -> bool {
        let gone = || self.total(|pulse| &pulse.gone, &self.outside.gone);
        self.is_closing() && gone() == self.task_totals().0
    }

    fn total(&self, counter: fn(&Pulse) -> &Counter, outside: &AtomicU64) -> u64 {
        self.processors().map(|public| counter(&public.pulse).get()).sum::<u64>()
            + outside.load(SeqCst)
    }

    /// How many tasks have been spawned, and how many of those have finished.
    pub(crate) fn task_totals(&self) -> (u64, u64) {
        // Ends first: each end that is seen brings its spawn into view, so none is missed.
        let finished = self.total(|pulse| &pulse.finished, &self.outside.finished);
        (self.total(|pulse| &pulse.spawned, &self.outside.spawned), finished)
    }

    /// How many tasks are alive. It may overcount while tasks come and go, but never undercounts.
    pub fn task_count(&self) -> usize {
        let (spawned, finished) = self.task_totals();
        (spawned - finished) as usize
    }
}
