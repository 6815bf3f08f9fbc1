//! The scheduler of greenlane. Programs use it through the `greenlane` crate.
//!
//! A [`Task`] is a closure with a stack and a lane. A *worker* is a kernel thread. A *processor* is
//! the right to run tasks, with the queue and the caches that go with it. A worker holds one while it
//! runs tasks, and the *monitor* takes it away if a task blocks or overruns.
//!
//! Everything that waits does so through [`park`], alone or with a [`Wait`]. Nothing here keeps a
//! pointer into a parked task's stack.

mod biased;
mod blocking;
mod cold;
mod current;
mod diagnostics;
mod driver;
mod idle;
mod lanes;
mod monitor;
mod park;
mod processor;
mod queue;
mod runtime;
mod schedule;
mod shim;
mod simulation;
mod task;
mod time;
mod timers;
mod wait;
mod worker;

pub use blocking::blocking;
pub use current::{
    cancel_requested, current, current_id, in_task, may_spin, note_collision, on_copying_stack,
    random, with_current, with_runtime,
};
pub use diagnostics::{
    Dump, Frame, HOLDER_SHIFT, Recording, SchedulingDelay, TaskGroup, TaskSnapshot, TaskState,
    Trace, set_awaited_lock,
};
pub use driver::{Driver, Polled, with_driver};
pub use monitor::{Stall, StallCause};
pub use park::{Reason, cooperate, park, yield_now};
pub use runtime::{
    Admission, Config, Hibernation, Metrics, Pinning, Runtime, StallHandler, invalid,
};
pub use simulation::{Progress, remind_virtually};
pub use task::{JoinError, Joinable, Options, Task, TaskId, at_exit};
pub use time::{deadline_after, has_passed, now};
pub use wait::{Wait, Waiter, Wakeup};
