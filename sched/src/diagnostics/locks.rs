//! Who waits for whose lock.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use crate::current;
use crate::shim::AtomicU64;

/// The extension that points to the holder of the lock that a task waits for. Relaxed: it is read
/// only while the task is held, and parking published it.
#[derive(Default)]
struct AwaitedLock(AtomicPtr<AtomicU64>);

/// Tells dumps which lock the current task is about to park on. `holder` has the id of the task that
/// holds the lock, and is zeroed before each release.
///
/// # Safety
/// `holder` stays valid until the task has called this with `None`.
pub unsafe fn set_awaited_lock(holder: Option<&AtomicU64>) {
    if let Some(task) = current::task() {
        let holder = holder.map_or(ptr::null_mut(), |holder| ptr::from_ref(holder).cast_mut());
        task.extension::<AwaitedLock>().0.store(holder, Relaxed);
    }
}
