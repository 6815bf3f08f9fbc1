//! Tasks, shaped like [`std::thread`].
//!
//! ```
//! use greenlane::task;
//!
//! let worker = task::Builder::new().name("worker").spawn(|| {
//!     task::park();
//!     task::current().name().map(str::to_owned)
//! })?;
//! worker.task().unpark();
//! assert_eq!(worker.join()?.as_deref(), Some("worker"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod join;

use std::fmt;
use std::panic::Location;
use std::time::{Duration, Instant};

use greenlane_sched::{self as sched, Reason, has_passed};
pub use greenlane_sched::{JoinError, TaskId, yield_now};

pub use self::builder::Builder;
pub use self::join::JoinHandle;
use crate::runtime;

/// Starts a task on the current runtime, or from a plain thread on the default one.
///
/// At the runtime's `max_tasks` it waits for room. If there turns out to be no memory for the task's
/// stack, [`JoinHandle::join`] says so.
///
/// # Panics
/// If the runtime has been shut down, or the default one cannot start. [`Builder::spawn`] returns
/// those as errors.
#[inline]
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let builder = Builder::new();
    // SAFETY: nothing is borrowed.
    spawned(runtime::with_current(|runtime| unsafe { builder.launch(runtime, true, f) }))
}

#[inline]
#[track_caller]
pub(crate) fn spawned<T>(outcome: std::io::Result<T>) -> T {
    match outcome {
        Ok(handle) => handle,
        Err(error) => panic!("cannot spawn a task: {error}"),
    }
}

/// Parks the task for at least `duration`. Cancellation does not end it; `cancel::sleep` is for that.
pub fn sleep(duration: Duration) {
    if duration.is_zero() {
        return yield_now();
    }
    let deadline = sched::deadline_after(duration);
    loop {
        sched::park(Reason::Sleep, deadline);
        if has_passed(deadline) {
            return;
        }
    }
}

/// The current task. A plain thread gets one that stands for it.
pub fn current() -> Task {
    Task(sched::current())
}

/// How many tasks are alive in the current runtime, or from a plain thread in the default one.
pub fn count() -> usize {
    runtime::Handle::try_current().or_else(runtime::started_default).map_or(0, |it| it.task_count())
}

/// Parks until [`Task::unpark`] is called, or returns at once if it has been since the last park.
/// Unlike a thread's, it never returns early.
pub fn park() {
    park_until(None);
}

/// As [`park`], for at most `timeout`.
pub fn park_timeout(timeout: Duration) {
    park_until(sched::deadline_after(timeout));
}

fn park_until(deadline: Option<Instant>) {
    sched::cooperate();
    while !sched::with_current(sched::Task::take_permit) && !has_passed(deadline) {
        sched::park(Reason::Park, deadline);
    }
}

/// A reference to a task, as [`std::thread::Thread`] is to a thread.
#[derive(Clone, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Task(pub(crate) sched::Task);

static_assertions::assert_impl_all!(Task: Send, Sync, std::panic::UnwindSafe);

impl Task {
    pub(crate) fn from_ref(task: &sched::Task) -> &Self {
        // SAFETY: the wrapper is transparent.
        unsafe { &*std::ptr::from_ref(task).cast() }
    }

    /// Ends the task's current [`park`], or else its next one.
    pub fn unpark(&self) {
        self.0.give_permit();
    }

    /// A number that no other task of the process has.
    pub fn id(&self) -> TaskId {
        self.0.id()
    }

    /// The name given to [`Builder::name`].
    pub fn name(&self) -> Option<&str> {
        self.0.name()
    }

    /// Where it was spawned.
    pub fn spawn_site(&self) -> &'static Location<'static> {
        self.0.spawn_site()
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

/// `task 7`, or `task 7 "name"`.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}
