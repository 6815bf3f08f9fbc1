//! Switching from one task straight to the next.
//!
//! The outgoing task picks the next and jumps to it with the core still entered. Until that jump it is
//! on its own stack and lane, so it is the incoming side that unlocks its lane and lets it be woken:
//! a task is never runnable before its registers are saved.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use greenlane_arch::{StackPointer, ThreadPointer};

use super::{Core, Worker, dispatch};
use crate::biased::Entered;
use crate::current;
use crate::lanes::Lane;
use crate::park::Reason;
use crate::task::{Header, Runnable};
use crate::time::{NEVER, Nanos};
use crate::timers;

/// How often a task that has kept its lane wakes, to see whether lane-mates have waited too long.
const KEPT_LANE_PERIOD: Nanos = 250_000_000;

/// Why a task stops running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Park,
    Yield,
    /// A yield by a task that has queued itself already.
    Rotate,
    Finish,
}

pub(super) struct Outgoing {
    pub(super) task: Runnable,
    pub(super) exit: Exit,
    unlock_lane: bool,
}

/// Everything that a switch needs, worked out beforehand so that no frame of that work stays on a
/// parked task's stack.
#[must_use]
pub(super) struct Jump {
    pub(super) save: *mut StackPointer,
    pub(super) to: StackPointer,
    /// `None` within a lane.
    pub(super) thread: Option<ThreadPointer>,
}

impl Jump {
    /// Switches, and returns the message of the switch back: the worker that made it.
    ///
    /// # Safety
    /// The jump was just made for `worker`, whose core is entered with its guard forgotten.
    #[inline(always)]
    pub(super) unsafe fn take(self, worker: &Worker) -> *mut () {
        let message = ptr::from_ref(worker).cast_mut().cast();
        // SAFETY: the target is suspended, with its frames in place and its lane held for it.
        unsafe {
            match self.thread {
                Some(thread) => greenlane_arch::switch_as(self.save, self.to, thread, message),
                None => greenlane_arch::switch(self.save, self.to, message),
            }
        }
    }
}

impl Worker {
    #[inline(always)]
    pub(crate) fn park(
        &self,
        mut core: Entered<'_, Core>,
        reason: Reason,
        deadline: Option<Instant>,
    ) {
        let task = core.current.as_ref().expect("a task is running");
        if task.state.take_notification() {
            return;
        }
        task.reason.store(reason as u8, Relaxed);
        if let Some(deadline) = deadline {
            self.set_timer(&core, self.runtime.clock.at(deadline));
        }
        let next = core.pick();
        self.suspend(core, Exit::Park, next);
    }

    #[inline(always)]
    pub(crate) fn yield_now(&self, mut core: Entered<'_, Core>) {
        if let Core { processor: Some(processor), current: Some(task), .. } = &mut *core
            // SAFETY: `see_off` settles the queue, and forgets this `Runnable`.
            && let Some(next) = unsafe { processor.rotate(task) }
        {
            self.suspend(core, Exit::Rotate, Some(next));
        } else {
            self.yield_without_rotating(core);
        }
    }

    #[inline(never)]
    fn yield_without_rotating(&self, mut core: Entered<'_, Core>) {
        let mut next = None;
        if let Some(processor) = &mut core.processor {
            processor.end_turn();
            if processor.count_down() {
                next = processor.pop();
                if next.is_none() {
                    if processor.public.backlog.len() + self.runtime.global.len() == 0 {
                        return;
                    }
                    processor.request_upkeep();
                }
            }
        }
        self.suspend(core, Exit::Yield, next);
    }

    /// Yields if the task has lost its processor, has had its slice, or is keeping a timer waiting.
    pub(crate) fn yield_if_overdue(&self, mut core: Entered<'_, Core>) {
        if let Some(processor) = &mut core.processor {
            let now = self.runtime.clock.now();
            if !processor.slice_is_spent(now) && processor.public.timers.earliest() > now {
                return;
            }
            processor.request_upkeep();
        }
        self.suspend(core, Exit::Yield, None);
    }

    /// Sees that the current task is notified by `due`.
    #[inline(never)]
    fn set_timer(&self, core: &Core, due: Nanos) {
        let task = core.current.as_ref().expect("a task is running");
        if task.timer.fires_by(due) {
            return;
        }
        let clock = &self.runtime.clock;
        let due = if clock.is_virtual() { due } else { timers::coalesce(due, clock.now()) };
        let home = core.home(&self.runtime).index;
        let timers = |index| &self.runtime.processor(index).timers;
        // SAFETY: this is the task's runner; the entry leaves its old heap first, and `conclude`
        // removes it from the last.
        unsafe {
            if let Some(old) = task.timer.home.replace(Some(home)).filter(|&old| old != home) {
                timers(old).set(task.header(), NEVER);
            }
            timers(home).set(task.header(), due);
        }
        self.runtime.ring_sleepers_by(due);
    }

    #[inline(always)]
    fn suspend(&self, mut core: Entered<'_, Core>, exit: Exit, next: Option<Runnable>) {
        match core.leave_privately(exit, next) {
            Ok(jump) => {
                std::mem::forget(core);
                // SAFETY: the jump was just made, and whoever resumes this task sends its worker.
                // Nobody else uses a private lane, so the slot still names this task.
                unsafe {
                    Self::take_over(jump.take(self), |worker, _| current::begin_turn(worker))
                };
            }
            Err(next) => {
                std::hint::cold_path();
                let jump = self.leave(&mut core, exit, next);
                std::mem::forget(core);
                // SAFETY: as above.
                unsafe { Self::arrive(jump.take(self)) };
            }
        }
    }

    /// Makes the current task the outgoing one, and `next`, or else the worker's own context, ready.
    #[inline(never)]
    pub(super) fn leave(&self, core: &mut Core, exit: Exit, next: Option<Runnable>) -> Jump {
        let task = core.current.as_ref().expect("a task is running");
        // SAFETY: the record outlives this call.
        let context = &unsafe { task.header().as_ref() }.context;
        let mut holds =
            context.lane().filter(|_| context.private_thread().is_none()).map(|it| &**it);
        let own_thread = holds.map(|lane| lane.thread);
        // SAFETY: the caller runs on this lane.
        let should_keep = |lane: &Lane| unsafe { lane.should_keep(|| self.runtime.clock.now()) };
        // A task can finish while `panicking()`, by abandoning a continuation that was unwinding.
        if exit != Exit::Finish && holds.is_some_and(should_keep) {
            self.keep_lane(core);
            holds = None;
        }
        let task = core.current.take().expect("a task is running");
        if exit != Exit::Finish {
            self.note_suspension(core, &task);
        }

        let (mut to, mut thread) = (self.scheduler.get(), self.identity);
        if let (Some(next), Some(processor)) = (next, &mut core.processor) {
            match dispatch::prepare_directly(processor, &self.runtime, &next, holds) {
                Some(next_thread) => {
                    (to, thread) = (self.way_in(&next), next_thread);
                    processor.public.pulse.switches.add(1);
                    core.current = Some(next);
                }
                None => core.handed = Some(next),
            }
        }
        let thread = Some(thread).filter(|&thread| Some(thread) != own_thread);
        let unlock_lane = holds.is_some() && thread.is_some();
        core.outgoing = Some(Outgoing { task, exit, unlock_lane });
        Jump { save: context.saved.as_ptr(), to, thread }
    }

    #[cold]
    fn keep_lane(&self, core: &Core) {
        core.current.as_ref().expect("a task is running").context.keep_lane();
        self.set_timer(core, self.runtime.clock.now() + KEPT_LANE_PERIOD);
    }

    /// A task is listed from its first suspension, so that those that never wait cost nothing.
    #[inline(always)]
    fn note_suspension(&self, core: &Core, task: &Runnable) {
        let public = core.home(&self.runtime);
        task.since.store(public.pulse.millis.load(Relaxed), Relaxed);
        if task.context.registration.get().is_none() {
            self.runtime.register(task, public);
        }
    }

    /// For a task that is already under the worker's identity. Returns the context to switch to.
    pub(crate) fn hand_to_scheduler(
        &self,
        mut core: Entered<'_, Core>,
        task: Runnable,
        exit: Exit,
        unlock_lane: bool,
    ) -> StackPointer {
        self.note_suspension(&core, &task);
        core.outgoing = Some(Outgoing { task, exit, unlock_lane });
        std::mem::forget(core);
        self.scheduler.get()
    }

    /// The incoming task's half of a switch. Returns that task.
    ///
    /// # Safety
    /// `message` is that of the switch that has just resumed or started the caller.
    #[inline(always)]
    pub(crate) unsafe fn arrive(message: *mut ()) -> NonNull<Header> {
        let resume = |worker: &Self, core: &Core| {
            let task = core.current.as_ref().expect("the sender made this task current").header();
            current::resume(worker, task);
            task
        };
        // SAFETY: the caller's promise.
        unsafe { Self::take_over(message, resume) }
    }

    /// # Safety
    /// As for [`arrive`](Self::arrive); and after `resume` the lane's slot names this task and worker.
    #[inline(always)]
    unsafe fn take_over<R>(message: *mut (), resume: impl FnOnce(&Self, &Core) -> R) -> R {
        // SAFETY: the message is the worker under this task, and the sender forgot its guard.
        let (worker, mut core) = unsafe {
            let worker = &*message.cast::<Self>();
            (worker, worker.core.assume_entered())
        };
        let resumed = resume(worker, &core);
        if worker.see_off(&mut core) {
            worker.runtime.wake_worker();
        }
        resumed
    }

    /// Deals with the outgoing task, if there is one. True if that queued anything.
    #[inline(always)]
    pub(super) fn see_off(&self, core: &mut Core) -> bool {
        let Some(Outgoing { task, exit, unlock_lane }) = core.outgoing.take() else { return false };
        match exit {
            Exit::Rotate if !unlock_lane => core.held().queue.settle(),
            Exit::Park if !unlock_lane => {
                return task
                    .park()
                    .is_some_and(|task| self.put_away(core, task, Exit::Yield, false));
            }
            _ => return self.put_away(core, task, exit, unlock_lane),
        }
        false
    }

    /// [`see_off`](Self::see_off) in full, out of line so that the common cases save no registers.
    #[inline(never)]
    fn put_away(&self, core: &mut Core, task: Runnable, exit: Exit, unlock_lane: bool) -> bool {
        let mut queued = false;
        let mut requeue = |task| {
            core.requeue(task, &self.runtime);
            queued = true;
        };
        if unlock_lane {
            task.context.lane().expect("it ran on a lane").lock.unlock(&mut requeue);
        }
        match exit {
            Exit::Park => task.park().into_iter().for_each(requeue),
            Exit::Yield => requeue(task),
            Exit::Rotate => core.held().queue.settle(),
            Exit::Finish => self.recycle(core, task),
        }
        queued
    }
}

impl Core {
    /// [`Worker::leave`] for the common case, in which both tasks have been suspended before and have
    /// private lanes. Otherwise it hands `next` back.
    #[inline(always)]
    fn leave_privately(
        &mut self,
        exit: Exit,
        next: Option<Runnable>,
    ) -> Result<Jump, Option<Runnable>> {
        let (Some(processor), Some(current), Some(incoming)) =
            (&self.processor, &mut self.current, &next)
        else {
            return Err(next);
        };
        let (own, other) = (&current.context, &incoming.context);
        let is_common = own.private_thread().is_some() && own.registration.get().is_some();
        let thread = other.private_thread().filter(|_| is_common && !other.detour.get());
        let (Some(_), save, to) = (thread, own.saved.as_ptr(), other.saved.get()) else {
            return Err(next);
        };
        let pulse = &processor.public.pulse;
        current.since.store(pulse.millis.load(Relaxed), Relaxed);
        pulse.switches.add(1);
        let task = std::mem::replace(current, next.expect("matched above"));
        self.outgoing = Some(Outgoing { task, exit, unlock_lane: false });
        Ok(Jump { save, to, thread })
    }

    /// The next task, unless finding it is a job for the worker's own context.
    #[inline(always)]
    pub(super) fn pick(&mut self) -> Option<Runnable> {
        self.processor.as_mut().filter(|processor| processor.count_down())?.pop()
    }
}
