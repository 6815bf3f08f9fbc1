//! A reading of a runtime's counters.

use super::Runtime;
use crate::processor::Public;

/// What a runtime is doing, and has done since it was built.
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
}

impl Runtime {
    /// Reads the counters, one after another, without stopping anything.
    pub fn metrics(&self) -> Metrics {
        let ((spawned, finished), (private_lanes, shared_lanes)) =
            (self.task_totals(), self.lanes.counts());
        let queued =
            |it: &Public| it.queue.len() + usize::from(it.queue.has_next()) + it.backlog.len();
        Metrics {
            procs: self.procs(),
            threads: self.workers.threads(),
            tasks: (spawned - finished) as usize,
            spawned,
            local_queues: self.processors().map(queued).collect(),
            global_queue: self.global.len(),
            switches: self.processors().map(|public| public.pulse.switches.get()).sum(),
            steals: self.processors().map(|public| public.pulse.steals.get()).sum(),
            hand_offs: self.monitor.hand_offs.get(),
            stalls: self.monitor.stalls.get(),
            private_lanes,
            shared_lanes,
        }
    }
}
