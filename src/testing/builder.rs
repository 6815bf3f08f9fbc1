//! Starting a test runtime, and watching it from the calling thread.

use std::env;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use greenlane_sched::{self as sched, Config, Pinning};

use super::{Cause, Failure};
use crate::Handle;
use crate::task::{self, JoinError};

pub(super) const SEED_VARIABLE: &str = "GREENLANE_SEED";

/// How often the calling thread looks at the runtime. It only delays the verdict on a failure.
const LOOK_PERIOD: Duration = Duration::from_millis(5);

/// Settings for a test runtime.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `run`"]
pub struct Builder {
    config: Config,
    grace: Duration,
    stall_limit: Duration,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The settings of [`run`](super::run).
    pub fn new() -> Self {
        let config = Config {
            procs: Some(1),
            pinning: Some(Pinning::Off),
            hibernation: false,
            ..Config::default()
        };
        Self { config, grace: Duration::from_secs(1), stall_limit: Duration::from_secs(60) }
    }

    /// The seed of the schedule, and of `select`'s choices. The default is `GREENLANE_SEED`, or else 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.config.seed = Some(seed);
        self
    }

    /// Puts all the tasks that the test spawns on one shared lane, which brings out code that keeps
    /// thread-local state or a `std` lock across a park.
    pub fn one_lane(mut self) -> Self {
        (self.config.private_lanes, self.config.shared_lanes) = (0, Some(1));
        self
    }

    /// How long, in real time, a thread, a peer or a child process has to wake a task when all are
    /// blocked. After that it is a deadlock. The default is a second.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// How long, in real time, a task may run or block its thread without a switch. The default is a
    /// minute.
    pub fn stall_limit(mut self, limit: Duration) -> Self {
        self.stall_limit = limit;
        self
    }

    /// Runs `test` as the main task. When it returns, the other tasks are cancelled and must end.
    ///
    /// It cannot borrow, because after a deadlock its frames are never unwound.
    ///
    /// # Panics
    /// With the [`Failure`], if there is one; and as [`try_run`](Self::try_run) does.
    #[track_caller]
    pub fn run<T: Send + 'static>(&self, test: impl FnOnce() -> T + Send + 'static) -> T {
        match self.try_run(test) {
            Ok(value) => value,
            Err(failure) => panic!("{failure}"),
        }
    }

    /// As [`explore`](super::explore), with these settings other than the seed.
    #[track_caller]
    pub fn explore(&self, seeds: u64, test: impl Fn() + Clone + Send + 'static) {
        let chosen = seed_from_environment();
        for seed in (0..seeds).take_while(|_| chosen.is_none()).chain(chosen) {
            self.clone().seed(seed).run(test.clone());
        }
    }

    /// As [`run`](Self::run), returning any failure.
    ///
    /// # Errors
    /// For each [`Cause`]. Tasks that cancellation does not end are leaked, and never run again.
    ///
    /// # Panics
    /// If the runtime cannot start, or `GREENLANE_SEED` is not a number.
    #[track_caller]
    pub fn try_run<T: Send + 'static>(
        &self,
        test: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let seed = self.config.seed.or_else(seed_from_environment).unwrap_or(0);
        let config = Config { seed: Some(seed), ..self.config.clone() };
        let start =
            crate::driver::new().and_then(|driver| sched::Runtime::start(config, driver, None));
        let runtime = Handle(task::spawned(start));
        let main = task::spawned(task::Builder::main().spawn_on(&runtime, move || {
            let outcome = panic::catch_unwind(AssertUnwindSafe(test));
            // From inside, so that cancellation has its place in the schedule.
            Handle::current().cancel_all();
            outcome.map_err(JoinError::panicked)
        }));

        let trouble = self.watch(&runtime.0, self.grace);
        let outcome = (trouble.is_none() || main.is_finished()).then(|| main.join().flatten());
        let verdict = match (outcome, trouble) {
            (Some(Ok(value)), None) => Ok(value),
            (Some(Err(error)), _) => Err(Cause::Panic(error)),
            (_, cause) => Err(cause.expect("without trouble the main task was joined")),
        };
        let result = verdict.map_err(|cause| Failure { cause, seed, dump: runtime.dump() });
        if matches!(result, Err(Failure { cause: Cause::Deadlock, .. })) {
            // Whatever cancellation can end need not be leaked.
            runtime.cancel_all();
            self.watch(&runtime.0, Duration::ZERO);
        }
        runtime.0.abandon();
        result
    }

    /// Waits until no task is left, or there is trouble.
    fn watch(&self, runtime: &sched::Runtime, grace: Duration) -> Option<Cause> {
        let (mut seen, mut since) = (runtime.progress(), Instant::now());
        while !runtime.has_stopped_within(LOOK_PERIOD) {
            let progress = runtime.progress();
            if progress != seen {
                (seen, since) = (progress, Instant::now());
            } else if progress.is_blocked && since.elapsed() >= grace {
                return Some(if runtime.is_closing() { Cause::TasksLeft } else { Cause::Deadlock });
            } else if !progress.is_blocked && since.elapsed() >= self.stall_limit {
                return Some(Cause::Stall);
            }
        }
        (runtime.task_count() > 0).then_some(Cause::TasksLeft)
    }
}

#[track_caller]
fn seed_from_environment() -> Option<u64> {
    let text = env::var_os(SEED_VARIABLE).filter(|text| !text.is_empty())?;
    match text.to_string_lossy().trim().parse() {
        Ok(seed) => Some(seed),
        Err(_) => panic!("invalid `{SEED_VARIABLE}`: {text:?} is not a whole number"),
    }
}
