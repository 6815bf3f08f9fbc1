//! Where runnable tasks wait. Each processor has a lock-free queue, and a locked backlog for what does
//! not fit in it. The runtime has one more locked queue, the global one, for tasks woken from outside.

mod local;
mod locked;
#[cfg(test)]
mod tests;

pub(crate) use local::{CAPACITY, LocalQueue, Pointer, Stealer};
pub(crate) use locked::LockedQueue;
