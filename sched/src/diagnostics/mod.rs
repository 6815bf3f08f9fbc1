//! Ways to see what a runtime is doing.

mod locks;

pub use locks::set_awaited_lock;
