//! Finding a runtime's tasks. Each processor lists those that were first suspended on it.

use std::num::NonZeroU32;
use std::ptr::NonNull;

use slab::Slab;

use super::Runtime;
use crate::processor::Public;
use crate::shim::{Mutex, lock};
use crate::task::{Header, Runnable, Task};

/// Keys gone through under one hold of the lock: some tens of microseconds.
const PAGE: usize = 1024;

struct Listed(NonNull<Header>);

// SAFETY: it is used only to count a reference, which any thread may do.
unsafe impl Send for Listed {}

#[derive(Default)]
pub(crate) struct Registry(Mutex<Slab<Listed>>);

/// Where a task is listed.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
pub(crate) struct Registration {
    key_plus_one: NonZeroU32,
    processor: u16,
}

impl Registry {
    pub(crate) fn len(&self) -> usize {
        lock(&self.0).len()
    }

    /// The tasks, a page at a time. One that is listed throughout appears exactly once.
    pub(crate) fn pages(&self) -> impl Iterator<Item = Vec<Task>> {
        (0..).map_while(|number| self.page(number))
    }

    /// `None` past the end.
    pub(crate) fn page(&self, number: usize) -> Option<Vec<Task>> {
        let tasks = lock(&self.0);
        let listed = (number * PAGE..(number + 1) * PAGE).filter_map(|key| tasks.get(key));
        // SAFETY: a task takes this lock, to leave the list, before it finishes.
        let listed = listed.map(|task| unsafe { Header::acquire(task.0) });
        (number * PAGE < tasks.capacity()).then(|| listed.collect())
    }

    pub(super) fn shrink(&self) {
        let mut tasks = lock(&self.0);
        if tasks.capacity() > PAGE.max(4 * tasks.len()) {
            tasks.shrink_to_fit();
        }
    }
}

impl Runtime {
    #[inline(never)]
    pub(crate) fn register(&self, task: &Runnable, public: &Public) {
        let key = lock(&public.registry.0).insert(Listed(task.header()));
        let key_plus_one = u32::try_from(key + 1).ok().and_then(NonZeroU32::new);
        let key_plus_one = key_plus_one.expect("four billion tasks do not fit in memory");
        task.context.registration.set(Some(Registration { key_plus_one, processor: public.index }));
    }

    pub(crate) fn deregister(&self, Registration { key_plus_one, processor }: Registration) {
        lock(&self.processor(processor).registry.0).remove(key_plus_one.get() as usize - 1);
    }

    /// The tasks that have been suspended at some time, which includes all that are parked.
    pub(crate) fn listed_tasks(&self) -> impl Iterator<Item = Task> {
        self.processors().flat_map(|public| public.registry.pages()).flatten()
    }

    /// The tasks that may not be listed: those that are running, each with its worker's thread, and
    /// those that have not started. Call it as a thread, and look through the lists afterwards.
    pub(crate) fn unlisted_tasks(&self) -> (Vec<(Task, libc::pid_t)>, Vec<Task>) {
        self.workers.with_world_stopped(|workers| {
            let running = workers.filter_map(|(worker, core)| {
                Some((core.current.as_ref()?.task(), worker.probe.thread))
            });
            let local = self.processors().flat_map(|public| public.queue.peek());
            // SAFETY: no worker can take a task from a queue, let alone finish it.
            let mut queued: Vec<_> =
                local.map(|task| unsafe { Header::acquire(task.cast()) }).collect();
            for queue in self.processors().map(|public| &public.backlog).chain([&self.global]) {
                queue.edit(|tasks| queued.extend(tasks.iter().map(Runnable::task)));
            }
            queued.retain(|task| task.header().context.lane().is_none());
            (running.collect(), queued)
        })
    }

    /// Every task that is alive throughout the call, in order of id.
    pub fn tasks(&self) -> Vec<Task> {
        let (running, mut tasks) = crate::blocking::as_thread(|| self.unlisted_tasks());
        tasks.extend(running.into_iter().map(|(task, _)| task).chain(self.listed_tasks()));
        tasks.sort_by_cached_key(Task::id);
        tasks.dedup();
        tasks
    }
}
