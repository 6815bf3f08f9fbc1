//! Locks, channels, timers and cancellation for greenlane.
//!
//! Everything here works between tasks, plain threads and different runtimes, on every kind of
//! stack, because everything waits in the same way: in a list that the primitive owns, under a short
//! inner lock. Use these modules through the `greenlane` crate.

pub mod cancel;
pub mod chan;
pub mod raw;
pub mod sync;
pub mod time;

#[cfg(all(test, loom))]
mod models;
mod primitive;
mod wait;
