//! Where runnable tasks wait: a lock-free queue on each processor, and one locked queue for the rest.

mod global;
mod local;
#[cfg(test)]
mod tests;

pub(crate) use global::GlobalQueue;
pub(crate) use local::{CAPACITY, LocalQueue, Pointer, Stealer};
