//! A shared lane's lock. Nobody blocks on it: a task that finds it held is left with the holder.

use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::shim::{AtomicU8, Mutex, lock};

const FREE: u8 = 0;
const HELD: u8 = 1;
/// Held, and `waiting` may have tasks. Set under that mutex.
const AWAITED: u8 = 2;

pub(crate) struct LaneLock<T> {
    /// Taking it is an `Acquire` that pairs with the last holder's `Release`.
    state: AtomicU8,
    waiting: Mutex<Vec<T>>,
}

impl<T> Default for LaneLock<T> {
    fn default() -> Self {
        Self { state: AtomicU8::new(FREE), waiting: Mutex::default() }
    }
}

impl<T> LaneLock<T> {
    #[inline]
    pub(crate) fn try_lock(&self) -> bool {
        self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    /// Takes the lock and returns `task`, or leaves `task` for the holder's `unlock`.
    pub(crate) fn lock_or_queue(&self, task: T) -> Option<T> {
        if self.try_lock() {
            return Some(task);
        }
        let mut waiting = lock(&self.waiting);
        if self.state.swap(AWAITED, Acquire) == FREE {
            return Some(task);
        }
        waiting.push(task);
        None
    }

    /// Passes each task that waited to `requeue`.
    #[inline]
    pub(crate) fn unlock(&self, requeue: impl FnMut(T)) {
        if self.state.swap(FREE, Release) == AWAITED {
            self.release_waiting(requeue);
        }
    }

    #[cold]
    fn release_waiting(&self, requeue: impl FnMut(T)) {
        let waiting = mem::take(&mut *lock(&self.waiting));
        waiting.into_iter().for_each(requeue);
    }

    pub(crate) fn waiting(&self) -> usize {
        lock(&self.waiting).len()
    }
}

#[cfg(all(test, loom))]
mod tests {
    use loom::cell::Cell;

    use super::LaneLock;

    #[test]
    fn loom_lane_mates_never_overlap_and_none_is_forgotten() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let lane = std::rc::Rc::new((LaneLock::default(), Cell::new(0)));
            let worker = |task: u8| {
                let lane = lane.clone();
                loom::thread::spawn(move || {
                    let ((lock, ran), mut queue) = (&*lane, vec![task]);
                    while let Some(task) = queue.pop() {
                        if let Some(task) = lock.lock_or_queue(task) {
                            ran.set(ran.get() + task);
                            lock.unlock(|task| queue.push(task));
                        }
                    }
                })
            };
            [1, 10, 100].map(worker).into_iter().for_each(|worker| worker.join().unwrap());
            assert_eq!(lane.1.get(), 111);
        });
    }
}
