//! The outermost frame of a task's stack, and what happens when a task ends.

use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::task::Waker;

use greenlane_stack::Stack;

use super::{Core, Exit, Worker};
use crate::biased::Entered;
use crate::current;
use crate::lanes::Kind;
use crate::task::{Header, Runnable, Task};
use crate::time::NEVER;

/// A processor keeps at most this many free stacks, and passes on half when it has more.
const MOST_STACKS: usize = 128;

/// Runs tasks on one stack and lane for as long as each is followed by one that has not started.
///
/// # Safety
/// This is the entry of a context that was prepared for the task that `message`'s worker made current.
pub(super) unsafe extern "C" fn entry(message: *mut (), _: *mut ()) -> ! {
    /// Apart from `entry`, whose frame every parked task pays for.
    #[inline(never)]
    unsafe fn start(message: *mut ()) -> NonNull<Header> {
        // SAFETY: `entry`'s promise.
        unsafe { Worker::arrive(message) }
    }
    // SAFETY: the caller's promise.
    let mut task = unsafe { start(message) };
    loop {
        // SAFETY: the task is current, and has not run.
        unsafe { Header::run(task, None) };
        task = current::worker().expect("a task is running").finish();
    }
}

/// Wakes a waker that is anyone's code.
pub(crate) fn wake(waker: Waker) {
    // The panic hook has reported any panic, and there is nobody to pass it to.
    std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| waker.wake())));
}

impl Worker {
    /// Ends the current task. Returns only if another takes over its stack and lane.
    #[inline(never)]
    fn finish(&self) -> NonNull<Header> {
        let mut core = self.enter();
        match self.announce(&mut core) {
            None => self.move_on(core),
            Some(waker) => {
                drop(core);
                wake(waker);
                let worker = current::worker().expect("a task is running");
                worker.move_on(worker.enter())
            }
        }
    }

    #[inline]
    fn move_on(&self, mut core: Entered<'_, Core>) -> NonNull<Header> {
        self.conclude(&core);
        let next = core.pick();
        let task = core.current.as_ref().expect("a task is running");
        let lane = task.context.lane().expect("a running task has a lane");
        let is_usual = |task: &Runnable| {
            !task.context.copying && task.context.stack_size == self.runtime.stack_size
        };
        let lane_suits = match lane.kind {
            // SAFETY: the caller runs on this lane.
            _ if unsafe { lane.note_end() } => false,
            Kind::Pooled => true,
            Kind::Extra => false,
            Kind::Shared => self.runtime.lanes.is_exhausted(),
        };
        match next {
            Some(next)
                if next.context.lane().is_none()
                    && !next.context.detour.get()
                    && lane_suits
                    && is_usual(task) =>
            {
                self.continue_with(&mut core, next)
            }
            next => {
                if task.context.copying {
                    // SAFETY: this is that task.
                    unsafe { lane.move_out() };
                }
                let jump = self.leave(&mut core, Exit::Finish, next);
                std::mem::forget(core);
                // SAFETY: `leave` made the jump.
                unsafe { jump.take(self) };
                unreachable!("a finished task was resumed")
            }
        }
    }

    #[inline(always)]
    fn continue_with(&self, core: &mut Core, next: Runnable) -> NonNull<Header> {
        let finished = core.current.take().expect("a task is running");
        next.context.stack.set(finished.context.stack.take());
        // SAFETY: this holds both `Runnable`s, and no reference to the lane.
        unsafe { next.context.replace_lane(finished.context.replace_lane(None)) };
        let header = next.header();
        core.current = Some(next);
        core.held().public.pulse.switches.add(1);
        current::resume(self, header);
        finished.retire();
        header
    }

    /// Lets the current task, which has run, be joined. A joiner that is no task is returned for the
    /// caller to [`wake`] outside the core: that is anyone's code, and may park.
    #[inline(always)]
    pub(super) fn announce(&self, core: &mut Core) -> Option<Waker> {
        let runtime = &*self.runtime;
        let task = core.current.as_ref().expect("a task is running");
        runtime.count_out(core.processor.as_deref());
        // SAFETY: this is the task's runner, and it has run.
        let joiner = match Task::from_waker(unsafe { Header::finish(task.header()) }?) {
            Ok(joiner) => joiner.rouse()?,
            Err(waker) => return Some(waker),
        };
        match &mut core.processor {
            Some(processor) if joiner.belongs_to(runtime) => {
                // The joiner runs here next, so only a task that it displaces needs a worker.
                let displaces = processor.queue.has_next();
                processor.push_next(joiner);
                if displaces {
                    runtime.wake_worker();
                }
            }
            _ => crate::schedule::from_outside(joiner),
        }
        None
    }

    /// Takes the current task, which will run no more code, out of the runtime's books.
    #[inline(always)]
    pub(super) fn conclude(&self, core: &Core) {
        let runtime = &*self.runtime;
        let task = core.current.as_ref().expect("a task is running");
        if let Some(home) = task.timer.home.take() {
            // SAFETY: this is the task's runner, and that is the heap that it last used.
            unsafe { runtime.processor(home).timers.set(task.header(), NEVER) };
        }
        if let Some(registration) = task.context.registration.take() {
            runtime.deregister(registration);
        }
        runtime.count_gone(core.processor.as_deref());
    }

    /// Takes back the stack and the lane of a finished task that is no longer on them.
    #[inline(never)]
    pub(super) fn recycle(&self, core: &mut Core, task: Runnable) {
        let runtime = &*self.runtime;
        // SAFETY: this holds the `Runnable`, and no reference to the lane.
        let lane = unsafe { task.context.replace_lane(None) };
        if let Some(lane) = lane.filter(|lane| lane.kind == Kind::Pooled) {
            runtime.lanes.give_back(lane, &core.home(runtime).spare_lanes);
        }
        if let Some(stack) = task.context.stack.take().filter(|it| it.size() == runtime.stack_size)
            && let Some(processor) = &mut core.processor
        {
            if processor.stacks.len() == MOST_STACKS {
                Stack::release(processor.stacks.drain(..MOST_STACKS / 2));
            }
            processor.stacks.push(stack);
        }
        task.retire();
    }
}
