//! Seeing what a runtime is doing: dumps, metrics and traces.
//!
//! They start from [`Handle::dump`], [`Handle::dump_on_signal`], [`Handle::metrics`] and
//! [`Handle::start_trace`].
//!
//! ```
//! use greenlane::diagnostics::{Reason, TaskState};
//! use greenlane::{Runtime, chan, task};
//!
//! let runtime = Runtime::new()?;
//! let recording = runtime.start_trace(10_000)?;
//! let (_orders, inbox) = chan::bounded::<u32>(1);
//! task::Builder::new().name("clerk").spawn_on(&runtime, move || inbox.recv())?;
//!
//! let dump = loop {
//!     let dump = runtime.dump();
//!     if dump.groups[0].state == TaskState::Parked(Reason::Receive) {
//!         break dump;
//!     }
//! };
//! assert!(dump.to_string().contains("\"clerk\""));
//! assert_eq!(runtime.metrics().tasks, 1);
//!
//! let mut json = Vec::new();
//! recording.finish().write_json(&mut json)?;
//! # Ok::<(), std::io::Error>(())
//! ```

#[cfg(feature = "metrics")]
mod export;
mod signal;

pub use greenlane_sched::{
    Dump, Frame, Hibernation, Metrics, Reason, Recording, SchedulingDelay, TaskGroup, TaskSnapshot,
    TaskState, Trace,
};
pub use greenlane_stack::hibernation::Unavailable;

#[cfg(feature = "metrics")]
pub use self::export::export;
pub use self::signal::SignalDumps;
#[cfg(doc)]
use crate::Handle;
