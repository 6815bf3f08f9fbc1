//! What is running here: one thread-local slot, rewritten each time that a task resumes.
//!
//! | The code runs | `task` | `worker` |
//! |---|---|---|
//! | in a task, on its lane | that task | the worker under it |
//! | inside `blocking` | that task | none |
//! | on a plain thread, or in the scheduler's own context | none | none |
//!
//! The slot's address is stable for a frame's life, but `worker` is not: read it afresh after anything
//! that may switch.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;

use crate::runtime::Runtime;
use crate::shim;
use crate::task::{Header, Task, TaskId};
use crate::worker::Worker;

/// Operations that a task may complete without waiting before it looks at the clock. At about 10 ns
/// each, the look adds 2%; at 5 µs for a socket, it comes well within a millisecond.
pub(crate) const BUDGET: u32 = 128;

pub(crate) struct Slot {
    pub(crate) task: Cell<Option<NonNull<Header>>>,
    pub(crate) worker: Cell<Option<NonNull<Worker>>>,
    pub(crate) budget: Cell<u32>,
}

std::thread_local! {
    pub(crate) static SLOT: Slot = const {
        Slot { task: Cell::new(None), worker: Cell::new(None), budget: Cell::new(BUDGET) }
    };
}

shim::thread_local! {
    static THREAD: Task = Task::for_thread();
}

/// Records that `task` now runs under this identity, on `worker`.
#[inline]
pub(crate) fn resume(worker: &Worker, task: NonNull<Header>) {
    set_task(Some(task));
    begin_turn(worker);
}

/// As [`resume`], for the task that last ran under this identity.
#[inline]
pub(crate) fn begin_turn(worker: &Worker) {
    SLOT.with(|slot| slot.budget.set(BUDGET));
    set_worker(worker);
}

/// As [`resume`], for a task whose turn goes on. A lane-mate may have used the slot meanwhile.
#[inline]
pub(crate) fn resume_after_call(worker: &Worker, task: NonNull<Header>) {
    set_task(Some(task));
    set_worker(worker);
}

#[inline]
fn set_worker(worker: &Worker) {
    SLOT.with(|slot| slot.worker.set(Some(worker.into())));
    // SAFETY: the lane runs on this worker until it next resumes, when this is done again.
    unsafe { worker.heap.install() };
}

/// Records which task, if any, runs under this identity.
#[inline]
pub(crate) fn set_task(task: Option<NonNull<Header>>) {
    SLOT.with(|slot| slot.task.set(task));
    // SAFETY: the task is about to run, so its record is alive.
    let id = task.map_or(0, |task| unsafe { task.as_ref() }.id.as_u64());
    greenlane_stack::continuation::set_tenant(id);
}

/// The worker under the current task. The reference is good until the next switch.
#[inline]
pub(crate) fn worker<'a>() -> Option<&'a Worker> {
    // SAFETY: a worker outlives the tasks that it is running.
    SLOT.with(|slot| slot.worker.get()).map(|worker| unsafe { worker.as_ref() })
}

/// The current task, also inside `blocking`; `None` on a plain thread.
#[inline]
pub(crate) fn task() -> Option<ManuallyDrop<Task>> {
    // SAFETY: a task's record outlives the task's frames, and the callers keep the view in those.
    SLOT.with(|slot| slot.task.get()).map(|header| unsafe { Task::borrow(header) })
}

/// The current task without the cost of a count, or a counted reference to the current thread.
#[derive(Debug)]
pub(crate) struct Current {
    task: ManuallyDrop<Task>,
    counted: bool,
    not_send: PhantomData<*mut ()>,
}

impl Current {
    #[inline]
    pub(crate) fn get() -> Self {
        match task() {
            Some(task) => Self { task, counted: false, not_send: PhantomData },
            None => {
                Self { task: ManuallyDrop::new(thread()), counted: true, not_send: PhantomData }
            }
        }
    }
}

impl Deref for Current {
    type Target = Task;

    #[inline]
    fn deref(&self) -> &Task {
        &self.task
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if self.counted {
            // SAFETY: this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.task) }
        }
    }
}

/// The record of the calling plain thread.
#[inline(never)]
fn thread() -> Task {
    THREAD.try_with(Task::clone).unwrap_or_else(|_| exiting_thread())
}

/// A record for thread-local destructors that run after `THREAD`'s. They need the same one from call
/// to call, so it hangs on a pthread key, whose destructors glibc runs later still.
#[cold]
fn exiting_thread() -> Task {
    unsafe extern "C" fn release(task: *mut libc::c_void) {
        // SAFETY: the key holds a `Box<Task>`, and glibc has just cleared it.
        drop(unsafe { Box::from_raw(task.cast::<Task>()) });
    }
    static KEY: std::sync::LazyLock<libc::pthread_key_t> = std::sync::LazyLock::new(|| {
        let mut key = 0;
        // SAFETY: `key` is writable.
        let error = unsafe { libc::pthread_key_create(&mut key, Some(release)) };
        assert_eq!(error, 0, "the process has run out of pthread keys");
        key
    });
    // SAFETY: the key is valid, and holds null or a `Box<Task>` of this thread's.
    unsafe {
        if let Some(task) = libc::pthread_getspecific(*KEY).cast::<Task>().as_ref() {
            return task.clone();
        }
        let task = Task::for_thread();
        libc::pthread_setspecific(*KEY, Box::into_raw(Box::new(task.clone())).cast());
        task
    }
}

/// The current task, or the stand-in for the current thread.
#[inline]
pub fn current() -> Task {
    with_current(Task::clone)
}

/// As [`current`], without counting a reference.
#[inline(always)]
pub fn with_current<R>(f: impl FnOnce(&Task) -> R) -> R {
    f(&Current::get())
}

/// The id of [`current`].
#[inline]
pub fn current_id() -> TaskId {
    task().map_or_else(thread_id, |task| task.id())
}

/// Counts no reference, because every lock of a mutex asks.
#[inline(never)]
fn thread_id() -> TaskId {
    THREAD.try_with(Task::id).unwrap_or_else(|_| exiting_thread().id())
}

/// Whether a park here switches tasks. False on plain threads and inside `blocking`.
#[inline]
pub fn in_task() -> bool {
    worker().is_some()
}

/// Whether the current task has a copying stack.
#[inline]
pub fn on_copying_stack() -> bool {
    task().is_some_and(|task| task.header().context.copying)
}

/// Calls `f` with the current task's runtime, or with `None` on a plain thread.
#[inline]
pub fn with_runtime<R>(f: impl FnOnce(Option<&Runtime>) -> R) -> R {
    let task = task();
    // SAFETY: the current task cannot finish during the call.
    f(task.as_ref().and_then(|task| unsafe { task.runtime() }))
}

/// Whether the current task was asked to stop, by itself or along with its runtime.
#[inline]
pub fn cancel_requested() -> bool {
    with_current(Task::is_cancel_requested)
        || with_runtime(|it| it.is_some_and(Runtime::is_closing))
}

/// Whether it is worth spinning briefly before parking: whoever is awaited may be running on another
/// CPU, and no task waits for this one.
pub fn may_spin() -> bool {
    let Some(worker) = worker() else { return true };
    worker.runtime.busy_processors() > 1
        && worker.with_processor(|processor| !processor.public.has_work()).unwrap_or(true)
}

/// Notes that the current task has found a briefly held lock taken. Processors whose tasks keep doing
/// so take less work from each other.
pub fn note_collision() {
    worker().and_then(|worker| worker.with_processor(|it| it.public.pulse.collisions.add(1)));
}

/// A cheap random number, for fairness. It follows the seed in a test runtime.
#[inline]
pub fn random() -> u32 {
    worker()
        .and_then(|worker| worker.with_processor(|processor| processor.random.u32(..)))
        .unwrap_or_else(|| fastrand::u32(..))
}
