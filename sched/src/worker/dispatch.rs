//! Getting a task ready to be switched to: its lane locked, its frames in place, and for a task that
//! is starting, a stack and a lane to start on.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, iter, ptr};

use greenlane_arch::{RED_ZONE, STACK_ALIGN, StackPointer, ThreadPointer};
use greenlane_stack::Stack;

use super::switch::Jump;
use super::{Core, Worker, finish};
use crate::biased::Entered;
use crate::current;
use crate::lanes::{Kind, Lane};
use crate::processor::Processor;
use crate::runtime::Runtime;
use crate::shim::lock;
use crate::task::{Header, Runnable};

/// Stacks taken from the process's pool at once. Guards and first touches are cheaper in batches.
const STACK_REFILL: usize = 32;

/// Readies `task` from another task, which `holds` a shared lane that it is about to give up. Returns
/// the identity to run it under, or `None` if it needs [`Worker::dispatch`]. Then switch to
/// [`Worker::way_in`].
#[inline(always)]
pub(super) fn prepare_directly(
    processor: &mut Processor,
    runtime: &Runtime,
    task: &Runnable,
    holds: Option<&Lane>,
) -> Option<ThreadPointer> {
    if task.context.detour.get() {
        return None;
    }
    if let Some(thread) = task.context.private_thread() {
        return Some(thread);
    }
    let Some(lane) = task.context.lane() else {
        return start_from_caches(processor, runtime, task, holds);
    };
    let is_ours = holds.is_some_and(|held| ptr::eq(held, &**lane));
    (is_ours || lane.lock.try_lock()).then_some(lane.thread)
}

#[inline(never)]
fn start_from_caches(
    processor: &mut Processor,
    runtime: &Runtime,
    task: &Runnable,
    holds: Option<&Lane>,
) -> Option<ThreadPointer> {
    let top = processor.stacks.last()?.top();
    let lane = match runtime.lanes.is_exhausted() {
        true => processor.batch.extend(holds)?,
        false => lock(&processor.public.spare_lanes).pop()?,
    };
    task.context.stack.set(processor.stacks.pop());
    Some(bind(task, lane, top))
}

/// Gives a starting task its lane, and a first frame on the stack that ends at `top`.
#[inline]
fn bind(task: &Runnable, lane: Arc<Lane>, top: *mut u8) -> ThreadPointer {
    let (context, thread) = (&task.context, lane.thread);
    context.detour.set(false);
    // SAFETY: the stack is this task's alone, and the caller holds its `Runnable`.
    unsafe {
        context.saved.set(greenlane_arch::prepare(top, finish::entry, ptr::null_mut()));
        context.replace_lane(Some(lane));
    }
    thread
}

/// Puts the current task's frames on its lane's run stack, and resumes it.
///
/// # Safety
/// This is the entry of the context that `way_in` prepared, and `message` is its worker.
unsafe extern "C" fn relay(message: *mut (), _: *mut ()) -> ! {
    // SAFETY: the sender left the core entered, with a started copying task current and its lane
    // locked. This runs under that lane's identity, and on none of its stacks.
    unsafe {
        let worker = &*message.cast::<Worker>();
        let core = ManuallyDrop::new(worker.core.assume_entered());
        let task = core.current.as_ref().expect("the sender made the task current");
        worker.heap.install();
        let lane = task.context.lane().expect("a started task has a lane");
        lane.move_in(task).expect("a started task is never refused");
        greenlane_arch::switch(&mut ptr::null_mut(), task.context.saved.get(), message);
    }
    unreachable!("a relay is never resumed")
}

impl Worker {
    /// The context to switch to, from another task, to run `task`. The frames of a copying task may
    /// belong where the caller's are, so they are moved from the free part of the worker's own stack.
    #[inline(always)]
    pub(super) fn way_in(&self, task: &Runnable) -> StackPointer {
        if !task.context.copying {
            return task.context.saved.get();
        }
        let top = self.scheduler.get().map_addr(|used| (used - RED_ZONE) & !(STACK_ALIGN - 1));
        // SAFETY: the worker's own context is suspended above `top` while a task runs.
        unsafe { greenlane_arch::prepare(top, relay, ptr::null_mut()) }
    }

    /// Runs `task` from the worker's own context, and returns when the tasks that follow it run out.
    pub(crate) fn dispatch<'w>(
        &'w self,
        mut core: Entered<'w, Core>,
        task: Runnable,
    ) -> Entered<'w, Core> {
        let recorder = &self.runtime.recorder;
        self.runtime.delay.observe(&self.runtime, core.held(), &task);
        let ready = match task.context.lane() {
            Some(_) => resume(task),
            None => match self.start(&mut core, &task) {
                Ok(Some(thread)) => Some((task, thread)),
                Ok(None) => {
                    core.requeue(task, &self.runtime);
                    None
                }
                Err(cause) => return self.fail(core, task, cause),
            },
        };
        let Some((task, thread)) = ready else { return core };
        let to = task.context.saved.get();
        if recorder.is_on() {
            recorder.begin(core.held(), &task);
        }
        core.begin(task);
        std::mem::forget(core);
        // SAFETY: the task is ready. Only this worker's tasks switch back here, and they leave the
        // core entered.
        let mut core = unsafe {
            Jump { save: self.scheduler.as_ptr(), to, thread: Some(thread) }.take(self);
            self.core.assume_entered()
        };
        if let Some(outgoing) = core.outgoing.as_ref().filter(|_| recorder.is_on()) {
            recorder.end(core.processor.as_deref(), &outgoing.task, outgoing.exit);
        }
        self.see_off(&mut core);
        core.end(&self.runtime);
        core
    }

    /// `None` if no lane is free just now.
    fn start(&self, core: &mut Core, task: &Runnable) -> io::Result<Option<ThreadPointer>> {
        let (runtime, context) = (&*self.runtime, &task.context);
        let processor = core.held();
        let stack = if context.copying {
            None
        } else if context.stack_size == runtime.stack_size {
            if processor.stacks.is_empty() {
                crate::cold::pace();
                Stack::refill(runtime.stack_size, STACK_REFILL, &mut processor.stacks)
                    .map_err(Into::<io::Error>::into)?;
            }
            processor.stacks.pop()
        } else {
            Some(Stack::new(context.stack_size).map_err(Into::<io::Error>::into)?)
        };
        let Some(lane) = self.find_lane(processor, task)? else { return Ok(None) };
        let top = match &stack {
            Some(stack) => stack.top(),
            // SAFETY: a copying task's lane is shared and locked, and this is the worker's own stack.
            None => unsafe { lane.move_in(task) }
                .inspect_err(|_| lane.lock.unlock(crate::schedule::from_outside))?,
        };
        context.stack.set(stack);
        Ok(Some(bind(task, lane, top)))
    }

    fn find_lane(
        &self,
        processor: &mut Processor,
        task: &Runnable,
    ) -> io::Result<Option<Arc<Lane>>> {
        let (runtime, context) = (&*self.runtime, &task.context);
        if !context.copying {
            if context.wants_private_lane {
                return Lane::new(Kind::Extra).map(Some);
            }
            let owners = iter::once(&*processor.public).chain(runtime.processors());
            if let Some(lane) = runtime.lanes.take_private(owners.map(|owner| &*owner.spare_lanes))
            {
                return Ok(Some(lane));
            }
        }
        Ok(runtime.lanes.take_shared(&mut processor.batch, runtime.procs()))
    }

    /// Ends a task that cannot start. Its closure is dropped here, as if inside `blocking`.
    #[cold]
    fn fail<'w>(
        &'w self,
        mut core: Entered<'w, Core>,
        task: Runnable,
        cause: io::Error,
    ) -> Entered<'w, Core> {
        let header = task.header();
        core.begin(task);
        drop(core);
        current::set_task(Some(header));
        // SAFETY: this is the task's runner, and it has not run.
        unsafe { Header::run(header, Some(cause)) };
        let joiner = self.announce(&mut self.enter());
        joiner.into_iter().for_each(finish::wake);
        greenlane_stack::continuation::end_suspended();
        current::set_task(None);
        let mut core = self.enter();
        self.conclude(&core);
        core.current.take().expect("the task is current").retire();
        core.end(&self.runtime);
        core
    }
}

/// Readies a task that has started. `None` if it now waits for its lane.
fn resume(task: Runnable) -> Option<(Runnable, ThreadPointer)> {
    // SAFETY: the record outlives its use here: a task left on a lane cannot finish, and so free
    // the lane, before the runtime does.
    let context = &unsafe { task.header().as_ref() }.context;
    let lane = &**context.lane().expect("a started task has a lane");
    let task = match lane.is_shared() && !context.keeps_lane.take() {
        true => lane.lock.lock_or_queue(task)?,
        false => task,
    };
    if context.copying {
        // SAFETY: the lane is locked, and this is the worker's own stack.
        unsafe { lane.move_in(&task) }.expect("a started task is never refused");
    }
    if context.detour.take() {
        crate::cold::warm(&task);
    }
    Some((task, lane.thread))
}

impl Core {
    /// Notes that the worker's own context gives way to `task`.
    fn begin(&mut self, task: Runnable) {
        self.current = Some(task);
        let pulse = &self.held().public.pulse;
        pulse.switches.add(1);
        pulse.in_task.store(true, Relaxed);
    }

    /// Notes that the worker's own context runs again.
    fn end(&mut self, runtime: &Runtime) {
        match &self.processor {
            Some(processor) => processor.public.pulse.in_task.store(false, Relaxed),
            // What it queued went to the global queue, and it will not look there itself.
            None => runtime.wake_worker(),
        }
    }
}
