//! The scheduler's view of I/O: somewhere for idle workers to sleep.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::current;

/// A source of wake-ups. Every idle worker blocks in [`poll`](Self::poll) at once, and the driver
/// wakes one of them for each event.
pub trait Driver: Any + Send + Sync {
    /// Wakes the `Waker`s of whatever is ready. With `block`, it first waits for any event, and may
    /// return without one.
    fn poll(&self, block: bool) -> Polled;

    /// Makes one poll, current or next, report `interrupted`.
    fn interrupt(&self);

    /// Replaces the alarm: one poll reports `alarm` once `after` has passed.
    fn set_alarm(&self, after: Duration);

    /// Whether polling could find anything besides an interrupt or the alarm.
    fn has_sources(&self) -> bool;
}

/// The scheduler's own events among those that a poll found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Polled {
    /// [`Driver::interrupt`] was called.
    pub interrupted: bool,
    /// The time given to [`Driver::set_alarm`] has come.
    pub alarm: bool,
}

/// Calls `f`, which must not park, with the current task's driver. `None` unless [`in_task`].
///
/// [`in_task`]: crate::in_task
#[inline]
pub fn with_driver<R>(f: impl FnOnce(&Arc<dyn Driver>) -> R) -> Option<R> {
    current::with_runtime(|runtime| runtime.filter(|_| current::in_task()).map(|it| f(&it.driver)))
}
