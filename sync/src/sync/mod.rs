//! Locks and other ways to wait, which park the task and leave its worker free.
//!
//! [`Mutex`], [`RwLock`] and [`Condvar`] follow `parking_lot`, and are never poisoned. [`Barrier`],
//! [`Once`] and [`OnceLock`] follow `std`. All may be held across a park, and shared with plain
//! threads and other runtimes. Nobody starves. Only [`Semaphore`] heeds [cancellation](crate::cancel).
//!
//! ```
//! use greenlane::sync::{Mutex, WaitGroup};
//!
//! static TOTAL: Mutex<u32> = Mutex::new(0);
//! static RUNNING: WaitGroup = WaitGroup::new();
//!
//! RUNNING.add(10);
//! for number in 1..=10 {
//!     greenlane::spawn(move || {
//!         *TOTAL.lock() += number;
//!         RUNNING.done();
//!     });
//! }
//! RUNNING.wait();
//! assert_eq!(*TOTAL.lock(), 55);
//! ```

mod barrier;
#[cfg(not(loom))]
mod condvar;
// `lock_api` needs its raw locks to be constants, which loom's atomics cannot be.
#[cfg(not(loom))]
mod locks;
mod once;
mod once_lock;
#[cfg_attr(loom, allow(dead_code))]
mod raw_mutex;
#[cfg_attr(loom, allow(dead_code))]
mod raw_rwlock;
mod semaphore;
mod wait_group;

pub use barrier::{Barrier, BarrierWaitResult};
#[cfg(not(loom))]
pub use condvar::{Condvar, WaitTimeoutResult};
#[cfg(not(loom))]
pub use locks::*;
pub use once::{Once, OnceState};
pub use once_lock::OnceLock;
pub use raw_mutex::RawMutex;
#[cfg(all(test, loom))]
pub(crate) use raw_rwlock::Entry;
pub use raw_rwlock::RawRwLock;
pub use semaphore::{AcquireTimeoutError, OwnedPermit, Permit, Semaphore};
pub use wait_group::WaitGroup;
