//! A reading of a runtime's counters.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use greenlane_stack::hibernation::{self, Unavailable};

use super::Runtime;
use crate::diagnostics::SchedulingDelay;
use crate::processor::Public;

/// What a runtime is doing, and has done since it was built.
///
/// Stacks and the allocator are shared by all runtimes, so their figures are the whole process's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// Processors: how many tasks may run at once.
    pub procs: usize,
    /// Worker threads, busy or not.
    pub threads: usize,
    /// Tasks that are alive.
    pub tasks: usize,
    /// Tasks spawned.
    pub spawned: u64,
    /// Runnable tasks in each processor's queue.
    pub local_queues: Vec<usize>,
    /// Runnable tasks in the global queue.
    pub global_queue: usize,
    /// Times that a task was started or resumed.
    pub switches: u64,
    /// Tasks that one processor took from another.
    pub steals: u64,
    /// Times that a processor was taken from a worker whose task blocked or overran.
    pub hand_offs: u64,
    /// Stall reports.
    pub stalls: u64,
    /// Private lanes made, within the limit.
    pub private_lanes: usize,
    /// Shared lanes made.
    pub shared_lanes: usize,
    /// How long runnable tasks have waited for a processor.
    pub scheduling_delay: SchedulingDelay,
    /// Stacks in use, including the few that each processor keeps at hand.
    pub stacks: usize,
    /// The address space reserved for stacks. Only the pages that have been touched take memory.
    pub stack_reserved_bytes: usize,
    /// Stacks that are hibernating.
    pub hibernated_stacks: usize,
    /// Whether this runtime's stacks can hibernate.
    pub hibernation: Hibernation,
    /// Memory in use from greenlane's allocator, in whole pages: task records and segments, and
    /// everything else too if it is the global allocator.
    pub allocator_used_bytes: usize,
    /// Memory that the allocator has free, and has yet to give back.
    pub allocator_cached_bytes: usize,
}

/// Whether the stacks of long-parked tasks can be moved into small segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hibernation {
    /// They can.
    On,
    /// The runtime was built without it.
    Off,
    /// The system does not allow it.
    Unavailable(Unavailable),
}

impl fmt::Display for Hibernation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::On => f.write_str("on"),
            Self::Off => f.write_str("turned off"),
            Self::Unavailable(reason) => write!(f, "unavailable: {reason}"),
        }
    }
}

impl Runtime {
    /// Reads the counters, one after another, without stopping anything.
    pub fn metrics(&self) -> Metrics {
        let ((spawned, finished), (private_lanes, shared_lanes)) =
            (self.task_totals(), self.lanes.counts());
        let queued =
            |it: &Public| it.queue.len() + usize::from(it.queue.has_next()) + it.backlog.len();
        let (stacks, allocator) = (greenlane_stack::stats(), greenlane_alloc::stats());
        Metrics {
            procs: self.procs(),
            threads: self.workers.threads(),
            tasks: (spawned - finished) as usize,
            spawned,
            local_queues: self.processors().map(queued).collect(),
            global_queue: self.global.len(),
            switches: self.processors().map(|public| public.pulse.switches.get()).sum(),
            steals: self.processors().map(|public| public.pulse.steals.get()).sum(),
            hand_offs: self.monitor.hand_offs.load(Relaxed),
            stalls: self.monitor.stalls.get(),
            private_lanes,
            shared_lanes,
            scheduling_delay: self.delay.read(),
            stacks: stacks.in_use,
            stack_reserved_bytes: stacks.reserved_bytes,
            hibernated_stacks: hibernation::frozen(),
            hibernation: match self.hibernation.then(hibernation::available) {
                Some(Ok(())) => Hibernation::On,
                Some(Err(reason)) => Hibernation::Unavailable(reason),
                None => Hibernation::Off,
            },
            allocator_used_bytes: allocator.used_bytes,
            allocator_cached_bytes: allocator.cached_bytes,
        }
    }
}
