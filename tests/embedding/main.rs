//! greenlane inside a program that has threads, executors and signal handlers of its own.

#[path = "../support/mod.rs"]
mod support;

mod futures;
mod leaks;
mod runtimes;
mod shutdown;
mod signals;
