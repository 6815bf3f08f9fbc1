//! Gives back the memory of stacks that are not being used: those of tasks that stay parked, and
//! those in the pool. This file decides when; [`pass`] does the work.

mod chore;
mod pace;
mod pass;

use greenlane_stack::Trimmer;

use self::chore::Chore;
pub(crate) use self::pace::pace;
use self::pass::{CROWD, Pass, Report};
pub(crate) use self::pass::{Chill, frozen_frames, warm};
use crate::runtime::Runtime;
use crate::time::{NEVER, Nanos};

/// How often the monitor counts the tasks while any run, and asks after a chore.
const LOOK_PERIOD: Nanos = 50_000_000;
/// The least time from one pass to the next. It doubles after each that finds little to do.
const SHORTEST_REST: Nanos = 100_000_000;
/// The longest rest, for each task. A visit costs up to 100 ns, so idle passes take 0.2% of a CPU.
const REST_PER_TASK: Nanos = 50_000;
/// A pass has found little if it cooled less than one task in this many.
const LITTLE: usize = 32;
/// A pooled stack that goes unused for this long is given back.
const TRIM_PERIOD: Nanos = 1_000_000_000;
/// Up to this many stacks take about a millisecond, which the monitor can spare.
const FEW: usize = 1024;

/// The monitor's state for this job.
pub(crate) struct Cold {
    passes: Chore<Report>,
    trims: Chore<bool>,
    next_look: Nanos,
    /// Whether a task has run since the last look.
    stirred: bool,
    /// The earliest that any task can have been parked for long enough.
    ripe_at: Nanos,
    /// When the last pass began, and how many tasks were listed then.
    last_pass: (Nanos, usize),
    rest: Nanos,
    next_trim: Nanos,
    _trimmer: Trimmer,
}

impl Cold {
    pub(crate) fn new() -> Self {
        Self {
            passes: Chore::Idle,
            trims: Chore::Idle,
            next_look: NEVER,
            stirred: false,
            ripe_at: NEVER,
            last_pass: (0, 0),
            rest: SHORTEST_REST,
            next_trim: NEVER,
            _trimmer: Trimmer::enlist(),
        }
    }

    /// Called on every tick, so it must be brief. `is_active` says whether any task has run since the
    /// last. Returns when it must be called again even if the runtime stays idle.
    pub(crate) fn tend(&mut self, runtime: &Runtime, now: Nanos, is_active: bool) -> Nanos {
        if is_active {
            self.stirred = true;
            self.next_look = self.next_look.min(now + LOOK_PERIOD);
        }
        if now >= self.next_look {
            let next = self.tend_tasks(runtime, now).min(self.tend_pool(now));
            self.next_look = next.max(now + LOOK_PERIOD);
            self.stirred = false;
        }
        self.next_look
    }

    /// Starts a pass if one is due. Returns when to look again.
    fn tend_tasks(&mut self, runtime: &Runtime, now: Nanos) -> Nanos {
        let listed = pass::listed(runtime);
        let pass = Pass::plan(runtime, listed);
        if self.stirred {
            self.ripe_at = self.ripe_at.min(now + pass.age());
        }
        let (began, listed_then) = self.last_pass;
        if listed.abs_diff(listed_then) > FEW.max(listed_then / 8) {
            self.rest = SHORTEST_REST;
        }
        if self.passes.is_idle() && now >= self.ripe_at.max(began + self.rest) {
            (self.ripe_at, self.last_pass) = (NEVER, (now, listed));
            let runtime = runtime.share();
            self.passes.start(listed > FEW, move || pass.run(&runtime));
        }
        if let Some(Report { cooled, ripe_at }) = self.passes.finish() {
            self.ripe_at = self.ripe_at.min(ripe_at);
            let longest = (listed as Nanos * REST_PER_TASK).max(TRIM_PERIOD);
            self.rest =
                if cooled * LITTLE > listed { SHORTEST_REST } else { longest.min(self.rest * 2) };
        }
        if self.passes.is_idle() { self.ripe_at.max(self.last_pass.0 + self.rest) } else { now }
    }

    /// Starts a trim if one is due. Returns when to look again.
    fn tend_pool(&mut self, now: Nanos) -> Nanos {
        if self.trims.is_idle() && now >= self.next_trim {
            self.next_trim = NEVER;
            // A trim also stops watching the regions that a crowd has hibernated in.
            let stacks = greenlane_stack::stats();
            let is_long = stacks.pooled > FEW || stacks.in_use >= CROWD;
            self.trims.start(is_long, greenlane_stack::trim);
        }
        if self.trims.finish() == Some(true) || self.stirred {
            self.next_trim = self.next_trim.min(now + TRIM_PERIOD);
        }
        if self.trims.is_idle() { self.next_trim } else { now }
    }
}

impl Drop for Cold {
    fn drop(&mut self) {
        self.passes.wait();
        self.trims.wait();
    }
}
