//! Ways to see what a runtime is doing. None of them has code on the path from task to task: they
//! look from outside, or from the worker's own context.

mod delay;
mod dump;
mod frames;
mod locks;
#[cfg(feature = "tracing")]
pub(crate) mod spans;
mod survey;
mod trace;
#[cfg_attr(not(feature = "backtrace"), path = "unwind/none.rs")]
mod unwind;

pub(crate) use delay::DelaySampler;
pub use delay::SchedulingDelay;
pub use dump::{Dump, Frame, TaskGroup, TaskSnapshot, TaskState};
pub use locks::{HOLDER_SHIFT, set_awaited_lock};
pub(crate) use trace::{Recorder, Row};
pub use trace::{Recording, Trace};
