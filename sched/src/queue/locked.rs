//! A queue of any length, under a lock, that is filled and emptied in batches.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::shim::{Mutex, lock};
use crate::task::Runnable;

/// An emptied queue keeps this much room: two pages.
const KEPT_CAPACITY: usize = 1024;

#[derive(Default)]
pub(crate) struct LockedQueue {
    tasks: Mutex<VecDeque<Runnable>>,
    /// Written under the lock. `SeqCst`, because this is what publishes work to `Idle`'s protocol.
    length: AtomicUsize,
}

impl LockedQueue {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.length.load(SeqCst)
    }

    pub(crate) fn push(&self, task: Runnable) {
        self.edit(|tasks| tasks.push_back(task));
    }

    /// Runs `edit` under the lock, so that a batch costs one acquisition.
    pub(crate) fn edit<R>(&self, edit: impl FnOnce(&mut VecDeque<Runnable>) -> R) -> R {
        let mut tasks = lock(&self.tasks);
        let result = edit(&mut tasks);
        if tasks.is_empty() {
            tasks.shrink_to(KEPT_CAPACITY);
        }
        self.length.store(tasks.len(), SeqCst);
        result
    }
}
