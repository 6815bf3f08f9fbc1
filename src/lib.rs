//! Goroutines for Rust.

pub mod diagnostics;
mod driver;
pub mod fs;
mod future;
pub mod io;
mod local;
pub mod net;
pub mod pool;
pub mod process;
pub mod runtime;
mod scope;
pub mod signal;
pub mod task;
pub mod testing;

pub use greenlane_alloc::Alloc;
/// ```
/// let directory = greenlane::run(|| greenlane::blocking(std::env::current_dir));
/// assert!(directory.is_ok());
/// ```
///
/// The closure runs under another thread's identity, so nothing tied to a thread may cross over:
///
/// ```compile_fail,E0277
/// greenlane::blocking(|| std::rc::Rc::new(1));
/// ```
///
#[doc(inline)]
pub use greenlane_sched::blocking;
pub use greenlane_sched::{Pinning, yield_now};
pub use greenlane_stack::{Continuation, continuation};
pub use greenlane_sync::{cancel, chan, select, select_biased, sync, time};

pub use crate::future::block_on;
#[allow(unused_imports)]
pub use crate::local::*;
pub use crate::runtime::{Handle, Runtime, run};
#[allow(unused_imports)]
pub use crate::scope::*;
pub use crate::task::{JoinHandle, sleep, spawn};

/// Recursion deeper than any one stack.
///
/// ```
/// fn depth(n: u32) -> u32 {
///     match greenlane::stack::remaining() {
///         _ if n == 0 => 0,
///         left if left < 32 << 10 => greenlane::stack::grow(1 << 20, || depth(n - 1)) + 1,
///         _ => depth(n - 1) + 1,
///     }
/// }
/// assert_eq!(greenlane::spawn(|| depth(100_000)).join().unwrap(), 100_000);
/// ```
pub mod stack {
    pub use greenlane_stack::{grow, remaining};
}

#[cfg(feature = "global-allocator")]
#[global_allocator]
static ALLOCATOR: Alloc = Alloc;
