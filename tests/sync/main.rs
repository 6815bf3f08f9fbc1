//! Channels, select, locks, timers and cancellation, as programs use them.

#[path = "../support/mod.rs"]
mod support;

mod cancel;
mod channel;
mod future;
mod harness;
mod locks;
mod model;
mod select;
mod time;
mod waiting;
