//! Matches processors that have no worker with workers that have no processor.
//!
//! A worker takes this lock only while its core is not entered, so the holder may visit any core.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::{Core, Worker};
use crate::biased::Biased;
use crate::processor::Processor;
use crate::runtime::Runtime;
use crate::shim::{Mutex, lock};

/// A spare worker retires after this long. Starting another costs about 100 µs.
const SPARE_LIFE: Duration = Duration::from_secs(5);
/// Tasks and `blocking` calls have stacks of their own. This one runs the scheduler and wakers.
const THREAD_STACK: usize = 512 << 10;

pub(crate) struct WorkerPool {
    max_threads: usize,
    /// How many processors there should be. Written under the lock.
    procs: AtomicUsize,
    /// Whether there are more than that. It counts as work, so it is `SeqCst` for `Idle`.
    surplus: AtomicBool,
    roster: Mutex<Roster>,
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "processors pass between workers as one pointer")]
struct Roster {
    workers: Vec<Arc<Worker>>,
    handles: Vec<JoinHandle<()>>,
    /// Workers that wait for a processor. The last to come is woken first, so the rest can retire.
    spares: Vec<Thread>,
    /// Threads that have been started and have not enrolled.
    starting: usize,
    /// Spares that have been woken, and are about to look in `vacant`.
    summoned: usize,
    vacant: Vec<Box<Processor>>,
    retired: Vec<Box<Processor>>,
    in_service: usize,
    failure: Option<io::Error>,
}

impl Roster {
    /// The caller must unpark it.
    fn claim_spare(&mut self) -> Option<Thread> {
        self.spares.pop().inspect(|_| self.summoned += 1)
    }
}

impl WorkerPool {
    pub(crate) fn new(max_threads: usize) -> Self {
        Self {
            max_threads,
            procs: AtomicUsize::new(0),
            surplus: AtomicBool::new(false),
            roster: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn procs(&self) -> usize {
        self.procs.load(Relaxed)
    }

    pub(crate) fn max_threads(&self) -> usize {
        self.max_threads
    }

    /// Whether a worker should give its processor up.
    #[inline]
    pub(crate) fn has_surplus(&self) -> bool {
        self.surplus.load(SeqCst)
    }

    pub(crate) fn threads(&self) -> usize {
        let roster = lock(&self.roster);
        roster.workers.len() + roster.starting
    }

    /// Sets the number of processors, calling `make` for any that are lacking. Zero is final: it ends
    /// every worker. The caller wakes a worker and the monitor.
    pub(crate) fn set_procs(&self, procs: usize, mut make: impl FnMut() -> Box<Processor>) {
        let mut roster = lock(&self.roster);
        if self.procs() == 0 && roster.in_service + roster.retired.len() > 0 {
            return;
        }
        self.procs.store(procs, Relaxed);
        while roster.in_service < procs {
            let processor = roster.retired.pop().unwrap_or_else(&mut make);
            roster.vacant.push(processor);
            roster.in_service += 1;
        }
        self.surplus.store(roster.in_service > procs, SeqCst);
        if procs == 0 {
            roster.spares.iter().for_each(Thread::unpark);
        }
    }

    /// Takes back a processor with an empty queue from a worker that saw a surplus.
    pub(super) fn withdraw(&self, processor: Box<Processor>) {
        let mut roster = lock(&self.roster);
        if roster.in_service > self.procs() {
            roster.in_service -= 1;
            roster.retired.push(processor);
            self.surplus.store(roster.in_service > self.procs(), SeqCst);
        } else {
            roster.vacant.push(processor);
        }
    }

    /// Whether a processor taken from its worker would get another.
    pub(crate) fn can_staff_one_more(&self) -> bool {
        let roster = lock(&self.roster);
        let unstarted = self.max_threads - roster.workers.len();
        roster.spares.len() + roster.summoned + unstarted > roster.vacant.len()
    }

    pub(crate) fn vacate(&self, processor: Box<Processor>) {
        lock(&self.roster).vacant.push(processor);
    }

    /// Wakes a spare worker to look for a vacant processor. False if there is none.
    pub(super) fn summon_spare(&self) -> bool {
        let spare = lock(&self.roster).claim_spare();
        spare.inspect(Thread::unpark).is_some()
    }

    /// Wakes or starts a worker for each vacant processor, as far as `max_threads` allows. Returns how
    /// many are still vacant. Call it from a thread whose CPU mask workers should inherit.
    pub(crate) fn staff(&self, runtime: &Runtime) -> io::Result<usize> {
        let mut roster = lock(&self.roster);
        if let Some(failure) = roster.failure.take() {
            return Err(failure);
        }
        while roster.vacant.len() > roster.summoned + roster.starting {
            if let Some(spare) = roster.claim_spare() {
                spare.unpark();
            } else if roster.workers.len() + roster.starting < self.max_threads {
                let runtime = runtime.share();
                let builder = thread::Builder::new().name("greenlane-work".into());
                roster
                    .handles
                    .push(builder.stack_size(THREAD_STACK).spawn(|| Worker::main(runtime))?);
                roster.starting += 1;
            } else {
                break;
            }
        }
        Ok(roster.vacant.len())
    }

    /// As `staff`, and fails if one of the new workers does.
    pub(crate) fn staff_and_wait(&self, runtime: &Runtime) -> io::Result<()> {
        self.staff(runtime)?;
        while lock(&self.roster).starting > 0 {
            thread::yield_now();
        }
        lock(&self.roster).failure.take().map_or(Ok(()), Err)
    }

    pub(super) fn failed_to_start(&self, cause: io::Error) {
        let mut roster = lock(&self.roster);
        roster.starting -= 1;
        roster.failure = Some(cause);
        self.forget_own_handle(&mut roster);
    }

    /// Lets a thread that ends before the runtime does free its own stack.
    fn forget_own_handle(&self, roster: &mut Roster) {
        if self.procs() > 0 {
            let id = thread::current().id();
            roster.handles.retain(|handle| handle.thread().id() != id);
        }
    }

    pub(super) fn enrol(&self, worker: &Arc<Worker>) {
        let mut roster = lock(&self.roster);
        roster.starting -= 1;
        roster.workers.push(worker.clone());
    }

    /// `None` tells the worker to end.
    pub(super) fn wait_for_processor(&self, worker: &Arc<Worker>) -> Option<Box<Processor>> {
        let (thread, retirement) = (thread::current(), Instant::now() + SPARE_LIFE);
        let mut roster = lock(&self.roster);
        loop {
            if let Some(processor) = roster.vacant.pop() {
                return Some(processor);
            }
            let left = retirement.saturating_duration_since(Instant::now());
            if left.is_zero() || self.procs() == 0 {
                roster.workers.retain(|other| !Arc::ptr_eq(other, worker));
                self.forget_own_handle(&mut roster);
                return None;
            }
            roster.spares.push(thread.clone());
            drop(roster);
            thread::park_timeout(left);
            roster = lock(&self.roster);
            match roster.spares.iter().position(|spare| spare.id() == thread.id()) {
                Some(position) => drop(roster.spares.remove(position)),
                None => roster.summoned -= 1,
            }
        }
    }

    /// Waits for every worker to end, after `set_procs(0)`.
    pub(crate) fn join(&self) {
        let handles = std::mem::take(&mut lock(&self.roster).handles);
        for handle in handles {
            handle.join().expect("a worker's own context does not panic");
        }
    }

    /// Calls `look` with every worker and its core, while no worker can enter the scheduler.
    pub(crate) fn with_world_stopped<R>(
        &self,
        look: impl FnOnce(&mut dyn Iterator<Item = (&Worker, &Core)>) -> R,
    ) -> R {
        let roster = lock(&self.roster);
        let visits = Biased::visit_all(roster.workers.iter().map(|worker| &worker.core));
        look(&mut roster.workers.iter().zip(&visits).map(|(worker, core)| (&**worker, &**core)))
    }
}
