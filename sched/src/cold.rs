//! Gives back the memory of tasks that stay parked.

use crate::runtime::Runtime;
use crate::task::Runnable;
use crate::time::{NEVER, Nanos};

/// The monitor's state for this job.
pub(crate) struct Cold;

impl Cold {
    pub(crate) fn new(_runtime: &Runtime) -> Self {
        Self
    }

    /// Called on every tick, so it must be brief. `is_active` says whether any task has run since the
    /// last. Returns when it must be called again even if the runtime stays idle.
    pub(crate) fn tend(&mut self, _runtime: &Runtime, _now: Nanos, _is_active: bool) -> Nanos {
        NEVER
    }
}

/// Called in the worker's own context before it resumes a fixed task whose `detour` was set.
pub(crate) fn warm(_task: &Runnable) {}
