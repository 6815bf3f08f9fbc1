//! Who waits for whose lock, and which of those waits go round in a circle.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::frames;
use crate::runtime::Runtime;
use crate::shim::{AtomicU64, lock};
use crate::task::{Task, TaskId};
use crate::{current, schedule};

/// The extension that points to the holder of the lock that a task waits for. Relaxed: it is read
/// only while the task is held, and parking published it.
#[derive(Default)]
struct AwaitedLock(AtomicPtr<AtomicU64>);

/// The low bits of the word given to [`set_awaited_lock`] that are the lock's own.
pub const HOLDER_SHIFT: u32 = 1;

/// Tells dumps which lock the current task is about to park on. Above [`HOLDER_SHIFT`], `holder` has
/// the id of the task that holds the lock, or zero.
///
/// # Safety
/// `holder` stays valid until the task has called this with `None`.
pub unsafe fn set_awaited_lock(holder: Option<&AtomicU64>) {
    if let Some(task) = current::task() {
        let holder = holder.map_or(ptr::null_mut(), |holder| ptr::from_ref(holder).cast_mut());
        task.extension::<AwaitedLock>().0.store(holder, Relaxed);
    }
}

/// A parked task that is being kept still. A wake-up that comes meanwhile takes effect on drop.
pub(super) struct Held<'a>(&'a Task, Option<crate::task::Runnable>);

impl<'a> Held<'a> {
    /// `None` unless the task is parked.
    pub(super) fn new(task: &'a Task) -> Option<Self> {
        task.hold().map(|runnable| Self(task, Some(runnable)))
    }

    /// Who holds the lock that the task is waiting for.
    pub(super) fn blocker(&self) -> Option<TaskId> {
        let Self(task, _) = self;
        let holder = task.try_extension::<AwaitedLock>()?.0.load(Relaxed);
        if frames::is_on_run_stack(task.header(), holder.addr()) {
            // Other frames may be at that address now, and nobody else can have reached the lock.
            return Some(task.id());
        }
        // SAFETY: the task cannot run, so it has yet to withdraw the pointer. Relaxed is enough for
        // a holder that is held too, and for any other the answer is a hint.
        TaskId::from_u64(unsafe { holder.as_ref() }?.load(Relaxed) >> HOLDER_SHIFT)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if let Some(woken) = self.1.take().and_then(|task| task.park()) {
            schedule::from_outside(woken);
        }
    }
}

/// Each task that was seen waiting for a lock, and who held that.
#[derive(Default)]
pub(super) struct Waits(BTreeMap<TaskId, (Task, TaskId)>);

impl Waits {
    pub(super) fn add(&mut self, waiter: &Task, holder: TaskId) {
        self.0.insert(waiter.id(), (waiter.clone(), holder));
    }

    /// The cycles, each from its lowest id. The waits were seen at different moments, so a cycle counts
    /// only if it is still there with all its tasks held at once.
    pub(super) fn cycles(mut self, runtime: &Runtime) -> Vec<Vec<TaskId>> {
        let mut cycles = Vec::new();
        while let Some(mut next) = self.0.first_key_value().map(|(&first, _)| first) {
            let mut path = Vec::new();
            while let Some((task, holder)) = self.0.remove(&next) {
                path.push((task, holder));
                next = holder;
            }
            let Some(start) = path.iter().position(|(task, _)| task.id() == next) else { continue };
            let cycle = &path[start..];
            let _turn = lock(&runtime.holding);
            let still_waits =
                |(task, holder)| Held::new(task).filter(|it| it.blocker() == Some(holder));
            let held: Option<Vec<_>> =
                cycle.iter().map(|(task, holder)| still_waits((task, *holder))).collect();
            if held.is_some() {
                let mut ids: Vec<_> = cycle.iter().map(|(task, _)| task.id()).collect();
                let lowest = (0..ids.len()).min_by_key(|&index| ids[index]).unwrap_or(0);
                ids.rotate_left(lowest);
                cycles.push(ids);
            }
        }
        cycles
    }
}
