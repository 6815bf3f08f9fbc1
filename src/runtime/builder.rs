//! A runtime's settings.

use std::io;
use std::sync::Arc;

use greenlane_sched::{self as sched, Config, Pinning, Stall};

use super::room::Room;
use super::{Handle, Runtime};

/// Settings for a [`Runtime`]. They are checked by [`build`](Self::build).
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until `build`"]
pub struct Builder {
    config: Config,
    max_tasks: Option<usize>,
}

impl Builder {
    /// How many tasks may run at once. The default is `GREENLANE_PROCS`, or else the number of allowed
    /// CPUs, capped by the tightest cgroup quota.
    pub fn procs(mut self, procs: usize) -> Self {
        self.config.procs = Some(procs);
        self
    }

    /// The most worker threads. A task that blocks holds one, and at the limit other work queues until
    /// one is free. The default is 10,000.
    pub fn max_threads(mut self, threads: usize) -> Self {
        self.config.max_threads = threads;
        self
    }

    /// The most live tasks. At the limit [`spawn`](crate::spawn) waits for room, and
    /// [`task::Builder::spawn`](crate::task::Builder::spawn) fails. The default is no limit.
    pub fn max_tasks(mut self, tasks: usize) -> Self {
        self.max_tasks = Some(tasks);
        self
    }

    /// The address space reserved for each task's stack. The default is 256 KiB.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.config.stack_size = Some(bytes);
        self
    }

    /// How many tasks may each have a lane, a thread's identity, to themselves. Those that start while
    /// all are taken share lanes. The default is 256.
    pub fn private_lanes(mut self, lanes: usize) -> Self {
        self.config.private_lanes = lanes;
        self
    }

    /// How many lanes the other tasks are spread over. More are made only if all are stuck. The default
    /// is 256, or 32 for each processor if that is more.
    pub fn shared_lanes(mut self, lanes: usize) -> Self {
        self.config.shared_lanes = Some(lanes);
        self
    }

    /// How workers are placed on CPUs.
    pub fn pinning(mut self, pinning: Pinning) -> Self {
        self.config.pinning = Some(pinning);
        self
    }

    /// Has idle workers spin instead of sleep, which spends a CPU each to save the time of a wake-up.
    pub fn busy_poll(mut self, busy_poll: bool) -> Self {
        self.config.busy_poll = busy_poll;
        self
    }

    /// Whether the stacks of long-parked tasks may be moved into small segments. The default is on,
    /// wherever the kernel allows it.
    pub fn hibernation(mut self, hibernation: bool) -> Self {
        self.config.hibernation = hibernation;
        self
    }

    /// Receives each [`Stall`], on a thread of its own. Without a handler, only a shared lane that stays
    /// stuck is reported, on stderr.
    pub fn on_stall(mut self, handler: impl Fn(&Stall) + Send + Sync + 'static) -> Self {
        self.config.on_stall = Some(Arc::new(handler));
        self
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// Names the setting that is invalid, or the resource that has run out.
    pub fn build(self) -> io::Result<Runtime> {
        let room = self.max_tasks.map(Room::for_tasks).transpose()?;
        let runtime = sched::Runtime::start(self.config, crate::driver::new()?, room)?;
        Ok(Runtime(Handle(runtime)))
    }
}
