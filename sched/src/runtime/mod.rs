//! What a runtime's threads share, and its start and end.
//!
//! The monitor and the workers each hold a reference, and they end only when the runtime has been closed
//! and has no task. So a task may point to its runtime without counting.

mod cgroup;
mod config;
mod events;
mod metrics;
mod registry;
mod spawn;

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::Duration;
use std::{fmt, io, thread};

use crossbeam_utils::CachePadded;
use greenlane_stack::StackSize;

pub use self::config::{Admission, Config, Pinning, StallHandler, invalid};
use self::config::{MOST_PROCS, check_procs};
use self::events::Alarm;
pub use self::metrics::{Hibernation, Metrics};
pub(crate) use self::registry::{Registration, Registry};
use self::spawn::OutsideCounts;
use crate::blocking::as_thread;
use crate::diagnostics::{DelaySampler, Recorder};
use crate::driver::Driver;
use crate::idle::Idle;
use crate::lanes::LanePool;
use crate::monitor::{Monitor, MonitorLink};
use crate::processor::{Processor, Public};
use crate::queue::LockedQueue;
use crate::shim::{self, Mutex, lock};
use crate::simulation::Simulation;
use crate::time::Clock;
use crate::worker::{Placement, WorkerPool};

/// The default limit on shared lanes, for each processor and in all. More lanes mean fewer tasks behind
/// a stalled one; each costs 5 KB, and is made only when a batch of tasks needs it.
const SHARED_LANES_PER_PROC: usize = 32;
const FEWEST_SHARED_LANES: usize = 256;

/// A scheduler, with its threads and tasks.
pub struct Runtime {
    pub(crate) idle: CachePadded<Idle>,
    pub(crate) global: CachePadded<LockedQueue>,
    pub(crate) workers: CachePadded<WorkerPool>,
    pub(crate) lanes: CachePadded<LanePool>,
    pub(crate) monitor: CachePadded<MonitorLink>,
    alarm: CachePadded<Alarm>,
    pub(crate) delay: CachePadded<DelaySampler>,
    outside: CachePadded<OutsideCounts>,
    /// Every processor that there has ever been. The `Release` of the count publishes each.
    processors: Box<[OnceLock<Arc<Public>>]>,
    processor_count: AtomicUsize,
    closing: AtomicBool,
    /// Taken around `Task::hold`, so that a task that cannot be held is known not to be parked.
    pub(crate) holding: CachePadded<Mutex<()>>,
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) clock: Clock,
    pub(crate) recorder: Recorder,
    pub(crate) simulation: Option<Simulation>,
    pub(crate) placement: Placement,
    pub(crate) stack_size: StackSize,
    pub(crate) busy_poll: bool,
    pub(crate) hibernation: bool,
    pub(crate) on_stall: Option<StallHandler>,
    admission: Option<Box<dyn Admission>>,
    /// The monitor's thread, and a channel that closes when it ends.
    supervisor: Mutex<Option<(thread::JoinHandle<()>, mpsc::Receiver<()>)>>,
    this: Weak<Self>,
}

impl Runtime {
    /// Checks `config` and starts the threads.
    pub fn start(
        config: Config,
        driver: Arc<dyn Driver>,
        admission: Option<Box<dyn Admission>>,
    ) -> io::Result<Arc<Self>> {
        // Lanes and threads are made under a real thread's identity.
        as_thread(|| {
            let runtime = Self::new(config, driver, admission)?;
            runtime.start_threads().inspect_err(|_| runtime.stop_workers())?;
            Ok(runtime)
        })
    }

    fn new(
        config: Config,
        driver: Arc<dyn Driver>,
        admission: Option<Box<dyn Admission>>,
    ) -> io::Result<Arc<Self>> {
        let cores = core_affinity::get_core_ids().ok_or_else(|| {
            let cause = io::Error::last_os_error();
            let problem = format!("cannot read the CPU mask, of up to {MOST_PROCS} CPUs: {cause}");
            io::Error::new(cause.kind(), problem)
        })?;
        let procs = config.resolve_procs(cores.len())?;
        let stack_size = config.stack_size.map_or(Ok(StackSize::DEFAULT), StackSize::new);
        let stack_size = stack_size.map_err(|problem| invalid("stack_size", problem))?;
        let shared_lanes = match config.shared_lanes {
            Some(0) => return Err(invalid("shared_lanes", "a runtime needs at least one")),
            Some(lanes) => lanes,
            None => FEWEST_SHARED_LANES.max(SHARED_LANES_PER_PROC * procs),
        };
        shim::init_fences();
        greenlane_lane::init()?;
        greenlane_stack::overflow::install(|out| match crate::current::task() {
            Some(task) => write!(out, "{}", *task),
            None => out.write_str("a thread"),
        });
        let lanes = LanePool::new(config.private_lanes, shared_lanes)?;
        let runtime = Arc::new_cyclic(|this| Self {
            idle: CachePadded::default(),
            global: CachePadded::default(),
            workers: WorkerPool::new(config.max_threads).into(),
            lanes: lanes.into(),
            monitor: CachePadded::default(),
            alarm: CachePadded::default(),
            delay: CachePadded::default(),
            outside: CachePadded::default(),
            processors: (0..MOST_PROCS).map(|_| OnceLock::new()).collect(),
            processor_count: AtomicUsize::new(0),
            closing: AtomicBool::new(false),
            holding: CachePadded::default(),
            driver,
            clock: Clock::new(config.seed.is_some()),
            recorder: Recorder::default(),
            simulation: config.seed.map(Simulation::new),
            placement: Placement::new(config.pinning, cores),
            stack_size,
            busy_poll: config.busy_poll,
            hibernation: config.hibernation,
            on_stall: config.on_stall,
            admission,
            supervisor: Mutex::default(),
            this: this.clone(),
        });
        runtime.resize(procs);
        runtime.placement.review(procs, 0);
        Ok(runtime)
    }

    fn start_threads(&self) -> io::Result<()> {
        let no_thread = |cause: io::Error| {
            io::Error::new(cause.kind(), format!("cannot start the runtime's threads: {cause}"))
        };
        self.workers.staff_and_wait(self).map_err(no_thread)?;
        let (runtime, (running, ended)) = (self.share(), mpsc::channel());
        let monitor = thread::Builder::new().name("greenlane-watch".into()).spawn(move || {
            let _running = running;
            match &runtime.simulation {
                Some(simulation) => simulation.supervise(&runtime),
                None => Monitor::run(&runtime),
            }
            runtime.stop_workers();
        });
        *lock(&self.supervisor) = Some((monitor.map_err(no_thread)?, ended));
        Ok(())
    }

    fn summon_supervisor(&self) {
        self.simulation.as_ref().map_or_else(|| self.monitor.summon(), Simulation::summon);
    }

    fn stop_workers(&self) {
        self.resize(0);
        self.workers.join();
    }

    fn resize(&self, procs: usize) {
        self.workers.set_procs(procs, || {
            let index = self.processor_count();
            let processor = Processor::new(index as u16);
            // SAFETY: only a processor's holder steals, and `set_procs` clears this before a second.
            unsafe { processor.public.queue.set_alone(procs == 1) };
            self.processors[index].get_or_init(|| processor.public.clone());
            self.processor_count.store(index + 1, Release);
            processor
        });
        self.wake_worker();
    }

    /// Changes how many tasks may run at once. A processor too many goes when its task next stops.
    pub fn set_procs(&self, procs: usize) -> io::Result<()> {
        if self.simulation.is_some() && procs != 1 {
            return Err(invalid("procs", "a test runtime has one processor"));
        }
        check_procs("procs", procs, self.workers.max_threads())?;
        if procs > 1 && self.processor_count() == 1 {
            // SAFETY: a queue is used only inside its holder's core, which the visit waits out.
            unsafe { self.processor(0).queue.set_alone(false) };
            self.workers.with_world_stopped(|_| ());
        }
        self.resize(procs);
        self.summon_supervisor();
        Ok(())
    }

    /// Refuses new tasks from outside, and makes `cancel_requested` true in every task. The caller
    /// notifies those that are parked. The threads end with the last task.
    pub fn close(&self) {
        if !self.closing.swap(true, SeqCst) {
            self.summon_supervisor();
        }
    }

    /// After [`close`](Self::close), waits for the tasks and then the threads to end. False if tasks
    /// are left after `timeout`.
    pub fn wait_until_stopped(&self, timeout: Duration) -> bool {
        as_thread(|| {
            let Some((monitor, ended)) = lock(&self.supervisor).take() else { return true };
            let _ = ended.recv_timeout(timeout);
            let is_over = self.is_over();
            if is_over {
                self.summon_supervisor();
                monitor.join().expect("the monitor does not panic");
            }
            is_over
        })
    }

    /// Waits up to `timeout` for the threads to end, and says whether they have. Unlike
    /// [`wait_until_stopped`](Self::wait_until_stopped), it may be called again and again.
    pub fn has_stopped_within(&self, timeout: Duration) -> bool {
        let is_running = |ended: &mpsc::Receiver<()>| {
            ended.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Timeout)
        };
        as_thread(|| !lock(&self.supervisor).as_ref().is_some_and(|(_, ended)| is_running(ended)))
    }

    /// Whether [`close`](Self::close) has been called.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.closing.load(SeqCst)
    }

    /// A counted reference to this runtime.
    pub fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("the caller has a reference")
    }

    /// How many tasks may run at once; zero once the runtime has stopped.
    #[inline]
    pub fn procs(&self) -> usize {
        self.workers.procs()
    }

    /// About how many processors are neither asleep nor searching.
    #[inline]
    pub(crate) fn busy_processors(&self) -> usize {
        let census = self.idle.census();
        self.procs().saturating_sub(census.sleepers() + census.searchers())
    }

    #[inline]
    pub(crate) fn processor_count(&self) -> usize {
        self.processor_count.load(Acquire)
    }

    #[inline]
    pub(crate) fn processor(&self, index: u16) -> &Public {
        self.processors[usize::from(index)].get().expect("the index is a processor's")
    }

    /// Every processor, retired ones included: they may still have timers and listed tasks.
    #[inline]
    pub(crate) fn processors(&self) -> impl Iterator<Item = &Public> + Clone {
        (0..self.processor_count()).map(|index| self.processor(index as u16))
    }

    /// Gives free memory back to the OS. True if there may be more to give later.
    pub(crate) fn tidy(&self) -> bool {
        self.lanes.reconsider();
        self.processors().for_each(|public| public.registry.shrink());
        greenlane_alloc::release_idle()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (procs, tasks) = (self.procs(), self.task_count());
        f.debug_struct("Runtime").field("procs", &procs).field("tasks", &tasks).finish()
    }
}
