//! What the tasks of one run share, and the accounts that are checked when the last has let go of it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use greenlane::sync::{Mutex, RwLock, Semaphore, WaitGroup};
use greenlane::{Handle, JoinHandle, Runtime, cancel, task};

use super::interpret::Context;
use super::{Program, Stacks, predict};

/// A run may take this many ticks. A process that is stopped meanwhile loses only one of them.
const TICKS: u32 = 300;
const TICK: Duration = Duration::from_millis(100);

pub(super) const PERMITS: usize = 2;

/// A pause in a program, long enough for its stacks to hibernate.
#[derive(Clone)]
pub(crate) struct Winter {
    /// Once this many steps and tasks have begun, each further one first waits for `spring`.
    pub(crate) onset: usize,
    pub(crate) spring: Arc<WaitGroup>,
}

/// The counters are `Relaxed` so that they order nothing that the runtime should have.
pub(super) struct World {
    pub(super) runtime: Handle,
    pub(super) semaphore: Semaphore,
    pub(super) rwlock: RwLock<()>,
    pub(super) mutex: Mutex<()>,
    /// How full each of those three is.
    pub(super) occupancy: [AtomicUsize; 3],
    pub(super) steps: AtomicUsize,
    stacks: Stacks,
    winter: Option<Winter>,
    beginnings: AtomicUsize,
    tasks: Balance,
    values: Balance,
    report: mpsc::Sender<Accounts>,
}

/// Numbers that have been issued, and the sum of those that have come back.
#[derive(Default)]
struct Balance {
    issued: AtomicUsize,
    returned: AtomicUsize,
}

impl Balance {
    fn issue(&self) -> usize {
        self.issued.fetch_add(1, Relaxed) + 1
    }

    fn settle(&self, number: usize) {
        self.returned.fetch_add(number, Relaxed);
    }

    fn is_even(&self) -> bool {
        self.returned.load(Relaxed) == (1..=self.issued.load(Relaxed)).sum()
    }
}

#[derive(Debug, PartialEq)]
struct Accounts {
    steps: usize,
    each_task_ran_once: bool,
    each_value_dropped_once: bool,
    locks_are_free: bool,
}

impl Drop for World {
    fn drop(&mut self) {
        // Nobody listens once the run has been given up.
        let _ = self.report.send(Accounts {
            steps: self.steps.load(Relaxed),
            each_task_ran_once: self.tasks.is_even(),
            each_value_dropped_once: self.values.is_even(),
            locks_are_free: self.semaphore.available_permits() == PERMITS
                && !self.rwlock.is_locked()
                && !self.mutex.is_locked(),
        });
    }
}

/// A value that must be dropped once. The run does not end before it has been.
pub(super) struct Value(usize, Arc<World>);

impl Drop for Value {
    fn drop(&mut self) {
        self.1.values.settle(self.0);
    }
}

impl World {
    pub(super) fn value(self: &Arc<Self>) -> Value {
        Value(self.values.issue(), self.clone())
    }

    /// Called as a step or a task begins.
    pub(super) fn wait_out_winter(&self) {
        if let Some(winter) = &self.winter
            && self.beginnings.fetch_add(1, Relaxed) >= winter.onset
        {
            winter.spring.wait();
        }
    }

    /// Starts a task, and tells it whether it has a copying stack.
    #[track_caller]
    pub(super) fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        f: impl FnOnce(bool) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (number, world) = (self.tasks.issue(), self.clone());
        let copying = match self.stacks {
            Stacks::Fixed => false,
            Stacks::Copying => true,
            Stacks::Alternating => number.is_multiple_of(2),
        };
        let builder = task::Builder::new();
        // SAFETY: the interpreter lends a local to another task only from a fixed stack.
        let builder = if copying { unsafe { builder.copying_stack() } } else { builder };
        let task = move || {
            world.tasks.settle(number);
            world.wait_out_winter();
            f(copying)
        };
        builder.spawn_on(&self.runtime, task).unwrap()
    }
}

/// Makes `attempt`, and if it fails in a cancelled scope, makes it again where that cannot be why.
pub(super) fn persist<T, E>(mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    match attempt() {
        Err(_) if cancel::is_cancelled() => cancel::shield(attempt),
        outcome => outcome,
    }
}

impl Program {
    /// Runs the program, and panics unless it does what the model predicts.
    pub(crate) fn check(&self) {
        self.with_runtime(|runtime| self.check_on(runtime, None));
    }

    /// Calls `f` with a runtime that has this program's settings, and checks that no task outlives it.
    pub(crate) fn with_runtime(&self, f: impl FnOnce(&Runtime)) {
        let builder = Runtime::builder().procs(self.procs).on_stall(|_| ());
        let builder = builder.private_lanes(self.private_lanes).shared_lanes(self.shared_lanes);
        let runtime = builder.build().unwrap();
        f(&runtime);
        runtime.shutdown(TICK * TICKS).unwrap();
    }

    /// As [`check`](Self::check), on a runtime that has its own settings.
    pub(crate) fn check_on(&self, runtime: &Runtime, winter: Option<Winter>) {
        let (report, reported) = mpsc::channel();
        let world = Arc::new(World {
            runtime: runtime.handle(),
            semaphore: Semaphore::new(PERMITS),
            rwlock: RwLock::new(()),
            mutex: Mutex::new(()),
            occupancy: Default::default(),
            steps: AtomicUsize::new(0),
            stacks: self.stacks,
            winter,
            beginnings: AtomicUsize::new(0),
            tasks: Balance::default(),
            values: Balance::default(),
            report,
        });
        Context::new(world).detach(&self.steps);

        let mut waits = (0..TICKS).map(|_| reported.recv_timeout(TICK));
        let Some(Ok(accounts)) = waits.find(|wait| *wait != Err(RecvTimeoutError::Timeout)) else {
            panic!("a hang or a leak in {self:?}\n{:?}\n{}", runtime.metrics(), runtime.dump());
        };
        let expected = Accounts {
            steps: predict(&self.steps).steps,
            each_task_ran_once: true,
            each_value_dropped_once: true,
            locks_are_free: true,
        };
        assert_eq!(accounts, expected, "in {self:?}");
    }
}
