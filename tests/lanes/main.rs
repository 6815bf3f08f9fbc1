//! To Rust and to libc a task stays on one thread, whichever worker runs it.

mod credentials;
mod locks;
mod process;
#[path = "../support/mod.rs"]
mod support;
mod thread_locals;
mod unwinding;
