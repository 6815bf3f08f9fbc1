//! [`blocking`]: a call made in place, under the worker's own identity.

use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use greenlane_arch::StackPointer;

use crate::current;
#[cfg(feature = "tracing")]
use crate::diagnostics::spans::SetAside;
use crate::task::Header;
use crate::worker::{Exit, Worker};

/// Runs `f`, which may block its thread, without holding up other tasks.
///
/// `f` runs at once, on the task's stack, as the worker's real thread: thread-locals and kernel state
/// are that thread's, and waits inside it block. If it takes long and other tasks are waiting, they
/// move to another worker. On a plain thread this is just a call. So it is in a test runtime, whose
/// one worker must not wait for a task or for the virtual clock.
#[inline]
pub fn blocking<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    let is_simulated = current::worker().is_some_and(|worker| worker.runtime.clock.is_virtual());
    if is_simulated { f() } else { as_thread(f) }
}

/// [`blocking`], in a test runtime too: for code that needs a real thread's identity.
#[inline]
pub(crate) fn as_thread<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    let Some(worker) = current::worker().filter(|worker| !worker.core.is_entered()) else {
        return f();
    };
    #[cfg(feature = "tracing")]
    let spans = SetAside::all();
    #[cfg(feature = "tracing")]
    let f = || SetAside::within(spans.as_ref(), f);
    let (mut f, mut outcome) = (Some(f), None);
    run_as(worker, &mut || outcome = f.take().map(|f| panic::catch_unwind(AssertUnwindSafe(f))));
    outcome.expect("the closure was called").unwrap_or_else(|payload| panic::resume_unwind(payload))
}

struct Call<'a> {
    closure: &'a mut dyn FnMut(),
    worker: &'a Worker,
    task: NonNull<Header>,
    /// Lane-mates may run meanwhile.
    releases_lane: bool,
    /// The task is unwinding on a shared lane.
    keeps_lane: bool,
    /// The message of the switch that resumed the task, if it had to queue on its way back.
    resumed_by: *mut (),
}

fn run_as(worker: &Worker, closure: &mut dyn FnMut()) {
    let task = current::task().expect("a worker in the slot has a task");
    let context = &task.header().context;
    let lane = context.lane().expect("a running task has a lane");
    // SAFETY: the caller runs on this lane.
    let keeps_lane = lane.is_shared() && unsafe { lane.should_keep(|| worker.runtime.clock.now()) };
    let releases_lane = lane.is_shared() && !keeps_lane && !context.copying;
    let resumed_by = ptr::null_mut();
    let mut call =
        Call { closure, worker, task: task.as_ptr(), releases_lane, keeps_lane, resumed_by };
    // SAFETY: the worker's own context is suspended until this task stops, so its identity is free.
    // `under_worker` returns only with the lane held, and the closure catches its panics.
    unsafe {
        greenlane_arch::call_as((&raw mut call).cast(), under_worker, worker.identity, lane.thread);
    }
    if call.resumed_by.is_null() {
        current::resume_after_call(worker, task.as_ptr());
        crate::cooperate();
    } else {
        // SAFETY: the message is that of the switch that resumed this task.
        unsafe { Worker::arrive(call.resumed_by) };
    }
}

/// This frame may be resumed under the lane's identity, so it touches no thread-local itself.
///
/// # Safety
/// `call` is a `Call`, made by the task that is running.
unsafe extern "C" fn under_worker(call: *mut ()) {
    // SAFETY: the caller's promise.
    let call = unsafe { &mut *call.cast::<Call<'_>>() };
    if let Some((save, scheduler)) = call.run() {
        let worker = ptr::from_ref(call.worker).cast_mut().cast();
        // SAFETY: the scheduler's context belongs to this identity, and `run` has told it what to do.
        call.resumed_by = unsafe { greenlane_arch::switch(save, scheduler, worker) };
    }
}

impl Call<'_> {
    /// Calls the closure. If the processor or the lane is gone afterwards, the task must queue for
    /// them: the result then says where to save it and where to switch to.
    #[inline(never)]
    fn run(&mut self) -> Option<(*mut StackPointer, StackPointer)> {
        let worker = self.worker;
        // SAFETY: this is the running task.
        let context = &unsafe { self.task.as_ref() }.context;
        let lane = context.lane().expect("a running task has a lane");
        let (lock, is_lent) = (&lane.lock, self.keeps_lane && !context.copying);
        worker.in_blocking.store(true, Relaxed);
        if self.releases_lane {
            lock.unlock(crate::schedule::from_outside);
        } else if is_lent {
            worker.kept_lane.offer(lane);
        }
        current::set_task(Some(self.task));
        if worker.runtime.monitor.credit.is_left() && (self.releases_lane || !lane.is_shared()) {
            worker.call_likely_sleeper(self.closure);
        } else {
            (self.closure)();
        }
        // They may borrow the worker's thread-locals, and the task will not be here to unwind them.
        greenlane_stack::continuation::end_suspended();
        current::set_task(None);
        if is_lent && !worker.kept_lane.take(lane) {
            (self.releases_lane, self.keeps_lane) = (true, false);
        }
        worker.in_blocking.store(false, Relaxed);

        let mut core = worker.enter();
        if core.processor.is_some() && (!self.releases_lane || lock.try_lock()) {
            return None;
        }
        if self.keeps_lane {
            context.keep_lane();
        }
        let task = core.current.take().expect("this task is running");
        let unlock = context.copying && !self.keeps_lane;
        Some((context.saved.as_ptr(), worker.hand_to_scheduler(core, task, Exit::Yield, unlock)))
    }
}
