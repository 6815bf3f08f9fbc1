//! Runtimes of your own. A process may have any number, beside the default one.
//!
//! ```
//! use std::time::Duration;
//!
//! let runtime = greenlane::Runtime::builder().procs(2).build()?;
//! let answer = runtime.spawn(|| 6 * 7);
//! assert_eq!(answer.join()?, 42);
//! runtime.shutdown(Duration::from_secs(5))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod handle;
mod room;
mod shutdown;

use std::io;
use std::ops::Deref;
use std::sync::OnceLock;
use std::time::Duration;

use greenlane_sched as sched;
pub use greenlane_sched::{Metrics, Pinning, Stall, StallCause};

pub use self::builder::Builder;
pub use self::handle::Handle;
pub use self::shutdown::ShutdownError;
use crate::task::{self, Task};

/// How long dropping a runtime waits: enough for cancelled tasks to return, too short to notice at exit.
const DROP_TIMEOUT: Duration = Duration::from_millis(100);

/// A scheduler with its threads and tasks. It has every method of [`Handle`].
///
/// Dropping it is a [`shutdown`](Self::shutdown) with a timeout of 100 ms.
#[derive(Debug)]
pub struct Runtime(Handle);

impl Runtime {
    /// Starts a runtime with the default settings.
    pub fn new() -> io::Result<Self> {
        Self::builder().build()
    }

    /// Settings for a new runtime.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A handle that can be cloned and sent elsewhere.
    pub fn handle(&self) -> Handle {
        self.0.clone()
    }

    /// Cancels every task, refuses new ones from outside, and waits for the tasks and then the threads
    /// to end.
    ///
    /// # Errors
    /// Names the tasks that are left after `timeout`. Nothing that they use is freed: they run on, and
    /// the threads end with the last of them.
    pub fn shutdown(self, timeout: Duration) -> Result<(), ShutdownError> {
        let left = if self.stop(timeout) { Vec::new() } else { self.0.tasks() };
        if left.is_empty() { Ok(()) } else { Err(ShutdownError { timeout, left }) }
    }

    fn stop(&self, timeout: Duration) -> bool {
        self.cancel_all();
        self.0.0.wait_until_stopped(timeout)
    }
}

impl Deref for Runtime {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.stop(DROP_TIMEOUT);
    }
}

static DEFAULT: OnceLock<Runtime> = OnceLock::new();

pub(crate) fn started_default() -> Option<Handle> {
    DEFAULT.get().map(Runtime::handle)
}

#[cold]
fn start_default() -> io::Result<&'static Runtime> {
    // If two threads race, one runtime is dropped. A failure is not remembered: it may pass.
    let runtime = Runtime::new()?;
    Ok(DEFAULT.get_or_init(|| runtime))
}

/// Calls `f` with the current task's runtime, or on a plain thread with the default one.
#[inline]
pub(crate) fn with_current<R>(f: impl FnOnce(&sched::Runtime) -> io::Result<R>) -> io::Result<R> {
    sched::with_runtime(|own| {
        f(match own {
            Some(runtime) => runtime,
            None => &DEFAULT.get().map_or_else(start_default, Ok)?.0.0,
        })
    })
}

/// Runs `f` as a task with an 8 MiB stack and a private lane, and waits for it. `f` may borrow.
///
/// It runs on the current runtime, or from a plain thread on the default one, which starts on first
/// use. Tasks that `f` spawns go on after it returns.
///
/// ```
/// let words = ["plain", "blocking", "code"];
/// assert_eq!(greenlane::run(|| words.len()), 3);
/// ```
///
/// # Panics
/// If `f` does, if the task cannot start, or if the caller has a copying stack.
#[track_caller]
pub fn run<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    Handle::current().run(f)
}

impl Handle {
    /// The current task's runtime, or on a plain thread the default one.
    ///
    /// # Panics
    /// If the default runtime cannot start.
    #[track_caller]
    pub fn current() -> Self {
        task::spawned(with_current(|runtime| Ok(Self(runtime.share()))))
    }

    /// Every live task, in order of id.
    pub fn tasks(&self) -> Vec<Task> {
        self.0.tasks().into_iter().map(Task).collect()
    }
}
