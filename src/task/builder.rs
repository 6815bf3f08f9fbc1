//! Spawning with settings.

use std::io;
use std::panic::Location;

use greenlane_sched::{self as sched, Options, invalid};
use greenlane_stack::StackSize;

use super::JoinHandle;
use crate::runtime::{self, Handle};

/// A task's settings, as [`std::thread::Builder`] is a thread's.
#[derive(Debug)]
#[must_use = "a builder does nothing until `spawn`"]
pub struct Builder {
    options: Options,
    stack_bytes: Option<usize>,
}

impl Default for Builder {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The settings of a plain [`spawn`](crate::spawn).
    #[inline]
    #[track_caller]
    pub fn new() -> Self {
        Self { options: Options::default(), stack_bytes: None }
    }

    /// The settings of a task that stands in for the main thread.
    #[track_caller]
    pub(crate) fn main() -> Self {
        Self::new().name("main").stack_size(StackSize::MAIN.bytes()).private_lane()
    }

    /// Names the task, for panics, stall reports and dumps.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// Reserves at least `bytes` for the stack. Only the pages that are used take memory.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_bytes = Some(bytes);
        self
    }

    /// Gives the task a lane to itself even past the runtime's `private_lanes`, so that it is in every
    /// respect a thread.
    pub fn private_lane(mut self) -> Self {
        self.options.private_lane = true;
        self
    }

    /// Runs the task on its shared lane's 8 MiB run stack, and keeps only its live frames while it is
    /// suspended: a few hundred bytes instead of a page.
    ///
    /// # Safety
    /// Other tasks' frames take the same addresses, so while this task is parked or has yielded,
    /// nothing may use a pointer into its stack. It must not lend a local to another task or thread,
    /// leave one in a thread-local, or link a value pinned on its stack into a shared list, across
    /// anything that can park. That holds for every library that it calls. Pointers from one of its
    /// frames to another are fine, and so is all of greenlane; `scope` and `run` panic.
    pub unsafe fn copying_stack(mut self) -> Self {
        self.options.copying = true;
        self
    }

    /// Starts the task on the current runtime, or from a plain thread on the default one.
    ///
    /// # Errors
    /// If a setting is invalid, the runtime is at its `max_tasks` or shut down, or memory has run out.
    #[inline]
    #[track_caller]
    pub fn spawn<F, T>(mut self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.options.site = Location::caller();
        // SAFETY: nothing is borrowed.
        runtime::with_current(|runtime| unsafe { self.launch(runtime, false, f) })
    }

    /// As [`spawn`](Self::spawn), on the given runtime.
    #[track_caller]
    pub fn spawn_on<F, T>(mut self, runtime: &Handle, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.options.site = Location::caller();
        // SAFETY: nothing is borrowed.
        unsafe { self.launch(&runtime.0, false, f) }
    }

    /// At `max_tasks`, waits for room if `wait`.
    ///
    /// # Safety
    /// Whatever `f` and its result borrow outlives the task's use of them.
    #[inline]
    pub(crate) unsafe fn launch<T: Send>(
        mut self,
        runtime: &sched::Runtime,
        wait: bool,
        f: impl FnOnce() -> T + Send,
    ) -> io::Result<JoinHandle<T>> {
        if self.stack_bytes.is_some() || self.options.copying {
            self.check()?;
        }
        // SAFETY: the caller's promise, and for a copying stack that of `copying_stack`'s caller.
        unsafe { runtime.spawn(self.options, wait, f) }.map(JoinHandle)
    }

    fn check(&mut self) -> io::Result<()> {
        let size = self.stack_bytes.map(StackSize::new).transpose();
        self.options.stack_size = size.map_err(|problem| invalid("stack_size", problem))?;
        if self.options.copying && self.options.private_lane {
            Err(invalid("private_lane", "a copying stack needs a shared lane"))
        } else if self.options.copying && self.stack_bytes > Some(StackSize::MAIN.bytes()) {
            Err(invalid("stack_size", "a copying stack grows to 8 MiB and no further"))
        } else {
            Ok(())
        }
    }
}
