//! Workers: the kernel threads that run tasks.
//!
//! A task that stops usually switches straight to the next (`switch`). The worker's own context, on its
//! thread's stack, does everything rare or slow: finding work (`search`), making stacks and lanes
//! (`dispatch`), and waiting for a processor (`pool`).

mod dispatch;
mod early;
mod finish;
mod pinning;
mod pool;
mod search;
mod steal;
mod switch;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use greenlane_alloc::HeapRef;
use greenlane_arch::{StackPointer, ThreadPointer};

pub(crate) use self::early::Credit;
pub(crate) use self::finish::wake;
pub(crate) use self::pinning::Placement;
pub(crate) use self::pool::WorkerPool;
pub(crate) use self::switch::Exit;
use self::switch::Outgoing;
use crate::biased::{Biased, Entered};
use crate::lanes::KeptLane;
use crate::monitor::Probe;
use crate::processor::{Counter, Processor, Public};
use crate::runtime::Runtime;
use crate::shim::lock;
use crate::task::Runnable;

#[repr(align(128))]
pub(crate) struct Worker {
    /// Entered for the whole of a switch, and while the worker's own context looks for work.
    pub(crate) core: Biased<Core>,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) identity: ThreadPointer,
    pub(crate) heap: HeapRef,
    /// The worker's own context, while a task runs.
    scheduler: Cell<StackPointer>,
    /// A hint for the monitor: the task has said that it may block.
    pub(crate) in_blocking: AtomicBool,
    pub(crate) kept_lane: KeptLane,
    /// How often the worker has come back from a task to find its processor gone.
    pub(crate) returns: Counter,
    pub(crate) probe: Probe,
}

// SAFETY: only the worker's own kernel thread uses `scheduler`.
unsafe impl Send for Worker {}
// SAFETY: as for `Send`.
unsafe impl Sync for Worker {}

#[derive(Default)]
pub(crate) struct Core {
    /// The monitor may take this whenever a task is running and the core is not entered.
    pub(crate) processor: Option<Box<Processor>>,
    pub(crate) current: Option<Runnable>,
    /// The task being switched away from, for the incoming side to deal with.
    outgoing: Option<Outgoing>,
    /// A task that was next, and needs the worker's own context to get it going.
    handed: Option<Runnable>,
}

impl Core {
    /// Queues `task` here, or globally if the processor is gone. The caller then wakes a worker.
    #[inline]
    fn requeue(&mut self, task: Runnable, runtime: &Runtime) {
        match &mut self.processor {
            Some(processor) => processor.push_last(task),
            None => runtime.global.push(task),
        }
    }

    /// Where to keep a task's timer, listing and spare lane: this processor, or if it is gone the first.
    #[inline(always)]
    fn home<'a>(&'a self, runtime: &'a Runtime) -> &'a Public {
        self.processor.as_ref().map_or_else(|| runtime.processor(0), |it| &it.public)
    }

    /// The processor, which is never taken from the worker's own context.
    fn held(&mut self) -> &mut Processor {
        self.processor.as_mut().expect("only a running task loses its processor")
    }
}

impl Worker {
    /// The life of a worker thread.
    fn main(runtime: Arc<Runtime>) {
        let prepare = || -> io::Result<_> {
            Ok((
                greenlane_lane::Carrier::register()?,
                greenlane_stack::overflow::SignalStack::install()?,
            ))
        };
        let _guards = match prepare() {
            Ok(guards) => guards,
            Err(cause) => return runtime.workers.failed_to_start(cause),
        };
        let worker = Arc::new(Self {
            core: Biased::new(Core::default()),
            runtime,
            identity: ThreadPointer::current(),
            heap: HeapRef::of_this_thread(),
            scheduler: Cell::new(ptr::null_mut()),
            in_blocking: AtomicBool::new(false),
            kept_lane: KeptLane::default(),
            returns: Counter::default(),
            probe: Probe::of_this_thread(),
        });
        let runtime = &worker.runtime;
        runtime.workers.enrol(&worker);
        while let Some(processor) = runtime.workers.wait_for_processor(&worker) {
            *lock(&processor.public.holder) = Some(worker.clone());
            runtime.placement.take_up(processor.public.index);
            let surplus = match &runtime.simulation {
                Some(simulation) => crate::simulation::serve(&worker, simulation, processor),
                None => search::serve(&worker, processor),
            };
            match surplus {
                Some(surplus) => {
                    *lock(&surplus.public.holder) = None;
                    runtime.workers.withdraw(surplus);
                    runtime.wake_worker();
                }
                None => worker.returns.add(1),
            }
            runtime.monitor.wake();
        }
    }

    /// Takes the processor from under the running task, for the caller to vacate once it has left
    /// `core`, which is this worker's.
    pub(crate) fn give_up(&self, core: &mut Core) -> Option<Box<Processor>> {
        let processor = core.processor.take()?;
        processor.public.pulse.in_task.store(false, Relaxed);
        *lock(&processor.public.holder) = None;
        self.runtime.placement.release(self.probe.thread);
        self.runtime.monitor.hand_offs.fetch_add(1, Relaxed);
        Some(processor)
    }

    /// Enters the core, unless this is a call back from code that the scheduler is running.
    ///
    /// Only code on the worker's own kernel thread may call this, and nothing else can: other threads
    /// know a worker only from the pool and from `holder`, and use those to visit.
    #[inline]
    pub(crate) fn try_enter(&self) -> Option<Entered<'_, Core>> {
        // SAFETY: this is the owner, and it is not inside.
        (!self.core.is_entered()).then(|| unsafe { self.core.enter() })
    }

    #[inline]
    pub(crate) fn enter(&self) -> Entered<'_, Core> {
        self.try_enter().expect("the scheduler does not call itself")
    }

    #[inline]
    pub(crate) fn with_processor<R>(&self, f: impl FnOnce(&mut Processor) -> R) -> Option<R> {
        self.try_enter()?.processor.as_deref_mut().map(f)
    }
}
