//! A runtime's settings, and their checks.

use std::sync::Arc;
use std::{env, fmt, io};

use crate::monitor::Stall;

/// More than any machine that `cpu_set_t` can describe has CPUs.
pub(super) const MOST_PROCS: usize = 1024;

/// How workers are placed on CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pinning {
    /// A worker moves to its processor's core whenever it wakes, and runs tasks under the process's
    /// CPU mask, which threads and child processes then inherit. The default when there is a
    /// processor for every allowed CPU.
    Home,
    /// A worker may run only on its processor's core. So may the threads and processes that its tasks
    /// start.
    Strict,
    /// The kernel places the workers. The default otherwise.
    Off,
}

/// A function that receives stall reports.
pub type StallHandler = Arc<dyn Fn(&Stall) + Send + Sync>;

/// A limit on the number of live tasks.
pub trait Admission: Send + Sync {
    /// Takes a place for one task. Without `wait`, fails if there is none.
    fn admit(&self, wait: bool) -> io::Result<()>;

    /// Gives a place back. It must not park.
    fn release(&self);
}

/// A runtime's settings. `greenlane::Builder` explains each.
#[derive(Clone)]
#[expect(missing_docs, reason = "the builder's methods have the same names")]
pub struct Config {
    pub procs: Option<usize>,
    pub max_threads: usize,
    pub stack_size: Option<usize>,
    pub private_lanes: usize,
    pub shared_lanes: Option<usize>,
    pub pinning: Option<Pinning>,
    pub busy_poll: bool,
    pub hibernation: bool,
    pub on_stall: Option<StallHandler>,
    /// Makes it a test runtime, which must have one processor.
    pub seed: Option<u64>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            procs: None,
            max_threads: 10_000,
            stack_size: None,
            private_lanes: 256,
            shared_lanes: None,
            pinning: None,
            busy_poll: false,
            hibernation: true,
            on_stall: None,
            seed: None,
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("procs", &self.procs).finish_non_exhaustive()
    }
}

/// The error for a `setting` that has a bad value.
pub fn invalid(setting: &str, problem: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("invalid `{setting}`: {problem}"))
}

pub(super) fn check_procs(setting: &str, procs: usize, max_threads: usize) -> io::Result<usize> {
    if !(1..=MOST_PROCS).contains(&procs) {
        Err(invalid(setting, format_args!("{procs} is not from 1 to {MOST_PROCS}")))
    } else if procs > max_threads {
        Err(invalid(setting, format_args!("{procs} is more than `max_threads`, {max_threads}")))
    } else {
        Ok(procs)
    }
}

impl Config {
    /// The number of processors: from the builder, the environment, or the CPUs that there are.
    pub(super) fn resolve_procs(&self, allowed_cpus: usize) -> io::Result<usize> {
        const VARIABLE: &str = "GREENLANE_PROCS";
        if self.max_threads == 0 {
            return Err(invalid("max_threads", "a runtime needs at least one"));
        }
        if let Some(procs) = self.procs {
            return check_procs("procs", procs, self.max_threads);
        }
        match env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().trim() {
            "" => {
                let quota = super::cgroup::cpu_limit("/".as_ref()).unwrap_or(MOST_PROCS);
                Ok(allowed_cpus.min(quota).min(self.max_threads))
            }
            text => match text.parse() {
                Ok(procs) => check_procs(VARIABLE, procs, self.max_threads),
                Err(_) => Err(invalid(VARIABLE, format_args!("{text:?} is not a whole number"))),
            },
        }
    }
}
