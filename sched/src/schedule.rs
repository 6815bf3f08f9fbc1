//! Routes a task that has become runnable to a queue, from wherever the waker happens to be.

use std::cell::Cell;
use std::ptr::NonNull;

use crate::current;
use crate::processor::Processor;
use crate::runtime::Runtime;
use crate::task::Runnable;

/// A runtime whose driver this thread is polling, and the list for the tasks that wakes.
type Collector = (NonNull<Runtime>, NonNull<Vec<Runnable>>);

thread_local! {
    static COLLECTOR: Cell<Option<Collector>> = const { Cell::new(None) };
}

/// Runs `task` when the current one stops, or sooner elsewhere.
#[inline]
pub(crate) fn next(task: Runnable) {
    route(task, Processor::push_next);
}

/// Runs `task` after those that are waiting.
pub(crate) fn last(task: Runnable) {
    route(task, Processor::push_last);
}

#[inline]
fn route(task: Runnable, push: impl FnOnce(&mut Processor, Runnable)) {
    if let Some(worker) = current::worker().filter(|worker| task.belongs_to(&worker.runtime))
        && let Some(mut core) = worker.try_enter()
        && let Some(processor) = &mut core.processor
    {
        push(processor, task);
        worker.runtime.wake_worker();
    } else {
        from_outside(task);
    }
}

/// For a caller that holds no processor of the task's runtime.
#[inline(never)]
pub(crate) fn from_outside(task: Runnable) {
    if let Some((runtime, mut ready)) = COLLECTOR.get()
        && runtime == task.runtime().into()
    {
        // SAFETY: `collect` has lent the list to this thread for the length of its call.
        return unsafe { ready.as_mut() }.push(task);
    }
    // Once it is queued the task may finish, and the runtime stop.
    let runtime = task.runtime().share();
    runtime.global.push(task);
    runtime.wake_worker();
}

/// Calls `poll`, and adds the tasks of `runtime` that it wakes to `ready`, for the caller to queue.
pub(crate) fn collect<R>(
    runtime: &Runtime,
    ready: &mut Vec<Runnable>,
    poll: impl FnOnce() -> R,
) -> R {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            COLLECTOR.set(None);
        }
    }
    COLLECTOR.set(Some((runtime.into(), ready.into())));
    let _reset = Reset;
    poll()
}
