//! Using a runtime from anywhere.

use std::sync::Arc;
use std::{io, panic};

use greenlane_sched::{self as sched, Metrics};

use crate::diagnostics::{Dump, Recording};
use crate::task::{self, JoinHandle};

/// A reference to a [`Runtime`](super::Runtime). It does not keep the runtime from shutting down.
#[derive(Clone, Debug)]
pub struct Handle(pub(crate) Arc<sched::Runtime>);

static_assertions::assert_impl_all!(Handle: Send, Sync);

impl Handle {
    /// The current task's runtime, or `None` on a plain thread.
    pub fn try_current() -> Option<Self> {
        sched::with_runtime(|runtime| runtime.map(|runtime| Self(runtime.share())))
    }

    /// As [`spawn`](crate::spawn), on this runtime.
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: nothing is borrowed.
        task::spawned(unsafe { task::Builder::new().launch(&self.0, true, f) })
    }

    /// As [`run`](crate::run), on this runtime.
    #[track_caller]
    pub fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        assert!(
            !sched::on_copying_stack(),
            "`run` lends its caller's frames to another task, which a copying stack cannot do"
        );
        // SAFETY: nothing unwinds or returns before `join` has seen the task end.
        let main = task::spawned(unsafe { task::Builder::main().launch(&self.0, true, f) });
        match main.join() {
            Ok(value) => value,
            Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
            Err(error) => panic!("{error}"),
        }
    }

    /// Refuses new tasks from outside, and cancels every task.
    pub(crate) fn cancel_all(&self) {
        self.0.close();
        // Tasks spawned from now on start out cancelled.
        if self.task_count() > 0 {
            self.0.tasks().iter().for_each(greenlane_sync::raw::cancel_task);
        }
    }

    /// How many tasks may run at once.
    pub fn procs(&self) -> usize {
        self.0.procs()
    }

    /// Changes how many tasks may run at once. A processor too many goes when its task next stops.
    ///
    /// # Errors
    /// If `procs` is zero, or more than 1,024 or `max_threads`.
    pub fn set_procs(&self, procs: usize) -> io::Result<()> {
        self.0.set_procs(procs)
    }

    /// How many tasks are alive.
    pub fn task_count(&self) -> usize {
        self.0.task_count()
    }

    /// The runtime's counters. Reading them stops nothing.
    pub fn metrics(&self) -> Metrics {
        self.0.metrics()
    }

    /// Describes every task: its name, spawn site, state, time waiting and backtrace.
    ///
    /// Tasks go on running meanwhile, and none has to cooperate, so from a plain thread it works even
    /// when every worker is blocked.
    pub fn dump(&self) -> Dump {
        self.0.dump()
    }

    /// Starts to record which task runs on which processor. Each processor keeps its latest `capacity`
    /// slices, of 56 bytes and at most 128 for a name. Switches are slower meanwhile.
    ///
    /// # Errors
    /// If `capacity` is zero, or another recording is in progress.
    pub fn start_trace(&self, capacity: usize) -> io::Result<Recording> {
        self.0.start_trace(capacity)
    }
}
